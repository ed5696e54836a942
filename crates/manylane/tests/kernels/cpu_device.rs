//! What the CPU device must do for a process: variants, variables, stacks, forks and the cache.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use manylane::{Context, Grid};

use crate::harness::{OPTIONS, buffer, check, context, kernel, launch, run};

fn churn(mut x: u32, rounds: u32) -> u32 {
    for round in 0..rounds {
        x = (x ^ x >> 7).wrapping_mul(2 * round + 1);
    }
    x
}

const CHURN: &str = "kernel void churn(uint rounds, global uint *out) {
    uint x = get_global_id(0);
    for (uint round = 0; round < rounds; round++) x = (x ^ x >> 7) * (2 * round + 1);
    out[get_global_id(0)] = x + get_local_size(0);
}";

#[test]
fn code_that_was_made_for_hot_arguments_is_not_used_for_others() {
    let churner = kernel(CHURN);
    let out = buffer(&[0u32; 1 << 16]);
    let check = |rounds: u32, items: usize, group: usize| {
        launch(&churner, Grid::new([items]).local([group]), &[&rounds, &out]).unwrap();
        let results = out.to_vec().unwrap();
        for item in [0, items / 2, items - 1] {
            assert_eq!(results[item], churn(item as u32, rounds).wrapping_add(group as u32));
        }
    };
    // Long enough for a full variant to be made and to take over.
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(600) {
        check(500, 1 << 16, 64);
    }
    check(501, 1 << 16, 64);
    check(500, 1 << 15, 64);
    // More local sizes than there may be variants.
    (1..=16).for_each(|group| check(3, 5 * group, group));
}

#[test]
fn a_float_out_of_range_becomes_the_same_integer_whether_or_not_it_is_known() {
    let convert = kernel(
        "#define ALL(x) (ulong4)((uint)x, (int)x, (uchar)x, (ulong)x)
        kernel void k(global const float *given, global ulong4 *out) {
            float known[] = {-3.5f, 3e9f, 1e30f};
            #pragma unroll
            for (int i = 0; i < 3; i++) out[i] = ALL(known[i]), out[3 + i] = ALL(given[i]);
        }",
    );
    let given = buffer(&[-3.5f32, 3e9, 1e30]);
    let out = buffer(&[0u64; 24]);
    launch(&convert, Grid::new([1]), &[&given, &out]).unwrap();
    let results = out.to_vec().unwrap();
    assert_eq!(results[..12], results[12..]);
}

#[test]
fn a_buffer_that_is_passed_twice_is_seen_as_one() {
    let add = kernel(
        "kernel void add(global int *a, global int *b) {
            size_t i = get_global_id(0);
            a[i] = 1; b[i] = 2; a[i] += b[i];
        }",
    );
    let a = buffer(&[0; 40]);
    let b = buffer(&[0; 40]);
    for (second, expected) in [(&b, 3), (&a, 4), (&b, 3)] {
        launch(&add, [40], &[&a, second]).unwrap();
        assert_eq!(a.to_vec().unwrap(), [expected; 40]);
    }
}

#[test]
fn kernels_share_their_programs_variables_and_programs_do_not() {
    let source = "
        constant int steps[] = {10, 20};
        global int total = 5;
        global int *global where = &total;
        constant int *global step = &steps[1];
        kernel void add() { *where += *step; }
        kernel void get(global int *out) { out[0] = total; out[1] = step == steps + 1; }";
    for _ in 0..2 {
        let program = context().build_with(source, OPTIONS).unwrap();
        let out = buffer(&[0; 2]);
        launch(&program.kernel("add").unwrap(), [1], &[]).unwrap();
        launch(&program.kernel("get").unwrap(), [1], &[&out]).unwrap();
        assert_eq!(out.to_vec().unwrap(), [25, 1]);
    }
}

#[test]
fn a_kernel_may_have_the_name_of_a_library_function() {
    for name in ["memset", "memcpy", "memmove"] {
        let source = "typedef struct { int x[900]; } Big;
            kernel void NAME(global int *out) {
                Big a = {0}, b;
                a.x[out[0] + 5] = 7;
                b = a;
                out[0] = b.x[out[0] + 5] + b.x[out[0] + 9];
            }";
        check(&source.replace("NAME", name), &[7]);
    }
}

#[test]
fn denormals_are_flushed_only_on_request() {
    let source = "kernel void halve(global float *x) { x[get_global_id(0)] *= 0.5f; }";
    for (options, expected) in [("-cl-denorms-are-zero", 0), ("", 0x40_0000)] {
        let program = context().build_with(source, options).unwrap();
        let x = buffer(&[f32::MIN_POSITIVE]);
        launch(&program.kernel("halve").unwrap(), [1], &[&x]).unwrap();
        assert_eq!(x.to_vec().unwrap()[0].to_bits(), expected);
    }
}

#[test]
fn flushing_denormals_keeps_a_remainder_exact() {
    let source =
        "kernel void k(global float2 *p) { p += get_global_id(0); p->x = fmod(p->x, p->y); }";
    let program = context().build_with(source, "-cl-denorms-are-zero").unwrap();
    let tiny = |multiple: f32| f32::MIN_POSITIVE * multiple;
    let pairs = Vec::from_iter(
        (1..=64_u8).map(|it| [f32::from(it) * 0.37, tiny(3.0 + 1.0 / f32::from(it))]),
    );
    let found = buffer(pairs.as_flattened());
    launch(&program.kernel("k").unwrap(), [64], &[&found]).unwrap();
    for (found, [x, y]) in found.to_vec().unwrap().into_iter().step_by(2).zip(pairs) {
        assert_eq!(found, Some(x % y).filter(|it| it.is_normal()).unwrap_or(0.0), "{x} % {y}");
    }
}

#[test]
fn large_private_arrays_work_on_a_small_thread() {
    let source = "kernel void sum(int step, global int *out) {
        int values[100000], total = 0;
        for (int i = 0; i < 100000; i++) values[i] = i + get_global_id(0);
        for (int i = 0; i < 100000; i += step) total += values[i];
        out[get_global_id(0)] = total;
    }";
    let small = std::thread::Builder::new().stack_size(128 << 10);
    let sums = small.spawn(|| run::<i32>(source, [3], &[&50_000], 3)).unwrap().join().unwrap();
    assert_eq!(sums, [50_000, 50_002, 50_004]);
}

#[test]
fn the_child_of_a_fork_builds_and_runs() {
    let last = |context: &Context, rounds: u32| {
        let churner = context.build(CHURN)?.kernel("churn")?;
        let out = context.zeros::<u32>(4096)?;
        launch(&churner, Grid::new([4096]).local([16]), &[&rounds, &out])?;
        manylane::Result::<bool>::Ok(out.to_vec()?[4095] == churn(4095, rounds).wrapping_add(16))
    };
    assert_eq!(last(&context(), 100), Ok(true));
    // SAFETY: the child uses only Manylane, which is what is being tested, and never returns.
    unsafe {
        let child = libc::fork();
        let mut status = -1;
        if child == 0 {
            libc::alarm(60);
            libc::_exit((last(&context(), 101) != Ok(true)).into());
        }
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}
