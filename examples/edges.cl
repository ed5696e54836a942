// Sobel's edge detector, on each channel of an image.
constant sampler_t nearest = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;

kernel void edges(read_only image2d_t in, write_only image2d_t out) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    float3 across = 0, down = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) {
            float3 pixel = read_imagef(in, nearest, at + (int2)(dx, dy)).xyz;
            across += pixel * dx * (dy == 0 ? 2 : 1);
            down += pixel * dy * (dx == 0 ? 2 : 1);
        }
    write_imagef(out, at, (float4)(sqrt(across * across + down * down), 1));
}
