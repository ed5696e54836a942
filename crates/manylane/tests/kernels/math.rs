//! The math functions against `libm` in double precision, within the specification's bounds.
//!
//! `MANYLANE_SAMPLES=10000000` tries more arguments, and `--nocapture` shows the worst errors.

use std::f64::consts::PI;

use manylane::Pod;
use manylane_ir::{Type, eval};

use crate::harness::{buffer, check, run};

/// A float type, by the integer that holds its bits.
trait Real: Pod + Into<u64> + TryFrom<u64> {
    const NAME: &str;
    const TYPE: Type;
    /// The significand's bits, and the exponent of the least normal number.
    const FORMAT: (i32, i32);

    fn narrow(x: f64) -> Self {
        eval::float_to_bits(Self::TYPE, x).try_into().ok().unwrap()
    }

    fn widen(self) -> f64 {
        eval::float_from_bits(Self::TYPE, self.into())
    }
}

type Half = u16;
type Float = u32;
type Double = u64;

impl Real for Half {
    const NAME: &str = "half";
    const TYPE: Type = Type::F16;
    const FORMAT: (i32, i32) = (11, -14);
}

impl Real for Float {
    const NAME: &str = "float";
    const TYPE: Type = Type::F32;
    const FORMAT: (i32, i32) = (24, -126);
}

impl Real for Double {
    const NAME: &str = "double";
    const TYPE: Type = Type::F64;
    const FORMAT: (i32, i32) = (53, -1022);
}

