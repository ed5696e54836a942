//! Entry points that programs look up by name, and that so would bypass the layer.
//!
//! Most are those of `cl_intel_unified_shared_memory`, which is recorded as shared virtual memory.
//! Each platform has its own, so a hook looks the real one up again at every call.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result};
use manylane_recording::Arg;
use opencl_sys::*;

use super::objects::{Allocation, GivenArg, allocated, freed, given, made_memory};
use super::programs::made_of_il;
use super::{Id, below, forward, omit};
use crate::calls::{Queue, Table, ask, ask_list, status};

type Pointer = *mut c_void;
type Properties = *const cl_ulong;

pub fn hook(table: &mut Table) {
    table.clGetExtensionFunctionAddress = Some(look_up);
    table.clGetExtensionFunctionAddressForPlatform = Some(look_up_for_platform);
}

unsafe extern "C" fn look_up(name: *const c_char) -> Pointer {
    // SAFETY: the entry point's contract.
    unsafe { hooked(name, forward!(clGetExtensionFunctionAddress(name) else null_mut())) }
}

unsafe extern "C" fn look_up_for_platform(
    platform: cl_platform_id,
    name: *const c_char,
) -> Pointer {
    // SAFETY: the entry point's contract.
    unsafe {
        hooked(
            name,
            forward!(clGetExtensionFunctionAddressForPlatform(platform, name) else null_mut()),
        )
    }
}

/// The driver's own function of this name.
///
/// # Safety
/// The context is alive, and `F` is the function's type.
unsafe fn real<F>(context: cl_context, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise. A null address becomes `None`.
    unsafe {
        let devices: Vec<cl_device_id> =
            ask_list!(below(), clGetContextInfo(context, CL_CONTEXT_DEVICES)).ok()?;
        let device = *devices.first()?;
        let platform: cl_platform_id =
            ask!(below(), clGetDeviceInfo(device, CL_DEVICE_PLATFORM)).ok()?;
        let address = forward!(clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr()) else null_mut());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// Defines `hooked`. Each hook calls the driver's function for the context after `in`, or gives
/// what follows `else`, and then does what follows `=>` with the result.
macro_rules! hooks {
    ($($name:literal($($arg:ident: $ty:ty),*) -> $out:ty, in $context:expr, else $missing:expr, $result:ident => $then:expr;)*) => {
        unsafe fn hooked(name: *const c_char, address: Pointer) -> Pointer {
            $(
                // SAFETY: the driver has read the name, if it found a function.
                if !address.is_null() && unsafe { CStr::from_ptr(name) } == $name {
                    unsafe extern "C" fn hook($($arg: $ty),*) -> $out {
                        // SAFETY: the entry point's contract.
                        unsafe {
                            let real = real::<unsafe extern "C" fn($($ty),*) -> $out>($context, $name);
                            let $result = real.map_or($missing, |real| real($($arg),*));
                            $then
                        }
                    }
                    return hook as Pointer;
                }
            )*
            address
        }
    };
}

fn unified(context: cl_context, size: usize) -> Allocation {
    Allocation { size, context: context as Id, is_unified: true }
}

hooks! {
    c"clHostMemAllocINTEL"(context: cl_context, list: Properties, size: usize, align: cl_uint, code: *mut cl_int)
        -> Pointer, in context, else null_mut(), pointer => allocated(pointer, unified(context, size));
    c"clDeviceMemAllocINTEL"(
        context: cl_context, device: cl_device_id, list: Properties, size: usize, align: cl_uint, code: *mut cl_int
    ) -> Pointer, in context, else null_mut(), pointer => allocated(pointer, unified(context, size));
    c"clSharedMemAllocINTEL"(
        context: cl_context, device: cl_device_id, list: Properties, size: usize, align: cl_uint, code: *mut cl_int
    ) -> Pointer, in context, else null_mut(), pointer => allocated(pointer, unified(context, size));
    // The address is forgotten first, since another thread may be given it at once.
    c"clMemFreeINTEL"(context: cl_context, pointer: Pointer)
        -> cl_int, in { freed(pointer); context }, else CL_INVALID_CONTEXT, status => status;
    c"clMemBlockingFreeINTEL"(context: cl_context, pointer: Pointer)
        -> cl_int, in { freed(pointer); context }, else CL_INVALID_CONTEXT, status => status;
    c"clSetKernelArgMemPointerINTEL"(kernel: cl_kernel, index: cl_uint, pointer: Pointer) -> cl_int,
        in ask!(below(), clGetKernelInfo(kernel, CL_KERNEL_CONTEXT)).unwrap_or(null_mut()), else CL_INVALID_KERNEL,
        status => given(status, kernel, index, || GivenArg::Plain(Arg::Pointer(pointer as u64)));
    c"clCreateBufferWithPropertiesINTEL"(
        context: cl_context, list: Properties, flags: cl_mem_flags, size: usize, host: Pointer, code: *mut cl_int
    ) -> cl_mem, in context, else null_mut(), buffer => made_memory(buffer);
    c"clCreateProgramWithILKHR"(context: cl_context, il: Pointer, size: usize, code: *mut cl_int)
        -> cl_program, in context, else null_mut(), program => made_of_il(program, il, size);
    c"clCreateCommandBufferKHR"(count: cl_uint, queues: *const cl_command_queue, list: Properties, code: *mut cl_int)
        -> Pointer,
        in queues.as_ref().and_then(|&queue| ask!(below(), clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT)).ok()).unwrap_or(null_mut()),
        else null_mut(),
        buffer => { omit("launches from command buffers are left out".into()); buffer };
}

/// # Safety
/// The queue is alive, and `from` is unified memory of its context with `size` bytes.
pub unsafe fn read(queue: Queue, from: Pointer, size: usize) -> Result<Vec<u8>> {
    type Copy = unsafe extern "C" fn(
        cl_command_queue,
        cl_bool,
        Pointer,
        Pointer,
        usize,
        cl_uint,
        *const cl_event,
        *mut cl_event,
    ) -> cl_int;
    let mut bytes = vec![0u8; size];
    let to = bytes.as_mut_ptr().cast();
    // SAFETY: the caller's promise. The copy blocks, and has room.
    unsafe {
        let copy = real::<Copy>(queue.context, c"clEnqueueMemcpyINTEL");
        let copy = copy.context("the driver cannot copy unified memory")?;
        status(
            "clEnqueueMemcpyINTEL",
            copy(queue.handle, CL_TRUE, to, from, size, 0, null(), null_mut()),
        )?;
    }
    Ok(bytes)
}
