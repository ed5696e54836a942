//! Drops block parameters that only ever hold one other value.

use manylane_analysis::{argument_edges, homes};
use manylane_ir::cfg::{Cfg, EdgeId};
use manylane_ir::{Args, Block, Function, Op, SecondaryMap, Value};
use rustc_hash::FxHashMap;

use crate::edit::{Replacements, retain_params};

/// Says whether a parameter was dropped.
pub(super) fn drop_trivial(function: &mut Function, cfg: &Cfg) -> bool {
    let has_params = |&block: &Block| !function[block].params.is_empty();
    let mut blocks: Vec<Block> = cfg.order[1..].iter().copied().filter(has_params).collect();
    if blocks.is_empty() {
        return false;
    }
    let homes = homes(function, cfg);
    let edges = argument_edges(function, cfg);
    let mut replacements = Replacements::default();
    // The direction alternates: chains of joins settle fastest forward, and nests of loops
    // backward.
    loop {
        let mut changed = false;
        for &block in &blocks {
            changed |= visit(function, cfg, &homes, block, &edges[block], &mut replacements);
        }
        if !changed {
            break;
        }
        blocks.reverse();
    }
    if !replacements.is_empty() {
        retain_params(function, &cfg.order, |param| !replacements.contains(param));
    }
    replacements.apply(function)
}

fn visit(
    function: &mut Function,
    cfg: &Cfg,
    homes: &SecondaryMap<Value, Option<Block>>,
    block: Block,
    edges: &[EdgeId],
    replacements: &mut Replacements,
) -> bool {
    let mut columns = vec![Args::new(); function[block].params.len()];
    for &edge in edges {
        columns.iter_mut().zip(&function[edge].args).for_each(|(column, &arg)| column.push(arg));
    }
    let mut twins = FxHashMap::default();
    let mut changed = false;
    for (index, mut column) in columns.into_iter().enumerate() {
        let param = function[block].params[index];
        if replacements.contains(param) {
            continue;
        }
        column.iter_mut().for_each(|arg| *arg = replacements.resolve(*arg));
        let mut defined = column.iter().filter(|&&v| v != param && function[v].op != Op::Undef);
        let is_available = |value: Value| {
            homes[value].is_none_or(|home| home != block && cfg.dominates(home, block))
        };
        let same = match defined.next() {
            None => function.undef(function.ty(param)),
            Some(&first) if defined.all(|&arg| arg == first) && is_available(first) => first,
            Some(_) => *twins.entry(column).or_insert(param),
        };
        replacements.insert(param, same);
        changed |= same != param;
    }
    changed
}
