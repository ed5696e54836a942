//! Catching a kernel that strays. The driver installs no handler, but this process is our own.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Result, ensure};
use manylane_ir::abi::BLOCK_ALIGN;
use manylane_runtime::{Buffer, Region};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};

use manylane_api::Context;

const MESSAGE: &str = "error: the kernel touched memory outside its buffers. \
    Are they large enough for the global size? --check finds the line.\n";
/// The addresses on each side of a buffer that belong to nothing.
const MOAT: usize = 64 << 20;

extern "C" fn report(_signal: libc::c_int) {
    // SAFETY: a signal handler may call both, and the message is static.
    unsafe {
        libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        libc::_exit(1)
    }
}

/// From now on, a bad address ends the process with advice.
pub fn explain_faults() {
    // SAFETY: the handler has the C signature, and does only what a handler may.
    unsafe { libc::signal(libc::SIGSEGV, report as *const () as libc::sighandler_t) };
}

/// A buffer in pages of its own, so that a kernel that overruns it faults, and damages nothing.
/// The pages stay until the process ends.
pub struct Moated {
    pub buffer: Buffer,
    /// The buffer's pages, and where it starts in them: as late as its alignment allows.
    pages: NonNull<[u8]>,
    start: usize,
    /// Fills the rest of the pages. It differs between buffers, so that copying it shows.
    spare: u8,
}

impl Moated {
    /// Takes the place of `plain`, with its contents.
    pub fn copy_of(context: &Context, plain: &Buffer) -> Result<Moated> {
        static SPARE: AtomicU8 = AtomicU8::new(0xfb);
        let size = plain.size();
        let spare = SPARE.fetch_sub(1, Ordering::Relaxed);
        let length = size.next_multiple_of(rustix::param::page_size());
        let start = length - size.next_multiple_of(BLOCK_ALIGN as usize);
        // SAFETY: the mapping is new, and the slice is the part of it that is made accessible.
        let pages = unsafe {
            let anywhere = std::ptr::null_mut();
            let closed = ProtFlags::empty();
            let inner =
                mmap_anonymous(anywhere, length + 2 * MOAT, closed, MapFlags::PRIVATE)?.add(MOAT);
            mprotect(inner, length, MprotectFlags::READ | MprotectFlags::WRITE)?;
            std::slice::from_raw_parts_mut(inner.cast::<u8>(), length)
        };
        pages[..start].fill(spare);
        pages[start + size..].fill(spare);
        context.queue().read(Region::whole(plain), &mut pages[start..][..size])?;
        let pages = NonNull::from(pages);
        // SAFETY: the bytes are never unmapped, and only `check` looks at the pages again.
        let buffer = unsafe { Buffer::over(plain.context(), pages.cast().add(start), size)? };
        Ok(Moated { buffer, pages, start, spare })
    }

    /// Fails if a launch has written beside the buffer, short of a moat.
    pub fn check(&self, context: &Context) -> Result<()> {
        context.finish()?;
        // SAFETY: the pages are mapped, and no launch is under way.
        let (before, rest) = unsafe { self.pages.as_ref() }.split_at(self.start);
        let mut spare = before.iter().chain(&rest[self.buffer.size()..]);
        ensure!(spare.all(|&byte| byte == self.spare), MESSAGE);
        Ok(())
    }
}
