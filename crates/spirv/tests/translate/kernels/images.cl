constant sampler_t smooth = CLK_NORMALIZED_COORDS_TRUE | CLK_ADDRESS_REPEAT | CLK_FILTER_LINEAR;

kernel void test(global uint *words, image2d_t levels, image2d_t signs, image2d_t counts) {
    int id = get_global_id(0);
    int2 at = (int2)(id % 4, id / 4);
    global uint *w = words + id * 32;
    vstore4(as_uint4(read_imagef(levels, smooth, convert_float2(at) / 3)), 0, w);
    vstore4(as_uint4(read_imagei(signs, at)), 1, w);
    vstore4(read_imageui(counts, at), 2, w);
    w[12] = get_image_width(levels) + 10 * get_image_height(levels);
    w[13] = get_image_channel_order(signs);
}
