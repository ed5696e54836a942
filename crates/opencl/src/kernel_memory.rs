//! Giving a kernel pointers: as arguments, and by naming what it reaches through others (§5.9.2).

use manylane_ir::ParamKind;
use runtime::device::Sharing;
use runtime::{Arg, Buffer, IndirectAccess};

use crate::kernel::{Kernel, Setting};
use crate::prelude::*;

/// What `clSetKernelExecInfo` has been told.
#[derive(Clone, Default)]
pub struct ExecutionInfo {
    unified_pointers: Vec<Address>,
    device_pointers: Vec<Address>,
    /// Whether the kernel may use any host, any device and any shared allocation.
    whole_kinds: [bool; 3],
    pub forbids_system_memory: bool,
}

impl ExecutionInfo {
    pub fn indirect_access(&self, context: &Context) -> IndirectAccess {
        let pointers = self.unified_pointers.iter().chain(&self.device_pointers);
        let found = pointers.filter_map(|&pointer| context.locate(pointer));
        IndirectAccess {
            buffers: found.map(|(buffer, _)| buffer).collect(),
            all_unified: self.whole_kinds.contains(&true),
        }
    }
}

fn check_takes_pointer(kernel: &Kernel, index: usize) -> Result<()> {
    kernel.context().require_sharing(Sharing::Coarse)?;
    let takes_pointer = matches!(kernel.inner.param(index)?.kind, ParamKind::Buffer(_));
    ensure!(takes_pointer, InvalidArgumentValue, "argument {index} is no pointer to global memory");
    Ok(())
}

/// For shared virtual memory.
pub fn set_shared(kernel: Ref<Kernel>, index: cl_uint, pointer: Address) -> Result<()> {
    let index = index as usize;
    check_takes_pointer(&kernel, index)?;
    match Buffer::find_shared(kernel.inner.context(), pointer.0) {
        Some((buffer, offset)) => return kernel.set(index, Arg::Pointer(buffer, offset)),
        None if pointer.is_null() => return kernel.set(index, Arg::Null),
        None => ensure!(
            kernel.context().require_sharing(Sharing::System).is_ok(),
            InvalidArgumentValue,
            "argument {index} is no pointer into a shared allocation"
        ),
    }
    lock(&kernel.settings).args[index] = Setting::SystemPointer(pointer);
    Ok(())
}

/// For unified shared memory. Any value will do, if the kernel does not follow it.
pub fn set_unified(kernel: Ref<Kernel>, index: cl_uint, pointer: Address) -> Result<()> {
    check_takes_pointer(&kernel, index as usize)?;
    lock(&kernel.settings).args[index as usize] = Setting::AnyPointer(pointer);
    Ok(())
}

/// For the address that a buffer has on a device.
pub fn set_device_address(kernel: Ref<Kernel>, index: cl_uint, address: cl_ulong) -> Result<()> {
    // This extension blames the index for a parameter that is no pointer.
    set_unified(kernel, index, Address(address as usize)).map_err(|error| match error.kind {
        ErrorKind::InvalidArgumentValue => Error { kind: ErrorKind::InvalidArgumentIndex, ..error },
        _ => error,
    })
}

pub fn set_execution_info(
    kernel: Ref<Kernel>,
    name: cl_kernel_exec_info,
    size: usize,
    value: In<u8>,
) -> Result<()> {
    kernel.context().require_sharing(Sharing::Coarse)?;
    let pointers = || -> Result<Vec<Address>> {
        let is_list = size.is_multiple_of(size_of::<usize>()) && (size == 0 || !value.is_null());
        ensure!(is_list, InvalidValue, "the value is not a list of pointers");
        let words = value.slice(size).unwrap_or_default().as_chunks().0;
        Ok(words.iter().map(|&word| Address(usize::from_ne_bytes(word))).collect())
    };
    let flag = || -> Result<bool> {
        ensure!(size == size_of::<cl_bool>(), InvalidValue, "the value is not a boolean");
        Ok(value.cast::<cl_bool>().require("the value")? != CL_FALSE)
    };
    let info = &mut lock(&kernel.settings).execution;
    match name {
        // Shared virtual memory is always within a kernel's reach.
        CL_KERNEL_EXEC_INFO_SVM_PTRS => _ = pointers()?,
        CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM => {
            if flag()? {
                kernel.context().require_sharing(Sharing::System)?;
            }
            info.forbids_system_memory = !flag()?;
        }
        CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL => info.unified_pointers = pointers()?,
        CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT => info.device_pointers = pointers()?,
        CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL => info.whole_kinds[0] = flag()?,
        CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL => info.whole_kinds[1] = flag()?,
        CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL => info.whole_kinds[2] = flag()?,
        _ => bail!(InvalidValue, "{name:#x} is not a setting of kernels"),
    }
    Ok(())
}
