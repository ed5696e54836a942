//! Carries out each [`Service`] that compiled code asks for during one call.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use manylane_pipeline::{FuncSummary, Service};
use manylane_runtime::specialize::Key;

use super::Argument;
use super::memo::{Contents, Memos};
use super::profile::{FuncProfile, Profile};

/// What a variant keeps for its services.
pub struct Served {
    pub services: Vec<Service>,
    pub summaries: Vec<FuncSummary>,
    pub memos: Mutex<Memos>,
}

/// The state of one call.
pub struct Server<'a> {
    served: &'a Served,
    arguments: &'a [Argument<'a>],
    start: Instant,
    /// Of each argument's contents.
    digests: Vec<OnceLock<Key>>,
    /// By the size of a ticket, less one.
    recalled: Mutex<Vec<(Key, Option<Arc<Contents>>)>>,
    counters: Vec<Counters>,
}

#[derive(Default)]
struct Counters {
    nanoseconds: AtomicU64,
    bytes: AtomicU64,
    computed: AtomicU64,
    needed: AtomicU64,
}

/// What a thread is working on.
#[derive(Clone, Copy)]
struct Work {
    /// When its call began, which tells a call from one that failed halfway.
    call: Instant,
    func: usize,
    since: Instant,
}

thread_local! {
    static WORK: Cell<Option<Work>> = const { Cell::new(None) };
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
/// `server` must be that of the running call, and the words be as its service says.
pub unsafe extern "C" fn serve(server: *const Server, number: u32, words: *const u64, count: u32) {
    // SAFETY: the caller's promise.
    unsafe { (*server).serve(number as usize, std::slice::from_raw_parts(words, count as usize)) }
}

impl<'a> Server<'a> {
    pub fn new(served: &'a Served, arguments: &'a [Argument<'a>]) -> Server<'a> {
        Server {
            served,
            arguments,
            start: Instant::now(),
            digests: arguments.iter().map(|_| OnceLock::new()).collect(),
            recalled: Mutex::default(),
            counters: served.summaries.iter().map(|_| Counters::default()).collect(),
        }
    }

    /// # Safety
    /// The addresses among the words must be as the service says.
    unsafe fn serve(&self, number: usize, words: &[u64]) {
        let points =
            || words.iter().fold(1u64, |all, &it| all.saturating_mul((it as i32).max(0) as u64));
        let address =
            |word: u64| std::ptr::with_exposed_provenance_mut::<MaybeUninit<u8>>(word as usize);
        match (&self.served.services[number], words) {
            (Service::Recall { images }, [key @ .., ticket]) => {
                let digests: Vec<&Key> = images.iter().map(|&at| self.digest(at)).collect();
                let key = Key::of((number, key, digests));
                let contents = lock(&self.served.memos).get(&key);
                let sign = if contents.is_some() { 1 } else { -1 };
                let mut recalled = lock(&self.recalled);
                recalled.push((key, contents));
                // SAFETY: the last word is the address of an `int32`.
                unsafe { address(*ticket).cast::<i32>().write(sign * recalled.len() as i32) };
            }
            (Service::Exchange { bytes }, [ticket, elements, addresses @ ..]) => {
                let (key, known) = {
                    let (key, known) =
                        &mut lock(&self.recalled)[(*ticket as i32).unsigned_abs() as usize - 1];
                    (*key, known.take())
                };
                let storage = addresses.iter().zip(bytes).map(|(&start, &bytes)| {
                    let length = *elements as usize * bytes as usize;
                    // SAFETY: each buffer has that many elements, and only this thread has it.
                    unsafe { std::slice::from_raw_parts_mut(address(start), length) }
                });
                match known {
                    Some(known) => {
                        storage.zip(known.iter()).for_each(|(to, from)| to.copy_from_slice(from))
                    }
                    None => {
                        let contents = storage.map(|it| Box::from(&*it)).collect();
                        lock(&self.served.memos).insert(key, contents);
                    }
                }
            }
            (&Service::Switch { func, starts }, _) => {
                let now = Instant::now();
                let next = func.map(|func| Work { call: self.start, func, since: now });
                if let Some(work) = WORK.replace(next).filter(|work| work.call == self.start) {
                    let spent = (now - work.since).as_nanos() as u64;
                    self.counters[work.func].nanoseconds.fetch_add(spent, Relaxed);
                }
                if let Some(func) = func.filter(|_| starts) {
                    self.counters[func].computed.fetch_add(points(), Relaxed);
                }
            }
            (&Service::Needs { func }, _) => self.counters[func].needed.store(points(), Relaxed),
            (&Service::Allocates { func, bytes }, [elements]) => {
                self.counters[func].bytes.fetch_max(elements * u64::from(bytes), Relaxed);
            }
            _ => unreachable!("each service is given its words"),
        }
    }

    fn digest(&self, position: usize) -> &Key {
        self.digests[position].get_or_init(|| {
            let view = self.arguments[position].view().expect("it is an image");
            let bytes = view.addresses();
            let start = view.origin().with_addr(bytes.start);
            let contents = if bytes.is_empty() {
                &[]
            } else {
                // SAFETY: a view can be read from its lowest byte to its highest, and it is on the host.
                unsafe { std::slice::from_raw_parts(start, bytes.len()) }
            };
            Key::of((view.dims(), contents))
        })
    }

    /// Shows the profile of a call that is over, if it has one.
    pub fn finish(self) {
        if !self.served.services.iter().any(|it| matches!(it, Service::Needs { .. })) {
            return;
        }
        let func = |(summary, counters): (&FuncSummary, Counters)| {
            let [computed, needed] =
                [counters.computed, counters.needed].map(AtomicU64::into_inner);
            FuncProfile {
                summary: summary.clone(),
                time: Duration::from_nanos(counters.nanoseconds.into_inner()),
                bytes: counters.bytes.into_inner(),
                recomputation: (needed > 0 && (computed > 0 || summary.within.is_none()))
                    .then(|| computed as f64 / needed as f64),
            }
        };
        let elapsed = self.start.elapsed();
        let funcs = self.served.summaries.iter().zip(self.counters).map(func).collect();
        Profile { elapsed, funcs }.deliver();
    }
}
