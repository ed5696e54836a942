//! Variables, loads, stores and addresses.

use manylane_ir::{self as ir, Access, BinaryOp, CastOp, Value};
use spirv::{MemoryAccess, Op};

use super::{Body, Expression, Operand, Translated};
use crate::binary::{Id, unknown_form};
use crate::types::{Type, TypeKind};
use crate::{Result, ensure, error};

/// Reads one set of memory operands, and gives the operands after it.
fn access(operands: &[u32], default_align: u32) -> Result<(Access, &[u32])> {
    let mut rest = operands;
    let flags = MemoryAccess::from_bits_retain(rest.split_off_first().copied().unwrap_or(0));
    let mut access = Access::aligned(default_align);
    access.volatile = flags.contains(MemoryAccess::VOLATILE);
    if flags.contains(MemoryAccess::ALIGNED) {
        access.align = *rest.split_off_first().ok_or_else(unknown_form)?;
        ensure!(access.align.is_power_of_two(), "an alignment cannot be {}", access.align);
        access.align = access.align.min(ir::abi::BLOCK_ALIGN);
    }
    let alias_lists = MemoryAccess::ALIAS_SCOPE_INTEL_MASK | MemoryAccess::NO_ALIAS_INTEL_MASK;
    let skipped = (flags & alias_lists).bits().count_ones() as usize;
    Ok((access, rest.get(skipped..).ok_or_else(unknown_form)?))
}

impl Body<'_, '_> {
    fn slot(&mut self, size: u32, align: u32) -> Value {
        self.build().add_slot(size, align)
    }

    /// New private memory for a value.
    pub(super) fn temporary(&mut self, ty: &Type) -> Value {
        self.slot(ty.size, ty.align)
    }

    pub(super) fn zeroed(&mut self, ty: &Type) -> Value {
        let address = self.temporary(ty);
        let bytes = self.byte_count(ty);
        let zero = self.build().int(ir::Type::I8, 0);
        self.build().effect(ir::Op::Fill(Access::aligned(ty.align)), &[address, zero, bytes]);
        address
    }

    fn byte_count(&mut self, ty: &Type) -> Value {
        self.function.constant(self.size_type(), ty.size.into())
    }

    fn copy(&mut self, to: Value, from: Value, ty: &Type, access: Access) {
        let access = Access { align: access.align.min(ty.align), ..access };
        let bytes = self.byte_count(ty);
        self.build().effect(ir::Op::Copy(access), &[to, from, bytes]);
    }

    /// A copy of what a parameter that is passed by value points to.
    pub(super) fn copy_of(&mut self, from: Value, ty: &Type, param: Id) -> Result<Value> {
        let copy = self.slot(ty.size, self.translator.alignment(param, ty)?);
        self.copy(copy, from, ty, Access::aligned(ty.align));
        self.reinterpret(copy, self.function.ty(from))
    }

    /// The operand, moved if it is an aggregate in constant memory.
    pub(super) fn in_private_memory(&mut self, operand: &Operand) -> Value {
        match self.function.ty(operand.value) == operand.ty.ir {
            true => operand.value,
            false => self.load(operand.value, &operand.ty, Access::aligned(operand.ty.align)),
        }
    }

    pub(super) fn load(&mut self, address: Value, ty: &Type, access: Access) -> Value {
        if ty.is_aggregate() {
            let copy = self.temporary(ty);
            self.copy(copy, address, ty, access);
            return copy;
        }
        let value = self.build().emit(ir::Op::Load(access), ty.stored(), &[address]);
        if ty.ir.is_bool() { self.is_nonzero(value) } else { value }
    }

    pub(super) fn store(&mut self, address: Value, operand: &Operand, access: Access) {
        let Operand { mut value, ref ty } = *operand;
        if ty.is_aggregate() {
            return self.copy(address, value, ty, access);
        } else if ty.ir.is_bool() {
            value = self.build().cast(CastOp::Zext, value, ty.stored());
        }
        self.build().effect(ir::Op::Store(access), &[address, value]);
    }

    /// Translates an instruction if it writes memory, and says whether it did.
    pub(super) fn memory_statement(&mut self, op: Op, operands: &[u32]) -> Result<bool> {
        let (to, from, bytes, flags) = match (op, operands) {
            (Op::Store, &[pointer, value, ref flags @ ..]) => {
                let pointer = self.value(pointer)?;
                let value = self.operand(value)?;
                self.store(pointer, &value, access(flags, value.ty.align)?.0);
                return Ok(true);
            }
            (Op::CopyMemory, &[to, from, ref flags @ ..]) => {
                let pointer = self.operand(to)?;
                (to, from, self.byte_count(&*self.translator.pointee(&pointer.ty)?), flags)
            }
            (Op::CopyMemorySized, &[to, from, bytes, ref flags @ ..]) => {
                (to, from, self.integer(bytes, self.size_type(), false)?, flags)
            }
            _ => return Ok(false),
        };
        let (target, rest) = access(flags, 1)?;
        let source = if rest.is_empty() { target } else { access(rest, 1)?.0 };
        let both = Access {
            align: target.align.min(source.align),
            volatile: target.volatile || source.volatile,
            ..target
        };
        let args = [self.value(to)?, self.value(from)?, bytes];
        self.build().effect(ir::Op::Copy(both), &args);
        Ok(true)
    }

