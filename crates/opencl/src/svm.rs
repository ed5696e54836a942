//! Shared virtual memory (§5.6).
#![allow(unsafe_code)]

use manylane_ir::abi::BLOCK_ALIGN;
use runtime::device::Sharing;
use runtime::{Buffer, Command, Region};

use crate::enqueue::transfer::{host_region, pattern};
use crate::enqueue::{Order, map};
use crate::memory::Flags;
use crate::prelude::*;

type Free = Option<unsafe extern "C" fn(cl_command_queue, cl_uint, *mut *mut c_void, *mut c_void)>;

pub fn allocate(
    context: Ref<Context>,
    flags: cl_svm_mem_flags,
    size: usize,
    align: cl_uint,
) -> Result<Address> {
    const FINE: cl_svm_mem_flags = CL_MEM_SVM_FINE_GRAIN_BUFFER;
    let sharing = match flags & !Flags::KERNEL_ACCESS {
        0 => Sharing::Coarse,
        rest if rest & !CL_MEM_SVM_ATOMICS == FINE => Sharing::Fine,
        _ => bail!(InvalidValue, "the flags {flags:#x} do not go together"),
    };
    Flags::new(flags & Flags::KERNEL_ACCESS)?;
    check_alignment(align)?;
    let buffer = Buffer::shared(&context.inner, size, sharing)?;
    let address = buffer.host_pointer()? as usize;
    lock(&context.shared).insert(address, buffer);
    Ok(Address(address))
}

/// Commands that use the memory keep it until they have finished.
pub fn free(context: &Ref<Context>, pointer: Address) -> Result<()> {
    let freed = lock(&context.shared).remove(&pointer.0);
    ensure!(
        freed.is_some() || pointer.is_null(),
        InvalidValue,
        "not the start of a shared allocation"
    );
    Ok(())
}

pub fn check_alignment(align: cl_uint) -> Result<()> {
    ensure!(
        align == 0 || align.is_power_of_two() && align <= BLOCK_ALIGN,
        InvalidValue,
        "an alignment is a power of two up to {BLOCK_ALIGN}, not {align}"
    );
    Ok(())
}

pub fn check_support(device: &runtime::Device) -> Result<()> {
    ensure!(device.shares_memory(), InvalidOperation, "the device shares no memory");
    Ok(())
}

/// `size` bytes of shared memory, or else of the application's own.
fn region(queue: &Queue, pointer: Address, size: usize) -> Result<Region> {
    match Buffer::find_shared(queue.inner.context(), pointer.0) {
        Some((buffer, offset)) => Region::new(&buffer, offset, size),
        None => host_region(pointer, [size, 1, 1], [size; 2]),
    }
}

pub fn enqueue_free(
    queue: Ref<Queue>,
    count: cl_uint,
    pointers: In<Address>,
    callback: Free,
    data: Address,
    order: Order,
) -> Result<()> {
    check_support(queue.inner.device())?;
    let mut pointers = pointers.list(count, "the list of pointers")?.to_vec();
    let owner = queue.clone();
    let command = Command::call(Vec::new(), move |_| match callback {
        // SAFETY: the application gave the function for these arguments.
        Some(callback) => unsafe {
            callback(owner.handle().as_ptr(), count, pointers.as_mut_ptr().cast(), data.as_ptr())
        },
        None => {
            pointers.iter().for_each(|&pointer| free(&owner.context, pointer).unwrap_or_default())
        }
    });
    order.enqueue(&queue, CL_COMMAND_SVM_FREE, command)
}

pub fn copy(
    queue: Ref<Queue>,
    blocking: cl_bool,
    to: Address,
    from: Address,
    size: usize,
    order: Order,
) -> Result<()> {
    order.submit(&queue, CL_COMMAND_SVM_MEMCPY, blocking, copy_command(&queue, to, from, size)?)
}

pub fn copy_command(queue: &Queue, to: Address, from: Address, size: usize) -> Result<Command> {
    check_support(queue.inner.device())?;
    match size {
        0 => Ok(Command::nothing()),
        _ => Command::copy(region(queue, from, size)?, region(queue, to, size)?),
    }
}

pub fn fill(
    queue: Ref<Queue>,
    to: Address,
    value: In<u8>,
    value_size: usize,
    size: usize,
    order: Order,
) -> Result<()> {
    let command = fill_command(&queue, to, value, value_size, size)?;
    order.enqueue(&queue, CL_COMMAND_SVM_MEMFILL, command)
}

pub fn fill_command(
    queue: &Queue,
    to: Address,
    value: In<u8>,
    value_size: usize,
    size: usize,
) -> Result<Command> {
    check_support(queue.inner.device())?;
    let pattern = pattern(&value, value_size, to.0, size)?;
    if size == 0 {
        return Ok(Command::nothing());
    }
    ensure!(
        queue.inner.device().info().sharing == Sharing::System
            || Buffer::find_shared(queue.inner.context(), to.0).is_some(),
        InvalidValue,
        "the device fills only memory that the context has allocated"
    );
    Command::fill(region(queue, to, size)?, pattern)
}

// The memory has one address and one value everywhere, so the rest only order the host's accesses.

pub fn map(
    queue: Ref<Queue>,
    blocking: cl_bool,
    flags: cl_map_flags,
    pointer: Address,
    size: usize,
    order: Order,
) -> Result<()> {
    check_support(queue.inner.device())?;
    map::usage(flags)?;
    region(&queue, pointer, size)?;
    order.submit(&queue, CL_COMMAND_SVM_MAP, blocking, Command::nothing())
}

pub fn unmap(queue: Ref<Queue>, pointer: Address, order: Order) -> Result<()> {
    check_support(queue.inner.device())?;
    ensure!(!pointer.is_null(), InvalidValue, "the pointer is null");
    order.enqueue(&queue, CL_COMMAND_SVM_UNMAP, Command::nothing())
}

pub fn migrate(
    queue: Ref<Queue>,
    count: cl_uint,
    pointers: In<Address>,
    sizes: In<usize>,
    flags: cl_mem_migration_flags,
    order: Order,
) -> Result<()> {
    check_support(queue.inner.device())?;
    map::check_migration_flags(flags)?;
    for (index, pointer) in pointers.filled(count, "the list of pointers")?.iter().enumerate() {
        let size = sizes.slice(count as usize).map_or(0, |sizes| sizes[index]);
        let found = Buffer::find_shared(queue.inner.context(), pointer.0);
        let reaches_all = queue.inner.device().info().sharing == Sharing::System;
        let fits = found.map_or(reaches_all && !pointer.is_null(), |(buffer, offset)| {
            size <= buffer.size() - offset
        });
        ensure!(fits, InvalidValue, "range {index} lies in no shared allocation");
    }
    order.enqueue(&queue, CL_COMMAND_SVM_MIGRATE_MEM, Command::nothing())
}
