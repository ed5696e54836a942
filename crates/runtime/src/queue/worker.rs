//! The thread that runs the commands for which nobody waits.
//!
//! It starts when first needed. While commands keep coming it looks in once every [`GRACE`], and
//! takes those that have lain since its last look, so enqueuing rarely has to wake it. When they
//! stop, it sleeps.

use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::scheduler::{Scheduler, State};
use crate::process;

/// How long a command is left for a thread that may come to wait for it.
pub const GRACE: Duration = Duration::from_millis(1);

/// The worker sleeps after so many looks at an idle queue.
const IDLE_LOOKS: u32 = 20;

#[derive(Default)]
pub struct Worker {
    thread: Option<Thread>,
    asleep: bool,
    /// There is to be no grace.
    urgent: bool,
}

impl Worker {
    pub(super) fn wake(&self) {
        self.thread.iter().for_each(Thread::unpark);
    }
}

/// Makes sure that the worker will look at the queue: at once if it is urgent, and else soon.
pub(super) fn summon(scheduler: &Arc<Scheduler>, worker: &mut Worker, urgent: bool) {
    if worker.asleep || urgent && !worker.urgent {
        worker.wake();
    }
    worker.asleep = false;
    worker.urgent |= urgent;
    if worker.thread.is_none() {
        let scheduler = scheduler.clone();
        // Without it, threads that wait still do the work, and the next command tries again.
        worker.thread = process::spawn("manylane-queue", move || serve(&scheduler)).ok();
    }
}

fn serve(scheduler: &Arc<Scheduler>) {
    let is_wanted = |state: &State| state.worker.urgent || state.is_over();
    let mut state = scheduler.state();
    let mut idle_looks = 0;
    while !state.is_over() {
        let seen = state.enqueued;
        let start = Instant::now();
        while !is_wanted(&state)
            && let Some(left) = GRACE.checked_sub(start.elapsed())
        {
            drop(state);
            thread::park_timeout(left);
            state = scheduler.state();
        }

        let urgent = std::mem::take(&mut state.worker.urgent);
        let is_due = |serial: u64| urgent || serial <= seen;
        let next = scheduler.next_ready(&state);
        let in_flight = state.first_in_flight();
        let is_idle = next.is_none() && in_flight.is_none() && state.enqueued == seen;
        idle_looks = if is_idle { idle_looks + 1 } else { 0 };
        if next.is_some_and(is_due) || in_flight.is_some_and(is_due) {
            drop(state);
            if next.is_some() {
                scheduler.run_ready(None);
            } else {
                scheduler.retire_some(urgent);
            }
            state = scheduler.state();
            state.worker.urgent |= urgent && state.first_in_flight().is_some();
        } else if idle_looks >= IDLE_LOOKS {
            state.worker.asleep = true;
            while state.worker.asleep && !state.is_over() {
                drop(state);
                thread::park();
                state = scheduler.state();
            }
            idle_looks = 0;
        }
    }
    state.worker = Worker::default();
}
