// Written by coefficients.py: change that, and run it again.

float __ml_erf_limit_float(void) { return 0x1p2f; }
float __ml_erfc_limit_float(void) { return 0x1.44p3f; }
float __ml_erfc_knee_float(void) { return 0x1p1f; }
float __ml_log_root_two_pi_float(void) { return 0x1.d67f1cp-1f; }
// Sums of two numbers. A logarithm's first part times any exponent is exact.
float2 __ml_ln2_float(void) { return (float2)(0x1.62e4p-1f, 0x1.7f7d1cp-20f); }
float2 __ml_log10_2_float(void) { return (float2)(0x1.3442p-2f, -0x1.95ec1p-19f); }
float2 __ml_half_pi_float(void) { return (float2)(0x1.921fb6p0f, -0x1.777a5cp-25f); }

float __ml_small_angle_limit_float(void) {
#if FMA: yes
    return 0x1p16f;
#else
    return 0x1p9f;
#endif
}

// a - n * pi/2, for an angle below that limit.
float __ml_subtract_right_angles(float a, float n) {
#if FMA: yes
    a = mad(n, -0x1.921fb6p0f, a);
    a = mad(n, 0x1.777a5cp-25f, a);
    a = mad(n, 0x1.ee59dap-50f, a);
#else
    a = mad(n, -0x1.922p0f, a);
    a = mad(n, 0x1.2afp-18f, a);
    a = mad(n, -0x1.0b48p-34f, a);
    a = mad(n, 0x1.ee59dap-50f, a);
#endif
    return a;
}

// Numbers whose sum is 2/pi, scaled so that none underflows, and what undoes that scale.
float __ml_two_over_pi_float(int index) {
    static constant float pieces[] = {
        0x1.45f306p99f,
        0x1.b9391p74f,
        0x1.529fc2p48f,
        0x1.d5f47ep22f,
        -0x1.65912p-3f,
        0x1.b6c52cp-29f,
        -0x1.9b0ef2p-54f,
        0x1.041fe6p-80f,
        0,
    };
    return pieces[index];
}

float __ml_two_over_pi_unit_float(void) { return 0x1p-100f; }

// e^x. Weighted error: 0.0618 * 2^-24.
float __ml_exp_poly(float x) {
    float p = 0x1.684fe4p-10f;
    p = mad(p, x, 0x1.123bfp-7f);
    p = mad(p, x, 0x1.555b9ap-5f);
    p = mad(p, x, 0x1.55548ep-3f);
    p = mad(p, x, 0x1.fffff8p-2f);
    p = mad(p, x, 0x1p0f);
    p = mad(p, x, 0x1p0f);
    return p;
}

// 2^x. Weighted error: 0.0601 * 2^-24.
float __ml_exp2_poly(float x) {
    float p = 0x1.3f906cp-13f;
    p = mad(p, x, 0x1.5f0a66p-10f);
    p = mad(p, x, 0x1.3b30bp-7f);
    p = mad(p, x, 0x1.c6af78p-5f);
    p = mad(p, x, 0x1.ebfbd8p-3f);
    p = mad(p, x, 0x1.62e43p-1f);
    p = mad(p, x, 0x1p0f);
    return p;
}

// 10^x. Weighted error: 0.0493 * 2^-24.
float __ml_exp10_poly(float x) {
    float p = 0x1.a48ccep-3f;
    p = mad(p, x, 0x1.156bcap-1f);
    p = mad(p, x, 0x1.2bdbe2p0f);
    p = mad(p, x, 0x1.046f9ap1f);
    p = mad(p, x, 0x1.535248p1f);
    p = mad(p, x, 0x1.26bb1cp1f);
    p = mad(p, x, 0x1p0f);
    return p;
}

// (e^x - 1 - x) / x^2. Weighted error: 0.237 * 2^-24.
float __ml_expm1_poly(float x) {
    float p = 0x1.6b635cp-10f;
    p = mad(p, x, 0x1.1228e8p-7f);
    p = mad(p, x, 0x1.555724p-5f);
    p = mad(p, x, 0x1.5554aep-3f);
    p = mad(p, x, 0x1.fffffep-2f);
    return p;
}

// (sinh(t) - t) / t^3, at x = t^2. Weighted error: 0.4 * 2^-24.
float __ml_sinh_poly(float x) {
    float p = 0x1.ab3fdp-13f;
    p = mad(p, x, 0x1.10f768p-7f);
    p = mad(p, x, 0x1.555598p-3f);
    return p;
}

