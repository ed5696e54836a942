//! Rules for floats. Each keeps every bit of every result but a NaN's.

use manylane_ir::BinaryOp::{self, *};
use manylane_ir::{CastOp, Op, Type, UnaryOp, Value, eval};

use super::Folder;

impl Folder<'_> {
    pub(super) fn fold_float_unary(&mut self, op: UnaryOp, x: Value) -> Option<Value> {
        use UnaryOp::*;
        let inst = &self.function[x];
        match (op, &inst.op) {
            (Fneg, Op::Unary(Fneg)) => Some(inst.args[0]),
            (Fabs, Op::Unary(Fneg | Fabs) | Op::Binary(CopySign)) => {
                Some(self.unary(Fabs, inst.args[0]))
            }
            (
                Floor | Ceil | RoundToZero | RoundEven,
                Op::Unary(Floor | Ceil | RoundToZero | RoundEven)
                | Op::Cast(CastOp::SignedToFloat | CastOp::UnsignedToFloat),
            ) => Some(x),
            _ => None,
        }
    }

    pub(super) fn fold_float(&mut self, op: BinaryOp, x: Value, y: Value) -> Option<Value> {
        if x == y && matches!(op, Fmin | Fmax | CopySign) {
            return Some(x);
        }
        let negated_x = self.as_unary(x, UnaryOp::Fneg);
        let negated_y = self.as_unary(y, UnaryOp::Fneg);
        match (op, negated_x, negated_y) {
            (Fadd, _, Some(y)) => return Some(self.binary(Fsub, x, y)),
            (Fadd, Some(x), _) => return Some(self.binary(Fsub, y, x)),
            (Fsub, _, Some(y)) => return Some(self.binary(Fadd, x, y)),
            (Fmul | Fdiv, Some(x), Some(y)) => return Some(self.binary(op, x, y)),
            (Fmul | Fdiv, Some(x), _) if self.is_floating(y) => {
                let y = self.unary(UnaryOp::Fneg, y);
                return Some(self.binary(op, x, y));
            }
            _ => {}
        }
        let c = self.as_float(y)?;
        match op {
            Fadd if c == 0.0 && c.is_sign_negative() => Some(x),
            Fsub if c == 0.0 && c.is_sign_positive() => Some(x),
            Fmul | Fdiv if c == 1.0 => Some(x),
            Fmul | Fdiv if c == -1.0 => Some(self.unary(UnaryOp::Fneg, x)),
            Fdiv if is_power_of_two(c) && c.recip().is_normal() => {
                Some(self.binary_imm(Fmul, x, exactly(self.ty(x), c.recip())?))
            }
            CopySign if c.is_sign_positive() && !c.is_nan() => Some(self.unary(UnaryOp::Fabs, x)),
            _ => None,
        }
    }

    pub(super) fn fold_fma(&mut self, ty: Type, x: Value, y: Value, z: Value) -> Option<Value> {
        match (self.as_float(x), self.as_float(y), self.as_float(z)) {
            (_, Some(1.0), _) => Some(self.binary(Fadd, x, z)),
            (_, Some(-1.0), _) => Some(self.binary(Fsub, z, x)),
            (_, _, Some(c)) if c == 0.0 && c.is_sign_negative() => Some(self.binary(Fmul, x, y)),
            // The product of two narrower floats is exact as a double.
            (Some(a), Some(b), _) if ty.bits() < 64 => {
                Some(self.binary_imm(Fadd, z, exactly(ty, a * b)?))
            }
            _ => None,
        }
    }

    /// Does in `to` what was widened from `to`, done once, and rounded back. The wider type has
    /// over twice the digits, so rounding twice gives what rounding once does.
    pub(super) fn fold_float_resize(&mut self, to: Type, x: Value) -> Option<Value> {
        if let Some((CastOp::FloatResize, inner)) = self.as_cast(x)
            && self.ty(inner).bits() < self.ty(x).bits()
        {
            return Some(self.cast(CastOp::FloatResize, inner, to));
        }
        let inst = self.function[x].clone();
        let rounds_once = matches!(
            inst.op,
            Op::Binary(Fadd | Fsub | Fmul | Fdiv)
                | Op::Unary(UnaryOp::Sqrt | UnaryOp::Fabs | UnaryOp::Fneg)
        );
        if !rounds_once || to.bits() > inst.ty.bits() {
            return None;
        }
        let args = inst.args.iter().map(|&arg| self.as_narrower_float(arg, to));
        let args = args.collect::<Option<manylane_ir::Args>>()?;
        Some(self.emit(inst.op, to, &args))
    }

    /// The value of type `narrow` that widens to `value`.
    pub(super) fn as_narrower_float(&mut self, value: Value, narrow: Type) -> Option<Value> {
        match self.as_cast(value) {
            Some((CastOp::FloatResize, x)) => (self.ty(x) == narrow).then_some(x),
            _ => {
                let raw = exactly(narrow, self.as_float(value)?)?;
                Some(self.constant(narrow, raw))
            }
        }
    }

    /// The nearest `f32` above or below a constant.
    pub(super) fn f32_neighbour(&mut self, value: Value, is_above: bool) -> Option<Value> {
        let exact = self.as_float(value).filter(|exact| !exact.is_nan())?;
        let nearest = exact as f32;
        let neighbour = match (is_above, f64::from(nearest) > exact) {
            (true, false) => nearest.next_up(),
            (false, true) => nearest.next_down(),
            _ => nearest,
        };
        Some(self.constant(self.ty(value).with_element(Type::F32), neighbour.to_bits().into()))
    }

    fn as_float(&self, value: Value) -> Option<f64> {
        self.as_constant(value).map(|raw| eval::float_from_bits(self.ty(value), raw))
    }
}

fn is_power_of_two(value: f64) -> bool {
    value.is_normal() && value.to_bits().trailing_zeros() >= f64::MANTISSA_DIGITS - 1
}

/// The bits of `value` in `ty`, if no rounding is needed.
fn exactly(ty: Type, value: f64) -> Option<u64> {
    let raw = eval::float_to_bits(ty, value);
    (eval::float_from_bits(ty, raw) == value).then_some(raw)
}
