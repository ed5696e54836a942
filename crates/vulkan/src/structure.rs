//! Nests the blocks of a reducible graph in ifs and loops.
//!
//! No block is copied, so all the threads that come to a barrier or a collective come to the same one,
//! and those that have parted meet again before each block that several edges lead to. Where the nesting
//! alone does not say which block is next, a variable does:
//!
//! ```text
//! if (a) goto x;                 if (a) next = x;
//! if (b) goto x;         =>      else if (b) next = x; else next = y;
//! goto y;                        if (next == x) { x: ... }
//! x: ...; y: ...                 y: ...
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use manylane_ir::cfg::{Cfg, EdgeId, Loop, Loops};
use manylane_ir::{Block, Function, Op, SecondaryMap, Terminator, Value};

/// Deeper blocks follow one another, each under a test of the variable. Drivers limit the depth.
const DEEPEST: usize = 24;

#[derive(Debug)]
pub enum Node {
    /// A block's instructions.
    Run(Block),
    /// Gives the parameters at the end of an edge their values.
    Pass(EdgeId),
    SetNext(Block),
    If(Condition, [Vec<Node>; 2]),
    /// Repeats until it is left. The block is its header.
    Loop(Block, Vec<Node>),
    Break,
    Return,
}

#[derive(Clone, Copy, Debug)]
pub enum Condition {
    Value(Value),
    IsNext(Block),
}

/// The blocks that control may be on its way to, by their place in [`Cfg::order`], and by how many edges.
type Pending = BTreeMap<usize, usize>;

/// Nodes that run one after another, and where control may be going after the last.
#[derive(Default)]
struct Sequence {
    nodes: Vec<Node>,
    pending: Pending,
}

/// A loop that is being written.
struct OpenLoop {
    id: Loop,
    /// Whether it may be waiting for a lock.
    polls: bool,
    exits: Pending,
}

struct Structurer<'a> {
    function: &'a Function,
    cfg: Arc<Cfg>,
    loops: Arc<Loops>,
    /// The edges to each block, less those that close a loop.
    entries: SecondaryMap<Block, usize>,
    /// How many blocks each dominates.
    weights: SecondaryMap<Block, usize>,
    open: Vec<OpenLoop>,
}

/// The function has no switches.
pub fn structure(function: &Function) -> Vec<Node> {
    let cfg = Cfg::of(function);
    let mut entries = SecondaryMap::new();
    let mut weights = SecondaryMap::new();
    for &block in cfg.order.iter().rev() {
        for next in function.successors(block).filter(|&next| !cfg.dominates(next, block)) {
            entries[next] += 1;
        }
        weights[block] = 1 + cfg.dominated(block).iter().map(|&it| weights[it]).sum::<usize>();
    }
    let loops = Loops::of(&cfg);
    let mut structurer = Structurer { function, cfg, loops, entries, weights, open: Vec::new() };
    let mut whole = Sequence::default();
    structurer.place(&mut whole, Function::ENTRY, 0);
    structurer.place_ready(&mut whole, 0);
    assert!(whole.pending.is_empty(), "the graph is reducible");
    whole.nodes
}

fn add(pending: &mut Pending, more: Pending) {
    more.into_iter().for_each(|(position, edges)| *pending.entry(position).or_default() += edges);
}

