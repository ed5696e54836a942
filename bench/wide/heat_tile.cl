#define SIDE 16
// Two time steps on a tile in local memory, whose rim of two cells is only read.
kernel void heat_tile(global const float *heat, global const float *power, global float *next, int w, int h) {
    local float now[SIDE][SIDE];
    int lx = get_local_id(0), ly = get_local_id(1);
    int x = get_group_id(0) * (SIDE - 4) + lx, y = get_group_id(1) * (SIDE - 4) + ly;
    float cell = now[ly][lx] = heat[y * w + x], source = power[y * w + x];
    bool inside = false;
    for (int step = 1; step <= 2; step++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        inside = lx >= step && lx < SIDE - step && ly >= step && ly < SIDE - step;
        if (inside)
            cell += 0.1f * (now[ly - 1][lx] + now[ly + 1][lx] + now[ly][lx - 1] + now[ly][lx + 1] - 4 * cell + source);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (inside) now[ly][lx] = cell;
    }
    if (inside) next[y * w + x] = cell;
}
