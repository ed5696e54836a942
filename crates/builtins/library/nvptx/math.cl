// The special function unit gives about 22 good bits in one instruction.

@ T: float; N: 1
// Within the 2 ulp that OpenCL allows, denormals included.
float rsqrt(float x) = rsqrt_estimate;

@ T: float; N: *all
$V native_rsqrt($V x) = rsqrt_estimate;
$V native_recip($V x) = recip_estimate;
$V native_divide($V x, $V y) { return x * native_recip(y); }
$V native_exp2($V x) = native.ex2.approx;
$V native_log2($V x) = native.lg2.approx.f;
$V native_sqrt($V x) = native.sqrt.approx.f;
$V native_exp($V x) { return native_exp2(x * M_LOG2E_F); }
$V native_log($V x) { return native_log2(x) * M_LN2_F; }
$V native_powr($V x, $V y) { return native_exp2(y * native_log2(x)); }

@ T: float; N: 1
float native_sin(float x) = native.sin.approx.f;
float native_cos(float x) = native.cos.approx.f;
