kernel void bilateral(global const float *src, global float *dst, int w, int h, int radius, float sharpness) {
    int x = get_global_id(0), y = get_global_id(1);
    float centre = src[y * w + x], sum = 0, weights = 0;
    for (int dy = -radius; dy <= radius; dy++)
        for (int dx = -radius; dx <= radius; dx++) {
            if (x + dx < 0 || x + dx >= w || y + dy < 0 || y + dy >= h) continue;
            float value = src[(y + dy) * w + x + dx], gap = value - centre;
            float weight = exp(-0.125f * (dx * dx + dy * dy) - sharpness * gap * gap);
            sum += weight * value;
            weights += weight;
        }
    dst[y * w + x] = sum / weights;
}
