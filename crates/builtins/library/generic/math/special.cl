// The error and gamma functions.

@ T: float double; N: 1
$T erf($T x) {
    $T a = fabs(x), limit = __ml_erf_limit_$T();
    $T small = mad(a, __ml_erf_poly(a * a), a);
    $T exponent = __ml_log2_erfc_poly(a > limit ? limit : a), n = rint(exponent);
    $T large = mad(__ml_exp2_poly(exponent - n), -__ml_power_of_two(n), 1);
    return copysign(a < 1 ? small : large, x);
}

// (1 + 2a) e^(a^2) erfc(a) stays between 1 and 1.3, and is smooth in a / (a + knee).
$T erfc($T x) {
    $T a = fabs(x), limit = __ml_erfc_limit_$T();
    a = a > limit ? limit : a;
    $T line = mad(a, 2, 1), shifted = a + __ml_erfc_knee_$T(), inverse = 1 / (line * shifted);
    $T w = a * line * inverse, factor = mad(w, __ml_erfc_poly(w), 1) * (shifted * inverse);
    $T2 reduced = __ml_exp_reduce(-(a * a));
    $T tail = __ml_scale(__ml_exp_poly(reduced.x - __ml_product_error(a, a)) * factor, reduced.y);
    return x < 0 ? 2 - tail : tail;
}

// Below 12, gamma(a) is gamma(2 + u), for |u| <= 1/2, times this product. Below 1.5 it is divided
// by a, and below 1/2 by 1 + a too. Whole numbers come out exact.
$T __ml_gamma_product($T a) {
    $T product = 1;
    __attribute__((opencl_unroll_hint))
    for (int i = 1; i <= 10; i++)
        product *= rint(a) >= i + 2 ? a - i : 1;
    return product;
}

$T __ml_log_gamma_near_two($T a) {
    $T u = a - rint(a);
    return u * __ml_log_gamma_poly(u);
}

// From 12 on, log(gamma(a)) is (a - 1/2) log(a) - a and this.
$T __ml_stirling($T a) {
    $T inverse = 1 / a;
    return mad(inverse, __ml_stirling_poly(inverse * inverse), __ml_log_root_two_pi_$T());
}

$T tgamma($T x) {
#if T: float
    $T limit = 44;
#else
    $T limit = 190;
#endif
    $T a = fabs(x);
    a = a > limit ? limit : a;
    bool small = a < 12;
    $T2 logarithm = __ml_log_pair(a), sum = __ml_ordered_sum((a - 0.5f) * logarithm.x, -a);
    $T tail = mad(a - 0.5f, logarithm.y, __ml_product_error(a - 0.5f, logarithm.x)) + sum.y;
    sum = __ml_ordered_sum(sum.x, __ml_stirling(a));
    $T near_two = __ml_log_gamma_near_two(a), product = __ml_gamma_product(a);
    $T2 reduced = __ml_exp_reduce(small ? near_two : sum.x);
    // gamma(a) is g * 2^n; below 1.5, a * gamma(a) is.
    $T g = __ml_exp_poly(reduced.x + (small ? 0 : tail + sum.y)) * (small ? product : 1);
    g /= a <= 0.5f ? 1 + a : 1;

    // gamma(-a) is pi / (sin(-pi a) a gamma(a)).
    $T sine = sinpi(x);
    bool negative = x < 0;
    $T divisor = negative ? sine * (a < 1.5f ? g : a * g) : a < 1.5f ? x : 1;
    $T result = __ml_scale((negative ? ($T)M_PI : g) / divisor, negative ? -reduced.y : reduced.y);
    return negative & (sine == 0) ? NAN : result;
}

$T lgamma($T x) {
    $T a = fabs(x), product = __ml_gamma_product(a);
    $T logarithm = log(a <= 0.5f ? a * (1 + a) : (a < 1.5f) | (a >= 12) ? a : product);
    $T small = __ml_log_gamma_near_two(a) + (a < 1.5f ? -logarithm : logarithm);
    $T large = mad(a - 0.5f, logarithm - 1, __ml_stirling(a) - 0.5f);
    $T positive = a < 12 ? small + 0 : large;

    $T sine = sinpi(a), reflected = -log(fabs(sine) * a * ($T)M_1_PI) - positive;
    // Nearer to zero, the sign makes no difference, and the reflection would underflow.
    bool negative = x < -0x1p-60f;
    return (a == INFINITY) | negative & (sine == 0) ? INFINITY : negative ? reflected : positive;
}

@ T: float double; N: 1; S: *writable
$T lgamma_r($T x, $S int *sign) {
    $T sine = sinpi(x);
    *sign = (x > 0) | (sine > 0) ? 1 : sine < 0 ? -1 : 0;
    return lgamma(x);
}
