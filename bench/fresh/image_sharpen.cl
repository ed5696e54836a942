kernel void image_sharpen(read_only image2d_t src, global uchar4 *dst) {
    const sampler_t edge = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
    int x = get_global_id(0), y = get_global_id(1);
    float4 sum = 5 * read_imagef(src, edge, (int2)(x, y));
    sum -= read_imagef(src, edge, (int2)(x - 1, y)) + read_imagef(src, edge, (int2)(x + 1, y));
    sum -= read_imagef(src, edge, (int2)(x, y - 1)) + read_imagef(src, edge, (int2)(x, y + 1));
    dst[y * get_image_width(src) + x] = convert_uchar4_sat_rte(sum * 255);
}
