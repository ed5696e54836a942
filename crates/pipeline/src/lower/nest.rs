//! The loops of one stage, and the coordinates that their counters stand for.
//!
//! `split(x, xo, xi, 8)` of 20 points gives loops of 3 and 8 iterations. With a guarded tail, `x` is
//! `8*xo + xi` where that is below 20. With a shifted tail it is `smin(8*xo, 12) + xi`, so the last
//! piece overlaps the one before.

use super::graph::{Region, Stage};
use super::tree::{Loop, LoopMode};
use crate::language::schedule::Step;
use crate::term::{Span, Term, Terms};
use crate::{LoopKind, Result, TailStrategy, bail, ensure};

/// The most iterations of a loop that is unrolled or vectorized whole.
const MAX_CONSTANT_EXTENT: i64 = 4096;

/// A split by at most this has a tail so short that overlapping it costs next to nothing.
const SHORT_FACTOR: i64 = 16;

/// What decides the shape of a stage's loops, besides its schedule.
pub(crate) struct Setting<'a> {
    pub name: &'a str,
    pub is_update: bool,
    /// The stage runs within a vector loop, so its own loops are plain.
    pub in_lanes: bool,
    /// A vector that is not aligned is slow, so the edges of a row should come as seldom as they can.
    pub aligns_vectors: bool,
    pub has_gpu: bool,
    /// The stage runs within a loop over GPU blocks.
    pub in_blocks: bool,
    /// A function that is computed within it has a loop that needs a constant extent.
    pub has_rigid_producer: bool,
    pub max_lanes: u16,
    /// Whether anything happens in the loop at each position, besides the loops within it.
    pub is_busy: &'a dyn Fn(usize) -> bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Tail {
    Guard,
    Shift,
    /// The split only gives a vector width, so its two loops are one [`LoopMode::Strip`].
    Merged,
}

pub(crate) struct Nest<'a> {
    stage: &'a Stage,
    /// The first and last value of each root variable.
    ranges: Region,
    /// By the number of a variable.
    extents: Vec<Term>,
    /// By step.
    tails: Vec<Tail>,
    factors: Vec<Term>,
    /// By position: the loop, and the variable that it counts. A merged split has one for two.
    loops: Vec<Option<(Loop, usize)>>,
}

impl Stage {
    /// The extent of a variable that is the inner part of a split by a constant.
    pub fn constant_extent(&self, terms: &Terms, number: usize) -> Option<i64> {
        let makes = |step: &Step| matches!(*step, Step::Split { inner, .. } if inner == number);
        terms.as_int(self.factors[self.loops.steps.iter().position(makes)?])
    }

    /// Whether a loop is unrolled, or is vectorized without a serial loop of its own around it.
    pub fn is_rigid(&self) -> bool {
        (0..self.loops.nest.len()).any(|position| self.needs_constant_extent(position))
    }

    fn needs_constant_extent(&self, position: usize) -> bool {
        match self.loops.nest[position].kind {
            LoopKind::Unrolled => true,
            LoopKind::Vectorized => self.strip_step(position).is_none(),
            _ => false,
        }
    }

    /// The split whose inner loop is the vector loop at `position`, and whose outer loop is next.
    fn strip_step(&self, position: usize) -> Option<usize> {
        let [lanes, around] = [position, position + 1].map(|at| self.loops.nest.get(at));
        let lanes = lanes?;
        let around = around?;
        let makes = |step: &Step| matches!(*step, Step::Split { inner, outer, .. } if (inner, outer) == (lanes.number, around.number));
        let step = self.loops.steps.iter().position(makes)?;
        (lanes.kind == LoopKind::Vectorized
            && matches!(around.kind, LoopKind::Serial | LoopKind::Unrolled | LoopKind::Vectorized))
        .then_some(step)
    }

    /// The split whose inner loop is the vector loop at `position`, and the position of its outer
    /// loop, if that is serial and only unrolled loops lie between.
    fn tile_step(&self, position: usize) -> Option<(usize, usize)> {
        let nest = &self.loops.nest;
        let around = (position + 1..nest.len()).find(|&at| nest[at].kind != LoopKind::Unrolled)?;
        let ends = (nest[position].number, nest[around].number);
        let makes = |step: &Step| matches!(*step, Step::Split { inner, outer, .. } if (inner, outer) == ends);
        let step = self.loops.steps.iter().position(makes)?;
        (nest[around].kind == LoopKind::Serial).then_some((step, around))
    }

