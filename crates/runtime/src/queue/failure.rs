//! A failed command, until a call has reported it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

/// A command's failure, which its queue and the events of the commands after it share.
pub struct Failure {
    error: Error,
    /// The earliest failure that was unreported when this one came. It may well be the cause.
    first: Option<Arc<Failure>>,
    is_reported: AtomicBool,
}

impl Failure {
    pub(super) fn new(error: Error, unreported: Option<Arc<Failure>>) -> Arc<Failure> {
        let first = unreported.map(|earlier| {
            earlier.first.clone().filter(|first| !first.is_reported()).unwrap_or(earlier)
        });
        Arc::new(Failure { error, first, is_reported: AtomicBool::new(false) })
    }

    pub(super) fn is_reported(&self) -> bool {
        self.is_reported.load(Ordering::Relaxed)
    }

    /// Fails the first time that it is called.
    pub fn report(&self) -> Result<()> {
        let claim = |failure: &Failure| match failure.is_reported.swap(true, Ordering::Relaxed) {
            true => Ok(()),
            false => Err(failure.error.clone()),
        };
        self.first.as_deref().map_or(Ok(()), claim).and(claim(self))
    }
}
