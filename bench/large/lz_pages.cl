// Compresses pages of text into LZ4 blocks, each with an Adler-32 checksum.
#define HASH_BITS 9
#define MIN_MATCH 4
#define LAST_LITERALS 5
#define MATCH_LIMIT 12
#define SKIP_SHIFT 5
#define STORED 0x80000000u

typedef unsigned char byte;
typedef struct { __global byte *at, *end; } Writer;

static inline uint read32(__global const byte *p) { return as_uint(vload4(0, p)); }
static inline uint hash_of(uint word) { return (word * 2654435761u) >> (32 - HASH_BITS); }

static uint common_length(__global const byte *a, __global const byte *b, __global const byte *limit)
{
    __global const byte *const start = a;
    while (a + 4 <= limit) {
        uint differ = read32(a) ^ read32(b);
        if (differ) return (uint)(a - start) + ((31 - clz(differ & -differ)) >> 3);
        a += 4;
        b += 4;
    }
    while (a < limit && *a == *b) a++, b++;
    return (uint)(a - start);
}

static void put_length(Writer *w, uint rest)
{
    for (; rest >= 255; rest -= 255) *w->at++ = 255;
    *w->at++ = (byte)rest;
}

static int put_sequence(Writer *w, __global const byte *literals, uint count, uint offset, uint match)
{
    if (w->end - w->at < (long)(count + count / 255 + match / 255 + 5)) return -1;
    __global byte *token = w->at++;
    *token = min(count, 15u) << 4;
    if (count >= 15) put_length(w, count - 15);
    for (; count >= 8; count -= 8, literals += 8, w->at += 8) vstore8(vload8(0, literals), 0, w->at);
    while (count--) *w->at++ = *literals++;
    if (offset == 0) return 0;
    *w->at++ = offset & 0xFF;
    *w->at++ = offset >> 8;
    match -= MIN_MATCH;
    *token |= min(match, 15u);
    if (match >= 15) put_length(w, match - 15);
    return 0;
}

static uint adler32(__global const byte *p, uint n)
{
    uint a = 1, b = 0;
    while (n) {
        uint run = min(n, 5552u);
        for (n -= run; run; run--) { a += *p++; b += a; }
        a %= 65521;
        b %= 65521;
    }
    return b << 16 | a;
}

__kernel void lz_pages(__global const byte *input, __global const uint *starts, __global byte *output,
                       __global uint2 *headers, uint pages)
{
    const uint page = get_global_id(0);
    if (page >= pages) return;
    __global const byte *src = input + starts[page];
    const uint size = starts[page + 1] - starts[page];
    __global byte *dst = output + starts[page];
    Writer w = {dst, dst + size};
    ushort table[1 << HASH_BITS];
    uint anchor = 0, at = 1, misses = 1 << SKIP_SHIFT;

    headers[page].y = adler32(src, size);
    for (int i = 0; i < (1 << HASH_BITS); i++) table[i] = 0;
    while (at + MATCH_LIMIT <= size) {
        const uint word = read32(src + at), h = hash_of(word);
        uint from = table[h];
        table[h] = at;
        if (read32(src + from) != word) {
            at += misses++ >> SKIP_SHIFT;
            continue;
        }
        while (at > anchor && from > 0 && src[at - 1] == src[from - 1]) at--, from--;
        uint length = MIN_MATCH + common_length(src + at + MIN_MATCH, src + from + MIN_MATCH, src + size - LAST_LITERALS);
        if (put_sequence(&w, src + anchor, at - anchor, at - from, length)) goto store;
        anchor = at += length;
        misses = 1 << SKIP_SHIFT;
        table[hash_of(read32(src + at - 2))] = at - 2;
    }
    if (put_sequence(&w, src + anchor, size - anchor, 0, 0)) goto store;
    headers[page].x = (uint)(w.at - dst);
    return;

store:
    for (uint i = 0; i < size; i++) dst[i] = src[i];
    headers[page].x = size | STORED;
}
