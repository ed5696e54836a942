// The functions that are written for one `float` or `double`, on vectors and on `half`.

@ T: *real; N: *vector; S: *writable
    ; F: acos acosh acospi asin asinh asinpi atan atanh atanpi cbrt cos cosh cospi erf erfc exp exp2
         exp10 expm1 lgamma log log2 log10 log1p logb rsqrt sin sinh sinpi tan tanh tanpi tgamma
    ; G: atan2 atan2pi fmod hypot pow powr remainder
    ; H: ldexp pown rootn
    ; K: frexp lgamma_r
$V $F($V x) = lanes;
$V $G($V x, $V y) = lanes;
$V $H($V x, int$N n) = lanes;
$V $K($V x, $S int$N *second) = lanes;
$V sincos($V x, $S $V *cosine) = lanes;
$V remquo($V x, $V y, $S int$N *quotient) = lanes;
int$N ilogb($V x) = lanes;

half $F(half x) { return (half)$F((float)x); }
half $G(half x, half y) { return (half)$G((float)x, (float)y); }
half $H(half x, int n) { return (half)$H((float)x, n); }
half $K(half x, $S int *second) { return (half)$K((float)x, second); }
half remquo(half x, half y, $S int *quotient) { return (half)remquo((float)x, (float)y, quotient); }
int ilogb(half x) { return ilogb((float)x); }

half sincos(half x, $S half *cosine) {
    float wide_cosine, sine = sincos((float)x, &wide_cosine);
    *cosine = (half)wide_cosine;
    return (half)sine;
}
