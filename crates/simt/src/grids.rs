//! Cuts a launch into grids of blocks.
//!
//! A grid's blocks are all alike and their number is bounded, while OpenCL's last groups may be
//! short and its ranges are not. A plan's code takes as much as it can, and plain code the rest.

use manylane_ir::abi::Launch;
use smallvec::SmallVec;

use crate::{Hardware, ThreadPlan};

pub const MAX_BLOCK: u32 = 1024;
pub const MAX_BLOCK_DEPTH: u32 = 64;

/// One grid of blocks, as a GPU is given it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dispatch {
    pub first_group: [u64; 3],
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
}

/// The largest local size up to the usual block that divides the global size, square where it can be.
pub fn dividing_local_size(global_size: [u64; 3], hardware: &Hardware) -> [u64; 3] {
    let threads = hardware.usual_block();
    let divisor =
        |size: u64, most: u64| (1..=most).rev().find(|&n| size.is_multiple_of(n)).unwrap_or(1);
    let first_width = divisor(global_size[0], threads / 8);
    let height = divisor(global_size[1], threads / first_width);
    let depth =
        divisor(global_size[2], (threads / first_width / height).min(MAX_BLOCK_DEPTH.into()));
    [divisor(global_size[0], threads / height / depth), height, depth]
}

/// The block for a kernel that does not observe groups. A local size that the application has
/// `chosen` is kept if it fills a warp. There are few other shapes, since each has code of its own.
pub fn good_block(
    global_size: [u64; 3],
    chosen: Option<[u64; 3]>,
    hardware: &Hardware,
) -> [u64; 3] {
    let threads = hardware.usual_block();
    let usual = match global_size {
        [..8, ..8, 8..=u64::MAX] => [4, 4, threads / 16],
        [_, ..8, _] => [threads, 1, 1],
        [..=8, ..] => [4, threads / 4, 1],
        _ => [threads / 8, 8, 1],
    };
    let warp = hardware.tuning.warp_size.into();
    chosen.filter(|size| size.iter().product::<u64>() >= warp).unwrap_or(usual)
}

/// What a plan's code takes of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Planned {
    pub dispatch: Dispatch,
    /// How many groups it covers along each axis, from group 0.
    pub covered: [u64; 3],
}

/// `None` if the launch is too small for one block of the plan.
pub fn planned(launch: &Launch, plan: &ThreadPlan, hardware: &Hardware) -> Option<Planned> {
    let most_blocks = hardware.most_blocks.map(u64::from);
    let span = plan.span();
    let items = [0, 1, 2].map(|axis| {
        let mut multiples = (1..).map(|n| n * span[axis]);
        let step = multiples.find(|step| step.is_multiple_of(launch.local_size[axis])).unwrap_or(1);
        launch.global_size[axis].min(most_blocks[axis] * span[axis]) / step * step
    });
    let dispatch = Dispatch {
        first_group: [0; 3],
        blocks: [0, 1, 2].map(|axis| (items[axis] / span[axis]) as u32),
        threads: plan.block,
    };
    let covered = [0, 1, 2].map(|axis| items[axis] / launch.local_size[axis]);
    (!items.contains(&0)).then_some(Planned { dispatch, covered })
}

/// Groups of one size that lie side by side along one axis.
#[derive(Clone, Copy)]
struct GroupRange {
    first: u64,
    count: u64,
    size: u64,
}

/// The grids of plain code for all groups outside the box from group 0 to `covered`. Only a kernel
/// that observes groups needs blocks that are short: any other tests its ids.
pub fn plain(
    launch: &Launch,
    covered: [u64; 3],
    observes_groups: bool,
    hardware: &Hardware,
) -> SmallVec<[Dispatch; 2]> {
    let most_blocks = hardware.most_blocks.map(u64::from);
    let [xs, ys, zs] = [0, 1, 2].map(|axis| {
        let global = launch.global_size[axis];
        let size = launch.local_size[axis];
        let whole = if observes_groups { global / size } else { global.div_ceil(size) };
        let mut ranges = SmallVec::<[GroupRange; 3]>::new();
        for groups in [0..covered[axis], covered[axis]..whole] {
            let end = groups.end;
            let range =
                |first| GroupRange { first, count: most_blocks[axis].min(end - first), size };
            ranges.extend(groups.step_by(most_blocks[axis] as usize).map(range));
        }
        ranges.extend((observes_groups && !global.is_multiple_of(size)).then_some(GroupRange {
            first: whole,
            count: 1,
            size: global % size,
        }));
        ranges
    });
    let mut dispatches = SmallVec::new();
    for &z in &zs {
        for ranges in ys.iter().flat_map(|&y| xs.iter().map(move |&x| [x, y, z])) {
            if (0..3).any(|axis| ranges[axis].first >= covered[axis]) {
                dispatches.push(Dispatch {
                    first_group: ranges.map(|range| range.first),
                    blocks: ranges.map(|range| range.count as u32),
                    threads: ranges.map(|range| range.size as u32),
                });
            }
        }
    }
    dispatches
}
