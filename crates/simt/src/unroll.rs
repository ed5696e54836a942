//! Unrolls the loops that a GPU gains by, further than the optimizer would.

use manylane_ir::cfg::{Cfg, Loop, LoopData, Loops};
use manylane_ir::{Function, Op, Unroll};
use manylane_opt as opt;

/// The optimizer leaves loops around barriers alone for the vectorizer's sake. Here they are best
/// unrolled, if they are small and run few times.
pub fn unroll_barrier_loops(
    function: &mut Function,
    context: &opt::Context,
    options: &opt::Options,
) {
    const MOST_TRIPS: u32 = 16;
    /// No further loop is unrolled in a function of this many instructions.
    const BUDGET: usize = 500;
    while opt::size(function) < BUDGET {
        for data in Loops::of(&Cfg::of(function)).all.values() {
            let mut insts = data.blocks.iter().flat_map(|&block| &function[block].insts);
            if insts.any(|&inst| matches!(function[inst].op, Op::Barrier(_)))
                && function[data.header].unroll == Unroll::Auto
            {
                function[data.header].unroll = Unroll::By(MOST_TRIPS);
            }
        }
        if !opt::unroll_loops(function, context, options) {
            break;
        }
        opt::clean_up(function, context);
    }
}

/// Whether a loop is innermost, and may be copied.
pub fn suits_unrolling(function: &Function, loops: &Loops, id: Loop) -> bool {
    let data = &loops[id];
    let mut insts = data.blocks.iter().flat_map(|&block| &function[block].insts);
    data.blocks.iter().all(|&block| loops.innermost(block) == Some(id))
        && function[data.header].unroll != Unroll::Never
        && !function[data.header].cold
        && !insts.any(|&inst| function[inst].op.is_convergent())
}

/// The most instructions that a loop may become under a plan, and in plain code, which must be quick
/// to compile.
pub const PLANNED_BUDGET: usize = 600;
pub const PLAIN_BUDGET: usize = 160;

/// The most iterations of a loop that fit in `budget` instructions: a power of two.
pub fn most_iterations(function: &Function, data: &LoopData, budget: usize) -> u32 {
    let size: usize = data.blocks.iter().map(|&block| function[block].insts.len()).sum();
    1 << (budget / (size + 1)).max(1).ilog2()
}

/// Lets a thread have the loads of several iterations in flight.
pub fn unroll_inner_loops(
    function: &mut Function,
    context: &opt::Context,
    most: u32,
    budget: usize,
) {
    let loops = Loops::of(&Cfg::of(function));
    let mut changed = false;
    for (id, data) in &loops.all {
        if suits_unrolling(function, &loops, id) {
            let iterations = most.min(most_iterations(function, data, budget));
            changed |= opt::unroll_counted(function, context, data.header, iterations);
        }
    }
    if changed {
        opt::clean_up(function, context);
    }
}
