//! The shape of a function's control flow: order, predecessors, dominators and loops.
//!
//! A function keeps its graph from one pass to the next, until an edge changes. Nothing here
//! recurses, so deep graphs need no stack.

use std::sync::{Arc, Mutex, OnceLock};

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};
use smallvec::SmallVec;

use crate::{Block, Edge, Function, Terminator, Type};

/// One edge of a function, which can be indexed by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EdgeId {
    pub from: Block,
    /// Its index among the terminator's edges.
    pub index: usize,
}

impl EdgeId {
    /// All the edges of a block.
    pub fn leaving(function: &Function, from: Block) -> impl Iterator<Item = EdgeId> + use<> {
        (0..function[from].terminator.edges().len()).map(move |index| EdgeId { from, index })
    }
}

impl std::ops::Index<EdgeId> for Function {
    type Output = Edge;

    #[inline]
    fn index(&self, edge: EdgeId) -> &Edge {
        &self[edge.from].terminator.edges()[edge.index]
    }
}

impl std::ops::IndexMut<EdgeId> for Function {
    fn index_mut(&mut self, edge: EdgeId) -> &mut Edge {
        &mut self[edge.from].terminator.edges_mut()[edge.index]
    }
}

/// The reachable blocks, each before its successors except along back edges.
pub fn reverse_postorder(function: &Function) -> Vec<Block> {
    reverse_postorder_from(function, Function::ENTRY, |_| false)
}

/// The same, for the blocks that `start` reaches without passing one that `is_last`.
pub fn reverse_postorder_from(
    function: &Function,
    start: Block,
    is_last: impl Fn(Block) -> bool,
) -> Vec<Block> {
    let mut order = Vec::new();
    let mut seen = EntitySet::with_capacity(function.blocks.len());
    seen.insert(start);
    // Last successors first, so that the result follows the source's order.
    let mut stack = vec![(start, function.successors(start).rev())];
    while let Some((block, successors)) = stack.last_mut() {
        match successors.find(|&next| !is_last(*block) && seen.insert(next)) {
            Some(next) => stack.push((next, function.successors(next).rev())),
            None => order.extend(stack.pop().map(|(block, _)| block)),
        }
    }
    order.reverse();
    order
}

/// The reachable blocks, with their predecessors and dominators.
#[derive(Clone, Debug)]
pub struct Cfg {
    /// See [`reverse_postorder`].
    pub order: Vec<Block>,
    nodes: SecondaryMap<Block, Node>,
    /// What [`edge_list`] gave when this was made.
    edges: Vec<Block>,
    loops: OnceLock<Arc<Loops>>,
}

/// The graph that a function had when it was last asked for.
#[derive(Debug, Default)]
pub(crate) struct CfgCache(Mutex<Option<Arc<Cfg>>>);

impl Clone for CfgCache {
    fn clone(&self) -> CfgCache {
        CfgCache(Mutex::new(self.get()))
    }
}

impl CfgCache {
    fn get(&self) -> Option<Arc<Cfg>> {
        self.0.try_lock().ok()?.clone()
    }
}

/// The successors of each block in turn. The entry, which is no successor, ends each block's.
fn edge_list(function: &Function, order: &[Block]) -> impl Iterator<Item = Block> {
    order.iter().flat_map(|&block| function.successors(block).chain([Function::ENTRY]))
}

#[derive(Clone, Debug, Default)]
struct Node {
    position: Option<u32>,
    predecessors: SmallVec<[Block; 2]>,
    dominator: Option<Block>,
    children: SmallVec<[Block; 2]>,
    /// The preorder numbers of this block's subtree of the dominator tree.
    subtree: std::ops::Range<u32>,
}

