//! Interval arithmetic: symbolic limits on a term, given limits on its variables.
//!
//! With `x` from `a` to `b`, the exact sum `2*x + 1` lies from `2*a + 1` to `2*b + 1`. An operation
//! that wraps has the same limits only if it does not wrap at them. So `mul(x, 65536)` lies from
//! `select(fits, mul(a, 65536), MIN)` to `select(fits, mul(b, 65536), MAX)`, where `fits` tests both
//! products. A conversion to an integer is treated in the same way.

use manylane_ir::{BinaryOp, Comparison, UnaryOp};
use rustc_hash::FxHashMap;

use super::graph::{Graph, callee};
use crate::Type;
use crate::language::op::Op;
use crate::term::{Kind, Linear, Range, Span, Term, TermData, Terms};

/// The least and greatest value of a term. A missing end is unknown.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Interval {
    pub min: Option<Term>,
    pub max: Option<Term>,
    /// For a float: the ends hold only if this does, since arithmetic on an infinity may give NaN.
    /// A float that lacks an end may be NaN in any case.
    if_finite: Option<Term>,
}

impl From<Span> for Interval {
    fn from(span: Span) -> Interval {
        Interval::between(span.first, span.last)
    }
}

impl Interval {
    pub fn between(min: Term, max: Term) -> Interval {
        Interval::new(Some(min), Some(max))
    }

    fn new(min: Option<Term>, max: Option<Term>) -> Interval {
        Interval { min, max, if_finite: None }
    }

    pub fn ends(self) -> Option<Span> {
        Some(Span { first: self.min?, last: self.max? })
    }

    fn as_point(self) -> Option<Term> {
        self.min.filter(|_| self.min == self.max)
    }

    fn flipped(self) -> Interval {
        Interval::new(self.max, self.min)
    }

    /// The image under a function that never falls.
    fn map(self, mut apply: impl FnMut(Term) -> Term) -> Interval {
        Interval::new(self.min.map(&mut apply), self.max.map(apply))
    }

    /// The image under a function that never falls as either operand rises.
    fn zip(self, other: Interval, mut apply: impl FnMut(Term, Term) -> Term) -> Interval {
        let mut end = |a: Option<Term>, b: Option<Term>| Some(apply(a?, b?));
        Interval::new(end(self.min, other.min), end(self.max, other.max))
    }
}

/// Finds intervals for one assignment of intervals to variables.
pub(crate) struct Intervals<'a> {
    terms: &'a mut Terms,
    /// Knows what calls can return.
    graph: Option<(&'a Graph, &'a Returns)>,
    /// Sums that are known not to be positive.
    assumptions: Vec<Linear>,
    variables: Vec<Term>,
    known: FxHashMap<Term, Interval>,
}

/// What is known of the values of each node.
#[derive(Default)]
pub(crate) struct Returns {
    /// The nodes whose values come from their coordinates alone. A call of one is bounded as if it
    /// were inlined, so that computing it apart does not lose the bounds.
    transparent: Vec<bool>,
    /// Limits on each value of each node, wherever it is called.
    anywhere: Vec<Vec<Interval>>,
}

impl Returns {
    pub fn of(terms: &mut Terms, graph: &Graph) -> Returns {
        let mut returns = Returns::default();
        let stages = || graph.computed().flat_map(|(_, node)| &node.stages);
        let sites = stages().flat_map(|stage| {
            let coordinates = stage.calls.iter().flat_map(|&call| terms[call].args.iter());
            stage.site.iter().chain(coordinates).copied()
        });
        // Only values that end up in a coordinate are of interest.
        let mut wanted = vec![false; graph.nodes.len()];
        terms
            .accesses(sites)
            .into_iter()
            .for_each(|call| wanted[callee(terms, call).as_u32() as usize] = true);
        for (id, node) in graph.computed().rev().filter(|(_, node)| node.stages.len() == 1) {
            for &call in &node.stages[0].calls {
                wanted[callee(terms, call).as_u32() as usize] |= wanted[id.as_u32() as usize];
            }
        }
        for (node, wanted) in graph.nodes.values().zip(wanted) {
            let mut transparent = false;
            let mut anywhere = vec![Interval::default(); node.types.len()];
            if let ([stage], true) = (&node.stages[..], wanted && !node.inlined) {
                let is_transparent =
                    |&call| returns.transparent[callee(terms, call).as_u32() as usize];
                transparent = stage.calls.iter().all(is_transparent);
                let unknown = node.args.iter().map(|&arg| (arg, Interval::default()));
                let mut intervals = Intervals::new(terms, Some((graph, &returns)), unknown);
                anywhere = stage.values.iter().map(|&value| intervals.of(value)).collect();
            }
            returns.transparent.push(transparent);
            returns.anywhere.push(anywhere);
        }
        returns
    }
}

