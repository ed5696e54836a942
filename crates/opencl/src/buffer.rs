//! Making buffers and sub-buffers (§5.2.1).

use crate::memory::{Body, Origin};
use crate::prelude::*;

pub fn create(
    context: Ref<Context>,
    flags: cl_mem_flags,
    size: usize,
    host: In<u8>,
) -> Result<Address> {
    create_with_properties(context, In::NULL, flags, size, host)
}

pub fn create_with_properties(
    context: Ref<Context>,
    properties: In<cl_mem_properties>,
    flags: cl_mem_flags,
    size: usize,
    host: In<u8>,
) -> Result<Address> {
    let origin = Origin::new(context, properties, flags, host.address())?;
    Ok(wrap(origin.allocate(size, host)?, origin))
}

fn wrap(buffer: runtime::Buffer, origin: Origin) -> Address {
    let buffer = if origin.flags.has(CL_MEM_READ_ONLY) { buffer.read_only() } else { buffer };
    Memory::create(Body::Buffer(buffer), origin)
}

pub fn create_part(
    parent: Ref<Memory>,
    flags: cl_mem_flags,
    kind: cl_buffer_create_type,
    region: In<u8>,
) -> Result<Address> {
    let whole = parent.buffer()?;
    ensure!(parent.origin.parent.is_none(), InvalidMemoryObject, "a sub-buffer cannot be divided");
    ensure!(
        kind == CL_BUFFER_CREATE_TYPE_REGION,
        InvalidValue,
        "{kind:#x} is not a type of sub-buffer"
    );
    let cl_buffer_region { origin: offset, size } = region.cast().require("the region")?;
    let origin = Origin::within(&parent, flags, offset)?;
    Ok(wrap(whole.sub_buffer(offset, size)?, origin))
}
