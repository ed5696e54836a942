//! The functions of CUDA's driver API that Manylane calls.
#![allow(unsafe_code, non_snake_case)]

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::{Arc, LazyLock, Mutex};

use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUdevice_attribute, CUevent_flags,
    CUfunction_attribute, CUmemorytype, CUpointer_attribute,
};

use crate::gpu::{
    Command, Event, Gpu, Handle, Module, Node, USUAL_SHARED_BYTES, destroy, find, model,
    most_shared_bytes,
};
use crate::memory::{DEVICE_BYTES, Kind, Memory};
use crate::ptx::{Launch, Program};
use crate::{Result, assembler, require};

static GPU: LazyLock<Mutex<Gpu>> = LazyLock::new(Mutex::default);

thread_local! {
    /// How many times the thread has pushed the one context.
    static CONTEXT_DEPTH: Cell<u32> = const { Cell::new(0) };
}

fn status(call: impl FnOnce() -> Result) -> CUresult {
    call().err().unwrap_or(CUDA_SUCCESS)
}

/// Defines functions of the API. One that names the `|gpu|` needs a context that has not faulted.
macro_rules! api {
    ($(fn $name:ident($($param:tt: $ty:ty),*) $(|$gpu:ident|)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($param: $ty),*) -> CUresult {
            let call = || -> Result {
                $(
                    require(CONTEXT_DEPTH.get() > 0, CUDA_ERROR_INVALID_CONTEXT)?;
                    let $gpu = &mut *GPU.lock().unwrap();
                    $gpu.fault.map_or(Ok(()), Err)?;
                )?
                #[allow(unused_unsafe)]
                // SAFETY: the caller's pointers are valid as CUDA's reference manual requires.
                unsafe { $body };
                Ok(())
            };
            status(call)
        }
    )*};
}

