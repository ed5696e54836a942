//! Lets a read see what other queues have already been asked to write.
//!
//! OpenCL orders two queues only through events. Yet programs launch on one queue and read through
//! another, and other drivers mostly show them the result. So a read that names no event waits for
//! such writers. It is a courtesy and must never hang: it ends when a writer turns out to be waiting
//! for the application, and in time if it might be.

use std::time::{Duration, Instant};

use super::worker::GRACE;
use crate::Event;

/// How long a read waits for work that could be waiting for the application.
const PATIENCE: Duration = Duration::from_secs(1);

/// What keeps a queue from getting further.
pub(super) enum Holdup {
    /// A command that will end by itself.
    Work,
    /// A command that might not, or the lack of a thread to run one.
    Doubtful,
    Event(Event),
}

pub(super) fn wait_for(writer: &Event) {
    let mut sure_at = Instant::now();
    while !writer.is_finished() && sure_at.elapsed() < PATIENCE {
        // Each step leads to a command that was enqueued earlier, so this ends.
        let mut awaited = writer.clone();
        loop {
            match awaited.scheduler().map(|queue| queue.hasten_and_explain()) {
                // Only the application can finish a user event.
                None if !awaited.is_finished() => return,
                Some(Holdup::Event(next)) => {
                    awaited = next;
                    continue;
                }
                Some(Holdup::Work) => sure_at = Instant::now(),
                None | Some(Holdup::Doubtful) => {}
            }
            break;
        }
        writer.sleep(Some(GRACE));
    }
}
