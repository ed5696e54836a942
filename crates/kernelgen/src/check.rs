//! Runs a test over many seeds, and reduces the first failure.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::generator::Generator;
use crate::{Argument, Case, Config, Outcome};

/// The most smaller kernels that are tried for one failure.
const REDUCTION_BUDGET: usize = 400;

/// Requires that `run` leave each seed's arguments as the interpreter does.
///
/// # Panics
///
/// With a reduced kernel, if `run` gives other bytes, fails or panics.
pub fn check_seeds(
    seeds: impl IntoIterator<Item = u64>,
    config: &Config,
    run: impl Fn(&Case) -> Outcome,
) {
    for seed in self::seeds(seeds) {
        let case = Case::new(seed, config);
        if let Err(message) = check(&case, &run) {
            let (case, message) = reduce(case, message, config, &run);
            panic!("\n{case}\nseed {seed} (MANYLANE_SEEDS={seed}) fails: {message}");
        }
    }
}

/// The seeds that `MANYLANE_SEEDS` names, or else the usual ones.
pub fn seeds(usual: impl IntoIterator<Item = u64>) -> impl Iterator<Item = u64> {
    let number = |text: &str| text.parse().expect("MANYLANE_SEEDS is N or FIRST..END");
    let seeds: Vec<u64> = match std::env::var("MANYLANE_SEEDS") {
        Ok(text) => match text.split_once("..") {
            Some((first, end)) => (number(first)..number(end)).collect(),
            None => vec![number(&text)],
        },
        Err(_) => usual.into_iter().collect(),
    };
    // With `--nocapture`, this names the seed of a crash.
    seeds.into_iter().inspect(|seed| println!("seed {seed}"))
}

fn check(case: &Case, run: &impl Fn(&Case) -> Outcome) -> Result<(), String> {
    let expected = case.interpret(&case.module);
    let expected =
        expected.unwrap_or_else(|error| panic!("{case}\nthe generator is wrong: {error}"));
    case.compare(&expected, &attempt(|| run(case))?)
}

/// What `run` leaves, or the text of its error or panic.
pub fn attempt(run: impl FnOnce() -> Outcome) -> Result<Vec<Argument>, String> {
    match catch_unwind(AssertUnwindSafe(run)) {
        Ok(outcome) => outcome.map_err(|error| format!("{error:?}").replace("\\n", "\n")),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Err(format!("panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or("?")))
        }
    }
}

/// Takes out one part after another, outer ones first, for as long as the case still fails.
fn reduce(
    mut case: Case,
    mut message: String,
    config: &Config,
    run: &impl Fn(&Case) -> Outcome,
) -> (Case, String) {
    let mut removed = BTreeSet::new();
    let mut needed = BTreeSet::new();
    for _ in 0..REDUCTION_BUDGET {
        let Some(&part) = case.parts.iter().find(|part| !needed.contains(*part)) else { break };
        removed.insert(part);
        let smaller = Generator::new(case.seed, config, &removed).finish();
        match check(&smaller, run) {
            Err(failure) => (case, message) = (smaller, failure),
            Ok(()) => {
                removed.remove(&part);
                needed.insert(part);
            }
        }
    }
    (case, message)
}

#[cfg(test)]
mod tests {
    use manylane_ir::{BinaryOp, Module, Op, cfg::Cfg, verify};

    use super::*;

    #[test]
    fn kernels_have_no_races() {
        for address_bits in [64, 32] {
            check_seeds(0..150, &Config { address_bits, ..Config::default() }, |case| {
                let mut machine = case.machine(&case.module);
                let mut arguments = case.arguments.clone();
                machine.backwards = true;
                machine.launch(case.kernel, &case.range, &mut arguments)?;
                Ok(arguments)
            });
        }
    }

    #[test]
    fn kernels_survive_the_text_form() {
        check_seeds(100..160, &Config::default(), |case| {
            let text = case.module.to_string();
            let module: Module = format!("{:#}", *case.module).parse()?;
            assert_eq!(module.to_string(), text);
            case.interpret(&verify(module)?)
        });
    }

    #[test]
    fn some_kernels_are_irreducible() {
        let mut cases = (0..200).map(|seed| Case::new(seed, &Config::default()));
        assert!(cases.any(|case| !Cfg::of(&case.module.functions[case.kernel]).is_reducible()));
    }

    #[test]
    fn a_miscompile_is_found_and_reduced() {
        let miscompile = |case: &Case| {
            let mut module = case.module.clone().into_inner();
            let insts =
                module.functions.values_mut().flat_map(|function| function.values.values_mut());
            insts.filter(|inst| inst.op == Op::Binary(BinaryOp::Ashr)).for_each(|inst| {
                inst.op = Op::Binary(BinaryOp::Lshr);
            });
            case.interpret(&verify(module)?)
        };
        let config = Config::default();
        let mut cases = (200..400).map(|seed| Case::new(seed, &config));
        let case = cases.find(|case| check(case, &miscompile).is_err()).expect("a case notices");
        let (reduced, message) = reduce(case.clone(), String::new(), &config, &miscompile);
        assert!(message.contains("are wrong"), "{message}");
        assert!(reduced.parts.len() < case.parts.len() / 2, "{reduced}");
    }
}
