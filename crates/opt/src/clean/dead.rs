//! Removes instructions and block parameters that nothing needs.

use manylane_ir::cfg::reverse_postorder;
use manylane_ir::{Block, EntitySet, Function, Op, SecondaryMap, Value};

use crate::edit::retain_params;

/// Removes what no effect, branch or result depends on, cycles of parameters included.
pub fn remove_dead_code(function: &mut Function) {
    remove_from(function, &reverse_postorder(function));
}

pub(super) fn remove_from(function: &mut Function, blocks: &[Block]) {
    let live = find_live(function, blocks, |value| function[value].op.has_effect());
    for &block in blocks {
        function[block].insts.retain(|&inst| live.contains(inst));
    }
    retain_params(function, blocks, |param| live.contains(param));
}

/// The values that a branch, a result or a root depends on.
pub(crate) fn find_live(
    function: &Function,
    blocks: &[Block],
    is_root: impl Fn(Value) -> bool,
) -> EntitySet<Value> {
    // The arguments of each parameter, as linked lists in one vector.
    let mut links: Vec<(Value, Option<u32>)> = Vec::new();
    let mut first_link = SecondaryMap::<Value, Option<u32>>::new();
    let mut needed = Vec::new();
    for &block in blocks {
        let data = &function[block];
        needed.extend(data.params.iter().chain(&data.insts).filter(|&&value| is_root(value)));
        needed.extend(data.terminator.operand());
        for edge in data.terminator.edges() {
            for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                let next = first_link[param].replace(links.len() as u32);
                links.push((arg, next));
            }
        }
    }

    let mut live = EntitySet::with_capacity(function.values.len());
    while let Some(value) = needed.pop() {
        if !live.insert(value) {
            continue;
        }
        needed.extend_from_slice(&function[value].args);
        if function[value].op == Op::Param {
            let mut link = first_link[value];
            while let Some(index) = link {
                let (arg, next) = links[index as usize];
                needed.push(arg);
                link = next;
            }
        }
    }
    live
}
