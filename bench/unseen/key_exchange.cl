// X25519 shared secrets by a Montgomery ladder, in ten limbs of 25 and 26 bits.
typedef uint felem[10];

#define BITS(i) (26 - ((i) & 1))
#define MASK(i) ((1u << BITS(i)) - 1)
#define UNROLL _Pragma("unroll")

static void f_carry(felem out, ulong *t) {
  UNROLL for (int i = 0; i < 9; i++) {
    t[i + 1] += t[i] >> BITS(i);
    out[i] = (uint)t[i] & MASK(i);
  }
  const ulong low = out[0] + 19 * (t[9] >> 25);
  out[9] = (uint)t[9] & MASK(9);
  out[0] = (uint)low & MASK(0);
  out[1] += (uint)(low >> 26);
}

static void f_mul(felem out, const felem a, const felem b) {
  ulong t[10];
  UNROLL for (int k = 0; k < 10; k++) {
    t[k] = 0;
    UNROLL for (int i = 0; i < 10; i++) {
      const int j = (k - i + 10) % 10;
      t[k] += (ulong)(a[i] << (i & j & 1)) * (i > k ? 19 * b[j] : b[j]);
    }
  }
  f_carry(out, t);
}

static void f_scale(felem out, const felem a, uint by) {
  ulong t[10];
  for (int i = 0; i < 10; i++) t[i] = (ulong)a[i] * by;
  f_carry(out, t);
}

static void f_add(felem out, const felem a, const felem b) {
  for (int i = 0; i < 10; i++) out[i] = a[i] + b[i];
}

// Adds twice the prime, so that no limb goes below zero.
static void f_sub(felem out, const felem a, const felem b) {
  for (int i = 0; i < 10; i++) out[i] = a[i] + 2 * (MASK(i) - (i ? 0 : 18)) - b[i];
}

static void f_cswap(felem a, felem b, uint swap) {
  for (int i = 0; i < 10; i++) {
    const uint x = (0u - swap) & (a[i] ^ b[i]);
    a[i] ^= x;
    b[i] ^= x;
  }
}

static void f_expand(felem out, __global const uchar *in) {
  ulong window = 0;
  for (int i = 0, have = 0; i < 10; i++) {
    for (; have < BITS(i); have += 8) window |= (ulong)*in++ << have;
    out[i] = (uint)window & MASK(i);
    window >>= BITS(i);
    have -= BITS(i);
  }
}

static void f_contract(__global uchar *out, const felem a) {
  uint over = 19;
  for (int i = 0; i < 10; i++) over = (a[i] + over) >> BITS(i);
  ulong window = 19 * over;
  for (int i = 0, have = 0; i < 10; i++) {
    window += (ulong)a[i] << have;
    for (have += BITS(i); have >= 8; have -= 8, window >>= 8) *out++ = (uchar)window;
  }
  *out = window & 127;
}

__kernel void key_exchange(__global const uchar *secrets, __global const uchar *points, __global uchar *shared) {
  const size_t at = 32 * get_global_id(0);
  uchar e[32];
  felem x1, x2 = {1}, z2 = {0}, x3, z3 = {1}, a, b, c, d;
  for (int i = 0; i < 32; i++) e[i] = secrets[at + i];
  e[0] &= 248;
  e[31] = (e[31] & 127) | 64;
  f_expand(x1, points + at);
  for (int i = 0; i < 10; i++) x3[i] = x1[i];

  uint swap = 0;
  for (int pos = 254; pos >= 0; --pos) {
    const uint bit = (e[pos / 8] >> (pos & 7)) & 1;
    f_cswap(x2, x3, swap ^ bit);
    f_cswap(z2, z3, swap ^ bit);
    swap = bit;
    f_add(a, x2, z2); f_sub(b, x2, z2);
    f_add(c, x3, z3); f_sub(d, x3, z3);
    f_mul(d, d, a);   f_mul(c, c, b);
    f_mul(a, a, a);   f_mul(b, b, b);
    f_add(x3, d, c);  f_mul(x3, x3, x3);
    f_sub(z3, d, c);  f_mul(z3, z3, z3); f_mul(z3, z3, x1);
    f_mul(x2, a, b);
    f_sub(b, a, b);   f_scale(c, b, 121665);
    f_add(c, c, a);   f_mul(z2, b, c);
  }

  // The inverse is the power 2^255 - 21.
  for (int i = 0; i < 10; i++) a[i] = z2[i];
  for (int pos = 253; pos >= 0; --pos) {
    f_mul(a, a, a);
    if (pos != 2 && pos != 4) f_mul(a, a, z2);
  }
  f_mul(x2, x2, a);
  f_contract(shared + at, x2);
}
