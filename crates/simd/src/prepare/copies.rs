//! Copies and fills become loads and stores, which have vector forms.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{BinaryOp, Builder, Function, Inst, Op, Type, Value};

use crate::edit::{counted_loop, rewrite, split_block};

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
            let offset = b.int(Type::I32, offset);
            source_piece(b, source, offset, ty)
        };
        let values: Vec<Value> = offsets.clone().map(load).collect();
        for (offset, value) in offsets.zip(values) {
            let address = b.ptr_add_imm(destination, offset);
            b.store(address, value, piece);
        }
        Some(inst)
    });
}

/// Turns each copy or fill of a constant length into a loop, if `element` gives a size for one of its
/// pointers. The size must divide the length and the alignment. Returns whether there was any.
pub fn copy_by_elements(function: &mut Function, element: impl Fn(Value) -> Option<u32>) -> bool {
    let piece_of = |inst: &Inst| match inst.op {
        Op::Copy(_) | Op::Fill(_) => inst.args[..2].iter().filter_map(|&it| element(it)).min(),
        _ => None,
    };
    let blocks = function.blocks.len();
    for block in reverse_postorder(function) {
        for index in (0..function[block].insts.len()).rev() {
            let inst = function[function[block].insts[index]].clone();
            let Some(piece) = piece_of(&inst) else { continue };
            let rest = split_block(function, block, index + 1);
            function[block].insts.pop();
            let mut b = Builder::new(function, block);
            let length = b.function.as_signed(inst.args[2]).expect("the length is a constant");
            let bounds = [0, length].map(|bound| b.int(Type::I32, bound));
            counted_loop(&mut b, bounds, piece, |b, offset| {
                let value = source_piece(b, inst.args[1], offset, Type::int(piece * 8));
                let address = b.ptr_add(inst.args[0], offset);
                b.store(address, value, piece);
            });
            b.jump(rest, &[]);
        }
    }
    function.blocks.len() > blocks
}

/// What a copy or a fill from `source` writes at an offset.
fn source_piece(b: &mut Builder, source: Value, offset: Value, ty: Type) -> Value {
    if b.ty(source).is_ptr() {
        let address = b.ptr_add(source, offset);
        return b.load(ty, address, ty.bits() / 8);
    }
    let byte = b.resize(source, ty, false);
    b.binary_imm(BinaryOp::Mul, byte, 0x0101_0101_0101_0101)
}
