// An 8-bit network layer: a 3x3 depthwise filter, a pointwise product and a residual, requantized in fixed point.
#define CONCAT_(a, b) a##b
#define CONCAT(a, b) CONCAT_(a, b)
#define VEC(type, n) CONCAT(type, n)
#define CONVERT(x, type) CONCAT(convert_, type)(x)
#define CONVERT_SAT(x, type) CONCAT(CONCAT(convert_, type), _sat)(x)
#define REPEAT_4(M, ...) M(0, __VA_ARGS__) M(1, __VA_ARGS__) M(2, __VA_ARGS__) M(3, __VA_ARGS__)
#define TENSOR(name) __global DATA_TYPE *name##_ptr, uint name##_stride_x, uint name##_stride_y
#define AT(name, x, y) (name##_ptr + (x) * name##_stride_x + (y) * name##_stride_y)

#define ACC4 VEC(int, 4)
#define DATA4 VEC(DATA_TYPE, 4)
#define PIXELS 16

inline ACC4 doubling_high_mul(ACC4 a, ACC4 b)
{
    long4 product = convert_long4(a) * convert_long4(b);
    long4 nudge   = select((long4)(1 << 30), (long4)(1 - (1 << 30)), product < 0);
    return convert_int4((product + nudge) / (1L << 31));
}

inline ACC4 rounding_shift(ACC4 x, ACC4 exponent)
{
    const ACC4 mask      = ((ACC4)1 << exponent) - 1;
    const ACC4 threshold = (mask >> 1) + select((ACC4)0, (ACC4)1, x < 0);
    return (x >> exponent) + select((ACC4)0, (ACC4)1, (x & mask) > threshold);
}

inline ACC4 requantize(ACC4 acc, __global const int *params, int channel)
{
    acc += vload4(0, params + channel);
    return rounding_shift(doubling_high_mul(acc, vload4(0, params + CHANNELS + channel)),
                          vload4(0, params + 2 * CHANNELS + channel));
}

#define DOT4(a, b, acc)          \
    acc += (int)(a).s0 * (b).s0; \
    acc += (int)(a).s1 * (b).s1; \
    acc += (int)(a).s2 * (b).s2; \
    acc += (int)(a).s3 * (b).s3;

#define LOAD_WEIGHTS(i, k) const char16 w##i = vload16(0, point_weights + (channel + i) * CHANNELS + k);
#define MULTIPLY_ROW(i, a)                \
    DOT4(a.s0123, w##i.s0123, acc.s##i)   \
    DOT4(a.s4567, w##i.s4567, acc.s##i)   \
    DOT4(a.s89ab, w##i.s89ab, acc.s##i)   \
    DOT4(a.scdef, w##i.scdef, acc.s##i)

__kernel void int8_bottleneck(TENSOR(src), TENSOR(dst), __global const char *depth_weights,
                              __global const int *depth_params, __global const char *point_weights,
                              __global const int *point_params, int width, int height)
{
    __local DATA_TYPE middle[PIXELS][CHANNELS];
    const int channel = get_global_id(0) * 4, slot = get_local_id(1);
    const int x = min((int)get_global_id(1), width - 1), y = get_global_id(2);

    ACC4 acc = 0;
    for(int ky = 0; ky < 3; ++ky)
    {
        for(int kx = 0; kx < 3; ++kx)
        {
            const int sx = x + (kx - 1) * DILATION, sy = y + (ky - 1) * DILATION;
            DATA4 value = (DATA4)(SRC_ZERO);
            if(sx >= 0 && sx < width && sy >= 0 && sy < height)
            {
                value = vload4(0, AT(src, sx, sy) + channel);
            }
            acc += (CONVERT(value, ACC4) - SRC_ZERO) * CONVERT(vload4(0, depth_weights + (ky * 3 + kx) * CHANNELS + channel), ACC4);
        }
    }
    acc = requantize(acc, depth_params, channel);
#if defined(RELU_TOP)
    acc = clamp(acc, 0, RELU_TOP);
#endif
    vstore4(CONVERT_SAT(acc, DATA4), 0, &middle[slot][channel]);
    barrier(CLK_LOCAL_MEM_FENCE);

    acc = 0;
    for(int k = 0; k < CHANNELS; k += 16)
    {
        const VEC(DATA_TYPE, 16) a = vload16(0, &middle[slot][k]);
        REPEAT_4(LOAD_WEIGHTS, k)
        REPEAT_4(MULTIPLY_ROW, a)
    }
    const ACC4 skip = CONVERT(vload4(0, AT(src, x, y) + channel), ACC4) - SRC_ZERO;
    acc = requantize(acc, point_params, channel) + rounding_shift(skip * 181, (ACC4)8) + DST_ZERO;
    if(get_global_id(1) < width)
    {
        vstore4(CONVERT_SAT(acc, DATA4), 0, AT(dst, x, y) + channel);
    }
}
