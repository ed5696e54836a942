//! The order in which a queue's commands run, and the running of them.
//!
//! Commands pass through the *line* to the stream, one at a time. In an in-order queue they join
//! the line at once, and its front may have to wait. In an out-of-order queue they are *parked*
//! until they can run. On an asynchronous stream they are then *in flight* until their fence.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use smallvec::SmallVec;

use super::QueueOptions;
use super::worker::{self, Worker};
use crate::device::{Fence, Stream};
use crate::event::Due;
use crate::memory::Site;
use crate::sync::{contain, lock};
use crate::{
    Command, Context, Device, Error, ErrorKind, Event, Result, Stage, bail, ensure, process,
};

/// With a line this long, whoever adds to it helps to shorten it, so that memory stays bounded.
const LONG_LINE: usize = 1024;

pub(super) struct Request<'a> {
    pub command: Command,
    pub after: &'a [Event],
    pub scope: Scope,
    /// The caller is about to wait for it.
    pub awaited: bool,
}

/// How a command stands to the others of an out-of-order queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Alone,
    /// Follows all earlier ones, unless it names what it follows.
    Marker,
    /// A marker that all later ones follow.
    Barrier,
}

struct Entry {
    /// Counts the commands of the queue.
    serial: u64,
    command: Command,
    event: Event,
    /// The events that had not completed when the command was enqueued.
    after: SmallVec<[Event; 2]>,
    /// See [`Request::awaited`].
    awaited: bool,
}

struct InFlight {
    serial: u64,
    command: Command,
    event: Event,
    start: Option<Box<dyn Fence>>,
    end: Arc<dyn Fence>,
}

#[derive(Default)]
pub(super) struct State {
    line: VecDeque<Entry>,
    parked: BTreeMap<u64, Entry>,
    /// The command that some thread is giving to the stream.
    running: Option<Event>,
    in_flight: VecDeque<InFlight>,
    /// The command that has left `in_flight` and is about to finish.
    retiring: Option<Event>,
    /// The latest barrier of an out-of-order queue.
    barrier: Option<Event>,
    failure: Option<Error>,
    pub enqueued: u64,
    closed: bool,
    pub worker: Worker,
}

impl State {
    /// Whether the queue is closed, and all its commands have finished.
    pub fn is_over(&self) -> bool {
        self.closed
            && self.line.is_empty()
            && self.parked.is_empty()
            && self.taken().next().is_none()
    }

    /// The serial number of the first command in flight.
    pub fn first_in_flight(&self) -> Option<u64> {
        self.in_flight.front().map(|flight| flight.serial)
    }

    /// The first command in flight counts as running once the one before it has finished.
    fn promote_first_flight(&self) -> Due {
        let first = self.in_flight.front().filter(|_| self.retiring.is_none());
        first.map(|flight| flight.event.advance(Stage::Running)).unwrap_or_default()
    }

    /// The commands that have left the line and not finished, the latest first.
    fn taken(&self) -> impl Iterator<Item = &Event> {
        let in_flight = self.in_flight.iter().rev().map(|flight| &flight.event);
        self.running.iter().chain(in_flight).chain(&self.retiring)
    }

    /// Forgets the threads that the child of a `fork` lacks, and fails what they had taken on.
    pub fn after_fork(&mut self) {
        let message = "the process forked while the command ran";
        self.taken()
            .for_each(|event| event.abandon(Error::new(ErrorKind::OutOfResources, message)));
        // The parent's device holds these, so the child must not hand them back.
        std::mem::forget(std::mem::take(&mut self.in_flight));
        // The threads that wait for these are gone, and their stacks will be used again.
        let waiting = self.line.iter_mut().chain(self.parked.values_mut());
        for entry in waiting.filter(|entry| entry.awaited) {
            std::mem::forget(std::mem::replace(&mut entry.command, Command::nothing()));
        }
        (self.running, self.retiring, self.worker) = Default::default();
    }
}

