//! NVIDIA GPUs. `ptxas` checks our PTX anywhere; the other tests need a GPU, and say so if there is
//! none.
#![allow(unsafe_code)]

use std::io::Write;
use std::process::Command;
use std::sync::Arc;

use manylane::runtime::device::{self, DeviceKind, Driver, Grid, Launch, Place, Reach, Transfer};
use manylane::runtime::{Arg, Buffer, Context, Device, ErrorKind, NdRange, Program, Queue, Region};
use manylane_compiler::{Effort, KernelOptions, Mapping, ThreadPlan, compile_kernel};
use manylane_kernelgen::{Argument, Case, Config, Features, Outcome, check_seeds};
use manylane_target::Target;

/// Straight to the stream, which the test runner does not capture.
fn skip(lacking: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let note = format!("note: {test} is skipped: there is no {lacking}\n");
    std::io::stderr().write_all(note.as_bytes()).unwrap();
}

fn config() -> Config {
    let features = Features::all() - Features::RETURN_BEFORE_BARRIER;
    Config { features, sub_group_size: 32, ..Config::default() }
}

#[test]
fn ptxas_takes_random_kernels() {
    if Command::new("ptxas").arg("--version").output().is_err() {
        return skip("ptxas");
    }
    let folder = tempfile::tempdir().unwrap();
    check_seeds((20..29).chain(100..109), &config(), |case| {
        let block = case.range.local_size.map(|size| size as u32);
        let plan = ThreadPlan { block, items: [1; 3], spread: false, rounds: 1 };
        let threads = [None, Some(None), Some(Some(plan))][case.seed as usize % 3];
        let threads = threads.map(|plan| Mapping { plan, unroll: 4 });
        let major = 7 + case.seed as u32 / 3 % 3;
        let options = KernelOptions { mapping: threads, ..KernelOptions::new(Effort::Full) };
        let ptx = compile_kernel(
            &case.module,
            Case::KERNEL,
            &case.some_facts(),
            &Target::cuda(major, 0),
            options,
        )?;
        std::fs::write(folder.path().join("kernel.ptx"), ptx.into_gpu().output)?;
        let arguments = ["-arch=sm_90", "-O0", "--warning-as-error", "kernel.ptx"];
        let done = Command::new("ptxas").args(arguments).current_dir(&folder).output()?;
        match done.status.success() {
            true => case.interpret(&case.module),
            false => Err(String::from_utf8_lossy(&done.stderr).into()),
        }
    });
}

#[test]
fn random_kernels_agree_with_the_interpreter() {
    let Some(driver) = device::cuda::open_all().unwrap().pop() else { return skip("NVIDIA GPU") };
    check_seeds(0..100, &config(), |case| execute(&*driver, case));
}

fn execute(driver: &dyn Driver, case: &Case) -> Outcome {
    let (stream, memory) = (driver.stream()?, driver.memory().ok_or("a GPU has memory")?);
    let mut results = case.arguments.clone();
    let blocks = results.iter().map(|argument| memory.allocate(argument.bytes().len().max(1)));
    let blocks = blocks.collect::<Result<Vec<_>, _>>()?;
    let mut transfers = Vec::new();
    for (argument, block) in results.iter_mut().zip(&blocks) {
        if let Argument::Buffer(bytes) = argument {
            let host = Place::Host(bytes.as_mut_ptr() as u64);
            transfers.push(Transfer::flat(Place::Device(block.address()), host, bytes.len()));
        }
    }
    let pointer = |index: usize, offset: u64| {
        let (start, size) = (blocks[index].address(), case.arguments[index].bytes().len() as u64);
        device::Argument::Pointer(
            start + offset,
            Reach { start, end: start + size, escapes: false },
        )
    };
    let arguments = case.arguments.iter().enumerate().map(|(index, argument)| match argument {
        Argument::Value(bytes) => device::Argument::Bytes(bytes),
        Argument::Local(size) => device::Argument::Local(*size as u64),
        &Argument::Alias { argument, offset } => pointer(argument, offset),
        _ => pointer(index, 0),
    });
    let manylane_kernelgen::NdRange { dimensions, global_size, local_size, offset } = case.range;
    let grid = Grid { dimensions, offset, global_size, local_size, free_local_size: false };
    let launch = Launch { grid, arguments: &arguments.collect::<Vec<_>>(), print_buffer: 0 };
    let kernel =
        driver.load(Arc::new(case.module.clone().into_inner()), false)?.kernel(case.kernel)?;
    // SAFETY: all the memory outlives the wait, and the interpreter has found no stray access.
    unsafe {
        transfers.iter().try_for_each(|transfer| stream.copy(transfer))?;
        kernel.launch(&*stream, &launch)?;
        transfers.iter().try_for_each(|&there| {
            stream.copy(&Transfer { to: there.from, from: there.to, ..there })
        })?;
    }
    stream.synchronize()?;
    Ok(results)
}

