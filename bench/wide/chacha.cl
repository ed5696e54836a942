#define MIX(a, b, c, n) x[a] += x[b], x[c] = rotate(x[c] ^ x[a], (uint)n)
void quarter(uint *x, int a, int b, int c, int d) { MIX(a, b, d, 16), MIX(c, d, b, 12), MIX(a, b, d, 8), MIX(c, d, b, 7); }

kernel void chacha(constant uint *key, global uint *stream) {
    uint first[16], x[16];
    for (int i = 0; i < 16; i++) x[i] = first[i] = i == 12 ? get_global_id(0) : key[i];
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < 4; i++) quarter(x, i, 4 + i, 8 + i, 12 + i);
        for (int i = 0; i < 4; i++) quarter(x, i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4);
    }
    for (int i = 0; i < 16; i++) stream[get_global_id(0) * 16 + i] = x[i] + first[i];
}
