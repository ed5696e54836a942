//! Runs the edges of a strip as vectors too, for HVX, where one scalar iteration costs nearly as much
//! as a whole vector. Each row that is read through a clamp is first copied with its edges repeated.
//!
//! ```text
//! strip(128) x:                            row[i] = in[clamp(base - 1 + i)], for i in 0..130
//!   out[x] = in[clamp(x - 1)]       =>     out[base + lane] = row[lane] + row[lane + 2]
//!          + in[clamp(x + 1)]
//! ```

use manylane_ir::BinaryOp::{self, Smax, Smin};
use rustc_hash::FxHashMap;

use super::interior::Interior;
use super::near::scattered;
use super::tree::{
    Buffer, Buffers, Loop, LoopMode, Mapper, Replace, Stmt, Write, branch, substituted, walk,
};
use crate::Type;
use crate::facts::MAX_CHANNELS;
use crate::language::op::Op;
use crate::term::{BufferId, Kind, Linear, Span, Term, Terms};

/// The furthest apart that the taps of a row may be.
const MAX_SPAN: i64 = 512;

/// The elements `buffer[origin + stride * clamps(step * counter + shift + tap)]`.
#[derive(PartialEq)]
struct Source {
    buffer: BufferId,
    origin: Linear,
    stride: i64,
    /// Outermost first.
    clamps: Vec<(BinaryOp, Term)>,
    step: i64,
    shift: Linear,
}

struct Row {
    source: Source,
    /// Each load, and its tap.
    loads: Vec<(Term, Linear)>,
    least_tap: i64,
    greatest_tap: i64,
}

/// A row, and where it is copied to. The copy has a vector's room before and after.
struct RowCopy {
    row: Row,
    buffer: BufferId,
    /// The lanes of a register.
    lanes: i64,
    length: i64,
    /// The first and last clamped coordinate that the strip reads.
    readable: Span,
}

/// A strip's body in a form that is right for any of its vectors.
pub(super) struct Edges {
    counter: Term,
    /// Stands for the counter's value in the first lane.
    base: Term,
    lanes: i64,
    copies: Vec<RowCopy>,
    body: Vec<Stmt>,
}

impl Edges {
    /// `None` if an edge would need more gathers or scatters than the interior does.
    pub fn new(
        terms: &mut Terms,
        buffers: &mut Buffers,
        own: &Loop,
        lanes: i64,
        register: i64,
    ) -> Option<Edges> {
        let base = terms.counter(own.first, own.last);
        let lane = terms.difference(own.counter, base);
        let mut loads = FxHashMap::default();
        let mut copies = Vec::new();
        for row in clamped_rows(terms, own) {
            let Source { buffer, step, .. } = row.source;
            let ty = buffers[buffer].ty;
            let each = register / i64::from(ty.bytes());
            let length = step * (lanes - 1) + row.greatest_tap - row.least_tap + 1;
            let size = (length as u64).next_multiple_of(each as u64) + 2 * each as u64;
            let name = format!("{}_edge", buffers[buffer].name);
            let buffer = buffers.push(Buffer::storage(&name, ty, Some(size)));
            for (load, tap) in &row.loads {
                let offset = terms.sum(&tap.clone().plus(step, &lane).offset(each - row.least_tap));
                loads.insert(*load, terms.load(buffer, ty, offset));
            }
            let [first, last] =
                [(own.first, row.least_tap), (own.last, row.greatest_tap)].map(|(at, tap)| {
                    let coordinate = row.source.coordinate(terms, at, tap);
                    row.source.clamped(terms, coordinate)
                });
            copies.push(RowCopy {
                row,
                buffer,
                lanes: each,
                length,
                readable: Span { first, last },
            });
        }
        let body = Replace(loads).body(terms, &own.body);
        let interior = Interior::of(own).body(terms, &own.body);
        (scattered(terms, &body, own.counter) <= scattered(terms, &interior, own.counter))
            .then_some(Edges { counter: own.counter, base, lanes, copies, body })
    }

