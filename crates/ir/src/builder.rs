//! A cursor that appends instructions to a function.

use crate::{
    Access, AddressSpace, BinaryOp, Block, CastOp, Comparison, Edge, Function, Op, Slot, Span,
    Terminator, Type, UnaryOp, Value, eval,
};

/// Appends to the end of one block at a time. It works out result types, and folds nothing.
pub struct Builder<'a> {
    pub function: &'a mut Function,
    /// Where instructions go.
    pub block: Block,
    /// The place that new instructions are given.
    pub span: Span,
}

impl<'a> Builder<'a> {
    pub fn new(function: &'a mut Function, block: Block) -> Builder<'a> {
        Builder { function, block, span: Span::NONE }
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function.ty(value)
    }

    /// Appends any instruction, or finds the constant.
    pub fn emit(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        if op.is_floating() {
            return self.function.floating(op, ty);
        }
        let value = self.function.add_value(op, ty, args, self.span);
        self.function[self.block].insts.push(value);
        value
    }

    /// Appends an instruction that yields nothing.
    pub fn effect(&mut self, op: Op, args: &[Value]) {
        self.emit(op, Type::VOID, args);
    }

    /// An integer, boolean or pointer constant, in every lane.
    pub fn int(&mut self, ty: Type, value: i64) -> Value {
        self.function.constant(ty, value as u64)
    }

    pub fn float(&mut self, ty: Type, value: f64) -> Value {
        self.function.constant(ty, eval::float_to_bits(ty, value))
    }

    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Value {
        self.emit(Op::Unary(op), self.ty(x), &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
        self.emit(Op::Binary(op), self.ty(x), &[x, y])
    }

    /// An integer operation whose right operand is a constant.
    pub fn binary_imm(&mut self, op: BinaryOp, x: Value, y: i64) -> Value {
        let y = self.int(self.ty(x), y);
        self.binary(op, x, y)
    }

    pub fn compare(&mut self, comparison: Comparison, x: Value, y: Value) -> Value {
        self.emit(Op::Compare(comparison), self.ty(x).with_element(Type::BOOL), &[x, y])
    }

    /// An integer comparison whose right operand is a constant.
    pub fn compare_imm(&mut self, comparison: Comparison, x: Value, y: i64) -> Value {
        let y = self.int(self.ty(x), y);
        self.compare(comparison, x, y)
    }

    pub fn fma(&mut self, x: Value, y: Value, z: Value) -> Value {
        self.emit(Op::Fma, self.ty(x), &[x, y, z])
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.emit(Op::Select, self.ty(if_true), &[condition, if_true, if_false])
    }

    pub fn cast(&mut self, op: CastOp, x: Value, to: Type) -> Value {
        self.emit(Op::Cast(op), to, &[x])
    }

    /// Extends or truncates each lane of an integer or boolean to `element`'s width.
    pub fn resize(&mut self, x: Value, element: Type, signed: bool) -> Value {
        let from = self.ty(x);
        let op = match from.bits().cmp(&element.bits()) {
            std::cmp::Ordering::Equal => return x,
            std::cmp::Ordering::Greater => CastOp::Trunc,
            std::cmp::Ordering::Less if signed => CastOp::Sext,
            std::cmp::Ordering::Less => CastOp::Zext,
        };
        self.cast(op, x, from.with_element(element))
    }

    /// `scalar` in each of `lanes` lanes, which may be 1.
    pub fn splat(&mut self, scalar: Value, lanes: u16) -> Value {
        let ty = self.ty(scalar).with_lanes(lanes);
        match self.function[scalar].op.clone() {
            _ if lanes == 1 => scalar,
            op if op.is_floating() => self.function.floating(op, ty),
            _ => self.emit(Op::Splat, ty, &[scalar]),
        }
    }

    /// The lanes of one or more parts, in order.
    pub fn concat(&mut self, parts: &[Value]) -> Value {
        if let [only] = parts {
            return *only;
        }
        let lanes = parts.iter().map(|&part| self.ty(part).lanes).sum();
        self.emit(Op::Concat, self.ty(parts[0]).with_lanes(lanes), parts)
    }

    /// One lane of a vector, or a scalar itself.
    pub fn extract(&mut self, vector: Value, lane: u16) -> Value {
        if !self.ty(vector).is_vector() {
            return vector;
        }
        let index = self.int(Type::I32, lane.into());
        self.emit(Op::Extract, self.ty(vector).element(), &[vector, index])
    }

    pub fn insert(&mut self, vector: Value, lane: u16, scalar: Value) -> Value {
        let index = self.int(Type::I32, lane.into());
        self.emit(Op::Insert, self.ty(vector), &[vector, index, scalar])
    }

    /// Picks one or more lanes from one or two vectors of the same type.
    pub fn shuffle(&mut self, sources: &[Value], picks: impl IntoIterator<Item = u16>) -> Value {
        let picks: std::sync::Arc<[u16]> = picks.into_iter().collect();
        let ty = self.ty(sources[0]);
        match *picks {
            [pick] => self.extract(sources[usize::from(pick / ty.lanes)], pick % ty.lanes),
            _ => self.emit(Op::Shuffle(picks.clone()), ty.with_lanes(picks.len() as u16), sources),
        }
    }

    pub fn slot_address(&mut self, slot: Slot) -> Value {
        self.emit(Op::SlotAddress(slot), Type::ptr(AddressSpace::Private), &[])
    }

    pub fn ptr_add(&mut self, pointer: Value, offset: Value) -> Value {
        self.emit(Op::PtrAdd, self.ty(offset).with_element(self.ty(pointer)), &[pointer, offset])
    }

    /// Moves a pointer by a constant number of bytes.
    pub fn ptr_add_imm(&mut self, pointer: Value, bytes: i64) -> Value {
        if bytes == 0 {
            return pointer;
        }
        let ty = if i32::try_from(bytes).is_ok() { Type::I32 } else { Type::I64 };
        let offset = self.int(self.ty(pointer).with_element(ty), bytes);
        self.ptr_add(pointer, offset)
    }

    pub fn load(&mut self, ty: Type, pointer: Value, align: u32) -> Value {
        self.emit(Op::Load(Access::aligned(align)), ty, &[pointer])
    }

    pub fn store(&mut self, pointer: Value, value: Value, align: u32) {
        self.effect(Op::Store(Access::aligned(align)), &[pointer, value]);
    }

    /// Ends the current block.
    pub fn terminate(&mut self, terminator: Terminator) {
        let data = &mut self.function[self.block];
        data.terminator = terminator;
        data.span = self.span;
    }

    pub fn jump(&mut self, block: Block, args: &[Value]) {
        self.terminate(Terminator::Jump(Edge::new(block, args)));
    }

    pub fn branch(&mut self, condition: Value, then: impl Into<Edge>, otherwise: impl Into<Edge>) {
        self.terminate(Terminator::Branch { condition, edges: [then.into(), otherwise.into()] });
    }

    pub fn ret(&mut self, value: Option<Value>) {
        self.terminate(Terminator::Return(value));
    }
}
