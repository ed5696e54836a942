//! Operations on integers and booleans, free of what Vulkan leaves undefined.

use manylane_ir::{BinaryOp, CastOp, Comparison, PackedOp, Type, UnaryOp};
use manylane_target::VulkanFeatures;
use rspirv::dr::Operand;
use spirv::{Capability, GlslStd450Op as Glsl, Op as Spv, PackedVectorFormat};

use super::writer::ids;
use super::{Emitter, Val, held};

fn is_narrow(ty: Type) -> bool {
    ty == Type::I8 || ty == Type::I16
}

/// The least and the greatest value of a type.
fn bounds(ty: Type, is_signed: bool) -> [i64; 2] {
    let ones = ty.wrap(!0);
    if is_signed { [!(ones >> 1) as i64, (ones >> 1) as i64] } else { [0, ones as i64] }
}

impl Emitter<'_> {
    /// A narrow integer as a word of the same value. Others stay as they are.
    pub fn extended(&mut self, x: Val, is_signed: bool) -> Val {
        if !is_signed || !is_narrow(x.ty) {
            return Val { ty: held(x.ty), ..x };
        }
        let field = [0, x.ty.bits()].map(|it| self.writer.word(it));
        self.op(Spv::BitFieldSExtract, Type::I32, &[x.id, field[0], field[1]])
    }

    /// The low bits of an integer that is at least as wide as `ty`.
    pub fn truncated(&mut self, mut x: Val, ty: Type) -> Val {
        if held(x.ty) != held(ty) {
            x = self.op(Spv::UConvert, held(ty), &[x.id]);
        }
        if is_narrow(ty) {
            x = self.apply_imm(Spv::BitwiseAnd, x, ty.wrap(!0));
        }
        Val { ty, ..x }
    }

    /// Clamps a wider integer to the range of `ty`.
    fn saturated(&mut self, x: Val, is_signed: bool, ty: Type, to_signed: bool) -> Val {
        let [least, most] = bounds(ty, to_signed).map(|bound| self.int(x.ty, bound as u64));
        let clamped = match is_signed {
            true => self.library(Glsl::SClamp, &[x, least, most]),
            false => self.library(Glsl::UMin, &[x, most]),
        };
        self.truncated(clamped, ty)
    }

    pub fn cast(&mut self, op: CastOp, x: Val, ty: Type) -> Val {
        let is_signed =
            matches!(op, CastOp::Sext | CastOp::SatSigned | CastOp::SatSignedToUnsigned);
        if x.ty.is_bool() {
            let [yes, no] = [if is_signed { !0 } else { 1 }, 0].map(|bits| self.int(ty, bits));
            return self.select(x, yes, no);
        }
        let x = self.extended(x, is_signed);
        match op {
            CastOp::Zext | CastOp::Sext if x.ty != held(ty) => {
                self.op(if is_signed { Spv::SConvert } else { Spv::UConvert }, ty, &[x.id])
            }
            CastOp::Zext => Val { ty, ..x },
            CastOp::Sext | CastOp::Trunc => self.truncated(x, ty),
            _ => self.saturated(x, is_signed, ty, op == CastOp::SatSigned),
        }
    }

    pub fn compare(&mut self, comparison: Comparison, x: Val, y: Val) -> Val {
        let is_signed = matches!(comparison, Comparison::Slt | Comparison::Sle);
        let [x, y] = [x, y].map(|it| match it.ty.is_bool() {
            true => self.cast(CastOp::Sext, it, Type::I32),
            false => self.extended(it, is_signed),
        });
        let op = match comparison {
            Comparison::Eq => Spv::IEqual,
            Comparison::Ne => Spv::INotEqual,
            Comparison::Slt => Spv::SLessThan,
            Comparison::Sle => Spv::SLessThanEqual,
            Comparison::Ult => Spv::ULessThan,
            Comparison::Ule => Spv::ULessThanEqual,
            Comparison::Feq => Spv::FOrdEqual,
            Comparison::Fne => Spv::FUnordNotEqual,
            Comparison::Flt => Spv::FOrdLessThan,
            Comparison::Fle => Spv::FOrdLessThanEqual,
        };
        self.test(op, x, y)
    }

    pub fn unary(&mut self, op: UnaryOp, x: Val) -> Val {
        match op {
            UnaryOp::Not if x.ty.is_bool() => self.op(Spv::LogicalNot, x.ty, &[x.id]),
            UnaryOp::Not => self.apply_imm(Spv::BitwiseXor, x, x.ty.wrap(!0)),
            // NVIDIA's compiler takes the result of its own `abs` to be positive.
            UnaryOp::Abs => {
                let wide = self.extended(x, true);
                let negated = self.op(Spv::SNegate, wide.ty, &[wide.id]);
                Val { ty: x.ty, ..self.library(Glsl::UMin, &[wide, negated]) }
            }
            _ if x.ty == Type::I64 => {
                let words = self.bitcast(x, Type::I32.with_lanes(2));
                let [low, high] = [0, 1].map(|index| {
                    let word = self.extract(words.id, index, Type::I32);
                    self.unary(op, word)
                });
                let mut count = self.apply(Spv::IAdd, low, high);
                if op != UnaryOp::Popcount {
                    let first = if op == UnaryOp::Clz { high } else { low };
                    let is_empty = self.test_imm(Spv::IEqual, first, 32);
                    count = self.select(is_empty, count, first);
                }
                self.cast(CastOp::Zext, count, x.ty)
            }
            UnaryOp::Clz => {
                let top = self.int(x.ty, (x.ty.bits() - 1).into());
                let highest = self.library(Glsl::FindUMsb, &[x]);
                self.apply(Spv::ISub, top, highest)
            }
            UnaryOp::Ctz => {
                let bits = self.int(x.ty, x.ty.bits().into());
                let lowest = self.library(Glsl::FindILsb, &[x]);
                self.library(Glsl::UMin, &[lowest, bits])
            }
            _ => self.op(Spv::BitCount, x.ty, &[x.id]),
        }
    }

    /// `constant` is the value of `y`, if that is known.
    pub fn binary(&mut self, op: BinaryOp, x: Val, y: Val, constant: Option<u64>) -> Val {
        use BinaryOp::*;
        let ty = x.ty;
        let mut plain =
            |logical, bitwise| self.apply(if ty.is_bool() { logical } else { bitwise }, x, y);
        match op {
            And => return plain(Spv::LogicalAnd, Spv::BitwiseAnd),
            Or => return plain(Spv::LogicalOr, Spv::BitwiseOr),
            Xor => return plain(Spv::LogicalNotEqual, Spv::BitwiseXor),
            Shl | Lshr | Ashr | RotateLeft => return self.shift(op, x, y, constant),
            _ => {}
        }
        let is_signed = matches!(
            op,
            Sdiv | Srem | Smin | Smax | SaddSat | SsubSat | SmulHigh | SavgDown | SavgUp | SabsDiff
        );
        let [x, y] = [x, y].map(|it| self.extended(it, is_signed));
        let right = if is_signed { Spv::ShiftRightArithmetic } else { Spv::ShiftRightLogical };
        let [min, max] =
            if is_signed { [Glsl::SMin, Glsl::SMax] } else { [Glsl::UMin, Glsl::UMax] };
        let wide = match op {
            Add => self.apply(Spv::IAdd, x, y),
            Sub => self.apply(Spv::ISub, x, y),
            Mul => self.apply(Spv::IMul, x, y),
            Sdiv | Udiv | Srem | Urem => {
                let is_safe = constant.is_some_and(|it| it != 0 && ty.signed(it) != -1);
                self.divide(x, y, is_signed, matches!(op, Srem | Urem), is_safe)
            }
            Smin | Umin => self.library(min, &[x, y]),
            Smax | Umax => self.library(max, &[x, y]),
            SabsDiff | UabsDiff => {
                let [greater, lesser] = [max, min].map(|it| self.library(it, &[x, y]));
                self.apply(Spv::ISub, greater, lesser)
            }
            SavgDown | UavgDown | SavgUp | UavgUp => {
                let (common, then) = match op {
                    SavgDown | UavgDown => (Spv::BitwiseAnd, Spv::IAdd),
                    _ => (Spv::BitwiseOr, Spv::ISub),
                };
                let [common, different] = [common, Spv::BitwiseXor].map(|it| self.apply(it, x, y));
                let half = self.apply_imm(right, different, 1);
                self.apply(then, common, half)
            }
            UaddSat => {
                let room = self.apply_imm(Spv::BitwiseXor, y, ty.wrap(!0));
                let kept = self.library(Glsl::UMin, &[x, room]);
                self.apply(Spv::IAdd, kept, y)
            }
            UsubSat => {
                let kept = self.library(Glsl::UMax, &[x, y]);
                self.apply(Spv::ISub, kept, y)
            }
            SaddSat | SsubSat => {
                let sum = self.apply(if op == SaddSat { Spv::IAdd } else { Spv::ISub }, x, y);
                if is_narrow(ty) {
                    return self.saturated(sum, true, ty, true);
                }
                // A sum overflows if its sign is neither operand's. `x` is the sum of a difference and `y`.
                let [total, other] = if op == SaddSat { [sum, x] } else { [x, sum] };
                let signs = [other, y].map(|it| self.apply(Spv::BitwiseXor, total, it));
                let both = self.apply(Spv::BitwiseAnd, signs[0], signs[1]);
                let overflows = self.test_imm(Spv::SLessThan, both, 0);
                let sign = self.apply_imm(right, x, (ty.bits() - 1).into());
                let bound = self.apply_imm(Spv::BitwiseXor, sign, bounds(ty, true)[1] as u64);
                self.select(overflows, bound, sum)
            }
            SmulHigh | UmulHigh if is_narrow(ty) => {
                let product = self.apply(Spv::IMul, x, y);
                self.apply_imm(right, product, ty.bits().into())
            }
            SmulHigh | UmulHigh => self.high_product(x, y, is_signed),
            _ => unreachable!("`{op}` is not for integers"),
        };
        self.truncated(wide, ty)
    }

    fn shift(&mut self, op: BinaryOp, x: Val, count: Val, constant: Option<u64>) -> Val {
        let mask = u64::from(x.ty.bits() - 1);
        let count = match constant {
            Some(count) => self.int(Type::I32, count & mask),
            None => {
                let count = self.truncated(count, Type::I32);
                self.apply_imm(Spv::BitwiseAnd, count, mask)
            }
        };
        let wide = self.extended(x, op == BinaryOp::Ashr);
        let shifted = match op {
            BinaryOp::Lshr => return self.apply(Spv::ShiftRightLogical, x, count),
            BinaryOp::Ashr => self.apply(Spv::ShiftRightArithmetic, wide, count),
            BinaryOp::Shl => self.apply(Spv::ShiftLeftLogical, wide, count),
            _ => {
                let high = self.apply(Spv::ShiftLeftLogical, wide, count);
                let back = self.op(Spv::SNegate, Type::I32, &[count.id]);
                let low = self.shift(BinaryOp::Lshr, x, back, constant.map(u64::wrapping_neg));
                self.apply(Spv::BitwiseOr, high, low)
            }
        };
        self.truncated(shifted, x.ty)
    }

    /// A divisor that `is_safe` is neither 0 nor -1. Vulkan has no remainder of negative numbers.
    fn divide(&mut self, x: Val, y: Val, is_signed: bool, is_rest: bool, is_safe: bool) -> Val {
        let op = if is_signed { Spv::SDiv } else { Spv::UDiv };
        let quotient = if is_safe {
            self.apply(op, x, y)
        } else {
            // The quotients by 0, 1 and -1 are the products.
            let moved = self.apply_imm(Spv::IAdd, y, is_signed.into());
            let is_small = self.test_imm(Spv::ULessThanEqual, moved, 1 + u64::from(is_signed));
            let one = self.int(y.ty, 1);
            let divisor = self.select(is_small, one, y);
            let [product, quotient] = [self.apply(Spv::IMul, x, y), self.apply(op, x, divisor)];
            self.select(is_small, product, quotient)
        };
        if !is_rest {
            return quotient;
        }
        let multiple = self.apply(Spv::IMul, quotient, y);
        self.apply(Spv::ISub, x, multiple)
    }

    fn high_product(&mut self, x: Val, y: Val, is_signed: bool) -> Val {
        if x.ty == Type::I32 {
            let word = self.writer.exact_type(Type::I32);
            let pair = self.writer.declare(Spv::TypeStruct, None, ids(&[word, word]));
            let op = if is_signed { Spv::SMulExtended } else { Spv::UMulExtended };
            let product = self.writer.result(op, pair, ids(&[x.id, y.id]));
            return self.extract(product, 1, Type::I32);
        }
        let low = |this: &mut Self, it| this.apply_imm(Spv::BitwiseAnd, it, u32::MAX.into());
        let high = |this: &mut Self, it| this.apply_imm(Spv::ShiftRightLogical, it, 32);
        let [[x0, x1], [y0, y1]] = [x, y].map(|it| [low(self, it), high(self, it)]);
        let step = |this: &mut Self, a, b, carry| {
            let product = this.apply(Spv::IMul, a, b);
            this.apply(Spv::IAdd, product, carry)
        };
        let lowest = self.apply(Spv::IMul, x0, y0);
        let carry = high(self, lowest);
        let first = step(self, x1, y0, carry);
        let [first_low, first_high] = [low(self, first), high(self, first)];
        let second = step(self, x0, y1, first_low);
        let carry = high(self, second);
        let top = step(self, x1, y1, first_high);
        let mut product = self.apply(Spv::IAdd, top, carry);
        for (factor, other) in [(x, y), (y, x)].into_iter().filter(|_| is_signed) {
            let sign = self.apply_imm(Spv::ShiftRightArithmetic, factor, 63);
            let excess = self.apply(Spv::BitwiseAnd, sign, other);
            product = self.apply(Spv::ISub, product, excess);
        }
        product
    }

    pub fn packed_sum(&mut self, op: PackedOp, x: Val, y: Val, sum: Val) -> Val {
        let (element, signs, dot) = match op {
            PackedOp::AbsDiff | PackedOp::SquaredDiff => (Type::I8, [false; 2], None),
            PackedOp::UnsignedDot => (Type::I8, [false; 2], Some(Spv::UDot)),
            PackedOp::SignedDot => (Type::I8, [true; 2], Some(Spv::SDot)),
            PackedOp::MixedDot | PackedOp::SmallDot => (Type::I8, [false, true], Some(Spv::SUDot)),
            PackedOp::ShortDot => (Type::I16, [true; 2], None),
        };
        if let Some(dot) = dot.filter(|_| self.profile.has(VulkanFeatures::DOT_PRODUCT)) {
            self.writer.require_extension("SPV_KHR_integer_dot_product", Capability::DotProduct);
            self.writer.require(Capability::DotProductInput4x8BitPacked);
            let format = Operand::PackedVectorFormat(PackedVectorFormat::PackedVectorFormat4x8Bit);
            let product = self.op_with(dot, sum.ty, [ids(&[y.id, x.id]), vec![format]].concat());
            return self.apply(Spv::IAdd, sum, product);
        }
        (0..x.ty.bits()).step_by(element.bits() as usize).fold(sum, |sum, start| {
            let [a, b] = [(x, signs[0]), (y, signs[1])].map(|(packed, is_signed)| {
                let shifted = self.apply_imm(Spv::ShiftRightLogical, packed, start.into());
                let part = self.truncated(shifted, element);
                self.extended(part, is_signed)
            });
            let term = match op {
                PackedOp::AbsDiff => self.binary(BinaryOp::UabsDiff, a, b, None),
                PackedOp::SquaredDiff => {
                    let difference = self.apply(Spv::ISub, a, b);
                    self.apply(Spv::IMul, difference, difference)
                }
                _ => self.apply(Spv::IMul, a, b),
            };
            let term = self.cast(CastOp::Zext, term, sum.ty);
            self.apply(Spv::IAdd, sum, term)
        })
    }
}
