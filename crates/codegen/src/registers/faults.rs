//! Steers around faults in LLVM 22's instruction selection, by hiding a value from its patterns.

use manylane_ir::{BinaryOp, Type};

use super::{Emitter, Reg};
use crate::llvm::Opcode;

impl<'a> Emitter<'a> {
    /// `x op y`, if LLVM could take the plain instruction for part of something that it gets wrong.
    pub(super) fn around_faults(&self, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Option<Reg<'a>> {
        match op {
            // LLVM for x86 writes a rotation by `n` with a shift right by `bits - n`. If it then finds
            // that a lane's `n` is 0, it takes that shift for undefined. It also finds rotations in
            // pairs of shifts, so the count of every such shift is hidden.
            BinaryOp::RotateLeft if self.may_rotate_wrongly(y) => {
                let back = self.binary(BinaryOp::Sub, self.int(y.ty, 0), y);
                Some(self.binary(
                    BinaryOp::Or,
                    self.binary(BinaryOp::Shl, x, y),
                    self.binary(BinaryOp::Lshr, x, back),
                ))
            }
            BinaryOp::Lshr if self.may_rotate_wrongly(y) => {
                let count = self.binary_imm(BinaryOp::And, y, (y.ty.bits() - 1).into());
                Some(x.like(self.llvm.binary(Opcode::LLVMLShr, x.val, self.opaque(count).val)))
            }
            // The fault with distances that is described below, in a scalar register.
            BinaryOp::Sub
                if matches!(x.ty, Type::I32 | Type::I64)
                    && !y.val.is_constant()
                    && x.constant != Some(0)
                    && self.isa.expands_scalar_distances() =>
            {
                let hidden = self.llvm.pure_assembly("", "=r,0", x.val.ty(), &[x.val]);
                Some(x.like(self.llvm.binary(Opcode::LLVMSub, hidden, y.val)))
            }
            _ if x.ty.element() != Type::I64 => None,
            // If both factors fit in 16 bits and the product is shifted and truncated, LLVM for x86
            // takes every bit above the lowest 16 from a 16-bit multiplication.
            BinaryOp::Mul if x.ty.is_vector() && self.isa.narrows_long_products() => {
                Some(self.opaque(x.like(self.llvm.binary(Opcode::LLVMMul, x.val, y.val))))
            }
            // LLVM finds `|a - b|` in several spellings. Without an unsigned maximum it writes that
            // as `abs(a - b)` where it knows that `a >= b`, which negates a result with its top bit set.
            BinaryOp::Sub if y.constant.is_none() && self.isa.lacks_unsigned_max(self, x.ty) => {
                Some(x.like(self.llvm.binary(Opcode::LLVMSub, x.val, self.opaque(y).val)))
            }
            _ => None,
        }
    }

    /// Whether LLVM could come upon one of those faults by vectorizing a scalar `op` itself.
    pub fn may_vectorize_wrongly(op: BinaryOp, ty: Type, has_constant: bool) -> bool {
        use BinaryOp::*;
        match op {
            SmulHigh | UmulHigh => true,
            RotateLeft | Lshr => !has_constant,
            Mul | SabsDiff | UabsDiff | UsubSat => ty == Type::I64,
            Sub => ty == Type::I64 && !has_constant,
            _ => false,
        }
    }

    fn may_rotate_wrongly(&self, count: Reg<'a>) -> bool {
        let differs_by_lane = count.ty.is_vector() && count.splat_of.is_none();
        differs_by_lane && !count.val.is_constant() && self.isa.lacks_rotation(self, count.ty)
    }

    /// The same numbers, of which LLVM knows nothing. It costs no instruction.
    pub fn opaque(&self, x: Reg<'a>) -> Reg<'a> {
        let per_double = (64 / x.ty.bits()) as u16;
        let whole = self.fit(x, x.lanes().next_multiple_of(per_double));
        let floats = self.bitcast(whole, Type::F64.with_lanes(whole.lanes() / per_double));
        self.fit(self.bitcast(self.generic("arithmetic.fence", &[floats]), whole.ty), x.lanes())
    }
}
