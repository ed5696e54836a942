//! Estimates how often a thread runs each block.

use manylane_analysis::{Ranges, split_sum};
use manylane_ir::cfg::{LoopData, Loops};
use manylane_ir::{Block, Function, SecondaryMap};

/// What is assumed of a loop whose counter has no useful bounds.
const USUAL_TRIPS: f64 = 16.0;

/// A counter with a wider range than this has one that only its type bounds.
const MOST_TRIPS: u64 = 1 << 20;

/// Only loops count: each arm of a branch is taken to run, as it does in a warp whose threads differ.
pub fn frequencies(function: &Function, ranges: &Ranges) -> SecondaryMap<Block, f64> {
    let loops = Loops::of(ranges.cfg());
    let mut frequencies = SecondaryMap::with_default(1.0);
    for data in loops.all.values() {
        let trips = trips(function, ranges, data).unwrap_or(USUAL_TRIPS);
        data.blocks.iter().for_each(|&block| frequencies[block] *= trips);
    }
    for &block in ranges.cfg().order.iter().filter(|&&block| function[block].cold) {
        frequencies[block] = 0.0;
    }
    frequencies
}

/// How many steps fit in the range of a loop's counter.
fn trips(function: &Function, ranges: &Ranges, data: &LoopData) -> Option<f64> {
    let edges = function[data.latches[0]].terminator.edges();
    let back = edges.iter().find(|edge| edge.block == data.header)?;
    let counters = function[data.header].params.iter().zip(&back.args);
    let trips = counters.filter_map(|(&counter, &next)| {
        let (base, step) = split_sum(function, next);
        let range = ranges.of(function, counter);
        (base == counter && step != 0)
            .then(|| range.smax.abs_diff(range.smin) / step.unsigned_abs())
    });
    trips.min().filter(|&trips| trips <= MOST_TRIPS).map(|trips| trips.max(1) as f64)
}
