//! What differs between families of targets. The rest of the compiler never asks which it serves.

mod cpu;
mod foreign;
mod hexagon;
mod nvptx;
mod vulkan;

use manylane_ir::{FuncId, LaunchFacts};
use manylane_opt as opt;
use manylane_simt as simt;
use manylane_target::{Arch, Target};

pub use self::hexagon::assemble;
use crate::generate::emit;
use crate::passes::beyond_limit;
use crate::trace::Passes;
use crate::{CompiledKernel, Error, KernelOptions, Result};

/// One compilation.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub backend: &'static dyn Backend,
    pub target: &'a Target,
    pub facts: &'a LaunchFacts,
    pub options: KernelOptions,
    /// The one kernel to compile, or `None` for a whole module.
    pub kernel: Option<FuncId>,
    /// Whether the source can tell work-groups apart. Optimizing under facts may hide that.
    pub observes_groups: bool,
}

/// A family of targets. Each method is given a module that has been through the shared passes.
pub trait Backend: Sync {
    /// How the optimizer is to treat the job, each time that it runs.
    fn optimizer(&self, job: &Job) -> opt::Options;

    /// Whether a program's kernels are compiled together, as a module, and not each alone.
    fn keeps_kernels_together(&self) -> bool {
        false
    }

    fn compile_kernel(&self, _: Passes, _kernel: FuncId, job: &Job) -> Result<CompiledKernel> {
        Err(beyond_limit(format_args!("Manylane does not launch kernels on {}", job.target)))
    }

    fn compile_module(&self, _: Passes, job: &Job) -> Result<Vec<u8>> {
        Err(beyond_limit(format_args!("{} runs only kernels", job.target)))
    }

    /// The last step, which makes the output of a module that this back end has lowered.
    fn generate(&self, mut passes: Passes, job: &Job) -> Result<Vec<u8>> {
        if job.target.has_packed_sums() {
            passes.run("finish", opt::finish_for_cpu)?;
        }
        let subject = passes.subject.clone();
        Ok(emit(&passes.finish()?, &subject, job)?.bytes)
    }
}

pub fn of(target: &Target) -> &'static dyn Backend {
    match target.arch {
        Arch::X86 | Arch::Arm | Arch::Arm32 => &cpu::Cpu,
        Arch::Hexagon => &hexagon::Hexagon,
        Arch::Nvptx => &nvptx::Nvptx,
        Arch::Amdgcn => &foreign::Foreign::Amdgcn,
        Arch::R600 => &foreign::Foreign::R600,
        Arch::Spirv if target.vulkan.is_some() => &vulkan::Vulkan,
        Arch::Spirv => &foreign::Foreign::Spirv,
    }
}

/// The optimizer's options for code that our vectorizer takes next.
fn for_vectors(job: &Job) -> opt::Options {
    let usual = opt::Options {
        exact_float_atomics: true,
        // HVX has them only for whole registers of words, which a pipeline's loops are sure to give.
        packed_sums: job.target.has_packed_sums() || job.kernel.is_none() && job.target.is_dsp(),
        ..opt::Options::default()
    };
    match (job.kernel, job.options.effort) {
        (Some(_), crate::Effort::Full) => {
            opt::Options { growth: 4 * usual.growth, unroll_trees: true, ..usual }
        }
        _ => usual,
    }
}

/// The optimizer's options for code that a GPU's threads run.
fn for_threads() -> opt::Options {
    opt::Options { narrow: false, slow_division: true, ..opt::Options::default() }
}

/// Maps a kernel to the threads of a GPU that we drive.
fn lower_to_threads(passes: &mut Passes, kernel: FuncId, job: &Job) -> Result<simt::Lowered> {
    let options = simt::Options {
        hardware: simt::Hardware::of(job.target),
        mapping: job.options.mapping,
        observes_groups: job.observes_groups,
        optimizer: job.backend.optimizer(job),
    };
    passes.try_run("lower to threads", |module| {
        simt::lower(module, kernel, job.facts, &options).map_err(|error| match error {
            simt::Error::Unfit => Error::Unfit,
            simt::Error::Optimizer(error) => beyond_limit(error),
        })
    })
}
