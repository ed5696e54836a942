//! Operations that work on each lane apart, and keep its type.

use manylane_ir::{BinaryOp, CastOp, Comparison, Type, UnaryOp, eval};

use super::{Emitter, Reg};
use crate::llvm::FloatPredicate::*;
use crate::llvm::IntPredicate::*;
use crate::llvm::Opcode::{self, *};

impl<'a> Emitter<'a> {
    pub fn unary(&self, op: UnaryOp, x: Reg<'a>) -> Reg<'a> {
        use UnaryOp::*;
        if let Some(result) = self.isa.unary(self, op, x) {
            return result;
        }
        if self.is_stored_half(x.ty) {
            let bits = self.bitcast(x, self.int_type(x.ty));
            return match op {
                Fneg => self.bitcast(self.binary_imm(BinaryOp::Xor, bits, 0x8000), x.ty),
                Fabs => self.bitcast(self.binary_imm(BinaryOp::And, bits, 0x7fff), x.ty),
                _ => self.to_half(self.unary(op, self.to_single(x))),
            };
        }
        let total = |name| self.generic(name, &[x, self.int(Type::BOOL, 0)]);
        match op {
            Not => self.binary_imm(BinaryOp::Xor, x, -1),
            Abs => total("abs"),
            Clz => total("ctlz"),
            Ctz => total("cttz"),
            Popcount => self.generic("ctpop", &[x]),
            Fneg => x.like(self.llvm.fneg(x.val)),
            Fabs => self.generic("fabs", &[x]),
            Sqrt => self.generic("sqrt", &[x]),
            Floor => self.generic("floor", &[x]),
            Ceil => self.generic("ceil", &[x]),
            RoundToZero => self.generic("trunc", &[x]),
            RoundEven => self.generic("roundeven", &[x]),
            RsqrtEstimate => self.unary(RecipEstimate, self.unary(Sqrt, x)),
            RecipEstimate => self.binary(BinaryOp::Fdiv, self.float(x.ty, 1.0), x),
        }
    }

    pub fn binary(&self, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Reg<'a> {
        use BinaryOp::*;
        if let Some(result) = self.isa.binary(self, op, x, y) {
            return result;
        }
        if self.is_stored_half(x.ty) {
            return self.half_binary(op, x, y);
        }
        if let Some(result) = self.by_halves(op, x, y).or_else(|| self.around_faults(op, x, y)) {
            return result;
        }
        let plain = |opcode| x.like(self.llvm.binary(opcode, x.val, y.val));
        let named = |name| self.generic(name, &[x, y]);
        // LLVM knows these idioms, and selects an instruction where there is one.
        let half_difference = |shift| self.binary_imm(shift, self.binary(Xor, x, y), 1);
        let average_down = |shift| self.binary(Add, self.binary(And, x, y), half_difference(shift));
        let average_up = |shift| self.binary(Sub, self.binary(Or, x, y), half_difference(shift));
        let spread = |max, min| self.binary(Sub, self.binary(max, x, y), self.binary(min, x, y));
        match op {
            Add => plain(LLVMAdd),
            Sub => plain(LLVMSub),
            Mul => plain(LLVMMul),
            Sdiv | Udiv | Srem | Urem => self.divide(op, x, y),
            And => plain(LLVMAnd),
            Or => plain(LLVMOr),
            Xor => plain(LLVMXor),
            Shl => self.shift(LLVMShl, x, y),
            Lshr => self.shift(LLVMLShr, x, y),
            Ashr => self.shift(LLVMAShr, x, y),
            RotateLeft => self.generic("fshl", &[x, x, y]),
            Smin => named("smin"),
            Smax => named("smax"),
            Umin => named("umin"),
            Umax => named("umax"),
            SaddSat => named("sadd.sat"),
            UaddSat => named("uadd.sat"),
            SsubSat => named("ssub.sat"),
            UsubSat => named("usub.sat"),
            SmulHigh => self.multiply_high(LLVMSExt, x, y),
            UmulHigh => self.multiply_high(LLVMZExt, x, y),
            SavgDown => average_down(Ashr),
            UavgDown => average_down(Lshr),
            SavgUp => average_up(Ashr),
            UavgUp => average_up(Lshr),
            SabsDiff => spread(Smax, Smin),
            UabsDiff => spread(Umax, Umin),
            Fadd => plain(LLVMFAdd),
            Fsub => plain(LLVMFSub),
            Fmul => plain(LLVMFMul),
            Fdiv => plain(LLVMFDiv),
            Fmin | Fmax => self.extremum(op, x, y),
            CopySign => named("copysign"),
        }
    }

    fn shift(&self, opcode: Opcode, x: Reg<'a>, count: Reg<'a>) -> Reg<'a> {
        let most = i64::from(x.ty.bits() - 1);
        let count = self.map_uniformly(count, |count| self.binary_imm(BinaryOp::And, count, most));
        x.like(self.llvm.binary(opcode, x.val, count.val))
    }

