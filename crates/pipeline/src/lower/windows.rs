//! Slides windows along a strip in registers, for HVX, where a load that is not aligned takes a
//! whole packet.
//!
//! Each stream (see `streams`) is computed once, a vector at a time, into a window of three vectors:
//! the previous, the current and the next. Its taps read the window a few lanes off its middle. A
//! window is a buffer that is accessed only at constant offsets, so it becomes three registers, and
//! a tap becomes one `valign`.
//!
//! Before the first vector and after the last, the few lanes that taps reach come from the strip as
//! it was written, with its clamps. So the edges of an image are vector code too.
//!
//! ```text
//! strip(128) x:                          for each vector at x:
//!   out[x] = in[x - 1] + in[x + 1]   =>    w[256 + lane] = in[x + 128 + lane]
//!                                          out[x + lane] = w[127 + lane] + w[129 + lane]
//!                                          move w down by one vector
//! ```

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::interior::Interior;
use super::streams::{self, Stream, Tap};
use super::tree::{Buffer, Buffers, Loop, LoopMode, Mapper, Replace, Stmt, Write, branch};
use crate::Type;
use crate::term::{BufferId, Substitution, Term, Terms};

/// Statements that run `count` iterations of a strip, from the counter's value `start` on.
pub(super) struct Covered {
    pub stmts: Vec<Stmt>,
    pub start: Term,
    pub count: Term,
    /// Whether no clamp kept the vectors from an end of the strip.
    pub reaches_ends: bool,
}

struct Window {
    stream: Stream,
    buffer: BufferId,
    /// The narrowest type that holds the stream.
    ty: Type,
    /// It is an aligned load, which is as cheap to repeat as a register is to copy.
    reloads: bool,
    /// Only one tap looks back, by one lane. It is carried in place of the previous vector, which
    /// saves a copy.
    carries_tap: bool,
}

struct Slider<'a> {
    terms: &'a mut Terms,
    buffers: &'a mut Buffers,
    counter: Term,
    /// Stands for the number of a lane.
    lane: Term,
    lanes: i64,
    windows: Vec<Window>,
    /// The strip's interior, with the windows in place of the taps.
    body: Vec<Stmt>,
}

/// Runs what it can of a strip of stores, if they have streams. If `repeatable`, the last vector
/// may overlap the one before.
pub(super) fn slide(
    terms: &mut Terms,
    buffers: &mut Buffers,
    own: &Loop,
    (lanes, repeatable): (i64, bool),
    register: i64,
) -> Option<Covered> {
    let stores = own
        .body
        .iter()
        .map(|stmt| if let Stmt::Store(writes) = stmt { Some(&writes[..]) } else { None });
    let writes = stores.collect::<Option<Vec<_>>>()?.concat();
    let streams = streams::find(terms, own, &writes, lanes, register);
    if streams.is_empty() {
        return None;
    }
    let width = terms.int(lanes);
    let lane = Loop::counting(terms, width, LoopMode::Serial).counter;
    let mut slider = Slider {
        terms,
        buffers,
        counter: own.counter,
        lane,
        lanes,
        windows: Vec::new(),
        body: Vec::new(),
    };
    streams.into_iter().for_each(|stream| slider.add_window(stream, register));
    let mut interior = Interior::of(own);
    let mut is_plain =
        |&Tap { term: tap, shift }: &Tap| shift >= 0 && interior.value(slider.terms, tap) == tap;
    // The code generator does as well with these.
    if slider.windows.iter().all(|it| it.reloads && it.stream.taps.iter().all(&mut is_plain)) {
        return None;
    }
    let (start, last) = slider.take_body(own);

    let terms = &mut *slider.terms;
    let count = terms.extent(start, last);
    let zero = terms.int(0);
    let enough = terms.le(width, count);
    let whole = terms.div(count, width);
    let filled = terms.times(whole, lanes);
    if terms.as_int(enough) == Some(0) {
        return None;
    }
    let beyond = terms.offset(filled, 1);
    let latest = terms.offset(last, 1 - lanes);
    let one = terms.int(1);
    let is_left = terms.le(beyond, count);
    let mut stmts = slider.run(start, whole)?;
    if repeatable && slider.terms.as_int(is_left) != Some(0) {
        let tail = slider.run(latest, one)?;
        stmts.extend(branch(slider.terms, is_left, tail, Vec::new()));
    }
    let count = slider.terms.select(enough, if repeatable { count } else { filled }, zero);
    let stmts = branch(slider.terms, enough, stmts, Vec::new());
    Some(Covered { stmts, start, count, reaches_ends: (start, last) == (own.first, own.last) })
}

