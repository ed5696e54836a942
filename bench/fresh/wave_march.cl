// A 3D stencil in which each work-item marches along z.
kernel void wave_march(global const float *u, global float *v, int depth) {
    int x = get_global_id(0) + 1, y = get_global_id(1) + 1, w = get_global_size(0) + 2;
    int plane = w * (get_global_size(1) + 2), i = y * w + x;
    float below = u[i], here = u[i + plane];
    for (int z = 1; z < depth - 1; z++) {
        i += plane;
        float above = u[i + plane];
        v[i] = u[i - 1] + u[i + 1] + u[i - w] + u[i + w] + below + above - 5 * here;
        below = here;
        here = above;
    }
}
