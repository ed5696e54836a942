//! The ways of running a kernel that are worth a trial.
//!
//! Which is best depends on what no cost model here knows: the registers that NVIDIA's assembler
//! will want, the caches, and the data. So these only span the useful shapes, likeliest first.

use manylane_compiler::{ThreadPlan, Threads};
use manylane_ir::Op;
use manylane_ir::cfg::{Cfg, Loops};

use super::code::Extracted;
use super::grids::{self, WARP};
use crate::device::Grid;

/// A block's width and height, a thread's work-items along x and y, and how far loops are unrolled.
type Shape = ([u32; 2], [u32; 2], u32);

const LINES: &[Shape] =
    &[([128, 1], [4, 1], 1), ([128, 1], [16, 1], 1), ([256, 1], [2, 1], 1), ([256, 1], [1, 1], 1)];
const LOOPING_LINES: &[Shape] =
    &[([64, 1], [1, 1], 32), ([128, 1], [1, 1], 4), ([64, 1], [2, 1], 8), ([32, 1], [4, 1], 4)];

/// The narrow blocks serve kernels that read along x and write along y.
const PLANES: &[Shape] = &[
    ([32, 4], [4, 4], 1),
    ([8, 16], [4, 4], 1),
    ([32, 4], [4, 1], 1),
    ([64, 2], [1, 4], 1),
    ([64, 2], [2, 8], 1),
    ([8, 16], [2, 2], 1),
    ([8, 16], [1, 1], 1),
    ([32, 8], [1, 1], 1),
];
/// Elements of one or two bytes take more of them to fill an access.
const NARROW_PLANES: &[Shape] = &[([8, 8], [8, 8], 1), ([16, 4], [8, 16], 1)];
const LOOPING_PLANES: &[Shape] =
    &[([16, 8], [4, 8], 4), ([16, 16], [4, 4], 4), ([8, 8], [1, 1], 4)];

/// For a kernel with groups: a thread's work-items, whether they are spread, and a block's rounds.
type Share = ([u32; 2], bool, u32);

const LINE_GROUPS: &[Share] = &[
    ([4, 1], false, 1),
    ([8, 1], false, 4),
    ([4, 1], true, 1),
    ([8, 1], true, 4),
    ([4, 1], false, 4),
    ([2, 1], true, 1),
    ([1, 1], false, 1),
];
const PLANE_GROUPS: &[Share] = &[
    ([1, 4], false, 1),
    ([4, 1], false, 1),
    ([2, 4], false, 1),
    ([2, 2], false, 1),
    ([4, 2], false, 4),
    ([1, 4], false, 4),
    ([1, 1], false, 1),
];

const LOOPING_GROUPS: &[Share] = &[([1, 1], false, 1), ([4, 1], true, 1), ([4, 1], false, 1)];

/// A plan that leaves a multiprocessor fewer threads than this has too little to hide latency with.
const FEWEST_THREADS: u64 = 128;

pub fn candidates(kernel: &Extracted, grid: &Grid, multiprocessors: u32) -> Vec<Threads> {
    let functions = || kernel.module.functions.values();
    let has_loops = functions().any(|function| !Loops::of(&Cfg::of(function)).all.is_empty());
    let mut values = functions().flat_map(|function| function.values.values());
    let is_narrow = values.any(|value| matches!(value.op, Op::Load(_)) && value.ty.bytes(64) <= 2);
    let all = if kernel.observes_groups {
        for_groups(grid, has_loops)
    } else {
        for_range(grid, has_loops, is_narrow)
    };
    let items: u64 = grid.global_size.iter().product();
    let is_worthwhile = |(plan, _): &(ThreadPlan, u32)| {
        let threads = items / u64::from(plan.items.iter().product::<u32>() * plan.rounds);
        grids::planned(grid, plan).is_some()
            && (threads == items || threads >= FEWEST_THREADS * u64::from(multiprocessors))
    };
    all.into_iter()
        .filter(is_worthwhile)
        .map(|(plan, unroll)| Threads { plan: Some(plan), unroll })
        .collect()
}

fn for_groups(grid: &Grid, has_loops: bool) -> Vec<(ThreadPlan, u32)> {
    let local = grid.local_size.map(|size| size as u32);
    let share = |&([x, y], spread, rounds): &Share| {
        let block = [local[0] / x, local[1] / y, local[2]];
        let fills_warp = x * y == 1 || block.iter().product::<u32>() >= WARP;
        let divides = local[0].is_multiple_of(x) && local[1].is_multiple_of(y);
        (divides && fills_warp).then_some(ThreadPlan { block, items: [x, y, 1], spread, rounds })
    };
    let usual = if local[1] == 1 { LINE_GROUPS } else { PLANE_GROUPS };
    let unrolled =
        LOOPING_GROUPS.iter().filter(|_| has_loops).filter_map(share).map(|plan| (plan, 8));
    unrolled.chain(usual.iter().filter_map(share).map(|plan| (plan, 1))).collect()
}

fn for_range(grid: &Grid, has_loops: bool, is_narrow: bool) -> Vec<(ThreadPlan, u32)> {
    let [looping, usual, narrow] = match grid.global_size[1] < 16 {
        true => [LOOPING_LINES, LINES, &[]],
        false => [LOOPING_PLANES, PLANES, NARROW_PLANES],
    };
    let plan = |&([width, height], [x, y], unroll): &Shape| {
        (
            ThreadPlan { block: [width, height, 1], items: [x, y, 1], spread: false, rounds: 1 },
            unroll,
        )
    };
    let spread = ThreadPlan { block: [256, 1, 1], items: [4, 1, 1], spread: true, rounds: 1 };
    let shapes = looping
        .iter()
        .filter(|_| has_loops)
        .chain(usual)
        .chain(narrow.iter().filter(|_| is_narrow));
    shapes.map(plan).chain([(spread, 1)]).collect()
}
