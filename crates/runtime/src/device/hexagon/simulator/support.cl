// What Hexagon code takes from the C library and the compiler's own, for the simulator, which has
// neither. The loader drops the prefix `support_`. Floats arrive as their bits, in the same
// registers. Nothing here may use an operation that it defines.

// ---- Memory

global uchar *support_memmove(global uchar *to, global const uchar *from, size_t size) {
    if ((size_t)to - (size_t)from < size) {
        while (size--) to[size] = from[size];
        return to;
    }
    size_t done = 0;
    if (((size_t)to | (size_t)from) % 8 == 0)
        for (; done + 8 <= size; done += 8) *(global ulong *)(to + done) = *(global const ulong *)(from + done);
    for (; done < size; done++) to[done] = from[done];
    return to;
}

global uchar *support_memcpy(global uchar *to, global const uchar *from, size_t size) {
    return support_memmove(to, from, size);
}

void support___hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(global uchar *to, global const uchar *from, size_t size) {
    support_memmove(to, from, size);
}

global uchar *support_memset(global uchar *to, int byte, size_t size) {
    size_t done = 0;
    if ((size_t)to % 8 == 0)
        for (; done + 8 <= size; done += 8) *(global ulong *)(to + done) = (uchar)byte * 0x0101010101010101ul;
    for (; done < size; done++) to[done] = byte;
    return to;
}

// The heap is a stack of blocks, each after a header. A block that is freed out of turn goes when
// those above it have gone. Its first header records the top.
typedef struct {
    uint below, top, is_free;
} Header;

#define HEADER_BYTES 128u
#define HEADER(address) ((global Header *)(address))

uint support_malloc(uint size) {
    global Header *first = HEADER(HEAP_START);
    uint below = first->top ? first->top : HEAP_START;
    uint header = below == HEAP_START ? HEAP_START + HEADER_BYTES : HEADER(below)->top;
    if (HEAP_END - header < 4 * HEADER_BYTES || size > HEAP_END - header - 4 * HEADER_BYTES) return 0;
    *HEADER(header) = (Header){below, (header + size + 3 * HEADER_BYTES) & -HEADER_BYTES, false};
    first->top = header;
    return header + HEADER_BYTES;
}

void support_free(uint block) {
    if (!block) return;
    HEADER(block - HEADER_BYTES)->is_free = true;
    global Header *first = HEADER(HEAP_START);
    while (first->top != HEAP_START && HEADER(first->top)->is_free) first->top = HEADER(first->top)->below;
}

// ---- QuRT. The simulator's one thread always has the vector unit.

int support_qurt_hvx_lock(int mode) { return 0; }
int support_qurt_hvx_unlock(void) { return 0; }

// ---- Integer division

#define DIVISION(S, U, name)                                                                      \
    static U divide_##U(U x, U y, bool wants_remainder) {                                         \
        U quotient = 0;                                                                           \
        for (int shift = (int)clz(y) - (int)clz(x); shift >= 0; shift--) {                        \
            bool fits = x >= y << shift;                                                          \
            quotient = quotient << 1 | fits;                                                      \
            x -= fits ? y << shift : 0;                                                           \
        }                                                                                         \
        return wants_remainder ? x : quotient;                                                    \
    }                                                                                             \
    U support___hexagon_udiv##name(U x, U y) { return divide_##U(x, y, false); }                  \
    U support___hexagon_umod##name(U x, U y) { return divide_##U(x, y, true); }                   \
    U support___hexagon_div##name(S x, S y) {                                                     \
        U quotient = divide_##U(abs(x), abs(y), false);                                           \
        return (x ^ y) < 0 ? -quotient : quotient;                                                \
    }                                                                                             \
    U support___hexagon_mod##name(S x, S y) {                                                     \
        U remainder = divide_##U(abs(x), abs(y), true);                                           \
        return x < 0 ? -remainder : remainder;                                                    \
    }

DIVISION(int, uint, si3)
DIVISION(long, ulong, di3)

// ---- Floats. `digits` counts a format's stored fraction bits: 23 or 52.

static int bias(int digits) { return digits == 23 ? 127 : 1023; }
static ulong sign_bit(int digits) { return digits == 23 ? 1ul << 31 : 1ul << 63; }
static ulong infinity(int digits) { return (ulong)(2 * bias(digits) + 1) << digits; }
static ulong not_a_number(int digits) { return sign_bit(digits) - 1; }
static ulong magnitude(ulong x, int digits) { return x & (sign_bit(digits) - 1); }

// The number `fraction * 2^(exponent - 61)`.
typedef struct {
    ulong fraction;
    int exponent;
} Number;

// Of a magnitude that is finite and not zero. Bit 61 of the fraction is its highest.
static Number unpack(ulong x, int digits) {
    int field = x >> digits;
    ulong fraction = x - ((ulong)max(field - 1, 0) << digits);
    int shift = clz(fraction) - 2;
    return (Number){fraction << shift, max(field, 1) - bias(digits) - digits + 61 - shift};
}

// Keeps, in the lowest bit, whether anything was lost.
static ulong shift_sticky(ulong x, int count) {
    return count >= 64 ? x != 0 : x >> count | ((x >> count << count) != x);
}

