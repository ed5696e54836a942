//! GPUs that another driver runs: SPIR-V, and AMD's two instruction sets.
//!
//! That driver knows nothing of our launch facts or our block of program variables, so a whole
//! program becomes one object.

use manylane_ir::{Function, ImageField, KernelParam, Op, ParamKind, Type, Value};
use manylane_opt::{self as opt, Replacements};
use manylane_simt::{Warps, expand_collectives};

use super::{Backend, Job};
use crate::Result;
use crate::passes::optimize;
use crate::trace::Passes;

#[derive(PartialEq, Eq)]
pub enum Foreign {
    Amdgcn,
    R600,
    Spirv,
}

impl Backend for Foreign {
    fn optimizer(&self, _: &Job) -> opt::Options {
        let opaque_images = *self != Foreign::Amdgcn;
        opt::Options { inline_all: true, opaque_images, ..super::for_threads() }
    }

    fn keeps_kernels_together(&self) -> bool {
        true
    }

    fn compile_module(&self, mut passes: Passes, job: &Job) -> Result<Vec<u8>> {
        let warps = match self {
            Foreign::Amdgcn => {
                Some(Warps { width: job.target.sub_group_size(), max_group_size: 1024 })
            }
            Foreign::R600 => Some(Warps { width: 1, max_group_size: 256 }),
            // Its collectives are instructions.
            Foreign::Spirv => None,
        };
        if let Some(warps) = warps {
            passes.run("collectives", |module| expand_collectives(module, warps))?;
            optimize(&mut passes, job)?;
        }
        if *self == Foreign::R600 {
            passes
                .run("images", |module| module.functions.values_mut().for_each(pass_image_facts))?;
        }
        self.generate(passes, job)
    }
}

/// Mesa passes five words after each image, and those answer the queries.
fn pass_image_facts(kernel: &mut Function) {
    use ImageField::{ChannelOrder, ChannelType, Depth, Height, Width};
    let Some(mut interface) = kernel.kernel.take() else { return };
    let values = std::mem::take(&mut kernel[Function::ENTRY].params);
    let mut answers: Vec<(Op, Value, Value)> = Vec::new();
    for (param, value) in std::mem::take(&mut interface.params).into_iter().zip(values) {
        kernel[Function::ENTRY].params.push(value);
        interface.params.push(param.clone());
        if let ParamKind::Image(..) = param.kind {
            for field in [Width, Height, Depth, ChannelType, ChannelOrder] {
                answers.push((
                    Op::Image(field),
                    value,
                    kernel.add_param(Function::ENTRY, Type::I32),
                ));
                interface.params.push(KernelParam {
                    name: format!("{}.{field}", param.name),
                    kind: ParamKind::Value { size: 4 },
                    type_name: "int".to_owned(),
                    ..param.clone()
                });
            }
        }
    }
    kernel.kernel = Some(interface);

    let mut replacements = Replacements::default();
    for inst in kernel.instructions() {
        let asks = |(op, image, _): &&_| kernel[inst].op == *op && kernel[inst].args[0] == *image;
        if let Some(&(.., answer)) = answers.iter().find(asks) {
            replacements.insert(inst, answer);
        }
    }
    replacements.apply(kernel);
    opt::remove_dead_code(kernel);
}