impl Cfg {
    /// The function's graph. Passes edit blocks freely, so the kept one is compared with the edges
    /// that there are now, which takes a fraction of the time to make another.
    pub fn of(function: &Function) -> Arc<Cfg> {
        let is_current = |cfg: &Arc<Cfg>| {
            cfg.order.iter().all(|&block| function.blocks.is_valid(block))
                && edge_list(function, &cfg.order).eq(cfg.edges.iter().copied())
        };
        function.cfg.get().filter(is_current).unwrap_or_else(|| {
            let cfg = Arc::new(Cfg::new(function));
            // No one waits for the lock, which the child of a `fork` may find held for good.
            if let Ok(mut kept) = function.cfg.0.try_lock() {
                *kept = Some(cfg.clone());
            }
            cfg
        })
    }

    /// A graph of the function's blocks with other edges, and a new entry that leads to `roots`.
    /// Its blocks are [`shifted`].
    pub fn rewired<I: Iterator<Item = Block>>(
        function: &Function,
        roots: impl Iterator<Item = Block>,
        successors: impl Fn(Block) -> I,
    ) -> Cfg {
        let mut graph = Function::new("", &[], Type::VOID);
        let value = graph.undef(Type::I32);
        let fan_out = |targets: &mut dyn Iterator<Item = Block>| {
            let edges = targets.map(|block| shifted(block).into()).collect();
            Terminator::Switch { value, cases: Vec::new(), edges }
        };
        graph[Function::ENTRY].terminator = fan_out(&mut { roots });
        for block in function.blocks.keys() {
            let own = graph.add_block();
            graph[own].terminator = fan_out(&mut successors(block));
        }
        Cfg::new(&graph)
    }

    fn new(function: &Function) -> Cfg {
        let order = reverse_postorder(function);
        let mut nodes = SecondaryMap::<Block, Node>::with_capacity(function.blocks.len());
        for (position, &block) in order.iter().enumerate() {
            nodes[block].position = Some(position as u32);
            for next in function.successors(block) {
                if nodes[next].predecessors.last() != Some(&block) {
                    nodes[next].predecessors.push(block);
                }
            }
        }
        let edges = edge_list(function, &order).collect();
        let mut cfg = Cfg { order, nodes, edges, loops: OnceLock::new() };
        cfg.find_dominators(function);
        cfg.number_tree();
        cfg
    }

    /// The simple algorithm of Lengauer and Tarjan. It numbers blocks in preorder.
    fn find_dominators(&mut self, function: &Function) {
        let mut number = SecondaryMap::<Block, Option<u32>>::with_capacity(function.blocks.len());
        let mut forest = Forest { nodes: Vec::with_capacity(self.order.len()), path: Vec::new() };
        let mut stack = vec![(Function::ENTRY, 0)];
        while let Some((block, parent)) = stack.pop() {
            if number[block].is_none() {
                let own = forest.nodes.len();
                number[block] = Some(own as u32);
                let ancestor = parent;
                let semi = own;
                let best = own;
                let dominator = parent;
                let waiting = 0;
                let next = 0;
                forest.nodes.push(Visit { block, ancestor, semi, best, dominator, waiting, next });
                stack.extend(function.successors(block).map(|next| (next, own)));
            }
        }
        for own in (1..forest.nodes.len()).rev() {
            let Visit { block, ancestor: parent, mut semi, .. } = forest.nodes[own];
            for from in self.predecessors(block).iter().filter_map(|&from| number[from]) {
                let best = forest.best_above(from as usize, own + 1);
                semi = semi.min(forest.nodes[best].semi);
            }
            forest.nodes[own].semi = semi;
            forest.nodes[own].next = std::mem::replace(&mut forest.nodes[semi].waiting, own);
            let mut waiting = std::mem::take(&mut forest.nodes[parent].waiting);
            while waiting != 0 {
                let best = forest.best_above(waiting, own);
                let is_deferred = forest.nodes[best].semi < parent;
                forest.nodes[waiting].dominator = if is_deferred { best } else { parent };
                waiting = forest.nodes[waiting].next;
            }
        }
        for own in 1..forest.nodes.len() {
            let Visit { block, semi, mut dominator, .. } = forest.nodes[own];
            if dominator != semi {
                dominator = forest.nodes[dominator].dominator;
                forest.nodes[own].dominator = dominator;
            }
            self.nodes[block].dominator = Some(forest.nodes[dominator].block);
        }
    }

