//! Atomic accesses.

use manylane_ir::{
    AddressSpace, Atomic, AtomicOp, BinaryOp, Comparison, Ordering, Scope, Type, UnaryOp, Value,
    eval,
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
            return self.access_if_needed(Atomic { scope, ..atomic }, args, ty);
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

    /// A locked instruction takes its cache line from every other core, even to change nothing. An
    /// update that releases nothing may then be the load that finds this out.
    fn access_if_needed(&self, atomic: Atomic, args: &[Value], ty: Type) -> Parts<'a> {
        use BinaryOp::*;
        let e = self.e;
        let access = || self.access(atomic, args, ty);
        let releases = !matches!(atomic.ordering, Ordering::Relaxed | Ordering::Acquire);
        if !e.isa.locks_slowly() || atomic.scope <= Scope::WorkGroup || releases || !ty.is_int() {
            return access();
        }
        let Some(x) = args.get(1).map(|&x| self.scalar(x)) else { return access() };
        let load = || self.access(Atomic { op: AtomicOp::Load, ..atomic }, &args[..1], ty);
        match atomic.op {
            // Older programs have no other way to write a load that earlier stores cannot pass.
            AtomicOp::Update(op)
                if x.constant.is_some() && x.constant == eval::identity(op, ty) =>
            {
                access()
            }
            AtomicOp::Update(op @ (And | Or | Smin | Smax | Umin | Umax)) => {
                let old = load();
                let is_idle = match op {
                    Smin => e.compare(Comparison::Sle, old[0], x),
                    Smax => e.compare(Comparison::Sle, x, old[0]),
                    Umin => e.compare(Comparison::Ule, old[0], x),
                    Umax => e.compare(Comparison::Ule, x, old[0]),
                    _ => e.compare(Comparison::Eq, e.binary(op, old[0], x), old[0]),
                };
                e.if_else(is_idle, || old, access)
            }
            AtomicOp::Update(Add | Sub | Xor) if x.constant.is_none() => {
                e.if_else(e.compare_imm(Comparison::Ne, x, 0), access, load)
            }
            AtomicOp::CompareExchange => {
                let old = load();
                e.if_else(e.compare(Comparison::Eq, old[0], x), access, || old)
            }
            _ => access(),
        }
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
            AtomicOp::Update(op @ BinaryOp::Fadd)
                if ty == Type::F32 && e.isa.flushes_atomic_sums() =>
            {
                // Beside an addend this large, no subnormal number can matter or arise.
                let least = e.float(ty, 2f64.powi(-100));
                let is_large = e.compare(Comparison::Fle, least, e.unary(UnaryOp::Fabs, x));
                let add = |how| smallvec![x.like(update(how, &|old| e.binary(op, old, x)))];
                return e.if_else(is_large, || add(instruction(op, ty)), || add(None));
            }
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