/// An expression of `x`, `y` and `n`, which is `y` as an `int`; its bound in ULP; and its value.
/// It may write to `t` and `k`.
type Case = (&'static str, f64, fn(f64, f64) -> f64);

const EXACT: &[Case] =
    &[
        ("round(x)", 0.0, |x, _| x.round()),
        ("fdim(x, y)", 0.5, libm::fdim),
        ("maxmag(x, y) + 0", 0.0, |x, y| {
            0.0 + if x.abs() > y.abs() {
                x
            } else if y.abs() > x.abs() {
                y
            } else {
                x.max(y)
            }
        }),
        ("modf(x, &t)", 0.0, |x, _| libm::modf(x).0),
        ("(fract(x, &t), t)", 0.0, |x, _| x.floor()),
        ("frexp(x, &k)", 0.0, |x, _| libm::frexp(x).0),
        ("(frexp(x, &k), k)", 0.0, |x, _| libm::frexp(x).1.into()),
        ("logb(x)", 0.0, |x, _| {
            if x == 0.0 || !x.is_finite() { x.abs().ln() } else { libm::ilogb(x).into() }
        }),
        ("ldexp(x, n)", 0.0, |x, y| libm::ldexp(x, y as i32)),
        ("fmod(x, y)", 0.0, |x, y| x % y),
        ("remainder(x, y)", 0.0, libm::remainder),
        ("(remquo(x, y, &k), k)", 0.0, |x, y| (libm::remquo(x, y).1 % 128).into()),
    ];

const EXPONENTIAL: &[Case] = &[
    ("exp(x)", 3.0, |x, _| x.exp()),
    ("exp2(x)", 3.0, |x, _| x.exp2()),
    ("exp10(x)", 3.0, |x, _| 10_f64.powf(x)),
    ("expm1(x)", 3.0, |x, _| x.exp_m1()),
    ("sinh(x)", 4.0, |x, _| x.sinh()),
    ("cosh(x)", 4.0, |x, _| x.cosh()),
    ("tanh(x)", 5.0, |x, _| x.tanh()),
    ("log(x)", 3.0, |x, _| x.ln()),
    ("log2(x)", 3.0, |x, _| x.log2()),
    ("log10(x)", 3.0, |x, _| x.log10()),
    ("log1p(x)", 2.0, |x, _| x.ln_1p()),
    ("asinh(x)", 4.0, |x, _| libm::asinh(x)),
    ("acosh(x)", 4.0, |x, _| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    ("atanh(x)", 5.0, |x, _| libm::atanh(x)),
];

const POWERS: &[Case] = &[
    ("rsqrt(x)", 2.0, |x, _| 1.0 / x.sqrt()),
    ("cbrt(x)", 2.0, |x, _| x.cbrt()),
    ("hypot(x, y)", 4.0, f64::hypot),
    ("pow(x, y)", 16.0, f64::powf),
    ("pow(x, (T)(n & 15) / 2)", 16.0, |x, y| x.powf(f64::from(y as i32 & 15) / 2.0)),
    ("pown(x, n)", 16.0, |x, y| x.powf((y as i32).into())),
    ("powr(x, y)", 16.0, |x, y| if (y * x.ln()).is_nan() { f64::NAN } else { x.abs().powf(y) }),
    ("rootn(x, n)", 16.0, |x, y| root(x, y as i32)),
];

const TRIGONOMETRIC: &[Case] = &[
    ("sin(x)", 4.0, |x, _| x.sin()),
    ("(sincos(x, &t), t)", 4.0, |x, _| x.cos()),
    ("tan(x)", 5.0, |x, _| x.tan()),
    ("sinpi(x)", 4.0, |x, _| sin_pi(x)),
    ("cospi(x)", 4.0, |x, _| cos_pi(x)),
    ("tanpi(x)", 6.0, |x, _| sin_pi(x) / cos_pi(x)),
    ("asin(x)", 4.0, |x, _| x.asin()),
    ("acos(x)", 4.0, |x, _| x.acos()),
    ("atan(x)", 5.0, |x, _| x.atan()),
    ("atan2(x, y)", 6.0, f64::atan2),
    ("asinpi(x)", 5.0, |x, _| x.asin() / PI),
    ("acospi(x)", 5.0, |x, _| x.acos() / PI),
    ("atan2pi(x, y)", 6.0, |x, y| x.atan2(y) / PI),
];

const SPECIAL: &[Case] = &[
    ("erf(x)", 16.0, |x, _| libm::erf(x)),
    ("erfc(x)", 16.0, |x, _| libm::erfc(x)),
    ("tgamma(x)", 16.0, |x, _| libm::tgamma(x)),
    // The specification sets no bound. Next to the zeros below -2, ours is not relative.
    ("x < -1 ? 0 : lgamma(x)", 16.0, |x, _| if x < -1.0 { 0.0 } else { libm::lgamma(x) }),
    ("x < -20 ? lgamma(x) : 0", 16.0, |x, _| if x < -20.0 { libm::lgamma(x) } else { 0.0 }),
];

fn sin_pi(x: f64) -> f64 {
    let turn = x.abs() % 2.0;
    let nearest = [turn, 1.0 - turn, turn - 2.0][turn.round() as usize];
    ((nearest * PI).sin() + 0.0) * x.signum()
}

fn cos_pi(x: f64) -> f64 {
    sin_pi(0.5 - libm::remainder(x, 2.0).abs()) + 0.0
}

fn root(x: f64, n: i32) -> f64 {
    let size = x.abs();
    let power = 1.0 / f64::from(n);
    let n = f64::from(n);
    let rough = size.powf(power);
    let slip = (-power).mul_add(n, 1.0) * power * size.ln();
    let root = if (slip * rough).is_finite() { rough.mul_add(slip, rough) } else { rough };
    match n % 2.0 {
        0.0 if n == 0.0 || x < 0.0 => f64::NAN,
        0.0 => root,
        _ => root.copysign(x),
    }
}

/// Every pair of edge values, and then random ones of many kinds.
fn arguments<T: Real>() -> (Vec<T>, Vec<T>) {
    let (precision, least) = T::FORMAT;
    let tiny = libm::ldexp(1.0, least);
    let epsilon = libm::ldexp(1.0, 1 - precision);
    let largest = libm::ldexp(2.0 - epsilon, 1 - least);
    let sizes = [0.0, tiny * epsilon, tiny, epsilon, 0.5, 1.0 - epsilon / 2.0, 1.0, 1.0 + epsilon];
    let sizes = [
        &sizes[..],
        &[1.5, 2.0, 3.0, 12.0, 1.0 / epsilon + 1.0, 3e9, largest, f64::INFINITY, f64::NAN],
    ]
    .concat();
    let edges: Vec<_> = sizes.iter().flat_map(|&size| [size, -size]).collect();
    let mut pairs: Vec<_> =
        edges.iter().flat_map(|&x| edges.iter().map(move |&y| (x, y))).collect();

    let mut random = fastrand::Rng::with_seed(1);
    let mut sample = || {
        let unit = random.f64() * 2.0 - 1.0;
        match random.u8(..8) {
            0 | 1 => libm::ldexp(unit, random.i32(least - precision..3 - least)),
            2 => 1.0 + libm::ldexp(unit, random.i32(-precision..0)),
            3 => libm::ldexp(unit, random.i32(..).rem_euclid(precision)).round() * PI / 2.0,
            4 => unit * f64::from(least),
            _ => libm::ldexp(unit, random.i32(-1..6)),
        }
    };
    let count = std::env::var("MANYLANE_SAMPLES").map_or(20_000, |count| count.parse().unwrap());
    pairs.extend((0..count).map(|_| (sample(), sample())));
    pairs.into_iter().map(|(x, y)| (T::narrow(x), T::narrow(y))).unzip()
}

/// The error in units of the last place. A wrong NaN or sign of zero is an infinite one.
fn ulps<T: Real>(actual: f64, expected: f64) -> f64 {
    let (precision, least) = T::FORMAT;
    let rounded = T::narrow(expected).widen();
    if actual.is_nan() || expected.is_nan() || expected == 0.0 && actual == 0.0 {
        let same = actual.to_bits() == expected.to_bits() || actual.is_nan() && expected.is_nan();
        return if same { 0.0 } else { f64::INFINITY };
    }
    let unit = libm::ldexp(1.0, libm::ilogb(expected).clamp(least, 1 - least) + 1 - precision);
    let error = if actual.is_infinite() {
        libm::ldexp(actual.signum(), 2 - least) - expected
    } else {
        actual - expected
    };
    if actual == rounded { 0.0 } else { (error / unit).abs() }
}

fn apply<T: Real>(expression: &str, xs: &[T], ys: &[T]) -> Vec<T> {
    let source = format!(
        "typedef {} T;
         kernel void apply(global const T *xs, global const T *ys, global T *out) {{
             size_t i = get_global_id(0);
             T x = xs[i], y = ys[i], z = xs[i ^ 1], t;
             int n = convert_int_sat(y), k;
             out[i] = {expression};
         }}",
        T::NAME
    );
    run(&source, [xs.len()], &[&buffer(xs), &buffer(ys)], xs.len())
}

fn faults<T: Real>(cases: &[Case]) -> Vec<String> {
    let (xs, ys) = arguments::<T>();
    let fault = |&(expression, bound, reference): &Case| {
        let results = apply(expression, &xs, &ys);
        let errors = (0..xs.len()).map(|i| {
            let x = xs[i].widen();
            let y = ys[i].widen();
            let actual = results[i].widen();
            (ulps::<T>(actual, reference(x, y)), x, y, actual)
        });
        let (worst, x, y, actual) = errors.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let report = format!(
            "{} {expression}: {worst:.2} ULP; x = {x:e}, y = {y:e} gives {actual:e}",
            T::NAME
        );
        println!("{report}");
        // A reference for doubles has an error of its own.
        let slack = if T::NAME == "double" && bound > 1.0 { 1.0 } else { 0.0 };
        (worst > bound + slack || worst.is_nan()).then_some(report)
    };
    cases.iter().filter_map(fault).collect()
}

fn check_cases(cases: &[Case]) {
    let faults = [faults::<Float>(cases), faults::<Double>(cases)].concat();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn bounds_of_exact_functions() {
    check_cases(EXACT);
}

#[test]
fn bounds_of_exponentials_and_logarithms() {
    check_cases(EXPONENTIAL);
}

#[test]
fn bounds_of_powers() {
    check_cases(POWERS);
}

#[test]
fn bounds_of_trigonometric_functions() {
    check_cases(TRIGONOMETRIC);
}

#[test]
fn bounds_of_angles_nearest_to_a_right_angle() {
    // The cosines are from mpmath.
    fn check<T: Real>(x: f64, cosine: f64) {
        let xs = [T::narrow(x); 2];
        assert!(ulps::<T>(apply("cos(x)", &xs, &xs)[0].widen(), cosine) <= 2.0);
    }
    check::<Float>(libm::ldexp(16_367_173.0, 72), -1.614_769_798_247_621_1e-9);
    check::<Double>(libm::ldexp(6_381_956_970_095_103.0, 797), -4.687_165_924_254_628e-19);
}

#[test]
fn bounds_of_special_functions() {
    check_cases(SPECIAL);
}

#[test]
fn bounds_of_fma() {
    fn check<T: Real>(fused: fn(f64, f64, f64) -> f64) {
        let (xs, ys) = arguments::<T>();
        // The second cancels, which shows every bit of the product.
        for expression in ["fma(x, y, z)", "fma(x, y, -x * y)"] {
            for (i, actual) in apply(expression, &xs, &ys).into_iter().enumerate() {
                let x = xs[i].widen();
                let y = ys[i].widen();
                let z =
                    if expression.ends_with("z)") { xs[i ^ 1] } else { T::narrow(-x * y) }.widen();
                assert_eq!(
                    ulps::<T>(actual.widen(), fused(x, y, z)),
                    0.0,
                    "{} fma({x:e}, {y:e}, {z:e})",
                    T::NAME
                );
            }
        }
    }
    check::<Half>(f64::mul_add);
    check::<Float>(|x, y, z| (x as f32).mul_add(y as f32, z as f32).into());
    check::<Double>(f64::mul_add);
}

#[test]
fn half_precision() {
    let cases = [EXACT, &EXPONENTIAL[..1], &POWERS[3..6], &TRIGONOMETRIC[..2]].concat();
    let rounded: Vec<_> =
        cases.into_iter().map(|(text, bound, value)| (text, bound.min(1.0), value)).collect();
    assert_eq!(faults::<Half>(&rounded), [""; 0]);
}

#[test]
fn whole_results_are_exact() {
    for ty in ["float", "double"] {
        let source = format!(
            "kernel void wrong(global int *count) {{
                 {ty} x = get_global_id(0) + 1, power = 1, factorial = 1, ten = 1;
                 int wrong = cbrt(x * x * x) != x;
                 for (int n = 0; n <= 10; n++) {{
                     wrong += power < 0x1p24f && pow(x, n) != power;
                     wrong += x == 1 && (tgamma(x + n) != factorial || log10(ten) != n);
                     power *= x, factorial *= n + 1, ten *= 10;
                 }}
                 count[get_global_id(0)] = wrong + (cos(x - x) != 1) + (erfc(x - x) != 1);
             }}"
        );
        check(&source, &[0_i32; 100]);
    }
}

#[test]
fn vectors_and_second_results() {
    let source = "kernel void parts(global float *out) {
        int3 exponents;
        local float3 wholes;
        float3 x = (float3)(-2.5f, 8, 0.75f) + get_global_id(0);
        vstore3(frexp(x, &exponents), 0, out);
        vstore3(convert_float3(exponents), 1, out);
        vstore3(fract(x, &wholes), 2, out);
        vstore3(ldexp(wholes, 1), 3, out);
        vstore3((nextafter(x, 1) - x) * 0x1p24f, 4, out);
    }";
    let expected =
        [-0.625, 0.5, 0.75, 2.0, 4.0, 0.0, 0.5, 0.0, 0.75, -6.0, 16.0, 0.0, 4.0, -8.0, 1.0];
    assert_eq!(run::<f32>(source, [1], &[], expected.len()), expected);
}

