// Tests 256-bit candidates by trial division and a Miller-Rabin round in Montgomery form.
#define LIMBS 4
#define WINDOW 3
typedef ulong limb;

#define COPY(d, s) for (int i_ = 0; i_ < LIMBS; i_++) (d)[i_] = (s)[i_]
// (carry, low) = a * b + low + carry
#define MAC(low, carry, a, b)                       \
    do {                                            \
        limb l_ = (a) * (b), h_ = mul_hi(a, b);     \
        l_ += carry; h_ += l_ < carry;              \
        low += l_;   carry = h_ + (low < l_);       \
    } while (0)

__constant uchar small_primes[] = {3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53};

int compare(const limb *a, const limb *b)
{
    for (int i = LIMBS - 1; i >= 0; i--)
        if (a[i] != b[i]) return a[i] > b[i] ? 1 : -1;
    return 0;
}

void subtract(limb *r, const limb *a, const limb *b)
{
    limb borrow = 0;
    for (int i = 0; i < LIMBS; i++) {
        limb d = a[i] - b[i], under = (a[i] < b[i]) | (d < borrow);
        r[i] = d - borrow;
        borrow = under;
    }
}

void double_mod(limb *a, const limb *n)
{
    limb top = a[LIMBS - 1] >> 63;
    for (int i = LIMBS - 1; i > 0; i--) a[i] = a[i] << 1 | a[i - 1] >> 63;
    a[0] <<= 1;
    if (top || compare(a, n) >= 0) subtract(a, a, n);
}

void mont_mul(limb *r, const limb *a, const limb *b, const limb *n, limb ninv)
{
    limb t[LIMBS + 2] = {0};
    for (int i = 0; i < LIMBS; i++) {
        limb carry = 0;
        for (int j = 0; j < LIMBS; j++) MAC(t[j], carry, a[j], b[i]);
        t[LIMBS] += carry;
        t[LIMBS + 1] = t[LIMBS] < carry;
        const limb m = t[0] * ninv;
        carry = 0;
        for (int j = 0; j < LIMBS; j++) MAC(t[j], carry, m, n[j]);
        t[LIMBS] += carry;
        t[LIMBS + 1] += t[LIMBS] < carry;
        for (int j = 0; j <= LIMBS; j++) t[j] = t[j + 1];
    }
    if (t[LIMBS] || compare(t, n) >= 0) subtract(t, t, n);
    COPY(r, t);
}

uint small_factor(const limb *n)
{
    for (uint k = 0; k < sizeof small_primes; k++) {
        const uint p = small_primes[k];
        ulong rest = 0;
        for (int i = LIMBS - 1; i >= 0; i--) {
            rest = (rest << 32 | n[i] >> 32) % p;
            rest = (rest << 32 | (uint)n[i]) % p;
        }
        if (rest == 0) return p;
    }
    return 0;
}

inline uint bit_of(const limb *a, int at) { return (a[at / 64] >> (at % 64)) & 1; }

// The verdict is 1 for a probable prime, 0 for a composite, or a small factor. Candidates have their top bit set.
__kernel void prime_search(__global const limb *candidates, __global uint *verdicts, __global limb *residues)
{
    const size_t id = get_global_id(0), count = get_global_size(0);
    limb n[LIMBS], one[LIMBS] = {0}, minus_one[LIMBS], x[LIMBS], odd_powers[1 << (WINDOW - 1)][LIMBS];
    for (int i = 0; i < LIMBS; i++) n[i] = candidates[i * count + id];
    const uint factor = small_factor(n);
    if (factor) { verdicts[id] = factor; return; }

    limb ninv = n[0];
    for (int i = 0; i < 5; i++) ninv *= 2 - n[0] * ninv;
    ninv = -ninv;
    subtract(one, one, n);
    subtract(minus_one, n, one);
    COPY(odd_powers[0], one);
    double_mod(odd_powers[0], n);
    mont_mul(x, odd_powers[0], odd_powers[0], n, ninv);
    for (int i = 1; i < 1 << (WINDOW - 1); i++) mont_mul(odd_powers[i], odd_powers[i - 1], x, n, ninv);

    int twos = 1;
    while (!bit_of(n, twos)) twos++;
    COPY(x, one);
    for (int at = 64 * LIMBS - 1; at >= twos;) {
        int low = at, digit = 0;
        if (bit_of(n, at))
            for (low = max(at - WINDOW + 1, twos); !bit_of(n, low);) low++;
        for (; at >= low; at--) {
            mont_mul(x, x, x, n, ninv);
            digit = 2 * digit + bit_of(n, at);
        }
        if (digit) mont_mul(x, x, odd_powers[digit >> 1], n, ninv);
    }
    bool passes = compare(x, one) == 0 || compare(x, minus_one) == 0;
    for (int i = 1; i < twos && !passes; i++) {
        mont_mul(x, x, x, n, ninv);
        passes = compare(x, minus_one) == 0;
    }
    verdicts[id] = passes;
    residues[id] = x[0];
}
