//! The OpenCL C front end: source text in, an IR module and a build log out.

pub mod diagnostics;
mod dialect;
pub mod lex;
pub mod source;

pub use dialect::Dialect;
