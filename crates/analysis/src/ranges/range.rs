//! Sets of integers, and what each operation makes of them.

use manylane_ir::{BinaryOp, CastOp, Comparison, Type, UnaryOp};

use super::LowBits;

/// What an integer may be, in every lane. Bounds are inclusive. A boolean is a 1-bit integer, and
/// of a pointer only the low bits are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub smin: i64,
    pub smax: i64,
    pub umin: u64,
    pub umax: u64,
    pub low: LowBits,
    bits: u8,
}

pub type Interval = (i128, i128);

impl Range {
    /// Any value of the type.
    pub fn full(ty: Type) -> Range {
        Range::any(ty.lane_bits(64).max(1) as u8)
    }

    fn any(bits: u8) -> Range {
        let umax = u64::MAX >> (64 - bits);
        let smax = (umax >> 1) as i64;
        Range { smin: !smax, smax, umin: 0, umax, low: LowBits::UNKNOWN, bits }
    }

    pub fn constant(ty: Type, raw: u64) -> Range {
        let bits = ty.lane_bits(64) as u8;
        let signed = ty.signed(raw);
        let low = LowBits::new(bits.into(), raw);
        Range { smin: signed, smax: signed, umin: raw, umax: raw, low, bits }
    }

    /// The numbers from `low` to `high`, wrapped to the type.
    pub fn between(ty: Type, low: i128, high: i128) -> Range {
        Range::full(ty).wrapping((low, high))
    }

    pub fn as_constant(self) -> Option<u64> {
        (self.umin == self.umax).then_some(self.umin)
    }

    pub fn is_non_negative(self) -> bool {
        self.smin >= 0
    }

    /// Whether truncating to `bits` and extending by the sign changes nothing.
    pub fn fits_signed(self, bits: u32) -> bool {
        let narrow = Range::any(bits as u8);
        narrow.smin <= self.smin && self.smax <= narrow.smax
    }

    /// Whether truncating to `bits` and extending with zeros changes nothing.
    pub fn fits_unsigned(self, bits: u32) -> bool {
        self.umax <= Range::any(bits as u8).umax
    }

    /// Whether the signed or the unsigned reading fits in `bits`.
    pub fn fits(self, bits: u32, signed: bool) -> bool {
        if signed { self.fits_signed(bits) } else { self.fits_unsigned(bits) }
    }

    /// Whether `self op other`, an `Add`, `Sub`, `Mul` or `Shl`, never wraps in this reading.
    pub fn is_exact(self, op: BinaryOp, other: Range, signed: bool) -> bool {
        let (least, most) = Range::any(self.bits).interval(signed);
        self.unwrapped(op, other, signed).is_some_and(|(low, high)| least <= low && high <= most)
    }

    /// The bits that may be set.
    pub fn possible_bits(self) -> u64 {
        let below_top = u64::MAX.checked_shr(self.umax.leading_zeros()).unwrap_or(0);
        below_top & u64::MAX.checked_shl(self.low.zeros()).unwrap_or(0)
    }

    pub fn union(self, other: Range) -> Range {
        Range {
            smin: self.smin.min(other.smin),
            smax: self.smax.max(other.smax),
            umin: self.umin.min(other.umin),
            umax: self.umax.max(other.umax),
            low: self.low.union(other.low),
            bits: self.bits,
        }
    }

    /// The values in both. If there are none the code is dead, and `self` serves.
    pub fn intersection(self, other: Range) -> Range {
        let mut both = Range {
            smin: self.smin.max(other.smin),
            smax: self.smax.min(other.smax),
            umin: self.umin.max(other.umin),
            umax: self.umax.min(other.umax),
            low: self.low.intersection(other.low),
            bits: self.bits,
        };
        let any = Range::any(self.bits);
        let sign = any.smax as u64 + 1;
        // If all the values have the same top bit, the signed and unsigned bounds tighten each
        // other.
        if both.smin >= 0 || both.umax < sign {
            both.umin = both.umin.max(both.smin.max(0) as u64);
            both.umax = both.umax.min(both.smax.max(0) as u64);
            (both.smin, both.smax) = (both.umin as i64, both.umax as i64);
        } else if both.smax < 0 || both.umin >= sign {
            both.umin = both.umin.max(both.smin as u64 & any.umax).max(sign);
            both.umax = both.umax.min(both.smax.min(-1) as u64 & any.umax);
            (both.smin, both.smax) = (both.umin as i64 | any.smin, both.umax as i64 | any.smin);
        }
        let multiples = u64::MAX << both.low.zeros().min(u32::from(self.bits) - 1);
        both.umax &= multiples;
        both.smax &= multiples as i64;
        if both.smin > both.smax || both.umin > both.umax { self } else { both }
    }

