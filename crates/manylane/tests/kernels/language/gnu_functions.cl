#define NEAR(x, y) (__builtin_fabs((x) - (y)) < 1e-5)

TEST {
    float one = Z + 1;
    CHECK(NEAR(__builtin_sinhf(one), 1.175201) && NEAR(__builtin_atan2(one, -1), 2.356194));
    CHECK(NEAR(__builtin_log1pf(one), 0.693147) && NEAR(__builtin_tgamma(one + 4), 24));
    CHECK(__builtin_lroundf(one * 2.5f) == 3 && __builtin_lrint(one * 2.5) == 2);
    CHECK(__builtin_nearbyintf(one * 3.5f) == 4 && __builtin_powi(one * 2, -2) == 0.25);
    CHECK(__builtin_scalbnf(one, 3) == 8 && __builtin_scalblnf(one, -(1L << 40)) == 0);
    int exponent;
    float whole;
    CHECK(__builtin_frexpf(one * 12, &exponent) == 0.75f && exponent == 4);
    CHECK(__builtin_modff(one * 2.5f, &whole) == 0.5f && whole == 2 && __builtin_ilogb(one * 9) == 3);
    TYPE(__builtin_sqrt(one), double);
    TYPE(__builtin_expect(Z, 0), long);

    float tiny = one * 0x1p-140f, signaling = as_float(as_int(__builtin_nansf("")) + Z);
    CHECK(as_uint(__builtin_nanf("0x15")) == 0x7fc00015 && as_uint(signaling) == 0x7fa00000);
    CHECK(__builtin_issignaling(signaling) && !__builtin_issignaling(one * NAN) && !__builtin_issignaling(one));
    CHECK(__builtin_signbit(one * -0.0) && __builtin_isinf_sign(one * -INFINITY) == -1);
    CHECK(__builtin_issubnormal(tiny) && !__builtin_isnormal(tiny) && __builtin_iszero(one - 1));
    CHECK(__builtin_fpclassify(1, 2, 3, 4, 5, tiny) == 4 && __builtin_fpclassify(1, 2, 3, 4, 5, one) == 3);
    CHECK(__builtin_isfpclass(-tiny, 16) && !__builtin_isfpclass(one, ~256 & 1023) && __builtin_isfpclass(signaling, 1));
    CHECK(__builtin_isgreater(2, one) && __builtin_isunordered(one, NAN));

    char2 bytes = (char2)(Z - 100, 3);
    SAME(__builtin_elementwise_abs(bytes), (char2)(100, 3));
    SAME(__builtin_elementwise_add_sat(bytes, bytes), (char2)(-128, 6));
    SAME(__builtin_elementwise_max((float2)(one, NAN), (float2)0), (float2)(1, 0));
    CHECK(__builtin_reduce_add((int8)(Z + 2)) == 16 && __builtin_reduce_mul((uchar3)(Z + 2, 16, 9)) == 32);
    CHECK(__builtin_reduce_min((int4)(4, 3, Z - 2, 1)) == -2 && __builtin_reduce_max((float3)(0, 0, one)) == 1);
    CHECK(__builtin_signbit(__builtin_elementwise_minimum(one * 0, -0.0f)) && __builtin_fmaximum_numf(one, NAN) == 1);
    CHECK(__builtin_isnan(__builtin_reduce_maximum((float3)(one, NAN, 2))) && __builtin_canonicalizef(one) == 1);
    SAME(__builtin_elementwise_fshl((uchar2)(Z + 1), (uchar2)0x80, (uchar2)(8, 2)), (uchar2)(1, 6));
    CHECK(__builtin_elementwise_fshr(Z + 1, -2, 33) == -1 && __builtin_elementwise_fshr(Z + 1, 5, 0) == 5);

    uint carry;
    CHECK(__builtin_addc(Z - 1, 0, 1, &carry) == 0 && carry == 1);
    CHECK(__builtin_subc(Z + 5, 4, 1, &carry) == 0 && carry == 0);
    CHECK(__builtin_parity(Z + 7) == 1 && __builtin_clrsb(Z - 2) == 30 && __builtin_clzs(Z + 1) == 15);
    CHECK(__builtin_clzg((uchar)(Z + 1)) == 7 && __builtin_ctzg((uint)Z, -5) == -5);
    int word;
    uchar byte;
    long wide;
    ulong bits;
    CHECK(!__builtin_add_overflow(Z + 1u, -2, &word) && word == -1);
    CHECK(__builtin_mul_overflow(Z + 100, 3, &byte) && byte == 44);
    CHECK(__builtin_sub_overflow(Z, 1u, &bits) && !__builtin_sub_overflow(Z, 1UL << 63, &wide));
    CHECK(__builtin_mul_overflow(Z + ULONG_MAX, ULONG_MAX, &wide) && wide == 1);
    CHECK(!__builtin_mul_overflow(Z + LONG_MIN, -1, &bits) && __builtin_add_overflow(bits, bits, &bits));
    CHECK(__builtin_unpredictable(Z + 3) == 3 && __builtin_assume_aligned(in, 4) == in);
}
