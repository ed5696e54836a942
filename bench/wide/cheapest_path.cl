// Dynamic programming down a strip of columns, with a barrier between rows.
kernel void cheapest_path(global const int *cost, global int *total, int rows, int columns, local int *above) {
    int x = get_global_id(0), lx = get_local_id(0), last = get_local_size(0) - 1, sum = cost[x];
    for (int row = 1; row < rows; row++) {
        above[lx] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        int left = above[lx == 0 ? 0 : lx - 1], right = above[lx == last ? last : lx + 1];
        sum = min(min(left, right), sum) + cost[row * columns + x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    total[x] = sum;
}
