//! Turns each strip into whole vectors over its interior and a scalar loop over its edges. A *strip*
//! is a loop that the schedule has vectorized, before it is cut into vectors.
//!
//! ```text
//! strip(8) x in 0..=33:                  for i in 0..=3:
//!   out[x] = in[clamp(x - 1)]              lanes(8) j in 0..=7:
//!          + in[clamp(x + 1)]      =>        out[8*i + j + 1] = in[8*i + j] + in[8*i + j + 2]
//!                                        for x in 0, 33:
//!                                          out[x] = in[clamp(x - 1)] + in[clamp(x + 1)]
//! ```
//!
//! The interior is found to the element, not to the vector, and the last vector may overlap the one
//! before. Where vectors that are not aligned are slow, `windows` or `edges` takes in the edges too.

use manylane_target::Target;

use super::cells::without_cells;
use super::edges::Edges;
use super::interior::Interior;
use super::periods::{self, Period};
use super::reshape::map_loops_by_processor;
use super::tree::{
    Buffers, Loop, LoopMode, Mapper, Stmt, branch, outer_buffers, substituted, walk,
};
use super::width::Weight;
use super::windows::{self, Covered};
use crate::term::{Term, Terms};

/// The most bytes of storage that each lane has to itself.
pub(crate) const MAX_LANE_STORAGE: i64 = 2048;

pub(crate) fn partition(
    terms: &mut Terms,
    buffers: &mut Buffers,
    target: &Target,
    is_automatic: bool,
    body: Vec<Stmt>,
) -> Vec<Stmt> {
    map_loops_by_processor(body, target, &mut |own, target| match own.kind {
        LoopMode::Strip { lanes, repeatable } if obstacle(terms, buffers, &own.body).is_none() => {
            let is_on_dsp = target.cpu_tuning().has_slow_unaligned_vectors;
            let mut vectorize = |terms: &mut Terms, own| {
                let mut lanes = lanes.into();
                if !is_automatic && !is_on_dsp {
                    let register = target.vector_bytes().into();
                    lanes =
                        Weight::of(terms, &own).on_cpu(terms, &own, (lanes, repeatable), register);
                }
                vectorize(terms, buffers, target, own, (lanes, repeatable))
            };
            let least = if is_on_dsp { target.vector_bytes().into() } else { periods::LEAST_BLOCK };
            match periods::in_blocks(terms, &own, (least, lanes.into()), &mut vectorize) {
                Some(covered) => with_edges(terms, &own, covered),
                None => vectorize(terms, own),
            }
        }
        LoopMode::Strip { .. } => vec![Stmt::For(Loop { kind: LoopMode::Serial, ..own })],
        _ => vec![Stmt::For(own)],
    })
}

fn vectorize(
    terms: &mut Terms,
    buffers: &mut Buffers,
    target: &Target,
    mut own: Loop,
    (mut lanes, repeatable): (i64, bool),
) -> Vec<Stmt> {
    let aligns = target.cpu_tuning().has_slow_unaligned_vectors;
    if aligns {
        let register = target.vector_bytes().into();
        own.body = without_cells(terms, &own.body).unwrap_or(own.body);
        lanes = Weight::of(terms, &own).on_hvx(lanes, register);
        if let Some(covered) = on_dsp(terms, buffers, &own, (lanes, repeatable), register) {
            return with_edges(terms, &own, covered);
        }
    }
    let tail = match (repeatable, aligns || Weight::of(terms, &own).is_light()) {
        (false, _) => Leftovers::Scalar,
        (true, false) => Leftovers::Overlapping,
        (true, true) => Leftovers::Peeled,
    };
    let masks = lanes > 1 && !aligns && prefers_masks(terms, buffers, target, &own.body);
    strip(terms, own, lanes, tail, masks, target.cpu_tuning().has_narrow_registers)
}

/// Vectors that take in a strip's edges, if that can be done.
fn on_dsp(
    terms: &mut Terms,
    buffers: &mut Buffers,
    own: &Loop,
    (lanes, repeatable): (i64, bool),
    register: i64,
) -> Option<Covered> {
    if lanes < register / 4 {
        return None;
    }
    let plain = Loop { body: Interior::of(own).body(terms, &own.body), ..own.clone() };
    let ((each, start), period) = match Period::of_phases(terms, &plain) {
        Some(period) => (period.unrolled(terms, own), period.length),
        None => ((own.clone(), own.first), 1),
    };
    let count = terms.extent(each.first, each.last);
    let slid = windows::slide(terms, buffers, &each, (lanes, repeatable), register);
    let is_whole = |it: &Covered| {
        it.reaches_ends && (repeatable || terms.as_int(count).is_some_and(|it| it % lanes == 0))
    };
    let edges = match slid.as_ref().is_some_and(is_whole) {
        true => None,
        false => Edges::new(terms, buffers, &each, lanes, register),
    };
    let covered = match edges {
        Some(edges) => {
            let mut all = grid(terms, buffers, &each, &edges, (lanes, repeatable), register);
            // Windows are quicker, and the sizes of a call may yet let them reach both ends.
            if let Some(slid) = slid {
                let suffices = terms.eq(slid.count, count);
                all.stmts = branch(terms, suffices, slid.stmts, all.stmts);
                all.count = terms.select(suffices, count, all.count);
            }
            all
        }
        None => slid?,
    };
    let skipped = terms.difference(covered.start, each.first);
    let start = terms.sum(&terms.linear(start).plus(period, &skipped));
    Some(Covered { start, count: terms.times(covered.count, period), ..covered })
}

