//! Memory that the GPU reaches by its address.
//!
//! Vulkan's allocations are slow and few, so blocks are cut from large *chunks*. One buffer covers each
//! chunk, and gives it its address.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Mutex;

use ash::vk;
use manylane_target::VulkanFeatures;
use range_alloc::RangeAllocator;

use super::session::{Session, check};
use crate::device::{Allocation, Place};
use crate::sync::lock;
use crate::{Result, bail};

const ALIGN: u64 = 256;
const SMALLEST_CHUNK: u64 = 32 << 20;

/// Programs read a little past their buffers. At the end of a chunk that would lose the device.
const MARGIN: u64 = 4096;

/// The most that a chunk is larger than its one block.
pub const OVERHEAD: u64 = 2 * (MARGIN + ALIGN);

/// The bytes of the empty chunks that are kept, and the most of the device's memory that they may be.
const KEPT_BYTES: u64 = 1 << 30;
const KEPT_SHARE: u64 = 16;

/// Whose address of a block is wanted. The host's blocks are mapped, and the device's are too if its
/// memory is unified.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Device,
    Host,
}

#[derive(Default)]
pub struct Memory(Mutex<Vec<Chunk>>);

struct Chunk {
    memory: vk::DeviceMemory,
    buffer: vk::Buffer,
    size: u64,
    address: u64,
    mapped: Option<u64>,
    /// Of the device's addresses.
    ranges: RangeAllocator<u64>,
}

/// A byte of a chunk, as copies name it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Location {
    pub buffer: vk::Buffer,
    pub offset: u64,
    /// The host's address of it.
    pub mapped: Option<u64>,
}

pub struct Block {
    session: &'static Session,
    side: Side,
    /// The device's addresses.
    range: Range<u64>,
    pub location: Location,
}

impl Chunk {
    fn at(&self, offset: u64) -> Location {
        Location { buffer: self.buffer, offset, mapped: self.mapped.map(|start| start + offset) }
    }

    /// Null handles are left alone.
    fn destroy(self, session: &Session) {
        // SAFETY: it has no blocks, and those are kept until the commands that use them are done.
        unsafe {
            session.device.destroy_buffer(self.buffer, None);
            session.device.free_memory(self.memory, None);
        }
    }
}

impl Session {
    pub fn allocate(&'static self, size: usize, side: Side) -> Result<Block> {
        let size = (size as u64).max(1).next_multiple_of(ALIGN);
        let is_mapped =
            side == Side::Host || self.adapter.profile.has(VulkanFeatures::UNIFIED_MEMORY);
        let cut = |chunk: &mut Chunk| {
            let range = chunk.ranges.allocate_range(size).ok()?;
            let location = chunk.at(range.start - chunk.address);
            Some(Block { session: self, side, range, location })
        };
        let mut chunks = lock(&self.memory.0);
        let suits = |chunk: &&mut Chunk| chunk.mapped.is_some() == is_mapped;
        if let Some(block) = chunks.iter_mut().filter(suits).find_map(cut) {
            return Ok(block);
        }
        let least = size + OVERHEAD;
        let mut chunk = self.new_chunk(least.max(SMALLEST_CHUNK), is_mapped).or_else(|_| {
            chunks.extract_if(.., |it| it.ranges.is_empty()).for_each(|it| it.destroy(self));
            self.new_chunk(least, is_mapped)
        })?;
        let block = cut(&mut chunk).expect("the chunk is large enough");
        // Small blocks then leave large chunks free.
        let position = chunks.partition_point(|other| other.size <= chunk.size);
        chunks.insert(position, chunk);
        Ok(block)
    }

    /// `None` for the host's memory, unless it is a block of ours.
    pub fn locate(&self, place: Place) -> Option<Location> {
        lock(&self.memory.0).iter().find_map(|chunk| {
            let start = if let Place::Host(_) = place { chunk.mapped? } else { chunk.address };
            let offset = place.address().wrapping_sub(start);
            (offset < chunk.size).then(|| chunk.at(offset))
        })
    }

