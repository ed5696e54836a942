//! Finds what a strip reads, or computes, at several neighbouring positions.
//!
//! A *stream* is one term as the counter runs, and its *taps* are the terms that equal it a few
//! iterations earlier or later. They are compared as they are in the interior, without clamps.
//!
//! In `in[x - 1] + in[x] + in[x + 1]`, the stream `in[x]` has three taps, at shifts -1, 0 and 1.

use std::collections::{BTreeMap, BTreeSet};

use manylane_ir::BinaryOp;
use rustc_hash::{FxHashMap, FxHashSet};

use super::interior::Interior;
use super::tree::{Loop, Mapper, Write};
use crate::facts::MAX_CHANNELS;
use crate::language::op::Op;
use crate::term::{Kind, Linear, Term, Terms};

/// The furthest that two taps of a stream lie apart.
const MAX_SPAN: i64 = 16;

pub(super) struct Stream {
    /// Its value at the counter, in the interior.
    pub centre: Term,
    pub taps: Vec<Tap>,
    /// It is a load, whose vectors start a multiple of a register from the buffer's origin.
    pub is_aligned: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Tap {
    /// As the strip has it, with its clamps.
    pub term: Term,
    /// How many iterations ahead of the centre it looks.
    pub shift: i64,
}

/// Which positions of its streams a term reads.
#[derive(Clone, Copy, PartialEq)]
enum Column {
    /// It is the same all along the strip.
    None,
    At(i64),
    /// Several, or it depends on the counter in another way.
    Mixed,
}

struct StreamFinder<'a> {
    terms: &'a mut Terms,
    counter: Term,
    /// The counter's first value.
    first: Term,
    /// The bytes of a register.
    register: i64,
    interior: Interior,
    /// For terms of the interior.
    columns: FxHashMap<Term, Column>,
}

/// The streams of some writes that have a tap off their centre. Each fills whole `register`s.
pub(super) fn find(
    terms: &mut Terms,
    own: &Loop,
    writes: &[Write],
    lanes: i64,
    register: i64,
) -> Vec<Stream> {
    let mut interior = Interior::of(own);
    let plain: Vec<Term> = writes.iter().map(|it| interior.value(terms, it.value)).collect();
    let fits = |terms: &Terms, term: Term| {
        let ty = terms[term].ty;
        ty.is_integer() && ty.bits() <= 32 && lanes * i64::from(ty.bytes()) % register == 0
    };
    let mut columns = FxHashMap::default();
    // Loads that differ only by a whole number of iterations.
    let mut rows: BTreeMap<_, Vec<(i64, Term)>> = BTreeMap::new();
    for load in terms.accesses(plain.iter().copied()) {
        let Kind::Load(buffer) = terms[load].kind else { continue };
        let offset = terms.linear(terms[load].args[0]);
        let is_fixed =
            |part: &(Term, i64)| !terms.uses(part.0, own.counter) && !terms[part.0].reads;
        let step = offset.multiple_of(own.counter);
        if writes.iter().any(|write| write.buffer == buffer) {
            columns.insert(load, Column::Mixed);
        } else if (1..=MAX_CHANNELS.into()).contains(&step)
            && offset.without(own.counter).parts.iter().all(is_fixed)
            && fits(terms, load)
        {
            let position = offset.constant.div_euclid(step);
            let channel = offset.constant.rem_euclid(step);
            rows.entry((buffer, offset.parts, channel)).or_default().push((position, load));
        }
    }
    let first = terms.as_int(own.first).unwrap_or(0);
    for row in rows.values_mut() {
        row.sort_unstable();
        let per_register = register / i64::from(terms[row[0].1].ty.bytes());
        for near in row.chunk_by(|a, b| b.0 - a.0 <= MAX_SPAN) {
            let low = near[0].0;
            let high = near[near.len() - 1].0;
            let aligned = (low..=high).find(|at| (at + first) % per_register == 0);
            let centre = aligned.unwrap_or(low.midpoint(high));
            let near = near.iter().filter(|_| high - low <= MAX_SPAN);
            columns.extend(near.map(|&(at, load)| (load, Column::At(at - centre))));
        }
    }

    let mut finder =
        StreamFinder { terms, counter: own.counter, first: own.first, register, interior, columns };
    let mut shifts: BTreeMap<Term, BTreeSet<i64>> = BTreeMap::new();
    for term in finder.terms.collect(plain, |it| it.reads) {
        if let Some((centre, shift)) = finder.centred(term).filter(|_| fits(finder.terms, term)) {
            shifts.entry(centre).or_default().insert(shift);
        }
    }
    let mut wanted: FxHashSet<Term> =
        shifts.into_iter().filter(|it| it.1.len() > 1).map(|it| it.0).collect();
    let streams = finder.outermost(writes, &wanted);
    // Registers are scarce, so a short sum of streams that are kept anyway is computed again.
    let is_kept = |load: &Term| streams.iter().any(|stream| stream.centre == *load);
    for Stream { centre, .. } in &streams {
        let loads = finder.terms.accesses([*centre]);
        if (2..=3).contains(&loads.len()) && loads.iter().all(is_kept) {
            let parts = finder.terms.collect([*centre], |it| it.reads);
            wanted.retain(|term| loads.contains(term) || !parts.contains(term));
        }
    }
    finder.outermost(writes, &wanted)
}

