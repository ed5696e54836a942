//! Follows the bits of private variables that have not been written, to where they matter.
//!
//! Before inlining, each variable of the user's starts as a mark that no pass can see through. After
//! it, each value that depends on one gets a *shadow*, which has a 1 for each unwritten bit, and so does
//! each array that is still in memory. Copying such bits is allowed. They are reported when they decide a
//! branch or an address, or are stored in global memory.

use manylane_analysis::{Origin, Provenance};
use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{
    Access, AddressSpace, BinaryOp, Block, Builder, CastOp, Comparison, Function, Inst, Module, Op,
    SecondaryMap, Slot, Span, Terminator, Type, UnaryOp, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::marks::{UNWRITTEN, WRITTEN};

/// Gives the variables of the user's functions their marks.
pub(crate) fn mark_variables(module: &mut Module) {
    let size_type = module.size_type();
    let mut count = 0;
    // Each has a number, so that no two are taken to be equal.
    let mut mark = |b: &mut Builder, ty| {
        count += 1;
        let number = b.int(Type::I32, count);
        b.emit(Op::Native(UNWRITTEN.into()), ty, &[number])
    };
    for function in module.functions.values_mut().filter(|it| it.span.line > 0 && !it.imported) {
        for block in reverse_postorder(function) {
            let insts = std::mem::take(&mut function[block].insts);
            let mut b = Builder::new(function, block);
            for inst in insts {
                for index in 0..b.function[inst].args.len() {
                    let arg = b.function[inst].args[index];
                    if b.function[arg].op == Op::Undef {
                        let ty = b.ty(arg);
                        b.function[inst].args[index] = mark(&mut b, ty);
                    }
                }
                b.function[block].insts.push(inst);
            }
            if let Terminator::Return(Some(value)) = b.function[block].terminator
                && b.function[value].op == Op::Undef
            {
                let ty = b.ty(value);
                b.function[block].terminator = Terminator::Return(Some(mark(&mut b, ty)));
            }
        }
        let rest = std::mem::take(&mut function[Function::ENTRY].insts);
        let mut b = Builder::new(function, Function::ENTRY);
        for (slot, data) in b.function.slots.clone() {
            let (start, byte) = (b.slot_address(slot), mark(&mut b, Type::I8));
            let size = b.int(size_type, data.size.into());
            b.effect(Op::Fill(Access::aligned(data.align)), &[start, byte, size]);
        }
        function[Function::ENTRY].insts.extend(rest);
    }
}

fn is_mark(op: &Op) -> bool {
    matches!(op, Op::Native(name) if **name == *UNWRITTEN)
}

/// Turns the marks into zeros, and puts a [`WRITTEN`] mark where one of them could matter. `copies` are
/// the places where the source copies a struct, padding and all.
pub(crate) fn follow(function: &mut Function, address_bits: u32, copies: &FxHashSet<Span>) {
    let provenance = Provenance::new(function);
    let escaped = provenance.escaped(function);
    let slot_of = |pointer| match provenance.of(pointer) {
        origin @ Origin::Slot(slot) if !escaped.contains(&origin) => Some(slot),
        _ => None,
    };
    let order = reverse_postorder(function);
    let doubtful = find_doubtful(function, &order, &slot_of);
    let b = Builder::new(function, Function::ENTRY);
    let shadows = SecondaryMap::new();
    let twins = FxHashMap::default();
    let mut shadower = Shadower { b, address_bits, copies, slot_of: &slot_of, shadows, twins };
    for &block in &order[1..] {
        for param in shadower.b.function[block].params.clone() {
            if doubtful.contains(&param) {
                let ty = shadower.shadow_type(param);
                shadower.shadows[param] = Some(shadower.b.function.add_param(block, ty));
            }
        }
    }
    for &block in &order {
        shadower.b.block = block;
        for inst in std::mem::take(&mut shadower.b.function[block].insts) {
            shadower.instruction(inst, doubtful.contains(&inst));
        }
        shadower.b.span = shadower.b.function[block].span;
        let mut terminator = std::mem::take(&mut shadower.b.function[block].terminator);
        terminator.operand().inspect(|&operand| shadower.require(operand));
        for edge in terminator.edges_mut() {
            let params = shadower.b.function[edge.block].params.clone();
            for (param, arg) in params.into_iter().zip(edge.args.clone()) {
                edge.args.extend(doubtful.contains(&param).then(|| shadower.shadow(arg)));
            }
        }
        shadower.b.function[block].terminator = terminator;
    }
    let zeros = order.iter().flat_map(|&block| &function[block].insts).copied();
    let marks: Vec<Value> = zeros.filter(|&inst| is_mark(&function[inst].op)).collect();
    let zero = |&mark: &Value| (mark, function.constant(function.ty(mark), 0));
    let zeros: FxHashMap<Value, Value> = marks.iter().map(zero).collect();
    order.iter().for_each(|&block| function[block].insts.retain(|inst| !zeros.contains_key(inst)));
    function.map_uses(|value| zeros.get(&value).copied().unwrap_or(value));
}

/// The values that may hold unwritten bits.
fn find_doubtful(
    function: &Function,
    order: &[Block],
    slot_of: &dyn Fn(Value) -> Option<Slot>,
) -> FxHashSet<Value> {
    let mut users = SecondaryMap::<Value, Vec<Value>>::new();
    let mut pending = Vec::new();
    for &block in order {
        for &inst in &function[block].insts {
            match &function[inst] {
                Inst { op, .. } if is_mark(op) => pending.push(inst),
                Inst { op: Op::Load(_), args, .. } if slot_of(args[0]).is_some() => {
                    pending.push(inst)
                }
                Inst { op, args, .. } if op.is_pure() => {
                    args.iter().for_each(|&arg| users[arg].push(inst));
                }
                _ => {}
            }
        }
        for edge in function[block].terminator.edges() {
            let pairs = edge.args.iter().zip(&function[edge.block].params);
            pairs.for_each(|(&arg, &param)| users[arg].push(param));
        }
    }
    let mut doubtful = FxHashSet::default();
    while let Some(value) = pending.pop() {
        if doubtful.insert(value) {
            pending.extend(&users[value]);
        }
    }
    doubtful
}

struct Shadower<'a> {
    b: Builder<'a>,
    address_bits: u32,
    copies: &'a FxHashSet<Span>,
    /// The slot that a pointer leads into, if no other pointer is confused with its own.
    slot_of: &'a dyn Fn(Value) -> Option<Slot>,
    shadows: SecondaryMap<Value, Option<Value>>,
    /// For each slot, the one that holds its shadow.
    twins: FxHashMap<Slot, Slot>,
}

