// One decoding step of attention over a paged cache, with 8-bit keys and 4-bit values.
#define __device__ static inline
#define __shared__ __local
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)
#define threadIdx_x ((int)get_local_id(0))
#define blockIdx_x ((int)get_group_id(0))
#define blockIdx_y ((int)get_group_id(1))

#define NUM_THREADS 128
#define HEAD_SIZE 128
#define PAGE_TOKENS 16
#define QUERIES_PER_KV 2
#define MAX_CONTEXT 512

struct CachePage {
  char keys[HEAD_SIZE / 8][PAGE_TOKENS][8];
  uchar values[PAGE_TOKENS][HEAD_SIZE / 2];
  ushort key_scale[PAGE_TOKENS];    // bfloat16
  ushort value_scale[PAGE_TOKENS];  // bfloat16
};

__device__ float from_bf16(ushort bits) { return as_float((uint)bits << 16); }

#define DEFINE_BLOCK_REDUCE(name, op)                                            \
  __device__ float name(float val, __shared__ float* red_smem) {                 \
    red_smem[threadIdx_x] = val;                                                 \
    __syncthreads();                                                             \
    if (threadIdx_x < 8) {                                                       \
      for (int i = threadIdx_x + 8; i < NUM_THREADS; i += 8) val = op(val, red_smem[i]); \
      red_smem[threadIdx_x] = val;                                               \
    }                                                                            \
    __syncthreads();                                                             \
    val = red_smem[0];                                                           \
    for (int i = 1; i < 8; i++) val = op(val, red_smem[i]);                      \
    __syncthreads();                                                             \
    return val;                                                                  \
  }
#define PLUS(a, b) ((a) + (b))
DEFINE_BLOCK_REDUCE(block_max, fmax)
DEFINE_BLOCK_REDUCE(block_sum, PLUS)

__kernel void paged_decode(__global float* __restrict__ out, __global const ushort* __restrict__ q,
                           __global const struct CachePage* __restrict__ cache,
                           __global const int* __restrict__ page_tables, __global const int* __restrict__ context_lens,
                           const int num_kv_heads, const float scale) {
  __shared__ float q_smem[QUERIES_PER_KV][HEAD_SIZE];
  __shared__ float logits[QUERIES_PER_KV][MAX_CONTEXT];
  __shared__ float red_smem[NUM_THREADS];
  const int kv_head = blockIdx_x, seq = blockIdx_y, context_len = context_lens[seq];
  __global const int* page_table = page_tables + seq * (MAX_CONTEXT / PAGE_TOKENS);
  const int q_offset = (seq * num_kv_heads + kv_head) * QUERIES_PER_KV * HEAD_SIZE;

  for (int h = 0; h < QUERIES_PER_KV; h++) q_smem[h][threadIdx_x] = from_bf16(q[q_offset + h * HEAD_SIZE + threadIdx_x]);
  __syncthreads();

  float qk_max[QUERIES_PER_KV], inv_sum[QUERIES_PER_KV], acc[QUERIES_PER_KV];
  for (int h = 0; h < QUERIES_PER_KV; h++) qk_max[h] = -FLT_MAX, acc[h] = 0.f;
  for (int token = threadIdx_x; token < context_len; token += NUM_THREADS) {
    __global const struct CachePage* page = &cache[page_table[token / PAGE_TOKENS] * num_kv_heads + kv_head];
    const int slot = token % PAGE_TOKENS;
    float qk[QUERIES_PER_KV] = {0.f};
    for (int chunk = 0; chunk < HEAD_SIZE / 8; chunk++) {
#pragma unroll
      for (int j = 0; j < 8; j++) {
        const float key = page->keys[chunk][slot][j];
        for (int h = 0; h < QUERIES_PER_KV; h++) qk[h] = fma(q_smem[h][chunk * 8 + j], key, qk[h]);
      }
    }
    for (int h = 0; h < QUERIES_PER_KV; h++) {
      logits[h][token] = qk[h] * scale * from_bf16(page->key_scale[slot]);
      qk_max[h] = fmax(qk_max[h], logits[h][token]);
    }
  }

  for (int h = 0; h < QUERIES_PER_KV; h++) {
    const float top = block_max(qk_max[h], red_smem);
    float exp_sum = 0.f;
    for (int i = threadIdx_x; i < context_len; i += NUM_THREADS) exp_sum += logits[h][i] = exp(logits[h][i] - top);
    inv_sum[h] = 1.f / (block_sum(exp_sum, red_smem) + 1e-6f);
  }

  for (int first = 0; first < context_len; first += PAGE_TOKENS) {
    __global const struct CachePage* page = &cache[page_table[first / PAGE_TOKENS] * num_kv_heads + kv_head];
    const int tokens = min(PAGE_TOKENS, context_len - first);
    for (int slot = 0; slot < tokens; slot++) {
      const int nibble = (page->values[slot][threadIdx_x >> 1] >> (4 * (threadIdx_x & 1))) & 0xF;
      const float value = (nibble - 8) * from_bf16(page->value_scale[slot]);
      for (int h = 0; h < QUERIES_PER_KV; h++) acc[h] += logits[h][first + slot] * value;
    }
  }
  for (int h = 0; h < QUERIES_PER_KV; h++) out[q_offset + h * HEAD_SIZE + threadIdx_x] = acc[h] * inv_sum[h];
}
