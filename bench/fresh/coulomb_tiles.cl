kernel void coulomb_tiles(global const float4 *atoms, global float *potential, local float4 *tile) {
    int id = get_local_id(0), n = get_local_size(0);
    float4 here = atoms[get_global_id(0)];
    float sum = 0;
    for (int t = 0; t < get_num_groups(0); t++) {
        tile[id] = atoms[t * n + id];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = 0; j < n; j++) sum += tile[j].w / (distance(here.xyz, tile[j].xyz) + 0.1f);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    potential[get_global_id(0)] = sum;
}
