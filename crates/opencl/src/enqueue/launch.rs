//! Running kernels (§5.10).
#![allow(unsafe_code)]

use runtime::{Arg, Command, IndirectAccess, NdRange};

use super::Order;
use crate::kernel::Kernel;
use crate::prelude::*;

pub fn nd_range(
    queue: Ref<Queue>,
    kernel: Ref<Kernel>,
    dimensions: cl_uint,
    offset: In<usize>,
    global_size: In<usize>,
    local_size: In<usize>,
    order: Order,
) -> Result<()> {
    let range = read_range(dimensions, offset, global_size, local_size)?;
    order.enqueue(&queue, CL_COMMAND_NDRANGE_KERNEL, launch(&queue, &kernel, &range)?)
}

pub fn read_range(
    dimensions: cl_uint,
    offset: In<usize>,
    global_size: In<usize>,
    local_size: In<usize>,
) -> Result<NdRange> {
    let count = dimensions as usize;
    ensure!(
        (1..=3).contains(&count),
        InvalidWorkDimension,
        "a range has 1 to 3 dimensions, not {count}"
    );
    let range = NdRange::new(global_size.slice(count).unwrap_or(&[0; 3][..count]))?;
    let range = offset.slice(count).map_or(Ok(range), |offset| range.with_offset(offset))?;
    local_size.slice(count).map_or(Ok(range), |size| range.with_local_size(size))
}

/// The local size that a launch gets if it names none.
pub fn suggest_local_size(
    queue: Ref<Queue>,
    kernel: Ref<Kernel>,
    dimensions: cl_uint,
    offset: In<usize>,
    global_size: In<usize>,
    local_size: Out<usize>,
) -> Result<()> {
    let range = read_range(dimensions, offset, global_size, In::NULL)?;
    let has_items = global_size.slice(dimensions as usize).is_some_and(|it| !it.contains(&0));
    ensure!(has_items, InvalidGlobalSize, "the range has no work-items");
    ensure!(!local_size.is_null(), InvalidValue, "the local size has nowhere to go");
    // Whatever would refuse the launch refuses this too.
    launch(&queue, &kernel, &range)?;
    let chosen = range.local_size(queue.inner.device(), &kernel.inner)?;
    local_size.write_all(chosen.into_iter().take(dimensions as usize).map(|size| size as usize));
    Ok(())
}

pub fn task(queue: Ref<Queue>, kernel: Ref<Kernel>, order: Order) -> Result<()> {
    let range = NdRange::new(&[1])?.with_local_size(&[1])?;
    order.enqueue(&queue, CL_COMMAND_TASK, launch(&queue, &kernel, &range)?)
}

pub fn check_kernel(queue: &Queue, kernel: &Kernel) -> Result<()> {
    ensure!(
        queue.inner.context() == kernel.inner.context(),
        InvalidContext,
        "the kernel belongs to another context"
    );
    Ok(())
}

fn launch(queue: &Queue, kernel: &Kernel, range: &NdRange) -> Result<Command> {
    check_kernel(queue, kernel)?;
    let device = queue.inner.device();
    launch_with(device, kernel, kernel.arguments(device)?, range)
}

pub fn launch_with(
    device: &runtime::Device,
    kernel: &Kernel,
    (args, indirect): (Vec<Arg>, IndirectAccess),
    range: &NdRange,
) -> Result<Command> {
    // SAFETY: the specification leaves it to the application that its kernels are well behaved.
    Ok(unsafe { Command::launch(device, &kernel.inner, args, range)? }.reaching(indirect))
}

pub fn native(
    queue: Ref<Queue>,
    function: Option<unsafe extern "C" fn(*mut c_void)>,
    block: In<u8>,
    size: usize,
    count: cl_uint,
    objects: In<Handle>,
    places: In<Address>,
    order: Order,
) -> Result<()> {
    let Some(function) = function else { bail!(InvalidValue, "the function is null") };
    ensure!(
        queue.inner.device().uses_host_memory(),
        InvalidOperation,
        "the device runs no native kernels"
    );
    ensure!(block.is_null() == (size == 0), InvalidValue, "the arguments and their size disagree");
    let offset_of = |place: &Address| {
        let offset = place.0.wrapping_sub(block.address().0);
        let fits = offset.checked_add(size_of::<usize>()).is_some_and(|end| end <= size);
        ensure!(fits, InvalidValue, "a buffer's place lies outside the arguments");
        Ok(offset)
    };
    let offsets = places
        .list(count, "the list of places")?
        .iter()
        .map(offset_of)
        .collect::<Result<Vec<_>>>()?;
    let objects = objects.objects::<Memory>(count, "the list of buffers")?;
    let buffers = objects.iter().map(|memory| memory.buffer().cloned()).collect::<Result<_>>()?;

    // Aligned as `malloc` would, since the function takes the copy for a struct.
    let mut copy = vec![0_u128; size.div_ceil(size_of::<u128>())];
    bytemuck::cast_slice_mut(&mut copy)[..size]
        .copy_from_slice(block.slice(size).unwrap_or_default());
    let command = Command::call(buffers, move |addresses| {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut copy);
        for (&offset, &address) in offsets.iter().zip(addresses) {
            bytes[offset..][..size_of::<usize>()]
                .copy_from_slice(&(address as usize).to_ne_bytes());
        }
        let block = if size == 0 { std::ptr::null_mut() } else { bytes.as_mut_ptr().cast() };
        // SAFETY: the application gave the function for a copy of its arguments.
        unsafe { function(block) };
    });
    order.enqueue(&queue, CL_COMMAND_NATIVE_KERNEL, command)
}
