//! Fetches a loop's next round of data, where each round lies pages away from the last.
//!
//! That is the grid-stride loop. The processor's own prefetchers do not follow such steps.

use manylane_analysis::constant_offset;
use manylane_ir::{Function, Op, Value};
use rustc_hash::FxHashMap;

use crate::analysis::{Divergence, LoopSteps, Order};
use crate::edit::rewrite;

const PAGE: u64 = 4096;

/// More accesses than this in a round keep the memory system busy as they are.
const MOST_STREAMS: usize = 8;

/// Accesses may have been regrouped since `shapes` were found.
pub fn prefetch_long_strides(function: &mut Function, order: &Order, shapes: &Divergence) {
    let mut leaps = FxHashMap::default();
    for (id, data) in &order.loops.all {
        if data.blocks.iter().any(|&block| order.loops.innermost(block) != Some(id)) {
            continue;
        }
        let insts = || data.blocks.iter().flat_map(|&block| function[block].insts.iter().copied());
        let iteration = LoopSteps::new(function, data);
        let leap = |inst: Value| {
            let (Op::Load(_) | Op::Store(_)) = function[inst].op else { return None };
            let pointer = function[inst].args[0];
            let (base, _) = constant_offset(function, pointer);
            shapes.shape(base).lanes.close_stride()?;
            Some((
                inst,
                iteration.advance(pointer).filter(|advance| advance.unsigned_abs() >= PAGE)?,
            ))
        };
        let found: Vec<_> = insts().filter_map(leap).collect();
        if found.len() <= MOST_STREAMS {
            leaps.extend(found);
        }
    }
    if leaps.is_empty() {
        return;
    }
    rewrite(function, |b, inst| {
        let &advance = leaps.get(&inst)?;
        let next = b.ptr_add_imm(b.function[inst].args[0], advance);
        b.effect(Op::Prefetch, &[next]);
        None
    });
}
