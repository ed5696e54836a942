//! Unrolls loops fully, when constants decide or bound how often they run.

mod counted;
mod partial;
mod simulate;

use std::cell::LazyCell;

use manylane_analysis::{Ranges, Uniformity, homes};
use manylane_ir::abi::MAX_GROUP_SIZE;
use manylane_ir::cfg::{Cfg, EdgeId, Loop, LoopData, Loops};
use manylane_ir::{
    BinaryOp, Block, EntitySet, Function, Op, SecondaryMap, Slot, Terminator, Unroll, Value,
};

use crate::copy::Copier;
use crate::edit::{edges_to, funnel, loop_exits, make_preheaders, split_edge};
use crate::hoist::preheader;
use crate::properties::size;
use crate::ssa::repair_with_copies;
use crate::{Context, Folder, Options};
pub use partial::{MainLoop, add_main_loop, is_counted, unroll_counted};
use simulate::{Outcome, simulate};

/// The most instructions that an ordinary loop may become.
const BUDGET: usize = 320;
/// The same, for a loop whose counter indexes an array or vector that could then live in registers.
const PROMOTING_BUDGET: usize = 4000;
/// The same, for a loop that the source asks to have unrolled.
const HINTED_BUDGET: usize = 40_000;
/// The most copies of a loop that may stop after any of them.
const MAX_BOUNDED_TRIPS: u64 = 7;
/// The steps of a tree over the largest work-group.
const MAX_TREE_LEVELS: usize = MAX_GROUP_SIZE.ilog2() as usize;
/// No loop is unrolled that would make its function larger than this.
pub const MAX_UNROLLED_INSTRUCTIONS: usize = 200_000;
/// The largest array that is worth keeping in registers, or spilling from them.
const MAX_PROMOTED_BYTES: u32 = 1024;

/// Unrolls the innermost loops that can be and are worth it, and says whether there was one. Outer
/// loops may qualify once the function has been cleaned.
pub fn unroll_loops(function: &mut Function, context: &Context, options: &Options) -> bool {
    let (cfg, loops) = make_preheaders(function);
    let chosen = choose(function, &cfg, &loops, context, options);
    if chosen.is_empty() {
        return false;
    }
    close_exits(function, &cfg, &loops, chosen.iter().map(|choice| choice.id));

    let snapshot = function.clone();
    let new_cfg = Cfg::of(&snapshot);
    let mut copier = Copier::new(&snapshot, &new_cfg, None);
    let mut folder = Folder::new(function, context);
    for Choice { id, trips, last_exit } in chosen {
        if let Some(exit) = last_exit {
            folder.function[exit.from].terminator = Terminator::Jump(folder.function[exit].clone());
        }
        folder.block = preheader(&cfg, &loops, id);
        for _ in 0..trips {
            if !copy_once(&mut folder, &mut copier, &loops[id].blocks) {
                break;
            }
        }
    }
    true
}

/// Replaces the jump from the folder's block to the header of `blocks` with one iteration. Says
/// whether there may be another, and if so leaves the folder in a block that jumps to the header.
fn copy_once(folder: &mut Folder, copier: &mut Copier, blocks: &[Block]) -> bool {
    let enter = std::mem::take(&mut folder.function[folder.block].terminator);
    let mut back_edges = Vec::new();
    for border in copier.copy(folder, blocks, &enter.edges()[0].args) {
        let edges = border.edges.into_iter().map(|index| EdgeId { from: border.block, index });
        back_edges.extend(edges.filter(|&edge| folder.function[edge].block == blocks[0]));
    }
    let function = &mut *folder.function;
    folder.block = match *back_edges {
        [] => return false,
        [EdgeId { from, .. }]
            if matches!(function[from].terminator, Terminator::Jump(_)) && !function[from].cold =>
        {
            from
        }
        _ => funnel(function, &back_edges, blocks[0]),
    };
    true
}

struct Choice {
    id: Loop,
    /// How many copies are put before the loop.
    trips: usize,
    /// The edge by which the loop is sure to be left after those, if folding would not show that.
    last_exit: Option<EdgeId>,
}

/// Loops of which none holds another.
fn choose(
    function: &Function,
    cfg: &Cfg,
    loops: &Loops,
    context: &Context,
    options: &Options,
) -> Vec<Choice> {
    if loops.all.is_empty() {
        return Vec::new();
    }
    let indexing = promoting_instructions(function, cfg);
    let homes = homes(function, cfg);
    let ranges = LazyCell::new(|| Ranges::new(function, context));
    let mut room = MAX_UNROLLED_INSTRUCTIONS.saturating_sub(size(function));
    let mut chosen = Vec::new();
    let mut waiting = EntitySet::new();
    let mut outer = EntitySet::new();
    for (id, data) in loops.all.iter() {
        outer.extend(data.parent);
        if waiting.contains(id) {
            waiting.extend(data.parent);
            continue;
        }
        let insts = || data.blocks.iter().flat_map(|&block| &function[block].insts);
        // Each barrier, or inner loop, that is copied costs the vectorizer far more than its size.
        let is_simple = || {
            !outer.contains(id) && !insts().any(|&inst| matches!(function[inst].op, Op::Barrier(_)))
        };
        let (budget, most_trips) = match function[data.header].unroll {
            Unroll::Never | Unroll::By(1) => continue,
            Unroll::Fully => (HINTED_BUDGET, usize::MAX),
            Unroll::By(count) => (HINTED_BUDGET, count as usize + 1),
            Unroll::Auto if insts().any(|&inst| indexing.contains(inst)) => {
                (PROMOTING_BUDGET, usize::MAX)
            }
            Unroll::Auto if is_simple() && !function[data.header].cold => (BUDGET, usize::MAX),
            Unroll::Auto
                if options.unroll_trees && !outer.contains(id) && is_tree(function, data) =>
            {
                (BUDGET, MAX_TREE_LEVELS + 1)
            }
            // Any other loop is still removed if it runs only once.
            Unroll::Auto => (HINTED_BUDGET, 2),
        };
        let enter = &function[preheader(cfg, loops, id)].terminator.edges()[0];
        let budget = budget.min(room);
        let exact = simulate(function, cfg, data, &enter.args, budget, most_trips);
        let bounded = || {
            let counted = counted::recognize(function, cfg, loops, &homes, id)?;
            let passes = counted.most_passes(function, &ranges, enter.args[counted.counter])?;
            let trips = Some(passes).filter(|&passes| passes <= MAX_BOUNDED_TRIPS)? as usize;
            let cost = trips * (insts().count() + data.blocks.len());
            (cost <= budget && trips < most_trips)
                .then_some((cost, Choice { id, trips, last_exit: Some(counted.exit) }))
        };
        let exact =
            exact.map(|Outcome { cost, trips }| (cost, Choice { id, trips, last_exit: None }));
        if let Some((cost, choice)) = exact.or_else(bounded) {
            room -= cost;
            chosen.push(choice);
            waiting.extend(data.parent);
        }
    }
    chosen
}

