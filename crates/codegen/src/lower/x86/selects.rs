//! Selects between vector registers by one boolean. x86 has no conditional move for those, so LLVM
//! would branch, and the data that kernels choose by is seldom predictable.

use manylane_ir::{BinaryOp, CastOp, Comparison, Op, Type, UnaryOp, Value};
use manylane_target::Features;

use crate::lower::function::Lowering;
use crate::lower::repr::Repr;
use crate::registers::{Parts, Reg};

/// A branch costs less than more blends than this.
const MOST_PARTS: usize = 2;

/// How many boolean operations are done again on masks.
const MAX_DEPTH: u32 = 2;

impl<'a> Lowering<'a, '_> {
    pub(super) fn blend_by_scalar(
        &self,
        condition: Value,
        arms: [Value; 2],
        repr: Repr,
    ) -> Option<Parts<'a>> {
        let e = self.e;
        let ty = repr.held;
        let is_float = matches!(ty, Type::F32 | Type::F64);
        if self.ty(condition).is_vector() || !(is_float || ty.is_vector()) {
            return None;
        }
        if is_float {
            return self.blend_floats(condition, arms).map(|chosen| [chosen].into_iter().collect());
        }
        let is_whole = |part: Type| part.lanes.is_power_of_two() && e.bytes(part) >= 4;
        if self.ty(arms[0]).is_bool()
            || ty.is_ptr()
            || repr.parts().count() > MOST_PARTS
            || !repr.parts().all(is_whole)
        {
            return None;
        }
        let [x, y] = arms.map(|arm| self.get(arm, repr));
        let blend = |(x, y): (Reg<'a>, Reg<'a>)| {
            let ints = e.int_type(x.ty);
            let mask = e.splat(e.resize(self.scalar(condition), ints.element(), true), ints.lanes);
            e.select(e.truth(e.opaque(mask)), x, y)
        };
        Some(x.into_iter().zip(y).map(blend).collect())
    }

    fn blend_floats(&self, condition: Value, arms: [Value; 2]) -> Option<Reg<'a>> {
        let e = self.e;
        let ty = self.ty(arms[0]);
        let test = &self.function[condition];
        let compares_alike = matches!(test.op, Op::Compare(_)) && self.ty(test.args[0]) == ty;
        // LLVM does well with mask registers, and with a comparison that serves one select.
        if e.target.has(Features::AVX512) || compares_alike && self.reprs.use_counts[condition] == 1
        {
            return None;
        }
        let [x, y] = arms.map(|arm| self.in_register(self.scalar(arm)));
        let mask = e.bitcast(self.scalar_mask(condition, ty, MAX_DEPTH), x.ty);
        let name = if ty == Type::F32 { "x86.sse41.blendvps" } else { "x86.sse41.blendvpd" };
        Some(e.extract(e.intrinsic(name, x.ty, &[y, x, mask]), 0))
    }

    /// A register whose first lane is the scalar.
    fn in_register(&self, scalar: Reg<'a>) -> Reg<'a> {
        let e = self.e;
        let ty = scalar.ty.with_lanes((128 / scalar.ty.bits()) as u16);
        e.insert(Reg::new(e.ty(ty).poison(), ty), 0, scalar)
    }

    /// Integers as wide as `ty`, the first of which is all ones if the condition holds.
    fn scalar_mask(&self, condition: Value, ty: Type, depth: u32) -> Reg<'a> {
        let e = self.e;
        let inst = &self.function[condition];
        let operand = |index: usize| self.scalar_mask(inst.args[index], ty, depth - 1);
        match inst.op {
            Op::Compare(comparison) if self.ty(inst.args[0]) == ty => {
                let [x, y] = [0, 1].map(|index| self.in_register(self.scalar(inst.args[index])));
                let code = match comparison {
                    Comparison::Feq => 0,
                    Comparison::Flt => 1,
                    Comparison::Fle => 2,
                    _ => 4,
                };
                let name = if ty == Type::F32 { "x86.sse.cmp.ss" } else { "x86.sse2.cmp.sd" };
                let mask = e.intrinsic(name, x.ty, &[x, y, e.int(Type::I8, code)]);
                e.bitcast(mask, e.int_type(x.ty))
            }
            Op::Unary(UnaryOp::Not) if depth > 0 => e.unary(UnaryOp::Not, operand(0)),
            Op::Binary(op @ (BinaryOp::And | BinaryOp::Or)) if depth > 0 => {
                e.binary(op, operand(0), operand(1))
            }
            _ => self.in_register(e.cast(CastOp::Sext, self.scalar(condition), e.int_type(ty))),
        }
    }
}
