//! Seeded random OpenCL C in the shapes of real kernels, each with a launch to try it on.
//!
//! An optimizer has special cases for what programs often do, so these kernels do those things:
//! stencils with edges, tiles in local memory, trees, scans, tables, histograms and sums of bytes.
//! They are short, and draw on few types, so that the special cases apply and meet one another.
//!
//! Each kernel ends, stays within its buffers and has no race. It relies on what Manylane promises
//! beyond OpenCL: signed overflow wraps, two parameters may name one buffer, a pointer may go far
//! past the end, and (unless [`Config::unaligned`] is off) a cast may be unaligned.
//!
//! ```
//! use manylane_sourcegen::{Config, Sample};
//!
//! let sample = Sample::new(7, Config::default());
//! assert!(sample.source().contains("kernel void random("));
//! let reduced = sample.clone().reduce(|smaller| smaller.source().contains("_id(0)"));
//! assert!(reduced.source().len() < sample.source().len() / 2);
//! ```

mod atomics;
mod divergence;
mod draft;
mod grid;
mod groups;
mod images;
mod indices;
mod kernel;
mod loops;
mod planes;
mod records;
mod sample;
mod statements;
mod types;
mod values;
mod writer;

pub use sample::Sample;

/// What the device under test can take.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Casts of pointers that are not aligned for their new type.
    pub unaligned: bool,
    pub images: bool,
    /// Calls of `exp`, which on a GPU is an instruction that the interpreter lacks.
    pub exponentials: bool,
}

impl Default for Config {
    fn default() -> Config {
        Config { unaligned: true, images: true, exponentials: true }
    }
}