    pub(super) fn with_low(self, low: LowBits) -> Range {
        let low = low.truncated(self.bits.into());
        if low.count() <= self.low.count() {
            self
        } else {
            self.intersection(Range { low, ..self })
        }
    }

    pub(super) fn with_zeros(self, zeros: u32) -> Range {
        self.with_low(LowBits::zeros_in(zeros))
    }

    /// `newer`, with each bound that has moved past this one's pushed to its next limit.
    pub(super) fn widened(self, newer: Range) -> Range {
        let any = Range::any(self.bits);
        let mut wide = self.union(newer);
        if wide.smin < self.smin {
            wide.smin = if wide.smin >= -1 { wide.smin.min(0) } else { any.smin };
        }
        if wide.smax > self.smax {
            wide.smax = any.smax;
        }
        if wide.umin < self.umin {
            wide.umin = 0;
        }
        if wide.umax > self.umax {
            wide.umax = if wide.is_non_negative() { any.smax as u64 } else { any.umax };
        }
        wide
    }

    /// The bounds in one reading.
    pub fn interval(self, signed: bool) -> Interval {
        if signed {
            (self.smin.into(), self.smax.into())
        } else {
            (self.umin.into(), self.umax.into())
        }
    }

    /// The numbers of an interval, wrapped to this range's width.
    fn wrapping(self, (low, high): Interval) -> Range {
        let mut range = Range::any(self.bits);
        let Some(span) = high.checked_sub(low).and_then(|span| u64::try_from(span).ok()) else {
            return range;
        };
        let unused = 64 - self.bits;
        let umin = low as u64 & range.umax;
        let smin = (low as i64) << unused >> unused;
        if let Some(umax) = umin.checked_add(span).filter(|&umax| umax <= range.umax) {
            (range.umin, range.umax) = (umin, umax);
        }
        if let Some(smax) = smin.checked_add_unsigned(span).filter(|&smax| smax <= range.smax) {
            (range.smin, range.smax) = (smin, smax);
        }
        range
    }

    fn clamp(self, (low, high): Interval, signed: bool) -> Interval {
        let (least, most) = self.interval(signed);
        (low.clamp(least, most), high.clamp(least, most))
    }

    /// The shift counts that this range stands for.
    fn counts(self) -> (u32, u32) {
        let bits = u64::from(self.bits);
        if self.umax < bits { (self.umin as u32, self.umax as u32) } else { (0, bits as u32 - 1) }
    }

    fn unwrapped(self, op: BinaryOp, other: Range, signed: bool) -> Option<Interval> {
        let (a, b) = self.interval(signed);
        let (c, d) = other.interval(signed);
        match op {
            BinaryOp::Add => Some((a + c, b + d)),
            BinaryOp::Sub => Some((a - d, b - c)),
            // Past this, a product may not fit even in an `i128`.
            BinaryOp::Mul if signed || b.min(d) <= i64::MAX.into() => {
                Some(corners((a, b), (c, d), |x, y| x * y))
            }
            BinaryOp::Shl => {
                let (least, most) = other.counts();
                Some(corners((a, b), (least.into(), most.into()), |x, count| x << count))
            }
            _ => None,
        }
    }

    pub fn binary(self, op: BinaryOp, other: Range) -> Range {
        use BinaryOp::*;
        let any = Range::any(self.bits);
        let signed = matches!(op, Sdiv | Srem | Ashr | Smin | Smax | SaddSat | SsubSat)
            || matches!(op, SmulHigh | SavgDown | SavgUp | SabsDiff);
        let x @ (a, b) = self.interval(signed);
        let y @ (c, d) = other.interval(signed);
        let (least, most) = other.counts();
        let saturated = |interval| any.clamp(interval, signed);
        let interval = match op {
            Add | Sub | Mul | Shl => {
                let reading =
                    |signed| self.unwrapped(op, other, signed).map_or(any, |i| any.wrapping(i));
                return reading(true).intersection(reading(false));
            }
            And => (0, b.min(d)),
            Or | Xor => {
                let high = i128::from(self.possible_bits() | other.possible_bits()).min(b + d);
                (if op == Or { a.max(c) } else { 0 }, high)
            }
            Lshr | Ashr => corners(x, (least.into(), most.into()), |x, count| x >> count),
            Udiv | Sdiv if c > 0 => corners(x, y, |x, y| x / y),
            Urem | Srem if c > 0 => (a.max(1 - d).min(0), b.min(d - 1).max(0)),
            Smin | Umin => (a.min(c), b.min(d)),
            Smax | Umax => (a.max(c), b.max(d)),
            SaddSat | UaddSat => saturated((a + c, b + d)),
            SsubSat | UsubSat => saturated((a - d, b - c)),
            SavgDown | UavgDown | SavgUp | UavgUp => ((a + c) >> 1, (b + d + 1) >> 1),
            SabsDiff | UabsDiff => (0, (b - c).max(d - a)),
            SmulHigh | UmulHigh if let Some((low, high)) = self.unwrapped(Mul, other, signed) => {
                (low >> self.bits, high >> self.bits)
            }
            _ => return any,
        };
        any.wrapping(interval)
    }

