//! OpenCL 3.1's C interface to [`manylane_runtime`], as an installable client driver.
//!
//! Entry points are plain functions that take checked handles and return a `Result`. [`abi`] makes
//! C functions of them, and `dispatch` lists them for the loader. A rule that concerns flags,
//! handles or pointers is checked here, and the runtime checks the rest. Section numbers are those
//! of the OpenCL 3.0 API specification.
#![allow(clippy::too_many_arguments, reason = "the specification sets the signatures")]

mod abi;
mod buffer;
mod command_buffer;
mod context;
mod device;
mod dispatch;
mod enqueue;
mod event;
mod image;
mod kernel;
mod kernel_memory;
mod layer;
mod memory;
mod platform;
mod program;
mod queue;
mod sampler;
mod sub_device;
mod svm;
mod usm;

pub use dispatch::{clGetExtensionFunctionAddress, clGetPlatformInfo, clIcdGetPlatformIDsKHR};

/// What nearly every module needs.
mod prelude {
    pub use std::ffi::c_void;

    pub(crate) use manylane_runtime as runtime;
    pub use manylane_runtime::sync::lock;
    pub use manylane_runtime::{Error, ErrorKind, Result, bail, ensure};
    pub use opencl_sys::*;

    pub use crate::abi::{Address, Handle, In, Kind, Out, Ref, Reply};
    pub use crate::context::Context;
    pub use crate::device::Device;
    pub use crate::memory::Memory;
    pub use crate::queue::Queue;
}
