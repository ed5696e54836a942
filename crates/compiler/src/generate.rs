//! The last step: from a module that has been through the passes to its output.

use manylane_codegen::{Code, Emit, Level};
use manylane_ir::Verified;
use manylane_simd::Effort;
use manylane_target::Arch;

use crate::backend::Job;
use crate::passes::beyond_limit;
use crate::thread::require_room;
use crate::{Error, Format, Result, trace};

/// A generous estimate of the memory that LLVM takes.
const LLVM_BYTES_AN_INSTRUCTION: usize = 8 << 10;

pub(crate) fn emit(module: &Verified, subject: &str, job: &Job) -> Result<Code> {
    let emit = match job.options.format {
        Format::Ir => return Ok(Code { bytes: module.to_string().into_bytes(), frame_bytes: 0 }),
        Format::Code(emit) => emit,
        Format::Objects { .. } => Emit::Object,
    };
    let level = match job.options.effort {
        Effort::Quick => Level::Quick,
        // A pipeline has no quick variant to run meanwhile, and its schedule says what to vectorize.
        Effort::Full
            if job.kernel.is_some()
                && matches!(job.target.arch, Arch::X86 | Arch::Arm)
                && is_scalar(module) =>
        {
            Level::Scalar
        }
        Effort::Full => Level::Full,
    };
    let generate = |emit| {
        manylane_codegen::emit(module, job.target, emit, level).map_err(|error| match error {
            manylane_codegen::Error::Llvm(_) => Error::Internal(error.to_string()),
            _ => beyond_limit(error),
        })
    };
    for (word, emit) in [("llvm", Emit::Llvm), ("asm", Emit::Asm)] {
        if trace::wants(word) {
            trace::show(subject, word, &String::from_utf8_lossy(&generate(emit)?.bytes));
        }
    }
    let size: usize = module.functions.values().map(manylane_opt::size).sum();
    require_room(size * LLVM_BYTES_AN_INSTRUCTION)?;
    trace::timed(subject, "generate", || generate(emit))
}

/// Whether the code has no masks, and at most one instruction in twenty yields a vector.
fn is_scalar(module: &Verified) -> bool {
    let types = module.functions.values().flat_map(|it| it.instructions().map(|inst| it.ty(inst)));
    let (vectors, scalars): (Vec<_>, Vec<_>) = types.partition(|ty| ty.is_vector());
    20 * vectors.len() <= scalars.len() && !vectors.iter().any(|ty| ty.is_bool())
}
