//! Finds control flow that would take too long to vectorize.
//!
//! A gang keeps a mask for each block at which some of it waits. Where thousands of jumps cross one
//! another, the analysis and the code would grow with the square of the kernel.

use manylane_ir::{EntitySet, Function};

use crate::analysis::Order;
use crate::prepare;

/// So many blocks may be awaited at any place, at no more than linear cost.
const USUAL_WAITING: u64 = 32;

/// A function with fewer blocks than this cannot have enough crossing jumps to matter.
const FEW_BLOCKS: usize = 400;

/// With more [`pending_masks`] than this, a kernel runs one work-item at a time.
pub const MOST_FOR_LANES: u64 = 100_000;

/// With more than this, one that has barriers or sub-groups is refused: they need the analysis.
pub const MOST_FOR_GROUPS: u64 = 500_000;

pub fn suits_lanes(function: &Function) -> bool {
    pending_masks(function) <= MOST_FOR_LANES
}

/// The masks that a gang may have to keep at each block, beyond the usual number, summed over
/// blocks.
pub fn pending_masks(kernel: &Function) -> u64 {
    if kernel.blocks.len() < FEW_BLOCKS {
        return 0;
    }
    let mut kernel = kernel.clone();
    prepare::normalize(&mut kernel);
    let order = Order::new(&kernel);
    let mut is_awaited = EntitySet::new();
    let mut awaited = 0u64;
    let mut total = 0;
    for &block in &order.blocks {
        awaited -= u64::from(is_awaited.contains(block));
        total += awaited.saturating_sub(USUAL_WAITING);
        let later = kernel.successors(block).filter(|&b| order.position(b) > order.position(block));
        awaited += later.filter(|&later| is_awaited.insert(later)).count() as u64;
    }
    total
}
