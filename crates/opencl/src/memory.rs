//! What buffers and images have in common (§5.5).
#![allow(unsafe_code)]

use std::sync::Mutex;

use runtime::{Buffer, Image, Region, Use};

use crate::abi::unknown_query;
use crate::context::{Destructor, destructor};
use crate::prelude::*;

pub struct Memory {
    /// Those that have not been ended.
    pub mappings: Mutex<Vec<Mapping>>,
    pub body: Body,
    pub origin: Origin,
}

pub struct Mapping {
    /// What the application was given.
    pub view: runtime::HostView,
    pub region: Region,
    pub usage: Use,
}

pub enum Body {
    Buffer(Buffer),
    Image(Image),
}

/// What the application said when it made the object.
pub struct Origin {
    pub flags: Flags,
    /// For an object that lives in the application's memory.
    pub host_pointer: Address,
    pub parent: Option<Ref<Memory>>,
    /// Where a sub-buffer starts in its parent.
    pub offset: usize,
    pub properties: Vec<cl_mem_properties>,
    pub context: Ref<Context>,
}

impl Kind for Memory {
    const INVALID: ErrorKind = ErrorKind::InvalidMemoryObject;
}

impl Memory {
    pub fn create(body: Body, origin: Origin) -> Address {
        Ref::new(Memory { mappings: Mutex::default(), body, origin }).give()
    }

    pub fn buffer(&self) -> Result<&Buffer> {
        match &self.body {
            Body::Buffer(buffer) => Ok(buffer),
            Body::Image(_) => bail!(InvalidMemoryObject, "an image is given for a buffer"),
        }
    }

    pub fn image(&self) -> Result<&Image> {
        match &self.body {
            Body::Image(image) => Ok(image),
            Body::Buffer(_) => bail!(InvalidMemoryObject, "a buffer is given for an image"),
        }
    }

    pub fn bytes(&self) -> &Buffer {
        match &self.body {
            Body::Buffer(buffer) => buffer,
            Body::Image(image) => image.pixels(),
        }
    }

    /// Checks that the flags let the host read, write, or both.
    pub fn check_host_access(&self, read: bool, write: bool) -> Result<()> {
        let flags = self.origin.flags;
        let forbids = |only| flags.has(only | CL_MEM_HOST_NO_ACCESS);
        ensure!(
            !(read && forbids(CL_MEM_HOST_WRITE_ONLY)),
            InvalidOperation,
            "the host may not read this"
        );
        ensure!(
            !(write && forbids(CL_MEM_HOST_READ_ONLY)),
            InvalidOperation,
            "the host may not write this"
        );
        Ok(())
    }
}

impl Origin {
    /// Checks the arguments that every object with memory of its own is made with.
    pub fn new(
        context: Ref<Context>,
        properties: In<cl_mem_properties>,
        flags: cl_mem_flags,
        host: Address,
    ) -> Result<Origin> {
        let properties = properties.properties();
        ensure!(
            matches!(properties[..], [] | [0] | [CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT, 0 | 1, 0]),
            InvalidProperty,
            "the only property of a memory object is whether it has a device address"
        );
        let flags = Flags::new(flags)?;
        ensure!(
            host.is_null() != flags.has(CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR),
            InvalidHostPointer,
            "a host pointer goes with CL_MEM_USE_HOST_PTR or CL_MEM_COPY_HOST_PTR"
        );
        let host_pointer = if flags.has(CL_MEM_USE_HOST_PTR) { host } else { Address::NULL };
        Ok(Origin { flags, host_pointer, parent: None, offset: 0, properties, context })
    }

    /// Whether the application may ask for the address (`cl_ext_buffer_device_address`).
    pub fn has_device_address(&self) -> bool {
        let of_parent = self.parent.as_ref().is_some_and(|it| it.origin.has_device_address());
        of_parent || self.properties.starts_with(&[CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT, 1])
    }

    /// For an object that lives in `parent`, from `offset` on.
    pub fn within(parent: &Ref<Memory>, flags: cl_mem_flags, offset: usize) -> Result<Origin> {
        let Origin { host_pointer: base, context, .. } = &parent.origin;
        Ok(Origin {
            flags: Flags::new(flags)?.inherit(parent.origin.flags)?,
            host_pointer: if base.is_null() { *base } else { Address(base.0.wrapping_add(offset)) },
            parent: Some(parent.clone()),
            offset,
            properties: Vec::new(),
            context: context.clone(),
        })
    }

