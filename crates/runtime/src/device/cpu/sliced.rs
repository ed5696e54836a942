//! A launch whose tiles its caller runs, among those of other launches.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Instant;

use manylane_ir::abi::Tile;

use super::kernel::{Clock, granule, with_memory};
use super::tiling::{common_granule, items_in};
use super::tuning::Lineup;
use super::variants::{Needs, Tiers, Variant};
use crate::Result;
use crate::device::Launch;
use crate::device::arguments::Invocation;

/// A challenger runs one tile in so many. A prime meets no pattern of the data.
const CHALLENGERS_SHARE: u32 = 5;

pub struct Sliced<'a> {
    pub(super) variants: &'a Arc<Tiers>,
    pub(super) launch: Launch<'a>,
    pub(super) lineup: Lineup<'a>,
    pub(super) needs: Needs,
    pub(super) call: Invocation,
    pub(super) clocks: [Clock; 2],
}

impl Sliced<'_> {
    fn sides(&self) -> [&Variant; 2] {
        self.lineup.sides()
    }

    /// What tiles must keep to for the code in use, and for the code that the tuner is trying.
    pub fn granules(&self) -> [[u64; 3]; 2] {
        let groups = if self.needs.waits { self.launch.grid.local_size } else { [1; 3] };
        self.sides().map(|variant| common_granule(granule(variant, &self.launch.grid), groups))
    }

    /// Runs the tile of this number on this thread.
    ///
    /// # Safety
    /// The launch is safe to run, and the tile keeps to both granules.
    pub unsafe fn run(&self, tile: &Tile, number: u32) -> Result<()> {
        let is_whole = *tile == Tile { start: [0; 3], end: self.launch.grid.global_size };
        let is_challengers = match is_whole {
            true => self.lineup.is_challengers_turn,
            false => self.lineup.challenger.is_some() && number % CHALLENGERS_SHARE == 1,
        };
        let side = usize::from(is_challengers);
        with_memory(&self.call, self.needs, |scratch| {
            let start = Instant::now();
            // SAFETY: the variant admits the launch, and scratch and stack are as asked for.
            unsafe { self.variants.call(self.sides()[side], &self.call, tile, scratch) };
            self.clocks[side].add(start, items_in(tile));
        })
    }

    /// Tells the kernel's tuner what the tiles took.
    pub fn finish(self) {
        let samples = [0, 1].map(|side| self.clocks[side].read());
        for (variant, sample) in self.sides().into_iter().zip(samples).filter(|it| it.1.items > 0.0)
        {
            variant.record(sample);
        }
        if samples.iter().any(|sample| sample.items > 0.0) {
            self.variants.record(&self.launch, &self.lineup, samples);
        }
    }
}