// (log(1 + x) - x) / x^2. Weighted error: 0.569 * 2^-24.
float __ml_log_poly(float x) {
    float p = 0x1.5c710ep-4f;
    p = mad(p, x, -0x1.22c258p-3f);
    p = mad(p, x, 0x1.3231b2p-3f);
    p = mad(p, x, -0x1.53b8c8p-3f);
    p = mad(p, x, 0x1.98cb16p-3f);
    p = mad(p, x, -0x1.00028ap-2f);
    p = mad(p, x, 0x1.555702p-2f);
    p = mad(p, x, -0x1p-1f);
    return p;
}

// (2 atanh(s) - 2s) / s^3, at x = s^2. Weighted error: 0.000492 * 2^-24.
float __ml_atanh_pair_poly(float x) {
    float p = 0x1.ec1e42p-3f;
    p = mad(p, x, 0x1.23f1ap-2f);
    p = mad(p, x, 0x1.999bd4p-2f);
    p = mad(p, x, 0x1.555554p-1f);
    return p;
}

// cbrt(x), to half the precision. Weighted error: 1.38e+03 * 2^-24.
float __ml_cbrt_poly(float x) {
    x -= 0x1.8p0f;
    float p = 0x1.7513c2p-6f;
    p = mad(p, x, -0x1.e361a2p-5f);
    p = mad(p, x, 0x1.0453f4p-2f);
    p = mad(p, x, 0x1.25113p0f);
    return p;
}

// (sin(t) - t) / t^3, at x = t^2. Weighted error: 0.0819 * 2^-24.
float __ml_sin_poly(float x) {
    float p = -0x1.98e984p-13f;
    p = mad(p, x, 0x1.11061ep-7f);
    p = mad(p, x, -0x1.555542p-3f);
    return p;
}

// cos(t), at x = t^2. Weighted error: 0.00263 * 2^-24.
float __ml_cos_poly(float x) {
    float p = 0x1.99989cp-16f;
    p = mad(p, x, -0x1.6c0b04p-10f);
    p = mad(p, x, 0x1.555548p-5f);
    p = mad(p, x, -0x1p-1f);
    p = mad(p, x, 0x1p0f);
    return p;
}

// (asin(t) - t) / t^3, at x = t^2. Weighted error: 0.0841 * 2^-24.
float __ml_asin_poly(float x) {
    float p = 0x1.58f46p-5f;
    p = mad(p, x, 0x1.8caecep-6f);
    p = mad(p, x, 0x1.747212p-5f);
    p = mad(p, x, 0x1.330246p-4f);
    p = mad(p, x, 0x1.5555c8p-3f);
    return p;
}

// (atan(t) - t) / t^3, at x = t^2. Weighted error: 0.337 * 2^-24.
float __ml_atan_poly(float x) {
    float p = 0x1.747062p-9f;
    p = mad(p, x, -0x1.06f59p-6f);
    p = mad(p, x, 0x1.5dbd24p-5f);
    p = mad(p, x, -0x1.338896p-4f);
    p = mad(p, x, 0x1.b40856p-4f);
    p = mad(p, x, -0x1.22ef6ap-3f);
    p = mad(p, x, 0x1.99759cp-3f);
    p = mad(p, x, -0x1.5554cap-2f);
    return p;
}

// erf(t) / t - 1, at x = t^2. Weighted error: 0.688 * 2^-24.
float __ml_erf_poly(float x) {
    float p = -0x1.26e382p-11f;
    p = mad(p, x, 0x1.422988p-8f);
    p = mad(p, x, -0x1.b59cd2p-6f);
    p = mad(p, x, 0x1.ce08aap-4f);
    p = mad(p, x, -0x1.81267p-2f);
    p = mad(p, x, 0x1.06eba2p-3f);
    return p;
}

// log2(erfc(x)). Weighted error: 0.733 * 2^-24.
float __ml_log2_erfc_poly(float x) {
    x -= 0x1p0f;
    float p = -0x1.a5322cp-10f;
    p = mad(p, x, 0x1.a61938p-7f);
    p = mad(p, x, -0x1.e3dc32p-5f);
    p = mad(p, x, -0x1.37709p0f);
    p = mad(p, x, -0x1.e75292p1f);
    p = mad(p, x, -0x1.558ebp1f);
    return p;
}

