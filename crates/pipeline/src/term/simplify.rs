//! Making the simplest term for an operation. No rule changes a bit of the result.
//!
//! The optimizer simplifies the IR again later. This cannot wait for it, because bounds inference
//! must see now that `(x + 9) - (x + 2)` is 7: that decides sizes of storage and whether a schedule
//! is legal.

use manylane_ir::{BinaryOp, Comparison, UnaryOp};

use super::{Args, Kind, Linear, MAX_INDEX, Term, Terms};
use crate::Type;
use crate::language::op::{Op, reciprocal};

impl Terms {
    pub fn make(&mut self, op: Op, ty: Type, args: &[Term]) -> Term {
        if let Some(bits) = args.iter().map(|&arg| self.bits(arg)).collect::<Option<Vec<_>>>()
            && (op != Op::MulAdd || self.has_fma)
            && let Some(bits) = op.evaluate(ty, args.first().map_or(ty, |&it| self[it].ty), &bits)
        {
            return self.constant(ty, bits);
        }
        let mut args = Args::from_slice(args);
        if op == Op::Product || matches!(op, Op::Binary(binary) if binary.is_commutative()) {
            args.sort_unstable_by_key(|&arg| (self.bits(arg).is_some(), arg));
        }
        let key = (op, ty, args);
        if let Some(&term) = self.simplified.get(&key) {
            return term;
        }
        let term = self.simpler(op, ty, &key.2).unwrap_or_else(|| {
            let term = self.intern(Kind::Op(op), ty, &key.2, None);
            let range = self[term].range;
            // The range of a product that is an offset may have been cut to that of an `int32`.
            if range.low == range.high && op != Op::Product {
                self.number(ty, range.low)
            } else {
                term
            }
        });
        self.simplified.insert(key, term);
        term
    }

    fn simpler(&mut self, op: Op, ty: Type, args: &[Term]) -> Option<Term> {
        let is_plain = args.iter().all(|&arg| self[arg].ty == Type::I32 && !self[arg].reads);
        match (op, args) {
            (Op::Select, &[condition, a, b]) => match self.as_int(condition) {
                Some(0) => Some(b),
                Some(_) => Some(a),
                None => (a == b).then_some(a),
            },
            (Op::Likely, &[a]) => (ty != Type::Bool).then_some(a),
            (Op::Index, &[a]) => self[a].is_index.then_some(a),
            (Op::Product, &[a, b]) => self.as_int(b).map(|multiple| self.times(a, multiple)),
            (Op::Unary(UnaryOp::Not), &[a]) => self.negation(a),
            (Op::Cast | Op::Narrow, &[a]) => self.conversion(op, a, ty),
            (Op::MulAdd, &[a, b, c]) => {
                let one = Some(ty.bits_of_integer(1));
                (!self.has_fma || self.bits(a) == one || self.bits(b) == one).then(|| {
                    let product = self.make(Op::mul(ty), ty, &[a, b]);
                    self.make(Op::add(ty), ty, &[product, c])
                })
            }
            (Op::Div, &[a, b]) if ty.is_float() => {
                let inverse = self.constant(ty, reciprocal(ty, self.bits(b)?));
                Some(self.make(Op::mul(ty), ty, &[a, inverse]))
            }
            (Op::Binary(BinaryOp::Fmul), &[a, b]) => {
                (self.bits(b) == Some(ty.bits_of_integer(1))).then_some(a)
            }
            (_, &[a, _]) if self[a].ty.is_float() => None,
            (Op::Compare(relation), &[a, b]) => self.comparison(relation, a, b),
            (Op::Div | Op::Mod, &[a, b]) if is_plain => self.int32_division(op, a, b),
            (Op::Div, &[a, b]) => (self.as_int(b) == Some(1)).then_some(a),
            (Op::Binary(op), &[a, b]) if is_plain => self.int32_operation(op, a, b),
            (Op::Binary(BinaryOp::Add), &[a, b]) if ty == Type::I32 => {
                self.merged_constants(a, b).or_else(|| self.integer_operation(BinaryOp::Add, a, b))
            }
            (Op::Binary(op), &[a, b]) => self.integer_operation(op, a, b),
            _ => None,
        }
    }

    fn negation(&mut self, term: Term) -> Option<Term> {
        use Comparison::*;
        let op = self.op(term)?;
        let args = self[term].args.clone();
        let opposite = match op {
            Op::Unary(UnaryOp::Not) => return Some(args[0]),
            Op::Binary(BinaryOp::Or) if self[term].ty == Type::Bool && !self[term].reads => {
                let [a, b] =
                    [0, 1].map(|at| self.make(Op::Unary(UnaryOp::Not), Type::Bool, &[args[at]]));
                return Some(self.and(a, b));
            }
            Op::Compare(Eq) => Ne,
            Op::Compare(Ne) => Eq,
            Op::Compare(Slt) => Sle,
            Op::Compare(Sle) => Slt,
            Op::Compare(Ult) => Ule,
            Op::Compare(Ule) => Ult,
            _ => return None,
        };
        Some(self.make(Op::Compare(opposite), Type::Bool, &[args[1], args[0]]))
    }

