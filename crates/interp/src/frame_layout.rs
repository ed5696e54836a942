//! What is worked out once for each function: where its values lie, and where parted paths meet.

use std::ops::Range;

use manylane_ir::cfg::{Cfg, post_dominators};
use manylane_ir::{Block, Function, Op, SecondaryMap, Type, Value};

use crate::{UNSPECIFIED, numeric};

pub(crate) struct FrameLayout {
    /// Each value's lanes among the registers.
    pub places: SecondaryMap<Value, Range<usize>>,
    /// The registers at the start of a call, constants in place.
    pub registers: Vec<u64>,
    /// Each block's immediate post-dominator, where it has one short of the return.
    pub meeting: SecondaryMap<Block, Option<Block>>,
}

impl FrameLayout {
    pub fn new(function: &Function, size: Type) -> FrameLayout {
        let cfg = Cfg::of(function);
        let meeting = post_dominators(function, &cfg);
        let mut layout =
            FrameLayout { places: SecondaryMap::new(), registers: Vec::new(), meeting };
        for &block in &cfg.order {
            let defined = function[block].params.iter().chain(&function[block].insts).copied();
            for value in defined.chain(function.uses_in(block)) {
                let ty = numeric(function.ty(value), size);
                if ty != Type::VOID && layout.places[value].is_empty() {
                    let start = layout.registers.len();
                    let lanes = usize::from(ty.lanes);
                    layout.places[value] = start..start + lanes;
                    layout.registers.extend((0..lanes).map(|lane| match function[value].op {
                        Op::Undef => ty.wrap(UNSPECIFIED),
                        _ => ty.wrap(function.constant_lane(value, lane).unwrap_or(0)),
                    }));
                }
            }
        }
        layout
    }
}
