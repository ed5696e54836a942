//! Tells gdb and `perf` of code that has been loaded.
#![allow(unsafe_code)]

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt;
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex};

use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::image::Image;
use crate::sync::lock;

/// gdb's `jit_code_entry`.
#[repr(C)]
struct Entry {
    next: *mut Entry,
    previous: *mut Entry,
    image: *const u8,
    size: u64,
}

/// gdb's `jit_descriptor`.
#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    relevant: *mut Entry,
    first: *mut Entry,
}

const REGISTER: u32 = 1;
const UNREGISTER: u32 = 2;

#[unsafe(export_name = "__jit_debug_descriptor")]
static mut DESCRIPTOR: Descriptor =
    Descriptor { version: 1, action: 0, relevant: null_mut(), first: null_mut() };

/// Guards [`DESCRIPTOR`] and its entries.
static LIST: Mutex<()> = Mutex::new(());

/// A debugger keeps a breakpoint here, and then reads the descriptor.
#[unsafe(export_name = "__jit_debug_register_code")]
#[inline(never)]
extern "C" fn tell_debugger() {
    std::hint::black_box(&raw const DESCRIPTOR);
}

/// An image that debuggers know of for as long as this lives.
pub struct Registered {
    pub image: Image,
    entry: *mut Entry,
}

// SAFETY: the entry is only reached under the lock.
unsafe impl Send for Registered {}
// SAFETY: the same.
unsafe impl Sync for Registered {}

impl Registered {
    pub fn new(image: Image) -> Registered {
        let _alone = lock(&LIST);
        let (start, size) = (image.bytes.as_ptr(), image.bytes.len() as u64);
        // SAFETY: we hold the lock, and each entry of the list lives until it has been taken out.
        unsafe {
            let next = DESCRIPTOR.first;
            let entry = Entry { next, previous: null_mut(), image: start, size };
            let entry = Box::into_raw(Box::new(entry));
            if let Some(next) = next.as_mut() {
                next.previous = entry;
            }
            DESCRIPTOR = Descriptor { version: 1, action: REGISTER, relevant: entry, first: entry };
            tell_debugger();
            Registered { image, entry }
        }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        let _alone = lock(&LIST);
        // SAFETY: as in `new`, which made this entry of a box.
        unsafe {
            let Entry { next, previous, .. } = *self.entry;
            if let Some(next) = next.as_mut() {
                next.previous = previous;
            }
            match previous.as_mut() {
                Some(previous) => previous.next = next,
                None => DESCRIPTOR.first = next,
            }
            DESCRIPTOR.action = UNREGISTER;
            DESCRIPTOR.relevant = self.entry;
            tell_debugger();
            drop(Box::from_raw(self.entry));
        }
    }
}

/// Whether `perf` started this process (it sets `PERF_BUILDID_DIR`), or `MANYLANE_PERF` is set.
pub fn is_perf_watching() -> bool {
    static IS_WATCHING: LazyLock<bool> = LazyLock::new(|| {
        ["PERF_BUILDID_DIR", "MANYLANE_PERF"].into_iter().any(|it| std::env::var_os(it).is_some())
    });
    *IS_WATCHING
}

/// Names functions, each with its address and size, in the file where `perf` looks for them.
pub fn name_for_perf(functions: &[(usize, u64, &str)]) {
    let mut lines = String::new();
    for (address, size, name) in functions {
        _ = writeln!(lines, "{address:x} {size:x} {}", name.escape_debug());
    }
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path);
    _ = file.and_then(|mut file| file.write_all(lines.as_bytes()));
}

/// Saves an image and runs its code from that file, so that `perf` takes it for any other library.
///
/// # Safety
/// The caller has mapped the image's addresses, and nothing runs there yet.
pub unsafe fn map_for_perf(image: &Image) -> io::Result<()> {
    let prefix = format!("perf-{}-", std::process::id());
    let mut file = tempfile::Builder::new().prefix(&prefix).suffix(".elf").tempfile()?;
    file.write_all(&image.bytes)?;
    let (start, size) = (image.addresses.start as *mut _, image.bytes.len() - image.offset);
    let (access, offset) = (ProtFlags::READ | ProtFlags::EXEC, image.offset as u64);
    // SAFETY: the file has the same bytes as the pages that it replaces. A folder that forbids
    // execution is refused before those are touched.
    unsafe { mmap(start, size, access, MapFlags::PRIVATE | MapFlags::FIXED, &file, offset)? };
    file.keep()?;
    Ok(())
}
