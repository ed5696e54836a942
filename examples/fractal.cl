// A Julia set. Each pixel loops for as long as it needs, so neighbouring work-items diverge.
kernel void fractal(global uchar4 *picture, int limit) {
    int x = get_global_id(0), y = get_global_id(1);
    float2 size = (float2)(get_global_size(0), get_global_size(1));
    float2 z = ((float2)(x, y) - size / 2) * (1.9f / size.y);

    int n = 0;
    for (; n < limit && dot(z, z) < 256; n++)
        z = (float2)(z.x * z.x - z.y * z.y - 0.8f, 2 * z.x * z.y + 0.156f);

    float depth = sqrt(fmax(n - log2(log2(dot(z, z))), 0.0f));
    float3 colour = n == limit ? 0 : 0.5f + 0.5f * cos(0.45f * depth + (float3)(2.9f, 3.5f, 4.2f));
    picture[y * get_global_size(0) + x] = convert_uchar4_sat_rte((float4)(colour, 1) * 255);
}