    fn new_chunk(&self, size: u64, is_mapped: bool) -> Result<Chunk> {
        let mut chunk = Chunk {
            memory: vk::DeviceMemory::null(),
            buffer: vk::Buffer::null(),
            size,
            address: 0,
            mapped: None,
            ranges: RangeAllocator::new(0..ALIGN),
        };
        if let Err(error) = self.fill_in(&mut chunk, is_mapped) {
            chunk.destroy(self);
            return Err(error);
        }
        let start = (chunk.address + MARGIN).next_multiple_of(ALIGN);
        chunk.ranges = RangeAllocator::new(start..chunk.address + size - MARGIN);
        Ok(chunk)
    }

    fn fill_in(&self, chunk: &mut Chunk, is_mapped: bool) -> Result<()> {
        use vk::BufferUsageFlags as Usage;
        let device = &self.device;
        let usage = Usage::STORAGE_BUFFER
            | Usage::SHADER_DEVICE_ADDRESS
            | Usage::TRANSFER_SRC
            | Usage::TRANSFER_DST;
        let info = vk::BufferCreateInfo::default().size(chunk.size).usage(usage);
        // SAFETY: each call is given what the ones before it have made, and memory that suits the buffer.
        unsafe {
            chunk.buffer = check("vkCreateBuffer", device.create_buffer(&info, None))?;
            let needs = device.get_buffer_memory_requirements(chunk.buffer);
            let mut flags = vk::MemoryAllocateFlagsInfo::default()
                .flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let info = vk::MemoryAllocateInfo::default()
                .allocation_size(needs.size)
                .memory_type_index(self.memory_type(needs, is_mapped)?)
                .push_next(&mut flags);
            chunk.memory = check("vkAllocateMemory", device.allocate_memory(&info, None))?;
            check("vkBindBufferMemory", device.bind_buffer_memory(chunk.buffer, chunk.memory, 0))?;
            let info = vk::BufferDeviceAddressInfo::default().buffer(chunk.buffer);
            chunk.address = device.get_buffer_device_address(&info);
            if is_mapped {
                let mapped = device.map_memory(chunk.memory, 0, vk::WHOLE_SIZE, Default::default());
                chunk.mapped = Some(check("vkMapMemory", mapped)? as u64);
            }
        }
        Ok(())
    }

    /// Vulkan lists the faster of two types first.
    fn memory_type(&self, needs: vk::MemoryRequirements, is_mapped: bool) -> Result<u32> {
        use vk::MemoryPropertyFlags as Is;
        let adapter = self.adapter;
        // SAFETY: the device is the instance's.
        let all =
            unsafe { adapter.instance.get_physical_device_memory_properties(adapter.physical) };
        let coherent = Is::HOST_VISIBLE | Is::HOST_COHERENT;
        let wishes =
            if is_mapped { [coherent | Is::HOST_CACHED, coherent] } else { [Is::DEVICE_LOCAL; 2] };
        let find = |wish| {
            (0..).zip(all.memory_types_as_slice()).find(|&(index, it)| {
                needs.memory_type_bits >> index & 1 == 1
                    && it.property_flags.contains(wish)
                    && all.memory_heaps[it.heap_index as usize].size >= needs.size
            })
        };
        match wishes.into_iter().find_map(find) {
            Some((index, _)) => Ok(index),
            None => bail!(AllocationFailure, "the GPU has no memory for {} bytes", needs.size),
        }
    }
}

impl Allocation for Block {
    fn address(&self) -> u64 {
        self.location.mapped.filter(|_| self.side == Side::Host).unwrap_or(self.range.start)
    }

    fn host_address(&self) -> Option<u64> {
        self.location.mapped
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // The child of a fork leaves the driver alone.
        let Ok(session) = self.session.adapter.session() else { return };
        let mut chunks = lock(&session.memory.0);
        let own = chunks.iter_mut().find(|chunk| chunk.buffer == self.location.buffer);
        own.expect("a block's chunk outlives it").ranges.free_range(self.range.clone());
        let mut room = KEPT_BYTES.min(session.adapter.info.global_memory / KEPT_SHARE);
        let is_spare = |chunk: &mut Chunk| {
            chunk.ranges.is_empty() && room.checked_sub(chunk.size).map(|it| room = it).is_none()
        };
        chunks.extract_if(.., is_spare).for_each(|chunk| chunk.destroy(session));
    }
}
