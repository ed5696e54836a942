//! Sums over packed bytes, for machines that must take them apart.

use manylane_ir::BinaryOp::{Add, Ashr, Lshr, Mul, Shl, Sub};
use manylane_ir::{PackedOp, UnaryOp};

use super::{Emitter, Reg};

impl<'a> Emitter<'a> {
    pub fn packed_sum(&self, op: PackedOp, packed: [Reg<'a>; 2], sum: Reg<'a>) -> Reg<'a> {
        use PackedOp::*;
        if let Some(result) = self.isa.packed_sum(self, op, packed, sum) {
            return result;
        }
        let bits = if op == ShortDot { 16 } else { 8 };
        let signed = match op {
            AbsDiff | SquaredDiff | UnsignedDot => [false, false],
            MixedDot | SmallDot => [false, true],
            SignedDot | ShortDot => [true, true],
        };
        (0..sum.ty.bits() / bits).fold(sum, |sum, index| {
            let [x, y] = [0, 1].map(|side| self.unpack(packed[side], bits, index, signed[side]));
            let term = match op {
                AbsDiff => self.unary(UnaryOp::Abs, self.binary(Sub, x, y)),
                SquaredDiff => {
                    let difference = self.binary(Sub, x, y);
                    self.binary(Mul, difference, difference)
                }
                _ => self.binary(Mul, x, y),
            };
            self.binary(Add, sum, term)
        })
    }

    /// One of the elements of so many bits that are packed in each lane, extended to fill the lane.
    pub fn unpack(&self, packed: Reg<'a>, bits: u32, index: u32, signed: bool) -> Reg<'a> {
        let spare = packed.ty.bits() - bits;
        let top = self.binary_imm(Shl, packed, (spare - index * bits).into());
        self.binary_imm(if signed { Ashr } else { Lshr }, top, spare.into())
    }
}
