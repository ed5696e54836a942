//! Atomic accesses.

use manylane_ir::{Atomic, AtomicOp, BinaryOp, Comparison, Ordering, Type, Value};
use smallvec::smallvec;

use super::function::Lowering;
use crate::llvm::Rmw::*;
use crate::llvm::{Atomicity, Rmw};
use crate::registers::{Parts, Reg};

fn instruction(op: BinaryOp, ty: Type) -> Option<Rmw> {
    Some(match op {
        BinaryOp::Add => LLVMAtomicRMWBinOpAdd,
        BinaryOp::Sub => LLVMAtomicRMWBinOpSub,
        BinaryOp::And => LLVMAtomicRMWBinOpAnd,
        BinaryOp::Or => LLVMAtomicRMWBinOpOr,
        BinaryOp::Xor => LLVMAtomicRMWBinOpXor,
        BinaryOp::Smin => LLVMAtomicRMWBinOpMin,
        BinaryOp::Smax => LLVMAtomicRMWBinOpMax,
        BinaryOp::Umin => LLVMAtomicRMWBinOpUMin,
        BinaryOp::Umax => LLVMAtomicRMWBinOpUMax,
        BinaryOp::Fadd if ty != Type::F16 => LLVMAtomicRMWBinOpFAdd,
        _ => return None,
    })
}

impl<'a> Lowering<'a, '_> {
    pub fn atomic(&self, atomic: Atomic, args: &[Value], ty: Type) -> Parts<'a> {
        let (e, llvm) = (self.e, self.e.llvm);
        let how = e.isa.atomicity(atomic.ordering, atomic.scope);
        let [pointer, x, y] = [0, 1, 2].map(|index| self.scalar(args[index.min(args.len() - 1)]));
        let old = match atomic.op {
            AtomicOp::Load => llvm.atomic_load(e.ty(ty), pointer.val, e.bytes(ty), how),
            AtomicOp::Store => {
                llvm.atomic_store(pointer.val, x.val, e.bytes(x.ty), how);
                return Parts::new();
            }
            AtomicOp::Exchange => {
                llvm.atomic_update(LLVMAtomicRMWBinOpXchg, pointer.val, x.val, how)
            }
            AtomicOp::CompareExchange => llvm.compare_exchange(pointer.val, x.val, y.val, how),
            AtomicOp::Update(op) => match instruction(op, ty) {
                Some(instruction) => llvm.atomic_update(instruction, pointer.val, x.val, how),
                None => self.update_by_exchange(op, pointer, x, how).val,
            },
        };
        smallvec![Reg::new(old, ty)]
    }

    fn update_by_exchange(
        &self,
        op: BinaryOp,
        pointer: Reg<'a>,
        x: Reg<'a>,
        how: Atomicity,
    ) -> Reg<'a> {
        let (e, bits) = (self.e, self.e.int_type(x.ty));
        let relaxed = Atomicity { ordering: Ordering::Relaxed, ..how };
        let guess =
            Reg::new(e.llvm.atomic_load(e.ty(bits), pointer.val, e.bytes(bits), relaxed), bits);
        let old = e.repeat(guess, |guess| {
            let new = e.bitcast(e.binary(op, e.bitcast(guess, x.ty), x), bits);
            let old = guess.like(e.llvm.compare_exchange(pointer.val, guess.val, new.val, how));
            (old, e.compare(Comparison::Ne, old, guess))
        });
        e.bitcast(old, x.ty)
    }
}
