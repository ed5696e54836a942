//! The x86 instructions that LLVM would not choose by itself.

mod gathers;
mod selects;

use manylane_ir::{Function, Op, Value, cfg};

use super::function::Lowering;
use super::repr::{Repr, Reprs};
use super::selector::Selector;
use crate::Level;
use crate::registers::{Emitter, Parts};

/// With more gathered lanes than this in a function, a load for each would overflow the cache of
/// decoded instructions.
const MOST_LANE_LOADS: usize = 640;

pub struct X86Selector {
    /// Whether a gather that has no mask becomes a load for each lane.
    splits_gathers: bool,
}

impl X86Selector {
    pub fn new(e: &Emitter, function: &Function, reprs: &mut Reprs) -> X86Selector {
        reprs.narrow_loads(function, &cfg::reverse_postorder(function));
        let gathers =
            function.instructions().filter(|&it| matches!(function[it].op, Op::Gather(_)));
        let lanes: usize = gathers.map(|it| usize::from(function.ty(it).lanes)).sum();
        X86Selector {
            splits_gathers: e.target.cpu_tuning().gathers_by_microcode
                && e.level != Level::Quick
                && lanes <= MOST_LANE_LOADS,
        }
    }
}

impl Selector for X86Selector {
    fn instruction<'a>(
        &self,
        lowering: &Lowering<'a, '_>,
        value: Value,
        repr: Repr,
    ) -> Option<Parts<'a>> {
        let inst = &lowering.function[value];
        match (&inst.op, &inst.args[..]) {
            (Op::PtrAdd, &[base, offset]) => lowering.lane_of_addresses(base, offset),
            (Op::Concat, lanes) => lowering.blend_loads(lanes, repr),
            (&Op::Gather(access), &[pointers, mask])
                if self.splits_gathers && lowering.is_all_on(mask) =>
            {
                lowering.gather_by_lanes(pointers, repr, access)
            }
            (Op::Select, &[condition, x, y]) => lowering.blend_by_scalar(condition, [x, y], repr),
            _ => None,
        }
    }
}
