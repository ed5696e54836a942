//! Builds OpenCL C and runs it, on the CPU's vector units or on a GPU, without the C API.
//!
//! ```
//! let context = manylane::Context::cpu()?;
//! let program = context.build(
//!     "kernel void scale(global float *x, float by) { x[get_global_id(0)] *= by; }",
//! )?;
//! let x = context.buffer(&[1.0f32, 2.0, 3.0])?;
//! program.kernel("scale")?.launch([x.len()], &[&x, &10.0f32])?;
//! assert_eq!(x.to_vec()?, [10.0, 20.0, 30.0]);
//! # Ok::<(), manylane::Error>(())
//! ```
//!
//! Arguments are checked against the kernel's parameters, and memory lives as long as a launch
//! uses it. The kernel itself is C, and is trusted to stay within its buffers.
//!
//! A [`Context`] is one device and one in-order queue. [`runtime`] is the layer beneath, with
//! events, several queues, sub-buffers and shared memory.

#[cfg(feature = "cli")]
pub mod cli;
mod context;
mod kernel;
mod memory;
mod number;
pub mod operators;
pub mod pipeline;

pub use bytemuck::Pod;
pub use manylane_runtime as runtime;
pub use manylane_runtime::{
    Addressing, ChannelOrder, ChannelType, Device, Error, ErrorKind, Filter, Result, Sampler,
};

pub use self::context::{Context, Program};
pub use self::kernel::{Argument, Bytes, Grid, Kernel, Local};
pub use self::memory::{Buffer, Image};
