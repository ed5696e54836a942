//! Pipelines: an algorithm written as functions of coordinates, and a schedule written apart.
//!
//! A [`Program`] is a snapshot of some [`Func`]s. [`Program::lower`] takes it through these steps:
//!
//! | Module | Step |
//! |---|---|
//! | `version` | Makes a program for each outcome of the conditions of `specialize` |
//! | `auto` | Chooses a schedule, if the program has none |
//! | `lower::graph` | Turns expressions into terms, and inlines |
//! | `lower::indices` | Finds the arithmetic that is exact, given one check at each call |
//! | `lower::placement` | Checks where each function is computed and stored |
//! | `lower::build` | Makes the loop tree, with bounds, sliding windows and storage |
//! | `lower::reshape`, `lower::partition` | Unrolls, and separates interiors from edges |
//! | `lower::streams`, `lower::windows` | For HVX, slides stencils along their rows in registers |
//! | `gpu` | Takes out the block loops, as IR kernels that can be printed as OpenCL C |
//! | `emit` | Writes scalar IR, in which vector loops are `CallLanes` |
//! | `offload` | Moves the stages that run on a DSP to a module of their own |
//!
//! This crate runs nothing. The `jit` crate compiles the IR and calls it.

mod auto;
mod chunks;
mod emit;
mod error;
mod facts;
mod gpu;
mod gradient;
mod halide_buffer;
mod language;
mod library;
mod lower;
mod offload;
mod program;
mod query;
pub mod reference;
mod serial;
mod service;
mod sizes;
mod standalone;
mod term;
mod version;

pub use auto::{Change, Plan, Proposal, Syntax};
pub use chunks::{Chunked, Window};
pub use emit::runtime;
pub use error::{Error, ErrorKind, Result};
pub use facts::{ArgumentFacts, DimFacts, Facts};
pub use gpu::{Gpu, Kernel, KernelBuffer, Kernels, Request};
pub use gradient::{Derivative, Seed};
pub use half::{bf16, f16};
pub use halide_buffer::{BufferLayout, HalideBuffer};
pub use language::arithmetic::{
    cast, clamp, eq, ge, gt, le, likely, lt, max, min, ne, select, strict_float,
};
pub use language::boundary::Boundary;
pub use language::directives::{SavedSchedule, Schedule, Stage, TileAxis};
pub use language::expr::{Expr, Exprs};
pub use language::external::{ExternArgument, ExternStage};
pub use language::func::Func;
pub use language::input::{Dim, Field, ImageParam, Input, Param};
pub use language::math::*;
pub use language::random::{random_float, random_int, random_uint};
pub use language::reduction::{Reduction, argmax, argmin, maximum, minimum, product, sum};
pub use language::report::{Word, print, print_when, printed_line, require};
pub use language::schedule::{
    Directive, Fusion, LoopAlignStrategy, LoopKind, LoopLevel, Prefetch, Source, TailStrategy,
    Trace,
};
pub use language::types::{Element, Type};
pub use language::var::{RDom, RVar, Var, vars};
pub use lower::tree::Failure;
use manylane_ir::Module;
use manylane_ir::passes::Runner;
use manylane_target::Target;
pub use offload::{buffer_counts, skeleton_name};
pub use program::{Parameter, Program};
pub use query::Queried;
pub use serial::Restored;
pub use service::{FuncSummary, Service, StageSummary};
pub use standalone::{CompilePtx, Constant};
pub use version::{Condition, Given, Version};

use crate::lower::LoopCode;

/// What a pipeline is compiled for.
#[derive(Clone, Debug)]
pub struct Machine {
    pub target: Target,
    /// How many threads an automatic schedule should keep busy.
    pub threads: usize,
    /// The device for block loops, if there is one.
    pub gpu: Option<Gpu>,
    /// The most bytes of storage that an automatic schedule gives one function.
    pub storage_bytes: u64,
}

impl Machine {
    /// One without a GPU.
    pub fn new(target: Target, threads: usize) -> Machine {
        // A little is left for the padding of rows.
        Machine { target, threads, gpu: None, storage_bytes: 15 << 27 }
    }
}