impl StreamFinder<'_> {
    fn column(&mut self, term: Term) -> Column {
        if let Some(&known) = self.columns.get(&term) {
            return known;
        }
        let data = &self.terms[term];
        let column = match data.kind {
            Kind::Op(_) if data.reads => {
                data.args.clone().into_iter().fold(Column::None, |so_far, arg| {
                    match (so_far, self.column(arg)) {
                        (Column::None, either) | (either, Column::None) => either,
                        (a, b) if a == b => a,
                        _ => Column::Mixed,
                    }
                })
            }
            _ if self.terms.uses(term, self.counter) => Column::Mixed,
            _ => Column::None,
        };
        self.columns.insert(term, column);
        column
    }

    /// The stream that a term of the interior is a tap of, and its shift.
    fn centred(&mut self, term: Term) -> Option<(Term, i64)> {
        let Column::At(shift) = self.column(term) else { return None };
        let back = self.terms.offset(self.counter, -shift);
        Some((self.terms.substitute(term, self.counter, back), shift))
    }

    /// Whether the instruction that uses a term can do its last step too.
    fn is_free(&self, term: Term) -> bool {
        let data = &self.terms[term];
        match self.terms.op(term) {
            Some(Op::Cast) => self.terms[data.args[0]].ty.bits() <= data.ty.bits(),
            Some(Op::Binary(BinaryOp::Mul | BinaryOp::Shl)) => {
                data.args.iter().any(|&arg| !self.terms.uses(arg, self.counter))
            }
            _ => false,
        }
    }

    /// The largest taps of the `wanted` streams.
    fn outermost(&mut self, writes: &[Write], wanted: &FxHashSet<Term>) -> Vec<Stream> {
        let mut streams = BTreeMap::<Term, Vec<_>>::new();
        let mut seen = FxHashSet::default();
        let mut pending: Vec<Term> = writes.iter().map(|write| write.value).collect();
        while let Some(term) = pending.pop() {
            if !self.terms[term].reads || !seen.insert(term) {
                continue;
            }
            let plain = self.interior.value(self.terms, term);
            match self.centred(plain).filter(|it| wanted.contains(&it.0) && !self.is_free(term)) {
                Some((centre, shift)) => {
                    streams.entry(centre).or_default().push(Tap { term, shift })
                }
                None => pending.extend(&self.terms[term].args),
            }
        }
        streams.retain(|_, taps| taps.iter().any(|tap| tap.shift != 0));
        streams
            .into_iter()
            .map(|(centre, taps)| Stream { centre, taps, is_aligned: self.is_aligned(centre) })
            .collect()
    }

    fn is_aligned(&self, centre: Term) -> bool {
        let data = &self.terms[centre];
        matches!(data.kind, Kind::Load(_))
            && self.terms.linear(data.args[0]).multiple_of(self.counter) == 1
            && {
                let offset = self
                    .terms
                    .linear(data.args[0])
                    .without(self.counter)
                    .plus(1, &self.terms.linear(self.first));
                offset.times(data.ty.bytes().into()).divide(self.register).1 == Linear::default()
            }
    }
}