/// Whole vectors from the strip's first iteration on. Only those within the interior do without `edges`.
fn grid(
    terms: &mut Terms,
    buffers: &mut Buffers,
    own: &Loop,
    edges: &Edges,
    (lanes, repeatable): (i64, bool),
    register: i64,
) -> Covered {
    let mut interior = Interior::of(own);
    let plain = interior.body(terms, &own.body);
    let (zero, width) = (terms.int(0), terms.int(lanes));
    let count = terms.extent(own.first, own.last);
    let mut vectors_in = |first: Term, last: Term, slack: i64| {
        let length = terms.sum(&terms.difference(last, first).offset(slack));
        terms.div(length, width)
    };
    let head = vectors_in(own.first, interior.first, lanes - 1);
    let inside = vectors_in(own.first, interior.last, 1);
    let whole = vectors_in(own.first, own.last, 1);
    let all = vectors_in(own.first, own.last, lanes);
    let head = terms.min(head, whole);
    let inside = terms.max(inside, head);
    let at = |terms: &mut Terms, vector: Term| {
        terms.sum(&terms.linear(own.first).plus(lanes, &terms.linear(vector)))
    };

    let step = Loop::counting(terms, head, LoopMode::Serial);
    let base = at(terms, step.counter);
    let vector = edges.vector(terms, buffers, base, width);
    let mut stmts = step.around(terms, vector);

    let (first, end) = (at(terms, head), at(terms, inside));
    let last = terms.offset(end, -1);
    let mut middle = Loop::over(terms, first, last, own.kind);
    middle.body = substituted(terms, &plain, own.counter, middle.counter);
    match windows::slide(terms, buffers, &middle, (lanes, false), register) {
        Some(slid) if slid.reaches_ends => stmts.extend(slid.stmts),
        _ => {
            let count = terms.extent(first, last);
            stmts
                .extend(vectors(terms, &middle, &middle.body, (count, lanes), Leftovers::Scalar).0);
        }
    }

    // A short strip is a masked vector, and so is the tail of one that must not overlap itself.
    let is_short = terms.as_int(count).is_some_and(|it| it < lanes);
    let overlaps = repeatable && !is_short;
    let rest = terms.sub(if overlaps { all } else { whole }, inside);
    let step = Loop::counting(terms, rest, LoopMode::Serial);
    let vector = terms.add(inside, step.counter);
    let (base, latest) = (at(terms, vector), terms.offset(own.last, 1 - lanes));
    let base = if overlaps { terms.min(base, latest) } else { base };
    let vector = edges.vector(terms, buffers, base, width);
    stmts.extend(step.around(terms, vector));
    if !overlaps {
        let base = at(terms, whole);
        let (left, is_left) = (terms.extent(base, own.last), terms.le(base, own.last));
        let tail = edges.vector(terms, buffers, base, left);
        stmts.extend(branch(terms, is_left, tail, Vec::new()));
    }

    let least = terms.int(if overlaps { lanes } else { 1 });
    let conditions = [terms.le(least, count), edges.can_run(terms)];
    let runs = terms.all(conditions);
    let count = terms.select(runs, count, zero);
    Covered {
        stmts: branch(terms, runs, stmts, Vec::new()),
        start: own.first,
        count,
        reaches_ends: true,
    }
}

/// What runs the iterations that are too few for a vector of their own.
#[derive(Clone, Copy, PartialEq)]
enum Leftovers {
    Scalar,
    /// The loop's last vector, moved back.
    Overlapping,
    /// Such a vector, after the loop, so that the others are evenly spaced and aligned alike.
    Peeled,
}

/// Why some statements cannot run in lanes, which cannot fail and have only a little storage.
pub(super) fn obstacle(terms: &Terms, buffers: &Buffers, body: &[Stmt]) -> Option<&'static str> {
    let mut bytes = 0;
    let mut found = None;
    walk(body, &mut |stmt| match *stmt {
        Stmt::Allocate(buffer, size) => {
            bytes += terms.as_int(size).unwrap_or(i32::MAX.into())
                * i64::from(buffers[buffer].ty.bytes());
        }
        Stmt::Check(..) => found = Some("each point makes a check that may fail"),
        Stmt::Print(..) => found = Some("it prints or is traced"),
        Stmt::Gpu(..) | Stmt::Serve(..) => found = Some("each point calls the runtime"),
        _ => {}
    });
    (bytes > MAX_LANE_STORAGE)
        .then_some("a function that is computed in each lane needs too much storage")
        .or(found)
}