// Rounds to nearest even. The fraction is not zero, and is below 2^63.
static ulong pack(Number x, int digits) {
    int spare = clz(x.fraction) - 1, field = x.exponent + 1 - spare + bias(digits);
    if (field > 2 * bias(digits)) return infinity(digits);
    ulong kept = shift_sticky(x.fraction << spare, 60 - digits + max(1 - field, 0));
    return ((ulong)max(field - 1, 0) << digits) + ((kept + 1 + (kept >> 2 & 1)) >> 2);
}

static ulong divide(ulong x, ulong y, int digits) {
    ulong sign = (x ^ y) & sign_bit(digits), huge = infinity(digits);
    x = magnitude(x, digits), y = magnitude(y, digits);
    if (x > huge || y > huge || (x == y && (x == 0 || x == huge))) return not_a_number(digits);
    if (x == 0 || y == huge) return sign;
    if (x == huge || y == 0) return sign | huge;
    Number a = unpack(x, digits), b = unpack(y, digits);
    ulong quotient = 0;
    for (int step = 0; step < digits + 4; step++) {
        bool fits = a.fraction >= b.fraction;
        quotient = quotient << 1 | fits;
        a.fraction = (a.fraction - (fits ? b.fraction : 0)) << 1;
    }
    return sign | pack((Number){quotient << (58 - digits) | (a.fraction != 0), a.exponent - b.exponent}, digits);
}

static ulong square_root(ulong x, int digits) {
    if (magnitude(x, digits) == 0 || x == infinity(digits)) return x;
    if (x > infinity(digits)) return not_a_number(digits);
    Number a = unpack(x, digits);
    ulong rest = a.fraction >> 1 << (a.exponent & 1), root = 0;
    for (ulong bit = 1ul << 60; bit >= 1ul << (57 - digits); bit >>= 1) {
        bool fits = rest >= 2 * root + bit;
        rest = (rest - (fits ? 2 * root + bit : 0)) << 1;
        root += fits ? bit : 0;
    }
    return pack((Number){root << 1 | (rest != 0), a.exponent >> 1}, digits);
}

enum Direction { DOWN, UP, TO_ZERO, TO_EVEN };

static ulong round_whole(ulong x, int digits, enum Direction direction) {
    ulong sign = x & sign_bit(digits), size = x - sign, one = (ulong)bias(digits) << digits;
    int exponent = (int)(size >> digits) - bias(digits);
    if (exponent >= digits || size == 0) return x;
    bool is_outward = direction == (sign ? DOWN : UP);
    if (exponent < 0) return sign | (is_outward || (direction == TO_EVEN && size > one - (1ul << digits)) ? one : 0);
    ulong unit = 1ul << (digits - exponent);
    ulong nudge = is_outward ? unit - 1 : direction == TO_EVEN ? unit / 2 - !(size & unit) : 0;
    return sign | ((size + nudge) & -unit);
}

#define FLOATS(T, digits, mode, f)                                                                \
    T support___hexagon_div##mode##3(T x, T y) { return divide(x, y, digits); }                   \
    T support_sqrt##f(T x) { return square_root(x, digits); }                                     \
    T support___hexagon_sqrt##mode##2(T x) { return square_root(x, digits); }                     \
    T support_floor##f(T x) { return round_whole(x, digits, DOWN); }                              \
    T support_ceil##f(T x) { return round_whole(x, digits, UP); }                                 \
    T support_trunc##f(T x) { return round_whole(x, digits, TO_ZERO); }                           \
    T support_roundeven##f(T x) { return round_whole(x, digits, TO_EVEN); }

FLOATS(uint, 23, sf, f)
FLOATS(ulong, 52, df, )

uint support___hexagon_sqrtf(uint x) { return square_root(x, 23); }

ulong support___hexagon_muldf3(ulong x, ulong y) {
    ulong sign = (x ^ y) & sign_bit(52), huge = infinity(52);
    ulong least = min(magnitude(x, 52), magnitude(y, 52)), most = max(magnitude(x, 52), magnitude(y, 52));
    if (most > huge || (most == huge && least == 0)) return not_a_number(52);
    if (most == huge || least == 0) return sign | (least == 0 ? 0 : huge);
    Number a = unpack(least, 52), b = unpack(most, 52);
    ulong product = mul_hi(a.fraction << 2, b.fraction << 1) | ((a.fraction << 2) * (b.fraction << 1) != 0);
    return sign | pack((Number){product, a.exponent + b.exponent}, 52);
}

// Before v66, doubles are not added in hardware either.
ulong support___hexagon_adddf3(ulong x, ulong y) {
    ulong larger = magnitude(x, 52) < magnitude(y, 52) ? y : x, smaller = x ^ y ^ larger;
    bool cancels = (x ^ y) == sign_bit(52), subtracts = (long)(x ^ y) < 0;
    if (magnitude(larger, 52) >= infinity(52)) return cancels ? not_a_number(52) : larger;
    if (cancels || magnitude(smaller, 52) == 0) return cancels ? 0 : larger;
    Number a = unpack(magnitude(larger, 52), 52), b = unpack(magnitude(smaller, 52), 52);
    ulong aligned = shift_sticky(b.fraction, a.exponent - b.exponent);
    return (larger & sign_bit(52)) | pack((Number){a.fraction + (subtracts ? -aligned : aligned), a.exponent}, 52);
}

ulong support___hexagon_subdf3(ulong x, ulong y) { return support___hexagon_adddf3(x, y ^ sign_bit(52)); }
