//! Prefetches the next iteration's data, in loops that move on by a page or more each time.
//!
//! That is the grid-stride loop. The processor's own prefetchers do not follow such steps.

use manylane_analysis::constant_offset;
use manylane_ir::{Function, Op, Value};
use rustc_hash::FxHashMap;

use crate::analysis::{Divergence, LoopSteps, Order};
use crate::edit::rewrite;

const PAGE: u64 = 4096;

/// More accesses than this in an iteration keep the memory system busy as they are.
const MOST_ACCESSES: usize = 8;

/// Accesses may have been coalesced since `shapes` were found.
pub fn prefetch_long_strides(function: &mut Function, order: &Order, shapes: &Divergence) {
    let mut strides = FxHashMap::default();
    for (id, data) in &order.loops.all {
        if data.blocks.iter().any(|&block| order.loops.innermost(block) != Some(id)) {
            continue;
        }
        let insts = || data.blocks.iter().flat_map(|&block| function[block].insts.iter().copied());
        let steps = LoopSteps::new(function, data);
        let with_stride = |inst: Value| {
            let stride = steps.of_access(function, inst).filter(|it| it.unsigned_abs() >= PAGE)?;
            let (base, _) = constant_offset(function, function[inst].args[0]);
            shapes.shape(base).lanes.close_stride().map(|_| (inst, stride))
        };
        let found: Vec<_> = insts().filter_map(with_stride).collect();
        if found.len() <= MOST_ACCESSES {
            strides.extend(found);
        }
    }
    if strides.is_empty() {
        return;
    }
    rewrite(function, |b, inst| {
        let &stride = strides.get(&inst)?;
        let next = b.ptr_add_imm(b.function[inst].args[0], stride);
        b.effect(Op::Prefetch, &[next]);
        None
    });
}
