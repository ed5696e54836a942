// Correctly rounded operations, made of Vulkan's estimates and of integers. The back end calls these in
// place of the IR's. They hold whether or not the GPU keeps denormals.

@ T: float double; N: 1
$U __ml_magnitude_bits($T x) { return as_$U(x) << 1 >> 1; }
$U __ml_sign_bit($T x) { return as_$U(x) ^ __ml_magnitude_bits(x); }

// Whether `x` is neither zero, infinite nor NaN.
bool __ml_has_regular_bits($T x) { return __ml_magnitude_bits(x) - 1 < as_$U(($T)INFINITY) - 1; }

// `x`, or 1 with its sign if it is regular.
$T __ml_unless_regular($T x) { return __ml_has_regular_bits(x) ? copysign(($T)1, x) : x; }

int __ml_denormal_shift($T x) {
    return max((int)clz(__ml_magnitude_bits(x)) - (${T.bits} - 1 - ${T.mantissa}), 0);
}

// The significand of a regular number, with its leading 1, and the biased exponent that goes with it.
$U __ml_significand($T x) {
    $U one = ($U)1 << ${T.mantissa};
    return (as_$U(x) << __ml_denormal_shift(x) & (one - 1)) | one;
}

int __ml_biased_exponent($T x) {
    return max((int)(__ml_magnitude_bits(x) >> ${T.mantissa}), 1) - __ml_denormal_shift(x);
}

// `x >> count`, with the lowest bit set if any bit was lost.
$U __ml_shift_sticky($U x, int count) {
    count = min(count, ${T.bits} - 1);
    return x >> count | (x >> count << count != x);
}

// The number nearest to a significand that has two bits too many.
$T __ml_round_bits($U sign, int exponent, $U significand) {
    $U wide = __ml_shift_sticky(significand, max(1 - exponent, 0));
    $U bits = ($U)(clamp(exponent, 1, 2 * ${T.bias} + 1) - 1) << ${T.mantissa};
    return as_$T(min(bits + ((wide + 1 + (wide >> 2 & 1)) >> 2), as_$U(($T)INFINITY)) | sign);
}

// The estimate is near enough for its remainder to fit an integer, which then says how far off it is.
$T __ml_integer_divide($T x, $T y) {
    $U a = __ml_significand(x), b = __ml_significand(y);
    int exponent = __ml_biased_exponent(x) - __ml_biased_exponent(y) + ${T.bias} - (a < b);
    a = a < b ? 2 * a : a;
    $T recip = __ml_rough_recip(($T)b);
#if T: double
    recip += recip * (1 - ($T)b * recip);
    recip += recip * (1 - ($T)b * recip);
#endif
    $U scaled = a << (${T.mantissa} + 1), q = ($U)(($T)a * recip * 0x2p${T.mantissa}f);
    q += (int)floor(($T)($I)(scaled - q * b) * recip);
    q -= ($I)(scaled - q * b) < 0;
    q += scaled - q * b >= b;
    $T quotient = __ml_round_bits(
        __ml_sign_bit(x) ^ __ml_sign_bit(y), exponent, 2 * q | (scaled != q * b));
    $T special = __ml_unless_regular(x) * __ml_rough_recip(__ml_unless_regular(y));
    return __ml_choose(__ml_has_regular_bits(x) & __ml_has_regular_bits(y), quotient, special);
}

$T __ml_integer_sqrt($T x) {
    int exponent = __ml_biased_exponent(x) + ${T.bias};
    $U a = __ml_significand(x) << (exponent & 1);
    $T square = ($T)a * 0x1p-${T.mantissa}f, recip = __ml_rough_rsqrt(square);
#if T: double
    recip += recip * 0.5 * (1 - square * recip * recip);
    recip += recip * 0.5 * (1 - square * recip * recip);
#endif
    $U scaled = a << (${T.mantissa} + 2), q = ($U)(square * recip * 0x2p${T.mantissa}f);
    q += (int)floor(($T)($I)(scaled - q * q) * recip * 0x0.4p-${T.mantissa}f);
    q -= ($I)(scaled - q * q) < 0;
    q += scaled - q * q > 2 * q;
    $T root = __ml_round_bits(($U)0, exponent >> 1, 2 * q | (scaled != q * q));
    $T positive = __ml_choose(__ml_has_regular_bits(x), root, x);
    return __ml_choose(as_$U(x) > as_$U(($T)-0.0f), ($T)NAN, positive);
}

