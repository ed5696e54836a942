//! The names under which operations are stored, and the types that the language gives each.

use manylane_ir::{BinaryOp, Comparison, UnaryOp};

use crate::Type;
use crate::language::op::Op;
use crate::lower::verify::types_agree;
use crate::term::Kind;

const PLAIN: [(Op, &str); 8] = [
    (Op::Cast, "cast"),
    (Op::Narrow, "narrow"),
    (Op::Reinterpret, "reinterpret"),
    (Op::Select, "select"),
    (Op::Div, "div"),
    (Op::Mod, "mod"),
    (Op::MulAdd, "mul_add"),
    (Op::Likely, "likely"),
];

pub fn name_of(op: Op) -> String {
    match op {
        Op::Unary(op) => op.to_string(),
        Op::Binary(op) => op.to_string(),
        Op::Compare(relation) => relation.to_string(),
        Op::Math(function) => function.to_string(),
        _ => PLAIN.iter().find(|it| it.0 == op).expect("expressions have no others").1.into(),
    }
}

/// The operation with this name, if it makes a `ty` of such operands.
pub fn named(name: &str, ty: Type, args: &[Type]) -> Option<Op> {
    let found = [
        name.parse().ok().map(Op::Unary).filter(|_| args.len() == 1),
        name.parse().ok().map(Op::Binary).filter(|_| args.len() == 2),
        name.parse().ok().map(Op::Compare),
        name.parse().ok().map(Op::Math),
        PLAIN.iter().find(|it| it.1 == name).map(|it| it.0),
    ];
    let op = found.into_iter().flatten().next()?;
    (types_agree(&Kind::Op(op), ty, args) && suits(op, args[0], ty)).then_some(op)
}

/// Bounds inference trusts a type's sign, so a signed minimum of unsigned values, say, could lead
/// outside a buffer.
fn suits(op: Op, from: Type, ty: Type) -> bool {
    use BinaryOp::*;
    use UnaryOp::*;
    let is_unsigned = from.is_integer() && !from.is_signed();
    match op {
        Op::Unary(Abs) | Op::Binary(SabsDiff) => from.is_signed() && ty == from.with_sign(false),
        Op::Unary(_) | Op::Binary(_) if ty != from => false,
        Op::Unary(Not) | Op::Binary(And | Or | Xor) => !from.is_float(),
        Op::Unary(Clz | Ctz | Popcount) | Op::Binary(Add | Sub | Mul | Shl) | Op::Mod => {
            from.is_integer()
        }
        Op::Unary(Fneg | Fabs | Sqrt | Floor | Ceil | RoundToZero | RoundEven)
        | Op::Binary(Fadd | Fsub | Fmul | Fdiv | Fmin | Fmax)
        | Op::Compare(Comparison::Feq | Comparison::Fne | Comparison::Flt | Comparison::Fle)
        | Op::MulAdd => from.is_float(),
        Op::Binary(Sdiv | Srem | Ashr | Smin | Smax | SaddSat | SsubSat | SmulHigh)
        | Op::Binary(SavgDown | SavgUp)
        | Op::Compare(Comparison::Slt | Comparison::Sle) => from.is_signed(),
        Op::Binary(Udiv | Urem | Lshr | Umin | Umax | UaddSat | UsubSat | UmulHigh)
        | Op::Binary(UavgDown | UavgUp | UabsDiff) => is_unsigned,
        Op::Compare(Comparison::Ult | Comparison::Ule) => is_unsigned || from == Type::Bool,
        Op::Compare(Comparison::Eq | Comparison::Ne) => !from.is_float(),
        Op::Cast if from.is_float() => ty != Type::Bool && (ty.is_float() || ty.bits() >= 32),
        Op::Cast => ty != Type::Bool && !(from == Type::Bool && ty.is_float()),
        Op::Narrow => {
            let keeps_sign = from.is_signed() || !ty.is_signed();
            from.is_integer() && ty.is_integer() && ty.bits() < from.bits() && keeps_sign
        }
        Op::Reinterpret => from.is_float() != ty.is_float(),
        Op::Div => from != Type::Bool,
        Op::Math(_) => matches!(ty, Type::F32 | Type::F64),
        Op::Select | Op::Likely => true,
        _ => false,
    }
}
