// One radix-2 pass of Stockham's FFT, which joins transforms of length p.
kernel void fft_pass(global const float2 *in, global float2 *out, int p) {
    int i = get_global_id(0), k = i & (p - 1);
    float c, s = sincos(-M_PI_F * k / p, &c);
    float2 a = in[i], b = in[i + get_global_size(0)];
    b = (float2)(b.x * c - b.y * s, b.x * s + b.y * c);
    out[2 * i - k] = a + b;
    out[2 * i - k + p] = a - b;
}
