// A transformer's gated feed-forward product, from 5-bit weights in blocks of 256 with 6-bit scales.
#define BLOCK_WEIGHTS 256
#define LANES 32
#define ROWS 2

typedef struct {
    ushort d, dmin; // half
    uchar scales[12];
    uchar high[BLOCK_WEIGHTS / 8];
    uchar low[BLOCK_WEIGHTS / 2];
} block_q5;

inline void unpack_scale(int j, __global const uchar *q, float *scale, float *offset)
{
    if (j < 4) {
        *scale = q[j] & 63;
        *offset = q[j + 4] & 63;
    } else {
        *scale = (q[j + 4] & 0xF) | ((q[j - 4] >> 6) << 4);
        *offset = (q[j + 4] >> 4) | ((q[j] >> 6) << 4);
    }
}

inline float sum4(float4 v) { return v.s0 + v.s1 + v.s2 + v.s3; }

// Each lane takes four weights from each of two neighbouring runs of 32.
inline float block_dot(__global const block_q5 *b, int pair, int at, float4 y0, float4 y1)
{
    const float d = vload_half(0, (__global const half *)&b->d);
    const float dmin = vload_half(0, (__global const half *)&b->dmin);
    float s0, m0, s1, m1;
    unpack_scale(2 * pair, b->scales, &s0, &m0);
    unpack_scale(2 * pair + 1, b->scales, &s1, &m1);

    const uchar4 q = vload4(0, b->low + 32 * pair + at);
    const uchar bit0 = 1 << (2 * pair), bit1 = bit0 << 1;
    float4 w0 = convert_float4(q & (uchar4)(0x0F)), w1 = convert_float4(q >> (uchar4)(4));
    w0.s0 += b->high[at + 0] & bit0 ? 16 : 0;  w1.s0 += b->high[at + 0] & bit1 ? 16 : 0;
    w0.s1 += b->high[at + 1] & bit0 ? 16 : 0;  w1.s1 += b->high[at + 1] & bit1 ? 16 : 0;
    w0.s2 += b->high[at + 2] & bit0 ? 16 : 0;  w1.s2 += b->high[at + 2] & bit1 ? 16 : 0;
    w0.s3 += b->high[at + 3] & bit0 ? 16 : 0;  w1.s3 += b->high[at + 3] & bit1 ? 16 : 0;
    return d * (s0 * dot(w0, y0) + s1 * dot(w1, y1)) - dmin * (m0 * sum4(y0) + m1 * sum4(y1));
}

float group_sum(float value, __local float *tmp)
{
    const int lane = get_local_id(0);
    tmp[lane] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int s = LANES / 2; s > 0; s >>= 1) {
        if (lane < s) tmp[lane] += tmp[lane + s];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    value = tmp[0];
    barrier(CLK_LOCAL_MEM_FENCE);
    return value;
}

__kernel void gated_matvec(__global const char *weights, ulong gate_offset, ulong up_offset,
                           __global const float *x, __global const float *norm_weight,
                           __global float *dst, int columns, int rows, float eps)
{
    __local float tmp[LANES];
    __global const block_q5 *gate = (__global const block_q5 *)(weights + gate_offset);
    __global const block_q5 *up = (__global const block_q5 *)(weights + up_offset);
    const int lane = get_local_id(0), first_row = get_group_id(0) * ROWS;
    const int blocks = columns / BLOCK_WEIGHTS, pair = lane / 8, at = 4 * (lane % 8);
    float g[ROWS] = {0.0f}, u[ROWS] = {0.0f}, squares = 0.0f;

    for (int ib = 0; ib < blocks; ib++) {
        const int column = ib * BLOCK_WEIGHTS + 64 * pair + at;
        float4 y0 = vload4(0, x + column), y1 = vload4(0, x + column + 32);
        squares += dot(y0, y0) + dot(y1, y1);
        y0 *= vload4(0, norm_weight + column);
        y1 *= vload4(0, norm_weight + column + 32);
        for (int r = 0; r < ROWS && first_row + r < rows; r++) {
            const int index = (first_row + r) * blocks + ib;
            g[r] += block_dot(gate + index, pair, at, y0, y1);
            u[r] += block_dot(up + index, pair, at, y0, y1);
        }
    }

    const float scale = rsqrt(group_sum(squares, tmp) / columns + eps);
    for (int r = 0; r < ROWS; r++) {
        const float a = scale * group_sum(g[r], tmp);
        const float b = scale * group_sum(u[r], tmp);
        if (lane == 0 && first_row + r < rows) dst[first_row + r] = a / (1.0f + exp(-a)) * b;
    }
}
