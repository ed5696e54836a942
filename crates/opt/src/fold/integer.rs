//! Rules for integer and boolean arithmetic.

use manylane_analysis::negation;
use manylane_ir::BinaryOp::{self, *};
use manylane_ir::{CastOp, Op, Type, UnaryOp, Value, eval};

use super::Folder;

impl Folder<'_> {
    pub(super) fn fold_unary(&mut self, op: UnaryOp, ty: Type, x: Value) -> Option<Value> {
        if ty.is_float() {
            return self.fold_float_unary(op, x);
        }
        if op != UnaryOp::Not {
            return None;
        }
        if let Some((relation, a, b)) = self.as_compare(x) {
            let (relation, a, b) = negation(relation, a, b)?;
            return Some(self.compare(relation, a, b));
        }
        if let Some((flag, true)) = self.as_flag(x) {
            let flag = self.not(flag);
            return Some(self.cast(CastOp::Sext, flag, ty));
        }
        self.as_unary(x, UnaryOp::Not)
    }

    pub(super) fn fold_integer(&mut self, op: BinaryOp, x: Value, y: Value) -> Option<Value> {
        let ty = self.ty(x);
        if let Some(raw) = self.as_constant(y)
            && let Some(value) = self.fold_right_constant(op, ty, x, raw)
        {
            return Some(value);
        }
        if self.as_constant(x) == Some(0) && matches!(op, Shl | Lshr | Ashr | RotateLeft) {
            return Some(x);
        }
        if x == y {
            match op {
                And | Or | Smin | Smax | Umin | Umax => return Some(x),
                Sub | Xor | SabsDiff | UabsDiff | SsubSat | UsubSat => {
                    return Some(self.constant(ty, 0));
                }
                _ => {}
            }
        }
        // (x op c) op d, for constants whose lanes may differ.
        if op.is_associative()
            && self.is_floating(y)
            && let Some((inner, c)) = self.as_binary(x, op)
            && self.is_floating(c)
        {
            let both = self.binary(op, c, y);
            return Some(self.binary(op, inner, both));
        }
        match op {
            Sub => self.fold_sub(x, y),
            Shl | Lshr | Ashr | RotateLeft => {
                let (count, mask) = self.as_binary_imm(y, And)?;
                let counted = u64::from(ty.bits() - 1);
                // A mask of exactly the width stays: it tells the back end that none is needed.
                (mask & counted == counted && mask != counted).then(|| self.binary(op, x, count))
            }
            Add | And | Or | Xor => {
                self.fold_pair(op, ty, x, y).or_else(|| self.fold_pair(op, ty, y, x))
            }
            _ => None,
        }
    }

    fn fold_right_constant(&mut self, op: BinaryOp, ty: Type, x: Value, c: u64) -> Option<Value> {
        let ones = ty.wrap(u64::MAX);
        let sign = 1 << (ty.bits() - 1);
        let log = u64::from(c.trailing_zeros());
        Some(match op {
            Shl | Lshr | Ashr | RotateLeft => return self.fold_shift(op, ty, x, c),
            _ if eval::identity(op, ty) == Some(c) => x,
            SaddSat | UaddSat | SsubSat | UsubSat | UabsDiff if c == 0 => x,
            Mul | And | Umin | SmulHigh | UmulHigh if c == 0 => self.constant(ty, 0),
            Or | Umax if c == ones => self.constant(ty, ones),
            Smin if c == sign => self.constant(ty, c),
            Smax if c == sign - 1 => self.constant(ty, c),
            Xor if c == ones => self.not(x),
            Sub => self.binary_imm(Add, x, c.wrapping_neg()),
            Sdiv | Udiv if c == 1 => x,
            Srem | Urem if c == 1 => self.constant(ty, 0),
            Mul if c == ones => {
                let zero = self.constant(ty, 0);
                self.binary(Sub, zero, x)
            }
            Mul if c.is_power_of_two() => self.binary_imm(Shl, x, log),
            Udiv if c.is_power_of_two() => self.binary_imm(Lshr, x, log),
            Urem if c.is_power_of_two() => self.binary_imm(And, x, c - 1),
            Mul if let Some((x, count)) = self.as_binary_imm(x, Shl) => {
                self.binary_imm(Mul, x, eval::binary(Shl, ty, c, count))
            }
            Add if let Some((a, b)) = self.as_binary(x, Sub)
                && self.as_constant(a).is_some() =>
            {
                let sum = self.binary_imm(Add, a, c);
                self.binary(Sub, sum, b)
            }
            And if self.possible_bits(x, 3) & !c == 0 => x,
            And if self.possible_bits(x, 3) & c == 0 => self.constant(ty, 0),
            And if let Some((a, b)) = self.as_binary(x, Or).or(self.as_binary(x, Xor))
                && let Some(kept) = self.other_if_masked_out(a, b, c) =>
            {
                self.binary_imm(And, kept, c)
            }
            And if c == 1
                && let Some((flag, _)) = self.as_flag(x) =>
            {
                self.cast(CastOp::Zext, flag, ty)
            }
            Xor if c == 1
                && let Some((flag, false)) = self.as_flag(x) =>
            {
                let flag = self.not(flag);
                self.cast(CastOp::Zext, flag, ty)
            }
            _ => return self.fold_into_choice(x, |this, arm| this.binary_imm(op, arm, c)),
        })
    }

    fn other_if_masked_out(&self, a: Value, b: Value, mask: u64) -> Option<Value> {
        let mut pairs = [(a, b), (b, a)].into_iter();
        pairs.find(|&(_, other)| self.possible_bits(other, 3) & mask == 0).map(|(kept, _)| kept)
    }

    fn fold_shift(&mut self, op: BinaryOp, ty: Type, x: Value, raw: u64) -> Option<Value> {
        let bits = u64::from(ty.bits());
        let count = raw % bits;
        let shifted = |raw| eval::binary(op, ty, raw, count);
        let ones = ty.wrap(u64::MAX);
        if count == 0 {
            return Some(x);
        }
        if count != raw {
            return Some(self.binary_imm(op, x, count));
        }
        if let Some((inner, first)) = self.as_binary_imm(x, op) {
            let total = first % bits + count;
            return Some(match op {
                Shl | Lshr if total >= bits => self.constant(ty, 0),
                Ashr => self.binary_imm(op, inner, total.min(bits - 1)),
                _ => self.binary_imm(op, inner, total % bits),
            });
        }
        let possible = self.possible_bits(x, 3);
        Some(match op {
            _ if shifted(possible) == 0 => self.constant(ty, 0),
            Ashr if possible >> (bits - 1) == 0 => self.binary_imm(Lshr, x, count),
            Ashr if matches!(self.as_flag(x), Some((_, true))) => x,
            // LLVM writes an `int` index so in SPIR-V. Ranges and strides see through conversions.
            Ashr if bits == 64
                && count <= 32
                && let Some((x, 32)) = self.as_binary_imm(x, Shl) =>
            {
                let low = self.resize(x, Type::I32, true);
                let extended = self.resize(low, ty.element(), true);
                self.binary_imm(Shl, extended, 32 - count)
            }
            Shl if let Some((x, factor)) = self.as_binary_imm(x, Mul) => {
                self.binary_imm(Mul, x, shifted(factor))
            }
            Shl | Lshr
                if let Some((x, first)) =
                    self.as_binary_imm(x, if op == Shl { Lshr } else { Shl })
                    && first == count =>
            {
                self.binary_imm(And, x, shifted(ones))
            }
            Lshr if let Some((a, b)) = self.as_binary(x, Or)
                && let Some(kept) = self.other_if_masked_out(a, b, ones << count) =>
            {
                self.binary_imm(Lshr, kept, count)
            }
            _ => return self.fold_into_choice(x, |this, arm| this.binary_imm(op, arm, count)),
        })
    }

    fn fold_sub(&mut self, x: Value, y: Value) -> Option<Value> {
        if let Some(distance) = self.fold_spread(x, y) {
            return Some(distance);
        }
        if let Some((a, b)) = self.as_binary(x, Add) {
            if a == y || b == y {
                return Some(if a == y { b } else { a });
            }
            if let Some((c, d)) = self.as_binary(y, Add)
                && a == c
            {
                return Some(self.binary(Sub, b, d));
            }
        }
        if let Some((a, b)) = self.as_binary(y, Add)
            && (a == x || b == x)
        {
            let zero = self.constant(self.ty(x), 0);
            return Some(self.binary(Sub, zero, if a == x { b } else { a }));
        }
        if let Some((a, b)) = self.as_binary(y, Sub) {
            if a == x {
                return Some(b);
            }
            if self.as_constant(a) == Some(0) {
                return Some(self.binary(Add, x, b));
            }
        }
        let (flag, signed) = self.as_flag(y).filter(|_| self.as_constant(x) == Some(0))?;
        Some(self.resize(flag, self.ty(x), !signed))
    }

    /// `max(a, b) - min(a, b)`, where both may have been extended.
    fn fold_spread(&mut self, x: Value, y: Value) -> Option<Value> {
        let readings = [(true, [Smax, Smin, SabsDiff]), (false, [Umax, Umin, UabsDiff])];
        readings.into_iter().find_map(|(signed, [max, min, distance])| {
            let narrow = |value| match self.as_extension(value) {
                Some((inner, by_sign)) if by_sign == signed => inner,
                _ => value,
            };
            let (a, b) = self.as_binary(narrow(x), max)?;
            [(a, b), (b, a)].contains(&self.as_binary(narrow(y), min)?).then(|| {
                let distance = self.binary(distance, a, b);
                self.resize(distance, self.ty(x), false)
            })
        })
    }

    /// Rules for a commutative operation, which are tried with the operands in both orders.
    fn fold_pair(&mut self, op: BinaryOp, ty: Type, x: Value, y: Value) -> Option<Value> {
        if let Some(rotated) = self.fold_rotation(op, ty, x, y) {
            return Some(rotated);
        }
        if op == Add {
            let (a, b) = self.as_binary(x, Sub)?;
            if b == y {
                return Some(a);
            }
            return (self.as_constant(a) == Some(0)).then(|| self.binary(Sub, y, b));
        }
        if self.are_opposite(x, y) {
            return Some(self.constant(ty, if op == And { 0 } else { u64::MAX }));
        }
        if let Op::Binary(inner) = self.function[x].op
            && let [a, b] = self.function[x].args[..]
            && (a == y || b == y)
        {
            match (op, inner) {
                (And, And) | (Or, Or) => return Some(x),
                (And, Or) | (Or, And) => return Some(y),
                (Xor, Xor) => return Some(if a == y { b } else { a }),
                _ => {}
            }
        }
        // (a & b) | (a & ~b), as when the arms of a branch meet again.
        if op == Or
            && let (Some((a, b)), Some((c, d))) = (self.as_binary(x, And), self.as_binary(y, And))
        {
            for (a, b, c, d) in [(a, b, c, d), (b, a, c, d), (a, b, d, c), (b, a, d, c)] {
                if a == c && self.are_opposite(b, d) {
                    return Some(a);
                }
            }
            if a == c && self.is_floating(b) && self.is_floating(d) {
                let mask = self.binary(Or, b, d);
                return Some(self.binary(And, a, mask));
            }
        }
        let (a, signed) = self.as_flag(x)?;
        let (b, also_signed) = self.as_flag(y)?;
        (signed == also_signed).then(|| {
            let flag = self.binary(op, a, b);
            self.resize(flag, ty, signed)
        })
    }

    /// `x << n | x >> (width - n)`
    fn fold_rotation(&mut self, op: BinaryOp, ty: Type, high: Value, low: Value) -> Option<Value> {
        let (x, left) = self.as_binary(high, Shl)?;
        let (same, right) = self.as_binary(low, Lshr)?;
        let bits = u64::from(ty.bits());
        let unmasked = |count| match self.as_binary_imm(count, And) {
            Some((count, mask)) if mask == bits - 1 => count,
            _ => count,
        };
        let completes = |a: Value, b: Value| {
            self.as_binary(unmasked(a), Sub).is_some_and(|(width, count)| {
                unmasked(count) == unmasked(b)
                    && self.as_constant(width).is_some_and(|w| w % bits == 0)
            })
        };
        let matches = match (self.as_constant(left), self.as_constant(right)) {
            (Some(left), Some(right)) => op != And && left % bits + right % bits == bits,
            // With a count of 0 both halves are `x`, which only `Or` leaves alone.
            _ => op == Or && (completes(left, right) || completes(right, left)),
        };
        (matches && x == same).then(|| self.binary(RotateLeft, x, left))
    }

    /// The boolean that this integer extends, and whether true is -1.
    pub(crate) fn as_flag(&self, value: Value) -> Option<(Value, bool)> {
        self.as_extension(value).filter(|&(flag, _)| self.ty(flag).is_bool())
    }

    /// The bits of an integer that may be set, judging by `depth` definitions.
    pub(super) fn possible_bits(&self, value: Value, depth: u32) -> u64 {
        let inst = &self.function[value];
        let ones = inst.ty.wrap(u64::MAX);
        let of = |index: usize| self.possible_bits(inst.args[index], depth - 1);
        match inst.op {
            Op::Const(raw) => raw,
            _ if depth == 0 => ones,
            Op::Cast(CastOp::Zext | CastOp::Trunc) => of(0) & ones,
            Op::Binary(And) => of(0) & of(1),
            Op::Binary(Or | Xor) => of(0) | of(1),
            Op::Binary(op @ (Shl | Lshr)) if let Some(count) = self.as_constant(inst.args[1]) => {
                eval::binary(op, inst.ty, of(0), count)
            }
            _ => ones,
        }
    }
}
