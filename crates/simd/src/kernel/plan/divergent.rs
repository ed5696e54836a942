//! Which of the tactics for work-items that part ways are worth a trial.

use manylane_analysis::Affines;
use manylane_ir::{Block, EntitySet, Op};

use super::probe::{Probe, weight};
use crate::analysis::{Step, block_work};
use crate::gang::Setting;
use crate::{Tactics, prepare};

/// The work of an access that refilling turns into a gather or a scatter.
const GATHER_WORK: u32 = 16;

pub fn useful_tactics(probe: &Probe, setting: &Setting) -> Tactics {
    let Probe { function, order, shapes, .. } = probe;
    let mut useful = Tactics::empty();
    useful.set(Tactics::REFILLED, refills_cheaply(probe));
    useful.set(Tactics::SYNCED, !prepare::counters_to_share(function, order, shapes).is_empty());
    let arms = prepare::blocks_to_pack(function, order, shapes, setting);
    useful.set(Tactics::PACKED, 2.0 * work(probe, &arms) > work(probe, &order.blocks));
    useful
}

fn work(probe: &Probe, blocks: &[Block]) -> f32 {
    let work =
        |&block: &Block| weight(&probe.order, block) * block_work(&probe.function, block) as f32;
    blocks.iter().map(work).sum()
}

/// Whether uneven loops have most of the work, and little of that relies on lanes being neighbours
/// in the same iteration.
fn refills_cheaply(probe: &Probe) -> bool {
    let Probe { function, order, shapes, .. } = probe;
    let loops = &order.loops;
    let mut paused = EntitySet::new();
    let mut counters = EntitySet::new();
    for id in shapes.uneven_loops(function, order).into_iter().flat_map(|it| loops.around(it)) {
        paused.insert(id);
        counters.extend(function[loops[id].header].params.iter().copied());
    }
    let is_paused = |&block: &Block| loops.around(block).any(|id| paused.contains(id));
    let blocks: Vec<Block> = order.blocks.iter().copied().filter(is_paused).collect();
    let mut affines = Affines::modulo(32);
    let mut lost = 0.0;
    for &block in &blocks {
        for inst in probe.instructions(block) {
            let (Op::Load(_) | Op::Store(_)) = function[inst].op else { continue };
            let pointer = function[inst].args[0];
            let is_lost = match shapes.shape(pointer).lanes {
                Step::UNIFORM => {
                    affines.of(function, pointer).terms.iter().any(|it| counters.contains(it.0))
                }
                step => step.close_stride().is_some(),
            };
            lost += if is_lost { weight(order, block) * GATHER_WORK as f32 } else { 0.0 };
        }
    }
    let inside = work(probe, &blocks);
    2.0 * inside > work(probe, &order.blocks) && 8.0 * lost < inside
}
