kernel void histogram_global(global const float *samples, volatile global int *bins, int count) {
    atomic_inc(bins + clamp((int)(samples[get_global_id(0)] * count), 0, count - 1));
}
