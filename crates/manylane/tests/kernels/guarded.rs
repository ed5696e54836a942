//! Runs a kernel's machine code in a child process, on memory between unmapped pages. A stray
//! access or an endless loop is then a failure like any other, which can be reduced.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use manylane::runtime::device::cpu::Code;
use manylane_compiler::CpuEntry;
use manylane_ir::abi::{BLOCK_ALIGN, KernelEntry};
use manylane_ir::{ArgumentFacts, LaunchFacts};
use manylane_kernelgen::{Argument, Case, Outcome};

/// A multiple of any page's size.
const GUARD_BYTES: usize = 1 << 16;

const MOST_CPU_SECONDS: libc::rlim_t = 1;

/// Where a buffer lies between its two unmapped pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Start,
    /// As near the end as a buffer's usual alignment allows.
    Aligned,
    /// It is then only as aligned as its size is.
    End,
}

impl Placement {
    /// Takes from `facts` the alignment that buffers placed so do not have.
    pub fn weaken(self, facts: &mut LaunchFacts, arguments: &[Argument]) {
        for (facts, argument) in facts.arguments.iter_mut().zip(arguments) {
            let size = match *argument {
                Argument::Alias { argument, .. } => arguments[argument].bytes().len(),
                _ => argument.bytes().len(),
            };
            if let ArgumentFacts::Pointer(pointer) | ArgumentFacts::Image { data: pointer, .. } =
                facts
                && self == Placement::End
            {
                pointer.align_log2 = pointer.align_log2.min(size.trailing_zeros() as u8);
            }
        }
    }
}

/// Memory that a child shares. The rest of its pages hold a pattern, which shows a stray store.
struct Guarded {
    mapping: *mut u8,
    usable: usize,
    inside: Range<usize>,
}

impl Guarded {
    const PATTERN: u8 = 0xa7;

    fn new(size: usize, contents: &[u8], placement: Placement) -> Guarded {
        let usable = size.next_multiple_of(GUARD_BYTES);
        let start = match placement {
            Placement::Start => 0,
            Placement::Aligned => usable - size.next_multiple_of(BLOCK_ALIGN as usize),
            Placement::End => usable - size,
        };
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is new, and only its middle is opened.
        let mapping = unsafe {
            let all = usable + 2 * GUARD_BYTES;
            let mapping = libc::mmap(std::ptr::null_mut(), all, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            let access = libc::PROT_READ | libc::PROT_WRITE;
            // QEMU refuses an empty range.
            assert!(usable == 0 || libc::mprotect(mapping.add(GUARD_BYTES), usable, access) == 0);
            mapping.cast()
        };
        let mut guarded = Guarded { mapping, usable, inside: start..start + size };
        guarded.pages().fill(Guarded::PATTERN);
        guarded.pages()[start..][..contents.len()].copy_from_slice(contents);
        guarded
    }

    fn pages(&mut self) -> &mut [u8] {
        // SAFETY: these bytes are open, and no child runs while the parent looks at them.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.add(GUARD_BYTES), self.usable) }
    }

    fn pointer(&self) -> *mut u8 {
        self.mapping.wrapping_add(GUARD_BYTES + self.inside.start)
    }

    fn contents(&mut self) -> Result<Vec<u8>, &'static str> {
        let inside = self.inside.clone();
        let pages = self.pages();
        let margins = [&pages[..inside.start], &pages[inside.end..]];
        let is_intact =
            margins.iter().all(|margin| *margin == vec![Guarded::PATTERN; margin.len()]);
        is_intact.then(|| pages[inside].into()).ok_or("a store went out of bounds")
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: `new` mapped this, and nothing borrows it.
        unsafe { libc::munmap(self.mapping.cast(), self.usable + 2 * GUARD_BYTES) };
    }
}

/// Calls `work`, which must take no lock, in a child process.
fn in_child(work: impl FnOnce()) -> io::Result<()> {
    let mut status = 0;
    // SAFETY: the child uses nothing that another thread could have held, and never returns.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            let limit = libc::rlimit { rlim_cur: MOST_CPU_SECONDS, rlim_max: MOST_CPU_SECONDS + 1 };
            libc::setrlimit(libc::RLIMIT_CPU, &limit);
            work();
            libc::_exit(0);
        }
        if child < 0 || libc::waitpid(child, &mut status, 0) < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    match ExitStatus::from_raw(status) {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(format!("the kernel ended with {status}"))),
    }
}

pub fn execute(case: &Case, compiled: &CpuEntry) -> Outcome {
    execute_placed(case, compiled, Placement::Aligned)
}

pub fn execute_placed(case: &Case, compiled: &CpuEntry, placement: Placement) -> Outcome {
    let objects = Vec::from_iter(compiled.earlier_objects.iter().chain([&compiled.output]));
    let code = Code::load_all(&objects, &|_| None)?;
    let address = code.symbol(&compiled.symbol).ok_or("there is no entry")?;
    // SAFETY: the compiler gives the symbol this signature.
    let function: KernelEntry = unsafe { std::mem::transmute(address) };

    let contents = case.arguments.iter().map(Argument::bytes);
    let mut buffers: Vec<_> =
        contents.map(|bytes| Guarded::new(bytes.len(), bytes, placement)).collect();
    let addresses = case.arguments.iter().enumerate().map(|(index, argument)| match *argument {
        Argument::Alias { argument, offset } => buffers[argument].pointer() as u64 + offset,
        _ => buffers[index].pointer() as u64,
    });
    let entry = case.entry(compiled.granule, compiled.scratch_bytes);
    let (block, launch) = entry.prepare(&case.range, &case.arguments, &Vec::from_iter(addresses));
    let block = Guarded::new(block.len(), &block, Placement::Aligned);
    let mut scratch = Guarded::new(launch.scratch_size as usize, &[], Placement::Aligned);
    let tiles = entry.tiles(&case.range);
    in_child(|| {
        for tile in &tiles {
            // SAFETY: the memory is as `KernelEntry` asks. Wrong code harms only the child.
            unsafe { function(block.pointer(), &launch, tile, scratch.pointer()) };
        }
    })?;
    scratch.contents()?;
    buffers.iter_mut().map(|buffer| Ok(Argument::Buffer(buffer.contents()?))).collect()
}
