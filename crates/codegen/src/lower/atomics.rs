//! Atomic accesses.

use manylane_ir::{
    AddressSpace, Atomic, AtomicOp, BinaryOp, Comparison, Ordering, Scope, Type, Value,
};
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
        use Ordering::*;
        let e = self.e;
        // Only the work-group can see local memory, so nothing further can be ordered by it.
        let is_local = self.ty(args[0]).space() == Some(AddressSpace::Local);
        let scope = if is_local { atomic.scope.min(Scope::WorkGroup) } else { atomic.scope };
        if e.isa.keeps_ordering(e.target, atomic.op) {
            return self.access(Atomic { scope, ..atomic }, args, ty);
        }
        let [before, after] = match atomic.ordering {
            Relaxed | Acquire => [Relaxed, atomic.ordering],
            Release => [Release, Relaxed],
            AcqRel => [Release, Acquire],
            SeqCst => [SeqCst, Acquire],
        };
        e.llvm.fence(e.isa.atomicity(before, scope));
        let result = self.access(Atomic { ordering: Relaxed, scope, ..atomic }, args, ty);
        e.llvm.fence(e.isa.atomicity(after, scope));
        result
    }

    fn access(&self, atomic: Atomic, args: &[Value], ty: Type) -> Parts<'a> {
        let e = self.e;
        let llvm = self.e.llvm;
        let how = e.isa.atomicity(atomic.ordering, atomic.scope);
        let [pointer, x, y] = [0, 1, 2].map(|index| self.scalar(args[index.min(args.len() - 1)]));
        let update =
            |instruction: Option<Rmw>, change: &dyn Fn(Reg<'a>) -> Reg<'a>| match instruction
                .filter(|_| e.isa.keeps_scope(atomic.scope))
            {
                Some(instruction) => llvm.atomic_update(instruction, pointer.val, x.val, how),
                None => self.update_by_exchange(pointer, ty, change, how).val,
            };
        let old = match atomic.op {
            AtomicOp::Load => llvm.atomic_load(e.ty(ty), pointer.val, e.bytes(ty), how),
            AtomicOp::Store => {
                llvm.atomic_store(pointer.val, x.val, e.bytes(x.ty), how);
                return Parts::new();
            }
            AtomicOp::Exchange => update(Some(LLVMAtomicRMWBinOpXchg), &|_| x),
            AtomicOp::CompareExchange => llvm.compare_exchange(pointer.val, x.val, y.val, how),
            AtomicOp::Update(op) => update(instruction(op, ty), &|old| e.binary(op, old, x)),
        };
        smallvec![Reg::new(old, ty)]
    }

    fn update_by_exchange(
        &self,
        pointer: Reg<'a>,
        ty: Type,
        change: &dyn Fn(Reg<'a>) -> Reg<'a>,
        how: Atomicity,
    ) -> Reg<'a> {
        let e = self.e;
        let bits = if ty.is_float() { e.int_type(ty) } else { ty };
        let relaxed = Atomicity { ordering: Ordering::Relaxed, ..how };
        let guess =
            Reg::new(e.llvm.atomic_load(e.ty(bits), pointer.val, e.bytes(bits), relaxed), bits);
        let old = e.repeat(guess, |guess| {
            let new = e.bitcast(change(e.bitcast(guess, ty)), bits);
            let old = guess.like(e.llvm.compare_exchange(pointer.val, guess.val, new.val, how));
            (old, e.compare(Comparison::Ne, old, guess))
        });
        e.bitcast(old, ty)
    }
}
