kernel void collatz(global ushort *lengths) {
    ulong n = get_global_id(0) + 1;
    ushort steps = 0;
    while (n != 1) {
        if (n & 1) n = 3 * n + 1;
        else n /= 2;
        steps++;
    }
    lengths[get_global_id(0)] = steps;
}