// ((1 + 2a) e^(a^2) erfc(a) - 1) / x, at x = a / (a + knee). Weighted error: 0.278 * 2^-24.
float __ml_erfc_poly(float x) {
    float square = x * x, odd = -0x1.ac39eep-3f, even = 0x1.3f50b2p-1f;
    odd = mad(odd, square, -0x1.c666acp-2f);
    even = mad(even, square, -0x1.060f7cp-4f);
    odd = mad(odd, square, -0x1.d24d7ap-2f);
    even = mad(even, square, 0x1.182faep-1f);
    float p = mad(odd, x, even);
    p = mad(p, x, 0x1.ab8aa2p0f);
    p = mad(p, x, -0x1.a451b6p1f);
    p = mad(p, x, 0x1.be450ap0f);
    return p;
}

// log(gamma(2 + x)) / x. Weighted error: 0.636 * 2^-24.
float __ml_log_gamma_poly(float x) {
    float p = 0x1.416a9ap-11f;
    p = mad(p, x, -0x1.55df86p-10f);
    p = mad(p, x, 0x1.76dbeep-9f);
    p = mad(p, x, -0x1.e301a4p-8f);
    p = mad(p, x, 0x1.513fb2p-6f);
    p = mad(p, x, -0x1.13e08ap-4f);
    p = mad(p, x, 0x1.4a34c6p-2f);
    p = mad(p, x, 0x1.b0ee6p-2f);
    return p;
}

// The terms of Stirling's series in 1/a, times a, at x = 1/a^2. Weighted error: 0.00353 * 2^-24.
float __ml_stirling_poly(float x) {
    float p = -0x1.6b2dbp-9f;
    p = mad(p, x, 0x1.555552p-4f);
    return p;
}

double __ml_erf_limit_double(void) { return 0x1.8p2; }
double __ml_erfc_limit_double(void) { return 0x1.b4p4; }
double __ml_erfc_knee_double(void) { return 0x1p2; }
double __ml_log_root_two_pi_double(void) { return 0x1.d67f1c864beb5p-1; }
// Sums of two numbers. A logarithm's first part times any exponent is exact.
double2 __ml_ln2_double(void) { return (double2)(0x1.62e42fefa38p-1, 0x1.ef35793c7673p-45); }
double2 __ml_log10_2_double(void) { return (double2)(0x1.34413509f78p-2, 0x1.fef311f12b358p-46); }
double2 __ml_half_pi_double(void) { return (double2)(0x1.921fb54442d18p0, 0x1.1a62633145c07p-54); }
double2 __ml_two_thirds_double(void) { return (double2)(0x1.5555555555555p-1, 0x1.5555555555555p-55); }

double __ml_small_angle_limit_double(void) {
#if FMA: yes
    return 0x1p40f;
#else
    return 0x1p20f;
#endif
}

// a - n * pi/2, for an angle below that limit.
double __ml_subtract_right_angles(double a, double n) {
#if FMA: yes
    a = mad(n, -0x1.921fb54442d18p0, a);
    a = mad(n, -0x1.1a62633145c07p-54, a);
    a = mad(n, 0x1.f1976b7ed8fbcp-110, a);
#else
    a = mad(n, -0x1.921fb544p0, a);
    a = mad(n, -0x1.0b4611a6p-34, a);
    a = mad(n, -0x1.3198a2ep-69, a);
    a = mad(n, -0x1.b839a252049c1p-104, a);
#endif
    return a;
}

// Numbers whose sum is 2/pi, scaled so that none underflows, and what undoes that scale.
double __ml_two_over_pi_double(int index) {
    static constant double pieces[] = {
        0x1.45f306dc9c883p399,
        -0x1.6b01ec5417056p345,
        -0x1.6447e493ad4cep291,
        0x1.e21c820ff28b2p237,
        -0x1.508510ea79237p182,
        0x1.b8e909374b802p126,
        -0x1.b6d115f62e6dep72,
        -0x1.80f10a71a76b3p17,
        0x1.cfba208d7d4bbp-38,
        -0x1.2edec598e3f65p-94,
        -0x1.741037d8cdc54p-149,
        0x1.cc1a99cfa4e42p-203,
        0x1.7e2ef7e4a0ec8p-258,
        -0x1.da00087e99fcp-318,
        -0x1.0d0ee74a5f593p-372,
        0x1.f6d367ecf27cbp-428,
        0x1.36e9e8c7ecd3dp-485,
        -0x1.00ae9456c229cp-539,
        -0x1.41a0e84c2f8c6p-596,
        -0x1.0eb5ada2b2809p-653,
        -0x1.0277039517bd5p-707,
        0x1.98237e3db5d6p-767,
        0,
    };
    return pieces[index];
}

