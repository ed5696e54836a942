//! Unified shared memory (`cl_intel_unified_shared_memory`), on which SYCL builds.

use runtime::device::Sharing;
use runtime::{Buffer, Command, Home};

use crate::abi::unknown_query;
use crate::context::pairs;
use crate::enqueue::{Order, map};
use crate::prelude::*;
use crate::svm;

pub const EXTENSION: &str = "cl_intel_unified_shared_memory";

const PLACEMENT: cl_mem_alloc_flags_intel =
    CL_MEM_ALLOC_INITIAL_PLACEMENT_DEVICE_INTEL | CL_MEM_ALLOC_INITIAL_PLACEMENT_HOST_INTEL;

/// What the application said when it allocated.
pub struct Request {
    kind: cl_unified_shared_memory_type_intel,
    device: Option<Ref<Device>>,
    flags: cl_mem_alloc_flags_intel,
}

/// The answer to one of a device's five queries about kinds of memory.
pub fn capabilities(sharing: Sharing, query: cl_device_info) -> cl_bitfield {
    const ACCESS: cl_bitfield = CL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL;
    const ATOMIC: cl_bitfield = CL_UNIFIED_SHARED_MEMORY_ATOMIC_ACCESS_INTEL;
    const CONCURRENT: cl_bitfield = CL_UNIFIED_SHARED_MEMORY_CONCURRENT_ACCESS_INTEL;
    match (sharing, query) {
        (Sharing::System, _) => {
            ACCESS | ATOMIC | CONCURRENT | CL_UNIFIED_SHARED_MEMORY_CONCURRENT_ATOMIC_ACCESS_INTEL
        }
        (Sharing::None, _) | (_, CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL) => 0,
        // The bus between a GPU and the host's memory may not carry atomics.
        (_, CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL) => ACCESS | CONCURRENT,
        (_, CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL) => ACCESS | ATOMIC,
        _ => ACCESS | ATOMIC | CONCURRENT,
    }
}

pub fn allocate_on_host(
    context: Ref<Context>,
    properties: In<cl_mem_properties_intel>,
    size: usize,
    align: cl_uint,
) -> Result<Address> {
    let flags = read_flags(properties, 0)?;
    let request = Request { kind: CL_MEM_TYPE_HOST_INTEL, device: None, flags };
    allocate(&context, Home::Host, request, size, align)
}

pub fn allocate_on_device(
    context: Ref<Context>,
    device: Ref<Device>,
    properties: In<cl_mem_properties_intel>,
    size: usize,
    align: cl_uint,
) -> Result<Address> {
    let flags = read_flags(properties, 0)?;
    let home = Home::Device(device.inner.clone());
    let request = Request { kind: CL_MEM_TYPE_DEVICE_INTEL, device: Some(device), flags };
    allocate(&context, home, request, size, align)
}

pub fn allocate_shared(
    context: Ref<Context>,
    device: Option<Ref<Device>>,
    properties: In<cl_mem_properties_intel>,
    size: usize,
    align: cl_uint,
) -> Result<Address> {
    let flags = read_flags(properties, PLACEMENT)?;
    let request = Request { kind: CL_MEM_TYPE_SHARED_INTEL, device, flags };
    allocate(&context, Home::Migrating, request, size, align)
}

/// The flags are hints, which change nothing.
fn read_flags(
    properties: In<cl_mem_properties_intel>,
    allowed_placements: cl_mem_alloc_flags_intel,
) -> Result<cl_mem_alloc_flags_intel> {
    let flags = match pairs(&properties.properties(), ErrorKind::InvalidProperty)?[..] {
        [] => 0,
        [(CL_MEM_ALLOC_FLAGS_INTEL, flags)] => flags,
        _ => bail!(InvalidProperty, "an allocation's only property is its flags"),
    };
    ensure!(
        flags & !(CL_MEM_ALLOC_WRITE_COMBINED_INTEL | allowed_placements) == 0
            && flags & PLACEMENT != PLACEMENT,
        InvalidProperty,
        "the flags {flags:#x} do not suit this allocation"
    );
    Ok(flags)
}

