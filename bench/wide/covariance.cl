// A work-item fills one row of the upper triangle, and mirrors it.
kernel void covariance(global const float *data, global float *cov, int m, int n) {
    int p = get_global_id(0);
    if (p >= m) return;
    for (int q = p; q < m; q++) {
        float sum = 0;
        for (int i = 0; i < n; i++) sum += data[i * m + p] * data[i * m + q];
        cov[p * m + q] = cov[q * m + p] = sum / (n - 1);
    }
}
