//! Turns each strip into whole vectors over its interior and a scalar loop over its edges.
//!
//! The interior is where no clamp of an address bites and every likely condition holds. It is found
//! to the element, not to the vector: under a 5×5 stencil two elements at each end of a row are
//! scalar, and the rest is vectors with no clamp, the last one overlapping the one before.

use cranelift_entity::PrimaryMap;
use manylane_ir::BinaryOp;
use manylane_target::{Features, Target};
use rustc_hash::FxHashMap;

use super::interval::{Interval, Intervals};
use super::reshape::map_loops;
use super::tree::{
    Buffer, Loop, Mapper, Run, Stmt, Write, branch, outer_buffers, substituted, walk,
};
use crate::language::op::Op;
use crate::term::{BufferId, Kind, Linear, Term, Terms};

/// The most bytes of storage that each lane has to itself.
pub(crate) const MAX_LANE_STORAGE: i64 = 2048;

/// The most iterations that one lane takes, to make the addresses of an upsampling adjacent.
const MAX_PHASES: i64 = 4;

/// For HVX, a vector that overlaps the one before gets code of its own, so that the others are
/// all aligned alike.
pub(crate) fn partition(
    terms: &mut Terms,
    buffers: &PrimaryMap<BufferId, Buffer>,
    target: &Target,
    body: Vec<Stmt>,
) -> Vec<Stmt> {
    map_loops(body, &mut |own| match own.kind {
        Run::Strip { lanes, repeatable } if fits_in_lanes(terms, buffers, &own.body) => {
            let tail = match (repeatable, target.has(Features::HVX)) {
                (false, _) => Tail::Scalar,
                (true, false) => Tail::Overlapping,
                (true, true) => Tail::Peeled,
            };
            let masks = lanes > 1 && prefers_masks(terms, buffers, target, &own.body);
            strip(terms, own, lanes.into(), tail, masks)
        }
        Run::Strip { .. } => vec![Stmt::For(Loop { kind: Run::Serial, ..own })],
        _ => vec![Stmt::For(own)],
    })
}

/// What runs the iterations that are too few for a vector of their own.
#[derive(Clone, Copy, PartialEq)]
enum Tail {
    Scalar,
    /// The loop's last vector, moved back.
    Overlapping,
    /// Such a vector, after the loop.
    Peeled,
}

/// Lanes cannot fail, and have only a little storage.
fn fits_in_lanes(terms: &Terms, buffers: &PrimaryMap<BufferId, Buffer>, body: &[Stmt]) -> bool {
    let mut bytes = 0;
    walk(body, &mut |stmt| match *stmt {
        Stmt::Allocate(buffer, size) => {
            bytes += terms.as_int(size).unwrap_or(i32::MAX.into())
                * i64::from(buffers[buffer].ty.bytes());
        }
        Stmt::Check(..) | Stmt::Gpu(..) => bytes += MAX_LANE_STORAGE + 1,
        _ => {}
    });
    bytes <= MAX_LANE_STORAGE
}

/// A lane that runs a whole reduction is too much work to leave to scalar code.
fn prefers_masks(
    terms: &Terms,
    buffers: &PrimaryMap<BufferId, Buffer>,
    target: &Target,
    body: &[Stmt],
) -> bool {
    let mut has_loop = false;
    walk(body, &mut |stmt| has_loop |= matches!(stmt, Stmt::For(_)));
    has_loop
        && outer_buffers(terms, body)
            .iter()
            .all(|it| target.has_masked_loads(8 * buffers[it.0].ty.bytes()))
}

