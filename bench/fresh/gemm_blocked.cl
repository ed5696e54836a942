// Groups of 8x8 work on tiles of 32x32, and each work-item keeps 4x4 sums.
kernel void gemm_blocked(global const float *a, global const float *b, global float *c, int n) {
    local float ta[32][32], tb[32][32];
    int lx = get_local_id(0), ly = get_local_id(1), left = get_group_id(0) * 32, top = get_group_id(1) * 32;
    float sums[4][4] = {{0}};
    for (int t = 0; t < n; t += 32) {
        for (int y = ly; y < 32; y += 8)
            for (int x = lx; x < 32; x += 8) {
                ta[y][x] = a[(top + y) * n + t + x];
                tb[y][x] = b[(t + y) * n + left + x];
            }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 32; k++)
            for (int i = 0; i < 4; i++)
                for (int j = 0; j < 4; j++) sums[i][j] += ta[ly + 8 * i][k] * tb[k][lx + 8 * j];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) c[(top + ly + 8 * i) * n + left + lx + 8 * j] = sums[i][j];
}
