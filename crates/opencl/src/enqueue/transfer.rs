//! Reading, writing, copying and filling buffers and images (§5.2.2, §5.2.3, §5.3.3 to §5.3.5).
#![allow(unsafe_code)]

use manylane_ir::ImageKind;
use runtime::{ChannelOrder, Command, Image, Region};

use super::{Order, check_context};
use crate::image::has_slices;
use crate::prelude::*;

pub type Triple = In<[usize; 3]>;

/// The application's memory, as a command's source or destination.
pub fn host_region(data: Address, extent: [usize; 3], pitches: [usize; 2]) -> Result<Region> {
    ensure!(!data.is_null(), InvalidValue, "the host pointer is null");
    // SAFETY: the specification has the application keep it valid until the command has finished.
    unsafe { Region::host(data.as_ptr(), extent, pitches) }
}

/// Consecutive bytes of a buffer. Asking for none is allowed, and yields no region.
fn span(queue: &Queue, memory: &Memory, offset: usize, size: usize) -> Result<Option<Region>> {
    let buffer = memory.buffer()?;
    check_context(queue, memory)?;
    if size == 0 && offset <= buffer.size() {
        return Ok(None);
    }
    Region::new(buffer, offset, size).map(Some)
}

/// Fills in pitches that are given as 0.
fn pitches(extent: [usize; 3], row: usize, slice: usize) -> [usize; 2] {
    let row = if row == 0 { extent[0] } else { row };
    [row, if slice == 0 { row.saturating_mul(extent[1]) } else { slice }]
}

/// The distance in bytes to a rectangle's origin.
fn offset_of(origin: Triple, [row, slice]: [usize; 2]) -> Result<usize> {
    let [x, y, z] = origin.require("the origin")?;
    Ok(x.saturating_add(y.saturating_mul(row)).saturating_add(z.saturating_mul(slice)))
}

fn buffer_rectangle(
    queue: &Queue,
    memory: &Memory,
    origin: Triple,
    extent: Triple,
    row: usize,
    slice: usize,
) -> Result<Region> {
    let buffer = memory.buffer()?;
    check_context(queue, memory)?;
    let extent = extent.require("the region")?;
    let pitches = pitches(extent, row, slice);
    let offset = offset_of(origin, pitches)?;
    Region::strided(buffer, offset, extent, pitches)
}

fn host_rectangle(
    data: Address,
    origin: Triple,
    extent: [usize; 3],
    row: usize,
    slice: usize,
) -> Result<Region> {
    let pitches = pitches(extent, row, slice);
    let offset = offset_of(origin, pitches)?;
    host_region(
        if data.is_null() { data } else { Address(data.0.saturating_add(offset)) },
        extent,
        pitches,
    )
}

/// A box of pixels. The API counts the layers of a 1D array as rows, and the runtime as slices.
pub fn pixels<'a>(
    queue: &Queue,
    memory: &'a Memory,
    origin: Triple,
    extent: Triple,
) -> Result<(&'a Image, Region)> {
    let image = memory.image()?;
    check_context(queue, memory)?;
    let mut origin = origin.require("the origin")?;
    let mut extent = extent.require("the region")?;
    if image.layout().kind == ImageKind::Image1dArray {
        origin.swap(1, 2);
        extent.swap(1, 2);
    }
    Ok((image, image.region(origin, extent)?))
}

fn host_pixels(
    image: &Image,
    data: Address,
    extent: [usize; 3],
    row: usize,
    slice: usize,
) -> Result<Region> {
    let slice = if has_slices(image.layout().kind) { slice } else { 0 };
    host_region(data, extent, pitches(extent, row, slice))
}

/// The bytes of a buffer that a box of pixels fills without gaps.
fn packed(queue: &Queue, memory: &Memory, offset: usize, extent: [usize; 3]) -> Result<Region> {
    let buffer = memory.buffer()?;
    check_context(queue, memory)?;
    Region::strided(buffer, offset, extent, Region::tight_pitches(extent))
}

pub fn read_buffer(
    queue: Ref<Queue>,
    memory: Ref<Memory>,
    blocking: cl_bool,
    offset: usize,
    size: usize,
    data: Address,
    order: Order,
) -> Result<()> {
    let command = match span(&queue, &memory, offset, size)? {
        Some(from) => Command::copy(from, host_region(data, [size, 1, 1], [size; 2])?)?,
        None => Command::nothing(),
    };
    memory.check_host_access(true, false)?;
    order.submit(&queue, CL_COMMAND_READ_BUFFER, blocking, command)
}

pub fn write_buffer(
    queue: Ref<Queue>,
    memory: Ref<Memory>,
    blocking: cl_bool,
    offset: usize,
    size: usize,
    data: Address,
    order: Order,
) -> Result<()> {
    let command = match span(&queue, &memory, offset, size)? {
        Some(to) => Command::copy(host_region(data, [size, 1, 1], [size; 2])?, to)?,
        None => Command::nothing(),
    };
    memory.check_host_access(false, true)?;
    order.submit(&queue, CL_COMMAND_WRITE_BUFFER, blocking, command)
}