    pub fn unary(self, op: UnaryOp) -> Range {
        let (low, high) = self.interval(true);
        match op {
            UnaryOp::Not => self.wrapping((!high, !low)),
            UnaryOp::Abs => self.wrapping((0, high.max(-low))),
            UnaryOp::Clz | UnaryOp::Ctz | UnaryOp::Popcount => self.wrapping((0, self.bits.into())),
            _ => Range::any(self.bits),
        }
    }

    pub fn cast(self, op: CastOp, to: Type) -> Range {
        let any = Range::full(to);
        let signed = self.interval(true);
        let unsigned = self.interval(false);
        let clamped = |interval, to_signed| any.wrapping(any.clamp(interval, to_signed));
        match op {
            CastOp::Trunc => any.wrapping(signed).intersection(any.wrapping(unsigned)),
            CastOp::Sext => any.wrapping(signed),
            CastOp::Zext => any.wrapping(unsigned),
            CastOp::SatSigned => clamped(signed, true),
            CastOp::SatUnsigned => clamped(unsigned, false),
            CastOp::SatSignedToUnsigned => clamped(signed, false),
            _ => any,
        }
    }

    /// The outcome of an integer comparison, if the ranges settle it.
    pub fn compare(self, relation: Comparison, other: Range) -> Option<bool> {
        use Comparison::*;
        let signed = matches!(relation, Slt | Sle);
        let (a, b) = self.interval(signed);
        let (c, d) = other.interval(signed);
        let (always, never) = match relation {
            Slt | Ult => (b < c, a >= d),
            Sle | Ule => (b <= c, a > d),
            Eq => {
                let has_stray_bits = |x: Range, y: Range| {
                    x.as_constant().is_some_and(|raw| raw & !y.possible_bits() != 0)
                };
                let apart = b < c || d < a || self.smax < other.smin || other.smax < self.smin;
                let bits_differ = has_stray_bits(self, other) || has_stray_bits(other, self);
                (a == d && b == c, apart || bits_differ)
            }
            Ne => return self.compare(Eq, other).map(|equal| !equal),
            _ => return None,
        };
        (always != never).then_some(always)
    }

    /// What is left once `self relation other` is known, or with `is_left` false, the reverse.
    pub fn given(self, relation: Comparison, other: Range, is_left: bool) -> Range {
        use Comparison::*;
        match relation {
            Eq => self.intersection(other),
            Ne if other.as_constant().is_some() => {
                [true, false].into_iter().fold(self, |range, signed| {
                    let (low, high) = range.interval(signed);
                    let (excluded, _) = other.interval(signed);
                    let step = |end| i128::from(end == excluded);
                    range.within((low + step(low), high - step(high)))
                })
            }
            Slt | Sle | Ult | Ule => {
                let signed = matches!(relation, Slt | Sle);
                let gap = i128::from(matches!(relation, Slt | Ult));
                let (low, high) = self.interval(signed);
                let (least, most) = other.interval(signed);
                self.within(if is_left {
                    (low, high.min(most - gap))
                } else {
                    (low.max(least + gap), high)
                })
            }
            _ => self,
        }
    }

    fn within(self, interval: Interval) -> Range {
        self.intersection(self.wrapping(interval))
    }
}

/// The extremes of a function that is monotonic in each operand.
pub fn corners((a, b): Interval, (c, d): Interval, apply: impl Fn(i128, i128) -> i128) -> Interval {
    let all = [apply(a, c), apply(a, d), apply(b, c), apply(b, d)];
    all.into_iter().fold((all[0], all[0]), |(low, high), value| (low.min(value), high.max(value)))
}
