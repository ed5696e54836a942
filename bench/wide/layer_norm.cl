kernel void layer_norm(global const float *in, global const float *gain, global float *out, int n) {
    size_t row = get_global_id(0) * n;
    float mean = 0, variance = 0;
    for (int i = 0; i < n; i++) mean += in[row + i];
    mean /= n;
    for (int i = 0; i < n; i++) variance += (in[row + i] - mean) * (in[row + i] - mean);
    float scale = rsqrt(variance / n + 1e-5f);
    for (int i = 0; i < n; i++) out[row + i] = (in[row + i] - mean) * scale * gain[i];
}
