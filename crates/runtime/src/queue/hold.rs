//! Decides when an asynchronous stream's launches are held back, so that they form a window.
//!
//! A *burst* is the launches up to a wait, a flush or any other command. Holding one leaves the device
//! idle meanwhile, so it is done where bursts that began with the same kernel have been worth joining,
//! and ever more seldom to find that out.

use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::join::{self, WINDOW};

/// So many bursts pass before the first that is held, and at most so many between two.
const FIRST_PAUSE: u32 = 1;
const LONGEST_PAUSE: u32 = 4096;

/// The most kernels that are remembered.
const MOST_KERNELS: usize = 4096;

#[derive(Default)]
pub(super) struct Hold {
    held: Option<Burst>,
    /// So many more launches are of a burst that is not held.
    passing: usize,
    pauses: FxHashMap<usize, Pause>,
}

/// Launches that have been held.
pub(super) struct Burst {
    first_kernel: usize,
    since: Instant,
}

struct Pause {
    left: u32,
    length: u32,
}

impl Burst {
    pub fn seconds(&self) -> f64 {
        self.since.elapsed().as_secs_f64()
    }
}

impl Hold {
    pub fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    /// Whether to hold a launch of this kernel, which could run at once.
    pub fn begins_with(&mut self, kernel: usize) -> bool {
        if self.passing > 0 {
            self.passing -= 1;
            return false;
        }
        if self.pauses.len() == MOST_KERNELS {
            self.pauses.clear();
        }
        let pause = self.pauses.entry(kernel).or_insert(Pause { left: FIRST_PAUSE, length: 0 });
        if pause.left > 0 && !join::is_forced() {
            pause.left -= 1;
            self.passing = WINDOW - 1;
            return false;
        }
        self.held = Some(Burst { first_kernel: kernel, since: Instant::now() });
        true
    }

    /// Ends a burst that is not held.
    pub fn end_passing(&mut self) {
        self.passing = 0;
    }

    /// Ends the burst, and returns it if it was held.
    pub fn release(&mut self) -> Option<Burst> {
        self.passing = 0;
        self.held.take()
    }

    pub fn judge(&mut self, burst: &Burst, was_worth_it: bool) {
        if let Some(pause) = self.pauses.get_mut(&burst.first_kernel) {
            pause.length = if was_worth_it { 0 } else { (2 * pause.length + 1).min(LONGEST_PAUSE) };
            // One miss is forgiven, since the first window of a shape cannot be told from a stray one.
            pause.left = pause.length / 2;
        }
    }
}
