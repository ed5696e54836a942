//! Loads of less than whole vectors. An aligned vector that holds a wanted byte lies in a page that
//! may be read, so a mask matters only for where its first and last lanes are.

use manylane_ir::BinaryOp::{And, Mul, Smax, Smin, Sub};
use manylane_ir::{Access, CastOp, Comparison, Function, Op, Type, Value};

use crate::isa::hexagon::{REGISTER_BYTES, instruction};
use crate::lower::function::Lowering;
use crate::lower::repr::Repr;
use crate::registers::{Parts, Reg};

/// The lanes of a constant.
fn constant_lanes(function: &Function, value: Value) -> Option<Vec<u64>> {
    (0..function.ty(value).lanes.into()).map(|lane| function.constant_lane(value, lane)).collect()
}

impl<'a> Lowering<'a, '_> {
    /// A `MaskedLoad`, if its mask is constant or takes the lanes up to some number.
    pub fn partial_load(
        &self,
        pointer: Reg<'a>,
        mask: Value,
        repr: Repr,
        access: Access,
    ) -> Option<Parts<'a>> {
        let e = self.e;
        let size = i64::from(e.bytes(repr.held.element()));
        let ty = repr.held.with_lanes(repr.part_lanes);
        let register = i64::from(REGISTER_BYTES);
        let starts = (0..).step_by(REGISTER_BYTES as usize).take(repr.parts().count());
        if let Some(lanes) = constant_lanes(self.function, mask) {
            let first = lanes.iter().position(|&on| on != 0)? as i64 * size;
            let last = lanes.iter().rposition(|&on| on != 0)? as i64 * size + size - 1;
            let wanted = [first, last].map(|byte| e.int(Type::I32, byte));
            let part = |start: i64| match start {
                _ if start > last || start + register <= first => e.int(ty, 0),
                _ if access.align >= REGISTER_BYTES
                    || first <= start && start + register <= last + 1 =>
                {
                    let is_whole = start + register <= last + 1;
                    let access = Access { volatile: !is_whole, ..access.at_offset(start as u32) };
                    self.load_part(ty, e.ptr_add_imm(pointer, start as u32), access)
                }
                _ => self.load_within(ty, pointer, start, wanted),
            };
            return Some(starts.map(part).collect());
        }
        let last = e.binary_imm(Mul, self.last_lane_on(mask)?, size);
        let last = e.binary_imm(Sub, last, 1 - size);
        let wanted = [e.int(Type::I32, 0), last];
        let load = || starts.map(|start| self.load_within(ty, pointer, start, wanted)).collect();
        let nothing = || repr.parts().map(|ty| e.int(ty, 0)).collect();
        Some(e.if_else(e.compare(Comparison::Sle, wanted[0], last), load, nothing))
    }

    /// For a mask that compares the lanes' numbers with one value: the last that is on, or -1.
    fn last_lane_on(&self, mask: Value) -> Option<Reg<'a>> {
        use Comparison::*;
        let e = self.e;
        let inst = &self.function[mask];
        let (&Op::Compare(relation @ (Slt | Sle | Ult | Ule)), &[numbers, limit]) =
            (&inst.op, &inst.args[..])
        else {
            return None;
        };
        let numbers = constant_lanes(self.function, numbers)?;
        let limit = self.scalar(self.uniform_scalar(limit).filter(|&it| it != limit)?);
        let count = numbers.len() as i64;
        if limit.ty != Type::I32 || !numbers.into_iter().eq(0..count as u64) {
            return None;
        }
        let limit = match relation {
            Slt | Sle => e.binary_imm(Smax, e.binary_imm(Smin, limit, count), -1),
            _ => e.binary_imm(manylane_ir::BinaryOp::Umin, limit, count),
        };
        Some(e.binary_imm(Sub, limit, matches!(relation, Slt | Ult).into()))
    }

    /// The register `start` bytes from `pointer`, as far as it is between the `wanted` bytes.
    fn load_within(&self, ty: Type, pointer: Reg<'a>, start: i64, wanted: [Reg<'a>; 2]) -> Reg<'a> {
        let e = self.e;
        let address = |pointer| e.cast(CastOp::PtrToInt, pointer, Type::I32);
        let [low, high] = [start, start + i64::from(REGISTER_BYTES)].map(|offset| {
            let offset = e.binary(Smax, e.binary_imm(Smin, wanted[1], offset), wanted[0]);
            let byte = e.ptr_add(pointer, offset);
            let excess = e.binary_imm(And, address(byte), i64::from(REGISTER_BYTES) - 1);
            let aligned = e.ptr_add(byte, e.binary(Sub, e.int(Type::I32, 0), excess));
            // It is volatile so that LLVM draws no conclusion from its leaving the object.
            let access = Access { volatile: true, ..Access::aligned(REGISTER_BYTES) };
            self.load_part(ty, aligned, access)
        });
        instruction(e, "valignb", ty, &[high, low, address(pointer)])
    }
}
