//! Work-group and sub-group functions, against loops over local memory in the same kernel.

use manylane::Grid;

use crate::harness::run;

/// Requires that `value` equal `total` after `step` has run for each peer `j` that `counts`.
/// Work-item `i` has `x[i]`, and takes part if `takes_part`.
#[track_caller]
fn check(ty: &str, takes_part: &str, cases: &[(&str, &str, &str)]) {
    let mut body = String::new();
    for (bit, (value, counts, step)) in cases.iter().enumerate() {
        body += &format!(
            "{{ {ty} total = 0;
               for (int j = 0; j < n; j++) if (TAKES_PART(j) && ({counts})) {step};
               wrong |= ({value} != total) << {bit}; }}"
        );
    }
    let source = format!(
        "#define TAKES_PART(j) ({takes_part})
        #define NEAR (j / size == i / size)
        kernel void k(global int *out) {{
            local {ty} x[105];
            int i = get_local_linear_id(), n = get_local_size(0) * get_local_size(1) * get_local_size(2);
            int size = get_max_sub_group_size(), wrong = 0;
            x[i] = (i * 37 + get_group_id(0)) % 101;
            barrier(CLK_LOCAL_MEM_FENCE);
            if (TAKES_PART(i)) {{ {body} }}
            out[get_global_linear_id()] = ~wrong;
        }}"
    );
    // The second group is short.
    let grid = Grid::new([12, 5, 3]).local([7, 5, 3]);
    assert_eq!(run::<i32>(&source, grid, &[], 180), [!0; 180], "{ty}");
}

#[test]
fn work_groups() {
    for ty in ["int", "ulong", "double"] {
        check(
            ty,
            "true",
            &[
                ("work_group_reduce_add(x[i])", "true", "total += x[j]"),
                ("work_group_scan_exclusive_add(x[i])", "j < i", "total += x[j]"),
                ("work_group_scan_inclusive_max(x[i])", "j <= i", "total = max(total, x[j])"),
                (
                    "work_group_broadcast(x[i], 2, 0, 1)",
                    "j == 2 + 5 * get_local_size(0)",
                    "total = x[j]",
                ),
                ("work_group_any(x[i] == 74)", "x[j] == 74", "total = 1"),
                ("!work_group_all(x[i] < 100)", "x[j] >= 100", "total = 1"),
            ],
        );
    }
}

#[test]
fn whole_sub_groups() {
    for ty in ["uchar", "float"] {
        check(
            ty,
            "true",
            &[
                ("get_sub_group_size()", "NEAR", "total++"),
                ("get_sub_group_local_id()", "NEAR && j < i", "total++"),
                ("get_num_sub_groups()", "j % size == 0", "total++"),
                ("sub_group_ballot_find_msb((uint4)~0u)", "j < size - 1", "total++"),
                ("sub_group_reduce_add(x[i])", "NEAR", "total += x[j]"),
                ("sub_group_broadcast(x[i], 0)", "NEAR && j % size == 0", "total = x[j]"),
                (
                    "sub_group_shuffle(x[i], i % size / 2)",
                    "NEAR && j % size == i % size / 2",
                    "total = x[j]",
                ),
            ],
        );
    }
}

#[test]
fn divergent_sub_groups() {
    check(
        "long",
        "j % 3 != 0",
        &[
            ("sub_group_non_uniform_scan_inclusive_xor(x[i])", "NEAR && j <= i", "total ^= x[j]"),
            ("sub_group_ballot(x[i] > 50).x", "NEAR && x[j] > 50", "total |= 1 << j % size"),
            ("sub_group_ballot_exclusive_scan(sub_group_ballot(1))", "NEAR && j < i", "total++"),
            ("!sub_group_elect()", "NEAR && j < i", "total = 1"),
            ("sub_group_broadcast_first(x[i] + 1)", "NEAR && !total", "total = x[j] + 1"),
            ("sub_group_clustered_reduce_add(x[i], 4)", "j / 4 == i / 4", "total += x[j]"),
        ],
    );
}

#[test]
fn sub_groups_have_the_size_that_a_kernel_requires() {
    for size in [4, 8, 16, 32, 64] {
        for (ty, grid) in [("uchar", [200, 1]), ("double", [24, 5])] {
            let source = format!(
                "__attribute__((intel_reqd_sub_group_size({size}))) kernel void k(global int *out) {{
                    int i = get_local_linear_id(), lane = i % {size}, first = i - lane;
                    int count = min({size}, (int)(get_local_size(0) * get_local_size(1)) - first);
                    {ty} x = i;
                    int ok = get_max_sub_group_size() == {size} && get_sub_group_size() == count;
                    ok &= sub_group_reduce_max(x) == first + count - 1;
                    barrier(CLK_LOCAL_MEM_FENCE);
                    ok &= sub_group_scan_exclusive_add(({ty})1) == lane;
                    ok &= sub_group_shuffle(x, count - 1 - lane) == first + count - 1 - lane;
                    if (i % 2)
                        ok &= sub_group_ballot_bit_count(sub_group_ballot(1)) == count / 2;
                    out[i] = ok;
                }}"
            );
            let items = grid[0] * grid[1];
            let found = run::<i32>(&source, Grid::new(grid).local(grid), &[], items);
            assert_eq!(found, vec![1; items], "{size} {ty}");
        }
    }
}

#[test]
fn intels_functions_take_the_rows_of_a_narrow_group_for_sub_groups() {
    let source = "__attribute__((reqd_work_group_size(8, 4, 1))) kernel void k(global int *out) {
        out[get_local_linear_id()] = intel_sub_group_shuffle((int)get_local_id(1), 7) * get_max_sub_group_size();
    }";
    let expected = Vec::from_iter((0..32).map(|item| item / 8 * 8));
    assert_eq!(run::<i32>(source, Grid::new([8, 4]).local([8, 4]), &[], 32), expected);
}

#[test]
fn intels_blocks_and_shuffles_work_for_each_width() {
    for (ty, suffix) in [("uchar", "_uc"), ("ushort", "_us"), ("uint", ""), ("ulong", "_ul")] {
        let source = format!(
            "__attribute__((intel_reqd_sub_group_size(16))) kernel void k(global int *out) {{
                int i = get_global_id(0);
                global {ty} *rows = (global {ty} *)(out + 16);
                intel_sub_group_block_write{suffix}4(rows, ({ty}4)(i, 16 + i, 32 + i, 48 + i));
                sub_group_barrier(CLK_GLOBAL_MEM_FENCE);
                {ty}2 pair = intel_sub_group_block_read{suffix}2(rows + 5);
                int ok = rows[3 * i] == 3 * i && pair.x == 5 + i && pair.y == 21 + i;
                ok &= intel_sub_group_shuffle_down(pair.x, pair.y, i + 1) == 6 + 2 * i;
                ok &= intel_sub_group_shuffle_up(pair.x, pair.y, 3) == 18 + i;
                ok &= intel_sub_group_shuffle_xor(pair, 9).y == 21 + (i ^ 9);
                out[i] = ok + intel_sub_group_reduce_add((short)i);
            }}"
        );
        assert_eq!(
            run::<i32>(&source, Grid::new([16]).local([16]), &[], 144)[..16],
            [121; 16],
            "{ty}"
        );
    }
}
