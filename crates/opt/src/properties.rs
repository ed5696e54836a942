//! Quick questions about a whole function.

use manylane_analysis::Uniformity;
use manylane_ir::cfg::{Cfg, reverse_postorder};
use manylane_ir::{BinaryOp, Block, CastOp, EntitySet, Function, Op, Scope, Value};

/// The number of instructions and blocks that the entry reaches.
pub fn size(function: &Function) -> usize {
    reverse_postorder(function).into_iter().map(|block| function[block].insts.len() + 1).sum()
}

/// Whether it matters which work-items of a sub-group share a path. If so, no pass may part or
/// join paths.
pub(crate) fn has_sub_group_operations(function: &Function, order: &[Block]) -> bool {
    let mut ops =
        order.iter().flat_map(|&block| &function[block].insts).map(|&inst| &function[inst].op);
    ops.any(|op| matches!(op, Op::Barrier(scope) | Op::Collective(_, scope) if *scope != Scope::WorkGroup))
}

/// Which values may differ between work-items, as far as the flow of data shows.
pub(crate) fn uniformity(function: &Function) -> Uniformity {
    Uniformity::of_work_items(
        function,
        if function.kernel.is_some() { 0 } else { Uniformity::ALL_AXES },
    )
}

/// The values that addresses are sums and multiples of.
pub(crate) fn address_terms(function: &Function, cfg: &Cfg) -> EntitySet<Value> {
    use BinaryOp::*;
    let insts = || cfg.order.iter().flat_map(|&block| &function[block].insts);
    let mut narrow_data = EntitySet::new();
    for &inst in insts() {
        let data = &function[inst];
        let mut variables = data.args.iter().filter(|&&arg| function.as_constant(arg).is_none());
        let is_data = match data.op {
            Op::Load(_) => data.ty.is_int() && data.ty.bits() < 32,
            _ => {
                data.op.is_pure()
                    && !data.args.is_empty()
                    && variables.all(|&it| narrow_data.contains(it))
            }
        };
        narrow_data.extend(is_data.then_some(inst));
    }
    let mut terms = EntitySet::new();
    for &inst in insts().rev() {
        let data = &function[inst];
        let is_linear = matches!(
            data.op,
            Op::Binary(Add | Sub | Mul | Shl) | Op::Cast(CastOp::Sext | CastOp::Zext)
        );
        // A sum of narrow data has no stride to show.
        let is_data = is_linear && data.args.iter().all(|&arg| narrow_data.contains(arg));
        if is_data {
            terms.remove(inst);
        } else if data.op == Op::PtrAdd || is_linear && terms.contains(inst) {
            terms.extend(data.args.iter().copied());
        }
    }
    terms
}
