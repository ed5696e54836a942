//! Replaces indexing into very small arrays with selects.
//!
//! ```text
//! t[i]    =>    i == 0 ? t[0] : i == 1 ? t[1] : t[2]
//! ```

use std::cell::LazyCell;

use manylane_analysis::{Ranges, constant_offset};
use manylane_ir::cfg::Cfg;
use manylane_ir::{Access, Comparison, EntitySet, Function, Op, Slot, Type, Value};

use crate::Context;
use crate::edit::rewrite;
use crate::properties::uniformity;

/// With more elements, the selects cost more than a gather and a scatter.
const MAX_ELEMENTS: u32 = 8;

/// An address of the form `slot + index + constant`.
#[derive(Clone, Copy)]
struct Indexed {
    slot: Slot,
    index: Value,
    constant: i64,
}

fn as_slot(function: &Function, pointer: Value) -> Option<(Slot, i64)> {
    let (base, offset) = constant_offset(function, pointer);
    if let Op::SlotAddress(slot) = function[base].op { Some((slot, offset)) } else { None }
}

fn as_indexed(function: &Function, pointer: Value) -> Option<Indexed> {
    let (base, last) = constant_offset(function, pointer);
    let (Op::PtrAdd, &[start, index]) = (&function[base].op, &function[base].args[..]) else {
        return None;
    };
    let (slot, first) = as_slot(function, start)?;
    Some(Indexed { slot, index, constant: first.wrapping_add(last) })
}

/// Where work-items index a slot of a few scalars differently, accesses every element and selects
/// among them, so that the slot can be promoted. Says whether there was such a slot.
pub fn select_from_small_arrays(function: &mut Function, context: &Context) -> bool {
    if function.slots.is_empty() {
        return false;
    }
    let cfg = Cfg::of(function);
    let chosen = choose(function, &cfg, context);
    if chosen.is_empty() {
        return false;
    }
    rewrite(function, &cfg, context, |folder, inst, _| {
        let data = folder.function[inst].clone();
        let pointer = matches!(data.op, Op::Load(_) | Op::Store(_)).then(|| data.args[0])?;
        let Indexed { slot, index, constant } =
            as_indexed(folder.function, pointer).filter(|place| chosen.contains(place.slot))?;
        let stored = data.args.get(1).copied();
        let ty = folder.function.accessed_type(inst);
        let bytes = context.bytes(ty);
        let size = folder.function.slots[slot].size;
        let start = folder.emit(Op::SlotAddress(slot), folder.ty(pointer), &[]);
        let access = Access::aligned(bytes);
        let index = folder.resize(index, Type::I32, false);
        let mut result = folder.function.undef(data.ty);
        for offset in (0..i64::from(size / bytes * bytes)).step_by(bytes as usize) {
            let is_named =
                folder.compare_imm(Comparison::Eq, index, offset.wrapping_sub(constant) as u64);
            let address = folder.ptr_add_imm(start, offset);
            let held = folder.emit(Op::Load(access), ty, &[address]);
            match stored {
                None => result = folder.select(is_named, held, result),
                Some(value) => {
                    let value = folder.select(is_named, value, held);
                    folder.emit(Op::Store(access), Type::VOID, &[address, value]);
                }
            }
        }
        Some(result)
    })
}

fn choose(function: &Function, cfg: &Cfg, context: &Context) -> EntitySet<Slot> {
    let uniformity = uniformity(function);
    let ranges = LazyCell::new(|| Ranges::new(function, context));
    let mut wanted = Vec::new();
    let mut refused = EntitySet::new();
    let slot_of = |value: Value| {
        as_slot(function, value)
            .map(|(slot, _)| slot)
            .or(as_indexed(function, value).map(|place| place.slot))
    };
    for &block in &cfg.order {
        refused.extend(function[block].terminator.values().filter_map(slot_of));
        for &inst in &function[block].insts {
            let data = &function[inst];
            for (position, &arg) in data.args.iter().enumerate() {
                let Some(slot) = slot_of(arg) else { continue };
                let is_allowed = match (&data.op, as_indexed(function, arg)) {
                    (Op::PtrAdd, _) => slot_of(inst).is_some() && !data.ty.is_vector(),
                    (Op::Copy(_) | Op::Fill(_), None) => function[data.args[2]].op.is_floating(),
                    (Op::Load(_) | Op::Store(_), None) => position == 0,
                    (Op::Load(_) | Op::Store(_), Some(place)) if position == 0 => {
                        let ty = function.accessed_type(inst);
                        let bytes = context.bytes(ty);
                        let extent = function.slots[slot];
                        wanted.extend(uniformity.varies(place.index).then_some(slot));
                        // Programs cast unaligned pointers, so this must be proved.
                        let is_whole_element = || {
                            1 << ranges.of(function, arg).low.zeros().min(31) >= bytes
                                && extent.align >= bytes
                        };
                        !ty.is_vector()
                            && !ty.is_ptr()
                            && extent.size / bytes <= MAX_ELEMENTS
                            && extent.size.is_multiple_of(bytes)
                            && is_whole_element()
                    }
                    _ => false,
                };
                refused.extend((!is_allowed).then_some(slot));
            }
        }
    }
    let mut chosen = EntitySet::new();
    chosen.extend(wanted.into_iter().filter(|&slot| !refused.contains(slot)));
    chosen
}
