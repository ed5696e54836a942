//! Types, and their layout in memory.

use std::rc::Rc;

use manylane_ir::{self as ir, AddressSpace, ImageAccess, ImageKind};
use spirv::{Dim, Op, StorageClass};

use crate::binary::{Id, unknown_form};
use crate::declarations::Translator;
use crate::{Result, ensure, error};

/// The size of the largest type.
const MAX_SIZE: u64 = u32::MAX as u64;

pub struct Type {
    pub kind: TypeKind,
    /// The IR's type for a value of this type. An aggregate is held by a private pointer to it.
    pub ir: ir::Type,
    pub size: u32,
    pub align: u32,
}

/// A member, element or lane of a composite.
pub struct Constituent {
    pub ty: Rc<Type>,
    pub offset: u32,
}

pub enum TypeKind {
    /// Void, functions and opaque structs, which have no values.
    Nothing,
    /// A boolean, integer or float.
    Scalar,
    Vector {
        element: Id,
    },
    Array {
        element: Id,
        length: u32,
    },
    /// The type and offset of each member.
    Struct(Vec<(Id, u32)>),
    /// The pointee is unknown while the pointer has only been declared forward.
    Pointer {
        pointee: Option<Id>,
    },
    Image(ImageKind, ImageAccess),
    Sampler,
    SampledImage,
    Event,
}

impl Type {
    pub fn is_aggregate(&self) -> bool {
        matches!(self.kind, TypeKind::Array { .. } | TypeKind::Struct(_))
    }

    /// The IR's type for a scalar, vector or pointer as it lies in memory. A boolean takes a byte.
    pub fn stored(&self) -> ir::Type {
        if self.ir.is_bool() { self.ir.with_element(ir::Type::I8) } else { self.ir }
    }
}

fn address_space(class: u32) -> Result<AddressSpace> {
    Ok(match StorageClass::from_u32(class).ok_or_else(unknown_form)? {
        // A built-in variable is read through a private copy.
        StorageClass::Function | StorageClass::Input => AddressSpace::Private,
        StorageClass::CrossWorkgroup => AddressSpace::Global,
        StorageClass::UniformConstant => AddressSpace::Constant,
        StorageClass::Workgroup => AddressSpace::Local,
        StorageClass::Generic => AddressSpace::Generic,
        other => return Err(error!("the storage class {other:?} is not supported")),
    })
}

fn image(operands: &[u32]) -> Result<TypeKind> {
    let &[_, dimensions, depth, arrayed, multisampled, _, _, access] = operands else {
        return Err(unknown_form());
    };
    ensure!(multisampled == 0, "multi-sample images are not supported");
    let kind = match (Dim::from_u32(dimensions), arrayed) {
        (Some(Dim::Dim2D), 0) if depth == 1 => ImageKind::Image2dDepth,
        (Some(Dim::Dim2D), 1) if depth == 1 => ImageKind::Image2dArrayDepth,
        _ if depth == 1 => return Err(error!("a depth image has two dimensions")),
        (Some(Dim::Dim1D), 0) => ImageKind::Image1d,
        (Some(Dim::Dim1D), 1) => ImageKind::Image1dArray,
        (Some(Dim::Dim2D), 0) => ImageKind::Image2d,
        (Some(Dim::Dim2D), 1) => ImageKind::Image2dArray,
        (Some(Dim::Dim3D), 0) => ImageKind::Image3d,
        (Some(Dim::DimBuffer), 0) => ImageKind::Image1dBuffer,
        _ => return Err(error!("OpenCL has no image of this shape")),
    };
    let accesses = [ImageAccess::ReadOnly, ImageAccess::WriteOnly, ImageAccess::ReadWrite];
    Ok(TypeKind::Image(kind, *accesses.get(access as usize).ok_or_else(unknown_form)?))
}

fn aggregate(kind: TypeKind, size: u64, align: u32) -> Result<Type> {
    ensure!(size <= MAX_SIZE, "the type takes 4 GiB or more");
    Ok(Type { kind, ir: ir::Type::ptr(AddressSpace::Private), size: size as u32, align })
}

