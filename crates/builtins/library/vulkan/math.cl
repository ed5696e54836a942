// Vulkan's own instructions, as accurate as each GPU makes them.

@ T: float double; N: 1; F: recip rsqrt
$T __ml_rough_$F($T x) = native.pure.$F;

@ T: float; N: 1; F: recip rsqrt sqrt exp2 log2 sin cos
float native_$F(float x) = native.pure.$F;

// Vulkan and OpenCL both allow 2 ulp.
float rsqrt(float x) = native.pure.rsqrt;

@ T: float; N: *vector; F: recip rsqrt sqrt exp2 log2
$V native_$F($V x) = lanes;

@ T: float; N: *all
$V native_divide($V x, $V y) { return x * native_recip(y); }
$V native_exp($V x) { return native_exp2(x * M_LOG2E_F); }
$V native_log($V x) { return native_log2(x) * M_LN2_F; }
$V native_powr($V x, $V y) { return native_exp2(y * native_log2(x)); }
