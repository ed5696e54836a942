//! Simplifies instructions by what their operands can be.

use manylane_analysis::{Range, Ranges};
use manylane_ir::BinaryOp::{self, *};
use manylane_ir::{CastOp, Comparison, Function, Op, Type, UnaryOp, Value};

use crate::edit::rewrite;
use crate::{Context, Folder};

/// The greatest alignment that is written on an access.
const MAX_ALIGN_LOG2: u32 = 7;

/// Settles comparisons, minima and masks, picks cheaper divisions and conversions, finds
/// saturation, and raises the alignment of accesses. Says whether an instruction was replaced.
pub fn fold_ranges(function: &mut Function, context: &Context) -> bool {
    let ranges = Ranges::new(function, context);
    rewrite(function, ranges.cfg(), context, |folder, inst, old| {
        Simplifier { folder, ranges: &ranges, inst, old }.simplify()
    })
}

/// An instruction being looked at.
struct Simplifier<'a, 'f> {
    folder: &'a mut Folder<'f>,
    ranges: &'a Ranges,
    inst: Value,
    /// The operands by the names that the analysis knows.
    old: &'a [Value],
}

impl Simplifier<'_, '_> {
    fn range(&self, value: Value) -> Range {
        self.ranges.at(self.folder.function, value, self.folder.block)
    }

    fn arg(&self, index: usize) -> Value {
        self.folder.function[self.inst].args[index]
    }

    fn simplify(&mut self) -> Option<Value> {
        let data = &self.folder.function[self.inst];
        let ty = data.ty;
        if (ty.is_int() || ty.is_bool())
            && data.op.is_pure()
            && let Some(raw) = self.ranges.of(self.folder.function, self.inst).as_constant()
        {
            return Some(self.folder.constant(ty, raw));
        }
        match data.op {
            Op::Binary(op) if ty.is_int() => self.simplify_binary(op, ty),
            Op::Unary(UnaryOp::Abs) => {
                self.range(self.old[0]).is_non_negative().then(|| self.arg(0))
            }
            Op::Cast(op) if self.folder.ty(self.old[0]).is_int() => self.simplify_cast(op, ty),
            Op::Load(_) | Op::Store(_) => {
                let align = 1 << self.range(self.old[0]).low.zeros().min(MAX_ALIGN_LOG2);
                if let Op::Load(it) | Op::Store(it) = &mut self.folder.function[self.inst].op {
                    it.align = it.align.max(align);
                }
                None
            }
            _ => None,
        }
    }

    fn simplify_binary(&mut self, op: BinaryOp, ty: Type) -> Option<Value> {
        let x = self.arg(0);
        let y = self.arg(1);
        let left = self.range(self.old[0]);
        let right = self.range(self.old[1]);
        let are_natural = left.is_non_negative() && right.is_non_negative();
        let is_at_most = |relation, a: usize, b: usize| {
            let Folder { function, block, .. } = &*self.folder;
            self.ranges.compare(function, relation, self.old[a], self.old[b], *block) == Some(true)
        };
        let cheaper = match op {
            Smin | Smax | Umin | Umax => {
                let relation =
                    if matches!(op, Smin | Smax) { Comparison::Sle } else { Comparison::Ule };
                let (least, greatest) =
                    [(0, 1), (1, 0)].into_iter().find(|&(a, b)| is_at_most(relation, a, b))?;
                return Some(self.arg(if matches!(op, Smin | Umin) { least } else { greatest }));
            }
            Urem | Srem if (op == Urem || are_natural) && left.umax < right.umin => return Some(x),
            And if right.as_constant().is_some_and(|mask| left.possible_bits() & !mask == 0) => {
                return Some(x);
            }
            Sdiv if are_natural => Udiv,
            Srem if are_natural => Urem,
            Sdiv if let Some(divisor) = right.as_constant()
                && divisor.is_power_of_two()
                && ty.signed(divisor) > 0
                && divisor.trailing_zeros() <= left.low.zeros() =>
            {
                return Some(self.folder.binary_imm(Ashr, x, divisor.trailing_zeros().into()));
            }
            Ashr if left.is_non_negative() => Lshr,
            SaddSat | UaddSat if left.is_exact(Add, right, op == SaddSat) => Add,
            SsubSat | UsubSat if left.is_exact(Sub, right, op == SsubSat) => Sub,
            _ => return None,
        };
        Some(self.folder.binary(cheaper, x, y))
    }

    fn simplify_cast(&mut self, op: CastOp, to: Type) -> Option<Value> {
        use CastOp::*;
        let x = self.arg(0);
        let range = self.range(self.old[0]);
        let from = self.folder.ty(x);
        match op {
            SignedToFloat | UnsignedToFloat => {
                // Processors convert from `i32` best.
                let fits =
                    range.fits_signed(32) && (op == SignedToFloat || range.is_non_negative());
                let is_dear = from.bits() == 64 || from.bits() == 32 && op == UnsignedToFloat;
                (fits && is_dear).then(|| {
                    let narrow = self.folder.resize(x, Type::I32, true);
                    self.folder.cast(SignedToFloat, narrow, to)
                })
            }
            SatSigned | SatUnsigned | SatSignedToUnsigned => {
                range.fits(to.bits(), op == SatSigned).then(|| self.folder.cast(Trunc, x, to))
            }
            Trunc if to.bits() <= 16 => {
                [false, true].into_iter().find_map(|signed| self.saturation(x, to, signed))
            }
            Sext | Zext => self.simplify_extension(x, to, op == Sext),
            _ => None,
        }
    }

    fn simplify_extension(&mut self, x: Value, to: Type, signed: bool) -> Option<Value> {
        let narrow = self.folder.ty(x);
        let (CastOp::Trunc, wide) = self.folder.as_cast(x)? else { return None };
        // Ids that the source made 32 bits wide are better left so.
        let is_lossless = narrow.bits() < 32 && self.range(wide).fits(narrow.bits(), signed);
        is_lossless.then(|| self.folder.resize(wide, to, signed))
    }

    /// A saturating cast for the truncation of `x`, if `x` is clamped to the limits of `to`.
    fn saturation(&mut self, mut x: Value, to: Type, signed: bool) -> Option<Value> {
        let wide = self.folder.ty(x);
        let limits = Range::full(to);
        let (low, high) = if signed { (limits.smin, limits.smax) } else { (0, limits.umax as i64) };
        let mut has_low = false;
        let mut has_high = false;
        loop {
            let bound = |op, limit: i64| {
                self.folder.as_binary_imm(x, op).filter(|&(_, raw)| wide.signed(raw) == limit)
            };
            if let Some((inner, _)) = bound(Umin, high).filter(|_| !signed && !has_low && !has_high)
            {
                let (op, inner) = match self.folder.as_binary_imm(inner, Smax) {
                    Some((inner, 0)) => (CastOp::SatSignedToUnsigned, inner),
                    _ => (CastOp::SatUnsigned, inner),
                };
                return Some(self.folder.cast(op, inner, to));
            } else if let Some((inner, _)) = bound(Smin, high) {
                (x, has_high) = (inner, true);
            } else if let Some((inner, _)) = bound(Smax, low) {
                (x, has_low) = (inner, true);
            } else {
                break;
            }
        }
        let range = self.range(x);
        let is_bounded = (has_low || range.smin >= low) && (has_high || range.smax <= high);
        let is_clamped = is_bounded && (has_low || has_high);
        let op = if signed { CastOp::SatSigned } else { CastOp::SatSignedToUnsigned };
        is_clamped.then(|| self.folder.cast(op, x, to))
    }
}
