//! Which values differ between the work-items of one thread, and where those work-items may part.

use std::sync::Arc;

use manylane_analysis::homes;
use manylane_ir::cfg::{Cfg, post_dominators};
use manylane_ir::{
    AtomicOp, Block, Collective, EntitySet, Function, Op, Query, Scope, SecondaryMap, Value,
};

use super::{ThreadPlan, Unfit};

/// The most instructions that a kernel may have once it has been copied.
const BUDGET: usize = 6000;

/// A set of the axes along which a value differs within a thread: bit `n` for axis `n`.
pub type Axes = u8;

pub const ALL_AXES: Axes = 0b111;

/// A further bit, for a value that may differ between the threads of a block.
const THREADS: Axes = 0b1000;

/// The code that work-items run apart when they disagree at a branch.
pub struct Region {
    /// In order. It holds the branch's own block if they can come back to it.
    pub blocks: Vec<Block>,
    /// Where they meet again; `None` for the end of the kernel.
    pub meeting: Option<Block>,
}

pub struct Divergence {
    pub cfg: Arc<Cfg>,
    pub homes: SecondaryMap<Value, Option<Block>>,
    /// The values that are used outside their block or by its terminator, and all parameters.
    pub far_used: EntitySet<Value>,
    axes: SecondaryMap<Value, Axes>,
    regions: SecondaryMap<Block, Option<std::rc::Rc<Region>>>,
}

impl Divergence {
    pub fn of(function: &Function, plan: &ThreadPlan) -> Result<Divergence, Unfit> {
        let (cfg, copies) = (Cfg::of(function), plan.items.iter().product::<u32>() as usize);
        let size = |blocks: &[Block]| -> usize {
            blocks.iter().map(|&block| function[block].insts.len() + 1).sum()
        };
        if size(&cfg.order) * copies > BUDGET {
            return Err(Unfit);
        }
        let (homes, mut far_used, mut used) =
            (homes(function, &cfg), EntitySet::new(), EntitySet::new());
        for &block in &cfg.order {
            let operands =
                function[block].insts.iter().flat_map(|&inst| function[inst].args.iter().copied());
            for value in operands.chain(function[block].terminator.values()) {
                used.insert(value);
                if homes[value].is_some_and(|home| home != block) {
                    far_used.insert(value);
                }
            }
            far_used.extend(
                function[block].params.iter().copied().chain(function[block].terminator.values()),
            );
        }
        if copies > 1
            && !function
                .instructions()
                .all(|inst| can_copy(&function[inst].op, used.contains(inst), plan))
        {
            return Err(Unfit);
        }

        let (axes, regions) = Default::default();
        let mut divergence = Divergence { cfg, homes, far_used, axes, regions };
        let meetings = post_dominators(function, &divergence.cfg);
        while divergence.spread(function, &meetings) {}

        let mut total = size(&divergence.cfg.order);
        for &block in &divergence.cfg.order {
            let Some(region) = &divergence.regions[block] else { continue };
            let mut insts = region.blocks.iter().flat_map(|&block| &function[block].insts);
            if insts.any(|&inst| function[inst].op.is_convergent()) {
                return Err(Unfit);
            }
            total += divergence.parting(function, block).map_or(0, |region| size(&region.blocks));
        }
        if total * copies > BUDGET { Err(Unfit) } else { Ok(divergence) }
    }

    pub fn axes(&self, value: Value) -> Axes {
        self.axes[value] & ALL_AXES
    }

    /// The region of `block`'s branch, if the work-items of a thread may disagree there.
    pub fn parting(&self, function: &Function, block: Block) -> Option<&Region> {
        let condition = function[block].terminator.operand()?;
        self.regions[block].as_deref().filter(|_| self.axes(condition) != 0)
    }

    /// What a region defines that may be needed once its work-items have met.
    pub fn results(&self, function: &Function, region: &Region) -> Vec<Value> {
        let Some(meeting) = region.meeting else { return Vec::new() };
        let earlier =
            region.blocks.iter().copied().filter(|&block| self.cfg.dominates(block, meeting));
        self.defined(function, earlier).chain(function[meeting].params.iter().copied()).collect()
    }