double __ml_two_over_pi_unit_double(void) { return 0x1p-400; }

// e^x. Weighted error: 0.041 * 2^-53.
double __ml_exp_poly(double x) {
    double square = x * x, odd = 0x1.adfa45d221166p-26, even = 0x1.28b0d4566b2bbp-22;
    odd = mad(odd, square, 0x1.71ded720eda62p-19);
    even = mad(even, square, 0x1.a01995e460d9dp-16);
    odd = mad(odd, square, 0x1.a01a014dbc99ep-13);
    even = mad(even, square, 0x1.6c16c185f760fp-10);
    odd = mad(odd, square, 0x1.111111112119bp-7);
    even = mad(even, square, 0x1.555555554fe4p-5);
    odd = mad(odd, square, 0x1.5555555555515p-3);
    even = mad(even, square, 0x1.000000000000cp-1);
    double p = mad(odd, x, even);
    p = mad(p, x, 0x1p0);
    p = mad(p, x, 0x1p0);
    return p;
}

// 2^x. Weighted error: 0.0499 * 2^-53.
double __ml_exp2_poly(double x) {
    double square = x * x, odd = 0x1.e9471c875b804p-32, even = 0x1.e61c1058a1947p-28;
    odd = mad(odd, square, 0x1.b5253f6036401p-24);
    even = mad(even, square, 0x1.62bfc71ea7788p-20);
    odd = mad(odd, square, 0x1.ffcbfc595bcf6p-17);
    even = mad(even, square, 0x1.4309130f139cbp-13);
    odd = mad(odd, square, 0x1.5d87fe78a111cp-10);
    even = mad(even, square, 0x1.3b2ab6fb9ffb3p-7);
    odd = mad(odd, square, 0x1.c6b08d704a122p-5);
    even = mad(even, square, 0x1.ebfbdff82c5a5p-3);
    double p = mad(odd, x, even);
    p = mad(p, x, 0x1.62e42fefa39efp-1);
    p = mad(p, x, 0x1p0);
    return p;
}

// 10^x. Weighted error: 0.0539 * 2^-53.
double __ml_exp10_poly(double x) {
    double square = x * x, odd = 0x1.f76a46ffdc811p-13, even = 0x1.2f75401701eefp-10;
    odd = mad(odd, square, 0x1.4899e041641fbp-8);
    even = mad(even, square, 0x1.41165da321517p-6);
    odd = mad(odd, square, 0x1.16e4deeb6fdfdp-4);
    even = mad(even, square, 0x1.a7ed70a259b8ap-3);
    odd = mad(odd, square, 0x1.1429ffd21f9bap-1);
    even = mad(even, square, 0x1.2bd7609fd4d72p0);
    odd = mad(odd, square, 0x1.0470591de2b48p1);
    even = mad(even, square, 0x1.53524c73cea78p1);
    double p = mad(odd, x, even);
    p = mad(p, x, 0x1.26bb1bbb55516p1);
    p = mad(p, x, 0x1p0);
    return p;
}

// (e^x - 1 - x) / x^2. Weighted error: 0.174 * 2^-53.
double __ml_expm1_poly(double x) {
    double square = x * x, odd = 0x1.ae7b03344ef6ap-26, even = 0x1.28a2c0e91cee8p-22;
    odd = mad(odd, square, 0x1.71de7e3f1bf17p-19);
    even = mad(even, square, 0x1.a019a677bf8e8p-16);
    odd = mad(odd, square, 0x1.a01a01798ab29p-13);
    even = mad(even, square, 0x1.6c16c17f39981p-10);
    odd = mad(odd, square, 0x1.1111111118213p-7);
    even = mad(even, square, 0x1.55555555520f4p-5);
    double p = mad(odd, x, even);
    p = mad(p, x, 0x1.555555555553dp-3);
    p = mad(p, x, 0x1.0000000000005p-1);
    return p;
}

