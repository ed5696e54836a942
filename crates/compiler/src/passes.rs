//! The back half: the passes that every target gets, in order. Its [`Backend`] does the rest.
//!
//! [`Backend`]: backend::Backend

use manylane_ir::{FuncId, LaunchFacts, Module};
use manylane_opt as opt;
use manylane_target::Target;

use crate::backend::{self, Job};
use crate::trace::Passes;
use crate::{
    CompiledKernel, Effort, Error, Format, Gang, GpuKernel, KernelOptions, ProgramData, Proposal,
    Result, on_compiler_thread,
};

/// One kernel of a linked program and all that it reaches, with the program's variables where
/// [`ProgramData`] puts them. The kernel's code depends on nothing else in the program.
pub fn extract_kernel(program: &Module, kernel: FuncId) -> (Module, FuncId) {
    let data = ProgramData::of(program);
    if data.size == 0 {
        return opt::extract_kernel(program, kernel);
    }
    let mut program = program.clone();
    data.lower(&mut program);
    opt::extract_kernel(&program, kernel)
}

/// Compiles the kernel of this name in a linked program.
pub fn compile_kernel(
    program: &Module,
    name: &str,
    facts: &LaunchFacts,
    target: &Target,
    options: KernelOptions,
) -> Result<CompiledKernel> {
    with_kernel(program, name, facts, target, options, |passes, kernel, job| {
        job.backend.compile_kernel(passes, kernel, job)
    })
}

/// The ways to run a kernel on a processor with vector units that are worth a trial, the likeliest
/// first. Each may be given to [`compile_kernel`].
pub fn propose_strategies(
    program: &Module,
    name: &str,
    facts: &LaunchFacts,
    target: &Target,
) -> Result<Vec<Proposal>> {
    let options = KernelOptions::new(Effort::Full);
    with_kernel(program, name, facts, target, options, |mut passes, kernel, _| {
        passes.try_run("propose", |module| {
            manylane_simd::propose_strategies(module, kernel, facts, target).map_err(beyond_limit)
        })
    })
}

/// Takes a kernel through the shared passes, and hands it to `finish`.
fn with_kernel<T: Send>(
    program: &Module,
    name: &str,
    facts: &LaunchFacts,
    target: &Target,
    options: KernelOptions,
    finish: impl FnOnce(Passes, FuncId, &Job) -> Result<T> + Send,
) -> Result<T> {
    let Some((kernel, ..)) = program.kernels().find(|(_, function, _)| function.name == name)
    else {
        return Err(Error::Program(format!("error: there is no kernel named `{name}`\n")));
    };
    on_compiler_thread(|| {
        let (module, kernel) = extract_kernel(program, kernel);
        // A debugger follows one work-item at a time.
        let alone = Some(Gang { lanes: 1, rows: 1 }.into());
        let stepped = KernelOptions { effort: Effort::Quick, strategy: alone, ..options };
        let options = if module.has_stops() { stepped } else { options };
        let backend = backend::of(target);
        let observes_groups = module.observes_groups();
        let job = Job { backend, target, facts, options, kernel: Some(kernel), observes_groups };
        finish(run_shared_passes(name, module, &job)?, kernel, &job)
    })
}

/// Compiles the exported functions and the kernels of a module together, as for a pipeline.
pub fn compile_module(module: Module, target: &Target, format: Format) -> Result<Vec<u8>> {
    let job = Job {
        backend: backend::of(target),
        target,
        facts: &LaunchFacts::default(),
        options: KernelOptions { format, ..KernelOptions::new(Effort::Full) },
        kernel: None,
        observes_groups: true,
    };
    on_compiler_thread(|| {
        job.backend.compile_module(run_shared_passes("module", module, &job)?, &job)
    })
}

/// Compiles the kernels of these names for any launch by another program. Each item is made when it
/// is asked for. There is one for each kernel, or one for all where the target's driver wants that.
pub fn compile_ahead<'a>(
    program: &'a Module,
    names: &'a [&str],
    target: &'a Target,
    format: Format,
) -> impl ExactSizeIterator<Item = Result<CompiledKernel>> + 'a {
    let together = backend::of(target).keeps_kernels_together();
    names.chunks(if together { usize::MAX } else { 1 }).map(move |names| {
        if !together {
            let options = KernelOptions { format, ..KernelOptions::new(Effort::Full) };
            return compile_kernel(program, names[0], &LaunchFacts::default(), target, options);
        }
        let mut module = program.clone();
        for other in module.functions.values_mut().filter(|it| !names.contains(&&*it.name)) {
            other.kernel = None;
            other.exported = false;
        }
        let output = compile_module(module, target, format)?;
        Ok(CompiledKernel::Gpu(GpuKernel { output, symbol: names[0].into(), pooled_bytes: 0 }))
    })
}

fn run_shared_passes(subject: &str, module: Module, job: &Job) -> Result<Passes> {
    let mut passes = Passes::new(subject, module)?;
    if let Some(kernel) = job.kernel.filter(|_| !job.target.is_gpu()) {
        let settle = |it: &mut Module| manylane_simd::settle_sub_group_size(it, kernel, job.target);
        passes.run("sub-group size", settle)?;
    }
    optimize(&mut passes, job)?;
    if let Some(kernel) = job.kernel {
        // After inlining, so that formats are literals.
        passes.run("printf", manylane_printf::lower)?;
        passes.try_run("lift queries", |it| opt::lift_queries(it, kernel).map_err(beyond_limit))?;
    }
    Ok(passes)
}

pub(crate) fn optimize(passes: &mut Passes, job: &Job) -> Result<()> {
    let options = job.backend.optimizer(job);
    passes.try_run("optimize", |module| {
        opt::optimize(module, job.kernel, job.facts, &options).map_err(beyond_limit)
    })
}

pub(crate) fn beyond_limit(error: impl std::fmt::Display) -> Error {
    Error::Program(format!("error: {error}\n"))
}