    fn number_tree(&mut self) {
        let mut size = SecondaryMap::<Block, u32>::with_default(1);
        for &block in self.order[1..].iter().rev() {
            size[self.parent(block)] += size[block];
        }
        self.nodes[Function::ENTRY].subtree = 0..size[Function::ENTRY];
        for index in 1..self.order.len() {
            let block = self.order[index];
            let parent = &self.nodes[self.parent(block)];
            let elder = parent.children.last();
            let start = elder.map_or(parent.subtree.start + 1, |&b| self.nodes[b].subtree.end);
            self.nodes[block].subtree = start..start + size[block];
            let parent = self.parent(block);
            self.nodes[parent].children.push(block);
        }
    }

    #[inline]
    fn parent(&self, block: Block) -> Block {
        self.dominator(block).expect("every block but the entry has a dominator")
    }

    #[inline]
    pub fn is_reachable(&self, block: Block) -> bool {
        self.nodes[block].position.is_some()
    }

    /// The index of a reachable block in [`Cfg::order`].
    #[inline]
    pub fn position(&self, block: Block) -> usize {
        self.nodes[block].position.expect("the block is reachable") as usize
    }

    /// The reachable blocks with an edge to `block`, each once, in order.
    #[inline]
    pub fn predecessors(&self, block: Block) -> &[Block] {
        &self.nodes[block].predecessors
    }

    /// The immediate dominator, which only the entry lacks.
    #[inline]
    pub fn dominator(&self, block: Block) -> Option<Block> {
        self.nodes[block].dominator
    }

    /// The blocks that `block` immediately dominates, in order.
    #[inline]
    pub fn dominated(&self, block: Block) -> &[Block] {
        &self.nodes[block].children
    }

    /// Whether every path to `b` passes `a`. A block dominates itself.
    #[inline]
    pub fn dominates(&self, a: Block, b: Block) -> bool {
        self.nodes[a].subtree.contains(&self.nodes[b].subtree.start)
    }

    /// Whether every cycle is entered at one block only.
    pub fn is_reducible(&self) -> bool {
        self.order.iter().all(|&block| {
            self.predecessors(block).iter().all(|&from| {
                self.position(from) < self.position(block) || self.dominates(block, from)
            })
        })
    }
}

/// A block in the search for dominators.
#[derive(Clone, Copy)]
struct Visit {
    block: Block,
    /// At first its parent in the depth-first tree.
    ancestor: usize,
    semi: usize,
    /// The one with the least semidominator, from this up to its ancestor.
    best: usize,
    dominator: usize,
    /// The first of those whose semidominator this is, and the next of such a list. 0 ends it.
    waiting: usize,
    next: usize,
}

struct Forest {
    nodes: Vec<Visit>,
    path: Vec<usize>,
}

impl Forest {
    /// The one with the least semidominator among `start` and its ancestors from `linked` on.
    fn best_above(&mut self, start: usize, linked: usize) -> usize {
        let mut top = start;
        while self.nodes[top].ancestor >= linked {
            self.path.push(top);
            top = self.nodes[top].ancestor;
        }
        while let Some(below) = self.path.pop() {
            let Visit { ancestor, best, .. } = self.nodes[top];
            if self.nodes[best].semi < self.nodes[self.nodes[below].best].semi {
                self.nodes[below].best = best;
            }
            (self.nodes[below].ancestor, top) = (ancestor, below);
        }
        self.nodes[start].best
    }
}

/// What stands for a block in a [`Cfg::rewired`] graph.
pub fn shifted(block: Block) -> Block {
    Block::from_u32(block.as_u32() + 1)
}

