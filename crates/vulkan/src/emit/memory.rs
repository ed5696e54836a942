//! Loads, stores, atomics, fences and barriers, under Vulkan's memory model.

use manylane_ir::cfg::Cfg;
use manylane_ir::{
    AddressSpace, Atomic, AtomicOp, BinaryOp, Block, EntitySet, Function, Op, Ordering, Scope,
    Type, Value,
};
use manylane_target::VulkanFeatures;
use rspirv::dr::Operand;
use rustc_hash::FxHashMap;
use spirv::{Capability, Decoration, MemoryAccess, MemorySemantics, Op as Spv, StorageClass};

use super::writer::{Id, ids};
use super::{Emitter, Val, held};
use crate::POOL_BYTES_ID;
use crate::bits::{self, width};

pub struct Memory {
    /// Whether the kernel orders its accesses against those of other threads at all.
    synchronizes: bool,
    /// The barriers that may follow an access to global memory. The others cost less.
    global_barriers: EntitySet<Value>,
    pushed_words: u32,
    push_constants: Option<Id>,
    pool_bytes: Option<Id>,
    /// The variable of each array, as each type of element.
    arrays: FxHashMap<(Op, Type), Id>,
    /// For each type, a block of one that is never written.
    unchanging: FxHashMap<Type, Id>,
}

impl Memory {
    pub fn new(function: &Function, pushed_words: u32) -> Memory {
        let synchronizes = function.instructions().any(|inst| match function[inst].op {
            Op::Atomic(atomic) => atomic.ordering != Ordering::Relaxed,
            ref op => matches!(op, Op::Barrier(_) | Op::Fence(..)),
        });
        Memory {
            synchronizes,
            global_barriers: global_barriers(function),
            pushed_words,
            push_constants: None,
            pool_bytes: None,
            arrays: FxHashMap::default(),
            unchanging: FxHashMap::default(),
        }
    }
}

fn global_barriers(function: &Function) -> EntitySet<Value> {
    let is_global = |&inst: &Value| {
        matches!(function[inst].op, Op::Load(_) | Op::Store(_) | Op::Atomic(_))
            && function.ty(function[inst].args[0]).space() == Some(AddressSpace::Global)
    };
    let mut barriers = EntitySet::new();
    let mut pending = Vec::<Block>::new();
    for &block in &Cfg::of(function).order {
        if let Some(first) = function[block].insts.iter().position(is_global) {
            barriers.extend(function[block].insts[first..].iter().copied());
            pending.extend(function.successors(block));
        }
    }
    let mut reached = EntitySet::new();
    while let Some(block) = pending.pop() {
        if reached.insert(block) {
            barriers.extend(function[block].insts.iter().copied());
            pending.extend(function.successors(block));
        }
    }
    barriers
}

