//! Adds barriers that keep the regions of a kernel with many barriers from overlapping without
//! bound.
//!
//! In `if (a) barrier(); x; if (b) barrier(); y; ...`, the region after each barrier reaches all
//! the code that follows, and gets its own copy of it. One more barrier ends all those regions. It
//! changes nothing at a block that the whole group reaches together anyway.

use manylane_ir::{Block, Function, Op, Scope, SecondaryMap, Span, Terminator, Type};
use smallvec::{SmallVec, smallvec};

use crate::analysis::{Divergence, Order};

/// With no more cuts than this, overlap costs little.
pub const FEW_CUTS: usize = 12;

/// The most regions that share a block, where that can be helped.
const MOST_SHARING: usize = 3;

/// Some of the regions that reach a place, each named by the block where it starts.
type Reaching = SmallVec<[Block; MOST_SHARING + 1]>;

/// The kernel is in normal form, and `shapes` are those across a work-group.
pub fn add_barriers(kernel: &mut Function, order: &Order, shapes: &Divergence) {
    let mut latest = SecondaryMap::<Block, Reaching>::new();
    // The first sweep only finds which regions reach each loop's header along its back edge.
    for may_add in [false, true] {
        let repeating = std::mem::take(&mut latest);
        let mut reaching = SecondaryMap::<Block, Reaching>::new();
        for &block in &order.blocks {
            let mut regions = std::mem::take(&mut reaching[block]);
            include(&mut regions, &repeating[block]);
            let all_meet = shapes.awaited(block).iter().all(|&other| only_returns(kernel, other));
            if may_add && regions.len() > MOST_SHARING && all_meet && !only_returns(kernel, block) {
                let barrier = Op::Barrier(Scope::WorkGroup);
                let barrier = kernel.add_value(barrier, Type::VOID, &[], Span::NONE);
                kernel[block].insts.insert(0, barrier);
            }
            if block == Function::ENTRY
                || kernel[block].insts.iter().any(|&i| kernel[i].op.is_group_sync())
            {
                regions = smallvec![block];
            }
            for next in kernel.successors(block) {
                let repeats = order.repeated_by(block, next).is_some();
                include(if repeats { &mut latest[next] } else { &mut reaching[next] }, &regions);
            }
        }
    }
}

fn include(set: &mut Reaching, regions: &[Block]) {
    for region in regions {
        if set.len() <= MOST_SHARING && !set.contains(region) {
            set.push(*region);
        }
    }
}

fn only_returns(kernel: &Function, block: Block) -> bool {
    let is_exit = |block: Block| {
        kernel[block].insts.is_empty() && matches!(kernel[block].terminator, Terminator::Return(_))
    };
    is_exit(block) || kernel[block].insts.is_empty() && kernel.successors(block).all(is_exit)
}
