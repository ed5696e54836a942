//! Short vectors of narrow components, such as pixels, travel between scattered addresses and lanes
//! as one integer each.

use std::ops::Range;

use manylane_ir::{Access, BinaryOp, CastOp, Op, Type, Value};

use super::Widener;
use super::forms::{On, Values};
use super::mem_ref::MemRef;

impl Widener<'_> {
    /// The runs of components that each lane moves at once, where it has accesses of its own.
    /// With `may_pad`, a run can have any length.
    pub fn pieces(&self, ty: Type, may_pad: bool) -> Vec<Range<u16>> {
        // Any other length of narrow components would be put together one by one.
        let is_free = may_pad || self.element_bytes(ty) >= 4;
        let mut pieces = Vec::new();
        let mut start = 0;
        while start < ty.lanes {
            let most = self.block_lanes(ty).min(ty.lanes - start);
            let length = if is_free { most } else { 1 << most.ilog2() };
            pieces.push(start..start + length);
            start += length;
        }
        pieces
    }

    /// The integer that such a vector fills.
    pub fn word_of(&self, ty: Type) -> Option<Type> {
        let bytes = self.element_bytes(ty) as u32 * u32::from(ty.lanes);
        (ty.is_vector() && matches!(bytes, 2 | 4)).then(|| Type::int(8 * bytes))
    }

    /// The components of `ty` that lie in the low bits of each of `words`.
    pub fn unpack(&mut self, words: Value, ty: Type) -> Values {
        let component = |index: u16| {
            let position = u32::from(index) * ty.bits();
            let shifted = self.b.binary_imm(BinaryOp::Lshr, words, position.into());
            let narrowed = self.b.resize(shifted, Type::int(ty.bits()), false);
            match ty.is_float() {
                true => self.b.cast(CastOp::Bitcast, narrowed, self.b.ty(words).with_element(ty)),
                false => narrowed,
            }
        };
        (0..ty.lanes).map(component).collect()
    }

    pub fn pack(&mut self, components: &[Value], word: Type) -> Value {
        let mut words = self.b.int(word.with_lanes(self.gang.lanes), 0);
        for (index, &component) in (0..).zip(components) {
            let ty = self.b.ty(component);
            let bits = match ty.is_float() {
                true => {
                    self.b.cast(CastOp::Bitcast, component, ty.with_element(Type::int(ty.bits())))
                }
                false => component,
            };
            let wide = self.b.resize(bits, word, false);
            let placed = self.b.binary_imm(BinaryOp::Shl, wide, index * i64::from(ty.bits()));
            words = self.b.binary(BinaryOp::Or, words, placed);
        }
        words
    }

    /// Loads vectors of up to eight bytes with one gather, where the machine has a fast one.
    pub fn gather_as_words(&mut self, mem: MemRef, on: On) -> Option<Values> {
        let bytes = self.element_bytes(mem.ty) as u32 * u32::from(mem.ty.lanes);
        if !mem.ty.is_vector() || bytes > 8 || !self.tuning.has_fast_gather {
            return None;
        }
        let size = bytes.next_power_of_two().max(4);
        let ty = Type::int(8 * size).with_lanes(self.gang.lanes);
        let gather = |this: &mut Self, addresses| {
            let access = Access::aligned(1);
            let mask = this.mask_vector(on);
            this.b.emit(Op::Gather(access), ty, &[addresses, mask])
        };
        if size == bytes {
            let addresses = self.addresses(mem, 0);
            let words = gather(self, addresses);
            return Some(self.unpack(words, mem.ty));
        }
        // A word that would reach past the object's end is read from earlier, and shifted.
        let word = MemRef { ty: Type::I8.with_lanes(size as u16), ..mem };
        let (start, last) = self.room_for(word)?;
        let offsets = self.offsets_from_start(mem)?;
        let earlier = self.b.binary_imm(BinaryOp::Smin, offsets, last);
        let addresses = self.b.ptr_add(start, earlier);
        let words = gather(self, addresses);
        let skipped = self.b.binary(BinaryOp::Sub, offsets, earlier);
        let skipped = self.b.binary_imm(BinaryOp::Shl, skipped, 3);
        let skipped = self.b.resize(skipped, ty.element(), false);
        let words = self.b.binary(BinaryOp::Lshr, words, skipped);
        Some(self.unpack(words, mem.ty))
    }
}
