kernel void burning_ship(global uchar *picture, int n) {
    int i = get_global_id(0), round;
    double cx = 3.5 * (i % n) / n - 2.25, cy = 3.0 * (i / n) / n - 2, x = 0, y = 0;
    for (round = 0; round < 100; round++) {
        double next = x * x - y * y + cx;
        y = 2 * fabs(x * y) + cy;
        x = next;
        if (x * x + y * y > 4) break;
    }
    picture[i] = round;
}
