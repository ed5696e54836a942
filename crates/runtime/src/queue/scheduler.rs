//! The order in which a queue's commands run, and the running of them.
//!
//! Commands pass through the *line* to the stream, one at a time. In an in-order queue they join
//! the line at once, and its front may have to wait. In an out-of-order queue they are *parked*
//! until they can run. On an asynchronous stream they are then *in flight* until their fence.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use smallvec::{SmallVec, smallvec};

use super::hold::Hold;
use super::in_flight::{FencePair, InFlight};
use super::worker::{self, GRACE, Worker};
use super::writers::{self, Holdup};
use super::{Failure, QueueOptions};
use crate::device::cpu::SubDevice;
use crate::device::{Fence, Stream};
use crate::event::Due;
use crate::join::{self, Course, Planner, WINDOW};
use crate::memory::Site;
use crate::sync::{Locked, contain, lock};
use crate::{
    Buffer, Command, Context, Device, Error, ErrorKind, Event, Result, Stage, bail, ensure, process,
};

/// Each time the line has grown by this much, whoever adds to it lets the worker catch up.
const LONG_LINE: usize = 1024;

/// Beyond this it does so at every command, so that memory grows slowly.
const LONGEST_LINE: usize = 64 * LONG_LINE;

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

pub(super) struct Entry {
    /// Counts the commands of the queue.
    pub serial: u64,
    pub command: Command,
    pub event: Event,
    /// The events that had not completed when the command was enqueued.
    pub after: SmallVec<[Event; 2]>,
    /// So many of those, from the first, may still be in its way. None is looked at twice in vain.
    unsettled: Cell<usize>,
    /// Commands of other queues that write what this one reads: see [`writers`].
    pub writers: Vec<Event>,
    /// See [`Request::awaited`].
    awaited: bool,
}

/// The command that some thread is giving to the stream, or the commands if they are joined.
pub(super) struct Running {
    pub events: SmallVec<[Event; 1]>,
    /// See [`Command::may_wait`].
    pub may_wait: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub line: VecDeque<Entry>,
    /// How the commands at the front of the line are to run.
    pub course: Option<Box<Course>>,
    /// So many of those have been found to gain nothing by one.
    pub alone: usize,
    hold: Hold,
    parked: BTreeMap<u64, Entry>,
    pub running: Option<Running>,
    pub in_flight: VecDeque<InFlight>,
    /// The command that has left `in_flight` and is about to finish.
    pub retiring: Option<Event>,
    /// The latest barrier of an out-of-order queue.
    barrier: Option<Event>,
    /// The serial number of the latest command there that follows all earlier ones.
    full_marker: u64,
    failure: Option<Arc<Failure>>,
    /// See [`process::generation`].
    generation: u32,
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

    /// The commands that have left the line and not finished, the latest first.
    fn taken(&self) -> impl Iterator<Item = &Event> {
        let in_flight = self.in_flight.iter().rev().map(|flight| &flight.event);
        self.running().rev().chain(in_flight).chain(&self.retiring)
    }

    fn running(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.running.iter().flat_map(|running| &running.events)
    }

    /// Forgets the threads that the child of a `fork` lacks, and fails what they had taken on.
    fn after_fork(&mut self) -> Due {
        let error =
            Error::new(ErrorKind::OutOfResources, "the process forked while the command ran");
        let mut due = Due::default();
        self.taken().for_each(|event| due.append(event.finish(Err(error.clone()), None)));
        // The parent's device holds these, so the child must not hand them back.
        std::mem::forget(std::mem::take(&mut self.in_flight));
        // The threads that wait for these are gone, and their stacks will be used again.
        let waiting = self.line.iter_mut().chain(self.parked.values_mut());
        for entry in waiting.filter(|entry| entry.awaited) {
            std::mem::forget(std::mem::replace(&mut entry.command, Command::nothing()));
        }
        std::mem::forget(self.course.take());
        self.hold.release();
        self.running = None;
        self.retiring = None;
        self.worker = Worker::default();
        self.generation = process::generation();
        due
    }
}