/// A pipeline as IR.
pub struct Lowered {
    /// Exports `int NAME(void **arguments)`, where each argument points to a scalar or to a
    /// `halide_buffer_t`, and imports the functions of [`runtime`]. The caller sees to it that the
    /// buffers have the right types, agree with the facts, and that no output is empty.
    pub module: Module,
    /// The stages that are marked `hexagon()`, if any, for QuRT. It exports [`skeleton_name`], and
    /// each buffer that a call brings must start at a multiple of 128 bytes.
    pub dsp: Option<Module>,
    /// The positions of the buffer arguments that those stages use.
    pub dsp_parameters: Vec<usize>,
    /// What each positive result means, from 1.
    pub failures: Vec<Failure>,
    /// What the module asks [`runtime::GPU`] to run.
    pub kernels: Kernels,
    /// What the module asks of [`runtime::SERVE`], by number.
    pub services: Vec<Service>,
    /// The functions that are computed, as the services number them.
    pub summaries: Vec<FuncSummary>,
}

/// These recurse as deep as the pipeline is, so they want a compiler's stack.
impl Program {
    pub fn lower(&self, name: &str, facts: &Facts, machine: &Machine) -> Result<Lowered> {
        let target = &machine.target;
        let mut module = Module::new(target.address_bits());
        let LoopCode { mut terms, mut tree, kernels } = lower::lower(self, facts, machine)?;
        let services = std::mem::take(&mut tree.services.all);
        let summaries = std::mem::take(&mut tree.summaries);
        let mut stages = offload::Stages { all: Vec::new(), are_aligned: true };
        let emit = |module: &mut _| emit::emit(&mut terms, tree, name, target, module, &mut stages);
        let (entry, failures) = Runner::new(name).try_run("emit", &mut module, emit)?;
        module.functions[entry].exported = true;
        let dsp = offload::split(&mut module, name, &stages.all, offload::Stack::Callers);
        let dsp_parameters = stages.all.into_iter().flat_map(|stage| stage.parameters).collect();
        Ok(Lowered { module, dsp, dsp_parameters, failures, kernels, services, summaries })
    }

    /// Fails if the schedule is illegal, or a bound is wrong, whatever the arguments.
    pub fn check(&self, machine: &Machine) -> Result<()> {
        self.check_call(&Facts::default(), machine)
    }

    /// Fails if no call that agrees with the facts can succeed.
    pub fn check_call(&self, facts: &Facts, machine: &Machine) -> Result<()> {
        lower::scheduled_loops(self, facts, machine).map(drop)
    }

    /// The loops that the schedule describes.
    pub fn loop_nest(&self, machine: &Machine) -> Result<String> {
        lower::loop_nest(self, &self.usual_facts(), machine)
    }

    /// The statements that code is made from, with their bounds, checks and storage.
    pub fn lowered_text(&self, machine: &Machine) -> Result<String> {
        Ok(lower::lower(self, &self.usual_facts(), machine)?.to_string())
    }

    /// Which definitions are vectorized, and why the others are not.
    pub fn summaries(&self, facts: &Facts, machine: &Machine) -> Result<Vec<FuncSummary>> {
        Ok(lower::scheduled_loops(self, facts, machine)?.tree.summaries)
    }

    /// The schedule that Manylane would choose, as code that applies it.
    pub fn automatic_schedule(
        &self,
        facts: &Facts,
        machine: &Machine,
        syntax: Syntax,
    ) -> Result<String> {
        ensure!(
            self.is_automatic(machine),
            Schedule,
            "{} already has a schedule",
            self.outputs()[0].name()
        );
        Ok(auto::schedule(self, facts, machine)?.code(syntax))
    }

    /// That schedule as Python, and the changes to its plan that are worth timing, best first.
    pub fn proposals(&self, facts: &Facts, machine: &Machine) -> Result<(String, Vec<Proposal>)> {
        auto::propose(self, facts, machine)
    }
}

/// Outputs are computed together, so a call cannot leave out just some.
pub const SOME_OUTPUTS_EMPTY: &str = "some outputs are empty, and others are not";
