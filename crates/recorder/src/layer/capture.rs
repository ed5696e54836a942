//! Finds the memory that a launch can reach, and copies it to the journal.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use manylane_recording::{Arg, Data, Element, ImageLayout, Memory, MemoryKind, Window};
use opencl_sys::*;

use super::objects::{Allocation, GivenArg};
use super::{Id, below, extensions, layer, state};
use crate::calls::{Queue, Storage, ask, words};

const ACCESS: cl_mem_flags = CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY;

/// The memories of a launch, in the order in which it lists them.
pub struct Capture(Vec<Reached>);

struct Reached {
    storage: Storage,
    size: usize,
    kind: MemoryKind,
    is_unified: bool,
}

/// Some bytes of a buffer that is no sub-buffer.
#[derive(Clone)]
struct Span {
    root: cl_mem,
    bytes: Range<usize>,
    access: cl_mem_flags,
}

/// What a handle stands for.
enum Object {
    Buffer(Span),
    ImageOfBuffer(Span, ImageLayout),
    Image(Reached),
}

impl Capture {
    /// # Safety
    /// The queue is idle, and it and the kernel are alive.
    pub unsafe fn before(
        queue: Queue,
        kernel: cl_kernel,
    ) -> Result<(Capture, Vec<Arg>, Vec<Memory>)> {
        let mut capture = Capture(Vec::new());
        // SAFETY: the caller's promise.
        let args = unsafe { capture.add_args(kernel)? };

        let mut unreached = state().allocations.clone();
        unreached.retain(|_, allocation| allocation.context == queue.context as Id);
        for arg in &args {
            match arg {
                Arg::Value(bytes) => capture.add_pointees(words(bytes), &mut unreached),
                Arg::Pointer(address) => capture.add_pointees([*address], &mut unreached),
                _ => {}
            }
        }
        let mut memories = Vec::new();
        while let Some(reached) = capture.0.get(memories.len()) {
            let unread: usize = capture.0[memories.len()..].iter().map(|it| it.size).sum();
            let most = layer().bounds.most_bytes;
            let fits = state().journal.size()? + unread as u64 <= most;
            ensure!(fits, "its data may not fit in the {} MB that --limit allows", most >> 20);
            // SAFETY: the caller's promise, and the program keeps its arguments alive.
            let bytes = unsafe { reached.read(queue)? };
            let element = match reached.kind {
                MemoryKind::Image { layout, .. } => element_of(layout),
                _ => None,
            };
            let before = state().journal.add(&bytes)?;
            memories.push(Memory { kind: reached.kind.clone(), before, after: None, element });
            if !unreached.is_empty() {
                capture.add_pointees(words(&bytes), &mut unreached);
            }
        }
        for (index, arg) in args.iter().enumerate() {
            if let Arg::Pointer(address @ 1..) = *arg {
                let is_known = memories.iter().any(|memory| memory.holds(address));
                ensure!(is_known, "argument {index} points to memory that OpenCL did not allocate");
            }
        }
        Ok((capture, args, memories))
    }

    /// # Safety
    /// The launch has finished, and its queue and memory are alive.
    pub unsafe fn after(&self, queue: Queue) -> Result<Vec<Data>> {
        let add = |reached: &Reached| {
            // SAFETY: the caller's promise.
            let bytes = unsafe { reached.read(queue)? };
            Ok(state().journal.add(&bytes)?)
        };
        self.0.iter().map(add).collect()
    }

    /// Adds the buffers and images among a kernel's arguments. Buffers that overlap are joined.
    unsafe fn add_args(&mut self, kernel: cl_kernel) -> Result<Vec<Arg>> {
        // SAFETY: the kernel is alive.
        let count: cl_uint = unsafe { ask!(below(), clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS))? };
        let mut given = state().args.get(&(kernel as Id)).cloned().unwrap_or_default();
        given.retain(|&index, _| index < count);
        let mut objects = BTreeMap::new();
        for index in 0..count {
            let arg = given
                .get(&index)
                .with_context(|| format!("argument {index} was not seen to be set"))?;
            if let GivenArg::Memory(handle) = *arg {
                ensure!(state().memories.contains(&handle), "argument {index} has been released");
                // SAFETY: it is alive, as was just checked.
                let object = unsafe { describe(handle as cl_mem) };
                objects.insert(handle, object.with_context(|| format!("for argument {index}"))?);
            }
        }
        let spans = objects.values().filter_map(|object| match object {
            Object::Buffer(span) | Object::ImageOfBuffer(span, _) => Some(span.clone()),
            Object::Image(_) => None,
        });
        let joined = join(spans.collect());
        self.0.extend(joined.iter().map(|span| Reached {
            storage: Storage::Buffer { buffer: span.root, offset: span.bytes.start },
            size: span.bytes.len(),
            kind: MemoryKind::Buffer { access: span.access },
            is_unified: false,
        }));
        let window = |span: Span| {
            let holds =
                |whole: &Span| whole.root == span.root && whole.bytes.contains(&span.bytes.start);
            let memory = joined.iter().position(holds).expect("every span was joined");
            let start = span.bytes.start - joined[memory].bytes.start;
            Window { memory, bytes: start..start + span.bytes.len() }
        };
        let mut args_by_handle = BTreeMap::new();
        for (handle, object) in objects {
            let arg = match object {
                Object::Buffer(span) => Arg::Buffer(window(span)),
                Object::ImageOfBuffer(span, layout) => Arg::ImageOfBuffer(window(span), layout),
                Object::Image(image) => {
                    self.0.push(image);
                    Arg::Image(self.0.len() - 1)
                }
            };
            args_by_handle.insert(handle, arg);
        }
        let args = given.into_values().map(|arg| match arg {
            GivenArg::Plain(arg) => arg,
            GivenArg::Memory(handle) => args_by_handle[&handle].clone(),
        });
        Ok(args.collect())
    }

    /// Adds each allocation that one of the words points into, or just past.
    fn add_pointees(
        &mut self,
        words: impl IntoIterator<Item = u64>,
        unreached: &mut BTreeMap<u64, Allocation>,
    ) {
        for word in words {
            if let Some((&address, &Allocation { size, is_unified, .. })) =
                unreached.range(..=word).next_back()
                && word - address <= size as u64
            {
                unreached.remove(&address);
                let storage = Storage::Shared(address as *mut _);
                self.0.push(Reached {
                    storage,
                    size,
                    kind: MemoryKind::Shared { address },
                    is_unified,
                });
            }
        }
    }
}

