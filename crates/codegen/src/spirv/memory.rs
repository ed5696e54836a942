//! Addresses, accesses and atomics.

use manylane_ir::{
    Access, AddressSpace, Atomic, AtomicOp, BinaryOp, CastOp, GlobalData, Op, Ordering, Scope,
    Type, Value,
};
use spirv::{Capability, MemoryAccess, MemorySemantics, Op as Spv};

use super::kernel::Emitter;
use super::writer::Id;
use super::{Result, unsupported};

fn access_operands(access: Access) -> [u32; 2] {
    let mut flags = MemoryAccess::ALIGNED;
    flags.set(MemoryAccess::VOLATILE, access.volatile);
    [flags.bits(), access.align]
}

impl Emitter<'_, '_> {
    /// `pointer`, cast to point to a `pointee`.
    pub fn pointer_to(&mut self, pointee: Type, pointer: Value) -> Result<Id> {
        let id = self.get(pointer)?;
        let Some(space) = self.ty(pointer).space().filter(|_| pointee != Type::I8) else {
            return Ok(id);
        };
        let class = self.writer.storage_class(space);
        let pointee = self.writer.ty(pointee)?;
        let ty = self.writer.pointer_type(class, pointee);
        Ok(self.typed_op(Spv::Bitcast, ty, &[id]))
    }

    pub fn scope(&mut self, scope: Scope) -> Result<Id> {
        self.word(match scope {
            Scope::WorkItem => spirv::Scope::Invocation,
            Scope::SubGroup | Scope::Gang => spirv::Scope::Subgroup,
            Scope::WorkGroup => spirv::Scope::Workgroup,
            Scope::Device => spirv::Scope::Device,
            Scope::System => spirv::Scope::CrossDevice,
        } as u32)
    }

    pub fn semantics(&mut self, ordering: Ordering) -> Result<Id> {
        let order = match ordering {
            Ordering::Relaxed => return self.word(0),
            Ordering::Acquire => MemorySemantics::ACQUIRE,
            Ordering::Release => MemorySemantics::RELEASE,
            Ordering::AcqRel => MemorySemantics::ACQUIRE_RELEASE,
            Ordering::SeqCst => MemorySemantics::SEQUENTIALLY_CONSISTENT,
        };
        let mut memory =
            MemorySemantics::WORKGROUP_MEMORY | MemorySemantics::CROSS_WORKGROUP_MEMORY;
        memory.set(MemorySemantics::IMAGE_MEMORY, self.reads_and_writes_an_image());
        self.word((order | memory).bits())
    }

    pub fn memory(&mut self, value: Value, ids: &[Id]) -> Result<Id> {
        let inst = &self.function[value];
        let ty = self.ty(value);
        match inst.op {
            Op::SlotAddress(slot) => self.op(Spv::Bitcast, ty, &[self.slots[slot]]),
            Op::GlobalAddress(global) => {
                let variable = self.writer.global(global)?;
                self.op(Spv::Bitcast, ty, &[variable])
            }
            Op::PtrAdd => {
                let offset = self.cast(CastOp::Sext, self.ty(inst.args[1]), Type::I64, ids[1])?;
                self.op(Spv::PtrAccessChain, ty, &[ids[0], offset])
            }
            Op::PointsInto(space) => {
                let named = Type::ptr(space);
                let class = self.writer.storage_class(space) as u32;
                let cast = self.op(Spv::GenericCastToPtrExplicit, named, &[ids[0], class])?;
                let null = self.writer.constant(named, 0)?;
                self.compare(manylane_ir::Comparison::Ne, named, cast, null)
            }
            Op::Load(access) => {
                let [flags, align] = access_operands(access);
                let pointer = self.pointer_to(ty, inst.args[0])?;
                self.op(Spv::Load, ty, &[pointer, flags, align])
            }
            Op::Store(access) => {
                let [flags, align] = access_operands(access);
                let pointer = self.pointer_to(self.ty(inst.args[1]), inst.args[0])?;
                self.effect(Spv::Store, &[pointer, ids[1], flags, align])
            }
            Op::Copy(access) => self.copy(ids[0], ids[1], ids[2], access),
            Op::Fill(access) => {
                let pattern = self.pattern(inst.args[1], inst.args[2], access.align)?;
                self.copy(ids[0], pattern, ids[2], access)
            }
            Op::Prefetch => Ok(0),
            Op::Fence(ordering, scope) => {
                let operands = [self.scope(scope)?, self.semantics(ordering)?];
                self.effect(Spv::MemoryBarrier, &operands)
            }
            Op::Atomic(atomic) => self.atomic(atomic, ty, &inst.args, ids),
            ref op => unsupported(format!("the operation `{op}`")),
        }
    }

