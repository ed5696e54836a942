//! The tuner on the CPU, as a user of the command meets it.

use std::sync::Arc;

use manylane::Grid;
use manylane_compiler::{Output, build};
use manylane_runtime::device::cpu::findings;
use manylane_target::Target;

use crate::command::Folder;
use crate::harness::{buffer, kernel, launch};

const CHURN: &str = "kernel void churn(global uint *a, uint rounds) {
    uint x = a[get_global_id(0)] + get_global_id(0);
    for (uint i = 0; i < rounds; i++) x = (x ^ x >> 7) * 2654435761u + i;
    a[get_global_id(0)] = x;
}";

const ITEMS: u32 = 100_003;

fn churned(rounds: u32) -> Vec<u32> {
    let step = |x: u32, i| (x ^ x >> 7).wrapping_mul(2654435761).wrapping_add(i);
    (0..ITEMS).map(|id| (0..rounds).fold(id, step)).collect()
}

/// Runs the kernel, more and more often, until `explain` shows that a full variant has been timed.
fn tune(folder: &Folder) -> String {
    let explanations = (4..16).map(|exponent| {
        folder.run(&format!("run k.cl out:a.npy:{ITEMS} 300 --repeat {}", 1 << exponent));
        folder.run("explain k.cl")
    });
    let mut measured = explanations.filter(|text| text.contains("Measured on launches of"));
    measured.next().expect("no candidate was timed")
}

#[test]
fn a_later_process_starts_with_the_winner_and_explain_shows_the_times() {
    let folder = Folder::with(CHURN);
    let text = tune(&folder);
    let (_, standings) = text.split_once("Measured on launches of 100003 work-items:\n").unwrap();
    assert!(text.contains("The cost model expects:\n   1.00x the time: "), "{text}");
    assert!(standings.contains("(first variant)") && standings.contains(", in use"), "{text}");

    let trace =
        folder.errors(&format!("run k.cl out:a.npy:{ITEMS} 300"), &[("MANYLANE_TRACE", "remarks")]);
    assert!(!trace.contains("gangs of"), "something was compiled:\n{trace}");
    assert_eq!(folder.read_npy::<u32>("a.npy").1, churned(300));
}

#[test]
fn a_named_strategy_is_used_and_a_wrong_one_is_refused() {
    let folder = Folder::with(CHURN);
    let line = format!("run k.cl out:a.npy:{ITEMS} 3");
    let with = |strategy| {
        folder.errors(&line, &[("MANYLANE_STRATEGY", strategy), ("MANYLANE_TRACE", "remarks")])
    };
    assert!(with("4x2").contains("gangs of 4 lanes by 2 rows"));
    assert_eq!(folder.read_npy::<u32>("a.npy").1, churned(3));
    assert!(with("3x2").contains("MANYLANE_STRATEGY: `3x2` does not start with lanes and rows"));
}

#[test]
fn each_work_item_runs_once_while_candidates_share_its_launches() {
    // The cache must know nothing of this kernel.
    let salt = fastrand::u32(..) | 1;
    let source = format!(
        "kernel void k(global uint *counts) {{
            uint x = get_global_id(0) + get_global_id(1);
            for (int i = 0; i < 100; i++) x = (x ^ x >> 7) * {salt}u | 1;
            counts[get_global_linear_id()] += x & 1;
        }}"
    );
    let target = Target::from_environment().unwrap();
    let module = Arc::new(
        build(source.as_bytes(), "-cl-std=CL3.0", &[], &target, Output::Executable).unwrap().module,
    );
    let (id, ..) = module.kernels().next().unwrap();
    let timed = || {
        findings(module.clone(), id, &target)
            .first()
            .map_or(0, |it| it.standings.to_string().lines().count())
    };

    let counter = kernel(&source);
    let counts = buffer(&vec![0_u32; 517 * 263]);
    let mut launches = 0;
    while timed() < 3 {
        assert!(launches < 100_000, "two candidates were not timed");
        (0..10).for_each(|_| launch(&counter, Grid::new([517, 263]), &[&counts]).unwrap());
        launches += 10;
        assert!(counts.to_vec().unwrap().iter().all(|&count| count == launches));
    }
}
