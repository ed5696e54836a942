//! The OpenCL C front end: source text in, an IR module and a build log out.

mod dialect;

pub use dialect::Dialect;
