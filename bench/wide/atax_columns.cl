kernel void atax_columns(global const float *a, global const float *tmp, global float *y, int nx, int ny) {
    int j = get_global_id(0);
    if (j < ny) {
        y[j] = 0;
        for (int i = 0; i < nx; i++) y[j] += a[i * ny + j] * tmp[i];
    }
}
