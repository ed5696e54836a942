//! `bfloat16`: the upper half of a `float32`. Each operation is done in `float32` and rounded, so
//! the compiler only ever moves its bits.

use manylane_ir::{BinaryOp, UnaryOp};

use super::op::Op;
use crate::{Expr, Type, cast, is_nan, reinterpret, select};

fn widened(value: Expr) -> Expr {
    if value.ty() != Type::BF16 {
        return value;
    }
    match value.constant_bits() {
        Some(bits) => Expr::from_bits(Type::F32, bits << 16),
        None => reinterpret(Type::F32, cast::<u32>(reinterpret(Type::U16, value)) << 16),
    }
}

/// To nearest, and of two the even one. A NaN stays one.
fn rounded(value: Expr) -> Expr {
    let bits = reinterpret(Type::U32, &value);
    let upper = &bits >> 16;
    let nearest = (bits + 0x7fff + (&upper & 1)) >> 16;
    reinterpret(Type::BF16, cast::<u16>(select(is_nan(value), upper | 0x40, nearest)))
}

/// What stands for an operation that computes with a `bfloat16`, if it is one.
pub(super) fn expanded(op: Op, ty: Type, args: &[Expr]) -> Option<Expr> {
    let only_moves = matches!(op, Op::Const(_) | Op::Reinterpret | Op::Select | Op::Likely);
    if only_moves || ty != Type::BF16 && args.iter().all(|arg| arg.ty() != Type::BF16) {
        return None;
    }
    let working = if ty == Type::BF16 { Type::F32 } else { ty };
    let mut args = args.iter().cloned().map(widened);
    let result = match op {
        Op::Cast => args.next()?.cast(working),
        Op::Div => Expr::op(Op::Binary(BinaryOp::Fdiv), working, args),
        _ => Expr::op(op, working, args),
    };
    let is_exact = matches!(op, Op::Unary(UnaryOp::Fneg | UnaryOp::Fabs));
    Some(match ty {
        Type::BF16 if is_exact => {
            reinterpret(ty, cast::<u16>(reinterpret(Type::U32, result) >> 16))
        }
        Type::BF16 => rounded(result),
        _ => result,
    })
}
