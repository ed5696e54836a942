#define OVERLOAD __attribute__((overloadable))
OVERLOAD int which(int x) { return 1; }
OVERLOAD int which(float x) { return 2; }
OVERLOAD int which(float4 x) { return 3; }
OVERLOAD int which(global const int *p) { return 4; }
OVERLOAD int which(global int *p) { return 5; }
OVERLOAD int which(generic int *p) { return 6; }

OVERLOAD int count(volatile global int *p, int step) { return 1; }
OVERLOAD int count(volatile global uint *p, uint step) { return 2; }
OVERLOAD int hadd(long x, double y) { return -1; }

typedef struct { int low, high; } Range;
OVERLOAD int clamp(int x, Range range) { return clamp(x, range.low, range.high); }

static inline int later(int);
inline int twice(int x) { return later(x) + later(x); }
static inline int later(int x) { return x + 1; }

int next(int *state) { return ++*state; }
int bump(int *total) { *total += 10; return 1; }
void nothing(void) {}
int absent(void);
void forward(void) { return nothing(); }
int last(int row[][2], int n) { return row[n - 1][1]; }
int counter(void) { static int count = 40; return ++count; }

kernel void callee(global int *out, Range range) { range.low++; CHECK(range.low == range.high); }

TEST {
    int own = Z;
    CHECK(which((char)Z) == 1 && which(Z + 1.0f) == 2 && which((float4)Z) == 3);
    CHECK(which(in) == 4 && which(out) == 5 && which(&own) == 6);
    CHECK(count((global uint *)out, Z) == 2 && hadd((char)Z, 4) == 2 && hadd(Z + 1L, 4.0) == -1);
    CHECK(clamp(Z + 9, (Range){1, 5}) == 5 && twice(Z + 1) == 4);
    CHECK((min)(Z + 2, 1) == 1 && last((int[2][2]){1, 2, 3, Z + 4}, 2) == 4);

    // Operands run from left to right, however they are swapped or fused.
    CHECK(!(next(&own) > next(&own)));
    CHECK(next(&own) + next(&own) * 10.0f == 43);
    own += bump(&own);
    CHECK(own == 15);

    forward();
    if (sizeof(int) == 8) absent();
    CHECK(counter() == 41 && counter() == 42);
    Range range = {Z + 1, 2};
    callee(out, range);
    CHECK(range.low == 1);

    // Names of built-ins and of built-in types are free for the taking.
    int step = Z + 2, length = 3;
    typedef short size_t;
    CHECK(step * length == 6 && sizeof(size_t) == 2);
}
