//! Reads SPIR-V kernels into the IR.
//!
//! [`Binary::parse`] checks the framing of a module, and [`translate`] all the rest. The translator
//! checks only what it needs to go on. Its output then passes the IR's verifier, which refuses
//! operands of the wrong type and uses that their definitions do not dominate.
//!
//! The IR has no aggregates, so a struct or array value is a pointer to memory that never changes
//! while the value lives. Built-in functions come from the library that OpenCL C uses.

mod annotations;
mod binary;
mod body;
mod constants;
mod declarations;
mod kernel;
mod mangling;
pub mod support;
mod types;

pub use binary::{Binary, is_spirv};
use manylane_clc::{Dialect, Options};
use manylane_ir::Module;

/// Why a module was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T> = std::result::Result<T, Error>;

macro_rules! error {
    ($($message:tt)*) => {
        crate::Error(format!($($message)*))
    };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(crate::error!($($message)*));
        }
    };
}

use {ensure, error};

/// Translates a module, with the bytes that the host has given to specialization constants. Of two
/// values for one constant, the later counts.
pub fn translate(
    binary: &Binary,
    specializations: &[(u32, Vec<u8>)],
    options: &Options,
    dialect: &Dialect,
) -> Result<Module> {
    let theirs = binary.address_bits();
    let ours = dialect.address_bits;
    ensure!(theirs == ours, "the module has {theirs}-bit pointers, and the device {ours}-bit ones");
    let module = declarations::Translator::new(binary, specializations, options, dialect)?.run()?;
    let verified = manylane_ir::verify(module);
    Ok(verified
        .map_err(|why| error!("'{}' is malformed: {}", why.symbol, why.message))?
        .into_inner())
}
