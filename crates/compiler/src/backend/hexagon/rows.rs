//! Finds the loads that a gang's rows have in common.

use manylane_analysis::{Affine, Affines};
use manylane_ir::cfg::Cfg;
use manylane_ir::{Function, LaunchFacts, Module, Op, Type};
use manylane_opt::{Context, clean_up, forward_loads, rewrite};
use rustc_hash::FxHashMap;

/// Has the rows of a gang share their loads, and what they compute from them. HVX loads one vector
/// a packet.
pub fn share_rows(module: &mut Module) {
    let facts = LaunchFacts::default();
    let context = Context::new(module.address_bits, &facts);
    for function in module.functions.values_mut().filter(|function| !function.imported) {
        if relate_addresses(function, &context) {
            clean_up(function, &context);
            forward_loads(function, &context);
            clean_up(function, &context);
        }
    }
}

/// Writes each address that is a constant away from an earlier one of its block as that sum, so that
/// equal loads can be shared. Pointers have 32 bits, and so wrap as their offsets do.
/// Says whether there was such an address.
fn relate_addresses(function: &mut Function, context: &Context) -> bool {
    let cfg = Cfg::of(function);
    let mut affines = Affines::modulo(32);
    let mut first = FxHashMap::default();
    rewrite(function, &cfg, context, |folder, inst, _| {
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
