// Math functions whose results are exact or correctly rounded, and the square and cube roots.
//
// Throughout this directory a fraction that `float` holds exactly has the suffix `f`, so that it
// serves `double` too. `x > high ? high : x` is written where a NaN must pass through.

@ T: *real; N: *all
$V fabs($V x) = fabs;
$V sqrt($V x) = sqrt;
$V floor($V x) = floor;
$V ceil($V x) = ceil;
$V trunc($V x) = round_to_zero;
$V rint($V x) = round_even;
$V fmin($V x, $V y) = fmin;
$V fmax($V x, $V y) = fmax;
$V copysign($V x, $V y) = copy_sign;

$V round($V x) {
    $T below_half = ($T)0.5f - ($T)0x1p-${T.mantissa}f / 4;
    return trunc(x + copysign(($V)below_half, x));
}

$V fdim($V x, $V y) { return x <= y ? ($V)0 : x - y; }

$V maxmag($V x, $V y) {
    $V a = fabs(x), b = fabs(y), tied = fmax(x, y);
    return a > b ? x : b > a ? y : tied;
}

$V minmag($V x, $V y) {
    $V a = fabs(x), b = fabs(y), tied = fmin(x, y);
    return a < b ? x : b < a ? y : tied;
}

$V nan($U code) { return as_$V(($U)(code | as_$U(($V)INFINITY) | ($U)1 << (${T.mantissa} - 1))); }

$V nextafter($V x, $V y) {
    $U step = (x < y) == (x > 0) ? ($U)1 : ($U)-1;
    $V moved = as_$V(($U)(as_$U(x) + step));
    $V least = copysign(as_$V(($U)1), y);
    return x == y ? y : (x != x) | (y != y) ? x + y : x == 0 ? least : moved;
}

@ T: *real; N: *all; S: *writable
$V modf($V x, $S $V *whole) {
    $V integer = trunc(x);
    *whole = integer;
    return copysign(x == integer ? ($V)0 : x - integer, x);
}

$V fract($V x, $S $V *whole) {
    $V integer = floor(x), rest = x - integer, zero = copysign(($V)0, x);
    $V below_one = 1 - ($T)0x1p-${T.mantissa}f / 2;
    *whole = integer;
    return (x == 0) | (fabs(x) == ($T)INFINITY) ? zero : rest > below_one ? below_one : rest;
}

@ T: float double; N: 1; S: *writable
$T frexp($T x, $S int *exponent) {
    $T2 parts = __ml_split(fabs(x), ($T)0.5f);
    $T fraction = copysign(parts.x, x);
    bool regular = __ml_is_regular(fabs(x));
    *exponent = regular ? (int)parts.y : 0;
    return regular ? fraction : x;
}

@ T: float double; N: 1
$T logb($T x) {
    $T a = fabs(x);
    return __ml_with_log_edges(a, __ml_split(a, ($T)1).y);
}

int ilogb($T x) {
    $T a = fabs(x);
    int exponent = (int)__ml_split(a, ($T)1).y;
    return a == 0 ? FP_ILOGB0 : a < INFINITY ? exponent : INT_MAX;
}

// The largest factor comes last, so that only it can round. A constant `n` leaves one product.
$T ldexp($T x, int n) {
    int last = clamp(n, 1 - ${T.bias}, ${T.bias});
    int middle = clamp(n - last, 1 - ${T.bias}, ${T.bias});
    int first = clamp(n - last - middle, 1 - ${T.bias}, ${T.bias});
    return x * as_$T(($U)(first + ${T.bias}) << ${T.mantissa})
             * as_$T(($U)(middle + ${T.bias}) << ${T.mantissa})
             * as_$T(($U)(last + ${T.bias}) << ${T.mantissa});
}

$T hypot($T x, $T y) {
    $T a = fabs(x), b = fabs(y);
    $T size = fmin(fmax(a > b ? a : b, ${T.min}), ${T.max} / 2);
    $U exponent = as_$U(size) & as_$U(($T)INFINITY);
    $T down = as_$T(2 * as_$U(($T)1) - exponent);
    $T length = sqrt(mad(a * down, a * down, (b * down) * (b * down))) * as_$T(exponent);
    return (a == INFINITY) | (b == INFINITY) ? INFINITY : length;
}

$T cbrt($T x) {
    $T2 parts = __ml_split(fabs(x), ($T)1);
    $T third = rint(parts.y * (($T)1 / 3)), rest = parts.y - 3 * third;
    $T cube_root_2 = ($T)1.2599210498948732;
    $T guess = __ml_cbrt_poly(parts.x) * (rest > 0 ? cube_root_2 : rest < 0 ? 1 / cube_root_2 : 1);
    $T cube = parts.x * __ml_power_of_two(rest);
    $T root = mad(cube / (guess * guess) - guess, ($T)1 / 3, guess) * __ml_power_of_two(third);
    return copysign(__ml_is_regular(fabs(x)) ? root : x, x);
}

// With error = 1 - x * guess^2, the root is guess / sqrt(1 - error), which is a short series.
$T rsqrt($T x) {
#if FMA: yes
    $T guess = __ml_rsqrt_estimate((float)x);
    #if T: float
        $T error = fma(x * guess, -guess, 1.0f), series = 0.375f;
        // Zero, infinity and a denormal that the estimate takes for zero make this NaN or infinite.
        bool usable = x * guess < INFINITY;
    #else
        $T error = fma(guess * guess, -x, 1.0);
        $T series = fma(error, fma(error, fma(error, 63.0 / 256, 35.0 / 128), 5.0 / 16), 0.375);
        bool usable = fabs(error) < 0x1p-10;
    #endif
    $T root = fma(guess * error, fma(error, series, ($T)0.5f), guess);
    if (__builtin_expect(!usable, 0))
        root = 1 / sqrt(x);
    return root;
#else
    return 1 / sqrt(x);
#endif
}
