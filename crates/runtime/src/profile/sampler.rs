//! Finds where threads spend their time in kernels.
//!
//! Each thread has a timer that interrupts it with a signal. That needs none of the rights that `perf`
//! does. The timer runs only while the thread is in a kernel, so no call of the program's is interrupted.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_void;
use std::fs::{self, File};
use std::io;
use std::mem::zeroed;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapMut;

use crate::process::generation;

/// The extension of the file of samples, which is a hash table of addresses and their counts.
const SAMPLES: &str = "samples";
const SLOTS: usize = 1 << 18;
const MOST_PROBES: usize = 64;

/// Not a round number, which launches or ticks could keep in step with.
const PERIOD: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 397_000 };

type Table = [[AtomicU64; 2]; SLOTS];

/// Programs that use real-time signals count from either end.
fn signal() -> i32 {
    (libc::SIGRTMIN() + libc::SIGRTMAX()) / 2
}

pub struct Sampler(MmapMut);

impl Sampler {
    pub fn create(journal: &Path) -> io::Result<Sampler> {
        let path = journal.with_extension(SAMPLES);
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        file.set_len(size_of::<Table>() as u64)?;
        // SAFETY: the file is new and ours, and is only reached by atomics. A `sigaction` may be all
        // zeros, and the handler does only what one may.
        unsafe {
            let table = MmapMut::map_mut(&file)?;
            let mut action: libc::sigaction = zeroed();
            action.sa_sigaction = on_signal as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal(), &action, null_mut());
            Ok(Sampler(table))
        }
    }

    pub fn start(&'static self) -> Option<Sampling> {
        let start = |timer: &RefCell<Option<Timer>>| {
            let mut timer = timer.borrow_mut();
            // The child of a `fork` has no timers.
            if timer.as_ref().is_none_or(|timer| timer.generation != generation()) {
                *timer = Timer::new(self.0.as_ptr().cast());
            }
            let timer = timer.as_mut()?;
            timer.set(timer.left);
            Some(Sampling(()))
        };
        TIMER.try_with(start).ok()?
    }
}

/// Stops the thread's timer when it is dropped.
pub struct Sampling(());

impl Drop for Sampling {
    fn drop(&mut self) {
        TIMER.with_borrow_mut(|timer| {
            let Some(timer) = timer else { return };
            // The next launch takes up the rest of the period, so that short ones get their share.
            let left = timer.set(libc::timespec { tv_sec: 0, tv_nsec: 0 });
            timer.left = if left.tv_nsec > 0 { left } else { PERIOD };
        });
    }
}

thread_local!(static TIMER: RefCell<Option<Timer>> = const { RefCell::new(None) });

struct Timer {
    id: libc::timer_t,
    left: libc::timespec,
    generation: u32,
}

impl Timer {
    fn new(table: *const Table) -> Option<Timer> {
        let mut id = null_mut();
        // SAFETY: these structs may be all zeros, and each pointer is to one of them.
        let failure = unsafe {
            let mut signals = zeroed();
            libc::sigaddset(&mut signals, signal());
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, null_mut());
            let mut event: libc::sigevent = zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = manylane_linux::thread_id();
            event.sigev_signo = signal();
            event.sigev_value.sival_ptr = table.cast_mut().cast();
            libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut id)
        };
        (failure == 0).then(|| Timer { id, left: PERIOD, generation: generation() })
    }

    /// Sets the time to the next sample, or with 0 stops. Returns what that time was.
    fn set(&self, it_value: libc::timespec) -> libc::timespec {
        let new = libc::itimerspec { it_interval: PERIOD, it_value };
        let mut old = new;
        // SAFETY: the timer is this thread's, and both pointers are valid.
        unsafe { libc::timer_settime(self.id, 0, &new, &mut old) };
        old.it_value
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.generation == generation() {
            // SAFETY: this process made the timer.
            unsafe { libc::timer_delete(self.id) };
        }
    }
}

extern "C" fn on_signal(_: i32, info: &libc::siginfo_t, context: *mut c_void) {
    if info.si_code != libc::SI_TIMER {
        return;
    }
    // SAFETY: our timers pass the table, which is never unmapped, and Linux passes the context.
    let (table, context) = unsafe {
        (&*info.si_value().sival_ptr.cast::<Table>(), &*context.cast::<libc::ucontext_t>())
    };
    #[cfg(target_arch = "x86_64")]
    let address = context.uc_mcontext.gregs[libc::REG_RIP as usize] as u64;
    #[cfg(target_arch = "aarch64")]
    let address = context.uc_mcontext.pc;
    let first = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2());
    for probe in 0..MOST_PROBES {
        let [key, count] = &table[(first as usize + probe) % SLOTS];
        if key.compare_exchange(0, address, Relaxed, Relaxed).is_ok()
            || key.load(Relaxed) == address
        {
            count.fetch_add(1, Relaxed);
            return;
        }
    }
}

/// Each address at which the process of this journal was sampled, and how often.
pub fn read_samples(journal: &Path) -> io::Result<Vec<(u64, u64)>> {
    let bytes = fs::read(journal.with_extension(SAMPLES))?;
    let slots = bytes.as_chunks::<8>().0.as_chunks::<2>().0.iter();
    let slots = slots.map(|&[key, count]| (u64::from_ne_bytes(key), u64::from_ne_bytes(count)));
    Ok(slots.filter(|&(_, count)| count > 0).collect())
}
