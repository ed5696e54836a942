//! The memory that the host and the simulator share.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use memmap2::MmapRaw;
use range_alloc::RangeAllocator;
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};

use super::failure;
use crate::device::Allocation;
use crate::sync::lock;
use crate::{Error, ErrorKind, Result, ensure, process};

/// Where the DSP sees it.
pub const SHARED_START: u32 = 0x8000_0000;
pub const SHARED_BYTES: u32 = 1 << 30;

/// An unaligned vector access touches the aligned vectors on both sides.
const PADDING: u32 = 128;

/// A file with no name, which goes when the last process closes it.
pub fn anonymous_file(contents: &[u8]) -> Result<File> {
    let mut file = File::from(memfd_create("manylane", MemfdFlags::CLOEXEC).map_err(failure)?);
    file.write_all(contents).map_err(failure)?;
    Ok(file)
}

pub struct Memory {
    pub file: File,
    view: MmapRaw,
    free: Mutex<RangeAllocator<u32>>,
    generation: u32,
}

impl Memory {
    pub fn new() -> Result<Memory> {
        let file = anonymous_file(&[])?;
        file.set_len(SHARED_BYTES.into()).map_err(failure)?;
        let view = MmapRaw::map_raw(&file).map_err(failure)?;
        let free =
            Mutex::new(RangeAllocator::new(SHARED_START + PADDING..SHARED_START + SHARED_BYTES));
        Ok(Memory { file, view, free, generation: process::generation() })
    }

    /// The child of a `fork` shares the memory, but not the record of what is free in it.
    pub fn check_owner(&self) -> Result<()> {
        let is_owner = self.generation == process::generation();
        ensure!(
            is_owner,
            DeviceNotAvailable,
            "the Hexagon simulator belongs to the parent process"
        );
        Ok(())
    }

    pub fn allocate(self: &Arc<Self>, size: usize, align: u32) -> Result<Block> {
        self.check_owner()?;
        let padded = (size.min(SHARED_BYTES as usize) as u32 + PADDING).next_multiple_of(align);
        let range = lock(&self.free).allocate_range_aligned(padded, align).map_err(|_| {
            Error::new(
                ErrorKind::AllocationFailure,
                format!("the DSP has no room for {size} bytes"),
            )
        })?;
        Ok(Block { memory: self.clone(), range })
    }

    pub fn dsp_address(&self, host: *const u8) -> Option<u64> {
        let offset = u32::try_from(host.addr().checked_sub(self.view.as_ptr().addr())?).ok()?;
        (offset < SHARED_BYTES).then(|| (SHARED_START + offset).into())
    }

    pub fn host_address(&self, address: u64) -> *mut u8 {
        self.view.as_mut_ptr().wrapping_add((address - u64::from(SHARED_START)) as usize)
    }
}

/// A stretch of shared memory. It starts as zeros.
pub struct Block {
    memory: Arc<Memory>,
    range: Range<u32>,
}

impl Block {
    pub fn range(&self) -> Range<u32> {
        self.range.clone()
    }
}

impl Allocation for Block {
    fn address(&self) -> u64 {
        self.range.start.into()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.memory.check_owner().is_ok() {
            let offset = self.range.start - SHARED_START;
            let release = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            _ = fallocate(&self.memory.file, release, offset.into(), self.range.len() as u64);
            lock(&self.memory.free).free_range(self.range());
        }
    }
}
