//! Rules for conversions.

use manylane_ir::CastOp::{self, *};
use manylane_ir::{AddressSpace, BinaryOp, Type, Value};

use super::Folder;

impl Folder<'_> {
    pub(super) fn fold_cast(&mut self, op: CastOp, to: Type, x: Value) -> Option<Value> {
        let from = self.ty(x);
        if from == to {
            return Some(x);
        }
        if let Some(value) = self.fold_two_casts(op, to, x) {
            return Some(value);
        }
        if from.lanes != to.lanes {
            return if self.is_undef(x) {
                Some(self.function.undef(to))
            } else {
                self.regroup_constant(x, to)
            };
        }
        let simpler = match op {
            FloatResize => self.fold_float_resize(to, x),
            Trunc => self.fold_truncation(to, x),
            _ => None,
        };
        simpler.or_else(|| self.fold_into_choice(x, |this, arm| this.cast(op, arm, to)))
    }

    fn fold_two_casts(&mut self, second: CastOp, to: Type, between: Value) -> Option<Value> {
        let (first, x) = self.as_cast(between)?;
        let via = self.ty(between);
        let from = self.ty(x);
        Some(match (first, second) {
            (Zext, Zext | Sext) => self.cast(Zext, x, to),
            (Sext, Sext) | (Trunc, Trunc) | (Bitcast, Bitcast) => self.cast(second, x, to),
            (Zext | Sext, Trunc) => self.resize(x, to, first == Sext),
            (Zext, SatUnsigned | SatSignedToUnsigned) | (Sext, SatSigned)
                if from.bits() <= to.bits() =>
            {
                self.resize(x, to, first == Sext)
            }
            (IntToPtr, PtrToInt) => x,
            (PtrToInt, IntToPtr) if from == to => x,
            (Space, Space) if from == to => x,
            (Space, Space)
                if to.space() == Some(AddressSpace::Generic)
                    && from.space() != Some(AddressSpace::Constant) =>
            {
                self.cast(Space, x, to)
            }
            // Processors convert from `i32` best.
            (Sext, SignedToFloat) | (Zext, SignedToFloat | UnsignedToFloat)
                if via.bits() == 64 && (from.bits() < 32 || first == Sext) =>
            {
                let x = self.resize(x, Type::I32, first == Sext);
                self.cast(SignedToFloat, x, to)
            }
            (Zext, UnsignedToFloat) if via.bits() <= 32 => {
                let x = self.cast(Zext, x, via);
                self.cast(SignedToFloat, x, to)
            }
            _ => return None,
        })
    }

    /// Drops what cannot reach the low bits.
    fn fold_truncation(&mut self, to: Type, x: Value) -> Option<Value> {
        let low = to.wrap(u64::MAX);
        let kept = match self.as_binary(x, BinaryOp::Or) {
            Some((a, b)) if self.possible_bits(b, 3) & low == 0 => a,
            Some((a, b)) if self.possible_bits(a, 3) & low == 0 => b,
            _ if let Some((a, mask)) = self.as_binary_imm(x, BinaryOp::And)
                && mask & low == low =>
            {
                a
            }
            _ => return None,
        };
        Some(self.cast(Trunc, kept, to))
    }
}
