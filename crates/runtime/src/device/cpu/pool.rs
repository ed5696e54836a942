//! The threads that run kernels.
//!
//! The thread that brings a job works on it too, and never waits for a worker that has not begun.
//! Each thread has the same share of the items every time, so that data stays in its cache, and
//! takes from the others' shares when its own is done. A worker spins briefly and then sleeps.
//!
//! The process has one pool, and the [`Team`] of each sub-device has another.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use manylane_compiler::StandardFloatMode;

use crate::process;
use crate::sync::lock;

/// Longer than the gap between the launches of a busy Python program.
const SPIN_TIME: Duration = Duration::from_micros(250);

/// About what it costs to share a job with a worker that sleeps.
pub const WORTH_SHARING: Duration = Duration::from_micros(12);

/// A pool with fewer threads would miss one too much, so it shares its cores with other work of ours.
const FEWEST_TO_SPARE: usize = 4;

const MOST_THREADS: usize = 1024;

thread_local! {
    /// The pool that this thread's jobs go to, if that is not simply the process's.
    static JOINED: Cell<Option<&'static Pool>> = const { Cell::new(None) };
}

/// The threads that work on this thread's jobs.
pub fn thread_count() -> usize {
    Pool::joined().map_or_else(process_thread_count, |pool| pool.shares.len())
}

/// `MANYLANE_THREADS`, or as many threads as the affinity mask and the cgroup's quota allow.
fn process_thread_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let chosen =
            std::env::var("MANYLANE_THREADS").ok().and_then(|text| text.trim().parse().ok());
        chosen
            .or_else(|| thread::available_parallelism().ok())
            .map_or(1, usize::from)
            .min(MOST_THREADS)
    });
    *COUNT
}

/// Calls `work` once for each index below `count`, on all cores, in the standard floating-point
/// mode. A call from within `work` runs on its own thread alone.
pub fn parallel_for(count: usize, work: &(dyn Fn(usize) + Sync)) {
    share(count, Expected::Long, &|items| items.for_each(work));
}

/// How long a job is thought to take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    /// No worker is woken unless this proves wrong.
    Short,
    Long,
    /// The items wait for one another, so all must run at once. There are no more of them than threads.
    Together,
}

/// What each thread does: it takes items until there are none.
pub type Work<'a> = dyn Fn(&mut dyn Iterator<Item = usize>) + Sync + 'a;

/// Like [`parallel_for`], for work that each thread must prepare for.
pub fn share(count: usize, expected: Expected, work: &Work) {
    let _mode = StandardFloatMode::enter();
    if count <= 1 || thread_count() == 1 {
        return work(&mut (0..count));
    }
    let pool = Pool::current();
    if expected == Expected::Together {
        return pool.lease_every_thread().run(0..count, work);
    }
    let start = (expected == Expected::Short).then(Instant::now);
    let mut done = 0;
    let mut lease = None;
    // Alone, until the job has proved long and the pool is free.
    let mut next_alone = || {
        let is_long = || start.is_none_or(|start| done > 0 && start.elapsed() > WORTH_SHARING);
        if lease.is_none() && done + 1 < count && is_long() {
            lease = pool.lease();
        }
        (lease.is_none() && done < count).then(|| {
            done += 1;
            done - 1
        })
    };
    if let Some(first) = next_alone() {
        work(&mut std::iter::once(first).chain(std::iter::from_fn(next_alone)));
    }
    if let Some(lease) = lease {
        lease.run(done..count, work);
    }
}

/// Some of the process's compute units. Teams that are equal share their threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Team {
    pub first: usize,
    pub size: usize,
}