api! {
    fn cuInit(_: u32) {}
    fn cuDriverGetVersion(version: &mut i32) { *version = 12_010 }
    fn cuGetErrorString(status: CUresult, text: &mut *const c_char) {
        *text = CString::new(format!("{status:?}")).unwrap().into_raw();
    }

    fn cuDeviceGetCount(count: &mut i32) { *count = 1 }
    fn cuDeviceGet(device: &mut i32, ordinal: i32) {
        require(ordinal == 0, CUDA_ERROR_INVALID_DEVICE)?;
        *device = 0;
    }
    fn cuDeviceTotalMem_v2(bytes: &mut usize, _: i32) { *bytes = DEVICE_BYTES }
    fn cuDeviceGetName(name: *mut c_char, room: i32, _: i32) {
        let text = c"Stand-in for a GPU";
        name.copy_from(text.as_ptr(), (text.count_bytes() + 1).min(room as usize));
    }
    fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], _: i32) { *uuid = *b"a stand-in's id." }
    fn cuDeviceGetAttribute(value: &mut i32, attribute: CUdevice_attribute, _: i32) {
        use CUdevice_attribute::*;
        *value = match attribute {
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => model() / 10,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => model() % 10,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => most_shared_bytes() as i32,
            CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => (model() >= 80).into(),
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 1,
            CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS => 1,
            CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => 1 << 20,
            _ => return Err(CUDA_ERROR_INVALID_VALUE),
        };
    }

    fn cuDevicePrimaryCtxRetain(context: &mut Handle, _: i32) { *context = Handle::MAX }
    fn cuDevicePrimaryCtxRelease_v2(_: i32) {}
    fn cuCtxPushCurrent_v2(context: Handle) {
        require(context == Handle::MAX, CUDA_ERROR_INVALID_CONTEXT)?;
        CONTEXT_DEPTH.set(CONTEXT_DEPTH.get() + 1);
    }
    fn cuCtxPopCurrent_v2(_: *mut Handle) {
        CONTEXT_DEPTH.set(CONTEXT_DEPTH.get().checked_sub(1).ok_or(CUDA_ERROR_INVALID_CONTEXT)?);
    }
    fn cuCtxSynchronize() |gpu| { gpu.drain_all()? }

    fn cuStreamCreate(stream: &mut Handle, _: u32) |gpu| {
        *stream = gpu.new_handle();
        gpu.streams.insert(*stream, Default::default());
    }
    fn cuStreamQuery(stream: Handle) {
        // A stream knows its context.
        let gpu = &mut *GPU.lock().unwrap();
        gpu.fault.map_or(Ok(()), Err)?;
        find(&mut gpu.streams, stream)?;
        require(!gpu.advance(stream)?, CUDA_ERROR_NOT_READY)?;
    }
    fn cuStreamSynchronize(stream: Handle) |gpu| { gpu.drain(stream)? }
    fn cuStreamDestroy_v2(stream: Handle) |gpu| {
        gpu.drain(stream)?;
        destroy(&mut gpu.streams, stream)?;
    }

    fn cuEventCreate(event: &mut Handle, flags: u32) |gpu| {
        *event = gpu.new_handle();
        let is_timed = flags & CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 == 0;
        gpu.events.insert(*event, Event { is_timed, stream: 0, time: Arc::default() });
    }
    fn cuEventRecord(event: Handle, stream: Handle) |gpu| {
        let event = find(&mut gpu.events, event)?;
        *event = Event { stream, time: Arc::default(), ..*event };
        let command = Command::Record(event.time.clone());
        gpu.enqueue(stream, command)?;
    }
    fn cuEventQuery(event: Handle) |gpu| {
        let Event { stream, ref time, .. } = *find(&mut gpu.events, event)?;
        require(time.get().is_some() || !gpu.advance(stream)?, CUDA_ERROR_NOT_READY)?;
    }
    fn cuEventElapsedTime(milliseconds: &mut f32, start: Handle, end: Handle) |gpu| {
        let mut time = |event| {
            let event = find(&mut gpu.events, event)?;
            require(event.is_timed, CUDA_ERROR_INVALID_HANDLE)?;
            event.time.get().map(|&time| time as f64).ok_or(CUDA_ERROR_NOT_READY)
        };
        *milliseconds = ((time(end)? - time(start)?) * 1e-6) as f32;
    }
    fn cuEventDestroy_v2(event: Handle) |gpu| { destroy(&mut gpu.events, event)? }

    fn cuMemAlloc_v2(address: &mut u64, size: usize) |gpu| {
        *address = gpu.memory.allocate(size, Kind::Device)?;
    }
    fn cuMemAllocManaged(address: &mut u64, size: usize, _: u32) |gpu| {
        *address = gpu.memory.allocate(size, Kind::Shared)?;
    }
    fn cuMemHostAlloc(address: &mut u64, size: usize, _: u32) |gpu| {
        *address = gpu.memory.allocate(size, Kind::Shared)?;
    }
    fn cuMemFree_v2(address: u64) |gpu| { gpu.memory.free(address)? }
    fn cuMemFreeHost(address: u64) |gpu| { gpu.memory.free(address)? }
    fn cuMemPoolCreate(pool: &mut Handle, _: *const c_void) |gpu| {
        require(model() >= 80, CUDA_ERROR_NOT_SUPPORTED)?;
        *pool = gpu.new_handle();
    }
    fn cuMemPoolSetAttribute(_: Handle, _: u32, _: *const c_void) {}
    fn cuMemAllocFromPoolAsync(address: &mut u64, size: usize, _: Handle, _: Handle) |gpu| {
        *address = gpu.memory.allocate(size, Kind::Device)?;
    }
    fn cuMemFreeAsync(address: u64, stream: Handle) |gpu| {
        gpu.drain(stream)?;
        gpu.memory.free(address)?;
    }
    fn cuPointerGetAttribute(value: &mut u32, attribute: CUpointer_attribute, address: u64) |gpu| {
        *value = match (attribute, gpu.memory.kind(address).ok_or(CUDA_ERROR_INVALID_VALUE)?) {
            (CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, _) => 0,
            (_, Kind::Device) => CUmemorytype::CU_MEMORYTYPE_DEVICE as u32,
            (_, Kind::Shared) => CUmemorytype::CU_MEMORYTYPE_HOST as u32,
        };
    }

    fn cuMemcpyAsync(to: u64, from: u64, size: usize, stream: Handle) |gpu| {
        copy(gpu, to, from, size, stream)?;
    }
    fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, size: usize, stream: Handle) |gpu| {
        copy(gpu, to, from, size, stream)?;
    }
    fn cuMemcpy3DAsync_v2(it: &CUDA_MEMCPY3D, stream: Handle) |gpu| {
        let is_pitched = it.WidthInBytes <= it.srcPitch.min(it.dstPitch);
        require(is_pitched && it.Height <= it.srcHeight.min(it.dstHeight), CUDA_ERROR_INVALID_VALUE)?;
        let start = |kind, host: u64, device| match kind {
            CUmemorytype::CU_MEMORYTYPE_HOST => host,
            _ => device,
        };
        let to = start(it.dstMemoryType, it.dstHost as u64, it.dstDevice);
        let from = start(it.srcMemoryType, it.srcHost as u64, it.srcDevice);
        for (z, y) in (0..it.Depth).flat_map(|z| (0..it.Height).map(move |y| (z, y))) {
            let to = to + ((z * it.dstHeight + y) * it.dstPitch) as u64;
            let from = from + ((z * it.srcHeight + y) * it.srcPitch) as u64;
            copy(gpu, to, from, it.WidthInBytes, stream)?;
        }
    }
    fn cuMemsetD8Async(to: u64, byte: u8, count: usize, stream: Handle) |gpu| {
        gpu.enqueue(stream, Command::Write { to, bytes: vec![byte; count] })?;
    }
    fn cuMemsetD32Async(to: u64, word: u32, count: usize, stream: Handle) |gpu| {
        require(to.is_multiple_of(4), CUDA_ERROR_INVALID_VALUE)?;
        gpu.enqueue(stream, Command::Write { to, bytes: word.to_le_bytes().repeat(count) })?;
    }

    fn cuLinkCreate_v2(_: u32, _: *const u32, _: *const c_void, linker: &mut Handle) |gpu| {
        *linker = gpu.new_handle();
        gpu.linkers.insert(*linker, Vec::new());
    }
    fn cuLinkAddData_v2(linker: Handle, _: u32, text: *const c_char) |gpu| {
        let text = CStr::from_ptr(text);
        assembler::run(|| load(text, &mut Memory::default()))?;
        *find(&mut gpu.linkers, linker)? = text.to_bytes_with_nul().to_vec();
    }
    fn cuLinkComplete(linker: Handle, binary: &mut *const u8, size: &mut usize) |gpu| {
        let text = find(&mut gpu.linkers, linker)?;
        *binary = text.as_ptr();
        *size = text.len();
    }
    fn cuLinkDestroy(linker: Handle) |gpu| { destroy(&mut gpu.linkers, linker)? }

    fn cuModuleLoadData(module: &mut Handle, binary: *const c_char) |gpu| {
        let program = Arc::new(load(CStr::from_ptr(binary), &mut gpu.memory)?);
        let most_dynamic_bytes = USUAL_SHARED_BYTES - program.static_shared_bytes;
        *module = gpu.new_handle();
        gpu.modules.insert(*module, Module { program, most_dynamic_bytes });
    }
    fn cuModuleUnload(module: Handle) |gpu| { destroy(&mut gpu.modules, module)? }
    fn cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char) |gpu| {
        let entry = &find(&mut gpu.modules, module)?.program.entry;
        require(entry.as_bytes() == CStr::from_ptr(name).to_bytes(), CUDA_ERROR_NOT_FOUND)?;
        *function = module;
    }
    fn cuFuncGetAttribute(value: &mut i32, attribute: CUfunction_attribute, function: Handle) |gpu| {
        let asked = CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
        require(attribute == asked, CUDA_ERROR_NOT_SUPPORTED)?;
        *value = find(&mut gpu.modules, function)?.program.static_shared_bytes as i32;
    }
    fn cuFuncSetAttribute(function: Handle, attribute: CUfunction_attribute, value: i32) |gpu| {
        let set = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        require(attribute == set, CUDA_ERROR_NOT_SUPPORTED)?;
        let module = find(&mut gpu.modules, function)?;
        let room = most_shared_bytes() - module.program.static_shared_bytes;
        require(value as usize <= room, CUDA_ERROR_INVALID_VALUE)?;
        module.most_dynamic_bytes = value as usize;
    }
    fn cuLaunchKernel(
        function: Handle, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32,
        dynamic_bytes: u32, stream: Handle, arguments: *const *const u8
    ) |gpu| {
        let launch = launch(gpu, function, [x, y, z], [width, height, depth], dynamic_bytes, arguments)?;
        gpu.enqueue(stream, Command::Launch(launch))?;
    }

    fn cuGraphCreate(graph: &mut Handle, _: u32) |gpu| {
        *graph = gpu.new_handle();
        gpu.graphs.insert(*graph, Vec::new());
    }
    fn cuGraphAddKernelNode_v2(
        node: &mut Handle, graph: Handle, after: *const Handle, count: usize, it: &CUDA_KERNEL_NODE_PARAMS
    ) |gpu| {
        let module = it.func as Handle;
        let blocks = [it.gridDimX, it.gridDimY, it.gridDimZ];
        let threads = [it.blockDimX, it.blockDimY, it.blockDimZ];
        let launch = launch(gpu, module, blocks, threads, it.sharedMemBytes, it.kernelParams.cast())?;
        let after: Vec<_> = (0..count).map(|index| *after.add(index)).collect();
        *node = gpu.new_handle();
        let nodes = find(&mut gpu.graphs, graph)?;
        let is_known = |&earlier: &Handle| nodes.iter().any(|node| node.handle == earlier);
        require(after.iter().all(is_known), CUDA_ERROR_INVALID_VALUE)?;
        nodes.push(Node { handle: *node, after, module, launch });
    }
    fn cuGraphInstantiateWithFlags(executable: &mut Handle, graph: Handle, _: u64) |gpu| {
        let nodes = find(&mut gpu.graphs, graph)?.clone();
        *executable = gpu.new_handle();
        gpu.executables.insert(*executable, nodes);
    }
    fn cuGraphLaunch(executable: Handle, stream: Handle) |gpu| { gpu.enqueue_graph(stream, executable)? }
    fn cuGraphDestroy(graph: Handle) |gpu| { destroy(&mut gpu.graphs, graph)? }
    fn cuGraphExecDestroy(executable: Handle) |gpu| { destroy(&mut gpu.executables, executable)? }
}