/// A context of the CPU and a GPU, and a queue for each.
fn both() -> Option<(Context, [Queue; 2])> {
    let Some(gpu) = Device::of_kind(DeviceKind::Gpu).first() else {
        skip("NVIDIA GPU");
        return None;
    };
    let devices = [Device::cpu().unwrap(), gpu.clone()];
    let context = Context::new(&devices).unwrap();
    let queues = devices.map(|device| Queue::new(&context, &device, Default::default()).unwrap());
    Some((context, queues))
}

#[test]
fn every_launch_agrees_with_the_cpu_while_plans_are_tried() {
    let Some((context, queues)) = both() else { return };
    let source = "
        kernel void plain(global const uint *in, global uint *out) {
            uint x = get_global_id(0), y = get_global_id(1), sum = 0;
            for (uint turn = 0; turn < 40 + (x & y & 3); turn++) sum = 31 * sum + in[(y + turn) * 64 + x];
            out[x * get_global_size(1) + y] = sum;
        }
        kernel void grouped(global const uint *in, global uint *out) {
            size_t i = get_global_linear_id();
            out[i] = work_group_scan_exclusive_add(in[i]) ^ work_group_reduce_max(in[i]);
        }";
    let program = Program::from_source(&context, source);
    program.build("-cl-std=CL3.0").unwrap();
    const COUNT: usize = 2051 * 2053;
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<u32> = std::iter::repeat_with(|| random.u32(..)).take(COUNT).collect();
    let input = Buffer::from_bytes(&context, bytemuck::cast_slice(&words)).unwrap();
    let ranges = [
        NdRange::new(&[2051, 2053]),
        NdRange::new(&[COUNT]).and_then(|range| range.with_local_size(&[256])),
    ];
    for (name, range) in ["plain", "grouped"].into_iter().zip(ranges.map(Result::unwrap)) {
        let kernel = program.kernel(name).unwrap();
        let run = |queue: &Queue| {
            let mut bytes = vec![0; 4 * COUNT];
            let output = Buffer::from_bytes(&context, &bytes).unwrap();
            // SAFETY: both buffers have a word for each work-item.
            unsafe { queue.launch(&kernel, vec![Arg::from(&input), Arg::from(&output)], &range) }
                .unwrap();
            queue.read(Region::whole(&output), &mut bytes).unwrap();
            bytes
        };
        let expected = run(&queues[0]);
        assert!((0..200).all(|_| run(&queues[1]) == expected), "{name}");
    }
}

#[test]
fn atomic_addition_keeps_subnormal_floats() {
    let Some(gpu) = Device::of_kind(DeviceKind::Gpu).first() else { return skip("NVIDIA GPU") };
    let context = manylane::Context::new(gpu).unwrap();
    let source = "kernel void add(global float *sums, global const float *terms) {
        size_t i = get_global_id(0);
        atomic_fetch_add((volatile global atomic_float *)sums + i, terms[i]);
    }";
    let kernel = context.build_with(source, "-cl-std=CL3.0").unwrap().kernel("add").unwrap();
    let (tiny, least) = (f32::from_bits(3), f32::MIN_POSITIVE);
    let (before, terms) = ([tiny, tiny, 1.5 * least, tiny], [tiny, 0.0, -least, 1.0]);
    let (sums, added) = (context.buffer(&before).unwrap(), context.buffer(&terms).unwrap());
    crate::harness::launch(&kernel, [4], &[&sums, &added]).unwrap();
    assert_eq!(sums.to_vec().unwrap(), [2.0 * tiny, tiny, 0.5 * least, 1.0]);
}

#[test]
fn running_out_of_memory_is_an_error() {
    let Some((_, [_, queue])) = both() else { return };
    let context = Context::new(std::slice::from_ref(queue.device())).unwrap();
    let size = queue.device().info().max_allocation as usize;
    let refused = (0..3).map(|_| Buffer::new(&context, size)).collect::<Result<Vec<_>, _>>();
    assert_eq!(refused.err().map(|error| error.kind), Some(ErrorKind::AllocationFailure));
    assert!(Buffer::new(&context, 1 << 20).is_ok());
}
