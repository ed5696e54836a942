//! The HVX instructions that stand for several of the IR's.
//!
//! HVX widens a register into two, one of the even lanes and one of the odd, and narrows from two
//! such. Putting lanes back in order takes the one permute unit, so values stay *dealt* between a
//! widening and a narrowing (`deal`). `sums` selects the widening and accumulating multiplies, and
//! `narrow` the packs that shift and saturate. `stencils` shares overlapping loads, by what
//! `align` knows, and `tables` selects `vlut`.

mod align;
mod deal;
mod narrow;
mod stencils;
mod sums;
mod tables;

use manylane_ir::{BinaryOp, CastOp, Op, Value};

pub use self::align::Alignments;
use super::function::Lowering;
use super::repr::Repr;
use crate::isa::hexagon::is_native;
use crate::registers::Parts;

impl<'a> Lowering<'a, '_> {
    /// `None` leaves the instruction to the usual lowering.
    pub fn hvx_instruction(&self, value: Value, repr: Repr) -> Option<Parts<'a>> {
        use BinaryOp::{Add, Mul, Shl, Sub};
        use CastOp::*;
        let inst = &self.function[value];
        let improved = |access| self.alignments.improve(inst.args[0], access);
        if let Op::Store(access) = inst.op
            && is_native(self.e, self.ty(inst.args[1]))
        {
            let (pointer, parts) = (self.vector_address(inst.args[0], 0), self.parts(inst.args[1]));
            return Some(self.store(pointer, &parts, improved(access)));
        }
        if !is_native(self.e, inst.ty) {
            return None;
        }
        match inst.op {
            Op::Binary(Add | Sub | Mul | Shl) => self.sum(value, repr),
            Op::Cast(op @ (Sext | Zext)) if self.ty(inst.args[0]).is_int() && repr.deal > 1 => {
                Some(self.widen(inst.args[0], op == Sext, repr))
            }
            Op::Cast(op @ (Trunc | SatSigned | SatUnsigned | SatSignedToUnsigned)) => {
                self.narrow(op, inst.args[0], repr)
            }
            Op::Load(access) if !access.volatile => self.slide(inst.args[0], repr).or_else(|| {
                Some(self.load(self.vector_address(inst.args[0], 0), repr, improved(access)))
            }),
            Op::Shuffle(_) => Some(self.shift_lanes(
                &inst.args,
                stencils::first_of_run(self.function, value)?,
                repr,
            )),
            Op::Permute => self.look_up(inst.args[0], inst.args[1], repr),
            _ => None,
        }
    }
}