impl<'a> Intervals<'a> {
    /// Variables that are not listed stand for themselves.
    pub fn new(
        terms: &'a mut Terms,
        graph: Option<(&'a Graph, &'a Returns)>,
        variables: impl IntoIterator<Item = (Term, Interval)>,
    ) -> Intervals<'a> {
        let listed: Vec<(Term, Interval)> = variables.into_iter().collect();
        let variables = listed.iter().map(|it| it.0).collect();
        Intervals {
            terms,
            graph,
            assumptions: Vec::new(),
            variables,
            known: listed.into_iter().collect(),
        }
    }

    /// Considers only the points where these conditions hold. Call it before `of`.
    pub fn assume(&mut self, conditions: &[Term]) {
        let conjuncts = conditions.iter().flat_map(|&condition| self.terms.conjuncts(condition));
        let assumptions: Vec<Linear> =
            conjuncts.filter_map(|it| self.terms.inequality(it)).collect();
        self.assumptions = assumptions;
        let variables = self.variables.clone().into_iter();
        self.known = variables.map(|it| (it, self.narrowed(it, self.known[&it]))).collect();
    }

    pub fn of(&mut self, term: Term) -> Interval {
        if let Some(&known) = self.known.get(&term) {
            return known;
        }
        let kind = self.terms[term].kind.clone();
        let ty = self.terms[term].ty;
        let found = match (kind, self.graph) {
            (Kind::Call(node, value), Some((graph, returns))) => {
                let node = node.as_u32() as usize;
                if returns.transparent[node] {
                    let expanded = graph.expand(self.terms, term);
                    self.of(expanded)
                } else {
                    returns.anywhere[node][value]
                }
            }
            (Kind::Sum(_), _) => {
                let plain = self.of_sum(&self.terms.linear(term));
                self.narrowed(term, plain)
            }
            (Kind::Op(Op::Const(_)), _) => Interval::between(term, term),
            (Kind::Op(op), _) => self.of_operation(term, op, ty),
            (Kind::Call(..) | Kind::Load(_), _) => Interval::default(),
            _ => Interval::between(term, term),
        };
        let found = self.or_within(found, ty, self.terms[term].range);
        self.known.insert(term, found);
        found
    }

    /// Fills in missing ends from a constant range, where that says something.
    fn or_within(&mut self, interval: Interval, ty: Type, range: Range) -> Interval {
        let mut end =
            |end: i128| (!ty.is_float() && end.abs() < 1 << 30).then(|| self.terms.number(ty, end));
        Interval {
            min: interval.min.or_else(|| end(range.low)),
            max: interval.max.or_else(|| end(range.high)),
            ..interval
        }
    }

    /// The greatest value of a sum if `is_max`, and otherwise the least.
    fn end_of_sum(&mut self, sum: &Linear, is_max: bool) -> Option<Linear> {
        let start = Linear::default().offset(sum.constant);
        sum.parts.iter().try_fold(start, |total, &(atom, multiple)| {
            let part = self.of(atom);
            let end = if (multiple > 0) == is_max { part.max } else { part.min };
            Some(total.plus(multiple, &self.terms.linear(end?)))
        })
    }

    fn of_sum(&mut self, sum: &Linear) -> Interval {
        let [min, max] = [false, true]
            .map(|is_max| self.end_of_sum(sum, is_max).map(|end| self.terms.sum(&end)));
        Interval::new(min, max)
    }

    /// Tightens the interval of an index with each assumption that cancels a variable of it.
    fn narrowed(&mut self, term: Term, plain: Interval) -> Interval {
        let sum = self.terms.linear(term);
        let assumptions = std::mem::take(&mut self.assumptions);
        let mut interval = plain;
        for assumption in &assumptions {
            let shared = assumption.parts.iter().find(|&&(atom, multiple)| {
                let own = sum.multiple_of(atom);
                self.variables.contains(&atom) && own != 0 && own % multiple == 0
            });
            let Some(&(atom, multiple)) = shared else { continue };
            let ratio = sum.multiple_of(atom) / multiple;
            let rest = sum.clone().plus(-ratio, assumption);
            let Some(end) = self.end_of_sum(&rest, ratio > 0) else { continue };
            let end = Some(if ratio.abs() == 1 && self.terms[term].is_index {
                self.terms.sum(&end)
            } else {
                let wide = self.terms.wide_sum(&end, |terms, atom| terms.cast(atom, Type::I64));
                self.terms.make(Op::Narrow, Type::I32, &[wide])
            });
            // Where no point meets the assumption, an end still stays within the plain interval,
            // so that exact arithmetic on it does not overflow.
            if ratio > 0 {
                let end = self.either(end, plain.min, Terms::max);
                interval.max = self.either(interval.max, end, Terms::min);
            } else {
                let end = self.either(end, plain.max, Terms::min);
                interval.min = self.either(interval.min, end, Terms::max);
            }
        }
        self.assumptions = assumptions;
        interval
    }

    fn either(
        &mut self,
        a: Option<Term>,
        b: Option<Term>,
        pick: fn(&mut Terms, Term, Term) -> Term,
    ) -> Option<Term> {
        a.zip(b).map(|(a, b)| pick(self.terms, a, b)).or(a).or(b)
    }

    fn union(&mut self, a: Interval, b: Interval) -> Interval {
        let min = a.min.zip(b.min).map(|(a, b)| self.terms.min(a, b));
        let max = a.max.zip(b.max).map(|(a, b)| self.terms.max(a, b));
        Interval::new(min, max)
    }

    /// The constant range of a term, as far as it and its interval say.
    fn range(&self, interval: Interval, term: Term) -> Range {
        let own = self.terms[term].range;
        let low = interval.min.map_or(own.low, |min| self.terms[min].range.low);
        let high = interval.max.map_or(own.high, |max| self.terms[max].range.high);
        Range { low: low.clamp(own.low, own.high), high: high.clamp(own.low, own.high) }
    }

    fn of_operation(&mut self, term: Term, op: Op, ty: Type) -> Interval {
        let operands = self.terms[term].args.clone();
        if op == Op::Index {
            return self.of_index(operands[0]);
        }
        let args: Vec<Interval> = operands.iter().map(|&arg| self.of(arg)).collect();
        let from = self.terms[operands[0]].ty;
        // A float that is out of range may become one integer here and another on a device.
        let is_defined = !(op == Op::Cast && from.is_float() && !ty.is_float());
        let points: Option<Vec<Term>> = args.iter().map(|arg| arg.as_point()).collect();
        if let Some(points) = points
            && is_defined
            && args.iter().all(|arg| arg.if_finite.is_none())
        {
            let point = self.terms.with_args(term, &points);
            return Interval::between(point, point);
        }
        let mut found = self.symbolic(term, op, &args).unwrap_or_default();
        if ty.is_float() && found != Interval::default() {
            let mut conditions: Vec<Term> = args.iter().filter_map(|arg| arg.if_finite).collect();
            for end in args.iter().flat_map(|arg| [arg.min, arg.max]).flatten() {
                conditions.extend(self.terms[end].ty.is_float().then(|| self.is_finite(end)));
            }
            let all = self.terms.all(conditions);
            found.if_finite = Some(all).filter(|&all| self.terms.as_int(all) != Some(1));
        }
        if ty.is_float() || operands.iter().any(|&arg| self.terms[arg].ty.is_float()) {
            return found;
        }
        let ranges: Vec<Range> =
            args.iter().zip(operands).map(|(&interval, arg)| self.range(interval, arg)).collect();
        self.or_within(found, ty, Range::after(op, ty, &ranges))
    }

    /// Each call checks that `term` is small, so a conversion in it is known to be in range.
    fn of_index(&mut self, term: Term) -> Interval {
        let is_cast = self.terms.op(term) == Some(Op::Cast);
        let inner = if is_cast { self.terms[term].args[0] } else { term };
        self.of(inner).map(|end| {
            let end = self.terms.cast(end, Type::I32);
            self.terms.make(Op::Index, Type::I32, &[end])
        })
    }

    fn is_finite(&mut self, float: Term) -> Term {
        let ty = self.terms[float].ty;
        let size = self.terms.make(Op::Unary(UnaryOp::Fabs), ty, &[float]);
        let infinity = self.terms.constant(ty, ty.bits_of_float(f64::INFINITY));
        self.terms.make(Op::less(ty), Type::Bool, &[size, infinity])
    }

    /// `interval` where the conditions hold, and elsewhere any value that `term` can have.
    fn provided(
        &mut self,
        conditions: Vec<Term>,
        interval: Interval,
        term: Term,
    ) -> Option<Interval> {
        let holds = self.terms.all(conditions);
        if self.terms.as_int(holds) == Some(0) {
            return None;
        }
        let TermData { ty, range, .. } = self.terms[term];
        let mut end = |end: Option<Term>, otherwise: i128| {
            let otherwise = self.terms.number(ty, otherwise);
            Some(self.terms.select(holds, end?, otherwise))
        };
        Some(Interval::new(end(interval.min, range.low), end(interval.max, range.high)))
    }

    /// The condition that adding, subtracting or multiplying two signed integers does not wrap.
    fn is_exact(&mut self, op: BinaryOp, operands: [Term; 2]) -> Term {
        let ty = self.terms[operands[0]].ty;
        let ranges = operands.map(|it| self.terms[it].range);
        if Range::exact(Op::Binary(op), ty, &ranges).is_some_and(|range| range.fits(ty)) {
            return self.terms.boolean(true);
        }
        let mut apply = |op| self.terms.make(Op::Binary(op), ty, &operands);
        let mut wrapped = apply(op);
        let expected = apply(match op {
            BinaryOp::Add => BinaryOp::SaddSat,
            BinaryOp::Sub => BinaryOp::SsubSat,
            _ => BinaryOp::SmulHigh,
        });
        if op == BinaryOp::Mul {
            let sign = self.terms.number(ty, (ty.bits() - 1).into());
            wrapped = self.terms.make(Op::Binary(BinaryOp::Ashr), ty, &[wrapped, sign]);
        }
        self.terms.eq(wrapped, expected)
    }

    /// The image under an addition, subtraction or multiplication that `apply` does.
    fn arithmetic(
        &mut self,
        op: BinaryOp,
        [a, b]: [Interval; 2],
        mut apply: impl FnMut(&mut Self, Term, Term) -> Term,
    ) -> Option<Interval> {
        match op {
            BinaryOp::Add | BinaryOp::Fadd => Some(a.zip(b, |a, b| apply(self, a, b))),
            BinaryOp::Sub | BinaryOp::Fsub => Some(a.zip(b.flipped(), |a, b| apply(self, a, b))),
            _ if a.as_point().is_some() => self.corners(b, a, apply),
            _ => self.corners(a, b, apply),
        }
    }

    fn wrapping(&mut self, term: Term, op: BinaryOp, args: [Interval; 2]) -> Option<Interval> {
        let ty = self.terms[term].ty;
        let make = |this: &mut Self, a, b| this.terms.make(Op::Binary(op), ty, &[a, b]);
        let found = self.arithmetic(op, args, make)?;
        if self.terms[term].range != Range::of(ty) {
            return Some(found);
        }
        // It may wrap at an end that is missing, too.
        let whole = [0, 1].map(|at| {
            let range = self.terms[self.terms[term].args[at]].range;
            let [low, high] = [range.low, range.high].map(|end| self.terms.number(ty, end));
            Interval::between(args[at].min.unwrap_or(low), args[at].max.unwrap_or(high))
        });
        let mut conditions = Vec::new();
        self.arithmetic(op, whole, |this, a, b| {
            conditions.push(this.is_exact(op, [a, b]));
            a
        });
        self.provided(conditions, found, term)
    }

    fn conversion(&mut self, term: Term, operand: Interval) -> Option<Interval> {
        let source = self.terms[term].args[0];
        let [from, ty] = [source, term].map(|it| self.terms[it].ty);
        let found = operand.map(|end| self.terms.cast(end, ty));
        if ty.is_float() || !from.is_float() && self.range(operand, source).fits(ty) {
            return Some(found);
        }
        if from == Type::F16 || !from.is_float() && ty != Type::I32 {
            return None;
        }
        let [min, max] = operand.ends()?.ends();
        let (least, greatest) = ty.limits();
        let least = if from.is_float() { least } else { least.max(from.limits().0) };
        let [least, beyond] = [least, greatest + 1].map(|it| self.terms.number(from, it));
        let mut conditions = Vec::from_iter(operand.if_finite);
        conditions.push(self.terms.le(least, min));
        conditions.push(self.terms.make(Op::less(from), Type::Bool, &[max, beyond]));
        self.provided(conditions, found, term)
    }

    fn quotient(&mut self, term: Term, op: Op, [a, b]: [Interval; 2]) -> Option<Interval> {
        let ty = self.terms[term].ty;
        let is_positive = b.min.is_some_and(|min| match ty.is_float() {
            true => self.terms.bits(min).is_some_and(|bits| ty.float_value(bits) > 0.0),
            false => self.terms[min].range.low > 0,
        });
        if !is_positive && b.as_point().is_none() {
            return None;
        }
        let found = self.corners(a, b, |this, a, b| this.terms.make(op, ty, &[a, b]))?;
        if is_positive || !ty.is_signed() || self.terms[term].is_index {
            return Some(found);
        }
        // The least value of a signed type wraps when it is divided by -1.
        let least = self.terms.number(ty, ty.limits().0);
        let is_above = self.terms.make(Op::less(ty), Type::Bool, &[least, a.min?]);
        self.provided(vec![is_above], found, term)
    }

    fn remainder(&mut self, term: Term, dividend: Interval, divisor: Interval) -> Interval {
        let constants = [dividend.min, dividend.max, divisor.as_point()];
        if let [Some(low), Some(high), Some(period @ 1..)] =
            constants.map(|it| self.terms.as_int(it?))
            && low.div_euclid(period) == high.div_euclid(period)
        {
            let [low, high] = [low, high].map(|end| self.terms.int(end.rem_euclid(period)));
            return Interval::between(low, high);
        }
        let greatest = divisor.ends().map(|Span { first: min, last: max }| {
            // One less than the size of each end, in an order that cannot overflow.
            let below = self.terms.sum(&self.terms.linear(min).times(-1).offset(-1));
            let above = self.terms.at_least(max, 1);
            let above = self.terms.offset(above, -1);
            let known = self.terms.number(Type::I32, self.terms[term].range.high);
            let greatest = self.terms.max(below, above);
            self.terms.min(greatest, known)
        });
        Interval::new(Some(self.terms.int(0)), greatest)
    }

    /// The image under an operation that is monotonic in each operand, in either direction.
    fn corners(
        &mut self,
        a: Interval,
        b: Interval,
        mut apply: impl FnMut(&mut Self, Term, Term) -> Term,
    ) -> Option<Interval> {
        if let Some(point) = b.as_point()
            && let Some(negative) = self.is_negative(point)
        {
            let image = a.map(|end| apply(self, end, point));
            return Some(if negative { image.flipped() } else { image });
        }
        let a = a.ends()?;
        let b = b.ends()?;
        let corners = [(a.first, b.first), (a.first, b.last), (a.last, b.first), (a.last, b.last)]
            .map(|(a, b)| apply(self, a, b));
        corners.map(|it| Interval::between(it, it)).into_iter().reduce(|a, b| self.union(a, b))
    }

    fn is_negative(&self, term: Term) -> Option<bool> {
        let data = &self.terms[term];
        match data.ty.is_float() {
            true => self.terms.bits(term).map(|bits| data.ty.float_value(bits) < 0.0),
            false => (data.range.low >= 0 || data.range.high < 0).then_some(data.range.high < 0),
        }
    }

    fn symbolic(&mut self, term: Term, op: Op, args: &[Interval]) -> Option<Interval> {
        use BinaryOp::*;
        let ty = self.terms[term].ty;
        // The minimum or maximum of NaN and a number is that number, whatever end the NaN had.
        let sure = |it: Interval| match ty.is_float() && it.ends().is_none() {
            true => Interval::default(),
            false => it,
        };
        Some(match (op, args) {
            (Op::Likely | Op::Report(_), &[a, ..]) => a,
            (Op::Select, &[condition, a, b]) => match condition.as_point() {
                Some(point) if self.terms.bits(point).is_some() => {
                    if self.terms.bits(point) == Some(0) { b } else { a }
                }
                _ => self.union(a, b),
            },
            (
                Op::Compare(Comparison::Slt | Comparison::Sle | Comparison::Ult | Comparison::Ule),
                &[a, b],
            ) => {
                let decided = a.flipped().zip(b, |a, b| self.terms.make(op, ty, &[a, b]));
                let constant =
                    |end: Option<Term>| end.filter(|&end| self.terms.bits(end).is_some());
                Interval::new(constant(decided.min), constant(decided.max))
            }
            (Op::Cast, &[a]) => self.conversion(term, a)?,
            (Op::Narrow, &[a])
            | (
                Op::Unary(
                    UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::RoundToZero | UnaryOp::RoundEven,
                ),
                &[a],
            ) => a.map(|end| self.terms.make(op, ty, &[end])),
            // What may be NaN has no bounds, since its conversion to an integer has none.
            (Op::Unary(UnaryOp::Sqrt), &[a]) if self.is_negative(a.min?) == Some(false) => {
                a.map(|end| self.terms.make(op, ty, &[end]))
            }
            (Op::Unary(UnaryOp::Fneg), &[a]) => {
                a.map(|end| self.terms.make(op, ty, &[end])).flipped()
            }
            (Op::Unary(UnaryOp::Abs | UnaryOp::Fabs), &[a]) => {
                let sizes = a.map(|end| self.terms.make(op, ty, &[end])).ends();
                let max = sizes.map(|it| self.terms.max(it.first, it.last));
                Interval::new(Some(self.terms.constant(ty, 0)), max)
            }
            (Op::Binary(Smin | Umin | Fmin), &[a, b]) => Interval::new(
                self.union(a, b).min,
                self.either(sure(a).max, sure(b).max, Terms::min),
            ),
            (Op::Binary(Smax | Umax | Fmax), &[a, b]) => Interval::new(
                self.either(sure(a).min, sure(b).min, Terms::max),
                self.union(a, b).max,
            ),
            (Op::Binary(op @ (Add | Sub | Mul)), &[a, b])
                if matches!(ty, Type::I32 | Type::I64) =>
            {
                self.wrapping(term, op, [a, b])?
            }
            (Op::Binary(binary @ (Fadd | Fsub | Fmul)), &[a, b]) => {
                self.arithmetic(binary, [a, b], |this, a, b| this.terms.make(op, ty, &[a, b]))?
            }
            (Op::Product, &[a, b]) => {
                self.arithmetic(Mul, [a, b], |this, a, b| this.terms.mul(a, b))?
            }
            (Op::MulAdd, &[a, b, c]) => {
                let (a, b) = if a.as_point().is_some() { (b, a) } else { (a, b) };
                let mut with = |c: Option<Term>| {
                    self.corners(a, b, |this, a, b| {
                        this.terms.make(op, ty, &[a, b, c.unwrap_or(a)])
                    })
                    .filter(|_| c.is_some())
                };
                Interval::new(with(c.min).and_then(|it| it.min), with(c.max).and_then(|it| it.max))
            }
            (Op::Div | Op::Binary(Fdiv), &[a, b]) => self.quotient(term, op, [a, b])?,
            (Op::Binary(Ashr | Lshr), &[a, b]) => {
                let count = b.as_point()?;
                a.map(|end| self.terms.make(op, ty, &[end, count]))
            }
            (Op::Mod, &[a, b]) if ty == Type::I32 => self.remainder(term, a, b),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests;
