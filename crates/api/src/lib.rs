//! The Rust API for kernels, which the `manylane` crate exports and describes.

mod context;
mod kernel;
mod memory;
#[doc(hidden)]
pub mod number;

pub use bytemuck::Pod;
pub use manylane_runtime as runtime;
pub use manylane_runtime::{
    Addressing, ChannelOrder, ChannelType, Device, Error, ErrorKind, Filter, Result, Sampler,
};

pub use self::context::{Context, Program};
pub use self::kernel::{Argument, Bytes, Grid, Kernel, Local};
pub use self::memory::{Buffer, Image};
