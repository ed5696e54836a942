//! The measures of a kernel that decide how many lanes and rows its gang gets.

use manylane_analysis::{Pressure, longest_chain, most_live, use_counts};
use manylane_ir::cfg::{Loop, LoopData};
use manylane_ir::{Op, Value};

use super::probe::{AccessKind, BLOCK_BYTES, Probe, weight, working_type};
use crate::CACHE_LINE;

#[derive(Clone, Copy, Default)]
pub struct Metrics {
    /// The instructions that would be vectors.
    pub instructions: u32,
    /// The loads and stores among those.
    pub accesses: u32,
    /// The most 32-bit vectors that are live at once.
    pub pressure: Pressure,
    /// The length of the longest chain of dependent vector instructions.
    pub longest_chain: u32,
    /// The 32-bit vectors that the hottest loop carries, if there is a loop without a barrier.
    pub carried: Option<u32>,
    /// The size of the narrowest scalars that lie side by side in memory.
    pub narrowest_bytes: Option<u32>,
    /// The size of the scalars of an [`AccessKind::Transposed`], if there is one.
    pub transposed_bytes: Option<u32>,
    /// The step between rows of an access whose lanes lie in different cache lines.
    pub column_step: Option<u32>,
    /// Whether a loop has a load that all rows share.
    pub rows_share_loads: bool,
    pub has_butterfly: bool,
    pub has_erratic_branch: bool,
}

impl Metrics {
    pub fn of(probe: &Probe) -> Metrics {
        let Probe { function, order, .. } = probe;
        let is_hot = |block| !order.is_cold(block);
        let uses = use_counts(function);
        let mut metrics = Metrics {
            pressure: most_live(function, &order.blocks, &uses, |it| registers(probe, it), is_hot),
            longest_chain: longest_chain(function, &order.blocks, |inst| probe.varies(inst).into()),
            carried: carried(probe),
            ..Metrics::default()
        };
        for &block in &probe.order.blocks {
            metrics.instructions +=
                probe.instructions(block).filter(|&i| probe.varies(i)).count() as u32;
            let weight = weight(&probe.order, block);
            if weight > 0.0 {
                metrics.has_erratic_branch |= probe.branches_erratically(block);
                for inst in probe.instructions(block) {
                    metrics.note_access(probe, inst, weight > 1.0);
                }
            }
        }
        metrics
    }

    fn note_access(&mut self, probe: &Probe, inst: Value, is_in_loop: bool) {
        let Some(kind) = probe.access_kind(inst, false).filter(|&r| r != AccessKind::Uniform)
        else {
            return;
        };
        let shape = probe.shapes.shape(probe.function[inst].args[0]);
        let bytes = working_type(&probe.function, inst).element().bytes(64);
        let distance = shape.lanes.stride().map_or(u64::MAX, i64::unsigned_abs);
        self.accesses += 1;
        self.has_butterfly |= kind == AccessKind::Butterfly;
        self.rows_share_loads |= is_in_loop && shape.rows.is_uniform();
        if distance < BLOCK_BYTES {
            self.narrowest_bytes =
                Some(self.narrowest_bytes.map_or(bytes, |known| known.min(bytes)));
        }
        if kind == AccessKind::Transposed {
            self.transposed_bytes = Some(bytes);
        }
        if let Some(step) = shape.rows.stride().and_then(|step| u32::try_from(step).ok())
            && step < CACHE_LINE
            && distance >= CACHE_LINE.into()
            && !is_in_loop
        {
            self.column_step = Some(step);
        }
    }
}

/// The 32-bit vectors that hold a value.
fn registers(probe: &Probe, value: Value) -> u32 {
    let is_vector = probe.varies(value) && probe.function[value].op != Op::PtrAdd;
    if is_vector { probe.function.ty(value).bytes(64).div_ceil(4) } else { 0 }
}

fn carried(probe: &Probe) -> Option<u32> {
    let function = &probe.function;
    let loops = &probe.order.loops;
    let work = |id: Loop| {
        let own = loops[id].blocks.iter().filter(|&&block| loops.innermost(block) == Some(id));
        own.map(|&b| weight(&probe.order, b) as u64 * function[b].insts.len() as u64).sum::<u64>()
    };
    let has_cut = |data: &LoopData| {
        data.blocks
            .iter()
            .any(|&block| probe.instructions(block).any(|i| function[i].op.is_group_sync()))
    };
    let candidates = loops.all.keys().filter(|&id| !has_cut(&loops[id])).map(|id| (work(id), id));
    let candidates: Vec<(u64, Loop)> = candidates.collect();
    let &(most, _) = candidates.iter().max().filter(|&&(work, _)| work > 0)?;
    // Trip counts are guesses, so any loop with a quarter of the most work may be the hottest.
    let hot = candidates.into_iter().filter(|&(work, _)| 4 * work >= most);
    let params = |id: Loop| function[loops[id].header].params.iter();
    hot.map(|(_, id)| params(id).map(|&param| registers(probe, param)).sum()).max()
}
