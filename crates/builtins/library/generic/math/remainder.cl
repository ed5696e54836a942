// Exact remainders.

@ T: float double; N: 1
// The width of the largest quotient that `__ml_divide_once` takes.
int __ml_quotient_bits_$T(void) {
#if FMA: yes
    return ${T.mantissa} - 1;
#else
    return ${T.mantissa} / 2 - 1;
#endif
}

// The remainder and the whole quotient of two magnitudes, given a / b.
$T2 __ml_divide_once($T a, $T b, $T ratio) {
    // Scaled up, no step is a denormal, which a device might flush.
    bool is_tiny = b < as_$T(($U)(${T.mantissa} + 4) << ${T.mantissa});
    $T scale = is_tiny ? 0x2p${T.mantissa}f : 1, back = is_tiny ? 0x0.8p-${T.mantissa}f : 1;
    a *= scale, b *= scale;
    $T quotient = trunc(ratio);
#if FMA: yes
    $T rest = fma(-quotient, b, a);
#else
    $T rest = a - quotient * __ml_upper_half(b) - quotient * (b - __ml_upper_half(b));
#endif
    // The division may have rounded up to a whole number.
    bool over = rest < 0;
    return ($T2)((quotient == 0 ? a : over ? rest + b : rest) * back, over ? quotient - 1 : quotient);
}

// The same for any magnitudes, but only the quotient's last seven bits are right.
$T2 __ml_divide($T a, $T b) {
    int bits = __ml_quotient_bits_$T();
    a = (a < INFINITY) & (b > 0) ? a : NAN;
    $T ratio = a / b, limit = ($U)1 << bits;
    if (__builtin_expect(ratio >= limit, 0))
        do {
            $T step = ldexp(b, max(ilogb(a) - ilogb(b) - bits + 1, 7));
            a = __ml_divide_once(a, step, a / step).x;
            ratio = a / b;
        } while (ratio >= limit);
    return __ml_divide_once(a, b, ratio);
}

$T fmod($T x, $T y) { return copysign(__ml_divide(fabs(x), fabs(y)).x, x); }

$T remainder($T x, $T y) {
    int quotient;
    return remquo(x, y, &quotient);
}

@ T: float double; N: 1; S: *writable
$T remquo($T x, $T y, $S int *quotient) {
    $T b = fabs(y);
    $T2 down = __ml_divide(fabs(x), b);
    int count = (int)__ml_low_bits(down.y) & 127;
    bool up = (down.x > b - down.x) | (down.x == b - down.x) & count;
    count = down.x == down.x ? (count + up) & 127 : 0;
    *quotient = (x < 0) != (y < 0) ? -count : count;
    return __ml_flip_sign(up ? down.x - b : down.x, as_$U(x));
}
