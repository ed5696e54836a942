// Picks an intra prediction for each 4x4 video block by transforming, quantizing and counting bits.
#define PIXEL(x, y) src[(y) * stride + (x)]
#define AVG2(a, b) (((a) + (b) + 1) >> 1)
#define AVG3(a, b, c) (((a) + 2 * (b) + (c) + 2) >> 2)

enum Mode { VERTICAL, HORIZONTAL, FLAT, DOWN_LEFT, DOWN_RIGHT, VERTICAL_LEFT, MODES };

constant uchar zigzag[16] = {0, 1, 4, 8, 5, 2, 3, 6, 9, 12, 13, 10, 7, 11, 14, 15};
constant uchar position_class[16] = {0, 2, 0, 2, 2, 1, 2, 1, 0, 2, 0, 2, 2, 1, 2, 1};
constant int forward_scale[6][3] = {{13107, 5243, 8066}, {11916, 4660, 7490}, {10082, 4194, 6554},
                                    {9362, 3647, 5825},  {8192, 3355, 5243},  {7282, 2893, 4559}};
constant int inverse_scale[6][3] = {{10, 16, 13}, {11, 18, 14}, {13, 20, 16}, {14, 23, 18}, {16, 25, 20}, {18, 29, 23}};

// The edge runs up the left side (0 to 3), through the corner (4) and along the top (5 to 12).
void predict(int mode, const uchar *edge, uchar *p)
{
    const uchar *top = edge + 5;
    int dc = 4;
    if (mode == FLAT)
        for (int i = 0; i < 4; i++) dc += edge[i] + top[i];
    for (int y = 0; y < 4; y++)
        for (int x = 0; x < 4; x++, p++) {
            int i;
            switch (mode) {
            case VERTICAL: *p = top[x]; break;
            case HORIZONTAL: *p = edge[3 - y]; break;
            case FLAT: *p = dc >> 3; break;
            case DOWN_LEFT: i = x + y; *p = AVG3(top[i], top[i + 1], top[min(i + 2, 7)]); break;
            case DOWN_RIGHT: i = 4 + x - y; *p = AVG3(edge[i - 1], edge[i], edge[i + 1]); break;
            default:
                i = x + (y >> 1);
                *p = y & 1 ? AVG3(top[i], top[i + 1], top[i + 2]) : AVG2(top[i], top[i + 1]);
            }
        }
}

void forward4(int *v, int s)
{
    int a = v[0] + v[3 * s], b = v[s] + v[2 * s], c = v[s] - v[2 * s], d = v[0] - v[3 * s];
    v[0] = a + b; v[s] = 2 * d + c; v[2 * s] = a - b; v[3 * s] = d - 2 * c;
}

void inverse4(int *v, int s)
{
    int a = v[0] + v[2 * s], b = v[0] - v[2 * s], c = (v[s] >> 1) - v[3 * s], d = v[s] + (v[3 * s] >> 1);
    v[0] = a + d; v[s] = b + c; v[2 * s] = b - c; v[3 * s] = a - d;
}

int count_bits(const short *levels)
{
    int last = 15, bits = 1, suffix = 0, run = 0;
    while (last >= 0 && levels[last] == 0) last--;
    for (int i = last; i >= 0; i--) {
        const int size = abs(levels[i]);
        if (size == 0) { run++; continue; }
        bits += min((2 * size - 2) >> suffix, 15) + 2 + suffix + (run ? 2 * (32 - clz(run)) : 1);
        if (size > (3 << suffix) / 2 && suffix < 6) suffix++;
        run = 0;
    }
    return bits;
}

kernel void intra_blocks(global const uchar *frame, global const uchar *block_qp, global short *coefficients,
                         global uchar *modes, int stride, int blocks_x, int lambda)
{
    const int bx = get_global_id(0), by = get_global_id(1), block = by * blocks_x + bx;
    global const uchar *src = frame + (4 * by + 1) * stride + 4 * bx + 4;
    const int qp = block_qp[(by >> 2) * (blocks_x >> 2) + (bx >> 2)], shift = 15 + qp / 6;
    uchar edge[13], original[16], guess[16];
    short levels[16], kept[16];
    int best_cost = INT_MAX, best_mode = FLAT;

    for (int i = 0; i < 4; i++) edge[i] = PIXEL(-1, 3 - i);
    for (int i = -1; i < 8; i++) edge[5 + i] = PIXEL(i, -1);
    for (int i = 0; i < 16; i++) original[i] = PIXEL(i & 3, i >> 2);

    for (int mode = 0; mode < MODES; mode++) {
        if (bx == 0 && (mode == HORIZONTAL || mode == DOWN_RIGHT)) continue;
        if (by == 0 && mode != HORIZONTAL && mode != FLAT) continue;
        int r[16], nonzero = 0, distortion = 0;
        predict(mode, edge, guess);
        for (int i = 0; i < 16; i++) r[i] = original[i] - guess[i];
        for (int i = 0; i < 4; i++) forward4(r + 4 * i, 1);
        for (int i = 0; i < 4; i++) forward4(r + i, 4);
        for (int i = 0; i < 16; i++) {
            const int at = zigzag[i], kind = position_class[at];
            int level = ((int)abs(r[at]) * forward_scale[qp % 6][kind] + (1 << shift) / 3) >> shift;
            if (r[at] < 0) level = -level;
            levels[i] = level;
            nonzero |= level;
            r[at] = level * (inverse_scale[qp % 6][kind] << (qp / 6));
        }
        if (nonzero) {
            for (int i = 0; i < 4; i++) inverse4(r + 4 * i, 1);
            for (int i = 0; i < 4; i++) inverse4(r + i, 4);
        }
        for (int i = 0; i < 16; i++) {
            int error = original[i] - convert_uchar_sat(guess[i] + ((r[i] + 32) >> 6));
            distortion = mad24(error, error, distortion);
        }
        const int cost = distortion + lambda * (count_bits(levels) + (mode == FLAT ? 1 : 4));
        if (cost < best_cost) {
            best_cost = cost;
            best_mode = mode;
            for (int i = 0; i < 16; i++) kept[i] = levels[i];
        }
        if (best_cost < 8 * lambda) break;
    }
    modes[block] = best_mode;
    vstore16(vload16(0, kept), block, coefficients);
}
