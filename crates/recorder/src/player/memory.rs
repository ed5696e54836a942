//! A launch's memory and arguments on a device.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, bail, ensure};
use manylane_recording::{Arg, ImageLayout, Launch, MemoryKind, Store, Window};
use opencl_sys::*;

use super::Device;
use crate::calls::{ORIGIN, Queue, Storage, call, create};

/// Changes are tracked in blocks of this size.
const BLOCK_BYTES: usize = 64 << 10;

pub struct Memories<'a> {
    queue: Queue,
    launch: &'a Launch,
    store: &'a Store,
    placed: Vec<Placed>,
    /// From the recorded addresses of shared memory to the present ones.
    relocation: Relocation,
}

struct Placed {
    storage: Storage,
    /// The bytes before the launch, with pointers relocated.
    before: Vec<u8>,
    /// For each block, whether a run has been seen to change it.
    is_changed: Vec<bool>,
    /// A buffer with the same bytes as `before`, so that restoring is a copy within the device.
    pristine: Option<cl_mem>,
}

/// Moves addresses from one set of allocations to another.
#[derive(Default)]
struct Relocation(Vec<Moved>);

struct Moved {
    from: u64,
    to: u64,
    size: u64,
}

impl Relocation {
    fn new(mut moves: Vec<Moved>) -> Relocation {
        moves.sort_by_key(|moved| moved.from);
        Relocation(moves)
    }

    fn reversed(&self) -> Relocation {
        Relocation::new(
            self.0.iter().map(|it| Moved { from: it.to, to: it.from, size: it.size }).collect(),
        )
    }

    fn address(&self, address: u64) -> u64 {
        match self.0[..self.0.partition_point(|moved| moved.from <= address)].last() {
            Some(moved) if address - moved.from <= moved.size => {
                moved.to.wrapping_add(address - moved.from)
            }
            _ => address,
        }
    }

    fn words(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        if !self.0.is_empty() {
            for word in bytes.as_chunks_mut().0 {
                *word = self.address(u64::from_ne_bytes(*word)).to_ne_bytes();
            }
        }
        bytes
    }
}

impl Placed {
    fn note_changes(&mut self, now: &[u8]) {
        let blocks = self.before.chunks(BLOCK_BYTES).zip(now.chunks(BLOCK_BYTES));
        for (is_changed, (before, now)) in self.is_changed.iter_mut().zip(blocks) {
            *is_changed |= before != now;
        }
    }

    /// From the first block that changes to the last.
    fn changed_bytes(&self) -> Option<Range<usize>> {
        let first = self.is_changed.iter().position(|&it| it)?;
        let last = self.is_changed.iter().rposition(|&it| it)?;
        Some(first * BLOCK_BYTES..self.before.len().min((last + 1) * BLOCK_BYTES))
    }
}

