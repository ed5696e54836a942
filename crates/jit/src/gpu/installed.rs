//! A device of any OpenCL driver that is installed, through the system's loader.
#![allow(unsafe_code)]

use std::ptr::null;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use manylane_pipeline::{Error, ErrorKind, Gpu, Kernels, Result};
use manylane_target::GpuModel;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{
    CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, Device,
};
use opencl3::error_codes::ClError;
use opencl3::kernel::{Kernel, set_kernel_arg};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use super::{DeviceQueue, Handle, KernelArgument};

/// A kernel's own limit may be below the device's, but hardly below this.
const SAFE_GROUP_SIZE: usize = 256;

struct Installed {
    gpu: Gpu,
    options: &'static str,
    queue: CommandQueue,
    context: Context,
}

fn failed(error: impl Into<ClError>) -> Error {
    ErrorKind::Device.error(format!("the OpenCL driver failed with {}", error.into()))
}

/// The first GPU, or else the first device, of those whose name or platform's name holds
/// `MANYLANE_OPENCL_DEVICE`. It stays open.
pub(super) fn open() -> Result<Arc<dyn DeviceQueue>> {
    static OPENED: OnceLock<Result<Arc<dyn DeviceQueue>>> = OnceLock::new();
    OPENED.get_or_init(|| Ok(Arc::new(Installed::open(choose()?).map_err(failed)?))).clone()
}

fn choose() -> Result<Device> {
    let wanted = std::env::var("MANYLANE_OPENCL_DEVICE").unwrap_or_default().to_lowercase();
    let mut found = Vec::new();
    for platform in opencl3::platform::get_platforms().unwrap_or_default() {
        for device in platform
            .get_devices(CL_DEVICE_TYPE_ALL)
            .unwrap_or_default()
            .into_iter()
            .map(Device::new)
        {
            found.push((
                format!("{}: {}", platform.name().map_err(failed)?, device.name().map_err(failed)?),
                device,
            ));
        }
    }
    let matching = found.iter().filter(|(name, _)| name.to_lowercase().contains(&wanted));
    let best = matching
        .min_by_key(|(_, device)| device.dev_type().is_ok_and(|it| it & CL_DEVICE_TYPE_GPU == 0));
    best.map(|it| it.1).ok_or_else(|| match found.is_empty() {
        true => ErrorKind::Device
            .error("the `opencl` target needs libOpenCL.so.1 and a driver with a device"),
        false => ErrorKind::Device.error(format!(
            "MANYLANE_OPENCL_DEVICE matches none of {:?}",
            found.iter().map(|it| &it.0).collect::<Vec<_>>()
        )),
    })
}

impl Installed {
    fn open(device: Device) -> Result<Installed, ClError> {
        let context = Context::from_device(&device)?;
        let tuning = GpuModel::identify(&device.name()?).tuning();
        let max_group_size = device.max_work_group_size()?.min(SAFE_GROUP_SIZE) as u32;
        let is_exact = device.single_fp_config()? & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
        Ok(Installed {
            gpu: Gpu {
                tuning,
                max_group_size,
                local_memory: device.local_mem_size()?,
                compute_units: device.max_compute_units()?,
                address_bits: device.address_bits()?,
            },
            options: if is_exact { "-w -cl-fp32-correctly-rounded-divide-sqrt" } else { "-w" },
            queue: CommandQueue::create_default(&context, 0)?,
            context,
        })
    }
}

/// The wrappers of handles are `Send` only, though OpenCL lets any thread use a handle.
struct Memory(Buffer<u8>);

// SAFETY: OpenCL's functions are thread-safe, but for setting a kernel's arguments.
unsafe impl Sync for Memory {}

fn memory(handle: &Handle) -> opencl3::types::cl_mem {
    handle.downcast_ref::<Memory>().expect("this queue made it").0.get()
}

impl DeviceQueue for Installed {
    fn describe(&self) -> Gpu {
        self.gpu
    }

    fn build(&self, kernels: &Kernels) -> Result<Vec<Handle>> {
        let refused = |log| {
            ErrorKind::Device.error(format!("the OpenCL driver cannot build the pipeline: {log}"))
        };
        let program =
            Program::create_and_build_from_source(&self.context, &kernels.source(), self.options)
                .map_err(refused)?;
        // A kernel holds its arguments, so threads take turns with it.
        let kernel = |kernel: &manylane_pipeline::Kernel| {
            Ok(Box::new(Mutex::new(Kernel::create(&program, &kernel.name).map_err(failed)?))
                as Handle)
        };
        kernels.kernels.iter().map(kernel).collect()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: no host memory is given.
        let buffer = unsafe {
            Buffer::create(&self.context, CL_MEM_READ_WRITE, bytes, std::ptr::null_mut())
        };
        Ok(Box::new(Memory(buffer.map_err(failed)?)))
    }

    fn write(&self, handle: &Handle, bytes: &[u8]) -> Result<()> {
        // The wrapper wants a buffer of its own to change, so it is lent a second one.
        let mut buffer = std::mem::ManuallyDrop::new(Buffer::<u8>::new(memory(handle)));
        // SAFETY: the copy is over when this returns, and the driver checks its size.
        unsafe { self.queue.enqueue_write_buffer(&mut buffer, CL_BLOCKING, 0, bytes, &[]) }
            .map(drop)
            .map_err(failed)
    }

    fn read(&self, handle: &Handle, bytes: &mut [u8]) -> Result<()> {
        let buffer = std::mem::ManuallyDrop::new(Buffer::<u8>::new(memory(handle)));
        // SAFETY: as for `write`.
        unsafe { self.queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, bytes, &[]) }
            .map(drop)
            .map_err(failed)
    }

    fn launch(
        &self,
        kernel: &Handle,
        arguments: &[KernelArgument],
        global: [usize; 3],
        local: [usize; 3],
    ) -> Result<()> {
        let kernel: &Mutex<Kernel> = kernel.downcast_ref().expect("this queue made it");
        let kernel = kernel.lock().unwrap_or_else(PoisonError::into_inner);
        let mut positions = 0..;
        let mut set = |bytes: &[u8]| {
            let position = positions.next().expect("there is no end");
            // SAFETY: the arguments are those that the kernel was printed with.
            unsafe { set_kernel_arg(kernel.get(), position, bytes.len(), bytes.as_ptr().cast()) }
                .map_err(failed)
        };
        for argument in arguments {
            match *argument {
                KernelArgument::Buffer { memory: handle, origin, .. } => {
                    set(&memory(handle).expose_provenance().to_ne_bytes())?;
                    set(&origin.to_ne_bytes())?;
                }
                KernelArgument::Bytes(bytes) => set(bytes)?,
            }
        }
        let global = global.as_ptr();
        let local = local.as_ptr();
        // SAFETY: both sizes have three dimensions, and bounds inference keeps the kernel within
        // its buffers.
        unsafe { self.queue.enqueue_nd_range_kernel(kernel.get(), 3, null(), global, local, &[]) }
            .and_then(|_| self.queue.flush())
            .map_err(failed)
    }

    fn finish(&self) -> Result<()> {
        self.queue.finish().map_err(failed)
    }
}
