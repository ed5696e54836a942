kernel void bitonic_pass(global int *keys, uint stage, uint pass) {
    uint id = get_global_id(0), gap = 1 << (stage - pass), left = id % gap + id / gap * 2 * gap;
    int a = keys[left], b = keys[left + gap];
    bool rising = (id >> stage) % 2 == 0;
    keys[left] = rising ? min(a, b) : max(a, b);
    keys[left + gap] = rising ? max(a, b) : min(a, b);
}