impl Shadower<'_> {
    fn shadow_type(&self, value: Value) -> Type {
        let ty = self.b.ty(value);
        if ty.is_bool() { ty } else { ty.with_element(Type::int(ty.lane_bits(self.address_bits))) }
    }

    fn shadow(&mut self, value: Value) -> Value {
        self.shadows[value].unwrap_or_else(|| self.b.int(self.shadow_type(value), 0))
    }

    /// For each lane of a value, whether it has an unwritten bit.
    fn lanes(&mut self, value: Value) -> Value {
        let shadow = self.shadow(value);
        if self.b.ty(shadow).is_bool() {
            shadow
        } else {
            self.b.compare_imm(Comparison::Ne, shadow, 0)
        }
    }

    fn any(&mut self, value: Value) -> Value {
        let lanes = self.lanes(value);
        match self.b.ty(lanes).is_vector() {
            true => self.b.emit(Op::Reduce(BinaryOp::Or), Type::BOOL, &[lanes]),
            false => lanes,
        }
    }

    fn require(&mut self, value: Value) {
        if self.shadows[value].is_some() {
            let is_unwritten = self.any(value);
            let is_written = self.b.unary(UnaryOp::Not, is_unwritten);
            self.b.effect(Op::Native(WRITTEN.into()), &[is_written]);
        }
    }

    /// The address of the shadow of the bytes at `pointer`, if they have one.
    fn twin(&mut self, pointer: Value) -> Option<Value> {
        let slot = (self.slot_of)(pointer)?;
        let slots = &mut self.b.function.slots;
        let twin = *self.twins.entry(slot).or_insert_with(|| slots.push(slots[slot]));
        let [start, twin] = [slot, twin].map(|slot| self.b.slot_address(slot));
        let size_type = Type::int(self.address_bits);
        let [start, address] =
            [start, pointer].map(|it| self.b.cast(CastOp::PtrToInt, it, size_type));
        let offset = self.b.binary(BinaryOp::Sub, address, start);
        Some(self.b.ptr_add(twin, offset))
    }

    fn instruction(&mut self, inst: Value, is_doubtful: bool) {
        let Inst { op, args, span, .. } = self.b.function[inst].clone();
        self.b.span = span;
        let space = args.first().and_then(|&pointer| self.b.ty(pointer).space());
        let is_output = space == Some(AddressSpace::Global) && !self.copies.contains(&span);
        match op {
            Op::Store(_) if is_output => args.iter().for_each(|&arg| self.require(arg)),
            Op::Load(_) | Op::Store(_) | Op::Fill(_) => self.require(args[0]),
            Op::Copy(_) | Op::Atomic(_) => args.iter().for_each(|&arg| self.require(arg)),
            _ => {}
        }
        // The shadow's access comes second, so it is not made if the other is out of bounds.
        self.b.function[self.b.block].insts.push(inst);
        if is_doubtful {
            self.shadows[inst] = Some(self.result(inst, &op, &args));
        }
        let writes = matches!(op, Op::Store(_) | Op::Fill(_) | Op::Copy(_) | Op::Atomic(_));
        let Some(twin) = writes.then(|| self.twin(args[0])).flatten() else { return };
        let plain = Access::aligned(1);
        match op {
            Op::Copy(_) if let Some(source) = self.twin(args[1]) => {
                self.b.effect(Op::Copy(plain), &[twin, source, args[2]]);
            }
            Op::Copy(_) => {
                let written = self.b.int(Type::I8, 0);
                self.b.effect(Op::Fill(plain), &[twin, written, args[2]]);
            }
            Op::Fill(_) => {
                let byte = self.shadow(args[1]);
                self.b.effect(Op::Fill(plain), &[twin, byte, args[2]]);
            }
            _ if args.len() > 1 => {
                let shadow = self.shadow(args[1]);
                self.b.store(twin, shadow, op.access().map_or(1, |access| access.align));
            }
            _ => {}
        }
    }

    /// The shadow of an instruction's result.
    fn result(&mut self, inst: Value, op: &Op, args: &[Value]) -> Value {
        use BinaryOp::*;
        let ty = self.shadow_type(inst);
        let mut shadows: Vec<Value> = args.iter().map(|&arg| self.shadow(arg)).collect();
        match *op {
            _ if is_mark(op) => self.b.int(ty, -1),
            Op::Load(access) => {
                let twin = self.twin(args[0]).expect("only such loads are doubtful");
                self.b.load(ty, twin, access.align)
            }
            Op::Cast(CastOp::Bitcast) if self.b.ty(shadows[0]) == ty => shadows[0],
            Op::Unary(UnaryOp::Not) => shadows[0],
            // These only move bits.
            Op::Cast(CastOp::Trunc | CastOp::Sext | CastOp::Zext | CastOp::Bitcast)
            | Op::Splat
            | Op::Concat
            | Op::Shuffle(_)
            | Op::MaskBits => self.b.emit(op.clone(), ty, &shadows),
            Op::Extract | Op::Insert | Op::Permute | Op::Binary(Shl | Lshr | Ashr | RotateLeft) => {
                shadows[1] = args[1];
                let moved = self.b.emit(op.clone(), ty, &shadows);
                self.spoiled_by(moved, args[1])
            }
            Op::Select => {
                let chosen = self.b.select(args[0], shadows[1], shadows[2]);
                self.spoiled_by(chosen, args[0])
            }
            Op::Binary(Xor) => self.b.binary(Or, shadows[0], shadows[1]),
            // A written 0 settles a bit of an `and`, and a written 1 a bit of an `or`.
            Op::Binary(logic @ (And | Or)) => {
                let either = self.b.binary(Or, shadows[0], shadows[1]);
                args.iter().zip(shadows).fold(either, |left, (&arg, shadow)| {
                    let passes = if logic == And { arg } else { self.b.unary(UnaryOp::Not, arg) };
                    let unsettled = self.b.binary(Or, passes, shadow);
                    self.b.binary(And, left, unsettled)
                })
            }
            _ => {
                let written = self.b.int(ty, 0);
                args.iter().fold(written, |shadow, &arg| self.spoiled_by(shadow, arg))
            }
        }
    }

    /// `shadow`, with all bits set in each lane in which `value` has an unwritten one.
    fn spoiled_by(&mut self, shadow: Value, value: Value) -> Value {
        if self.shadows[value].is_none() {
            return shadow;
        }
        let ty = self.b.ty(shadow);
        let spoiled =
            if self.b.ty(value).lanes == ty.lanes { self.lanes(value) } else { self.any(value) };
        let all = self.b.int(ty, -1);
        self.b.select(spoiled, all, shadow)
    }
}
