kernel void spmv_ell(global const int *columns, global const float *values, global const float *x,
                     global float *y, int rows, int longest) {
    int row = get_global_id(0);
    if (row >= rows) return;
    float sum = 0;
    for (int k = 0; k < longest; k++) {
        int column = columns[k * rows + row];
        if (column >= 0) sum = mad(values[k * rows + row], x[column], sum);
    }
    y[row] = sum;
}
