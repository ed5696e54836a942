//! The commands that have been enqueued to write an allocation.

use std::ops::Range;
use std::sync::Mutex;

use smallvec::SmallVec;

use crate::Event;
use crate::sync::lock;

/// For each queue, its latest writer.
#[derive(Default)]
pub struct Writers(Mutex<SmallVec<[Writer; 1]>>);

struct Writer {
    event: Event,
    /// Covers the bytes of this command, and of the queue's earlier ones that had not finished.
    range: Range<usize>,
}

impl Writers {
    pub fn add(&self, mut range: Range<usize>, event: &Event) {
        let mut writers = lock(&self.0);
        match writers.iter_mut().find(|writer| writer.event.shares_queue(event)) {
            Some(earlier) => {
                if !earlier.event.is_finished() {
                    range = range.start.min(earlier.range.start)..range.end.max(earlier.range.end);
                }
                *earlier = Writer { event: event.clone(), range };
            }
            None => {
                writers.retain(|writer| !writer.event.is_finished());
                writers.push(Writer { event: event.clone(), range });
            }
        }
    }

    /// Those that have not finished, and may write within `range`.
    pub fn pending(&self, range: Range<usize>) -> Vec<Event> {
        let is_pending = |writer: &&Writer| {
            !writer.event.is_finished()
                && writer.range.start < range.end
                && range.start < writer.range.end
        };
        lock(&self.0).iter().filter(is_pending).map(|writer| writer.event.clone()).collect()
    }
}
