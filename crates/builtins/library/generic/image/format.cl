// Pixel formats. All branches here are on the format, and fold when it is known.
//
// A pixel passes through three forms: its bytes; its *channels*, as unsigned integers in memory
// order; and the RGBA colour. Filtering happens on channels, so that they are scaled and put in
// order once a read.

bool __ml_is_packed(uint type) { return type - CLK_UNORM_SHORT_565 < 3; }

// The bytes of a channel, or of a packed pixel: a hexadecimal digit for each type's code.
uint __ml_channel_bytes(uint type) { return 0x424214214222121ul >> (type & 15) * 4 & 15; }

uint __ml_pixel_bytes(uint order, uint type) {
    bool two = order - CLK_RG < 2;
    bool four = (order - CLK_RGBA < 3) | (order >= CLK_sRGBA);
    return __ml_channel_bytes(type) << (two + 2 * four);
}

// The channel value that stands for 1.0.
float4 __ml_full_scale(uint type) {
    switch (type) {
    case CLK_SNORM_INT8: return (float4)127;
    case CLK_SNORM_INT16: return (float4)32767;
    case CLK_UNORM_INT8: return (float4)255;
    case CLK_UNORM_INT16: return (float4)65535;
    case CLK_UNORM_SHORT_565: return (float4)(31, 63, 31, 1);
    case CLK_UNORM_SHORT_555: return (float4)31;
    default: return (float4)1023;
    }
}

// Where the channels of a packed pixel start.
uint4 __ml_packed_shifts(uint type) {
    uint green = type == CLK_UNORM_INT_101010 ? 10 : 5;
    return (uint4)(2 * green + (type == CLK_UNORM_SHORT_565), green, 0, 0);
}

// Loads whole words, so that a vector of pixels costs as few gathers as it can.
uint4 __ml_load_channels(global uchar *pixel, uint order, uint type) {
    uint4 words = 0;
    switch (__ml_pixel_bytes(order, type)) {
    case 1: words.x = *pixel; break;
    case 2: words.x = *(global ushort *)pixel; break;
    case 4: words.x = *(global uint *)pixel; break;
#if TARGET: nvptx
    case 8: words.xy = *(global uint2 *)pixel; break;
    default: words = *(global uint4 *)pixel;
#else
    case 8: words.xy = __ml_load2((global uint *)pixel); break;
    default: words = __ml_load4((global uint *)pixel);
#endif
    }
    uint x = words.x, y = words.y, bytes = __ml_channel_bytes(type);
    if (__ml_is_packed(type))
        return (uint4)x >> __ml_packed_shifts(type) & convert_uint4(__ml_full_scale(type));
    if (bytes == 1)
        return (uint4)(x & 0xff, x >> 8 & 0xff, x >> 16 & 0xff, x >> 24);
    if (bytes == 2)
        return (uint4)(x & 0xffff, x >> 16, y & 0xffff, y >> 16);
    return words;
}

void __ml_store_channels(global uchar *pixel, uint4 c, uint order, uint type) {
    uint bytes = __ml_channel_bytes(type);
    if (__ml_is_packed(type)) {
        c <<= __ml_packed_shifts(type);
        c.x |= c.y | c.z;
    } else if (bytes == 1) {
        c.x = c.x & 0xff | (c.y & 0xff) << 8 | (c.z & 0xff) << 16 | c.w << 24;
    } else if (bytes == 2) {
        c.xy = (uint2)(c.x & 0xffff | c.y << 16, c.z & 0xffff | c.w << 16);
    }
    switch (__ml_pixel_bytes(order, type)) {
    case 1: *pixel = c.x; break;
    case 2: *(global ushort *)pixel = c.x; break;
    case 4: *(global uint *)pixel = c.x; break;
#if TARGET: nvptx
    case 8: *(global uint2 *)pixel = c.xy; break;
    default: *(global uint4 *)pixel = c;
#else
    case 8: __ml_store2((global uint *)pixel, c.xy); break;
    default: __ml_store4((global uint *)pixel, c);
#endif
    }
}

