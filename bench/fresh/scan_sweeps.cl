// Blelloch's exclusive scan, two elements a work-item.
kernel void scan_sweeps(global const int *in, global int *out, local int *tree) {
    int id = get_local_id(0), n = 2 * get_local_size(0), i = 2 * get_global_id(0), step = 1;
    tree[2 * id] = in[i];
    tree[2 * id + 1] = in[i + 1];
    for (int active = n / 2; active > 0; active /= 2, step *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < active) tree[step * (2 * id + 2) - 1] += tree[step * (2 * id + 1) - 1];
    }
    if (id == 0) tree[n - 1] = 0;
    for (int active = 1; active < n; active *= 2) {
        step /= 2;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < active) {
            int left = step * (2 * id + 1) - 1, right = left + step, kept = tree[left];
            tree[left] = tree[right];
            tree[right] += kept;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    out[i] = tree[2 * id];
    out[i + 1] = tree[2 * id + 1];
}
