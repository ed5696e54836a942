//! Qualcomm's Hexagon, which is compiled as a CPU is, with a few passes more.

mod qurt;
mod rows;

use manylane_ir::FuncId;
use manylane_opt as opt;
use manylane_target::{Features, Os, Target};

use super::{Backend, Job, cpu};
use crate::generate::emit;
use crate::passes::beyond_limit;
use crate::trace::Passes;
use crate::{CompiledKernel, Result, on_compiler_thread};

pub struct Hexagon;

impl Backend for Hexagon {
    fn optimizer(&self, job: &Job) -> opt::Options {
        opt::Options { scalar_floats: true, ..super::for_vectors(job) }
    }

    fn compile_kernel(
        &self,
        mut passes: Passes,
        kernel: FuncId,
        job: &Job,
    ) -> Result<CompiledKernel> {
        let entry = cpu::vectorize_kernel(&mut passes, kernel, job)?;
        passes.run("share rows", rows::share_rows)?;
        // LLVM's time for Hexagon is quadratic from the start.
        let sizes = opt::PartSizes { whole: 10_000, whole_loop: 3000, part: 300 };
        cpu::generate_entry(passes, entry, sizes, job)
    }

    fn compile_module(&self, mut passes: Passes, job: &Job) -> Result<Vec<u8>> {
        cpu::vectorize_module(&mut passes, job)?;
        self.generate(passes, job)
    }

    fn generate(&self, mut passes: Passes, job: &Job) -> Result<Vec<u8>> {
        if job.target.os == Os::Qurt && job.target.has(Features::HVX) {
            passes.run("lock", qurt::lock_hvx)?;
        }
        let subject = passes.subject.clone();
        let module = passes.finish()?;
        let code = emit(&module, &subject, job)?;
        match qurt::with_larger_stacks(module, code.frame_bytes) {
            Some(module) => Ok(emit(&module, &subject, job)?.bytes),
            None => Ok(code.bytes),
        }
    }
}

/// Makes an object of Hexagon assembly text.
pub fn assemble(text: &str, target: &Target) -> Result<Vec<u8>> {
    on_compiler_thread(|| manylane_codegen::assemble(text, target).map_err(beyond_limit))
}