pub struct Scheduler {
    pub(super) state: Mutex<State>,
    /// Held while commands in flight are finished, so that they finish in order.
    pub(super) retirement: Mutex<()>,
    pub(super) stream: Box<dyn Stream>,
    pub(super) planner: Planner,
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
        let scheduler = Arc::new(Scheduler {
            state: Mutex::new(State { generation: process::generation(), ..State::default() }),
            retirement: Mutex::default(),
            stream: device.driver().stream()?,
            planner: Planner::default(),
            options,
            device: device.clone(),
            context: context.clone(),
        });
        context.add_queue(&scheduler);
        Ok(scheduler)
    }

    /// Locks the queue. The first time in the child of a `fork`, it puts the queue in order.
    pub(super) fn state(self: &Arc<Self>) -> Locked<'_, State> {
        let mut state = lock(&self.state);
        if state.generation == process::generation() {
            return state;
        }
        let due = state.after_fork();
        // The parent's threads may have been about to review these, or to run what they wait for.
        let waiting = state.line.iter().chain(state.parked.values());
        let waiting = waiting.filter(|entry| !entry.after.is_empty());
        let serials: Vec<u64> = waiting.map(|entry| entry.serial).collect();
        drop(state);
        due.call();
        serials.into_iter().for_each(|serial| self.review(serial));
        lock(&self.state)
    }

    pub(super) fn add(self: &Arc<Self>, request: Request) -> Result<Event> {
        let Request { command, after: named, scope, awaited } = request;
        command.check_belongs(&self.context, &self.device)?;
        named.iter().try_for_each(|event| self.context.check_same(event.context()))?;
        let is_open = |event: &&Event| !event.is_finished() || event.error().is_some();
        let mut after: SmallVec<_> = named.iter().filter(is_open).cloned().collect();
        // An application that names events orders its queues itself.
        let mut writers = Vec::new();
        if named.is_empty() && self.context.has_had_several_queues() {
            writers.extend(command.pending_writers().into_iter().filter(|it| !it.is_of(self)));
        }
        let queue = Some(Arc::downgrade(self));
        let event = Event::new(&self.context, queue, Stage::Queued, self.options.profiling);
        let asynchronous = self.stream.fences().is_some();
        let eager = awaited || writers.is_empty() && command.is_quick(&self.device, asynchronous);

        let mut state = self.state();
        state.enqueued += 1;
        let serial = state.enqueued;
        if self.options.out_of_order {
            state.barrier.take_if(|barrier| barrier.is_finished());
            after.extend(state.barrier.clone());
            if scope != Scope::Alone && named.is_empty() {
                // The stream keeps the order of the line, so only parked commands could be passed.
                // The last such marker stands for those before it.
                let since = std::mem::replace(&mut state.full_marker, serial);
                after.extend(state.parked.range(since..).map(|(_, entry)| entry.event.clone()));
            }
            if scope == Scope::Barrier {
                state.barrier = Some(event.clone());
            }
        }
        let unsettled = Cell::new(after.len());
        let entry =
            Entry { serial, command, event: event.clone(), after, unsettled, writers, awaited };
        let obstacle = self.obstacle(&entry).cloned();
        let may_run = eager && obstacle.is_none();
        let is_first = may_run && state.line.is_empty() && state.running.is_none();
        let is_held = asynchronous && self.holds(&mut state, &entry, may_run, is_first);
        let runs_now = is_first && !is_held;
        if !runs_now || asynchronous {
            entry.command.announce_writes(&event);
        }
        if runs_now {
            self.step_aside(self.run(state, entry));
            return Ok(event);
        }

        // The launches that were held go at once, and so does a command that would have.
        let is_released = state.hold.is_holding() && (!is_held || state.line.len() + 1 >= WINDOW);
        let released = state.line.back().filter(|_| is_released);
        let released = released.map(|last| if may_run { &event } else { &last.event }.clone());
        if self.options.out_of_order && obstacle.is_some() {
            state.parked.insert(serial, entry);
        } else {
            state.line.push_back(entry);
        }
        let length = state.line.len();
        let is_due = length > LONGEST_LINE
            || length > LONG_LINE / 2 && serial.is_multiple_of(LONG_LINE as u64);
        let is_crowded = is_due && self.front_is_ready(&state);
        self.hand_over(&mut state, is_crowded);
        drop(state);
        if let Some(last) = released {
            self.run_ready(Some(&last));
        }
        if let Some(obstacle) = obstacle {
            self.review_after(&obstacle, serial);
        }
        if is_crowded {
            event.sleep(Some(GRACE));
        }
        Ok(event)
    }

    /// Whether a command that an asynchronous stream could take is held back for those that follow.
    fn holds(&self, state: &mut State, entry: &Entry, may_run: bool, is_first: bool) -> bool {
        let command = &entry.command;
        let is_holdable = may_run && !entry.awaited && join::is_on();
        match command.kernel_id() {
            Some(kernel) if is_holdable && command.why_alone(&self.device).is_none() => {
                state.hold.is_holding() || is_first && state.hold.begins_with(kernel)
            }
            _ if is_holdable && command.is_nothing() => state.hold.is_holding(),
            _ => {
                state.hold.end_passing();
                false
            }
        }
    }

    /// Gives the stream the launches that are held. Says whether there were any.
    fn release<'a>(
        self: &'a Arc<Self>,
        mut state: Locked<'a, State>,
        goal: Option<&Event>,
    ) -> bool {
        state.hold.end_passing();
        let last = state.line.back().filter(|_| state.hold.is_holding()).map(|it| it.event.clone());
        drop(state);
        let Some(last) = last else { return false };
        // What follows the goal is not to delay it.
        goal.into_iter().chain([&last]).for_each(|goal| self.run_ready(Some(goal)));
        true
    }

    /// An event that keeps `entry` from running, other than by its place in the line.
    pub(super) fn obstacle<'a>(&self, entry: &'a Entry) -> Option<&'a Event> {
        let is_ahead = |event: &Event| {
            event.is_of(self) && (!self.options.out_of_order || event.stage() > Stage::Queued)
        };
        let unsettled = &entry.after[..entry.unsettled.get()];
        let last = unsettled.iter().rposition(|event| !event.is_finished() && !is_ahead(event));
        entry.unsettled.set(last.map_or(0, |index| index + 1));
        last.map(|index| &unsettled[index])
    }

    /// Flushes, and says what the queue's commands are waiting for.
    pub(super) fn hasten_and_explain(self: &Arc<Self>) -> Holdup {
        let mut state = self.state();
        self.hand_over(&mut state, true);
        let in_flight = state.in_flight.front().map(|flight| flight.command.may_wait());
        match in_flight.or(state.running.as_ref().map(|running| running.may_wait)) {
            Some(false) => Holdup::Work,
            Some(true) => Holdup::Doubtful,
            None => {
                let first = state.line.front().or(state.parked.values().next());
                let obstacle = first.and_then(|entry| self.obstacle(entry));
                obstacle.cloned().map_or(Holdup::Doubtful, Holdup::Event)
            }
        }
    }

    /// The commands that may use `buffer`. The one that is running cannot be asked, and counts.
    pub fn users(self: &Arc<Self>, buffer: &Buffer) -> Vec<Event> {
        let state = self.state();
        let waiting = state.line.iter().chain(state.parked.values());
        let waiting = waiting.filter(|entry| entry.command.may_use(buffer)).map(|it| &it.event);
        let flying = state.in_flight.iter().filter(|flight| flight.command.may_use(buffer));
        let running = state.running().chain(&state.retiring);
        running.chain(flying.map(|flight| &flight.event)).chain(waiting).cloned().collect()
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
        let mut state = self.state();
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
    pub(super) fn hand_over(self: &Arc<Self>, state: &mut State, urgent: bool) {
        if self.next_ready(state).is_some() || !state.in_flight.is_empty() {
            worker::summon(self, &mut state.worker, urgent);
        } else if state.is_over() {
            state.worker.wake();
        }
    }

    pub fn flush(self: &Arc<Self>) {
        if self.stream.fences().is_some() {
            self.release(self.state(), None);
        }
        self.hand_over(&mut self.state(), true);
    }

    pub(super) fn close(self: &Arc<Self>) {
        let mut state = self.state();
        state.closed = true;
        self.hand_over(&mut state, true);
    }

    /// Runs commands from the line until `goal` has left it, or until none can be run.
    pub(super) fn run_ready(self: &Arc<Self>, goal: Option<&Event>) {
        let mut state = self.state();
        while goal.is_none_or(|goal| goal.stage() == Stage::Queued)
            && self.next_ready(&state).is_some()
        {
            state.alone = state.alone.saturating_sub(1);
            if state.course.is_none() && state.alone == 0 {
                let burst = state.hold.release();
                let held = burst.as_ref().map_or(0.0, |burst| burst.seconds());
                self.open_window(&mut state, goal, held);
                let is_promising = state.course.as_ref().is_some_and(|it| it.is_promising());
                burst.inspect(|burst| state.hold.judge(burst, is_promising));
            }
            let joined = state.course.as_ref().and_then(|course| course.joined());
            state = match joined.filter(|_| !state.line[0].command.is_nothing()) {
                Some(count) => self.run_joined(state, count),
                None => {
                    let entry = state.line.pop_front().expect("it is ready");
                    self.run(state, entry)
                }
            };
        }
        self.step_aside(state);
    }

    /// Ends a thread's turn at the stream. Others may have come to wait meanwhile, and gone to sleep.
    fn step_aside(self: &Arc<Self>, mut state: Locked<State>) {
        let urgent = self.next_ready(&state).is_some();
        self.hand_over(&mut state, urgent);
    }

    /// Does what this thread can to finish `event`. The rest is another thread's to do.
    pub fn work_toward(self: &Arc<Self>, event: &Event) {
        let asynchronous = self.stream.fences().is_some();
        if !(asynchronous && self.release(self.state(), Some(event))) {
            self.run_ready(Some(event));
        }
        if !event.is_finished() && asynchronous {
            self.retire_through(event);
        }
    }

    /// Gives one command to the stream. The lock is released meanwhile.
    fn run<'a>(&'a self, mut state: Locked<'a, State>, entry: Entry) -> Locked<'a, State> {
        let Entry { serial, mut command, event, after, writers, .. } = entry;
        let may_wait = command.may_wait() || !writers.is_empty();
        state.running = Some(Running { events: smallvec![event.clone()], may_wait });
        let mut course = state.course.take_if(|_| !command.is_nothing());
        drop(state);
        writers.iter().for_each(writers::wait_for);
        let mut submit = || contain(|| self.submit(&mut command, &event, &after));
        let fences = match &mut course {
            Some(course) => course.run_alone(&*self.stream, submit),
            None => submit(),
        };
        course.take_if(|course| course.is_over());
        drop((after, writers));
        let due = match fences {
            Ok(Some(fences)) => {
                state = lock(&self.state);
                state.in_flight.push_back(InFlight { serial, command, event, fences });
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
        if course.is_some() {
            state.course = course;
        }
        self.stop_running(state, due)
    }

    /// Lets the next command run, and calls the callbacks that are due without the lock.
    pub(super) fn stop_running<'a>(
        &'a self,
        mut state: Locked<'a, State>,
        due: Due,
    ) -> Locked<'a, State> {
        state.running = None;
        if due.is_empty() {
            return state;
        }
        drop(state);
        due.call();
        lock(&self.state)
    }

    /// Yields the command's fences, if the stream is asynchronous.
    fn submit(
        &self,
        command: &mut Command,
        event: &Event,
        after: &[Event],
    ) -> Result<Option<FencePair>> {
        if let Some(error) = after.iter().find_map(Event::error) {
            // Along a chain of commands, the message does not grow.
            ensure!(error.kind != ErrorKind::DependencyFailed, DependencyFailed, "{error}");
            bail!(DependencyFailed, "an event that the command waits for has failed: {error}");
        }
        let start = self.start(event)?;
        let _member = self.device.driver().as_sub_device().map(SubDevice::enter);
        let site = Site { device: &self.device, stream: &*self.stream };
        let mut plans = Vec::new();
        // SAFETY: `run` keeps the command until its fence, or until the stream has done all.
        unsafe {
            match command.batch_parts() {
                Some(parts) => self.submit_batch(parts, site, &mut plans)?,
                None => command.submit(site)?,
            }
        }
        let end = self.stream.fences().map(|fences| fences.insert(self.options.profiling));
        Ok(end.transpose()?.map(|end| FencePair {
            start,
            end: end.into(),
            share: [0.0, 1.0],
            plans,
        }))
    }

    /// Marks a command as taken by the stream. Yields the fence before it, if it is to be timed by one.
    pub(super) fn start(&self, event: &Event) -> Result<Option<Arc<dyn Fence>>> {
        let fences = self.stream.fences();
        event.stamp(Stage::Submitted, process::now);
        event.advance(if fences.is_some() { Stage::Submitted } else { Stage::Running }).call();
        let timed = fences.filter(|_| self.options.profiling);
        let start = timed.map(|fences| fences.insert(true)).transpose()?;
        event.stamp(Stage::Running, process::now);
        Ok(start.map(Arc::from))
    }

    /// Finishes an event under the lock, so that the queue is never seen to hold a finished one.
    pub(super) fn conclude(&self, event: &Event, outcome: Result<()>) -> (Locked<'_, State>, Due) {
        let fault =
            outcome.as_ref().err().filter(|error| error.kind != ErrorKind::DependencyFailed);
        if let Some(fault) = fault.filter(|fault| !self.context.notify(fault)) {
            process::warn(fault);
        }
        let mut state = lock(&self.state);
        state.failure.take_if(|failure| failure.is_reported());
        if let Some(fault) = fault {
            state.failure = Some(Failure::new(fault.clone(), state.failure.take()));
        }
        let due = event.finish(outcome, state.failure.clone());
        (state, due)
    }

    pub(super) fn finish(self: &Arc<Self>) -> Result<()> {
        let mut state = self.state();
        state.hold.end_passing();
        let last = if state.parked.is_empty() {
            let last = state.line.back().map(|entry| &entry.event).or_else(|| state.taken().next());
            let Some(last) = last.cloned() else {
                return state.failure.as_ref().map_or(Ok(()), |failure| failure.report());
            };
            drop(state);
            last
        } else {
            drop(state);
            let command = Command::nothing();
            self.add(Request { command, after: &[], scope: Scope::Marker, awaited: true })?
        };
        // A failure that the application caused through a user event is its own to find.
        last.wait_for_queue()
    }
}
