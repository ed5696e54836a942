//! Scattered loads from an object of known size. A table that fits in a few registers is loaded
//! whole, and permuted.

use manylane_analysis::Origin;
use manylane_ir::{BinaryOp, NEAR_LIMIT, Op, Type, Value};

use super::Widener;
use super::mem_ref::MemRef;

/// The most registers that a table may fill.
const MOST_REGISTERS: u64 = 4;

/// Bytes have so many lanes to share the work that this pays with any register size.
const MOST_BYTE_ENTRIES: u64 = 256;

impl Widener<'_> {
    /// A scattered load, if its object is such a table. The mask does not matter.
    pub fn look_up(&mut self, mem: MemRef) -> Option<Value> {
        let bytes = self.element_bytes(mem.ty) as u64;
        let (start, size) = self.known_object(mem)?;
        let entries = size / bytes;
        let room = match bytes {
            1 => MOST_BYTE_ENTRIES,
            _ if self.tuning.has_byte_tables => MOST_BYTE_ENTRIES * bytes,
            _ => MOST_REGISTERS * u64::from(self.target.vector_bytes()),
        };
        // Programs read the last bytes of a buffer through a word that reaches past its end.
        let is_element = !mem.ty.is_vector()
            && !mem.ty.is_ptr()
            && u64::from(mem.access.align) >= bytes
            && size % bytes == 0;
        let permutes = if self.tuning.has_byte_tables {
            let fills = bytes * u64::from(self.gang.lanes) >= 128 && self.gang.lanes <= 256;
            mem.ty.is_int() && bytes <= 4 && fills
        } else {
            is_element && self.target.has_permute(mem.ty.bits())
        };
        if !(is_element && permutes && entries >= 2 && size <= room) {
            return None;
        }
        let offsets = self.offsets_from_start(mem)?;
        let entries = entries as u16;
        let lanes = self.gang.lanes;
        let length = entries.next_power_of_two().max(lanes);
        let table = self.load_table(mem.ty.with_lanes(entries), start, length);
        let indices = self.b.binary_imm(BinaryOp::Lshr, offsets, bytes.ilog2().into());
        let indices = self.b.shuffle(&[indices], (0..length).map(|lane| lane % lanes));
        let found = self.b.emit(Op::Permute, self.b.ty(table), &[table, indices]);
        Some(self.b.shuffle(&[found], 0..lanes))
    }

    /// A table, repeated to fill so many lanes. Two loads that overlap cover one of any length,
    /// which would otherwise be put together entry by entry.
    fn load_table(&mut self, ty: Type, start: Value, length: u16) -> Value {
        let entries = ty.lanes;
        let bytes = self.element_bytes(ty);
        let piece =
            if self.tuning.has_slow_unaligned_vectors { entries } else { 1 << entries.ilog2() };
        let mut pieces = vec![self.b.load(ty.with_lanes(piece), start, bytes as u32)];
        if piece < entries {
            let rest = self.b.ptr_add_imm(start, i64::from(entries - piece) * bytes);
            pieces.push(self.b.load(ty.with_lanes(piece), rest, bytes as u32));
        }
        let place = |entry| if entry < piece { entry } else { entry + 2 * piece - entries };
        self.b.shuffle(&pieces, (0..length).map(|lane| place(lane % entries)))
    }

    /// The same load, but with the lanes that are off pointed at the object's start. It needs no
    /// mask.
    pub fn made_safe(&mut self, mem: MemRef, mask: Value) -> Option<MemRef> {
        let (start, _) = self.room_for(mem)?;
        let offsets = self.offsets_from_start(mem)?;
        let zero = self.b.int(self.b.ty(offsets), 0);
        Some(MemRef { redirected: Some((start, self.b.select(mask, offsets, zero))), ..mem })
    }

    /// The start of the object, and each lane's offset, on or off, moved to the nearest at which it
    /// may load.
    pub fn clamped(&mut self, mem: MemRef) -> Option<(Value, Value)> {
        let (start, last) = self.room_for(mem)?;
        let offsets = self.offsets_from_start(mem)?;
        let offsets = self.b.binary_imm(BinaryOp::Smax, offsets, 0);
        let offsets = self.b.binary_imm(BinaryOp::Smin, offsets, last);
        let align = i64::from(self.piece_access(mem).align);
        Some((start, self.b.binary_imm(BinaryOp::And, offsets, -align)))
    }

    /// The start of the accessed object, and the last offset at which its access fits.
    pub fn room_for(&mut self, mem: MemRef) -> Option<(Value, i64)> {
        let (start, size) = self.known_object(mem).filter(|&(_, size)| size <= NEAR_LIMIT)?;
        let last = size as i64 - self.element_bytes(mem.ty) * i64::from(mem.ty.lanes);
        (last >= 0).then_some((start, last))
    }

    /// The start and the size of the accessed object, if that is aligned for its elements.
    fn known_object(&mut self, mem: MemRef) -> Option<(Value, u64)> {
        let (start, size, align) = match self.provenance.of(mem.pointer) {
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
        (self.element_bytes(mem.ty) <= align).then_some((start, size))
    }

    /// The low 32 bits of each lane's offset in its object.
    pub fn offsets_from_start(&mut self, mem: MemRef) -> Option<Value> {
        let mut total = self.b.int(Type::I32.with_lanes(self.gang.lanes), 0);
        let mut pointer = mem.pointer;
        loop {
            let inst = &self.scalar[pointer];
            match inst.op {
                Op::GlobalAddress(_) => return Some(total),
                Op::Param => return self.scalar.params().contains(&pointer).then_some(total),
                Op::Cast(_) => {}
                Op::PtrAdd => {
                    let offsets = self.vector(inst.args[1], mem.row);
                    let offsets = self.b.resize(offsets, Type::I32, true);
                    total = self.b.binary(BinaryOp::Add, total, offsets);
                }
                _ => return None,
            }
            pointer = inst.args[0];
        }
    }
}
