//! A SPIR-V module of one function, with its types and constants.

use std::collections::BTreeSet;

use manylane_ir::{Scalar, Type};
use rspirv::binary::Assemble;
use rspirv::dr::{self, Instruction, Operand};
use rustc_hash::FxHashMap;
use spirv::{Capability, Decoration, ExecutionMode, Op, StorageClass};

/// The number of a SPIR-V result.
pub type Id = u32;

/// A basic block. Its end is kept apart, so that instructions can be added after it has been left.
struct Block {
    label: Id,
    body: Vec<Instruction>,
    end: Vec<Instruction>,
}

pub struct Writer {
    builder: dr::Builder,
    pub library: Id,
    entry_point: Id,
    capabilities: BTreeSet<Capability>,
    extensions: BTreeSet<&'static str>,
    /// The types and constants, by their words without a result.
    declared: FxHashMap<Vec<u32>, Id>,
    interface: Vec<Id>,
    /// The first holds the function's variables.
    blocks: Vec<Block>,
}

pub fn ids(ids: &[Id]) -> Vec<Operand> {
    ids.iter().copied().map(Operand::IdRef).collect()
}

impl Writer {
    pub fn new() -> Writer {
        let mut builder = dr::Builder::new();
        builder.set_version(1, 5);
        builder.memory_model(
            spirv::AddressingModel::PhysicalStorageBuffer64,
            spirv::MemoryModel::Vulkan,
        );
        let always = [
            Capability::Shader,
            Capability::VulkanMemoryModel,
            Capability::PhysicalStorageBufferAddresses,
        ];
        let mut writer = Writer {
            library: builder.ext_inst_import("GLSL.std.450"),
            entry_point: builder.id(),
            builder,
            capabilities: always.into(),
            extensions: BTreeSet::new(),
            declared: FxHashMap::default(),
            interface: Vec::new(),
            blocks: Vec::new(),
        };
        let [variables, start] = [writer.id(), writer.id()];
        writer.begin_block(variables);
        writer.end_block(Op::Branch, ids(&[start]));
        writer.begin_block(start);
        writer
    }

    pub fn id(&mut self) -> Id {
        self.builder.id()
    }

    pub fn require(&mut self, capability: Capability) {
        self.capabilities.insert(capability);
    }

    pub fn requires(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    pub fn require_extension(&mut self, name: &'static str, capability: Capability) {
        self.extensions.insert(name);
        self.require(capability);
    }

    pub fn execution_mode(&mut self, mode: ExecutionMode, literals: &[u32]) {
        self.builder.execution_mode(self.entry_point, mode, literals);
    }

    pub fn decorate(&mut self, target: Id, decoration: Decoration, operand: Option<Operand>) {
        self.builder.decorate(target, decoration, operand);
    }

    /// A new type, constant or variable.
    pub fn define(&mut self, op: Op, ty: Option<Id>, operands: Vec<Operand>) -> Id {
        let id = self.id();
        let definition = Instruction::new(op, ty, Some(id), operands);
        self.builder.insert_types_global_values(dr::InsertPoint::End, definition);
        id
    }

    /// The one type or constant that `op` makes of these operands.
    pub fn declare(&mut self, op: Op, ty: Option<Id>, operands: Vec<Operand>) -> Id {
        let unnamed = Instruction::new(op, ty, None, operands);
        let key = unnamed.assemble();
        if let Some(&id) = self.declared.get(&key) {
            return id;
        }
        let id = self.define(op, ty, unnamed.operands);
        self.declared.insert(key, id);
        id
    }

    /// The type that is exactly as wide as `ty`. A pointer is an integer.
    pub fn exact_type(&mut self, ty: Type) -> Id {
        let number = Operand::LiteralBit32;
        if ty.is_vector() {
            let element = Operand::IdRef(self.exact_type(ty.element()));
            return self.declare(Op::TypeVector, None, vec![element, number(ty.lanes.into())]);
        }
        self.capabilities.extend(match ty.scalar {
            Scalar::Void => return self.declare(Op::TypeVoid, None, Vec::new()),
            Scalar::Bool => return self.declare(Op::TypeBool, None, Vec::new()),
            Scalar::I8 => Some(Capability::Int8),
            Scalar::I16 => Some(Capability::Int16),
            Scalar::I64 | Scalar::Ptr(_) => Some(Capability::Int64),
            Scalar::F16 => Some(Capability::Float16),
            Scalar::F64 => Some(Capability::Float64),
            Scalar::I32 | Scalar::F32 => None,
        });
        let bits = number(ty.lane_bits(64));
        match ty.is_float() {
            true => self.declare(Op::TypeFloat, None, vec![bits]),
            false => self.declare(Op::TypeInt, None, vec![bits, number(0)]),
        }
    }

    pub fn pointer_type(&mut self, class: StorageClass, pointee: Id) -> Id {
        self.declare(
            Op::TypePointer,
            None,
            vec![Operand::StorageClass(class), Operand::IdRef(pointee)],
        )
    }

    /// A new array type whose elements lie so many bytes apart.
    pub fn laid_out_array(&mut self, element: Id, length: Id, stride: u32) -> Id {
        let array = self.define(Op::TypeArray, None, ids(&[element, length]));
        self.decorate(array, Decoration::ArrayStride, Some(Operand::LiteralBit32(stride)));
        array
    }

    /// A new block type, whose one member has this further decoration.
    pub fn block_type(&mut self, member: Id, decoration: Option<Decoration>) -> Id {
        let block = self.define(Op::TypeStruct, None, ids(&[member]));
        self.decorate(block, Decoration::Block, None);
        self.builder.member_decorate(block, 0, Decoration::Offset, [Operand::LiteralBit32(0)]);
        if let Some(decoration) = decoration {
            self.builder.member_decorate(block, 0, decoration, []);
        }
        block
    }

    /// A scalar constant of a type of 32 or 64 bits, or a boolean.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Id {
        let id = Some(self.exact_type(ty));
        let literal = match ty.lane_bits(64) {
            1 if bits == 0 => return self.declare(Op::ConstantFalse, id, Vec::new()),
            1 => return self.declare(Op::ConstantTrue, id, Vec::new()),
            32 => Operand::LiteralBit32(bits as u32),
            _ => Operand::LiteralBit64(bits),
        };
        self.declare(Op::Constant, id, vec![literal])
    }

