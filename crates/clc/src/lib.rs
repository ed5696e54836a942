//! The OpenCL C front end: source text in, an IR module and a build log out.

pub mod diagnostics;
mod dialect;
pub mod lex;
pub mod options;
pub mod preprocess;
pub mod source;

pub use dialect::Dialect;
pub use options::{LinkOptions, Options, OptionsError};
pub use preprocess::{Includes, NoIncludes, Preprocessed, preprocess};
