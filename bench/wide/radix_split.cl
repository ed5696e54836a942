// Moves a group's keys with a clear bit before the others, by a scan in local memory.
kernel void radix_split(global const uint *in, global uint *out, uint bit, local uint *sums) {
    uint id = get_local_id(0), n = get_local_size(0), key = in[get_global_id(0)], set = key >> bit & 1;
    sums[id] = set;
    for (uint gap = 1; gap < n; gap <<= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        uint earlier = id >= gap ? sums[id - gap] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[id] += earlier;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_group_id(0) * n + (set ? n - sums[n - 1] + sums[id] - 1 : id - sums[id])] = key;
}
