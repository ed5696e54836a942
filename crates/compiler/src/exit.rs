//! Keeps `exit` from destroying statics while a compiler thread uses them.
//!
//! `exit` calls its handlers from the latest to the earliest. Ours waits for the compiler, and comes
//! before the destructors that were registered when LLVM was loaded. LLVM makes further statics at
//! their first use. Their destructors would come before our handler, so they are never registered.
//! Those of another library cannot be held back, so see [`precede_late_destructors`].
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use crate::fork;
use crate::thread::is_compiler_thread;

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static COMPILING: RwLock<()> = RwLock::new(());

/// Whether `exit` has begun. From then on nothing is compiled.
pub fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}

/// Makes `exit` wait until the guard is dropped.
pub(crate) fn delay() -> RwLockReadGuard<'static, ()> {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Relaxed) {
        register_handler();
    }
    COMPILING.read().unwrap_or_else(PoisonError::into_inner)
}

/// For each thread that uses a library which registers destructors as it compiles, as NVIDIA's does.
///
/// `exit` destroys its thread's locals before it calls any handler. Ours is registered again then, and
/// so comes first. The end of a compiler thread does the same, in case another thread exits.
#[inline]
pub fn precede_late_destructors() {
    struct AtThreadEnd;
    impl Drop for AtThreadEnd {
        fn drop(&mut self) {
            let _fork = fork::delay();
            // Even if nothing is being compiled: that may start before the handlers are called.
            register_handler();
        }
    }
    thread_local!(static AT_THREAD_END: AtThreadEnd = const { AtThreadEnd });
    _ = AT_THREAD_END.try_with(|_| ());
}

fn register_handler() {
    extern "C" fn at_exit(_: *mut c_void) {
        IS_EXITING.store(true, Relaxed);
        if !is_compiler_thread() {
            drop(COMPILING.write());
        }
    }
    // SAFETY: the handler is sound on any thread, and the library is never unloaded.
    unsafe { register(at_exit as *mut c_void, null_mut(), null_mut()) };
}

// Hidden, so that it stands in for the C library's only in the file that LLVM is linked into.
std::arch::global_asm!(".hidden __cxa_atexit");

/// What C++ calls to register the destructor of a static.
#[unsafe(no_mangle)]
unsafe extern "C" fn __cxa_atexit(
    destructor: *mut c_void,
    object: *mut c_void,
    library: *mut c_void,
) -> c_int {
    // SAFETY: the caller means these for the C library's function.
    if is_compiler_thread() { 0 } else { unsafe { register(destructor, object, library) } }
}

/// The C library's own `__cxa_atexit`.
unsafe fn register(destructor: *mut c_void, object: *mut c_void, library: *mut c_void) -> c_int {
    type Register = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void) -> c_int;
    static ORIGINAL: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    // SAFETY: the C library defines the symbol, as a function of this type.
    unsafe {
        if ORIGINAL.load(Relaxed).is_null() {
            ORIGINAL.store(libc::dlsym(libc::RTLD_NEXT, c"__cxa_atexit".as_ptr()), Relaxed);
        }
        let original = std::mem::transmute::<*mut c_void, Register>(ORIGINAL.load(Relaxed));
        original(destructor, object, library)
    }
}
