// Groups of 32x8 move tiles of 32x32.
kernel void transpose_strips(global const int *src, global int *dst, int w, int h) {
    local int tile[32 * 33];
    int lx = get_local_id(0), ly = get_local_id(1), left = get_group_id(0) * 32, top = get_group_id(1) * 32;
    for (int i = 0; i < 32; i += 8) tile[(ly + i) * 33 + lx] = src[(top + ly + i) * w + left + lx];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < 32; i += 8) dst[(left + ly + i) * h + top + lx] = tile[lx * 33 + ly + i];
}
