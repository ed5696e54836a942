// Inverse trigonometric functions. Each is written once for radians and for half turns: a `unit`
// holds one radian and one right angle.

@ T: float double; N: 1
$T2 __ml_radians_$T(void) { return ($T2)(1, ($T)M_PI_2); }
$T2 __ml_half_turns_$T(void) { return ($T2)(($T)M_1_PI, 0.5f); }

// asin(a) up to 1/2, and acos(a) / 2 beyond.
$T __ml_arc($T a) {
    bool small = a <= 0.5f;
    $T square = small ? a * a : 0.5f - 0.5f * a, root = sqrt(square), t = small ? a : root;
    return mad(t * square, __ml_asin_poly(square), t);
}

$T __ml_asin($T x, $T2 unit) {
    $T a = fabs(x), arc = __ml_arc(a) * unit.x;
    return copysign(a <= 0.5f ? arc : unit.y - 2 * arc, x);
}

$T __ml_acos($T x, $T2 unit) {
    $T a = fabs(x), arc = copysign(__ml_arc(a) * unit.x, x);
    return a <= 0.5f ? unit.y - arc : (x < 0 ? 2 * unit.y : 0) + 2 * arc;
}

// The angle of a point in the first quadrant.
$T __ml_slope_angle($T rise, $T run, $T2 unit) {
    bool steep = rise > run;
    $T t = (steep ? run : rise) / (steep ? rise : run);
    $T arc = mad(t * t * t, __ml_atan_poly(t * t), t) * unit.x;
    // So that a diagonal is exact, even at infinity.
    return rise == run ? unit.y / 2 : steep ? unit.y - arc : arc;
}

$T __ml_atan($T x, $T2 unit) { return copysign(__ml_slope_angle(fabs(x), ($T)1, unit), x); }

$T __ml_atan2($T y, $T x, $T2 unit) {
    $T arc = __ml_slope_angle(fabs(y), fabs((x == 0) & (y == 0) ? 1 : x), unit);
    return copysign(as_$I(x) < 0 ? 2 * unit.y - arc : arc, y);
}

@ T: float double; F: asin acos atan
$T $F($T x) { return __ml_$F(x, __ml_radians_$T()); }
$T ${F}pi($T x) { return __ml_$F(x, __ml_half_turns_$T()); }
$T atan2($T y, $T x) { return __ml_atan2(y, x, __ml_radians_$T()); }
$T atan2pi($T y, $T x) { return __ml_atan2(y, x, __ml_half_turns_$T()); }
