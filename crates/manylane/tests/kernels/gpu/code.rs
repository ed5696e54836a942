//! The GPU's code gives the right results.
#![allow(unsafe_code)]

use std::sync::Arc;

use manylane::runtime::device::{self, Driver, Grid, Launch, Place, Reach, Transfer};
use manylane_kernelgen::{Argument, Case, Config, Features, Outcome, check_seeds};
use manylane_target::WARP;

use super::{check_against_cpu, gpu, on_both, run};

on_both!(
    random_kernels_agree_with_the_interpreter,
    faults_of_the_assembler_are_avoided,
    random_chains_of_extrema_agree,
    bytes_and_shorts_are_right_at_every_alignment,
    quotients_roots_and_extrema_are_exact,
    exponentials_are_within_three_ulp,
    constants_point_to_one_another,
    a_warp_is_whole_for_its_collectives,
    a_lock_orders_memory,
    atomic_addition_keeps_subnormal_floats,
);

fn random_kernels_agree_with_the_interpreter() {
    // Which threads are together in a divergent collective is the GPU's choice.
    let left_out = Features::RETURN_BEFORE_BARRIER | Features::DIVERGENT_COLLECTIVES;
    let config =
        Config { features: Features::all() - left_out, sub_group_size: WARP, ..Config::default() };
    let driver = device::cuda::open_all().unwrap().pop().expect("there is a GPU");
    check_seeds(0..60, &config, |case| execute(&*driver, case));
}

pub fn execute(driver: &dyn Driver, case: &Case) -> Outcome {
    let stream = driver.stream()?;
    let memory = driver.memory().ok_or("a GPU has memory")?;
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
        let start = blocks[index].address();
        let size = case.arguments[index].bytes().len() as u64;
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

/// Each statement has a form that CUDA 13.0 miscompiles as LLVM writes it.
fn faults_of_the_assembler_are_avoided() {
    let edges = [0, 1, 49, 127, 254, 255, 0x7fff, 0x8000, 0xffff, 1 << 31, u32::MAX, 0x8000_8000];
    let triple = |index: usize| [1, 12, 144].map(|period| edges[index / period % 12]);
    let data: Vec<u32> = (0..12 * 12 * 12).flat_map(triple).collect();
    for statement in [
        "uchar sum = 0; for (int i = 0; i < turns; i++) sum += (uchar)a / 49; x = sum;",
        "x = b; for (int i = 0; i < turns; i++) x += mul_hi(a, c);",
        "x = (short)-(short)a;",
        "x = sub_sat((short)0, (short)a);",
        "x = as_short(abs((short)a)) < (short)b;",
        "short s = 0; for (int i = 0; i < 3; i++) s -= (short)p[i]; x = s / 25;",
        "x = add_sat((int)b, as_int(abs((int)a)));",
        "x = add_sat(as_long((uint2)(c, b)), as_long(abs(as_long((uint2)(b, a))))) >> 32;",
        "x = add_sat((uchar)a, (uchar)b) / 255;",
        "x = min(min((int)a, (int)-b), (int)c);",
        "x = max(max((int)a, (int)-b), (int)c) ^ max(max((int)(b * -1), (int)c), 7);",
        "x = max(max((int)a, as_int(abs((int)b))), (int)c);",
        "x = a; for (int i = 0; i < turns; i++) x = min(min((int)x, (int)(i - b)), (int)c + i);",
        "p[1] = a * turns * 16 + c, p[2] = b * turns * 16 + a, x = c * turns * 4 + b;",
        "ushort s = convert_ushort_sat_rte((float)(int)a); int v[9]; x = 0;
         for (int i = 0; i < 9; i++) v[i] = p[i % 3] >> i;
         for (int i = 1; i < 9; i++)
             for (int j = i, t = v[i]; j > 0 && v[j - 1] > t; j--) v[j] = v[j - 1], v[j - 1] = t;
         for (int i = turns; i >= 0; i--) x += (b - 1 < c ? s : 0) + (c > 7 ? s : 0);
         x += ((ulong)s << 20) / 3 + v[b % 9];",
        "ulong h = a; for (int i = 0; i < turns; i++) h = h * 0x7fffffff + 0xffffffff; x = h ^ h >> 32;",
    ] {
        let source = format!(
            "kernel void k(global uint *p) {{
                 int turns = get_global_size(0) / 150;
                 p += 3 * get_global_id(0);
                 uint a = p[0], b = p[1], c = p[2], x;
                 {statement}
                 p[0] = x;
             }}"
        );
        check_against_cpu(&source, [data.len() / 3], &data);
    }
}

