// A 3x3 convolution over channels, without padding, and a ReLU.
kernel void conv_layer(global const float *in, global const float *weights, global float *out, int channels) {
    int x = get_global_id(0), y = get_global_id(1), filter = get_global_id(2);
    int w = get_global_size(0), h = get_global_size(1);
    float sum = 0;
    for (int c = 0; c < channels; c++)
        for (int dy = 0; dy < 3; dy++)
            for (int dx = 0; dx < 3; dx++)
                sum += in[(c * (h + 2) + y + dy) * (w + 2) + x + dx] * weights[((filter * channels + c) * 3 + dy) * 3 + dx];
    out[(filter * h + y) * w + x] = fmax(sum, 0.0f);
}
