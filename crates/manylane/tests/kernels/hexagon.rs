//! The Hexagon device, on the simulator.
#![allow(unsafe_code)]

use manylane::runtime::device::hexagon::{self, Simulator, Transport};
use manylane::{Context, Device, Grid};
use manylane_compiler::{
    CpuEntry, Emit, Format, Gang, KernelOptions, compile_kernel, compile_module,
};
use manylane_kernelgen::{Argument, Case, Config, Outcome, check_seeds};
use manylane_target::Target;

use crate::harness::{OPTIONS, context, launch};

fn dsp() -> Context {
    Context::new(&Device::new(hexagon::open(Simulator::new(false).unwrap()))).unwrap()
}

#[test]
fn random_kernels_agree_with_the_interpreter() {
    let targets = ["hexagon-32-noos-hvx", "hexagon-32-noos-hvx_v65"];
    let targets = targets.map(|target| target.parse::<Target>().unwrap());
    let sub_group_size = targets[0].sub_group_size();
    let config = Config { address_bits: 32, sub_group_size, ..Config::default() };
    let simulator = Simulator::new(false).unwrap();
    check_seeds(400..410, &config, |case| {
        let (facts, options) = crate::random::variant(case);
        let strategy =
            options.strategy.map(|it| Gang { lanes: it.gang.lanes.max(8), rows: 1 }.into());
        let target = &targets[case.seed as usize % 2];
        let options = KernelOptions { strategy, ..options };
        let compiled =
            compile_kernel(&case.module, Case::KERNEL, &facts, target, options)?.into_cpu();
        execute(&*simulator, case, &compiled)
    });
}

fn execute(dsp: &dyn Transport, case: &Case, compiled: &CpuEntry) -> Outcome {
    let function = dsp.load(&compiled.output, &compiled.symbol)?;
    let mut allocations = Vec::new();
    let mut share = |bytes: &[u8]| {
        let memory = dsp.allocate(bytes.len()).unwrap();
        let address = memory.address();
        // SAFETY: the allocation is as long as the bytes.
        unsafe { dsp.host_address(address).copy_from(bytes.as_ptr(), bytes.len()) };
        allocations.push(memory);
        address
    };
    let addresses: Vec<u64> =
        case.arguments.iter().map(|argument| share(argument.bytes())).collect();
    let aliased = case.arguments.iter().zip(&addresses).map(|(argument, &own)| match *argument {
        Argument::Alias { argument, offset } => addresses[argument] + offset,
        _ => own,
    });
    let addresses: Vec<u64> = aliased.collect();
    let entry = case.entry(compiled.granule, compiled.scratch_bytes);
    let (block, launch) = entry.prepare(&case.range, &case.arguments, &addresses);
    // SAFETY: a launch is integers, without padding.
    let launch_words: [u64; 16] = unsafe { std::mem::transmute(launch) };
    let block = share(&block);
    let scratch = share(&vec![0; launch.scratch_size as usize]);
    let launch = share(bytemuck::cast_slice(&launch_words));
    for tile in entry.tiles(&case.range) {
        let tile = share(bytemuck::cast_slice(&[tile.start, tile.end]));
        // SAFETY: nothing on the host touches the memory meanwhile.
        unsafe { function.call([block, launch, tile, scratch].map(|address| address as u32))? };
    }
    let results = case.arguments.iter().zip(addresses).map(|(argument, address)| {
        // SAFETY: the allocation is this long, and still alive.
        unsafe { std::slice::from_raw_parts(dsp.host_address(address), argument.bytes().len()) }
    });
    Ok(results.map(|bytes| Argument::Buffer(bytes.to_vec())).collect())
}

