//! What is known in a block because of the way that control reached it.

use manylane_ir::Comparison::{self, *};
use manylane_ir::cfg::{Cfg, EdgeId};
use manylane_ir::{BinaryOp, Block, Function, Op, SecondaryMap, Terminator, UnaryOp, Value};
use smallvec::SmallVec;

/// The block that defines each value. Constants have none.
pub fn homes(function: &Function, cfg: &Cfg) -> SecondaryMap<Value, Option<Block>> {
    let mut homes = SecondaryMap::with_capacity(function.values.len());
    for &block in &cfg.order {
        for &value in function[block].params.iter().chain(&function[block].insts) {
            homes[value] = Some(block);
        }
    }
    homes
}

/// The condition and outcome of the branch that alone leads to `block`, if there is one.
pub fn deciding_branch(function: &Function, cfg: &Cfg, block: Block) -> Option<(Value, bool)> {
    let [from] = *cfg.predecessors(block) else { return None };
    let Terminator::Branch { condition, edges: [then, otherwise] } = &function[from].terminator
    else {
        return None;
    };
    (then.block != otherwise.block).then_some((*condition, then.block == block))
}

/// The edges that lead to each block that has parameters.
pub fn argument_edges(function: &Function, cfg: &Cfg) -> SecondaryMap<Block, Vec<EdgeId>> {
    let mut edges = SecondaryMap::<Block, Vec<_>>::new();
    for edge in cfg.order.iter().flat_map(|&from| EdgeId::leaving(function, from)) {
        let to = function[edge].block;
        if !function[to].params.is_empty() {
            edges[to].push(edge);
        }
    }
    edges
}

/// Whether an edge leads back to `block` from no earlier in the order.
pub fn is_cycle_entry(cfg: &Cfg, block: Block) -> bool {
    cfg.predecessors(block).last().is_some_and(|&from| cfg.position(from) >= cfg.position(block))
}

/// The comparison that holds exactly when this one does not, if there is one.
pub fn negation(relation: Comparison, x: Value, y: Value) -> Option<(Comparison, Value, Value)> {
    Some(match relation {
        Eq => (Ne, x, y),
        Ne => (Eq, x, y),
        Feq => (Fne, x, y),
        Fne => (Feq, x, y),
        Slt => (Sle, y, x),
        Sle => (Slt, y, x),
        Ult => (Ule, y, x),
        Ule => (Ult, y, x),
        Flt | Fle => return None,
    })
}

/// The booleans that are known once `condition` has had `outcome`, itself included.
pub fn implied(
    function: &Function,
    condition: Value,
    outcome: bool,
) -> SmallVec<[(Value, bool); 8]> {
    const MOST: usize = 24;
    let mut known = SmallVec::<[_; 8]>::from_slice(&[(condition, outcome)]);
    let mut next = 0;
    while let Some(&(value, outcome)) = known.get(next).filter(|_| next < MOST) {
        let args = function[value].args.iter();
        match (&function[value].op, outcome) {
            (Op::Binary(BinaryOp::And), true) | (Op::Binary(BinaryOp::Or), false) => {
                known.extend(args.map(|&arg| (arg, outcome)));
            }
            (Op::Unary(UnaryOp::Not), _) => known.extend(args.map(|&arg| (arg, !outcome))),
            _ => {}
        }
        next += 1;
    }
    known
}