impl Translator<'_> {
    pub fn ty(&self, id: Id) -> Result<Rc<Type>> {
        self.types.get(&id).cloned().ok_or_else(|| error!("%{id} is not a type"))
    }

    /// A type that memory can hold.
    pub fn sized(&self, id: Id) -> Result<Rc<Type>> {
        let ty = self.ty(id)?;
        ensure!(ty.ir != ir::Type::VOID, "the type %{id} has no size");
        Ok(ty)
    }

    pub fn pointee_id(&self, pointer: &Type) -> Result<Id> {
        match pointer.kind {
            TypeKind::Pointer { pointee: Some(pointee) } => Ok(pointee),
            _ => Err(error!("expected a pointer")),
        }
    }

    pub fn pointee(&self, pointer: &Type) -> Result<Rc<Type>> {
        self.sized(self.pointee_id(pointer)?)
    }

    pub fn constituent(&self, whole: &Type, index: u32) -> Result<Constituent> {
        let element = match whole.kind {
            TypeKind::Struct(ref members)
                if let Some(&(member, offset)) = members.get(index as usize) =>
            {
                return Ok(Constituent { ty: self.ty(member)?, offset });
            }
            TypeKind::Array { element, length } if index < length => self.ty(element)?,
            TypeKind::Vector { element } if index < whole.ir.lanes.into() => self.ty(element)?,
            _ => return Err(error!("there is no part {index}")),
        };
        let offset = index * element.size;
        Ok(Constituent { ty: element, offset })
    }

    /// The constituent that a list of indices leads to.
    pub fn nested_constituent(&self, whole: &Rc<Type>, indices: &[u32]) -> Result<Constituent> {
        indices.iter().try_fold(Constituent { ty: whole.clone(), offset: 0 }, |outer, &index| {
            let inner = self.constituent(&outer.ty, index)?;
            Ok(Constituent { offset: outer.offset + inner.offset, ..inner })
        })
    }

    /// Records an instruction if it declares a type, and says whether it did.
    pub fn declare_type(&mut self, op: Op, operands: &[u32]) -> Result<bool> {
        let Some((&id, operands)) = operands.split_first() else { return Ok(false) };
        let word = self.module.address_bits / 8;
        let simple = |kind, ir, size| Type { kind, ir, size, align: size };
        let pointer = |class, pointee| {
            address_space(class)
                .map(|space| simple(TypeKind::Pointer { pointee }, ir::Type::ptr(space), word))
        };
        let ty = match (op, operands) {
            (Op::TypeVoid | Op::TypeFunction | Op::TypeOpaque, _) => {
                simple(TypeKind::Nothing, ir::Type::VOID, 1)
            }
            (Op::TypeBool, []) => simple(TypeKind::Scalar, ir::Type::BOOL, 1),
            (Op::TypeInt, &[bits @ (8 | 16 | 32 | 64), _]) => {
                simple(TypeKind::Scalar, ir::Type::int(bits), bits / 8)
            }
            (Op::TypeFloat, [16]) => simple(TypeKind::Scalar, ir::Type::F16, 2),
            (Op::TypeFloat, [32]) => simple(TypeKind::Scalar, ir::Type::F32, 4),
            (Op::TypeFloat, [64]) => simple(TypeKind::Scalar, ir::Type::F64, 8),
            (Op::TypeVector, &[element, lanes @ (2 | 3 | 4 | 8 | 16)]) => {
                let lane = self.ty(element)?;
                ensure!(matches!(lane.kind, TypeKind::Scalar), "a vector's lanes must be scalars");
                let size = lane.size * lanes.next_power_of_two();
                simple(TypeKind::Vector { element }, lane.ir.with_lanes(lanes as u16), size)
            }
            (Op::TypeArray, &[element, length]) => {
                let item = self.sized(element)?;
                let length = self.integer(length)?.min(MAX_SIZE + 1);
                let kind = TypeKind::Array { element, length: length as u32 };
                aggregate(kind, length * u64::from(item.size), item.align)?
            }
            (Op::TypeStruct, members) => self.lay_out(members, self.annotations.of(id).packed)?,
            (Op::TypeForwardPointer, &[class]) => pointer(class, None)?,
            (Op::TypePointer, &[class, pointee]) => pointer(class, Some(pointee))?,
            (Op::TypeImage, _) => {
                simple(image(operands)?, ir::Type::ptr(AddressSpace::Constant), word)
            }
            (Op::TypeSampler, []) => simple(TypeKind::Sampler, ir::Type::I32, word),
            (Op::TypeSampledImage, _) => simple(TypeKind::SampledImage, ir::Type::VOID, 1),
            (Op::TypeEvent, []) => simple(TypeKind::Event, ir::Type::I32, word),
            (Op::TypeInt | Op::TypeFloat | Op::TypeVector, _) => {
                return Err(error!("OpenCL has no type of this width"));
            }
            _ => return Ok(false),
        };
        let ir = ty.ir;
        let completes = |old: Rc<Type>| {
            matches!(old.kind, TypeKind::Pointer { pointee: None })
                && op == Op::TypePointer
                && old.ir == ir
        };
        ensure!(self.types.insert(id, ty.into()).is_none_or(completes), "%{id} is defined twice");
        Ok(true)
    }

    fn lay_out(&self, members: &[Id], packed: bool) -> Result<Type> {
        let mut size = 0_u64;
        let mut align = 1;
        let mut placed = Vec::new();
        for &id in members {
            let member = self.sized(id)?;
            if !packed {
                size = size.next_multiple_of(member.align.into());
                align = align.max(member.align);
            }
            placed.push((id, size as u32));
            size += u64::from(member.size);
        }
        aggregate(TypeKind::Struct(placed), size.next_multiple_of(align.into()), align)
    }
}