#[test]
fn fma_on_doubles_rounds_once() {
    let text = "address_bits 32
        export fn @fuse(start: ptr.global, end: ptr.global) -> i32 {
        entry:
            jump next(start)
        next(first: ptr.global):
            second = ptr_add first, i32 8
            third = ptr_add first, i32 16
            x: f64 = load.8 first
            y: f64 = load.8 second
            z: f64 = load.8 third
            fused = fma x, y, z
            store.8 first, fused
            after = ptr_add first, i32 24
            more = ne after, end
            branch more, next(after), done
        done:
            return i32 0
        }";
    let target = "hexagon-32-noos-hvx_v65".parse().unwrap();
    let object =
        compile_module(text.parse().unwrap(), &target, Format::Code(Emit::Object)).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut operand = || {
        let special = [0.0, 1.0, f64::INFINITY, f64::NAN, f64::MAX, f64::MIN_POSITIVE, 5e-324];
        let size = match rng.u8(..8) {
            0 => special[rng.usize(..special.len())],
            1 | 2 => f64::from_bits(rng.u64(..) >> 1),
            3 => rng.f64() * 2f64.powi(rng.i32(-560..-500)),
            4 => (rng.u64(..) >> rng.u32(..64)) as f64,
            _ => rng.f64() * 2f64.powi(rng.i32(-60..60)),
        };
        if rng.bool() { size } else { -size }
    };
    let mut cases: Vec<[f64; 3]> = (0..60_000).map(|_| [(); 3].map(|()| operand())).collect();
    // A third of the sums cancel all but the product's rounding error.
    cases.iter_mut().step_by(3).for_each(|[x, y, z]| *z = -(*x * *y));

    let dsp = Simulator::new(false).unwrap();
    let fuse = dsp.load(&object, "fuse").unwrap();
    let size = size_of_val(&cases[..]);
    let memory = dsp.allocate(size).unwrap();
    let start = memory.address() as u32;
    let shared = dsp.host_address(memory.address()).cast();
    // SAFETY: the allocation is as long as the cases, and the host waits for the call.
    let results: &[[f64; 3]] = unsafe {
        std::ptr::copy(cases.as_ptr(), shared, cases.len());
        fuse.call([start, start + size as u32, 0, 0]).unwrap();
        std::slice::from_raw_parts(shared, cases.len())
    };
    for (&[x, y, z], &[fused, ..]) in cases.iter().zip(results) {
        let expected = x.mul_add(y, z);
        let agrees = fused.to_bits() == expected.to_bits() || fused.is_nan() && expected.is_nan();
        assert!(agrees, "fma({x:e}, {y:e}, {z:e}) is {expected:e}, not {fused:e}");
    }
}

/// What a kernel `(in, out)` over `count` work-items leaves in `out`, on the DSP and on the host.
fn on_dsp_and_host(source: &str, input: &[u32], count: usize, len: usize) -> [Vec<u32>; 2] {
    [dsp(), context()].map(|context| {
        let kernel = context.build_with(source, OPTIONS).unwrap().kernel("test").unwrap();
        let (input, out) = (context.buffer(input).unwrap(), context.zeros::<u32>(len).unwrap());
        launch(&kernel, [count], &[&input, &out]).unwrap();
        out.to_vec().unwrap()
    })
}

/// LLVM looks for fixed-point idioms in such pairs, and may forget that the first step wraps.
#[test]
fn pairs_of_operations_wrap_between_them() {
    let firsts = ["a * b", "a * b + 64", "a * 77", "a + b", "a + b + 1", "a - b", "a << 3"];
    let seconds = ["c >> 1", "c >> 7", "c >> TOP", "c / 7", "c * b", "min(c, b)", "clz(c)"];
    let pairs: Vec<_> = firsts.iter().flat_map(|it| seconds.map(|second| (it, second))).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    let input: Vec<u32> = (0..256).map(|_| rng.u32(..)).collect();
    for (ty, bytes) in [("char", 1), ("short", 2), ("int", 4)] {
        for sign in ["", "u"] {
            let steps = (0..).zip(&pairs).map(|(at, (first, second))| {
                format!("c = {first}; out[{at} * 128 + i] = {second};")
            });
            let source = format!(
                "typedef {sign}{ty} T; enum {{ TOP = {bytes} * 8 - 1 }};
                kernel void test(global const T *in, global T *restrict out) {{
                    int i = get_global_id(0);
                    uint a = in[i];
                    T b = in[i + 128], c;
                    {}
                }}",
                steps.collect::<String>()
            );
            let [found, expected] = on_dsp_and_host(&source, &input, 128, pairs.len() * 32 * bytes);
            let wrong = found.iter().zip(expected).position(|(&found, wanted)| found != wanted);
            assert_eq!(wrong.map(|at| pairs[at / (32 * bytes)]), None, "{sign}{ty}");
        }
    }
}