    /// Whether each row is as long as a register, or else has a constant length.
    pub fn can_run(&self, terms: &mut Terms) -> Term {
        let mut conditions = Vec::new();
        for copy in &self.copies {
            let (lanes, length) = (terms.int(copy.lanes), terms.length(copy.readable));
            conditions.extend(terms.as_int(length).is_none().then(|| terms.le(lanes, length)));
        }
        terms.all(conditions)
    }

    /// Runs `count` iterations, which fit in one vector, from `base` on.
    pub fn vector(
        &self,
        terms: &mut Terms,
        buffers: &Buffers,
        base: Term,
        count: Term,
    ) -> Vec<Stmt> {
        let mut stmts = Vec::new();
        for copy in &self.copies {
            let size = buffers[copy.buffer].elements.expect("a copy has a constant size");
            stmts.push(Stmt::Allocate(copy.buffer, terms.number(Type::I64, size.into())));
            stmts.extend(copy.fill(terms, buffers[copy.buffer].ty, base));
        }
        let lane = Loop::counting(terms, count, LoopMode::Lanes(self.lanes as u16));
        let at = terms.add(base, lane.counter);
        let body = substituted(terms, &self.body, self.base, base);
        let body = substituted(terms, &body, self.counter, at);
        stmts.extend(lane.around(terms, body));
        stmts.extend(self.copies.iter().map(|copy| Stmt::Free(copy.buffer)));
        stmts
    }
}

/// The rows that a strip reads through clamps, and does not write.
fn clamped_rows(terms: &Terms, own: &Loop) -> Vec<Row> {
    let mut roots = Vec::new();
    let mut written = Vec::new();
    let mut inner = FxHashMap::default();
    let mut is_conditional = false;
    walk(&own.body, &mut |stmt| {
        roots.extend(stmt.terms());
        match stmt {
            Stmt::Store(writes) => written.extend(writes.iter().map(|write| write.buffer)),
            Stmt::For(it) => {
                let ends = terms.as_int(it.first).zip(terms.as_int(it.last));
                is_conditional |= ends.is_none();
                inner.extend(ends.map(|ends| (it.counter, ends)));
            }
            Stmt::If { .. } => is_conditional = true,
            _ => {}
        }
    });
    // What may never be read need not be in its buffer.
    roots.retain(|_| !is_conditional);
    let mut rows: Vec<Row> = Vec::new();
    for load in terms.accesses(roots) {
        let found = Source::of(terms, load, own.counter, &inner);
        let Some((source, tap)) = found.filter(|it| !written.contains(&it.0.buffer)) else {
            continue;
        };
        let (mut least_tap, mut greatest_tap) = (tap.constant, tap.constant);
        for &(counter, multiple) in &tap.parts {
            let (first, last) = inner[&counter];
            least_tap += (first * multiple).min(last * multiple);
            greatest_tap += (first * multiple).max(last * multiple);
        }
        match rows.iter_mut().find(|row| row.source == source) {
            Some(row) => {
                row.loads.push((load, tap));
                row.least_tap = row.least_tap.min(least_tap);
                row.greatest_tap = row.greatest_tap.max(greatest_tap);
            }
            None => rows.push(Row { source, loads: vec![(load, tap)], least_tap, greatest_tap }),
        }
    }
    rows.retain(|row| row.greatest_tap - row.least_tap <= MAX_SPAN);
    rows
}

impl Source {
    /// With it comes the load's tap, which is a constant plus multiples of the `inner` counters.
    fn of(
        terms: &Terms,
        load: Term,
        counter: Term,
        inner: &FxHashMap<Term, (i64, i64)>,
    ) -> Option<(Source, Linear)> {
        let Kind::Load(buffer) = terms[load].kind else { return None };
        let is_fixed = |term: Term| {
            !terms[term].reads && !inner.keys().chain([&counter]).any(|&it| terms.uses(term, it))
        };
        let offset = terms.linear(terms[load].args[0]);
        let &(mut moving, stride) = offset.parts.iter().find(|it| !is_fixed(it.0))?;
        let origin = offset.without(moving);
        let mut clamps = Vec::new();
        while let (Some(Op::Binary(op @ (Smin | Smax))), &[a, b]) =
            (terms.op(moving), &terms[moving].args[..])
        {
            let (value, limit) = if is_fixed(b) { (a, b) } else { (b, a) };
            (is_fixed(limit) && terms[limit].is_index).then(|| clamps.push((op, limit)))?;
            moving = value;
        }
        let coordinate = terms.linear(moving);
        let step = coordinate.multiple_of(counter);
        let Linear { parts, constant } = coordinate.without(counter);
        let (tap, shift) = parts.into_iter().partition(|it| inner.contains_key(&it.0));
        let shift = Linear { parts: shift, constant: 0 };
        let suits = !clamps.is_empty()
            && terms[moving].is_index
            && [step, stride].iter().all(|it| (1..=MAX_CHANNELS.into()).contains(it))
            && origin.parts.iter().chain(&shift.parts).all(|it| is_fixed(it.0));
        let source = Source { buffer, origin, stride, clamps, step, shift };
        suits.then_some((source, Linear { parts: tap, constant }))
    }

