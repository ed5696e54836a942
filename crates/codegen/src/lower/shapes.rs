//! Chooses how each value is held in registers.
//!
//! Left to itself, LLVM packs a boolean vector into bytes at the end of each block and unpacks it
//! at each use. So each is given a width, that of the lanes that it was computed from.

use manylane_ir::{Block, CastOp, Function, Op, SecondaryMap, Type, Value};

use crate::registers::Emitter;

/// How a value is held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    /// The value's type, or for a mask that is held as integers, theirs.
    pub held: Type,
    /// The lanes in each part but the last.
    pub part_lanes: u16,
}

impl Shape {
    /// The shape of a value that is no mask, or of a mask with no better width.
    pub fn standard(e: &Emitter, ty: Type) -> Shape {
        if is_mask(ty) {
            let filling = e.target.vector_bytes() * 8 / u32::from(ty.lanes).next_power_of_two();
            return Shape::mask(e, ty.lanes, filling.clamp(8, 32));
        }
        Shape {
            held: ty,
            part_lanes: if ty.is_vector() { e.lanes_for(e.lane_bits(ty)) } else { 1 },
        }
    }

    /// The shape of a mask that goes with lanes of this width.
    pub fn mask(e: &Emitter, lanes: u16, bits: u32) -> Shape {
        let element = if e.isa.has_integer_masks(e.target) { Type::int(bits) } else { Type::BOOL };
        Shape { held: element.with_lanes(lanes), part_lanes: e.lanes_for(bits) }
    }

    /// The first lane and the type of each part.
    pub fn parts(self) -> impl Iterator<Item = (u16, Type)> {
        let Shape { held, part_lanes } = self;
        let starts = (0..held.lanes).step_by(part_lanes.into());
        starts.map(move |start| (start, held.with_lanes(part_lanes.min(held.lanes - start))))
    }
}

pub fn is_mask(ty: Type) -> bool {
    ty.is_bool() && ty.is_vector()
}

/// The widths of masks, from the one that is most worth keeping when two meet.
const WIDTHS: [u8; 4] = [32, 16, 8, 64];

/// For each value that has one, the lane width whose registers it is parted like.
pub struct Shapes(SecondaryMap<Value, Option<u8>>);

impl Shapes {
    pub fn new(e: &Emitter, function: &Function, order: &[Block]) -> Shapes {
        let mut shapes = Shapes(SecondaryMap::new());
        // Any choice is correct, and two rounds carry a width around a loop.
        for _ in 0..2 {
            order.iter().for_each(|&block| shapes.spread_mask_widths(e, function, block));
        }
        shapes.narrow_loads(function, order);
        shapes
    }

    pub fn of(&self, e: &Emitter, function: &Function, value: Value) -> Shape {
        let ty = function.ty(value);
        match self.0[value] {
            Some(bits) if is_mask(ty) => Shape::mask(e, ty.lanes, bits.into()),
            Some(bits) => Shape { held: ty, part_lanes: e.lanes_for(bits.into()) },
            None => Shape::standard(e, ty),
        }
    }

    fn spread_mask_widths(&mut self, e: &Emitter, function: &Function, block: Block) {
        for &value in function[block].insts.iter().filter(|&&value| is_mask(function.ty(value))) {
            let inst = &function[value];
            match inst.op {
                Op::Compare(_) if !function.ty(inst.args[0]).is_bool() => {
                    self.0[value] = Some(e.lane_bits(function.ty(inst.args[0])) as u8);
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
            let both = [self.0[value], self.0[source]];
            self.0[value] = WIDTHS.into_iter().find(|&width| both.contains(&Some(width)));
        }
    }

    /// A load that is only widened is made in the pieces that the widening takes, since one
    /// instruction does both.
    fn narrow_loads(&mut self, function: &Function, order: &[Block]) {
        let mut uses = SecondaryMap::<Value, u32>::new();
        let insts = || order.iter().flat_map(|&block| &function[block].insts);
        let operands = insts().flat_map(|&value| function[value].args.iter().copied());
        let ends = order.iter().flat_map(|&block| function[block].terminator.values());
        operands.chain(ends).for_each(|value| uses[value] += 1);
        for inst in insts().map(|&value| &function[value]) {
            use CastOp::*;
            if let Op::Cast(Sext | Zext | SignedToFloat | UnsignedToFloat | FloatResize) = inst.op
                && let source = inst.args[0]
                && matches!(function[source].op, Op::Load(_))
                && uses[source] == 1
                && inst.ty.is_vector()
                && inst.ty.bits() > function.ty(source).bits()
            {
                self.0[source] = Some(inst.ty.bits() as u8);
            }
        }
    }
}
