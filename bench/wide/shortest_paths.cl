// One step of Floyd and Warshall's algorithm.
kernel void shortest_paths(global uint *distance, global uint *via, uint n, uint k) {
    uint x = get_global_id(0), y = get_global_id(1);
    uint detour = distance[y * n + k] + distance[k * n + x];
    if (detour < distance[y * n + x]) {
        distance[y * n + x] = detour;
        via[y * n + x] = k;
    }
}
