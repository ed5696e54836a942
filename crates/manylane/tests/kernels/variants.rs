//! Kernels that must give the natural result whatever the compiler knows of their launch. Many do
//! what the specification leaves undefined, and what real programs do all the same.

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use manylane_compiler::{Effort, KernelOptions, Output, build};
use manylane_ir::LaunchFacts;
use manylane_kernelgen::{Argument, Case, NdRange};
use manylane_target::Target;

use crate::guarded::execute;
use crate::random::machine_code;

fn buffer<T: Pod>(data: impl IntoIterator<Item = T>) -> Argument {
    Argument::Buffer(cast_slice(&Vec::from_iter(data)).to_vec())
}

fn int(value: i32) -> Argument {
    Argument::Value(value.to_le_bytes().into())
}

fn line(items: u64) -> NdRange {
    NdRange::new(&[items], &[items.min(64)])
}

/// Requires that every variant of `k` leave `expected` in its first argument, which starts as zeros.
#[track_caller]
fn check<T: Pod + PartialEq + std::fmt::Debug>(
    source: &str,
    range: NdRange,
    others: &[Argument],
    expected: impl IntoIterator<Item = T>,
) {
    let expected = Vec::from_iter(expected);
    let target = Target::from_environment().unwrap();
    let options = format!("-Dk={}", Case::KERNEL);
    let built = build(source.as_bytes(), &options, &[], &target, Output::Executable).unwrap();
    let arguments = [&[buffer(vec![T::zeroed(); expected.len()])], others].concat();
    let case = Case::of(0, manylane_ir::verify(built.module).unwrap(), range, arguments);
    for facts in [LaunchFacts::default(), case.facts()] {
        for effort in [Effort::Quick, Effort::Full] {
            let code = machine_code(&case, &facts, &target, KernelOptions::new(effort)).unwrap();
            let found: Vec<T> = pod_collect_to_vec(execute(&case, &code).unwrap()[0].bytes());
            let wrong = found.iter().zip(&expected).enumerate().find(|(_, (x, y))| x != y);
            assert_eq!(wrong, None, "(index, (found, expected)) with {effort:?} and {facts:?}");
        }
    }
}

#[test]
fn narrow_loads_under_a_test_of_the_row_alone() {
    for ty in ["uchar", "ushort"] {
        let source = format!(
            "kernel void k(global int *out, global const {ty} *in, int width, int height) {{
                local {ty} tile[4][4];
                int x = get_global_id(0), y = get_global_id(1);
                local {ty} *own = &tile[get_local_id(1)][get_local_id(0)];
                if (y < height) *own = in[y * width + max(x - 2, 0)];
                barrier(CLK_LOCAL_MEM_FENCE);
                if (y < height) out[y * width + x] = *own;
            }}"
        );
        let pixels = if ty == "uchar" { buffer(1..=96u8) } else { buffer(1..=96u16) };
        let expected = (0..96).map(|i| 1 + i / 16 * 16 + (i % 16 - 2).max(0));
        check(&source, NdRange::new(&[16, 8], &[4, 4]), &[pixels, int(16), int(6)], expected);
    }
}

#[test]
fn the_upper_bits_of_short_products() {
    let numbers = || (0..256).map(|i: i32| (i * 7919 - 1_000_000) as i16);
    for (expression, shift) in [
        ("mul_hi((int)a[i], (int)a[255 - i])", 32),
        ("(long)a[i] * a[255 - i] >> 20", 20),
        ("((long)a[i] * a[255 - i] & -64) >> 40", 40),
    ] {
        let source = format!(
            "kernel void k(global short *out, global short *a) {{
                int i = get_global_id(0); out[i] = {expression}; }}"
        );
        let products = numbers().zip(numbers().rev()).map(|(x, y)| i64::from(x) * i64::from(y));
        check(&source, line(256), &[buffer(numbers())], products.map(|it| (it >> shift) as i16));
    }
}

