//! From a scheduled program to a loop tree.

pub(crate) mod bounds;
mod build;
mod checks;
mod effects;
pub(crate) mod graph;
mod hoist;
mod hvx;
pub(crate) mod indices;
pub(crate) mod interior;
pub(crate) mod interval;
mod magnitude;
pub(crate) mod near;
mod nest;
mod partition;
mod placement;
pub(crate) mod reshape;
mod storage;
mod streams;
mod tabulate;
pub(crate) mod tree;
mod windows;

use manylane_target::{Arch, Features, Os, Target};

use self::graph::Graph;
pub(crate) use self::partition::MAX_LANE_STORAGE;
use self::placement::Placement;
use self::tree::Tree;
use crate::term::Terms;
use crate::{ErrorKind, Facts, Kernels, Machine, Program, Result, auto, gpu};

/// The bytes in a register of the target or of its DSP.
pub(crate) fn widest_vector(target: &Target) -> u32 {
    if target.has(Features::HVX) { target.dsp(Os::Noos) } else { target.clone() }.vector_bytes()
}

/// Lowers `program` in some way. If the facts show that no call can meet its assumptions, it lowers
/// the program without them.
pub(crate) fn assuming_if_possible<T>(
    program: &Program,
    lower: impl Fn(&Program) -> Result<T>,
) -> Result<T> {
    match lower(program) {
        Err(error) if error.kind() == ErrorKind::Assumption => {
            lower(&program.without_assumptions())
        }
        outcome => outcome,
    }
}

/// The host's loops and the GPU's kernels, with the terms that they hold.
pub(crate) fn lower(
    program: &Program,
    facts: &Facts,
    machine: &Machine,
) -> Result<(Terms, Tree, Kernels)> {
    assuming_if_possible(program, |program| {
        let mut plan = Plan::new(program, facts, machine)?;
        let (tree, kernels) = plan.tree(machine)?;
        Ok((plan.terms, tree, kernels))
    })
}

/// A program with its functions inlined and placed.
pub(crate) struct Plan {
    pub terms: Terms,
    pub graph: Graph,
    placement: Placement,
}

impl Plan {
    pub fn new(program: &Program, facts: &Facts, machine: &Machine) -> Result<Plan> {
        let automatic = program
            .is_unscheduled()
            .then(|| auto::schedule(program, facts, machine))
            .transpose()?;
        let program = automatic.as_ref().map_or(program, |it| &it.program);
        let mut terms = Terms::new(machine.target.has_fma(), program.assumes_small);
        let mut graph = Graph::new(&mut terms, program, facts);
        if automatic.is_none() {
            placement::check_remote_stages(&graph)?;
        }
        graph.inline_as_scheduled(&mut terms);
        tabulate::tabulate(&mut terms, &mut graph, machine.target.has(Features::HVX));
        effects::extract(&mut terms, &mut graph);
        indices::find(&mut terms, &mut graph, facts);
        // Exact arithmetic may have decided a condition, and so left a function unused.
        graph.inline_as_scheduled(&mut terms);
        terms.check_size()?;
        let placement = Placement::new(&terms, &graph)?;
        Ok(Plan { terms, graph, placement })
    }

    pub fn describe(&self) -> String {
        self.placement.describe(&self.terms, &self.graph)
    }

    /// The loops as scheduled, with bounds, sliding windows, storage and tails.
    pub fn loops(&mut self, machine: &Machine) -> Result<Tree> {
        build::build(&mut self.terms, &self.graph, &self.placement, machine)
    }

    /// The pipeline passes, in order. They leave the host's loops and the GPU's kernels.
    pub fn tree(&mut self, machine: &Machine) -> Result<(Tree, Kernels)> {
        let mut tree = self.loops(machine)?;
        let terms = &mut self.terms;
        let body = reshape::join_parallel_loops(terms, tree.body);
        let body = gpu::unroll_vectors(terms, body);
        let body = reshape::jam(terms, body);
        let body = hoist::hoist_storage(terms, body);
        let body = reshape::unroll(terms, body);
        // Only after unrolling does a tile of a reduction update fixed elements.
        tree.body = reshape::accumulate(terms, &mut tree.buffers, body);
        let mut kernels = Kernels::default();
        if let Some(gpu) = &machine.gpu {
            gpu::separate_interiors(terms, &mut tree.body);
            reshape::merge_stores(terms, &mut tree.body);
            kernels = gpu::extract(terms, &mut tree, gpu)?;
        }
        tree.body = partition::partition(terms, &mut tree.buffers, &machine.target, tree.body);
        // Last, because partitioning copies statements too.
        reshape::merge_stores(terms, &mut tree.body);
        near::find(terms, &mut tree, machine.target.arch == Arch::Hexagon);
        terms.check_size()?;
        Ok((tree, kernels))
    }
}
