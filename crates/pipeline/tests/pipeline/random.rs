use manylane_pipelinegen::Case;

use crate::interpret::interpret;
use crate::machine;

#[test]
fn random_schedules_change_no_result() {
    let machine = &machine();
    for seed in manylane_kernelgen::seeds(0..100) {
        let context = format!("seed {seed}");
        let mut case = Case::random(seed, machine);
        if seed % 4 == 3 {
            case.program = case.program.without_assumptions();
        }
        match interpret(&case) {
            Ok(run) => case.assert_result(&run.arguments, machine, &context),
            // Some schedules compute a producer over and over.
            Err(error) if error.to_string().contains("fuel") => {}
            Err(error) => {
                panic!("{context}: {error}\n{}", case.program.loop_nest(machine).unwrap())
            }
        }
    }
}
