kernel void median(global const uchar *src, global uchar *dst, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    uchar window[9];
    for (int i = 0; i < 9; i++) window[i] = src[clamp(y + i / 3 - 1, 0, h - 1) * w + clamp(x + i % 3 - 1, 0, w - 1)];
    for (int i = 0; i < 5; i++)
        for (int j = i + 1; j < 9; j++)
            if (window[j] < window[i]) {
                uchar kept = window[i];
                window[i] = window[j];
                window[j] = kept;
            }
    dst[y * w + x] = window[4];
}
