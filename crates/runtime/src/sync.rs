//! Locks that outlast a panic and a `fork`, and callbacks.

use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use manylane_compiler::{StandardFloatMode, fork};

use crate::{Error, ErrorKind, Result};

/// A lock that is held. No other thread forks meanwhile.
pub struct Locked<'a, T> {
    // Fields are dropped in order.
    guard: MutexGuard<'a, T>,
    _fork: fork::Delay,
}

/// Ignores poison: one failed command must not fail every later call.
pub fn lock<T>(mutex: &Mutex<T>) -> Locked<'_, T> {
    let _fork = fork::delay();
    Locked { guard: mutex.lock().unwrap_or_else(PoisonError::into_inner), _fork }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

/// Like [`OnceLock::get_or_init`], but the child of a `fork` never finds the value half made.
pub fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let _fork = fork::delay();
        cell.get_or_init(make)
    })
}

/// Keeps `action` apart from the application: a panic becomes an error, and the thread's
/// floating-point mode is set aside.
pub fn contain<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    let _mode = StandardFloatMode::enter();
    catch_unwind(AssertUnwindSafe(action)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::new(ErrorKind::OutOfResources, format!("internal error: {text}")))
    })
}

/// Functions that are called when this is dropped, the latest first.
#[derive(Default)]
pub struct DropHooks(Mutex<Vec<Box<dyn FnOnce() + Send>>>);

impl DropHooks {
    pub fn push(&self, hook: impl FnOnce() + Send + 'static) {
        lock(&self.0).push(Box::new(hook));
    }
}

impl Drop for DropHooks {
    fn drop(&mut self) {
        let hooks = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        hooks.drain(..).rev().for_each(|hook| hook());
    }
}
