//! Rules for comparisons.

use manylane_analysis::constant_offset;
use manylane_ir::Comparison::{self, *};
use manylane_ir::{BinaryOp, CastOp, Op, Type, Value, eval};

use super::Folder;

impl Folder<'_> {
    pub(super) fn fold_compare(
        &mut self,
        relation: Comparison,
        x: Value,
        y: Value,
    ) -> Option<Value> {
        let operands = self.ty(x);
        let ty = operands.with_element(Type::BOOL);
        if let Some(value) = self.compare_choice(relation, x, y) {
            return Some(value);
        }
        if operands.is_float() {
            let mut casts = [x, y].into_iter().filter_map(|side| self.as_cast(side));
            let (_, resized) = casts.find(|&(op, _)| op == CastOp::FloatResize)?;
            let narrow = self.ty(resized);
            if narrow.bits() > operands.bits() {
                return None;
            }
            return match (self.as_narrower_float(x, narrow), self.as_narrower_float(y, narrow)) {
                (Some(x), Some(y)) => Some(self.compare(relation, x, y)),
                // With no narrow value equal to the constant, `<` and `<=` agree.
                (Some(x), None) if matches!(relation, Flt | Fle) && narrow.bits() == 32 => {
                    let below = self.f32_neighbour(y, false)?;
                    Some(self.compare(Fle, x, below))
                }
                (None, Some(y)) if matches!(relation, Flt | Fle) && narrow.bits() == 32 => {
                    let above = self.f32_neighbour(x, true)?;
                    Some(self.compare(Fle, above, y))
                }
                _ => None,
            };
        }
        if x == y {
            return Some(self.constant(ty, matches!(relation, Eq | Sle | Ule).into()));
        }
        if operands.is_ptr() {
            return self.compare_pointers(relation, x, y);
        }
        if operands.is_bool() && matches!(relation, Eq | Ne) {
            let differ = self.binary(BinaryOp::Xor, x, y);
            return Some(if relation == Ne { differ } else { self.not(differ) });
        }
        let ones = operands.wrap(u64::MAX);
        let left = self.as_constant(x);
        let right = self.as_constant(y);
        match relation {
            Ult if right == Some(0) || left == Some(ones) => Some(self.constant(ty, 0)),
            Ule if left == Some(0) || right == Some(ones) => Some(self.constant(ty, 1)),
            Ult if left == Some(0) => Some(self.compare(Ne, y, x)),
            Ule if right == Some(0) => Some(self.compare(Eq, x, y)),
            Eq | Ne
                if let Some(c) = right
                    && let Some(value) = self.fold_equality(relation, ty, x, c) =>
            {
                Some(value)
            }
            _ => self.compare_extended(relation, x, y),
        }
    }

    /// Compares a constant with something that is one of two constants.
    fn compare_choice(&mut self, relation: Comparison, x: Value, y: Value) -> Option<Value> {
        let ty = self.ty(x).with_element(Type::BOOL);
        let (choice, c) = match (self.as_constant(x), self.as_constant(y)) {
            (_, Some(c)) => (x, c),
            (Some(c), _) => (y, c),
            _ => return None,
        };
        let operands = self.ty(x);
        let (condition, arms) = match self.as_flag(choice) {
            Some((flag, signed)) => (flag, [if signed { operands.wrap(u64::MAX) } else { 1 }, 0]),
            None => {
                let (condition, a, b) = self.as_select(choice)?;
                (condition, [self.as_constant(a)?, self.as_constant(b)?])
            }
        };
        let [if_true, if_false] = arms.map(|arm| {
            let (x, y) = if choice == x { (arm, c) } else { (c, arm) };
            self.constant(ty, eval::compare(relation, operands, x, y).into())
        });
        Some(self.select(condition, if_true, if_false))
    }

    fn fold_equality(&mut self, relation: Comparison, ty: Type, x: Value, c: u64) -> Option<Value> {
        if c & !self.possible_bits(x, 3) != 0 {
            return Some(self.constant(ty, (relation == Ne).into()));
        }
        let inst = &self.function[x];
        let (Op::Binary(op), &[a, b]) = (&inst.op, &inst.args[..]) else { return None };
        match (*op, self.as_constant(b)) {
            (BinaryOp::Add, Some(d)) => Some(self.compare_imm(relation, a, c.wrapping_sub(d))),
            (BinaryOp::Xor, Some(d)) => Some(self.compare_imm(relation, a, c ^ d)),
            (BinaryOp::Sub | BinaryOp::Xor, _) if c == 0 => Some(self.compare(relation, a, b)),
            (BinaryOp::Srem, Some(d)) if c == 0 && d.is_power_of_two() => {
                let low = self.binary_imm(BinaryOp::And, a, d - 1);
                Some(self.compare_imm(relation, low, 0))
            }
            _ => None,
        }
    }

    /// Compares values before they were extended.
    fn compare_extended(&mut self, relation: Comparison, x: Value, y: Value) -> Option<Value> {
        let (inner, signed) = self.as_extension(x).or(self.as_extension(y))?;
        let narrow = self.ty(inner);
        let x = self.unextended(x, narrow, signed)?;
        let y = self.unextended(y, narrow, signed)?;
        let relation = match relation {
            Slt if !signed => Ult,
            Sle if !signed => Ule,
            same => same,
        };
        (!narrow.is_bool() || matches!(relation, Eq | Ne)).then(|| self.compare(relation, x, y))
    }

    fn compare_pointers(&mut self, relation: Comparison, x: Value, y: Value) -> Option<Value> {
        let ty = self.ty(x).with_element(Type::BOOL);
        let (base, a) = constant_offset(self.function, x);
        let (other, b) = constant_offset(self.function, y);
        let is_object = matches!(self.function[base].op, Op::SlotAddress(_) | Op::GlobalAddress(_));
        let holds = match relation {
            Eq | Ne if is_object && a == 0 && self.as_constant(y) == Some(0) => relation == Ne,
            _ if base != other || ty.is_vector() => return None,
            Eq | Ne => {
                (self.context.size_type().wrap(a.wrapping_sub(b) as u64) == 0) == (relation == Eq)
            }
            Ult if is_object && a >= 0 && b >= 0 => a < b,
            Ule if is_object && a >= 0 && b >= 0 => a <= b,
            _ => return None,
        };
        Some(self.constant(ty, holds.into()))
    }
}
