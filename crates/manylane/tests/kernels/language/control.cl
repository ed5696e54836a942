int classify(int x) {
    int sum = 0;
    switch (x) {
        int skipped;
    default:
        sum += 100;
    case 1:
    case -2:
        skipped = 10;
        sum += skipped;
        break;
    case 3:
        switch (x + 1) { case 4: sum++; }
    case 'a':
        return sum + 1;
    }
    return sum;
}

// Duff's device: a switch into the middle of a loop.
int count_by_fours(int n) {
    int rounds = (n + 3) / 4, steps = 0;
    switch (n % 4) {
    case 0: do { steps++;
    case 3: steps++;
    case 2: steps++;
    case 1: steps++;
        } while (--rounds > 0);
    }
    return steps;
}

int enter_loop(int skip) {
    int turns = 0;
    if (skip) goto inside;
    int bonus = 10;
    while (turns < 3) {
        if (!skip) turns += bonus;
    inside:
        turns++;
    }
    return turns;
}

TEST {
    CHECK(classify(Z) == 110 && classify(Z - 2) == 10 && classify(Z + 3) == 2);
    CHECK(count_by_fours(Z + 7) == 7 && count_by_fours(Z + 8) == 8);
    CHECK(enter_loop(Z) == 11 && enter_loop(Z + 1) == 3);

    int sum = 0, i = 100;
    for (int i = Z, j = 10; i < j; i++, j--) {
        switch (i) { case 1: continue; case 2: break; }
        if (i == 4) break;
        sum += i;
    }
    CHECK(sum == 5 && i == 100);
    do if (++sum < 8) continue; else break; while (!Z);
    CHECK(sum == 8);

    if (Z) if (sum) sum = 1; else sum = 2;
    if (Z) sum = 3; else if (Z + 1) sum++; else sum = 4;
    CHECK(sum == 9);

    switch ((uchar)(Z - 1)) { case -1: sum = 0; break; case 255: sum = 1; }
    switch (Z + (1l << 32)) { case 0: sum = 0; }
    CHECK(sum == 1);

    if (0) {
    back:
        sum = 7;
    }
    if (sum == 1) goto back;
    CHECK(sum == 7);

    sum = 0;
#pragma unroll 2 * 2
    for (int i = Z; i < 7; i++) sum += i;
    __attribute__((opencl_unroll_hint(2))) while (sum < 30) sum += 4;
    CHECK(sum == 33);
}
