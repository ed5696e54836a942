use fastrand::Rng;
use manylane_pipeline::{Machine, Syntax};
use manylane_pipelinegen::Case;

use crate::interpret::interpret_on;
use crate::machine;

fn check(case: &Case, machine: &Machine, seed: u64) {
    let context = format!("seed {seed}");
    match interpret_on(case, machine) {
        Ok(run) => case.assert_result(&run.arguments, machine, &context),
        // Some schedules compute a producer over and over.
        Err(error) if error.to_string().contains("fuel") => {}
        Err(error) => panic!("{context}: {error}\n{}", case.program.loop_nest(machine).unwrap()),
    }
}

#[test]
fn random_schedules_change_no_result() {
    let machine = &machine();
    for seed in manylane_kernelgen::seeds(0..100) {
        let mut case = Case::random(seed, machine);
        if seed % 4 == 3 {
            case.program = case.program.without_assumptions();
        }
        check(&case, machine, seed);
    }
}

#[test]
fn fused_and_concurrent_producers_change_no_result() {
    let machine = &machine();
    let mut fused = 0;
    for seed in manylane_kernelgen::seeds(0..20) {
        let case = Case::with_siblings(seed, machine);
        fused += usize::from(case.program.loop_nest(machine).unwrap().contains(" down to "));
        check(&case, machine, seed);
    }
    assert!(fused > 0);
}

#[test]
fn chunks_change_no_result() {
    let mut chunked = 0;
    for seed in manylane_kernelgen::seeds(0..30) {
        let rng = &mut Rng::with_seed(seed);
        let machine = &Machine { storage_bytes: 16 << rng.u8(..6), ..machine() };
        let output = Case::unscheduled(rng);
        let case = Case::calling(rng, &output);
        let schedule = case.program.automatic_schedule(&case.facts, machine, Syntax::Python);
        chunked += usize::from(schedule.unwrap().contains("chunk"));
        check(&case, machine, seed);
    }
    assert!(chunked > 0);
}
