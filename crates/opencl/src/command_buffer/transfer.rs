//! Recording copies and fills, which are checked as the enqueued ones are.

use runtime::Command;

use super::{Slot, Step};
use crate::enqueue::transfer::{self, Triple};
use crate::prelude::*;
use crate::svm;

fn record(slot: &Slot, command: Result<Command>) -> Result<()> {
    slot.record_fixed(Step::Transfer(command?))
}

pub fn copy_buffer(
    slot: Slot,
    source: Ref<Memory>,
    target: Ref<Memory>,
    source_offset: usize,
    target_offset: usize,
    size: usize,
) -> Result<()> {
    record(
        &slot,
        transfer::copy_buffer_command(
            slot.queue(),
            source,
            target,
            source_offset,
            target_offset,
            size,
        ),
    )
}

pub fn fill_buffer(
    slot: Slot,
    memory: Ref<Memory>,
    value: In<u8>,
    value_size: usize,
    offset: usize,
    size: usize,
) -> Result<()> {
    record(
        &slot,
        transfer::fill_buffer_command(slot.queue(), memory, value, value_size, offset, size),
    )
}

pub fn copy_rect(
    slot: Slot,
    source: Ref<Memory>,
    target: Ref<Memory>,
    source_origin: Triple,
    target_origin: Triple,
    extent: Triple,
    source_row: usize,
    source_slice: usize,
    target_row: usize,
    target_slice: usize,
) -> Result<()> {
    record(
        &slot,
        transfer::copy_rect_command(
            slot.queue(),
            source,
            target,
            source_origin,
            target_origin,
            extent,
            source_row,
            source_slice,
            target_row,
            target_slice,
        ),
    )
}

pub fn copy_image(
    slot: Slot,
    source: Ref<Memory>,
    target: Ref<Memory>,
    source_origin: Triple,
    target_origin: Triple,
    extent: Triple,
) -> Result<()> {
    record(
        &slot,
        transfer::copy_image_command(
            slot.queue(),
            source,
            target,
            source_origin,
            target_origin,
            extent,
        ),
    )
}

pub fn fill_image(
    slot: Slot,
    memory: Ref<Memory>,
    color: In<u8>,
    origin: Triple,
    extent: Triple,
) -> Result<()> {
    record(&slot, transfer::fill_image_command(slot.queue(), memory, color, origin, extent))
}

pub fn image_to_buffer(
    slot: Slot,
    image: Ref<Memory>,
    buffer: Ref<Memory>,
    origin: Triple,
    extent: Triple,
    offset: usize,
) -> Result<()> {
    record(
        &slot,
        transfer::image_to_buffer_command(slot.queue(), image, buffer, origin, extent, offset),
    )
}

pub fn buffer_to_image(
    slot: Slot,
    buffer: Ref<Memory>,
    image: Ref<Memory>,
    offset: usize,
    origin: Triple,
    extent: Triple,
) -> Result<()> {
    record(
        &slot,
        transfer::buffer_to_image_command(slot.queue(), buffer, image, offset, origin, extent),
    )
}

pub fn copy_shared(slot: Slot, to: Address, from: Address, size: usize) -> Result<()> {
    record(&slot, svm::copy_command(slot.queue(), to, from, size))
}

pub fn fill_shared(
    slot: Slot,
    to: Address,
    value: In<u8>,
    value_size: usize,
    size: usize,
) -> Result<()> {
    record(&slot, svm::fill_command(slot.queue(), to, value, value_size, size))
}
