//! What the runtime asks of a device.
//!
//! The runtime checks each request, orders commands, keeps their memory alive and moves it to
//! where it is needed. A device only compiles, copies and runs. Any thread may call it, the
//! application's own among them, so a device relies on neither the size of the stack nor the
//! floating-point mode.

mod arguments;
pub mod cpu;
pub mod cuda;
mod gpu;
pub mod hexagon;
mod info;
mod vulkan;
mod work;

use std::any::Any;
use std::sync::Arc;

use manylane_ir::{FuncId, Module};

pub use self::info::{DeviceInfo, DeviceKind, KernelLimits, Sharing};
pub use self::vulkan::open_all_gpus;
pub use self::work::{Argument, Fill, Grid, Launch, Place, Reach, Strided, Transfer};
use crate::Result;
use crate::specialize::KernelSource;

/// The UUID that stands for a name: one of version 8, which leaves its bits to whoever makes it.
pub fn uuid_of(name: &str) -> [u8; 16] {
    let hash = blake3::hash(name.as_bytes());
    let mut uuid: [u8; 16] = std::array::from_fn(|index| hash.as_bytes()[index]);
    uuid[6] = uuid[6] & 0x0f | 0x80;
    uuid[8] = uuid[8] & 0x3f | 0x80;
    uuid
}

/// A processor that runs kernels.
///
/// # Safety
/// It, and all that it hands out, does as this module says. Safe functions rely on the addresses
/// of its allocations, on its fences, and on the kernels that it calls confined.
#[expect(unsafe_code)]
pub unsafe trait Driver: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// The identifier that the hardware's maker gives the device, which other APIs report too.
    fn uuid(&self) -> Option<[u8; 16]> {
        None
    }

    /// This, if it is a part of another device.
    fn as_sub_device(&self) -> Option<&cpu::SubDevice> {
        None
    }

    /// The device's own memory, or `None` if kernels work on the host's.
    fn memory(&self) -> Option<&dyn DeviceMemory> {
        None
    }

    /// The bytes that the private and local variables of a work-group may take together, if the
    /// device keeps them all in memory across a barrier.
    fn group_memory(&self) -> Option<u64> {
        None
    }

    /// Whether its streams can [record](Stream::record) launches.
    fn has_graphs(&self) -> bool {
        false
    }

    /// Takes a linked program and gives its variables their first values. Machine code can wait
    /// for the first launch.
    fn load(&self, module: Arc<Module>, optimize: bool) -> Result<Arc<dyn Executable>>;

    /// Opens the stream of one queue.
    fn stream(&self) -> Result<Box<dyn Stream>>;
}

/// Memory that the host reaches only by [`Stream::copy`].
pub trait DeviceMemory: Send + Sync {
    /// Aligned to [`BLOCK_ALIGN`](manylane_ir::abi::BLOCK_ALIGN) or better.
    fn allocate(&self, size: usize) -> Result<Box<dyn Allocation>>;

    /// Memory that has one address on the host and the device. Only called if
    /// [`DeviceInfo::sharing`] allows it.
    fn allocate_shared(&self, _size: usize) -> Result<Box<dyn Allocation>> {
        crate::bail!(InvalidOperation, "the device shares no memory with the host")
    }

    /// Checks that some bytes are the device's own, though another library allocated them, and
    /// waits for all that other libraries have given the device to do. Returns their number for it.
    fn adopt(&self, _address: u64, _size: usize) -> Result<i32> {
        crate::bail!(InvalidOperation, "the device shares no memory with other libraries")
    }

    /// Host memory that the device copies from and to fastest, if there is such a thing.
    fn allocate_pinned(&self, _size: usize) -> Option<Box<dyn Allocation>> {
        None
    }

    /// Whether its allocations lie in the host's memory, and have a [host address](Allocation::host_address).
    fn is_unified(&self) -> bool {
        false
    }
}

/// A piece of memory, which is freed when this is dropped.
pub trait Allocation: Send + Sync {
    fn address(&self) -> u64;

    /// Where the host finds the same bytes, while the device is not at work on them. A copy between
    /// the two addresses does nothing.
    fn host_address(&self) -> Option<u64> {
        None
    }
}

