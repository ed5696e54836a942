//! Keeps queues usable in the child of a `fork`.
//!
//! The thread that forks holds every queue's lock meanwhile, so the child finds each in a whole
//! state. It starts a new worker when it needs one.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};

use super::scheduler::{Scheduler, State};
use crate::sync::lock;

type Queues = Vec<Weak<Scheduler>>;

static QUEUES: Mutex<Queues> = Mutex::new(Vec::new());

/// The fields are dropped in order, so no guard outlives its queue.
struct Held {
    states: Vec<MutexGuard<'static, State>>,
    _list: MutexGuard<'static, Queues>,
    _queues: Vec<Arc<Scheduler>>,
}

thread_local! {
    static HELD: RefCell<Option<Held>> = const { RefCell::new(None) };
}

pub fn watch(scheduler: &Arc<Scheduler>) {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers are sound on any thread, and the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
    let mut queues = lock(&QUEUES);
    queues.retain(|queue| queue.strong_count() > 0);
    queues.push(Arc::downgrade(scheduler));
}

extern "C" fn before() {
    let list = lock(&QUEUES);
    let queues: Vec<_> = list.iter().filter_map(Weak::upgrade).collect();
    // SAFETY: `Held` keeps each queue alive for as long as its guard.
    let states = queues.iter().map(|queue| lock(unsafe { &(*Arc::as_ptr(queue)).state })).collect();
    HELD.set(Some(Held { states, _list: list, _queues: queues }));
}

extern "C" fn in_parent() {
    HELD.take();
}

extern "C" fn in_child() {
    if let Some(mut held) = HELD.take() {
        held.states.iter_mut().for_each(|state| state.after_fork());
    }
}