/// A lane that runs a whole reduction is too much work to leave to scalar code.
fn prefers_masks(terms: &Terms, buffers: &Buffers, target: &Target, body: &[Stmt]) -> bool {
    let mut has_loop = false;
    walk(body, &mut |stmt| has_loop |= matches!(stmt, Stmt::For(_)));
    has_loop
        && outer_buffers(terms, body)
            .iter()
            .all(|it| target.has_masked_loads(8 * buffers[it.0].ty.bytes()))
}

fn strip(
    terms: &mut Terms,
    own: Loop,
    lanes: i64,
    tail: Leftovers,
    masks: bool,
    has_narrow_registers: bool,
) -> Vec<Stmt> {
    let mut interior = Interior::of(&own);
    let body = interior.body(terms, &own.body);
    let Interior { first, last, .. } = interior;
    let mut each = Loop { first, last, body, ..own };
    let (mut start, mut period) = (first, 1);
    if let Some(phases) = Period::of_phases(terms, &each) {
        ((each, start), period) = (phases.unrolled(terms, &each), phases.length);
        // A clamp of what has `x % period` in it is only now linear.
        let mut within = Interior::of(&each);
        let body = within.body(terms, &each.body);
        start = terms
            .sum(&terms.linear(start).plus(period, &terms.difference(within.first, each.first)));
        each = Loop { first: within.first, last: within.last, body, ..each };
    }
    let body = std::mem::take(&mut each.body);
    let fewer = lanes >> period.ilog2();
    let lanes = if fewer >= 8 && has_narrow_registers { fewer } else { lanes };
    let count = terms.extent(each.first, each.last);
    let (mut stmts, covered) = vectors(terms, &each, &body, (count, lanes), tail);

    if masks && period == 1 && (each.first, each.last) == (own.first, own.last) {
        let left = terms.sub(count, covered);
        let lane = Loop::counting(terms, left, LoopMode::Lanes(lanes as u16));
        let base = terms.add(own.first, covered);
        let at = terms.add(base, lane.counter);
        let is_needed = terms.le(lane.first, lane.last);
        let body = substituted(terms, &body, own.counter, at);
        let tail = lane.around(terms, body);
        stmts.extend(branch(terms, is_needed, tail, Vec::new()));
        return stmts;
    }

    let count = terms.times(covered, period);
    with_edges(terms, &own, Covered { stmts, start, count, reaches_ends: false })
}

/// One loop takes both edges, by stepping over what the vectors have covered.
fn with_edges(terms: &mut Terms, own: &Loop, vectors: Covered) -> Vec<Stmt> {
    let Covered { mut stmts, start, count: covered, .. } = vectors;
    let all = terms.extent(own.first, own.last);
    let left = terms.sub(all, covered);
    let edge = Loop::counting(terms, left, LoopMode::Serial);
    let plain = terms.add(own.first, edge.counter);
    let zero = terms.int(0);
    let is_past = terms.le(start, plain);
    let skip = terms.select(is_past, covered, zero);
    let at = terms.add(plain, skip);
    if terms.as_int(left).is_none_or(|left| left > 0) {
        let body = substituted(terms, &own.body, own.counter, at);
        stmts.extend(edge.around(terms, body));
    }
    stmts
}

/// Runs as many of the `count` iterations of `each` as whole vectors can. Returns how many that is.
fn vectors(
    terms: &mut Terms,
    each: &Loop,
    body: &[Stmt],
    (count, lanes): (Term, i64),
    tail: Leftovers,
) -> (Vec<Stmt>, Term) {
    let zero = terms.int(0);
    let lanes = match terms.as_int(count) {
        Some(..=1) => return (Vec::new(), zero),
        Some(few) if few < lanes => 1 << few.ilog2(),
        _ if lanes == 1 => return (Vec::new(), zero),
        _ => lanes,
    };
    let count = terms.at_least(count, 0);
    let width = terms.int(lanes);
    let enough = terms.le(width, count);
    let latest = terms.sub(count, width);
    let whole = terms.div(count, width);
    let rounded_up = terms.last(count, width);
    let filled = terms.times(whole, lanes);
    let all = terms.div(rounded_up, width);
    let steps =
        if tail == Leftovers::Overlapping { terms.select(enough, all, zero) } else { whole };
    let covered =
        if tail == Leftovers::Scalar { filled } else { terms.select(enough, count, zero) };
    let vector_at = |terms: &mut Terms, offset| {
        let lane = Loop::counting(terms, width, LoopMode::Lanes(lanes as u16));
        let base = terms.add(each.first, offset);
        let at = terms.add(base, lane.counter);
        let vector = substituted(terms, body, each.counter, at);
        lane.around(terms, vector)
    };
    let step = Loop::counting(terms, steps, LoopMode::Serial);
    let mut offset = terms.times(step.counter, lanes);
    if tail == Leftovers::Overlapping {
        offset = terms.min(offset, latest);
    }
    let vector = vector_at(terms, offset);
    let mut stmts = step.around(terms, vector);
    if tail == Leftovers::Peeled {
        let beyond = terms.offset(filled, 1);
        let is_left = terms.le(beyond, covered);
        let last = vector_at(terms, latest);
        stmts.extend(branch(terms, is_left, last, Vec::new()));
    }
    (stmts, covered)
}
