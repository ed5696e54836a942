//! The host's own arrays in the shared memory.
//!
//! A `fork` would leave them shared with the child, and each process would see the other's writes.
//! So they are copied as it begins, and in the child the copies take their place.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::{Arc, Mutex, Once};

use memmap2::MmapMut;
use rustix::mm::{MremapFlags, mremap_fixed};

use super::memory::{Block, Memory, SHARED_BYTES};
use crate::device::Allocation;
use crate::sync::{Locked, lock};
use crate::{Result, ensure};

/// Whole pages of the host's address space.
#[derive(Clone, Copy, PartialEq)]
struct Pages {
    start: usize,
    size: usize,
}

static ARRAYS: Mutex<Vec<Pages>> = Mutex::new(Vec::new());

struct Fork {
    arrays: Locked<'static, Vec<Pages>>,
    copies: Vec<Option<MmapMut>>,
}

thread_local!(static FORK: RefCell<Option<Fork>> = const { RefCell::new(None) });

pub struct HostArray {
    block: Block,
    pages: Pages,
}

impl HostArray {
    pub fn new(memory: &Arc<Memory>, size: usize) -> Result<HostArray> {
        static WATCH: Once = Once::new();
        WATCH.call_once(|| {
            // SAFETY: the handlers do not unwind, and the library is never unloaded.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        });
        let block = memory.allocate(size, rustix::param::page_size() as u32)?;
        let start = memory.host_address(block.address()).expose_provenance();
        let pages = Pages { start, size: block.range().len() };
        let mut arrays = lock(&ARRAYS);
        let taken = pages.size + arrays.iter().map(|other| other.size).sum::<usize>();
        // The rest is for calls, which have nowhere else to turn.
        ensure!(
            taken <= SHARED_BYTES as usize / 2,
            AllocationFailure,
            "the host's arrays already fill half of the DSP's memory"
        );
        arrays.push(pages);
        Ok(HostArray { block, pages })
    }
}

impl Allocation for HostArray {
    fn address(&self) -> u64 {
        self.block.address()
    }
}

impl Drop for HostArray {
    fn drop(&mut self) {
        lock(&ARRAYS).retain(|&pages| pages != self.pages);
    }
}

extern "C" fn before_fork() {
    manylane_compiler::fork::prepare();
    let arrays = lock(&ARRAYS);
    let copy = |&Pages { start, size }: &Pages| {
        let mut copy = MmapMut::map_anon(size).ok()?;
        // SAFETY: an array stays mapped while it is listed.
        unsafe { copy.as_mut_ptr().copy_from(std::ptr::with_exposed_provenance(start), size) };
        Some(copy)
    };
    FORK.set(Some(Fork { copies: arrays.iter().map(copy).collect(), arrays }));
}

extern "C" fn in_parent() {
    FORK.take();
}

extern "C" fn in_child() {
    let Some(Fork { mut arrays, copies }) = FORK.take() else { return };
    for (Pages { start, size }, copy) in arrays.drain(..).zip(copies) {
        // With no memory for a copy, the child could only corrupt its parent.
        let Some(mut copy) = copy.map(std::mem::ManuallyDrop::new) else { std::process::abort() };
        let from = copy.as_mut_ptr().cast();
        let to = std::ptr::with_exposed_provenance_mut(start);
        // SAFETY: the pages are the array's alone, they keep their contents, and no other thread runs.
        if unsafe { mremap_fixed(from, size, size, MremapFlags::MAYMOVE, to) }.is_err() {
            std::process::abort();
        }
    }
}
