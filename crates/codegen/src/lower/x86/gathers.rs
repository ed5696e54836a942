//! Gathers that are a load for each lane. LLVM would spend a shuffle on each offset and another on
//! each element, and processors have few units for shuffles.

use manylane_ir::BinaryOp::{Ashr, Shl};
use manylane_ir::{Access, Op, Type, Value};
use manylane_target::Features;
use smallvec::smallvec;

use crate::lower::function::Lowering;
use crate::lower::masked::Addresses;
use crate::lower::repr::Repr;
use crate::registers::{Parts, Reg};

/// The most lanes that `vpblendd` chooses among.
const BLENDED_LANES: u16 = 8;

impl<'a> Lowering<'a, '_> {
    pub(super) fn gather_by_lanes(
        &self,
        pointers: Value,
        repr: Repr,
        access: Access,
    ) -> Option<Parts<'a>> {
        let e = self.e;
        let element = repr.held.element();
        if !self.blends(repr.held) || access.volatile {
            return None;
        }
        let Addresses { base: Some(base), lanes: offsets } =
            self.addresses(pointers, BLENDED_LANES)
        else {
            return None;
        };
        let gather = |offsets: Reg<'a>| {
            let load =
                |lane| self.load_part(element, e.ptr_add(base, self.offset(offsets, lane)), access);
            self.blend((0..BLENDED_LANES).map(load))
        };
        Some(e.regroup(&offsets.into_iter().map(gather).collect::<Parts>(), repr.part_lanes))
    }

    /// `base + offsets[lane]`, where the vectorizer has written the loads or stores itself.
    pub(super) fn lane_of_addresses(&self, base: Value, offset: Value) -> Option<Parts<'a>> {
        let (Op::Extract, &[offsets, lane]) =
            (&self.function[offset].op, &self.function[offset].args[..])
        else {
            return None;
        };
        let ty = self.ty(offsets);
        let lane = self.function.as_constant(lane).filter(|&lane| lane < ty.lanes.into())? as u16;
        if !ty.lanes.is_power_of_two() || ty.lanes < 4 {
            return None;
        }
        let parts = self.parts(offsets);
        let lanes = parts[0].lanes();
        let offset = self.offset(parts[usize::from(lane / lanes)], lane % lanes);
        Some(smallvec![self.e.ptr_add(self.scalar(base), offset)])
    }

    /// A vector of words that were each loaded for it.
    pub(super) fn blend_loads(&self, lanes: &[Value], repr: Repr) -> Option<Parts<'a>> {
        let is_loaded = |&lane: &Value| {
            let inst = &self.function[lane];
            matches!(inst.op, Op::Load(_))
                && !inst.ty.is_vector()
                && self.reprs.use_counts[lane] == 1
        };
        if !lanes.iter().all(is_loaded)
            || !self.blends(self.ty(lanes[0]).with_lanes(repr.held.lanes))
        {
            return None;
        }
        let blend = |lanes: &[Value]| self.blend(lanes.iter().map(|&lane| self.scalar(lane)));
        let parts: Parts = lanes.chunks(BLENDED_LANES.into()).map(blend).collect();
        Some(self.e.regroup(&parts, repr.part_lanes))
    }

    fn blends(&self, ty: Type) -> bool {
        self.e.target.has(Features::AVX2)
            && matches!(ty.element(), Type::I32 | Type::F32)
            && ty.lanes.is_multiple_of(BLENDED_LANES)
    }

    /// One lane, as wide as a pointer. Two 32-bit offsets leave their vector in one move.
    fn offset(&self, offsets: Reg<'a>, lane: u16) -> Reg<'a> {
        let e = self.e;
        if offsets.ty.bits() == 64 {
            return e.extract(offsets, lane.into());
        }
        let pairs = e.bitcast(offsets, Type::I64.with_lanes(offsets.lanes() / 2));
        let pair = e.extract(pairs, (lane / 2).into());
        e.binary_imm(Ashr, if lane % 2 == 1 { pair } else { e.binary_imm(Shl, pair, 32) }, 32)
    }

    /// A load can fill a whole register for nothing, and any vector unit can blend.
    fn blend(&self, loaded: impl Iterator<Item = Reg<'a>>) -> Reg<'a> {
        let e = self.e;
        let count = u32::from(BLENDED_LANES);
        let mut filled = loaded.map(|word| e.opaque(e.splat(word, BLENDED_LANES)));
        let first = filled.next().expect("a vector has lanes");
        (1..).zip(filled).fold(first, |vector, (lane, filled)| {
            e.pick(&[vector, filled], (0..count).map(|at| if at == lane { at + count } else { at }))
        })
    }
}
