//! Finds loops in which each work-item reads or writes consecutive memory far from its neighbours',
//! as in `for (k) sum += a[id * n + k]`.
//!
//! One iteration is a gather. Four together are a vector load for each lane and a transposition, so
//! the loop is unrolled until `prepare::coalesce_accesses` can join them.

use manylane_ir::{Block, EntitySet, Function, Terminator, Value};

use crate::Effort;
use crate::analysis::{Divergence, LoopSteps, Order};
use crate::gang::Setting;

/// The bytes that each lane should load at once.
const PIECE_BYTES: i64 = 16;

/// The most instructions that a loop may become.
const UNROLLED_BUDGET: usize = 600;

/// The most that a first variant is unrolled. That has most of the gain, and compiles far sooner.
const QUICK_FACTOR: u32 = 4;

/// The loops to unroll, and the accesses that gain by it.
#[derive(Default)]
pub struct SequentialLoops {
    /// Headers, each with its factor.
    pub loops: Vec<(Block, u32)>,
    pub accesses: EntitySet<Value>,
}

impl SequentialLoops {
    pub fn unroll(&self, function: &mut Function, setting: &Setting, effort: Effort) {
        if self.loops.is_empty() {
            return;
        }
        setting.step("unroll sequential", function, |it| {
            for &(header, factor) in &self.loops {
                let factor = if effort == Effort::Full { factor } else { factor.min(QUICK_FACTOR) };
                manylane_opt::unroll_counted(it, &setting.context(), header, factor);
            }
        });
        setting.clean_up(function);
        setting.simplify_addresses(function);
    }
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
        let steps = LoopSteps::new(function, data);
        let with_advance = |inst: Value| {
            let advance =
                steps.of_access(function, inst).filter(|it| matches!(it, 1 | 2 | 4 | 8))?;
            let step = shapes.shape(function[inst].args[0]).lanes;
            let is_apart =
                !step.is_uniform() && step.stride().is_none_or(|s| s.abs() >= PIECE_BYTES);

            is_apart.then_some((inst, advance))
        };
        let found: Vec<_> = insts().filter_map(with_advance).collect();
        let Some(least) = found.iter().map(|&(_, advance)| advance).min() else { continue };
        // If that is too much code, four bytes for each lane still turn four gathers of bytes into
        // one.
        let factors = [PIECE_BYTES / least, 4 / least].into_iter().filter(|&factor| factor > 1);
        let size = insts().count();
        if let Some(factor) = factors.into_iter().find(|&f| f as usize * size <= UNROLLED_BUDGET) {
            sequential.loops.push((data.header, factor as u32));
            sequential.accesses.extend(found.iter().map(|&(inst, _)| inst));
        }
    }
    sequential
}
