//! Making buffers and sub-buffers (§5.2.1).

use runtime::device::Sharing;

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
    let buffer = with_access(origin.allocate(size, host)?, &origin);
    if origin.has_device_address() {
        origin.context.require_sharing(Sharing::Coarse)?;
        register_addresses(&buffer, &origin.context)?;
    }
    Ok(Memory::create(Body::Buffer(buffer), origin))
}

fn with_access(buffer: runtime::Buffer, origin: &Origin) -> runtime::Buffer {
    if origin.flags.has(CL_MEM_READ_ONLY) { buffer.read_only() } else { buffer }
}

/// A buffer's address on each device of its context, or 0 where the device shows none.
pub fn device_addresses(buffer: &runtime::Buffer) -> Result<Vec<u64>> {
    let on = |device: &runtime::Device| match device.shares_memory() {
        true => buffer.device_address(device),
        false => Ok(0),
    };
    buffer.context().devices().iter().map(on).collect()
}

fn register_addresses(buffer: &runtime::Buffer, context: &Ref<Context>) -> Result<()> {
    for address in device_addresses(buffer)?.into_iter().filter(|&address| address != 0) {
        let address = address as usize;
        lock(&context.addressed).insert(address, buffer.downgrade());
        let context = context.clone();
        buffer.on_drop(move || {
            // A later buffer may lie in the same memory of the application's.
            let mut addressed = lock(&context.addressed);
            if addressed.get(&address).is_some_and(runtime::WeakBuffer::is_gone) {
                addressed.remove(&address);
            }
        });
    }
    Ok(())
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
    let buffer = with_access(whole.sub_buffer(offset, size)?, &origin);
    Ok(Memory::create(Body::Buffer(buffer), origin))
}
