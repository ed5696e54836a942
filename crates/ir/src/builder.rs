//! A cursor that appends instructions to a function.

use crate::{
    Access, AddressSpace, BinaryOp, Block, CastOp, Comparison, Edge, Function, Op, Slot, SlotData,
    Span, Terminator, Type, UnaryOp, Value, eval,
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

    crate::shorthands!(i64);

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

    /// The constant that leaves `op`'s other operand unchanged. Panics if there is none.
    pub fn identity(&mut self, op: BinaryOp, ty: Type) -> Value {
        self.function.constant(ty, eval::identity(op, ty).expect("the operation has an identity"))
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

    /// Makes room on the stack, and returns its address.
    pub fn add_slot(&mut self, size: u32, align: u32) -> Value {
        let slot = self.function.slots.push(SlotData { size, align });
        self.slot_address(slot)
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

    /// Stores a value of any type, booleans included, at an address that suits its elements.
    pub fn store_any(&mut self, pointer: Value, value: Value, address_bits: u32) {
        let ty = self.ty(value);
        let value = if ty.is_bool() { self.cast(CastOp::Sext, value, ty.stored()) } else { value };
        self.store(pointer, value, ty.stored().element().bytes(address_bits));
    }

    /// Loads what [`Builder::store_any`] stored.
    pub fn load_any(&mut self, ty: Type, pointer: Value, address_bits: u32) -> Value {
        let value = self.load(ty.stored(), pointer, ty.stored().element().bytes(address_bits));
        if ty.is_bool() { self.compare_imm(Comparison::Slt, value, 0) } else { value }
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
