//! The order of the passes.

use manylane_ir::passes::Runner;
use manylane_ir::{FuncId, LaunchFacts, Module};
use manylane_opt::{self as opt, Context};

use crate::addresses::split_addresses;
use crate::convergence::reconverge_warps;
use crate::lift_loads::lift_loads;
use crate::local_memory::{pool_parameters, pool_variables};
use crate::threads::map_threads;
use crate::unroll::{unroll_barrier_loops, unroll_inner_loops};
use crate::{ThreadPlan, Warps, expand_collectives};

/// The widest access that a thread makes.
const ACCESS_BYTES: u32 = 16;

/// How a device of ours wants a kernel's work-items dealt to threads. No choice changes a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Mapping {
    pub plan: Option<ThreadPlan>,
    /// How many iterations of a simple loop are taken at once: a power of two.
    pub unroll: u32,
}

impl Mapping {
    /// A thread for each work-item, which suits every kernel and every launch.
    pub const PLAIN: Mapping = Mapping { plan: None, unroll: 1 };
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub warps: Warps,
    /// With none, the kernel is for another program to launch, with a block for each work-group.
    pub mapping: Option<Mapping>,
    /// What [`Module::observes_groups`] said before launch facts were folded into the kernel.
    pub observes_groups: bool,
    pub optimizer: opt::Options,
}

/// What a launch must know of a lowered kernel.
#[derive(Clone, Copy, Debug)]
pub struct Lowered {
    /// The bytes that variables take at the start of a block's dynamic local memory.
    pub pooled_bytes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The kernel cannot be run by this plan, or would grow too large.
    #[error("the kernel does not suit the plan")]
    Unfit,
    #[error(transparent)]
    Optimizer(#[from] opt::Error),
}

/// Lowers an optimized kernel that holds all of its module's queries and convergent operations.
pub fn lower(
    module: &mut Module,
    kernel: FuncId,
    facts: &LaunchFacts,
    &Options { warps, mapping, observes_groups, ref optimizer }: &Options,
) -> Result<Lowered, Error> {
    let name = module.functions[kernel].name.clone();
    let runner = Runner::new(&name);
    // A short group at the edge has fewer threads than this, and no block has more.
    let block = mapping.and_then(|it| it.plan).map(|plan| plan.block).or(facts.local_size);
    let mut facts = facts.clone();

    runner.run("pool parameters", module, |module| pool_parameters(module, kernel, &mut facts));
    if let Some(Mapping { plan, unroll }) = mapping {
        if unroll > 1 {
            runner.run("unroll", module, |module| {
                let context = Context::new(module.address_bits, &facts);
                unroll_barrier_loops(&mut module.functions[kernel], &context, optimizer, unroll);
                unroll_inner_loops(&mut module.functions[kernel], &context, unroll);
            });
        }
        facts = runner.try_run("map threads", module, |module| {
            map_threads(module, kernel, &facts, plan.as_ref(), observes_groups)
        })?;
        // From here on the optimizer's groups are blocks.
        set_group_size(module, kernel, None);
    }
    runner.run("reconverge", module, |module| reconverge_warps(module, kernel));
    runner.run("collectives", module, |module| expand_collectives(module, warps));
    runner.try_run("optimize", module, |it| opt::optimize(it, Some(kernel), &facts, optimizer))?;

    module.globals.values_mut().for_each(|global| global.align = global.align.max(ACCESS_BYTES));
    // LLVM joins accesses again, as far as their alignment allows.
    for (step, pass) in [
        ("split vectors", opt::split_vectors as fn(&mut _, &Context)),
        ("split addresses", split_addresses),
        ("clean up", opt::clean_up),
    ] {
        runner.run(step, module, |module| {
            let context = Context::new(module.address_bits, &facts).with_globals(&module.globals);
            pass(&mut module.functions[kernel], &context);
        });
    }
    runner.run("lift loads", module, |module| lift_loads(&mut module.functions[kernel]));
    let pooled_bytes = match mapping {
        Some(_) => runner.run("pool variables", module, pool_variables),
        None => 0,
    };
    if block.is_some() {
        set_group_size(module, kernel, block);
    }
    Ok(Lowered { pooled_bytes })
}

fn set_group_size(module: &mut Module, kernel: FuncId, size: Option<[u32; 3]>) {
    let interface = module.functions[kernel].kernel.as_mut().expect("it is a kernel");
    interface.required_group_size = size;
    interface.uniform_groups = false;
}

impl std::fmt::Display for Mapping {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}