/// Checks a launch, and copies its arguments.
///
/// # Safety
/// There is a pointer to each argument.
unsafe fn launch(
    gpu: &mut Gpu,
    function: Handle,
    blocks @ [x, y, z]: [u32; 3],
    threads @ [width, height, depth]: [u32; 3],
    dynamic_bytes: u32,
    arguments: *const *const u8,
) -> Result<Launch> {
    let Module { ref program, most_dynamic_bytes } = *find(&mut gpu.modules, function)?;
    let dynamic_bytes = dynamic_bytes as usize;
    let fits = (1..=i32::MAX as u32).contains(&x)
        && [y, z].iter().all(|blocks| (1..=65_535).contains(blocks))
        && (1..=program.most_threads).contains(&(width * height * depth))
        && depth <= 64
        && dynamic_bytes <= most_dynamic_bytes;
    require(fits, CUDA_ERROR_INVALID_VALUE)?;
    let sizes = program.functions[&program.entry].params.iter().map(|param| param.len());
    // SAFETY: the caller's promise.
    let read =
        |(index, size)| unsafe { std::slice::from_raw_parts(*arguments.add(index), size) }.to_vec();
    let arguments = sizes.enumerate().map(read).collect();
    Ok(Launch { program: program.clone(), blocks, threads, dynamic_bytes, arguments })
}

