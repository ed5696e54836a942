//! Living in another program's process.
#![allow(unsafe_code)]

use std::io::Write;
use std::thread::{Builder, Thread};

use manylane_compiler::fork;
pub use manylane_compiler::fork::generation;
use manylane_linux::headroom;

use crate::{Error, ErrorKind, Result, ensure};

/// Our threads run kernels and the application's callbacks, as a main thread would.
const STACK_BYTES: usize = 16 << 20;

/// Starts a thread that nobody joins.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Thread> {
    ensure!(headroom::allows(STACK_BYTES as u64), OutOfHostMemory, "there is no room for a thread");
    let builder = Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
    match builder.spawn(fork::thread_body(work)) {
        Ok(handle) => Ok(handle.thread().clone()),
        Err(error) => {
            Err(Error::new(ErrorKind::OutOfResources, format!("cannot start a thread: {error}")))
        }
    }
}

/// Nanoseconds by the monotonic clock, which all profiling uses.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Writes to C's standard output, so that the text keeps its place among the application's.
pub(crate) fn print(text: &[u8]) {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: `text` is valid for its length, and C's streams lock themselves.
    unsafe {
        libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
        libc::fflush(stdout);
    }
}

/// Reports on standard error what no call can return. A closed stream is no reason to panic.
pub(crate) fn warn(error: &Error) {
    // `exit` fails the commands that are still to be compiled, and nobody is waiting for those.
    if !manylane_compiler::is_exiting() {
        let _fork = fork::delay();
        _ = writeln!(std::io::stderr(), "manylane: {error}");
    }
}

/// What the dynamic loader said of a library that it could not load.
pub fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}
