//! Rules for `Select`, which find minima, maxima, magnitudes and boolean logic.

use manylane_ir::BinaryOp::*;
use manylane_ir::{Comparison, Op, UnaryOp, Value, eval};

use super::Folder;

impl Folder<'_> {
    pub(super) fn fold_select(&mut self, condition: Value, x: Value, y: Value) -> Option<Value> {
        let ty = self.ty(x);
        match self.function[condition].op {
            Op::Const(0) | Op::Undef => return Some(y),
            Op::Const(_) => return Some(x),
            Op::Unary(UnaryOp::Not) => {
                return Some(self.select(self.function[condition].args[0], y, x));
            }
            _ if x == y || self.is_undef(y) => return Some(x),
            _ if self.is_undef(x) => return Some(y),
            _ => {}
        }
        if let Some((inner, x, _)) = self.as_select(x)
            && inner == condition
        {
            return Some(self.select(condition, x, y));
        }
        if let Some((inner, _, y)) = self.as_select(y)
            && inner == condition
        {
            return Some(self.select(condition, x, y));
        }
        if self.ty(condition).lanes != ty.lanes {
            return None;
        }
        if ty.is_bool() {
            return self.fold_logic(condition, x, y);
        }
        // SYCL converts each pointer to another space as `p ? p : null`.
        if let Some((relation @ (Comparison::Eq | Comparison::Ne), a, b)) =
            self.as_compare(condition)
            && ty.is_ptr()
            && self.as_constant(b) == Some(0)
            && (a, b) == if relation == Comparison::Ne { (x, y) } else { (y, x) }
        {
            return Some(a);
        }
        if !ty.is_int() {
            return None;
        }
        let ones = ty.wrap(u64::MAX);
        match (self.as_constant(x), self.as_constant(y)) {
            (Some(c), Some(0)) if c == 1 || c == ones => Some(self.resize(condition, ty, c != 1)),
            (Some(0), Some(c)) if c == 1 || c == ones => {
                let opposite = self.not(condition);
                Some(self.resize(opposite, ty, c != 1))
            }
            _ => self.fold_ordering(condition, x, y),
        }
    }

    fn fold_logic(&mut self, condition: Value, x: Value, y: Value) -> Option<Value> {
        let left = if x == condition { Some(1) } else { self.as_constant(x) };
        let right = if y == condition { Some(0) } else { self.as_constant(y) };
        Some(match (left, right) {
            (Some(1), _) => self.binary(Or, condition, y),
            (_, Some(0)) => self.binary(And, condition, x),
            (Some(_), _) => {
                let opposite = self.not(condition);
                self.binary(And, opposite, y)
            }
            (_, Some(_)) => {
                let opposite = self.not(condition);
                self.binary(Or, opposite, x)
            }
            _ => return None,
        })
    }

    /// A choice between integers by how they compare.
    fn fold_ordering(&mut self, condition: Value, x: Value, y: Value) -> Option<Value> {
        let (relation, a, b) = self.as_compare(condition)?;
        let (min, max, difference, signed) = match relation {
            Comparison::Slt | Comparison::Sle => (Smin, Smax, SabsDiff, true),
            Comparison::Ult | Comparison::Ule => (Umin, Umax, UabsDiff, false),
            Comparison::Eq | Comparison::Ne if (a, b) == (x, y) || (a, b) == (y, x) => {
                return Some(if relation == Comparison::Eq { y } else { x });
            }
            _ => return None,
        };
        // The comparison may have been made before its operands were extended.
        let is = |narrow: Value, wide: Value| {
            let number = |value: Value| {
                let raw = self.as_constant(value)?;
                Some(if signed { self.ty(value).signed(raw) as u64 } else { raw })
            };
            narrow == wide
                || self.as_extension(wide) == Some((narrow, signed))
                || number(narrow).is_some_and(|n| number(wide) == Some(n))
        };
        if is(a, x) && is(b, y) {
            return Some(self.binary(min, x, y));
        }
        if is(a, y) && is(b, x) {
            return Some(self.binary(max, x, y));
        }
        // `a < low ? low : min(a, high)` and its mirror, as in a clamp written with `?:`.
        for (bound, value, inner, outer) in [(b, a, min, max), (a, b, max, min)] {
            if let Some((operand, other)) = self.as_binary(y, inner)
                && (x, operand) == (bound, value)
                && let (Some(c), Some(d)) = (self.as_constant(bound), self.as_constant(other))
                && eval::binary(inner, self.ty(x), c, d) == c
            {
                return Some(self.binary(outer, y, bound));
            }
        }
        let is_difference = |value: Value, p: Value, q: Value| {
            self.as_binary(value, Sub).is_some_and(|(m, n)| is(p, m) && is(q, n))
        };
        let is_zero = |value: Value| self.as_constant(value) == Some(0);
        if signed && is_zero(b) && is(a, y) && is_difference(x, b, a) {
            return Some(self.unary(UnaryOp::Abs, y));
        }
        if signed && is_zero(a) && is(b, x) && is_difference(y, a, b) {
            return Some(self.unary(UnaryOp::Abs, x));
        }
        let (op, subtraction) = match (is_difference(x, b, a), is_difference(y, a, b)) {
            (true, true) => (difference, x),
            (true, false) if !signed && is_zero(y) => (UsubSat, x),
            (false, true) if !signed && is_zero(x) => (UsubSat, y),
            _ => return None,
        };
        let (p, q) = self.as_binary(subtraction, Sub)?;
        Some(self.binary(op, p, q))
    }

    /// Applies `apply` to the two constants that `choice` selects from, if it does.
    pub(super) fn fold_into_choice(
        &mut self,
        choice: Value,
        mut apply: impl FnMut(&mut Self, Value) -> Value,
    ) -> Option<Value> {
        let (condition, x, y) = self.as_select(choice)?;
        self.as_constant(x).and(self.as_constant(y))?;
        let x = apply(self, x);
        let y = apply(self, y);
        Some(self.select(condition, x, y))
    }
}
