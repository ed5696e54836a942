use manylane_pipelinegen::Case;

use crate::interpret::interpret;
use crate::machine;

/// `MANYLANE_SEEDS=first..last` runs others.
#[test]
fn random_schedules_change_no_result() {
    let seeds = std::env::var("MANYLANE_SEEDS").unwrap_or("0..100".into());
    let (first, last) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..last.parse().unwrap() {
        let (machine, context) = (&machine(), format!("seed {seed}"));
        eprint!("{seed} ");
        let case = Case::random(seed, machine);
        let lowered = case.program.lower("entry", &case.facts, machine).expect(&context);
        match interpret(lowered, &case.arguments) {
            Ok(run) => case.assert_result(&run.arguments, machine, &context),
            // Some schedules compute a producer over and over.
            Err(error) if error.contains("fuel") => {}
            Err(error) => {
                panic!("{context}: {error}\n{}", case.program.loop_nest(machine).unwrap())
            }
        }
    }
}
