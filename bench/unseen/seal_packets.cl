// Encrypts and authenticates packets of any length with Ascon-128, each under its session's key.
#define ASCON_IV 0x80400c0600000000ul
#define TAG_BYTES 16

typedef struct { ulong x0, x1, x2, x3, x4; } ascon_state;

typedef struct __attribute__((packed)) {
    uint offset;
    ushort header_bytes;
    ushort payload_bytes;
    uchar session;
    uchar flags;
    uint sequence;
} descriptor;

#define FLAG_AUTHENTICATE_ONLY 1

static inline ulong right(ulong x, int n) { return x >> n | x << (-n & 63); }

static inline ascon_state one_round(ascon_state s, uchar c) {
    ascon_state t;
    s.x2 ^= c;
    s.x0 ^= s.x4;
    s.x4 ^= s.x3;
    s.x2 ^= s.x1;
    t.x0 = s.x0 ^ (~s.x1 & s.x2);
    t.x1 = s.x1 ^ (~s.x2 & s.x3);
    t.x2 = s.x2 ^ (~s.x3 & s.x4);
    t.x3 = s.x3 ^ (~s.x4 & s.x0);
    t.x4 = s.x4 ^ (~s.x0 & s.x1);
    t.x1 ^= t.x0;
    t.x0 ^= t.x4;
    t.x3 ^= t.x2;
    t.x2 = ~t.x2;
    s.x0 = t.x0 ^ right(t.x0, 19) ^ right(t.x0, 28);
    s.x1 = t.x1 ^ right(t.x1, 61) ^ right(t.x1, 39);
    s.x2 = t.x2 ^ right(t.x2, 1) ^ right(t.x2, 6);
    s.x3 = t.x3 ^ right(t.x3, 10) ^ right(t.x3, 17);
    s.x4 = t.x4 ^ right(t.x4, 7) ^ right(t.x4, 41);
    return s;
}

static void permutation(ascon_state *s, int rounds) {
    for (int i = 12 - rounds; i < 12; i++) *s = one_round(*s, (15 - i) << 4 | i);
}

static ulong load_bytes(const global uchar *p, int n) {
    ulong x = 0;
    for (int i = 0; i < n; i++) x |= (ulong)p[i] << (56 - 8 * i);
    return x;
}

static void store_bytes(global uchar *p, ulong x, int n) {
    for (int i = 0; i < n; i++) p[i] = (uchar)(x >> (56 - 8 * i));
}

// With `hide`, the output is the cipher text. Without it, the input passes through.
static void absorb(ascon_state *s, const global uchar *in, global uchar *out, int n, bool hide) {
    while (n >= 8) {
        const ulong word = load_bytes(in, 8);
        s->x0 ^= word;
        store_bytes(out, hide ? s->x0 : word, 8);
        permutation(s, 6);
        in += 8, out += 8, n -= 8;
    }
    const ulong word = load_bytes(in, n);
    s->x0 ^= word ^ 0x80ul << (56 - 8 * n);
    store_bytes(out, hide ? s->x0 : word, n);
}

kernel void seal_packets(const global descriptor *ring, const global ulong4 *sessions,
                         const global uchar *in, global uchar *out, uint packets) {
    const uint i = get_global_id(0);
    if (i >= packets) return;
    const descriptor d = ring[i];
    const ulong4 key = sessions[d.session];
    const int clear = d.header_bytes + (d.flags & FLAG_AUTHENTICATE_ONLY ? d.payload_bytes : 0);
    const int total = d.header_bytes + d.payload_bytes;
    in += d.offset;
    out += d.offset + i * TAG_BYTES;

    ascon_state s = {ASCON_IV, key.s0, key.s1, key.s2, key.s3 ^ d.sequence};
    permutation(&s, 12);
    s.x3 ^= key.s0;
    s.x4 ^= key.s1;
    if (clear) {
        absorb(&s, in, out, clear, false);
        permutation(&s, 6);
    }
    s.x4 ^= 1;
    absorb(&s, in + clear, out + clear, total - clear, true);
    s.x1 ^= key.s0;
    s.x2 ^= key.s1;
    permutation(&s, 12);
    store_bytes(out + total, s.x3 ^ key.s0, 8);
    store_bytes(out + total + 8, s.x4 ^ key.s1, 8);
}