#[test]
fn distances_whose_order_is_known() {
    for expression in ["abs_diff(x, y)", "max(x, y) - min(x, y)", "x > y ? x - y : y - x"] {
        let source = format!(
            "kernel void k(global ulong *out, global long *a) {{
                int i = get_global_id(0); ulong x = a[i] & 7, y = a[i] | 8; out[i] = {expression}; }}"
        );
        let expected = (-64..64i64).map(|a| (a as u64 | 8) - (a as u64 & 7));
        check(&source, line(128), &[buffer(-64..64i64)], expected);
    }
}

#[test]
fn pointers_far_past_the_end_compare_as_addresses() {
    let source = "kernel void k(global int *out, global const int *a, int most) {
        int i = get_global_id(0);
        for (global const int *p = a + i; p < a + most && *p; p++) out[i]++;
        out[i] += 100 * (a + ((long)most + 1) * i == a);
    }";
    let ones = buffer((0..=64).map(|i| i32::from(i < 64)));
    let expected = (0..64).map(|i| 64 - i + if i == 0 { 100 } else { 0 });
    check(source, line(64), &[ones, int(i32::MAX)], expected);
}

#[test]
fn the_last_word_of_a_buffer_may_reach_past_its_end() {
    let flags = "kernel void k(global uchar *out) {
        int i = get_global_id(0) % 7;
        atomic_or((global uint *)(out + (i & ~3)), 1u << 8 * (i & 3));
    }";
    check(flags, line(1024), &[], [1u8; 7]);

    let look_up = "kernel void k(global uchar *out, global uchar *at, global uint *table) {
        int i = get_global_id(0); out[i] = table[at[i] / 4] >> 8 * (at[i] % 4); }";
    let places = || (0..128u8).map(|i| i % 30);
    check(look_up, line(128), &[buffer(places()), buffer(0..30u8)], places());

    let zoom = "kernel void k(global uchar *out, global uchar *rgb, global int *on, float scale) {
        int i = get_global_id(0);
        if (on[i]) { uchar4 pixel = vload4(0, rgb + 3 * (int)(i * scale)); out[i] = pixel.x + pixel.z + 0 * pixel.w; }
    }";
    let scale = Argument::Value(0.5f32.to_le_bytes().into());
    let expected = (0..64u8).map(|i| if i % 5 > 0 { i / 2 * 6 + 2 } else { 0 });
    check(zoom, line(64), &[buffer(0..96u8), buffer((0..64).map(|i| i % 5)), scale], expected);
}

#[test]
fn reciprocal_roots_of_negative_denormals_are_not_numbers() {
    let source = "kernel void k(global int *out, global float *a) {
        int i = get_global_id(0); out[i] = isnan(rsqrt(a[i])); }";
    check(source, line(64), &[buffer((0..64).map(|i| 0x8000_0001u32 + i * 0x2_0000))], [1; 64]);
}

#[test]
fn unaligned_casts_reach_the_bytes_that_they_name() {
    let places = || (0..128u8).map(|i| i.wrapping_mul(37) % 59);
    let word = |at: u8| u32::from_le_bytes([at, at + 1, at + 2, at + 3]);
    for (body, mask) in [
        ("out[i] = *(global uint *)(bytes + at[i]);", u32::MAX),
        ("if (at[i] < 200) out[i] = *(global ushort *)(bytes + at[i]);", 0xffff),
        (
            "uint own[16]; for (int j = 0; j < 16; j++) own[j] = ((global uint *)bytes)[j];
          out[i] = *(uint *)((uchar *)own + at[i]);",
            u32::MAX,
        ),
        (
            "uint own[2] = { 0x03020100, 0x07060504 };
          out[i] = *(uint *)((uchar *)own + at[i] % 4) + at[i] / 4 * 0x04040404;",
            u32::MAX,
        ),
    ] {
        let source = format!(
            "kernel void k(global uint *out, global uchar *at, global uchar *bytes) {{
                int i = get_global_id(0); {body} }}"
        );
        let expected = places().map(|at| word(at) & mask);
        check(&source, line(128), &[buffer(places()), buffer(0..64u8)], expected);
    }
}

