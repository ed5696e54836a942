//! What is worked out once for each function: where its values lie, and where parted paths meet.

use std::ops::Range;

use manylane_ir::cfg::Cfg;
use manylane_ir::{Block, Function, Op, SecondaryMap, Terminator, Type, Value};

use crate::{UNSPECIFIED, numeric};

pub(crate) struct Plan {
    /// Each value's lanes among the registers.
    pub places: SecondaryMap<Value, Range<usize>>,
    /// The registers at the start of a call, constants in place.
    pub registers: Vec<u64>,
    /// Each block's immediate post-dominator, where it has one short of the return.
    pub meeting: SecondaryMap<Block, Option<Block>>,
}

impl Plan {
    pub fn new(function: &Function, size: Type) -> Plan {
        let cfg = Cfg::new(function);
        let meeting = post_dominators(function, &cfg);
        let mut plan = Plan { places: SecondaryMap::new(), registers: Vec::new(), meeting };
        for data in cfg.order.iter().map(|&block| &function[block]) {
            let used = data.insts.iter().flat_map(|&inst| &function[inst].args);
            let values = data.params.iter().chain(&data.insts).chain(used).copied();
            for value in values.chain(data.terminator.values()) {
                let ty = numeric(function.ty(value), size);
                if ty != Type::VOID && plan.places[value].is_empty() {
                    let (start, lanes) = (plan.registers.len(), usize::from(ty.lanes));
                    plan.places[value] = start..start + lanes;
                    plan.registers.extend((0..lanes).map(|lane| match function[value].op {
                        Op::Undef => ty.wrap(UNSPECIFIED),
                        _ => ty.wrap(function.constant_lane(value, lane).unwrap_or(0)),
                    }));
                }
            }
        }
        plan
    }
}

/// Dominators of the reversed graph, whose entry stands for the return.
fn post_dominators(function: &Function, cfg: &Cfg) -> SecondaryMap<Block, Option<Block>> {
    let mirror = |block: Block| Block::from_u32(block.as_u32() + 1);
    let mut reversed = Function::new("", &[], Type::VOID);
    let unused = reversed.undef(Type::I32);
    let fan_out = |targets: &mut dyn Iterator<Item = &Block>| Terminator::Switch {
        value: unused,
        cases: Vec::new(),
        edges: targets.map(|&block| mirror(block).into()).collect(),
    };
    let returns = |block: &&Block| matches!(function[**block].terminator, Terminator::Return(_));
    reversed[Function::ENTRY].terminator = fan_out(&mut cfg.order.iter().filter(returns));
    for block in function.blocks.keys() {
        let mirrored = reversed.add_block();
        reversed[mirrored].terminator = fan_out(&mut cfg.predecessors(block).iter());
    }
    let reversed = Cfg::new(&reversed);
    let mut meeting = SecondaryMap::new();
    for &block in &cfg.order {
        let parent = reversed.dominator(mirror(block));
        meeting[block] = parent.and_then(|b| b.as_u32().checked_sub(1)).map(Block::from_u32);
    }
    meeting
}