// The gap between a normal number and its nearer neighbour.
$T __ml_gap($T x) { return as_$T((as_$U(x) - 1) & as_$U(($T)INFINITY)) * 0x1p-${T.mantissa}f; }

// With `fma`, a refined estimate is nearly always right, and its remainder proves that it is.
$T __ml_exact_divide($T x, $T y) {
#if FMA: yes
    $T recip = __ml_rough_recip(y), q = x * recip;
    q = fma(fma(-y, q, x), recip, q);
    bool is_nearest = fabs(fma(-y, q, x)) < fabs(y) * (0.5f * __ml_gap(q));
    if (is_nearest & (fabs(x) > 0x1p-80f) & (fabs(q) > 0x1p-80f))
        return q;
#endif
    return __ml_integer_divide(x, y);
}

$T __ml_exact_sqrt($T x) {
#if FMA: yes
    $T recip = __ml_rough_rsqrt(x), root = x * recip;
    root = fma(fma(-root, root, x), 0.5f * recip, root);
    if ((fabs(fma(-root, root, x)) < root * __ml_gap(root)) & (x > 0x1p-80f))
        return root;
#endif
    return __ml_integer_sqrt(x);
}

ushort __ml_to_half_bits($T x) {
    $U magnitude = __ml_magnitude_bits(x);
    int exponent = (int)(magnitude >> ${T.mantissa}) - ${T.bias} + 15;
    $U one = ($U)1 << ${T.mantissa};
    uint wide = __ml_shift_sticky((magnitude & (one - 1)) | one, ${T.mantissa} - 12 + max(1 - exponent, 0));
    uint bits = min(((clamp(exponent, 1, 31) - 1) << 10) + ((wide + 1 + (wide >> 2 & 1)) >> 2), 0x7c00u);
    bits = magnitude > as_$U(($T)INFINITY) ? 0x7e00 : bits;
    return bits | __ml_sign_bit(x) >> (${T.bits} - 16);
}

@ T: float; N: 1
float __ml_from_half_bits(ushort x) {
    uint magnitude = x & 0x7fff, bias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
    uint bits = magnitude < 0x400 ? as_uint(magnitude * 0x1p-24f) : (magnitude << 13) + (bias << 23);
    return as_float(bits | (uint)(x & 0x8000) << 16);
}

// Many GPUs that lack `fma` lack `double` too. The leading bits of both terms are bit 60 or 61.
float __ml_soft_fma(float x, float y, float z) {
    int of_product = __ml_biased_exponent(x) + __ml_biased_exponent(y) - 127;
    int of_z = __ml_magnitude_bits(z) ? __ml_biased_exponent(z) : of_product;
    int exponent = max(of_product, of_z);
    ulong product = (ulong)__ml_significand(x) * __ml_significand(y) << 14;
    ulong addend = __ml_magnitude_bits(z) ? (ulong)__ml_significand(z) << 37 : 0;
    long a = __ml_shift_sticky(product, exponent - of_product);
    long b = __ml_shift_sticky(addend, exponent - of_z);
    long sum = (as_int(x) ^ as_int(y)) < 0 ? -a : a;
    sum += as_int(z) < 0 ? -b : b;
    int zeros = clz(abs(sum));
    uint significand = __ml_shift_sticky(abs(sum) << zeros, 38);
    float result = __ml_round_bits(sum < 0 ? 1u << 31 : 0, exponent + 3 - zeros, significand);
    result = __ml_choose(sum == 0, 0.0f, result);
    result = __ml_choose(__ml_magnitude_bits(z) >= as_uint(INFINITY), z, result);
    float special = __ml_unless_regular(x) * __ml_unless_regular(y);
    special = __ml_choose((special == 0) & __ml_has_regular_bits(z), z, special + z);
    return __ml_choose(__ml_has_regular_bits(x) & __ml_has_regular_bits(y), result, special);
}
