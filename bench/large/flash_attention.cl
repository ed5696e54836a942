// Causal attention over tiles of half-precision keys and values, with rotary queries and a running softmax.
#define HEAD_DIM 64
#define VECS (HEAD_DIM / 4)
#define BLOCK_M 32
#define BLOCK_N 16

typedef struct { float top, sum; } Softmax;

inline float4 rotary(float4 v, int position, int index, float base)
{
    float a = position * pow(base, -(float)(4 * index) / HEAD_DIM);
    float b = position * pow(base, -(float)(4 * index + 2) / HEAD_DIM);
    float ca = cos(a), sa = sin(a), cb = cos(b), sb = sin(b);
    return (float4)(v.x * ca - v.y * sa, v.x * sa + v.y * ca, v.z * cb - v.w * sb, v.z * sb + v.w * cb);
}

inline float head_slope(float max_bias, int head, int heads)
{
    return max_bias > 0.0f ? exp2(-max_bias * (head + 1) / heads) : 0.0f;
}

inline void load_tile(__local float4 (*tile)[VECS], __global const half *src, int first, int length, int stride)
{
    for (int i = get_local_id(0); i < BLOCK_N * VECS; i += BLOCK_M) {
        const int row = i / VECS, col = i % VECS;
        tile[row][col] = first + row < length ? vload_half4(col, src + (size_t)(first + row) * stride) : (float4)(0.0f);
    }
}

__kernel void flash_attention(__global const float *q, __global const half *k, __global const half *v,
                              __global const int *lengths, __global float *o, const int max_length,
                              const int heads, const int kv_heads, const float scale, const float softcap,
                              const float max_bias, const int window)
{
    __local float4 k_tile[BLOCK_N][VECS];
    __local float4 v_tile[BLOCK_N][VECS];
    const int row = get_global_id(0), head = get_global_id(1) % heads, batch = get_global_id(1) / heads;
    const int length = lengths[batch], first_row = get_group_id(0) * BLOCK_M;
    if (first_row >= length) return;

    const int stride = kv_heads * HEAD_DIM;
    const size_t kv_at = (size_t)batch * max_length * stride + head / (heads / kv_heads) * HEAD_DIM;
    const size_t q_at = (((size_t)batch * max_length + row) * heads + head) * HEAD_DIM;
    const bool active = row < length;
    const float slope = head_slope(max_bias, head, heads);

    float4 query[VECS], acc[VECS];
#pragma unroll
    for (int i = 0; i < VECS; i++) {
        query[i] = active ? vload4(i, q + q_at) * scale : (float4)(0.0f);
        acc[i] = 0.0f;
    }
    for (int i = 0; i < VECS / 4; i++) query[i] = rotary(query[i], row, i, 10000.0f);
    Softmax run = {-INFINITY, 0.0f};

    const int end = min(length, first_row + BLOCK_M);
    for (int start = max(0, first_row - window) / BLOCK_N * BLOCK_N; start < end; start += BLOCK_N) {
        barrier(CLK_LOCAL_MEM_FENCE);
        load_tile(k_tile, k + kv_at, start, length, stride);
        load_tile(v_tile, v + kv_at, start, length, stride);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (!active) continue;

        float scores[BLOCK_N], top = run.top;
        for (int j = 0; j < BLOCK_N; j++) {
            float4 sum = 0.0f;
#pragma unroll
            for (int i = 0; i < VECS; i++) sum = mad(query[i], k_tile[j][i], sum);
            float s = sum.x + sum.y + sum.z + sum.w;
            if (softcap > 0.0f) s = softcap * tanh(s / softcap);
            const int distance = row - (start + j);
            scores[j] = distance < 0 || distance > window ? -INFINITY : s - slope * distance;
            top = fmax(top, scores[j]);
        }
        if (top == -INFINITY) continue;

        const float shrink = exp(run.top - top);
        run.sum *= shrink;
        for (int i = 0; i < VECS; i++) acc[i] *= shrink;
        for (int j = 0; j < BLOCK_N; j++) {
            const float p = exp(scores[j] - top);
            run.sum += p;
#pragma unroll
            for (int i = 0; i < VECS; i++) acc[i] = mad((float4)(p), v_tile[j][i], acc[i]);
        }
        run.top = top;
    }
    if (active)
        for (int i = 0; i < VECS; i++) vstore4(acc[i] / run.sum, i, o + q_at);
}
