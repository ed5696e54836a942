//! What users write: expressions, functions and schedules.

pub(crate) mod arithmetic;
mod bfloat;
pub(crate) mod boundary;
pub(crate) mod directives;
pub(crate) mod expr;
pub(crate) mod external;
pub(crate) mod func;
pub(crate) mod input;
pub(crate) mod math;
pub(crate) mod notation;
pub(crate) mod op;
pub(crate) mod random;
pub(crate) mod reduction;
pub(crate) mod report;
pub(crate) mod rfactor;
pub(crate) mod schedule;
pub(crate) mod types;
pub(crate) mod var;
pub(crate) mod wrapper;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Every change under these locks is made whole or not at all, so poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
