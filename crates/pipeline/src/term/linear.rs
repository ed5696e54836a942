//! Sums of multiples of terms, and the index arithmetic that is built on them.
//!
//! The IR's `Affine` describes instructions that exist, and wraps. A [`Linear`] is itself the
//! canonical form of a term, is exact, and is built before there is any IR.

use manylane_ir::{BinaryOp, Comparison, UnaryOp};
use smallvec::SmallVec;

use super::{Args, Kind, MAX_INDEX, Span, Term, Terms};
use crate::Type;
use crate::language::op::Op;

/// The greatest divisor that `solve` multiplies out.
const MAX_DIVISOR: i64 = 1 << 20;

/// One end of the values of a variable.
pub(crate) enum Bound {
    AtMost(Term),
    AtLeast(Term),
}

/// `constant + Σ multiple × atom`, with the atoms in order and no multiple zero.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Linear {
    pub parts: SmallVec<[(Term, i64); 4]>,
    pub constant: i64,
}

impl Linear {
    /// From the operands and numbers of a [`Kind::Sum`].
    pub(super) fn of(atoms: &[Term], numbers: &[i64]) -> Linear {
        let parts = atoms.iter().copied().zip(numbers.iter().copied()).collect();
        Linear { parts, constant: numbers[atoms.len()] }
    }

    /// `self + multiple × other`
    pub fn plus(mut self, multiple: i64, other: &Linear) -> Linear {
        self.constant = self.constant.wrapping_add(multiple.wrapping_mul(other.constant));
        for &(atom, own) in &other.parts {
            let amount = own.wrapping_mul(multiple);
            match self.parts.binary_search_by_key(&atom, |part| part.0) {
                Ok(at) => self.parts[at].1 = self.parts[at].1.wrapping_add(amount),
                Err(at) => self.parts.insert(at, (atom, amount)),
            }
        }
        self.parts.retain(|part| part.1 != 0);
        self
    }

    pub fn times(&self, multiple: i64) -> Linear {
        Linear::default().plus(multiple, self)
    }

    pub fn offset(mut self, amount: i64) -> Linear {
        self.constant = self.constant.wrapping_add(amount);
        self
    }

    pub fn multiple_of(&self, atom: Term) -> i64 {
        self.parts.iter().find(|part| part.0 == atom).map_or(0, |part| part.1)
    }

    pub fn without(&self, atom: Term) -> Linear {
        let parts = self.parts.iter().copied().filter(|part| part.0 != atom).collect();
        Linear { parts, constant: self.constant }
    }

    /// Finds `(q, r)` with `self = divisor × q + r`, taking out of `r` all that divides evenly.
    pub fn divide(&self, divisor: i64) -> (Linear, Linear) {
        let (even, rest): (SmallVec<[_; 4]>, _) =
            self.parts.iter().copied().partition(|it| it.1 % divisor == 0);
        let parts = even.into_iter().map(|(atom, multiple)| (atom, multiple / divisor)).collect();
        (
            Linear { parts, constant: self.constant.div_euclid(divisor) },
            Linear { parts: rest, constant: self.constant.rem_euclid(divisor) },
        )
    }
}

impl Terms {
    pub fn linear(&self, term: Term) -> Linear {
        match &self[term].kind {
            Kind::Sum(numbers) => Linear::of(&self[term].args, numbers),
            &Kind::Op(Op::Const(bits)) => Linear::default().offset((bits as i32).into()),
            _ => Linear { parts: [(term, 1)].into_iter().collect(), constant: 0 },
        }
    }

    /// The term without any constant that a wrapping operation adds to it, and that constant.
    pub fn without_constant(&self, term: Term) -> (Term, i64) {
        let sign = match self.op(term) {
            Some(Op::Binary(BinaryOp::Add)) => 1,
            Some(Op::Binary(BinaryOp::Sub)) => -1,
            _ => return (term, 0),
        };
        let args = &self[term].args;
        self.as_int(args[1]).map_or((term, 0), |amount| (args[0], sign * amount))
    }

    /// A bound on the size of a sum, and of the total of any of its parts.
    pub(super) fn reach(&self, sum: &Linear) -> i128 {
        let size = |&(atom, multiple): &(Term, i64)| {
            self[atom].range.magnitude() * i128::from(multiple).abs()
        };
        sum.parts.iter().map(size).sum::<i128>() + i128::from(sum.constant).abs()
    }