impl Emitter<'_> {
    pub fn pushed(&mut self, position: Val) -> Val {
        let word = self.writer.exact_type(Type::I32);
        let variable = *self.memory.push_constants.get_or_insert_with(|| {
            let length = self.writer.word(self.memory.pushed_words);
            let words = self.writer.laid_out_array(word, length, 4);
            let block = self.writer.block_type(words, None);
            self.writer.variable(StorageClass::PushConstant, block)
        });
        let pointer = self.writer.pointer_type(StorageClass::PushConstant, word);
        let operands = [variable, self.writer.word(0), position.id];
        let place = self.writer.result(Spv::AccessChain, pointer, ids(&operands));
        self.op(Spv::Load, Type::I32, &[place])
    }

    /// The variable of the array whose address `array` yields, with elements of type `ty`.
    fn array(&mut self, array: &Op, ty: Type, is_view: bool) -> Id {
        if let Some(&variable) = self.memory.arrays.get(&(array.clone(), ty)) {
            return variable;
        }
        let (class, bytes, is_open) = match *array {
            Op::SlotAddress(slot) => {
                (StorageClass::Function, self.function.slots[slot].size, false)
            }
            Op::GlobalAddress(global) => {
                let data = &self.module.globals[global];
                (StorageClass::Workgroup, data.size as u32, data.imported)
            }
            _ => unreachable!("an array is a slot or a variable"),
        };
        let writer = &mut self.writer;
        let mut length = writer.word(bytes / width(ty));
        if is_open {
            let pool = &mut self.memory.pool_bytes;
            let pool = *pool.get_or_insert_with(|| writer.specialized_word(POOL_BYTES_ID, 16));
            let unit = writer.word(width(ty));
            let more = writer.specialized_op(Spv::UDiv, [pool, unit]);
            length = writer.specialized_op(Spv::IAdd, [length, more]);
        }
        let element = writer.exact_type(ty);
        let pointee = if is_view {
            const EXTENSION: &str = "SPV_KHR_workgroup_memory_explicit_layout";
            writer.require_extension(EXTENSION, Capability::WorkgroupMemoryExplicitLayoutKHR);
            match width(ty) {
                1 => writer.require(Capability::WorkgroupMemoryExplicitLayout8BitAccessKHR),
                2 => writer.require(Capability::WorkgroupMemoryExplicitLayout16BitAccessKHR),
                _ => {}
            }
            let elements = writer.laid_out_array(element, length, width(ty));
            writer.block_type(elements, None)
        } else {
            writer.declare(Spv::TypeArray, None, ids(&[element, length]))
        };
        let variable = writer.variable(class, pointee);
        if is_view {
            writer.decorate(variable, Decoration::Aliased, None);
        }
        self.memory.arrays.insert((array.clone(), ty), variable);
        variable
    }

    /// The pointer of an access, as one to type `ty`.
    fn place(&mut self, inst: Value, ty: Type) -> Id {
        let pointer = self.function[inst].args[0];
        let space = self.space_of(inst);
        let pointee = self.writer.exact_type(ty);
        let zero = self.writer.word(0);
        if let AddressSpace::Local | AddressSpace::Private = space {
            let [array, index] = self.function[pointer].args[..] else {
                unreachable!("it is an element of an array")
            };
            let is_local = space == AddressSpace::Local;
            let is_view = is_local && self.profile.has(VulkanFeatures::LOCAL_VIEWS);
            let mut path = vec![self.array(&self.function[array].op, ty, is_view)];
            path.extend(is_view.then_some(zero).into_iter().chain([self.get(index).id]));
            let class = if is_local { StorageClass::Workgroup } else { StorageClass::Function };
            let pointer_type = self.writer.pointer_type(class, pointee);
            return self.writer.result(Spv::AccessChain, pointer_type, ids(&path));
        }
        match width(ty) {
            1 => self.writer.require(Capability::StorageBuffer8BitAccess),
            2 => self.writer.require(Capability::StorageBuffer16BitAccess),
            _ => {}
        }
        let address = self.get(pointer).id;
        let class = StorageClass::PhysicalStorageBuffer;
        let pointer_type = self.writer.pointer_type(class, pointee);
        if space != AddressSpace::Constant {
            return self.writer.result(Spv::ConvertUToPtr, pointer_type, ids(&[address]));
        }
        let block = self.memory.unchanging.entry(ty);
        let block = *block
            .or_insert_with(|| self.writer.block_type(pointee, Some(Decoration::NonWritable)));
        let block = self.writer.pointer_type(class, block);
        let block = self.writer.result(Spv::ConvertUToPtr, block, ids(&[address]));
        self.writer.result(Spv::AccessChain, pointer_type, ids(&[block, zero]))
    }

    fn scope_id(&mut self, scope: Scope) -> Id {
        self.writer.word(match scope {
            Scope::SubGroup => spirv::Scope::Subgroup,
            // The device has one queue, and shares no memory with the host while a kernel runs.
            Scope::Device | Scope::System => spirv::Scope::QueueFamily,
            _ => spirv::Scope::Workgroup,
        } as u32)
    }

    /// The operands of a load or a store that say how it is done.
    fn manner(&mut self, inst: Value, bytes: u32) -> Vec<Operand> {
        let op = &self.function[inst].op;
        let space = self.space_of(inst);
        let is_shared = matches!(space, AddressSpace::Global | AddressSpace::Local);
        let mut flags = MemoryAccess::NONE;
        let mut operands = Vec::new();
        if let AddressSpace::Global | AddressSpace::Constant = space {
            flags |= MemoryAccess::ALIGNED;
            operands.push(Operand::LiteralBit32(bytes));
        }
        if is_shared && op.access().is_some_and(|access| access.volatile) {
            flags |= MemoryAccess::VOLATILE | MemoryAccess::NON_PRIVATE_POINTER;
            flags |= match op {
                Op::Load(_) => MemoryAccess::MAKE_POINTER_VISIBLE,
                _ => MemoryAccess::MAKE_POINTER_AVAILABLE,
            };
            let scope = if space == AddressSpace::Local { Scope::WorkGroup } else { Scope::Device };
            operands.push(Operand::IdScope(self.scope_id(scope)));
        } else if is_shared && self.memory.synchronizes {
            flags |= MemoryAccess::NON_PRIVATE_POINTER;
        }
        [vec![Operand::MemoryAccess(flags)], operands].concat()
    }

    pub fn access(&mut self, inst: Value) -> Option<Val> {
        let data = &self.function[inst];
        let ty = self.function.accessed_type(inst);
        let stored = if ty.is_vector() { ty } else { bits::of_size(width(ty)) };
        if let Op::Atomic(atomic) = data.op {
            return self.atomic(inst, atomic, ty, stored);
        }
        let place = self.place(inst, stored);
        let manner = self.manner(inst, width(ty));
        let stored_id = self.writer.exact_type(stored);
        let Some(&value) = data.args.get(1) else {
            let id = self.writer.result(Spv::Load, stored_id, [ids(&[place]), manner].concat());
            let bits = match held(stored) == stored {
                true => Val { id, ty: stored },
                false => self.op(Spv::UConvert, stored, &[id]),
            };
            return Some(self.bitcast(bits, ty));
        };
        let value = self.get(value);
        let mut id = self.bitcast(value, stored).id;
        if held(stored) != stored {
            id = self.writer.result(Spv::UConvert, stored_id, ids(&[id]));
        }
        self.writer.effect(Spv::Store, [ids(&[place, id]), manner].concat());
        None
    }

    /// An order other than relaxed is a fence on each side.
    fn atomic(&mut self, inst: Value, atomic: Atomic, ty: Type, mut stored: Type) -> Option<Val> {
        use BinaryOp::*;
        let op = match atomic.op {
            AtomicOp::Load => Spv::AtomicLoad,
            AtomicOp::Store => Spv::AtomicStore,
            AtomicOp::Exchange => Spv::AtomicExchange,
            AtomicOp::CompareExchange => Spv::AtomicCompareExchange,
            AtomicOp::Update(Add) => Spv::AtomicIAdd,
            AtomicOp::Update(Sub) => Spv::AtomicISub,
            AtomicOp::Update(And) => Spv::AtomicAnd,
            AtomicOp::Update(Or) => Spv::AtomicOr,
            AtomicOp::Update(Xor) => Spv::AtomicXor,
            AtomicOp::Update(Smin) => Spv::AtomicSMin,
            AtomicOp::Update(Smax) => Spv::AtomicSMax,
            AtomicOp::Update(Umin) => Spv::AtomicUMin,
            AtomicOp::Update(Umax) => Spv::AtomicUMax,
            AtomicOp::Update(_) => {
                let capability = Capability::AtomicFloat32AddEXT;
                self.writer.require_extension("SPV_EXT_shader_atomic_float_add", capability);
                stored = ty;
                Spv::AtomicFAddEXT
            }
        };
        if stored == Type::I64 {
            self.writer.require(Capability::Int64Atomics);
        }
        let scope = match self.space_of(inst) {
            AddressSpace::Local => Scope::WorkGroup,
            _ => atomic.scope.max(Scope::WorkGroup),
        };
        let relaxed = self.writer.word(MemorySemantics::RELAXED.bits());
        let mut operands = vec![self.place(inst, stored), self.scope_id(scope), relaxed];
        operands.extend((op == Spv::AtomicCompareExchange).then_some(relaxed));
        // SPIR-V has the new value before the expected one.
        for &arg in self.function[inst].args[1..].iter().rev() {
            let value = self.get(arg);
            operands.push(self.bitcast(value, stored).id);
        }
        if !matches!(atomic.ordering, Ordering::Relaxed | Ordering::Acquire) {
            self.fence(atomic.scope);
        }
        let old = (op != Spv::AtomicStore).then(|| self.op(op, stored, &operands));
        if old.is_none() {
            self.writer.effect(op, ids(&operands));
        }
        if !matches!(atomic.ordering, Ordering::Relaxed | Ordering::Release) {
            self.fence(atomic.scope);
        }
        old.map(|old| self.bitcast(old, ty))
    }

    fn semantics(&mut self, orders_global_memory: bool) -> Id {
        let mut semantics = MemorySemantics::ACQUIRE_RELEASE
            | MemorySemantics::MAKE_AVAILABLE
            | MemorySemantics::MAKE_VISIBLE
            | MemorySemantics::WORKGROUP_MEMORY;
        semantics.set(MemorySemantics::UNIFORM_MEMORY, orders_global_memory);
        self.writer.word(semantics.bits())
    }

    fn fence(&mut self, scope: Scope) {
        let operands = [self.scope_id(scope.max(Scope::WorkGroup)), self.semantics(true)];
        self.writer.effect(Spv::MemoryBarrier, ids(&operands));
    }

    /// Writes a barrier or a fence.
    pub fn synchronize(&mut self, inst: Value) {
        match self.function[inst].op {
            Op::Barrier(Scope::SubGroup) if self.profile.sub_group_size == 1 => {}
            Op::Barrier(scope) => {
                let scope = self.scope_id(scope);
                let semantics = self.semantics(self.memory.global_barriers.contains(inst));
                self.writer.effect(Spv::ControlBarrier, ids(&[scope, scope, semantics]));
            }
            Op::Fence(ordering, scope) if ordering != Ordering::Relaxed => self.fence(scope),
            _ => {}
        }
    }
}