fn strip(terms: &mut Terms, own: Loop, lanes: i64, tail: Tail, masks: bool) -> Vec<Stmt> {
    let (addresses, values, inner) = Default::default();
    let mut interior = Interior {
        counter: own.counter,
        first: own.first,
        last: own.last,
        inner,
        addresses,
        values,
    };
    let body = interior.body(terms, &own.body);
    let Phased { each, start, period, body } = Phased::new(terms, &interior, body);
    let lanes = if lanes / period >= 8 { lanes / period } else { lanes };
    let count = terms.extent(each.first, each.last);
    let (mut stmts, covered) = vectors(terms, &each, &body, (count, lanes), tail);

    if masks && period == 1 && (each.first, each.last) == (own.first, own.last) {
        let left = terms.sub(count, covered);
        let lane = Loop::counting(terms, left, Run::Lanes(lanes as u16));
        let base = terms.add(own.first, covered);
        let (at, is_needed) = (terms.add(base, lane.counter), terms.le(lane.first, lane.last));
        let body = substituted(terms, &body, own.counter, at);
        let tail = lane.around(terms, body);
        stmts.extend(branch(terms, is_needed, tail, Vec::new()));
        return stmts;
    }

    // One loop takes both edges, by stepping over what the vectors have covered.
    let (covered, all) = (terms.times(covered, period), terms.extent(own.first, own.last));
    let left = terms.sub(all, covered);
    let edge = Loop::counting(terms, left, Run::Serial);
    let (plain, zero) = (terms.add(own.first, edge.counter), terms.int(0));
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
    tail: Tail,
) -> (Vec<Stmt>, Term) {
    let zero = terms.int(0);
    let lanes = match terms.as_int(count) {
        Some(..=1) => return (Vec::new(), zero),
        Some(few) if few < lanes => 1 << few.ilog2(),
        _ if lanes == 1 => return (Vec::new(), zero),
        _ => lanes,
    };
    let (count, width) = (terms.at_least(count, 0), terms.int(lanes));
    let (enough, latest) = (terms.le(width, count), terms.sub(count, width));
    let (whole, rounded_up) = (terms.div(count, width), terms.last(count, width));
    let (filled, all) = (terms.times(whole, lanes), terms.div(rounded_up, width));
    let steps = if tail == Tail::Overlapping { terms.select(enough, all, zero) } else { whole };
    let covered = if tail == Tail::Scalar { filled } else { terms.select(enough, count, zero) };
    let vector_at = |terms: &mut Terms, offset| {
        let lane = Loop::counting(terms, width, Run::Lanes(lanes as u16));
        let base = terms.add(each.first, offset);
        let at = terms.add(base, lane.counter);
        let vector = substituted(terms, body, each.counter, at);
        lane.around(terms, vector)
    };
    let step = Loop::counting(terms, steps, Run::Serial);
    let mut offset = terms.times(step.counter, lanes);
    if tail == Tail::Overlapping {
        offset = terms.min(offset, latest);
    }
    let vector = vector_at(terms, offset);
    let mut stmts = step.around(terms, vector);
    if tail == Tail::Peeled {
        let beyond = terms.offset(filled, 1);
        let is_left = terms.le(beyond, covered);
        let last = vector_at(terms, latest);
        stmts.extend(super::tree::branch(terms, is_left, last, Vec::new()));
    }
    (stmts, covered)
}

/// The interior as a loop each of whose iterations does `period` of the original ones, so that
/// `x / period` and `x % period` are linear in it.
struct Phased {
    each: Loop,
    /// The original counter's value in the first iteration.
    start: Term,
    period: i64,
    body: Vec<Stmt>,
}

impl Phased {
    fn new(terms: &mut Terms, interior: &Interior, body: Vec<Stmt>) -> Phased {
        let Interior { counter, first, last, .. } = *interior;
        let Some((period, shift)) = periodicity(terms, interior, &body) else {
            let each = Loop { counter, first, last, kind: Run::Serial, body: Vec::new() };
            return Phased { each, start: first, period: 1, body };
        };
        let whole_periods = |terms: &mut Terms, end: Term, slack: i64| {
            let shifted = terms.sum(&terms.linear(end).plus(1, &shift).offset(slack));
            terms.div_by(shifted, period)
        };
        let (first, last) =
            (whole_periods(terms, first, period - 1), whole_periods(terms, last, 1 - period));
        let each = Loop::over(terms, first, last, Run::Serial);
        let original = |terms: &mut Terms, group: Term, phase: i64| {
            terms.sum(&terms.linear(group).times(period).plus(-1, &shift).offset(phase))
        };
        let phase = |phase| {
            let at = original(terms, each.counter, phase);
            substituted(terms, &body, counter, at)
        };
        let body = (0..period).flat_map(phase).collect();
        Phased { start: original(terms, first, 0), each, period, body }
    }
}

