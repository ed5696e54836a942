//! The chain rule, within one definition.

use std::collections::{BTreeMap, BTreeSet};

use manylane_ir::{BinaryOp, Comparison, UnaryOp};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::export::Exporter;
use crate::language::op::{Math, Op};
use crate::term::{Args, Kind, Term, TermData, Terms};
use crate::{Result, Type};

/// An adjoint is worth a function of its own if this many reads need it, and it has this many
/// operations. Otherwise each tap of a stencil would compute all the others again.
const SHARED_BY: usize = 3;
const WORTH_SHARING: usize = 8;

/// The type of the adjoint of a value. Sums of 16-bit floats would soon lose every digit.
pub(super) fn adjoint_type(ty: Type) -> Type {
    if ty == Type::F64 { ty } else { Type::F32 }
}

/// A term, and its adjoint.
pub(super) type Adjoined = (Term, Term);

/// Where a definition's costly adjoints may be put in functions of their own.
pub(super) struct Sharing<'a> {
    pub name: &'a str,
    pub args: &'a [Term],
}

/// Finds the adjoint of each call and parameter within some values, from the adjoints of those.
pub(super) fn backwards(
    out: &mut Exporter,
    seeds: &[Adjoined],
    sharing: Option<Sharing>,
) -> Result<Vec<Adjoined>> {
    let leaves = leaves_of(out, seeds);
    // Operands are older than the terms that use them, so the last has all of its adjoint.
    let mut pending: BTreeMap<Term, Term> = BTreeMap::new();
    let mut found = Vec::new();
    let mut arriving = seeds.to_vec();
    loop {
        for (term, more) in arriving.drain(..).filter(|it| leaves.contains_key(&it.0)) {
            pending.entry(term).and_modify(|it| *it = out.plus(*it, more)).or_insert(more);
        }
        let Some((term, mut adjoint)) = pending.pop_last() else { return Ok(found) };
        let Kind::Op(op) = out[term].kind else {
            found.push((term, adjoint));
            continue;
        };
        if let Some(Sharing { name, args }) = sharing
            && leaves[&term].len() >= SHARED_BY
            && out.collect([adjoint], |it| it.ty.is_float()).len() >= WORTH_SHARING
        {
            let shared = out.define(name, args, &[adjoint])?;
            adjoint = out.read(shared, 0, args);
        }
        for (position, operand) in operands_of(out, term).into_iter().enumerate() {
            if leaves.contains_key(&operand) {
                arriving.push((operand, Rule::new(out, term, adjoint).of(op, position)));
            }
        }
    }
}

/// The operands of a term. A `bfloat16` is converted by arithmetic on its bits, which counts as one
/// operation on the float that goes in.
fn operands_of(terms: &Terms, term: Term) -> Args {
    let TermData { kind, ty, args, .. } = &terms[term];
    if *kind != Kind::Op(Op::Reinterpret) {
        return if matches!(kind, Kind::Op(_)) { args.clone() } else { Args::new() };
    }
    let is_on_bits = |it: &TermData| !it.ty.is_float() && matches!(it.kind, Kind::Op(_));
    let on_bits = terms.collect(args.iter().copied(), is_on_bits);
    let mut floats: Args = on_bits.iter().flat_map(|&it| terms[it].args.iter().copied()).collect();
    floats.retain(|it| terms[*it].ty.is_float());
    floats.dedup();
    let is_bfloat = |ty: Type| ty.bits() == 16 && ty != Type::F16;
    match floats[..] {
        [only] if is_bfloat(*ty) != is_bfloat(terms[only].ty) => floats,
        _ => Args::new(),
    }
}

