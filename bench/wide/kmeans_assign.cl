kernel void kmeans_assign(global const float *points, global const float *centres, global int *nearest,
                          int count, int clusters, int features) {
    int id = get_global_id(0), best = 0;
    if (id >= count) return;
    float least = FLT_MAX;
    for (int c = 0; c < clusters; c++) {
        float distance = 0;
        for (int f = 0; f < features; f++) {
            float d = points[id * features + f] - centres[c * features + f];
            distance += d * d;
        }
        if (distance < least) {
            least = distance;
            best = c;
        }
    }
    nearest[id] = best;
}
