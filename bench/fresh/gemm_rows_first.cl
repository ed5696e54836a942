// Dimension 0 is the row, as in many textbooks.
kernel void gemm_rows_first(int n, global const double *a, global const double *b, global double *c) {
    int i = get_global_id(0), j = get_global_id(1);
    double sum = 0;
    for (int k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j];
    c[i * n + j] = sum;
}
