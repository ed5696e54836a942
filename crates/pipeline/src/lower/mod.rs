//! From a scheduled program to a loop tree.
//!
//! A program becomes [`Definitions`], which [`DEFINITION_STEPS`] rewrite. The step `loops` makes
//! [`LoopCode`] of them, which [`LOOP_STEPS`] rewrite. `MANYLANE_TRACE` can print, time and verify
//! each step by its name: see [`manylane_ir::passes`].

pub(crate) mod bounds;
mod build;
mod cells;
mod checks;
mod edges;
mod effects;
pub(crate) mod graph;
mod hoist;
pub(crate) mod indices;
pub(crate) mod interior;
pub(crate) mod interval;
mod magnitude;
pub(crate) mod near;
mod nest;
mod partials;
mod partition;
pub(crate) mod periods;
mod placement;
mod profile;
pub(crate) mod reshape;
mod scatters;
pub(crate) mod shapes;
mod storage;
mod streams;
mod tabulate;
#[cfg(test)]
mod tests;
mod text;
pub(crate) mod tree;
pub(crate) mod verify;
mod width;
mod windows;

use manylane_ir::passes::{Runner, Subject, timed};
use manylane_target::{Features, Os, Target};

use self::graph::Graph;
pub(crate) use self::partition::MAX_LANE_STORAGE;
use self::placement::Placement;
use self::tree::{Stmt, Tree};
pub(crate) use self::width::registers_for_chains;
use crate::term::Terms;
use crate::{ErrorKind, Facts, Kernels, Machine, Program, Result, auto, gpu};

/// A program's functions, as terms.
struct Definitions {
    terms: Terms,
    graph: Graph,
}

/// The host's loops, and the kernels that have been taken out of them.
pub(crate) struct LoopCode {
    pub terms: Terms,
    pub tree: Tree,
    pub kernels: Kernels,
}

/// What the steps are given besides the code.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    /// For the headings of a trace.
    name: &'a str,
    facts: &'a Facts,
    machine: &'a Machine,
    is_automatic: bool,
}

/// A step, and its name in a trace.
type NamedStep<Code> = (&'static str, fn(&mut Code, Context) -> Result<()>);

const DEFINITION_STEPS: &[NamedStep<Definitions>] = &[
    ("inline", |code, _| code.change(|terms, graph| graph.inline_as_scheduled(terms))),
    ("tabulate", |code, context| {
        let target = vector_unit(&context.machine.target);
        code.change(|terms, graph| tabulate::tabulate(terms, graph, &target))
    }),
    ("effects", |code, _| code.change(effects::extract)),
    // After inlining, which may put any value in the place of a variable.
    ("indices", |code, context| {
        code.change(|terms, graph| {
            indices::find(terms, graph, context.facts);
            // Exact arithmetic may have decided a condition, and so left a function unused.
            graph.inline_as_scheduled(terms);
        })
    }),
];

const LOOP_STEPS: &[NamedStep<LoopCode>] = &[
    ("join_parallel_loops", |code, _| {
        code.map(|terms, _, body| reshape::join_parallel_loops(terms, body))
    }),
    ("unroll_gpu_vectors", |code, _| code.map(|terms, _, body| gpu::unroll_vectors(terms, body))),
    ("jam", |code, _| code.map(|terms, _, body| reshape::jam(terms, body))),
    ("hoist_storage", |code, context| {
        code.map(|terms, _, body| hoist::hoist_storage(terms, &context.machine.target, body))
    }),
    ("unroll_loops", |code, _| code.map(|terms, _, body| reshape::unroll(terms, body))),
    ("vectorize_reductions", |code, context| {
        code.map(|terms, buffers, body| {
            partials::vectorize_reductions(terms, buffers, &context.machine.target, body)
        })
    }),
    // Only after unrolling does a tile of a reduction update fixed elements.
    ("accumulate", |code, _| code.map(reshape::accumulate)),
    ("gpu_runs", |code, _| code.map(gpu::keep_runs)),
    ("gpu_interiors", |code, context| {
        if context.machine.gpu.is_some() {
            gpu::separate_interiors(&mut code.terms, &mut code.tree.body);
            reshape::merge_stores(&code.terms, &mut code.tree.body);
        }
        code.terms.check_size()
    }),
    ("gpu_kernels", |code, context| {
        if let Some(gpu) = &context.machine.gpu {
            code.kernels = gpu::extract(&mut code.terms, &mut code.tree, gpu)?;
        }
        code.terms.check_size()
    }),
    ("stage_scatters", |code, context| {
        let Tree { body, buffers, .. } = &mut code.tree;
        scatters::stage_scatters(&mut code.terms, buffers, &context.machine.target, body);
        code.terms.check_size()
    }),
    ("partition", |code, context| {
        code.map(|terms, buffers, body| {
            partition::partition(
                terms,
                buffers,
                &context.machine.target,
                context.is_automatic,
                body,
            )
        })
    }),
    // This late, because partitioning copies statements too.
    ("merge_stores", |code, _| {
        reshape::merge_stores(&code.terms, &mut code.tree.body);
        Ok(())
    }),
    ("profile", |code, context| {
        if context.machine.target.has(Features::PROFILE) && !context.machine.target.is_dsp() {
            profile::mark_tasks(&mut code.tree.services.all, &mut code.tree.body, &mut None);
        }
        Ok(())
    }),
    ("near", |code, context| {
        near::find(&mut code.terms, &mut code.tree, context.machine.target.is_dsp());
        code.terms.check_size()
    }),
];

impl Definitions {
    fn change(&mut self, step: impl FnOnce(&mut Terms, &mut Graph)) -> Result<()> {
        step(&mut self.terms, &mut self.graph);
        self.terms.check_size()
    }
}

impl LoopCode {
    fn map(
        &mut self,
        step: impl FnOnce(&mut Terms, &mut tree::Buffers, Vec<Stmt>) -> Vec<Stmt>,
    ) -> Result<()> {
        let body = std::mem::take(&mut self.tree.body);
        self.tree.body = step(&mut self.terms, &mut self.tree.buffers, body);
        self.terms.check_size()
    }
}

impl Context<'_> {
    /// Runs steps in order. Tests do something of their own `after` each, as part of it.
    fn run<Code: Subject>(
        self,
        code: &mut Code,
        steps: &[NamedStep<Code>],
        after: impl Fn(&str, &mut Code),
    ) -> Result<()> {
        steps.iter().try_for_each(|&(name, step)| {
            Runner::new(self.name)
                .try_run(name, code, |code| step(code, self).map(|()| after(name, code)))
        })
    }

    fn import(self, program: &Program) -> Definitions {
        Runner::new(self.name).make("import", || {
            let mut terms = Terms::new(self.machine.target.has_fma(), program.assumes_small);
            let graph = Graph::new(&mut terms, program, self.facts);
            Definitions { terms, graph }
        })
    }

    /// The functions that are left to compute, with an automatic schedule if they have none.
    fn definitions(self, program: &Program) -> Result<Definitions> {
        let mut code = if program.is_automatic(self.machine) {
            let schedule = || auto::schedule(program, self.facts, self.machine);
            self.import(&timed(self.name, "schedule", schedule)?.program)
        } else {
            let code = self.import(program);
            placement::check_remote_stages(&code.graph)?;
            code
        };
        self.run(&mut code, DEFINITION_STEPS, |_, _| {})?;
        Ok(code)
    }

    /// The loops as scheduled, with bounds, sliding windows, storage and tails.
    fn loops(self, Definitions { mut terms, graph }: Definitions) -> Result<LoopCode> {
        let placement = timed(self.name, "placement", || Placement::new(&terms, &graph))?;
        let mut code = LoopCode {
            terms: Terms::default(),
            tree: Tree::default(),
            kernels: Kernels::default(),
        };
        Runner::new(self.name).try_run("loops", &mut code, |code| {
            code.tree = build::build(&mut terms, &graph, &placement, self.machine)?;
            code.terms = terms;
            code.terms.check_size()
        })?;
        Ok(code)
    }
}

