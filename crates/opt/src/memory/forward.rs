//! Replaces loads with values that were stored or loaded before.

use manylane_analysis::is_cycle_entry;
use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{Block, Function, Op, SecondaryMap, Type, Value};

use super::alias::{Aliases, Effects, Location};
use crate::edit::Replacements;
use crate::{Context, Folder};

/// So many of the latest locations are remembered, which keeps the pass linear.
const MAX_KNOWN: usize = 64;
/// Nothing is carried into a loop that has more writes than this.
const MAX_LOOP_WRITES: usize = 128;

/// What memory is known to hold.
type Known = Vec<(Location, Value)>;

/// Removes each load whose value is at hand on every path to it, and each store of what memory
/// already holds. Says whether there was one.
pub fn forward_loads(function: &mut Function, context: &Context) -> bool {
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    let mut aliases = Aliases::new(function, context);
    let mut writes = SecondaryMap::<Block, Vec<Effects>>::new();
    for &block in cfg.order.iter().filter(|&&block| loops.innermost(block).is_some()) {
        let effects = function[block].insts.iter().map(|&inst| aliases.effects(function, inst));
        writes[block] = effects.filter(|effects| !effects.is_read_only()).collect();
    }

    let mut folder = Folder::new(function, context);
    let mut replacements = Replacements::default();
    let mut on_exit = SecondaryMap::<Block, Known>::new();
    let is_reducible = cfg.is_reducible();
    for &block in &cfg.order {
        let mut earlier = cfg
            .predecessors(block)
            .iter()
            .filter(|&&from| cfg.position(from) < cfg.position(block));
        let mut known = earlier.next().map(|&from| on_exit[from].clone()).unwrap_or_default();
        earlier.for_each(|&from| known.retain(|entry| on_exit[from].contains(entry)));
        if is_cycle_entry(&cfg, block) && !known.is_empty() {
            let id = loops.headed_by(block).filter(|_| is_reducible);
            let inside =
                id.into_iter().flat_map(|id| &loops[id].blocks).flat_map(|&block| &writes[block]);
            let inside: Vec<&Effects> = inside.take(MAX_LOOP_WRITES).collect();
            let are_all_known = id.is_some() && inside.len() < MAX_LOOP_WRITES;
            known.retain(|(location, _)| {
                are_all_known && !inside.iter().any(|effects| effects.may_write(location))
            });
        }
        for inst in folder.restart(block) {
            folder.function[inst].args.iter_mut().for_each(|arg| *arg = replacements.resolve(*arg));
            let effects = aliases.effects(folder.function, inst);
            match visit(&mut folder, &mut known, inst, effects) {
                Some(value) => replacements.insert(inst, value),
                None => folder.function[block].insts.push(inst),
            }
        }
        let values = folder.function[block].terminator.values_mut();
        values.for_each(|value| *value = replacements.resolve(*value));
        on_exit[block] = known;
    }
    !replacements.is_empty()
}

/// Updates what is known, and returns what replaces the instruction, if anything does.
fn visit(folder: &mut Folder, known: &mut Known, inst: Value, effects: Effects) -> Option<Value> {
    let data = &folder.function[inst];
    let ty = data.ty;
    let span = data.span;
    let learned = match (&data.op, effects.location()) {
        _ if effects.is_opaque => None,
        (Op::Load(_), Some(location)) => {
            folder.span = span;
            let found = known
                .iter()
                .rev()
                .find_map(|&(held, value)| part_of(folder, value, held.contains(&location)?, ty));
            if found.is_some() {
                return found;
            }
            Some((location, inst))
        }
        (Op::Store(_), Some(location)) if known.contains(&(location, data.args[1])) => {
            return Some(folder.function.undef(Type::VOID));
        }
        (Op::Store(_), Some(location)) => Some((location, data.args[1])),
        _ => None,
    };
    if !effects.is_read_only() {
        known.retain(|(location, _)| !effects.may_write(location));
    }
    if learned.is_some() && known.len() == MAX_KNOWN {
        known.drain(..MAX_KNOWN / 4);
    }
    known.extend(learned);
    None
}

/// What loading `ty` from `offset` bytes into `whole` gives, if that is all of it or one lane.
fn part_of(folder: &mut Folder, whole: Value, offset: u32, ty: Type) -> Option<Value> {
    let held = folder.ty(whole);
    let bytes = |ty: Type| folder.context().bytes(ty);
    let wanted = bytes(ty);
    let lane = bytes(held.element());
    // A pointer that was made from an integer would hide its origin.
    if held.element() != ty.element() && (held.is_ptr() || ty.is_ptr()) {
        return None;
    }
    let part = match wanted {
        _ if wanted == bytes(held) => whole,
        _ if wanted == lane && offset.is_multiple_of(lane) => {
            folder.extract(whole, (offset / lane) as u16)
        }
        _ => return None,
    };
    Some(folder.reinterpret(part, ty))
}
