//! The floating-point mode that kernels and constant folding rely on.
#![allow(unsafe_code)]

use std::arch::asm;
use std::marker::PhantomData;

/// While this lives, the thread rounds to nearest, keeps denormals and traps on nothing. Dropping
/// it gives the thread its own mode and exception flags back.
pub struct StandardFloatMode {
    saved: usize,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl StandardFloatMode {
    pub fn enter() -> StandardFloatMode {
        let saved = read();
        if saved & !STATUS != STANDARD {
            write(STANDARD);
        }
        StandardFloatMode { saved, stays_on_its_thread: PhantomData }
    }

    /// Runs compiled code with denormals taken for zero, which is many times faster on them.
    pub fn flushing<T>(run: impl FnOnce() -> T) -> T {
        let _restores = StandardFloatMode::enter();
        write(STANDARD | FLUSH);
        run()
    }
}

impl Drop for StandardFloatMode {
    fn drop(&mut self) {
        // Writing stalls the processor, and reading does not.
        if read() != self.saved {
            write(self.saved);
        }
    }
}

/// The standard mode, and the bits of the register that only record exceptions.
const STANDARD: usize = if cfg!(target_arch = "x86_64") { 0x1f80 } else { 0 };
const STATUS: usize = if cfg!(target_arch = "x86_64") { 0x3f } else { 0 };
const FLUSH: usize = if cfg!(target_arch = "x86_64") { 0x8040 } else { 1 << 24 };

fn read() -> usize {
    let mut mode = 0;
    // SAFETY: this only copies a control register to `mode`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpcr", inout(reg) mode, options(nostack));
    }
    mode
}

fn write(mode: usize) {
    // SAFETY: the mode is the one that Rust assumes or that our caller came with, or it is set
    // around compiled code alone.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("msr fpcr, {}", in(reg) mode, options(nostack));
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn the_callers_mode_is_neither_used_nor_lost() {
        const FLUSH_AND_TRUNCATE: usize = 0xffc0;
        let _test_threads_own = StandardFloatMode::enter();
        write(FLUSH_AND_TRUNCATE);
        let inside = crate::on_compiler_thread(|| Ok(read()));
        assert_eq!(inside.map(|mode| mode & !STATUS), Ok(STANDARD));
        let guard = StandardFloatMode::enter();
        assert_eq!(read(), STANDARD);
        drop(guard);
        assert_eq!(read(), FLUSH_AND_TRUNCATE);
    }
}
