//! Accesses to `array[id ^ distance]`: consecutive elements, and a permutation of lanes that is its
//! own inverse.

use manylane_ir::{Args, BinaryOp, CastOp, Comparison, Op, Type, Value};

use super::Widener;
use super::forms::On;
use super::places::Place;
use crate::analysis::path_to_exchange;

/// Where a row's elements lie, which lane each goes with, and which are wanted if not all.
pub struct Exchange {
    address: Value,
    partners: Value,
    mask: Option<Value>,
}

impl Widener<'_> {
    pub(super) fn exchange(&mut self, place: Place, on: On) -> Option<Exchange> {
        let (lanes, row) = (self.gang.lanes, place.row);
        let path = path_to_exchange(self.scalar, &self.shapes, lanes, place.pointer, place.ty)?;
        let can_mask = matches!(on, On::All) || self.has_masked_access(place.ty);
        if !can_mask || !self.provenance.is_near(place.pointer) {
            return None;
        }
        let (&xor, rest) = path.split_last()?;
        let mut operands = [0, 1].map(|index| self.scalar[xor].args[index]);
        operands.sort_by_key(|&operand| self.shapes.shape(operand).lanes.is_uniform());
        let [id, distance] = operands.map(|operand| self.lane(operand, row, 0));
        let whole_gangs = self.b.binary_imm(BinaryOp::And, distance, -i64::from(lanes));
        let mut first = (xor, self.b.binary(BinaryOp::Xor, id, whole_gangs));
        for &value in rest.iter().rev() {
            let inst = &self.scalar[value];
            let arg = |&arg: &Value| if arg == first.0 { first.1 } else { self.lane(arg, row, 0) };
            let args: Args = inst.args.iter().map(arg).collect();
            first = (value, self.b.emit(inst.op.clone(), inst.ty, &args));
        }

        let distance = self.b.resize(distance, Type::I32, false);
        let distance = self.b.binary_imm(BinaryOp::And, distance, i64::from(lanes - 1));
        let (numbers, distances) = (self.ramp(Type::I32, 1), self.b.splat(distance, lanes));
        let partners = self.b.binary(BinaryOp::Xor, numbers, distances);
        let mask = match on {
            On::All => None,
            On::Together(_) => Some(self.mask_vector(on)),
            On::Some(mask) => {
                let words = self.b.cast(CastOp::Sext, mask, self.b.ty(partners));
                let words = self.permuted(words, partners);
                Some(self.b.compare_imm(Comparison::Slt, words, 0))
            }
        };
        Some(Exchange { address: first.1, partners, mask })
    }

    pub(super) fn load_exchanged(&mut self, place: Place, exchange: Exchange) -> Value {
        let (ty, access) = (place.ty.with_lanes(self.gang.lanes), self.piece_access(place));
        let elements = match exchange.mask {
            Some(mask) => self.b.emit(Op::MaskedLoad(access), ty, &[exchange.address, mask]),
            None => self.b.emit(Op::Load(access), ty, &[exchange.address]),
        };
        self.permuted(elements, exchange.partners)
    }

    pub(super) fn store_exchanged(&mut self, place: Place, exchange: Exchange, value: Value) {
        let (lanes, access) = (self.vector(value, place.row), self.piece_access(place));
        let elements = self.permuted(lanes, exchange.partners);
        match exchange.mask {
            Some(mask) => {
                self.b.effect(Op::MaskedStore(access), &[exchange.address, elements, mask])
            }
            None => self.b.effect(Op::Store(access), &[exchange.address, elements]),
        }
    }

    fn permuted(&mut self, vector: Value, indices: Value) -> Value {
        self.b.emit(Op::Permute, self.b.ty(vector), &[vector, indices])
    }
}
