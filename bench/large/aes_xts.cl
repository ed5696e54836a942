// Encrypts disk sectors with AES-256 in XTS mode, from tables that each group builds in local memory.
#define ROUNDS 14
#define KEY_WORDS (4 * (ROUNDS + 1))
#define SECTOR_BLOCKS 32
#define B0(x) ((x) & 0xff)
#define B1(x) (((x) >> 8) & 0xff)
#define B2(x) (((x) >> 16) & 0xff)
#define B3(x) ((x) >> 24)

typedef struct {
    uint t0[256], t1[256], t2[256], t3[256];
    uchar sbox[256];
} Tables;

inline uint xtime(uint b) { return ((b << 1) ^ ((b & 0x80) ? 0x1b : 0)) & 0xff; }

inline uint substitute(__local const Tables *t, uint a, uint b, uint c, uint d)
{
    return (uint)t->sbox[B0(a)] | (uint)t->sbox[B1(b)] << 8 | (uint)t->sbox[B2(c)] << 16 | (uint)t->sbox[B3(d)] << 24;
}

void expand_key(__local const Tables *t, __global const uint *key, uint *schedule)
{
    uint rcon = 1;
    for (int i = 0; i < 8; i++) schedule[i] = key[i];
    for (int i = 8; i < KEY_WORDS; i++) {
        uint w = schedule[i - 1];
        if (i % 8 == 0) {
            w = rotate(w, 24u);
            w = substitute(t, w, w, w, w) ^ rcon;
            rcon = xtime(rcon);
        } else if (i % 8 == 4) {
            w = substitute(t, w, w, w, w);
        }
        schedule[i] = schedule[i - 8] ^ w;
    }
}

#define COLUMN(a, b, c, d) (t->t0[B0(a)] ^ t->t1[B1(b)] ^ t->t2[B2(c)] ^ t->t3[B3(d)])

uint4 encrypt_block(__local const Tables *t, const uint *schedule, uint4 s)
{
    s ^= vload4(0, schedule);
    for (int round = 1; round < ROUNDS; round++) {
        uint4 n;
        n.x = COLUMN(s.x, s.y, s.z, s.w);
        n.y = COLUMN(s.y, s.z, s.w, s.x);
        n.z = COLUMN(s.z, s.w, s.x, s.y);
        n.w = COLUMN(s.w, s.x, s.y, s.z);
        s = n ^ vload4(round, schedule);
    }
    uint4 last = (uint4)(substitute(t, s.x, s.y, s.z, s.w), substitute(t, s.y, s.z, s.w, s.x),
                         substitute(t, s.z, s.w, s.x, s.y), substitute(t, s.w, s.x, s.y, s.z));
    return last ^ vload4(ROUNDS, schedule);
}

uint4 next_tweak(uint4 t)
{
    uint4 carry = t.wxyz >> 31;
    carry.x *= 0x87;
    return (t << 1) ^ carry;
}

__kernel void aes_xts(__global const uint4 *plain, __global uint4 *cipher, __constant uchar *sbox,
                      __global const uint *volume_keys, __global const ushort *volume_of,
                      ulong first_sector, uint sectors)
{
    __local Tables tables;
    for (uint i = get_local_id(0); i < 256; i += get_local_size(0)) {
        uint s = sbox[i], twice = xtime(s);
        uint word = twice | s << 8 | s << 16 | (twice ^ s) << 24;
        tables.sbox[i] = s;
        tables.t0[i] = word;
        tables.t1[i] = rotate(word, 8u);
        tables.t2[i] = rotate(word, 16u);
        tables.t3[i] = rotate(word, 24u);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint sector = get_global_id(0);
    if (sector >= sectors) return;
    __global const uint *keys = volume_keys + 16 * volume_of[sector];
    uint schedule[KEY_WORDS];

    expand_key(&tables, keys + 8, schedule);
    uint4 tweak = encrypt_block(&tables, schedule, (uint4)(as_uint2(first_sector + sector), 0, 0));
    expand_key(&tables, keys, schedule);
    for (uint b = 0; b < SECTOR_BLOCKS; b++) {
        size_t at = (size_t)sector * SECTOR_BLOCKS + b;
        cipher[at] = encrypt_block(&tables, schedule, plain[at] ^ tweak) ^ tweak;
        tweak = next_tweak(tweak);
    }
}
