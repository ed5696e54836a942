//! The arithmetic of one lane, shared by the interpreter and every constant folder.
//!
//! Lanes are raw bits in the form of [`Type::wrap`]. Where the IR leaves a result unspecified,
//! these functions choose one.

use half::f16;

use crate::{BinaryOp, CastOp, Comparison, Op, PackedOp, Scalar, Type, UnaryOp};

/// The exact value of a float lane.
pub fn float_from_bits(ty: Type, raw: u64) -> f64 {
    match ty.scalar {
        Scalar::F16 => f16::from_bits(raw as u16).to_f64(),
        Scalar::F32 => f32::from_bits(raw as u32).into(),
        _ => f64::from_bits(raw),
    }
}

/// Rounds once to a float lane.
pub fn float_to_bits(ty: Type, value: f64) -> u64 {
    match ty.scalar {
        Scalar::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
        Scalar::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// Narrows so that a second rounding, to fewer bits, gives what one rounding would have.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

fn sign_bit(ty: Type) -> u64 {
    1 << (ty.bits() - 1)
}

fn clamp_signed(ty: Type, value: i128) -> u64 {
    let limit = i128::from(sign_bit(ty));
    value.clamp(-limit, limit - 1) as u64
}

fn clamp_unsigned(ty: Type, value: i128) -> u64 {
    value.clamp(0, ty.wrap(u64::MAX).into()) as u64
}

pub fn unary(op: UnaryOp, ty: Type, x: u64) -> u64 {
    let float = |apply: fn(f64) -> f64| float_to_bits(ty, apply(float_from_bits(ty, x)));
    ty.wrap(match op {
        UnaryOp::Not => !x,
        UnaryOp::Abs => ty.signed(x).unsigned_abs(),
        UnaryOp::Clz => (x.leading_zeros() - (64 - ty.bits())).into(),
        UnaryOp::Ctz => x.trailing_zeros().min(ty.bits()).into(),
        UnaryOp::Popcount => x.count_ones().into(),
        UnaryOp::Fneg => x ^ sign_bit(ty),
        UnaryOp::Fabs => x & !sign_bit(ty),
        UnaryOp::Sqrt => float(f64::sqrt),
        UnaryOp::Floor => float(f64::floor),
        UnaryOp::Ceil => float(f64::ceil),
        UnaryOp::RoundToZero => float(f64::trunc),
        UnaryOp::RoundEven => float(f64::round_ties_even),
        UnaryOp::RsqrtEstimate => float(|x| x.sqrt().recip()),
        UnaryOp::RecipEstimate => float(f64::recip),
    })
}

pub fn binary(op: BinaryOp, ty: Type, x: u64, y: u64) -> u64 {
    use BinaryOp::*;
    let bits = ty.bits();
    let sx = i128::from(ty.signed(x));
    let sy = i128::from(ty.signed(y));
    let ux = i128::from(x);
    let uy = i128::from(y);
    let count = y as u32 % bits;
    let fx = float_from_bits(ty, x);
    let fy = float_from_bits(ty, y);
    ty.wrap(match op {
        Add => x.wrapping_add(y),
        Sub => x.wrapping_sub(y),
        Mul => x.wrapping_mul(y),
        Sdiv => sx.checked_div(sy).unwrap_or(0) as u64,
        Udiv => x.checked_div(y).unwrap_or(0),
        Srem => sx.checked_rem(sy).unwrap_or(sx) as u64,
        Urem => x.checked_rem(y).unwrap_or(x),
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Shl => x << count,
        Lshr => x >> count,
        Ashr => (sx >> count) as u64,
        RotateLeft => x << count | x >> ((bits - count) % bits),
        Smin => sx.min(sy) as u64,
        Smax => sx.max(sy) as u64,
        Umin => x.min(y),
        Umax => x.max(y),
        SaddSat => clamp_signed(ty, sx + sy),
        UaddSat => clamp_unsigned(ty, ux + uy),
        SsubSat => clamp_signed(ty, sx - sy),
        UsubSat => clamp_unsigned(ty, ux - uy),
        SmulHigh => ((sx * sy) >> bits) as u64,
        UmulHigh => ((u128::from(x) * u128::from(y)) >> bits) as u64,
        SavgDown => ((sx + sy) >> 1) as u64,
        UavgDown => ((ux + uy) >> 1) as u64,
        SavgUp => ((sx + sy + 1) >> 1) as u64,
        UavgUp => ((ux + uy + 1) >> 1) as u64,
        SabsDiff => sx.abs_diff(sy) as u64,
        UabsDiff => x.abs_diff(y),
        // A double has over twice the digits of the narrower types, so rounding twice is harmless.
        Fadd => float_to_bits(ty, fx + fy),
        Fsub => float_to_bits(ty, fx - fy),
        Fmul => float_to_bits(ty, fx * fy),
        Fdiv => float_to_bits(ty, fx / fy),
        Fmin if fy < fx || fx.is_nan() => y,
        Fmax if fy > fx || fx.is_nan() => y,
        Fmin | Fmax => x,
        CopySign => x & !sign_bit(ty) | y & sign_bit(ty),
    })
}

/// Compares two lanes of type `ty`.
pub fn compare(comparison: Comparison, ty: Type, x: u64, y: u64) -> bool {
    let fx = float_from_bits(ty, x);
    let fy = float_from_bits(ty, y);
    match comparison {
        Comparison::Eq => x == y,
        Comparison::Ne => x != y,
        Comparison::Slt => ty.signed(x) < ty.signed(y),
        Comparison::Sle => ty.signed(x) <= ty.signed(y),
        Comparison::Ult => x < y,
        Comparison::Ule => x <= y,
        Comparison::Feq => fx == fy,
        Comparison::Fne => fx != fy,
        Comparison::Flt => fx < fy,
        Comparison::Fle => fx <= fy,
    }
}

pub fn fma(ty: Type, x: u64, y: u64, z: u64) -> u64 {
    if ty.scalar == Scalar::F32 {
        let [x, y, z] = [x, y, z].map(|raw| f32::from_bits(raw as u32));
        return x.mul_add(y, z).to_bits().into();
    }
    let [x, y, z] = [x, y, z].map(|raw| float_from_bits(ty, raw));
    float_to_bits(ty, x.mul_add(y, z))
}

pub fn packed_sum(op: PackedOp, ty: Type, x: u64, y: u64, sum: u64) -> u64 {
    let element = if op == PackedOp::ShortDot { Type::I16 } else { Type::I8 };
    let term = |shift: u32| {
        let [ux, uy] = [x, y].map(|packed| element.wrap(packed >> shift) as i64);
        let [sx, sy] = [x, y].map(|packed| element.signed(packed >> shift));
        match op {
            PackedOp::AbsDiff => (ux - uy).abs(),
            PackedOp::SquaredDiff => (ux - uy).pow(2),
            PackedOp::UnsignedDot => ux * uy,
            PackedOp::SignedDot | PackedOp::ShortDot => sx * sy,
            PackedOp::MixedDot | PackedOp::SmallDot => ux * sy,
        }
    };
    let terms = (0..ty.bits()).step_by(element.bits() as usize).map(term);
    ty.wrap(sum.wrapping_add_signed(terms.sum()))
}

/// Converts one lane. A `Bitcast` that changes the number of lanes is the caller's to do.
pub fn cast(op: CastOp, from: Type, to: Type, x: u64) -> u64 {
    // Through a double, a 64-bit integer would be rounded twice.
    let int_to_float = |value: i128| match to.scalar {
        Scalar::F32 => (value as f32).to_bits().into(),
        _ => float_to_bits(to, value as f64),
    };
    to.wrap(match op {
        CastOp::Trunc | CastOp::Zext | CastOp::Bitcast => x,
        CastOp::PtrToInt | CastOp::IntToPtr | CastOp::Space => x,
        CastOp::Sext => from.signed(x) as u64,
        CastOp::SatSigned => clamp_signed(to, from.signed(x).into()),
        CastOp::SatUnsigned => clamp_unsigned(to, x.into()),
        CastOp::SatSignedToUnsigned => clamp_unsigned(to, from.signed(x).into()),
        CastOp::FloatResize => float_to_bits(to, float_from_bits(from, x)),
        CastOp::FloatToSigned => clamp_signed(to, float_from_bits(from, x) as i128),
        CastOp::FloatToUnsigned => clamp_unsigned(to, float_from_bits(from, x) as i128),
        CastOp::SignedToFloat => int_to_float(from.signed(x).into()),
        CastOp::UnsignedToFloat => int_to_float(x.into()),
    })
}

/// One lane of an arithmetic operation whose first operand has type `from`. There is none for
/// other operations, nor for an estimate, which only its device can make.
pub fn lane(op: &Op, from: Type, to: Type, args: &[u64]) -> Option<u64> {
    Some(match *op {
        Op::Unary(UnaryOp::RsqrtEstimate | UnaryOp::RecipEstimate) => return None,
        Op::Unary(op) => unary(op, to, args[0]),
        Op::Binary(op) => binary(op, to, args[0], args[1]),
        Op::Compare(relation) => compare(relation, from, args[0], args[1]).into(),
        Op::Fma => fma(to, args[0], args[1], args[2]),
        Op::PackedSum(op) => packed_sum(op, to, args[0], args[1], args[2]),
        Op::Select => args[if args[0] != 0 { 1 } else { 2 }],
        Op::Cast(op) => cast(op, from, to, args[0]),
        _ => return None,
    })
}

/// Reads `count` lanes of `width` bytes each, as they lie in memory. Missing bytes are zero.
pub fn read_lanes(bytes: &[u8], width: u32, count: u16) -> impl Iterator<Item = u64> {
    let lane = |lane: &[u8]| lane.iter().rfold(0, |raw, &byte| raw << 8 | u64::from(byte));
    bytes.chunks(width as usize).map(lane).chain(std::iter::repeat(0)).take(count.into())
}

/// The bytes of lanes that are `width` bytes each, as they lie in memory.
pub fn lane_bytes(lanes: impl IntoIterator<Item = u64>, width: u32) -> impl Iterator<Item = u8> {
    lanes.into_iter().flat_map(move |lane| lane.to_le_bytes().into_iter().take(width as usize))
}

/// The value that a reduction or scan by `op` starts from, if `op` can make one.
pub fn identity(op: BinaryOp, ty: Type) -> Option<u64> {
    use BinaryOp::*;
    Some(ty.wrap(match op {
        Add | Or | Xor | Umax | Fadd => 0,
        Mul => 1,
        And | Umin => u64::MAX,
        Smin => sign_bit(ty) - 1,
        Smax => sign_bit(ty),
        Fmul => float_to_bits(ty, 1.0),
        Fmin => float_to_bits(ty, f64::INFINITY),
        Fmax => float_to_bits(ty, f64::NEG_INFINITY),
        _ => return None,
    }))
}
