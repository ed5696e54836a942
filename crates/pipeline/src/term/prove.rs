//! Proving inequalities between indices.
//!
//! To bound a sum, one atom at a time is replaced by what bounds it: a minimum, maximum or
//! selection by each of its operands, a quotient by its dividend, and a loop counter by its first
//! or last value. Terms then cancel. The work is limited, so a true claim may go unproved.

use manylane_ir::{BinaryOp, UnaryOp};

use super::{Kind, Linear, Span, Term, Terms};
use crate::Type;
use crate::language::op::Op;

/// The steps allowed where a proof only makes a term simpler, and where it decides more.
const QUICK: u32 = 24;
const THOROUGH: u32 = 400;

/// Multiples stay below this, so that nothing here overflows.
const MAX_MULTIPLE: u64 = 1 << 24;

impl Terms {
    /// Whether `sum <= 0` is known.
    pub fn never_positive(&self, sum: &Linear) -> bool {
        self.bound(sum, 0, &mut { QUICK }) <= 0
    }

    /// A constant that an index never exceeds, if one is known that is at most `limit`.
    pub fn upper_bound(&self, term: Term, limit: i64) -> Option<i64> {
        let bound = self.bound(&self.linear(term), i128::MIN, &mut { THOROUGH });
        i64::try_from(bound).ok().filter(|&bound| bound <= limit)
    }

    /// An upper bound on `sum`. The search stops at one that is at most `goal`.
    fn bound(&self, sum: &Linear, goal: i128, steps: &mut u32) -> i128 {
        let greatest = |&(atom, multiple): &(Term, i64)| {
            let range = self[atom].range;
            i128::from(multiple) * if multiple > 0 { range.high } else { range.low }
        };
        let plain = sum.parts.iter().map(greatest).sum::<i128>() + i128::from(sum.constant);
        let moderate = sum.parts.iter().all(|part| part.1.unsigned_abs() < MAX_MULTIPLE)
            && sum.constant.unsigned_abs() < 1 << 36;
        if plain <= goal || *steps == 0 || !moderate {
            return plain;
        }
        *steps -= 1;

        // Cases that must all be bounded lose nothing, so they go first. After them, a later term
        // may hold an earlier one but not the reverse, so opening the latest lets most cancel.
        let exact = |&&(atom, multiple): &&(Term, i64)| match self[atom].kind {
            Kind::Op(Op::Binary(BinaryOp::Smax)) => multiple > 0,
            Kind::Op(Op::Binary(BinaryOp::Smin)) => multiple < 0,
            Kind::Op(Op::Select) => true,
            _ => false,
        };
        let opens = |&&(atom, _): &&(Term, i64)| {
            matches!(self[atom].kind, Kind::Op(Op::Binary(BinaryOp::Smin | BinaryOp::Smax)))
                || self.as_quotient(atom).is_some()
                || self.limits(atom).is_some()
        };
        let indices = || sum.parts.iter().rev().filter(|part| !self[part.0].reads);
        let Some(part) = indices().find(exact).or_else(|| indices().find(opens)) else {
            return plain;
        };
        let (atom, multiple) = *part;
        let rest = sum.without(atom);
        let mut with = |value: Term| {
            self.bound(&rest.clone().plus(multiple, &self.linear(value)), goal, steps)
        };
        let opened = if let Some(Span { first, last }) = self.limits(atom) {
            with(if multiple > 0 { last } else { first })
        } else if let Some((dividend, divisor)) = self.as_quotient(atom) {
            if divisor.unsigned_abs() >= MAX_MULTIPLE {
                return plain;
            }
            let scaled = self.linear(dividend).offset(if multiple > 0 { 0 } else { 1 - divisor });
            let scale = i128::from(divisor);
            let goal = goal.saturating_mul(scale).saturating_add(scale - 1);
            self.bound(&rest.times(divisor).plus(multiple, &scaled), goal, steps).div_euclid(scale)
        } else {
            let [.., a, b] = self[atom].args[..] else { return plain };
            match with(a) {
                first if exact(&part) && first < plain => first.max(with(b)),
                first if exact(&part) || first <= goal => first,
                first => first.min(with(b)),
            }
        };
        plain.min(opened)
    }

    /// Whether an index never falls as `variable` rises.
    pub fn never_falls(&self, term: Term, variable: Term) -> bool {
        self.is_monotonic(term, variable, true, &mut { THOROUGH })
    }

    /// Whether a float is known not to be negative.
    fn is_natural(&self, term: Term) -> bool {
        self.op(term) == Some(Op::Unary(UnaryOp::Fabs))
            || self.bits(term).is_some_and(|bits| self[term].ty.float_value(bits) >= 0.0)
    }

    fn is_monotonic(&self, term: Term, variable: Term, rising: bool, steps: &mut u32) -> bool {
        if term == variable {
            return rising;
        }
        if !self.uses(term, variable) {
            return true;
        }
        if *steps == 0 {
            return false;
        }
        *steps -= 1;
        let args = &self[term].args;
        let mut follows =
            |arg: Term, same: bool| self.is_monotonic(arg, variable, rising == same, steps);
        match &self[term].kind {
            Kind::Sum(numbers) => args.iter().zip(numbers).all(|(&arg, &by)| follows(arg, by > 0)),
            Kind::Op(
                Op::Binary(
                    BinaryOp::Smin
                    | BinaryOp::Smax
                    | BinaryOp::Fmin
                    | BinaryOp::Fmax
                    | BinaryOp::Fadd,
                )
                | Op::Unary(UnaryOp::Floor | UnaryOp::Ceil),
            ) => args.iter().all(|&arg| follows(arg, true)),
            Kind::Op(Op::Cast) if self[term].ty == Type::F32 => follows(args[0], true),
            // Only a conversion that is checked to be in range keeps the order.
            Kind::Op(Op::Index) if self.op(args[0]) == Some(Op::Cast) => {
                follows(self[args[0]].args[0], true)
            }
            Kind::Op(Op::Binary(BinaryOp::Fmul) | Op::MulAdd) => {
                let scales =
                    |at: usize| !self.uses(args[at], variable) && self.is_natural(args[at]);
                (0..2).find(|&at| scales(at)).is_some_and(|at| {
                    (0..args.len()).all(|other| other == at || follows(args[other], true))
                })
            }
            Kind::Op(Op::Product) => [0, 1].into_iter().any(|at| {
                let factor = args[1 - at];
                self[factor].range.low >= 0
                    && !self.uses(factor, variable)
                    && follows(args[at], true)
            }),
            _ => self.as_quotient(term).is_some_and(|(dividend, _)| follows(dividend, true)),
        }
    }
}
