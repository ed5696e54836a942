//! Brings a warp's threads together again before they exchange values.
//!
//! A shuffle or a ballot takes in the threads that happen to be together, and the hardware does not
//! promise to rejoin those that a branch or a loop has parted. A sub-group barrier does rejoin them.
//! But it waits for the whole warp, so it must not be put where some threads may never come:
//!
//! ```text
//! while (p[i] != 0) i++;                 while (p[i] != 0) i++;
//! if (lane < 4)                    =>    barrier
//!     x = sub_group_reduce_add(x);       if (lane < 4)
//! barrier(..);                               x = sub_group_reduce_add(x);
//! ```

use manylane_ir::cfg::Cfg;
use manylane_ir::{Block, EntitySet, FuncId, Function, Module, Op, Scope, Span, Type, Value};

use crate::divergence::Divergence;

/// The built-in library puts this before each collective that OpenCL requires a whole sub-group to
/// reach.
fn promises_whole_warp(op: &Op) -> bool {
    matches!(op, Op::Native(name) if &**name == "whole_sub_group")
}

pub fn reconverge_warps(module: &mut Module, kernel: FuncId) {
    let function = &mut module.functions[kernel];
    let cfg = Cfg::of(function);
    let is_collective = |op: &Op| matches!(op, Op::Collective(_, Scope::SubGroup));
    let parted = match function.instructions().any(|inst| is_collective(&function[inst].op)) {
        true => parted_blocks(function, &cfg),
        false => EntitySet::new(),
    };
    let mut forks = EntitySet::new();
    for &block in &cfg.order {
        // Threads that were together at a branch are together on each side of it.
        let only_predecessor = |&block: &Block| match *cfg.predecessors(block) {
            [from] => Some(from),
            _ => None,
        };
        let whole = std::iter::successors(Some(block), only_predecessor)
            .find(|&earlier| !parted.contains(earlier));
        let mut is_promised = false;
        for inst in std::mem::take(&mut function[block].insts) {
            let needs_barrier = match (&function[inst].op, whole) {
                (op, _) if promises_whole_warp(op) => {
                    is_promised = true;
                    false
                }
                (Op::Collective(_, Scope::WorkGroup), _) => true,
                (op, _) if !is_collective(op) => false,
                (_, None) => is_promised,
                (_, Some(whole)) => {
                    forks.extend((whole != block).then_some(whole));
                    whole == block
                }
            };
            if needs_barrier {
                add_barrier(function, block, function[inst].span);
            }
            function[block].insts.push(inst);
        }
    }
    for &fork in cfg.order.iter().filter(|&&block| forks.contains(block)) {
        add_barrier(function, fork, function[fork].span);
    }
    // A promise outlives a collective whose result was not used, perhaps in another function.
    for function in module.functions.values_mut() {
        for block in function.blocks.values_mut() {
            block.insts.retain(|&inst| !promises_whole_warp(&function.values[inst].op));
        }
    }
}

fn add_barrier(function: &mut Function, block: Block, span: Span) {
    let barrier = function.add_value(Op::Barrier(Scope::SubGroup), Type::VOID, &[], span);
    function[block].insts.push(barrier);
}

/// The blocks that some of a warp may run while the rest goes on to another barrier or collective.
/// Threads that only go on to the kernel's end hold up no barrier.
fn parted_blocks(function: &Function, cfg: &Cfg) -> EntitySet<Block> {
    let is_convergent = |&inst: &Value| function[inst].op.is_convergent();
    let mut pending = cfg.order.clone();
    pending.retain(|&block| function[block].insts.iter().any(is_convergent));
    let mut leads_to_one = EntitySet::new();
    while let Some(block) = pending.pop() {
        if leads_to_one.insert(block) {
            pending.extend(cfg.predecessors(block));
        }
    }
    let mut parted = EntitySet::new();
    for (branch, region) in Divergence::of(function).regions() {
        if function.successors(branch).filter(|&next| leads_to_one.contains(next)).count() > 1 {
            parted.extend(region.blocks.iter().copied());
        }
    }
    parted
}
