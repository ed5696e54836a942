// Logarithms and inverse hyperbolic functions. The argument is split as (1 + f) * 2^e, with 1 + f
// between sqrt(1/2) and sqrt(2).

@ T: float double; N: 1
// (f, e)
$T2 __ml_log_reduce($T x) {
    $T2 parts = __ml_split(x, ($T)M_SQRT1_2);
    return ($T2)(parts.x - 1, parts.y);
}

// log(1 + f) - f
$T __ml_log_tail($T f) {
#if T: float
    return f * f * __ml_log_poly(f);
#else
    // At this precision a division is cheaper than the terms that it saves.
    $T s = f / (2 + f);
    return s * mad(s * s, __ml_atanh_poly(s * s), -f);
#endif
}

// `result`, unless `x` is not a positive finite number.
$T __ml_with_log_edges($T x, $T result) {
    $T edge = x == 0 ? -INFINITY : NAN;
    result = x < INFINITY ? result : x;
    return x > 0 ? result : edge;
}

$T log($T x) {
    $T2 parts = __ml_log_reduce(x);
    return __ml_with_log_edges(x, mad(parts.y, ($T)M_LN2, parts.x + __ml_log_tail(parts.x)));
}

$T log2($T x) {
    $T2 parts = __ml_log_reduce(x);
    $T fraction = mad(parts.x, ($T)M_LOG2E, __ml_log_tail(parts.x) * ($T)M_LOG2E);
    return __ml_with_log_edges(x, parts.y + fraction);
}

// With care enough that a power of ten gives a whole number.
$T log10($T x) {
    $T2 parts = __ml_log_reduce(x), log10_2 = __ml_log10_2_$T();
    $T small = mad(__ml_log_tail(parts.x), ($T)M_LOG10E, parts.y * log10_2.y);
    return __ml_with_log_edges(x, mad(parts.y, log10_2.x, mad(parts.x, ($T)M_LOG10E, small)));
}

$T log1p($T x) {
    $T sum = 1 + x, lost = (x - (sum - 1)) / sum;
    $T2 parts = __ml_log_reduce(sum), ln2 = __ml_ln2_$T();
    $T small = __ml_log_tail(parts.x) + mad(parts.y, ln2.y, lost);
    $T result = __ml_with_log_edges(sum, mad(parts.y, ln2.x, parts.x + small));
    return x == 0 ? x : result;
}

// log(x) as the sum of two numbers, with enough further bits to be multiplied by an exponent.
// It is 2 atanh(s), where s = f / (2 + f).
$T2 __ml_log_pair($T x) {
    $T2 parts = __ml_log_reduce(x), ln2 = __ml_ln2_$T();
    $T f = parts.x, inverse = 1 / (2 + f), s = f * inverse, square = s * s, cube = square * s;
    $T s_low = __ml_residual(f - 2 * s, s, f) * inverse;
    $T2 sum = __ml_ordered_sum(parts.y * ln2.x, 2 * s);
    $T low = mad(parts.y, ln2.y, mad(2 * s_low, 1 + square, sum.y));
#if T: float
    low = mad(cube, __ml_atanh_pair_poly(square), low);
#else
    // Exponents are eight times as large here, so the cubic term needs further bits too.
    $T2 two_thirds = __ml_two_thirds_$T();
    $T cube_low = mad(__ml_product_error(s, s), s, __ml_product_error(square, s));
    low += mad(cube_low, two_thirds.x, __ml_product_error(cube, two_thirds.x));
    low = mad(cube, mad(square, __ml_atanh_pair_poly(square), two_thirds.y), low);
    sum = __ml_ordered_sum(sum.x, cube * two_thirds.x);
    low += sum.y;
#endif
    sum = __ml_ordered_sum(sum.x, low);
    return ($T2)(__ml_with_log_edges(x, sum.x), sum.y);
}

$T asinh($T x) {
    $T a = fabs(x), near = a + a * a / (1 + sqrt(mad(a, a, 1)));
    bool huge = a > 0x1p56f;
    return copysign(log1p(huge ? a : near) + (huge ? ($T)M_LN2 : 0), x);
}

$T acosh($T x) {
    $T t = x - 1, near = t + sqrt(mad(t, t, 2 * t));
    bool huge = x > 0x1p56f;
    return log1p(huge ? x : x < 1 ? NAN : near) + (huge ? ($T)M_LN2 : 0);
}

$T atanh($T x) {
    $T a = fabs(x);
    return copysign(0.5f * log1p(2 * a / (1 - a)), x);
}
