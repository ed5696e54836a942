//! Starts loads before the branches that they do not depend on.
//!
//! A GPU's thread goes on while a load is in flight, but its assembler moves no load past a branch.
//! In an unrolled loop with an `if` in it, each iteration would wait for memory on its own.

use manylane_analysis::homes;
use manylane_ir::cfg::{Cfg, Loops, post_dominators};
use manylane_ir::{Block, EntitySet, Function, SecondaryMap, Value};

/// The most loads that go to one block. Each holds registers until it is used.
const MOST_LOADS: usize = 32;

/// The most blocks that a load passes at a time.
const MOST_PASSED: usize = 8;

/// Moves each load, and what its address needs, up to a block that runs exactly when its own does,
/// if nothing on the way has an effect.
pub fn lift_loads(function: &mut Function) {
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    let meetings = post_dominators(function, &cfg);
    let mut homes = homes(function, &cfg);
    let is_quiet = |function: &Function, inst: Value| {
        !function[inst].op.has_effect() && !function[inst].op.is_convergent()
    };
    // For a block without effects that loads have passed, where they went.
    let mut goals = SecondaryMap::<Block, Option<Block>>::new();
    let mut arrivals = SecondaryMap::<Block, usize>::new();
    for &block in &cfg.order {
        let Some(fork) = cfg.dominator(block).filter(|&fork| meetings[fork] == Some(block)) else {
            continue;
        };
        let passed = &cfg.order[cfg.position(fork) + 1..cfg.position(block)];
        let is_plain = |&other: &Block| {
            loops.innermost(other) == loops.innermost(fork) && loops.headed_by(other).is_none()
        };
        if passed.len() > MOST_PASSED
            || !cfg.is_reducible()
            || !passed.iter().chain([&block]).all(is_plain)
            || !passed
                .iter()
                .flat_map(|&other| &function[other].insts)
                .all(|&inst| is_quiet(function, inst))
            || leaves_loop(function, &loops, fork, passed)
        {
            continue;
        }
        let goal = goals[fork].filter(|&goal| arrivals[goal] < MOST_LOADS).unwrap_or(fork);
        let insts = function[block].insts.clone();
        let quiet = insts.iter().take_while(|&&inst| is_quiet(function, inst)).count();
        goals[block] = (quiet == insts.len()).then_some(goal);

        let mut movable = EntitySet::new();
        for &inst in &insts[..quiet] {
            let is_there = |&arg: &Value| {
                movable.contains(arg) || homes[arg].is_none_or(|home| cfg.dominates(home, goal))
            };
            if function[inst].args.iter().all(is_there) {
                movable.insert(inst);
            }
        }
        let mut moving = EntitySet::new();
        for &inst in insts[..quiet].iter().rev().filter(|&&inst| movable.contains(inst)) {
            if function[inst].op.is_plain_read() || moving.contains(inst) {
                arrivals[goal] += usize::from(function[inst].op.is_plain_read());
                moving.extend(function[inst].args.iter().copied().chain([inst]));
            }
        }
        let (moved, kept): (Vec<_>, _) = insts.into_iter().partition(|&inst| moving.contains(inst));
        moved.iter().for_each(|&inst| homes[inst] = Some(goal));
        function[goal].insts.extend(moved);
        function[block].insts = kept;
    }
}

/// Whether a path from `fork` may go round its loop, or out of it, before the paths meet.
fn leaves_loop(function: &Function, loops: &Loops, fork: Block, passed: &[Block]) -> bool {
    let mut next = passed.iter().chain([&fork]).flat_map(|&block| function.successors(block));
    next.any(|block| {
        loops.headed_by(block).is_some() || loops.innermost(block) != loops.innermost(fork)
    })
}
