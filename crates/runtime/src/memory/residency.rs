//! Which memories hold the current value of each byte.

use std::ops::Range;

use crate::Result;

/// What a command does with a range of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    /// Reads, or writes a part.
    Update,
    /// Writes all, so the old value need not be fetched.
    Overwrite,
}

/// The stretches of an allocation, in order.
pub struct Residency(Vec<Stretch>);

/// Bytes that have the same holders. They begin where the stretch before ends.
#[derive(Clone, Copy)]
struct Stretch {
    end: usize,
    /// A bit for each memory that holds the bytes. Those that nothing has written are held nowhere.
    holders: u64,
}

impl Residency {
    pub fn new(size: usize, holder: Option<usize>) -> Residency {
        Residency(vec![Stretch { end: size, holders: holder.map_or(0, |memory| 1 << memory) }])
    }

    /// Makes `memory` a holder of `range`, and after a write the only one. `fetch` is asked to
    /// copy each missing stretch from the memory that it is given.
    pub fn bring(
        &mut self,
        range: Range<usize>,
        memory: usize,
        usage: Use,
        mut fetch: impl FnMut(usize, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let own = 1 << memory;
        if self.0.len() == 1 && self.0[0].holders == own {
            return Ok(());
        }
        let first = self.cut(range.start);
        let last = self.cut(range.end);
        let mut start = range.start;
        for Stretch { end, holders } in &mut self.0[first..last] {
            if usage != Use::Overwrite && *holders != 0 && *holders & own == 0 {
                fetch(holders.trailing_zeros() as usize, start..*end)?;
            }
            *holders = if usage == Use::Read { *holders | own } else { own };
            start = *end;
        }
        self.0.dedup_by(|later, earlier| {
            let same = later.holders == earlier.holders;
            if same {
                earlier.end = later.end;
            }
            same
        });
        Ok(())
    }

    /// Lets a stretch start at `offset`, and returns its index.
    fn cut(&mut self, offset: usize) -> usize {
        let index = self.0.partition_point(|stretch| stretch.end <= offset);
        if offset == index.checked_sub(1).map_or(0, |before| self.0[before].end) {
            return index;
        }
        self.0.insert(index, Stretch { end: offset, ..self.0[index] });
        index + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_memory_sees_the_latest_write() {
        const SIZE: usize = 24;
        let mut random = fastrand::Rng::with_seed(1);
        let mut residency = Residency::new(SIZE, Some(0));
        let mut memories = [[0; SIZE]; 3];
        let mut truth = [0; SIZE];
        for step in 1..2000 {
            let start = random.usize(..SIZE);
            let memory = random.usize(..3);
            let range = start..random.usize(start + 1..=SIZE);
            let usage = [Use::Read, Use::Update, Use::Overwrite][random.usize(..3)];
            let fetch = |from: usize, run: Range<usize>| {
                let source = memories[from];
                memories[memory][run.clone()].copy_from_slice(&source[run]);
                Ok(())
            };
            residency.bring(range.clone(), memory, usage, fetch).unwrap();
            let written = match usage {
                Use::Read => 0..0,
                Use::Update => start..start + 1,
                Use::Overwrite => range.clone(),
            };
            memories[memory][written.clone()].fill(step);
            truth[written].fill(step);
            assert_eq!(memories[memory][range.clone()], truth[range]);
        }
    }
}