#[test]
fn one_buffer_may_have_two_names() {
    let twice = "kernel void k(global int *restrict out, constant int *restrict same) {
        int i = get_global_id(0); out[i] = same[i] + 1; out[i] = same[i] + 1; }";
    check(twice, line(64), &[Argument::Alias { argument: 0, offset: 0 }], [2; 64]);

    let across = "kernel void k(global int *out, global int *other) {
        int i = get_global_id(0), never_set;
        long distance = out - other;
        out[i] = 1; other[distance + i] = 2; out[i] += 10 + (never_set ^ never_set); }";
    check(across, line(64), &[buffer([0; 64])], [12; 64]);
}

#[test]
fn functions_that_ask_for_ids_stay_calls() {
    // Inlined, the leaf would be there 4 to the 12th times.
    let level = |n: u32| {
        let call = |step| format!("f{}(x / 4, n + {step})", n - 1);
        let arms = format!(
            "x % 4 == 0 ? {} : x % 4 == 1 ? {} : x % 4 == 2 ? {} : {}",
            call(0),
            call(1),
            call(2),
            call(3)
        );
        format!("int f{n}(int x, int n) {{ return {arms}; }}")
    };
    let source = format!(
        "int f0(int x, int n) {{ if (x < 0) printf(\"%d\", x); return n * 1000 + get_global_id(0) + get_global_size(0); }}
        {}
        kernel void k(global int *out) {{ out[get_global_id(0)] = f12(get_global_id(0) + out[get_global_id(0)], 0); }}",
        (1..=12).map(level).collect::<String>()
    );
    let digits = |i: i32| (0..4).map(|place| i >> (2 * place) & 3).sum::<i32>();
    crate::harness::check(&source, &Vec::from_iter((0..128).map(|i| 1000 * digits(i) + i + 128)));
}

#[test]
fn division_by_zero_gives_one_answer() {
    let source = "kernel void k(global int *out, global int *a, int zero) {
        int i = get_global_id(0), x = a[i], y = x % 3;
        out[i] = x / y + 3 * (x % y) + x / zero + (uint)x % zero + (x | INT_MIN) / (zero - 1); }";
    let expected = (-64..64i32).map(|x| {
        let quotient = x.checked_div(x % 3).unwrap_or(0);
        let remainder = x.checked_rem(x % 3).unwrap_or(x);
        (quotient + 3 * remainder + x).wrapping_sub(x | i32::MIN)
    });
    check(source, line(128), &[buffer(-64..64), int(0)], expected);
}

#[test]
fn rotations_by_counts_that_turn_out_to_be_zero() {
    for expression in ["rotate(7u, n)", "7u << n | 7u >> (32 - n)"] {
        let source = format!(
            "kernel void k(global uint *out) {{
                uint x = get_global_id(0), y = get_global_id(1), n = y & get_local_id(0);
                uint turned = {expression};
                barrier(CLK_LOCAL_MEM_FENCE);
                out[y * 16 + x] = turned;
            }}"
        );
        let expected = (0..256).map(|i| 7u32.rotate_left((i / 16) & (i % 4)));
        check(&source, NdRange::new(&[16, 16], &[4, 4]), &[], expected);
    }
}

#[test]
fn scattered_accesses_by_some_lanes() {
    for ty in ["uchar", "short", "int", "long", "float", "half", "int2"] {
        // Runs of work-items are all off, all on, or mixed. Those that are off point far away.
        let source = format!(
            "#pragma OPENCL EXTENSION cl_khr_fp16 : enable
            kernel void k(global int *out, global const int *places) {{
                local {ty} tile[64];
                int id = get_global_id(0), place = places[id];
                tile[id % 64] = 0;
                barrier(CLK_LOCAL_MEM_FENCE);
                if (place < 64) tile[place] = id % 100;
                barrier(CLK_LOCAL_MEM_FENCE);
                if (place < 64) out[id] = (({ty})tile[place]){};
            }}",
            if ty == "int2" { ".y" } else { "" }
        );
        let is_on = |id: i32| id >= 32 && (id < 64 || id * id % 7 < 2);
        let places = (0..256).map(|id| if is_on(id) { id * 37 % 64 } else { 1 << 27 });
        let expected = (0..256).map(|id| if is_on(id) { id % 100 } else { 0 });
        check(&source, line(256), &[buffer(places)], expected);
    }
}