    pub(super) fn memory(&mut self, expression: &Expression) -> Translated {
        let Expression { op, ref ty, id, operands } = *expression;
        Ok(Some(match (op, operands) {
            (Op::Variable, &[_, ref initializer @ ..]) => {
                let pointee = self.translator.pointee(ty)?;
                let address = self.slot(pointee.size, self.translator.alignment(id, &pointee)?);
                if let &[initializer] = initializer {
                    let initial = self.operand(initializer)?;
                    self.store(address, &initial, Access::aligned(initial.ty.align));
                }
                address
            }
            (Op::Load, &[pointer, ref flags @ ..]) => {
                let pointer = self.value(pointer)?;
                self.load(pointer, ty, access(flags, ty.align)?.0)
            }
            (Op::AccessChain | Op::InBoundsAccessChain, &[base, ref indices @ ..]) => {
                self.access_chain(base, None, indices)?
            }
            (
                Op::PtrAccessChain | Op::InBoundsPtrAccessChain,
                &[base, element, ref indices @ ..],
            ) => self.access_chain(base, Some(element), indices)?,
            (Op::PtrDiff, &[x, y]) => {
                let pointer = self.operand(x)?;
                let stride = self.translator.pointee(&pointer.ty)?.size;
                let x = self.address(x)?;
                let y = self.address(y)?;
                let bytes = self.build().binary(BinaryOp::Sub, x, y);
                let count = self.build().binary_imm(BinaryOp::Sdiv, bytes, stride.into());
                self.resize(count, ty.ir, true)?
            }
            (Op::SizeOf, &[pointer]) if ty.ir.is_int() => {
                let pointer = self.operand(pointer)?;
                self.function.constant(ty.ir, self.translator.pointee(&pointer.ty)?.size.into())
            }
            (Op::ConvertPtrToU, &[pointer]) => {
                let address = self.address(pointer)?;
                self.resize(address, ty.ir, false)?
            }
            (Op::ConvertUToPtr, &[address]) => {
                let address = self.integer(address, self.size_type(), false)?;
                self.reinterpret(address, ty.ir)?
            }
            (Op::Bitcast | Op::PtrCastToGeneric | Op::GenericCastToPtr, &[x]) => {
                let x = self.value(x)?;
                self.reinterpret(x, ty.ir)?
            }
            (Op::GenericCastToPtrExplicit, &[pointer, _]) if let Some(space) = ty.ir.space() => {
                self.call_with_ids(&format!("to_{space}"), &[pointer], true)?
            }
            (Op::GenericPtrMemSemantics, &[pointer]) => {
                // Clang expects the bits of `get_fence`, moved to where the memory semantics are.
                let flags = self.call_with_ids("get_fence", &[pointer], true)?;
                self.build().binary_imm(BinaryOp::Shl, flags, 8)
            }
            _ => return Ok(None),
        }))
    }

    fn address(&mut self, pointer: Id) -> Result<Value> {
        let pointer = self.value(pointer)?;
        let size = self.size_type();
        Ok(self.build().cast(CastOp::PtrToInt, pointer, size))
    }

    fn access_chain(&mut self, base: Id, element: Option<Id>, indices: &[Id]) -> Result<Value> {
        let Operand { value: mut address, ty } = self.operand(base)?;
        let mut ty = self.translator.pointee(&ty)?;
        if let Some(element) = element {
            address = self.step(address, element, ty.size)?;
        }
        for &index in indices {
            match ty.kind {
                TypeKind::Array { element, .. } | TypeKind::Vector { element } => {
                    ty = self.translator.ty(element)?;
                    address = self.step(address, index, ty.size)?;
                }
                _ => {
                    let member = self
                        .translator
                        .integer(index)?
                        .try_into()
                        .map_err(|_| error!("there is no such member"))?;
                    let member = self.translator.constituent(&ty, member)?;
                    address = self.build().ptr_add_imm(address, member.offset.into());
                    ty = member.ty;
                }
            }
        }
        Ok(address)
    }

    /// Moves an address by a signed number of elements.
    fn step(&mut self, address: Value, index: Id, stride: u32) -> Result<Value> {
        let index = self.integer(index, self.size_type(), true)?;
        if let Some(index) = self.function.as_signed(index) {
            return Ok(self.build().ptr_add_imm(address, index.wrapping_mul(stride.into())));
        }
        let offset = self.build().binary_imm(BinaryOp::Mul, index, stride.into());
        Ok(self.build().ptr_add(address, offset))
    }
}
