//! Allocations in the host's memory.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};

use manylane_ir::abi::BLOCK_ALIGN;

use crate::device::Allocation;
use crate::{Result, ensure};

const HUGE_PAGE: usize = 2 << 20;

/// Below this, an allocation is too small to crowd a cache set.
const STAGGER_FROM: usize = 64 << 10;

/// Bytes from C's allocator, which recycles memory where `mmap` would fault it in anew.
pub struct HostBytes {
    block: usize,
    start: usize,
}

impl HostBytes {
    pub fn zeroed(size: usize) -> Result<HostBytes> {
        // SAFETY: `calloc` takes any size.
        HostBytes::new(size, |padded| unsafe { libc::calloc(padded, 1) })
    }

    /// For memory that programs allocate as often as they call `malloc`, and expect no more of.
    pub fn unset(size: usize) -> Result<HostBytes> {
        // SAFETY: `malloc` takes any size.
        HostBytes::new(size, |padded| unsafe { libc::malloc(padded) })
    }

    fn new(size: usize, allocate: fn(usize) -> *mut libc::c_void) -> Result<HostBytes> {
        let huge = size >= HUGE_PAGE;
        let align = if huge { HUGE_PAGE } else { BLOCK_ALIGN as usize };
        let stagger = if size >= STAGGER_FROM { next_stagger() } else { 0 };
        let used = (stagger + size).next_multiple_of(align);
        // No other object starts near the end, so that a pointer to the end is known to be ours.
        let padded = used + align + BLOCK_ALIGN as usize;
        let block = allocate(padded) as usize;
        let aligned = block.next_multiple_of(align);
        let bytes = HostBytes { block, start: aligned + stagger };
        ensure!(
            block != 0 && leaves_room(used),
            OutOfHostMemory,
            "the host has no room for {size} bytes"
        );
        if huge {
            manylane_linux::advise_huge_pages(aligned..aligned + used);
        }
        Ok(bytes)
    }
}

/// Whether the process can go on after allocating so many bytes. That takes system calls to find
/// out, so it is asked once for each megabyte.
fn leaves_room(bytes: usize) -> bool {
    static UNASKED: AtomicUsize = AtomicUsize::new(0);
    // The objects that describe a buffer take room too.
    let bytes = bytes + 1024;
    if UNASKED.fetch_add(bytes, Ordering::Relaxed) + bytes < 1 << 20 {
        return true;
    }
    let has_room = manylane_linux::headroom::allows(0);
    if has_room {
        UNASKED.store(0, Ordering::Relaxed);
    }
    has_room
}

/// Kernels walk several buffers in step. Were they aligned alike, their elements would share cache
/// sets, and loads would seem to depend on unrelated stores.
fn next_stagger() -> usize {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    COUNT.fetch_add(1, Ordering::Relaxed) % 8 * (4096 + 512)
}

impl Allocation for HostBytes {
    fn address(&self) -> u64 {
        self.start as u64
    }
}

impl Drop for HostBytes {
    fn drop(&mut self) {
        // SAFETY: the block came from C's allocator, and only this frees it.
        unsafe { libc::free(self.block as *mut _) };
    }
}

/// Memory that the application owns.
pub struct Borrowed(pub usize);

impl Allocation for Borrowed {
    fn address(&self) -> u64 {
        self.0 as u64
    }
}
