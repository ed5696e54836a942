//! What the loader sees: the dispatch table and the three exported functions.
#![allow(unsafe_code)]
#![allow(non_snake_case)]

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

use opencl_sys::cl_icd::cl_icd_dispatch;

use crate::abi::{Creates, Param, Records, Refused, Status, WithTail, guard, release, retain};
use crate::command_buffer::{self, CommandBuffer, transfer as recorded};
use crate::enqueue::{self, launch, map, transfer};
use crate::event::Event;
use crate::kernel::Kernel;
use crate::prelude::*;
use crate::program::Program;
use crate::sampler::Sampler;
use crate::{
    buffer, context, device, event, image, kernel, kernel_memory, memory, platform, program, queue,
    sampler, sub_device, svm, usm,
};

struct Table(cl_icd_dispatch);

// SAFETY: the table never changes, and its only data pointers are null.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

pub fn table() -> &'static cl_icd_dispatch {
    static TABLE: LazyLock<Table> = LazyLock::new(|| Table(entry_points()));
    &TABLE.0
}

fn entry_points() -> cl_icd_dispatch {
    cl_icd_dispatch {
        clGetPlatformIDs: platform::list.status(),
        clGetPlatformInfo: platform::info.with_tail(),
        clGetExtensionFunctionAddress: Some(find_extension),
        clGetExtensionFunctionAddressForPlatform: Some(find_extension_of),
        clUnloadCompiler: (|| Ok(())).status(),
        clUnloadPlatformCompiler: platform::unload_compiler.status(),

        clGetDeviceIDs: device::list.status(),
        clGetDeviceInfo: device::info.with_tail(),
        clRetainDevice: sub_device::retain.status(),
        clReleaseDevice: sub_device::release.status(),
        clCreateSubDevices: sub_device::create.status(),
        clGetHostTimer: device::host_timer.status(),
        clGetDeviceAndHostTimer: device::both_timers.status(),

        clCreateContext: context::create.creates(),
        clCreateContextFromType: context::create_from_type.creates(),
        clRetainContext: retain::<Context>.status(),
        clReleaseContext: release::<Context>.status(),
        clGetContextInfo: context::info.with_tail(),
        clSetContextDestructorCallback: context::on_destruction.status(),

        clCreateCommandQueue: queue::create.creates(),
        clCreateCommandQueueWithProperties: queue::create_with_properties.creates(),
        clRetainCommandQueue: retain::<Queue>.status(),
        clReleaseCommandQueue: release::<Queue>.status(),
        clGetCommandQueueInfo: queue::info.with_tail(),
        clFlush: queue::flush.status(),
        clFinish: queue::finish.status(),

        clCreateBuffer: buffer::create.creates(),
        clCreateBufferWithProperties: buffer::create_with_properties.creates(),
        clCreateSubBuffer: buffer::create_part.creates(),
        clCreateImage: image::create.creates(),
        clCreateImage2D: image::create_2d.creates(),
        clCreateImage3D: image::create_3d.creates(),
        clCreateImageWithProperties: image::create_with_properties.creates(),
        clGetSupportedImageFormats: image::formats.status(),
        clGetImageInfo: image::info.with_tail(),
        clRetainMemObject: retain::<Memory>.status(),
        clReleaseMemObject: release::<Memory>.status(),
        clGetMemObjectInfo: memory::info.with_tail(),
        clSetMemObjectDestructorCallback: memory::on_destruction.status(),

        clSVMAlloc: Some(allocate_shared),
        clSVMFree: Some(free_shared),
        clEnqueueSVMFree: svm::enqueue_free.with_tail(),
        clEnqueueSVMMemcpy: svm::copy.with_tail(),
        clEnqueueSVMMemFill: svm::fill.with_tail(),
        clEnqueueSVMMap: svm::map.with_tail(),
        clEnqueueSVMUnmap: svm::unmap.with_tail(),
        clEnqueueSVMMigrateMem: svm::migrate.with_tail(),

        clCreateSampler: sampler::create.creates(),
        clCreateSamplerWithProperties: sampler::create_with_properties.creates(),
        clRetainSampler: retain::<Sampler>.status(),
        clReleaseSampler: release::<Sampler>.status(),
        clGetSamplerInfo: sampler::info.with_tail(),

        clCreateProgramWithSource: program::from_source.creates(),
        clCreateProgramWithIL: program::from_il.creates(),
        clCreateProgramWithBinary: program::from_binaries.creates(),
        clCreateProgramWithBuiltInKernels: program::from_built_in_kernels.creates(),
        clRetainProgram: retain::<Program>.status(),
        clReleaseProgram: release::<Program>.status(),
        clSetProgramSpecializationConstant: program::specialize.status(),
        clBuildProgram: program::build.status(),
        clCompileProgram: program::compile.status(),
        clLinkProgram: Some(link_program),
        clGetProgramInfo: program::info.with_tail(),
        clGetProgramBuildInfo: program::build_info.with_tail(),

        clCreateKernel: kernel::create.creates(),
        clCreateKernelsInProgram: kernel::create_all.status(),
        clCloneKernel: kernel::clone.creates(),
        clRetainKernel: retain::<Kernel>.status(),
        clReleaseKernel: release::<Kernel>.status(),
        clSetKernelArg: kernel::set_argument.status(),
        clSetKernelArgSVMPointer: kernel_memory::set_shared.status(),
        clSetKernelExecInfo: kernel_memory::set_execution_info.status(),
        clGetKernelInfo: kernel::info.with_tail(),
        clGetKernelArgInfo: kernel::argument_info.with_tail(),
        clGetKernelWorkGroupInfo: kernel::group_info.with_tail(),
        clGetKernelSubGroupInfo: kernel::sub_group_info.with_tail(),
        clGetKernelSubGroupInfoKHR: kernel::sub_group_info.with_tail(),
        clGetKernelSuggestedLocalWorkSize: launch::suggest_local_size.status(),

        clCreateUserEvent: event::create.creates(),
        clSetUserEventStatus: event::signal.status(),
        clRetainEvent: retain::<Event>.status(),
        clReleaseEvent: release::<Event>.status(),
        clWaitForEvents: event::wait.status(),
        clSetEventCallback: event::on_status.status(),
        clGetEventInfo: event::info.with_tail(),
        clGetEventProfilingInfo: event::profile.with_tail(),

        clEnqueueReadBuffer: transfer::read_buffer.with_tail(),
        clEnqueueWriteBuffer: transfer::write_buffer.with_tail(),
        clEnqueueCopyBuffer: transfer::copy_buffer.with_tail(),
        clEnqueueFillBuffer: transfer::fill_buffer.with_tail(),
        clEnqueueReadBufferRect: transfer::read_rect.with_tail(),
        clEnqueueWriteBufferRect: transfer::write_rect.with_tail(),
        clEnqueueCopyBufferRect: transfer::copy_rect.with_tail(),
        clEnqueueReadImage: transfer::read_image.with_tail(),
        clEnqueueWriteImage: transfer::write_image.with_tail(),
        clEnqueueCopyImage: transfer::copy_image.with_tail(),
        clEnqueueFillImage: transfer::fill_image.with_tail(),
        clEnqueueCopyImageToBuffer: transfer::image_to_buffer.with_tail(),
        clEnqueueCopyBufferToImage: transfer::buffer_to_image.with_tail(),
        clEnqueueMapBuffer: map::buffer.creates(),
        clEnqueueMapImage: map::image.creates(),
        clEnqueueUnmapMemObject: map::unmap.with_tail(),
        clEnqueueMigrateMemObjects: map::migrate.with_tail(),
        clEnqueueNDRangeKernel: launch::nd_range.with_tail(),
        clEnqueueTask: launch::task.with_tail(),
        clEnqueueNativeKernel: launch::native.with_tail(),
        clEnqueueMarkerWithWaitList: enqueue::marker.with_tail(),
        clEnqueueBarrierWithWaitList: enqueue::barrier.with_tail(),
        clEnqueueMarker: enqueue::plain_marker.status(),
        clEnqueueBarrier: enqueue::plain_barrier.status(),
        clEnqueueWaitForEvents: enqueue::wait_for_events.status(),

        // Pipes, device queues, program destructors, and what OpenCL 1.1 dropped.
        clCreatePipe: Refused::refused(),
        clGetPipeInfo: memory::pipe_info.with_tail(),
        clSetDefaultDeviceCommandQueue: Refused::refused(),
        clSetProgramReleaseCallback: Refused::refused(),
        clSetCommandQueueProperty: Refused::refused(),

        // Extensions that the loader exports whether or not a driver has them.
        clCreateFromGLBuffer: Refused::refused(),
        clCreateFromGLTexture: Refused::refused(),
        clCreateFromGLTexture2D: Refused::refused(),
        clCreateFromGLTexture3D: Refused::refused(),
        clCreateFromGLRenderbuffer: Refused::refused(),
        clGetGLObjectInfo: Refused::refused(),
        clGetGLTextureInfo: Refused::refused(),
        clEnqueueAcquireGLObjects: Refused::refused(),
        clEnqueueReleaseGLObjects: Refused::refused(),
        clGetGLContextInfoKHR: Refused::refused(),
        clCreateEventFromGLsyncKHR: Refused::refused(),
        clCreateFromEGLImageKHR: Refused::refused(),
        clEnqueueAcquireEGLObjectsKHR: Refused::refused(),
        clEnqueueReleaseEGLObjectsKHR: Refused::refused(),
        clCreateEventFromEGLSyncKHR: Refused::refused(),
        clCreateSubDevicesEXT: Refused::refused(),
        clRetainDeviceEXT: sub_device::retain.status(),
        clReleaseDeviceEXT: sub_device::release.status(),

        // SAFETY: the rest, which exist only on Windows, are optional pointers that may be null.
        ..unsafe { std::mem::zeroed() }
    }
}

