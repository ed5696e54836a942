//! The compiler as a whole: which passes run, in what order, and on which thread.
//!
//! The front half ([`build`], [`link`]) makes a module and reports what is wrong with the source.
//! The back half ([`compile_kernel`], [`compile_module`]) makes machine code. Any thread may call
//! either: see [`on_compiler_thread`].
//!
//! `MANYLANE_TRACE` lists, with commas, what to print on standard error: `time` for how long each
//! pass takes, `ir` for the IR after each pass that changes it, the name of a pass for the IR after
//! that one, `llvm` or `asm`, and `plans` for the times of the tuner's candidates.
//! `verify` checks the IR after each pass, as debug builds do.

mod backend;
mod dialect;
mod exit;
mod float_mode;
pub mod fork;
mod generate;
mod output;
mod passes;
mod source;
mod thread;
mod trace;
mod variables;

pub use manylane_clc::{Dialect, LinkOptions, Options, Output, UNNAMED_SOURCE};
pub use manylane_codegen::Emit;
pub use manylane_opt::PartSizes;
pub use manylane_simd::{Effort, Gang, Proposal, Remark, Strategy, Tactics};
pub use manylane_simt::{Mapping, ThreadPlan};
pub use manylane_vulkan::Shader;

pub use self::backend::assemble;
pub use self::dialect::dialect;
pub use self::exit::{is_exiting, precede_late_destructors};
pub use self::float_mode::StandardFloatMode;
pub use self::output::{CompiledKernel, CpuEntry, Format, GpuKernel, KernelOptions};
pub use self::passes::{
    compile_ahead, compile_kernel, compile_module, extract_kernel, propose_strategies,
};
pub use self::source::{Built, build, build_spirv, link};
pub use self::thread::{on_compiler_thread, spawn_compiler_thread};
pub use self::trace::trace;
pub use self::variables::ProgramData;

/// Why nothing was made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The build options make no sense.
    #[error("{0}")]
    Options(String),
    /// The program is wrong or beyond a limit. This is the build log.
    #[error("{0}")]
    Program(String),
    /// The kernel cannot be run by the [`Mapping`] that was asked for.
    #[error("the kernel does not suit the plan")]
    Unfit,
    /// The process is exiting, or can start no thread.
    #[error("the compiler cannot run: {0}")]
    Unavailable(String),
    /// The process is too near its limit on memory.
    #[error("the process has too little memory left to compile")]
    OutOfMemory,
    /// A fault of ours.
    #[error("internal compiler error: {0}")]
    Internal(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
