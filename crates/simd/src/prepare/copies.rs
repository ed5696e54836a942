//! Small copies and fills become loads and stores, which have vector forms.

use manylane_ir::{BinaryOp, Function, Op, Type, Value};

use crate::edit::rewrite;

const MOST_PIECES: u64 = 32;

pub fn expand_small_copies(function: &mut Function) {
    rewrite(function, |b, inst| {
        let (Op::Copy(access) | Op::Fill(access)) = b.function[inst].op else { return None };
        let &[destination, source, bytes] = b.function[inst].args.as_slice() else { return None };
        let bytes = b.function.as_constant(bytes).filter(|_| !access.volatile)?;
        let piece = access.align.min(4).min(1 << bytes.trailing_zeros().min(2));
        if bytes / u64::from(piece) > MOST_PIECES {
            return None;
        }
        let ty = Type::int(piece * 8);
        let offsets = (0..bytes as i64).step_by(piece as usize);
        // All loads come first, because the ranges may overlap.
        let load = |offset| {
            if b.ty(source).is_ptr() {
                let address = b.ptr_add_imm(source, offset);
                return b.load(ty, address, piece);
            }
            let byte = b.resize(source, ty, false);
            b.binary_imm(BinaryOp::Mul, byte, 0x0101_0101)
        };
        let values: Vec<Value> = offsets.clone().map(load).collect();
        for (offset, value) in offsets.zip(values) {
            let address = b.ptr_add_imm(destination, offset);
            b.store(address, value, piece);
        }
        Some(inst)
    });
}
