// Inverse trigonometric functions. Each is written once for radians and for half turns: a `unit`
// holds one radian, and then one right angle as the sum of two numbers.

@ T: float double; N: 1
$T3 __ml_radians_$T(void) { return ($T3)(1, __ml_half_pi_$T()); }
$T3 __ml_half_turns_$T(void) { return ($T3)(($T)M_1_PI, 0.5f, 0); }

// asin(a) up to 1/2, and acos(a) / 2 beyond.
$T __ml_arc($T a) {
    bool small = a <= 0.5f;
    $T square = small ? a * a : 0.5f - 0.5f * a, root = sqrt(square), t = small ? a : root;
    return mad(t * square, __ml_asin_poly(square), t);
}

$T __ml_asin($T x, $T3 unit) {
    $T a = fabs(x), arc = __ml_arc(a) * unit.x;
    return copysign(a <= 0.5f ? arc : unit.y - mad(arc, 2, -unit.z), x);
}

$T __ml_acos($T x, $T3 unit) {
    $T a = fabs(x), arc = copysign(__ml_arc(a) * unit.x, x);
    return a <= 0.5f ? unit.y - arc : (x < 0 ? 2 * unit.y : 0) + 2 * arc;
}

// The angle of a point in the first quadrant.
$T __ml_slope_angle($T rise, $T run, $T3 unit) {
    bool steep = rise > run;
    $T t = (steep ? run : rise) / (steep ? rise : run);
    $T low = steep ? unit.z : 0, arc = (t + mad(t * t * t, __ml_atan_poly(t * t), -low)) * unit.x;
    // So that a diagonal is exact, even at infinity.
    return rise == run ? unit.y / 2 : steep ? unit.y - arc : arc;
}

$T __ml_atan($T x, $T3 unit) { return copysign(__ml_slope_angle(fabs(x), ($T)1, unit), x); }

$T __ml_atan2($T y, $T x, $T3 unit) {
    $T arc = __ml_slope_angle(fabs(y), fabs((x == 0) & (y == 0) ? 1 : x), unit);
    return copysign(as_$I(x) < 0 ? 2 * unit.y - arc : arc, y);
}

@ T: float double; F: asin acos atan
$T $F($T x) { return __ml_$F(x, __ml_radians_$T()); }
$T ${F}pi($T x) { return __ml_$F(x, __ml_half_turns_$T()); }
$T atan2($T y, $T x) { return __ml_atan2(y, x, __ml_radians_$T()); }
$T atan2pi($T y, $T x) { return __ml_atan2(y, x, __ml_half_turns_$T()); }
