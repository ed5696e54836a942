// Transposes 4x4 blocks of T in place in registers, as image libraries write it: by statement
// expressions that assign to swizzles of swizzles, on rows that lie a padded stride apart.
#define JOIN(a, b) a##b
#define VECTOR(type, lanes) JOIN(type, lanes)
#define PLANE(name) global uchar *name##_bytes, uint name##_stride
#define OPEN(name) (Plane){.bytes = name##_bytes, .stride = name##_stride}

#define EXCHANGE(type, a, b) ({ type held = a; a = b; b = held; })
#define FLIP_2(top, bottom) EXCHANGE(T, top.s1, bottom.s0)
#define FLIP_4(a, b, c, d) ({                                                           \
    FLIP_2(a.lo, b.lo); FLIP_2(a.hi, b.hi); FLIP_2(c.s01, d.s01); FLIP_2(c.s23, d.s23); \
    EXCHANGE(VECTOR(T, 2), a.s23, c.s01); EXCHANGE(VECTOR(T, 2), b.zw, d.xy);           \
})

typedef struct Plane { global uchar *bytes; int stride; } Plane;

inline global T *pixel(const Plane *plane, int x, int y) {
    return (global T *)(plane->bytes + y * plane->stride) + x;
}

kernel void transpose(PLANE(from), uint to_stride, global uchar *to_bytes) {
    Plane from = OPEN(from), to = OPEN(to);
    int x = get_global_id(0) * 4, y = get_global_id(1) * 4;
    VECTOR(T, 4) rows[4];
    for (int i = 0; i < 4; i++) rows[i] = vload4(0, pixel(&from, x, y + i));
    FLIP_4(rows[0], rows[1], rows[2], rows[3]);
    for (int i = 0; i < 4; i++) vstore4(rows[i], 0, pixel(&to, y, x + i));
}
