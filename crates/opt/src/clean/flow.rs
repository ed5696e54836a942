//! Bypasses empty blocks, and joins blocks that always run together.

use manylane_analysis::is_cycle_entry;
use manylane_ir::cfg::Cfg;
use manylane_ir::{Block, Edge, Function, SecondaryMap, Terminator};

use crate::edit::Replacements;

/// Says whether folding again could find more.
pub(super) fn shorten(function: &mut Function, cfg: &Cfg) -> bool {
    let bypassed = bypass_empty_blocks(function, cfg);
    join_blocks(function, cfg) | bypassed
}

/// Says whether a branch came to have one target, or an impossible one.
fn bypass_empty_blocks(function: &mut Function, cfg: &Cfg) -> bool {
    let mut shortcuts = SecondaryMap::<Block, Option<Edge>>::new();
    let mut foldable = false;
    for &block in cfg.order.iter().rev() {
        let data = &mut function[block];
        for edge in data.terminator.edges_mut() {
            if let Some(shortcut) = &shortcuts[edge.block] {
                *edge = shortcut.clone();
            }
        }
        match &data.terminator {
            // Bypassing a header would make one loop of two.
            Terminator::Jump(edge)
                if data.insts.is_empty()
                    && data.params.is_empty()
                    && !is_cycle_entry(cfg, block) =>
            {
                shortcuts[block] = Some(edge.clone());
            }
            Terminator::Branch { edges: [then, otherwise], .. } => foldable |= then == otherwise,
            _ => {}
        }
    }
    foldable
}

/// Says whether a parameter was replaced.
fn join_blocks(function: &mut Function, cfg: &Cfg) -> bool {
    let mut entries = SecondaryMap::<Block, u32>::with_capacity(function.blocks.len());
    entries[Function::ENTRY] = 1;
    let order = manylane_ir::cfg::reverse_postorder(function);
    for &block in &order {
        function.successors(block).for_each(|next| entries[next] += 1);
    }
    let mut replacements = Replacements::default();
    for &block in cfg.order.iter().filter(|&&block| entries[block] > 0) {
        while let Terminator::Jump(edge) = &function[block].terminator
            && entries[edge.block] == 1
        {
            let edge = edge.clone();
            let next = std::mem::take(&mut function[edge.block]);
            for (&param, &arg) in next.params.iter().zip(&edge.args) {
                replacements.insert(param, arg);
            }
            let data = &mut function[block];
            data.insts.extend(next.insts);
            data.terminator = next.terminator;
            data.span = next.span;
            data.cold |= next.cold && block != Function::ENTRY;
        }
    }
    replacements.apply(function)
}
