//! Manylane's runtime: OpenCL's object model in safe Rust, over the devices in [`device`].
//!
//! A [`Context`] groups [`Device`]s, and owns [`Buffer`]s, [`Image`]s and [`Program`]s. A program
//! yields [`Kernel`]s. A [`Queue`] runs [`Command`]s on one device, and an [`Event`] follows each.
//! Every object is a counted reference that any thread may use, and it keeps alive what it needs.

mod command;
mod context;
pub mod device;
mod error;
mod event;
mod image;
mod join;
mod kernel;
mod memory;
pub mod process;
pub mod profile;
mod program;
mod queue;
pub mod specialize;
pub mod sync;
mod usage;

pub use command::{Command, IndirectAccess, NdRange, PRINT_BUFFER_SIZE, Region};
pub use context::{Context, Device, ErrorListener};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, Stage};
pub use image::{
    Addressing, ChannelOrder, ChannelType, Color, Filter, Image, ImageLayout, PixelFormat, Sampler,
    WeakImage,
};
pub use kernel::{Arg, Kernel, KernelResources};
pub use memory::{Buffer, Home, HostView, Use, WeakBuffer};
pub use program::{Binary, BinaryKind, BuildReport, BuildStatus, Program};
pub use queue::{Queue, QueueOptions};