    /// Whether a loop that needs a constant extent comes from the variable with this number.
    fn leads_to_rigid_loop(&self, number: usize) -> bool {
        let next = |step: &Step| match *step {
            Step::Split { old, outer, inner, .. } if old == number => {
                [outer, inner].into_iter().any(|it| self.leads_to_rigid_loop(it))
            }
            Step::Fuse { inner, outer, fused } if inner == number || outer == number => {
                self.leads_to_rigid_loop(fused)
            }
            _ => false,
        };
        let position = self.loops.nest.iter().position(|it| it.number == number);
        position.is_some_and(|at| self.needs_constant_extent(at))
            || self.loops.steps.iter().any(next)
    }
}

impl<'a> Nest<'a> {
    pub fn new(
        terms: &mut Terms,
        stage: &'a Stage,
        region: &Region,
        setting: &Setting,
    ) -> Result<Nest<'a>> {
        let ranges = stage.root_ranges(region);
        let zero = terms.int(0);
        let mut extents: Vec<Term> = ranges.iter().map(|&span| terms.length(span)).collect();
        extents.resize(stage.loops.numbers, zero);
        let factors = stage.factors.iter().map(|&factor| terms.at_least(factor, 1)).collect();
        let mut nest =
            Nest { stage, ranges, extents, tails: Vec::new(), factors, loops: Vec::new() };
        for (step, &factor) in stage.loops.steps.iter().zip(&nest.factors) {
            nest.tails.push(match *step {
                Step::Split { old, outer, inner, tail, .. } => {
                    let rounded_up = terms.last(nest.extents[old], factor);
                    (nest.extents[inner], nest.extents[outer]) =
                        (factor, terms.div(rounded_up, factor));
                    let gains = terms.as_int(factor).is_some_and(|factor| factor <= SHORT_FACTOR)
                        || setting.has_rigid_producer
                        || stage.leads_to_rigid_loop(inner);
                    let automatic = tail == TailStrategy::Auto && !setting.is_update && gains;
                    if automatic || tail == TailStrategy::ShiftInwards {
                        Tail::Shift
                    } else {
                        Tail::Guard
                    }
                }
                Step::Fuse { inner, outer, fused } => {
                    let [a, b] = [inner, outer].map(|part| terms.at_least(nest.extents[part], 0));
                    nest.extents[fused] = terms.mul(a, b);
                    Tail::Guard
                }
            });
        }
        let mut vectorized = setting.in_lanes;
        while let Some(it) = stage.loops.nest.get(nest.loops.len()) {
            let position = nest.loops.len();
            let is_merged = |(step, tail): (&Step, &Tail)| {
                *tail == Tail::Merged
                    && matches!(*step, Step::Split { outer, .. } if outer == it.number)
            };
            if stage.loops.steps.iter().zip(&nest.tails).any(is_merged) {
                nest.loops.push(None);
                continue;
            }
            let (number, kind) = nest.shape(terms, position, vectorized, setting)?;
            let Span { first, last } = match nest.ranges.get(number) {
                Some(&range) => range,
                None => terms.span(zero, nest.extents[number]),
            };
            let mut own = Loop::over(terms, first, last, kind);
            terms.named(own.counter, it.var.stem());
            if first == last {
                own.counter = first;
            }
            vectorized |= matches!(kind, LoopMode::Strip { .. });
            nest.loops.push(Some((own, number)));
        }
        // What is inside the vector loop runs once for each lane, on the thread that runs them.
        let inside = nest
            .loops
            .iter_mut()
            .flatten()
            .map(|(it, _)| it)
            .take_while(|it| vectorized && !matches!(it.kind, LoopMode::Strip { .. }));
        inside.filter(|it| it.kind == LoopMode::Parallel).for_each(|it| it.kind = LoopMode::Serial);
        Ok(nest)
    }

    /// The variable that the loop at `position` counts, and how it runs.
    fn shape(
        &mut self,
        terms: &mut Terms,
        position: usize,
        vectorized: bool,
        setting: &Setting,
    ) -> Result<(usize, LoopMode)> {
        let stage = self.stage;
        let it = self.stage.loops.nest[position];
        let constant = |terms: &Terms, number: usize| {
            terms.upper_bound(self.extents[number], MAX_CONSTANT_EXTENT)
        };
        let most = match (it.kind, constant(terms, it.number)) {
            (LoopKind::Serial, _) => return Ok((it.number, LoopMode::Serial)),
            (LoopKind::Parallel, _) => return Ok((it.number, LoopMode::Parallel)),
            (LoopKind::GpuBlocks, _) if !setting.has_gpu => bail!(
                Schedule,
                "{} has GPU blocks, but the target has no GPU: use host-cuda or host-opencl",
                setting.name
            ),
            (LoopKind::GpuBlocks, _) => return Ok((it.number, LoopMode::Blocks)),
            (LoopKind::GpuThreads, _) => {
                let in_blocks = setting.in_blocks
                    || stage.loops.nest[position..].iter().any(|it| it.kind == LoopKind::GpuBlocks);
                ensure!(
                    in_blocks,
                    Schedule,
                    "the GPU threads of {} over {} are not within GPU blocks",
                    setting.name,
                    it.var
                );
                return Ok((it.number, LoopMode::Threads));
            }
            (_, Some(most)) => most.max(1),
            (kind, None) => bail!(
                Schedule,
                "cannot `{kind}` the loop of {} over {}: its extent is not bounded by a constant of at most \
                 {MAX_CONSTANT_EXTENT}; split it, or give the function a bound",
                setting.name,
                it.var
            ),
        };
        if it.kind == LoopKind::Unrolled || vectorized {
            let unrolls = it.kind == LoopKind::Unrolled || !setting.in_lanes;
            return Ok((
                it.number,
                if unrolls { LoopMode::Unrolled(most as u32) } else { LoopMode::Serial },
            ));
        }
        let strip = |lanes: i64| LoopMode::Strip {
            lanes: lanes.min(setting.max_lanes.into()) as u16,
            repeatable: !setting.is_update,
        };
        if let Some(step) = stage.strip_step(position).filter(|_| !(setting.is_busy)(position + 1))
            && let Step::Split { old, .. } = stage.loops.steps[step]
        {
            // Unrolled vectors are one wide vector.
            let lanes = match stage.loops.nest[position + 1].kind {
                LoopKind::Serial => Some(most),
                _ => constant(terms, old)
                    .map(|all| if terms.as_int(self.extents[old]).is_some() { all } else { most }),
            };
            if let Some(lanes) = lanes {
                self.tails[step] = Tail::Merged;
                return Ok((old, strip(lanes.max(1))));
            }
        }
        // A row of tiles is one strip, whose edges then come once and not in each tile.
        if setting.aligns_vectors
            && let Some((step, around)) = stage.tile_step(position)
            && !(position + 1..=around).any(setting.is_busy)
            && let Step::Split { old, .. } = stage.loops.steps[step]
        {
            self.tails[step] = Tail::Merged;
            return Ok((old, strip(most)));
        }
        Ok((it.number, strip(most)))
    }

    pub fn loop_at(&self, position: usize) -> Option<&Loop> {
        self.loops[position].as_ref().map(|(it, _)| it)
    }

    /// What one iteration of the loop at `position` covers of each root variable, and the
    /// conditions under which that is not empty. At position 0 the ranges are points.
    pub fn cover(&self, terms: &mut Terms, position: usize) -> (Region, Vec<Term>) {
        let zero = terms.int(0);
        let whole: Region = self.extents.iter().map(|&extent| terms.span(zero, extent)).collect();
        let mut spans = whole.clone();
        let mut fixed = vec![false; whole.len()];
        for (it, number) in self.loops[position..].iter().flatten() {
            let offset = terms.sub(it.counter, it.first);
            spans[*number] = Span::point(offset);
            fixed[*number] = true;
        }
        let mut guards = Vec::new();
        for (at, step) in self.stage.loops.steps.iter().enumerate().rev() {
            match *step {
                Step::Split { old, outer, inner, .. } => {
                    if self.tails[at] == Tail::Merged || !fixed[outer] && !fixed[inner] {
                        continue;
                    }
                    let factor = self.factors[at];
                    let last = whole[old].last;
                    let mut end = |piece: Term, within: Term| {
                        let mut start = terms.mul(piece, factor);
                        if self.tails[at] == Tail::Shift {
                            let latest = terms.sub(self.extents[old], factor);
                            start = terms.min(start, latest);
                            start = terms.max(start, zero);
                        }
                        terms.add(start, within)
                    };
                    let low = end(spans[outer].first, spans[inner].first);
                    let high = end(spans[outer].last, spans[inner].last);
                    guards.push(terms.le(low, last));
                    let last = if low == high { low } else { terms.min(high, last) };
                    spans[old] = Span { first: low, last };
                    fixed[old] = true;
                }
                Step::Fuse { inner, outer, fused } if fixed[fused] => {
                    let extent = self.extents[inner];
                    spans[outer] = spans[fused].map(|end| terms.div(end, extent));
                    fixed[outer] = true;
                    if spans[fused].first == spans[fused].last {
                        let offset = terms.rem(spans[fused].first, extent);
                        spans[inner] = Span::point(offset);
                        fixed[inner] = true;
                    }
                }
                Step::Fuse { .. } => {}
            }
        }
        let place =
            |(range, offsets): (&Span, Span)| offsets.map(|end| terms.add(range.first, end));
        (self.ranges.iter().zip(spans).map(place).collect(), guards)
    }
}
