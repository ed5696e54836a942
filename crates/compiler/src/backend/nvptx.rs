//! NVIDIA's GPUs.

use manylane_ir::FuncId;
use manylane_opt as opt;
use manylane_simt::{self as simt, Warps, grids};
use manylane_target::WARP;

use super::{Backend, Job};
use crate::passes::beyond_limit;
use crate::trace::Passes;
use crate::{CompiledKernel, Error, GpuKernel, ProgramData, Result};

pub struct Nvptx;

impl Backend for Nvptx {
    fn optimizer(&self, _: &Job) -> opt::Options {
        super::for_threads()
    }

    fn compile_kernel(
        &self,
        mut passes: Passes,
        kernel: FuncId,
        job: &Job,
    ) -> Result<CompiledKernel> {
        let options = simt::Options {
            warps: Warps { width: WARP, max_group_size: grids::MAX_BLOCK },
            mapping: job.options.mapping,
            observes_groups: job.observes_groups,
            optimizer: self.optimizer(job),
        };
        let lowered = passes.try_run("lower to threads", |module| {
            simt::lower(module, kernel, job.facts, &options).map_err(|error| match error {
                simt::Error::Unfit => Error::Unfit,
                simt::Error::Optimizer(error) => beyond_limit(error),
            })
        })?;
        if ProgramData::with_rings(&passes.module).size > 0 {
            return Err(beyond_limit(
                "constants point to one another in a ring, which PTX cannot say",
            ));
        }

        // PTX has ASCII names only, and keeps two for itself.
        let name = &mut passes.module.functions[kernel].name;
        if !name.is_ascii() || ["_", "WARP_SZ"].contains(&name.as_str()) {
            *name = "kernel".to_owned();
        }
        let symbol = name.clone();
        let output = self.generate(passes, job)?;
        Ok(CompiledKernel::Gpu(GpuKernel { output, symbol, pooled_bytes: lowered.pooled_bytes }))
    }
}