impl<'a> Memories<'a> {
    pub fn new(device: &Device, launch: &'a Launch, store: &'a Store) -> Result<Memories<'a>> {
        let queue = device.queue;
        let mut storages = Vec::new();
        let mut moves = Vec::new();
        for memory in &launch.memories {
            let size = memory.before.size();
            let storage = allocate(device, &memory.kind, size)?;
            if let (MemoryKind::Shared { address }, Storage::Shared(pointer)) =
                (&memory.kind, storage)
            {
                moves.push(Moved { from: *address, to: pointer as u64, size: size as u64 });
            }
            storages.push(storage);
        }
        let relocation = Relocation::new(moves);
        let mut memories = Memories { queue, launch, store, placed: Vec::new(), relocation };
        for (memory, storage) in launch.memories.iter().zip(storages) {
            let before = memories.relocation.words(store.bytes(&memory.before));
            let is_changed = vec![false; before.len().div_ceil(BLOCK_BYTES)];
            let mut placed = Placed { storage, before, is_changed, pristine: None };
            placed.pristine = memories.pristine_copy(&placed)?;
            memories.write(&placed, 0..placed.before.len())?;
            if memory.after.as_ref() == Some(&memory.before)
                && let Some(unneeded) = placed.pristine.take()
            {
                // SAFETY: the buffer is alive, and the driver keeps it until the copy is done.
                unsafe { call!(queue.table, clReleaseMemObject(unneeded))? };
            }
            memories.placed.push(placed);
        }
        // SAFETY: the queue is alive.
        unsafe { queue.finish()? };
        Ok(memories)
    }

    fn pristine_copy(&self, placed: &Placed) -> Result<Option<cl_mem>> {
        let Queue { table, context, .. } = self.queue;
        if let Storage::Shared(_) = placed.storage {
            return Ok(None);
        }
        let bytes = placed.before.as_ptr().cast_mut().cast();
        // SAFETY: the driver only reads the bytes, and only now.
        unsafe {
            create!(
                table,
                clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, placed.before.len(), bytes)
            )
            .map(Some)
        }
    }

    /// Enqueues a copy of some of the bytes from before the launch.
    fn write(&self, placed: &Placed, bytes: Range<usize>) -> Result<()> {
        let Queue { table, handle, .. } = self.queue;
        let start = bytes.start;
        let size = bytes.len();
        let no_event = null_mut();
        // SAFETY: the handles are alive. Shared memory has the size of `before`; its copy blocks.
        unsafe {
            let object = match (placed.storage, placed.pristine) {
                (Storage::Shared(pointer), _) => {
                    let to = pointer.byte_add(start);
                    let from = placed.before[bytes].as_ptr().cast();
                    return call!(
                        table,
                        clEnqueueSVMMemcpy(handle, CL_TRUE, to, from, size, 0, null(), no_event)
                    );
                }
                (Storage::Buffer { buffer, .. }, Some(from)) => {
                    call!(
                        table,
                        clEnqueueCopyBuffer(
                            handle,
                            from,
                            buffer,
                            start,
                            start,
                            size,
                            0,
                            null(),
                            no_event
                        )
                    )?;
                    buffer
                }
                (Storage::Image(image, layout), Some(from)) => {
                    let origin = ORIGIN.as_ptr();
                    let region = layout.region.as_ptr();
                    call!(
                        table,
                        clEnqueueCopyBufferToImage(
                            handle,
                            from,
                            image,
                            0,
                            origin,
                            region,
                            0,
                            null(),
                            no_event
                        )
                    )?;
                    image
                }
                (_, None) => bail!("there is no copy to restore a memory from"),
            };
            // A driver might otherwise leave the transfer to the launch. It is only a hint.
            let _ = call!(
                table,
                clEnqueueMigrateMemObjects(handle, 1, &object, 0, 0, null(), no_event)
            );
            Ok(())
        }
    }

    pub fn restore(&self) -> Result<()> {
        for placed in &self.placed {
            if let Some(bytes) = placed.changed_bytes() {
                self.write(placed, bytes)?;
            }
        }
        // SAFETY: the queue is alive.
        unsafe { self.queue.finish() }
    }

    /// Reads every memory, with pointers as the recorded program would have seen them.
    pub fn read(&mut self) -> Result<Vec<Vec<u8>>> {
        let back = self.relocation.reversed();
        let mut results = Vec::new();
        for (index, memory) in self.launch.memories.iter().enumerate() {
            let placed = &mut self.placed[index];
            // SAFETY: the memory is alive, and has this size.
            let bytes = unsafe { self.queue.read(placed.storage, placed.before.len())? };
            placed.note_changes(&bytes);
            // Another order of work-items may change other bytes.
            if let Some(after) = memory.after.as_ref().filter(|&after| *after != memory.before) {
                placed.note_changes(&self.relocation.words(self.store.bytes(after)));
            }
            if placed.pristine.is_none() && placed.changed_bytes().is_some() {
                self.placed[index].pristine = self.pristine_copy(&self.placed[index])?;
            }
            results.push(back.words(bytes));
        }
        Ok(results)
    }

    fn buffer(&self, window: &Window) -> Result<cl_mem> {
        let placed = &self.placed[window.memory];
        let Storage::Buffer { buffer, .. } = placed.storage else {
            bail!("the memory is no buffer")
        };
        if window.bytes.len() == placed.before.len() {
            return Ok(buffer);
        }
        let region = cl_buffer_region { origin: window.bytes.start, size: window.bytes.len() };
        let region = (&raw const region).cast();
        // SAFETY: the buffer is alive, and the region is of the kind that is named.
        unsafe {
            create!(
                self.queue.table,
                clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, region)
            )
        }
    }

    pub fn set_arg(&self, kernel: cl_kernel, index: cl_uint, arg: &Arg) -> Result<()> {
        let Queue { table, context, .. } = self.queue;
        // SAFETY: the handles are alive, and each value has the size that is given with it.
        unsafe {
            let set = |size, value: *const c_void| {
                call!(table, clSetKernelArg(kernel, index, size, value))
            };
            let handle = match arg {
                Arg::Value(bytes) => {
                    return set(bytes.len(), self.relocation.words(bytes.clone()).as_ptr().cast());
                }
                Arg::Size(size) => return set(*size, null()),
                Arg::Pointer(0) => null_mut(),
                Arg::Pointer(address) => {
                    let pointer = self.relocation.address(*address) as *const c_void;
                    return call!(table, clSetKernelArgSVMPointer(kernel, index, pointer));
                }
                Arg::Buffer(window) => self.buffer(window)?,
                Arg::ImageOfBuffer(window, layout) => {
                    image(self.queue, 0, layout, self.buffer(window)?)?
                }
                Arg::Image(memory) => match self.placed[*memory].storage {
                    Storage::Image(image, _) => image,
                    _ => bail!("the memory is no image"),
                },
                Arg::Sampler { normalized, addressing, filter } => create!(
                    table,
                    clCreateSampler(context, (*normalized).into(), *addressing, *filter)
                )?,
            };
            set(size_of_val(&handle), (&raw const handle).cast())
        }
    }

    /// Tells the driver of the shared memory, which the kernel may reach through stored pointers.
    pub fn announce(&self, kernel: cl_kernel) -> Result<()> {
        let pointers: Vec<u64> = self.relocation.0.iter().map(|moved| moved.to).collect();
        if pointers.is_empty() {
            return Ok(());
        }
        let size = size_of_val(&pointers[..]);
        // SAFETY: the kernel is alive, and the list has this size.
        unsafe {
            call!(
                self.queue.table,
                clSetKernelExecInfo(
                    kernel,
                    CL_KERNEL_EXEC_INFO_SVM_PTRS,
                    size,
                    pointers.as_ptr().cast()
                )
            )
        }
    }
}

