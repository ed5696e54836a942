//! Integer division that never traps.

use manylane_ir::{BinaryOp, CastOp, Comparison, Type};

use super::{Emitter, Reg};
use crate::llvm::Opcode;

impl<'a> Emitter<'a> {
    pub(super) fn divide(&self, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Reg<'a> {
        use BinaryOp::*;
        let signed = matches!(op, Sdiv | Srem);
        let wants_quotient = matches!(op, Sdiv | Udiv);
        if x.ty.is_vector()
            && x.ty.bits() <= 32
            && !y.val.is_constant()
            && self.target.has_float_vectors()
        {
            let quotient = self.quotient_through_floats(signed, x, y);
            let remainder = || self.binary(Sub, x, self.binary(Mul, quotient, y));
            return if wants_quotient { quotient } else { remainder() };
        }

        let opcode = match op {
            Sdiv => Opcode::LLVMSDiv,
            Udiv => Opcode::LLVMUDiv,
            Srem => Opcode::LLVMSRem,
            _ => Opcode::LLVMURem,
        };
        let by = |divisor: Reg| x.like(self.llvm.binary(opcode, x.val, divisor.val));
        let one = self.int(y.ty, 1);
        if !signed {
            return by(self.select(self.compare_imm(Comparison::Eq, y, 0), one, y));
        }
        // Both 0 and -1 may trap. Dividing by 1 instead is right for -1 but for the sign.
        let may_trap = self.compare_imm(Comparison::Ule, self.binary(Add, y, one), 1);
        let result = by(self.select(may_trap, one, y));
        if !wants_quotient {
            return result;
        }
        self.select(may_trap, self.binary(Sub, self.int(x.ty, 0), x), result)
    }

    /// No processor divides vectors of integers, but a float with digits to spare does it exactly.
    fn quotient_through_floats(&self, signed: bool, x: Reg<'a>, y: Reg<'a>) -> Reg<'a> {
        let (float, nudge) = match x.ty.bits() {
            32 => (Type::F64, 2f64.powi(-40)),
            _ => (Type::F32, 2f64.powi(-20)),
        };
        let to_float = |int: Reg<'a>| {
            let op = if signed { CastOp::SignedToFloat } else { CastOp::UnsignedToFloat };
            self.cast(op, int, int.ty.with_element(float))
        };
        let quotient = if y.splat_of.is_some() {
            // The nudge outweighs rounding, which could take a whole quotient just below itself,
            // and is too small to take any other up to the next whole number.
            let reciprocal = self.map_uniformly(y, |divisor| {
                self.binary(BinaryOp::Fdiv, self.float(float, 1.0 + nudge), to_float(divisor))
            });
            self.binary(BinaryOp::Fmul, to_float(x), reciprocal)
        } else {
            self.binary(BinaryOp::Fdiv, to_float(x), to_float(y))
        };
        self.cast(
            if signed { CastOp::FloatToSigned } else { CastOp::FloatToUnsigned },
            quotient,
            x.ty,
        )
    }
}
