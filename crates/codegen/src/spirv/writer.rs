//! The sections of a module, and the types and constants that its kernels share.

use std::collections::{BTreeMap, BTreeSet};

use manylane_ir::{AddressSpace, Global, Module, Scalar, Type};
use spirv::{AddressingModel, BuiltIn, Capability, Decoration, MemoryModel, Op, StorageClass};

use super::{Result, unsupported};

/// The number of a SPIR-V result.
pub type Id = u32;

/// A run of instructions.
#[derive(Default)]
pub struct Section(pub Vec<u32>);

impl Section {
    pub fn push(&mut self, op: Op, operands: &[u32]) {
        self.0.push((operands.len() as u32 + 1) << 16 | op as u32);
        self.0.extend(operands);
    }
}

/// The most operands that an instruction can have.
pub const MAX_OPERANDS: usize = 0xfffe;

/// A literal string.
pub fn string(text: &str) -> Vec<u32> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize(bytes.len() / 4 * 4 + 4, 0);
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

pub struct Writer<'a> {
    pub module: &'a Module,
    /// The OpenCL.std instruction set.
    pub library: Id,
    /// The minor version.
    pub version: u32,
    pub entry_points: Section,
    pub execution_modes: Section,
    pub names: Section,
    pub functions: Section,
    /// `None` while the variable's initializer is being written.
    pub variables: BTreeMap<Global, Option<Id>>,
    next_id: Id,
    capabilities: BTreeSet<u32>,
    extensions: BTreeSet<&'static str>,
    decorations: Section,
    declarations: Section,
    declared: BTreeMap<(Op, Vec<u32>), Id>,
    inputs: BTreeMap<BuiltIn, Id>,
}

