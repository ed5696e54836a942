kernel void test(global uint *words, local uint *shared) {
    local int total;
    global uint *w = words + get_global_id(0) * 32;
    uint id = get_local_id(0), a = w[0];
    if (id == 0) total = 0;
    event_t copied = async_work_group_copy(shared, words + get_group_id(0) * 512 + 16, 16, 0);
    wait_group_events(1, &copied);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&total, a & 255);
    barrier(CLK_LOCAL_MEM_FENCE);
    w[1] = total + shared[15 - id];
    w[2] = work_group_reduce_max(a) + work_group_scan_exclusive_add(a) + work_group_scan_inclusive_min((int)a);
    w[3] = work_group_broadcast(a, 3) + work_group_any(a < 4) + 2 * work_group_all(a > 4);
    w[4] = sub_group_reduce_add(a) + sub_group_broadcast(a, 1);
    w[5] = get_sub_group_id() + 10 * get_sub_group_local_id() + 100 * get_num_groups(0);
    w[6] = get_work_dim() + get_global_linear_id() + get_local_size(0) + get_global_size(0);
    atomic_cmpxchg(w + 7, w[7], 5);
    atomic_inc(w + 8);
    atomic_fetch_max((global atomic_uint *)w + 9, a);
}
