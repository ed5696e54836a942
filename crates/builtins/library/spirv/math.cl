// The driver that reads the SPIR-V has a math library tuned to its hardware, where ours would count
// on exact division and on denormals that it may lack.

@ T: *real; N: *all; A: *writable;
  F: acos acosh acospi asin asinh asinpi atan atanh atanpi cbrt cos cosh cospi erf erfc exp exp2
     exp10 expm1 lgamma log log2 log10 log1p logb rsqrt sin sinh sinpi tan tanh tanpi tgamma;
  G: atan2 atan2pi fmod hypot pow powr remainder; H: ldexp pown rootn; O: frexp lgamma_r
$V $F($V x) = native.$F;
$V $G($V x, $V y) = native.$G;
$V $H($V x, int$N n) = native.$H;
$V $O($V x, $A int$N *out) = native.$O;
$V mad($V x, $V y, $V z) = native.mad;
$V sincos($V x, $A $V *cosine) = native.sincos;
$V remquo($V x, $V y, $A int$N *quotient) = native.remquo;

@ T: float; N: *all; P: half native; F: cos exp exp2 exp10 log log2 log10 recip rsqrt sin sqrt tan;
  G: divide powr
$V ${P}_$F($V x) = native.${P}_$F;
$V ${P}_$G($V x, $V y) = native.${P}_$G;
