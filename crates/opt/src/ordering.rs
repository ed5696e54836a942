//! Gives locks, flags and counters the order that x86 would, for a processor that keeps less.
//!
//! The atomics of OpenCL 1 order nothing, and `volatile` orders only itself. Programs publish plain
//! stores through both, as when the last group to count itself adds up the others' results.

use manylane_analysis::use_counts;
use manylane_ir::{
    AddressSpace, AtomicOp, Function, Inst, Module, Op, Ordering, Scope, Type, Value,
};

/// An update whose result is used comes to acquire and release. If the kernel `waits` for another
/// work-item, so does every atomic or volatile access to memory that groups share.
pub fn strengthen_orderings(module: &mut Module, waits: bool) {
    for function in module.functions.values_mut() {
        let uses = use_counts(function);
        for inst in function.instructions().collect::<Vec<_>>() {
            if let Op::Atomic(atomic) = &mut function[inst].op
                && atomic.scope > Scope::WorkGroup
                && atomic.ordering != Ordering::SeqCst
            {
                atomic.ordering = match atomic.op {
                    AtomicOp::Load if waits => Ordering::Acquire,
                    AtomicOp::Store if waits => Ordering::Release,
                    AtomicOp::Load | AtomicOp::Store => atomic.ordering,
                    _ if waits || uses[inst] > 0 => Ordering::AcqRel,
                    _ => atomic.ordering,
                };
            }
        }
        if waits {
            fence_volatile_accesses(function);
        }
    }
}

fn fence_volatile_accesses(function: &mut Function) {
    let is_shared = |function: &Function, inst: Value| {
        let data = &function[inst];
        data.op.access().is_some_and(|access| access.volatile)
            && matches!(
                function.ty(data.args[0]).space(),
                Some(AddressSpace::Global | AddressSpace::Generic)
            )
    };
    for block in function.blocks.keys() {
        for inst in std::mem::take(&mut function[block].insts) {
            let span = function[inst].span;
            let fence = |function: &mut Function, ordering| {
                let op = Op::Fence(ordering, Scope::Device);
                function.values.push(Inst { op, ty: Type::VOID, args: Default::default(), span })
            };
            let sequence = match function.ty(inst) {
                _ if !is_shared(function, inst) => vec![inst],
                Type::VOID => vec![fence(function, Ordering::Release), inst],
                _ => vec![inst, fence(function, Ordering::Acquire)],
            };
            function[block].insts.extend(sequence);
        }
    }
}
