//! Manylane's runtime: OpenCL's object model in safe Rust, over the devices in [`device`].

pub mod device;
mod error;
pub mod process;

pub use error::{Error, ErrorKind, Result};
