//! Steers around faults in LLVM 22's instruction selection, by hiding a value from its patterns.

use manylane_ir::{BinaryOp, Type};

use super::{Emitter, Reg};
use crate::llvm::Opcode;

impl<'a> Emitter<'a> {
    /// `x op y`, if LLVM could take the plain instruction for part of something that it gets wrong.
    pub(super) fn around_faults(&self, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Option<Reg<'a>> {
        match op {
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

    /// The same 64-bit lanes, of which LLVM knows nothing. It costs no instruction.
    fn opaque(&self, x: Reg<'a>) -> Reg<'a> {
        let floats = self.bitcast(x, x.ty.with_element(Type::F64));
        self.bitcast(self.generic("arithmetic.fence", &[floats]), x.ty)
    }
}
