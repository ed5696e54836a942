//! What `memoize` keeps between calls.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::sync::Arc;

use manylane_runtime::specialize::Key;

/// The most that one compiled pipeline keeps.
const MAX_BYTES: usize = 256 << 20;

/// About what an entry takes besides its contents.
const OVERHEAD: usize = 128;

/// The storage of each value of a function, with the padding that was never written.
pub type Contents = Vec<Box<[MaybeUninit<u8>]>>;

#[derive(Default)]
pub struct Memos {
    /// Each with the time of its last use.
    entries: HashMap<Key, (Arc<Contents>, u64)>,
    bytes: usize,
    clock: u64,
}

fn size(contents: &Contents) -> usize {
    contents.iter().map(|it| it.len()).sum::<usize>() + OVERHEAD
}

impl Memos {
    pub fn get(&mut self, key: &Key) -> Option<Arc<Contents>> {
        self.clock += 1;
        let (contents, used) = self.entries.get_mut(key)?;
        *used = self.clock;
        Some(contents.clone())
    }

    /// The newest entry always stays, however large it is.
    pub fn insert(&mut self, key: Key, contents: Contents) {
        let bytes = size(&contents);
        // Dropping half at once keeps the cost of each insertion constant.
        while self.bytes + bytes > MAX_BYTES && !self.entries.is_empty() {
            let mut times: Vec<u64> = self.entries.values().map(|it| it.1).collect();
            let middle = (times.len() - 1) / 2;
            let median = *times.select_nth_unstable(middle).1;
            self.entries.retain(|_, it| it.1 > median);
            self.bytes = self.entries.values().map(|it| size(&it.0)).sum();
        }
        self.clock += 1;
        self.bytes += bytes;
        if let Some((old, _)) = self.entries.insert(key, (Arc::new(contents), self.clock)) {
            self.bytes -= size(&old);
        }
    }
}
