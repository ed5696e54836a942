//! Quick questions about a whole function.

use manylane_ir::cfg::{Cfg, reverse_postorder};
use manylane_ir::{BinaryOp, Block, CastOp, EntitySet, Function, Op, Query, Scope, Value};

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

/// The values that depend on one for which `is_source` holds, through operands and edges, and
/// those values themselves.
pub(crate) fn dependents(
    function: &Function,
    cfg: &Cfg,
    is_source: impl Fn(Value) -> bool,
) -> EntitySet<Value> {
    /// Past this many sweeps, every parameter is taken to depend on a source.
    const MAX_SWEEPS: usize = 6;
    let mut found = EntitySet::with_capacity(function.values.len());
    found.extend(function.params().iter().copied().filter(|&param| is_source(param)));
    for sweep in 0.. {
        let mut again = false;
        for &block in &cfg.order {
            for &inst in &function[block].insts {
                if is_source(inst) || function[inst].args.iter().any(|&arg| found.contains(arg)) {
                    found.insert(inst);
                }
            }
            for edge in function[block].terminator.edges() {
                for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                    if (found.contains(arg) || sweep >= MAX_SWEEPS) && found.insert(param) {
                        again |= cfg.position(edge.block) <= cfg.position(block);
                    }
                }
            }
        }
        if !again {
            break;
        }
    }
    found
}

/// The values that may differ between work-items, as far as the flow of data shows.
pub(crate) fn varying(function: &Function, cfg: &Cfg) -> EntitySet<Value> {
    dependents(function, cfg, |value| match function[value].op {
        Op::Param => function.kernel.is_none(),
        Op::Query(query, _) => matches!(query, Query::GlobalId | Query::LocalId),
        Op::SlotAddress(_) | Op::Atomic(_) | Op::Collective(..) => true,
        _ => false,
    })
}

/// The values that addresses are sums and multiples of.
pub(crate) fn address_terms(function: &Function, cfg: &Cfg) -> EntitySet<Value> {
    use BinaryOp::*;
    let mut terms = EntitySet::new();
    for &inst in cfg.order.iter().flat_map(|&block| &function[block].insts).rev() {
        let data = &function[inst];
        let is_linear = matches!(
            data.op,
            Op::Binary(Add | Sub | Mul | Shl) | Op::Cast(CastOp::Sext | CastOp::Zext)
        );
        if data.op == Op::PtrAdd || is_linear && terms.contains(inst) {
            terms.extend(data.args.iter().copied());
        }
    }
    terms
}
