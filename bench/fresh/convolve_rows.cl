#define RADIUS 8
kernel void convolve_rows(global const float *src, constant float *taps, global float *dst, int w, local float *line) {
    int x = get_global_id(0), y = get_global_id(1), lx = get_local_id(0), n = get_local_size(0);
    for (int i = lx; i < n + 2 * RADIUS; i += n) {
        int from = x - lx + i - RADIUS;
        line[i] = from >= 0 && from < w ? src[y * w + from] : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    float sum = 0;
    for (int i = 0; i <= 2 * RADIUS; i++) sum += taps[i] * line[lx + i];
    dst[y * w + x] = sum;
}