// (sinh(t) - t) / t^3, at x = t^2. Weighted error: 0.00273 * 2^-53.
double __ml_sinh_poly(double x) {
    double p = 0x1.b52ea7510497dp-41;
    p = mad(p, x, 0x1.6118dfb2fe615p-33);
    p = mad(p, x, 0x1.ae646b4cd4e38p-26);
    p = mad(p, x, 0x1.71de3a4056daap-19);
    p = mad(p, x, 0x1.a01a01a0318d3p-13);
    p = mad(p, x, 0x1.111111111104p-7);
    p = mad(p, x, 0x1.5555555555556p-3);
    return p;
}

// (2 atanh(s) - 2s) / s^3, at x = s^2. Weighted error: 0.0115 * 2^-53.
double __ml_atanh_poly(double x) {
    double p = 0x1.2f0d5e2c92795p-3;
    p = mad(p, x, 0x1.39a0ddfa994c2p-3);
    p = mad(p, x, 0x1.7466486178ecdp-3);
    p = mad(p, x, 0x1.c71c51d50fa2ap-3);
    p = mad(p, x, 0x1.249249423c734p-2);
    p = mad(p, x, 0x1.999999997f72dp-2);
    p = mad(p, x, 0x1.5555555555594p-1);
    return p;
}

// (2 atanh(s) - 2s - 2s^3/3) / s^5, at x = s^2. Weighted error: 0.00011 * 2^-53.
double __ml_atanh_pair_poly(double x) {
    double p = 0x1.0e5ae1ecb6655p-3;
    p = mad(p, x, 0x1.0f7d1937f10a3p-3);
    p = mad(p, x, 0x1.3b1f0dbc23183p-3);
    p = mad(p, x, 0x1.745ce914f4f47p-3);
    p = mad(p, x, 0x1.c71c72300ad79p-3);
    p = mad(p, x, 0x1.2492492455aa1p-2);
    p = mad(p, x, 0x1.9999999999b46p-2);
    return p;
}

// cbrt(x), to half the precision. Weighted error: 5.48e+06 * 2^-53.
double __ml_cbrt_poly(double x) {
    x -= 0x1.8p0;
    double square = x * x, odd = 0x1.111e23b75eca4p-11, even = -0x1.cb4b03dc42e48p-11;
    odd = mad(odd, square, 0x1.44c651a991329p-10);
    even = mad(even, square, -0x1.30187e8fdc6p-9);
    odd = mad(odd, square, 0x1.2a69aaed41021p-8);
    even = mad(even, square, -0x1.31077839d58eap-7);
    odd = mad(odd, square, 0x1.57060096614bp-6);
    even = mad(even, square, -0x1.cf15e01cf163p-5);
    double p = mad(odd, x, even);
    p = mad(p, x, 0x1.047c704d31225p-2);
    p = mad(p, x, 0x1.250bfe1895c86p0);
    return p;
}

// (sin(t) - t) / t^3, at x = t^2. Weighted error: 0.0465 * 2^-53.
double __ml_sin_poly(double x) {
    double p = 0x1.5d68006b1952bp-33;
    p = mad(p, x, -0x1.ae5dd0ca8108p-26);
    p = mad(p, x, 0x1.71de34b6fbf28p-19);
    p = mad(p, x, -0x1.a01a019b30302p-13);
    p = mad(p, x, 0x1.111111110f145p-7);
    p = mad(p, x, -0x1.5555555555544p-3);
    return p;
}

// cos(t), at x = t^2. Weighted error: 0.000769 * 2^-53.
double __ml_cos_poly(double x) {
    double p = -0x1.8f76b704e1d9ep-37;
    p = mad(p, x, 0x1.1ee97e0b08d08p-29);
    p = mad(p, x, -0x1.27e4f764f6632p-22);
    p = mad(p, x, 0x1.a01a019bc7a92p-16);
    p = mad(p, x, -0x1.6c16c16c147d4p-10);
    p = mad(p, x, 0x1.5555555555547p-5);
    p = mad(p, x, -0x1p-1);
    p = mad(p, x, 0x1p0);
    return p;
}