/// A program on one device. It and its kernels own their code and the program's variables.
pub trait Executable: Send + Sync {
    /// Called for each kernel object that the application makes, so the kernels of one function
    /// should share their machine code.
    fn kernel(&self, function: FuncId) -> Result<Arc<dyn DeviceKernel>>;
}

/// One kernel of an [`Executable`].
pub trait DeviceKernel: Send + Sync {
    /// Cheap: it is asked for when a kernel object is made.
    fn limits(&self) -> KernelLimits;

    /// The local size for a launch of this global size that names none. It divides the global
    /// size, and does not depend on which machine code is at hand.
    fn choose_local_size(&self, global_size: [u64; 3]) -> [u64; 3];

    /// Compiles the kernel if need be, and puts a run of it on `stream`, which is this device's.
    ///
    /// # Safety
    /// The memory that `launch` names stays valid until the work is done, and the kernel stays
    /// within it, as a [confined](DeviceKernel::confined) one always does.
    #[expect(unsafe_code)]
    unsafe fn launch(&self, stream: &dyn Stream, launch: &Launch) -> Result<()>;

    /// Its code, if its launches may be joined with others.
    fn source(&self) -> Option<&KernelSource> {
        None
    }

    /// Compiles what a launch with the same facts will need. The addresses are not followed.
    fn prepare(&self, _launch: &Launch) -> Result<()> {
        Ok(())
    }

    /// Whether such a launch's code is likely to stay, so that a [`Recording`] may keep it.
    fn is_settled(&self, _launch: &Launch) -> bool {
        true
    }

    fn as_cpu(&self) -> Option<&cpu::CpuKernel> {
        None
    }

    /// This kernel with checks that stop every access outside its arguments and variables.
    fn confined(&self) -> Result<Arc<dyn DeviceKernel>> {
        crate::bail!(InvalidOperation, "the device does not check its kernels")
    }
}

/// Work that is done in the order in which it is given. One thread at a time gives it work.
///
/// A *synchronous* stream has done the work when the call returns. Any other has fences.
#[expect(unsafe_code)]
pub trait Stream: Any + Send + Sync {
    /// # Safety
    /// Both boxes are valid until the work is done, and they do not overlap.
    unsafe fn copy(&self, transfer: &Transfer) -> Result<()>;

    /// # Safety
    /// The box is valid until the work is done.
    unsafe fn fill(&self, fill: &Fill) -> Result<()>;

    /// The fences of an asynchronous stream.
    fn fences(&self) -> Option<&dyn Fences> {
        None
    }

    /// Notes the launches that `work` gives to the stream that it is passed, and runs none of them.
    /// They have all been [prepared](DeviceKernel::prepare).
    fn record(&self, _work: &dyn Fn(&dyn Stream) -> Result<()>) -> Result<Box<dyn Recording>> {
        crate::bail!(InvalidOperation, "the device records no launches")
    }

    /// Whether this is such a stream, which takes nothing but launches.
    fn is_recording(&self) -> bool {
        false
    }
}

/// Launches that a device repeats at less cost than it takes them one by one.
pub trait Recording: Send + Sync {
    /// # Safety
    /// As for [`DeviceKernel::launch`], of each launch. Their kernels are still alive.
    #[expect(unsafe_code)]
    unsafe fn replay(&self, stream: &dyn Stream) -> Result<()>;
}

impl dyn Stream + '_ {
    /// Waits for all the work given so far.
    pub fn synchronize(&self) -> Result<()> {
        self.fences().map_or(Ok(()), |fences| fences.insert(false)?.wait())
    }
}

/// The means to learn how far an asynchronous [`Stream`] has come. Only the thread that gives it
/// work inserts one, and any thread may wait for it.
pub trait Fences: Send + Sync {
    /// Marks the end of the work given so far.
    fn insert(&self, timed: bool) -> Result<Box<dyn Fence>>;
}

/// A point in a [`Stream`].
pub trait Fence: Send + Sync {
    fn is_reached(&self) -> bool;

    /// Waits until the stream has come this far. A long wait sleeps.
    fn wait(&self) -> Result<()>;

    /// When the stream came this far, by the host's monotonic clock, in nanoseconds. Only for a
    /// timed fence that has been waited for.
    fn time(&self) -> Result<u64>;
}