int4 __ml_sign_extend(uint4 channels, uint type) {
    int unused = 32 - 8 * __ml_channel_bytes(type);
    return as_int4(channels) << unused >> unused;
}

// Channels as floats that can be blended: linear, but not yet scaled to 1.0.
float4 __ml_levels(uint4 channels, uint order, uint type) {
    if (type == CLK_FLOAT)
        return as_float4(channels);
    if (type == CLK_HALF_FLOAT)
        return convert_float4(as_half4(convert_ushort4(channels)));
    if (type <= CLK_SNORM_INT16) {
        int lowest = type == CLK_SNORM_INT8 ? -127 : -32767;
        return convert_float4(max(__ml_sign_extend(channels, type), (int4)lowest));
    }
    float4 levels = convert_float4(as_int4(channels));
    if ((order == CLK_sRGBA) | (order == CLK_sBGRA))
        levels.xyz = 255 * __ml_srgb_to_linear(levels.xyz / 255);
    return levels;
}

// Raises to the power 2.4 as t * t times the fifth root of t * t. Newton's method finds that root
// from the guess t^(3/8), which is within 6%.
float3 __ml_srgb_to_linear(float3 c) {
    float3 t = (c + 0.055f) / 1.055f, square = t * t;
    float3 root = __ml_sqrt(__ml_sqrt(t * __ml_sqrt(t)));
    root = (4 * root + square / (root * root * (root * root))) / 5;
    root = (4 * root + square / (root * root * (root * root))) / 5;
    root = (4 * root + square / (root * root * (root * root))) / 5;
    return c <= 0.04045f ? c / 12.92f : c < 1.0f ? square * root : c;
}

float4 __ml_levels_to_colour(float4 levels, uint order, uint type) {
    if (type < CLK_HALF_FLOAT)
        levels *= 1 / __ml_full_scale(type);
    return __ml_to_rgba(levels, order);
}

// The channels that stand for a colour, which is already in memory order.
uint4 __ml_encode(float4 c, uint type) {
    if (type == CLK_FLOAT)
        return as_uint4(c);
    if (type == CLK_HALF_FLOAT)
        return convert_uint4(as_ushort4(convert_half4(c)));
    float4 highest = __ml_full_scale(type), lowest = 0;
    c *= highest;
    if (type <= CLK_SNORM_INT16) {
        lowest = -highest - 1;
        c = c == c ? c : (float4)0;
    }
    c = c > lowest ? c : lowest;
    return as_uint4(convert_int4_rte(c < highest ? c : highest));
}

uint4 __ml_encode(uint4 c, uint type) {
    return min(c, (uint4)(UINT_MAX >> (32 - 8 * __ml_channel_bytes(type))));
}

uint4 __ml_encode(int4 c, uint type) {
    int highest = INT_MAX >> (32 - 8 * __ml_channel_bytes(type));
    return as_uint4(clamp(c, ~highest, highest));
}

@ T: float int uint; N: 4
$V __ml_to_rgba($V c, uint order) {
    switch (order) {
    case CLK_R: return ($V)(c.x, 0, 0, 1);
    case CLK_A: return ($V)(0, 0, 0, c.x);
    case CLK_RG: return ($V)(c.x, c.y, 0, 1);
    case CLK_RA: return ($V)(c.x, 0, 0, c.y);
    case CLK_RGB: return ($V)(c.xyz, 1);
    case CLK_BGRA: case CLK_sBGRA: return c.zyxw;
    case CLK_ARGB: return c.yzwx;
    case CLK_ABGR: return c.wzyx;
    case CLK_INTENSITY: return c.xxxx;
    case CLK_LUMINANCE: return ($V)(c.xxx, 1);
    default: return c;
    }
}

$V __ml_from_rgba($V c, uint order) {
    switch (order) {
    case CLK_A: return c.wwww;
    case CLK_RA: return c.xwww;
    case CLK_BGRA: return c.zyxw;
    case CLK_ARGB: return c.wxyz;
    case CLK_ABGR: return c.wzyx;
    default: return c;
    }
}