// Three entry points fit no pattern: two have no error code, and one returns an object with its error.

unsafe extern "C" fn allocate_shared(
    context: cl_context,
    flags: cl_svm_mem_flags,
    size: usize,
    align: cl_uint,
) -> *mut c_void {
    // SAFETY: `context` is an argument of an API call.
    let body = || svm::allocate(unsafe { Ref::from_c(context)? }, flags, size, align);
    guard("svm::allocate", body).unwrap_or_default().as_ptr()
}

unsafe extern "C" fn free_shared(context: cl_context, pointer: *mut c_void) {
    // SAFETY: `context` is an argument of an API call.
    let body = || svm::free(&unsafe { Ref::from_c(context)? }, Address(pointer as usize));
    guard("svm::free", body).unwrap_or_default();
}

unsafe extern "C" fn link_program(
    context: cl_context,
    device_count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    input_count: cl_uint,
    inputs: *const cl_program,
    notify: program::Notify,
    data: *mut c_void,
    code: *mut cl_int,
) -> cl_program {
    let mut linked = Address::NULL;
    // SAFETY: these are the arguments of an API call.
    unsafe {
        let outcome = guard("program::link", || {
            let context = Ref::from_c(context)?;
            let devices = In::from_c(devices)?;
            let options = In::from_c(options)?;
            let inputs = In::from_c(inputs)?;
            let data = Address(data as usize);
            program::link(
                context,
                device_count,
                devices,
                options,
                input_count,
                inputs,
                notify,
                data,
                &mut linked,
            )
        });
        if let Some(code) = code.as_mut() {
            *code = outcome.err().unwrap_or(CL_SUCCESS);
        }
    }
    linked.as_ptr()
}