fn allocate(device: &Device, kind: &MemoryKind, size: usize) -> Result<Storage> {
    let Queue { table, context, .. } = device.queue;
    let flags = |access| access & (CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
    match kind {
        MemoryKind::Buffer { access } => {
            // SAFETY: the context is alive, and no flag asks for the host's memory.
            let buffer = unsafe {
                create!(table, clCreateBuffer(context, flags(access), size, null_mut()))?
            };
            Ok(Storage::Buffer { buffer, offset: 0 })
        }
        MemoryKind::Image { access, layout } => {
            Ok(Storage::Image(image(device.queue, flags(access), layout, null_mut())?, *layout))
        }
        MemoryKind::Shared { .. } => {
            ensure!(device.has_shared_memory(), "the device has no shared virtual memory");
            // SAFETY: the context is alive.
            let pointer = table
                .clSVMAlloc
                .map(|allocate| unsafe { allocate(context, CL_MEM_READ_WRITE, size, 0) });
            pointer.filter(|it| !it.is_null()).map(Storage::Shared).context("clSVMAlloc failed")
        }
    }
}

fn image(
    queue: Queue,
    flags: cl_mem_flags,
    layout: &ImageLayout,
    buffer: cl_mem,
) -> Result<cl_mem> {
    let [width, height, depth] = layout.region;
    let format = cl_image_format {
        image_channel_order: layout.channel_order,
        image_channel_data_type: layout.channel_type,
    };
    let description = cl_image_desc {
        image_type: layout.kind,
        image_width: width,
        image_height: height,
        image_depth: depth,
        image_array_size: if layout.kind == CL_MEM_OBJECT_IMAGE1D_ARRAY { height } else { depth },
        image_row_pitch: layout.row_pitch,
        image_slice_pitch: 0,
        num_mip_levels: 0,
        num_samples: 0,
        buffer,
    };
    // SAFETY: the context is alive, as is the buffer if there is one.
    unsafe {
        create!(queue.table, clCreateImage(queue.context, flags, &format, &description, null_mut()))
    }
}