#[test]
fn native_functions_have_twenty_good_bits() {
    type Reference = fn(f32) -> f32;
    let cases: [(&str, Reference); 4] = [
        ("native_sin(-x)", |x| -x.sin()),
        ("native_cos(x)", f32::cos),
        ("native_rsqrt(x)", |x| 1.0 / x.sqrt()),
        ("native_powr(x, 0.5f)", f32::sqrt),
    ];
    let xs: Vec<_> = (0..1000).map(|i| (i as f32 / 37.0).to_bits()).collect();
    for (expression, reference) in cases {
        for (&x, actual) in xs.iter().zip(apply(expression, &xs, &xs)) {
            let [x, actual] = [x, actual].map(f32::from_bits);
            let expected = reference(x);
            assert!(
                actual == expected || (actual / expected - 1.0).abs() < 1e-6,
                "{expression} at {x}"
            );
        }
    }
}

#[test]
fn normalizing_a_huge_vector_keeps_its_small_lanes() {
    let source = "kernel void unit(global float *out) {
        vstore2(normalize((float2)(0x1p70f, 0x1.002p-50f + get_global_id(0))), 0, out);
    }";
    let unit = run::<f32>(source, [1], &[], 2);
    assert!(
        (unit[0] - 1.0).abs() < 1e-6 && (unit[1] * 2_f32.powi(120) - 2049.0 / 2048.0).abs() < 1e-6,
        "{unit:?}"
    );
}
