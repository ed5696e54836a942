//! Removes stores that nothing can read.

use manylane_analysis::Origin;
use manylane_ir::cfg::Cfg;
use manylane_ir::{EntitySet, Function, Op};

use super::alias::{Aliases, Location};
use crate::Context;

/// So many of the next stores are remembered, which keeps the pass linear.
const MAX_PENDING: usize = 64;

/// Removes each write that its block overwrites unread, and each write to a slot that is never
/// read. Says whether there was one.
pub fn remove_dead_stores(function: &mut Function, context: &Context) -> bool {
    let cfg = Cfg::of(function);
    let mut aliases = Aliases::new(function, context);
    let mut read_slots = EntitySet::new();
    if !function.slots.is_empty() {
        for inst in function.instructions() {
            if let Some(Location { object: Origin::Slot(slot), .. }) =
                aliases.effects(function, inst).reads
            {
                read_slots.insert(slot);
            }
        }
    }
    let mut removed = false;
    for &block in &cfg.order {
        let mut overwritten: Vec<Location> = Vec::new();
        let mut insts = std::mem::take(&mut function[block].insts);
        insts.reverse();
        insts.retain(|&inst| {
            let effects = aliases.effects(function, inst);
            let is_plain = matches!(function[inst].op, Op::Store(_) | Op::Copy(_) | Op::Fill(_))
                && !effects.is_opaque;
            if let Some(location) = effects.writes.filter(|_| is_plain) {
                let is_unread = location.is_own()
                    && matches!(location.object, Origin::Slot(slot) if !read_slots.contains(slot));
                if is_unread || overwritten.iter().any(|later| later.contains(&location).is_some())
                {
                    removed = true;
                    return false;
                }
                if overwritten.len() == MAX_PENDING {
                    overwritten.drain(..MAX_PENDING / 4);
                }
                overwritten.push(location);
            }
            if effects.reads.is_some() || effects.is_opaque {
                overwritten.retain(|location| !effects.may_read(location));
            }
            true
        });
        insts.reverse();
        function[block].insts = insts;
    }
    removed
}
