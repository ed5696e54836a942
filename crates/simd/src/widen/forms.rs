//! The forms in which one row of a gang holds a value, and conversions between them.

use manylane_ir::{BinaryOp, Block, Op, Type, Value};
use smallvec::{SmallVec, smallvec};

use super::Widener;
use crate::analysis::Step;

pub type Values = SmallVec<[Value; 2]>;

/// One form if all rows agree, or else one for each row.
pub type RowForms = SmallVec<[Form; 1]>;

#[derive(Clone)]
pub enum Form {
    /// What every lane holds.
    Same(Value),
    /// Lane `i` holds `first + i * step`.
    Linear { first: Value, step: Value },
    /// A vector across the lanes for each component of the scalar code's type.
    Wide(Values),
}

/// The lanes of a row that are on.
#[derive(Clone, Copy)]
pub enum On {
    All,
    /// All or none, as this scalar says.
    Together(Value),
    Some(Value),
}

impl Widener<'_> {
    /// How many rows need a form of their own.
    pub fn copies(&self, value: Value) -> u16 {
        if self.shapes.shape(value).rows.is_uniform() { 1 } else { self.gang.rows }
    }

    pub fn step_type(&self, ty: Type) -> Type {
        if ty.is_ptr() { Type::int(self.target.address_bits()) } else { ty }
    }

    pub fn form(&mut self, value: Value, row: u16) -> Form {
        let inst = &self.scalar[value];
        if inst.op.is_floating() {
            return Form::Same(self.b.function.floating(inst.op.clone(), inst.ty));
        }
        let forms = &self.forms[value];
        forms[usize::from(row) % forms.len()].clone()
    }

    /// The form of values that have one lane for each work-item.
    pub fn wide(&self, components: Values) -> Form {
        match *components {
            [only] if self.gang.lanes == 1 => Form::Same(only),
            _ => Form::Wide(components),
        }
    }

    /// What one lane holds.
    pub fn lane(&mut self, value: Value, row: u16, lane: u16) -> Value {
        let inst = &self.scalar[value];
        match self.form(value, row) {
            Form::Same(scalar) => scalar,
            Form::Linear { first, .. } if lane == 0 => first,
            Form::Linear { first, step } => {
                let distance = self.b.binary_imm(BinaryOp::Mul, step, lane.into());
                self.advance(first, distance)
            }
            // Cheaper than a vector of addresses, which is then often left unused.
            Form::Wide(_) if inst.op == Op::PtrAdd => {
                let base = self.lane(inst.args[0], row, lane);
                let offset = self.lane(inst.args[1], row, lane);
                self.b.ptr_add(base, offset)
            }
            Form::Wide(components) => {
                let parts: Values = components.iter().map(|&c| self.b.extract(c, lane)).collect();
                self.b.concat(&parts)
            }
        }
    }

    /// Adds to an integer or a pointer.
    pub fn advance(&mut self, start: Value, distance: Value) -> Value {
        if self.b.ty(start).is_ptr() {
            return self.b.ptr_add(start, distance);
        }
        let start = self.b.splat(start, self.b.ty(distance).lanes);
        self.b.binary(BinaryOp::Add, start, distance)
    }

    /// The step of a value that is not varying.
    pub fn step(&mut self, value: Value, row: u16) -> Value {
        match self.form(value, row) {
            Form::Linear { step, .. } => step,
            _ => self.b.int(self.step_type(self.scalar.ty(value)), 0),
        }
    }

    /// The constant `0, stride, 2 * stride, …`.
    pub fn ramp(&mut self, ty: Type, stride: i64) -> Value {
        let lanes = (0..self.gang.lanes).map(|lane| stride.wrapping_mul(lane.into()) as u64);
        self.b.function.constant_lanes(ty, &lanes.collect::<Vec<_>>())
    }

    pub fn components(&mut self, value: Value, row: u16) -> Values {
        let lanes = self.gang.lanes;
        match self.form(value, row) {
            Form::Wide(components) => components,
            Form::Same(scalar) => (0..self.b.ty(scalar).lanes)
                .map(|index| {
                    let component = self.b.extract(scalar, index);
                    self.b.splat(component, lanes)
                })
                .collect(),
            Form::Linear { first, step } => {
                let known = self.b.function.as_signed(step);
                let mut distances = self.ramp(self.b.ty(step), known.unwrap_or(1));
                if known.is_none() {
                    let step = self.b.splat(step, lanes);
                    distances = self.b.binary(BinaryOp::Mul, step, distances);
                }
                smallvec![self.advance(first, distances)]
            }
        }
    }

    /// All lanes of a scalar.
    pub fn vector(&mut self, value: Value, row: u16) -> Value {
        self.components(value, row)[0]
    }

    pub fn on(&mut self, row: u16) -> On {
        let Some(mask) = self.mask else { return On::All };
        match self.form(mask.value, row) {
            Form::Same(_) if mask.never_empty && self.copies(mask.value) == 1 => On::All,
            Form::Same(scalar) => On::Together(scalar),
            _ => On::Some(self.vector(mask.value, row)),
        }
    }

    pub fn mask_vector(&mut self, on: On) -> Value {
        match on {
            On::All => self.b.int(Type::BOOL.with_lanes(self.gang.lanes), 1),
            On::Together(scalar) => self.b.splat(scalar, self.gang.lanes),
            On::Some(vector) => vector,
        }
    }

    /// Adds the block parameters that hold one row of `param`.
    pub fn declare(&mut self, block: Block, param: Value) -> Form {
        let ty = self.scalar.ty(param);
        let step_type = self.step_type(ty);
        let wide = ty.with_lanes(self.gang.lanes);
        let function = &mut *self.b.function;
        match self.shapes.shape(param).lanes {
            Step::UNIFORM => Form::Same(function.add_param(block, ty)),
            Step::By(step) => {
                let first = function.add_param(block, ty);
                Form::Linear { first, step: function.constant(step_type, step as u64) }
            }
            Step::Affine => {
                let first = function.add_param(block, ty);
                Form::Linear { first, step: function.add_param(block, step_type) }
            }
            Step::Varying => {
                Form::Wide((0..ty.lanes).map(|_| function.add_param(block, wide)).collect())
            }
        }
    }

    /// The arguments for what [`Widener::declare`] added.
    pub fn pass(&mut self, arg: Value, row: u16, param: Value) -> Values {
        match self.shapes.shape(param).lanes {
            Step::By(_) => smallvec![self.lane(arg, row, 0)],
            Step::Affine => smallvec![self.lane(arg, row, 0), self.step(arg, row)],
            Step::Varying => self.components(arg, row),
        }
    }
}
