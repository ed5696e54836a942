//! The HVX instructions that stand for several of the IR's.
//!
//! HVX widens a register into two, one of the even lanes and one of the odd, and narrows from two
//! such. Putting lanes back in order takes the one permute unit, so values stay *dealt* between a
//! widening and a narrowing (`deal`). `sums` selects the widening and accumulating multiplies, and
//! `narrow` the packs that shift and saturate. `stencils` shares overlapping loads, by what
//! `align` knows, and `tables` selects `vlut`. `partial` and `gather` stand in for loads that HVX lacks.

mod align;
mod deal;
mod gather;
mod narrow;
mod partial;
mod stencils;
mod sums;
mod tables;

use manylane_ir::{Access, BinaryOp, CastOp, Function, Module, Op, Value, cfg};

use self::align::Alignments;
use super::function::Lowering;
use super::repr::{Repr, Reprs};
use super::selector::Selector;
use crate::isa::hexagon::is_native;
use crate::registers::{Emitter, Parts};

pub struct Hvx {
    alignments: Alignments,
}

impl Hvx {
    pub fn new(e: &Emitter, module: &Module, function: &Function, reprs: &mut Reprs) -> Hvx {
        let order = cfg::reverse_postorder(function);
        reprs.choose_deals(e, function, &order);
        Hvx { alignments: Alignments::new(module, function, &order) }
    }
}

impl Selector for Hvx {
    fn instruction<'a>(
        &self,
        lowering: &Lowering<'a, '_>,
        value: Value,
        repr: Repr,
    ) -> Option<Parts<'a>> {
        use BinaryOp::{Add, Mul, Shl, Sub};
        use CastOp::*;
        let inst = &lowering.function[value];
        let improved = |access| self.alignments.improve(inst.args[0], access);
        if let Op::Store(access) = inst.op
            && is_native(lowering.e, lowering.ty(inst.args[1]))
        {
            let pointer = lowering.vector_address(&self.alignments, inst.args[0], 0);
            let parts = lowering.parts(inst.args[1]);
            return Some(lowering.store(pointer, &parts, improved(access)));
        }
        if !is_native(lowering.e, inst.ty) {
            return None;
        }
        match inst.op {
            Op::Binary(Add | Sub | Mul | Shl) => lowering.sum(value, repr),
            Op::Cast(op @ (Sext | Zext))
                if lowering.ty(inst.args[0]).is_int() && repr.deal() > 1 =>
            {
                Some(lowering.widen(inst.args[0], op == Sext, repr))
            }
            Op::Cast(op @ (Trunc | SatSigned | SatUnsigned | SatSignedToUnsigned)) => {
                lowering.narrow(op, inst.args[0], repr)
            }
            Op::Load(access) if !access.volatile => {
                lowering.slide(&self.alignments, inst.args[0], repr).or_else(|| {
                    Some(lowering.load(
                        lowering.vector_address(&self.alignments, inst.args[0], 0),
                        repr,
                        improved(access),
                    ))
                })
            }
            Op::MaskedLoad(access) if !access.volatile => {
                let pointer = lowering.scalar(inst.args[0]);
                lowering.partial_load(pointer, inst.args[1], repr, improved(access))
            }
            Op::Gather(access) if !access.volatile && lowering.is_all_on(inst.args[1]) => {
                lowering.gather_in_loop(inst.args[0], repr, access)
            }
            Op::Shuffle(_) => Some(lowering.shift_lanes(
                &inst.args,
                stencils::first_of_run(lowering.function, value)?,
                repr,
            )),
            Op::Permute => lowering.look_up(inst.args[0], inst.args[1], repr),
            _ => None,
        }
    }

    fn improve(&self, address: Value, access: Access) -> Access {
        self.alignments.improve(address, access)
    }

    fn reorder<'a>(&self, lowering: &Lowering<'a, '_>, value: Value, repr: Repr) -> Parts<'a> {
        let Op::ConstLanes(lanes) = &lowering.function[value].op else {
            return lowering.deal_again(&lowering.values[value], lowering.own_repr(value), repr);
        };
        let dealt: Vec<_> = (0..lanes.len()).map(|place| lanes[repr.lane_at(place)]).collect();
        lowering.constant_parts(lowering.ty(value), &dealt, repr)
    }
}
