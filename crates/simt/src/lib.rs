//! What GPUs share: turning a kernel of work-items into one of threads, warps and blocks.
//!
//! A GPU runs scalar code on many threads at once (SIMT), so nothing is vectorized. [`lower`] runs
//! the passes that take an optimized kernel to a GPU's code generator. A device asks [`candidates`]
//! which [`Mapping`]s are worth timing, and [`grids`] how to cover a launch with blocks.

mod addresses;
mod bulk;
mod candidates;
mod collectives;
mod convergence;
mod divergence;
mod frequency;
pub mod grids;
mod hardware;
mod lift_loads;
mod local_arrays;
mod local_bins;
mod local_memory;
mod local_tables;
mod offsets;
mod passes;
mod quotients;
mod threads;
mod unroll;
mod widen;
mod word_loads;

pub use candidates::candidates;
pub use collectives::{Warps, expand_collectives};
pub use hardware::Hardware;
pub use passes::{Error, Lowered, Mapping, Options, lower, optimizer};
pub use threads::ThreadPlan;
