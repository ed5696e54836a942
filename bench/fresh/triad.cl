kernel void triad(global const double *b, global const double *c, global double *a, double s, ulong n) {
    size_t i = get_group_id(0) * get_local_size(0) + get_local_id(0);
    if (i >= n) return;
    a[i] = b[i] + s * c[i];
}
