// Geometric functions.

@ T: float double; N: 1 2 3 4
$T dot($V a, $V b) {
#if N: 1
    return a * b;
#elif N: 2
    return mad(a.y, b.y, a.x * b.x);
#elif N: 3
    return mad(a.z, b.z, mad(a.y, b.y, a.x * b.x));
#else
    return mad(a.w, b.w, mad(a.z, b.z, mad(a.y, b.y, a.x * b.x)));
#endif
}

$T distance($V a, $V b) { return length(a - b); }

// `S.value` is a power of two that brings any vector whose squares overflow or underflow to one
// whose squares do not. `S` is the least sum of squares that has lost no accuracy.
@ T: float; N: 1; S: 0x1p-100f=0x1p90f
bool __ml_squares_are_safe($T sum) { return (sum >= $S) & (sum <= ${T.max}); }
$T __ml_rescue_scale($T sum) { return sum < 1 ? ${S.value} : 1 / ${S.value}; }

@ T: double; N: 1; S: 0x1p-900=0x1p600
bool __ml_squares_are_safe($T sum) { return (sum >= $S) & (sum <= ${T.max}); }
$T __ml_rescue_scale($T sum) { return sum < 1 ? ${S.value} : 1 / ${S.value}; }

@ T: float double
$T length($T p) = fabs;
$T normalize($T p) { return __ml_fabs(p) > 0 ? __ml_copy_sign(($T)1, p) : p; }

@ T: float double; N: 2 3 4
$T length($V p) {
    $T sum = dot(p, p);
#if RELAXED: no
    if (__builtin_expect(!__ml_squares_are_safe(sum), 0)) {
        $T scale = __ml_rescue_scale(sum);
        return __ml_sqrt(dot(p * scale, p * scale)) / scale;
    }
#endif
    return __ml_sqrt(sum);
}

$V normalize($V p) {
    $T sum = dot(p, p);
    if (__builtin_expect(!__ml_squares_are_safe(sum), 0)) {
        $T scale = __ml_rescue_scale(sum);
        if (isinf(dot(p * scale, p * scale)))
            p = __ml_copy_sign(isinf(p) ? ($V)1 / scale : ($V)0, p);
        sum = dot(p * scale, p * scale);
        // Scaled down all at once, a small lane would underflow although its result does not.
        $T step = __ml_sqrt(scale);
        return sum == 0 ? p : p * step * rsqrt(sum) * step;
    }
    return p * rsqrt(sum);
}

@ T: float double; N: 3 4
$V cross($V a, $V b) {
    ${T}3 product = a.yzx * b.zxy - a.zxy * b.yzx;
#if N: 3
    return product;
#else
    return ($V)(product, ($T)0);
#endif
}

// A float holds any product of halves exactly.
@ N: 1 2 3 4; M: 3 4; F: dot distance
half $F(half$N a, half$N b) { return $F(convert_float$N(a), convert_float$N(b)); }
half length(half$N p) { return length(convert_float$N(p)); }
half$N normalize(half$N p) { return convert_half$N(normalize(convert_float$N(p))); }
half$M cross(half$M a, half$M b) {
    return convert_half$M(cross(convert_float$M(a), convert_float$M(b)));
}

@ T: float; N: 1 2 3 4
$T fast_length($V p) { return __ml_sqrt(dot(p, p)); }
$T fast_distance($V a, $V b) { return fast_length(a - b); }
$V fast_normalize($V p) {
    $T sum = dot(p, p);
    return p * (sum < FLT_MIN ? 1.0f : __ml_rsqrt_estimate(sum));
}