fn load(text: &CStr, memory: &mut Memory) -> Result<Program> {
    let program = Program::parse(&text.to_string_lossy(), memory).map_err(|complaint| {
        eprintln!("the stand-in cannot read this PTX: {complaint}");
        CUDA_ERROR_INVALID_PTX
    })?;
    require(program.static_shared_bytes <= USUAL_SHARED_BYTES, CUDA_ERROR_INVALID_PTX)?;
    Ok(program)
}

/// Pageable memory is read before the call returns, and a copy to it waits for the stream.
///
/// # Safety
/// As for [`Memory::any_bytes`].
unsafe fn copy(gpu: &mut Gpu, to: u64, from: u64, size: usize, stream: Handle) -> Result {
    let [to_pageable, from_pageable] = [to, from].map(|side| gpu.memory.is_pageable(side));
    if !to_pageable && !from_pageable {
        return gpu.enqueue(stream, Command::Copy { to, from, size });
    }
    if to_pageable {
        gpu.drain(stream)?;
    }
    // SAFETY: the caller's promise.
    let bytes = unsafe { gpu.memory.any_bytes(from, size) }?.to_vec();
    if !to_pageable {
        return gpu.enqueue(stream, Command::Write { to, bytes });
    }
    // SAFETY: the caller's promise.
    unsafe { gpu.memory.any_bytes(to, size) }?.copy_from_slice(&bytes);
    Ok(())
}