/// The terms that have a derivative, each with a few of the calls at plain coordinates in it.
fn leaves_of(terms: &Terms, seeds: &[Adjoined]) -> FxHashMap<Term, SmallVec<[Term; SHARED_BY]>> {
    use UnaryOp::{Ceil, Floor, RoundEven, RoundToZero};
    let mut floats = BTreeSet::new();
    let mut pending: Vec<Term> = seeds.iter().map(|it| it.0).collect();
    while let Some(term) = pending.pop() {
        if terms[term].ty.is_float() && floats.insert(term) {
            pending.extend(operands_of(terms, term));
        }
    }
    let mut leaves: FxHashMap<Term, SmallVec<_>> = FxHashMap::default();
    for term in floats {
        let args = operands_of(terms, term);
        let mut own = SmallVec::new();
        match terms[term].kind {
            Kind::Call(..) => own.extend((terms.accesses([term]).len() == 1).then_some(term)),
            Kind::Argument(_) => {}
            Kind::Op(Op::Unary(Floor | Ceil | RoundEven | RoundToZero)) => continue,
            _ if !args.iter().any(|it| leaves.contains_key(it)) => continue,
            _ => {
                for &call in args.iter().filter_map(|it| leaves.get(it)).flatten() {
                    own.extend((own.len() < SHARED_BY && !own.contains(&call)).then_some(call));
                }
            }
        }
        leaves.insert(term, own);
    }
    leaves
}

/// One operation, with its floats in the type of its adjoint.
struct Rule<'a> {
    terms: &'a mut Terms,
    args: Vec<Term>,
    result: Term,
    adjoint: Term,
    ty: Type,
}

