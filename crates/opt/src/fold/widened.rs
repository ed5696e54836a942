//! Finds saturating, averaging and other narrow operations that C spells out in a wider type.

use manylane_ir::BinaryOp::{self, *};
use manylane_ir::{CastOp, Op, Type, UnaryOp, Value, eval};

use super::Folder;

/// Two narrow values that were extended alike.
struct Pair {
    x: Value,
    y: Value,
    signed: bool,
}

impl Folder<'_> {
    pub(super) fn fold_widened(&mut self, op: &Op, ty: Type, args: &[Value]) -> Option<Value> {
        match *op {
            Op::Cast(
                op @ (CastOp::SatSigned | CastOp::SatUnsigned | CastOp::SatSignedToUnsigned),
            ) => self.fold_saturation(op, ty, args[0]),
            Op::Unary(UnaryOp::Abs) => {
                let pair = self.widened_operands(args[0], Sub)?;
                let distance =
                    self.binary(if pair.signed { SabsDiff } else { UabsDiff }, pair.x, pair.y);
                Some(self.resize(distance, ty, false))
            }
            Op::Binary(Smax) if self.as_constant(args[1]) == Some(0) => {
                let pair = self.widened_operands(args[0], Sub).filter(|pair| !pair.signed)?;
                let excess = self.binary(UsubSat, pair.x, pair.y);
                Some(self.resize(excess, ty, false))
            }
            Op::Binary(shift @ (Lshr | Ashr)) => {
                let count = self.as_constant(args[1])?;
                let (pair, [signed_op, unsigned_op]) = match count {
                    1 => self.as_average(args[0])?,
                    16 | 32 => (self.widened_operands(args[0], Mul)?, [SmulHigh, UmulHigh]),
                    _ => return None,
                };
                let narrow = self.ty(pair.x).bits();
                // The shift must bring in what the extension would have.
                let fills_alike = pair.signed == (shift == Ashr) || !pair.signed && count == 1;
                (fills_alike && (count == 1 || u64::from(narrow) == count)).then(|| {
                    let op = if pair.signed { signed_op } else { unsigned_op };
                    let result = self.binary(op, pair.x, pair.y);
                    self.resize(result, ty, pair.signed)
                })
            }
            _ => None,
        }
    }

    fn as_average(&mut self, sum: Value) -> Option<(Pair, [BinaryOp; 2])> {
        if let Some((inner, 1)) = self.as_binary_imm(sum, Add) {
            return Some((self.widened_operands(inner, Add)?, [SavgUp, UavgUp]));
        }
        Some((self.widened_operands(sum, Add)?, [SavgDown, UavgDown]))
    }

    fn fold_saturation(&mut self, op: CastOp, to: Type, x: Value) -> Option<Value> {
        use CastOp::*;
        if let Some((inner, signed)) = self.as_extension(x)
            && self.ty(inner).bits() > to.bits()
            && signed == (op != SatUnsigned)
        {
            return Some(self.cast(op, inner, to));
        }
        if let (SatSignedToUnsigned, Some((Zext, inner))) = (op, self.as_cast(x))
            && self.ty(inner).bits() > to.bits()
        {
            return Some(self.cast(SatUnsigned, inner, to));
        }
        let Op::Binary(arithmetic @ (Add | Sub)) = self.function[x].op else { return None };
        let pair = self.widened_operands(x, arithmetic).filter(|pair| self.ty(pair.x) == to)?;
        let saturating = match (op, arithmetic, pair.signed) {
            (SatSigned, Add, true) => SaddSat,
            (SatSigned, Sub, true) => SsubSat,
            (SatUnsigned | SatSignedToUnsigned, Add, false) => UaddSat,
            (SatSignedToUnsigned, Sub, false) => UsubSat,
            _ => return None,
        };
        Some(self.binary(saturating, pair.x, pair.y))
    }

    /// The operands of `op`, if one is an extension and the other is one too or would fit.
    fn widened_operands(&mut self, value: Value, op: BinaryOp) -> Option<Pair> {
        let (x, y) = self.as_binary(value, op)?;
        let (inner, signed) = self.as_extension(x).or(self.as_extension(y))?;
        let narrow = Some(self.ty(inner)).filter(|ty| ty.is_int())?;
        Some(Pair {
            x: self.unextended(x, narrow, signed)?,
            y: self.unextended(y, narrow, signed)?,
            signed,
        })
    }

    /// The value of type `narrow` that extends to `wide`.
    pub(super) fn unextended(&mut self, wide: Value, narrow: Type, signed: bool) -> Option<Value> {
        if let Some((inner, by_sign)) = self.as_extension(wide) {
            return (by_sign == signed && self.ty(inner) == narrow).then_some(inner);
        }
        let raw = self.as_constant(wide)?;
        let op = if signed { CastOp::Sext } else { CastOp::Zext };
        (eval::cast(op, narrow, self.ty(wide), narrow.wrap(raw)) == raw)
            .then(|| self.constant(narrow, raw))
    }
}
