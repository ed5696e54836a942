//! Finishing the commands that an asynchronous stream has taken, in order, as it does them.

use std::sync::{Arc, PoisonError};

use super::scheduler::{Scheduler, State};
use super::worker;
use crate::device::Fence;
use crate::event::Due;
use crate::join::Plan;
use crate::sync::contain;
use crate::{Command, Event, Stage, process};

/// The fences around a command on an asynchronous stream. Only a timed one has a start.
pub(super) struct FencePair {
    pub start: Option<Arc<dyn Fence>>,
    pub end: Arc<dyn Fence>,
    /// The command's part of the time between them, which commands that are joined divide.
    pub share: [f64; 2],
    /// Those whose code runs between them.
    pub plans: Vec<Arc<Plan>>,
}

/// A command that the stream has taken and may not have done.
pub(super) struct InFlight {
    pub serial: u64,
    pub command: Command,
    pub event: Event,
    pub fences: FencePair,
}

impl State {
    /// The serial number of the first command in flight.
    pub fn first_in_flight(&self) -> Option<u64> {
        self.in_flight.front().map(|flight| flight.serial)
    }

    /// The first command in flight counts as running once the one before it has finished.
    pub fn promote_first_flight(&self) -> Due {
        let first = self.in_flight.front().filter(|_| self.retiring.is_none());
        first.map(|flight| flight.event.advance(Stage::Running)).unwrap_or_default()
    }
}

impl Scheduler {
    /// Waits for `event` if it is in flight. Otherwise that is left to the worker.
    pub(super) fn retire_through(self: &Arc<Self>, event: &Event) {
        let mut state = self.state();
        // All that this search passes is about to be finished, so none is passed twice.
        match state.in_flight.iter().find(|flight| flight.event == *event) {
            Some(flight) => {
                let fence = flight.fences.end.clone();
                drop(state);
                self.retire(&fence);
            }
            None => worker::summon(self, &mut state.worker, true),
        }
    }

    /// Finishes the commands in flight that are done, after waiting for the first if told to.
    pub(super) fn retire_some(self: &Arc<Self>, wait: bool) {
        let first = self.state().in_flight.front().map(|flight| flight.fences.end.clone());
        if let Some(fence) = first.filter(|fence| wait || fence.is_reached()) {
            self.retire(&fence);
        }
    }

    /// Waits for `fence`, and finishes the commands in flight that are done.
    fn retire(self: &Arc<Self>, fence: &Arc<dyn Fence>) {
        let reached = contain(|| fence.wait());
        // The application's hooks run under this lock, so it must not delay `fork`. No child takes
        // it, since none has a command in flight.
        let retirement = self.retirement.lock().unwrap_or_else(PoisonError::into_inner);
        let mut due = Due::default();
        let mut state = self.state();
        let has_it = |flight: &InFlight| Arc::ptr_eq(&flight.fences.end, fence);
        let first = state.in_flight.iter().position(has_it);
        let awaited = first.map(|first| {
            first + state.in_flight.range(first + 1..).take_while(|&it| has_it(it)).count()
        });
        for position in 0.. {
            let covered = awaited.is_some_and(|awaited| position <= awaited);
            let done = |flight: &mut InFlight| covered || flight.fences.end.is_reached();
            let Some(InFlight {
                command,
                event,
                fences: FencePair { start, end, share, plans },
                ..
            }) = state.in_flight.pop_front_if(done)
            else {
                break;
            };
            state.retiring = Some(event.clone());
            drop(state);
            let outcome = contain(|| {
                if !(covered && reached.is_ok()) {
                    end.wait()?;
                }
                if let Some(start) = &start {
                    // The device's clock may be a little ahead, but the command has ended by now.
                    let times = [start.time()?, end.time()?];
                    let ahead = times[1].saturating_sub(process::now());
                    event.stamp_share(times.map(|time| time - ahead), share);
                }
                Ok(())
            });
            drop((command, start, end, plans));
            let more;
            (state, more) = self.conclude(&event, outcome);
            state.retiring = None;
            due.append(more);
            due.append(state.promote_first_flight());
        }
        self.hand_over(&mut state, false);
        drop((state, retirement));
        due.call();
    }
}
