//! The arithmetic of a lane against Rust's own, and against the definition at its edges.

use half::f16;
use manylane_ir::{BinaryOp, CastOp, Comparison, Type, UnaryOp, eval};
use strum::IntoEnumIterator;

/// The result for bytes, unless it is unspecified or not of integers.
fn on_bytes(op: BinaryOp, x: u8, y: u8) -> Option<u8> {
    use BinaryOp::*;
    let sx = x.cast_signed();
    let sy = y.cast_signed();
    let wide_signed = [sx, sy].map(i32::from);
    let wide = [x, y].map(u32::from);
    Some(match op {
        Add => x.wrapping_add(y),
        Sub => x.wrapping_sub(y),
        Mul => x.wrapping_mul(y),
        Sdiv => sx.checked_div(sy)? as u8,
        Udiv => x.checked_div(y)?,
        Srem => sx.checked_rem(sy)? as u8,
        Urem => x.checked_rem(y)?,
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Shl => x.wrapping_shl(y.into()),
        Lshr => x.wrapping_shr(y.into()),
        Ashr => sx.wrapping_shr(y.into()) as u8,
        RotateLeft => x.rotate_left(y.into()),
        Smin => sx.min(sy) as u8,
        Smax => sx.max(sy) as u8,
        Umin => x.min(y),
        Umax => x.max(y),
        SaddSat => sx.saturating_add(sy) as u8,
        UaddSat => x.saturating_add(y),
        SsubSat => sx.saturating_sub(sy) as u8,
        UsubSat => x.saturating_sub(y),
        SmulHigh => (wide_signed[0] * wide_signed[1]).div_euclid(256) as u8,
        UmulHigh => (wide[0] * wide[1] / 256) as u8,
        SavgDown => (wide_signed[0] + wide_signed[1]).div_euclid(2) as u8,
        UavgDown => x.midpoint(y),
        SavgUp => (wide_signed[0] + wide_signed[1] + 1).div_euclid(2) as u8,
        UavgUp => (wide[0] + wide[1]).div_ceil(2) as u8,
        SabsDiff => sx.abs_diff(sy),
        UabsDiff => x.abs_diff(y),
        Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax | CopySign => return None,
    })
}

#[test]
fn integer_operations_on_bytes() {
    for op in BinaryOp::iter().filter(|op| !op.is_float()) {
        let ys = || (0..10).chain(125..131).chain(250..=255);
        for (x, y) in (0..=255).flat_map(|x| ys().map(move |y| (x, y))) {
            let found = eval::binary(op, Type::I8, x.into(), y.into());
            assert_eq!(on_bytes(op, x, y).map_or(found & 0xff, u64::from), found, "{op} {x}, {y}");
            if let Some(identity) = eval::identity(op, Type::I8) {
                assert_eq!(eval::binary(op, Type::I8, identity, x.into()), x.into(), "{op}");
            }
        }
    }
}

#[test]
fn the_edges_of_64_bits() {
    let min = 1 << 63;
    let all = u64::MAX;
    for (op, x, y, expected) in [
        (BinaryOp::SmulHigh, min, min, 1 << 62),
        (BinaryOp::UmulHigh, all, all, all - 1),
        (BinaryOp::UavgUp, all, all, all),
        (BinaryOp::SabsDiff, min, min - 1, all),
        (BinaryOp::SaddSat, min, all, min),
        (BinaryOp::RotateLeft, min, 65, 1),
        (BinaryOp::RotateLeft, 5, 64, 5),
    ] {
        assert_eq!(eval::binary(op, Type::I64, x, y), expected, "{op}");
    }
    assert_eq!(eval::unary(UnaryOp::Abs, Type::I64, min), min);
    assert_eq!(eval::unary(UnaryOp::Clz, Type::I16, 0), 16);
    assert_eq!(eval::unary(UnaryOp::Ctz, Type::I16, 0), 16);
    assert_eq!(eval::cast(CastOp::Sext, Type::BOOL, Type::I16, 1), 0xffff);
    assert_eq!(eval::cast(CastOp::SatUnsigned, Type::I64, Type::I8, min), 255);
    assert_eq!(eval::cast(CastOp::SatSignedToUnsigned, Type::I64, Type::I8, min), 0);
}

#[test]
fn zeros_and_nans() {
    let bits = |x: f32| u64::from(x.to_bits());
    for op in [BinaryOp::Fmin, BinaryOp::Fmax] {
        for (x, y, expected) in
            [(f32::NAN, 2.0, 2.0), (2.0, f32::NAN, 2.0), (0.0, -0.0, 0.0), (-0.0, 0.0, -0.0)]
        {
            assert_eq!(eval::binary(op, Type::F32, bits(x), bits(y)), bits(expected), "{op}");
        }
    }
    let relations = [Comparison::Feq, Comparison::Fne, Comparison::Flt, Comparison::Fle];
    let with_nan = relations.map(|relation| eval::compare(relation, Type::F32, bits(f32::NAN), 0));
    assert_eq!(with_nan, [false, true, false, false]);
    assert_eq!(eval::unary(UnaryOp::RoundEven, Type::F32, bits(-0.5)), bits(-0.0));
}

#[test]
fn conversions_round_once() {
    // Each lies just above a tie, which a first rounding would land on.
    let above_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
    assert_eq!(eval::float_to_bits(Type::F16, above_tie), u64::from(f16::ONE.to_bits()) + 1);
    let long = (1 << 62) + (1 << 38) + 1;
    let float = eval::cast(CastOp::UnsignedToFloat, Type::I64, Type::F32, long);
    assert_eq!(float, u64::from(2f32.powi(62).to_bits()) + 1);

    let x = 1.0 + f32::EPSILON;
    let minus_square = -(1.0 + 2.0 * f32::EPSILON);
    let [x, z, exact] = [x, minus_square, f32::EPSILON.powi(2)].map(|x| u64::from(x.to_bits()));
    assert_eq!(eval::fma(Type::F32, x, x, z), exact);
}
