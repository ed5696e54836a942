//! Scalar replacement (SROA): promotes slots to SSA values, be they scalars, vectors, structs,
//! unions or arrays. Each slot is cut into pieces by the way it is accessed, and each piece is a
//! variable.

mod copies;
mod indexed;
mod layout;
mod uses;

use std::ops::Range;

use manylane_ir::cfg::Cfg;
use manylane_ir::{Args, BinaryOp, Block, Function, Op, SecondaryMap, Slot, Type, Value};

use crate::edit::{Replacements, dominator_preorder};
use crate::ssa::{Renamer, Variable};
use crate::{Context, Folder, remove_dead_code};
pub use indexed::select_from_small_arrays;
use layout::Piece;
use uses::{SlotOffset, SlotUses};

/// Promoting a pointer frees what it points to. This many levels of that are followed.
const MAX_LEVELS: usize = 6;

/// Replaces with values each slot that is only loaded, stored, copied and filled, at constant
/// offsets. Says whether there was one.
pub fn promote_slots(function: &mut Function, context: &Context) -> bool {
    if function.slots.is_empty() {
        return false;
    }
    let mut promoted = false;
    for _ in 0..MAX_LEVELS {
        let cfg = Cfg::of(function);
        let mut uses = SlotUses::new(function, &cfg.order, context);
        if !function.slots.keys().any(|slot| uses.is_promotable(slot)) {
            break;
        }
        if copies::expand(function, &cfg.order, &mut uses, context) {
            uses = SlotUses::new(function, &cfg.order, context);
        }
        rewrite(function, &cfg, &uses, context);
        promoted = true;
        if !uses.holders.iter().any(|&slot| uses.is_promotable(slot)) {
            remove_dead_code(function);
            break;
        }
        crate::clean_up(function, context);
    }
    promoted
}

/// Forgets the slots that nothing names, so that no later stage makes room for them.
pub(crate) fn drop_unused_slots(function: &mut Function) {
    let old = std::mem::take(&mut function.slots);
    let mut renumbered = SecondaryMap::<Slot, Option<Slot>>::new();
    for inst in function.instructions().collect::<Vec<_>>() {
        if let Op::SlotAddress(slot) = &mut function.values[inst].op {
            *slot = *renumbered[*slot].get_or_insert_with(|| function.slots.push(old[*slot]));
        }
    }
}

/// The pieces of all promoted slots. A piece's index is that of its variable.
struct Pieces {
    all: Vec<Piece>,
    of_slot: SecondaryMap<Slot, Range<usize>>,
}

impl Pieces {
    fn overlapping(&self, place: SlotOffset, bytes: u32) -> Range<usize> {
        let own = &self.of_slot[place.slot];
        let start = place.offset as u32;
        let found = layout::overlapping(&self.all[own.clone()], start..start + bytes);
        own.start + found.start..own.start + found.end
    }
}

/// A load or a store of a promoted slot.
struct SlotAccess {
    place: SlotOffset,
    ty: Type,
    stored: Option<Value>,
}

fn as_access(function: &Function, uses: &SlotUses, inst: Value) -> Option<SlotAccess> {
    let (Op::Load(_) | Op::Store(_)) = function[inst].op else { return None };
    let place = uses.promoted(function[inst].args[0])?;
    let stored = function[inst].args.get(1).copied();
    Some(SlotAccess { place, ty: function.accessed_type(inst), stored })
}

fn rewrite(function: &mut Function, cfg: &Cfg, uses: &SlotUses, context: &Context) {
    let mut pieces = Pieces { all: Vec::new(), of_slot: SecondaryMap::new() };
    for slot in function.slots.keys().filter(|&slot| uses.is_promotable(slot)) {
        let first = pieces.all.len();
        pieces.all.extend(layout::cut(uses.usage[slot].accesses.iter().copied(), context));
        pieces.of_slot[slot] = first..pieces.all.len();
    }
    let variables = find_variables(function, &cfg.order, uses, &pieces, context);
    let renamer = Renamer::new(function, cfg, &variables);
    let mut slots = PromotedSlots { folder: Folder::new(function, context), renamer, pieces };
    let mut replacements = Replacements::default();
    for block in dominator_preorder(cfg) {
        slots.renamer.enter(block);
        for inst in slots.folder.restart(block) {
            let function = &mut *slots.folder.function;
            // `uses` knows the operands as they were before any were replaced.
            let access = as_access(function, uses, inst);
            function[inst].args.iter_mut().for_each(|arg| *arg = replacements.resolve(*arg));
            slots.folder.span = function[inst].span;
            match access {
                Some(SlotAccess { place, stored: Some(value), .. }) => {
                    slots.store(place, replacements.resolve(value))
                }
                Some(SlotAccess { place, ty, .. }) => {
                    replacements.insert(inst, slots.load(place, ty))
                }
                None => function[block].insts.push(inst),
            }
        }
        let function = &mut *slots.folder.function;
        let values = function[block].terminator.values_mut();
        values.for_each(|value| *value = replacements.resolve(*value));
        slots.renamer.leave(function, block);
    }
}