#[test]
fn a_choice_between_floats_keeps_zeros_and_nan() {
    let source = "kernel void test(global const uint *in, global uint4 *out) {
        int i = get_global_id(0);
        float a = as_float(in[i / 4]), b = as_float(in[i % 4]);
        out[i] = as_uint4((float4)(a > b ? a : b, a < b ? a : b, a >= b ? a : b, a <= b ? a : b));
    }";
    let input = [0.0, -0.0, 1.0, f32::NAN].map(f32::to_bits);
    let [found, expected] = on_dsp_and_host(source, &input, 16, 64);
    assert_eq!(found, expected);
}

#[test]
fn groups_have_barriers_local_memory_atomics_and_collectives() {
    let source = "global int launches;
    kernel void mix(global const int *in, global int *out, global int *total) {
        local int reversed[64];
        int lane = get_local_id(0), x = in[get_global_id(0)];
        reversed[63 - lane] = x;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[get_global_id(0)] = work_group_scan_inclusive_add(reversed[lane]) / (x + 1);
        atomic_add(total, x);
        if (get_global_id(0) == 0) total[1] = ++launches;
    }";
    let dsp = dsp();
    let input = (0..128).collect::<Vec<i32>>();
    let mix = dsp.build_with(source, OPTIONS).unwrap().kernel("mix").unwrap();
    let [from, out, total] = [&input[..], &input, &[0, 0]].map(|data| dsp.buffer(data).unwrap());
    for _ in 0..2 {
        launch(&mix, Grid::new([128]).local([64]), &[&from, &out, &total]).unwrap();
    }
    let expected =
        input.iter().map(|&x| (0..=x % 64).map(|lane| (x | 63) - lane).sum::<i32>() / (x + 1));
    assert_eq!(out.to_vec().unwrap(), expected.collect::<Vec<_>>());
    assert_eq!(total.to_vec().unwrap(), [127 * 128, 2]);
}

#[test]
fn a_crash_fails_its_launch_and_no_other() {
    let source = "kernel void poke(global int *out, uint stray) {
        if (stray) *(volatile global int *)stray = 1;
        out[0]++;
    }";
    let dsp = dsp();
    let poke = dsp.build(source).unwrap().kernel("poke").unwrap();
    let out = dsp.buffer(&[0]).unwrap();
    let poke_at = |stray: u32| launch(&poke, [1], &[&out, &stray]).and_then(|()| dsp.finish());
    poke_at(0).unwrap();
    let error = poke_at(16).unwrap_err();
    assert!(error.message.contains("simulator: it stopped"), "{error}");
    poke_at(0).unwrap();
    assert_eq!(out.to_vec().unwrap(), [2]);
}

#[test]
fn new_code_at_an_old_address_is_what_runs() {
    let dsp = dsp();
    let out = dsp.buffer(&[0]).unwrap();
    for number in 1..4 {
        let program =
            dsp.build(format!("kernel void set(global int *out) {{ *out = {number}; }}")).unwrap();
        launch(&program.kernel("set").unwrap(), [1], &[&out]).unwrap();
        assert_eq!(out.to_vec().unwrap(), [number]);
    }
}