    /// What these blocks define for other blocks.
    pub fn defined(
        &self,
        function: &Function,
        blocks: impl Iterator<Item = Block>,
    ) -> impl Iterator<Item = Value> {
        let values =
            blocks.flat_map(|block| function[block].params.iter().chain(&function[block].insts));
        values.copied().filter(|&value| self.far_used.contains(value))
    }

    /// One pass of the analysis. Says whether anything changed.
    fn spread(
        &mut self,
        function: &Function,
        meetings: &SecondaryMap<Block, Option<Block>>,
    ) -> bool {
        let mut changed = false;
        let mut widen = |axes: &mut SecondaryMap<Value, Axes>, value: Value, more: Axes| {
            changed |= more & !axes[value] != 0;
            axes[value] |= more;
        };
        for index in 0..self.cfg.order.len() {
            let block = self.cfg.order[index];
            for &inst in &function[block].insts {
                let operands = function[inst].args.iter().fold(0, |all, &arg| all | self.axes[arg]);
                widen(&mut self.axes, inst, own_axes(&function[inst].op, operands));
            }
            for edge in function[block].terminator.edges() {
                for (&param, &arg) in function[edge.block].params.iter().zip(&edge.args) {
                    let passed = self.axes[arg];
                    widen(&mut self.axes, param, passed);
                }
            }
            let condition =
                function[block].terminator.operand().map_or(0, |value| self.axes[value]);
            if condition != 0 {
                let find = || region(function, &self.cfg, block, meetings[block]).into();
                let region = self.regions[block].get_or_insert_with(find).clone();
                let parted = if condition == THREADS { THREADS } else { ALL_AXES | THREADS };
                for value in self.results(function, &region) {
                    widen(&mut self.axes, value, parted);
                }
            }
        }
        changed
    }
}

fn region(function: &Function, cfg: &Cfg, branch: Block, meeting: Option<Block>) -> Region {
    let (mut seen, mut pending) = (EntitySet::new(), vec![branch]);
    while let Some(block) = pending.pop() {
        pending.extend(
            function.successors(block).filter(|&next| Some(next) != meeting && seen.insert(next)),
        );
    }
    Region {
        blocks: cfg.order.iter().copied().filter(|&block| seen.contains(block)).collect(),
        meeting,
    }
}

/// Along which axes an operation is to be repeated, given those of its operands.
fn own_axes(op: &Op, operands: Axes) -> Axes {
    match *op {
        Op::Query(Query::Lane, axis) => 1 << axis,
        Op::Query(Query::LocalId, _) => THREADS,
        Op::Barrier(_) | Op::Collective(Collective::Reduce(_), Scope::WorkGroup) => 0,
        Op::SlotAddress(_) => ALL_AXES | THREADS,
        // Work-items that store one value in one place need do so only once.
        Op::Store(_) | Op::Prefetch => operands,
        _ if op.is_pure() || op.is_plain_read() => operands,
        _ => ALL_AXES | THREADS,
    }
}

/// Whether a thread can do this for several work-items.
fn can_copy(op: &Op, is_used: bool, plan: &ThreadPlan) -> bool {
    match *op {
        Op::Barrier(scope) => scope == Scope::WorkGroup,
        // Floats must be combined in one order under every plan.
        Op::Collective(Collective::Reduce(op), Scope::WorkGroup) => op.is_associative(),
        Op::Collective(
            Collective::ScanInclusive(op) | Collective::ScanExclusive(op),
            Scope::WorkGroup,
        ) => op.is_associative() && !plan.spread && plan.items[1..] == [1, 1],
        // Kernels that wait for other work-items happen to work on a GPU, and should go on working.
        Op::Atomic(atomic) => !is_used && matches!(atomic.op, AtomicOp::Update(_)),
        Op::Collective(..) | Op::Fence(..) | Op::Call(_) | Op::CallIndirect => false,
        _ => op.access().is_none_or(|access| !access.volatile),
    }
}
