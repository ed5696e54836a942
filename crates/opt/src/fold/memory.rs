//! Rules for addresses and memory accesses.

use manylane_analysis::constant_offset;
use manylane_ir::{Access, AddressSpace, BinaryOp, CastOp, Op, Type, Value};

use super::{Folder, constant_from_bytes};

impl Folder<'_> {
    pub(super) fn fold_memory(&mut self, op: &Op, ty: Type, args: &[Value]) -> Option<Value> {
        if op.access().is_some_and(|access| access.volatile) {
            return None;
        }
        let last = args.last().and_then(|&arg| self.as_constant(arg));
        match *op {
            Op::PtrAdd => self.fold_ptr_add(ty, args[0], args[1]),
            Op::Load(_) => self.load_constant(ty, args[0]),
            Op::MaskedLoad(access) if last == Some(1) => {
                Some(self.emit(Op::Load(access), ty, &args[..1]))
            }
            Op::MaskedStore(access) if last == Some(1) => {
                Some(self.emit(Op::Store(access), ty, &args[..2]))
            }
            Op::MaskedLoad(_)
            | Op::MaskedStore(_)
            | Op::Gather(_)
            | Op::Scatter(_)
            | Op::Copy(_)
            | Op::Fill(_)
                if last == Some(0) =>
            {
                Some(self.function.undef(ty))
            }
            Op::Copy(_) if args[0] == args[1] => Some(self.function.undef(ty)),
            _ => None,
        }
    }

    /// Loads the part of a wider access that lies `offset` bytes into it.
    pub(crate) fn load_at(&mut self, start: Value, whole: Access, offset: u32, ty: Type) -> Value {
        let pointer = self.ptr_add_imm(start, offset.into());
        self.emit(Op::Load(whole.at_offset(offset)), ty, &[pointer])
    }

    pub(crate) fn store_at(&mut self, start: Value, whole: Access, offset: u32, value: Value) {
        let pointer = self.ptr_add_imm(start, offset.into());
        self.emit(Op::Store(whole.at_offset(offset)), Type::VOID, &[pointer, value]);
    }

    fn fold_ptr_add(&mut self, ty: Type, pointer: Value, offset: Value) -> Option<Value> {
        if self.as_constant(offset) == Some(0) {
            return Some(if self.ty(pointer) == ty {
                pointer
            } else {
                self.splat(pointer, ty.lanes)
            });
        }
        // A vector of addresses is in the form that its gather needs.
        if ty.is_vector() {
            return None;
        }
        let (base, first) = constant_offset(self.function, pointer);
        if let Some(second) = self.function.as_signed(offset) {
            let total = first.wrapping_add(second);
            let is_canonical =
                base == pointer && (self.ty(offset) == Type::I32 || i32::try_from(total).is_err());
            return (!is_canonical).then(|| self.ptr_add_imm(base, total));
        }
        let (index, second) = match self.as_binary_imm(offset, BinaryOp::Add) {
            Some((index, raw)) if self.ty(index) == self.context.size_type() => {
                (index, self.ty(index).signed(raw))
            }
            _ if base != pointer => (offset, 0),
            _ => return None,
        };
        let moved = self.ptr_add(base, index);
        Some(self.ptr_add_imm(moved, first.wrapping_add(second)))
    }

    fn load_constant(&mut self, ty: Type, pointer: Value) -> Option<Value> {
        let (base, offset) = constant_offset(self.function, pointer);
        let Op::GlobalAddress(global) = self.function[base].op else { return None };
        let data = self.context.global(global)?;
        let start = u64::try_from(offset).ok()?;
        let end = start + u64::from(self.context.bytes(ty));
        if data.space != AddressSpace::Constant || data.imported || end > data.size {
            return None;
        }
        let pointer_bytes = u64::from(self.context.address_bits / 8);
        let mut relocations = data.relocations.iter();
        let Some(relocation) =
            relocations.find(|r| r.offset < end && start < r.offset + pointer_bytes)
        else {
            let bytes = data.initial.get(start as usize..).unwrap_or_default();
            return Some(constant_from_bytes(self.function, ty, self.context.address_bits, bytes));
        };
        let space = self.context.global(relocation.target)?.space;
        let is_castable = ty.space() == Some(space)
            || ty.space() == Some(AddressSpace::Generic) && space != AddressSpace::Constant;
        if relocation.offset != start || ty.is_vector() || !is_castable {
            return None;
        }
        let target = self.emit(Op::GlobalAddress(relocation.target), Type::ptr(space), &[]);
        let moved = self.ptr_add_imm(target, relocation.addend);
        Some(self.cast(CastOp::Space, moved, ty))
    }
}
