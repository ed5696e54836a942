//! Narrowing of dealt values. One instruction shifts, saturates and interleaves.

use manylane_ir::CastOp::{self, *};
use manylane_ir::{BinaryOp, Op, Type, Value};

use super::deal::merge_lanes;
use crate::isa::hexagon::instruction;
use crate::lower::function::Lowering;
use crate::lower::repr::Repr;
use crate::registers::{Parts, Reg};

/// The instruction that halves lanes of this width after shifting them right.
fn shifting(op: CastOp, shift: BinaryOp, bits: u32) -> Option<&'static str> {
    use BinaryOp::{Ashr, Lshr};
    Some(match (op, shift, bits) {
        (SatSigned, Ashr, 16) => "vasrhbsat",
        (SatSignedToUnsigned, Ashr, 16) => "vasrhubsat",
        (SatUnsigned, Lshr, 16) => "vasruhubsat",
        (SatSigned, Ashr, 32) => "vasrwhsat",
        (SatSignedToUnsigned, Ashr, 32) => "vasrwuhsat",
        (SatUnsigned, Lshr, 32) => "vasruwuhsat",
        (Trunc, Ashr | Lshr, 32) => "vasrwh",
        _ => return None,
    })
}

impl<'a> Lowering<'a, '_> {
    pub fn narrow(&self, op: CastOp, wide: Value, to: Repr) -> Option<Parts<'a>> {
        let from = self.own_repr(wide);
        let factor = to.part_lanes / from.part_lanes;
        if from.deal() == 1 || from.deal() < factor {
            return None;
        }
        let from = from.dealt(to.deal() * factor);
        // Of two steps, the first must keep the sign for the second to see.
        let first_op = if factor > 2 && op == SatSignedToUnsigned { SatSigned } else { op };

        let inst = &self.function[wide];
        let count = || {
            self.function.as_constant(inst.args[1]).map(|count| count % u64::from(inst.ty.bits()))
        };
        let half_bits = u64::from(inst.ty.bits() / 2);
        let halved = |source, name: &str, count: Option<u64>| {
            merge_lanes(&self.get(source, from), from.deal(), |even, odd| {
                [self.pack(name, even, odd, count)]
            })
        };
        let parts = match inst.op {
            Op::Binary(BinaryOp::Lshr | BinaryOp::Ashr)
                if op == Trunc && count() == Some(half_bits) =>
            {
                halved(inst.args[0], if half_bits == 8 { "vshuffob" } else { "vshufoh" }, None)
            }
            Op::Binary(shift)
                if let Some(name) = shifting(first_op, shift, inst.ty.bits())
                    && count().is_some_and(|count| count < half_bits) =>
            {
                halved(inst.args[0], name, count())
            }
            _ => self.halve(first_op, &self.get(wide, from), from.deal()),
        };
        Some(if factor > 2 { self.halve(op, &parts, from.deal() / 2) } else { parts })
    }

    pub(super) fn halve(&self, op: CastOp, parts: &[Reg<'a>], deal: u16) -> Parts<'a> {
        let (name, count) = match (op, parts[0].ty.bits()) {
            (Trunc, 16) => ("vshuffeb", None),
            (Trunc, _) => ("vshufeh", None),
            (SatSignedToUnsigned, 16) => ("vsathub", None),
            (SatSigned, 32) => ("vsatwh", None),
            (SatUnsigned, 32) => ("vsatuwuh", None),
            (SatSigned, _) => ("vasrhbsat", Some(0)),
            (SatUnsigned, _) => ("vasruhubsat", Some(0)),
            _ => ("vasrwuhsat", Some(0)),
        };
        merge_lanes(parts, deal, |even, odd| [self.pack(name, even, odd, count)])
    }

    fn pack(&self, name: &str, even: Reg<'a>, odd: Reg<'a>, count: Option<u64>) -> Reg<'a> {
        let ty = Type::int(even.ty.bits() / 2).with_lanes(2 * even.lanes());
        let count = count.map(|count| self.e.constant(Type::I32, count));
        instruction(self.e, name, ty, &[odd, even].into_iter().chain(count).collect::<Parts>())
    }
}
