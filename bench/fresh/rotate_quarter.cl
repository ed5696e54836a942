kernel void rotate_quarter(global const ushort *src, global ushort *dst) {
    size_t x = get_global_id(0), y = get_global_id(1), w = get_global_size(0), h = get_global_size(1);
    dst[y * w + x] = src[(w - 1 - x) * h + y];
}
