kernel void alpha_blend(global const uchar4 *over, global const uchar4 *under, global uchar4 *dst) {
    size_t i = get_global_id(0);
    uint4 top = convert_uint4(over[i]), bottom = convert_uint4(under[i]);
    dst[i] = convert_uchar4((top * top.w + bottom * (255 - top.w) + 127) / 255);
}
