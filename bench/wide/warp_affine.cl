kernel void warp_affine(global const float *src, global float *dst, constant float *m, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    float u = m[0] * x + m[1] * y + m[2], v = m[3] * x + m[4] * y + m[5], result = 0;
    int left = convert_int_rtn(u), top = convert_int_rtn(v);
    if (left >= 0 && top >= 0 && left < w - 1 && top < h - 1) {
        global const float *p = src + top * w + left;
        result = mix(mix(p[0], p[1], u - left), mix(p[w], p[w + 1], u - left), v - top);
    }
    dst[y * w + x] = result;
}