pub struct Scheduler {
    pub(super) state: Mutex<State>,
    /// Wakes the worker.
    pub(super) bell: Condvar,
    /// Held while commands in flight are finished, so that they finish in order.
    retirement: Mutex<()>,
    stream: Box<dyn Stream>,
    pub(super) options: QueueOptions,
    pub(super) device: Device,
    pub(super) context: Context,
}

impl Scheduler {
    pub(super) fn new(
        context: &Context,
        device: &Device,
        options: QueueOptions,
    ) -> Result<Arc<Scheduler>> {
        Ok(Arc::new(Scheduler {
            state: Mutex::default(),
            bell: Condvar::new(),
            retirement: Mutex::default(),
            stream: device.driver().stream()?,
            options,
            device: device.clone(),
            context: context.clone(),
        }))
    }

    pub(super) fn add(self: &Arc<Self>, request: Request) -> Result<Event> {
        let Request { command, after: named, scope, awaited } = request;
        command.check_belongs(&self.context, &self.device)?;
        named.iter().try_for_each(|event| self.context.check_same(event.context()))?;
        let is_open = |event: &&Event| !event.is_finished() || event.error().is_some();
        let mut after: SmallVec<_> = named.iter().filter(is_open).cloned().collect();
        let queue = Some(Arc::downgrade(self));
        let event = Event::new(&self.context, queue, Stage::Queued, self.options.profiling);
        let eager = awaited || command.is_quick(&self.device, self.stream.fences().is_some());

        let mut state = lock(&self.state);
        if self.options.out_of_order {
            state.barrier.take_if(|barrier| barrier.is_finished());
            after.extend(state.barrier.clone());
            if scope != Scope::Alone && named.is_empty() {
                // The stream keeps the order of the line, so only parked commands could be passed.
                after.extend(state.parked.values().map(|entry| entry.event.clone()));
            }
            if scope == Scope::Barrier {
                state.barrier = Some(event.clone());
            }
        }
        state.enqueued += 1;
        let entry = Entry { serial: state.enqueued, command, event: event.clone(), after, awaited };
        let (serial, obstacle) = (entry.serial, self.obstacle(&entry).cloned());
        if eager && obstacle.is_none() && state.line.is_empty() && state.running.is_none() {
            self.step_aside(self.run(state, entry));
            return Ok(event);
        }

        if self.options.out_of_order && obstacle.is_some() {
            state.parked.insert(serial, entry);
        } else {
            state.line.push_back(entry);
        }
        let crowded = state.line.len() > LONG_LINE && self.front_is_ready(&state);
        self.hand_over(&mut state, false);
        drop(state);
        if let Some(obstacle) = obstacle {
            self.review_after(&obstacle, serial);
        }
        if crowded && !self.run_ready(Some(&event)) {
            std::thread::sleep(worker::GRACE);
        }
        Ok(event)
    }

