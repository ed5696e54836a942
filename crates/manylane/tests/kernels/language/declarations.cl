typedef enum Sign Sign;
Sign opposite(Sign *sign);
enum Sign { NEGATIVE = -1, POSITIVE = 1 };
Sign opposite(Sign *sign) { return -*sign; }

enum Shade : uchar;
enum Shade : uchar { BLACK, WHITE = 255 };
enum : uint { ALL = ~0 };
enum : long { LONG_ONE = 1 };

typedef int Spaced __attribute__((aligned(8)));
int redeclared(int (*row)[], int *p);
int redeclared(int (*row)[2], Spaced *p);

int old_style(count, scale, values) float scale; char count; int values[]; {
    return values[count] * scale;
}

#define FIND(array, wanted) ({ __label__ found; int i = 0; \
    for (; i < _Countof(array); i++) if (array[i] == wanted) goto found; \
    i = -1; found: i; })

constant int grid[3][4] = {[0 ... 1][1 ... 2] = 7, 8, [2] = {[0 ... 3] = 1, [1] = 2}};
constant float folded = __builtin_copysignf(__builtin_fabsf(-2.0f), -1.0f);
constant uint swapped = __builtin_bswap32(1);

TEST {
    Sign sign = Z + POSITIVE;
    CHECK(opposite(&sign) < 0);
    CHECK(sizeof(enum Shade) == 1 && sizeof(WHITE) == 1 && sizeof(LONG_ONE) == 8 && ALL > 0);

    int values[4] = {[0 ... 2] = 5, [1] 6, [3] = Z + 9};
    CHECK(old_style(Z + 257, 0.5, values) == 3);
    CHECK(FIND(values, 9) == 3 && FIND(values, 1) == -1);
    CHECK(grid[Z][0] == 0 && grid[Z][2] == 7 && grid[Z + 1][1] == 7 && grid[Z + 1][3] == 8);
    CHECK(grid[Z + 2][1] == 2 && grid[Z + 2][3] == 1 && folded == -2 && swapped == 1 << 24);

    __auto_type narrow = (char)Z;
    __auto_type read = in[0];
    __auto_type *_Nonnull start = values;
    __extension__ const __auto_type vector = (float2)Z;
    CHECK(sizeof narrow == 1 && ++read == 1 && start[1] == 6);
    TYPE(vector, float2);

    __typeof_unqual__(vector) changed = vector;
    __builtin_choose_expr(sizeof(int) == 4, changed.x, narrow) = 3;
    CHECK(changed.x == 3 && sizeof(__builtin_choose_expr(0, 1.0, narrow)) == 1);
    CHECK(__builtin_types_compatible_p(const int[], const int[2]) && !__builtin_types_compatible_p(int, uint));
    CHECK(_Generic(const int, int: 0, const int: 1) && _Generic(Z, const int: 0, default: 1));
    CHECK(__builtin_vectorelements(int3) == 3 && __builtin_bit_cast(int, Z + 1.0f) == 0x3f800000);

    union Bits { float number; int bits; };
    struct { int first, second; } pair = {second: Z + 2};
    CHECK(((union Bits)(Z + 1.0f)).bits == 0x3f800000 && pair.second == 2);
    CHECK(sizeof(__SIZE_TYPE__) == __SIZEOF_SIZE_T__ && (__UINT16_TYPE__)-1 == __UINT16_MAX__);
    CHECK(__INT_MAX__ == INT_MAX && __FLT_MANT_DIG__ == 24 && __CHAR_BIT__ * __SIZEOF_LONG__ == 64);

    // True is -1 where it is converted to a vector, but 1 as an operand or in a literal.
    bool flag = Z == 0;
    int2 assigned, initialized = flag;
    assigned = flag;
    float2 real = flag;
    CHECK(assigned.y == -1 && initialized.y == -1 && real.y == -1 && ((float2)flag).x == -1);
    CHECK(((int2)(flag)).y == 1 && (assigned + flag).y == 0);
}