unsafe extern "C" fn find_extension(name: *const c_char) -> *mut c_void {
    // SAFETY: the name is null or a terminated string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_bytes());
    let table = table();
    // The type, from Khronos's header, is what the entry point is checked against.
    macro_rules! functions {
        ($($name:literal: $type:ty = $function:expr,)*) => {
            match name.unwrap_or_default() {
                $($name => {
                    let function: $type = $function;
                    function.map_or(std::ptr::null_mut(), |function| function as _)
                })*
                _ => std::ptr::null_mut(),
            }
        };
    }
    functions! {
        b"clIcdGetPlatformIDsKHR": _ = table.clGetPlatformIDs,
        b"clGetPlatformInfo": _ = table.clGetPlatformInfo,
        b"clCreateProgramWithILKHR": _ = table.clCreateProgramWithIL,
        b"clCreateCommandQueueWithPropertiesKHR": _ = table.clCreateCommandQueueWithProperties,
        b"clGetKernelSubGroupInfoKHR": _ = table.clGetKernelSubGroupInfoKHR,
        b"clGetKernelSuggestedLocalWorkSizeKHR": _ = table.clGetKernelSuggestedLocalWorkSize,
        b"clSetKernelArgDevicePointerEXT": clSetKernelArgDevicePointerEXT_t =
            kernel_memory::set_device_address.status(),
        b"clSetKernelArgMemPointerINTEL": clSetKernelArgMemPointerINTEL_t =
            kernel_memory::set_unified.status(),
        b"clHostMemAllocINTEL": clHostMemAllocINTEL_t = usm::allocate_on_host.creates(),
        b"clDeviceMemAllocINTEL": clDeviceMemAllocINTEL_t = usm::allocate_on_device.creates(),
        b"clSharedMemAllocINTEL": clSharedMemAllocINTEL_t = usm::allocate_shared.creates(),
        b"clMemFreeINTEL": clMemFreeINTEL_t = usm::free.status(),
        b"clMemBlockingFreeINTEL": clMemBlockingFreeINTEL_t = usm::free_when_unused.status(),
        b"clGetMemAllocInfoINTEL": clGetMemAllocInfoINTEL_t = usm::info.with_tail(),
        b"clEnqueueMemcpyINTEL": clEnqueueMemcpyINTEL_t = usm::copy.with_tail(),
        b"clEnqueueMemFillINTEL": clEnqueueMemFillINTEL_t = usm::fill.with_tail(),
        b"clEnqueueMigrateMemINTEL": clEnqueueMigrateMemINTEL_t = usm::migrate.with_tail(),
        b"clEnqueueMemAdviseINTEL": clEnqueueMemAdviseINTEL_t = usm::advise.with_tail(),

        b"clCreateCommandBufferKHR": clCreateCommandBufferKHR_t = command_buffer::create.creates(),
        b"clRetainCommandBufferKHR": clRetainCommandBufferKHR_t = retain::<CommandBuffer>.status(),
        b"clReleaseCommandBufferKHR": clReleaseCommandBufferKHR_t =
            release::<CommandBuffer>.status(),
        b"clFinalizeCommandBufferKHR": clFinalizeCommandBufferKHR_t =
            command_buffer::finalize.status(),
        b"clEnqueueCommandBufferKHR": clEnqueueCommandBufferKHR_t =
            command_buffer::enqueue.with_tail(),
        b"clGetCommandBufferInfoKHR": clGetCommandBufferInfoKHR_t =
            command_buffer::info.with_tail(),
        b"clCommandBarrierWithWaitListKHR": clCommandBarrierWithWaitListKHR_t =
            command_buffer::barrier.records(),
        b"clCommandCopyBufferKHR": clCommandCopyBufferKHR_t = recorded::copy_buffer.records(),
        b"clCommandCopyBufferRectKHR": clCommandCopyBufferRectKHR_t = recorded::copy_rect.records(),
        b"clCommandCopyBufferToImageKHR": clCommandCopyBufferToImageKHR_t =
            recorded::buffer_to_image.records(),
        b"clCommandCopyImageKHR": clCommandCopyImageKHR_t = recorded::copy_image.records(),
        b"clCommandCopyImageToBufferKHR": clCommandCopyImageToBufferKHR_t =
            recorded::image_to_buffer.records(),
        b"clCommandFillBufferKHR": clCommandFillBufferKHR_t = recorded::fill_buffer.records(),
        b"clCommandFillImageKHR": clCommandFillImageKHR_t = recorded::fill_image.records(),
        b"clCommandSVMMemcpyKHR": clCommandSVMMemcpyKHR_t = recorded::copy_shared.records(),
        b"clCommandSVMMemFillKHR": clCommandSVMMemFillKHR_t = recorded::fill_shared.records(),
        b"clCommandNDRangeKernelKHR": clCommandNDRangeKernelKHR_t =
            command_buffer::launch::record.records(),
        b"clGetMutableCommandInfoKHR": clGetMutableCommandInfoKHR_t =
            command_buffer::launch::info.with_tail(),
        b"clUpdateMutableCommandsKHR": clUpdateMutableCommandsKHR_t =
            command_buffer::mutable::update.status(),
    }
}

