//! Finds how each slot is used.

use manylane_ir::{Block, CastOp, Function, Op, SecondaryMap, Slot, Type, Value};

use super::layout::{self, LONG};
use crate::Context;

/// The longest `Copy` or `Fill` that is taken apart.
const MAX_BULK_BYTES: u64 = 2048;

/// A byte of a slot.
#[derive(Clone, Copy)]
pub(super) struct SlotOffset {
    pub slot: Slot,
    pub offset: i64,
}

#[derive(Clone, Default)]
pub(super) struct Usage {
    /// The offset and type of each load and store.
    pub accesses: Vec<(u32, Type)>,
    /// The offset of each store of a long vector.
    long_stores: Vec<u32>,
    pub is_used: bool,
    /// Whether an address into it is used in a way that needs real memory.
    pub is_pinned: bool,
}

impl Usage {
    /// Whether promotion would take apart vectors that memory moves in one step.
    fn cuts_long_vectors(&self, context: &Context) -> bool {
        let pieces = layout::cut(self.accesses.iter().copied(), context);
        let starts_piece = |start| pieces.binary_search_by_key(start, |it| it.start).is_ok();
        let is_shattered = |&(start, ty): &(u32, Type)| {
            let parts = layout::overlapping(&pieces, start..start + context.bytes(ty));
            ty.lanes >= LONG && parts.len() >= LONG.into()
        };
        !self.long_stores.iter().all(starts_piece) || self.accesses.iter().any(is_shattered)
    }
}

pub(super) struct SlotUses {
    /// Where each pointer points, if that is a constant place.
    pub places: SecondaryMap<Value, Option<SlotOffset>>,
    pub usage: SecondaryMap<Slot, Usage>,
    /// The slots that an address of another slot is stored in.
    pub holders: Vec<Slot>,
}

impl SlotUses {
    pub fn new(function: &Function, order: &[Block], context: &Context) -> SlotUses {
        let mut uses = SlotUses {
            places: SecondaryMap::new(),
            usage: SecondaryMap::new(),
            holders: Vec::new(),
        };
        for &block in order {
            for &inst in &function[block].insts {
                uses.visit(function, context, inst);
            }
            function[block].terminator.values().for_each(|value| uses.pin(value));
        }
        for (_, usage) in uses.usage.iter_mut().filter(|it| !it.1.long_stores.is_empty()) {
            usage.is_pinned = usage.is_pinned || usage.cuts_long_vectors(context);
        }
        uses
    }

    pub fn is_promotable(&self, slot: Slot) -> bool {
        self.usage[slot].is_used && !self.usage[slot].is_pinned
    }

    /// Where a pointer points, if that is in a slot that can be promoted.
    pub fn promoted(&self, pointer: Value) -> Option<SlotOffset> {
        self.places[pointer].filter(|place| self.is_promotable(place.slot))
    }

    fn visit(&mut self, function: &Function, context: &Context, inst: Value) {
        let data = &function[inst];
        let args = &data.args[..];
        match data.op {
            Op::SlotAddress(slot) => {
                self.places[inst] = Some(SlotOffset { slot, offset: 0 });
                self.usage[slot].is_used = true;
            }
            _ if args.iter().all(|&arg| self.places[arg].is_none()) => {}
            Op::PtrAdd
                if !data.ty.is_vector()
                    && let Some(bytes) = function.as_signed(args[1]) =>
            {
                self.places[inst] = self.places[args[0]]
                    .map(|place| SlotOffset { offset: place.offset.wrapping_add(bytes), ..place });
            }
            Op::Cast(CastOp::Space) => self.places[inst] = self.places[args[0]],
            // Nothing else can see a slot, so a volatile access to it is like any other.
            Op::Load(_) => self.access(function, context, args[0], data.ty),
            Op::Store(_) => {
                self.access(function, context, args[0], function.ty(args[1]));
                if let Some(place) =
                    self.places[args[0]].filter(|_| function.ty(args[1]).lanes >= LONG)
                {
                    self.usage[place.slot].long_stores.push(place.offset as u32);
                }
                self.holders
                    .extend(self.places[args[1]].and(self.places[args[0]]).map(|place| place.slot));
                self.pin(args[1]);
            }
            Op::Copy(_) | Op::Fill(_)
                if let Some(bytes @ ..=MAX_BULK_BYTES) = function.as_constant(args[2]) =>
            {
                self.require_within(function, args[0], bytes as u32);
                self.require_within(function, args[1], bytes as u32);
            }
            _ => args.iter().for_each(|&arg| self.pin(arg)),
        }
    }

    fn access(&mut self, function: &Function, context: &Context, pointer: Value, ty: Type) {
        self.require_within(function, pointer, context.bytes(ty));
        if let Some(place) = self.places[pointer] {
            self.usage[place.slot].accesses.push((place.offset as u32, ty));
        }
    }

    fn require_within(&mut self, function: &Function, pointer: Value, bytes: u32) {
        let room =
            |place: SlotOffset| 0..=i64::from(function.slots[place.slot].size) - i64::from(bytes);
        if self.places[pointer].is_some_and(|place| !room(place).contains(&place.offset)) {
            self.pin(pointer);
        }
    }

    fn pin(&mut self, pointer: Value) {
        if let Some(place) = self.places[pointer] {
            self.usage[place.slot].is_pinned = true;
        }
    }
}
