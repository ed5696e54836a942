// Each group moves its positive values to its front.
kernel void compact(global const float *in, global float *out, global uint *counts) {
    float x = in[get_global_id(0)];
    uint place = work_group_scan_exclusive_add((uint)(x > 0)), count = work_group_reduce_add((uint)(x > 0));
    if (x > 0) out[get_group_id(0) * get_local_size(0) + place] = x;
    if (get_local_id(0) == 0) counts[get_group_id(0)] = count;
}
