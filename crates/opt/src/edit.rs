//! Small edits that several passes share.

use std::sync::Arc;

use manylane_ir::cfg::{Cfg, EdgeId, Loop, Loops};
use manylane_ir::{Block, Edge, Function, SecondaryMap, Terminator, Value};

use crate::clean::Incoming;
use crate::{Context, Folder};

/// Values that stand for others, gathered so that all uses are rewritten in one sweep.
#[derive(Default)]
pub struct Replacements {
    by: SecondaryMap<Value, Option<Value>>,
    any: bool,
}

impl Replacements {
    pub fn insert(&mut self, old: Value, new: Value) {
        let new = self.resolve(new);
        if old != new {
            self.by[old] = Some(new);
            self.any = true;
        }
    }

    pub fn contains(&self, value: Value) -> bool {
        self.by[value].is_some()
    }

    pub fn is_empty(&self) -> bool {
        !self.any
    }

    /// The end of the chain of replacements that starts at `value`.
    pub fn resolve(&mut self, mut value: Value) -> Value {
        while let Some(next) = self.by[value] {
            if let Some(further) = self.by[next] {
                self.by[value] = Some(further);
            }
            value = next;
        }
        value
    }

    /// Rewrites every use, and says whether anything was replaced.
    pub fn apply(mut self, function: &mut Function) -> bool {
        if self.any {
            function.map_uses(|value| self.resolve(value));
        }
        self.any
    }
}

/// The edges of `from` that lead to `to`.
pub(crate) fn edges_to(function: &Function, from: Block, to: Block) -> impl Iterator<Item = &Edge> {
    function[from].terminator.edges().iter().filter(move |edge| edge.block == to)
}

/// Leads `edges` to `target` through one new block. It has a parameter only for each argument on
/// which they differ.
pub(crate) fn funnel(function: &mut Function, edges: &[EdgeId], target: Block) -> Block {
    let between = function.add_block();
    let mut incoming = vec![Incoming::Nothing; function[target].params.len()];
    for &edge in edges {
        let edge = &mut function[edge];
        edge.block = between;
        incoming.iter_mut().zip(&edge.args).for_each(|(all, &arg)| all.meet(arg));
    }
    for &edge in edges {
        let mut incoming = incoming.iter();
        function[edge].args.retain(|_| matches!(incoming.next(), Some(Incoming::Various)));
    }
    let pass_on = |(index, incoming)| match incoming {
        Incoming::Always(value) => value,
        _ => function.add_param(between, function.ty(function[target].params[index])),
    };
    let args = incoming.into_iter().enumerate().map(pass_on).collect();
    function[between].terminator = Terminator::Jump(Edge { block: target, args });
    function[between].span = function[target].span;
    function[between].cold = function[target].cold;
    between
}

/// Gives each loop a preheader: one block that enters it, by a jump. That block is then the
/// header's immediate dominator. Returns the function's new graph and loops.
pub fn make_preheaders(function: &mut Function) -> (Arc<Cfg>, Arc<Loops>) {
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    let before = function.blocks.len();
    for data in loops.all.values() {
        let entries = cfg.predecessors(data.header).iter().copied();
        let entries = entries.filter(|&from| !cfg.dominates(data.header, from));
        let edges = entries.flat_map(|from| EdgeId::leaving(function, from));
        let edges: Vec<EdgeId> = edges.filter(|&it| function[it].block == data.header).collect();
        let is_jump = |edge: EdgeId| matches!(function[edge.from].terminator, Terminator::Jump(_));
        if !matches!(*edges, [only] if is_jump(only)) {
            funnel(function, &edges, data.header);
        }
    }
    if function.blocks.len() == before {
        return (cfg, loops);
    }
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    (cfg, loops)
}

/// The reachable blocks in preorder of the dominator tree. As in reverse postorder, a block comes
/// before its successors except along back edges.
pub fn dominator_preorder(cfg: &Cfg) -> Vec<Block> {
    let mut order = Vec::with_capacity(cfg.order.len());
    let mut stack = vec![Function::ENTRY];
    while let Some(block) = stack.pop() {
        order.push(block);
        stack.extend(cfg.dominated(block).iter().rev());
    }
    order
}

/// Removes the parameters of `blocks` that `keep` refuses, and their arguments.
pub(crate) fn retain_params(
    function: &mut Function,
    blocks: &[Block],
    keep: impl Fn(Value) -> bool,
) {
    for &block in blocks {
        let mut terminator = std::mem::take(&mut function[block].terminator);
        for edge in terminator.edges_mut() {
            let mut params = function[edge.block].params.iter();
            edge.args.retain(|_| params.next().is_some_and(|&param| keep(param)));
        }
        function[block].terminator = terminator;
    }
    for &block in blocks.iter().filter(|&&block| block != Function::ENTRY) {
        function[block].params.retain(|&param| keep(param));
    }
}

/// Puts a new empty block on one edge. The edge's arguments move to the block's jump.
pub(crate) fn split_edge(function: &mut Function, edge: EdgeId) -> Block {
    let between = function.add_block();
    function[between].span = function[edge.from].span;
    let edge = std::mem::replace(&mut function[edge], between.into());
    function[between].terminator = Terminator::Jump(edge);
    between
}

/// The edges that leave a loop.
pub(crate) fn loop_exits(function: &Function, loops: &Loops, id: Loop) -> Vec<EdgeId> {
    let all = loops[id].blocks.iter().flat_map(|&from| EdgeId::leaving(function, from));
    all.filter(|&edge| !loops.contains(id, function[edge].block)).collect()
}

/// Visits each instruction with a folder at its place, and replaces it with what `visit` returns,
/// if anything. `visit` is given the instruction, with its operands already replaced, and those
/// that it had before, which are the ones that an earlier analysis knows. What is
/// written is folded and merged, so the vectorizer, which must keep its values, has its own.
pub fn rewrite(
    function: &mut Function,
    cfg: &Cfg,
    context: &Context,
    mut visit: impl FnMut(&mut Folder, Value, &[Value]) -> Option<Value>,
) -> bool {
    let mut folder = Folder::with_dominators(function, context, cfg);
    let mut replacements = Replacements::default();
    for block in dominator_preorder(cfg) {
        for inst in folder.restart(block) {
            let data = &mut folder.function[inst];
            let old = data.args.clone();
            let span = data.span;
            data.args.iter_mut().for_each(|arg| *arg = replacements.resolve(*arg));
            let is_changed = data.args != old;
            folder.span = span;
            let value = match visit(&mut folder, inst, &old) {
                Some(value) => value,
                None if is_changed => folder.place(inst),
                None => {
                    folder.function[block].insts.push(inst);
                    continue;
                }
            };
            replacements.insert(inst, value);
        }
        let values = folder.function[block].terminator.values_mut();
        values.for_each(|value| *value = replacements.resolve(*value));
    }
    !replacements.is_empty()
}
