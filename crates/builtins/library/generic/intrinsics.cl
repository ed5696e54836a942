// Single IR operations for the library's own use. A public function that is one operation says so
// where it is declared.

@ T: *real; N: *all; OP: fabs sqrt floor ceil round_to_zero round_even
$V __ml_$OP($V x) = $OP;
$V __ml_fma($V x, $V y, $V z) = fma;

@ T: *real; N: *all; OP: fmin fmax copy_sign
$V __ml_$OP($V x, $V y) = $OP;

@ T: float; N: *all; OP: rsqrt_estimate recip_estimate
$V __ml_$OP($V x) = $OP;

// Unlike `?:`, this never branches.
@ T: *number; N: *all
$V __ml_choose(bool condition, $V if_true, $V if_false) = select;