    /// An event that keeps `entry` from running, other than by its place in the line.
    fn obstacle<'a>(&self, entry: &'a Entry) -> Option<&'a Event> {
        let is_ahead = |event: &Event| {
            event.is_of(self) && (!self.options.out_of_order || event.stage() > Stage::Queued)
        };
        entry.after.iter().rev().find(|event| !event.is_finished() && !is_ahead(event))
    }

    fn front_is_ready(&self, state: &State) -> bool {
        state.line.front().is_some_and(|entry| self.obstacle(entry).is_none())
    }

    /// The serial number of the command that could be run now.
    pub(super) fn next_ready(&self, state: &State) -> Option<u64> {
        (state.running.is_none() && self.front_is_ready(state)).then(|| state.line[0].serial)
    }

    /// Looks at a command again once `obstacle` has finished.
    fn review_after(self: &Arc<Self>, obstacle: &Event, serial: u64) {
        let scheduler = self.clone();
        obstacle.on_stage(Stage::Finished, move |_| scheduler.review(serial));
    }

    fn review(self: &Arc<Self>, serial: u64) {
        let mut state = lock(&self.state);
        let entry = if self.options.out_of_order {
            state.parked.get(&serial)
        } else {
            state
                .line
                .front()
                .and_then(|front| state.line.get(serial.checked_sub(front.serial)? as usize))
        };
        if let Some(obstacle) = entry.and_then(|entry| self.obstacle(entry)).cloned() {
            drop(state);
            return self.review_after(&obstacle, serial);
        }
        let freed = state.parked.remove(&serial);
        state.line.extend(freed);
        self.hand_over(&mut state, true);
    }

    /// Leaves to the worker whatever no thread is seeing to.
    fn hand_over(self: &Arc<Self>, state: &mut State, urgent: bool) {
        if self.next_ready(state).is_some() || !state.in_flight.is_empty() {
            worker::summon(self, state, urgent);
        } else if state.is_over() {
            self.bell.notify_one();
        }
    }

    pub fn flush(self: &Arc<Self>) {
        self.hand_over(&mut lock(&self.state), true);
    }

    pub(super) fn close(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        state.closed = true;
        self.hand_over(&mut state, true);
    }

    /// Runs commands from the line until `goal` has left it, or until none can be run. Says
    /// whether it ran any.
    pub(super) fn run_ready(self: &Arc<Self>, goal: Option<&Event>) -> bool {
        let (mut state, mut ran) = (lock(&self.state), false);
        while goal.is_none_or(|goal| goal.stage() == Stage::Queued)
            && self.next_ready(&state).is_some()
        {
            let Some(entry) = state.line.pop_front() else { break };
            (state, ran) = (self.run(state, entry), true);
        }
        self.step_aside(state);
        ran
    }

    /// Ends a thread's turn at the stream. Others may have come to wait meanwhile, and gone to sleep.
    fn step_aside(self: &Arc<Self>, mut state: MutexGuard<State>) {
        let urgent = self.next_ready(&state).is_some();
        self.hand_over(&mut state, urgent);
    }

    /// Does what this thread can to finish `event`. The rest is another thread's to do.
    pub fn work_toward(self: &Arc<Self>, event: &Event) {
        if event.stage() == Stage::Queued {
            self.run_ready(Some(event));
        }
        if event.is_finished() || self.stream.fences().is_none() {
            return;
        }
        let mut state = lock(&self.state);
        match state.in_flight.iter().rev().find(|flight| flight.event == *event) {
            Some(flight) => {
                let fence = flight.end.clone();
                drop(state);
                self.retire(&fence);
            }
            None => worker::summon(self, &mut state, true),
        }
    }

    /// Gives one command to the stream. The lock is released meanwhile.
    fn run<'a>(&'a self, mut state: MutexGuard<'a, State>, entry: Entry) -> MutexGuard<'a, State> {
        let Entry { serial, mut command, event, after, .. } = entry;
        state.running = Some(event.clone());
        drop(state);
        let fences = contain(|| self.submit(&mut command, &event, &after));
        drop(after);
        let due = match fences {
            Ok(Some((start, end))) => {
                state = lock(&self.state);
                state.in_flight.push_back(InFlight {
                    serial,
                    command,
                    event,
                    start,
                    end: end.into(),
                });
                state.promote_first_flight()
            }
            outcome => {
                if outcome.is_err() {
                    // A part of the work may be under way, and the command holds its memory.
                    let _ = self.stream.synchronize();
                }
                event.stamp(Stage::Finished, process::now);
                drop(command);
                let due;
                (state, due) = self.conclude(&event, outcome.map(drop));
                due
            }
        };
        state.running = None;
        if due.is_empty() {
            return state;
        }
        drop(state);
        due.call();
        lock(&self.state)
    }

    /// Yields the fences before and after the command, if the stream is asynchronous.
    #[expect(clippy::type_complexity)]
    fn submit(
        &self,
        command: &mut Command,
        event: &Event,
        after: &[Event],
    ) -> Result<Option<(Option<Box<dyn Fence>>, Box<dyn Fence>)>> {
        if let Some(error) = after.iter().find_map(Event::error) {
            // Along a chain of commands, the message does not grow.
            ensure!(error.kind != ErrorKind::DependencyFailed, DependencyFailed, "{error}");
            bail!(DependencyFailed, "an event that the command waits for has failed: {error}");
        }
        let (fences, timed) = (self.stream.fences(), self.options.profiling);
        event.stamp(Stage::Submitted, process::now);
        event.advance(if fences.is_some() { Stage::Submitted } else { Stage::Running }).call();
        let start = fences.filter(|_| timed).map(|fences| fences.insert(true)).transpose()?;
        event.stamp(Stage::Running, process::now);
        // SAFETY: `run` keeps the command until its fence, or until the stream has done all.
        unsafe { command.submit(Site { device: &self.device, stream: &*self.stream })? };
        fences.map(|fences| Ok((start, fences.insert(timed)?))).transpose()
    }

    /// Finishes an event under the lock, so that the queue is never seen to hold a finished one.
    fn conclude(&self, event: &Event, outcome: Result<()>) -> (MutexGuard<'_, State>, Due) {
        let fault =
            outcome.as_ref().err().filter(|error| error.kind != ErrorKind::DependencyFailed);
        if let Some(fault) = fault.filter(|fault| !self.context.notify(fault)) {
            process::warn(fault);
        }
        let mut state = lock(&self.state);
        if state.failure.is_none() {
            state.failure = fault.cloned();
        }
        (state, event.finish(outcome))
    }

    /// Finishes the commands in flight that are done, after waiting for the first if told to.
    pub(super) fn retire_some(self: &Arc<Self>, wait: bool) {
        let first = lock(&self.state).in_flight.front().map(|flight| flight.end.clone());
        if let Some(fence) = first.filter(|fence| wait || fence.is_reached()) {
            self.retire(&fence);
        }
    }

    /// Waits for `fence`, and finishes the commands in flight that are done.
    fn retire(self: &Arc<Self>, fence: &Arc<dyn Fence>) {
        let reached = contain(|| fence.wait());
        let retirement = lock(&self.retirement);
        let mut due = Due::default();
        let mut state = lock(&self.state);
        let awaited = state.in_flight.iter().rposition(|flight| Arc::ptr_eq(&flight.end, fence));
        for position in 0.. {
            let covered = awaited.is_some_and(|awaited| position <= awaited);
            let done = |flight: &mut InFlight| covered || flight.end.is_reached();
            let Some(InFlight { command, event, start, end, .. }) =
                state.in_flight.pop_front_if(done)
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
                    let times = times.map(|time| time - ahead);
                    event.stamp(Stage::Running, || times[0]);
                    event.stamp(Stage::Finished, || times[1]);
                }
                Ok(())
            });
            drop((command, start, end));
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

    /// An event after which no command that has been enqueued so far is left.
    pub(super) fn last_event(self: &Arc<Self>) -> Result<Option<Event>> {
        let state = lock(&self.state);
        if state.parked.is_empty() {
            let last = state.line.back().map(|entry| &entry.event).or_else(|| state.taken().next());
            return Ok(last.cloned());
        }
        drop(state);
        let command = Command::nothing();
        self.add(Request { command, after: &[], scope: Scope::Marker, awaited: true }).map(Some)
    }

    pub(super) fn take_failure(&self) -> Result<()> {
        lock(&self.state).failure.take().map_or(Ok(()), Err)
    }

    /// Keeps an error that the caller has been given from being reported again.
    pub(super) fn forget_failure(&self, error: &Error) {
        lock(&self.state).failure.take_if(|failure| failure == error);
    }
}
