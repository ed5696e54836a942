//! Loops in which each work-item walks along a row of its own.
//!
//! One round of such a loop is a gather. Several rounds together are a vector load for each lane
//! and a transposition, so the loop is unrolled until regrouping can see that.

use manylane_ir::{Block, EntitySet, Function, Op, Terminator, Value};

use crate::analysis::{Divergence, LoopSteps, Order};

/// The bytes that each lane should load at once.
const PIECE_BYTES: i64 = 16;

/// The most instructions that a loop may become.
const UNROLLED_BUDGET: usize = 600;

/// The loops to unroll, and the accesses that gain by it.
#[derive(Default)]
pub struct SequentialLoops {
    /// Headers, each with its factor.
    pub loops: Vec<(Block, u32)>,
    pub accesses: EntitySet<Value>,
}

/// The function must be in normal form.
pub fn find(function: &Function, order: &Order, shapes: &Divergence) -> SequentialLoops {
    let mut sequential = SequentialLoops::default();
    for (id, data) in &order.loops.all {
        let branches =
            |&&block: &&Block| matches!(function[block].terminator, Terminator::Branch { .. });
        if data.blocks.iter().filter(branches).count() != 1 || !shapes.deferred_exits(id).is_empty()
        {
            continue;
        }
        let insts = || data.blocks.iter().flat_map(|&block| function[block].insts.iter().copied());
        let iteration = LoopSteps::new(function, data);
        let walking = |inst: Value| {
            let (Op::Load(_) | Op::Store(_)) = function[inst].op else { return None };
            let pointer = function[inst].args[0];
            let step = shapes.shape(pointer).lanes;
            let is_apart =
                !step.is_uniform() && step.stride().is_none_or(|s| s.abs() >= PIECE_BYTES);
            let advance =
                iteration.advance(pointer).filter(|advance| matches!(advance, 1 | 2 | 4 | 8))?;
            is_apart.then_some((inst, advance))
        };
        let found: Vec<_> = insts().filter_map(walking).collect();
        let Some(least) = found.iter().map(|&(_, advance)| advance).min() else { continue };
        // Four bytes are still worth having: they make one gather of four.
        let factors = [PIECE_BYTES / least, 4 / least].into_iter().filter(|&factor| factor > 1);
        let size = insts().count();
        if let Some(factor) = factors.into_iter().find(|&f| f as usize * size <= UNROLLED_BUDGET) {
            sequential.loops.push((data.header, factor as u32));
            sequential.accesses.extend(found.iter().map(|&(inst, _)| inst));
        }
    }
    sequential
}
