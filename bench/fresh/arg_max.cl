kernel void arg_max(global const float *in, global int *out, local float *values, local int *places) {
    int id = get_local_id(0);
    values[id] = in[get_global_id(0)];
    places[id] = id;
    for (int s = get_local_size(0) >> 1; s; s >>= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (id < s && values[id + s] > values[id]) {
            values[id] = values[id + s];
            places[id] = places[id + s];
        }
    }
    if (!id) out[get_group_id(0)] = places[0];
}