/// Each block's immediate post-dominator, where it has one short of the return.
pub fn post_dominators(function: &Function, cfg: &Cfg) -> SecondaryMap<Block, Option<Block>> {
    // These are the dominators of the reversed graph, whose entry stands for the return.
    let returns = |&block: &Block| matches!(function[block].terminator, Terminator::Return(_));
    let ends = cfg.order.iter().copied().filter(returns);
    let reversed = Cfg::rewired(function, ends, |block| cfg.predecessors(block).iter().copied());
    let mut meeting = SecondaryMap::new();
    for &block in &cfg.order {
        let parent = reversed.dominator(shifted(block));
        meeting[block] = parent.and_then(|b| b.as_u32().checked_sub(1)).map(Block::from_u32);
    }
    meeting
}

/// A natural loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Loop(u32);
entity_impl!(Loop, "loop");

/// The extent of a [`Loop`].
#[derive(Clone, Debug)]
pub struct LoopData {
    pub header: Block,
    pub parent: Option<Loop>,
    /// All its blocks, those of inner loops too, in [`Cfg::order`].
    pub blocks: Vec<Block>,
    /// The blocks with an edge back to the header.
    pub latches: Vec<Block>,
}

/// The natural loops of a function. A cycle with several entries is not among them.
#[derive(Clone, Debug)]
pub struct Loops {
    /// Each loop comes before the loops around it.
    pub all: PrimaryMap<Loop, LoopData>,
    innermost: SecondaryMap<Block, Option<Loop>>,
}

impl Loops {
    /// The graph's loops, which are found once.
    pub fn of(cfg: &Cfg) -> Arc<Loops> {
        if let Some(loops) = cfg.loops.get() {
            return loops.clone();
        }
        let loops = Arc::new(Loops::new(cfg));
        _ = cfg.loops.set(loops.clone());
        loops
    }

    fn new(cfg: &Cfg) -> Loops {
        let mut loops = Loops { all: PrimaryMap::new(), innermost: SecondaryMap::new() };
        for &header in cfg.order.iter().rev() {
            let predecessors = cfg.predecessors(header).iter().copied();
            let latches: Vec<Block> = predecessors.filter(|&b| cfg.dominates(header, b)).collect();
            if latches.is_empty() {
                continue;
            }
            let mut stack = latches.clone();
            let id = loops.all.push(LoopData { header, parent: None, blocks: Vec::new(), latches });
            loops.innermost[header] = Some(id);
            while let Some(block) = stack.pop() {
                match loops.around(block).last() {
                    None => {
                        loops.innermost[block] = Some(id);
                        stack.extend(cfg.predecessors(block));
                    }
                    Some(inner) if inner != id => {
                        loops.all[inner].parent = Some(id);
                        stack.extend(cfg.predecessors(loops.all[inner].header));
                    }
                    Some(_) => {}
                }
            }
        }
        for &block in &cfg.order {
            let mut around = loops.innermost[block];
            while let Some(id) = around {
                loops.all[id].blocks.push(block);
                around = loops.all[id].parent;
            }
        }
        loops
    }

    #[inline]
    pub fn innermost(&self, block: Block) -> Option<Loop> {
        self.innermost[block]
    }

    /// The loops that hold `block`, from the inside out.
    pub fn around(&self, block: Block) -> impl Iterator<Item = Loop> {
        std::iter::successors(self.innermost[block], |&id| self.all[id].parent)
    }

    pub fn contains(&self, id: Loop, block: Block) -> bool {
        self.around(block).any(|around| around == id)
    }

    /// The loop whose header `block` is.
    pub fn headed_by(&self, block: Block) -> Option<Loop> {
        self.innermost[block].filter(|&id| self.all[id].header == block)
    }
}

impl std::ops::Index<Loop> for Loops {
    type Output = LoopData;

    #[inline]
    fn index(&self, id: Loop) -> &LoopData {
        &self.all[id]
    }
}
