// Multiplies the generator of secp256k1 by short scalars, and gives compressed public keys.
typedef struct { uint v[8]; } fe;
typedef struct { fe x, y, z; int infinity; } jacobian;

__constant uint PRIME[8] = {0xFFFFFC2F, 0xFFFFFFFE, 0xFFFFFFFF, 0xFFFFFFFF,
                            0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF};

uint add_words(fe *r, const fe *a, const fe *b)
{
    ulong c = 0;
    for (int i = 0; i < 8; i++) { c += (ulong)a->v[i] + b->v[i]; r->v[i] = (uint)c; c >>= 32; }
    return (uint)c;
}

uint sub_words(fe *r, const fe *a, const fe *b)
{
    uint borrow = 0;
    for (int i = 0; i < 8; i++) {
        ulong d = (ulong)a->v[i] - b->v[i] - borrow;
        r->v[i] = (uint)d;
        borrow = (uint)(d >> 63);
    }
    return borrow;
}

fe prime(void) { fe p; for (int i = 0; i < 8; i++) p.v[i] = PRIME[i]; return p; }

bool at_least_prime(const fe *a)
{
    for (int i = 7; i >= 0; i--) {
        if (a->v[i] < PRIME[i]) return false;
        if (a->v[i] > PRIME[i]) return true;
    }
    return true;
}

void fe_add(fe *r, const fe *a, const fe *b)
{
    if (add_words(r, a, b) || at_least_prime(r)) { fe p = prime(); sub_words(r, r, &p); }
}

void fe_sub(fe *r, const fe *a, const fe *b)
{
    if (sub_words(r, a, b)) { fe p = prime(); add_words(r, r, &p); }
}

void fe_mul(fe *r, const fe *a, const fe *b)
{
    uint t[16] = {0};
    for (int i = 0; i < 8; i++) {
        ulong c = 0;
        for (int j = 0; j < 8; j++) {
            c += (ulong)a->v[i] * b->v[j] + t[i + j];
            t[i + j] = (uint)c;
            c >>= 32;
        }
        t[i + 8] = (uint)c;
    }
    // 2^256 is 2^32 + 977 in this field.
    ulong c = 0;
    for (int i = 0; i < 8; i++) {
        c += (ulong)t[8 + i] * 977u + t[i] + (i ? t[7 + i] : 0);
        r->v[i] = (uint)c;
        c >>= 32;
    }
    c += t[15];
    ulong low = c * 977u, high = (low >> 32) + c;
    fe fold = {{(uint)low, (uint)high, (uint)(high >> 32), 0, 0, 0, 0, 0}};
    fe_add(r, r, &fold);
}

#define fe_sqr(r, a) fe_mul(r, a, a)

void fe_sqr_mul(fe *r, const fe *a, int squarings, const fe *b)
{
    fe t = *a;
    while (squarings--) fe_sqr(&t, &t);
    fe_mul(r, &t, b);
}

void fe_invert(fe *r, const fe *a)
{
    fe x2, x3, x22, x44, t, u;
    fe_sqr_mul(&x2, a, 1, a);
    fe_sqr_mul(&x3, &x2, 1, a);
    fe_sqr_mul(&t, &x3, 3, &x3);
    fe_sqr_mul(&t, &t, 3, &x3);
    fe_sqr_mul(&t, &t, 2, &x2);
    fe_sqr_mul(&x22, &t, 11, &t);
    fe_sqr_mul(&x44, &x22, 22, &x22);
    fe_sqr_mul(&u, &x44, 44, &x44);
    fe_sqr_mul(&t, &u, 88, &u);
    fe_sqr_mul(&t, &t, 44, &x44);
    fe_sqr_mul(&t, &t, 3, &x3);
    fe_sqr_mul(&t, &t, 23, &x22);
    fe_sqr_mul(&t, &t, 5, a);
    fe_sqr_mul(&t, &t, 3, &x2);
    fe_sqr_mul(r, &t, 2, a);
}

void point_double(jacobian *p)
{
    if (p->infinity) return;
    fe yy, s, m, t;
    fe_sqr(&yy, &p->y);
    fe_mul(&s, &p->x, &yy); fe_add(&s, &s, &s); fe_add(&s, &s, &s);
    fe_sqr(&t, &p->x); fe_add(&m, &t, &t); fe_add(&m, &m, &t);
    fe_mul(&p->z, &p->y, &p->z); fe_add(&p->z, &p->z, &p->z);
    fe_sqr(&p->x, &m); fe_sub(&p->x, &p->x, &s); fe_sub(&p->x, &p->x, &s);
    fe_sqr(&yy, &yy);
    for (int i = 0; i < 3; i++) fe_add(&yy, &yy, &yy);
    fe_sub(&t, &s, &p->x); fe_mul(&t, &t, &m); fe_sub(&p->y, &t, &yy);
}

// The scalars are far below the group's order, so the two points always differ.
void point_add_affine(jacobian *p, const fe *x, const fe *y)
{
    if (p->infinity) {
        fe one = {{1}};
        p->x = *x; p->y = *y; p->z = one; p->infinity = 0;
        return;
    }
    fe zz, h, r, hh, hhh, v;
    fe_sqr(&zz, &p->z);
    fe_mul(&h, x, &zz); fe_sub(&h, &h, &p->x);
    fe_mul(&r, &zz, &p->z); fe_mul(&r, &r, y); fe_sub(&r, &r, &p->y);
    fe_sqr(&hh, &h); fe_mul(&hhh, &hh, &h); fe_mul(&v, &p->x, &hh);
    fe_mul(&p->z, &p->z, &h);
    fe_sqr(&p->x, &r); fe_sub(&p->x, &p->x, &hhh); fe_sub(&p->x, &p->x, &v); fe_sub(&p->x, &p->x, &v);
    fe_sub(&v, &v, &p->x); fe_mul(&v, &v, &r); fe_mul(&hhh, &hhh, &p->y); fe_sub(&p->y, &v, &hhh);
}

__kernel void curve_multiply(__global const ulong *scalars, __constant fe *multiples,
                             __global uchar *keys, int bits)
{
    const size_t gid = get_global_id(0);
    const ulong k = scalars[gid];
    jacobian p = {{{0}}, {{0}}, {{0}}, 1};
    for (int at = bits - 4; at >= 0; at -= 4) {
        for (int i = 0; i < 4; i++) point_double(&p);
        uint digit = (k >> at) & 15;
        if (digit) {
            fe x = multiples[2 * digit - 2], y = multiples[2 * digit - 1];
            point_add_affine(&p, &x, &y);
        }
    }
    __global uchar *key = keys + 33 * gid;
    fe inv, inv2;
    fe_invert(&inv, &p.z);
    fe_sqr(&inv2, &inv);
    fe_mul(&p.x, &p.x, &inv2);
    fe_mul(&inv2, &inv2, &inv);
    fe_mul(&p.y, &p.y, &inv2);
    key[0] = p.infinity ? 0 : 2 + (p.y.v[0] & 1);
    for (int i = 0; i < 32; i++) key[1 + i] = p.x.v[7 - i / 4] >> (24 - 8 * (i % 4));
}
