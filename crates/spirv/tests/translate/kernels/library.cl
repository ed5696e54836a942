kernel void test(global uint *words) {
    global uint *w = words + get_global_id(0) * 32;
    global float *f = (global float *)w;
    uint a = w[0], b = w[1];
    int c = w[2] - w[3], exponent;
    float x = c / 1e6f, y = b / 1e3f + 1, whole;
    f[4] = sin(x) + pow(y, 0.3f) + erfc(x) + hypot(x, y) + native_exp(-y) + pown(y, 3);
    f[5] = fract(x, &whole) + frexp(y, &exponent);
    f[6] = whole + exponent + ldexp(x, 2) + ilogb(y);
    f[7] = clamp(x, -1.0f, y) + mix(x, y, 0.25f) + length((float3)(x, y, 1)) + dot((float2)(x, y), (float2)(y, 2));
    w[8] = add_sat(a, b) ^ add_sat(c, (int)a) ^ mul_hi(a, b) ^ mul_hi(c, (int)b) ^ abs(c) ^ clz(a);
    w[9] = max(a, (uint)c) ^ min(c, 9) ^ rotate(a, b) ^ popcount(a) ^ upsample((short)c, (ushort)a);
    w[10] = convert_uchar_sat(c) + convert_short_sat(a) + convert_int_rtn(x) + convert_ushort_sat_rte(y);
    w[11] = isnan(sqrt(x)) + 2 * signbit(x) + 4 * isfinite(1 / x) + 8 * any((int2)(c, a));
    vstore4(shuffle(vload4(4, w), (uint4)(a, b, 1, 2)), 3, w);
    vstore_half2_rtz((float2)(x, y), 20, (global half *)w);
    f[21] = vload_half(41, (global half *)w);
    w[22] = select(a, b, c) + bitselect(a, b, (uint)c);
    f[23] = (float)cbrt((double)x);
}
