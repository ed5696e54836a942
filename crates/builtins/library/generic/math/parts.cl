// Taking floats apart and putting them together, and arithmetic that loses nothing.
//
// Exponents and other small integers stay in floats: vector units convert `long` slowly.

@ T: float double; N: 1
// Whether a magnitude is neither zero, infinite nor NaN.
bool __ml_is_regular($T a) { return (a > 0) & (a < INFINITY); }

// Bits that end in the small integer `n`, in two's complement.
$U __ml_low_bits($T n) { return as_$U(n + 0x1.8p${T.mantissa}f); }

// `x`, negated if the top bit of `sign` is set.
$T __ml_flip_sign($T x, $U sign) { return as_$T(as_$U(x) ^ (sign & as_$U(($T)-0.0f))); }

// 2^n, which must be a normal number.
$T __ml_power_of_two($T n) {
    return as_$T(as_$U(n + (($T)0x1.8p${T.mantissa}f + ${T.bias})) << ${T.mantissa});
}

// x * 2^n, for `n` of up to twice the exponent's range. If `x` is near 1 this rounds once.
$T __ml_scale($T x, $T n) {
    $U both = as_$U(n + (($T)0x1.8p${T.mantissa}f + 2 * ${T.bias})), first = both >> 1;
    return x * as_$T(first << ${T.mantissa}) * as_$T((both - first) << ${T.mantissa});
}

// (m, e) such that a regular `x` is m * 2^e, and least <= m < 2 * least. `least` is 1 at most.
$T2 __ml_split($T x, $T least) {
    bool denormal = x < ${T.min};
    $T big = 0x1p${T.mantissa}f;
    $U bits = as_$U(denormal ? x * big : x) + (as_$U(($T)1) - as_$U(least));
    $T m = as_$T((bits & ((($U)1 << ${T.mantissa}) - 1)) + as_$U(least));
    $T offset = denormal ? big + (${T.bias} + ${T.mantissa}) : big + ${T.bias};
    return ($T2)(m, as_$T(as_$U(big) | bits >> ${T.mantissa}) - offset);
}

// The upper half of the significand. The product of two such is exact.
$T __ml_upper_half($T x) { return as_$T(as_$U(x) & ($U)-1 << (${T.mantissa} / 2 + 1)); }

// What rounding took from x * y, barring underflow and a `y` next to the largest number.
$T __ml_product_error($T x, $T y) {
#if FMA: yes
    return fma(x, y, -(x * y));
#else
    // Dekker's product. One half is rounded, not cut, so that the low halves' product fits too.
    $T x_high = __ml_upper_half(x), x_low = x - x_high;
    $T y_high = __ml_upper_half(as_$T(as_$U(y) + (($U)1 << ${T.mantissa} / 2))), y_low = y - y_high;
    return x_high * y_high - x * y + x_high * y_low + x_low * y_high + x_low * y_low;
#endif
}

// z - x * y, rounded once, where the two nearly cancel.
$T __ml_residual($T z, $T x, $T y) {
#if FMA: yes
    return fma(-x, y, z);
#else
    return z - x * y - __ml_product_error(x, y);
#endif
}

// x + y, and what rounding took from it.
$T2 __ml_exact_sum($T x, $T y) {
    $T sum = x + y, y_part = sum - x;
    return ($T2)(sum, (x - (sum - y_part)) + (y - y_part));
}

// The same, where `x` is zero or the larger.
$T2 __ml_ordered_sum($T x, $T y) {
    $T sum = x + y;
    return ($T2)(sum, y - (sum - x));
}
