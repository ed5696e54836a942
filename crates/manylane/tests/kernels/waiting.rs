//! Kernels whose work-groups wait for one another, or reach a buffer by an address that was stored.

use std::sync::mpsc;
use std::time::Duration;

use manylane::Grid;

use crate::harness::{buffer, context, kernel, launch, run};

/// Fails, and does not hang, if the work never ends.
fn within_a_minute<T: Send + 'static>(what: &str, work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(work()));
    receiver.recv_timeout(Duration::from_secs(60)).unwrap_or_else(|error| panic!("{what}: {error}"))
}

#[test]
fn every_form_of_lock_lets_each_group_through() {
    let forms = [
        ("while (atomic_cmpxchg(l, zero, 1) != zero);", "atomic_xchg(l, 0);"),
        ("int o; do o = *l; while (o % 2 || atomic_cmpxchg(l, o, o + 1) != o);", "atomic_inc(l);"),
        ("int o; do o = *l & ~1; while (atomic_cmpxchg(l, o, o + 1) != o);", "atomic_inc(l);"),
        ("while (atomic_min(l, -1));", "*l = 0;"),
        ("while (atomic_inc(l)) atomic_dec(l);", "atomic_dec(l);"),
        ("int t = atomic_inc(l + 1); while (atomic_add(l, zero) != t);", "atomic_inc(l);"),
        (
            "while (*(global int *)l != get_global_id(0)) mem_fence(CLK_GLOBAL_MEM_FENCE);",
            "*l += 1;",
        ),
        ("bool got = 0; while (!got) if (*l == 0) got = !atomic_xchg(l, 1);", "atomic_xchg(l, 0);"),
        ("take(l);", "atomic_xchg(l, 0);"),
        ("while (!try_to_take(l));", "atomic_xchg(l, 0);"),
    ];
    for (take, give) in forms {
        let source = format!(
            "__attribute__((noinline)) void take(volatile global int *l) {{ while (atomic_xchg(l, 1)); }}
            __attribute__((noinline)) bool try_to_take(volatile global int *l) {{ return !atomic_xchg(l, 1); }}
            kernel void k(volatile global int *l, int zero, global float *work, volatile global int *count) {{
                {take} *count += 1; mem_fence(CLK_GLOBAL_MEM_FENCE); {give}
                work[get_global_id(0)] = sin(work[get_global_id(0)]);
            }}"
        );
        let count = within_a_minute(take, move || {
            run::<i32>(
                &source,
                Grid::new([64]).local([1]),
                &[&buffer(&[0, 0]), &0, &buffer(&[1f32; 64])],
                1,
            )
        });
        assert_eq!(count, [64], "{take}");
    }
}

#[test]
fn a_stored_address_is_a_second_name() {
    let [data, addresses] = [(); 2].map(|()| buffer(&[0u64; 64]));
    let keep =
        "kernel void k(global ulong *a, global ulong *kept, global int *out) { *kept = (ulong)a; }";
    run::<i32>(keep, [1], &[&data, &addresses], 1);
    let add = "kernel void k(global ulong *a, global ulong *kept, int n, global ulong *out) {
        int i = get_global_id(0);
        for (int j = 0; j < n; j++) ((global ulong *)*kept)[i] += a[i] + 1;
        out[i] = a[i];
    }";
    assert_eq!(run::<u64>(add, [64], &[&data, &addresses, &5], 64), [31; 64]);
}

#[test]
fn a_group_for_each_compute_unit_can_meet_at_a_barrier() {
    let groups = context().device().info().compute_units as usize;
    let source = "kernel void k(volatile global int *arrived) {
        for (int meeting = 1; meeting <= 3; meeting++) {
            if (get_local_id(0) == 0) {
                atomic_inc(arrived);
                while (*arrived < meeting * get_num_groups(0));
            }
            barrier(CLK_GLOBAL_MEM_FENCE);
        }
    }";
    // Often enough to meet a short launch, and one beside a compile.
    let counts = within_a_minute("the barrier", move || {
        let kernel = kernel(source);
        let grid = Grid::new([32 * groups]).local([32]);
        let count = |_| {
            let arrived = buffer(&[0u32]);
            launch(&kernel, grid.clone(), &[&arrived]).unwrap();
            arrived.to_vec().unwrap()[0] as usize
        };
        Vec::from_iter((0..100).map(count))
    });
    assert_eq!(counts, [3 * groups; 100]);
}

/// Runs `body` as three groups of 100. The last sub-group is short.
fn sub_groups_run(body: &'static str) -> Vec<i32> {
    let source = format!(
        "__attribute__((noinline)) void await(local atomic_int *turn, int mine) {{
            while (atomic_load(turn) != mine);
        }}
        kernel void k(global int *out) {{
            local atomic_int turn;
            int i = get_global_id(0), size = get_max_sub_group_size(), lane = get_sub_group_local_id();
            int from_last = get_num_sub_groups() - 1 - get_sub_group_id();
            if (get_local_id(0) == 0) atomic_init(&turn, 0);
            barrier(CLK_LOCAL_MEM_FENCE);
            {body}
        }}"
    );
    within_a_minute(body, move || run(&source, Grid::new([300]).local([100]), &[], 300))
}

#[test]
fn a_sub_group_can_wait_for_a_later_one() {
    for body in [
        "int seen; if (lane == 0) { while (atomic_load(&turn) != from_last); seen = atomic_fetch_add(&turn, 1); }
         out[i] = sub_group_broadcast(seen, 0) == from_last && sub_group_reduce_add(1) == get_sub_group_size();",
        "if (lane == 0) { await(&turn, from_last); atomic_fetch_add(&turn, 1); }
         barrier(CLK_LOCAL_MEM_FENCE);
         out[i] = atomic_load(&turn) == get_num_sub_groups();",
        "for (bool done = lane > 0; !done;) if (atomic_load(&turn) == from_last) { atomic_fetch_add(&turn, 1); done = true; }
         out[i] = work_group_reduce_add(1) == 100;",
        "int total = 0, table[4] = {1, 2, 3, 4};
         for (int round = 0; round < 3; round++) {
             await(&turn, round * get_num_sub_groups() + from_last);
             for (int j = 0; j <= lane; j++) total += table[(i + j) % 4] > 0;
             sub_group_barrier(CLK_LOCAL_MEM_FENCE);
             if (lane == 0) atomic_fetch_add(&turn, 1);
             total += work_group_scan_inclusive_add(1) - get_local_id(0);
         }
         out[i] = total == 3 * (lane + 2);",
        // The work-items of one sub-group may take a lock, as they may in any other kernel.
        "while (atomic_exchange(&turn, 1)); out[i] = lane < size; atomic_store(&turn, 0);",
    ] {
        assert_eq!(sub_groups_run(body), [1; 300], "{body}");
    }
}
