kernel void transpose_float4(global const float4 *src, global float4 *dst) {
    int x = get_global_id(0), y = get_global_id(1), w = get_global_size(0), h = get_global_size(1);
    float4 a = src[4 * y * w + x], b = src[(4 * y + 1) * w + x];
    float4 c = src[(4 * y + 2) * w + x], d = src[(4 * y + 3) * w + x];
    dst[4 * x * h + y] = (float4)(a.x, b.x, c.x, d.x);
    dst[(4 * x + 1) * h + y] = (float4)(a.y, b.y, c.y, d.y);
    dst[(4 * x + 2) * h + y] = (float4)(a.z, b.z, c.z, d.z);
    dst[(4 * x + 3) * h + y] = (float4)(a.w, b.w, c.w, d.w);
}
