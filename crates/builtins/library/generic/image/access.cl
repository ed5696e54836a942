// Reading and writing images. `K.value` is the width of an image's coordinates.
//
// No coordinate reaches memory outside the image: where the specification leaves the result
// undefined, a read takes the nearest edge and a write is dropped, as on a GPU.

uint __ml_sampler_bits(sampler_t sampler, uint mask) = and;
uint __ml_addressing(sampler_t sampler) { return __ml_sampler_bits(sampler, 0xe); }

// A coordinate in pixels, less `shift`, and no more than a pixel outside the image.
float __ml_in_pixels(float s, int size, sampler_t sampler, float shift) {
    if (__ml_addressing(sampler) == CLK_ADDRESS_REPEAT)
        s -= __ml_floor(s);
    else if (__ml_addressing(sampler) == CLK_ADDRESS_MIRRORED_REPEAT)
        s = __ml_fabs(s - 2 * __ml_round_even(0.5f * s));
    if (__ml_sampler_bits(sampler, CLK_NORMALIZED_COORDS_TRUE))
        s *= size;
    s -= shift;
    s = s > -1.0f ? s : -1.0f;
    return s < size ? s : size;
}

// The pixel that stands for `i`, which may be outside the image.
int __ml_wrap(int i, int size, sampler_t sampler) {
    if (__ml_addressing(sampler) == CLK_ADDRESS_REPEAT)
        return (uint)i < size ? i : i < 0 ? size - 1 : 0;
    return min(max(i, 0), size - 1);
}

float4 __ml_blend(float4 a, float4 b, float t) { return mad(b, (float4)t, a * (1 - t)); }

@ K: *image; ACCESS: read_only write_only read_write; T: int float

// Coordinates as x, y and z, where the layer of an array is z.
${T}4 __ml_place($ACCESS ${K}_t image, $T${K.value} at) {
#if K: image1d image1d_buffer
    return (${T}4)(at, 0, 0, 0);
#elif K: image1d_array
    return (${T}4)(at.x, 0, at.y, 0);
#elif K: image2d
    return (${T}4)(at.x, at.y, 0, 0);
#else
    return at;
#endif
}

global uchar *__ml_pixel($ACCESS ${K}_t image, uint x, uint y, uint z) {
    size_t bytes = __ml_pixel_bytes(
        get_image_channel_order(image), get_image_channel_data_type(image));
    size_t offset = x * bytes;
#if K: image2d image2d_array image3d
    offset += y * __ml_row_pitch(image);
#endif
#if K: image1d_array image2d_array image3d
    offset += z * __ml_slice_pitch(image);
#endif
    return __ml_data(image) + offset;
}

// Whether a place is in the image, or for an array in any of its layers.
bool __ml_covers($ACCESS ${K}_t image, uint x, uint y, uint z) {
    bool inside = x < get_image_width(image);
#if K: image2d image2d_array image3d
    inside &= y < get_image_height(image);
#endif
#if K: image3d
    inside &= z < __ml_depth(image);
#endif
    return inside;
}

// The channels of one pixel, or the zeros of the border.
uint4 __ml_fetch($ACCESS ${K}_t image, sampler_t sampler, int x, int y, int z) {
    bool border = (__ml_addressing(sampler) == CLK_ADDRESS_CLAMP) & !__ml_covers(image, x, y, z);
    x = __ml_wrap(x, get_image_width(image), sampler);
#if K: image2d image2d_array image3d
    y = __ml_wrap(y, get_image_height(image), sampler);
#endif
#if K: image3d
    z = __ml_wrap(z, __ml_depth(image), sampler);
#elif K: image1d_array image2d_array
    z = min(max(z, 0), __ml_depth(image) - 1);
#endif
    uint4 channels = __ml_load_channels(__ml_pixel(image, x, y, z),
        get_image_channel_order(image), get_image_channel_data_type(image));
    return __ml_choose(border, (uint4)0, channels);
}

float4 __ml_fetch_levels($ACCESS ${K}_t image, sampler_t sampler, int x, int y, int z) {
    return __ml_levels(__ml_fetch(image, sampler, x, y, z),
        get_image_channel_order(image), get_image_channel_data_type(image));
}