fn context<'a>(program: &'a Program, facts: &'a Facts, machine: &'a Machine) -> Context<'a> {
    Context {
        name: program.outputs()[0].name(),
        facts,
        machine,
        is_automatic: program.is_automatic(machine),
    }
}

/// The loops as the schedule gives them. If the facts show that no call can meet the program's
/// assumptions, they are the loops of the program without them.
pub(crate) fn scheduled_loops(
    program: &Program,
    facts: &Facts,
    machine: &Machine,
) -> Result<LoopCode> {
    let context = context(program, facts, machine);
    match context.definitions(program).and_then(|code| context.loops(code)) {
        Err(error) if error.kind() == ErrorKind::Assumption => {
            scheduled_loops(&program.without_assumptions(), facts, machine)
        }
        Err(_) if program.is_partly_scheduled() => {
            scheduled_loops(&program.as_written(), facts, machine)
        }
        outcome => outcome,
    }
}

/// Takes a program through every step.
pub(crate) fn lower(program: &Program, facts: &Facts, machine: &Machine) -> Result<LoopCode> {
    let mut code = scheduled_loops(program, facts, machine)?;
    context(program, facts, machine).run(&mut code, LOOP_STEPS, |_, _| {})?;
    Ok(code)
}

/// The schedule in the form of Halide's `print_loop_nest`.
pub(crate) fn loop_nest(program: &Program, facts: &Facts, machine: &Machine) -> Result<String> {
    let Definitions { terms, graph } = context(program, facts, machine).definitions(program)?;
    Ok(Placement::new(&terms, &graph)?.describe(&terms, &graph))
}

/// The processor with the widest vectors: the target's DSP if it has one, or else the target.
pub(crate) fn vector_unit(target: &Target) -> Target {
    if target.has(Features::HVX) { target.dsp(Os::Noos) } else { target.clone() }
}

/// What storage is aligned to, in bytes: a cache line, or the widest vector if that is more.
pub(crate) fn storage_alignment(target: &Target) -> u32 {
    widest_vector(target).max(manylane_target::CACHE_LINE)
}

fn widest_vector(target: &Target) -> u32 {
    vector_unit(target).vector_bytes()
}
