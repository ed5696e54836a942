//! Conversions, against exact arithmetic.

use super::holds;
use crate::harness::{buffer, run};

/// Integers near each power of two, where rounding and saturation change.
fn edges() -> Vec<i64> {
    let near = |bit: u32| [-3, -1, 0, 1, 129].map(|step| (1i64 << bit).wrapping_add(step));
    (0..64).flat_map(near).flat_map(|x| [x, x.wrapping_neg()]).collect()
}

const INTEGERS: [(&str, i128, i128); 8] = [
    ("char", i8::MIN as i128, i8::MAX as i128),
    ("uchar", 0, u8::MAX as i128),
    ("short", i16::MIN as i128, i16::MAX as i128),
    ("ushort", 0, u16::MAX as i128),
    ("int", i32::MIN as i128, i32::MAX as i128),
    ("uint", 0, u32::MAX as i128),
    ("long", i64::MIN as i128, i64::MAX as i128),
    ("ulong", 0, u64::MAX as i128),
];

/// Runs each of `expressions` on each input `x`, cast to `from`. The results are by input.
fn evaluate<T: manylane::Pod>(from: &str, to: &str, expressions: &[String]) -> Vec<T> {
    let inputs = edges();
    let count = expressions.len();
    let stores =
        expressions.iter().enumerate().map(|(k, e)| format!("out[{count} * i + {k}] = {e};"));
    let source = format!(
        "kernel void k(global long *in, global {to} *out) {{
            size_t i = get_global_id(0);
            {from} x = in[i];
            {}
        }}",
        stores.collect::<String>()
    );
    run(&source, [inputs.len()], &[&buffer(&inputs)], inputs.len() * count)
}

fn wrapped(x: i64, min: i128, max: i128) -> i128 {
    (i128::from(x) - min).rem_euclid(max - min + 1) + min
}

#[test]
fn saturation() {
    let floats: [(_, &dyn Fn(i64) -> i128); 2] =
        [("float", &|x| x as f32 as i128), ("double", &|x| x as f64 as i128)];
    let expressions = INTEGERS.map(|(to, ..)| format!("convert_{to}_sat(x)"));
    let check = |from: &str, value: &dyn Fn(i64) -> i128| {
        let clamped = |x| INTEGERS.map(|(_, min, max)| value(x).clamp(min, max) as i64);
        let expected: Vec<_> = edges().into_iter().flat_map(clamped).collect();
        assert_eq!(evaluate::<i64>(from, "long", &expressions), expected, "from {from}");
    };
    INTEGERS.iter().for_each(|&(from, min, max)| check(from, &|x| wrapped(x, min, max)));
    floats.iter().for_each(|(from, value)| check(from, value));
}

#[test]
fn integers_round_to_floats_in_each_direction() {
    let expressions = ["rtn", "rtp", "rtz"].map(|mode| format!("convert_float_{mode}(x)"));
    for (from, min, max) in &INTEGERS[4..] {
        let expected = edges().into_iter().flat_map(|x| {
            let exact = wrapped(x, *min, *max);
            let nearest = exact as f32;
            let down = if nearest as i128 > exact { nearest.next_down() } else { nearest };
            let up = if (nearest as i128) < exact { nearest.next_up() } else { nearest };
            [down, up, if exact < 0 { up } else { down }]
        });
        let expected: Vec<_> = expected.collect();
        assert_eq!(evaluate::<f32>(from, "float", &expressions), expected, "from {from}");
    }
}

#[test]
fn floats_at_the_edges() {
    holds(
        "convert_int_sat(NAN) == 0 && convert_uchar_sat_rte(NAN) == 0 && convert_long_sat(-INFINITY) == LONG_MIN
        same(convert_int4_rte((float4)(0.5f, 1.5f, -2.5f, 2.6f)), (int4)(0, 2, -2, 3))
        convert_int_rtn(-0.1) == -1 && convert_uchar_sat_rtp((half)254.5f) == 255
        convert_half_rtz(1e9f) == HALF_MAX && convert_half_rtp(-70000) == -HALF_MAX
        isinf(convert_half_rtp(65505)) && isnan(convert_half_rtz(NAN)) && isinf(convert_float_rtz(HUGE_VAL))
        same(convert_float2_rtp((double2)(1e-300, -1e-300)), (float2)(0x1p-149f, 0))
        convert_half(1 + 0x1p-11 + 0x1p-40) == 1 + 0x1p-10f",
    );
}
