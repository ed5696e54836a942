//! Kernels whose work-items part ways or call functions: that each mechanism applies, and is right.

use manylane_interp::NdRange;

use crate::harness::vectorized_by;

const TARGETS: [&str; 2] = ["x86-64-linux-avx2", "x86-64-linux-avx512"];

const REFILLED: &str = "lanes that leave this loop early take new work";
const PACKED: &str = "the lanes that come here are packed together";
const SYNCED: &str = "lanes wait for one another, to share this loop's counter";
const CALL: &str = "one call for all lanes";
const GATHER: &str = "gather";
const SCATTER: &str = "scatter";
const SERIAL: &str = "runs one lane at a time";

/// Checks the results of a kernel on `a` and `out`, and that some remark starts with each of
/// `present` and none with any of `absent`.
#[track_caller]
fn check(
    [functions, body]: [&str; 2],
    range: NdRange,
    strategies: &[&str],
    present: &[&str],
    absent: &[&str],
) {
    let source = format!(
        "{functions}\nkernel void k(global const uint *a, global uint *out) {{
        uint id = get_global_id(0) + get_global_size(0) * get_global_id(1), v = a[id];\n{body}\n}}"
    );
    let bytes = 4 * range.global_size.iter().product::<u64>() as usize;
    for target in TARGETS {
        for strategy in strategies {
            let code = vectorized_by(
                &source,
                &[bytes; 2],
                &range,
                target,
                Some(strategy.parse().unwrap()),
            );
            let remarks: Vec<String> = code.remarks.iter().map(ToString::to_string).collect();
            let has = |start: &&str| remarks.iter().any(|remark| remark.starts_with(start));
            assert!(
                present.iter().all(has) && !absent.iter().any(has),
                "{strategy} on {target}: {remarks:#?}"
            );
        }
    }
}

fn line() -> NdRange {
    NdRange::new(&[200], &[50])
}

#[test]
fn lanes_are_refilled_from_a_line_a_plane_and_a_group() {
    let body = "uint stack[12], depth = 0, sum = 0;
        if (v % 9 == 0) return;
        for (;;) {
            while (v % 4 != 0 && depth < 12) stack[depth++] = v, v = v / 3 + sum % 2;
            while (depth > 0 && stack[depth - 1] % 3 == 0) sum += stack[--depth];
            if (depth == 0 || sum % 7 == 1) break;
            v = stack[--depth] / 64, sum += v + 1;
        }
        out[id] = sum;";
    let strategies = ["8x1,refilled", "4x2,refilled", "16x2,refilled,turned"];
    check(["", body], line(), &strategies, &[REFILLED], &[]);
    check(["", body], NdRange::new(&[21, 9], &[7, 3]), &strategies, &[REFILLED], &[]);
    let with_barrier = format!(
        "local uint t[50]; t[get_local_id(0)] = v; barrier(CLK_LOCAL_MEM_FENCE);
        v ^= t[49 - get_local_id(0)]; {body}"
    );
    check(["", &with_barrier], line(), &strategies, &[REFILLED], &[]);
}

#[test]
fn what_all_work_items_load_stays_uniform_when_lanes_are_refilled() {
    let body = "uint count = a[0] % 4 + 2;
        while (v % 8 != 0) { for (uint i = 0; i < count; i++) v += a[i] % 5; v /= 2; }
        out[id] = v;";
    let in_the_loop = ["one load for all lanes", REFILLED];
    check(
        ["", body],
        line(),
        &["8x1,refilled"],
        &in_the_loop,
        &["loop diverges: its end depends on the load"],
    );
}

#[test]
fn a_costly_arm_is_packed_whatever_its_exits_and_types() {
    let mixing = "v = (v ^ v >> 7) * 9 + 1;".repeat(90);
    let body = format!(
        "double d = v; uchar c = 1; bool odd = false;
        for (uint i = 0; i < a[0] % 4 + 3; i++, v = v * 5 + 1) {{
            if (v % 5 != 0) continue;
            {mixing}
            d = d / 3 + v, c += a[v % 200], odd = v & 64;
            if (v % 11 == 0) break;
            if (v % 13 == 0) return;
        }}
        out[id] = v + (long)d + c + odd;"
    );
    check(["", &body], line(), &["8x8,packed", "32x1,packed", "16x2,packed"], &[PACKED], &[]);
    check(["", &body], line(), &["8x1,packed", "16x8,packed"], &[], &[PACKED]);
}

#[test]
fn a_shared_counter_needs_no_gathers() {
    let body = "uint row[40], sum = 0;
        for (int j = 0; j < 40; j++) row[j] = j;
        for (int j = v % 16; j < 20 + v / 16 % 16; j++) sum += row[j], row[j] = sum;
        for (int j = 39 - v % 7; j > (int)(v % 5) && sum % 16 != 3; j -= 2) sum ^= row[j] + j;
        out[id] = sum;";
    check(["", body], line(), &["8x1,synced", "16x2,synced"], &[SYNCED], &[GATHER, SCATTER]);
    check(["", body], line(), &["8x1"], &[GATHER, SCATTER], &[SYNCED]);
}

#[test]
fn a_call_keeps_its_lanes_and_its_private_arrays_in_rows() {
    let functions = "__attribute__((noinline)) void stir(uint *p, int n, uint seed) {
            for (int i = 0; i < n; i++) p[i] = p[i] * 3 + seed + i;
        }
        __attribute__((noinline)) uint2 fold(uint *p, int n, global const uint *a, uint at) {
            uint own[9] = {0}, sum = a[at];
            stir(own, n, sum), stir(p + 1, n, 7);
            for (int i = 0; i < n; i++) sum += p[i] ^ own[i];
            return (uint2)(sum, own[n - 1]);
        }";
    let body = "uint state[10], n = a[0] % 4 + 5;
        for (int i = 0; i < 10; i++) state[i] = v + i;
        uint2 r = fold(state, n, a, id);
        if (v % 3 == 0) r += fold(state + 1, n, a, id);
        out[id] = r.x + r.y + state[n];";
    check([functions, body], line(), &["8x1", "4x4", "32x1"], &[CALL], &[SERIAL, GATHER, SCATTER]);
    check([functions, body], NdRange::new(&[24, 6], &[1, 1]), &["8x2"], &[CALL], &[SERIAL, GATHER]);
}

#[test]
fn a_private_struct_of_several_types_is_interleaved_even_if_it_is_filled_and_copied() {
    let functions = "typedef struct { uint words[70]; uchar flags[6]; ushort count; } State;";
    let body = "State s = {0}, t;
        uint n = a[0] % 32 + 30;
        for (uint i = 0; i < n; i++) s.words[i] += v >> i % 8, s.flags[i % 6] += v, s.count += 3;
        t = s;
        for (uint i = 0; i < n; i++) s.words[i + 1] += t.words[i], v += t.flags[i % 6] + s.words[i] + t.count;
        out[id] = v;";
    let apart = ["gather: neighbours are 288", "scatter: neighbours are 288", SERIAL];
    check([functions, body], line(), &["8x1", "16x2"], &["vector load"], &apart);
}
