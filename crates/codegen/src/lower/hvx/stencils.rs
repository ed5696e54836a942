//! The accesses of stencils: a pointer for each row, and `valign` for neighbouring lanes.

use manylane_analysis::constant_offset;
use manylane_ir::{Access, Function, Op, Type, Value};

use super::align::Alignments;
use crate::isa::hexagon::{REGISTER_BYTES, instruction};
use crate::lower::function::Lowering;
use crate::lower::repr::Repr;
use crate::registers::{Emitter, Parts, Reg};

/// Accesses no further apart than this share a pointer.
const ROW_GAP: i64 = 2 * REGISTER_BYTES as i64;

/// With more than this to other rows, their pointers would not fit in registers.
const MOST_FAR_ACCESSES: usize = 48;

impl<'a> Lowering<'a, '_> {
    /// The address of a vector, `distance` bytes on from `address`.
    ///
    /// An instruction reaches only eight vectors from its pointer, but can advance it for nothing.
    /// LLVM would give the rows of a tile one pointer and an addition each, so in a loop each row's
    /// distance is hidden from it.
    pub fn vector_address(
        &self,
        alignments: &Alignments,
        address: Value,
        distance: i64,
    ) -> Reg<'a> {
        let e = self.e;
        let Alignments { loads, stores, in_inner_loop, .. } = alignments;
        let (root, offset) = constant_offset(self.function, address);
        let plus = |pointer, bytes| e.ptr_add(pointer, e.int(e.size_type(), bytes));
        let inst = &self.function[root];
        let mut row = offset;
        let all = || {
            [loads, stores]
                .into_iter()
                .flat_map(|set| set.range((root, i64::MIN)..(root, i64::MAX)))
                .map(|it| it.1)
        };
        while let Some(lower) = all().filter(|it| (row - ROW_GAP..row).contains(it)).min() {
            row = lower;
        }
        let walks = inst.op == Op::PtrAdd
            && in_inner_loop.contains(root)
            && !in_inner_loop.contains(inst.args[0]);
        let far = all().filter(|it| (it - offset).abs() > ROW_GAP).count();
        if !walks || !(1..=MOST_FAR_ACCESSES).contains(&far) {
            return plus(self.scalar(root), offset + distance);
        }
        let hidden = e.intrinsic("hexagon.A2.tfrsi", Type::I32, &[e.int(Type::I32, row)]);
        let start = e.ptr_add(self.scalar(inst.args[0]), hidden);
        plus(e.ptr_add(start, self.scalar(inst.args[1])), offset + distance - row)
    }

    /// A load that overlaps another, as windows on aligned ones, which LLVM will merge. Each of
    /// those holds a byte that is wanted, so it is in a page that may be read.
    pub fn slide(&self, alignments: &Alignments, address: Value, repr: Repr) -> Option<Parts<'a>> {
        let e = self.e;
        let size = i64::from(REGISTER_BYTES);
        let phase = alignments.phase(address)?;
        let (root, offset) = constant_offset(self.function, address);
        let overlapping = alignments.loads.range((root, offset - size + 1)..(root, offset + size));
        if overlapping.count() < 2 {
            return None;
        }
        let ty = repr.held.with_lanes(repr.part_lanes);
        let aligned = |part: i64| {
            let pointer = self.vector_address(alignments, address, part * size - i64::from(phase));
            self.load_part(ty, pointer, Access::aligned(REGISTER_BYTES))
        };
        let window = |(part, _)| window(e, phase, |next| aligned(part + i64::from(next)));
        Some((0..).zip(repr.parts()).map(window).collect())
    }

    /// A shuffle that takes consecutive lanes from `first` on. Dealt lanes stay dealt, and those
    /// parts that only change places cost nothing.
    pub fn shift_lanes(&self, sources: &[Value], first: usize, repr: Repr) -> Parts<'a> {
        let parts: Parts = sources.iter().flat_map(|&source| self.get(source, repr)).collect();
        let deal = usize::from(repr.deal());
        let lanes = usize::from(repr.part_lanes);
        let part = |(at, ty): (usize, Type)| {
            let hand = (first + at % deal) % deal;
            let lane = (first + at % deal) / deal + at / deal * lanes;
            // A single source turns round.
            let source = |next: bool| {
                parts[((lane / lanes + usize::from(next)) * deal + hand) % parts.len()]
            };
            window(self.e, (lane % lanes) as u32 * self.e.bytes(ty.element()), source)
        };
        repr.parts().enumerate().map(part).collect()
    }
}

/// Where a shuffle starts, if it takes consecutive lanes of sources that are as long as it is.
pub fn first_of_run(function: &Function, value: Value) -> Option<usize> {
    let inst = &function[value];
    let Op::Shuffle(picks) = &inst.op else { return None };
    let all = inst.args.len() * picks.len();
    let is_run = picks.windows(2).all(|pair| (usize::from(pair[0]) + 1) % all == pair[1].into());
    (is_run && function.ty(inst.args[0]) == inst.ty).then(|| picks[0].into())
}

/// A register's worth of bytes, from `first` on in one register and then from the next.
fn window<'a>(e: &Emitter<'a>, first: u32, register: impl Fn(bool) -> Reg<'a>) -> Reg<'a> {
    let low = register(false);
    // The form with an immediate reaches seven bytes from either end.
    let (name, count) = match first {
        0 => return low,
        1..8 => ("valignbi", first),
        121.. => ("vlalignbi", REGISTER_BYTES - first),
        _ => ("valignb", first),
    };
    instruction(e, name, low.ty, &[register(true), low, e.constant(e.size_type(), count.into())])
}
