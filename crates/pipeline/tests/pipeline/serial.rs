use fastrand::Rng;
use manylane_pipeline::{ErrorKind, Func, Program, RDom, Schedule, vars};
use manylane_pipelinegen::Case;

use crate::interpret::interpret;
use crate::machine;

fn bytes_of(program: &Program) -> Vec<u8> {
    program.to_bytes(program.inputs().len(), Vec::new()).unwrap()
}

fn restored(program: &Program) -> Program {
    Program::from_bytes(&bytes_of(program), |_, _| None).unwrap().program
}

/// Unnamed variables are numbered afresh.
fn loops_of(program: &Program) -> String {
    program.loop_nest(&machine()).unwrap().replace(|it: char| it.is_ascii_digit(), "")
}

#[test]
fn a_random_program_comes_back_as_it_was() {
    let machine = &machine();
    for seed in manylane_kernelgen::seeds(0..60) {
        let case = Case::random(seed, machine);
        let program = restored(&case.program);
        assert_eq!(loops_of(&program), loops_of(&case.program), "seed {seed}");
        assert_eq!(program.parameters(), case.program.parameters(), "seed {seed}");
        assert!(bytes_of(&restored(&program)) == bytes_of(&program), "seed {seed}");
        let again = Case { program, facts: case.facts.clone(), arguments: case.arguments.clone() };
        match interpret(&again) {
            Ok(run) => case.assert_result(&run.arguments, machine, &format!("seed {seed}")),
            Err(error) => assert!(error.to_string().contains("fuel"), "seed {seed}: {error}"),
        }
    }
}

#[test]
fn a_pure_loop_may_have_moved_before_it_was_fused() {
    let [x, fused] = vars(["x", "fused"]);
    let r = RDom::new([(0, 3), (0, 4)]).unwrap();
    let f = Func::define("f", x, 1.0).unwrap();
    f.set(x, f.at(x) * r.x() + r.y()).unwrap();
    let update = f.update(0);
    update.reorder([x, r.x().into(), r.y().into()]).unwrap().fuse(x, r.x(), fused).unwrap();
    let program = Program::new(&[f]).unwrap();
    assert_eq!(loops_of(&restored(&program)), loops_of(&program));
}

/// The fuzz target `pipeline` goes further.
#[test]
fn changed_bytes_are_refused_or_make_a_program() {
    const HEADER: usize = 8 + 4;
    let machine = &machine();
    let mut accepted = 0;
    for seed in manylane_kernelgen::seeds(0..20) {
        let rng = &mut Rng::with_seed(seed);
        let bytes = bytes_of(&Case::random(seed, machine).program);
        for _ in 0..40 {
            let mut body = bytes[HEADER + blake3::OUT_LEN..].to_vec();
            let at = rng.usize(..body.len());
            body[at] = if rng.bool() { body[at] ^ 1 } else { rng.u8(..12) };
            let sealed = [&bytes[..HEADER], blake3::hash(&body).as_bytes(), &body].concat();
            let Ok(read) = Program::from_bytes(&sealed, |_, _| None) else { continue };
            accepted += 1;
            let outcome = read.program.check(machine);
            assert!(outcome.is_ok() || outcome.is_err_and(|it| it.kind() != ErrorKind::Internal));
        }
    }
    assert!(accepted > 0);
}