impl Team {
    /// While the result lives, this thread's jobs go to the team's threads.
    pub fn join(self) -> Membership {
        static POOLS: Mutex<Vec<(Team, &'static Pool)>> = Mutex::new(Vec::new());
        let mut pools = lock(&POOLS);
        pools.retain(|(_, pool)| pool.is_alive());
        let known = pools.iter().find(|&&(team, _)| team == self).map(|&(_, pool)| pool);
        let pool = known.unwrap_or_else(|| {
            let pool = Pool::new(self.size);
            pools.push((self, pool));
            pool
        });
        Membership { before: JOINED.replace(Some(pool)) }
    }
}

/// See [`Team::join`].
pub struct Membership {
    before: Option<&'static Pool>,
}

impl Drop for Membership {
    fn drop(&mut self) {
        JOINED.set(self.before);
    }
}

/// While this lives, jobs leave one core to other work of ours, if they have enough.
pub struct ReservedCore(&'static Pool);

impl ReservedCore {
    /// `None` if a quarter of the cores are reserved already.
    pub fn take() -> Option<ReservedCore> {
        let pool = Pool::current();
        let take = |reserved| (reserved < thread_count().div_ceil(4)).then_some(reserved + 1);
        pool.reserved.fetch_update(Relaxed, Relaxed, take).ok().map(|_| ReservedCore(pool))
    }
}

impl Drop for ReservedCore {
    fn drop(&mut self) {
        self.0.reserved.fetch_sub(1, Relaxed);
    }
}

/// The parts of [`Pool::state`]: the number of the latest job, whether workers may still join it,
/// and how many are in it.
const JOB_STEP: u64 = 1 << 32;
const OPEN: u64 = 1 << 31;
const INSIDE: u64 = OPEN - 1;

struct Pool {
    generation: u32,
    /// Started by the first job. Worker `i` is thread `i + 1`, and the job's owner is thread 0.
    workers: OnceLock<Vec<Thread>>,
    shares: Vec<Share>,
    is_leased: AtomicBool,
    reserved: AtomicUsize,
    needs_every_thread: AtomicBool,
    state: AtomicU64,
    job: AtomicPtr<Job<'static>>,
}

/// The items that are left for one thread, on a cache line of their own.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
}

struct Job<'a> {
    work: &'a Work<'a>,
    owner: Thread,
    has_panicked: AtomicBool,
}

impl Pool {
    fn new(threads: usize) -> &'static Pool {
        Box::leak(Box::new(Pool {
            generation: process::generation(),
            workers: OnceLock::new(),
            shares: (0..threads).map(|_| Share::default()).collect(),
            is_leased: AtomicBool::new(false),
            reserved: AtomicUsize::new(0),
            needs_every_thread: AtomicBool::new(false),
            state: AtomicU64::new(0),
            job: AtomicPtr::new(null_mut()),
        }))
    }

    /// The child of a `fork` has none of its parent's threads, and so abandons its parent's pools.
    fn is_alive(&self) -> bool {
        self.generation == process::generation()
    }

    fn joined() -> Option<&'static Pool> {
        JOINED.get().filter(|pool| pool.is_alive())
    }

    /// The pool of this thread's team, or else of the process.
    fn current() -> &'static Pool {
        static CURRENT: AtomicPtr<Pool> = AtomicPtr::new(null_mut());
        let known = CURRENT.load(Acquire);
        // SAFETY: pools are never freed.
        let shared = unsafe { known.as_ref() }.filter(|pool| pool.is_alive());
        Pool::joined().or(shared).unwrap_or_else(|| {
            let fresh = std::ptr::from_ref(Pool::new(process_thread_count())).cast_mut();
            _ = CURRENT.compare_exchange(known, fresh, AcqRel, Acquire);
            Pool::current()
        })
    }

    fn lease(&'static self) -> Option<Lease> {
        let is_free = !self.is_leased.load(Relaxed) && self.may_work(1);
        (is_free && !self.is_leased.swap(true, Acquire)).then(|| Lease(self))
    }

    /// Waits for the job that has the pool, and takes the reserved cores too.
    fn lease_every_thread(&'static self) -> Lease {
        while self.is_leased.swap(true, Acquire) {
            thread::sleep(SPIN_TIME);
        }
        self.needs_every_thread.store(true, Relaxed);
        Lease(self)
    }

    fn may_work(&self, thread: usize) -> bool {
        self.needs_every_thread.load(Relaxed)
            || self.shares.len() < FEWEST_TO_SPARE
            || thread + self.reserved.load(Relaxed) < self.shares.len()
    }

    fn start_workers(&'static self) -> Vec<Thread> {
        let start = |thread| process::spawn("manylane-work", move || self.serve(thread)).ok();
        (1..self.shares.len()).map_while(start).collect()
    }

    /// Each thread wakes two more, so that no one makes many system calls.
    fn wake_after(&self, thread: usize) {
        let workers = self.workers.get().into_iter().flatten().zip(1..).skip(2 * thread).take(2);
        workers
            .filter(|&(_, thread)| self.may_work(thread))
            .for_each(|(worker, _)| worker.unpark());
    }

    fn serve(&'static self, thread: usize) -> ! {
        let _mode = StandardFloatMode::enter();
        JOINED.set(Some(self));
        let mut latest = 0;
        loop {
            wait_until(|| self.state.load(Relaxed) / JOB_STEP != latest);
            let join = |state| (state & OPEN != 0 && self.may_work(thread)).then_some(state + 1);
            let joined = self.state.fetch_update(Acquire, Acquire, join);
            latest = joined.unwrap_or_else(|state| state) / JOB_STEP;
            self.wake_after(thread);
            if joined.is_ok() {
                // SAFETY: the job was stored before it opened, and its owner waits until we leave.
                let job = unsafe { &*self.job.load(Relaxed) };
                self.work_on(job, thread);
                let owner = job.owner.clone();
                if self.state.fetch_sub(1, Release) & (OPEN | INSIDE) == 1 {
                    owner.unpark();
                }
            }
        }
    }

    fn work_on(&self, job: &Job, thread: usize) {
        let later = &self.shares[thread..];
        let earlier = &self.shares[..thread];
        let mut items = later.iter().chain(earlier).flat_map(|share| {
            let end = share.end.load(Relaxed);
            std::iter::from_fn(move || {
                let is_left = share.next.load(Relaxed) < end;
                is_left.then(|| share.next.fetch_add(1, Relaxed)).filter(|&item| item < end)
            })
        });
        if catch_unwind(AssertUnwindSafe(|| (job.work)(&mut items))).is_err() {
            job.has_panicked.store(true, Relaxed);
        }
    }
}

