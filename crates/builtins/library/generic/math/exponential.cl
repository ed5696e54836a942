// Exponentials and hyperbolic functions. Each takes out a power of two and is left with a short
// polynomial.

@ T: float double; N: 1
// The least power of two whose reciprocal rounds to zero, with some to spare.
$T __ml_exponent_limit_$T(void) { return ${T.bias} + ${T.mantissa} + 3; }

$T __ml_saturate($T x, $T limit) {
    x = x > limit ? limit : x;
    return x < -limit ? -limit : x;
}

// (r, n) such that e^x is e^r * 2^n, and |r| is about ln(2) / 2 at most.
$T2 __ml_exp_reduce($T x) {
    $T n = rint(x * ($T)M_LOG2E);
    $T2 ln2 = __ml_ln2_$T();
    return ($T2)(mad(n, -ln2.y, mad(n, -ln2.x, x)), n);
}

// e^x * 2^n, for a small whole `n`.
$T __ml_exp($T x, $T n) {
    $T2 reduced = __ml_exp_reduce(__ml_saturate(x, __ml_exponent_limit_$T() * ($T)M_LN2));
    return __ml_scale(__ml_exp_poly(reduced.x), reduced.y + n);
}

// Adding -0 changes nothing, so it costs nothing.
$T exp($T x) { return __ml_exp(x, ($T)-0.0f); }

$T exp2($T x) {
    x = __ml_saturate(x, __ml_exponent_limit_$T());
    $T n = rint(x);
    return __ml_scale(__ml_exp2_poly(x - n), n);
}

$T exp10($T x) {
    x = __ml_saturate(x, __ml_exponent_limit_$T() * ($T)(M_LN2 / M_LN10));
    $T n = rint(x * ($T)(M_LN10 / M_LN2));
    $T2 log10_2 = __ml_log10_2_$T();
    return __ml_scale(__ml_exp10_poly(mad(n, -log10_2.y, mad(n, -log10_2.x, x))), n);
}

$T expm1($T x) {
    $T high = (${T.bias} + 1.25f) * ($T)M_LN2, a = x > high ? high : x;
    $T2 reduced = __ml_exp_reduce(a < -40 ? -40 : a);
    $T r = reduced.x, small = mad(r * r, __ml_expm1_poly(r), r);
    // Halved, since 2^n may overflow where the result does not.
    $T scale = __ml_power_of_two(reduced.y - 1);
    $T result = 2 * mad(scale, small, scale - 0.5f);
    return fabs(x) < 0x1p-60f ? x : result;
}

$T cosh($T x) {
    $T rising = __ml_exp(fabs(x), ($T)-1);
    return rising + 0.25f / rising;
}

$T sinh($T x) {
    $T a = fabs(x), rising = __ml_exp(a, ($T)-1);
    $T small = mad(a * a * a, __ml_sinh_poly(a * a), a);
    return copysign(a < 1 ? small : rising - 0.25f / rising, x);
}

$T tanh($T x) {
    $T a = fabs(x);
    $T2 reduced = __ml_exp_reduce(2 * (a > 20 ? 20 : a));
    $T r = reduced.x, scale = __ml_power_of_two(reduced.y);
    $T grown = mad(scale, mad(r * r, __ml_expm1_poly(r), r), scale - 1);
    return copysign(grown / (grown + 2), x);
}
