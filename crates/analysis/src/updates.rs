//! Finds histograms and counters: buffers that a kernel only updates with atomics. Nothing in the
//! launch reads such a buffer, so updates can be gathered in a copy and applied later.

use manylane_ir::Ordering::Relaxed;
use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    Atomic, AtomicOp, BinaryOp, CastOp, EntitySet, Function, Op, Scope, Type, Value,
};
use rustc_hash::FxHashMap;

use crate::{Origin, Provenance, Ranges};

/// What combines two sets of updates to an element.
#[derive(Clone, Copy, PartialEq)]
pub struct Update {
    pub op: BinaryOp,
    pub ty: Type,
}

/// For each pointer parameter that is used: its update, if every use is a relaxed atomic of that
/// one kind whose result is ignored.
pub fn sole_updates(
    kernel: &Function,
    provenance: &Provenance,
    ranges: &Ranges,
) -> FxHashMap<Value, Option<Update>> {
    let mut used = EntitySet::new();
    let mut updates = FxHashMap::default();
    let mut orders_memory = false;
    let mut note = |pointer: Value, update: Option<Update>| {
        if let Origin::Given(param) = provenance.of(pointer) {
            let known = updates.entry(param).or_insert(update);
            *known = known.filter(|_| *known == update);
        }
    };
    for block in reverse_postorder(kernel).into_iter().rev() {
        for value in kernel[block].terminator.values() {
            used.insert(value);
            note(value, None);
        }
        for &value in kernel[block].insts.iter().rev() {
            let inst = &kernel[value];
            used.extend(inst.args.iter().copied());
            let is_aligned =
                || ranges.of(kernel, inst.args[0]).low.remainder(inst.ty.bytes(64)) == Some(0);
            match inst.op {
                Op::PtrAdd | Op::Cast(CastOp::Space) => {}
                Op::Atomic(Atomic { op: AtomicOp::Update(op), ordering: Relaxed, scope })
                    if scope < Scope::System
                        && !used.contains(value)
                        && inst.ty.is_int()
                        && is_aligned() =>
                {
                    let op = if op == BinaryOp::Sub { BinaryOp::Add } else { op };
                    note(inst.args[0], Some(Update { op, ty: inst.ty }));
                }
                _ => inst.args.iter().for_each(|&arg| note(arg, None)),
            }
            // A host that shares memory could tell from such an order that the updates are late.
            orders_memory |= matches!(
                inst.op,
                Op::Fence(_, Scope::System) | Op::Atomic(Atomic { scope: Scope::System, .. })
            );
        }
    }
    updates.retain(|_, _| !orders_memory);
    updates
}
