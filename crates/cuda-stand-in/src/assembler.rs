//! NVIDIA's assembler makes statics as it goes, and breaks if `exit` destroys them while it works.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

static IS_AT_WORK: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> i32;
}

/// `CUDA_STAND_IN_STARTED` names a file to make when work begins. The work then takes half a second.
pub fn run<T>(work: impl FnOnce() -> T) -> T {
    extern "C" fn destroy_statics() {
        assert!(!IS_AT_WORK.load(SeqCst), "the process exits while the assembler is at work");
    }
    atexit(destroy_statics);
    IS_AT_WORK.store(true, SeqCst);
    if let Some(path) = std::env::var_os("CUDA_STAND_IN_STARTED") {
        std::fs::write(path, "").expect("the test names a file that can be made");
        std::thread::sleep(Duration::from_millis(500));
    }
    let result = work();
    IS_AT_WORK.store(false, SeqCst);
    result
}