/// An expression of the type `T`, whose unsigned twin is `U`, in which nothing overflows.
fn random_extremum(random: &mut fastrand::Rng, depth: u32) -> String {
    if depth == 0 || random.u8(..6) == 0 {
        return ["a", "b", "c", "d", "(T)0", "(T)-3", "(T)255"][random.usize(..7)].into();
    }
    let [x, y] = [(); 2].map(|()| random_extremum(random, depth - 1));
    match random.u8(..13) {
        0..3 => format!("min({x}, {y})"),
        3..6 => format!("max({x}, {y})"),
        6 | 7 => format!("(T)-(U){x}"),
        8 => format!("(T)((U){x} {} (U){y})", ["+", "-"][random.usize(..2)]),
        9 => format!("(T){}((U){x}, (U){y})", ["min", "max"][random.usize(..2)]),
        10 => format!("(T)abs({x})"),
        11 => format!("(T)abs_diff({x}, {y})"),
        _ => format!("(T)~{x}"),
    }
}

/// Recent GPUs have instructions for a sum or a third operand within `min` and `max`.
fn random_chains_of_extrema_agree() {
    const EXPRESSIONS: usize = 24;
    for seed in manylane_kernelgen::seeds(0..3) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let ty = ["int", "short", "int", "char", "int", "long"][seed as usize % 6];
        let edges = [0, 1, 5, 0x7f, 0x80, 0x7fff, 0x8000, 1 << 31, u32::MAX, u32::MAX - 6];
        let word = |_| if random.bool() { edges[random.usize(..10)] } else { random.u32(..) };
        let data = Vec::from_iter((0..64 * 4 * EXPRESSIONS).map(word));
        // Each has operands of its own, so that nothing else uses its parts.
        let statement = |_| {
            let value = random_extremum(random, 4);
            format!(
                "{{ T a = p[0], b = p[1], c = (int)p[2], d = (int)p[3]; *p = {value}; p += 4; }}\n"
            )
        };
        let source = format!(
            "typedef {ty} T; typedef u{ty} U;
             kernel void k(global uint *p) {{ p += {EXPRESSIONS} * 4 * get_global_id(0); {} }}",
            String::from_iter((0..EXPRESSIONS).map(statement))
        );
        check_against_cpu(&source, [64], &data);
    }
}

/// Each statement works out `x` from the bytes at `a` and `b`, which end where the buffer does.
fn bytes_and_shorts_are_right_at_every_alignment() {
    let mut random = fastrand::Rng::with_seed(2);
    let data: Vec<u32> = (0..64 + 40).map(|_| random.u32(..)).collect();
    for statement in [
        "for (int i = 0; i < 32; i++) x += abs_diff(a[i], b[i]);",
        "for (int i = 0; i < 16; i++) x += (a[i] - b[i]) * (a[i] - b[i]) + a[i + 16] * (char)b[i];",
        "x = as_uint(vload4(0, a + 28)) ^ as_uint(vload4(0, b + 1)) + a[22] - a[25];",
        "short8 s = convert_short8(vload8(3, a)) * (short)-300 - convert_short8(vload8(0, b));
         s = max(s >> 3, rhadd(s, s.s12345670)) + mul_hi(s, s) + as_short8(abs(sub_sat(s, -s)));
         x = as_uint(s.s01 ^ s.s23 ^ s.s45 ^ s.s67) + convert_uchar_sat(s.s3) + (s.s0 < s.s5);",
        "char c = a[0]; for (int i = 0; i < (b[0] & 7); i++) c = min(c, (char)b[i]) / 3 + (c << 2); x = c;",
        "struct { uchar v[301]; } s = {0}, t; s.v[a[0]] = b[0], t = s, t.v[300] += a[1];
         x = t.v[a[0]] + 7 * t.v[b[3]] + 300 * t.v[299 + (a[2] & 1)];",
    ] {
        let source = format!(
            "kernel void k(global uint *p) {{
                 uint id = get_global_id(0), x = 0;
                 global const uchar *a = (global uchar *)(p + 96) - id, *b = a - id % 7;
                 {statement}
                 p[id] = x;
             }}"
        );
        check_against_cpu(&source, [64], &data);
    }
}

fn quotients_roots_and_extrema_are_exact() {
    let sizes = [0.0, 1e-44, 1e-38, 3e-31, 1e-16, 1.0, 1.999_999_9, 3.0, 1e38, f32::INFINITY];
    let edges = sizes.into_iter().flat_map(|size| [size, -size]).chain([f32::NAN]);
    let pairs = edges.clone().flat_map(|x| edges.clone().flat_map(move |y| [x, y]));
    let data: Vec<u32> = pairs.map(f32::to_bits).collect();
    for expression in [
        "x / y",
        "1 / x",
        "x / 7",
        "sqrt(x)",
        "sqrt(x / y) / (y / 3 + 1 / x)",
        "fmin(x, y)",
        "fmax(x * 2, y) + fmin(x, 0.0f)",
        "1 / fmax(x, y) < 0 ? 1 : fmin(x, y) < 0",
    ] {
        let source = format!(
            "kernel void k(global uint *p) {{
                 p += 2 * get_global_id(0);
                 float x = as_float(p[0]), y = as_float(p[1]), z = {expression};
                 p[0] = isnan(z) ? 5 : as_uint(z);
             }}"
        );
        check_against_cpu(&source, [data.len() / 2], &data);
    }
}

