//! Covering a launch with grids of blocks.

use manylane_ir::abi::Launch;
use manylane_simt::grids::{self, Dispatch, Planned};
use manylane_simt::{Hardware, ThreadPlan};
use manylane_target::Target;

#[test]
fn grids_cover_each_group_once_within_the_hardware_limits() {
    let launch =
        Launch { global_size: [100, 300_001, 1], local_size: [8, 2, 1], ..Launch::default() };
    let plan = ThreadPlan { block: [2, 2, 1], items: [4, 1, 1], spread: false, rounds: 5 };
    let hardware = Hardware::of(&Target::cuda(9, 0));
    let Planned { dispatch, covered } = grids::planned(&launch, &plan, &hardware).unwrap();
    assert_eq!((dispatch.blocks, covered), ([2, 65_535, 1], [10, 65_535, 1]));
    let rest = grids::plain(&launch, covered, true, &hardware);
    assert!(rest.iter().all(|dispatch| dispatch.blocks[1] <= 65_535));
    let threads = |Dispatch { blocks, threads, .. }: &Dispatch| {
        blocks.iter().chain(threads).map(|&n| u64::from(n)).product::<u64>()
    };
    assert_eq!(rest.iter().map(threads).sum::<u64>() + threads(&dispatch) * 20, 100 * 300_001);
}
