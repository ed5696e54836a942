typedef struct { char tag; float3 place; long count[2]; } record;
constant record records[2] = {{1, (float3)(1, 2, 3), {4, 5}}, {-2, (float3)(6, 7, 8), {9, -10}}};

record bumped(record r, int by) {
    r.count[by & 1] += by;
    r.place.zx = r.place.xy * 2;
    return r;
}

kernel void test(global uint *words) {
    global uint *w = words + get_global_id(0) * 32;
    uint a = w[0], b = w[1] | 1;
    int c = w[2] - w[3];
    float x = c / 7.0f, y = b;
    w[4] = a / b + a % b + c / 3 + c % 5;
    w[5] = a << b ^ c >> a ^ a >> 3 ^ ~b;
    w[6] = (x < y) + 2 * !(x >= y) + 4 * (x != y) + 8 * (c > -5) + 16 * (a <= b);
    w[7] = (uint)(((ulong)a * b) >> 29) + (short)c + (uchar)a;
    w[8] = as_uint(-x * y + (float)((double)x / y));
    record r = bumped(records[a & 1], c);
    w[9] = r.tag + (int)r.place.z + r.count[0] * r.count[1];
    int4 v = (int4)(a, b, c, 7), mask = v > v.wzyx;
    vstore4(as_uint4(mask ? v + 1 : -v), 3, w);
    w[10] = as_uchar4(a)[b & 3];
    uint sum = 0;
    for (uint i = 0; i < (a & 15); i++) {
        switch ((b >> i) & 7) {
        case 0: sum += w[16 + i];
        case 3: case 4: sum ^= i; break;
        case 5: continue;
        default: sum *= 3;
        }
        if (sum == 6) break;
    }
    w[11] = sum;
}
