// Hashes the rows of a proof's trace with a Poseidon-style sponge modulo 2^64 - 2^32 + 1, and builds subtrees.
#define ORDER   0xFFFFFFFF00000001UL
#define EPSILON 0xFFFFFFFFUL
#define WIDTH 12
#define RATE 8
#define HALF_FULL_ROUNDS 4
#define PARTIAL_ROUNDS 22

typedef unsigned long gl64;
typedef struct { gl64 e[4]; } digest_t;

__constant uint CIRCULANT[WIDTH] = {17, 15, 41, 16, 2, 28, 13, 13, 39, 18, 34, 20};

__attribute__((always_inline)) gl64 gl_add(gl64 a, gl64 b) {
    gl64 sum = a + b;
    return sum < a || sum >= ORDER ? sum - ORDER : sum;
}

__attribute__((always_inline)) gl64 gl_reduce(gl64 low, gl64 high) {
    gl64 t = low - (high >> 32);
    if (low < (high >> 32)) t -= EPSILON;
    gl64 r = t + (high & EPSILON) * EPSILON;
    if (r < t) r += EPSILON;
    return r >= ORDER ? r - ORDER : r;
}

gl64 gl_mul(gl64 a, gl64 b) { return gl_reduce(a * b, mul_hi(a, b)); }

gl64 seventh_power(gl64 x) {
    gl64 x2 = gl_mul(x, x);
    return gl_mul(gl_mul(x2, x2), gl_mul(x2, x));
}

void mix_layer(gl64 state[WIDTH]) {
    uint2 halves[WIDTH];
    for (uint i = 0; i < WIDTH; i++) halves[i] = as_uint2(state[i]);
    for (uint r = 0; r < WIDTH; r++) {
        ulong2 sum = r == 0 ? convert_ulong2(halves[0]) * 8 : (ulong2)(0);
        for (uint i = 0; i < WIDTH; i++) sum += convert_ulong2(halves[(i + r) % WIDTH]) * (ulong)CIRCULANT[i];
        gl64 low = sum.x + (sum.y << 32);
        state[r] = gl_reduce(low, (sum.y >> 32) + (low < sum.x));
    }
}

void permute(gl64 state[WIDTH], __constant gl64 *constants) {
    for (uint round = 0; round < 2 * HALF_FULL_ROUNDS + PARTIAL_ROUNDS; round++) {
        const bool full = round < HALF_FULL_ROUNDS || round >= HALF_FULL_ROUNDS + PARTIAL_ROUNDS;
        for (uint i = 0; i < WIDTH; i++) state[i] = gl_add(state[i], *constants++);
        for (uint i = 0; i < (full ? WIDTH : 1); i++) state[i] = seventh_power(state[i]);
        mix_layer(state);
    }
}

digest_t squeeze(const gl64 *state) {
    digest_t d = {{state[0], state[1], state[2], state[3]}};
    return d;
}

digest_t join(digest_t left, digest_t right, __constant gl64 *constants) {
    gl64 state[WIDTH] = {0};
    for (uint i = 0; i < 4; i++) {
        state[i] = left.e[i];
        state[4 + i] = right.e[i];
    }
    permute(state, constants);
    return squeeze(state);
}

__kernel void merkle_sponge(__global const gl64 *trace, uint columns, __constant gl64 *constants,
                            __global digest_t *tree, __local digest_t *level) {
    const uint rows = get_global_size(0), row = get_global_id(0), me = get_local_id(0), leaves = get_local_size(0);
    __global digest_t *subtree = tree + 2 * leaves * get_group_id(0);
    gl64 state[WIDTH] = {0};
    for (uint column = 0; column < columns; column += RATE) {
        for (uint i = 0; i < min((uint)RATE, columns - column); i++) state[i] = trace[(size_t)(column + i) * rows + row];
        permute(state, constants);
    }
    subtree[leaves + me] = level[leaves + me] = squeeze(state);
    for (uint nodes = leaves >> 1; nodes; nodes >>= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me < nodes) {
            const uint node = nodes + me;
            subtree[node] = level[node] = join(level[2 * node], level[2 * node + 1], constants);
        }
    }
}
