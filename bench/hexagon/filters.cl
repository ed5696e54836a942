// One pixel a work-item, as they would be written for a GPU. The input has a margin on the right
// and at the bottom, and both images have rows of `pitch` pixels.
#define AT(dx, dy) in[(y + dy) * pitch + x + dx]
#define FILTER(name, type)                                                 \
    static type name##_at(global const type *in, int x, int y, int pitch); \
    kernel void name(global const type *in, global type *out, int pitch) { \
        int x = get_global_id(0), y = get_global_id(1);                    \
        out[y * pitch + x] = name##_at(in, x, y, pitch);                   \
    }                                                                      \
    static type name##_at(global const type *in, int x, int y, int pitch)

FILTER(blur, ushort) {
    ushort sum = 0;
    for (int dy = 0; dy < 3; dy++) sum += (ushort)(AT(0, dy) + AT(1, dy) + AT(2, dy)) / 3;
    return sum / 3;
}

FILTER(sobel, uchar) {
    ushort across = abs_diff(AT(0, 0) + 2 * AT(1, 0) + AT(2, 0), AT(0, 2) + 2 * AT(1, 2) + AT(2, 2));
    ushort down = abs_diff(AT(0, 0) + 2 * AT(0, 1) + AT(0, 2), AT(2, 0) + 2 * AT(2, 1) + AT(2, 2));
    return min(across + down, 255);
}

FILTER(gaussian, uchar) {
    const int taps[] = {1, 4, 6, 4, 1};
    int sum = 0;
    for (int dx = 0; dx < 5; dx++) {
        int column = 0;
        for (int dy = 0; dy < 5; dy++) column += taps[dy] * AT(dx, dy);
        sum += taps[dx] * column;
    }
    return sum >> 8;
}

FILTER(dilate, uchar) {
    uchar most = 0;
    for (int dy = 0; dy < 3; dy++) most = max(most, max(max(AT(0, dy), AT(1, dy)), AT(2, dy)));
    return most;
}