impl Reached {
    unsafe fn read(&self, queue: Queue) -> Result<Vec<u8>> {
        // SAFETY: the caller knows the queue and the memory to be alive.
        unsafe {
            match self.storage {
                Storage::Shared(pointer) if self.is_unified => {
                    extensions::read(queue, pointer, self.size)
                }
                storage => queue.read(storage, self.size),
            }
        }
    }
}

fn join(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_by_key(|span| (span.root, span.bytes.start));
    let mut joined: Vec<Span> = Vec::new();
    for span in spans {
        match joined.last_mut() {
            Some(last) if last.root == span.root && span.bytes.start < last.bytes.end => {
                last.bytes.end = last.bytes.end.max(span.bytes.end);
                last.access = CL_MEM_READ_WRITE;
            }
            _ => joined.push(span),
        }
    }
    joined
}

/// # Safety
/// The handle is alive.
unsafe fn describe(handle: cl_mem) -> Result<Object> {
    let table = below();
    // SAFETY: the caller's promise, and each answer has the type that it is given.
    unsafe {
        let kind: cl_mem_object_type = ask!(table, clGetMemObjectInfo(handle, CL_MEM_TYPE))?;
        if kind == CL_MEM_OBJECT_PIPE {
            bail!("a pipe's contents cannot be read");
        }
        let flags: cl_mem_flags = ask!(table, clGetMemObjectInfo(handle, CL_MEM_FLAGS))?;
        let access = flags & ACCESS;
        let parent: cl_mem = ask!(table, clGetMemObjectInfo(handle, CL_MEM_ASSOCIATED_MEMOBJECT))?;
        if kind == CL_MEM_OBJECT_BUFFER {
            let size: usize = ask!(table, clGetMemObjectInfo(handle, CL_MEM_SIZE))?;
            let offset: usize = ask!(table, clGetMemObjectInfo(handle, CL_MEM_OFFSET))?;
            let root = if parent.is_null() { handle } else { parent };
            return Ok(Object::Buffer(Span { root, bytes: offset..offset + size, access }));
        }

        let number = |name| -> Result<usize> { ask!(table, clGetImageInfo(handle, name)) };
        let format: cl_image_format = ask!(table, clGetImageInfo(handle, CL_IMAGE_FORMAT))?;
        let width = number(CL_IMAGE_WIDTH)?;
        let region = match kind {
            CL_MEM_OBJECT_IMAGE1D_ARRAY => [width, number(CL_IMAGE_ARRAY_SIZE)?, 1],
            CL_MEM_OBJECT_IMAGE2D => [width, number(CL_IMAGE_HEIGHT)?, 1],
            CL_MEM_OBJECT_IMAGE2D_ARRAY => {
                [width, number(CL_IMAGE_HEIGHT)?, number(CL_IMAGE_ARRAY_SIZE)?]
            }
            CL_MEM_OBJECT_IMAGE3D => [width, number(CL_IMAGE_HEIGHT)?, number(CL_IMAGE_DEPTH)?],
            _ => [width, 1, 1],
        };
        let layout = ImageLayout {
            kind,
            channel_order: format.image_channel_order,
            channel_type: format.image_channel_data_type,
            region,
            row_pitch: 0,
        };
        if !parent.is_null()
            && let Object::Buffer(span) | Object::ImageOfBuffer(span, _) = describe(parent)?
        {
            let row_pitch =
                if kind == CL_MEM_OBJECT_IMAGE2D { number(CL_IMAGE_ROW_PITCH)? } else { 0 };
            return Ok(Object::ImageOfBuffer(span, ImageLayout { row_pitch, ..layout }));
        }
        Ok(Object::Image(Reached {
            storage: Storage::Image(handle, layout),
            size: region.iter().product::<usize>() * number(CL_IMAGE_ELEMENT_SIZE)?,
            kind: MemoryKind::Image { access, layout },
            is_unified: false,
        }))
    }
}

fn element_of(layout: ImageLayout) -> Option<Element> {
    Some(match layout.channel_type {
        CL_SNORM_INT8 | CL_UNORM_INT8 | CL_SIGNED_INT8 | CL_UNSIGNED_INT8 => {
            Element::Integer { bytes: 1 }
        }
        CL_SNORM_INT16 | CL_UNORM_INT16 | CL_SIGNED_INT16 | CL_UNSIGNED_INT16 => {
            Element::Integer { bytes: 2 }
        }
        CL_SIGNED_INT32 | CL_UNSIGNED_INT32 => Element::Integer { bytes: 4 },
        CL_HALF_FLOAT => Element::Half,
        CL_FLOAT => Element::Float,
        _ => return None,
    })
}