/// The greatest small constant by which `counter + shift` is divided, and that shift.
fn periodicity(terms: &Terms, interior: &Interior, body: &[Stmt]) -> Option<(i64, Linear)> {
    let mut roots = Vec::new();
    walk(body, &mut |stmt| roots.extend(stmt.terms()));
    let division = |term: Term| {
        let is_division = matches!(terms.op(term), Some(Op::Div | Op::Mod)) && !terms[term].reads;
        let (&[dividend, divisor], true) = (&terms[term].args[..], is_division) else {
            return None;
        };
        let sum = terms.linear(dividend);
        let shift = Linear { constant: 0, ..sum.without(interior.counter) };
        let is_fixed = shift.parts.iter().all(|part| !interior.varies(terms, part.0));
        let period = terms.as_int(divisor).filter(|period| (2..=MAX_PHASES).contains(period))?;
        (sum.multiple_of(interior.counter) == 1 && is_fixed).then_some((period, shift))
    };
    terms.collect(roots, |_| true).into_iter().filter_map(division).max_by_key(|found| found.0)
}

/// Simplifies a strip's body for its interior, and narrows the interior to where that is right.
struct Interior {
    counter: Term,
    first: Term,
    last: Term,
    /// The loops within the strip, outer ones first.
    inner: Vec<Term>,
    addresses: FxHashMap<Term, Term>,
    values: FxHashMap<Term, Term>,
}

impl Interior {
    fn varies(&self, terms: &Terms, term: Term) -> bool {
        self.inner.iter().chain([&self.counter]).any(|&counter| terms.uses(term, counter))
    }

    /// Narrows the interior to where `sum <= 0` throughout the inner loops, if it can.
    fn require(&mut self, terms: &mut Terms, sum: &Linear) -> bool {
        let mut worst = terms.sum(sum);
        for &counter in self.inner.iter().rev() {
            if terms.uses(worst, counter) {
                let limits = terms
                    .limits(counter)
                    .map_or(Interval::default(), |it| Interval::between(it.0, it.1));
                let Some(max) = Intervals::new(terms, None, [(counter, limits)]).of(worst).max
                else {
                    return false;
                };
                worst = max;
            }
        }
        match terms.solve(&terms.linear(worst), self.counter) {
            Some((bound, true)) => self.last = terms.min(self.last, bound),
            Some((bound, false)) => self.first = terms.max(self.first, bound),
            None => return false,
        }
        true
    }

    /// Drops the parts of a likely condition that depend on the position in the strip.
    fn without_tests(&mut self, terms: &mut Terms, term: Term) -> Term {
        if terms.op(term) != Some(Op::Likely) {
            return term;
        }
        let mut tests = terms.conjuncts(term);
        tests.retain(|&test| !terms.inequality(test).is_some_and(|sum| self.require(terms, &sum)));
        terms.all(tests)
    }

    /// Takes the operand of a minimum or maximum that moves along the strip.
    fn without_clamp(&mut self, terms: &mut Terms, term: Term) -> Term {
        let (Some(Op::Binary(op @ (BinaryOp::Smin | BinaryOp::Smax))), &[a, b]) =
            (terms.op(term), &terms[term].args[..])
        else {
            return self.without_tests(terms, term);
        };
        let (moving, limit) = match [a, b].map(|it| terms.uses(it, self.counter)) {
            _ if terms[term].reads || terms[term].ty != crate::Type::I32 => return term,
            [true, false] => (a, b),
            [false, true] => (b, a),
            _ => return term,
        };
        let excess =
            terms.difference(moving, limit).times(if op == BinaryOp::Smin { 1 } else { -1 });
        if self.require(terms, &excess) { moving } else { term }
    }

    fn address(&mut self, terms: &mut Terms, offset: Term) -> Term {
        let mut done = std::mem::take(&mut self.addresses);
        let offset =
            terms.rewrite(offset, &mut done, &|it| !it.args.is_empty(), &mut |terms, it| {
                self.without_clamp(terms, it)
            });
        self.addresses = done;
        offset
    }
}

impl Mapper for Interior {
    fn value(&mut self, terms: &mut Terms, term: Term) -> Term {
        let mut done = std::mem::take(&mut self.values);
        let mut simplify = |terms: &mut Terms, term: Term| match terms[term].kind {
            Kind::Load(_) => {
                let offset = self.address(terms, terms[term].args[0]);
                terms.with_args(term, &[offset])
            }
            _ => self.without_tests(terms, term),
        };
        let term = terms.rewrite(term, &mut done, &|it| !it.args.is_empty(), &mut simplify);
        self.values = done;
        term
    }

    fn write(&mut self, terms: &mut Terms, write: &Write) -> Write {
        Write {
            offset: self.address(terms, write.offset),
            value: self.value(terms, write.value),
            ..*write
        }
    }

    fn enter(&mut self, _terms: &mut Terms, inner: &Loop) -> Term {
        self.inner.push(inner.counter);
        inner.counter
    }
}
