//! Entry points that programs look up by name, and that so would bypass the layer.
//!
//! Most are those of `cl_intel_unified_shared_memory`, which is recorded as shared virtual memory.
//! Each platform has its own, so a hook looks the real one up again at every call.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

use anyhow::Result;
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
    table.clGetExtensionFunctionAddressForPlatform = Some(look_up_on);
}

unsafe extern "C" fn look_up(name: *const c_char) -> Pointer {
    // SAFETY: the entry point's contract.
    unsafe { hooked(name, forward!(clGetExtensionFunctionAddress(name))) }
}

unsafe extern "C" fn look_up_on(platform: cl_platform_id, name: *const c_char) -> Pointer {
    // SAFETY: the entry point's contract.
    unsafe { hooked(name, forward!(clGetExtensionFunctionAddressForPlatform(platform, name))) }
}

/// The hook that stands in for a function that the driver has found, or else that function.
///
/// # Safety
/// The driver gave this address for this name.
pub unsafe fn hooked(name: *const c_char, address: Pointer) -> Pointer {
    if address.is_null() {
        return address;
    }
    // SAFETY: the driver has read the name, since it found a function.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"clHostMemAllocINTEL" => allocate_on_host as _,
        b"clDeviceMemAllocINTEL" => allocate_for_device::<false> as _,
        b"clSharedMemAllocINTEL" => allocate_for_device::<true> as _,
        b"clMemFreeINTEL" => free::<false> as _,
        b"clMemBlockingFreeINTEL" => free::<true> as _,
        b"clSetKernelArgMemPointerINTEL" => set_pointer_arg as _,
        b"clCreateBufferWithPropertiesINTEL" => create_buffer as _,
        b"clCreateProgramWithILKHR" => program_from_il as _,
        b"clCreateCommandBufferKHR" => create_command_buffer as _,
        _ => address,
    }
}

/// The driver's own function of this name, if the context is valid.
///
/// # Safety
/// `F` is the function's type.
unsafe fn real<F>(context: cl_context, name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise, and both answers are handles.
    unsafe {
        let devices = ask_list!(below(), clGetContextInfo(context, CL_CONTEXT_DEVICES)).ok()?;
        let device = *devices.first()?;
        let platform = ask!(below(), clGetDeviceInfo(device, CL_DEVICE_PLATFORM)).ok()?;
        let address = forward!(clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr()));
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

/// Calls the driver's own function, whose parameters have the types of the arguments.
macro_rules! forward_by_name {
    ($context:expr, $name:expr, ($($arg:expr),*)) => {
        real::<unsafe extern "C" fn($(forward_by_name!(@infer $arg)),*) -> _>($context, $name)
            .map_or($crate::layer::Refusal::REFUSAL, |real| real($($arg),*))
    };
    (@infer $arg:expr) => { _ };
}

fn unified(context: cl_context, size: usize) -> Allocation {
    Allocation { size, context: context as Id, is_unified: true }
}

unsafe extern "C" fn allocate_on_host(
    context: cl_context,
    list: Properties,
    size: usize,
    align: cl_uint,
    code: *mut cl_int,
) -> Pointer {
    let name = c"clHostMemAllocINTEL";
    // SAFETY: the entry point's contract.
    let pointer = unsafe { forward_by_name!(context, name, (context, list, size, align, code)) };
    allocated(pointer, unified(context, size))
}

unsafe extern "C" fn allocate_for_device<const IS_SHARED: bool>(
    context: cl_context,
    device: cl_device_id,
    list: Properties,
    size: usize,
    align: cl_uint,
    code: *mut cl_int,
) -> Pointer {
    let name = if IS_SHARED { c"clSharedMemAllocINTEL" } else { c"clDeviceMemAllocINTEL" };
    // SAFETY: the entry point's contract.
    unsafe {
        let pointer = forward_by_name!(context, name, (context, device, list, size, align, code));
        allocated(pointer, unified(context, size))
    }
}

unsafe extern "C" fn free<const BLOCKS: bool>(context: cl_context, pointer: Pointer) -> cl_int {
    let name = if BLOCKS { c"clMemBlockingFreeINTEL" } else { c"clMemFreeINTEL" };
    freed(pointer);
    // SAFETY: the entry point's contract.
    unsafe { forward_by_name!(context, name, (context, pointer)) }
}

unsafe extern "C" fn set_pointer_arg(
    kernel: cl_kernel,
    index: cl_uint,
    pointer: Pointer,
) -> cl_int {
    let name = c"clSetKernelArgMemPointerINTEL";
    // SAFETY: the entry point's contract, and the answer is a handle.
    let status = unsafe {
        let context = ask!(below(), clGetKernelInfo(kernel, CL_KERNEL_CONTEXT));
        let Ok(context) = context else { return CL_INVALID_KERNEL };
        forward_by_name!(context, name, (kernel, index, pointer))
    };
    given(status, kernel, index, || GivenArg::Plain(Arg::Pointer(pointer as u64)))
}

unsafe extern "C" fn create_buffer(
    context: cl_context,
    list: Properties,
    flags: cl_mem_flags,
    size: usize,
    host: Pointer,
    code: *mut cl_int,
) -> cl_mem {
    let name = c"clCreateBufferWithPropertiesINTEL";
    // SAFETY: the entry point's contract.
    unsafe {
        made_memory(forward_by_name!(context, name, (context, list, flags, size, host, code)))
    }
}

unsafe extern "C" fn program_from_il(
    context: cl_context,
    il: Pointer,
    size: usize,
    code: *mut cl_int,
) -> cl_program {
    let name = c"clCreateProgramWithILKHR";
    // SAFETY: the entry point's contract.
    unsafe { made_of_il(forward_by_name!(context, name, (context, il, size, code)), il, size) }
}

unsafe extern "C" fn create_command_buffer(
    count: cl_uint,
    queues: *const cl_command_queue,
    list: Properties,
    code: *mut cl_int,
) -> Pointer {
    omit("launches from command buffers are left out".into());
    // SAFETY: the entry point's contract, and the answer is a handle.
    unsafe {
        let queue = queues.as_ref().copied().unwrap_or_default();
        let context = ask!(below(), clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT));
        let name = c"clCreateCommandBufferKHR";
        forward_by_name!(context.unwrap_or_default(), name, (count, queues, list, code))
    }
}

/// # Safety
/// The queue is alive, and `from` is unified memory of its context with `size` bytes.
pub unsafe fn read(queue: Queue, from: Pointer, size: usize) -> Result<Vec<u8>> {
    let Queue { context, handle, .. } = queue;
    let mut bytes = vec![0u8; size];
    let to = bytes.as_mut_ptr();
    let waits: *const cl_event = null();
    let event: *mut cl_event = null_mut();
    let name = c"clEnqueueMemcpyINTEL";
    // SAFETY: the caller's promise. The copy blocks, and has room.
    let code = unsafe {
        forward_by_name!(context, name, (handle, CL_TRUE, to, from, size, 0u32, waits, event))
    };
    status("clEnqueueMemcpyINTEL", code).map(|()| bytes)
}
