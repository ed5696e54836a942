//! The vectorizer: work-items become the lanes of vectors.
//!
//! A [`Gang`] of work-items runs as one stream of vector code. Everything up to the last step is
//! done on scalar IR, one small step at a time:
//!
//! 1. `prepare` brings addresses, private memory and control flow to forms that are easy to read.
//! 2. `kernel` chooses the gang, cuts the kernel at barriers into regions, and builds the loops
//!    that run each region's gangs.
//! 3. For each region, `analysis` finds how values differ across the gang, `linearize` turns
//!    divergent branches into masks, and `widen` writes the vector code.

mod added;
mod analysis;
mod convention;
mod edit;
mod gang;
mod kernel;
mod lanes;
mod linearize;
mod prepare;
mod remarks;
mod strategy;
mod widen;

use manylane_ir::FuncId;
use manylane_target::CACHE_LINE;

pub use gang::Gang;
pub use kernel::{propose_strategies, settle_sub_group_size, vectorize_kernel};
pub use lanes::vectorize_lanes;
pub use remarks::{Cause, Direction, MemoryForm, Remark, RemarkKind, Spread};
pub use strategy::{Proposal, Strategy, Tactics};

/// How much compile time the code is worth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Effort {
    /// One narrow version of each region.
    Quick,
    /// A wide version for the interior, and a narrow one for the edges.
    #[default]
    Full,
}

/// The caller's wishes. None of them changes a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    pub effort: Effort,
    /// Takes the place of the cost model's first proposal, unless the kernel allows only one gang.
    pub strategy: Option<Strategy>,
}

/// A kernel that has become an [`abi::KernelEntry`](manylane_ir::abi::KernelEntry).
#[derive(Clone, Debug)]
pub struct Vectorized {
    /// It has the kernel's name.
    pub entry: FuncId,
    /// What the bounds of tiles must be multiples of. `None` means the local size.
    pub granule: Option<[u32; 3]>,
    /// The scratch memory that each thread needs, before any for local parameters.
    pub scratch_bytes: u64,
    pub strategy: Strategy,
    /// Whether a work-group may wait for another, which must then run at the same time.
    pub waits: bool,
    /// In source order, without repeats.
    pub remarks: Vec<Remark>,
}

/// A kernel that is past a limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a work-group needs {0} bytes of private and local memory, and the limit is 1 GiB")]
    TooMuchMemory(u64),
    #[error("the code between the kernel's barriers comes to more than {0} instructions")]
    TooManyBarriers(usize),
    #[error("the values that live across each of the kernel's barriers come to more than {0}")]
    TooManyLiveValues(usize),
    #[error("too many jumps cross one another for a kernel with barriers or sub-group functions")]
    TooManyCrossingJumps,
    #[error(transparent)]
    Inlining(manylane_opt::Error),
}
