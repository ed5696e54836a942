//! Operands, in the shape that their user wants.

use manylane_ir::{CastOp, Op, Type, Value};

use super::function::Lowering;
use super::shapes::Shape;
use crate::llvm::Val;
use crate::registers::{Parts, Reg};

impl<'a> Lowering<'a, '_> {
    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value)
    }

    /// The shape that a value is made in.
    pub fn own_shape(&self, value: Value) -> Shape {
        Shape { deal: self.shapes.deals[value].max(1), ..self.shape(value) }
    }

    /// That shape, with the lanes in order.
    pub fn shape(&self, value: Value) -> Shape {
        self.shapes.of(self.e, self.function, value)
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

    pub fn get(&self, value: Value, shape: Shape) -> Parts<'a> {
        let (e, inst) = (self.e, &self.function[value]);
        let lane = |raw: u64| if inst.ty.is_bool() { raw.wrapping_neg() } else { raw };
        let types = shape.parts();
        match &inst.op {
            Op::Undef => types.map(|ty| e.constant(ty, 0)).collect(),
            Op::Const(raw) => types.map(|ty| e.constant(ty, lane(*raw))).collect(),
            Op::ConstLanes(lanes) => {
                let order = (0..lanes.len()).map(|place| shape.lane_at(place));
                let lanes: Vec<_> = order.map(|index| lane(lanes[index])).collect();
                let parts = lanes.chunks(shape.part_lanes.into());
                parts.map(|lanes| e.constant_lanes(shape.held, lanes)).collect()
            }
            Op::Splat if self.is_deferred(value) => self.splat(inst.args[0], shape),
            Op::PtrAdd if self.is_deferred(value) => {
                let base = self.uniform_scalar(inst.args[0]).expect("it is deferred");
                let offsets = self.in_parts_of(inst.args[1], shape.part_lanes);
                offsets.into_iter().map(|offsets| e.ptr_add(self.scalar(base), offsets)).collect()
            }
            Op::Splat => self.reshape(&self.values[value], shape),
            _ if shape.deal == 1 && self.shapes.deals[value] <= 1 => {
                self.reshape(&self.values[value], shape)
            }
            _ => self.deal_again(&self.values[value], self.own_shape(value), shape),
        }
    }

    pub fn splat(&self, scalar: Value, shape: Shape) -> Parts<'a> {
        let full =
            self.e.splat(self.lane_of(scalar, shape), shape.part_lanes.min(shape.held.lanes));
        let part = |ty: Type| if ty == full.ty { full } else { self.e.fit(full, ty.lanes) };
        shape.parts().map(part).collect()
    }

    /// Regroups lanes, and gives masks the shape's width.
    pub fn reshape(&self, parts: &[Reg<'a>], shape: Shape) -> Parts<'a> {
        let e = self.e;
        let regrouped = || e.regroup(parts, shape.part_lanes);
        if parts[0].ty.scalar == shape.held.scalar {
            return regrouped();
        }
        let op = match (parts[0].ty.bits(), shape.held.bits()) {
            (_, 1) => return regrouped().into_iter().map(|mask| e.truth(mask)).collect(),
            (from, to) if from < to => CastOp::Sext,
            (64, _) => CastOp::Trunc,
            // Saturating changes no mask, and is the one way that x86 packs lanes.
            _ => CastOp::SatSigned,
        };
        e.convert(op, parts, shape.held, shape.part_lanes)
    }

    /// A value's lanes in order, in parts of its usual size.
    pub fn parts(&self, value: Value) -> Parts<'a> {
        self.get(value, self.shape(value))
    }

    pub fn in_parts_of(&self, value: Value, part_lanes: u16) -> Parts<'a> {
        self.get(value, Shape { part_lanes, ..self.shape(value) })
    }

    pub fn scalar(&self, value: Value) -> Reg<'a> {
        self.parts(value)[0]
    }

    /// A scalar as one lane of a vector of this shape.
    pub fn lane_of(&self, scalar: Value, shape: Shape) -> Reg<'a> {
        self.get(scalar, Shape { held: shape.held.element(), part_lanes: 1, deal: 1 })[0]
    }

    /// A value in any form, but with true booleans for a mask.
    pub fn natural(&self, value: Value, part: Reg<'a>) -> Reg<'a> {
        if self.ty(value).is_bool() { self.e.truth(part) } else { part }
    }

    /// True booleans that choose among the lanes of values with this shape.
    pub fn conditions(&self, mask: Value, among: Shape) -> Parts<'a> {
        let held = match among.held {
            ty if ty.is_bool() => ty,
            ty => Shape::mask(self.e, ty.lanes, self.e.lane_bits(ty)).held,
        };
        let masks = self.get(mask, Shape { held, ..among });
        masks.into_iter().map(|mask| self.e.truth(mask)).collect()
    }

    /// A value as a function takes or returns it.
    pub fn passed(&self, value: Value) -> Val<'a> {
        self.e.join(&self.get(value, Shape::standard(self.e, self.ty(value)))).val
    }

    /// The reverse of [`Self::passed`].
    pub fn received(&self, value: Value, val: Val<'a>) -> Parts<'a> {
        match self.ty(value) {
            Type::VOID => Parts::new(),
            ty => {
                self.reshape(&[Reg::new(val, Shape::standard(self.e, ty).held)], self.shape(value))
            }
        }
    }

    /// Whether a mask is known to have every lane on.
    pub fn is_all_on(&self, mask: Value) -> bool {
        self.function.as_constant(mask) == Some(1)
    }
}
