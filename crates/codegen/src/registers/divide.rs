//! Integer division that never traps, and that gives the same for a zero divisor at every width.

use manylane_ir::{BinaryOp, CastOp, Comparison, Type, UnaryOp};

use smallvec::smallvec;

use super::long::LEAST_LANES;
use super::{Emitter, Reg};
use crate::llvm::Opcode;

impl<'a> Emitter<'a> {
    pub(super) fn divide(&self, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Reg<'a> {
        use BinaryOp::*;
        let signed = matches!(op, Sdiv | Srem);
        let is_variable = x.ty.is_vector() && !y.val.is_constant();
        if !is_variable || !(self.target.has_float_vectors() || self.target.is_dsp()) {
            return self.divide_each_lane(op, x, y);
        }
        let wanted = |quotient| match op {
            Sdiv | Udiv => quotient,
            _ => self.binary(Sub, x, self.binary(Mul, quotient, y)),
        };
        if self.target.is_dsp() {
            return wanted(self.quotient_bit_by_bit(signed, x, y));
        }
        if x.ty.bits() <= 32 {
            return wanted(self.quotient_through_floats(signed, x, y));
        }
        if x.lanes() < LEAST_LANES {
            return self.divide_each_lane(op, x, y);
        }
        // Most 64-bit numbers that are divided are sizes and indices, which are small.
        let bits = self.reduce(Or, self.binary(Or, x, y));
        let in_words = || {
            let [x_words, y_words] = [x, y].map(|it| self.resize(it, Type::I32, false));
            let quotient = self.quotient_through_floats(true, x_words, y_words);
            smallvec![wanted(self.resize(quotient, x.ty, false))]
        };
        let are_small = self.compare_imm(Comparison::Ule, bits, i32::MAX.into());
        self.if_else(are_small, in_words, || smallvec![self.divide_each_lane(op, x, y)])[0]
    }

    fn divide_each_lane(&self, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Reg<'a> {
        use BinaryOp::*;
        let signed = matches!(op, Sdiv | Srem);
        let opcode = match op {
            Sdiv => Opcode::LLVMSDiv,
            Udiv => Opcode::LLVMUDiv,
            Srem => Opcode::LLVMSRem,
            _ => Opcode::LLVMURem,
        };
        let [zero, one] = [0, 1].map(|number| self.int(y.ty, number));
        // A divisor of 0 may trap, and so may a signed one of -1.
        let may_trap = match signed {
            true => self.compare_imm(Comparison::Ule, self.binary(Add, y, one), 1),
            false => self.compare(Comparison::Eq, y, zero),
        };
        let instead = match op {
            Sdiv => self.binary(And, self.binary(Sub, zero, x), y),
            Udiv => zero,
            Srem => self.binary(And, x, self.unary(UnaryOp::Not, y)),
            _ => x,
        };
        let divisor = self.select(may_trap, one, y);
        self.select(may_trap, instead, x.like(self.llvm.binary(opcode, x.val, divisor.val)))
    }

    /// Long division, for a vector unit that has no floats.
    fn quotient_bit_by_bit(&self, signed: bool, x: Reg<'a>, y: Reg<'a>) -> Reg<'a> {
        use BinaryOp::*;
        let zero = self.int(x.ty, 0);
        let [mut rest, size] =
            [x, y].map(|it| if signed { self.unary(UnaryOp::Abs, it) } else { it });
        let mut quotient = zero;
        for place in (0..x.ty.bits().into()).rev() {
            let is_short = self.compare(Comparison::Ult, self.binary_imm(Lshr, rest, place), size);
            let less = self.binary(Sub, rest, self.binary_imm(Shl, size, place));
            rest = self.select(is_short, rest, less);
            let doubled = self.binary(Add, quotient, quotient);
            quotient = self.select(is_short, doubled, self.binary_imm(Add, doubled, 1));
        }
        if signed {
            let is_negative = self.compare_imm(Comparison::Slt, self.binary(Xor, x, y), 0);
            quotient = self.select(is_negative, self.binary(Sub, zero, quotient), quotient);
        }
        self.select(self.compare(Comparison::Eq, y, zero), zero, quotient)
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
        let to_divisor = |int: Reg<'a>| {
            let number = to_float(int);
            let is_zero = self.compare(Comparison::Feq, number, self.float(number.ty, 0.0));
            self.select(is_zero, self.float(number.ty, f64::INFINITY), number)
        };
        let quotient = if y.splat_of.is_some() {
            // The nudge outweighs rounding, which could take a whole quotient just below itself,
            // and is too small to take any other up to the next whole number.
            let reciprocal = self.map_uniformly(y, |divisor| {
                self.binary(BinaryOp::Fdiv, self.float(float, 1.0 + nudge), to_divisor(divisor))
            });
            self.binary(BinaryOp::Fmul, to_float(x), reciprocal)
        } else {
            self.binary(BinaryOp::Fdiv, to_float(x), to_divisor(y))
        };
        // Through 32 bits, so that the quotient of the least number by -1 wraps.
        let op = if signed || x.ty.bits() < 32 {
            CastOp::FloatToSigned
        } else {
            CastOp::FloatToUnsigned
        };
        self.resize(self.cast(op, quotient, x.ty.with_element(Type::I32)), x.ty, signed)
    }
}
