// The `native_` and `half_` functions. Programs that were tuned on GPUs count on about 21 good
// bits from `native_`, so these drop only the rare paths.

@ N: *all; T: float; P: native half; F: exp exp2 exp10 log log2 log10 sqrt
$V ${P}_$F($V x) { return $F(x); }
$V ${P}_recip($V x) { return 1 / x; }
$V ${P}_divide($V x, $V y) = fdiv;
$V ${P}_powr($V x, $V y) { return exp2(y * log2(x)); }

@ N: *all; T: float; F: sin cos tan
$V half_$F($V x) { return $F(x); }
$V half_rsqrt($V x) = rsqrt_estimate;

$V native_rsqrt($V x) {
    $V guess = __ml_rsqrt_estimate(x), error = mad(x * guess, -guess, ($V)1);
    $V refined = mad(guess * 0.5f, error, guess);
    return error > -1 ? refined : guess;
}

@ N: 1
// An angle too large to be reduced this way still gives a bounded result.
float2 __ml_reduce_rough_angle(float x) {
    float2 angle = __ml_reduce_small_angle(x);
    return (float2)(__ml_saturate(angle.x, 0.8125f), angle.y);
}

float native_sin(float x) { return __ml_sine(__ml_reduce_rough_angle(x), 0); }
float native_cos(float x) { return __ml_sine(__ml_reduce_rough_angle(x), 1); }
float native_tan(float x) { return __ml_tangent(__ml_reduce_rough_angle(x)); }

@ N: *vector; F: sin cos tan
float$N native_$F(float$N x) = lanes;
