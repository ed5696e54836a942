// Common functions.

@ T: *real; N: *all
$V clamp($V x, $V low, $V high) { return __ml_fmin(__ml_fmax(x, low), high); }
$V degrees($V radians) { return radians * ($T)57.29577951308232087680; }
$V radians($V degrees) { return degrees * ($T)0.01745329251994329577; }
$V step($V edge, $V x) { return x < edge ? ($V)0 : ($V)1; }

// NaN is undefined here, which lets a CPU use one instruction where `fmax` takes three.
$V max($V x, $V y) { return x < y ? y : x; }
$V min($V x, $V y) { return y < x ? y : x; }

$V mix($V x, $V y, $V a) { return mad(y - x, a, x); }

$V sign($V x) {
    $V unit = __ml_fabs(x) > ($T)0 ? ($V)1 : ($V)0;
    return x == x ? __ml_copy_sign(unit, x) : ($V)0;
}

$V smoothstep($V edge0, $V edge1, $V x) {
#if T: half
    return convert_$V(
        smoothstep(convert_float$N(edge0), convert_float$N(edge1), convert_float$N(x)));
#else
    $V t = clamp((x - edge0) / (edge1 - edge0), ($V)0, ($V)1);
    return t * t * mad(t, ($V)-2, ($V)3);
#endif
}

@ T: *real; N: *vector; F: min max
$V $F($V x, $T y) { return $F(x, ($V)y); }
$V clamp($V x, $T low, $T high) { return clamp(x, ($V)low, ($V)high); }
$V mix($V x, $V y, $T a) { return mix(x, y, ($V)a); }
$V step($T edge, $V x) { return step(($V)edge, x); }
$V smoothstep($T edge0, $T edge1, $V x) { return smoothstep(($V)edge0, ($V)edge1, x); }
