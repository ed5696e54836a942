//! One walk down the dominator tree that folds every instruction and branch.

use manylane_analysis::implied;
use manylane_analysis::{deciding_branch, is_cycle_entry};
use manylane_ir::cfg::Cfg;
use manylane_ir::{Block, EntitySet, Function, SecondaryMap, Terminator, Value};
use rustc_hash::FxHashMap;

use crate::edit::{Replacements, dominator_preorder, retain_params};
use crate::{Context, Folder};

/// What the edges seen so far pass to a parameter.
#[derive(Clone, Copy, Default)]
pub(crate) enum Incoming {
    #[default]
    Nothing,
    Always(Value),
    Various,
}

impl Incoming {
    pub(crate) fn meet(&mut self, arg: Value) {
        *self = match *self {
            Incoming::Nothing => Incoming::Always(arg),
            Incoming::Always(same) if same == arg => Incoming::Always(arg),
            _ => Incoming::Various,
        };
    }
}

/// Says whether an edge was removed.
pub(super) fn fold_all(function: &mut Function, cfg: &Cfg, context: &Context) -> bool {
    let mut folder = Folder::with_dominators(function, context, cfg);
    let mut replacements = Replacements::default();
    let mut incoming = SecondaryMap::<Value, Incoming>::new();
    let mut conditions = Conditions::default();
    let mut reached = EntitySet::new();
    reached.insert(Function::ENTRY);
    let mut removed_edge = false;
    let mut removed_param = false;

    let mut visited = Vec::with_capacity(cfg.order.len());
    for block in dominator_preorder(cfg) {
        if !reached.contains(block) && !has_side_entry(cfg, block) {
            continue;
        }
        visited.push(block);
        if !is_cycle_entry(cfg, block) {
            for &param in &folder.function[block].params {
                if let Incoming::Always(value) = incoming[param] {
                    replacements.insert(param, value);
                    removed_param = true;
                }
            }
        }
        conditions.enter(folder.function, cfg, block);

        let insts = folder.restart(block);
        let mut terminator = std::mem::take(&mut folder.function[block].terminator);
        for inst in insts {
            for index in 0..folder.function[inst].args.len() {
                let arg = replacements.resolve(folder.function[inst].args[index]);
                folder.function[inst].args[index] =
                    conditions.decide(folder.function, cfg, block, arg);
            }
            let folded = folder.place(inst);
            replacements.insert(inst, folded);
        }
        for value in terminator.values_mut() {
            *value = conditions.decide(folder.function, cfg, block, replacements.resolve(*value));
        }
        let edges = terminator.edges().len();
        let terminator = folder.fold_terminator(terminator);
        let terminator = avoid_unreachable(folder.function, block, terminator);
        removed_edge |= terminator.edges().len() != edges;
        for edge in terminator.edges() {
            reached.insert(edge.block);
            for (&param, &arg) in folder.function[edge.block].params.iter().zip(&edge.args) {
                incoming[param].meet(arg);
            }
        }
        folder.function[block].terminator = terminator;
    }
    if removed_param {
        retain_params(function, &visited, |param| !replacements.contains(param));
    }
    removed_edge
}

/// Whether a block later in the order may still lead here, without passing here first.
fn has_side_entry(cfg: &Cfg, block: Block) -> bool {
    let later = |from: Block| cfg.position(from) > cfg.position(block);
    cfg.predecessors(block).iter().any(|&from| later(from) && !cfg.dominates(block, from))
}

/// A branch cannot lead to a block that is undefined to reach.
fn avoid_unreachable(function: &Function, block: Block, terminator: Terminator) -> Terminator {
    let is_dead_end = |target: Block| {
        let data = &function[target];
        target != block && data.insts.is_empty() && data.terminator == Terminator::Unreachable
    };
    match terminator {
        Terminator::Branch { edges: [dead, live], .. } if is_dead_end(dead.block) => {
            Terminator::Jump(live)
        }
        Terminator::Branch { edges: [live, dead], .. } if is_dead_end(dead.block) => {
            Terminator::Jump(live)
        }
        other => other,
    }
}

/// Booleans that a branch has tested, each with its outcome and the block from which that holds.
#[derive(Default)]
struct Conditions(FxHashMap<Value, (bool, Block)>);

impl Conditions {
    fn enter(&mut self, function: &Function, cfg: &Cfg, block: Block) {
        if let Some((condition, outcome)) = deciding_branch(function, cfg, block) {
            for (value, outcome) in implied(function, condition, outcome) {
                self.0.insert(value, (outcome, block));
            }
        }
    }

    /// The constant that `value` is known to be in `block`, or else `value`.
    fn decide(&self, function: &mut Function, cfg: &Cfg, block: Block, value: Value) -> Value {
        let ty = function.ty(value);
        match ty.is_bool().then(|| self.0.get(&value)).flatten() {
            Some(&(outcome, from)) if cfg.dominates(from, block) => {
                function.constant(ty, outcome.into())
            }
            _ => value,
        }
    }
}
