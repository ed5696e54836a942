//! The order in which a gang visits blocks when its work-items part ways.

use std::sync::Arc;

use manylane_ir::cfg::{Cfg, Loop, Loops};
use manylane_ir::{Block, EntitySet, Function, SecondaryMap};

/// A topological order of a reducible function in which each loop, and each block with those that
/// it dominates, is contiguous. Deferring a block then never breaks dominance (Moll and Hack,
/// "Partial control-flow linearization", 2018).
pub struct Order {
    pub loops: Arc<Loops>,
    pub blocks: Vec<Block>,
    position: SecondaryMap<Block, u32>,
    parent: SecondaryMap<Block, Option<Block>>,
    cold: EntitySet<Block>,
}

impl Order {
    pub fn new(function: &Function) -> Order {
        let cfg = Cfg::of(function);
        let loops = Loops::of(&cfg);
        let mut parent = SecondaryMap::new();
        let mut children = SecondaryMap::<Block, Vec<(bool, Block)>>::new();
        let mut cold = EntitySet::new();
        for &block in &cfg.order {
            let Some(dominator) = cfg.dominator(block) else { continue };
            cold.extend((function[block].cold || cold.contains(dominator)).then_some(block));
            // A block after a loop is a child of the loop's header, and comes after the body.
            let left = loops.around(dominator).take_while(|&id| !loops.contains(id, block)).last();
            let above = left.map_or(dominator, |id| loops[id].header);
            parent[block] = Some(above);
            children[above].push((left.is_some(), block));
        }
        let mut blocks = Vec::new();
        let mut position = SecondaryMap::new();
        let mut stack = vec![Function::ENTRY];
        while let Some(block) = stack.pop() {
            position[block] = blocks.len() as u32;
            blocks.push(block);
            children[block].sort_by_key(|&(after_loop, _)| after_loop);
            stack.extend(children[block].iter().rev().map(|&(_, child)| child));
        }
        Order { loops, blocks, position, parent, cold }
    }

    pub fn position(&self, block: Block) -> u32 {
        self.position[block]
    }

    /// The immediate dominator, or for a block that follows a loop, that loop's header.
    pub fn parent(&self, block: Block) -> Option<Block> {
        self.parent[block]
    }

    /// Whether the block, or one that dominates it, seldom runs.
    pub fn is_cold(&self, block: Block) -> bool {
        self.cold.contains(block)
    }

    /// The loop that an edge repeats.
    pub fn repeated_by(&self, from: Block, to: Block) -> Option<Loop> {
        self.loops.headed_by(to).filter(|_| self.position(to) <= self.position(from))
    }
}