    pub fn word(&mut self, value: u32) -> Id {
        self.constant(Type::I32, value.into())
    }

    /// A word that is given its value when a pipeline is made.
    pub fn specialized_word(&mut self, number: u32, default: u32) -> Id {
        let ty = Some(self.exact_type(Type::I32));
        let id = self.define(Op::SpecConstant, ty, vec![Operand::LiteralBit32(default)]);
        self.decorate(id, Decoration::SpecId, Some(Operand::LiteralBit32(number)));
        id
    }

    /// An operation on words that are known by then.
    pub fn specialized_op(&mut self, op: Op, operands: [Id; 2]) -> Id {
        let ty = Some(self.exact_type(Type::I32));
        let operands = [vec![Operand::LiteralSpecConstantOpInteger(op)], ids(&operands)].concat();
        self.declare(Op::SpecConstantOp, ty, operands)
    }

    pub fn variable(&mut self, class: StorageClass, pointee: Id) -> Id {
        let ty = Some(self.pointer_type(class, pointee));
        let operands = vec![Operand::StorageClass(class)];
        if class == StorageClass::Function {
            let id = self.id();
            self.blocks[0].body.push(Instruction::new(Op::Variable, ty, Some(id), operands));
            return id;
        }
        let id = self.define(Op::Variable, ty, operands);
        self.interface.push(id);
        id
    }

    /// Starts a block, which instructions then go to.
    pub fn begin_block(&mut self, label: Id) {
        self.blocks.push(Block { label, body: Vec::new(), end: Vec::new() });
    }

    /// The number of the block that instructions go to.
    pub fn block(&self) -> usize {
        self.blocks.len() - 1
    }

    pub fn has_ended(&self) -> bool {
        !self.blocks[self.block()].end.is_empty()
    }

    /// Adds a merge instruction or a terminator.
    pub fn end_block(&mut self, op: Op, operands: Vec<Operand>) {
        let block = self.block();
        self.blocks[block].end.push(Instruction::new(op, None, None, operands));
    }

    /// Appends an instruction that yields nothing to a block.
    pub fn effect_in(&mut self, block: usize, op: Op, operands: Vec<Operand>) {
        self.blocks[block].body.push(Instruction::new(op, None, None, operands));
    }

    pub fn effect(&mut self, op: Op, operands: Vec<Operand>) {
        self.effect_in(self.block(), op, operands);
    }

    pub fn result(&mut self, op: Op, ty: Id, operands: Vec<Operand>) -> Id {
        let (id, block) = (self.id(), self.block());
        self.blocks[block].body.push(Instruction::new(op, Some(ty), Some(id), operands));
        id
    }

    pub fn finish(mut self) -> Vec<u32> {
        let void = self.exact_type(Type::VOID);
        let signature = self.declare(Op::TypeFunction, None, ids(&[void]));
        let Writer { mut builder, entry_point, .. } = self;
        self.capabilities.into_iter().for_each(|capability| builder.capability(capability));
        self.extensions.into_iter().for_each(|name| builder.extension(name));
        builder.entry_point(spirv::ExecutionModel::GLCompute, entry_point, "main", self.interface);

        let control = Operand::FunctionControl(spirv::FunctionControl::NONE);
        let operands = vec![control, Operand::IdRef(signature)];
        let block = |Block { label, body, end }| dr::Block {
            label: Some(Instruction::new(Op::Label, None, Some(label), Vec::new())),
            instructions: body.into_iter().chain(end).collect(),
        };
        let mut module = builder.module();
        module.functions.push(dr::Function {
            def: Some(Instruction::new(Op::Function, Some(void), Some(entry_point), operands)),
            end: Some(Instruction::new(Op::FunctionEnd, None, None, Vec::new())),
            parameters: Vec::new(),
            blocks: self.blocks.into_iter().map(block).collect(),
        });
        module.assemble()
    }
}