fn allocate(
    context: &Context,
    home: Home,
    request: Request,
    size: usize,
    align: cl_uint,
) -> Result<Address> {
    if let Some(device) = &request.device {
        context.inner.index_of(&device.inner)?;
        svm::check_support(&device.inner)?;
    }
    svm::check_alignment(align)?;
    let named = request.device.as_ref().map_or(&context.devices[..], std::slice::from_ref);
    let users = named.iter().map(|device| &device.inner).filter(|device| device.shares_memory());
    let most = users.map(|device| device.info().max_allocation).min().unwrap_or(u64::MAX);
    ensure!(size as u64 <= most, InvalidBufferSize, "an allocation holds at most {most} bytes");
    let buffer = Buffer::unified(&context.inner, size, home).map_err(|error| match error.kind {
        ErrorKind::AllocationFailure => Error { kind: ErrorKind::OutOfResources, ..error },
        _ => error,
    })?;
    let address = buffer.host_pointer()? as usize;
    lock(&context.unified).insert(address, (buffer, request));
    Ok(Address(address))
}

/// Takes an allocation from the application. Commands that name it keep it until they finish.
fn withdraw(context: &Context, pointer: Address) -> Result<Option<Buffer>> {
    let freed = lock(&context.unified).remove(&pointer.0);
    ensure!(freed.is_some() || pointer.is_null(), InvalidValue, "not the start of an allocation");
    Ok(freed.map(|(buffer, _)| buffer))
}

pub fn free(context: Ref<Context>, pointer: Address) -> Result<()> {
    withdraw(&context, pointer).map(drop)
}

pub fn free_when_unused(context: Ref<Context>, pointer: Address) -> Result<()> {
    withdraw(&context, pointer)?.inspect(Buffer::wait_until_unused);
    Ok(())
}

pub fn info(
    context: Ref<Context>,
    pointer: Address,
    name: cl_mem_info_intel,
    reply: Reply,
) -> Result<()> {
    let allocations = lock(&context.unified);
    let below = allocations.range(..=pointer.0).next_back();
    let unknown = Request { kind: CL_MEM_TYPE_UNKNOWN_INTEL, device: None, flags: 0 };
    let (addresses, request) = below
        .map(|(&start, (buffer, request))| (start..start + buffer.size(), request))
        .filter(|(addresses, _)| addresses.contains(&pointer.0))
        .unwrap_or((0..0, &unknown));
    match name {
        CL_MEM_ALLOC_TYPE_INTEL => reply.value(request.kind),
        CL_MEM_ALLOC_BASE_PTR_INTEL => reply.value(Address(addresses.start)),
        CL_MEM_ALLOC_SIZE_INTEL => reply.value(addresses.len()),
        CL_MEM_ALLOC_DEVICE_INTEL => {
            reply.value(request.device.as_ref().map_or(Address::NULL, Ref::handle))
        }
        _ if u64::from(name) == CL_MEM_ALLOC_FLAGS_INTEL => reply.value(request.flags),
        _ => unknown_query(name),
    }
}

pub fn copy(
    queue: Ref<Queue>,
    blocking: cl_bool,
    to: Address,
    from: Address,
    size: usize,
    order: Order,
) -> Result<()> {
    ensure!(!to.is_null() && !from.is_null(), InvalidValue, "a pointer is null");
    let command = svm::copy_command(&queue, to, from, size)?;
    order.submit(&queue, CL_COMMAND_MEMCPY_INTEL, blocking, command)
}

pub fn fill(
    queue: Ref<Queue>,
    to: Address,
    value: In<u8>,
    value_size: usize,
    size: usize,
    order: Order,
) -> Result<()> {
    ensure!(!to.is_null(), InvalidValue, "the pointer is null");
    let command = svm::fill_command(&queue, to, value, value_size, size)?;
    order.enqueue(&queue, CL_COMMAND_MEMFILL_INTEL, command)
}

/// A hint. Memory that can migrate does so when it is used.
pub fn migrate(
    queue: Ref<Queue>,
    _: Address,
    _: usize,
    flags: cl_mem_migration_flags,
    order: Order,
) -> Result<()> {
    map::check_migration_flags(flags)?;
    order.enqueue(&queue, CL_COMMAND_MIGRATEMEM_INTEL, Command::nothing())
}

pub fn advise(
    queue: Ref<Queue>,
    _: Address,
    _: usize,
    advice: cl_mem_advice_intel,
    order: Order,
) -> Result<()> {
    ensure!(advice == 0, InvalidValue, "the extension defines no advice {advice:#x}");
    order.enqueue(&queue, CL_COMMAND_MEMADVISE_INTEL, Command::nothing())
}
