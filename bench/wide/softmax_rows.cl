float combine(local float *scratch, float x, bool largest) {
    int id = get_local_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    scratch[id] = x;
    for (int gap = get_local_size(0) / 2; gap > 0; gap /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < gap) scratch[id] = largest ? fmax(scratch[id], scratch[id + gap]) : scratch[id] + scratch[id + gap];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return scratch[0];
}

kernel void softmax_rows(global const float *in, global float *out, int n, local float *scratch) {
    in += get_group_id(0) * n;
    out += get_group_id(0) * n;
    float top = -INFINITY, sum = 0;
    for (int i = get_local_id(0); i < n; i += get_local_size(0)) top = fmax(top, in[i]);
    top = combine(scratch, top, true);
    for (int i = get_local_id(0); i < n; i += get_local_size(0)) sum += out[i] = exp(in[i] - top);
    sum = combine(scratch, sum, false);
    for (int i = get_local_id(0); i < n; i += get_local_size(0)) out[i] /= sum;
}
