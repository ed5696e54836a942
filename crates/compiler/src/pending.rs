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

pub mod opt {
    use manylane_ir::{FuncId, LaunchFacts, Module};
    #[derive(Default)]
    pub struct Options {
        pub narrow: bool,
        pub inline_all: bool,
    }
    pub fn extract_kernel(module: &Module, kernel: FuncId) -> (Module, FuncId) {
        (module.clone(), kernel)
    }
    pub fn optimize(
        _: &mut Module,
        _: Option<FuncId>,
        _: &LaunchFacts,
        _: &Options,
    ) -> Result<(), &'static str> {
        Err(super::MISSING)
    }
}

pub mod simd {
    use manylane_ir::{FuncId, LaunchFacts, Module};
    use manylane_target::Target;
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Effort {
        Quick,
        Full,
    }
    #[derive(Clone, Copy, Debug)]
    pub struct Gang {
        pub lanes: u16,
        pub rows: u16,
    }
    #[derive(Clone, Debug)]
    pub struct Remark;
    pub struct Options {
        pub effort: Effort,
        pub gang: Option<Gang>,
    }
    pub struct Vectorized {
        pub entry: FuncId,
        pub granule: Option<[u32; 3]>,
        pub scratch_bytes: u64,
        pub gang: Gang,
        pub remarks: Vec<Remark>,
    }
    pub fn vectorize_kernel(
        _: &mut Module,
        _: FuncId,
        _: &LaunchFacts,
        _: &Target,
        _: &Options,
    ) -> Result<Vectorized, &'static str> {
        Err(super::MISSING)
    }
    pub fn vectorize_lanes(_: &mut Module, _: &Target) -> Result<Vec<Remark>, &'static str> {
        Err(super::MISSING)
    }
}
