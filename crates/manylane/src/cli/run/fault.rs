//! A last word when a kernel strays. The driver installs no handler, but this process is our own.
#![allow(unsafe_code)]

const MESSAGE: &str = "error: the kernel touched memory outside its buffers. \
    Are they large enough for the global size? --check finds the line.\n";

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
