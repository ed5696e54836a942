//! Unrolls the loops that a GPU gains by, further than the optimizer would.

use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{Function, Op, Unroll};
use manylane_opt as opt;

/// The optimizer leaves loops around barriers alone for the vectorizer's sake. Here they are best
/// unrolled, if they are small and run at most twice `most` times.
pub fn unroll_barrier_loops(
    function: &mut Function,
    context: &opt::Context,
    options: &opt::Options,
    most: u32,
) {
    /// No further loop is unrolled in a function of this many instructions.
    const BUDGET: usize = 500;
    while opt::size(function) < BUDGET {
        for data in Loops::of(&Cfg::of(function)).all.values() {
            let mut insts = data.blocks.iter().flat_map(|&block| &function[block].insts);
            if insts.any(|&inst| matches!(function[inst].op, Op::Barrier(_)))
                && function[data.header].unroll == Unroll::Auto
            {
                function[data.header].unroll = Unroll::By(2 * most);
            }
        }
        if !opt::unroll_loops(function, context, options) {
            break;
        }
        opt::clean_up(function, context);
    }
}

/// Lets a thread have the loads of several iterations in flight.
pub fn unroll_inner_loops(function: &mut Function, context: &opt::Context, most: u32) {
    /// The most instructions that a loop may become.
    const BUDGET: usize = 600;
    let loops = Loops::of(&Cfg::of(function));
    for (id, data) in &loops.all {
        let insts: Vec<_> = data.blocks.iter().flat_map(|&block| &function[block].insts).collect();
        if data.blocks.iter().all(|&block| loops.innermost(block) == Some(id))
            && function[data.header].unroll != Unroll::Never
            && !insts.iter().any(|&&inst| function[inst].op.is_convergent())
        {
            let iterations = most.min(1 << (BUDGET / (insts.len() + 1)).max(1).ilog2());
            opt::unroll_counted(function, context, data.header, iterations);
        }
    }
    opt::clean_up(function, context);
}
