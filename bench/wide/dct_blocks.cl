kernel void dct_blocks(global const float *src, constant float *basis, global float *dst, int w) {
    local float half_done[8][8];
    int i = get_local_id(0), j = get_local_id(1), corner = get_group_id(1) * 8 * w + get_group_id(0) * 8;
    float sum = 0;
    for (int k = 0; k < 8; k++) sum += basis[j * 8 + k] * src[corner + k * w + i];
    half_done[j][i] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    sum = 0;
    for (int k = 0; k < 8; k++) sum += half_done[j][k] * basis[i * 8 + k];
    dst[corner + j * w + i] = sum;
}