    fn conversion(&mut self, op: Op, term: Term, ty: Type) -> Option<Term> {
        let from = self[term].ty;
        if from == ty {
            return Some(term);
        }
        if op == Op::Narrow {
            return None;
        }
        let inner = *self[term].args.first().filter(|_| self.op(term) == Some(Op::Cast))?;
        let keeps_value = self[inner].ty.is_integer() && self[inner].range.fits(from);
        (keeps_value && ty.is_integer()).then(|| self.cast(inner, ty))
    }

    /// Whether the integer `a` is known to be at most `b - gap`.
    fn is_below(&self, a: Term, b: Term, gap: i64) -> bool {
        let of_indices = self[a].ty == Type::I32 && !self[a].reads && !self[b].reads;
        self[a].range.high + i128::from(gap) <= self[b].range.low
            || a == b && gap == 0
            || of_indices && self.never_positive(&self.difference(a, b).offset(gap))
    }

    fn comparison(&mut self, relation: Comparison, a: Term, b: Term) -> Option<Term> {
        use Comparison::*;
        let answer = match relation {
            Eq | Ne if a == b => relation == Eq,
            Eq | Ne if self.is_below(a, b, 1) || self.is_below(b, a, 1) => relation == Ne,
            Eq | Ne if self.is_below(a, b, 0) && self.is_below(b, a, 0) => relation == Eq,
            Eq | Ne => return None,
            _ => {
                let gap = i64::from(matches!(relation, Slt | Ult));
                let holds = self.is_below(a, b, gap);
                (holds || self.is_below(b, a, 1 - gap)).then_some(holds)?
            }
        };
        Some(self.boolean(answer))
    }

    fn integer_operation(&mut self, op: BinaryOp, a: Term, b: Term) -> Option<Term> {
        use BinaryOp::*;
        let ones = self[a].ty.bits_of_integer(-1);
        match (op, self.bits(b)) {
            (Add | Sub | Or | Xor | Shl | Ashr | Lshr, Some(0)) | (Mul, Some(1)) => Some(a),
            (And, Some(bits)) if bits == ones => Some(a),
            (Or, Some(bits)) if bits == ones => Some(b),
            (And | Or, _) if a == b => Some(a),
            (Smin | Umin | Smax | Umax, _) => {
                let [lesser, greater] =
                    [[a, b], [b, a]].into_iter().find(|&[a, b]| self.is_below(a, b, 0))?;
                Some(if matches!(op, Smin | Umin) { lesser } else { greater })
            }
            _ => None,
        }
    }

    /// An operation on `int32`s that read no memory.
    fn int32_operation(&mut self, op: BinaryOp, a: Term, b: Term) -> Option<Term> {
        use BinaryOp::*;
        match (op, self.as_int(b)) {
            (Add | Sub | Mul, _) => self
                .proved_exact(op, a, b)
                .or_else(|| self.integer_operation(op, a, b))
                .or_else(|| self.constant_outermost(op, a, b)),
            (Shl, Some(count @ 0..31)) => Some(self.wrapping(Mul, a, 1 << count)),
            (Ashr, Some(count @ 0..31)) => Some(self.div_by(a, 1 << count)),
            (And, Some(mask @ 0..0x4000_0000)) if mask & (mask + 1) == 0 => {
                let modulus = self.int(mask + 1);
                Some(self.rem(a, modulus))
            }
            (Smin | Smax, _) => self
                .merged_extremes(op, a, b)
                .or_else(|| self.integer_operation(op, a, b))
                .or_else(|| self.absorbed(op, a, b))
                .or_else(|| self.absorbed(op, b, a)),
            _ => self.integer_operation(op, a, b),
        }
    }

    fn wrapping(&mut self, op: BinaryOp, term: Term, constant: i64) -> Term {
        let constant = self.int(constant);
        self.make(Op::Binary(op), Type::I32, &[term, constant])
    }

    /// A sum or product as exact arithmetic, if constant ranges prove that it is an index.
    fn proved_exact(&mut self, op: BinaryOp, a: Term, b: Term) -> Option<Term> {
        let sum = match (op, self.as_int(b)) {
            (BinaryOp::Add, _) => self.linear(a).plus(1, &self.linear(b)),
            (BinaryOp::Sub, _) => self.difference(a, b),
            (_, Some(multiple)) => self.linear(a).times(multiple),
            _ => {
                let size = self[a].range.magnitude() * self[b].range.magnitude();
                return (size <= MAX_INDEX).then(|| self.mul(a, b));
            }
        };
        self.is_proved_small(&sum).then(|| self.sum(&sum))
    }

    /// `(x + c) + d` is `x + (c + d)`.
    fn merged_constants(&mut self, a: Term, b: Term) -> Option<Term> {
        let (rest, constant) = self.without_constant(a);
        let more = self.as_int(b).filter(|_| constant != 0)?;
        Some(self.wrapping(BinaryOp::Add, rest, constant + more))
    }

