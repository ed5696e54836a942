//! Look-ups in a table that fits in a few registers: the table is loaded whole, and permuted.

use manylane_ir::{BinaryOp, Op, Type, Value};

use super::Widener;
use super::places::Place;
use crate::analysis::Origin;

/// The most registers that a table may fill.
const MOST_REGISTERS: u64 = 4;

/// Bytes have so many lanes to share the work that this pays with any register size.
const MOST_BYTE_ENTRIES: u64 = 256;

impl Widener<'_> {
    /// A scattered load, if its object is such a table. The mask does not matter.
    pub(super) fn look_up(&mut self, place: Place) -> Option<Value> {
        let (bytes, origin) = (self.element_bytes(place.ty) as u64, self.origins.of(place.pointer));
        let size = match origin {
            Origin::Param(param) => self.scalar.pointer_facts[param].size?,
            Origin::Global(global) => self.module.globals[global].size,
            _ => return None,
        };
        let entries = size / bytes;
        let room = match bytes {
            1 => MOST_BYTE_ENTRIES,
            _ => MOST_REGISTERS * u64::from(self.target.vector_bytes()),
        };
        let is_element =
            !place.ty.is_vector() && !place.ty.is_ptr() && u64::from(place.access.align) >= bytes;
        if !(is_element && self.target.has_permute(place.ty.bits()) && entries >= 2 && size <= room)
        {
            return None;
        }
        let offsets = self.offsets_from_start(place)?;
        let start = match origin {
            Origin::Param(param) if 1 << self.scalar.pointer_facts[param].align_log2 >= bytes => {
                self.lane(param, 0, 0)
            }
            Origin::Global(global) if u64::from(self.module.globals[global].align) >= bytes => {
                let ty = Type::ptr(self.module.globals[global].space);
                self.b.emit(Op::GlobalAddress(global), ty, &[])
            }
            _ => return None,
        };
        let (entries, lanes) = (entries as u16, self.gang.lanes);
        let length = entries.next_power_of_two().max(lanes);
        let table = self.b.load(place.ty.with_lanes(entries), start, bytes as u32);
        let table = self.b.shuffle(&[table], (0..length).map(|lane| lane % entries));
        let indices = self.b.binary_imm(BinaryOp::Lshr, offsets, bytes.ilog2().into());
        let indices = self.b.shuffle(&[indices], (0..length).map(|lane| lane % lanes));
        let found = self.b.emit(Op::Permute, self.b.ty(table), &[table, indices]);
        Some(self.b.shuffle(&[found], 0..lanes))
    }

    /// The low 32 bits of each lane's offset in its object.
    fn offsets_from_start(&mut self, place: Place) -> Option<Value> {
        let mut total = self.b.int(Type::I32.with_lanes(self.gang.lanes), 0);
        let mut pointer = place.pointer;
        loop {
            let inst = &self.scalar[pointer];
            match inst.op {
                Op::GlobalAddress(_) => return Some(total),
                Op::Param => return self.scalar.params().contains(&pointer).then_some(total),
                Op::Cast(_) => {}
                Op::PtrAdd => {
                    let offsets = self.vector(inst.args[1], place.row);
                    let offsets = self.b.resize(offsets, Type::I32, true);
                    total = self.b.binary(BinaryOp::Add, total, offsets);
                }
                _ => return None,
            }
            pointer = inst.args[0];
        }
    }
}
