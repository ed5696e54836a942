//! What the vectorizer makes of common ways to write a kernel, and that the results are right.

use manylane_compiler::{Format, KernelOptions, Output, build, compile_kernel};
use manylane_interp::{Argument, Entry, Machine, NdRange};
use manylane_ir::{ArgumentFacts, LaunchFacts, Module, PointerFacts, verify};
use manylane_simd::{Effort, Gang};
use manylane_target::Target;

/// Runs `kernel void k(PARAMS) { BODY }` with buffers of these sizes, scalar and vectorized, and
/// checks that the remarks are `expected`. Returns the gang on AVX-512.
#[track_caller]
fn check(params: &str, body: &str, sizes: &[usize], range: NdRange, expected: &[&str]) -> Gang {
    let source = format!(
        "kernel void k({params}) {{\nint x = get_global_id(0), y = get_global_id(1);\n{body}\n}}"
    );
    let mut random = fastrand::Rng::with_seed(1);
    let buffer = |&size: &usize| Argument::Buffer((0..size).map(|_| random.u8(..)).collect());
    let arguments: Vec<Argument> = sizes.iter().map(buffer).collect();
    let pointer = |&size: &usize| {
        let size = Some(size as u64);
        ArgumentFacts::Pointer(PointerFacts { align_log2: 7, distinct: true, near: true, size })
    };
    let facts = LaunchFacts {
        dimensions: Some(range.dimensions),
        local_size: Some(range.local_size.map(|size| size as u32)),
        global_size: Some(range.global_size),
        uniform_groups: true,
        zero_offset: true,
        small_grid: true,
        arguments: sizes.iter().map(pointer).collect(),
    };

    let gangs = ["x86-64-linux-avx2", "x86-64-linux-avx512"].map(|name| {
        let target: Target = name.parse().unwrap();
        let built = build(source.as_bytes(), "-cl-std=CL3.0", &[], &target, Output::Executable);
        let scalar = verify(built.unwrap().module).unwrap();
        let (id, _, interface) = scalar.kernels().next().unwrap();
        let mut wanted = arguments.clone();
        Machine::new(&scalar).launch(id, &range, &mut wanted).unwrap();

        let options = KernelOptions { format: Format::Ir, ..KernelOptions::new(Effort::Full) };
        let code = compile_kernel(&scalar, "k", &facts, &target, options).unwrap();
        let vector: Module = String::from_utf8(code.output).unwrap().parse().unwrap();
        let vector = verify(vector).unwrap();
        let granule = code.granule.map_or(range.local_size, |granule| granule.map(u64::from));
        let tile = granule.map(|length| 3 * length);
        let entry = Entry { kernel: interface, tile, scratch_bytes: code.scratch_bytes };
        let (function, mut found) =
            (vector.find_function(&code.symbol).unwrap(), arguments.clone());
        Machine::new(&vector).launch_entry(function, &entry, &range, &mut found).unwrap();
        assert!(found == wanted, "wrong results on {name}");

        let mut remarks: Vec<String> = code.remarks.iter().map(ToString::to_string).collect();
        remarks.sort();
        remarks.dedup();
        assert_eq!(remarks, expected, "on {name}");
        code.gang.unwrap()
    });
    gangs[1]
}

const INTS: &str = "global const uint *a, global uint *out";
const BYTES: &str = "global const uchar *a, global uchar *out";

const SETTLED: &str = "settled once a gang, away from the edges";
const LOAD: &str = "vector load";
const STORE: &str = "vector store";
const SHUFFLED_LOADS: &str = "vector loads and shuffles";
const SHUFFLED_STORES: &str = "vector stores and shuffles";

fn line(length: u64) -> NdRange {
    NdRange::new(&[length], &[1])
}

fn plane(width: u64, height: u64) -> NdRange {
    NdRange::new(&[width, height], &[1, 1])
}

#[test]
fn a_bounds_test_needs_no_mask_in_the_interior() {
    check(INTS, "if (x < 203) out[x] = a[x] + 1;", &[812; 2], line(256), &[SETTLED, LOAD, STORE]);
}

#[test]
fn bytes_fill_their_registers() {
    let gang = check(BYTES, "out[x] = a[x] ^ 5;", &[300; 2], line(300), &[LOAD, STORE]);
    assert_eq!(gang.lanes, 64);
}

#[test]
fn clamped_neighbours_are_vector_loads_even_in_a_loop() {
    let body = "uint sum = 0;
        #pragma nounroll
        for (int d = -5; d <= 5; d++) sum += a[clamp(x + d, 0, 499)];
        out[x] = sum;";
    check(INTS, body, &[2000; 2], line(500), &[SETTLED, LOAD, STORE]);
}

#[test]
fn a_flat_index_that_is_taken_apart_stays_contiguous() {
    let body = "out[x] = a[x / 300 * 310 + x % 300];";
    check(INTS, body, &[4 * 930, 4 * 900], line(900), &[SETTLED, LOAD, STORE]);
}

#[test]
fn interleaved_channels_are_shuffled() {
    let body = "vstore3(vload3(x, a).zyx + (uchar3)(1, 2, 3), x, out);";
    check(BYTES, body, &[3 * 200; 2], line(200), &[SHUFFLED_LOADS, SHUFFLED_STORES]);
}

#[test]
fn the_gap_after_the_last_strided_element_is_not_read() {
    check(INTS, "out[x] = a[2 * x];", &[4 * 127, 4 * 64], line(64), &[SHUFFLED_LOADS, STORE]);
}