// Float coordinates in pixels, less `shift`. The layer of an array is whole.
float4 __ml_locate($ACCESS ${K}_t image, sampler_t sampler, float${K.value} at, float shift) {
    float4 place = __ml_place(image, at);
    float x = __ml_in_pixels(place.x, get_image_width(image), sampler, shift), y = 0, z = 0;
#if K: image2d image2d_array image3d
    y = __ml_in_pixels(place.y, get_image_height(image), sampler, shift);
#endif
#if K: image3d
    z = __ml_in_pixels(place.z, __ml_depth(image), sampler, shift);
#elif K: image1d_array image2d_array
    z = __ml_round_even(__ml_in_pixels(place.z, __ml_depth(image), CLK_ADDRESS_NONE, 0.0f));
#endif
    return (float4)(x, y, z, 0);
}

uint4 __ml_nearest($ACCESS ${K}_t image, sampler_t sampler, $T${K.value} at) {
#if T: int
    int4 place = __ml_place(image, at);
    return __ml_fetch(image, sampler, place.x, place.y, place.z);
#else
    float4 place = __ml_locate(image, sampler, at, 0.0f);
    return __ml_fetch(
        image, sampler, __ml_floor(place.x), __ml_floor(place.y), __ml_floor(place.z));
#endif
}

float4 __ml_blend_row($ACCESS ${K}_t image, sampler_t sampler, float x, int y, int z) {
    float left = __ml_floor(x);
    return __ml_blend(__ml_fetch_levels(image, sampler, (int)left, y, z),
        __ml_fetch_levels(image, sampler, (int)left + 1, y, z), x - left);
}

float4 __ml_blend_slice($ACCESS ${K}_t image, sampler_t sampler, float x, float y, int z) {
#if K: image2d image2d_array image3d
    float top = __ml_floor(y);
    return __ml_blend(__ml_blend_row(image, sampler, x, (int)top, z),
        __ml_blend_row(image, sampler, x, (int)top + 1, z), y - top);
#else
    return __ml_blend_row(image, sampler, x, 0, z);
#endif
}

float4 __ml_linear($ACCESS ${K}_t image, sampler_t sampler, float${K.value} at) {
    float4 place = __ml_locate(image, sampler, at, 0.5f);
#if K: image3d
    float front = __ml_floor(place.z);
    return __ml_blend(__ml_blend_slice(image, sampler, place.x, place.y, (int)front),
        __ml_blend_slice(image, sampler, place.x, place.y, (int)front + 1), place.z - front);
#else
    return __ml_blend_slice(image, sampler, place.x, place.y, (int)place.z);
#endif
}

@ K: *image; ACCESS: read_only read_write; T: int float; F: f=float h=half i=int ui=uint
${F.value}4 __ml_read$F($ACCESS ${K}_t image, sampler_t sampler, $T${K.value} at) {
#if F: h
    return convert_half4(__ml_readf(image, sampler, at));
#else
    uint order = get_image_channel_order(image), type = get_image_channel_data_type(image);
    #if F: ui
        return __ml_to_rgba(__ml_nearest(image, sampler, at), order);
    #elif F: i
        return __ml_to_rgba(__ml_sign_extend(__ml_nearest(image, sampler, at), type), order);
    #else
        float4 levels;
        #if T: float
            if (__ml_sampler_bits(sampler, CLK_FILTER_LINEAR))
                levels = __ml_linear(image, sampler, at);
            else
        #endif
        levels = __ml_levels(__ml_nearest(image, sampler, at), order, type);
        return __ml_levels_to_colour(levels, order, type);
    #endif
#endif
}

${F.value}4 read_image$F($ACCESS ${K}_t image, int${K.value} at) {
    return __ml_read$F(image, CLK_ADDRESS_NONE, at);
}

@ K: image1d image1d_array=2 image2d=2 image2d_array=4 image3d=4; T: int float;
  F: f=float h=half i=int ui=uint
${F.value}4 read_image$F(read_only ${K}_t image, sampler_t sampler, $T${K.value} at) {
    return __ml_read$F(image, sampler, at);
}

@ K: *image; ACCESS: write_only read_write; F: f=float i=int ui=uint
void write_image$F($ACCESS ${K}_t image, int${K.value} at, ${F.value}4 colour) {
    uint order = get_image_channel_order(image), type = get_image_channel_data_type(image);
    uint4 channels = __ml_encode(__ml_from_rgba(colour, order), type);
    int4 place = __ml_place(image, at);
    bool inside = __ml_covers(image, place.x, place.y, place.z);
#if K: image1d_array image2d_array
    inside &= (uint)place.z < __ml_depth(image);
#endif
    if (inside)
        __ml_store_channels(__ml_pixel(image, place.x, place.y, place.z), channels, order, type);
}

void write_imageh($ACCESS ${K}_t image, int${K.value} at, half4 colour) {
    write_imagef(image, at, convert_float4(colour));
}
