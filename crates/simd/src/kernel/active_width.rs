//! Shortens the loop over gangs, where a region does its work under `if (local_id < n)`.

use manylane_ir::cfg::Cfg;
use manylane_ir::{
    BinaryOp, Block, Builder, CastOp, Comparison, Function, Op, Query, Terminator, Type, UnaryOp,
    Value,
};
use rustc_hash::FxHashMap;

use super::regions::Region;
use crate::edit::copy_expression;

/// The deepest condition or bound that is looked into.
const DEEPEST: u32 = 8;

/// Only work-items with `local_id < bound`, or `<=` if `inclusive`, have work to do.
#[derive(Clone, Copy, PartialEq)]
struct Limit {
    bound: Value,
    inclusive: bool,
}

/// Appends the computation of how many work-items along x have anything to do, apart from setting
/// the group's variables. `args` are the region's, and `width` is the group's.
pub fn active_width(
    b: &mut Builder,
    region: &Region,
    args: &[Value],
    width: Value,
) -> Option<Value> {
    let function = &region.function;
    let outputs = &function.params()[function.params().len() - region.outputs.len()..];
    let cfg = Cfg::of(function);
    let works = |&inst: &Value| match function[inst].op {
        Op::Store(_) => !outputs.contains(&function[inst].args[0]),
        ref op => op.has_effect() || op.is_convergent(),
    };
    let mut limits = Vec::new();
    for &block in cfg.order.iter().filter(|&&block| function[block].insts.iter().any(works)) {
        let mut dominators = std::iter::successors(Some(block), |&block| cfg.dominator(block));
        let limit = dominators.find_map(|block| limit_on_entry(function, &cfg, block))?;
        limits.extend((!limits.contains(&limit)).then_some(limit));
    }

    let mut copies: FxHashMap<_, _> =
        function.params().iter().copied().zip(args.iter().copied()).collect();
    let mut most = b.int(Type::I32, 1);
    for Limit { bound, inclusive } in limits {
        let bound =
            copy_expression(b, bound, &mut copies, &|_, value| Some(function[value].clone()));
        let width = b.resize(width, b.ty(bound), false);
        let bound = b.binary(BinaryOp::Umin, bound, width);
        let bound = b.resize(bound, Type::I32, false);
        let count = b.binary_imm(BinaryOp::Add, bound, inclusive.into());
        most = b.binary(BinaryOp::Umax, most, count);
    }
    Some(most)
}

fn limit_on_entry(function: &Function, cfg: &Cfg, block: Block) -> Option<Limit> {
    let &[from] = cfg.predecessors(block) else { return None };
    let Terminator::Branch { condition, edges } = &function[from].terminator else { return None };
    let taken = edges[0].block == block;
    limit_given(function, *condition, taken, 0).filter(|_| edges[0].block != edges[1].block)
}

fn limit_given(function: &Function, condition: Value, holds: bool, depth: u32) -> Option<Limit> {
    use Comparison::*;
    let args = &function[condition].args;
    let (id, bound, inclusive) = match (&function[condition].op, holds) {
        _ if depth == DEEPEST => return None,
        (Op::Unary(UnaryOp::Not), _) => return limit_given(function, args[0], !holds, depth + 1),
        (Op::Binary(BinaryOp::And), true) | (Op::Binary(BinaryOp::Or), false) => {
            return args.iter().find_map(|&arg| limit_given(function, arg, holds, depth + 1));
        }
        (Op::Compare(Slt | Ult), true) => (args[0], args[1], false),
        (Op::Compare(Sle | Ule), true) => (args[0], args[1], true),
        (Op::Compare(Sle | Ule), false) => (args[1], args[0], false),
        (Op::Compare(Slt | Ult), false) => (args[1], args[0], true),
        (Op::Compare(Eq), true) | (Op::Compare(Ne), false) => {
            let id = usize::from(!is_local_x(function, args[0]));
            (args[id], args[1 - id], true)
        }
        _ => return None,
    };
    (is_local_x(function, id) && is_known_on_entry(function, bound, 0))
        .then_some(Limit { bound, inclusive })
}

fn is_local_x(function: &Function, value: Value) -> bool {
    match function[value].op {
        Op::Query(Query::LocalId, 0) => true,
        Op::Cast(CastOp::Trunc | CastOp::Sext | CastOp::Zext)
            if function.ty(value).bits() >= 16 =>
        {
            is_local_x(function, function[value].args[0])
        }
        _ => false,
    }
}

/// Whether the whole group agrees on a value before the region runs.
fn is_known_on_entry(function: &Function, value: Value, depth: u32) -> bool {
    match function[value].op {
        Op::Param => function.params().contains(&value),
        Op::Query(Query::GlobalId | Query::LocalId | Query::Lane, _) => false,
        ref op => {
            let known = |&arg: &Value| is_known_on_entry(function, arg, depth + 1);
            op.is_pure() && depth < DEEPEST && function[value].args.iter().all(known)
        }
    }
}
