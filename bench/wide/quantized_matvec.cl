kernel void quantized_matvec(global const char *weights, global const char *x, global int *y, int n) {
    int row = get_global_id(0);
    int16 sums = 0;
    for (int k = 0; k < n / 16; k++) sums += convert_int16(vload16(k, weights + row * n)) * convert_int16(vload16(k, x));
    int8 eight = sums.lo + sums.hi;
    int4 four = eight.lo + eight.hi;
    y[row] = four.x + four.y + four.z + four.w;
}
