//! Modules from `spirv-as` and from clang, run by the interpreter.

mod assembly;
mod clang;

use std::io::Write;
use std::process::{Command, Stdio};

use manylane_clc::{Dialect, Options};
use manylane_interp::{Argument, Machine, NdRange};
use manylane_ir::Module;
use manylane_spirv::{Binary, Error};

/// What a program writes when it is fed `input`.
fn pipe(command: &str, input: &str) -> Vec<u8> {
    let mut words = command.split_whitespace();
    let mut child = Command::new(words.next().unwrap());
    let child = child.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|why| panic!("{command}: {why}"));
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command} failed");
    output.stdout
}

fn dialect(address_bits: u32) -> Dialect {
    let names = |list: &str| list.split_whitespace().map(String::from).collect();
    Dialect {
        address_bits,
        extensions: names("cl_khr_fp16 cl_khr_fp64"),
        features: names(
            "__opencl_c_fp64 __opencl_c_int64 __opencl_c_generic_address_space __opencl_c_images
             __opencl_c_program_scope_global_variables __opencl_c_subgroups
             __opencl_c_work_group_collective_functions __opencl_c_atomic_order_seq_cst
             __opencl_c_atomic_scope_device",
        ),
        has_fma: true,
        sub_group_size: Some(8),
        flavour: manylane_clc::Flavour::Cpu,
    }
}

fn translate(bytes: &[u8], specializations: &[(u32, Vec<u8>)]) -> Result<Module, Error> {
    let binary = Binary::parse(bytes)?;
    let dialect = dialect(binary.address_bits());
    manylane_spirv::translate(&binary, specializations, &Options::default(), &dialect)
}

/// Runs the kernel `test` in groups of 16, and gives the words of its first argument.
fn run(module: Module, items: u64, words: &[u32], further: &[Argument]) -> Vec<u32> {
    let module = manylane_ir::verify(module).unwrap();
    let buffer = Argument::Buffer(words.iter().flat_map(|word| word.to_le_bytes()).collect());
    let mut arguments = [&[buffer], further].concat();
    let kernel = module.find_function("test").unwrap();
    let range = NdRange::new(&[items], &[16]);
    Machine::new(&module).launch(kernel, &range, &mut arguments).unwrap();
    arguments[0].bytes().as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}
