//! The normal form of control flow, which divergence analysis and linearization rely on.

use manylane_ir::cfg::{Cfg, Loop, Loops, reverse_postorder};
use manylane_ir::{Block, Edge, Function, Terminator, Value};
use rustc_hash::FxHashMap;

/// Brings a function to normal form:
/// - it is reducible and has no switch;
/// - one block returns, and paths that cannot happen lead there too;
/// - each loop is entered by one jump, so that paths that meet there leave its counters uniform;
/// - each loop is repeated by one block, which does nothing else;
/// - a value leaves its loop only as the argument of an edge.
pub fn normalize(function: &mut Function) {
    manylane_opt::lower_switches(function);
    manylane_opt::make_reducible(function);
    unify_returns(function);
    manylane_opt::make_preheaders(function);
    unify_latches(function);
    close_loops(function);
}

fn unify_returns(function: &mut Function) {
    let blocks = reverse_postorder(function);
    let exit = function.add_block();
    let result = function.result;
    let returned = (result != manylane_ir::Type::VOID).then(|| function.add_param(exit, result));
    function[exit].terminator = Terminator::Return(returned);
    for block in blocks {
        let value = match function[block].terminator {
            Terminator::Return(value) => value,
            Terminator::Unreachable => returned.map(|_| function.undef(result)),
            _ => continue,
        };
        function[block].terminator = Terminator::Jump(Edge::new(exit, value.as_slice()));
    }
}

fn unify_latches(function: &mut Function) {
    let loops = Loops::of(&Cfg::of(function));
    for data in loops.all.values() {
        let latch = function.add_block();
        let params = function[data.header].params.clone();
        let args = params.iter().map(|&param| function.add_param(latch, function.ty(param)));
        let args = args.collect();
        function[latch].terminator = Terminator::Jump(Edge { block: data.header, args });
        for &block in &data.latches {
            let edges = function[block].terminator.edges_mut().iter_mut();
            edges.filter(|edge| edge.block == data.header).for_each(|edge| edge.block = latch);
        }
    }
}

fn close_loops(function: &mut Function) {
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    let mut homes = FxHashMap::default();
    for &block in &cfg.order {
        if let Some(id) = loops.innermost(block) {
            let values = function[block].params.iter().chain(&function[block].insts);
            homes.extend(values.map(|&value| (value, id)));
        }
    }
    if homes.is_empty() {
        return;
    }
    let params = FxHashMap::default();
    let unfed = Vec::new();
    let mut closer = Closer { cfg: &cfg, loops: &loops, homes, params, unfed };
    for &block in &cfg.order {
        for index in 0..function[block].insts.len() {
            let inst = function[block].insts[index];
            for position in 0..function[inst].args.len() {
                let arg = function[inst].args[position];
                function[inst].args[position] = closer.name_in(function, block, arg);
            }
        }
        let mut terminator = std::mem::take(&mut function[block].terminator);
        terminator.values_mut().for_each(|value| *value = closer.name_in(function, block, *value));
        function[block].terminator = terminator;
    }
    // First in, first out, so that arguments are appended in the order of their parameters.
    let mut next = 0;
    while let Some(&(block, value)) = closer.unfed.get(next) {
        next += 1;
        for &from in cfg.predecessors(block) {
            let arg = closer.name_in(function, from, value);
            let edges = function[from].terminator.edges_mut().iter_mut();
            edges.filter(|edge| edge.block == block).for_each(|edge| edge.args.push(arg));
        }
    }
}

struct Closer<'a> {
    cfg: &'a Cfg,
    loops: &'a Loops,
    /// The innermost loop around each definition.
    homes: FxHashMap<Value, Loop>,
    params: FxHashMap<(Block, Value), Value>,
    /// New parameters, by block and the value that they stand for.
    unfed: Vec<(Block, Value)>,
}

impl Closer<'_> {
    /// What stands for `value` in `user`: the value itself, or a parameter after its loops.
    fn name_in(&mut self, function: &mut Function, user: Block, mut value: Value) -> Value {
        while let Some(&home) = self.homes.get(&value)
            && !self.loops.contains(home, user)
        {
            let dominators = std::iter::successors(Some(user), |&block| self.cfg.dominator(block));
            let outside = dominators.take_while(|&block| !self.loops.contains(home, block)).last();
            let block = outside.expect("the user is outside the loop");
            value = *self.params.entry((block, value)).or_insert_with(|| {
                let param = function.add_param(block, function.ty(value));
                self.homes.extend(self.loops.innermost(block).map(|id| (param, id)));
                self.unfed.push((block, value));
                param
            });
        }
        value
    }
}