fn exponentials_are_within_three_ulp() {
    let edges = [f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 88.722_83, 88.722_84, 1e-40];
    let data: Vec<f32> = (-1100..900).map(|step| step as f32 * 0.1003).chain(edges).collect();
    let source =
        "kernel void k(global float *p) { p[get_global_id(0)] = exp(p[get_global_id(0)]); }";
    for (found, x) in run(&gpu(), source, [data.len()], &data).into_iter().zip(data) {
        let expected = f64::from(x).exp() as f32;
        assert!(found.to_bits().abs_diff(expected.to_bits()) <= 3, "exp({x}) is not {found}");
    }
    assert!(run(&gpu(), source, [1], &[f32::NAN])[0].is_nan());
}

pub fn constants_point_to_one_another() {
    let source = "
        struct node { constant struct node *next; uint value; };
        extern constant struct node second;
        constant struct node first = {&second, 1}, second = {&first, 20}, lone = {&lone, 300};
        constant struct node lead = {&second, 4000};
        constant uint row[] = {5, 6, 7};
        constant uint *constant rows[] = {row + 1, row};
        kernel void k(global uint *p) {
            uint i = get_global_id(0), sum = rows[i & 1][i >> 1] * 10000;
            constant struct node *at = i == 0 ? &lone : i == 1 ? &lead : &first;
            for (uint step = 0; step < p[i]; step++, at = at->next) sum += at->value;
            p[i] = sum;
        }";
    assert_eq!(run(&gpu(), source, [3], &[2_u32, 3, 5]), [60_600, 54_021, 70_043]);
}

fn a_warp_is_whole_for_its_collectives() {
    for (statement, expected) in [
        ("x = sub_group_reduce_add(x);", 32),
        ("x = sub_group_broadcast(x + lane, 31) + sub_group_any(lane == 7);", 33),
        ("for (int by = 1; by < 32; by *= 2) x += sub_group_shuffle_xor(x, by);", 32),
        ("if (get_sub_group_id() < 2) { PART x = sub_group_scan_inclusive_add(x) - lane; }", 1),
        ("wasted(x);", 1),
        // OpenCL forbids this, but it must not hang.
        ("if (lane < 4) x = sub_group_reduce_add(x) / 4;", 1),
    ] {
        let source = format!(
            "#define PART for (int i = 0; i < lane % 5; i++) atomic_max(own, 1);
             __attribute__((noinline)) void wasted(uint x) {{ sub_group_reduce_add(x); }}
             kernel void k(global uint *p) {{
                 global uint *own = p + get_global_id(0);
                 uint lane = get_sub_group_local_id(), x = *own;
                 PART {statement}
                 barrier(CLK_GLOBAL_MEM_FENCE);
                 *own = x;
             }}"
        );
        let grid = manylane::Grid::from([64]).local([64]);
        assert_eq!(run(&gpu(), &source, grid, &[1_u32; 64]), [expected; 64], "{statement}");
    }
}

fn a_lock_orders_memory() {
    let source = "kernel void k(global uint *p) {
        global atomic_flag *held = (global atomic_flag *)p;
        for (bool is_done = false; !is_done;)
            if (!atomic_flag_test_and_set_explicit(held, memory_order_acquire)) {
                p[1] += 1, is_done = true;
                atomic_flag_clear_explicit(held, memory_order_release);
            }
        atomic_fetch_add_explicit(
            (global atomic_uint *)p + 2, 2, memory_order_seq_cst, memory_scope_all_devices);
    }";
    assert_eq!(run(&gpu(), source, [2048], &[0_u32; 3]), [0, 2048, 4096]);
}

fn atomic_addition_keeps_subnormal_floats() {
    for statement in [
        "atomic_fetch_add((global atomic_float *)p, p[4]);",
        "uint old; do old = as_uint(*(volatile global float *)p);
         while (atomic_cmpxchg((global uint *)p, old, as_uint(as_float(old) + more)) != old);",
    ] {
        let source = format!(
            "kernel void k(global float *p) {{ p += get_global_id(0); float more = p[4]; {statement} }}"
        );
        let [tiny, least] = [f32::from_bits(3), f32::MIN_POSITIVE];
        let data = [tiny, tiny, 1.5 * least, tiny, tiny, 0.0, -least, 1.0];
        assert_eq!(run(&gpu(), &source, [4], &data)[..4], [2.0 * tiny, tiny, 0.5 * least, 1.0]);
    }
}
