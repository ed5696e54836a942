//! What the vectorizer makes of common ways to write a kernel, and that the results are right.

use manylane_interp::NdRange;
use manylane_simd::Gang;

use crate::harness::vectorized;

/// Checks a kernel's results, and that its remarks are `expected`. Returns the gang on AVX-512.
#[track_caller]
fn check(params: &str, body: &str, sizes: &[usize], range: NdRange, expected: &[&str]) -> Gang {
    check_on(&["x86-64-linux-avx2", AVX512], [params, body], sizes, range, expected)
}

#[track_caller]
fn check_on(
    targets: &[&str],
    kernel: [&str; 2],
    sizes: &[usize],
    range: NdRange,
    expected: &[&str],
) -> Gang {
    let mut gang = None;
    for target in targets {
        let code = vectorized(kernel, sizes, &range, target);
        let mut remarks: Vec<String> = code.remarks.iter().map(ToString::to_string).collect();
        remarks.sort();
        remarks.dedup();
        assert_eq!(remarks, expected, "on {target}");
        gang = Some(code.strategy.gang);
    }
    gang.unwrap()
}

const AVX512: &str = "x86-64-linux-avx512";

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
fn a_test_that_parts_every_gang_is_not_assumed_away() {
    let remarks = ["branch diverges: it depends on the work-item's id", LOAD, STORE];
    check(INTS, "if ((x & 7) < 3) out[x] = a[x] + 1;", &[1024; 2], line(256), &remarks);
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
    let body = "out[x * 41 + y] = a[y * 62 + x];";
    check(INTS, body, &[4 * 62 * 41; 2], plane(62, 41), &[LOAD, SHUFFLED_STORES]);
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
fn a_halved_index_of_every_other_element_is_contiguous() {
    let body = "int i = 2 * x + ((int)a[0] & 1); out[i / 2] = a[i] + (i & 1);";
    let expected = ["one load for all lanes", SETTLED, SHUFFLED_LOADS, STORE];
    check(INTS, body, &[4096, 2048], line(512), &expected);
}

#[test]
fn short_rows_of_a_padded_tile_move_whole() {
    let body = "int i = x / 8 * 11 + x % 8; out[i] = a[i];";
    check_on(&[AVX512], [INTS, body], &[4 * 173; 2], line(128), &[SHUFFLED_LOADS, SHUFFLED_STORES]);
}

#[test]
fn the_check_for_the_interior_loads_nothing_through_a_clamp_that_it_has_yet_to_check() {
    for index in ["max(x - 256, 0) >> 8", "y < 1 ? 0 : y - 1"] {
        let body = format!("if (x < (int)(a[{index}] & 1023)) out[y * 1024 + x] = 1;");
        vectorized([INTS, &body], &[64, 4 * 8192], &plane(1024, 8), AVX512);
    }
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
    let expected = [
        "branch diverges: it depends on the load on line 3",
        "gather: the address depends on the load on line 3",
        LOAD,
        STORE,
    ];
    check(INTS, body, &[1200; 2], line(300), &expected);
}

#[test]
fn an_exchange_by_xor_is_a_vector_load() {
    let body = "out[x] = a[x ^ a[0] % 128];";
    check(INTS, body, &[512; 2], line(128), &["one load for all lanes", SHUFFLED_LOADS, STORE]);
}

#[test]
fn a_sorting_network_swaps_under_a_mask_with_vectors() {
    let body = "local uint2 t[64];
        int id = get_local_id(0);
        t[id] = (uint2)(a[x], x);
        for (int gap = a[0] % 2 + 1; gap < 64; gap *= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if ((id ^ gap) > id) {
                uint2 own = t[id], other = t[id ^ gap];
                if (own.x > other.x) t[id] = other, t[id ^ gap] = own;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        out[x] = t[id].y;";
    let code = vectorized([INTS, body], &[512; 2], &NdRange::new(&[128], &[64]), AVX512);
    let remarks: Vec<String> = code.remarks.iter().map(ToString::to_string).collect();
    assert!(remarks.iter().any(|remark| remark == SHUFFLED_STORES), "{remarks:?}");
    assert!(
        !remarks.iter().any(|remark| remark.starts_with("gather") || remark.starts_with("scatter")),
        "{remarks:?}"
    );
}

#[test]
fn vectors_in_local_memory_need_no_shuffles() {
    let body = "local uint3 t[66];
        int id = get_local_id(0);
        t[id] = (uint3)(a[x], a[x] * 3, x);
        barrier(CLK_LOCAL_MEM_FENCE);
        t[id + 2].y = x;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[x] = t[id].x * t[id + 2].y + t[id].z;";
    check(INTS, body, &[512; 2], NdRange::new(&[128], &[64]), &[LOAD, STORE]);
}

#[test]
fn a_counter_keeps_its_stride_across_barriers() {
    let body = "local uint t[64];
        int id = get_local_id(0), at = x;
        uint sum = 0;
        #pragma nounroll
        for (int round = 0; round < 5; round++, at += 128) {
            t[id] = a[at];
            barrier(CLK_LOCAL_MEM_FENCE);
            sum += t[7];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        out[at - 640] = sum;";
    let expected = ["one load for all lanes", LOAD, STORE];
    check(INTS, body, &[5 * 512, 512], NdRange::new(&[128], &[64]), &expected);
}

#[test]
fn pixels_are_mirrored_with_shuffles() {
    let body = "vstore3(vload3(199 - x, a), x, out);";
    check(BYTES, body, &[3 * 200; 2], line(200), &[SHUFFLED_LOADS, SHUFFLED_STORES]);
}

#[test]
fn one_channel_is_stored_under_a_mask() {
    let kernel = [BYTES, "out[3 * x + 1] = a[x];"];
    check_on(&[AVX512], kernel, &[200, 599], line(200), &[LOAD, SHUFFLED_STORES]);
}

#[test]
fn fields_that_are_updated_in_turn_move_together() {
    let body = "for (int c = 0; c < 8; c++) out[8 * x + c] += a[x] * c;";
    check(INTS, body, &[400, 3200], line(100), &[LOAD, SHUFFLED_LOADS, SHUFFLED_STORES]);
}

#[test]
fn a_grid_stride_loop_fetches_its_next_round() {
    let body = "uint sum = 0;
        #pragma nounroll
        for (int i = x; i < 3000; i += get_global_size(0)) sum += a[i];
        out[x] = sum;";
    let code = vectorized([INTS, body], &[12000, 4096], &line(1024), AVX512);
    assert!(String::from_utf8(code.output).unwrap().contains("prefetch"));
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
    let expected = [
        "a loop may wait here for another work-item, so each runs alone",
        "one load for all lanes",
        "one store for all lanes",
        "runs one lane at a time",
    ];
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

#[test]
fn remarks_say_why_code_is_slow() {
    let column = ["gather: neighbours are 400 bytes apart", STORE];
    check(INTS, "out[x] = a[100 * x];", &[25600; 2], line(64), &column);
    let crowded = "int v[40], sum = 0;
        for (int i = 0; i < 40; i++) sum += v[i] = a[x + 64 * i] * 3;
        #pragma unroll
        for (int i = 0; i < 40; i++) out[x + 64 * i] = v[i] ^ sum;";
    let remarks = vectorized([INTS, crowded], &[10240; 2], &line(64), AVX512).remarks;
    assert!(
        remarks.iter().any(|it| it.to_string().ends_with("more than fit in registers")),
        "{remarks:?}"
    );
}
