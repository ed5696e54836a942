//! The progress of commands.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use strum::FromRepr;

use crate::queue::{Failure, Scheduler};
use crate::sync::{Locked, contain, lock};
use crate::{Context, Error, Result, ensure, process};

/// How far a command has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromRepr)]
#[repr(u8)]
pub enum Stage {
    Queued,
    Submitted,
    Running,
    /// Complete, or failed.
    Finished,
}

/// The progress of a command, or a signal that the application gives itself.
#[derive(Clone)]
pub struct Event(Arc<Inner>);

struct Inner {
    stage: AtomicU8,
    error: OnceLock<Box<Error>>,
    /// A failure of this command or an earlier one, which its queue had not reported at its end.
    unreported: OnceLock<Arc<Failure>>,
    /// When each stage began, if the queue keeps times.
    times: Option<[AtomicU64; 4]>,
    watchers: Mutex<Watchers>,
    /// Lets an event that nobody watches change its stage without the lock. A watcher sets this and
    /// then reads the stage, and a change does the reverse, so at least one of them sees the other.
    is_watched: AtomicBool,
    /// `None` for a user event.
    queue: Option<Weak<Scheduler>>,
    context: Context,
}

#[derive(Default)]
struct Watchers {
    sleepers: Vec<Thread>,
    callbacks: Vec<(Stage, Callback)>,
}

type Callback = Box<dyn FnOnce(&Event) + Send>;

/// Callbacks whose stage has been reached. They may call anything, so they run outside all locks.
#[must_use]
#[derive(Default)]
pub(crate) struct Due(Vec<(Event, Callback)>);