fn find_variables(
    function: &Function,
    order: &[Block],
    uses: &SlotUses,
    pieces: &Pieces,
    context: &Context,
) -> Vec<Variable> {
    let unwritten = |piece: &Piece| Variable { ty: piece.ty, writers: Default::default() };
    let mut variables: Vec<Variable> = pieces.all.iter().map(unwritten).collect();
    let mut crosses_blocks = vec![false; variables.len()];
    for &block in order {
        for SlotAccess { place, ty, stored } in
            function[block].insts.iter().filter_map(|&inst| as_access(function, uses, inst))
        {
            for index in pieces.overlapping(place, context.bytes(ty)) {
                let writers = &mut variables[index].writers;
                if writers.last() != Some(&block) {
                    crosses_blocks[index] |= stored.is_none()
                        || ty != pieces.all[index].ty
                        || place.offset != pieces.all[index].start.into();
                    writers.extend(stored.map(|_| block));
                }
            }
        }
    }
    for (variable, _) in variables.iter_mut().zip(crosses_blocks).filter(|(_, crosses)| !crosses) {
        variable.writers.clear();
    }
    variables
}

/// Loads and stores that act on variables.
struct PromotedSlots<'a> {
    folder: Folder<'a>,
    renamer: Renamer<'a>,
    pieces: Pieces,
}

/// One lane of a piece.
struct Cell {
    variable: usize,
    lane: u16,
    start: u32,
    bytes: u32,
}

impl PromotedSlots<'_> {
    fn load(&mut self, place: SlotOffset, ty: Type) -> Value {
        if let Some(variable) = self.exact_piece(place, ty) {
            return self.folder.reinterpret(self.renamer.read(variable), ty);
        }
        let bytes = self.folder.context().bytes(ty.element());
        let spanned = self.pieces.overlapping(place, self.folder.context().bytes(ty));
        if let [low, high] = self.pieces.all[spanned.clone()]
            && ty.is_vector()
            && [low.ty, high.ty] == [ty; 2]
            && (place.offset as u32 - low.start).is_multiple_of(bytes)
        {
            let first = ((place.offset as u32 - low.start) / bytes) as u16;
            let both =
                [spanned.start, spanned.start + 1].map(|variable| self.renamer.read(variable));
            return self.folder.emit(Op::Shuffle((first..first + ty.lanes).collect()), ty, &both);
        }
        let lane = |lane: u16| {
            let place =
                SlotOffset { offset: place.offset + i64::from(u32::from(lane) * bytes), ..place };
            let mut gathered = self.folder.constant(Type::int(bytes * 8), 0);
            for cell in self.cells(place, bytes) {
                let held = self.folder.extract(self.renamer.read(cell.variable), cell.lane);
                let moved = self.align(held, cell.start, place.offset as u32, bytes);
                gathered = self.folder.binary(BinaryOp::Or, gathered, moved);
            }
            self.folder.reinterpret(gathered, ty.element())
        };
        let lanes: Args = (0..ty.lanes).map(lane).collect();
        self.folder.concat(&lanes)
    }

    fn store(&mut self, place: SlotOffset, value: Value) {
        let ty = self.folder.ty(value);
        if let Some(variable) = self.exact_piece(place, ty) {
            let value = self.folder.reinterpret(value, self.pieces.all[variable].ty);
            return self.renamer.write(variable, value);
        }
        let bytes = self.folder.context().bytes(ty.element());
        let ones = self.folder.constant(Type::int(bytes * 8), u64::MAX);
        for lane in 0..ty.lanes {
            let start = place.offset as u32 + u32::from(lane) * bytes;
            let scalar = self.folder.extract(value, lane);
            for cell in self.cells(SlotOffset { offset: start.into(), ..place }, bytes) {
                let [moved, mask] =
                    [scalar, ones].map(|it| self.align(it, start, cell.start, cell.bytes));
                let folder = &mut self.folder;
                let whole = self.renamer.read(cell.variable);
                let old = folder.extract(whole, cell.lane);
                let old_bits = folder.reinterpret(old, folder.ty(mask));
                let others = folder.not(mask);
                let kept = folder.binary(BinaryOp::And, old_bits, others);
                let merged = folder.binary(BinaryOp::Or, kept, moved);
                let merged = folder.reinterpret(merged, folder.ty(old));
                self.renamer.write(cell.variable, folder.insert(whole, cell.lane, merged));
            }
        }
    }

    fn exact_piece(&self, place: SlotOffset, ty: Type) -> Option<usize> {
        let bytes = self.folder.context().bytes(ty);
        let index = self.pieces.overlapping(place, bytes).start;
        let piece = self.pieces.all[index];
        (i64::from(piece.start) == place.offset && piece.end - piece.start == bytes)
            .then_some(index)
    }

    fn cells(&self, place: SlotOffset, length: u32) -> Vec<Cell> {
        let first = place.offset as u32;
        let end = place.offset as u32 + length;
        let cells_of = |variable: usize| {
            let piece = self.pieces.all[variable];
            let bytes = self.folder.context().bytes(piece.ty.element());
            let lanes = first.saturating_sub(piece.start) / bytes
                ..(end.min(piece.end) - piece.start).div_ceil(bytes);
            lanes.map(move |lane| Cell {
                variable,
                lane: lane as u16,
                start: piece.start + lane * bytes,
                bytes,
            })
        };
        self.pieces.overlapping(place, length).flat_map(cells_of).collect()
    }

    /// What loading `bytes` bytes at offset `to` would give, from zeroed memory with `scalar` at
    /// `from`.
    fn align(&mut self, scalar: Value, from: u32, to: u32, bytes: u32) -> Value {
        let folder = &mut self.folder;
        let bits =
            folder.reinterpret(scalar, Type::int(folder.context().bytes(folder.ty(scalar)) * 8));
        let lowered =
            folder.binary_imm(BinaryOp::Lshr, bits, u64::from(to.saturating_sub(from)) * 8);
        let resized = folder.resize(lowered, Type::int(bytes * 8), false);
        folder.binary_imm(BinaryOp::Shl, resized, u64::from(from.saturating_sub(to)) * 8)
    }
}