    /// Whether constant ranges alone show that a sum is an index.
    pub(super) fn is_proved_small(&self, sum: &Linear) -> bool {
        sum.parts.iter().all(|&(atom, _)| self[atom].is_index) && self.reach(sum) <= MAX_INDEX
    }

    pub fn difference(&self, a: Term, b: Term) -> Linear {
        self.linear(a).plus(-1, &self.linear(b))
    }

    /// The caller knows that the total does not overflow. So it is for `add`, `mul` and the rest.
    pub fn sum(&mut self, sum: &Linear) -> Term {
        let args: Args = sum.parts.iter().map(|&(atom, _)| atom).collect();
        let multiples = sum.parts.iter().map(|&(_, multiple)| multiple);
        let numbers: SmallVec<_> = multiples.chain([sum.constant]).collect();
        match numbers[..] {
            // An offset in a large buffer may pass 32 bits, and is only ever computed in 64.
            [constant] if Type::I32.holds(constant.into()) => self.int(constant),
            [1, 0] => args[0],
            _ => self.intern(Kind::Sum(numbers), Type::I32, &args, None),
        }
    }

    /// A sum as an `int64`, of the atoms as `widen` gives them.
    pub fn wide_sum(&mut self, sum: &Linear, widen: fn(&mut Terms, Term) -> Term) -> Term {
        let wide = Type::I64;
        let start = self.number(wide, sum.constant.into());
        sum.parts.iter().fold(start, |total, &(atom, multiple)| {
            let factors = [widen(self, atom), self.number(wide, multiple.into())];
            let part = self.make(Op::mul(wide), wide, &factors);
            self.make(Op::add(wide), wide, &[total, part])
        })
    }

    /// An `int32` as an `int64`. Exact sums and products are widened inside, where loop
    /// optimizations see through them.
    pub fn widened(&mut self, term: Term) -> Term {
        let data = &self[term];
        match data.kind {
            Kind::Op(Op::Product) => {
                let factors = [data.args[0], data.args[1]].map(|factor| self.widened(factor));
                self.make(Op::mul(Type::I64), Type::I64, &factors)
            }
            Kind::Sum(_) => self.wide_sum(&self.linear(term), Terms::widened),
            _ => self.cast(term, Type::I64),
        }
    }

    pub fn add(&mut self, a: Term, b: Term) -> Term {
        self.sum(&self.linear(a).plus(1, &self.linear(b)))
    }

    pub fn sub(&mut self, a: Term, b: Term) -> Term {
        self.sum(&self.difference(a, b))
    }

    pub fn offset(&mut self, term: Term, amount: i64) -> Term {
        self.sum(&self.linear(term).offset(amount))
    }

    pub fn times(&mut self, term: Term, multiple: i64) -> Term {
        self.sum(&self.linear(term).times(multiple))
    }

    pub fn mul(&mut self, a: Term, b: Term) -> Term {
        match (self.as_int(a), self.as_int(b)) {
            (_, Some(multiple)) => self.times(a, multiple),
            (Some(multiple), _) => self.times(b, multiple),
            _ => self.make(Op::Product, Type::I32, &[a, b]),
        }
    }

    pub fn div(&mut self, a: Term, b: Term) -> Term {
        self.make(Op::Div, Type::I32, &[a, b])
    }

    pub fn div_by(&mut self, term: Term, divisor: i64) -> Term {
        let divisor = self.int(divisor);
        self.div(term, divisor)
    }

    pub fn rem(&mut self, a: Term, b: Term) -> Term {
        self.make(Op::Mod, Type::I32, &[a, b])
    }

    /// How many integers lie from `first` to `last`, if that is not negative.
    pub fn extent(&mut self, first: Term, last: Term) -> Term {
        self.sum(&self.difference(last, first).offset(1))
    }

    /// The last of `extent` integers that start at `first`.
    pub fn last(&mut self, first: Term, extent: Term) -> Term {
        self.sum(&self.linear(first).plus(1, &self.linear(extent)).offset(-1))
    }

    pub fn span(&mut self, first: Term, extent: Term) -> Span {
        Span { first, last: self.last(first, extent) }
    }

    pub fn length(&mut self, span: Span) -> Term {
        self.extent(span.first, span.last)
    }

    pub fn min(&mut self, a: Term, b: Term) -> Term {
        self.make(Op::min(self[a].ty), self[a].ty, &[a, b])
    }

    pub fn max(&mut self, a: Term, b: Term) -> Term {
        self.make(Op::max(self[a].ty), self[a].ty, &[a, b])
    }

