//! The OpenCL C front end: source text in, an IR module and a build log out.
//!
//! [`preprocess()`] makes tokens, and [`compile()`] does the rest: `parse` reads them and has
//! `check` build a typed `tree`, folding constants as it goes, and `lower` turns what the kernels
//! reach into IR. Nothing here does I/O, and deep source needs no large stack from the caller.

mod attribute;
mod check;
mod compile;
mod constant;
pub mod diagnostics;
mod dialect;
pub mod lex;
mod lower;
pub mod options;
mod parse;
pub mod preprocess;
pub mod source;
mod tree;
mod types;

pub use compile::{Builtins, Compiled, Failure, Output, compile, ir_type};
pub use dialect::Dialect;
pub use manylane_builtins::Flavour;
pub use options::{LinkOptions, Options, OptionsError, UNNAMED_SOURCE};
pub use preprocess::{Includes, NoIncludes, Preprocessed, preprocess};

/// Runs one level of a recursion, on a further piece of stack if this one is nearly spent.
fn with_stack<T>(level: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(128 << 10, 2 << 20, level)
}
