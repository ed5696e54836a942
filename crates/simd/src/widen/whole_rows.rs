//! Rows of private and local memory, which no other thread reaches, are read and written whole even
//! under a mask. Without mask registers a masked store is slow, and a test for it hard to predict.

use manylane_analysis::Origin;
use manylane_ir::{BinaryOp, Op, Type, Value};

use super::Widener;
use super::mem_ref::{MemRef, Spacing};
use crate::edit::is_unshared;

impl Widener<'_> {
    /// An address at which a whole row of consecutive scalars may be read and written back, and
    /// which is the row's own if any lane is on.
    pub fn whole_row(&mut self, spacing: Spacing, mem: MemRef) -> Option<Value> {
        let is_own = is_unshared(self.scalar.ty(mem.pointer));
        if spacing != Spacing::Contiguous || !is_own || self.target.has_mask_registers() {
            return None;
        }
        let Origin::Given(object) = self.provenance.of(mem.pointer) else { return None };
        let (start, last) =
            self.room_for(MemRef { ty: mem.ty.with_lanes(self.gang.lanes), ..mem })?;
        // An aligned row lies inside an object of whole rows if one of its lanes does.
        let bytes = self.element_bytes(mem.ty) * i64::from(self.gang.lanes);
        let is_aligned = |value| self.shapes.shape(value).low.zeros() >= bytes.ilog2();
        if !is_aligned(mem.pointer) || !is_aligned(object) || last % bytes != 0 {
            return None;
        }
        if self.gang.rows == 1 && self.mask.is_some_and(|mask| mask.never_empty) {
            return Some(self.address(mem, 0, 0));
        }
        let mut offset = self.b.int(Type::I32, 0);
        let mut pointer = mem.pointer;
        while self.scalar[pointer].op == Op::PtrAdd {
            let term = self.lane(self.scalar[pointer].args[1], mem.row, 0);
            let term = self.b.resize(term, Type::I32, true);
            offset = self.b.binary(BinaryOp::Add, offset, term);
            pointer = self.scalar[pointer].args[0];
        }
        let offset = self.b.binary_imm(BinaryOp::Umin, offset, last);
        (pointer == object).then(|| self.b.ptr_add(start, offset))
    }

    /// Loads from what [`Widener::whole_row`] gave.
    pub fn load_whole_row(&mut self, mem: MemRef, address: Value) -> Value {
        let load = Op::Load(self.row_access(mem));
        self.b.emit(load, mem.ty.with_lanes(self.gang.lanes), &[address])
    }

    /// Stores the lanes that are on, at what [`Widener::whole_row`] gave.
    pub fn store_blended(&mut self, mem: MemRef, address: Value, lanes: Value, mask: Value) {
        let old = self.load_whole_row(mem, address);
        let new = self.b.select(mask, lanes, old);
        self.b.effect(Op::Store(self.row_access(mem)), &[address, new]);
    }
}
