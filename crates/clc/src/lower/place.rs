//! Lowering of lvalues: where they are, and reading and writing them.

use manylane_ir::{self as ir, Access, AddressSpace, Comparison, Op, Value};

use super::body::Lowering;
use crate::tree::{ExprId, ExprKind, Picks};
use crate::types::{Qualified, Type};

#[derive(Clone, Copy)]
pub struct Memory {
    pub pointer: Value,
    pub access: Access,
}

#[derive(Clone)]
pub enum Place {
    /// A variable that never changes, or a part of one.
    Value(Value),
    Memory(Memory),
    /// Some lanes of a vector of this type.
    Lanes(Memory, ir::Type, Picks),
    /// One lane of a vector of this type.
    Lane(Memory, ir::Type, Value),
}

impl Memory {
    /// What lies at `pointer`, which is some multiple of `step` bytes further on.
    fn moved(self, pointer: Value, step: u64) -> Memory {
        let align = 1 << (u64::from(self.access.align) | step).trailing_zeros();
        Memory { pointer, access: Access { align, ..self.access } }
    }
}

impl Lowering<'_> {
    /// What a pointer to `pointee` points to.
    pub fn memory_at(&self, pointer: Value, pointee: Qualified) -> Memory {
        // A typedef may ask for more alignment than the next element of an array can have.
        let first =
            Memory { pointer, access: Access::aligned(self.program.types.align_of(pointee)) };
        first.moved(pointer, self.program.types.size_of(pointee.ty))
    }

    pub fn offset(&mut self, memory: Memory, bytes: u64) -> Memory {
        memory.moved(self.builder.ptr_add_imm(memory.pointer, bytes as i64), bytes)
    }

    /// Where an lvalue that has an address lies.
    pub fn memory(&mut self, id: ExprId) -> Memory {
        match self.place(id) {
            Place::Memory(memory) => memory,
            _ => self.temporary(self.program[id].ty),
        }
    }

    pub fn place(&mut self, id: ExprId) -> Place {
        let place = self.nested(id, |lowering| lowering.lower_place(id));
        let mut place = place.unwrap_or_else(|| Place::Memory(self.temporary(self.program[id].ty)));
        if let Place::Memory(memory) = &mut place {
            memory.access.volatile =
                self.program[id].qualifiers.is_some_and(|qualifiers| qualifiers.is_volatile);
        }
        place
    }

    fn lower_place(&mut self, id: ExprId) -> Place {
        let expr = &self.program[id];
        let Some(qualifiers) = expr.qualifiers else {
            // A member of this rvalue is wanted, whose address would be a private one.
            let copy = self.temporary(expr.ty);
            self.write(copy, id);
            return Place::Memory(copy);
        };
        Place::Memory(match expr.kind {
            ExprKind::Variable(variable) => return self.variable(variable, expr.span),
            ExprKind::Literal(variable, ref initializer) => {
                self.declare(variable, Some(initializer));
                return self.variable(variable, expr.span);
            }
            ExprKind::Dereference(pointer) => {
                let pointer = self.value(pointer);
                self.memory_at(pointer, Qualified { ty: expr.ty, qualifiers })
            }
            ExprKind::Member { record, offset, .. } => {
                let record = self.memory(record);
                self.offset(record, offset)
            }
            ExprKind::Element(array, bytes) => {
                let array = self.memory(array);
                if let Some(bytes) = self.program.integer(bytes) {
                    return Place::Memory(self.offset(array, bytes as u64));
                }
                let bytes = self.value(bytes);
                self.locate(expr.span);
                array.moved(
                    self.builder.ptr_add(array.pointer, bytes),
                    self.program.types.size_of(expr.ty),
                )
            }
            ExprKind::Swizzle(vector, ref picks) => {
                let ty = self.lowered(self.program[vector].ty);
                return match self.place(vector) {
                    Place::Memory(memory) => Place::Lanes(memory, ty, picks.clone()),
                    whole => {
                        let value = self.read(&whole, ty);
                        self.locate(expr.span);
                        Place::Value(self.pick(value, picks))
                    }
                };
            }
            ExprKind::Lane(vector, index) => {
                let ty = self.lowered(self.program[vector].ty);
                return match (self.place(vector), self.value(index)) {
                    (Place::Memory(memory), index) => Place::Lane(memory, ty, index),
                    (whole, index) => {
                        let value = self.read(&whole, ty);
                        Place::Value(self.builder.emit(Op::Extract, ty.element(), &[value, index]))
                    }
                };
            }
            _ => unreachable!("only lvalues have qualifiers"),
        })
    }

    /// `.hi` and `.odd` of three lanes name a fourth, which is undefined, so any lane will do.
    fn pick(&mut self, vector: Value, picks: &Picks) -> Value {
        let last = self.builder.ty(vector).lanes - 1;
        self.builder.shuffle(&[vector], picks.iter().map(|&pick| last.min(pick.into())))
    }

    /// Whether a vector is best accessed whole. One that other work-items may see is not: they
    /// may be writing its other lanes.
    fn is_unshared(&self, memory: Memory) -> bool {
        self.builder.ty(memory.pointer).space() == Some(AddressSpace::Private)
    }

    fn fixed_lane(&mut self, memory: Memory, vector: ir::Type, lane: u8) -> Memory {
        self.offset(memory, u64::from(vector.bits() / 8 * u32::from(lane)))
    }

    fn computed_lane(&mut self, memory: Memory, vector: ir::Type, index: Value) -> Memory {
        let size = vector.bits() / 8;
        let bytes = self.builder.binary_imm(ir::BinaryOp::Mul, index, size.into());
        memory.moved(self.builder.ptr_add(memory.pointer, bytes), size.into())
    }

    pub fn read(&mut self, place: &Place, ty: ir::Type) -> Value {
        match *place {
            Place::Value(value) => value,
            Place::Memory(memory) => self.load(memory, ty),
            Place::Lanes(memory, vector, ref picks) if self.is_unshared(memory) => {
                let whole = self.load(memory, vector);
                self.pick(whole, picks)
            }
            Place::Lanes(memory, vector, ref picks) => {
                let last = vector.lanes as u8 - 1;
                if picks.windows(2).all(|pair| pair[0] < last && pair[0] + 1 == pair[1]) {
                    let run = self.fixed_lane(memory, vector, picks[0].min(last));
                    return self.load(run, ty);
                }
                let load = |&pick: &u8| {
                    let lane = self.fixed_lane(memory, vector, pick.min(last));
                    self.load(lane, ty.element())
                };
                let lanes: Vec<Value> = picks.iter().map(load).collect();
                self.builder.concat(&lanes)
            }
            Place::Lane(memory, vector, index) if self.is_unshared(memory) => {
                let whole = self.load(memory, vector);
                self.builder.emit(Op::Extract, ty, &[whole, index])
            }
            Place::Lane(memory, vector, index) => {
                let lane = self.computed_lane(memory, vector, index);
                self.load(lane, ty)
            }
        }
    }

    pub fn assign(&mut self, place: &Place, value: Value) {
        match *place {
            Place::Value(_) => unreachable!("a variable that is assigned to has memory"),
            Place::Memory(memory) => self.store(memory, value),
            Place::Lanes(memory, vector, ref picks) => {
                let lanes = (0..).zip(picks).filter(|&(_, &pick)| u16::from(pick) < vector.lanes);
                if self.is_unshared(memory) {
                    let mut whole = self.load(memory, vector);
                    for (from, &to) in lanes {
                        let lane = self.builder.extract(value, from);
                        whole = self.builder.insert(whole, to.into(), lane);
                    }
                    return self.store(memory, whole);
                }
                for (from, &to) in lanes {
                    let target = self.fixed_lane(memory, vector, to);
                    let lane = self.builder.extract(value, from);
                    self.store(target, lane);
                }
            }
            Place::Lane(memory, vector, index) if self.is_unshared(memory) => {
                let whole = self.load(memory, vector);
                let whole = self.builder.emit(Op::Insert, vector, &[whole, index, value]);
                self.store(memory, whole);
            }
            Place::Lane(memory, vector, index) => {
                let lane = self.computed_lane(memory, vector, index);
                self.store(lane, value);
            }
        }
    }

    /// A `bool` is a byte in memory.
    fn load(&mut self, memory: Memory, ty: ir::Type) -> Value {
        let stored = if ty.is_bool() { ir::Type::I8 } else { ty };
        let value = self.builder.emit(Op::Load(memory.access), stored, &[memory.pointer]);
        if ty.is_bool() { self.builder.compare_imm(Comparison::Ne, value, 0) } else { value }
    }

    pub fn store(&mut self, memory: Memory, mut value: Value) {
        if self.builder.ty(value).is_bool() {
            value = self.builder.resize(value, ir::Type::I8, false);
        }
        self.builder.effect(Op::Store(memory.access), &[memory.pointer, value]);
    }

    /// Evaluates an rvalue of any object type into memory.
    pub fn write(&mut self, target: Memory, id: ExprId) {
        let ty = self.program[id].ty;
        if ty.is_aggregate() {
            let source = self.aggregate(id);
            self.copy(target, source, ty);
        } else {
            let value = self.value(id);
            self.store(target, value);
        }
    }

    pub fn copy(&mut self, target: Memory, source: Memory, ty: Type) {
        let a = target.access;
        let b = source.access;
        let access =
            Access { align: a.align.min(b.align), volatile: a.volatile || b.volatile, ..a };
        let bytes =
            self.builder.int(self.module.size_type(), self.program.types.size_of(ty) as i64);
        self.builder.effect(Op::Copy(access), &[target.pointer, source.pointer, bytes]);
    }
}
