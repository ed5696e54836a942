//! Rough counts of the instructions that a gang runs, for choices about control flow.

use manylane_ir::cfg::{Cfg, Loop};
use manylane_ir::{BinaryOp, Block, Function, Op, SecondaryMap, UnaryOp, Value};

use super::{Divergence, Order};

/// The count for an instruction that is neither arithmetic nor a plain load.
pub const EFFECT_WORK: u32 = 24;

/// How often a loop is taken to run, as a part of other code.
const TRIPS: u32 = 4;

/// An arm with less work is not worth finding more lanes for.
const COSTLY: u32 = 100;

pub fn block_work(function: &Function, block: Block) -> u32 {
    let work = |&value: &Value| match function[value].op {
        Op::Binary(BinaryOp::Sdiv | BinaryOp::Udiv | BinaryOp::Srem | BinaryOp::Urem) => 12,
        Op::Binary(BinaryOp::Fdiv) | Op::Unary(UnaryOp::Sqrt) => 6,
        Op::Call(_) => 2 * COSTLY,
        ref op if op.is_pure() => 1,
        ref op if op.is_plain_read() => 12,
        _ => EFFECT_WORK,
    };
    function[block].insts.iter().map(work).sum()
}

/// For each block, the work of those that it dominates within one iteration of its loop.
pub struct DominatedWork(SecondaryMap<Block, u32>);

impl DominatedWork {
    pub fn new(function: &Function, order: &Order) -> DominatedWork {
        const MOST: u32 = 1 << 24;
        let loops = &order.loops;
        let mut work = SecondaryMap::<Block, u32>::new();
        for &block in order.blocks.iter().rev().filter(|&&block| !order.is_cold(block)) {
            work[block] = (work[block] + block_work(function, block)).min(MOST);
            let trips = if loops.headed_by(block).is_some() { TRIPS } else { 1 };
            // What follows a loop belongs to the code before it.
            let mut above = std::iter::successors(order.parent(block), |&it| order.parent(it));
            let is_around = |id: Loop| loops.contains(id, block);
            if let Some(owner) = above.find(|&it| loops.innermost(it).is_none_or(is_around)) {
                work[owner] = (work[owner] + trips * work[block]).min(MOST);
            }
        }
        DominatedWork(work)
    }

    pub fn of(&self, block: Block) -> u32 {
        self.0[block]
    }

    /// The work of one iteration of the loop that `outer` heads, without the one that `inner` heads.
    pub fn around(&self, outer: Block, inner: Block) -> u32 {
        self.0[outer].saturating_sub(TRIPS * self.0[inner])
    }
}

/// The first blocks of the costly arms of branches on data, which few lanes may take at a time. Of
/// arms within one another in the same loop, it gives the innermost that has most of the work.
pub fn costly_arms(
    function: &Function,
    order: &Order,
    divergence: &Divergence,
    work: &DominatedWork,
) -> Vec<Block> {
    let cfg = Cfg::of(function);
    let loops = &order.loops;
    let is_arm = |block: Block| {
        let &[from] = cfg.predecessors(block) else { return false };
        let own = loops.innermost(from);
        work.of(block) >= COSTLY
            && divergence.branches_erratically(function, from)
            && function.successors(from).all(|next| loops.innermost(next) == own)
    };
    let mut arms: Vec<Block> = Vec::new();
    // For each block, the index of the arm that it is part of.
    let mut within = SecondaryMap::<Block, Option<usize>>::new();
    for &block in &order.blocks {
        let inherits = |&parent: &Block| loops.innermost(parent) == loops.innermost(block);
        let mut above = std::iter::successors(order.parent(block), |&it| order.parent(it));
        let parent = above.find(inherits).filter(|_| loops.headed_by(block).is_none());
        within[block] = parent.and_then(|parent| within[parent]);
        match within[block] {
            _ if !is_arm(block) => {}
            Some(index) if 4 * work.of(block) >= 3 * work.of(arms[index]) => arms[index] = block,
            Some(_) => {}
            None => {
                within[block] = Some(arms.len());
                arms.push(block);
            }
        }
    }
    arms
}