// (asin(t) - t) / t^3, at x = t^2. Weighted error: 0.14 * 2^-53.
double __ml_asin_poly(double x) {
    double square = x * x, odd = 0x1.04975b2137fa3p-5, even = -0x1.075a90079030dp-6;
    odd = mad(odd, square, 0x1.3e5cdb40af60fp-6);
    even = mad(even, square, 0x1.ae2946e15bc09p-8);
    odd = mad(odd, square, 0x1.8e7ce740fc94ep-7);
    even = mad(even, square, 0x1.c70876a6feda2p-7);
    odd = mad(odd, square, 0x1.1c6b575742861p-6);
    even = mad(even, square, 0x1.6e89fd4d337c6p-6);
    odd = mad(odd, square, 0x1.f1c72bdb3836fp-6);
    even = mad(even, square, 0x1.6db6db438bf1dp-5);
    double p = mad(odd, x, even);
    p = mad(p, x, 0x1.333333336d0c6p-4);
    p = mad(p, x, 0x1.5555555555399p-3);
    return p;
}

// (atan(t) - t) / t^3, at x = t^2. Weighted error: 0.31 * 2^-53.
double __ml_atan_poly(double x) {
    double square = x * x, odd = -0x1.4a2bb05843febp-16, even = 0x1.c824eb3657937p-13;
    odd = mad(odd, square, -0x1.2aced437a67e3p-10);
    even = mad(even, square, 0x1.f0e78059cda5ep-9);
    odd = mad(odd, square, -0x1.291161f6fd573p-7);
    even = mad(even, square, 0x1.1397e6863be52p-6);
    odd = mad(odd, square, -0x1.a499fbade7921p-6);
    even = mad(even, square, 0x1.16206c65d806dp-5);
    odd = mad(odd, square, -0x1.4eb75e17df564p-5);
    even = mad(even, square, 0x1.7ea4ed9c4deffp-5);
    odd = mad(odd, square, -0x1.ad1d3c54bf2d9p-5);
    even = mad(even, square, 0x1.e17286e0dc9d3p-5);
    odd = mad(odd, square, -0x1.1108135f59fabp-4);
    even = mad(even, square, 0x1.3b129f8d3ac9fp-4);
    odd = mad(odd, square, -0x1.745d00489bd71p-4);
    even = mad(even, square, 0x1.c71c707e39cbdp-4);
    double p = mad(odd, x, even);
    p = mad(p, x, -0x1.2492491f00d45p-3);
    p = mad(p, x, 0x1.9999999980c54p-3);
    p = mad(p, x, -0x1.555555555541ap-2);
    return p;
}

// erf(t) / t - 1, at x = t^2. Weighted error: 0.121 * 2^-53.
double __ml_erf_poly(double x) {
    double square = x * x, odd = -0x1.aadfed8c5cab7p-31, even = 0x1.d6d1129df1c7dp-27;
    odd = mad(odd, square, -0x1.5bfb9f8386962p-23);
    even = mad(even, square, 0x1.b97dc7cd14904p-20);
    odd = mad(odd, square, -0x1.f4ca130bd4b37p-17);
    even = mad(even, square, 0x1.f9a2b66c1a28p-14);
    odd = mad(odd, square, -0x1.c02db00a4932ep-11);
    even = mad(even, square, 0x1.565bccf79918cp-8);
    odd = mad(odd, square, -0x1.b82ce311eba5fp-6);
    even = mad(even, square, 0x1.ce2f21a04082ep-4);
    double p = mad(odd, x, even);
    p = mad(p, x, -0x1.812746b0379b1p-2);
    p = mad(p, x, 0x1.06eba8214db68p-3);
    return p;
}

// log2(erfc(x)). Weighted error: 0.669 * 2^-53.
double __ml_log2_erfc_poly(double x) {
    x -= 0x1p0;
    double square = x * x, odd = 0x1.a575a07087468p-36, even = -0x1.133f9694c4a8bp-31;
    odd = mad(odd, square, 0x1.2fb13c36a1403p-28);
    even = mad(even, square, -0x1.45ab27cfc1a35p-26);
    odd = mad(odd, square, 0x1.10cc7d4d63b4p-27);
    even = mad(even, square, 0x1.d4ec5c102a8aep-22);
    odd = mad(odd, square, -0x1.b69996dba1fc4p-19);
    even = mad(even, square, 0x1.da9984a6525c5p-17);
    odd = mad(odd, square, -0x1.4a553e4678b71p-15);
    even = mad(even, square, 0x1.3eda4894a4f0ap-15);
    odd = mad(odd, square, 0x1.66fa7b81d10a6p-12);
    even = mad(even, square, -0x1.7603a00449ab7p-9);
    odd = mad(odd, square, 0x1.da5761ba2ce26p-7);
    even = mad(even, square, -0x1.eb31367789afcp-5);
    double p = mad(odd, x, even);
    p = mad(p, x, -0x1.37627e9b634a8p0);
    p = mad(p, x, -0x1.e75328fe78b3fp1);
    p = mad(p, x, -0x1.558eada6637f4p1);
    return p;
}

