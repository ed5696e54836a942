//! Runs a loop on its constants alone, to learn its trip count and the size of its unrolled code.

use manylane_analysis::is_cycle_entry;
use manylane_ir::cfg::{Cfg, LoopData};
use manylane_ir::{Block, Function, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::constants::Constants;

/// Instructions that fold cost nothing, but simulating them takes time. At most this many are
/// visited for each unit of the budget.
const STEPS_PER_COST: usize = 4;

pub(super) struct Outcome {
    /// The most times that the header runs.
    pub trips: usize,
    /// The instructions and branches that do not fold.
    pub cost: usize,
}

/// Gives up once the cost passes `budget`, or the trips pass `most_trips`.
pub(super) fn simulate(
    function: &Function,
    cfg: &Cfg,
    data: &LoopData,
    args: &[Value],
    budget: usize,
    most_trips: usize,
) -> Option<Outcome> {
    let mut constants = Constants::default();
    let mut passed = FxHashMap::<Block, Vec<Option<u64>>>::default();
    passed.insert(data.header, args.iter().map(|&arg| constants.get(function, arg)).collect());
    let inside: FxHashSet<Block> = data.blocks.iter().copied().collect();
    let mut outcome = Outcome { trips: 0, cost: 0 };
    let mut steps = 0;
    while passed.contains_key(&data.header) {
        let mut has_decided = false;
        for &block in &data.blocks {
            let Some(args) = passed.remove(&block) else { continue };
            let is_inner_header = block != data.header && is_cycle_entry(cfg, block);
            for (&param, raw) in function[block].params.iter().zip(args) {
                constants.set(param, raw.filter(|_| !is_inner_header));
            }
            for &inst in &function[block].insts {
                let op = &function[inst].op;
                let is_known = constants.evaluate(function, inst).is_some();
                has_decided |= is_known && matches!(op, Op::Compare(_));
                // A constant step of a pointer becomes part of the access.
                let is_free = matches!(op, Op::PtrAdd | Op::Extract | Op::Insert)
                    && constants.get(function, function[inst].args[1]).is_some();
                outcome.cost += usize::from(!is_known && !is_free);
            }
            let edges = constants.edges(function, &function[block].terminator);
            has_decided |= edges.len() < function[block].terminator.edges().len();
            outcome.cost += 4 * edges.len().saturating_sub(1);
            steps += function[block].insts.len() + 1;
            let is_onward = |to: Block| to == data.header || cfg.position(to) > cfg.position(block);
            for edge in
                edges.iter().filter(|edge| inside.contains(&edge.block) && is_onward(edge.block))
            {
                let args = edge.args.iter().map(|&arg| constants.get(function, arg));
                let all = passed.entry(edge.block).or_insert_with(|| args.clone().collect());
                all.iter_mut().zip(args).for_each(|(all, raw)| *all = raw.filter(|_| raw == *all));
            }
        }
        outcome.trips += 1;
        if !has_decided
            || outcome.trips > most_trips
            || outcome.cost > budget
            || steps > budget * STEPS_PER_COST
        {
            return None;
        }
    }
    Some(outcome)
}
