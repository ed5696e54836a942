//! The passes between an optimized kernel and NVIDIA's code generator.

use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{FuncId, Function, LaunchFacts, Module, Op, Scope, Type, Unroll};
use manylane_opt::{self as opt, ThreadPlan, Warps};

use crate::passes::beyond_limit;
use crate::trace::Passes;
use crate::{Error, Result};

const WARPS: Warps = Warps { width: 32, max_group_size: 1024 };

/// How our own CUDA device wants a kernel's work-items dealt to threads. See [`opt::map_threads`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Threads {
    pub plan: Option<ThreadPlan>,
    /// How many turns of a simple loop are taken at once: a power of two.
    pub unroll: u32,
}

/// Without `threads`, the kernel is one that any CUDA program can launch.
pub(crate) fn lower(
    passes: &mut Passes,
    kernel: FuncId,
    facts: &LaunchFacts,
    threads: Option<Threads>,
    observes_groups: bool,
) -> Result<()> {
    let mut facts = facts.clone();
    // A short group at the edge has fewer threads than this, and no block has more.
    let block =
        threads.and_then(|threads| threads.plan).map(|plan| plan.block).or(facts.local_size);
    passes.run("pool locals", |module| opt::pool_local_parameters(module, kernel, &mut facts))?;
    if let Some(Threads { plan, unroll }) = threads {
        if unroll > 1 {
            passes.run("unroll", |module| {
                let context = opt::Context::new(module.address_bits, &facts);
                unroll_barrier_loops(&mut module.functions[kernel], &context, unroll);
                unroll_inner_loops(&mut module.functions[kernel], &context, unroll);
            })?;
        }
        facts = passes.try_run("map threads", |module| {
            let mapped = opt::map_threads(module, kernel, &facts, plan.as_ref(), observes_groups);
            mapped.map_err(|opt::Unfit| Error::Program("the kernel does not suit the plan".into()))
        })?;
        // From here on the optimizer's groups are blocks.
        set_group_size(&mut passes.module, kernel, None);
    }
    passes.run("collectives", |module| {
        gather_warps(module, kernel);
        opt::expand_collectives(module, WARPS);
    })?;
    let options = opt::Options { narrow: false, slow_division: true, ..opt::Options::default() };
    passes.try_run("optimize", |module| {
        opt::optimize(module, Some(kernel), &facts, &options).map_err(beyond_limit)
    })?;
    passes.run("addresses", |module| {
        module.globals.values_mut().for_each(|global| global.align = global.align.max(16));
        let context = opt::Context::new(module.address_bits, &facts).with_globals(&module.globals);
        // LLVM joins accesses again, as far as their alignment allows.
        for pass in [opt::split_vectors, opt::split_addresses, opt::clean_up] {
            pass(&mut module.functions[kernel], &context);
        }
    })?;
    passes.run("lift loads", |module| opt::lift_loads(&mut module.functions[kernel]))?;
    if block.is_some() {
        set_group_size(&mut passes.module, kernel, block);
    }

    // PTX has ASCII names only, and keeps two for itself.
    let name = &mut passes.module.functions[kernel].name;
    if !name.is_ascii() || ["_", "WARP_SZ"].contains(&name.as_str()) {
        *name = "kernel".to_owned();
    }
    Ok(())
}

/// The optimizer leaves loops around barriers alone for the vectorizer's sake. Here they are best
/// unrolled, if they are small and run at most twice `most` times.
fn unroll_barrier_loops(function: &mut Function, context: &opt::Context, most: u32) {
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
        if !opt::unroll_loops(function, context, &opt::Options::default()) {
            break;
        }
        opt::clean_up(function, context);
    }
}

/// Lets a thread have the loads of several turns in flight.
fn unroll_inner_loops(function: &mut Function, context: &opt::Context, most: u32) {
    /// The most instructions that a loop may become.
    const BUDGET: usize = 600;
    let loops = Loops::of(&Cfg::of(function));
    for (id, data) in &loops.all {
        let insts: Vec<_> = data.blocks.iter().flat_map(|&block| &function[block].insts).collect();
        if data.blocks.iter().all(|&block| loops.innermost(block) == Some(id))
            && function[data.header].unroll != Unroll::Never
            && !insts.iter().any(|&&inst| function[inst].op.is_convergent())
        {
            let turns = most.min(1 << (BUDGET / (insts.len() + 1)).max(1).ilog2());
            opt::unroll_counted(function, context, data.header, turns);
        }
    }
    opt::clean_up(function, context);
}

fn set_group_size(module: &mut Module, kernel: FuncId, size: Option<[u32; 3]>) {
    let interface = module.functions[kernel].kernel.as_mut().expect("it is a kernel");
    (interface.required_group_size, interface.uniform_groups) = (size, false);
}

/// A shuffle takes in the threads that happen to be together, and the hardware does not promise to
/// join those that have parted. So they are joined before each exchange that all must take part in.
fn gather_warps(module: &mut Module, kernel: FuncId) {
    let function = &mut module.functions[kernel];
    for block in function.blocks.keys().collect::<Vec<_>>() {
        for inst in std::mem::take(&mut function[block].insts) {
            if let Op::Collective(_, Scope::WorkGroup) = function[inst].op {
                let barrier = function.add_value(
                    Op::Barrier(Scope::SubGroup),
                    Type::VOID,
                    &[],
                    function[inst].span,
                );
                function[block].insts.push(barrier);
            }
            function[block].insts.push(inst);
        }
    }
}
