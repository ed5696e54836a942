float uniform(ulong *state) {
    *state = *state * 6364136223846793005UL + 1442695040888963407UL;
    return ((*state >> 40) + 1) * 0x1p-24f;
}

// Random walks whose steps are normal, by the method of Box and Muller.
kernel void monte_carlo(global const ulong *seeds, global float *ends, int steps) {
    ulong state = seeds[get_global_id(0)];
    float place = 0;
    while (steps--) {
        float radius = sqrt(-2 * log(uniform(&state)));
        place += radius * cos(2 * M_PI_F * uniform(&state));
    }
    ends[get_global_id(0)] = place;
}