    /// Makes the memory that the flags ask for. `host` holds `size` bytes, if it is not null.
    pub fn allocate(&self, size: usize, host: In<u8>) -> Result<Buffer> {
        let context = &self.context.inner;
        if let Some(data) = std::ptr::NonNull::new(self.host_pointer.as_ptr()) {
            // SAFETY: the application keeps such memory valid for as long as the object lives.
            return unsafe { Buffer::over(context, data, size) };
        }
        let make = if self.flags.has(CL_MEM_ALLOC_HOST_PTR) { Buffer::pinned } else { Buffer::new };
        let buffer = make(context, size)?;
        host.slice(size).map_or(Ok(()), |bytes| buffer.initialize(bytes))?;
        Ok(buffer)
    }
}

/// A `cl_mem_flags` whose bits go together.
#[derive(Clone, Copy)]
pub struct Flags(cl_mem_flags);

impl Flags {
    pub const KERNEL_ACCESS: cl_mem_flags =
        CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY;
    const HOST_ACCESS: cl_mem_flags =
        CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS;
    const PLACEMENT: cl_mem_flags =
        CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;

    pub fn new(bits: cl_mem_flags) -> Result<Flags> {
        let at_most_one = |group: cl_mem_flags| (bits & group).count_ones() <= 1;
        ensure!(
            bits & !(Flags::KERNEL_ACCESS | Flags::HOST_ACCESS | Flags::PLACEMENT) == 0
                && at_most_one(Flags::KERNEL_ACCESS)
                && at_most_one(Flags::HOST_ACCESS)
                && (bits & CL_MEM_USE_HOST_PTR == 0 || at_most_one(Flags::PLACEMENT)),
            InvalidValue,
            "the memory flags {bits:#x} do not go together"
        );
        Ok(Flags(bits))
    }

    /// Whether any of `bits` is set.
    pub fn has(self, bits: cl_mem_flags) -> bool {
        self.0 & bits != 0
    }

    /// A child may be used in fewer ways than its parent, and takes over what it does not name.
    fn inherit(self, parent: Flags) -> Result<Flags> {
        ensure!(
            !self.has(Flags::PLACEMENT),
            InvalidValue,
            "the parent decides where the memory lies"
        );
        let choose = |group: u64, unlimited: u64, strictest: u64| {
            let own = self.0 & group;
            let inherited = parent.0 & group;
            let allowed = inherited & !unlimited == 0 || [0, inherited, strictest].contains(&own);
            ensure!(allowed, InvalidValue, "the flags allow what the parent's forbid");
            Ok(if own == 0 { inherited } else { own })
        };
        let kernel = choose(Flags::KERNEL_ACCESS, CL_MEM_READ_WRITE, 0)?;
        let host = choose(Flags::HOST_ACCESS, 0, CL_MEM_HOST_NO_ACCESS)?;
        Ok(Flags(kernel | host | parent.0 & Flags::PLACEMENT))
    }
}

pub fn info(memory: Ref<Memory>, name: cl_mem_info, reply: Reply) -> Result<()> {
    let origin = &memory.origin;
    let layout = memory.image().ok().map(Image::layout);
    match name {
        CL_MEM_TYPE => reply.value(
            layout.map_or(CL_MEM_OBJECT_BUFFER, |layout| crate::image::type_of(layout.kind)),
        ),
        CL_MEM_FLAGS => reply.value(origin.flags.0),
        CL_MEM_SIZE => reply.value(
            layout.map_or(memory.bytes().size(), |layout| layout.slice_pitch * layout.extent[2]),
        ),
        CL_MEM_HOST_PTR => reply.value(origin.host_pointer),
        CL_MEM_MAP_COUNT => reply.value(lock(&memory.mappings).len() as cl_uint),
        CL_MEM_REFERENCE_COUNT => reply.value(memory.references()),
        CL_MEM_CONTEXT => reply.value(origin.context.handle()),
        CL_MEM_ASSOCIATED_MEMOBJECT => {
            reply.value(origin.parent.as_ref().map_or(Address::NULL, Ref::handle))
        }
        CL_MEM_OFFSET => reply.value(origin.offset),
        CL_MEM_USES_SVM_POINTER => reply.flag(memory.bytes().is_shared()),
        CL_MEM_PROPERTIES => reply.list(&origin.properties),
        CL_MEM_DEVICE_ADDRESS_EXT => {
            let has_one = origin.has_device_address() && layout.is_none();
            ensure!(has_one, InvalidOperation, "the object was not made with a device address");
            reply.list(&crate::buffer::device_addresses(memory.bytes())?)
        }
        _ => unknown_query(name),
    }
}

pub fn pipe_info(_: Ref<Memory>, _: cl_pipe_info, _: Reply) -> Result<()> {
    bail!(InvalidMemoryObject, "not a pipe")
}

pub fn on_destruction(memory: Ref<Memory>, callback: Destructor, data: Address) -> Result<()> {
    memory.bytes().on_drop(destructor(callback, memory.handle(), data)?);
    Ok(())
}
