// Sine, cosine and tangent. An angle is reduced to (r, n): r radians, about pi/4 at most, past n
// right angles.

@ T: float double; N: 1
$T2 __ml_reduce_small_angle($T a) {
    $T n = rint(a * ($T)M_2_PI);
    return ($T2)(__ml_subtract_right_angles(a, n), n);
}

// The 64 bits of 2/pi that start `shift` bits into a word of the table.
ulong __ml_two_over_pi_window(int word, int shift) {
    return __ml_two_over_pi(word) << shift | __ml_two_over_pi(word + 1) >> 1 >> (63 - shift);
}

// Payne and Hanek's method: multiplies, in integers, by only those bits of 2/pi that add neither
// whole turns nor too little to matter.
$T2 __ml_reduce_huge_angle($T a) {
    ulong one = 1ul << ${T.mantissa}, m = as_$U(a) & (one - 1) | one;
    int first = (int)(as_$U(a) >> ${T.mantissa}) - ${T.bias} - ${T.mantissa} + 62;
    int word = first >> 6, shift = first & 63;
    ulong middle = __ml_two_over_pi_window(word + 1, shift), low = m * middle;
    ulong high = m * __ml_two_over_pi_window(word, shift) + mul_hi(m, middle);
#if T: double
    ulong further = mul_hi(m, __ml_two_over_pi_window(word + 2, shift));
    low += further;
    high += low < further;
#endif
    // The top two bits count right angles, and the rest are a signed fraction of one.
    int n = (int)((high + (1ul << 61)) >> 62);
    ulong negative = -(high >> 61 & 1);
    high = (high << 2 | low >> 62) ^ negative;
    low = low << 2 ^ negative;
    int zeros = (int)clz(high);
    ulong radians = mul_hi(high << zeros | low >> 1 >> (63 - zeros), __ml_quarter_pi_fraction());
    $T r = ($T)(long)(radians >> 1) * __ml_power_of_two(($T)(-62 - zeros));
    return ($T2)(__ml_flip_sign(r, ($U)negative) + (a - a), ($T)n);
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
