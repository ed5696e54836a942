//! Compiles pipelines and runs them, on the host, a GPU or a DSP. Users know it as
//! `manylane::pipeline`.

mod ahead;
mod buffer;
mod dsp;
mod gpu;
mod jit;
mod services;
mod storage;
mod variant;

pub use manylane_pipeline::*;
pub use manylane_target::Target;

pub use self::ahead::Artifact;
pub use self::buffer::{Buffer, View};
pub use self::dsp::bytes_copied_for_dsp;
pub use self::gpu::{Accelerator, CudaArray, DeviceArray, Loan, Residence};
pub use self::jit::{Argument, Bind, Memory, Pipeline, Realize};
pub use self::services::set_printer;
pub use self::storage::{Storage, share_with_dsp};

/// Runs work that may recurse deeply on the compiler's large stack.
fn compiling<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    manylane_compiler::on_compiler_thread(|| Ok(work())).map_err(described)?
}

fn described(error: impl std::fmt::Display) -> Error {
    Error::new(error.to_string().trim_start_matches("error: ").trim_end())
}
