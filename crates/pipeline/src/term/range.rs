//! The constant range of each integer term.
//!
//! The ranges of `manylane_analysis` are of bits that have no sign, in at most 64 bits. These are of
//! whole numbers, since a term's type has a sign and the parts of an exact sum may be wider than it.

use manylane_analysis::corners;
use manylane_ir::{BinaryOp, UnaryOp};

use super::{Kind, Term, Terms};
use crate::Type;
use crate::language::op::Op;

/// Limits that an integer or boolean lies within. A float's mean nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    pub low: i128,
    pub high: i128,
}

impl Range {
    pub fn of(ty: Type) -> Range {
        let (low, high) = ty.limits();
        Range { low, high }
    }

    pub fn fits(self, ty: Type) -> bool {
        ty.holds(self.low) && ty.holds(self.high)
    }

    fn point(value: i128) -> Range {
        Range { low: value, high: value }
    }

    fn corners(self, other: Range, combine: impl Fn(i128, i128) -> i128) -> Range {
        let (low, high) = corners((self.low, self.high), (other.low, other.high), combine);
        Range { low, high }
    }

    pub fn magnitude(self) -> i128 {
        self.low.abs().max(self.high.abs())
    }

    fn clamped(self, ty: Type) -> Range {
        let (low, high) = ty.limits();
        Range { low: self.low.clamp(low, high), high: self.high.clamp(low, high) }
    }

    /// The range of an operation on integers in these ranges. If it may wrap, that is all of `ty`.
    pub fn after(op: Op, ty: Type, args: &[Range]) -> Range {
        match Range::exact(op, ty, args) {
            Some(range) if range.fits(ty) => range,
            Some(range) if op == Op::Product => range.clamped(ty),
            _ => Range::of(ty),
        }
    }

    /// The range of the result with no limit on its size, where one is known.
    pub fn exact(op: Op, ty: Type, args: &[Range]) -> Option<Range> {
        use BinaryOp::*;
        let up_to = |high| Some(Range { low: 0, high });
        match (op, args) {
            (Op::Const(bits), _) => Some(Range::point(ty.integer_value(bits))),
            (Op::Cast | Op::Likely | Op::Index, &[a]) => Some(a),
            (Op::Product, &[a, b]) => Some(a.corners(b, i128::saturating_mul)),
            (Op::Narrow, &[a]) => Some(a.clamped(ty)),
            (Op::Select, &[_, a, b]) => {
                Some(Range { low: a.low.min(b.low), high: a.high.max(b.high) })
            }
            (Op::Unary(UnaryOp::Abs), &[a]) => up_to(a.magnitude()),
            (Op::Unary(UnaryOp::Clz | UnaryOp::Ctz | UnaryOp::Popcount), _) => {
                up_to(ty.bits().into())
            }
            (Op::Div, &[a, b]) if b.low > 0 || b.high < 0 => Some(a.corners(b, i128::div_euclid)),
            (Op::Div, &[a, b]) if a.low >= 0 && b.low >= 0 => up_to(a.high),
            (Op::Div, &[a, _]) => Some(Range { low: -a.magnitude(), high: a.magnitude() }),
            (Op::Mod, &[a, b]) => {
                let greatest = (b.magnitude() - 1).max(0);
                up_to(if a.low >= 0 { greatest.min(a.high) } else { greatest })
            }
            (Op::Binary(op), &[a, b]) => {
                let shifts = b.low >= 0 && b.high < ty.bits().into();
                let a_natural = a.low >= 0;
                let b_natural = b.low >= 0;
                match op {
                    Add => Some(a.corners(b, |a, b| a + b)),
                    Sub => Some(a.corners(b, |a, b| a - b)),
                    Mul => Some(a.corners(b, i128::saturating_mul)),
                    Smin | Umin => Some(a.corners(b, i128::min)),
                    Smax | Umax => Some(a.corners(b, i128::max)),
                    SaddSat | UaddSat => Some(a.corners(b, |a, b| a + b).clamped(ty)),
                    SsubSat | UsubSat => Some(a.corners(b, |a, b| a - b).clamped(ty)),
                    SavgDown | UavgDown => Some(a.corners(b, |a, b| (a + b) >> 1)),
                    SavgUp | UavgUp => Some(a.corners(b, |a, b| (a + b + 1) >> 1)),
                    SabsDiff | UabsDiff => up_to(a.corners(b, |a, b| a - b).magnitude()),
                    Shl if shifts => Some(a.corners(b, |a, b| a << b)),
                    Ashr | Lshr if shifts => Some(a.corners(b, |a, b| a >> b)),
                    Ashr | Lshr if a_natural => up_to(a.high),
                    Sdiv | Udiv if b.low > 0 => Some(a.corners(b, |a, b| a / b)),
                    Srem | Urem if b.low > 0 && a_natural => up_to(b.high - 1),
                    And if a_natural && b_natural => up_to(a.high.min(b.high)),
                    And if a_natural || b_natural => up_to(if a_natural { a.high } else { b.high }),
                    Or | Xor if a_natural && b_natural => {
                        up_to((a.high.max(b.high) as u128 + 1).next_power_of_two() as i128 - 1)
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

impl Terms {
    pub(super) fn range_of(&self, kind: &Kind, ty: Type, args: &[Term]) -> Range {
        let ranges = args.iter().map(|&arg| self[arg].range);
        match *kind {
            _ if ty.is_float() || args.iter().any(|&arg| self[arg].ty.is_float()) => Range::of(ty),
            Kind::Op(op) => {
                let ranges: smallvec::SmallVec<[Range; 3]> = ranges.collect();
                Range::after(op, ty, &ranges)
            }
            Kind::Sum(ref numbers) => {
                let start = Range::point(numbers[args.len()].into());
                let add = |sum: Range, (range, &multiple): (Range, &i64)| {
                    sum.corners(range, |sum, value| sum + value * i128::from(multiple))
                };
                ranges.zip(numbers).fold(start, add).clamped(ty)
            }
            _ => Range::of(ty),
        }
    }
}
