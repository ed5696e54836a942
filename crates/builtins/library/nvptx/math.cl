// The special function unit gives about 22 good bits in one instruction.

@ T: float; N: 1
// Within the 2 ulp that OpenCL allows, denormals included.
float rsqrt(float x) = native.pure.nvvm.rsqrt.approx.f;
float exp2(float x) = native.pure.nvvm.ex2.approx;
float __ml_normal_exp2(float x) = native.pure.nvvm.ex2.approx.ftz;

// 2^n * 2^r, for the nearest whole `n` that gives a normal number. Adding `shifter` leaves the
// exponent of 2^n in the low bits.
float exp(float x) {
    float shifter = 0x1.8p23f + 127, low = (float)(M_LOG2E - M_LOG2E_F);
    float shifted = fmin(fmax(fma(x, M_LOG2E_F, shifter), shifter - 126), shifter + 127);
    float r = fma(x, low, fma(x, M_LOG2E_F, shifter - shifted));
    return __ml_normal_exp2(r) * as_float(as_uint(shifted) << 23);
}

@ T: float; N: *all
$V native_rsqrt($V x) = rsqrt_estimate;
$V native_recip($V x) = recip_estimate;
$V native_divide($V x, $V y) { return x * native_recip(y); }
$V native_exp2($V x) = native.pure.nvvm.ex2.approx;
$V native_log2($V x) = native.pure.nvvm.lg2.approx.f;
$V native_sqrt($V x) = native.pure.nvvm.sqrt.approx.f;
$V native_exp($V x) { return native_exp2(x * M_LOG2E_F); }
$V native_log($V x) { return native_log2(x) * M_LN2_F; }
$V native_powr($V x, $V y) { return native_exp2(y * native_log2(x)); }

@ T: float; N: 1
float native_sin(float x) = native.pure.nvvm.sin.approx.f;
float native_cos(float x) = native.pure.nvvm.cos.approx.f;
