//! The primitive operations, and what each one computes.

use manylane_ir::{BinaryOp, CastOp, Comparison, UnaryOp, eval};

use crate::Type;

/// An operation whose result depends on its operands alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Const(u64),
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(Comparison),
    /// C's conversion. Never to a boolean, and from a float only to 32 bits or more.
    Cast,
    /// To a narrower integer, clamping. Never from unsigned to signed.
    Narrow,
    Reinterpret,
    Select,
    /// Euclidean for integers, with 0 for a zero divisor. A float is divided by a constant by
    /// multiplying with its reciprocal.
    Div,
    /// The remainder of an integer `Div`, with 0 for a zero divisor.
    Mod,
    /// `x * y + z`, rounded once where the target can.
    MulAdd,
    /// Its operand, which is expected to be true, or to be the one that a `select` picks.
    Likely,
    Math(Math),
    /// In terms alone: a product of two `int32`s that is known not to overflow.
    Product,
    /// In terms alone: its operand, which each call checks is small enough to be an index.
    Index,
    /// In terms alone: its first operand, and the graph's report with this number.
    Report(u32),
}

/// A function of the built-in library, under its OpenCL name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Math {
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Atan2,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Exp,
    Log,
    Pow,
    Erf,
}

impl Math {
    pub fn arity(self) -> usize {
        if matches!(self, Math::Atan2 | Math::Pow) { 2 } else { 1 }
    }
}

impl Op {
    pub fn add(ty: Type) -> Op {
        Op::Binary(if ty.is_float() { BinaryOp::Fadd } else { BinaryOp::Add })
    }

    pub fn sub(ty: Type) -> Op {
        Op::Binary(if ty.is_float() { BinaryOp::Fsub } else { BinaryOp::Sub })
    }

    pub fn mul(ty: Type) -> Op {
        Op::Binary(if ty.is_float() { BinaryOp::Fmul } else { BinaryOp::Mul })
    }

    pub fn min(ty: Type) -> Op {
        let unsigned = if ty == Type::Bool { BinaryOp::And } else { BinaryOp::Umin };
        Op::Binary(by_kind(ty, [BinaryOp::Fmin, BinaryOp::Smin, unsigned]))
    }

    pub fn max(ty: Type) -> Op {
        let unsigned = if ty == Type::Bool { BinaryOp::Or } else { BinaryOp::Umax };
        Op::Binary(by_kind(ty, [BinaryOp::Fmax, BinaryOp::Smax, unsigned]))
    }

    pub fn less(ty: Type) -> Op {
        Op::Compare(by_kind(ty, [Comparison::Flt, Comparison::Slt, Comparison::Ult]))
    }

    pub fn at_most(ty: Type) -> Op {
        Op::Compare(by_kind(ty, [Comparison::Fle, Comparison::Sle, Comparison::Ule]))
    }

    /// The IR conversion that a `Cast`, `Narrow` or `Reinterpret` is, unless it keeps the bits.
    pub fn conversion(self, from: Type, to: Type) -> Option<CastOp> {
        use CastOp::*;
        Some(match self {
            _ if from.in_register() == to.in_register() => return None,
            Op::Reinterpret => Bitcast,
            Op::Narrow if to.is_signed() => SatSigned,
            Op::Narrow if from.is_signed() => SatSignedToUnsigned,
            Op::Narrow => SatUnsigned,
            _ if from.is_float() => by_kind(to, [FloatResize, FloatToSigned, FloatToUnsigned]),
            _ if to.is_float() && from.is_signed() => SignedToFloat,
            _ if to.is_float() => UnsignedToFloat,
            _ if to.bits() < from.bits() => Trunc,
            _ if from.is_signed() => Sext,
            _ => Zext,
        })
    }

    /// The result, of type `ty`, for operands of which the first has type `from`. Library
    /// functions have none here: only the library says how they round.
    pub fn evaluate(self, ty: Type, from: Type, args: &[u64]) -> Option<u64> {
        let register = ty.in_register();
        let integers = || (ty.integer_value(args[0]), ty.integer_value(args[1]));
        Some(match self {
            Op::Const(bits) => bits,
            Op::Unary(op) => eval::unary(op, register, args[0]),
            Op::Binary(op) => eval::binary(op, register, args[0], args[1]),
            Op::Compare(relation) => {
                eval::compare(relation, from.in_register(), args[0], args[1]).into()
            }
            Op::Cast | Op::Narrow | Op::Reinterpret => match self.conversion(from, ty) {
                Some(op) => eval::cast(op, from.in_register(), register, args[0]),
                None => args[0],
            },
            Op::Select => args[if args[0] != 0 { 1 } else { 2 }],
            Op::Div if ty.is_float() => {
                eval::binary(BinaryOp::Fmul, register, args[0], reciprocal(ty, args[1]))
            }
            Op::Div => {
                ty.bits_of_integer(integers().0.checked_div_euclid(integers().1).unwrap_or(0))
            }
            Op::Mod => {
                ty.bits_of_integer(integers().0.checked_rem_euclid(integers().1).unwrap_or(0))
            }
            Op::MulAdd => eval::fma(register, args[0], args[1], args[2]),
            Op::Product => eval::binary(BinaryOp::Mul, register, args[0], args[1]),
            Op::Likely | Op::Index => args[0],
            Op::Math(_) | Op::Report(_) => return None,
        })
    }
}

pub(crate) fn reciprocal(ty: Type, bits: u64) -> u64 {
    ty.bits_of_float(ty.float_value(bits).recip())
}

/// Picks the choice for floats, for signed integers or for the rest.
pub(crate) fn by_kind<T>(ty: Type, [float, signed, unsigned]: [T; 3]) -> T {
    match ty {
        _ if ty.is_float() => float,
        _ if ty.is_signed() => signed,
        _ => unsigned,
    }
}
