constant int taps[5] = {1, 4, 6, 4, 1};
int mirror(int i, int n) { return i < 0 ? -i : i >= n ? 2 * n - 2 - i : i; }

kernel void gaussian_mirror(global const uchar *src, global uchar *dst, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), sum = 128;
    for (int j = 0; j < 5; j++)
        for (int i = 0; i < 5; i++) sum += taps[j] * taps[i] * src[mirror(y + j - 2, h) * w + mirror(x + i - 2, w)];
    dst[y * w + x] = sum >> 8;
}
