// A group for each row.
kernel void gemv_groups(global const float *a, global const float *x, global float *y, uint n, local float *parts) {
    uint id = get_local_id(0), row = get_group_id(0);
    float sum = 0;
    for (uint k = id; k < n; k += get_local_size(0)) sum += a[row * n + k] * x[k];
    parts[id] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (id == 0) {
        for (uint i = 1; i < get_local_size(0); i++) sum += parts[i];
        y[row] = sum;
    }
}
