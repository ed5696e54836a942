//! Scattered loads from an object of known size. A table that fits in a few registers is loaded
//! whole, and permuted.

use manylane_analysis::{Affine, Affines, Origin};
use manylane_ir::{Access, BinaryOp, CastOp, Comparison, NEAR_LIMIT, Op, Type, Value};
use smallvec::smallvec;

use super::Widener;
use super::forms::Values;
use super::mem_ref::MemRef;

/// The most registers that a table may fill.
const MOST_REGISTERS: u64 = 4;

/// Bytes have so many lanes to share the work that this pays with any register size.
const MOST_BYTE_ENTRIES: u64 = 256;

impl Widener<'_> {
    /// A scattered load, if its object is such a table. The mask does not matter.
    pub fn look_up(&mut self, mem: MemRef) -> Option<Values> {
        let parts = if self.tuning.has_byte_tables { self.in_units(mem) } else { mem };
        let count =
            if self.tuning.has_byte_tables && parts.ty.lanes <= 4 { parts.ty.lanes } else { 1 };
        if count == 1 {
            return Some(smallvec![self.look_up_element(mem, 0)?]);
        }
        let element = MemRef { ty: parts.ty.element(), ..parts };
        let found: Values =
            (0..count).map(|at| self.look_up_element(element, at)).collect::<Option<_>>()?;
        Some(if parts.ty == mem.ty { found } else { smallvec![self.pack(&found, mem.ty)] })
    }

    /// The same load, with neighbours that were coalesced into a word as its components.
    pub fn in_units(&self, mem: MemRef) -> MemRef {
        let unit = Type::int(8 * mem.access.align.min(8));
        match mem.ty.is_int() && !mem.ty.is_vector() && unit.bits() < mem.ty.bits() {
            true => MemRef { ty: unit.with_lanes((mem.ty.bits() / unit.bits()) as u16), ..mem },
            false => mem,
        }
    }

    /// Looks up the entry that is `ahead` of each lane's address.
    fn look_up_element(&mut self, mem: MemRef, ahead: u16) -> Option<Value> {
        let bytes = self.element_bytes(mem.ty) as u64;
        let (start, size) = self.known_object(mem)?;
        let room = match bytes {
            // Beyond this, a load for each lane takes fewer packets.
            _ if self.tuning.has_byte_tables => {
                (MOST_BYTE_ENTRIES * bytes).max(16 * u64::from(self.gang.lanes.min(128)))
            }
            1 => MOST_BYTE_ENTRIES,
            _ => MOST_REGISTERS * u64::from(self.target.vector_bytes()),
        };
        // Programs read the last bytes of a buffer through a word that reaches past its end.
        let is_element = !mem.ty.is_vector()
            && !mem.ty.is_ptr()
            && u64::from(mem.access.align) >= bytes
            && size % bytes == 0;
        if !(is_element && self.permutes(mem.ty) && size >= 2 * bytes) {
            return None;
        }
        if ahead == 0
            && let Some(found) = self.look_up_by_byte(mem, start, (size, room))
        {
            return Some(found);
        }
        let offsets = (size <= room).then(|| self.offsets_from_start(mem))??;
        let entries = size / bytes;
        let indices = self.b.binary_imm(BinaryOp::Lshr, offsets, bytes.ilog2().into());
        let indices = self.b.binary_imm(BinaryOp::Add, indices, ahead.into());
        let mut found = None;
        for first in (0..entries).step_by(MOST_BYTE_ENTRIES as usize) {
            let entries = (entries - first).min(MOST_BYTE_ENTRIES) as u16;
            let length = entries.next_power_of_two().max(self.gang.lanes);
            let start = self.b.ptr_add_imm(start, (first * bytes) as i64);
            let table = self.load_table(mem.ty.with_lanes(entries), start, length);
            let own = self.permute(table, indices);
            found = Some(found.map_or(own, |earlier| {
                let short = self.b.resize(indices, Type::I16, false);
                let is_earlier = self.b.compare_imm(Comparison::Slt, short, first as i64);
                self.b.select(is_earlier, earlier, own)
            }));
        }
        found
    }

    /// A load from one of several tables in an object: the lanes share a place, and add a byte each.
    fn look_up_by_byte(
        &mut self,
        mem: MemRef,
        start: Value,
        (size, room): (u64, u64),
    ) -> Option<Value> {
        let bytes = self.element_bytes(mem.ty);
        let part = MOST_BYTE_ENTRIES * bytes as u64;
        let Affine { terms, constant } = Affines::modulo(32).of(self.scalar, mem.pointer);
        let is_moving = |it: &(Value, i64)| !self.shapes.shape(it.0).lanes.is_uniform();
        let (moving, mut shared): (Vec<_>, Vec<_>) = terms.into_iter().partition(is_moving);
        let &[(index, factor)] = &moving[..] else { return None };
        let (Op::Cast(CastOp::Zext), &[byte]) =
            (&self.scalar[index].op, &self.scalar[index].args[..])
        else {
            return None;
        };
        let is_start = |&(term, _): &(Value, i64)| {
            self.scalar.ty(term).is_ptr()
                && (self.scalar.params().contains(&term) || self.scalar[term].op.is_floating())
        };
        shared.swap_remove(shared.iter().position(is_start)?);
        let suits = self.scalar.ty(byte) == Type::I8 && factor == bytes && part <= room;
        if !(suits && (part + 1..=NEAR_LIMIT).contains(&size)) {
            return None;
        }
        let mut place = self.b.int(Type::I32, constant);
        for (term, factor) in shared {
            let term = self.lane(term, mem.row, 0);
            let term = self.b.resize(term, Type::I32, true);
            let term = self.b.binary_imm(BinaryOp::Mul, term, factor);
            place = self.b.binary(BinaryOp::Add, place, term);
        }
        // Not every byte need have an entry, so the part that is loaded is kept within the object.
        let from = self.b.binary_imm(BinaryOp::Smax, place, 0);
        let from = self.b.binary_imm(BinaryOp::Smin, from, (size - part) as i64);
        let moved = self.b.binary(BinaryOp::Sub, place, from);
        let moved = self.b.binary_imm(BinaryOp::Ashr, moved, bytes.ilog2().into());
        let moved = self.b.resize(moved, Type::I8, false);
        let indices = self.vector(byte, mem.row);
        let indices = self.advance(moved, indices);
        let indices = self.b.resize(indices, Type::I32, false);
        let start = self.b.ptr_add(start, from);
        let entries = MOST_BYTE_ENTRIES as u16;
        let table =
            self.load_table(mem.ty.with_lanes(entries), start, entries.max(self.gang.lanes));
        Some(self.permute(table, indices))
    }

    /// Whether the gang's lanes of this type are quickly picked from a table in registers.
    pub fn permutes(&self, ty: Type) -> bool {
        if !self.tuning.has_byte_tables {
            return self.target.has_permute(ty.bits());
        }
        let fills = ty.with_lanes(self.gang.lanes).bytes(32) >= self.target.vector_bytes();
        ty.is_int() && ty.bits() <= 32 && fills && self.gang.lanes <= 256
    }

    /// The entries at some indices, of which there are no more than the table has entries.
    pub fn permute(&mut self, table: Value, indices: Value) -> Value {
        let (ty, lanes) = (self.b.ty(table), self.b.ty(indices).lanes);
        let indices = self.b.shuffle(&[indices], (0..ty.lanes).map(|lane| lane % lanes));
        let found = self.b.emit(Op::Permute, ty, &[table, indices]);
        self.b.shuffle(&[found], 0..lanes)
    }

    /// A table, in so many lanes. Two loads that overlap cover one of any length,
    /// which would otherwise be put together entry by entry.
    pub fn load_table(&mut self, ty: Type, start: Value, length: u16) -> Value {
        let entries = ty.lanes;
        let bytes = self.element_bytes(ty);
        if self.tuning.has_byte_tables && entries < length {
            let on = Vec::from_iter((0..length).map(|lane| u64::from(lane < entries)));
            let on = self.b.function.constant_lanes(Type::BOOL, &on);
            let load = Op::MaskedLoad(Access::aligned(bytes as u32));
            return self.b.emit(load, ty.with_lanes(length), &[start, on]);
        }
        let piece = 1 << entries.ilog2();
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
