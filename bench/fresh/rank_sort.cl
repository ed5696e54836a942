kernel void rank_sort(global const float *in, global float *out, local float *keys) {
    int id = get_local_id(0), n = get_local_size(0), rank = 0;
    float key = keys[id] = in[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int j = 0; j < n; j++) rank += keys[j] < key || (keys[j] == key && j < id);
    out[get_group_id(0) * n + rank] = key;
}
