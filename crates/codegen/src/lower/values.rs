//! Operands, in the representation that their user wants.

use manylane_ir::{CastOp, Op, Type, Value};

use super::function::Lowering;
use super::repr::{LaneOrder, Repr};
use crate::llvm::Val;
use crate::registers::{Parts, Reg};

/// A true boolean is held as all ones.
fn held_lane(ty: Type, raw: u64) -> u64 {
    if ty.is_bool() { raw.wrapping_neg() } else { raw }
}

impl<'a> Lowering<'a, '_> {
    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value)
    }

    /// The representation that a value is made in.
    pub fn own_repr(&self, value: Value) -> Repr {
        Repr { order: self.reprs.orders[value], ..self.repr(value) }
    }

    /// That representation, with the lanes in order.
    pub fn repr(&self, value: Value) -> Repr {
        self.reprs.of(self.e, self.function, value)
    }

    /// Whether an instruction is spelled out at each use, where it can take the best form: a mask
    /// of the right width, or an address that is part of a gather.
    pub fn is_deferred(&self, value: Value) -> bool {
        let inst = &self.function[value];
        match inst.op {
            Op::Splat => inst.ty.is_bool(),
            Op::PtrAdd => inst.ty.is_vector() && self.uniform_scalar(inst.args[0]).is_some(),
            _ => false,
        }
    }

    /// The scalar that a value is, or is a splat of.
    pub fn uniform_scalar(&self, value: Value) -> Option<Value> {
        match &self.function[value] {
            inst if !inst.ty.is_vector() => Some(value),
            inst => (inst.op == Op::Splat).then(|| inst.args[0]),
        }
    }

    pub fn get(&self, value: Value, repr: Repr) -> Parts<'a> {
        let e = self.e;
        let inst = &self.function[value];
        let types = repr.parts();
        match &inst.op {
            Op::Undef => types.map(|ty| e.constant(ty, 0)).collect(),
            Op::Const(raw) => types.map(|ty| e.constant(ty, held_lane(inst.ty, *raw))).collect(),
            Op::Splat if self.is_deferred(value) => self.splat(inst.args[0], repr),
            Op::PtrAdd if self.is_deferred(value) => {
                let base = self.uniform_scalar(inst.args[0]).expect("it is deferred");
                let offsets = self.in_parts_of(inst.args[1], repr.part_lanes);
                offsets.into_iter().map(|offsets| e.ptr_add(self.scalar(base), offsets)).collect()
            }
            Op::Splat => self.in_repr(&self.values[value], repr),
            _ if let Some(selector) = &self.selector
                && [repr.order, self.reprs.orders[value]] != [LaneOrder::default(); 2] =>
            {
                selector.reorder(self, value, repr)
            }
            Op::ConstLanes(lanes) => self.constant_parts(inst.ty, lanes, repr),
            _ => self.in_repr(&self.values[value], repr),
        }
    }

    /// A constant with these lanes, in the order of the parts.
    pub fn constant_parts(&self, ty: Type, lanes: &[u64], repr: Repr) -> Parts<'a> {
        let lanes: Vec<_> = lanes.iter().map(|&raw| held_lane(ty, raw)).collect();
        let parts = lanes.chunks(repr.part_lanes.into());
        parts.map(|lanes| self.e.constant_lanes(repr.held, lanes)).collect()
    }

    pub fn splat(&self, scalar: Value, repr: Repr) -> Parts<'a> {
        let full = self.e.splat(self.lane_of(scalar, repr), repr.part_lanes.min(repr.held.lanes));
        let part = |ty: Type| if ty == full.ty { full } else { self.e.fit(full, ty.lanes) };
        repr.parts().map(part).collect()
    }

    /// Regroups lanes, and gives masks the representation's width.
    pub fn in_repr(&self, parts: &[Reg<'a>], repr: Repr) -> Parts<'a> {
        let e = self.e;
        let regrouped = || e.regroup(parts, repr.part_lanes);
        if parts[0].ty.scalar == repr.held.scalar {
            return regrouped();
        }
        let op = match (parts[0].ty.bits(), repr.held.bits()) {
            (_, 1) => return regrouped().into_iter().map(|mask| e.truth(mask)).collect(),
            (from, to) if from < to => CastOp::Sext,
            (64, _) => CastOp::Trunc,
            // Saturating changes no mask, and is the one way that x86 packs lanes.
            _ => CastOp::SatSigned,
        };
        e.convert(op, parts, repr.held, repr.part_lanes)
    }

    /// A value's lanes in order, in parts of its usual size.
    pub fn parts(&self, value: Value) -> Parts<'a> {
        self.get(value, self.repr(value))
    }

    pub fn in_parts_of(&self, value: Value, part_lanes: u16) -> Parts<'a> {
        self.get(value, Repr { part_lanes, ..self.repr(value) })
    }

    pub fn scalar(&self, value: Value) -> Reg<'a> {
        self.parts(value)[0]
    }

    /// A scalar as one lane of a vector of this representation.
    pub fn lane_of(&self, scalar: Value, repr: Repr) -> Reg<'a> {
        self.get(
            scalar,
            Repr { held: repr.held.element(), part_lanes: 1, order: LaneOrder::default() },
        )[0]
    }

    /// A value in any form, but with true booleans for a mask.
    pub fn natural(&self, value: Value, part: Reg<'a>) -> Reg<'a> {
        if self.ty(value).is_bool() { self.e.truth(part) } else { part }
    }

    /// True booleans that choose among the lanes of values with this representation.
    pub fn conditions(&self, mask: Value, among: Repr) -> Parts<'a> {
        let held = match among.held {
            ty if ty.is_bool() => ty,
            ty => Repr::mask(self.e, ty.lanes, self.e.lane_bits(ty)).held,
        };
        let masks = self.get(mask, Repr { held, ..among });
        masks.into_iter().map(|mask| self.e.truth(mask)).collect()
    }

    /// A value as a function takes or returns it.
    pub fn passed(&self, value: Value) -> Val<'a> {
        self.e.join(&self.get(value, Repr::standard(self.e, self.ty(value)))).val
    }

    /// The reverse of [`Self::passed`].
    pub fn received(&self, value: Value, val: Val<'a>) -> Parts<'a> {
        match self.ty(value) {
            Type::VOID => Parts::new(),
            ty => self.in_repr(&[Reg::new(val, Repr::standard(self.e, ty).held)], self.repr(value)),
        }
    }

    /// Whether a mask is known to have every lane on.
    pub fn is_all_on(&self, mask: Value) -> bool {
        self.function.as_constant(mask) == Some(1)
    }
}
