//! Looking lanes up in a table of up to 256 entries. One `vlut` serves 32 bytes of it, so a table of
//! wider entries is taken apart into a plane for each byte.

use manylane_ir::{BinaryOp, CastOp, Op, Type, Value};

use crate::isa::hexagon::{REGISTER_BYTES, look_up, permute_pair};
use crate::lower::function::Lowering;
use crate::lower::repr::Repr;
use crate::registers::{Parts, Reg};

const BYTES: Type = Type::I8.with_lanes(REGISTER_BYTES as u16);

impl<'a> Lowering<'a, '_> {
    /// A `Permute`.
    pub fn look_up(&self, table: Value, indices: Value, repr: Repr) -> Option<Parts<'a>> {
        let e = self.e;
        let entries = repr.held.lanes;
        if entries > 256 || !repr.held.is_int() {
            return None;
        }
        let as_bytes = |part| e.bitcast(part, BYTES);
        let size = e.bytes(repr.held.element()) as usize;
        let parts = self.get(table, repr);
        let repeated: Parts =
            parts.iter().copied().map(as_bytes).cycle().take(parts.len().max(size)).collect();
        // For each 128 entries, a register for each byte.
        let planes: Vec<Parts> =
            repeated.chunks(size).map(|entries| self.regroup_bytes(entries, "vdealvdd")).collect();
        let found = self.byte_indices(indices).into_iter().flat_map(|indices| {
            let indices = e.binary_imm(BinaryOp::And, indices, i64::from(entries) - 1);
            let plane = |byte: usize| {
                let step = |found, stretch| {
                    look_up(e, found, indices, planes[stretch as usize / 4][byte], stretch)
                };
                (0..u32::from(entries) / 32).fold(e.int(BYTES, 0), step)
            };
            self.regroup_bytes(&(0..size).map(plane).collect::<Parts>(), "vshuffvdd")
        });
        let found: Parts = found.collect();
        Some(
            repr.parts()
                .zip(found.into_iter().cycle())
                .map(|(ty, part)| e.bitcast(part, ty))
                .collect(),
        )
    }

    /// Deals one, two or four registers of entries into planes, or shuffles them back.
    fn regroup_bytes(&self, registers: &[Reg<'a>], name: &str) -> Parts<'a> {
        let pair = |low, high| permute_pair(self.e, name, [low, high]);
        match *registers {
            [low, high] => pair(low, high).into_iter().collect(),
            [a, b, c, d] if name == "vdealvdd" => {
                let [even_low, odd_low] = pair(a, b);
                let [even_high, odd_high] = pair(c, d);
                let [first, third] = pair(even_low, even_high);
                let [second, fourth] = pair(odd_low, odd_high);
                [first, second, third, fourth].into()
            }
            [first, second, third, fourth] => {
                let [even_low, even_high] = pair(first, third);
                let [odd_low, odd_high] = pair(second, fourth);
                pair(even_low, odd_low).into_iter().chain(pair(even_high, odd_high)).collect()
            }
            _ => registers.into(),
        }
    }

    /// The low bytes of some indices, in whole registers. If they repeat, it is only the first time.
    fn byte_indices(&self, mut indices: Value) -> Parts<'a> {
        let e = self.e;
        let function = self.function;
        if let (Op::Shuffle(picks), &[source]) =
            (&function[indices].op, &function[indices].args[..])
            && let lanes = self.ty(source).lanes
            && lanes.is_power_of_two()
            && (0..).zip(picks.iter()).all(|(at, &pick)| pick == at % lanes)
        {
            indices = source;
        }
        // The vectorizer divides a byte offset by the size of an entry.
        let constant = |value: Value, op| {
            (function[value].op == Op::Binary(op))
                .then(|| function.as_constant(function[value].args[1]))
                .flatten()
        };
        if let Some(count @ ..=2) = constant(indices, BinaryOp::Lshr)
            && constant(function[indices].args[0], BinaryOp::Shl) == Some(count)
        {
            indices = function[function[indices].args[0]].args[0];
        }
        while matches!(function[indices].op, Op::Cast(CastOp::Zext | CastOp::Sext))
            && self.ty(function[indices].args[0]).is_int()
        {
            indices = function[indices].args[0];
        }
        let ty = self.ty(indices);
        let bytes = Repr::standard(e, ty.with_element(Type::I8));
        if let Some(parts) = (ty.bits() > 8 && bytes.part_lanes > 1)
            .then(|| self.narrow(CastOp::Trunc, indices, bytes))
            .flatten()
        {
            return parts;
        }
        let parts = self.parts(indices);
        let filling = (e.bytes(BYTES.with_element(ty.element())) / e.bytes(parts[0].ty)) as usize;
        let repeated: Parts =
            parts.iter().copied().cycle().take(parts.len().max(filling)).collect();
        match ty.bits() {
            8 => e.regroup(&repeated, BYTES.lanes),
            _ => e.convert(CastOp::Trunc, &repeated, Type::I8, BYTES.lanes),
        }
    }
}
