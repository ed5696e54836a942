//! The ways to run one kernel. All give the same results, and only a clock can tell which is best.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Gang;

/// A gang, and how the kernel is fitted to it. It is written as in `16x2` or `8x1,turned,rolled`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Strategy {
    pub gang: Gang,
    pub tactics: Tactics,
}

bitflags::bitflags! {
    /// Departures from the usual code. One that does not apply to a kernel is ignored.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub struct Tactics: u16 {
        /// Lanes lie along y, and rows along x.
        const TURNED = 1;
        /// A work-item that runs alone makes lanes of the passes of its inner loops.
        const BATCHED = 1 << 6;
        /// Even a large buffer that is only updated with atomics has a copy for each tile. There should
        /// then be few tiles.
        const COPIED = 1 << 7;
        /// Even a gang of one lane takes the source's vectors apart.
        const SPLIT = 1 << 1;
        /// Loops in which each work-item walks its own memory are not unrolled to transpose it.
        const ROLLED = 1 << 2;
        /// A lane that leaves an uneven loop early goes on to other work, and to the next work-item.
        const REFILLED = 1 << 3;
        /// The lanes that take a costly arm are packed into as few registers as they need.
        const PACKED = 1 << 4;
        /// Lanes whose loops start at different indices wait for one another, to share the counter.
        const SYNCED = 1 << 5;
    }
}

impl Tactics {
    /// Those for work-items that part ways. They need several lanes, and seldom help one another.
    pub const DIVERGENT: Tactics = Tactics::REFILLED.union(Tactics::PACKED).union(Tactics::SYNCED);
}

/// A strategy that is worth a trial, and what the cost model expects of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Proposal {
    pub strategy: Strategy,
    /// The time of one work-item, in a unit that only the kernel's other proposals share.
    pub time: f32,
    /// About how many machine instructions there are to compile.
    pub instructions: u32,
}

impl Strategy {
    /// How little the time of one says about the time of the other. Twice the rows are 1 away.
    pub fn distance(self, other: Strategy) -> f32 {
        const TACTIC: f32 = 4.0;
        const LANES_OR_NONE: f32 = 30.0;
        let doublings = |a: u32, b: u32| a.ilog2().abs_diff(b.ilog2()) as f32;
        let [a, b] = [self.gang, other.gang];
        let rows = doublings(a.rows.into(), b.rows.into());
        let shape = match (a.lanes == 1) == (b.lanes == 1) {
            true => doublings(a.lanes.into(), b.lanes.into()) + doublings(a.items(), b.items()),
            false => 2.0 * LANES_OR_NONE,
        };
        (rows + shape) / 2.0 + TACTIC * (self.tactics ^ other.tactics).bits().count_ones() as f32
    }
}

impl From<Gang> for Strategy {
    fn from(gang: Gang) -> Strategy {
        Strategy { gang, tactics: Tactics::empty() }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}x{}", self.gang.lanes, self.gang.rows)?;
        self.tactics.iter_names().try_for_each(|(name, _)| write!(f, ",{}", name.to_lowercase()))
    }
}

impl FromStr for Strategy {
    type Err = String;

    fn from_str(text: &str) -> Result<Strategy, String> {
        let mut words = text.split(',').map(str::trim);
        let count = |text: &str| text.parse().ok().filter(|count: &u16| count.is_power_of_two());
        let gang = words.next().and_then(|word| word.split_once('x'));
        let gang = gang.and_then(|(a, b)| Some(Gang { lanes: count(a)?, rows: count(b)? }));
        let Some(gang) = gang.filter(|gang| gang.items() <= Gang::MOST_ITEMS) else {
            return Err(format!(
                "`{text}` does not start with lanes and rows such as 8x2, which are powers of two \
                 and make at most {} work-items",
                Gang::MOST_ITEMS
            ));
        };
        let tactic = |word: &str| {
            Tactics::from_name(&word.to_uppercase()).ok_or(format!("there is no tactic `{word}`"))
        };
        Ok(Strategy { gang, tactics: words.map(tactic).collect::<Result<_, _>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_back_or_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let words = ["8", "1", "16", "0", "3", "32768", "x", "x", ",", " ", "turned", "split", "é"];
        let mut read = 0;
        for _ in 0..50_000 {
            let text: String = (0..random.u8(..8)).filter_map(|_| random.choice(words)).collect();
            if let Ok(strategy) = text.parse::<Strategy>() {
                assert!((1..=Gang::MOST_ITEMS).contains(&strategy.gang.items()), "{text}");
                assert_eq!(strategy.to_string().parse(), Ok(strategy));
                read += 1;
            }
        }
        assert!(read > 10);
        let gang = Gang { lanes: 16, rows: 2 };
        let tactics = Tactics::TURNED | Tactics::ROLLED;
        assert_eq!("16x2,rolled, turned".parse(), Ok(Strategy { gang, tactics }));
        assert_eq!("8x1,fast".parse::<Strategy>().unwrap_err(), "there is no tactic `fast`");
    }
}
