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
