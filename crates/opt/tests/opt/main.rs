//! The optimizer on IR text, and against the interpreter.

mod arithmetic;
mod control;
mod counted;
mod idioms;
mod integers;
mod limits;
mod memory;
mod random;

use expect_test::Expect;
use manylane_ir::{LaunchFacts, Module, verify};
use manylane_opt::{Error, Options};

fn optimize(text: &str) -> Result<Module, Error> {
    let mut module = verify(text.parse().unwrap()).unwrap().into_inner();
    manylane_opt::optimize(&mut module, None, &LaunchFacts::default(), &Options::default())?;
    Ok(verify(module).unwrap().into_inner())
}

fn check(text: &str, expected: Expect) {
    expected.assert_eq(&optimize(text).unwrap().to_string());
}
