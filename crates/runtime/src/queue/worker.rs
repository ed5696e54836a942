//! The thread that runs the commands for which nobody waits.
//!
//! It starts when first needed. While commands keep coming it looks in once every [`GRACE`], and
//! takes those that have lain since its last look, so enqueuing rarely has to wake it. When they
//! stop, it sleeps.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::scheduler::{Scheduler, State};
use crate::sync::lock;
use crate::{Error, ErrorKind, process};

/// How long a command is left for a thread that may come to wait for it.
pub const GRACE: Duration = Duration::from_millis(1);

/// The worker runs kernels and the application's callbacks, as a main thread would.
const STACK_SIZE: usize = 16 << 20;

#[derive(Default)]
pub struct Worker {
    started: bool,
    asleep: bool,
    /// There is to be no grace.
    urgent: bool,
}

/// Makes sure that the worker will look at the queue: at once if it is urgent, and else soon.
pub(super) fn summon(scheduler: &Arc<Scheduler>, state: &mut State, urgent: bool) {
    let worker = &mut state.worker;
    if worker.asleep || urgent && !worker.urgent {
        scheduler.bell.notify_one();
    }
    worker.asleep = false;
    worker.urgent |= urgent;
    if !worker.started {
        let scheduler = scheduler.clone();
        let thread = std::thread::Builder::new().name("manylane-queue".into());
        match thread.stack_size(STACK_SIZE).spawn(move || serve(&scheduler)) {
            Ok(_) => worker.started = true,
            // Threads that wait still do the work, and the next command tries again.
            Err(error) => {
                let message = format!("cannot start a queue's thread: {error}");
                process::warn(&Error::new(ErrorKind::OutOfResources, message));
            }
        }
    }
}

fn serve(scheduler: &Arc<Scheduler>) {
    let mut state = lock(&scheduler.state);
    while !state.is_over() {
        let seen = state.enqueued;
        let calm = |state: &mut State| !state.worker.urgent && !state.is_over();
        let waited = scheduler.bell.wait_timeout_while(state, GRACE, calm);
        state = waited.unwrap_or_else(PoisonError::into_inner).0;

        let urgent = std::mem::take(&mut state.worker.urgent);
        let is_due = |serial: u64| urgent || serial <= seen;
        let (next, in_flight) = (scheduler.next_ready(&state), state.first_in_flight());
        if next.is_some_and(is_due) || in_flight.is_some_and(is_due) {
            drop(state);
            if next.is_some() {
                scheduler.run_ready(None);
            } else {
                scheduler.retire_some(urgent);
            }
            state = lock(&scheduler.state);
            state.worker.urgent |= urgent && state.first_in_flight().is_some();
        } else if next.is_none() && in_flight.is_none() && state.enqueued == seen {
            state.worker.asleep = true;
            let idle = |state: &mut State| state.worker.asleep && !state.is_over();
            state = scheduler.bell.wait_while(state, idle).unwrap_or_else(PoisonError::into_inner);
        }
    }
    state.worker = Worker::default();
}