    pub fn at_least(&mut self, term: Term, floor: i64) -> Term {
        let floor = self.int(floor);
        self.max(term, floor)
    }

    pub fn le(&mut self, a: Term, b: Term) -> Term {
        self.make(Op::at_most(self[a].ty), Type::Bool, &[a, b])
    }

    pub fn eq(&mut self, a: Term, b: Term) -> Term {
        self.make(Op::Compare(Comparison::Eq), Type::Bool, &[a, b])
    }

    pub fn and(&mut self, a: Term, b: Term) -> Term {
        self.make(Op::Binary(BinaryOp::And), Type::Bool, &[a, b])
    }

    pub fn not(&mut self, condition: Term) -> Term {
        self.make(Op::Unary(UnaryOp::Not), Type::Bool, &[condition])
    }

    pub fn all(&mut self, conditions: impl IntoIterator<Item = Term>) -> Term {
        let yes = self.boolean(true);
        conditions.into_iter().fold(yes, |all, condition| self.and(all, condition))
    }

    pub fn select(&mut self, condition: Term, a: Term, b: Term) -> Term {
        self.make(Op::Select, self[a].ty, &[condition, a, b])
    }

    pub fn cast(&mut self, term: Term, ty: Type) -> Term {
        self.make(Op::Cast, ty, &[term])
    }

    /// The conditions whose conjunction this is.
    pub fn conjuncts(&self, condition: Term) -> Vec<Term> {
        let joins = |kind: &Kind| matches!(kind, Kind::Op(Op::Binary(BinaryOp::And) | Op::Likely));
        let joints = self.collect([condition], |term| joins(&term.kind));
        let operands = joints.into_iter().flat_map(|joint| self[joint].args.iter().copied());
        operands.chain([condition]).filter(|&term| !joins(&self[term].kind)).collect()
    }

    /// The sum that is at most zero exactly when this comparison of `int32`s holds.
    pub fn excess(&self, condition: Term) -> Option<Linear> {
        let data = &self[condition];
        let strictness = match data.kind {
            Kind::Op(Op::Compare(Comparison::Slt)) => 1,
            Kind::Op(Op::Compare(Comparison::Sle)) => 0,
            _ => return None,
        };
        (self[data.args[0]].ty == Type::I32)
            .then(|| self.difference(data.args[0], data.args[1]).offset(strictness))
    }

    /// Like `excess`, for a comparison of indices, which `solve` can rearrange without overflow.
    pub fn inequality(&self, condition: Term) -> Option<Linear> {
        self.excess(condition).filter(|_| self[condition].args.iter().all(|&it| self[it].is_index))
    }

    /// Rearranges `sum <= 0` as a bound on `variable` that holds exactly when it does.
    pub fn solve(&mut self, sum: &Linear, variable: Term) -> Option<Bound> {
        let mut varying = sum.parts.iter().filter(|&&(atom, _)| self.uses(atom, variable));
        let (Some(&(atom, multiple)), None) = (varying.next(), varying.next()) else { return None };
        let is_upper = multiple > 0;
        let rest = sum.without(atom);
        let scaled = if is_upper { rest.times(-1) } else { rest.offset(-multiple - 1) };
        let scaled = self.sum(&scaled);
        let bound = self.div_by(scaled, multiple.abs());
        if atom == variable {
            return Some(if is_upper { Bound::AtMost(bound) } else { Bound::AtLeast(bound) });
        }
        let (dividend, divisor) = self
            .as_quotient(atom)
            .filter(|&(dividend, divisor)| self[dividend].is_index && divisor <= MAX_DIVISOR)?;
        // The bound is about to be multiplied, so it is cut to just past what the quotient can be.
        let beyond = (MAX_INDEX as i64 + (1 << 20)) / divisor + 2;
        let ceiling = self.int(beyond);
        let bound = self.min(bound, ceiling);
        let bound = self.at_least(bound, -beyond);
        let excess = self.linear(dividend).plus(-divisor, &self.linear(bound));
        self.solve(&if is_upper { excess.offset(1 - divisor) } else { excess.times(-1) }, variable)
    }

    /// The operands of a division of an index by a positive constant.
    pub fn as_quotient(&self, term: Term) -> Option<(Term, i64)> {
        let data = &self[term];
        if data.kind != Kind::Op(Op::Div) || data.ty != Type::I32 {
            return None;
        }
        Some((data.args[0], self.as_int(data.args[1]).filter(|&divisor| divisor > 0)?))
    }
}
