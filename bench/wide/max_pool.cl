// The flat index and its divisions are how ML frameworks write it.
kernel void max_pool(global const float *in, global float *out, int count, int w, int h) {
    int index = get_global_id(0);
    if (index >= count) return;
    int x = index % (w / 2), y = index / (w / 2) % (h / 2), plane = index / (w / 2) / (h / 2);
    float best = -FLT_MAX;
    for (int v = 2 * y; v < min(2 * y + 2, h); v++)
        for (int u = 2 * x; u < min(2 * x + 2, w); u++) best = max(best, in[(plane * h + v) * w + u]);
    out[index] = best;
}
