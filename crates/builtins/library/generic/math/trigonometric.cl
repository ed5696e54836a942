// Sine, cosine and tangent. An angle is reduced to (r, n): r radians, about pi/4 at most, past n
// right angles.

@ T: float double; N: 1
$T2 __ml_reduce_small_angle($T a) {
    $T n = rint(a * ($T)M_2_PI);
    return ($T2)(__ml_subtract_right_angles(a, n), n);
}

// Multiplies by 2/pi a piece at a time. Each product is exactly two terms, whose whole turns are
// dropped as they come. This is slower than picking the right bits of 2/pi in integers, as Payne and
// Hanek do, but it is rare, and its vector code is a tenth of the size.
$T2 __ml_reduce_huge_angle($T a) {
    $T high = a - a, low = 0, n = 0, scaled = (a + high) * __ml_two_over_pi_unit_$T();
    $T negligible = 0x1p-${T.bits}f * ($T)0x1p-${T.bits}f;
    __attribute__((opencl_unroll_hint(1)))
    for (int i = 0; fabs(scaled * __ml_two_over_pi_$T(i >> 1)) > negligible; i++) {
        $T piece = __ml_two_over_pi_$T(i >> 1), error = __ml_product_error(scaled, piece);
        $T term = i & 1 ? error : scaled * piece;
        $T2 sum = __ml_exact_sum(high, mad(rint(0.25f * term), -4, term));
        $T whole = rint(sum.x);
        sum = __ml_exact_sum(sum.x - whole, sum.y + low);
        high = sum.x, low = sum.y, n += whole;
    }
    $T2 radians = __ml_half_pi_$T();
    low = mad(high, radians.y, mad(low, radians.x, __ml_product_error(high, radians.x)));
    return ($T2)(high * radians.x + low, n);
}

$T2 __ml_reduce_angle($T a) {
    $T2 angle = __ml_reduce_small_angle(a);
    if (__builtin_expect(a > __ml_small_angle_limit_$T(), 0))
        angle = __ml_reduce_huge_angle(a);
    return angle;
}

// The angle a * pi. All but the last step are exact.
$T2 __ml_reduce_half_turns($T a) {
    $T t = mad(rint(0.5f * a), -2, a), n = rint(2 * t);
    return ($T2)(mad(n, -0.5f, t) * ($T)M_PI, n);
}

$T __ml_small_sine($T r) { return mad(r * r * r, __ml_sin_poly(r * r), r); }

// The sine of an angle and so many more right angles.
$T __ml_sine($T2 angle, int further) {
    $T sine = __ml_small_sine(angle.x), cosine = __ml_cos_poly(angle.x * angle.x);
    $U n = __ml_low_bits(angle.y) + further;
    return __ml_flip_sign(n & 1 ? cosine : sine, n << (${T.bits} - 2));
}

$T __ml_tangent($T2 angle) {
    $T sine = __ml_small_sine(angle.x), cosine = __ml_cos_poly(angle.x * angle.x);
    bool odd = __ml_low_bits(angle.y) & 1;
    return (odd ? -cosine : sine) / (odd ? sine : cosine);
}

$T sin($T x) { return __ml_flip_sign(__ml_sine(__ml_reduce_angle(fabs(x)), 0), as_$U(x)); }
$T cos($T x) { return __ml_sine(__ml_reduce_angle(fabs(x)), 1); }
$T tan($T x) { return __ml_flip_sign(__ml_tangent(__ml_reduce_angle(fabs(x))), as_$U(x)); }

// Adding 0 turns -0 into the +0 that the specification asks for.
$T sinpi($T x) {
    return __ml_flip_sign(__ml_sine(__ml_reduce_half_turns(fabs(x)), 0) + 0, as_$U(x));
}
$T cospi($T x) { return __ml_sine(__ml_reduce_half_turns(fabs(x)), 1) + 0; }
$T tanpi($T x) { return sinpi(x) / cospi(x); }

@ T: float double; N: 1; S: *writable
$T sincos($T x, $S $T *cosine) {
    $T2 angle = __ml_reduce_angle(fabs(x));
    *cosine = __ml_sine(angle, 1);
    return __ml_flip_sign(__ml_sine(angle, 0), as_$U(x));
}
