// Finds each 8x8 block's motion by a hexagon search, and refines it to quarter pixels by Hadamard cost.
#define MARGIN 32
#define RANGE 24

typedef struct {
    global const uchar *ref;
    int stride, lambda;
    short2 predicted;
    uchar8 rows[8];
} Search;

constant short2 hexagon[6] = {(short2)(-2, 0), (short2)(-1, 2), (short2)(1, 2),
                              (short2)(2, 0),  (short2)(1, -2), (short2)(-1, -2)};
constant short2 diamond[4] = {(short2)(0, -1), (short2)(-1, 0), (short2)(1, 0), (short2)(0, 1)};

int golomb_bits(int v) { return 2 * (31 - (int)clz(2 * abs(v) + 1)) + 1; }

int vector_cost(const Search *s, short2 quarter)
{
    return s->lambda * (golomb_bits(quarter.x - s->predicted.x) + golomb_bits(quarter.y - s->predicted.y));
}

int sad_cost(const Search *s, short2 mv)
{
    global const uchar *p = s->ref + mv.y * s->stride + mv.x;
    ushort8 sum = 0;
    for (int y = 0; y < 8; y++, p += s->stride) sum += convert_ushort8(abs_diff(s->rows[y], vload8(0, p)));
    ushort4 four = sum.lo + sum.hi;
    return four.x + four.y + four.z + four.w + vector_cost(s, mv * (short)4);
}

short8 interpolate(global const uchar *p, int stride, int fx, int fy)
{
    short8 a = convert_short8(vload8(0, p)), b = convert_short8(vload8(0, p + 1));
    short8 c = convert_short8(vload8(0, p + stride)), d = convert_short8(vload8(0, p + stride + 1));
    short8 top = a * (short)(4 - fx) + b * (short)fx, bottom = c * (short)(4 - fx) + d * (short)fx;
    return (top * (short)(4 - fy) + bottom * (short)fy + (short)8) >> (short)4;
}

#define HADAMARD4(T, a, b, c, d) { T s0 = a + b, s1 = a - b, s2 = c + d, s3 = c - d; \
                                   a = s0 + s2; b = s1 + s3; c = s0 - s2; d = s1 - s3; }

int satd_cost(const Search *s, short2 quarter)
{
    global const uchar *p = s->ref + (quarter.y >> 2) * s->stride + (quarter.x >> 2);
    int total = 0;
    for (int band = 0; band < 8; band += 4) {
        short8 d[4];
        for (int y = 0; y < 4; y++)
            d[y] = convert_short8(s->rows[band + y])
                 - interpolate(p + (band + y) * s->stride, s->stride, quarter.x & 3, quarter.y & 3);
        HADAMARD4(short8, d[0], d[1], d[2], d[3])
        short8 c0 = (short8)(d[0].s04, d[1].s04, d[2].s04, d[3].s04);
        short8 c1 = (short8)(d[0].s15, d[1].s15, d[2].s15, d[3].s15);
        short8 c2 = (short8)(d[0].s26, d[1].s26, d[2].s26, d[3].s26);
        short8 c3 = (short8)(d[0].s37, d[1].s37, d[2].s37, d[3].s37);
        HADAMARD4(short8, c0, c1, c2, c3)
        int8 sum = convert_int8(abs(c0) + abs(c1) + abs(c2) + abs(c3));
        total += sum.s0 + sum.s1 + sum.s2 + sum.s3 + sum.s4 + sum.s5 + sum.s6 + sum.s7;
    }
    return (total >> 1) + vector_cost(s, quarter);
}

short2 median3(short2 a, short2 b, short2 c) { return max(min(a, b), min(max(a, b), c)); }

#define TRY(cost_of, candidate) { short2 mv_ = (candidate); int c_ = cost_of(&s, mv_); \
                                  if (c_ < cost) { cost = c_; best = mv_; } }

kernel void motion_search(global const uchar *current, global const uchar *reference,
                          global const short2 *earlier, global short2 *vectors, global ushort *costs,
                          int blocks_x, int blocks_y, int stride, int lambda)
{
    const int bx = get_global_id(0), by = get_global_id(1), block = by * blocks_x + bx;
    if (bx >= blocks_x || by >= blocks_y) return;
    const int origin = (by * 8 + MARGIN) * stride + bx * 8 + MARGIN;
    Search s;
    s.ref = reference + origin;
    s.stride = stride;
    s.lambda = lambda;
    for (int y = 0; y < 8; y++) s.rows[y] = vload8(0, current + origin + y * stride);
    short2 left = bx > 0 ? earlier[block - 1] : (short2)(0);
    short2 above = by > 0 ? earlier[block - blocks_x] : (short2)(0);
    s.predicted = median3(left, above, earlier[block]);

    short2 best = 0, centre;
    int cost = sad_cost(&s, best);
    TRY(sad_cost, clamp((s.predicted + (short)2) >> (short)2, (short)-RANGE, (short)RANGE))
    if (cost > 64) {
        do {
            centre = best;
            for (int i = 0; i < 6; i++) TRY(sad_cost, centre + hexagon[i])
        } while (any(best != centre) && all(abs(best) < (ushort2)(RANGE)));
        centre = best;
        for (int i = 0; i < 4; i++) TRY(sad_cost, centre + diamond[i])
    }

    best *= (short)4;
    cost = satd_cost(&s, best);
    for (short step = 2; step > 0 && cost > 96; step >>= 1) {
        centre = best;
        for (int i = 0; i < 4; i++) TRY(satd_cost, centre + diamond[i] * step)
    }
    vectors[block] = best;
    costs[block] = convert_ushort_sat(cost);
}
