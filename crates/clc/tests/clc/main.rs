//! The front end through its public interface.

mod interface;
mod limits;
mod link;
mod logs;
mod lowering;
mod overloads;

use manylane_clc::{Compiled, Dialect, Failure, NoIncludes, Options, Output};
use manylane_ir::Verified;

fn dialect(address_bits: u32) -> Dialect {
    let features = ["images", "generic_address_space", "program_scope_global_variables"];
    Dialect {
        address_bits,
        extensions: vec!["cl_khr_fp64".into(), "cl_khr_fp16".into()],
        features: features.map(|name| format!("__opencl_c_{name}")).into(),
        has_fma: true,
        sub_group_size: Some(8),
        flavour: Default::default(),
    }
}

fn compile_for(
    source: &str,
    options: &str,
    dialect: &Dialect,
    output: Output,
) -> Result<Compiled, Failure> {
    let options = Options::parse(options).unwrap();
    let source = manylane_clc::preprocess(source.as_bytes(), &options, dialect, &NoIncludes);
    manylane_clc::compile(source, &options, dialect, output)
}

fn compile(source: &str, options: &str) -> Result<Compiled, Failure> {
    compile_for(source, options, &dialect(64), Output::Executable)
}

/// The module of a valid program.
#[track_caller]
fn module(source: &str, options: &str) -> Verified {
    let compiled = compile(source, options).unwrap_or_else(|failure| panic!("{failure}"));
    assert_eq!(compiled.log, "");
    manylane_ir::verify(compiled.module).unwrap_or_else(|error| panic!("{error}"))
}
