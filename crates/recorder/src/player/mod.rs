//! Runs a recorded launch on a driver, which is loaded with no loader between.
//!
//! A process plays one launch and ends, so that a crash spoils no other and every build is cold.
//! Nothing is therefore released.

mod memory;
mod program;

use std::ffi::{CString, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use manylane_recording::{Launch, NdRange, Store};
use opencl_sys::*;

use self::memory::Memories;
use crate::calls::{Queue, ask, ask_text, call, create, status};
use crate::library::{Library, Platform};

/// A device of a driver, with a context and a queue.
pub struct Device {
    queue: Queue,
    id: cl_device_id,
}

/// A launch that is ready to run.
pub struct Player<'a> {
    queue: Queue,
    kernel: cl_kernel,
    range: &'a NdRange,
    memories: Memories<'a>,
    /// The time that it took to build the program and make the kernel.
    pub build_time: Duration,
}

impl Device {
    /// The driver's first device of the kind `cpu`, `gpu` or `accelerator`, or else of any kind.
    ///
    /// # Safety
    /// The library is an installable client driver, or else harmless to load.
    pub unsafe fn open(library: &Path, kind: Option<&str>) -> Result<Device> {
        let wanted = match kind {
            None => CL_DEVICE_TYPE_ALL,
            Some("cpu") => CL_DEVICE_TYPE_CPU,
            Some("gpu") => CL_DEVICE_TYPE_GPU,
            Some("accelerator") => CL_DEVICE_TYPE_ACCELERATOR,
            Some(other) => bail!("there is no kind of device called `{other}`"),
        };
        // SAFETY: the caller's promise, and each list is as long as is said.
        unsafe {
            for Platform { handle: platform, table } in Library::open(library)?.platforms {
                let table = &*table;
                let mut id = null_mut();
                if call!(table, clGetDeviceIDs(platform, wanted, 1, &mut id, null_mut())).is_ok() {
                    let properties = [CL_CONTEXT_PLATFORM, platform as isize, 0];
                    let context = create!(
                        table,
                        clCreateContext(properties.as_ptr(), 1, &id, None, null_mut())
                    )?;
                    let handle = create!(table, clCreateCommandQueue(context, id, 0))?;
                    return Ok(Device { queue: Queue { table, context, handle }, id });
                }
            }
        }
        bail!("the driver has no such device")
    }

    fn has_shared_memory(&self) -> bool {
        // SAFETY: the device is alive, and the answer is a bit field.
        let abilities: Result<cl_bitfield> =
            unsafe { ask!(self.queue.table, clGetDeviceInfo(self.id, CL_DEVICE_SVM_CAPABILITIES)) };
        abilities.is_ok_and(|abilities| abilities != 0)
    }

    /// Whether the device knows OpenCL 2.1, and its table so has the entry points for SPIR-V.
    fn takes_il(&self) -> bool {
        // SAFETY: the device is alive.
        let versions =
            unsafe { ask_text!(self.queue.table, clGetDeviceInfo(self.id, CL_DEVICE_IL_VERSION)) };
        versions.is_ok_and(|versions| !versions.is_empty())
    }
}

impl<'a> Player<'a> {
    /// Builds the launch's program, with its headers in the empty `folder`, and sets its arguments.
    pub fn new(
        device: &Device,
        launch: &'a Launch,
        store: &'a Store,
        folder: &Path,
    ) -> Result<Player<'a>> {
        let queue = device.queue;
        let memories = Memories::new(device, launch, store)?;
        let units = program::unpack(&launch.program, store, folder)?;
        let name = CString::new(&*launch.kernel)?;
        let start = Instant::now();
        let program = program::build(device, &units, launch.program.link_options.as_deref())?;
        // SAFETY: the program is alive, and the name is terminated.
        let kernel = unsafe { create!(queue.table, clCreateKernel(program, name.as_ptr()))? };
        let build_time = start.elapsed();
        for (index, arg) in launch.args.iter().enumerate() {
            let set = memories.set_arg(kernel, index as cl_uint, arg);
            set.with_context(|| format!("for {}", launch.arg_name(index)))?;
        }
        memories.announce(kernel)?;
        Ok(Player { queue, kernel, range: &launch.range, memories, build_time })
    }

    /// Runs the launch, and returns the time from its enqueuing to its end.
    ///
    /// # Safety
    /// The kernel is C, which may write anywhere in this process.
    pub unsafe fn run(&self) -> Result<Duration> {
        let Queue { table, handle, .. } = self.queue;
        let NdRange { global, local, offset } = self.range;
        let dimensions = global.len();
        ensure!(local.iter().chain(offset).all(|it| it.len() == dimensions), "the sizes disagree");
        let [local, offset] =
            [local, offset].map(|sizes| sizes.as_ref().map_or(null(), |it| it.as_ptr()));
        let mut event: *mut c_void = null_mut();
        // SAFETY: the caller's promise, and each list has a size for each dimension.
        unsafe {
            let start = Instant::now();
            call!(
                table,
                clEnqueueNDRangeKernel(
                    handle,
                    self.kernel,
                    dimensions as cl_uint,
                    offset,
                    global.as_ptr(),
                    local,
                    0,
                    null(),
                    &mut event
                )
            )?;
            self.queue.finish()?;
            let time = start.elapsed();
            let outcome: cl_int =
                ask!(table, clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS))?;
            call!(table, clReleaseEvent(event))?;
            status("the launch", outcome.min(CL_SUCCESS)).map(|()| time)
        }
    }

    /// The bytes of each memory. From then on, [`restore`](Self::restore) knows what a run changes.
    pub fn results(&mut self) -> Result<Vec<Vec<u8>>> {
        self.memories.read()
    }

    /// Gives the memories the bytes that they had before the launch.
    pub fn restore(&self) -> Result<()> {
        self.memories.restore()
    }
}
