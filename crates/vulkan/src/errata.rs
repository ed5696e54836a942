//! Respells operations that some Vulkan drivers are known to get wrong.

use manylane_ir::BinaryOp::{And, CopySign, Fadd, Fmul, Fsub, Or};
use manylane_ir::{Builder, CastOp, Comparison, Inst, Op, Type, UnaryOp, Value};

pub fn respell(b: &mut Builder, inst: Value) -> Option<Value> {
    let Inst { op, ty, args, .. } = b.function[inst].clone();
    match op {
        // NVIDIA's driver 580 converts the narrow number itself, as signed.
        Op::Cast(CastOp::UnsignedToFloat) if ty != Type::F16 => {
            let source = &b.function[args[0]];
            let narrow = (source.op == Op::Cast(CastOp::Sext)).then(|| source.args[0])?;
            (8..=16).contains(&b.ty(narrow).bits()).then(|| wrapped_to_float(b, args[0], ty))
        }
        // Mesa 22's lavapipe rounds some halves of a `double` the wrong way.
        Op::Unary(UnaryOp::RoundEven) if ty == Type::F64 => Some(round_to_even(b, args[0])),
        _ => None,
    }
}

/// The unsigned value of an integer whose signed one a float holds exactly.
fn wrapped_to_float(b: &mut Builder, x: Value, ty: Type) -> Value {
    let signed = b.cast(CastOp::SignedToFloat, x, ty);
    let modulus = b.float(ty, 2_f64.powi(b.ty(x).bits() as i32));
    let wrapped = b.binary(Fadd, signed, modulus);
    let is_negative = b.compare_imm(Comparison::Slt, x, 0);
    b.select(is_negative, wrapped, signed)
}

fn round_to_even(b: &mut Builder, x: Value) -> Value {
    let [half, one] = [0.5, 1.0].map(|it| b.float(b.ty(x), it));
    let size = b.unary(UnaryOp::Fabs, x);
    let below = b.unary(UnaryOp::Floor, size);
    let fraction = b.binary(Fsub, size, below);
    let halved = b.binary(Fmul, below, half);
    let whole_half = b.unary(UnaryOp::Floor, halved);
    let is_odd = b.compare(Comparison::Flt, whole_half, halved);
    let is_tie = b.compare(Comparison::Feq, fraction, half);
    let breaks_upwards = b.binary(And, is_tie, is_odd);
    let is_nearer = b.compare(Comparison::Flt, half, fraction);
    let rises = b.binary(Or, is_nearer, breaks_upwards);
    let above = b.binary(Fadd, below, one);
    let rounded = b.select(rises, above, below);
    b.binary(CopySign, rounded, x)
}
