//! Follows kernels' arguments, and the memory and samplers that they may name.

use std::ffi::c_void;
use std::ptr::null_mut;

use anyhow::Result;
use manylane_recording::Arg;
use opencl_sys::*;

use super::{Id, below, forward, slice, state};
use crate::calls::{Table, ask};

/// An argument as the program set it.
#[derive(Clone)]
pub enum GivenArg {
    Plain(Arg),
    Memory(Id),
}

/// Memory that kernels reach by its address.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub size: usize,
    pub context: Id,
    /// Whether it is from `cl_intel_unified_shared_memory`.
    pub is_unified: bool,
}

/// Hooks entry points that make an object, so that `$note` sees what they made.
macro_rules! hook_makers {
    ($table:ident, $note:ident; $($name:ident($($arg:ident: $ty:ty),*);)*) => {$({
        unsafe extern "C" fn hook($($arg: $ty,)* code: *mut cl_int) -> *mut c_void {
            // SAFETY: the entry point's contract.
            unsafe { $note(forward!($name($($arg,)* code))) }
        }
        $table.$name = Some(hook);
    })*};
}

type Context = cl_context;
type Flags = cl_mem_flags;
type List = *const u64;
type Format = *const cl_image_format;
type Description = *const cl_image_desc;
type Host = *mut c_void;

pub fn hook(table: &mut Table) {
    hook_makers! { table, made_memory;
        clCreateBuffer(context: Context, flags: Flags, size: usize, host: Host);
        clCreateBufferWithProperties(
            context: Context, list: List, flags: Flags, size: usize, host: Host
        );
        clCreateSubBuffer(parent: cl_mem, flags: Flags, kind: u32, region: *const c_void);
        clCreateImage(context: Context, flags: Flags, format: Format, of: Description, host: Host);
        clCreateImageWithProperties(
            context: Context, list: List, flags: Flags, format: Format, of: Description, host: Host
        );
        clCreateImage2D(
            context: Context, flags: Flags, format: Format, width: usize, height: usize,
            row_pitch: usize, host: Host
        );
        clCreateImage3D(
            context: Context, flags: Flags, format: Format, width: usize, height: usize,
            depth: usize, row_pitch: usize, slice_pitch: usize, host: Host
        );
        clCreatePipe(context: Context, flags: Flags, size: u32, packets: u32, list: *const isize);
        clCreateFromGLBuffer(context: Context, flags: Flags, name: u32);
        clCreateFromGLRenderbuffer(context: Context, flags: Flags, name: u32);
        clCreateFromGLTexture(context: Context, flags: Flags, target: u32, level: i32, name: u32);
        clCreateFromGLTexture2D(context: Context, flags: Flags, target: u32, level: i32, name: u32);
        clCreateFromGLTexture3D(context: Context, flags: Flags, target: u32, level: i32, name: u32);
    }
    hook_makers! { table, made_sampler;
        clCreateSampler(context: Context, normalized: cl_bool, addressing: u32, filter: u32);
        clCreateSamplerWithProperties(context: Context, list: List);
    }
    hook_makers! { table, made_kernel;
        clCreateKernel(program: cl_program, name: *const std::ffi::c_char);
    }
    table.clCloneKernel = Some(clone_kernel);
    table.clSetKernelArg = Some(set_arg);
    table.clSetKernelArgSVMPointer = Some(set_pointer_arg);
    table.clSVMAlloc = Some(allocate);
    table.clSVMFree = Some(free);
    table.clEnqueueSVMFree = Some(enqueue_free);
}

/// # Safety
/// `memory` is null or alive.
pub unsafe fn made_memory(memory: cl_mem) -> cl_mem {
    unsafe extern "C" fn forget(memory: cl_mem, _: *mut c_void) {
        state().memories.remove(&(memory as Id));
    }
    if !memory.is_null() {
        state().memories.insert(memory as Id);
        // SAFETY: the caller's promise.
        let _ =
            unsafe { forward!(clSetMemObjectDestructorCallback(memory, Some(forget), null_mut())) };
    }
    memory
}