impl<'a> Rule<'a> {
    fn new(terms: &'a mut Terms, term: Term, adjoint: Term) -> Rule<'a> {
        let operands = terms[term].args.clone();
        let mut widen = |it: Term| match terms[it].ty {
            ty if ty.is_float() => terms.cast(it, adjoint_type(ty)),
            _ => it,
        };
        let args = operands.into_iter().map(&mut widen).collect();
        let result = widen(term);
        Rule { ty: terms[adjoint].ty, terms, args, result, adjoint }
    }

    fn number(&mut self, value: f64) -> Term {
        self.terms.real(self.ty, value)
    }

    fn times(&mut self, factor: Term) -> Term {
        self.terms.binary(BinaryOp::Fmul, self.adjoint, factor)
    }

    fn over(&mut self, divisor: Term) -> Term {
        self.terms.binary(BinaryOp::Fdiv, self.adjoint, divisor)
    }

    fn unary(&mut self, op: UnaryOp, x: Term) -> Term {
        self.terms.make(Op::Unary(op), self.ty, &[x])
    }

    fn negated(&mut self, x: Term) -> Term {
        self.unary(UnaryOp::Fneg, x)
    }

    fn math(&mut self, function: Math, args: &[Term]) -> Term {
        self.terms.make(Op::Math(function), self.ty, args)
    }

    fn equal(&mut self, a: Term, b: Term) -> Term {
        self.terms.make(Op::Compare(Comparison::Feq), Type::Bool, &[a, b])
    }

    /// `constant + sign * x * x`
    fn square(&mut self, constant: f64, sign: f64, x: Term) -> Term {
        let constant = self.number(constant);
        let signed = if sign < 0.0 { self.negated(x) } else { x };
        self.terms.make(Op::MulAdd, self.ty, &[signed, x, constant])
    }

    /// What the operand at `position` adds to its adjoint.
    fn of(&mut self, op: Op, position: usize) -> Term {
        use BinaryOp::*;
        let Rule { adjoint, result, .. } = *self;
        let x = self.args[position];
        let zero = self.number(0.0);
        match (op, position) {
            (Op::Binary(Fadd), _) | (Op::Binary(Fsub) | Op::Report(_), 0) | (Op::MulAdd, 2) => {
                adjoint
            }
            (Op::Report(_), _) => zero,
            (Op::Reinterpret, _) => adjoint,
            (Op::Binary(Fsub) | Op::Unary(UnaryOp::Fneg), _) => self.negated(adjoint),
            (Op::Binary(Fmul) | Op::MulAdd, _) => self.times(self.args[1 - position]),
            (Op::Binary(Fdiv), 0) => self.over(self.args[1]),
            (Op::Binary(Fdiv), _) => {
                let factors = [self.over(x), self.negated(result)];
                self.terms.binary(Fmul, factors[0], factors[1])
            }
            (Op::Binary(Fmin | Fmax), _) => self.of_extreme(x, self.args[1 - position]),
            (Op::Unary(UnaryOp::Fabs), _) => {
                let [falls, rises] = [self.terms.lt(x, zero), self.terms.lt(zero, x)];
                let opposite = self.negated(adjoint);
                let otherwise = self.terms.or_zero(falls, opposite);
                self.terms.select(rises, adjoint, otherwise)
            }
            (Op::Unary(UnaryOp::Sqrt), _) => {
                let twice = self.terms.binary(Fadd, result, result);
                self.over(twice)
            }
            (Op::Select, 1) => self.terms.select(self.args[0], adjoint, zero),
            (Op::Select, _) => self.terms.select(self.args[0], zero, adjoint),
            (Op::Cast, _) => self.terms.cast(adjoint, self.terms[x].ty),
            (Op::Math(function), _) => self.of_math(function, position),
            _ => unreachable!("no other operation makes a float of a float"),
        }
    }

    /// As in PyTorch, two values that tie share the adjoint, but a clamp's limit takes none of it.
    fn of_extreme(&mut self, own: Term, other: Term) -> Term {
        let share = match [own, other].map(|it| self.terms.is_uniform(it)) {
            [false, true] => 1.0,
            [true, false] => 0.0,
            _ => 0.5,
        };
        let share = if share == 0.0 { self.number(0.0) } else { self.scaled(share) };
        let [wins, ties] = [own, other].map(|it| self.equal(it, self.result));
        let won = self.terms.select(ties, share, self.adjoint);
        self.terms.or_zero(wins, won)
    }

    fn scaled(&mut self, factor: f64) -> Term {
        let factor = self.number(factor);
        self.times(factor)
    }

    fn of_math(&mut self, function: Math, position: usize) -> Term {
        use BinaryOp::{And, Fdiv, Fmul, Fsub};
        use Math::*;
        let x = self.args[0];
        let y = self.result;
        let slope = match function {
            Sin => self.math(Cos, &[x]),
            Cos => {
                let sine = self.math(Sin, &[x]);
                self.negated(sine)
            }
            Tan => self.square(1.0, 1.0, y),
            Sinh => self.math(Cosh, &[x]),
            Cosh => self.math(Sinh, &[x]),
            Tanh => self.square(1.0, -1.0, y),
            Exp => y,
            Log => return self.over(x),
            Atan | Atanh => {
                let divisor = self.square(1.0, if function == Atan { 1.0 } else { -1.0 }, x);
                return self.over(divisor);
            }
            Asin | Acos | Asinh | Acosh => {
                let square = match function {
                    Asinh => self.square(1.0, 1.0, x),
                    Acosh => self.square(-1.0, 1.0, x),
                    _ => self.square(1.0, -1.0, x),
                };
                let root = self.unary(UnaryOp::Sqrt, square);
                let divisor = if function == Acos { self.negated(root) } else { root };
                return self.over(divisor);
            }
            Erf => {
                let exponent = self.square(0.0, -1.0, x);
                let bell = self.math(Exp, &[exponent]);
                let height = self.number(std::f64::consts::FRAC_2_SQRT_PI);
                self.terms.binary(Fmul, bell, height)
            }
            Atan2 => {
                let across = self.args[1];
                let square = self.terms.binary(Fmul, x, x);
                let norm = self.terms.make(Op::MulAdd, self.ty, &[across, across, square]);
                let side = if position == 0 { across } else { self.negated(x) };
                self.terms.binary(Fdiv, side, norm)
            }
            // At a base or an exponent of 0, the formulas would multiply 0 by infinity.
            Pow => {
                let exponent = self.args[1];
                let [zero, one] = [0.0, 1.0].map(|it| self.number(it));
                let (is_flat, slope) = if position == 0 {
                    let lower = self.terms.binary(Fsub, exponent, one);
                    let power = self.math(Pow, &[x, lower]);
                    (self.equal(exponent, zero), self.terms.binary(Fmul, exponent, power))
                } else {
                    let tests = [self.equal(x, zero), self.terms.le(zero, exponent)];
                    let logarithm = self.math(Log, &[x]);
                    (
                        self.terms.binary(And, tests[0], tests[1]),
                        self.terms.binary(Fmul, y, logarithm),
                    )
                };
                self.terms.select(is_flat, zero, slope)
            }
        };
        self.times(slope)
    }
}