impl Due {
    pub fn append(&mut self, mut other: Due) {
        self.0.append(&mut other.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn call(self) {
        for (event, callback) in self.0 {
            let called = contain(|| {
                callback(&event);
                Ok(())
            });
            called.unwrap_or_else(|error| process::warn(&error));
        }
    }
}

impl Event {
    /// An event that [`Event::signal`] finishes.
    pub fn user(context: &Context) -> Event {
        Event::new(context, None, Stage::Submitted, false)
    }

    pub(crate) fn new(
        context: &Context,
        queue: Option<Weak<Scheduler>>,
        stage: Stage,
        timed: bool,
    ) -> Event {
        Event(Arc::new(Inner {
            stage: AtomicU8::new(stage as u8),
            error: OnceLock::new(),
            unreported: OnceLock::new(),
            times: timed.then(|| [process::now(); 4].map(AtomicU64::new)),
            watchers: Mutex::default(),
            is_watched: AtomicBool::new(false),
            queue,
            context: context.clone(),
        }))
    }

    /// Finishes a user event. An error fails the commands that wait for it.
    pub fn signal(&self, outcome: Result<()>) -> Result<()> {
        ensure!(self.0.queue.is_none(), InvalidEvent, "only a user event can be signalled");
        let watchers = lock(&self.0.watchers);
        ensure!(!self.is_finished(), InvalidOperation, "the event has been signalled already");
        self.set_outcome(outcome);
        self.0.stage.store(Stage::Finished as u8, Ordering::SeqCst);
        self.tell(watchers, Stage::Finished).call();
        Ok(())
    }

    pub fn context(&self) -> &Context {
        &self.0.context
    }

    pub fn stage(&self) -> Stage {
        Stage::from_repr(self.0.stage.load(Ordering::SeqCst)).unwrap_or(Stage::Finished)
    }

    pub fn is_finished(&self) -> bool {
        self.stage() == Stage::Finished
    }

    /// Why the command failed, if it has.
    pub fn error(&self) -> Option<&Error> {
        self.is_finished().then(|| self.0.error.get().map(Box::as_ref)).flatten()
    }

    /// When `stage` began, by [`process::now`]. Known for complete commands of profiling queues.
    pub fn time(&self, stage: Stage) -> Option<u64> {
        let times = self.0.times.as_ref().filter(|_| self.is_finished() && self.error().is_none());
        // A device's clock is not quite the host's, but no stage begins before the one before it.
        times?[..=stage as usize].iter().map(|time| time.load(Ordering::Relaxed)).max()
    }

    /// Waits for the command, doing its work and the work before it on this thread if no other
    /// has begun. Fails if the command has failed, or an earlier one of its queue that no call has
    /// reported yet.
    pub fn wait(&self) -> Result<()> {
        let unreported = self.wait_for_queue();
        self.error().map_or(unreported, |error| Err(error.clone()))
    }

    /// Like [`Event::wait`], but fails only with what the queue has not reported yet.
    pub(crate) fn wait_for_queue(&self) -> Result<()> {
        self.wait_until_finished();
        self.0.unreported.get().map_or(Ok(()), |failure| failure.report())
    }

    /// Like [`Event::wait`], but leaves all failures for another call to report.
    pub(crate) fn wait_until_finished(&self) {
        if !self.is_finished() {
            if let Some(queue) = self.scheduler() {
                queue.work_toward(self);
            }
            self.sleep(None);
        }
    }

    /// Sleeps until another thread has finished the command, or for `limit` at most.
    pub(crate) fn sleep(&self, limit: Option<Duration>) {
        if self.is_finished() {
            return;
        }
        let start = Instant::now();
        let this = thread::current();
        self.watch().sleepers.push(this.clone());
        while !self.is_finished() {
            match limit.map(|limit| limit.checked_sub(start.elapsed())) {
                None => thread::park(),
                Some(Some(left)) => thread::park_timeout(left),
                Some(None) => {
                    return lock(&self.0.watchers).sleepers.retain(|other| other.id() != this.id());
                }
            }
        }
    }

    /// Has the command begun as soon as it can, though no thread waits for it.
    pub fn hasten(&self) {
        if let Some(queue) = self.scheduler().filter(|_| !self.is_finished()) {
            queue.flush();
        }
    }

    /// Calls `callback` once the event has reached `stage`: now, or on the thread that takes it
    /// there.
    pub fn on_stage(&self, stage: Stage, callback: impl FnOnce(&Event) + Send + 'static) {
        let mut watchers = self.watch();
        if self.stage() >= stage {
            drop(watchers);
            return callback(self);
        }
        watchers.callbacks.push((stage, Box::new(callback)));
        drop(watchers);
        self.hasten();
    }

    /// Locks the watchers in order to add one.
    fn watch(&self) -> Locked<'_, Watchers> {
        self.0.is_watched.store(true, Ordering::SeqCst);
        lock(&self.0.watchers)
    }

    pub(crate) fn scheduler(&self) -> Option<Arc<Scheduler>> {
        self.0.queue.as_ref()?.upgrade()
    }

    pub(crate) fn is_of(&self, queue: &Scheduler) -> bool {
        self.0.queue.as_ref().is_some_and(|own| std::ptr::eq(own.as_ptr(), queue))
    }

    pub(crate) fn shares_queue(&self, other: &Event) -> bool {
        self.0
            .queue
            .as_ref()
            .zip(other.0.queue.as_ref())
            .is_some_and(|(ours, theirs)| ours.ptr_eq(theirs))
    }

    /// Notes when a stage began, if times are kept.
    pub(crate) fn stamp(&self, stage: Stage, time: impl FnOnce() -> u64) {
        if let Some(times) = &self.0.times {
            times[stage as usize].store(time(), Ordering::Relaxed);
        }
    }

    /// Notes that the command ran for a part of the time that it shared with others.
    pub(crate) fn stamp_share(&self, [start, end]: [u64; 2], [from, to]: [f64; 2]) {
        let at = |fraction: f64| start + (end.saturating_sub(start) as f64 * fraction) as u64;
        self.stamp(Stage::Running, || at(from));
        self.stamp(Stage::Finished, || at(to));
    }

    /// Whether it has ever had a callback, or a thread that slept until it finished.
    pub(crate) fn is_watched(&self) -> bool {
        self.0.is_watched.load(Ordering::SeqCst)
    }

    pub(crate) fn advance(&self, stage: Stage) -> Due {
        self.0.stage.store(stage as u8, Ordering::SeqCst);
        match self.0.is_watched.load(Ordering::SeqCst) {
            true => self.tell(lock(&self.0.watchers), stage),
            false => Due::default(),
        }
    }

    /// The caller holds the queue's lock.
    pub(crate) fn finish(&self, outcome: Result<()>, unreported: Option<Arc<Failure>>) -> Due {
        if let Some(failure) = unreported {
            self.0.unreported.get_or_init(|| failure);
        }
        self.set_outcome(outcome);
        self.advance(Stage::Finished)
    }

    fn set_outcome(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.0.error.get_or_init(|| Box::new(error));
        }
    }

    /// Wakes those who waited for `stage`, and takes the callbacks that it makes due.
    fn tell(&self, mut watchers: Locked<Watchers>, stage: Stage) -> Due {
        if stage == Stage::Finished {
            watchers.sleepers.drain(..).for_each(|sleeper| sleeper.unpark());
        }
        watchers.callbacks.sort_by_key(|&(awaited, _)| awaited);
        let due = watchers.callbacks.partition_point(|&(awaited, _)| awaited <= stage);
        Due(watchers.callbacks.drain(..due).map(|(_, callback)| (self.clone(), callback)).collect())
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Event) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
