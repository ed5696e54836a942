//! Finds the addresses that lie a constant apart, such as those of a gang's rows.

use manylane_analysis::{Affine, Affines};
use manylane_ir::cfg::Cfg;
use manylane_ir::{Function, Op, Type};
use rustc_hash::FxHashMap;

use crate::Context;
use crate::edit::rewrite;

/// Writes each address that is a constant away from an earlier one of its block as that sum, so that
/// equal loads can be shared. It does nothing unless pointers have 32 bits, and so wrap as their
/// offsets do. Says whether there was such an address.
pub fn relate_addresses(function: &mut Function, context: &Context) -> bool {
    let cfg = Cfg::of(function);
    let mut affines = Affines::modulo(32);
    let mut first = FxHashMap::default();
    context.address_bits == 32
        && rewrite(function, &cfg, context, |folder, inst, _| {
            let ty = folder.ty(inst);
            let data = &folder.function[inst];
            let (Op::PtrAdd, &[base, offset], 1) = (&data.op, &data.args[..], ty.lanes) else {
                return None;
            };
            let Affine { terms, constant } =
                Some(affines.of(folder.function, offset)).filter(|it| !it.terms.is_empty())?;
            let (earlier, from) = *first
                .entry((folder.block, base, terms))
                .or_insert_with(|| (folder.emit(Op::PtrAdd, ty, &[base, offset]), constant));
            let distance = folder.constant(Type::I32, (constant - from) as u64);
            Some(folder.emit(Op::PtrAdd, ty, &[earlier, distance]))
        })
}
