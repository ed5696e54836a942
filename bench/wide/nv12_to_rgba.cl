kernel void nv12_to_rgba(global const uchar *luma, global const uchar *chroma, global uchar4 *rgba, int w) {
    int x = get_global_id(0), y = get_global_id(1), pair = y / 2 * w + (x & ~1);
    int c = 298 * (luma[y * w + x] - 16) + 128, u = chroma[pair] - 128, v = chroma[pair + 1] - 128;
    int4 wide = (int4)(c + 409 * v, c - 100 * u - 208 * v, c + 516 * u, 255 << 8);
    rgba[y * w + x] = convert_uchar4_sat(wide >> 8);
}