    fn coordinate(&self, terms: &mut Terms, counter: Term, tap: i64) -> Term {
        terms.sum(&self.shift.clone().plus(self.step, &terms.linear(counter)).offset(tap))
    }

    fn clamped(&self, terms: &mut Terms, coordinate: Term) -> Term {
        let apply = |at, &(op, limit)| terms.make(Op::Binary(op), Type::I32, &[at, limit]);
        self.clamps.iter().rev().fold(coordinate, apply)
    }

    fn element(&self, terms: &mut Terms, ty: Type, coordinate: Term) -> Term {
        let offset = terms.sum(&self.origin.clone().plus(self.stride, &terms.linear(coordinate)));
        terms.load(self.buffer, ty, offset)
    }
}

impl RowCopy {
    /// Copies what the vector at `base` reads, a register at a time, and then repeats each end.
    fn fill(&self, terms: &mut Terms, ty: Type, base: Term) -> Vec<Stmt> {
        let RowCopy { row: Row { ref source, least_tap, .. }, lanes, length, readable, .. } = *self;
        let start = source.coordinate(terms, base, least_tap);
        let (whole, end) = (terms.int(lanes), terms.int(length));
        let available = terms.length(readable);
        let count = terms.as_int(available).map_or(whole, |_| terms.min(available, whole));
        let after = terms.offset(readable.last, 1);
        let latest = terms.sub(after, count);
        let skips = || (0..length).step_by(lanes as usize);
        let mut stmts = Vec::new();
        for skip in skips() {
            let from = terms.offset(start, skip);
            let from = terms.max(from, readable.first);
            let from = terms.min(from, latest);
            let place = terms.sub(from, start);
            stmts.extend(self.write(terms, place, count, |terms, lane| {
                let at = terms.add(from, lane);
                source.element(terms, ty, at)
            }));
        }
        let before = terms.sub(readable.first, start);
        let before = terms.min(before, end);
        let beyond = terms.sub(after, start);
        let beyond = terms.at_least(beyond, 0);
        for skip in skips() {
            let places = [terms.offset(before, -skip - lanes), terms.offset(beyond, skip)];
            for (place, at) in places.into_iter().zip(readable.ends()) {
                stmts.extend(
                    self.write(terms, place, whole, |terms, _| source.element(terms, ty, at)),
                );
            }
        }
        stmts
    }

    /// Writes `count` elements from `place` on, if any of them is within the copy's length.
    fn write(
        &self,
        terms: &mut Terms,
        place: Term,
        count: Term,
        value: impl FnOnce(&mut Terms, Term) -> Term,
    ) -> Vec<Stmt> {
        let [least, most] = [1 - self.lanes, self.length - 1].map(|it| terms.int(it));
        let ends = [terms.le(least, place), terms.le(place, most)];
        let matters = terms.all(ends);
        let lane = Loop::counting(terms, count, LoopMode::Lanes(self.lanes as u16));
        let offset = terms.add(place, lane.counter);
        let offset = terms.offset(offset, self.lanes);
        let value = value(terms, lane.counter);
        let write = Write { buffer: self.buffer, offset, value, combines: None };
        let stmts = lane.around(terms, vec![Stmt::Store(vec![write])]);
        branch(terms, matters, stmts, Vec::new())
    }
}
