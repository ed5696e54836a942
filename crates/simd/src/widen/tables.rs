//! Scattered loads from an object of known size. A table that fits in a few registers is loaded
//! whole, and permuted.

use manylane_analysis::Origin;
use manylane_ir::{BinaryOp, NEAR_LIMIT, Op, Type, Value};
use manylane_target::{Arch, Features};

use super::Widener;
use super::places::Place;

/// The most registers that a table may fill.
const MOST_REGISTERS: u64 = 4;

/// Bytes have so many lanes to share the work that this pays with any register size.
const MOST_BYTE_ENTRIES: u64 = 256;

impl Widener<'_> {
    /// A scattered load, if its object is such a table. The mask does not matter.
    pub(super) fn look_up(&mut self, place: Place) -> Option<Value> {
        let (bytes, (start, size)) =
            (self.element_bytes(place.ty) as u64, self.known_object(place)?);
        let entries = size / bytes;
        let room = match bytes {
            1 => MOST_BYTE_ENTRIES,
            // HVX looks up one byte of each entry at a time.
            _ if self.target.arch == Arch::Hexagon => MOST_BYTE_ENTRIES * bytes,
            _ => MOST_REGISTERS * u64::from(self.target.vector_bytes()),
        };
        // Programs read the last bytes of a buffer through a word that reaches past its end.
        let is_element = !place.ty.is_vector()
            && !place.ty.is_ptr()
            && u64::from(place.access.align) >= bytes
            && size % bytes == 0;
        let permutes = match self.target.arch {
            Arch::Hexagon => {
                let fills = bytes * u64::from(self.gang.lanes) >= 128 && self.gang.lanes <= 256;
                self.target.has(Features::HVX) && place.ty.is_int() && bytes <= 4 && fills
            }
            _ => self.target.has_permute(place.ty.bits()),
        };
        if !(is_element && permutes && entries >= 2 && size <= room) {
            return None;
        }
        let offsets = self.offsets_from_start(place)?;
        let (entries, lanes) = (entries as u16, self.gang.lanes);
        let length = entries.next_power_of_two().max(lanes);
        let table = self.b.load(place.ty.with_lanes(entries), start, bytes as u32);
        let table = self.b.shuffle(&[table], (0..length).map(|lane| lane % entries));
        let indices = self.b.binary_imm(BinaryOp::Lshr, offsets, bytes.ilog2().into());
        let indices = self.b.shuffle(&[indices], (0..length).map(|lane| lane % lanes));
        let found = self.b.emit(Op::Permute, self.b.ty(table), &[table, indices]);
        Some(self.b.shuffle(&[found], 0..lanes))
    }

    /// The place with the lanes that are off sent to the start of the object, where they may load.
    pub(super) fn made_safe(&mut self, place: Place, mask: Value) -> Option<Place> {
        let (start, _) = self.room_for(place)?;
        let offsets = self.offsets_from_start(place)?;
        let zero = self.b.int(self.b.ty(offsets), 0);
        Some(Place { redirected: Some((start, self.b.select(mask, offsets, zero))), ..place })
    }

    /// The start of the object, and each lane's offset, on or off, moved to the nearest at which it
    /// may load.
    pub(super) fn clamped(&mut self, place: Place) -> Option<(Value, Value)> {
        let (start, last) = self.room_for(place)?;
        let offsets = self.offsets_from_start(place)?;
        let offsets = self.b.binary_imm(BinaryOp::Smax, offsets, 0);
        let offsets = self.b.binary_imm(BinaryOp::Smin, offsets, last);
        let align = i64::from(self.piece_access(place).align);
        Some((start, self.b.binary_imm(BinaryOp::And, offsets, -align)))
    }

    /// The start of the place's object, and the last offset at which its access fits.
    pub(super) fn room_for(&mut self, place: Place) -> Option<(Value, i64)> {
        let (start, size) = self.known_object(place).filter(|&(_, size)| size <= NEAR_LIMIT)?;
        let last = size as i64 - self.element_bytes(place.ty) * i64::from(place.ty.lanes);
        (last >= 0).then_some((start, last))
    }

    /// The start and the size of the place's object, if that is aligned for its elements.
    fn known_object(&mut self, place: Place) -> Option<(Value, u64)> {
        let (start, size, align) = match self.provenance.of(place.pointer) {
            Origin::Given(param) => {
                let facts = self.scalar.pointer_facts[param];
                (self.lane(param, 0, 0), facts.size?, 1 << facts.align_log2)
            }
            Origin::Global(id) => {
                let global = &self.module.globals[id];
                let start = self.b.emit(Op::GlobalAddress(id), Type::ptr(global.space), &[]);
                (start, global.size, global.align.into())
            }
            _ => return None,
        };
        (self.element_bytes(place.ty) <= align).then_some((start, size))
    }

    /// The low 32 bits of each lane's offset in its object.
    pub(super) fn offsets_from_start(&mut self, place: Place) -> Option<Value> {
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