/// Whether a loop halves or doubles a counter.
fn is_tree(function: &Function, data: &LoopData) -> bool {
    use BinaryOp::*;
    let back_edges = data.latches.iter().flat_map(|&latch| edges_to(function, latch, data.header));
    back_edges.flat_map(|edge| edge.args.iter().zip(&function[data.header].params)).any(
        |(&next, &counter)| {
            let step = &function[next];
            matches!(step.op, Op::Binary(Shl | Lshr | Ashr | Sdiv)) && step.args[0] == counter
        },
    )
}

/// The instructions that index a vector or small slot by a value that only counters decide, where
/// nothing else stands in the way of keeping it in registers.
fn promoting_instructions(function: &Function, cfg: &Cfg) -> EntitySet<Value> {
    let dynamic = Uniformity::of_sources(function, |value| {
        let data = &function[value];
        !data.op.is_pure() || data.args.is_empty()
    });
    let mut slots = SecondaryMap::<Value, Option<Slot>>::new();
    let mut unpromotable = EntitySet::new();
    let mut indexing = Vec::new();
    for &inst in cfg.order.iter().flat_map(|&block| &function[block].insts) {
        let data = &function[inst];
        match data.op {
            Op::SlotAddress(slot) if function.slots[slot].size <= MAX_PROMOTED_BYTES => {
                slots[inst] = Some(slot)
            }
            Op::Cast(_) if data.ty.is_ptr() => slots[inst] = slots[data.args[0]],
            Op::PtrAdd | Op::Extract | Op::Insert => {
                let slot = slots[data.args[0]];
                let index = data.args[1];
                slots[inst] = slot;
                if dynamic.varies(index) {
                    unpromotable.extend(slot);
                } else if !function[index].op.is_floating()
                    && (slot.is_some() || data.op != Op::PtrAdd)
                {
                    indexing.push(inst);
                }
            }
            Op::Call(_) | Op::Select => {
                unpromotable.extend(data.args.iter().filter_map(|&arg| slots[arg]))
            }
            _ => {}
        }
    }
    indexing.retain(|&inst| slots[inst].is_none_or(|slot| !unpromotable.contains(slot)));
    let mut promoting = EntitySet::new();
    promoting.extend(indexing);
    promoting
}

/// Makes each value that outlives one of the loops leave it as an argument of an edge, so that each
/// copy of the body can pass its own.
fn close_exits(
    function: &mut Function,
    cfg: &Cfg,
    loops: &Loops,
    chosen: impl Iterator<Item = Loop> + Clone,
) {
    let homes = homes(function, cfg);
    let mut owners = SecondaryMap::<Block, Option<Loop>>::new();
    for id in chosen.clone() {
        loops[id].blocks.iter().for_each(|&block| owners[block] = Some(id));
    }
    let mut outliving = SecondaryMap::<Loop, Vec<(Value, Block)>>::new();
    let mut seen = EntitySet::new();
    for &block in &cfg.order {
        let data = &function[block];
        let operands = data.insts.iter().flat_map(|&inst| function[inst].args.iter().copied());
        let own = operands.chain(data.terminator.operand()).map(|value| (value, block));
        let passed = data
            .terminator
            .edges()
            .iter()
            .flat_map(|edge| edge.args.iter().map(|&arg| (arg, edge.block)));
        for (value, user) in own.chain(passed) {
            if let Some(home) = homes[value]
                && let Some(id) = owners[home]
                && (owners[block] != Some(id) || owners[user] != Some(id))
                && seen.insert(value)
            {
                outliving[id].push((value, home));
            }
        }
    }
    let mut copies = Vec::new();
    for id in chosen.filter(|&id| !outliving[id].is_empty()) {
        for edge in loop_exits(function, loops, id) {
            let exit = split_edge(function, edge);
            for &(value, _) in
                outliving[id].iter().filter(|&&(_, home)| cfg.dominates(home, edge.from))
            {
                copies.push((value, function.add_param(exit, function.ty(value))));
                function[edge].args.push(value);
            }
        }
    }
    if !copies.is_empty() {
        repair_with_copies(function, &copies);
    }
}
