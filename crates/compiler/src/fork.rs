//! Keeps `fork` from copying a lock that is held, or a change that is half made.
//!
//! A thread takes a [`Delay`] before it takes a lock or compiles. `fork` shuts out new delays and
//! waits for the others to end, so the child finds every object whole and unlocked.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread::sleep;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_micros(50);

/// Counts threads that delay `fork`. There are several, so that threads seldom share a cache line.
#[repr(align(128))]
struct Counter(AtomicU32);

static COUNTERS: [Counter; 32] = [const { Counter(AtomicU32::new(0)) }; 32];
static IS_SHUT: AtomicBool = AtomicBool::new(false);
static GENERATION: AtomicU32 = AtomicU32::new(0);

struct ThisThread {
    delays: Cell<u32>,
    counter: Cell<Option<&'static AtomicU32>>,
    is_forking: Cell<bool>,
}

thread_local! {
    static THIS: ThisThread = const {
        ThisThread { delays: Cell::new(0), counter: Cell::new(None), is_forking: Cell::new(false) }
    };
}

/// While this lives, no other thread forks. Its thread must not wait for the application.
pub struct Delay(*const ThisThread);

/// Waits for a `fork` that is under way, and delays the next. Calls may nest.
#[inline]
pub fn delay() -> Delay {
    THIS.with(|this| {
        if this.delays.replace(this.delays.get() + 1) == 0 {
            let counter = this.counter();
            counter.fetch_add(1, SeqCst);
            while IS_SHUT.load(SeqCst) {
                counter.fetch_sub(1, Release);
                while IS_SHUT.load(Relaxed) {
                    sleep(POLL);
                }
                counter.fetch_add(1, SeqCst);
            }
        }
        Delay(this)
    })
}

impl Drop for Delay {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: a `Delay` cannot leave its thread, whose record has no destructor and so lasts as
        // long as the thread. Looking the record up again would be a call into the loader.
        unsafe { &*self.0 }.end_delay();
    }
}

/// Says that whenever this thread takes a lock or forks, another that waits for it holds a [`Delay`].
pub fn share_delay() {
    THIS.with(|this| this.delays.set(this.delays.get() + 1));
}

/// Makes the body of a thread that nobody joins. Rust's library holds a lock of its own just before
/// such a body runs and just after, so `fork` is delayed at both ends.
pub fn thread_body(work: impl FnOnce() + Send) -> impl FnOnce() + Send {
    struct Starting(&'static AtomicU32);
    impl Drop for Starting {
        fn drop(&mut self) {
            self.0.fetch_sub(1, Release);
        }
    }
    thread_local!(static ENDING: Cell<Option<Delay>> = const { Cell::new(None) });
    let _fork = delay();
    let starting = Starting(THIS.with(ThisThread::counter));
    starting.0.fetch_add(1, SeqCst);
    move || {
        drop(starting);
        work();
        ENDING.set(Some(delay()));
    }
}

/// A number that changes in the child of each `fork`. Threads that were started under another
/// number do not exist in this process.
#[inline]
pub fn generation() -> u32 {
    watch();
    GENERATION.load(Relaxed)
}

impl ThisThread {
    #[inline]
    fn counter(&self) -> &'static AtomicU32 {
        static THREADS: AtomicU32 = AtomicU32::new(0);
        self.counter.get().unwrap_or_else(|| {
            watch();
            let counter = &COUNTERS[THREADS.fetch_add(1, Relaxed) as usize % COUNTERS.len()].0;
            self.counter.set(Some(counter));
            counter
        })
    }

    #[inline]
    fn end_delay(&self) {
        if self.delays.replace(self.delays.get() - 1) == 1 {
            self.counter().fetch_sub(1, Release);
        }
    }
}

#[inline]
fn watch() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.load(Relaxed) && !IS_WATCHING.swap(true, Relaxed) {
        // SAFETY: the handlers are sound on any thread, and the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    }
}

/// Runs before each `fork`. Another such handler calls it before it takes a lock.
pub extern "C" fn prepare() {
    THIS.with(|this| {
        // Then the fork is our own, of a child that only starts another program.
        if this.delays.get() > 0 {
            return;
        }
        // A thread that delays us may be waiting for one that we have shut out, so we let those in
        // from time to time.
        let mut patience = Duration::from_millis(20);
        while !try_to_shut(patience) {
            sleep(patience / 4);
            patience *= 2;
        }
        this.counter().fetch_add(1, SeqCst);
        this.delays.set(1);
        this.is_forking.set(true);
    });
}

fn try_to_shut(patience: Duration) -> bool {
    while IS_SHUT.swap(true, SeqCst) {
        sleep(POLL);
    }
    let start = Instant::now();
    while COUNTERS.iter().any(|counter| counter.0.load(SeqCst) > 0) {
        if start.elapsed() > patience {
            IS_SHUT.store(false, SeqCst);
            return false;
        }
        sleep(POLL);
    }
    true
}

extern "C" fn in_parent() {
    THIS.with(|this| {
        if this.is_forking.take() {
            IS_SHUT.store(false, SeqCst);
            this.end_delay();
        }
    });
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    IS_SHUT.store(false, Relaxed);
    // A thread that was being shut out may have been counted.
    COUNTERS.iter().for_each(|counter| counter.0.store(0, Relaxed));
    THIS.with(|this| this.counter().store(this.delays.get().min(1), Relaxed));
    in_parent();
}
