#define AT(dx, dy) row[(dy) * step + (dx)]
kernel void sobel(global const uchar *src, int step, int offset, global uchar *dst, int rows, int cols) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < cols && y < rows) {
        global const uchar *row = src + mad24(y, step, x + offset);
        int gx = AT(1, -1) + 2 * AT(1, 0) + AT(1, 1) - AT(-1, -1) - 2 * AT(-1, 0) - AT(-1, 1);
        int gy = AT(-1, 1) + 2 * AT(0, 1) + AT(1, 1) - AT(-1, -1) - 2 * AT(0, -1) - AT(1, -1);
        dst[mad24(y, cols, x)] = convert_uchar_sat(abs(gx) + abs(gy));
    }
}
