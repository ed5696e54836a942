//! What compiled pipelines call: the pool's parallel loop, and an allocator.
//!
//! An object that is compiled ahead of time brings its own of both, since it has no Rust beside it.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::io::Write;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering};
use std::sync::{Mutex, OnceLock};

use manylane_pipeline::{printed_line, runtime};
use manylane_runtime::device::cpu;

/// A block starts with its size.
const HEADER: usize = 16;

/// The system maps blocks this large afresh each time, and faulting their pages in costs more than
/// computing their contents. So some are kept between calls.
const LARGE: usize = 64 << 10;
const MAX_KEPT_BYTES: usize = 256 << 20;

/// It is only ever tried, so that a fork while it is held costs the child no more than speed.
static KEPT: Mutex<Vec<Block>> = Mutex::new(Vec::new());

struct Block {
    start: *mut u8,
    layout: Layout,
}

// SAFETY: a block is plain memory with one owner.
unsafe impl Send for Block {}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block was allocated with this layout.
        unsafe { std::alloc::dealloc(self.start, self.layout) }
    }
}

pub fn resolve(name: &str) -> Option<usize> {
    let function = match name {
        runtime::ALLOCATE => allocate as *const (),
        runtime::FREE => free as *const (),
        runtime::PARALLEL_FOR => parallel_for as *const (),
        runtime::OFFLOAD => super::dsp::offload as *const (),
        runtime::ALLOCATE_SHARED => super::dsp::allocate as *const (),
        runtime::FREE_SHARED => super::dsp::free as *const (),
        runtime::PRINT => print as *const (),
        runtime::SERVE => super::server::serve as *const (),
        runtime::GPU => super::gpu::request as *const (),
        _ => return None,
    };
    Some(function.expose_provenance())
}

/// Gives back the blocks that were kept.
pub fn trim() {
    if let Ok(mut kept) = KEPT.try_lock() {
        kept.clear();
    }
}

fn take_kept(size: usize) -> Option<Block> {
    let mut kept = (size >= LARGE).then(|| KEPT.try_lock().ok())??;
    // The latest is the likeliest to be in the cache.
    let at = kept
        .iter()
        .rposition(|block| (size..size.saturating_mul(2)).contains(&block.layout.size()))?;
    Some(kept.remove(at))
}

extern "C" fn allocate(bytes: usize) -> *mut u8 {
    let fresh = |size| {
        let layout = Layout::from_size_align(size, HEADER).ok()?;
        // SAFETY: the size is not zero.
        let start = unsafe { std::alloc::alloc(layout) };
        (!start.is_null()).then(|| Block { start, layout })
    };
    let size = bytes.saturating_add(HEADER);
    let Some(block) = take_kept(size).or_else(|| fresh(size)) else { return std::ptr::null_mut() };
    let block = std::mem::ManuallyDrop::new(block);
    // SAFETY: the block is aligned, and larger than its header.
    unsafe {
        block.start.cast::<usize>().write(block.layout.size());
        block.start.add(HEADER)
    }
}

/// # Safety
/// `memory` must come from [`allocate`], and not be used again.
unsafe extern "C" fn free(memory: *mut u8) {
    // SAFETY: `allocate` put the size of a valid layout before the memory.
    let block = unsafe {
        let start = memory.sub(HEADER);
        Block {
            start,
            layout: Layout::from_size_align_unchecked(start.cast::<usize>().read(), HEADER),
        }
    };
    if (LARGE..=MAX_KEPT_BYTES).contains(&block.layout.size())
        && let Ok(mut kept) = KEPT.try_lock()
    {
        kept.push(block);
        while kept.iter().map(|block| block.layout.size()).sum::<usize>() > MAX_KEPT_BYTES {
            kept.remove(0);
        }
    }
}

/// # Safety
/// `task` must be fit to call with `closure` and each index below `count`, on any threads at once.
unsafe extern "C" fn parallel_for(
    task: unsafe extern "C" fn(*mut u8, i32) -> i32,
    closure: *mut u8,
    count: i32,
) -> i32 {
    let closure = AtomicPtr::new(closure);
    let failure = AtomicI32::new(0);
    cpu::parallel_for(count.max(0) as usize, &|index| {
        // SAFETY: the caller vouches for the task.
        let status = unsafe { task(closure.load(Ordering::Relaxed), index as i32) };
        if status != 0 {
            failure.store(status, Ordering::Relaxed);
        }
    });
    failure.into_inner()
}

static PRINTER: OnceLock<fn(&str)> = OnceLock::new();

/// Has each line of [`print`](super::print), a trace or a profile go to `printer`, on whichever thread computes it, and
/// not to standard error. Only the first call of this in a process counts.
pub fn set_printer(printer: fn(&str)) {
    PRINTER.get_or_init(|| printer);
}

/// # Safety
/// The format and the values must be as long as they are said to be.
unsafe extern "C" fn print(format: *const u8, length: u32, values: *const u64, count: u32) {
    // SAFETY: the caller's promise.
    let (format, values) = unsafe {
        use std::slice::from_raw_parts;
        (from_raw_parts(format, length as usize), from_raw_parts(values, count as usize))
    };
    show(&printed_line(&String::from_utf8_lossy(format), values));
}

pub fn show(text: &str) {
    match PRINTER.get() {
        Some(printer) => printer(text),
        None => _ = std::io::stderr().write_all(text.as_bytes()),
    }
}
