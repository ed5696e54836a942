//! Butterflies, which are accesses to `array[id ^ distance]`. Each is a vector access to
//! consecutive elements, and a permutation of lanes that is its own inverse.

use manylane_ir::{Args, BinaryOp, CastOp, Comparison, Op, Type, Value};

use super::Widener;
use super::forms::On;
use super::mem_ref::MemRef;
use crate::analysis::path_to_butterfly;

/// Where a row's elements lie, which lane each goes with, and which are wanted if not all.
pub struct Butterfly {
    address: Value,
    partners: Value,
    mask: Option<Value>,
}

impl Widener<'_> {
    pub fn butterfly(&mut self, mem: MemRef, on: On) -> Option<Butterfly> {
        let lanes = self.gang.lanes;
        let row = mem.row;
        let path = path_to_butterfly(self.scalar, &self.shapes, lanes, mem.pointer, mem.ty)?;
        let can_mask = matches!(on, On::All) || self.has_masked_access(mem.ty);
        if !can_mask || !self.provenance.is_near(mem.pointer) {
            return None;
        }
        let (&xor, rest) = path.split_last()?;
        let mut operands = [0, 1].map(|index| self.scalar[xor].args[index]);
        operands.sort_by_key(|&operand| self.shapes.shape(operand).lanes.is_uniform());
        let [id, distance] = operands.map(|operand| self.lane(operand, row, 0));
        let whole_gangs = self.b.binary_imm(BinaryOp::And, distance, -i64::from(lanes));
        // The first lane's address again, with the `xor` applied to whole gangs only.
        let mut original = xor;
        let mut address = self.b.binary(BinaryOp::Xor, id, whole_gangs);
        for &value in rest.iter().rev() {
            let inst = &self.scalar[value];
            let arg = |&arg: &Value| if arg == original { address } else { self.lane(arg, row, 0) };
            let args: Args = inst.args.iter().map(arg).collect();
            (original, address) = (value, self.b.emit(inst.op.clone(), inst.ty, &args));
        }

        let distance = self.b.resize(distance, Type::I32, false);
        let distance = self.b.binary_imm(BinaryOp::And, distance, i64::from(lanes - 1));
        let numbers = self.ramp(Type::I32, 1);
        let distances = self.b.splat(distance, lanes);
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
        Some(Butterfly { address, partners, mask })
    }

    pub fn load_butterfly(&mut self, mem: MemRef, butterfly: Butterfly) -> Value {
        let ty = mem.ty.with_lanes(self.gang.lanes);
        let access = self.piece_access(mem);
        let elements = match butterfly.mask {
            Some(mask) => self.b.emit(Op::MaskedLoad(access), ty, &[butterfly.address, mask]),
            None => self.b.emit(Op::Load(access), ty, &[butterfly.address]),
        };
        self.permuted(elements, butterfly.partners)
    }

    pub fn store_butterfly(&mut self, mem: MemRef, butterfly: Butterfly, value: Value) {
        let lanes = self.vector(value, mem.row);
        let access = self.piece_access(mem);
        let elements = self.permuted(lanes, butterfly.partners);
        match butterfly.mask {
            Some(mask) => {
                self.b.effect(Op::MaskedStore(access), &[butterfly.address, elements, mask])
            }
            None => self.b.effect(Op::Store(access), &[butterfly.address, elements]),
        }
    }

    fn permuted(&mut self, vector: Value, indices: Value) -> Value {
        self.b.emit(Op::Permute, self.b.ty(vector), &[vector, indices])
    }
}
