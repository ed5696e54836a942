//! Jump threading: sends an edge past a branch whose outcome the edge's arguments settle.
//!
//! ```text
//! a: jump test(true)                 =>    a: jump yes
//! test(flag): branch flag, yes, no
//! ```

use manylane_analysis::is_cycle_entry;
use manylane_ir::cfg::{Cfg, EdgeId};
use manylane_ir::{Edge, Function, Terminator, Value};

use crate::constants::Constants;
use crate::properties::has_sub_group_operations;
use crate::ssa::repair_with_copies;

/// The longest block that is looked into.
const MAX_INSTRUCTIONS: usize = 6;

/// Redirects each edge whose constant arguments decide all that its target does. No code is copied,
/// and no edge passes the header of a loop. Says whether there was one.
pub fn thread_jumps(function: &mut Function) -> bool {
    let cfg = Cfg::of(function);
    if has_sub_group_operations(function, &cfg.order) {
        return false;
    }
    let mut copies = Vec::new();
    for &block in &cfg.order {
        let data = &function[block];
        let is_decision = data.terminator.edges().len() > 1 && !data.params.is_empty();
        if !is_decision || data.insts.len() > MAX_INSTRUCTIONS || is_cycle_entry(&cfg, block) {
            continue;
        }
        for &from in cfg.predecessors(block) {
            for id in EdgeId::leaving(function, from) {
                if function[id].block == block
                    && let Some(edge) = bypass(function, function[id].clone(), &mut copies)
                {
                    function[id] = edge;
                }
            }
        }
    }
    if !copies.is_empty() {
        repair_with_copies(function, &copies);
    }
    !copies.is_empty()
}

/// An edge to a new block, whose parameters stand for the values of the block passed by.
fn bypass(
    function: &mut Function,
    mut edge: Edge,
    copies: &mut Vec<(Value, Value)>,
) -> Option<Edge> {
    let passed = function[edge.block].clone();
    let mut constants = Constants::default();
    for (&param, &arg) in passed.params.iter().zip(&edge.args) {
        constants.set(param, constants.get(function, arg));
    }
    for &inst in &passed.insts {
        let raw = constants.evaluate(function, inst)?;
        edge.args.push(function.constant(function.ty(inst), raw));
    }
    let [onward] = constants.edges(function, &passed.terminator) else { return None };
    let between = function.add_block();
    for &value in passed.params.iter().chain(&passed.insts) {
        copies.push((value, function.add_param(between, function.ty(value))));
    }
    function[between].terminator = Terminator::Jump(onward.clone());
    function[between].span = passed.span;
    Some(Edge { block: between, ..edge })
}
