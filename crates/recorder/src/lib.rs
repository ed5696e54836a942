//! Captures a program's kernel launches on any OpenCL driver, and runs them again on any other.
//!
//! The [`layer`] sits between a program and its loader, and the [`player`] stands in for both.
//! Neither knows Manylane's runtime: they see a driver only through its table of entry points.
#![allow(unsafe_code)]

mod calls;
pub mod layer;
mod library;
pub mod player;