    fn multiply_high(&self, extend: Opcode, x: Reg<'a>, y: Reg<'a>) -> Reg<'a> {
        let llvm = self.llvm;
        let wide = llvm.int_type(2 * x.ty.bits()).times(x.lanes());
        let count = self.int(x.ty, x.ty.bits().into());
        let [a, b] = [x, y].map(|operand| llvm.cast(extend, operand.val, wide));
        let high =
            llvm.binary(LLVMLShr, llvm.binary(LLVMMul, a, b), llvm.cast(extend, count.val, wide));
        x.like(llvm.cast(LLVMTrunc, high, x.val.ty()))
    }

    /// LLVM's own minimum leaves open which zero wins, so this is spelled with comparisons.
    fn extremum(&self, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Reg<'a> {
        let beats = |comparison, a, b| match op {
            BinaryOp::Fmin => self.compare(comparison, a, b),
            _ => self.compare(comparison, b, a),
        };
        match y.constant.map(|raw| eval::float_from_bits(y.ty, raw)) {
            Some(0.0) => self.select(beats(Comparison::Fle, x, y), x, y),
            Some(bound) if !bound.is_nan() => self.select(beats(Comparison::Flt, x, y), x, y),
            _ => {
                let unless_nan = self.select(beats(Comparison::Flt, y, x), y, x);
                self.select(self.compare(Comparison::Fne, x, x), y, unless_nan)
            }
        }
    }

    fn half_binary(&self, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Reg<'a> {
        match op {
            BinaryOp::Fmin | BinaryOp::Fmax => self.extremum(op, x, y),
            BinaryOp::CopySign => {
                let [magnitude, sign] = [(x, 0x7fff), (y, 0x8000)].map(|(half, mask)| {
                    self.binary_imm(BinaryOp::And, self.bitcast(half, self.int_type(x.ty)), mask)
                });
                self.bitcast(self.binary(BinaryOp::Or, magnitude, sign), x.ty)
            }
            // A single has over twice the digits of a half, so rounding twice is harmless.
            _ => self.to_half(self.binary(op, self.to_single(x), self.to_single(y))),
        }
    }

    pub fn fma(&self, x: Reg<'a>, y: Reg<'a>, z: Reg<'a>) -> Reg<'a> {
        if !self.is_stored_half(x.ty) {
            return self.generic("fma", &[x, y, z]);
        }
        // The product of two halves is exact in a double.
        let wide = x.ty.with_element(Type::F64);
        let [a, b, c] = [x, y, z].map(|half| self.cast(CastOp::FloatResize, half, wide));
        self.to_half(self.binary(BinaryOp::Fadd, self.binary(BinaryOp::Fmul, a, b), c))
    }

    /// Yields true booleans, whatever form the target keeps masks in.
    pub fn compare(&self, comparison: Comparison, x: Reg<'a>, y: Reg<'a>) -> Reg<'a> {
        if self.is_stored_half(x.ty) {
            return self.compare(comparison, self.to_single(x), self.to_single(y));
        }
        let int = |predicate| self.llvm.icmp(predicate, x.val, y.val);
        let float = |predicate| self.llvm.fcmp(predicate, x.val, y.val);
        let val = match comparison {
            Comparison::Eq => int(LLVMIntEQ),
            Comparison::Ne => int(LLVMIntNE),
            Comparison::Slt => int(LLVMIntSLT),
            Comparison::Sle => int(LLVMIntSLE),
            Comparison::Ult => int(LLVMIntULT),
            Comparison::Ule => int(LLVMIntULE),
            Comparison::Feq => float(LLVMRealOEQ),
            Comparison::Fne => float(LLVMRealUNE),
            Comparison::Flt => float(LLVMRealOLT),
            Comparison::Fle => float(LLVMRealOLE),
        };
        Reg::new(val, x.ty.with_element(Type::BOOL))
    }

    pub fn select(&self, condition: Reg<'a>, then: Reg<'a>, otherwise: Reg<'a>) -> Reg<'a> {
        // LLVM for Hexagon would take a choice between two compared floats for `sfmax` or `sfmin`,
        // which treat zeros and NaN in their own way.
        if then.ty.is_float() && self.target.is_dsp() {
            let [x, y] = [then, otherwise].map(|it| self.bitcast(it, self.int_type(it.ty)));
            return self.bitcast(self.select(condition, x, y), then.ty);
        }
        then.like(self.llvm.select(condition.val, then.val, otherwise.val))
    }
}
