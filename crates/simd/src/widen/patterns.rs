//! Addresses that are not strided, yet lie in the same pattern in every gang.

use manylane_ir::Value;

use super::Widener;
use super::forms::Values;
use super::mem_ref::MemRef;
use crate::analysis::lane_offsets;

/// Shorter runs of consecutive elements are not worth an access each.
const SHORTEST_RUN: u16 = 4;

pub enum Pattern {
    /// Each lane's distance in elements from the first. All are short.
    Close(Vec<i64>),
    /// The lanes come in runs of `length` consecutive scalars, which start at these distances.
    Runs { length: u16, starts: Vec<i64> },
}

impl Widener<'_> {
    pub fn pattern(&self, mem: MemRef) -> Option<Pattern> {
        let bytes = self.element_bytes(mem.ty);
        let lanes = self.gang.lanes;
        let offsets = lane_offsets(self.scalar, &self.shapes, lanes, mem.pointer)?;
        let fits = |offset: &i64| offset % bytes == 0 && offset.unsigned_abs() < 1 << 28;
        if !self.provenance.is_near(mem.pointer) || !offsets.iter().all(fits) {
            return None;
        }
        let distances: Vec<i64> = offsets.iter().map(|offset| offset / bytes).collect();
        let has_runs_of = |&length: &u16| {
            let mut runs = distances.chunks(length.into());
            runs.all(|run| run.windows(2).all(|pair| pair[1] == pair[0] + 1))
        };
        let lengths = (SHORTEST_RUN.ilog2()..=lanes.ilog2()).rev().map(|power| 1 << power);
        if let Some(length) = lengths.filter(|_| !mem.ty.is_vector()).find(has_runs_of) {
            let starts = distances.into_iter().step_by(length.into()).collect();
            return Some(Pattern::Runs { length, starts });
        }
        let reach = 2 * u64::from(lanes) * u64::from(mem.ty.lanes);
        let is_close = distances.iter().all(|distance| distance.unsigned_abs() < reach);
        is_close.then_some(Pattern::Close(distances))
    }

    /// All lanes must be on.
    pub fn load_pattern(&mut self, mem: MemRef, pattern: &Pattern) -> Values {
        let distances = match pattern {
            Pattern::Close(distances) => distances,
            Pattern::Runs { length, starts } => {
                let load = |&start: &i64| self.load_piece(mem, 0, start, *length);
                let runs: Vec<Value> = starts.iter().map(load).collect();
                return Values::from_elem(self.b.concat(&runs), 1);
            }
        };
        let (least, most) = distances.iter().fold((0, 0), |(l, m), &i| (i.min(l), i.max(m)));
        let count = (most - least) as u16 + mem.ty.lanes;
        let all = if self.tuning.has_byte_tables && self.permutes(mem.ty.element()) {
            let start = self.address(mem, 0, least);
            self.load_table(
                mem.ty.with_lanes(count),
                start,
                count.next_multiple_of(self.gang.lanes),
            )
        } else {
            self.load_piece(mem, 0, least, count)
        };
        let component = |index| match self.b.ty(all).is_vector() {
            true => self.b.shuffle(&[all], distances.iter().map(|i| (i - least) as u16 + index)),
            false => self.b.splat(all, self.gang.lanes),
        };
        (0..mem.ty.lanes).map(component).collect()
    }

    /// Stores all lanes of a scalar, as [`Pattern::Runs`] describes them.
    pub fn store_runs(&mut self, mem: MemRef, length: u16, starts: &[i64], lanes: Value) {
        for (first, &start) in (0..).step_by(length.into()).zip(starts) {
            let run = self.b.shuffle(&[lanes], first..first + length);
            self.store_piece(mem, 0, start, run);
        }
    }
}
