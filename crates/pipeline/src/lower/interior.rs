//! The interior of a loop: where no clamp of an address bites, and every likely condition holds.
//!
//! ```text
//! for x in 0..=99:                               for x in 1..=99:
//!   out[x] = input[smax(x - 1, 0)]         =>      out[x] = input[x - 1]
//! ```
//!
//! `partition` uses this for vector loops and `gpu::prepare` for threads. The vectorizer has a pass
//! with the same aim for OpenCL kernels, but it has no loop to cut and must test each gang as it
//! runs. Here the limits are terms, so the loop is cut once, to the element.

use manylane_ir::BinaryOp;
use rustc_hash::FxHashMap;

use super::interval::{Interval, Intervals};
use super::tree::{Loop, Mapper, Write};
use crate::language::op::Op;
use crate::term::{Bound, Kind, Linear, Term, Terms};

/// Simplifies a strip's body for its interior, and narrows the interior to where that is right.
pub(crate) struct Interior {
    pub counter: Term,
    pub first: Term,
    pub last: Term,
    /// The loops within the strip, outer ones first.
    inner: Vec<Term>,
    addresses: FxHashMap<Term, Term>,
    values: FxHashMap<Term, Term>,
}

impl Interior {
    pub fn of(own: &Loop) -> Interior {
        let &Loop { counter, first, last, .. } = own;
        Interior {
            counter,
            first,
            last,
            inner: Vec::new(),
            addresses: FxHashMap::default(),
            values: FxHashMap::default(),
        }
    }

    /// Narrows the interior to where `sum <= 0` throughout the inner loops, if it can.
    fn require(&mut self, terms: &mut Terms, sum: &Linear) -> bool {
        let mut worst = terms.sum(sum);
        for &counter in self.inner.iter().rev() {
            if terms.uses(worst, counter) {
                let limits = terms.limits(counter).map_or(Interval::default(), Interval::from);
                let Some(max) = Intervals::new(terms, None, [(counter, limits)]).of(worst).max
                else {
                    return false;
                };
                worst = max;
            }
        }
        match terms.solve(&terms.linear(worst), self.counter) {
            Some(Bound::AtMost(bound)) => self.last = terms.min(self.last, bound),
            Some(Bound::AtLeast(bound)) => self.first = terms.max(self.first, bound),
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
            _ if !(terms[a].is_index && terms[b].is_index) => return term,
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
        rejoined(terms, offset)
    }
}

/// Undoes a `fuse` of dimensions that are adjacent in memory: `3*(i / 3) + i % 3` is `i`.
fn rejoined(terms: &mut Terms, offset: Term) -> Term {
    let sum = terms.linear(offset);
    let pair = sum.parts.iter().find_map(|&(quotient, multiple)| {
        let (whole, divisor) = terms.as_quotient(quotient).filter(|it| terms[it.0].is_index)?;
        let is_rest = |&&(rest, by): &&(Term, i64)| {
            terms.op(rest) == Some(Op::Mod)
                && terms[rest].args == terms[quotient].args
                && by * divisor == multiple
        };
        sum.parts.iter().find(is_rest).map(|&(rest, by)| (quotient, rest, whole, by))
    });
    pair.map_or(offset, |(quotient, rest, whole, by)| {
        terms.sum(&sum.without(quotient).without(rest).plus(by, &terms.linear(whole)))
    })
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
