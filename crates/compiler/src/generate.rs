//! The last step: from a module that has been through the passes to its output.

use manylane_codegen::{Emit, Level};
use manylane_ir::Verified;
use manylane_opt as opt;
use manylane_simd::{Effort, PartSizes};
use manylane_target::{Features, Os, Target};

use crate::passes::beyond_limit;
use crate::thread::{map_in_parallel, require_room};
use crate::trace::{self, Passes};
use crate::{Error, Format, KernelOptions, Result};

/// A generous estimate of the memory that LLVM takes.
const LLVM_BYTES_AN_INSTRUCTION: usize = 8 << 10;

/// Makes one output, or for [`Format::Objects`] perhaps several.
pub(crate) fn generate_all(
    passes: Passes,
    target: &Target,
    KernelOptions { format, effort, .. }: KernelOptions,
    sizes: PartSizes,
) -> Result<Vec<Vec<u8>>> {
    let is_large =
        || passes.module.functions.values().map(opt::size).sum::<usize>() > sizes.whole as usize;
    match format {
        Format::Objects { threads } if is_large() => {
            let modules = opt::divide_module(passes.module, sizes.part as usize / 2);
            map_in_parallel(modules, threads, |module| {
                generate(Passes::new(&passes.subject, module)?, target, format, effort)
            })
        }
        _ => Ok(vec![generate(passes, target, format, effort)?]),
    }
}

pub(crate) fn generate(
    mut passes: Passes,
    target: &Target,
    format: Format,
    effort: Effort,
) -> Result<Vec<u8>> {
    if target.os == Os::Qurt && target.has(Features::HVX) {
        passes.run("lock", crate::qurt::lock_hvx)?;
    }
    let subject = passes.subject.clone();
    let module = passes.finish()?;
    let emit = match format {
        Format::Ir => return Ok(module.to_string().into_bytes()),
        Format::Code(emit) => emit,
        Format::Objects { .. } => Emit::Object,
    };
    let level = match effort {
        Effort::Quick => Level::Quick,
        Effort::Full => Level::Full,
    };
    let generate = |module: &Verified, emit| {
        manylane_codegen::emit(module, target, emit, level).map_err(|error| match error {
            manylane_codegen::Error::Llvm(_) => Error::Internal(error.to_string()),
            _ => beyond_limit(error),
        })
    };
    for (word, emit) in [("llvm", Emit::Llvm), ("asm", Emit::Asm)] {
        if trace::wants(word) {
            trace::show(&subject, word, &String::from_utf8_lossy(&generate(&module, emit)?.bytes));
        }
    }
    let size: usize = module.functions.values().map(opt::size).sum();
    require_room(size * LLVM_BYTES_AN_INSTRUCTION)?;
    trace::timed(&subject, "generate", || {
        let code = generate(&module, emit)?;
        match crate::qurt::with_larger_stacks(module, code.frame_bytes) {
            Some(module) => Ok(generate(&module, emit)?.bytes),
            None => Ok(code.bytes),
        }
    })
}
