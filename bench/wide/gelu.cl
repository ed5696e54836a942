kernel void gelu(global const float *in, global float *out, uint n) {
    for (size_t i = get_global_id(0); i < n; i += get_global_size(0)) {
        float x = in[i];
        out[i] = 0.5f * x * (1 + tanh(0.7978846f * (x + 0.044715f * x * x * x)));
    }
}
