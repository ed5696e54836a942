//! Rewrites a strip that divides its counter by a constant, so that quotient and remainder are linear.
//!
//! A short period, as in an upsampling, is unrolled within each lane. A long one, as in a transform of
//! blocks, has its own strip:
//!
//! ```text
//! strip x: out[x] = in[x / 2]        =>    strip i: out[2*i] = in[i]; out[2*i + 1] = in[i]
//! strip x: out[x] = in[x / 8 * 8]    =>    for i: strip j in 0..=7: out[8*i + j] = in[8*i]
//! ```

use std::ops::RangeInclusive;

use super::near::scattered;
use super::tree::{Loop, LoopMode, Stmt, substituted, walk};
use super::windows::Covered;
use crate::language::op::Op;
use crate::term::{Linear, Term, Terms};

/// The most iterations that one lane takes.
pub(super) const MAX_PHASES: i64 = 4;

/// The shortest period that is a strip of its own.
pub(crate) const LEAST_BLOCK: i64 = 8;

/// Up to this period, only whole ones are vectorized, so that their length is constant.
const MAX_SHORT_BLOCK: i64 = 32;

/// A strip divides `counter + shift` by `length`.
pub(super) struct Period {
    pub length: i64,
    shift: Linear,
}

impl Period {
    pub fn of_phases(terms: &Terms, own: &Loop) -> Option<Period> {
        Period::all(terms, own, 2..=MAX_PHASES).max_by_key(|it| it.length)
    }

    fn all(
        terms: &Terms,
        own: &Loop,
        lengths: RangeInclusive<i64>,
    ) -> impl Iterator<Item = Period> {
        let mut roots = Vec::new();
        let mut counters = vec![own.counter];
        walk(&own.body, &mut |stmt| {
            roots.extend(stmt.terms());
            counters.extend(if let Stmt::For(it) = stmt { Some(it.counter) } else { None });
        });
        terms.collect(roots, |_| true).into_iter().filter_map(move |term| {
            let is_division =
                matches!(terms.op(term), Some(Op::Div | Op::Mod)) && !terms[term].reads;
            let (&[dividend, divisor], true) = (&terms[term].args[..], is_division) else {
                return None;
            };
            let sum = terms.linear(dividend);
            let shift = sum.without(own.counter);
            let varies = |part: &(Term, i64)| counters.iter().any(|&it| terms.uses(part.0, it));
            let length = terms.as_int(divisor).filter(|it| lengths.contains(it))?;
            // Phases serve every constant alike.
            let shift = if length <= MAX_PHASES { Linear { constant: 0, ..shift } } else { shift };
            (sum.multiple_of(own.counter) == 1 && !shift.parts.iter().any(varies))
                .then_some(Period { length, shift })
        })
    }

    /// The period that holds the counter's value `at + slack`.
    fn around(&self, terms: &mut Terms, at: Term, slack: i64) -> Term {
        let shifted = terms.sum(&terms.linear(at).plus(1, &self.shift).offset(slack));
        terms.div_by(shifted, self.length)
    }

    /// The counter's value at the start of a period.
    fn start(&self, terms: &mut Terms, number: Term) -> Term {
        terms.sum(&terms.linear(number).times(self.length).plus(-1, &self.shift))
    }

    /// A loop with no body over the periods that lie wholly within a strip.
    fn whole(&self, terms: &mut Terms, own: &Loop) -> Loop {
        let first = self.around(terms, own.first, self.length - 1);
        let last = self.around(terms, own.last, 1 - self.length);
        Loop::over(terms, first, last, LoopMode::Serial)
    }

    /// A loop that does a whole period in each iteration, and the old counter's value in the first.
    pub fn unrolled(&self, terms: &mut Terms, own: &Loop) -> (Loop, Term) {
        let each = self.whole(terms, own);
        let start = self.start(terms, each.counter);
        let phase = |phase| {
            let at = terms.offset(start, phase);
            substituted(terms, &own.body, own.counter, at)
        };
        let body = (0..self.length).flat_map(phase).collect();
        let start = self.start(terms, each.first);
        (Loop { body, ..each }, start)
    }
}

/// A loop over blocks that each hold a strip, if that saves gathers or the blocks are long. None is
/// shorter than `least`.
pub(super) fn in_blocks(
    terms: &mut Terms,
    own: &Loop,
    (least, lanes): (i64, i64),
    mut vectorize: impl FnMut(&mut Terms, Loop) -> Vec<Stmt>,
) -> Option<Covered> {
    let period = Period::all(terms, own, least..=1 << 16).min_by_key(|it| it.length)?;
    let is_short = period.length <= MAX_SHORT_BLOCK;
    let each = match is_short {
        true => period.whole(terms, own),
        false => {
            let [first, last] = [own.first, own.last].map(|end| period.around(terms, end, 0));
            Loop::over(terms, first, last, LoopMode::Serial)
        }
    };
    let start = period.start(terms, each.counter);
    let (mut first, mut last) = (terms.int(0), terms.int(period.length - 1));
    if !is_short {
        let [from, to] = [own.first, own.last].map(|end| terms.sub(end, start));
        (first, last) = (terms.max(first, from), terms.min(last, to));
    }
    let mut block = Loop::over(terms, first, last, own.kind);
    let at = terms.add(start, block.counter);
    block.body = substituted(terms, &own.body, own.counter, at);
    let saves =
        scattered(terms, &block.body, block.counter) < scattered(terms, &own.body, own.counter);
    if !(saves || period.length >= 4 * lanes) || !is_short && period.length < lanes {
        return None;
    }

    let (start, count) = match is_short {
        true => {
            let blocks = terms.extent(each.first, each.last);
            let blocks = terms.at_least(blocks, 0);
            (period.start(terms, each.first), terms.times(blocks, period.length))
        }
        false => (own.first, terms.extent(own.first, own.last)),
    };
    let vectors = vectorize(terms, block);
    Some(Covered { stmts: each.around(terms, vectors), start, count, reaches_ends: !is_short })
}
