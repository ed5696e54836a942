//! GPUs that we drive through Vulkan.

use manylane_ir::FuncId;
use manylane_opt as opt;
use manylane_vulkan as vulkan;

use super::{Backend, Job, lower_to_threads};
use crate::passes::beyond_limit;
use crate::trace::{self, Passes};
use crate::{CompiledKernel, GpuKernel, Result};

pub struct Vulkan;

impl Backend for Vulkan {
    fn optimizer(&self, job: &Job) -> opt::Options {
        vulkan::optimizer(manylane_simt::optimizer(), job.target)
    }

    /// The output is that of [`vulkan::Shader::to_bytes`].
    fn compile_kernel(
        &self,
        mut passes: Passes,
        kernel: FuncId,
        job: &Job,
    ) -> Result<CompiledKernel> {
        let pooled_bytes = lower_to_threads(&mut passes, kernel, job)?.pooled_bytes;
        let interface = passes.try_run("lower to a shader", |module| {
            vulkan::lower(module, kernel, job.target, &self.optimizer(job)).map_err(beyond_limit)
        })?;
        let name = passes.subject.clone();
        let module = passes.finish()?;
        let emit = || vulkan::emit(&module, kernel, job.target, interface).map_err(beyond_limit);
        let shader = trace::timed(&name, "generate", emit)?;
        trace::trace("asm", &name, || shader.to_string());
        Ok(CompiledKernel::Gpu(GpuKernel { output: shader.to_bytes(), symbol: name, pooled_bytes }))
    }
}
