//! Memory access without a mask.

use manylane_ir::{Access, BinaryOp, Type, Value};

use super::function::Lowering;
use super::repr::Repr;
use crate::llvm::Attribute;
use crate::registers::{Parts, Reg};

impl<'a> Lowering<'a, '_> {
    /// The address of each part of a vector that lies at `pointer`, and how it is accessed.
    pub fn places(
        &self,
        pointer: Reg<'a>,
        types: impl Iterator<Item = Type>,
        access: Access,
    ) -> impl Iterator<Item = (Type, Reg<'a>, Access)> {
        let access = self.e.isa.trusted(access);
        types.scan(0, move |end, ty| {
            let offset = std::mem::replace(end, *end + self.e.bytes(ty));
            Some((ty, self.e.ptr_add_imm(pointer, offset), access.at_offset(offset)))
        })
    }

    pub fn load_part(&self, ty: Type, pointer: Reg<'a>, access: Access) -> Reg<'a> {
        // Told of more alignment, LLVM would read all four lanes of a three-lane vector.
        // On a GPU it joins scalar loads as far as their alignment allows.
        let may_join = self.e.target.is_gpu() && !ty.is_vector();
        let access = if may_join { access } else { access.at_offset(self.e.bytes(ty)) };
        Reg::new(self.e.llvm.load(self.e.ty(ty), pointer.val, access), ty)
    }

    pub fn load(&self, pointer: Reg<'a>, repr: Repr, access: Access) -> Parts<'a> {
        let places = self.places(pointer, repr.parts(), access);
        places.map(|(ty, pointer, access)| self.load_part(ty, pointer, access)).collect()
    }

    pub fn store(&self, pointer: Reg<'a>, parts: &[Reg<'a>], access: Access) -> Parts<'a> {
        // LLVM 22 miscompiles some stores of three lanes on ARM, and would split them anyway.
        let mut parts = Parts::from(parts);
        while let Some(&odd) = parts.last().filter(|last| !last.lanes().is_power_of_two()) {
            parts.pop();
            parts.extend(self.e.regroup(&[odd], 1 << odd.lanes().ilog2()));
        }
        let places = self.places(pointer, parts.iter().map(|part| part.ty), access);
        for ((_, pointer, access), part) in places.zip(&parts) {
            self.e.llvm.store(pointer.val, part.val, access);
        }
        Parts::new()
    }

    /// Puts lanes on the stack, where a variable can index them.
    pub fn spill(&self, parts: &[Reg<'a>]) -> Spilled<'a> {
        let ty = parts[0].ty.with_lanes(parts.iter().map(|part| part.lanes()).sum());
        let access = Access::aligned(self.e.target.vector_bytes());
        let start = self.e.stack_slot(self.e.bytes(ty), access.align);
        self.store(start, parts, access);
        Spilled { start, ty, access }
    }

    /// The address of one lane of a vector of type `ty` that lies at `start`.
    pub fn lane_address(&self, start: Reg<'a>, ty: Type, lane: Reg<'a>) -> Reg<'a> {
        let size = self.e.bytes(ty.element());
        self.e.ptr_add(start, self.e.binary_imm(BinaryOp::Mul, lane, size.into()))
    }

    pub fn spilled_lane(&self, spilled: Spilled<'a>, lane: Reg<'a>) -> Reg<'a> {
        let address = self.lane_address(spilled.start, spilled.ty, lane);
        self.load_part(spilled.ty.element(), address, spilled.access)
    }

    pub fn permute_in_memory(&self, table: &[Reg<'a>], indices: &[Reg<'a>]) -> Parts<'a> {
        let e = self.e;
        let table = self.spill(table);
        let within = |&indices: &Reg<'a>| {
            e.binary_imm(BinaryOp::And, indices, i64::from(table.ty.lanes) - 1)
        };
        let indices = e.regroup(&indices.iter().map(within).collect::<Parts>(), 1);
        indices.into_iter().map(|index| self.spilled_lane(table, index)).collect()
    }

    /// Calls `llvm.memmove` or `llvm.memset`.
    pub fn bulk(&self, name: &str, args: &[Value], access: Access) -> Parts<'a> {
        let e = self.e;
        let [to, from, size] = [0, 1, 2].map(|index| self.scalar(args[index]));
        let overloaded = [to, from, size].into_iter().filter(|reg| reg.ty != Type::I8);
        let overloads: Vec<_> = overloaded.map(|reg| reg.val.ty()).collect();
        let volatile = e.int(Type::BOOL, access.volatile.into());
        let call = e.llvm.intrinsic(name, &overloads, &[to.val, from.val, size.val, volatile.val]);
        for pointer in 0..overloads.len() - 1 {
            e.llvm.add_attribute(call, Some(pointer), Attribute::Int("align", access.align.into()));
        }
        Parts::new()
    }

    pub fn prefetch(&self, pointer: Reg<'a>) -> Parts<'a> {
        let [read, into_all_caches, data] = [0, 3, 1].map(|code| self.e.int(Type::I32, code));
        self.e.generic("prefetch", &[pointer, read, into_all_caches, data]);
        Parts::new()
    }
}

/// A vector on the stack.
#[derive(Clone, Copy)]
pub struct Spilled<'a> {
    pub start: Reg<'a>,
    pub ty: Type,
    pub access: Access,
}
