//! Hoists and sinks out of the arms of a branch what they all do.
//!
//! ```text
//! if (c) *p = *q + 1;    =>    t = *q;
//! else   *p = *q * 2;          if (c) v = t + 1; else v = t * 2;
//!                              *p = v;
//! ```
//!
//! Where lanes disagree, every arm runs under a mask. So work that the arms share is done once for
//! each, and a masked store costs many times what a plain one does.

use manylane_analysis::{deciding_branch, homes, is_cycle_entry};
use manylane_ir::cfg::{Cfg, EdgeId, Loops};
use manylane_ir::{Args, Block, Edge, Function, Op, SecondaryMap, Terminator, Type, Value};
use rustc_hash::FxHashMap;

use super::alias::{Aliases, Effects};
use crate::Context;
use crate::edit::{Replacements, funnel, split_edge};
use crate::properties::address_terms;

/// How many dominators up the terms of an address are moved.
const MAX_LEVELS: usize = 6;
/// How many accesses a load or store is moved past.
const MAX_PASSED: usize = 16;
/// The most arms whose stores are merged.
const MAX_ARMS: usize = 16;

/// Hoists the computations and loads that both arms of a branch make, and the addresses that any
/// two nearby blocks compute. Says whether there were any.
pub fn hoist_common(function: &mut Function, context: &Context) -> bool {
    let cfg = Cfg::of(function);
    if cfg.order.len() < 3 {
        return false;
    }
    let loops = Loops::of(&cfg);
    let in_addresses = address_terms(function, &cfg);
    let mut aliases = Aliases::new(function, context);
    let mut homes = homes(function, &cfg);
    let mut seen = FxHashMap::<(Op, Type, Args), Value>::default();
    let mut replacements = Replacements::default();
    let mut arrivals = SecondaryMap::<Block, Vec<Value>>::new();
    for &block in cfg.order[1..].iter().filter(|&&block| !function[block].cold) {
        let mut writes: Vec<Effects> = Vec::new();
        for &inst in &function[block].insts {
            let effects = aliases.effects(function, inst);
            let is_movable = match effects.reads {
                Some(location) if function[inst].op.is_plain_read() => {
                    writes.len() <= MAX_PASSED
                        && !writes.iter().any(|write| write.may_write(&location))
                }
                _ => function[inst].op.is_pure(),
            };
            writes.extend((!effects.is_read_only()).then_some(effects));
            if !is_movable {
                continue;
            }
            let data = &function[inst];
            let args: Args = data.args.iter().map(|&arg| replacements.resolve(arg)).collect();
            let key = (data.op.clone(), data.ty, args);
            let Some(twin) = seen.insert(key.clone(), inst) else { continue };
            let home = homes[twin].expect("it is an instruction");
            let nearby = std::iter::successors(Some(block), |&block| cfg.dominator(block));
            let Some(above) = nearby.take(MAX_LEVELS).find(|&above| cfg.dominates(above, home))
            else {
                continue;
            };
            let is_arm = |arm: Block| {
                deciding_branch(function, &cfg, arm).is_some() && cfg.dominator(arm) == Some(above)
            };
            let is_near = |from: Block| {
                let dominators = std::iter::successors(Some(from), |&block| cfg.dominator(block));
                dominators.take(MAX_LEVELS).any(|block| block == above)
                    && loops.innermost(above).is_none_or(|id| loops.contains(id, from))
            };
            let is_address =
                data.op.is_pure() && (in_addresses.contains(inst) || data.op == Op::PtrAdd);
            // A load that has already been moved has not been checked against its new block.
            let is_in_place = data.op.is_pure() || !arrivals[home].contains(&twin);
            let are_arms = home != block && is_arm(home) && is_arm(block) && is_in_place;
            if (are_arms || is_address) && is_near(home) && is_near(block) {
                if above != home {
                    homes[twin] = Some(above);
                    arrivals[above].push(twin);
                }
                replacements.insert(inst, twin);
                seen.insert(key, twin);
            }
        }
    }
    for &block in &cfg.order {
        let insts = &mut function[block].insts;
        insts.append(&mut arrivals[block]);
        insts.retain(|&inst| homes[inst] == Some(block) && !replacements.contains(inst));
    }
    replacements.apply(function)
}

