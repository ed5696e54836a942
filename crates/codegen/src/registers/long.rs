//! What vector units lack for 64-bit integers, and LLVM would do one lane at a time.

use manylane_ir::BinaryOp::{self, *};
use manylane_ir::{Comparison, UnaryOp};

use super::{Emitter, Reg};

/// With fewer lanes, scalar instructions are as fast.
pub(super) const LEAST_LANES: u16 = 4;

impl<'a> Emitter<'a> {
    /// `x op y` from products of halves, if that is how it is best done.
    pub(super) fn by_halves(&self, op: BinaryOp, x: Reg<'a>, y: Reg<'a>) -> Option<Reg<'a>> {
        if x.ty.bits() != 64 || x.lanes() < LEAST_LANES || !self.target.has_float_vectors() {
            return None;
        }
        let quotient = match op {
            UmulHigh => return Some(self.high_product(x, y)),
            SmulHigh => {
                // Read as unsigned, a negative factor is too large by 2⁶⁴.
                let excess = |a, b| self.binary(And, self.binary_imm(Ashr, a, 63), b);
                let both = self.binary(Add, excess(x, y), excess(y, x));
                return Some(self.binary(Sub, self.high_product(x, y), both));
            }
            Udiv | Urem => self.quotient(x, y.constant?)?,
            Sdiv | Srem => {
                let divisor = y.constant? as i64;
                let size = self.quotient(self.unary(UnaryOp::Abs, x), divisor.unsigned_abs())?;
                let negated = self.binary(Sub, self.int(x.ty, 0), size);
                let [below, above] = if divisor > 0 { [negated, size] } else { [size, negated] };
                self.select(self.compare_imm(Comparison::Slt, x, 0), below, above)
            }
            _ => return None,
        };
        Some(match op {
            Udiv | Sdiv => quotient,
            _ => self.binary(Sub, x, self.binary(Mul, quotient, y)),
        })
    }

    fn high_product(&self, x: Reg<'a>, y: Reg<'a>) -> Reg<'a> {
        let low = |whole| self.binary_imm(And, whole, u32::MAX.into());
        let high = |whole| self.binary_imm(Lshr, whole, 32);
        let plus_product = |carry, a, b| self.binary(Add, self.binary(Mul, a, b), carry);
        let first = plus_product(high(self.binary(Mul, low(x), low(y))), high(x), low(y));
        let second = plus_product(low(first), low(x), high(y));
        plus_product(self.binary(Add, high(first), high(second)), high(x), high(y))
    }

    /// Unsigned division by the method of Granlund and Montgomery, unless a shift will do.
    fn quotient(&self, x: Reg<'a>, divisor: u64) -> Option<Reg<'a>> {
        let log = (divisor.count_ones() > 1).then(|| divisor.ilog2())?;
        // The reciprocal has 65 bits. Its top one is the `x` that is added below.
        let shortfall = (2_u128 << log) - u128::from(divisor);
        let reciprocal = ((shortfall << 64) / u128::from(divisor)) as u64 + 1;
        let product = self.high_product(x, self.constant(x.ty, reciprocal));
        let half_gap = self.binary_imm(Lshr, self.binary(Sub, x, product), 1);
        Some(self.binary_imm(Lshr, self.binary(Add, product, half_gap), log.into()))
    }
}