impl Structurer<'_> {
    /// Appends each block that all its edges have arrived for.
    fn place_ready(&mut self, sequence: &mut Sequence, depth: usize) {
        loop {
            let is_ready = |&(&position, &edges): &(&usize, &usize)| {
                let block = self.cfg.order[position];
                let is_header =
                    self.open.last().is_some_and(|it| self.loops[it.id].header == block);
                edges == self.entries[block] && self.is_inside(block) && !is_header
            };
            let Some((&position, _)) = sequence.pending.iter().find(is_ready) else { return };
            sequence.pending.remove(&position);
            let block = self.cfg.order[position];
            if sequence.pending.is_empty() {
                sequence.nodes.pop_if(|node| matches!(node, Node::SetNext(_)));
                self.place(sequence, block, depth);
            } else {
                let guarded = self.nested(depth, |this, it| this.place(it, block, depth + 1));
                sequence
                    .nodes
                    .push(Node::If(Condition::IsNext(block), [guarded.nodes, Vec::new()]));
                add(&mut sequence.pending, guarded.pending);
            }
        }
    }

    /// An arm of an `if`.
    fn nested(&mut self, depth: usize, start: impl FnOnce(&mut Self, &mut Sequence)) -> Sequence {
        let mut arm = Sequence::default();
        start(self, &mut arm);
        if depth < DEEPEST {
            self.place_ready(&mut arm, depth + 1);
        }
        arm
    }

    /// Appends a block, or the loop that it heads, to a sequence that nothing else leads out of.
    fn place(&mut self, sequence: &mut Sequence, block: Block, depth: usize) {
        let Some(id) = self.loops.headed_by(block) else {
            return self.place_alone(sequence, block, depth);
        };
        let polls = self.loops[id].blocks.iter().any(|&it| self.has(it, is_synchronizing));
        self.open.push(OpenLoop { id, polls, exits: Pending::new() });
        let mut body = Sequence::default();
        self.place_alone(&mut body, block, depth + 1);
        self.place_ready(&mut body, depth + 1);
        sequence.pending = self.open.pop().expect("it was pushed").exits;
        // What is left has come out of inner loops, on its way out of this one too.
        body.pending.remove(&self.cfg.position(block));
        if !body.pending.is_empty() {
            body.nodes.push(Node::If(Condition::IsNext(block), [Vec::new(), vec![Node::Break]]));
            add(&mut sequence.pending, body.pending);
        }
        sequence.nodes.push(Node::Loop(block, body.nodes));
    }

    fn place_alone(&mut self, sequence: &mut Sequence, block: Block, depth: usize) {
        sequence.nodes.push(Node::Run(block));
        let edge = |index| EdgeId { from: block, index };
        match self.function[block].terminator {
            Terminator::Jump(_) => self.jump(sequence, edge(0)),
            Terminator::Branch { condition, ref edges } => {
                // If the lighter arm never comes back, the other needs no nesting.
                let weight = |index: usize| {
                    let target = edges[index].block;
                    (self.is_inside(target), self.weights[target])
                };
                let [first, second] = if weight(1) < weight(0) { [1, 0] } else { [0, 1] };
                let mut arms = [Vec::new(), Vec::new()];
                let arm = self.nested(depth, |this, it| this.jump(it, edge(first)));
                (arms[first], sequence.pending) = (arm.nodes, arm.pending);
                let comes_back = !sequence.pending.is_empty();
                if comes_back {
                    let arm = self.nested(depth, |this, it| this.jump(it, edge(second)));
                    arms[second] = arm.nodes;
                    add(&mut sequence.pending, arm.pending);
                }
                sequence.nodes.push(Node::If(Condition::Value(condition), arms));
                if !comes_back {
                    self.jump(sequence, edge(second));
                }
            }
            Terminator::Return(_) | Terminator::Unreachable => sequence.nodes.push(Node::Return),
            Terminator::Switch { .. } => unreachable!("switches have been lowered"),
        }
    }

    fn jump(&mut self, sequence: &mut Sequence, edge: EdgeId) {
        let target = self.function[edge].block;
        sequence.nodes.extend([Node::Pass(edge), Node::SetNext(target)]);
        let is_inside = self.is_inside(target);
        let pending = match self.open.last_mut() {
            Some(open) if !is_inside => {
                sequence.nodes.push(Node::Break);
                &mut open.exits
            }
            _ => &mut sequence.pending,
        };
        *pending.entry(self.cfg.position(target)).or_default() += 1;
    }

    /// Whether a block is written within the innermost open loop.
    ///
    /// A thread that leaves a loop waits for the rest of its sub-group. One that has taken a lock must
    /// give it back before that, so the block that does stays inside.
    fn is_inside(&self, block: Block) -> bool {
        self.open.last().is_none_or(|open| {
            self.loops.contains(open.id, block)
                || open.polls
                    && self.entries[block] == 1
                    && self.loops.headed_by(block).is_none()
                    && self.has(block, is_synchronizing)
                    && !self.has(block, Op::is_convergent)
        })
    }

    fn has(&self, block: Block, is_wanted: fn(&Op) -> bool) -> bool {
        self.function[block].insts.iter().any(|&inst| is_wanted(&self.function[inst].op))
    }
}

fn is_synchronizing(op: &Op) -> bool {
    matches!(op, Op::Atomic(_)) || op.access().is_some_and(|access| access.volatile)
}
