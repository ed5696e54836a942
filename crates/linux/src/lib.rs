//! What the compiler and the devices ask of Linux beyond POSIX: the files of `/proc` and `/sys`, and
//! advice on memory. A port to another system starts here.
#![allow(unsafe_code)]

pub mod headroom;
mod machine;

use std::ops::Range;

pub use self::machine::{Processor, cache_bytes, may_have_gpu, memory_bytes, processor};

/// Asks for huge pages at these addresses, which start at a page.
pub fn advise_huge_pages(addresses: Range<usize>) {
    // SAFETY: the advice changes no byte, wherever it points.
    unsafe { libc::madvise(addresses.start as *mut _, addresses.len(), libc::MADV_HUGEPAGE) };
}

/// Tells the GNU allocator to reserve no heap for each new thread.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the setting may change at any time, and only makes threads share a heap.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

pub fn is_mapped(address: u64) -> bool {
    let page = address as usize & !(rustix::param::page_size() - 1);
    // SAFETY: with this flag, Linux only looks the page up.
    unsafe { libc::msync(page as *mut _, 1, libc::MS_ASYNC) == 0 }
}

pub fn thread_id() -> i32 {
    // SAFETY: it only asks for a number.
    unsafe { libc::gettid() }
}