/// Replaces the stores that several arms end with, to one address, by one store after them. Says
/// whether there were any.
pub fn merge_stores(function: &mut Function, context: &Context) -> bool {
    let mut cfg = Cfg::of(function);
    let mut aliases = Aliases::new(function, context);
    let mut changed = sink_defaults(function, &cfg, &mut aliases);
    if changed {
        cfg = Cfg::of(function);
    }
    let mut arms_of = SecondaryMap::<Block, Vec<Block>>::new();
    let mut returning = Vec::new();
    for &block in &cfg.order {
        match &function[block].terminator {
            Terminator::Jump(edge) => arms_of[edge.block].push(block),
            Terminator::Return(None) => returning.push(block),
            _ => {}
        }
    }
    for join in cfg.order.iter().copied().map(Some).chain([None]) {
        let arms = join.map_or(&returning, |join| &arms_of[join]);
        if !(2..=MAX_ARMS).contains(&arms.len())
            || join.is_some_and(|join| is_cycle_entry(&cfg, join))
        {
            continue;
        }
        let mut last_stores: Vec<Vec<Value>> =
            arms.iter().map(|&arm| last_stores(function, &mut aliases, arm)).collect();
        let like = |stores: &[Value], model: Value| {
            stores.iter().copied().find(|&store| target(function, store) == target(function, model))
        };
        // Take the store that most arms make. The arms that make it then give up every store that
        // they have in common.
        let count = |&&model: &&Value| {
            last_stores.iter().filter(|stores| like(stores, model).is_some()).count()
        };
        let Some(&model) =
            last_stores.iter().flatten().max_by_key(count).filter(|model| count(model) > 1)
        else {
            continue;
        };
        let sharing: Vec<Block> = arms
            .iter()
            .zip(&last_stores)
            .filter_map(|(&arm, stores)| like(stores, model).and(Some(arm)))
            .collect();
        last_stores.retain(|stores| like(stores, model).is_some());
        let row = |&model: &Value| {
            last_stores.iter().map(|stores| like(stores, model)).collect::<Option<Vec<Value>>>()
        };
        let rows: Vec<Vec<Value>> = last_stores[0].iter().rev().filter_map(row).collect();

        let after = match join {
            Some(join) if sharing.len() == cfg.predecessors(join).len() => join,
            Some(join) => {
                let jumps = sharing.iter().map(|&from| EdgeId { from, index: 0 });
                funnel(function, &Vec::from_iter(jumps), join)
            }
            None => add_exit(function, &sharing),
        };
        let merged: Vec<Value> =
            rows.iter().map(|row| merge(function, &sharing, row, after)).collect();
        function[after].insts.splice(0..0, merged);
        changed = true;
    }
    changed
}

/// The address and type of a store.
fn target(function: &Function, store: Value) -> (Value, Type) {
    (function[store].args[0], function.accessed_type(store))
}

/// Gives `x = a; if (c) x = b;` an `else` for its first store. Says whether there was such a store.
fn sink_defaults(function: &mut Function, cfg: &Cfg, aliases: &mut Aliases) -> bool {
    let mut changed = false;
    for &arm in &cfg.order {
        let (Some((_, outcome)), Some(above)) =
            (deciding_branch(function, cfg, arm), cfg.dominator(arm))
        else {
            continue;
        };
        let around = EdgeId { from: above, index: outcome.into() };
        let join = function[around].block;
        if !matches!(&function[arm].terminator, Terminator::Jump(edge) if edge.block == join)
            || is_cycle_entry(cfg, join)
        {
            continue;
        }
        let overrides = last_stores(function, aliases, arm);
        let mut defaults =
            if overrides.is_empty() { Vec::new() } else { last_stores(function, aliases, above) };
        let effects: Vec<Effects> = function[arm]
            .insts
            .iter()
            .filter(|_| !defaults.is_empty())
            .map(|&inst| aliases.effects(function, inst))
            .collect();
        defaults.retain(|&store| {
            let is_unread = aliases
                .effects(function, store)
                .writes
                .is_some_and(|location| !effects.iter().any(|other| other.may_read(&location)));
            is_unread
                && overrides.iter().any(|&other| target(function, other) == target(function, store))
        });
        if !defaults.is_empty() {
            let otherwise = split_edge(function, around);
            function[above].insts.retain(|inst| !defaults.contains(inst));
            function[otherwise].insts = defaults;
            changed = true;
        }
    }
    changed
}

/// The stores that could as well be made at the end of a block, the last first.
fn last_stores(function: &Function, aliases: &mut Aliases, block: Block) -> Vec<Value> {
    let mut stores = Vec::new();
    let mut later = Vec::<Effects>::new();
    let impure = function[block].insts.iter().rev().filter(|&&inst| !function[inst].op.is_pure());
    for &inst in impure.take(MAX_PASSED) {
        let effects = aliases.effects(function, inst);
        if let (Op::Store(_), Some(location), false) =
            (&function[inst].op, effects.writes, effects.is_opaque)
            && !later.iter().any(|other| other.may_read(&location) || other.may_write(&location))
        {
            stores.push(inst);
        }
        later.push(effects);
    }
    stores
}

/// A block that returns for all of `arms`.
fn add_exit(function: &mut Function, arms: &[Block]) -> Block {
    let exit = function.add_block();
    function[exit].terminator = Terminator::Return(None);
    function[exit].span = function[arms[0]].span;
    arms.iter().for_each(|&arm| function[arm].terminator = Terminator::Jump(Edge::from(exit)));
    exit
}

/// Takes a store out of each arm, and returns one that does for all in `after`.
fn merge(function: &mut Function, arms: &[Block], stores: &[Value], after: Block) -> Value {
    let param = function.add_param(after, function.ty(function[stores[0]].args[1]));
    for (&arm, &store) in arms.iter().zip(stores) {
        let value = function[store].args[1];
        function[arm].insts.retain(|&inst| inst != store);
        function[arm].terminator.edges_mut()[0].args.push(value);
    }
    let align = |&store: &Value| function[store].op.access().map(|access| access.align);
    let weakest = stores.iter().copied().min_by_key(align);
    let store = weakest.expect("there are several");
    function[store].args[1] = param;
    store
}