#[test]
fn a_transposition_moves_whole_vectors() {
    let body = "out[x * 40 + y] = a[y * 50 + x];";
    check(INTS, body, &[4 * 2000; 2], plane(50, 40), &[LOAD, SHUFFLED_STORES]);
}

#[test]
fn a_block_that_is_transposed_by_swizzles_stays_in_its_vectors() {
    let body = "uchar8 r[8];
        for (int i = 0; i < 8; i++) r[i] = vload8(x, a + (8 * y + i) * 256);
        #define PUT(n) vstore8((uchar8)(r[0].s##n, r[1].s##n, r[2].s##n, r[3].s##n, \\
            r[4].s##n, r[5].s##n, r[6].s##n, r[7].s##n), y, out + (8 * x + n) * 24)
        PUT(0); PUT(1); PUT(2); PUT(3); PUT(4); PUT(5); PUT(6); PUT(7);";
    let scalar = ["one load for all lanes", "one store for all lanes"];
    assert_eq!(check(BYTES, body, &[256 * 24; 2], plane(32, 3), &scalar).lanes, 1);
}

#[test]
fn walks_along_rows_are_transposed() {
    let body = "uint sum = 0;
        #pragma nounroll
        for (int k = 0; k < 200; k++) sum = sum * 3 + a[x * 200 + k];
        out[x] = sum;";
    check(INTS, body, &[4 * 200 * 40, 4 * 40], line(40), &[SHUFFLED_LOADS, STORE]);
}

#[test]
fn half_rate_indices_are_shuffled() {
    check(BYTES, "out[x] = a[x / 2];", &[128, 256], line(256), &[SHUFFLED_LOADS, STORE]);
}

#[test]
fn a_small_table_is_permuted() {
    let params = "global const uint *a, global uint *out, constant uint *table";
    let expected = [LOAD, SHUFFLED_LOADS, STORE];
    check(params, "out[x] = table[a[x] % 19 + 1];", &[400, 400, 80], line(100), &expected);
}

#[test]
fn a_guarded_gather_never_leaves_its_buffer() {
    let body = "uint i = a[x] % 600, v = 7; if (i < 300) v = a[i]; out[x] = v;";
    let expected = ["branch diverges: it depends on the load on line 3", "gather", LOAD, STORE];
    check(INTS, body, &[1200; 2], line(300), &expected);
}

#[test]
fn an_exchange_by_xor_is_a_vector_load() {
    let body = "out[x] = a[x ^ a[0] % 128];";
    check(INTS, body, &[512; 2], line(128), &["one load for all lanes", LOAD, STORE]);
}

#[test]
fn a_uniform_loop_survives_beside_a_divergent_one() {
    let body = "uint v = a[x];
        for (int i = 0; i < a[0] % 4 + 2; i++)
            while (v % 4 != i % 4) v = v * 5 + 1;
        out[x] = v;";
    let expected = [
        "loop diverges: its end depends on a variable that work-items set differently",
        "one load for all lanes",
        LOAD,
        STORE,
    ];
    check(INTS, body, &[400; 2], line(100), &expected);
}

#[test]
fn histograms_in_global_memory_add_up() {
    let params = "global const uchar *a, global uint *bins, global int *least";
    let body =
        "atomic_inc(&bins[a[x] % 16]); atomic_sub(&bins[3], 2); atomic_min(least, a[x] - x);";
    let expected = ["one atomic for all lanes", "runs one lane at a time", LOAD];
    check(params, body, &[1000, 64, 4], line(1000), &expected);
}

#[test]
fn a_tree_reduction_runs_only_the_gangs_that_work() {
    let body = "local uint sums[128];
        int id = get_local_id(0);
        sums[id] = a[x];
        for (int gap = 64; gap > 0; gap /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (id < gap) sums[id] += sums[id + gap];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        out[x] = sums[0];";
    let expected = ["one load for all lanes", SETTLED, LOAD, STORE];
    check(INTS, body, &[1024; 2], NdRange::new(&[256], &[128]), &expected);
}

#[test]
fn volatile_local_memory_is_reached_by_vectors() {
    let body = "volatile local uint t[65];
        int id = get_local_id(0);
        t[id] = t[id + 1] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        t[id] = a[x];
        barrier(CLK_LOCAL_MEM_FENCE);
        out[x] = t[id + 1] + t[3];";
    let expected = ["one load for all lanes", LOAD, STORE];
    check(INTS, body, &[512; 2], NdRange::new(&[128], &[64]), &expected);
}

#[test]
fn a_spin_lock_is_not_shared_by_lanes() {
    let body = "if (x == 0) *lock = -1;
        while (atomic_cmpxchg(lock, -1, 0) == 0) {}
        lock[1] += x;
        atomic_xchg(lock, -1);";
    let expected = ["one load for all lanes", "one store for all lanes", "runs one lane at a time"];
    assert_eq!(check("global int *lock", body, &[8], line(64), &expected).items(), 1);
}

#[test]
fn a_gang_too_large_for_its_loop_still_knows_its_group() {
    let step = |i| format!("if (v % 7 == {i} % 7) {{ out[x] += v; v = v * 3 + get_group_id(0); }}");
    let steps: String = (0..150).map(step).collect();
    let body = format!("uint v = a[x];\n{steps}");
    let expected = [
        "branch diverges: it depends on a variable that work-items set differently",
        "branch diverges: it depends on the load on line 3",
        LOAD,
        STORE,
    ];
    check(INTS, &body, &[256; 2], NdRange::new(&[64], &[32]), &expected);
}
