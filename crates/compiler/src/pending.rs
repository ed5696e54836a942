//! The interfaces of passes that are not written yet. Each of them fails.
#![allow(dead_code)]

const MISSING: &str = "this pass is not written yet";

pub mod clc {
    use manylane_clc::{Dialect, Options, Preprocessed};
    use manylane_ir::Module;
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Output {
        Executable,
        Object,
    }
    pub struct Compiled {
        pub module: Module,
        pub log: String,
    }
    pub struct Failure {
        pub log: String,
    }
    pub fn compile(
        _: Preprocessed,
        _: &Options,
        _: &Dialect,
        _: Output,
    ) -> Result<Compiled, Failure> {
        Err(Failure { log: super::MISSING.to_owned() })
    }
    pub fn link(_: Vec<Module>) -> Result<Module, &'static str> {
        Err(super::MISSING)
    }
    pub fn check_complete(_: &Module) -> Result<(), &'static str> {
        Err(super::MISSING)
    }
}