impl<'a> Writer<'a> {
    pub fn new(module: &'a Module) -> Writer<'a> {
        let always = [Capability::Addresses, Capability::Kernel, Capability::Linkage];
        Writer {
            module,
            library: 1,
            version: 0,
            entry_points: Section::default(),
            execution_modes: Section::default(),
            names: Section::default(),
            functions: Section::default(),
            variables: BTreeMap::new(),
            next_id: 2,
            capabilities: always.into_iter().map(|capability| capability as u32).collect(),
            extensions: BTreeSet::new(),
            decorations: Section::default(),
            declarations: Section::default(),
            declared: BTreeMap::new(),
            inputs: BTreeMap::new(),
        }
    }

    pub fn id(&mut self) -> Id {
        self.next_id += 1;
        self.next_id - 1
    }

    pub fn require(&mut self, capability: Capability) {
        self.capabilities.insert(capability as u32);
    }

    pub fn require_extension(&mut self, name: &'static str, capability: Capability) {
        self.extensions.insert(name);
        self.require(capability);
    }

    pub fn decorate(&mut self, target: Id, decoration: Decoration, operands: &[u32]) {
        self.decorations.push(Op::Decorate, &[&[target, decoration as u32], operands].concat());
    }

    /// The one type that `op` makes of these operands.
    pub fn declare_type(&mut self, op: Op, operands: &[u32]) -> Id {
        self.declare(op, &[], operands)
    }

    /// The one constant that `op` makes of these operands.
    pub fn declare_constant(&mut self, op: Op, ty: Id, operands: &[u32]) -> Id {
        self.declare(op, &[ty], operands)
    }

    fn declare(&mut self, op: Op, before_id: &[u32], after_id: &[u32]) -> Id {
        let key = (op, [before_id, after_id].concat());
        if let Some(&id) = self.declared.get(&key) {
            return id;
        }
        let id = self.id();
        self.declarations.push(op, &[before_id, &[id], after_id].concat());
        self.declared.insert(key, id);
        id
    }

    /// A new struct type without padding.
    pub fn packed_struct(&mut self, members: &[Id]) -> Id {
        let id = self.id();
        self.declarations.push(Op::TypeStruct, &[&[id], members].concat());
        self.decorate(id, Decoration::CPacked, &[]);
        id
    }

    /// A new variable outside any function.
    pub fn variable(&mut self, class: StorageClass, pointee: Id, initial: Option<Id>) -> Id {
        let ty = self.pointer_type(class, pointee);
        let id = self.id();
        let operands = [&[ty, id, class as u32], initial.as_slice()].concat();
        self.declarations.push(Op::Variable, &operands);
        id
    }

    /// The variable through which a kernel learns of its launch.
    pub fn input(&mut self, built_in: BuiltIn, ty: Id) -> Id {
        if let Some(&id) = self.inputs.get(&built_in) {
            return id;
        }
        let id = self.variable(StorageClass::Input, ty, None);
        self.decorate(id, Decoration::BuiltIn, &[built_in as u32]);
        self.decorate(id, Decoration::Constant, &[]);
        // Drivers that are built on LLVM know these variables by their names.
        let name = string(&format!("__spirv_BuiltIn{built_in:?}"));
        self.decorate(id, Decoration::LinkageAttributes, &[&name[..], &[IMPORT]].concat());
        self.inputs.insert(built_in, id);
        id
    }

    pub fn storage_class(&mut self, space: AddressSpace) -> StorageClass {
        match space {
            AddressSpace::Private => StorageClass::Function,
            AddressSpace::Global => StorageClass::CrossWorkgroup,
            AddressSpace::Constant => StorageClass::UniformConstant,
            AddressSpace::Local => StorageClass::Workgroup,
            AddressSpace::Generic => {
                self.require(Capability::GenericPointer);
                StorageClass::Generic
            }
        }
    }

    pub fn pointer_type(&mut self, class: StorageClass, pointee: Id) -> Id {
        self.declare_type(Op::TypePointer, &[class as u32, pointee])
    }

    pub fn array_type(&mut self, element: Type, length: u64) -> Result<Id> {
        let operands = [self.ty(element)?, self.constant(Type::I64, length.max(1))?];
        Ok(self.declare_type(Op::TypeArray, &operands))
    }

    pub fn ty(&mut self, ty: Type) -> Result<Id> {
        if ty.is_vector() {
            match ty.lanes {
                _ if ty.is_ptr() => return unsupported("vectors of pointers"),
                2..=4 => {}
                8 | 16 => self.require(Capability::Vector16),
                lanes => return unsupported(format!("vectors of {lanes} lanes")),
            }
            let element = self.ty(ty.element())?;
            return Ok(self.declare_type(Op::TypeVector, &[element, ty.lanes.into()]));
        }
        match ty.scalar {
            Scalar::Void => return Ok(self.declare_type(Op::TypeVoid, &[])),
            Scalar::Bool => return Ok(self.declare_type(Op::TypeBool, &[])),
            Scalar::Ptr(space) => {
                let class = self.storage_class(space);
                let byte = self.ty(Type::I8)?;
                return Ok(self.pointer_type(class, byte));
            }
            Scalar::I8 => self.require(Capability::Int8),
            Scalar::I16 => self.require(Capability::Int16),
            Scalar::I64 => self.require(Capability::Int64),
            Scalar::F16 => self.require(Capability::Float16),
            Scalar::F64 => self.require(Capability::Float64),
            Scalar::I32 | Scalar::F32 => {}
        }
        Ok(match ty.is_float() {
            true => self.declare_type(Op::TypeFloat, &[ty.bits()]),
            false => self.declare_type(Op::TypeInt, &[ty.bits(), 0]),
        })
    }

    /// These bits in every lane.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Result<Id> {
        let id = self.ty(ty)?;
        let bits = ty.wrap(bits);
        Ok(match ty.scalar {
            _ if ty.is_vector() => self.constant_lanes(ty, &vec![bits; ty.lanes.into()])?,
            Scalar::Bool if bits == 0 => self.declare_constant(Op::ConstantFalse, id, &[]),
            Scalar::Bool => self.declare_constant(Op::ConstantTrue, id, &[]),
            Scalar::Ptr(_) if bits == 0 => self.declare_constant(Op::ConstantNull, id, &[]),
            Scalar::Ptr(_) => {
                let address = self.constant(Type::I64, bits)?;
                self.declare_constant(Op::SpecConstantOp, id, &[Op::ConvertUToPtr as u32, address])
            }
            _ => self.declare_constant(Op::Constant, id, &literal(ty, bits)),
        })
    }

    pub fn constant_lanes(&mut self, ty: Type, lanes: &[u64]) -> Result<Id> {
        let lanes = lanes.iter().map(|&bits| self.constant(ty.element(), bits));
        let lanes = lanes.collect::<Result<Vec<_>>>()?;
        let ty = self.ty(ty)?;
        Ok(self.declare_constant(Op::ConstantComposite, ty, &lanes))
    }

    pub fn finish(self) -> Vec<u8> {
        let version = 1 << 16 | self.version << 8;
        let mut head = Section(vec![spirv::MAGIC_NUMBER, version, 0, self.next_id, 0]);
        self.capabilities.iter().for_each(|&capability| head.push(Op::Capability, &[capability]));
        self.extensions.iter().for_each(|name| head.push(Op::Extension, &string(name)));
        head.push(Op::ExtInstImport, &[&[self.library], &string("OpenCL.std")[..]].concat());
        head.push(
            Op::MemoryModel,
            &[AddressingModel::Physical64 as u32, MemoryModel::OpenCL as u32],
        );
        let sections = [
            head,
            self.entry_points,
            self.execution_modes,
            self.names,
            self.decorations,
            self.declarations,
            self.functions,
        ];
        sections.into_iter().flat_map(|section| section.0).flat_map(u32::to_le_bytes).collect()
    }
}

const IMPORT: u32 = spirv::LinkageType::Import as u32;

/// A literal number of a scalar type.
pub fn literal(ty: Type, bits: u64) -> Vec<u32> {
    [bits as u32, (bits >> 32) as u32][..ty.bits().div_ceil(32) as usize].to_vec()
}
