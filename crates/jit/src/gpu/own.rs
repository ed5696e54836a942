//! One of Manylane's own devices.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError};

use manylane_pipeline::{Gpu, Kernels, Result};
use manylane_runtime::{self as runtime, Arg, Kernel, NdRange, Program, Region};
use manylane_target::GpuModel;

use super::{DeviceQueue, Handle, KernelArgument};
use crate::{compiling, device_error};
use manylane_api::{Context, Device};

pub(super) struct Own(pub Context);

pub(super) fn open(device: &Device) -> Result<Arc<dyn DeviceQueue>> {
    static OPENED: Mutex<Vec<Arc<Own>>> = Mutex::new(Vec::new());
    let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(own) = opened.iter().find(|own| own.0.device() == device) {
        return Ok(own.clone());
    }
    let own = Arc::new(Own(Context::new(device).map_err(device_error)?));
    opened.push(own.clone());
    Ok(own)
}

pub(super) fn buffer(handle: &Handle) -> &runtime::Buffer {
    handle.downcast_ref().expect("this queue made it")
}

fn first_bytes(handle: &Handle, count: usize) -> Result<Region> {
    Region::new(buffer(handle), 0, count).map_err(device_error)
}

impl DeviceQueue for Own {
    fn context(&self) -> Option<&Context> {
        Some(&self.0)
    }

    fn describe(&self) -> Gpu {
        let info = self.0.device().info();
        Gpu {
            tuning: GpuModel::identify(&info.name).tuning(),
            max_group_size: info.max_group_size,
            local_memory: info.local_memory,
            compute_units: info.compute_units,
            address_bits: info.target.address_bits(),
        }
    }

    fn build(&self, kernels: &Kernels) -> Result<Vec<Handle>> {
        let module = compiling(|| kernels.program(&self.0.device().info().target))?;
        let program =
            Program::from_module(self.0.queue().context(), module).map_err(device_error)?;
        let handle = |kernel: &manylane_pipeline::Kernel| {
            Ok(Box::new(program.kernel(&kernel.name).map_err(device_error)?) as Handle)
        };
        kernels.kernels.iter().map(handle).collect()
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        Ok(Box::new(runtime::Buffer::new(self.0.queue().context(), bytes).map_err(device_error)?))
    }

    unsafe fn adopt(&self, address: u64, bytes: usize) -> Result<Handle> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { runtime::Buffer::adopt(self.0.queue().context(), address, bytes) };
        Ok(Box::new(buffer.map_err(device_error)?))
    }

    fn write(&self, handle: &Handle, bytes: &[u8]) -> Result<()> {
        self.0.queue().write(first_bytes(handle, bytes.len())?, bytes).map_err(device_error)
    }

    fn read(&self, handle: &Handle, bytes: &mut [u8]) -> Result<()> {
        self.finish()?;
        self.0.queue().read(first_bytes(handle, bytes.len())?, bytes).map_err(device_error)
    }

    fn launch(
        &self,
        kernel: &Handle,
        arguments: &[KernelArgument],
        global: [usize; 3],
        local: [usize; 3],
    ) -> Result<()> {
        let kernel: &Kernel = kernel.downcast_ref().expect("this queue made it");
        let argument = |argument: &KernelArgument| match *argument {
            KernelArgument::Buffer { memory, origin, element_bytes } => {
                Arg::Pointer(buffer(memory).clone(), origin as usize * element_bytes)
            }
            KernelArgument::Bytes(bytes) => Arg::Bytes(bytes.into()),
        };
        let range = NdRange::new(&global)
            .and_then(|range| range.with_local_size(&local))
            .map_err(device_error)?;
        let arguments = arguments.iter().map(argument).collect();
        // SAFETY: the kernel was made from a pipeline, whose call has checked its buffers' bounds.
        unsafe { self.0.queue().launch(kernel, arguments, &range) }.map(drop).map_err(device_error)
    }

    fn finish(&self) -> Result<()> {
        self.0.finish().map_err(device_error)
    }
}
