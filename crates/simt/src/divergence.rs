//! Which values differ between threads, or between the work-items of one thread, and where those
//! may part. The rules are a GPU's, and [`Uniformity`] applies them.

use std::sync::Arc;

use manylane_analysis::{Axes, Uniformity, homes};
use manylane_ir::cfg::{Cfg, post_dominators};
use manylane_ir::{Block, Collective, EntitySet, Function, Op, Query, Scope, SecondaryMap, Value};

/// Those along which a value may differ between the work-items of a thread.
const ITEM_AXES: Axes = Uniformity::ALL_AXES;

/// A further bit, for a value that may differ between the threads of a block.
const THREADS: Axes = 0b1000;

/// The code that work-items run apart when they disagree at a branch.
#[derive(Clone)]
pub struct DivergentRegion {
    /// In order. It holds the branch's own block if they can come back to it.
    pub blocks: Vec<Block>,
    /// Where they meet again; `None` for the end of the kernel.
    pub meeting: Option<Block>,
    /// What it defines that may be needed once they have met.
    pub results: Vec<Value>,
}

pub struct Divergence {
    pub cfg: Arc<Cfg>,
    pub homes: SecondaryMap<Value, Option<Block>>,
    /// The values that are used outside their block or by its terminator, and all parameters.
    pub far_used: EntitySet<Value>,
    uniformity: Uniformity,
    regions: SecondaryMap<Block, Option<DivergentRegion>>,
}

impl Divergence {
    pub fn of(function: &Function) -> Divergence {
        let cfg = Cfg::of(function);
        let homes = homes(function, &cfg);
        let mut far_used = EntitySet::new();
        for &block in &cfg.order {
            let data = &function[block];
            let operands = data.insts.iter().flat_map(|&inst| function[inst].args.iter().copied());
            far_used.extend(operands.filter(|&value| homes[value].is_some_and(|it| it != block)));
            far_used.extend(data.params.iter().copied().chain(data.terminator.values()));
        }

        let meetings = post_dominators(function, &cfg);
        let mut regions = SecondaryMap::<Block, Option<DivergentRegion>>::new();
        let uniformity = Uniformity::with_branches(
            function,
            |value, operands| own_axes(&function[value].op, operands),
            |branch, condition| {
                let find = || region(function, &cfg, &far_used, branch, meetings[branch]);
                let parted = if condition == THREADS { THREADS } else { ITEM_AXES | THREADS };
                (regions[branch].get_or_insert_with(find).results.clone(), parted)
            },
        );
        Divergence { cfg, homes, far_used, uniformity, regions }
    }

    /// The axes along which a value differs between the work-items of a thread.
    pub fn axes(&self, value: Value) -> Axes {
        self.uniformity.axes(value) & ITEM_AXES
    }

    /// Each block at whose branch any two work-items may disagree, with its region.
    pub fn regions(&self) -> impl Iterator<Item = (Block, &DivergentRegion)> {
        self.regions.iter().filter_map(|(branch, region)| Some((branch, region.as_ref()?)))
    }

    /// Whether some work-items may come to a barrier or a collective while others go another way.
    pub fn parts_before_convergent(&self, function: &Function) -> bool {
        let blocks = self.regions().flat_map(|(_, region)| &region.blocks);
        blocks.flat_map(|&block| &function[block].insts).any(|&it| function[it].op.is_convergent())
    }

    /// The region of `block`'s branch, if the work-items of one thread may disagree there.
    pub fn parting(&self, function: &Function, block: Block) -> Option<&DivergentRegion> {
        let condition = function[block].terminator.operand()?;
        self.regions[block].as_ref().filter(|_| self.axes(condition) != 0)
    }
}

/// What these blocks define for other blocks.
pub fn defined(
    function: &Function,
    far_used: &EntitySet<Value>,
    blocks: impl Iterator<Item = Block>,
) -> impl Iterator<Item = Value> {
    let values =
        blocks.flat_map(|block| function[block].params.iter().chain(&function[block].insts));
    values.copied().filter(|&value| far_used.contains(value))
}

fn region(
    function: &Function,
    cfg: &Cfg,
    far_used: &EntitySet<Value>,
    branch: Block,
    meeting: Option<Block>,
) -> DivergentRegion {
    let mut seen = EntitySet::new();
    let mut pending = vec![branch];
    while let Some(block) = pending.pop() {
        pending.extend(
            function.successors(block).filter(|&next| Some(next) != meeting && seen.insert(next)),
        );
    }
    let blocks: Vec<_> = cfg.order.iter().copied().filter(|&block| seen.contains(block)).collect();
    let results = meeting.map_or(Vec::new(), |meeting| {
        let earlier = blocks.iter().copied().filter(|&block| cfg.dominates(block, meeting));
        let params = function[meeting].params.iter().copied();
        defined(function, far_used, earlier).chain(params).collect()
    });
    DivergentRegion { blocks, meeting, results }
}

/// Along which axes an operation is to be repeated, given those of its operands.
fn own_axes(op: &Op, operands: Axes) -> Axes {
    match *op {
        Op::Query(Query::Lane, axis) => 1 << axis,
        Op::Query(Query::LocalId | Query::GlobalId, _) => THREADS,
        Op::Param | Op::Barrier(_) | Op::Collective(Collective::Reduce(_), Scope::WorkGroup) => 0,
        Op::SlotAddress(_) => ITEM_AXES | THREADS,
        // Work-items that store one value in one place need do so only once.
        Op::Store(_) | Op::Prefetch => operands,
        _ if op.is_pure() || op.is_plain_read() => operands,
        _ => ITEM_AXES | THREADS,
    }
}