    /// Gathers the constants of wrapping arithmetic in one last addition: `(x + 1) * 2 - 3` is
    /// `x * 2 + -1`. Inlined stencils then reach each point by one term, whatever the path.
    fn constant_outermost(&mut self, op: BinaryOp, a: Term, b: Term) -> Option<Term> {
        use BinaryOp::{Add, Mul, Sub};
        let (left, of_left) = self.without_constant(a);
        let (right, of_right) = self.without_constant(b);
        let constant = match (op, self.as_int(b)) {
            (Add, Some(_)) => return self.merged_constants(a, b),
            (Sub, Some(amount)) => return Some(self.wrapping(Add, a, -amount)),
            (Mul, Some(multiple)) => of_left * multiple,
            (Add, None) => of_left + of_right,
            (Sub, None) => of_left - of_right,
            _ => return None,
        };
        ((left, right) != (a, b)).then(|| {
            let rest = self.make(Op::Binary(op), Type::I32, &[left, right]);
            self.wrapping(Add, rest, constant)
        })
    }

    /// The operands of a minimum or maximum, with any constant that is added to it moved inside.
    fn as_extreme(&mut self, term: Term) -> Option<(BinaryOp, [Term; 2])> {
        let sum = self.linear(term);
        let [(atom, 1)] = sum.parts[..] else { return None };
        let Op::Binary(op @ (BinaryOp::Smin | BinaryOp::Smax)) = self.op(atom)? else {
            return None;
        };
        let is_exact = sum.constant == 0 || self[atom].args.iter().all(|&it| self[it].is_index);
        is_exact.then(|| (op, [0, 1].map(|at| self.offset(self[atom].args[at], sum.constant))))
    }

    /// `min(max(x, c), max(y, c))` is `max(min(x, y), c)`, and likewise for the other pairings. So
    /// the union of the footprints of a clamped stencil is one clamp.
    fn merged_extremes(&mut self, op: BinaryOp, a: Term, b: Term) -> Option<Term> {
        let inner = self.op(a).filter(|&inner| Some(inner) == self.op(b))?;
        if !matches!(inner, Op::Binary(BinaryOp::Smin | BinaryOp::Smax)) {
            return None;
        }
        let left = self[a].args.clone();
        let right = self[b].args.clone();
        let (i, j) =
            [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter().find(|&(i, j)| left[i] == right[j])?;
        let rest = self.make(Op::Binary(op), Type::I32, &[left[1 - i], right[1 - j]]);
        Some(self.make(inner, Type::I32, &[rest, left[i]]))
    }

    /// `min(min(x, y), z)` is `min(x, z)` if `z <= y`, and likewise for `max`.
    fn absorbed(&mut self, op: BinaryOp, nested: Term, other: Term) -> Option<Term> {
        let (_, parts) = self.as_extreme(nested).filter(|found| found.0 == op)?;
        let beaten = |&at: &usize| match op {
            BinaryOp::Smin => self.is_below(other, parts[at], 0),
            _ => self.is_below(parts[at], other, 0),
        };
        let at = (0..2).find(beaten)?;
        Some(self.make(Op::Binary(op), Type::I32, &[parts[1 - at], other]))
    }

    fn int32_division(&mut self, op: Op, a: Term, b: Term) -> Option<Term> {
        let Some(divisor) = self.as_int(b).filter(|&divisor| divisor > 0) else {
            let below = self[a].range.low >= 0 && self.is_below(a, b, 1);
            return below.then(|| if op == Op::Mod { a } else { self.int(0) });
        };
        let (whole, rest) = self.linear(a).divide(divisor);
        let is_exact = whole == Linear::default()
            || self[a].is_index && self[b].is_index
            || Type::I32.holds(self.reach(&rest));
        let rest_term = is_exact.then(|| self.sum(&rest))?;
        let range = self[rest_term].range;
        let [low, high] = [range.low, range.high].map(|end| (end as i64).div_euclid(divisor));
        if low == high {
            return Some(self.sum(&if op == Op::Div {
                whole.offset(low)
            } else {
                rest.offset(-low * divisor)
            }));
        }
        if whole == Linear::default() {
            // (x / m + c) / n is (x + c × m) / (m × n).
            let [(atom, 1)] = rest.parts[..] else { return None };
            let (dividend, first) = self.as_quotient(atom).filter(|&(dividend, first)| {
                let is_exact = rest.constant == 0 || self[dividend].is_index;
                op == Op::Div && first * divisor < 1 << 16 && is_exact
            })?;
            let dividend = self.offset(dividend, rest.constant * first);
            return Some(self.div_by(dividend, first * divisor));
        }
        let part = self.make(op, Type::I32, &[rest_term, b]);
        Some(if op == Op::Div { self.sum(&whole.plus(1, &self.linear(part))) } else { part })
    }
}