unsafe extern "C" fn find_extension_of(
    platform: cl_platform_id,
    name: *const c_char,
) -> *mut c_void {
    // SAFETY: these are the arguments of an API call.
    unsafe {
        let known = Handle::new(platform).get::<platform::Platform>().is_ok();
        if known { find_extension(name) } else { std::ptr::null_mut() }
    }
}

// The loader exports functions of these names too, so nothing in the driver refers to them.

/// # Safety
/// The arguments are as the specification of `cl_khr_icd` requires.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clIcdGetPlatformIDsKHR(
    room: cl_uint,
    platforms: *mut cl_platform_id,
    count: *mut cl_uint,
) -> cl_int {
    // SAFETY: the caller's promise.
    table()
        .clGetPlatformIDs
        .map_or(CL_INVALID_OPERATION, |list| unsafe { list(room, platforms, count) })
}

/// # Safety
/// The arguments are as the specification requires.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetPlatformInfo(
    platform: cl_platform_id,
    name: cl_platform_info,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the caller's promise.
    table()
        .clGetPlatformInfo
        .map_or(CL_INVALID_OPERATION, |info| unsafe { info(platform, name, room, value, size) })
}

/// # Safety
/// `name` is null or a terminated string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clGetExtensionFunctionAddress(name: *const c_char) -> *mut c_void {
    // SAFETY: the caller's promise.
    unsafe {
        manylane_recorder::layer::proxy::look_up(name).unwrap_or_else(|| find_extension(name))
    }
}