pub fn copy_buffer(
    queue: Ref<Queue>,
    source: Ref<Memory>,
    target: Ref<Memory>,
    source_offset: usize,
    target_offset: usize,
    size: usize,
    order: Order,
) -> Result<()> {
    order.enqueue(
        &queue,
        CL_COMMAND_COPY_BUFFER,
        copy_buffer_command(&queue, source, target, source_offset, target_offset, size)?,
    )
}

pub fn copy_buffer_command(
    queue: &Queue,
    source: Ref<Memory>,
    target: Ref<Memory>,
    source_offset: usize,
    target_offset: usize,
    size: usize,
) -> Result<Command> {
    let from = span(queue, &source, source_offset, size)?;
    let to = span(queue, &target, target_offset, size)?;
    from.zip(to).map_or(Ok(Command::nothing()), |(from, to)| Command::copy(from, to))
}

/// Checks the pattern of a fill of `size` bytes that starts at `start`.
pub fn pattern(pattern: &In<u8>, pattern_size: usize, start: usize, size: usize) -> Result<&[u8]> {
    Command::check_pattern(pattern_size, size)?;
    ensure!(
        start.is_multiple_of(pattern_size),
        InvalidValue,
        "the start is not a multiple of the pattern's size"
    );
    pattern.filled(pattern_size as u32, "the pattern")
}

pub fn fill_buffer(
    queue: Ref<Queue>,
    memory: Ref<Memory>,
    value: In<u8>,
    value_size: usize,
    offset: usize,
    size: usize,
    order: Order,
) -> Result<()> {
    order.enqueue(
        &queue,
        CL_COMMAND_FILL_BUFFER,
        fill_buffer_command(&queue, memory, value, value_size, offset, size)?,
    )
}

pub fn fill_buffer_command(
    queue: &Queue,
    memory: Ref<Memory>,
    value: In<u8>,
    value_size: usize,
    offset: usize,
    size: usize,
) -> Result<Command> {
    let to = span(queue, &memory, offset, size)?;
    let pattern = pattern(&value, value_size, offset, size)?;
    to.map_or(Ok(Command::nothing()), |to| Command::fill(to, pattern))
}

pub fn read_rect(
    queue: Ref<Queue>,
    memory: Ref<Memory>,
    blocking: cl_bool,
    origin: Triple,
    host_origin: Triple,
    extent: Triple,
    row: usize,
    slice: usize,
    host_row: usize,
    host_slice: usize,
    data: Address,
    order: Order,
) -> Result<()> {
    let from = buffer_rectangle(&queue, &memory, origin, extent, row, slice)?;
    let to = host_rectangle(data, host_origin, from.extent(), host_row, host_slice)?;
    memory.check_host_access(true, false)?;
    order.submit(&queue, CL_COMMAND_READ_BUFFER_RECT, blocking, Command::copy(from, to)?)
}

pub fn write_rect(
    queue: Ref<Queue>,
    memory: Ref<Memory>,
    blocking: cl_bool,
    origin: Triple,
    host_origin: Triple,
    extent: Triple,
    row: usize,
    slice: usize,
    host_row: usize,
    host_slice: usize,
    data: Address,
    order: Order,
) -> Result<()> {
    let to = buffer_rectangle(&queue, &memory, origin, extent, row, slice)?;
    let from = host_rectangle(data, host_origin, to.extent(), host_row, host_slice)?;
    memory.check_host_access(false, true)?;
    order.submit(&queue, CL_COMMAND_WRITE_BUFFER_RECT, blocking, Command::copy(from, to)?)
}

pub fn copy_rect(
    queue: Ref<Queue>,
    source: Ref<Memory>,
    target: Ref<Memory>,
    source_origin: Triple,
    target_origin: Triple,
    extent: Triple,
    source_row: usize,
    source_slice: usize,
    target_row: usize,
    target_slice: usize,
    order: Order,
) -> Result<()> {
    order.enqueue(
        &queue,
        CL_COMMAND_COPY_BUFFER_RECT,
        copy_rect_command(
            &queue,
            source,
            target,
            source_origin,
            target_origin,
            extent,
            source_row,
            source_slice,
            target_row,
            target_slice,
        )?,
    )
}

pub fn copy_rect_command(
    queue: &Queue,
    source: Ref<Memory>,
    target: Ref<Memory>,
    source_origin: Triple,
    target_origin: Triple,
    extent: Triple,
    source_row: usize,
    source_slice: usize,
    target_row: usize,
    target_slice: usize,
) -> Result<Command> {
    let from = buffer_rectangle(queue, &source, source_origin, extent, source_row, source_slice)?;
    let to = buffer_rectangle(queue, &target, target_origin, extent, target_row, target_slice)?;
    let ours = pitches(from.extent(), source_row, source_slice);
    let theirs = pitches(to.extent(), target_row, target_slice);
    ensure!(
        source != target || ours[0] == theirs[0] || ours[1] == theirs[1],
        InvalidValue,
        "a copy within one buffer keeps the row pitch or the slice pitch"
    );
    Command::copy(from, to)
}

