//! The ways of running a kernel that are worth a trial.
//!
//! Which is best depends on what no cost model here knows: the registers that the GPU's assembler
//! will want, the caches, and the data. So these only span the useful shapes, likeliest first.

use manylane_ir::abi::Launch;
use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{Module, Op};
use manylane_target::WARP;

use crate::{Mapping, ThreadPlan, grids};

/// For a kernel that cannot tell its local size, so that the block is ours to choose.
const fn free([width, height]: [u32; 2], [x, y]: [u32; 2], unroll: u32) -> Mapping {
    let plan = ThreadPlan { block: [width, height, 1], items: [x, y, 1], spread: false, rounds: 1 };
    Mapping { plan: Some(plan), unroll }
}

const USUAL_1D: &[Mapping] = &[
    free([128, 1], [4, 1], 1),
    free([128, 1], [16, 1], 1),
    free([256, 1], [2, 1], 1),
    free([256, 1], [1, 1], 1),
];
const LOOPING_1D: &[Mapping] = &[
    free([64, 1], [1, 1], 32),
    free([128, 1], [1, 1], 4),
    free([64, 1], [2, 1], 8),
    free([32, 1], [4, 1], 4),
];

/// The narrow blocks serve kernels that read along x and write along y.
const USUAL_2D: &[Mapping] = &[
    free([32, 4], [4, 4], 1),
    free([8, 16], [4, 4], 1),
    free([32, 4], [4, 1], 1),
    free([64, 2], [1, 4], 1),
    free([64, 2], [2, 8], 1),
    free([8, 16], [2, 2], 1),
    free([8, 16], [1, 1], 1),
    free([32, 8], [1, 1], 1),
];
/// Elements of one or two bytes take more of them to fill an access.
const NARROW_2D: &[Mapping] = &[free([8, 8], [8, 8], 1), free([16, 4], [8, 16], 1)];
const LOOPING_2D: &[Mapping] =
    &[free([16, 8], [4, 8], 4), free([16, 16], [4, 4], 4), free([8, 8], [1, 1], 4)];

/// For a kernel with groups: a [`ThreadPlan`] whose block follows from the local size.
struct GroupShare {
    items: [u32; 2],
    spread: bool,
    rounds: u32,
}

const fn adjacent(items: [u32; 2], rounds: u32) -> GroupShare {
    GroupShare { items, spread: false, rounds }
}

const fn spread(items: [u32; 2], rounds: u32) -> GroupShare {
    GroupShare { items, spread: true, rounds }
}

const GROUPS_1D: &[GroupShare] = &[
    adjacent([4, 1], 1),
    adjacent([8, 1], 4),
    spread([4, 1], 1),
    spread([8, 1], 4),
    adjacent([4, 1], 4),
    spread([2, 1], 1),
    adjacent([1, 1], 1),
];
const GROUPS_2D: &[GroupShare] = &[
    adjacent([1, 4], 1),
    adjacent([4, 1], 1),
    adjacent([2, 4], 1),
    adjacent([2, 2], 1),
    adjacent([4, 2], 4),
    adjacent([1, 4], 4),
    adjacent([1, 1], 1),
];

const LOOPING_GROUPS: &[GroupShare] =
    &[adjacent([1, 1], 1), spread([4, 1], 1), adjacent([4, 1], 1)];

/// A plan that leaves a multiprocessor fewer threads than this has too little to hide latency with.
const FEWEST_THREADS: u64 = 128;

/// For a module that holds one kernel.
pub fn candidates(kernel: &Module, launch: &Launch, multiprocessors: u32) -> Vec<Mapping> {
    let functions = || kernel.functions.values();
    let has_loops = functions().any(|function| !Loops::of(&Cfg::of(function)).all.is_empty());
    let mut values = functions().flat_map(|function| function.values.values());
    let is_narrow = values.any(|value| matches!(value.op, Op::Load(_)) && value.ty.bytes(64) <= 2);
    let mut all = match kernel.observes_groups() {
        true => for_groups(launch, has_loops),
        false => for_range(launch, has_loops, is_narrow),
    };
    let items: u64 = launch.global_size.iter().product();
    let is_worthwhile = |plan: ThreadPlan| {
        let threads = items / u64::from(plan.items.iter().product::<u32>() * plan.rounds);
        grids::planned(launch, &plan).is_some()
            && (threads == items || threads >= FEWEST_THREADS * u64::from(multiprocessors))
    };
    all.retain(|mapping| mapping.plan.is_some_and(is_worthwhile));
    all
}

fn for_groups(launch: &Launch, has_loops: bool) -> Vec<Mapping> {
    let local = launch.local_size.map(|size| size as u32);
    let mapping = |&GroupShare { items: [x, y], spread, rounds }: &GroupShare, unroll| {
        let block = [local[0] / x, local[1] / y, local[2]];
        let fills_warp = x * y == 1 || block.iter().product::<u32>() >= WARP;
        let divides = local[0].is_multiple_of(x) && local[1].is_multiple_of(y);
        let plan = ThreadPlan { block, items: [x, y, 1], spread, rounds };
        (divides && fills_warp).then_some(Mapping { plan: Some(plan), unroll })
    };
    let usual = if local[1] == 1 { GROUPS_1D } else { GROUPS_2D };
    let unrolled = LOOPING_GROUPS.iter().filter(|_| has_loops).filter_map(|it| mapping(it, 8));
    unrolled.chain(usual.iter().filter_map(|it| mapping(it, 1))).collect()
}

fn for_range(launch: &Launch, has_loops: bool, is_narrow: bool) -> Vec<Mapping> {
    let [looping, usual, narrow] = match launch.global_size[1] < 16 {
        true => [LOOPING_1D, USUAL_1D, &[]],
        false => [LOOPING_2D, USUAL_2D, NARROW_2D],
    };
    let spread = ThreadPlan { block: [256, 1, 1], items: [4, 1, 1], spread: true, rounds: 1 };
    let listed = looping.iter().filter(|_| has_loops).chain(usual);
    let listed = listed.chain(narrow.iter().filter(|_| is_narrow)).copied();
    listed.chain([Mapping { plan: Some(spread), unroll: 1 }]).collect()
}
