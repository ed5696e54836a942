//! Lowering of variables: where they live, and their initialization.

use manylane_ir::{self as ir, Access, AddressSpace, Op, SlotData, Value};

use super::body::Lowering;
use super::place::{Memory, Place};
use crate::source::Span;
use crate::tree::{Content, Initializer, Storage, VariableId, Write};
use crate::types::Type;

/// A constant initializer that takes more stores than this is copied from constant memory.
const MAX_STORES: usize = 64;

/// How many times larger than what its initializer writes a variable in constant memory may be.
const MAX_TABLE_GROWTH: u64 = 16;

impl Lowering<'_> {
    /// Emits an address where it dominates every use.
    fn at_entry(&mut self, op: Op, space: AddressSpace, align: u32) -> Memory {
        let mut builder = ir::Builder::new(self.builder.function, ir::Function::ENTRY);
        let pointer: Value = builder.emit(op, ir::Type::ptr(space), &[]);
        Memory { pointer, access: Access::aligned(align) }
    }

    fn slot(&mut self, ty: Type, align: u32) -> Memory {
        let size = self.program.types.size_of(ty).max(1) as u32;
        let slot = self.builder.function.slots.push(SlotData { size, align });
        self.at_entry(Op::SlotAddress(slot), AddressSpace::Private, align)
    }

    pub fn temporary(&mut self, ty: Type) -> Memory {
        self.slot(ty, self.program.types.align_of(ty.into()))
    }

    /// Gives an automatic variable a slot.
    pub fn allocate(&mut self, id: VariableId) -> Memory {
        let variable = &self.program.variables[id];
        let memory = self.slot(variable.ty.ty, self.program.placement(id));
        self.variables.insert(id, Place::Memory(memory));
        memory
    }

    fn global_memory(&mut self, global: ir::Global) -> Memory {
        let ir::GlobalData { space, align, .. } = self.module.globals[global];
        self.at_entry(Op::GlobalAddress(global), space, align)
    }

    pub fn variable(&mut self, id: VariableId, used_at: Span) -> Place {
        if let Some(place) = self.variables.get(&id) {
            return place.clone();
        }
        if let Storage::Automatic = self.program.variables[id].storage {
            // The variable is read within its own initializer.
            return Place::Memory(self.allocate(id));
        }
        let global = self.unit.global(self.check, self.module, id, used_at);
        let place = Place::Memory(self.global_memory(global));
        self.variables.insert(id, place.clone());
        place
    }

    /// Control has reached an automatic variable's declaration.
    pub fn declare(&mut self, id: VariableId, initializer: Option<&Initializer>) {
        let variable = &self.program.variables[id];
        let ty = variable.ty.ty;
        let lowered = self.lowered(variable.ty.ty);
        if !ty.is_aggregate() {
            let memory = variable.needs_memory.then(|| self.allocate(id));
            let value = match initializer.map(|initializer| &initializer.writes[..]) {
                Some(&[.., Write { content: Content::Value(value), .. }]) => self.value(value),
                Some(_) => self.builder.function.constant(lowered, 0),
                // This tells later passes that a loop carries nothing over between iterations.
                None => self.builder.function.undef(lowered),
            };
            self.locate(variable.span);
            match memory {
                Some(memory) => self.store(memory, value),
                None => _ = self.variables.insert(id, Place::Value(value)),
            }
            return;
        }
        let table = initializer.and_then(|initializer| self.table(id, initializer));
        if let Some(table) = table.filter(|_| !variable.needs_memory) {
            self.variables.insert(id, Place::Memory(table));
            return;
        }
        let memory = self.allocate(id);
        self.locate(variable.span);
        match (table, initializer) {
            (Some(table), _) => self.copy(memory, table, ty),
            (None, Some(initializer)) => self.initialize(memory, ty, initializer, variable.span),
            (None, None) => {}
        }
    }

    /// An aggregate's first value in constant memory, where all work-items can share it, if that
    /// is possible and worthwhile.
    fn table(&mut self, id: VariableId, initializer: &Initializer) -> Option<Memory> {
        let variable = &self.program.variables[id];
        let contents = || initializer.writes.iter().map(|write| &write.content);
        let stores: usize = contents()
            .map(|content| if let Content::Bytes(bytes) = content { bytes.len() } else { 1 })
            .sum();
        // Copies of aggregates, and writes that wipe out others, are too costly to evaluate here.
        let size_of = |content| match content {
            &Content::Value(value) if self.program[value].ty.is_aggregate() => None,
            Content::Zeros(_) => None,
            _ => Some(self.program.size_of_content(content)),
        };
        let given: u64 = contents().map(size_of).sum::<Option<_>>()?;
        let is_lookup = !variable.needs_memory && matches!(variable.ty.ty, Type::Array(_));
        let size = self.program.types.size_of(variable.ty.ty);
        let is_dense = size <= MAX_TABLE_GROWTH * given;
        (is_dense && (is_lookup || stores > MAX_STORES)).then_some(())?;
        let data =
            self.program.evaluate(initializer).ok().filter(|data| data.addresses.is_empty())?;
        let global = self.unit.add_global(
            self.check,
            self.module,
            id,
            AddressSpace::Constant,
            false,
            Some(data),
        );
        Some(self.global_memory(global))
    }

    fn initialize(&mut self, memory: Memory, ty: Type, initializer: &Initializer, span: Span) {
        let size = self.program.types.size_of(ty);
        let covered = initializer.writes.iter().try_fold(0, |end, Write { offset, content }| {
            (*offset == end).then(|| end + self.program.size_of_content(content))
        });
        if covered != Some(size) {
            self.clear(memory, size);
        }
        for &Write { offset, ref content } in &initializer.writes {
            let target = self.offset(memory, offset);
            match *content {
                Content::Value(value) => self.write(target, value),
                Content::Zeros(size) => self.clear(target, size),
                Content::Bytes(ref bytes) => {
                    for (offset, &byte) in (0..).zip(bytes) {
                        if !self.is_within_limits(span) {
                            return;
                        }
                        let target = self.offset(target, offset);
                        let byte = self.builder.int(ir::Type::I8, byte.into());
                        self.store(target, byte);
                    }
                }
            }
        }
    }

    fn clear(&mut self, target: Memory, size: u64) {
        let zero = self.builder.int(ir::Type::I8, 0);
        let bytes = self.builder.int(self.module.size_type(), size as i64);
        self.builder.effect(Op::Fill(target.access), &[target.pointer, zero, bytes]);
    }
}
