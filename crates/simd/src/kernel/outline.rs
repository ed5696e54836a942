//! Keeps the code of a very large gang out of the loops that run it.
//!
//! Within a loop, thousands of invariants would be hoisted and stay live across thousands of blocks,
//! and register allocation would take quadratic time.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{Args, Builder, Function, Op, Type};

use crate::added::Calling;
use crate::edit::rewrite;
use crate::gang::Setting;

const MOST_INLINED_BLOCKS: usize = 256;

/// If `gang` is that large, moves its code to a function of its own.
pub fn outline_if_large(gang: &mut Function, setting: &Setting) {
    if reverse_postorder(gang).len() <= MOST_INLINED_BLOCKS {
        return;
    }
    let caller = gang.with_same_params(gang.result);
    let mut callee = std::mem::replace(gang, caller);
    setting.clean_up(&mut callee);

    // Only the function that runs the tile can answer queries.
    let mut args = Args::from(gang.params());
    let mut b = Builder::new(gang, Function::ENTRY);
    let mut answers = Vec::new();
    rewrite(&mut callee, |own, inst| {
        let (query @ Op::Query(..), ty) = (own.function[inst].op.clone(), own.ty(inst)) else {
            return None;
        };
        let known = answers.iter().find(|(asked, _)| *asked == query).map(|&(_, param)| param);
        Some(known.unwrap_or_else(|| {
            let param = own.function.add_param(Function::ENTRY, ty);
            args.push(b.emit(query.clone(), ty, &[]));
            answers.push((query, param));
            param
        }))
    });
    let ty = callee.result;
    let result = b.emit(Op::Call(setting.add_function(callee, Calling::Vectorized)), ty, &args);
    b.ret((ty != Type::VOID).then_some(result));
}
