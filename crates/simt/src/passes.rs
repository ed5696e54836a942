//! The order of the passes.

use manylane_ir::passes::Runner;
use manylane_ir::{FuncId, Function, Global, GlobalData, LaunchFacts, Module, PrimaryMap};
use manylane_opt::{self as opt, Context};

use crate::addresses::split_addresses;
use crate::bulk::expand_bulk_moves;
use crate::convergence::reconverge_warps;
use crate::lift_loads::lift_loads;
use crate::local_arrays::move_private_arrays;
use crate::local_bins::gather_updates;
use crate::local_memory::{argument_bytes, pool_parameters, pool_variables, spare_bytes};
use crate::local_tables::copy_tables;
use crate::offsets::ACCESS_BYTES;
use crate::quotients::batch_quotients;
use crate::threads::map_threads;
use crate::unroll::{PLAIN_BUDGET, PLANNED_BUDGET, unroll_barrier_loops, unroll_inner_loops};
use crate::widen::widen_integers;
use crate::word_loads::load_words;
use crate::{Hardware, ThreadPlan, expand_collectives};

/// How to optimize the code that [`lower`] is given.
pub fn optimizer() -> opt::Options {
    opt::Options {
        narrow: false,
        slow_division: true,
        packed_sums: true,
        exact_float_atomics: true,
        ..Default::default()
    }
}

/// How a device of ours wants a kernel's work-items dealt to threads. No choice changes a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Mapping {
    pub plan: Option<ThreadPlan>,
    /// How many iterations of a simple loop are taken at once: a power of two.
    pub unroll: u32,
    /// Private arrays lie in local memory, as far as they fit. This needs a plan.
    pub local_arrays: bool,
    /// Small tables are read from copies in local memory. This needs a plan.
    pub local_tables: bool,
    /// Atomic updates of small buffers are gathered in local memory. This needs a plan.
    pub local_bins: bool,
    /// A thread may take as many registers as speed it up, however few threads then fit.
    pub is_lavish: bool,
}

impl Mapping {
    /// A thread for each work-item, which suits every kernel and every launch.
    pub const PLAIN: Mapping = Mapping {
        plan: None,
        unroll: 4,
        local_arrays: false,
        local_tables: false,
        local_bins: false,
        is_lavish: false,
    };
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub hardware: Hardware,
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

/// A pass that may add so many bytes of local variables, for whole blocks of some shape.
type SparePass = fn(&mut Function, &mut PrimaryMap<Global, GlobalData>, &Context, [u32; 3], u64);

/// Lowers an optimized kernel that holds all of its module's queries and convergent operations.
pub fn lower(
    module: &mut Module,
    kernel: FuncId,
    facts: &LaunchFacts,
    &Options { ref hardware, mapping, observes_groups, ref optimizer }: &Options,
) -> Result<Lowered, Error> {
    let name = module.functions[kernel].name.clone();
    let runner = Runner::new(&name);
    // A short group at the edge has fewer threads than this, and no block has more.
    let block = mapping.and_then(|it| it.plan).map(|plan| plan.block).or(facts.local_size);
    let mut facts = facts.clone();
    let argument_bytes = argument_bytes(&module.functions[kernel]);

    runner.run("pool parameters", module, |module| pool_parameters(module, kernel, &mut facts));
    if let Some(Mapping { plan, unroll, .. }) = mapping {
        if unroll > 1 {
            runner.run("unroll", module, |module| {
                let context = Context::new(module.address_bits, &facts);
                let function = &mut module.functions[kernel];
                if plan.is_some() {
                    unroll_barrier_loops(function, &context, optimizer);
                }
                let budget = if plan.is_some() { PLANNED_BUDGET } else { PLAIN_BUDGET };
                unroll_inner_loops(function, &context, unroll, budget);
            });
        }
        facts = runner.try_run("map threads", module, |module| {
            map_threads(module, kernel, &facts, plan.as_ref(), observes_groups)
        })?;
        // From here on the optimizer's groups are blocks.
        set_group_size(module, kernel, None);
    }
    runner.run("reconverge", module, |module| reconverge_warps(module, kernel));
    runner.run("collectives", module, |module| expand_collectives(module, hardware.warps));
    runner.run("bulk moves", module, |it| it.functions.values_mut().for_each(expand_bulk_moves));
    // A word that holds a variable's last byte may be read whole.
    for global in module.globals.values_mut() {
        global.align = global.align.max(ACCESS_BYTES);
        global.size = global.size.next_multiple_of(ACCESS_BYTES.into());
    }
    runner.try_run("optimize", module, |it| opt::optimize(it, Some(kernel), &facts, optimizer))?;

    let bare = Context::new(module.address_bits, &facts);
    let run = |module: &mut Module, step, pass: fn(&mut Function, &Context)| {
        runner.run(step, module, |it| {
            pass(&mut it.functions[kernel], &bare.with_globals(&it.globals))
        })
    };
    // LLVM joins accesses again, as far as their alignment allows.
    run(module, "split vectors", opt::split_vectors);
    if let Some(mapping @ Mapping { plan: Some(ThreadPlan { block, .. }), .. }) = mapping {
        let steps: [(_, _, SparePass); 3] = [
            ("local bins", mapping.local_bins, gather_updates),
            ("local tables", mapping.local_tables, copy_tables),
            ("local arrays", mapping.local_arrays, move_private_arrays),
        ];
        for (step, _, pass) in steps.into_iter().filter(|&(_, is_wanted, _)| is_wanted) {
            let room = spare_bytes(module, argument_bytes, hardware);
            runner.run(step, module, |it| {
                pass(&mut it.functions[kernel], &mut it.globals, &bare, block, room)
            });
        }
    }
    run(module, "load words", load_words);
    run(module, "widen integers", widen_integers);
    run(module, "split addresses", split_addresses);
    run(module, "clean up", opt::clean_up);
    runner.run("lift loads", module, |module| lift_loads(&mut module.functions[kernel]));
    if hardware.has_fine_estimates
        && runner.run("batch quotients", module, |it| {
            batch_quotients(&mut it.functions[kernel], hardware.keeps_denormals)
        })
    {
        // So that equal divisors share a reciprocal. LLVM then moves it out of loops.
        run(module, "clean up", opt::clean_up);
    }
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
        let Some(ThreadPlan { block, items, spread, rounds }) = self.plan else {
            return write!(f, "plain code");
        };
        let shape = |[x, y, z]: [u32; 3]| format!("{x}x{y}x{z}");
        write!(f, "blocks of {}", shape(block))?;
        let order = if spread { "spread" } else { "adjacent" };
        let choices = [
            (items != [1; 3], format!("{} {order} work-items a thread", shape(items))),
            (rounds > 1, format!("{rounds} rounds")),
            (self.unroll > 1, format!("unrolled by {}", self.unroll)),
            (self.local_arrays, "local arrays".into()),
            (self.local_tables, "local tables".into()),
            (self.local_bins, "local bins".into()),
            (self.is_lavish, "more registers".into()),
        ];
        choices.iter().filter(|(is_made, _)| *is_made).try_for_each(|(_, it)| write!(f, ", {it}"))
    }
}
