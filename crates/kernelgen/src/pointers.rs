//! Memory that is reached in ways that alias analysis and address rewriting must see through.

use manylane_ir::{Access, BinaryOp, Comparison, Op, Type, Value};

use crate::Features;
use crate::generator::{Generator, Spread, stride_of};
use crate::indexing::Index;
use crate::kernel::Param;

impl Generator<'_> {
    /// Walks a row of an input, by index or by pointer, and perhaps adds it up in memory.
    pub fn walk_row(&mut self) {
        let ty = self.scalar_type();
        let length = self.pick(&[3, 8, 16, 19, 33]);
        let buffer = if ty.is_float() { Param::Floats } else { Param::Ints };
        let size = stride_of(ty);
        let id = self.linear_id();
        let is_row = !self.one_in(3);
        let (first, step) =
            if is_row { (self.scaled(id, length), 1) } else { (id, self.grid.items()) };
        let start = self.element(buffer, Index(first.0, first.1 + (length - 1) * step), size, ty);
        let count = match self.rng.u32(..4) {
            0 => self.below(length + 1, Spread::Varying),
            1 => self.b().int(Type::I32, length as i64),
            _ => {
                let trips = self.param(Param::Trips);
                let most = self.b().int(Type::I32, length as i64);
                let short = self.b().binary_imm(BinaryOp::Umin, trips, 2);
                self.b().binary(BinaryOp::Sub, most, short)
            }
        };
        let step = step as u32 * size;
        let end = self.offset_by(start, Index(count, 0), step);
        let in_memory = self.one_in(3).then(|| self.own_field(ty)).flatten();
        let sum = self.new_slot(ty, 1);
        let sum = self.b().slot_address(sum);
        let zero = self.b().int(ty, 0);
        self.b().store(sum, zero, size);

        let [head, body, after] = [(); 3].map(|()| self.new_block());
        let [pointer, index] = [start, count].map(|like| {
            let ty = self.b().ty(like);
            self.body.function.add_param(head, ty)
        });
        let by_pointer = self.rng.bool();
        let zero = self.b().int(Type::I32, 0);
        self.b().jump(head, &[start, zero]);
        self.body.block = head;
        let relation = self.pick(&[Comparison::Ne, Comparison::Ult]);
        let (here, limit) = if by_pointer { (pointer, end) } else { (index, count) };
        let more = self.b().compare(relation, here, limit);
        self.b().branch(more, body, after);
        self.body.block = body;
        let address =
            if by_pointer { pointer } else { self.offset_by(start, Index(index, 0), step) };
        let value = self.b().load(ty, address, size);
        self.update(in_memory.unwrap_or(sum), value, size);
        let next = [
            self.b().ptr_add_imm(pointer, step.into()),
            self.b().binary_imm(BinaryOp::Add, index, 1),
        ];
        self.b().jump(head, &next);
        self.body.block = after;
        let sum = self.b().load(ty, sum, size);
        self.absorb(sum);
    }

    /// Reads or writes a private variable as integers of another size, as a union or a cast does.
    pub fn pun(&mut self) {
        // The bits of a NaN, and those after three lanes, are unspecified.
        let Some(index) = self.pick_variable(|v| v.ty.is_int() && v.ty.lanes != 3) else { return };
        let variable = self.body.variables[index].clone();
        let slot = self.variable_slot(index);
        let size = stride_of(variable.ty) * variable.length;
        let lanes = self.pick(&[1, 1, 2, 4]);
        let ty = self.int_type().with_lanes(if self.has(Features::VECTORS) { lanes } else { 1 });
        let Some(room) = size.checked_sub(stride_of(ty)) else { return };
        let stride = self.pick(&[1, ty.element().bytes(64), stride_of(ty)]);
        let base = self.b().slot_address(slot);
        let spread = self.any_spread();
        let place = self.index_below((room / stride + 1).into(), spread);
        let address = self.offset_by(base, place, stride);
        let align = stride.min(stride_of(variable.ty));
        if variable.spread == Spread::Varying && self.rng.bool() {
            let value = self.expression(ty, Spread::Varying, 1);
            self.b().store(address, value, align);
        } else {
            let value = self.b().load(ty, address, align);
            self.absorb(value);
        }
    }

    pub fn choose_struct_size(&mut self) -> u32 {
        self.pick(&[2, 3, 4, 6, 8, 12, 16, 20, 32, 48])
    }

    /// The start of this work-item's struct.
    fn own_struct(&mut self) -> Value {
        let size = self.resources.struct_size;
        let id = self.linear_id();
        let address = self.element(Param::Structs, id, size, Type::I8.with_lanes(size as u16));
        if !self.has(Features::ALIASING) || self.one_in(2) {
            return address;
        }
        self.offset_by(self.param(Param::Twin), id, size)
    }

    /// A place in the struct, which fields of other types overlap. None if `ty` cannot be aligned.
    fn own_field(&mut self, ty: Type) -> Option<Value> {
        let size = self.resources.struct_size;
        let stride = stride_of(ty);
        size.is_multiple_of(stride).then(|| {
            let base = self.own_struct();
            let spread = self.any_spread();
            let field = self.index_below((size / stride).into(), spread);
            self.offset_by(base, field, stride)
        })
    }

    /// Reads and writes neighbouring fields, in any order and with gaps.
    pub fn use_fields(&mut self) {
        let size = self.resources.struct_size;
        let ty = self.scalar_type();
        let ty = if size.is_multiple_of(stride_of(ty)) { ty } else { Type::I8 };
        let stride = stride_of(ty);
        let base = self.own_struct();
        let mut fields: Vec<u32> = (0..size / stride).take(8).collect();
        if self.one_in(2) {
            fields.retain(|_| !self.one_in(5));
            self.rng.shuffle(&mut fields);
        }
        let access = Access { volatile: self.one_in(12), ..Access::aligned(stride) };
        let stores = self.rng.u32(..3);
        for field in fields {
            self.part(|g| {
                let mut address = g.b().ptr_add_imm(base, (field * stride).into());
                if g.one_in(8) {
                    let other = g.own_field(ty);
                    let condition = g.condition(Spread::Varying);
                    address = g.b().select(condition, address, other.unwrap_or(base));
                }
                if stores == 0 || (stores == 1 && g.rng.bool()) {
                    let value = g.b().emit(Op::Load(access), ty, &[address]);
                    g.absorb(value);
                } else {
                    let value = g.expression(ty, Spread::Varying, 1);
                    let value = g.without_nan(value);
                    g.b().effect(Op::Store(access), &[address, value]);
                }
            });
        }
    }
}
