//! Keeps `exit` from destroying LLVM's statics while a compiler thread uses them.
//!
//! `exit` calls its handlers from the latest to the earliest. Ours waits for the compiler, and comes
//! before the destructors that were registered when LLVM was loaded. LLVM makes further statics at
//! their first use. Their destructors would come before our handler, so they are never registered.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use crate::thread::is_compiler_thread;

static IS_EXITING: AtomicBool = AtomicBool::new(false);
static COMPILING: RwLock<()> = RwLock::new(());

/// Whether `exit` has begun. From then on nothing is compiled.
pub fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}

/// Makes `exit` wait until the guard is dropped.
pub(crate) fn delay() -> RwLockReadGuard<'static, ()> {
    extern "C" fn at_exit() {
        IS_EXITING.store(true, Relaxed);
        if !is_compiler_thread() {
            drop(COMPILING.write());
        }
    }
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Relaxed) {
        // SAFETY: the handler is sound on any thread, and the library is never unloaded.
        unsafe { libc::atexit(at_exit) };
    }
    COMPILING.read().unwrap_or_else(PoisonError::into_inner)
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
    type Register = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void) -> c_int;
    static ORIGINAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if is_compiler_thread() {
        return 0;
    }
    // SAFETY: the C library defines the symbol, as a function of this type.
    unsafe {
        if ORIGINAL.load(Relaxed).is_null() {
            ORIGINAL.store(libc::dlsym(libc::RTLD_NEXT, c"__cxa_atexit".as_ptr()), Relaxed);
        }
        let original = std::mem::transmute::<*mut c_void, Register>(ORIGINAL.load(Relaxed));
        original(destructor, object, library)
    }
}