pub fn read_image(
    queue: Ref<Queue>,
    memory: Ref<Memory>,
    blocking: cl_bool,
    origin: Triple,
    extent: Triple,
    row: usize,
    slice: usize,
    data: Address,
    order: Order,
) -> Result<()> {
    let (image, from) = pixels(&queue, &memory, origin, extent)?;
    let to = host_pixels(image, data, from.extent(), row, slice)?;
    memory.check_host_access(true, false)?;
    order.submit(&queue, CL_COMMAND_READ_IMAGE, blocking, Command::copy(from, to)?)
}

pub fn write_image(
    queue: Ref<Queue>,
    memory: Ref<Memory>,
    blocking: cl_bool,
    origin: Triple,
    extent: Triple,
    row: usize,
    slice: usize,
    data: Address,
    order: Order,
) -> Result<()> {
    let (image, to) = pixels(&queue, &memory, origin, extent)?;
    let from = host_pixels(image, data, to.extent(), row, slice)?;
    memory.check_host_access(false, true)?;
    order.submit(&queue, CL_COMMAND_WRITE_IMAGE, blocking, Command::copy(from, to)?)
}

pub fn copy_image(
    queue: Ref<Queue>,
    source: Ref<Memory>,
    target: Ref<Memory>,
    source_origin: Triple,
    target_origin: Triple,
    extent: Triple,
    order: Order,
) -> Result<()> {
    order.enqueue(
        &queue,
        CL_COMMAND_COPY_IMAGE,
        copy_image_command(&queue, source, target, source_origin, target_origin, extent)?,
    )
}

pub fn copy_image_command(
    queue: &Queue,
    source: Ref<Memory>,
    target: Ref<Memory>,
    source_origin: Triple,
    target_origin: Triple,
    extent: Triple,
) -> Result<Command> {
    let same_format = source.image()?.layout().format == target.image()?.layout().format;
    ensure!(same_format, ImageFormatMismatch, "the images differ in format");
    let (_, from) = pixels(queue, &source, source_origin, extent)?;
    let (_, to) = pixels(queue, &target, target_origin, extent)?;
    // The layers of a 1D array go to the rows of another kind of image, and the reverse.
    let to = if to.extent() == from.extent() { to } else { to.transposed() };
    Command::copy(from, to)
}

pub fn fill_image(
    queue: Ref<Queue>,
    memory: Ref<Memory>,
    color: In<u8>,
    origin: Triple,
    extent: Triple,
    order: Order,
) -> Result<()> {
    order.enqueue(
        &queue,
        CL_COMMAND_FILL_IMAGE,
        fill_image_command(&queue, memory, color, origin, extent)?,
    )
}

pub fn fill_image_command(
    queue: &Queue,
    memory: Ref<Memory>,
    color: In<u8>,
    origin: Triple,
    extent: Triple,
) -> Result<Command> {
    let (image, to) = pixels(queue, &memory, origin, extent)?;
    let format = image.layout().format;
    let pixel = format.encode(match format.order {
        ChannelOrder::Depth => [color.cast().require("the depth")?; 4],
        _ => color.cast().require("the colour")?,
    });
    Command::fill(to, &pixel)
}

pub fn image_to_buffer(
    queue: Ref<Queue>,
    image: Ref<Memory>,
    buffer: Ref<Memory>,
    origin: Triple,
    extent: Triple,
    offset: usize,
    order: Order,
) -> Result<()> {
    order.enqueue(
        &queue,
        CL_COMMAND_COPY_IMAGE_TO_BUFFER,
        image_to_buffer_command(&queue, image, buffer, origin, extent, offset)?,
    )
}

pub fn image_to_buffer_command(
    queue: &Queue,
    image: Ref<Memory>,
    buffer: Ref<Memory>,
    origin: Triple,
    extent: Triple,
    offset: usize,
) -> Result<Command> {
    check_apart(&image, &buffer)?;
    let (_, from) = pixels(queue, &image, origin, extent)?;
    let to = packed(queue, &buffer, offset, from.extent())?;
    Command::copy(from, to)
}

pub fn buffer_to_image(
    queue: Ref<Queue>,
    buffer: Ref<Memory>,
    image: Ref<Memory>,
    offset: usize,
    origin: Triple,
    extent: Triple,
    order: Order,
) -> Result<()> {
    order.enqueue(
        &queue,
        CL_COMMAND_COPY_BUFFER_TO_IMAGE,
        buffer_to_image_command(&queue, buffer, image, offset, origin, extent)?,
    )
}

pub fn buffer_to_image_command(
    queue: &Queue,
    buffer: Ref<Memory>,
    image: Ref<Memory>,
    offset: usize,
    origin: Triple,
    extent: Triple,
) -> Result<Command> {
    check_apart(&image, &buffer)?;
    let (_, to) = pixels(queue, &image, origin, extent)?;
    let from = packed(queue, &buffer, offset, to.extent())?;
    Command::copy(from, to)
}

fn check_apart(image: &Memory, buffer: &Ref<Memory>) -> Result<()> {
    ensure!(
        image.origin.parent.as_ref() != Some(buffer),
        InvalidMemoryObject,
        "the image is made from the buffer"
    );
    Ok(())
}
