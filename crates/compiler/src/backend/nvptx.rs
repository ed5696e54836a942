//! NVIDIA's GPUs.

use manylane_ir::{FuncId, Function};
use manylane_opt as opt;
use manylane_simt as simt;

use super::{Backend, Job, lower_to_threads};
use crate::passes::beyond_limit;
use crate::trace::Passes;
use crate::{CompiledKernel, GpuKernel, ProgramData, Result};

pub struct Nvptx;

/// The time of NVIDIA's assembler grows faster than the size of a function.
const PART_SIZES: opt::PartSizes =
    opt::PartSizes { whole: 30_000, whole_loop: 10_000, part: 2_000 };

impl Backend for Nvptx {
    fn optimizer(&self, _: &Job) -> opt::Options {
        simt::optimizer()
    }

    fn compile_kernel(
        &self,
        mut passes: Passes,
        kernel: FuncId,
        job: &Job,
    ) -> Result<CompiledKernel> {
        let lowered = lower_to_threads(&mut passes, kernel, job)?;
        // A hot kernel is compiled again as a whole, while this code runs.
        let is_first = job.options.mapping.is_some_and(|mapping| mapping.plan.is_none());
        let is_convergent = |function: &Function| {
            function.instructions().any(|inst| function[inst].op.is_convergent())
        };
        if is_first && !passes.module.functions.values().any(is_convergent) {
            let sizes = job.options.parts.unwrap_or(PART_SIZES);
            passes.run("outline", |module| opt::outline_large_functions(module, sizes, 4))?;
        }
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
        let mut output = self.generate(passes, job)?;
        if job.options.mapping.is_some_and(|mapping| mapping.is_lavish) {
            // Unless it is told how many blocks must fit, the assembler saves registers for many.
            let ptx = String::from_utf8_lossy(&output);
            output = ptx.replacen("\n.maxntid ", "\n.minnctapersm 1\n.maxntid ", 1).into_bytes();
        }
        Ok(CompiledKernel::Gpu(GpuKernel { output, symbol, pooled_bytes: lowered.pooled_bytes }))
    }
}