unsafe fn made_sampler(sampler: cl_sampler) -> cl_sampler {
    let property = |name| -> Result<cl_uint> {
        // SAFETY: the sampler is alive, and each of these properties is a `cl_uint`.
        unsafe { ask!(below(), clGetSamplerInfo(sampler, name)) }
    };
    if !sampler.is_null()
        && let Ok(normalized) = property(CL_SAMPLER_NORMALIZED_COORDS)
        && let Ok(addressing) = property(CL_SAMPLER_ADDRESSING_MODE)
        && let Ok(filter) = property(CL_SAMPLER_FILTER_MODE)
    {
        let arg = Arg::Sampler { normalized: normalized != CL_FALSE, addressing, filter };
        state().samplers.insert(sampler as Id, arg);
    }
    sampler
}

unsafe fn made_kernel(kernel: cl_kernel) -> cl_kernel {
    state().args.remove(&(kernel as Id));
    kernel
}

unsafe extern "C" fn clone_kernel(original: cl_kernel, code: *mut cl_int) -> cl_kernel {
    // SAFETY: the entry point's contract.
    let clone = unsafe { forward!(clCloneKernel(original, code)) };
    let mut state = state();
    let args = state.args.get(&(original as Id)).cloned().unwrap_or_default();
    state.args.insert(clone as Id, args);
    clone
}

/// Notes an argument, if `status` says that the driver took it.
pub fn given(
    status: cl_int,
    kernel: cl_kernel,
    index: cl_uint,
    arg: impl FnOnce() -> GivenArg,
) -> cl_int {
    if status == CL_SUCCESS {
        let arg = arg();
        state().args.entry(kernel as Id).or_default().insert(index, arg);
    }
    status
}

/// Drivers need not give the types of parameters, so a value that equals a handle is taken for one.
unsafe extern "C" fn set_arg(
    kernel: cl_kernel,
    index: cl_uint,
    size: usize,
    value: *const c_void,
) -> cl_int {
    // SAFETY: the entry point's contract.
    let status = unsafe { forward!(clSetKernelArg(kernel, index, size, value)) };
    given(status, kernel, index, || {
        if value.is_null() {
            return GivenArg::Plain(Arg::Size(size));
        }
        // SAFETY: the entry point's contract.
        let bytes = unsafe { slice(value.cast::<u8>(), size) };
        let handle = bytes.try_into().map_or(0, Id::from_ne_bytes);
        let state = state();
        if state.memories.contains(&handle) {
            return GivenArg::Memory(handle);
        }
        GivenArg::Plain(state.samplers.get(&handle).cloned().unwrap_or(Arg::Value(bytes.to_vec())))
    })
}

unsafe extern "C" fn set_pointer_arg(
    kernel: cl_kernel,
    index: cl_uint,
    pointer: *const c_void,
) -> cl_int {
    // SAFETY: the entry point's contract.
    let status = unsafe { forward!(clSetKernelArgSVMPointer(kernel, index, pointer)) };
    given(status, kernel, index, || GivenArg::Plain(Arg::Pointer(pointer as u64)))
}

pub fn allocated(pointer: *mut c_void, allocation: Allocation) -> *mut c_void {
    if !pointer.is_null() {
        state().allocations.insert(pointer as u64, allocation);
    }
    pointer
}

/// Call this before the driver frees it, since another thread may be given the address at once.
pub fn freed(pointer: *mut c_void) {
    state().allocations.remove(&(pointer as u64));
}

unsafe extern "C" fn allocate(
    context: cl_context,
    flags: Flags,
    size: usize,
    align: cl_uint,
) -> *mut c_void {
    // SAFETY: the entry point's contract.
    let pointer = unsafe { forward!(clSVMAlloc(context, flags, size, align)) };
    allocated(pointer, Allocation { size, context: context as Id, is_unified: false })
}

unsafe extern "C" fn free(context: cl_context, pointer: *mut c_void) {
    freed(pointer);
    if let Some(free) = below().clSVMFree {
        // SAFETY: the entry point's contract.
        unsafe { free(context, pointer) };
    }
}

unsafe extern "C" fn enqueue_free(
    queue: cl_command_queue,
    count: cl_uint,
    pointers: *mut *mut c_void,
    free: Option<unsafe extern "C" fn(cl_command_queue, cl_uint, *mut *mut c_void, *mut c_void)>,
    data: *mut c_void,
    wait_count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
) -> cl_int {
    // SAFETY: the entry point's contract.
    unsafe {
        slice(pointers, count as usize).iter().copied().for_each(freed);
        forward!(clEnqueueSVMFree(queue, count, pointers, free, data, wait_count, waits, event))
    }
}
