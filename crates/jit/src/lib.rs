//! Compiles pipelines and runs them, on the host, a GPU or a DSP. Users know it as
//! `manylane::pipeline`.

mod ahead;
mod buffer;
mod derived;
mod dsp;
mod external;
mod gpu;
mod jit;
mod memo;
mod profile;
mod samples;
mod serial;
mod server;
mod services;
mod storage;
mod tuning;
mod variant;

pub use manylane_pipeline::*;
pub use manylane_target::Target;

pub use self::ahead::Artifact;
pub use self::buffer::{Buffer, View};
pub use self::derived::{Adjoint, Outline, propagate_adjoints};
pub use self::dsp::bytes_copied_for_dsp;
pub use self::external::{DefineExtern, Extern};
pub use self::gpu::{Accelerator, CudaArray, CudaLoan, DeviceArray, Loan, Residence};
pub use self::jit::{Argument, Bind, Memory, Pipeline, Realize};
pub use self::profile::{FuncProfile, Profile};
pub use self::serial::{
    deserialize_parameters, deserialize_pipeline, deserialize_program, serialize_pipeline,
    serialize_program,
};
pub use self::services::set_printer;
pub use self::storage::{Storage, share_with_dsp};

/// Runs work that may recurse deeply on the compiler's large stack.
fn compiling<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    manylane_compiler::on_compiler_thread(|| Ok(work())).map_err(compiler_error)?
}

fn compiler_error(error: manylane_compiler::Error) -> Error {
    let is_ours = matches!(error, manylane_compiler::Error::Internal(_));
    of_kind(if is_ours { ErrorKind::Internal } else { ErrorKind::Limit }, error)
}

fn device_error(error: manylane_runtime::Error) -> Error {
    of_kind(ErrorKind::Device, error)
}

/// Another crate's error, without the heading that a build log has.
fn of_kind(kind: ErrorKind, error: impl std::fmt::Display) -> Error {
    kind.error(error.to_string().trim_start_matches("error: ").trim_end())
}
