// Derives a key from each password with PBKDF2-HMAC-SHA512.
typedef ulong u64;
typedef uint u32;
typedef uchar u8;

typedef struct { u32 length; u8 text[60]; } password_t;
typedef struct { u64 h[8]; u64 w[16]; u32 used; } sha512_ctx;

#define ROR(x, n) rotate((u64)(x), (u64)(64 - (n)))
#define BSIG0(x) (ROR(x, 28) ^ ROR(x, 34) ^ ROR(x, 39))
#define BSIG1(x) (ROR(x, 14) ^ ROR(x, 18) ^ ROR(x, 41))
#define SSIG0(x) (ROR(x, 1) ^ ROR(x, 8) ^ ((x) >> 7))
#define SSIG1(x) (ROR(x, 19) ^ ROR(x, 61) ^ ((x) >> 6))
#define CH(x, y, z) bitselect(z, y, x)
#define MAJ(x, y, z) bitselect(x, y, (x) ^ (z))

#define STEP(a, b, c, d, e, f, g, h, i)                 \
    {                                                   \
        h += BSIG1(e) + CH(e, f, g) + K[r + i] + W[i];  \
        d += h;                                         \
        h += BSIG0(a) + MAJ(a, b, c);                   \
    }
#define EIGHT(o)                                                             \
    STEP(A, B, C, D, E, F, G, H, o + 0) STEP(H, A, B, C, D, E, F, G, o + 1)  \
    STEP(G, H, A, B, C, D, E, F, o + 2) STEP(F, G, H, A, B, C, D, E, o + 3)  \
    STEP(E, F, G, H, A, B, C, D, o + 4) STEP(D, E, F, G, H, A, B, C, o + 5)  \
    STEP(C, D, E, F, G, H, A, B, o + 6) STEP(B, C, D, E, F, G, H, A, o + 7)

// K holds the 80 round constants, and then the 8 initial words.
static void compress(u64 *state, const u64 *block, __constant u64 *K)
{
    u64 W[16];
    u64 A = state[0], B = state[1], C = state[2], D = state[3];
    u64 E = state[4], F = state[5], G = state[6], H = state[7];
    for (int i = 0; i < 16; i++) W[i] = block[i];
    for (int r = 0; r < 80; r += 16) {
        if (r) {
#pragma unroll
            for (int i = 0; i < 16; i++)
                W[i] += SSIG1(W[(i + 14) & 15]) + W[(i + 9) & 15] + SSIG0(W[(i + 1) & 15]);
        }
        EIGHT(0)
        EIGHT(8)
    }
    state[0] += A; state[1] += B; state[2] += C; state[3] += D;
    state[4] += E; state[5] += F; state[6] += G; state[7] += H;
}

static void put_byte(sha512_ctx *ctx, u8 byte)
{
    ctx->w[ctx->used >> 3] |= (u64)byte << (56 - 8 * (ctx->used & 7));
    ctx->used++;
}

static void start(sha512_ctx *ctx, const u64 *state)
{
    for (int i = 0; i < 8; i++) ctx->h[i] = state[i];
    for (int i = 0; i < 16; i++) ctx->w[i] = 0;
    ctx->used = 0;
}

static void keyed_state(u64 *state, const u64 *key, u64 pad, __constant u64 *K)
{
    u64 block[16];
    for (int i = 0; i < 16; i++) block[i] = key[i] ^ pad;
    for (int i = 0; i < 8; i++) state[i] = K[80 + i];
    compress(state, block, K);
}

static void hash_digest(u64 *digest, const u64 *keyed, __constant u64 *K)
{
    u64 block[16];
    for (int i = 0; i < 8; i++) { block[i] = digest[i]; block[8 + i] = 0; digest[i] = keyed[i]; }
    block[8] = 0x8000000000000000UL;
    block[15] = (128 + 64) * 8;
    compress(digest, block, K);
}

__kernel void pbkdf2_sha512(__global const password_t *passwords, __constant u8 *salt, u32 salt_length,
                            __constant u64 *K, u32 iterations, __global u64 *keys)
{
    const u32 gid = get_global_id(0);
    u64 inner[8] = {0}, outer[8], sum[8];
    sha512_ctx ctx;

    start(&ctx, inner);
    for (u32 i = 0; i < passwords[gid].length; i++) put_byte(&ctx, passwords[gid].text[i]);
    keyed_state(inner, ctx.w, 0x3636363636363636UL, K);
    keyed_state(outer, ctx.w, 0x5c5c5c5c5c5c5c5cUL, K);

    start(&ctx, inner);
    for (u32 i = 0; i < salt_length; i++) put_byte(&ctx, salt[i]);
    ctx.used += 3;
    put_byte(&ctx, 1);
    ctx.w[15] = (128 + ctx.used) * 8;
    put_byte(&ctx, 0x80);
    compress(ctx.h, ctx.w, K);
    hash_digest(ctx.h, outer, K);
    for (int i = 0; i < 8; i++) sum[i] = ctx.h[i];

    for (u32 n = 1; n < iterations; n++) {
        hash_digest(ctx.h, inner, K);
        hash_digest(ctx.h, outer, K);
        for (int i = 0; i < 8; i++) sum[i] ^= ctx.h[i];
    }
    for (int i = 0; i < 8; i++) keys[gid * 8 + i] = as_ulong(as_uchar8(sum[i]).s76543210);
}