// ((1 + 2a) e^(a^2) erfc(a) - 1) / x, at x = a / (a + knee). Weighted error: 0.45 * 2^-53.
double __ml_erfc_poly(double x) {
    x -= 0x1p-1;
    double square = x * x, odd = -0x1.248ed57c74f9dp-6, even = 0x1.81d8fe9feb573p-14;
    odd = mad(odd, square, 0x1.b3cec6f47cd2cp-5);
    even = mad(even, square, -0x1.84fbb66d2878ep-7);
    odd = mad(odd, square, -0x1.9fc4a14c23ef1p-4);
    even = mad(even, square, 0x1.23d9bba8f5bfep-4);
    odd = mad(odd, square, 0x1.36211f96ca93fp-3);
    even = mad(even, square, -0x1.0a00f01fd5113p-2);
    odd = mad(odd, square, -0x1.1eb7462c25acdp-4);
    even = mad(even, square, 0x1.4dce4fa481172p-1);
    odd = mad(odd, square, -0x1.77d694e62c464p-1);
    even = mad(even, square, -0x1.a2bef1715a9eap-2);
    odd = mad(odd, square, 0x1.63f260f2bb3c2p1);
    even = mad(even, square, -0x1.625ed08eea201p2);
    odd = mad(odd, square, 0x1.e1a9564116738p2);
    even = mad(even, square, -0x1.00428c8ffd976p3);
    odd = mad(odd, square, 0x1.c0398cb6f7efap2);
    even = mad(even, square, -0x1.47938f4c72c4cp2);
    double p = mad(odd, x, even);
    p = mad(p, x, 0x1.8d4ecb405c502p1);
    p = mad(p, x, -0x1.7d8f1c452474cp0);
    p = mad(p, x, 0x1.dd2c8b74febf8p-2);
    return p;
}

// log(gamma(2 + x)) / x. Weighted error: 0.918 * 2^-53.
double __ml_log_gamma_poly(double x) {
    double square = x * x, odd = -0x1.46bd4b716bf82p-21, even = 0x1.46609ff14b116p-20;
    odd = mad(odd, square, -0x1.05539f1a3934dp-19);
    even = mad(even, square, 0x1.1d94764d52a1ap-18);
    odd = mad(odd, square, -0x1.3dab2da283af5p-17);
    even = mad(even, square, 0x1.58877d10276f7p-16);
    odd = mad(odd, square, -0x1.78d40cdaef803p-15);
    even = mad(even, square, 0x1.a1239e8b3ff2ep-14);
    odd = mad(odd, square, -0x1.d3fd8ebf246bap-13);
    even = mad(even, square, 0x1.0b36b95ea03dbp-11);
    odd = mad(odd, square, -0x1.38ac5bb588efap-10);
    even = mad(even, square, 0x1.7add6e948a51bp-9);
    odd = mad(odd, square, -0x1.e404fc225f41cp-8);
    even = mad(even, square, 0x1.51322ac7e6b4ap-6);
    double p = mad(odd, x, even);
    p = mad(p, x, -0x1.13e001a5573f9p-4);
    p = mad(p, x, 0x1.4a34cc4a60f93p-2);
    p = mad(p, x, 0x1.b0ee6072093cep-2);
    return p;
}

// The terms of Stirling's series in 1/a, times a, at x = 1/a^2. Weighted error: 0.0212 * 2^-53.
double __ml_stirling_poly(double x) {
    double p = 0x1.a6e132fbd7558p-11;
    p = mad(p, x, -0x1.37f32b6074057p-11);
    p = mad(p, x, 0x1.a019e8a7ccafbp-11);
    p = mad(p, x, -0x1.6c16c16a1de4ep-9);
    p = mad(p, x, 0x1.555555555553fp-4);
    return p;
}