    fn copy(&mut self, to: Id, from: Id, bytes: Id, access: Access) -> Result<Id> {
        let [flags, align] = access_operands(access);
        self.effect(Spv::CopyMemorySized, &[to, from, bytes, flags, align])
    }

    /// A constant to copy from, as there is no instruction that fills.
    fn pattern(&mut self, byte: Value, count: Value, align: u32) -> Result<Id> {
        let (Some(byte), Some(size)) =
            (self.function.as_constant(byte), self.function.as_constant(count))
        else {
            return unsupported("a fill whose value or size is not constant");
        };
        let data = GlobalData {
            name: String::from("a fill"),
            space: AddressSpace::Constant,
            size,
            align,
            initial: if byte == 0 { Vec::new() } else { vec![byte as u8; size as usize] },
            relocations: Vec::new(),
            exported: false,
            link_once: false,
            imported: false,
        };
        let variable = self.writer.define(&data, 0)?;
        self.op(Spv::Bitcast, Type::ptr(data.space), &[variable])
    }

    fn atomic(&mut self, atomic: Atomic, ty: Type, args: &[Value], ids: &[Id]) -> Result<Id> {
        let pointee = args.get(1).map_or(ty, |&operand| self.ty(operand));
        if pointee == Type::I64 {
            self.writer.require(Capability::Int64Atomics);
        }
        let pointer = self.pointer_to(pointee, args[0])?;
        let scope = self.scope(atomic.scope)?;
        let semantics = self.semantics(atomic.ordering)?;
        let operands = [&[pointer, scope, semantics], &ids[1..]].concat();
        let instruction = match atomic.op {
            AtomicOp::Store => return self.effect(Spv::AtomicStore, &operands),
            AtomicOp::CompareExchange => {
                // An exchange that fails has written nothing, and may not release.
                let failing = self.semantics(match atomic.ordering {
                    Ordering::Release => Ordering::Relaxed,
                    Ordering::AcqRel => Ordering::Acquire,
                    other => other,
                })?;
                let operands = [pointer, scope, semantics, failing, ids[2], ids[1]];
                return self.op(Spv::AtomicCompareExchange, ty, &operands);
            }
            AtomicOp::Load => Spv::AtomicLoad,
            AtomicOp::Exchange => Spv::AtomicExchange,
            AtomicOp::Update(BinaryOp::Add) => Spv::AtomicIAdd,
            AtomicOp::Update(BinaryOp::Sub) => Spv::AtomicISub,
            AtomicOp::Update(BinaryOp::And) => Spv::AtomicAnd,
            AtomicOp::Update(BinaryOp::Or) => Spv::AtomicOr,
            AtomicOp::Update(BinaryOp::Xor) => Spv::AtomicXor,
            AtomicOp::Update(BinaryOp::Smin) => Spv::AtomicSMin,
            AtomicOp::Update(BinaryOp::Smax) => Spv::AtomicSMax,
            AtomicOp::Update(BinaryOp::Umin) => Spv::AtomicUMin,
            AtomicOp::Update(BinaryOp::Umax) => Spv::AtomicUMax,
            AtomicOp::Update(op) => return unsupported(format!("an atomic `{op}`")),
        };
        self.op(instruction, ty, &operands)
    }
}