/// The sole use of a pool.
struct Lease(&'static Pool);

impl Lease {
    fn run(self, items: std::ops::Range<usize>, work: &Work) {
        let pool = self.0;
        let bound = |thread: usize| {
            items.start
                + (items.len() as u128 * thread as u128).div_ceil(pool.shares.len() as u128)
                    as usize
        };
        for (thread, share) in pool.shares.iter().enumerate() {
            share.next.store(bound(thread), Relaxed);
            share.end.store(bound(thread + 1), Relaxed);
        }
        let job = Job { work, owner: thread::current(), has_panicked: AtomicBool::new(false) };
        pool.job.store(std::ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        pool.state.fetch_add(JOB_STEP + OPEN, Release);
        pool.workers.get_or_init(|| pool.start_workers());
        pool.wake_after(0);

        pool.work_on(&job, 0);
        pool.state.fetch_and(!OPEN, Relaxed);
        wait_until(|| pool.state.load(Acquire) & INSIDE == 0);
        assert!(!job.has_panicked.into_inner(), "a parallel job panicked");
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.needs_every_thread.store(false, Relaxed);
        self.0.is_leased.store(false, Release);
    }
}

/// Whoever makes `is_ready` true unparks this thread afterwards.
fn wait_until(is_ready: impl Fn() -> bool) {
    let mut start = None;
    loop {
        for _ in 0..64 {
            if is_ready() {
                return;
            }
            std::hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > SPIN_TIME => thread::park(),
            // The thread that we wait for may be waiting for this core.
            waited if waited > WORTH_SHARING => thread::yield_now(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_each_runs_once(count: usize, expected: Expected) {
        let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        share(count, expected, &|items| {
            items.for_each(|item| _ = runs[item].fetch_add(1, Relaxed))
        });
        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
    }

    #[test]
    fn each_item_runs_once_among_nested_and_rival_jobs() {
        thread::scope(|scope| {
            for expected in [Expected::Short, Expected::Long, Expected::Long] {
                scope.spawn(move || {
                    (0..200).for_each(|count| check_each_runs_once(count * 7, expected));
                    parallel_for(20, &|count| check_each_runs_once(count, expected));
                });
            }
        });
    }

    #[test]
    fn a_team_runs_a_job_on_as_many_threads_as_it_has() {
        for size in [1, 3] {
            let _member = Team { first: 1, size }.join();
            let all_have_come = std::sync::Barrier::new(size);
            share(size, Expected::Together, &|items| {
                items.for_each(|_| {
                    assert_eq!(thread_count(), size);
                    all_have_come.wait();
                })
            });
            let threads = Mutex::new(std::collections::HashSet::new());
            parallel_for(1000, &|_| _ = lock(&threads).insert(thread::current().id()));
            assert!(lock(&threads).len() <= size);
        }
        assert_eq!(thread_count(), process_thread_count());
    }

    #[test]
    fn a_panic_reaches_the_owner_and_spares_the_pool() {
        assert!(catch_unwind(|| parallel_for(100, &|item| assert_ne!(item, 99))).is_err());
        check_each_runs_once(100, Expected::Long);
    }
}
