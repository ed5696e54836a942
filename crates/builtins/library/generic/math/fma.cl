// Multiplying and adding, for targets with and without the instruction.

@ T: *real; N: *all
$V mad($V x, $V y, $V z)
#if T: half
    { return x * y + z; }
#elif FMA: yes
    = fma;
#else
    { return x * y + z; }
#endif

$V fma($V x, $V y, $V z)
#if T: half
    { return __ml_soft_fma(x, y, z); }
#elif FMA: yes
    = fma;
#else
    { return __ml_soft_fma(x, y, z); }
#endif

@ T: *real; N: *vector
$V __ml_soft_fma($V x, $V y, $V z) = lanes;

@ T: float double; N: 1
// x + y; if that is inexact, the neighbour whose last bit is set. Rounding it again, to two or
// more bits fewer, gives what rounding once would have.
$T __ml_odd_sum($T x, $T y) {
    $T2 sum = __ml_exact_sum(x, y);
    $U bits = as_$U(sum.x), toward_zero = bits - ((bits ^ as_$U(sum.y)) >> (${T.bits} - 1));
    return as_$T(fabs(sum.y) > 0 ? toward_zero | 1 : bits);
}

@ T: half float
$T __ml_soft_fma($T x, $T y, $T z) {
    return ($T)__ml_odd_sum((${T.wide})x * (${T.wide})y, (${T.wide})z);
}

// Boldo and Melquiond's emulation, on operands scaled so that nothing overflows or underflows.
double __ml_soft_fma(double x, double y, double z) {
    int x_exponent, y_exponent, z_exponent;
    double a = frexp(x, &x_exponent), b = frexp(y, &y_exponent), c = frexp(z, &z_exponent);
    int exponent = x_exponent + y_exponent, gap = z_exponent - exponent;
    double2 head = __ml_exact_sum(a * b, ldexp(c, clamp(gap, -120, 120)));
    double2 sum = __ml_exact_sum(head.x, __ml_odd_sum(head.y, __ml_product_error(a, b)));
    double result = ldexp(sum.x, exponent);

    // A denormal result has been rounded twice, which matters if the second was a false tie.
    double lost = sum.x - ldexp(result, -exponent), away = ldexp(sum.x + lost, exponent);
    bool false_tie = (fabs(lost) == ldexp(1.0, -1075 - exponent)) & (lost * sum.y > 0);
    result = false_tie ? away : result;

    bool regular_product = __ml_is_regular(fabs(x)) & __ml_is_regular(fabs(y));
    bool only_z = (gap > 120) | !(fabs(z) < INFINITY);
    return !regular_product ? x * y + z : z == 0 ? x * y : only_z ? z : result;
}
