//! What GPUs share, whichever API drives them.
//!
//! A kernel's first launch runs *plain* code, with a thread for each work-item (`kernel`). If that
//! takes long, the kernel is compiled in the background under several plans, which later launches
//! try in turn, and the fastest stays (`tuning`).

mod kernel;
mod program;
mod tuning;

use std::time::{Duration, Instant};

use manylane_compiler::GpuKernel;
use manylane_ir::abi::{self, BLOCK_ALIGN};
use manylane_simt::grids::Dispatch;
use smallvec::SmallVec;

pub use self::program::load;
use super::{Argument, DeviceInfo, DeviceMemory, Launch, Stream};
use crate::Result;

/// A wait polls for this long before it starts to sleep.
pub const SPIN: Duration = Duration::from_millis(2);

/// A GPU, as its API offers it.
pub trait Gpu: DeviceMemory {
    fn info(&self) -> &DeviceInfo;

    fn stream(&self) -> Result<Box<dyn Stream>>;

    /// Makes what the disk cache keeps of the compiler's output.
    fn assemble(&self, output: Vec<u8>) -> Result<Vec<u8>>;

    /// Takes a kernel whose output has been assembled. Its first launch is likely to be of this shape.
    fn load(&self, kernel: &GpuKernel, shape: Option<BlockShape>) -> Result<Box<dyn Code>>;

    /// Times what `work` puts on `stream`, which is this GPU's.
    fn time(&self, stream: &dyn Stream, work: &dyn Fn() -> Result<()>) -> Result<Box<dyn Timing>>;
}

/// A kernel that has been loaded.
pub trait Code: Send + Sync {
    /// Puts one grid of a launch on `stream`, which is its GPU's.
    fn run(
        &self,
        stream: &dyn Stream,
        launch: &Launch,
        described: abi::Launch,
        dispatch: &Dispatch,
    ) -> Result<()>;
}

/// The marks before and after some work.
pub trait Timing: Send + Sync {
    fn is_over(&self) -> bool;

    /// Waits for the work, and says how long it took.
    fn seconds(&self) -> Result<f64>;
}

/// What each block of a grid takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockShape {
    pub threads: [u32; 3],
    /// The bytes of its pool of local memory.
    pub pool_bytes: u32,
}

/// Where a launch's `local` arguments lie in a block's pool.
pub struct Pool {
    /// For each argument, in units of [`BLOCK_ALIGN`].
    pub offsets: SmallVec<[u32; 16]>,
    pub bytes: u32,
}

impl Pool {
    /// See [`GpuKernel::pooled_bytes`].
    pub fn new(pooled_bytes: u32, arguments: &[Argument]) -> Pool {
        let mut end = pooled_bytes.div_ceil(BLOCK_ALIGN);
        let offset = |argument: &Argument| {
            let start = end;
            if let Argument::Local(size) = *argument {
                end += size.div_ceil(BLOCK_ALIGN.into()) as u32;
            }
            start
        };
        let offsets = arguments.iter().map(offset).collect();
        Pool { offsets, bytes: end * BLOCK_ALIGN }
    }
}

/// Waits until `poll` says yes. It then sleeps for a hundredth of the wait so far at a time, so it
/// is never much late, and a long wait leaves the core free.
pub fn wait_until(mut poll: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !poll()? {
        match began.elapsed() {
            waited if waited < SPIN => std::hint::spin_loop(),
            waited => std::thread::sleep((waited / 100).min(SPIN)),
        }
    }
    Ok(())
}
