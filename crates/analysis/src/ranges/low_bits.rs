//! The low bits of an integer or a pointer, which give its alignment.

use manylane_ir::{BinaryOp, CastOp, Inst, Op, UnaryOp};

/// A value is `bits` modulo 2 to the power `count`. Nothing is said of bits beyond its width.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LowBits {
    count: u8,
    bits: u64,
}

impl LowBits {
    pub const UNKNOWN: LowBits = LowBits { count: 0, bits: 0 };

    pub fn new(count: u32, bits: u64) -> LowBits {
        let count = count.min(64);
        LowBits { count: count as u8, bits: bits & !u64::MAX.unbounded_shl(count) }
    }

    /// A multiple of 2 to this power.
    pub fn zeros_in(count: u32) -> LowBits {
        LowBits::new(count, 0)
    }

    pub fn count(self) -> u32 {
        self.count.into()
    }

    /// How many of the lowest bits are zero.
    pub fn zeros(self) -> u32 {
        self.bits.trailing_zeros().min(self.count())
    }

    /// The remainder by a power of two, if it is known.
    pub fn remainder(self, divisor: u32) -> Option<u32> {
        (divisor.ilog2() <= self.count()).then_some(self.bits as u32 & (divisor - 1))
    }

    /// What is known of the lowest `count` bits alone.
    pub fn truncated(self, count: u32) -> LowBits {
        LowBits::new(self.count().min(count), self.bits)
    }

    /// What holds of a value that is either.
    pub fn union(self, other: LowBits) -> LowBits {
        self.truncated(other.count().min((self.bits ^ other.bits).trailing_zeros()))
    }

    /// What holds of a value that is both.
    pub fn intersection(self, other: LowBits) -> LowBits {
        if other.count > self.count { other } else { self }
    }

    /// The low bits of an instruction, given those of each operand within its own width.
    pub fn of(inst: &Inst, operand: impl Fn(usize) -> LowBits) -> LowBits {
        use CastOp::*;
        let width = inst.ty.lane_bits(64);
        let low = match inst.op {
            _ if !inst.ty.is_int() && !inst.ty.is_ptr() => LowBits::UNKNOWN,
            Op::Const(raw) => LowBits::new(width, raw),
            Op::Unary(UnaryOp::Not) => LowBits::new(operand(0).count(), !operand(0).bits),
            Op::Binary(op) => operand(0).binary(op, operand(1), width),
            Op::PtrAdd => operand(0).binary(BinaryOp::Add, operand(1), width),
            Op::Select => operand(1).union(operand(2)),
            Op::Cast(Trunc | Sext | Zext | PtrToInt | IntToPtr | Space) => operand(0),
            _ => LowBits::UNKNOWN,
        };
        low.truncated(width)
    }

    fn binary(self, op: BinaryOp, other: LowBits, width: u32) -> LowBits {
        use BinaryOp::*;
        let x = self.bits;
        let y = other.bits;
        let both = self.count().min(other.count());
        match (op, other.remainder(width)) {
            (Add, _) => LowBits::new(both, x.wrapping_add(y)),
            (Sub, _) => LowBits::new(both, x.wrapping_sub(y)),
            (Mul, _) => {
                let count = (self.count() + other.zeros()).min(other.count() + self.zeros());
                LowBits::new(count, x.wrapping_mul(y))
            }
            (And, _) => LowBits::new(both.max(self.zeros()).max(other.zeros()), x & y),
            (Or, _) => LowBits::new(both, x | y),
            (Xor, _) => LowBits::new(both, x ^ y),
            (Shl, Some(shift)) => LowBits::new(self.count() + shift, x << shift),
            (Shl, None) => LowBits::zeros_in(self.zeros()),
            (Lshr | Ashr, Some(shift)) => {
                LowBits::new(self.count().saturating_sub(shift), x >> shift)
            }
            (Urem | Srem, _) => LowBits::zeros_in(self.zeros().min(other.zeros())),
            (Smin | Smax | Umin | Umax, _) => self.union(other),
            _ => LowBits::UNKNOWN,
        }
    }
}
