//! Chooses each value's representation: how it is held in registers.
//!
//! Left to itself, LLVM packs a boolean vector into bytes at the end of each block and unpacks it
//! at each use. So each is given a width, that of the lanes that it was computed from.

use manylane_analysis::use_counts;
use manylane_ir::{Block, CastOp, Function, Op, SecondaryMap, Type, Value};

use crate::registers::Emitter;

/// How a value is held: in one or more *parts*, each of which is a register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Repr {
    /// The value's type, or for a mask that is held as integers, theirs.
    pub held: Type,
    /// The lanes in each part but the last.
    pub part_lanes: u16,
    pub order: LaneOrder,
}

/// Which lanes are in which part. The default has them in order, and a
/// [`Selector`](super::selector::Selector) gives any other its meaning.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LaneOrder(pub u16);

impl Repr {
    /// The representation of a value that is no mask, or of a mask with no better width.
    pub fn standard(e: &Emitter, ty: Type) -> Repr {
        if is_mask(ty) {
            let filling = e.target.vector_bytes() * 8 / u32::from(ty.lanes).next_power_of_two();
            return Repr::mask(e, ty.lanes, filling.clamp(8, 32));
        }
        Repr {
            held: ty,
            part_lanes: if ty.is_vector() { e.isa.part_lanes(e, ty) } else { 1 },
            order: LaneOrder::default(),
        }
    }

    /// The representation of a mask that goes with lanes of this width.
    pub fn mask(e: &Emitter, lanes: u16, bits: u32) -> Repr {
        let part_lanes = e.isa.part_lanes(e, Type::int(bits).with_lanes(lanes));
        let element = match part_lanes {
            _ if !e.isa.has_integer_masks(e.target) => Type::BOOL,
            1 => Type::I32,
            _ => Type::int(bits),
        };
        Repr { held: element.with_lanes(lanes), part_lanes, order: LaneOrder::default() }
    }

    /// The type of each part.
    pub fn parts(self) -> impl Iterator<Item = Type> {
        let Repr { held, part_lanes, .. } = self;
        let starts = (0..held.lanes).step_by(part_lanes.into());
        starts.map(move |start| held.with_lanes(part_lanes.min(held.lanes - start)))
    }
}

pub fn is_mask(ty: Type) -> bool {
    ty.is_bool() && ty.is_vector()
}

/// The widths of masks, from the one that is most worth keeping when two meet.
const WIDTHS: [u8; 4] = [32, 16, 8, 64];

/// The choices for one function.
#[derive(Default)]
pub struct Reprs {
    /// For each value that has one, the width of lanes to assume when it is cut into parts.
    widths: SecondaryMap<Value, Option<u8>>,
    pub orders: SecondaryMap<Value, LaneOrder>,
    pub use_counts: SecondaryMap<Value, u32>,
}

impl Reprs {
    pub fn new(e: &Emitter, function: &Function, order: &[Block]) -> Reprs {
        let mut reprs = Reprs { use_counts: use_counts(function), ..Reprs::default() };
        // Any choice is correct, and two sweeps carry a width around a loop.
        for _ in 0..2 {
            order.iter().for_each(|&block| reprs.spread_mask_widths(e, function, block));
        }
        reprs
    }

    /// The representation of a value, with its lanes in order.
    pub fn of(&self, e: &Emitter, function: &Function, value: Value) -> Repr {
        let ty = function.ty(value);
        match self.widths[value] {
            Some(bits) if is_mask(ty) => Repr::mask(e, ty.lanes, bits.into()),
            Some(bits) => {
                Repr { held: ty, ..Repr::standard(e, ty.with_element(Type::int(bits.into()))) }
            }
            None => Repr::standard(e, ty),
        }
    }

    fn spread_mask_widths(&mut self, e: &Emitter, function: &Function, block: Block) {
        for &value in function[block].insts.iter().filter(|&&value| is_mask(function.ty(value))) {
            let inst = &function[value];
            match inst.op {
                Op::Compare(_) if !function.ty(inst.args[0]).is_bool() => {
                    let ty = function.ty(inst.args[0]);
                    // Where a vector is held as scalars, so is a mask of 64-bit lanes.
                    let is_scalars = e.isa.part_lanes(e, ty) == 1;
                    self.widths[value] = Some(if is_scalars { 64 } else { e.lane_bits(ty) as u8 });
                }
                _ => inst.args.iter().for_each(|&arg| self.meet(function, value, arg)),
            }
        }
        for edge in function[block].terminator.edges() {
            for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                self.meet(function, param, arg);
            }
        }
    }

    fn meet(&mut self, function: &Function, value: Value, source: Value) {
        if is_mask(function.ty(source)) {
            let both = [self.widths[value], self.widths[source]];
            self.widths[value] = WIDTHS.into_iter().find(|&width| both.contains(&Some(width)));
        }
    }

    /// A load that is only widened is made in the pieces that the widening takes, since one
    /// instruction does both.
    pub fn narrow_loads(&mut self, function: &Function, order: &[Block]) {
        let insts = order.iter().flat_map(|&block| &function[block].insts);
        for inst in insts.map(|&value| &function[value]) {
            use CastOp::*;
            if let Op::Cast(Sext | Zext | SignedToFloat | UnsignedToFloat | FloatResize) = inst.op
                && let source = inst.args[0]
                && matches!(function[source].op, Op::Load(_))
                && self.use_counts[source] == 1
                && inst.ty.is_vector()
                && inst.ty.bits() > function.ty(source).bits()
            {
                self.widths[source] = Some(inst.ty.bits() as u8);
            }
        }
    }
}