impl Slider<'_> {
    fn add_window(&mut self, stream: Stream, register: i64) {
        let data = &self.terms[stream.centre];
        let holds =
            |ty: &Type| data.range.fits(*ty) && self.lanes * i64::from(ty.bytes()) % register == 0;
        let narrower = [Type::U8, Type::I8, Type::I16, Type::U16]
            .into_iter()
            .filter(|ty| ty.bits() < data.ty.bits());
        let ty = narrower.into_iter().find(holds).unwrap_or(data.ty);
        let buffer = self.registers(ty, 3);
        let carries_tap = stream.taps.iter().map(|tap| tap.shift).min() == Some(-1);
        self.windows.push(Window { reloads: stream.is_aligned, stream, buffer, ty, carries_tap });
    }

    fn registers(&mut self, ty: Type, vectors: i64) -> BufferId {
        self.buffers.push(Buffer::registers("window", ty, (vectors * self.lanes) as u64))
    }

    /// Makes the body. Yields the first and the last iteration for which it, and each centre, is right.
    fn take_body(&mut self, own: &Loop) -> (Term, Term) {
        let mut loads = FxHashMap::default();
        let mut interiors = BTreeMap::new();
        for Window { stream, buffer, ty, carries_tap, .. } in &self.windows {
            for &Tap { term: tap, shift } in &stream.taps {
                interiors.entry(shift).or_insert_with(|| Interior::of(own)).value(self.terms, tap);
                let first = if *carries_tap && shift < 0 { 0 } else { self.lanes + shift };
                let offset = self.terms.offset(self.lane, first);
                let load = self.terms.load(*buffer, *ty, offset);
                loads.insert(tap, self.terms.cast(load, self.terms[tap].ty));
            }
        }
        let body = Replace(loads).body(self.terms, &own.body);
        let mut rest = Interior::of(own);
        self.body = rest.body(self.terms, &body);
        // A tap need not be in the interior where it reaches past either end.
        interiors.into_iter().fold((rest.first, rest.last), |(first, last), (shift, taps)| {
            let from = self.terms.offset(taps.first, shift.min(0));
            let to = self.terms.offset(taps.last, shift.max(0));
            (self.terms.max(first, from), self.terms.min(last, to))
        })
    }

    /// The statements for a vector whose first lane has the counter at `base`.
    fn vector(&mut self, base: Term, body: &[Stmt]) -> Vec<Stmt> {
        let width = self.terms.int(self.lanes);
        let each = Loop::counting(self.terms, width, LoopMode::Lanes(self.lanes as u16));
        let at = self.terms.add(base, each.counter);
        let body = Substitution::of(self.terms, [(self.counter, at), (self.lane, each.counter)])
            .body(self.terms, body);
        each.around(self.terms, body)
    }

    /// A write of the `place`th vector of a buffer.
    fn write(&mut self, buffer: BufferId, place: i64, value: Term) -> Write {
        let offset = self.terms.offset(self.lane, place * self.lanes);
        let value = self.terms.cast(value, self.buffers[buffer].ty);
        Write { buffer, offset, value, combines: None }
    }

    fn load(&mut self, buffer: BufferId, first: i64) -> Term {
        let offset = self.terms.offset(self.lane, first);
        self.terms.load(buffer, self.buffers[buffer].ty, offset)
    }

    /// Computes the vectors at `base` of the chosen streams, into a place of their windows.
    fn fill(&mut self, base: Term, place: i64, chosen: fn(&Window) -> bool) -> Vec<Stmt> {
        let centres: Vec<_> = self
            .windows
            .iter()
            .filter(|it| chosen(it))
            .map(|it| (it.buffer, it.stream.centre))
            .collect();
        let writes =
            centres.into_iter().map(|(buffer, centre)| self.write(buffer, place, centre)).collect();
        self.store(base, writes)
    }

    /// Moves lanes within windows: to a place, from the lane that `from` gives.
    fn shift(&mut self, place: i64, from: impl Fn(&Window) -> Option<i64>) -> Vec<Stmt> {
        let moves: Vec<_> =
            self.windows.iter().filter_map(|it| Some((it.buffer, from(it)?))).collect();
        let write = |(buffer, first)| {
            let value = self.load(buffer, first);
            self.write(buffer, place, value)
        };
        let writes = moves.into_iter().map(write).collect();
        self.store(self.counter, writes)
    }

    fn store(&mut self, base: Term, writes: Vec<Write>) -> Vec<Stmt> {
        if writes.is_empty() { Vec::new() } else { self.vector(base, &[Stmt::Store(writes)]) }
    }

    /// Runs `count` vectors, which is at least one, from `start` on.
    fn run(&mut self, start: Term, count: Term) -> Option<Vec<Stmt>> {
        let lanes = self.lanes;
        let body = self.body.clone();
        let size = self.terms.number(Type::I64, (3 * lanes).into());
        let steps = self.terms.offset(count, -1);
        let step = Loop::counting(self.terms, steps, LoopMode::Serial);
        let [base, end] = [step.counter, steps].map(|vectors| {
            let offset = self.terms.times(vectors, lanes);
            self.terms.add(start, offset)
        });
        let next = self.terms.offset(base, lanes);
        let each = [
            self.fill(base, 1, |it| it.reloads),
            self.fill(next, 2, |_| true),
            self.vector(base, &body),
            self.shift(0, |it| Some(if it.carries_tap { 2 * lanes - 1 } else { lanes })),
            self.shift(1, |it| (!it.reloads).then_some(2 * lanes)),
        ];
        let stmts = [
            self.windows.iter().map(|it| Stmt::Allocate(it.buffer, size)).collect(),
            self.overhangs(start, -1)?,
            self.fill(start, 1, |_| true),
            self.shift(0, |it| it.carries_tap.then_some(lanes - 1)),
            step.around(self.terms, each.concat()),
            self.fill(end, 1, |it| it.reloads),
            self.overhangs(end, 1)?,
            self.vector(end, &body),
            self.windows.iter().map(|it| Stmt::Free(it.buffer)).collect(),
        ];
        Some(stmts.concat())
    }

    /// Fills the lanes that taps reach before the vector at `base`, if `side` is -1, or after it.
    /// `None` if two taps disagree on one, as they may under different boundary conditions.
    fn overhangs(&mut self, base: Term, side: i64) -> Option<Vec<Stmt>> {
        let lanes = self.lanes;
        let mut stmts = Vec::new();
        let mut writes = Vec::new();
        // The vector's outermost lane, and the one beside it in the next vector.
        let (inner, outer) = if side < 0 { (0, lanes - 1) } else { (lanes - 1, 0) };
        for at in 0..self.windows.len() {
            let Window { ref stream, buffer, ty, .. } = self.windows[at];
            let taps = stream.taps.clone();
            let centre = stream.centre;
            let &Tap { term: furthest, shift } = taps.iter().max_by_key(|tap| tap.shift * side)?;
            let mut values = Vec::new();
            for distance in 1..=shift * side {
                let mut seen = taps.iter().filter(|tap| tap.shift * side >= distance).map(
                    |&Tap { term: tap, shift }| {
                        let reader = self.terms.offset(base, inner + side * distance - shift);
                        self.terms.substitute(tap, self.counter, reader)
                    },
                );
                let value = seen.next()?;
                seen.all(|other| other == value).then(|| values.push(value))?;
            }
            let Some(&last) = values.last() else { continue };
            let moved = self.terms.offset(self.counter, shift);
            let value = if values.len() > 2
                && furthest == self.terms.substitute(centre, self.counter, moved)
            {
                // Without a clamp, the furthest tap's own vector ends in those lanes.
                let spare = self.registers(ty, 2);
                let size = self.terms.number(Type::I64, (2 * lanes).into());
                let twice = [0, 1].map(|place| self.write(spare, place, furthest));
                stmts.push(Stmt::Allocate(spare, size));
                stmts.extend(self.vector(base, &[Stmt::Store(twice.into())]));
                self.load(spare, (-shift).rem_euclid(lanes))
            } else {
                values.into_iter().zip(0..).fold(last, |others, (value, further)| {
                    let place = self.terms.int(outer + side * further);
                    let is_here = self.terms.eq(self.lane, place);
                    if value == last { others } else { self.terms.select(is_here, value, others) }
                })
            };
            writes.push(self.write(buffer, 1 + side, value));
        }
        let spares: Vec<Stmt> = stmts
            .iter()
            .filter_map(|it| {
                if let Stmt::Allocate(spare, _) = *it { Some(Stmt::Free(spare)) } else { None }
            })
            .collect();
        stmts.extend(self.store(base, writes));
        stmts.extend(spares);
        Some(stmts)
    }
}
