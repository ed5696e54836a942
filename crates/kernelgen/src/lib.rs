//! Seeded random kernels, for testing passes and devices against the interpreter.
//!
//! Each kernel ends, has no race, and depends on nothing that the IR leaves unspecified, so any
//! correct way to run it gives the same bytes. It looks like a front end's output: variables are
//! slots, and functions are not inlined. Small seeds give small kernels.
//!
//! ```
//! use manylane_kernelgen::{Config, check_seeds};
//!
//! check_seeds(0..10, &Config::default(), |case| {
//!     let module = case.module.clone().into_inner();
//!     // Run the passes under test here.
//!     case.interpret(&manylane_ir::verify(module)?)
//! });
//! ```
//!
//! A failure is reduced before it is reported. `MANYLANE_SEEDS=1000..2000` replaces the seeds of
//! every [`check_seeds`], and `MANYLANE_SEEDS=17` picks one.

mod case;
mod check;
mod control;
mod expression;
mod generator;
mod group;
mod indexing;
mod kernel;
mod memory;
mod pointers;
mod shapes;

pub use case::{Case, Outcome};
pub use check::{attempt, check_seeds, seeds};
pub use manylane_interp::{Argument, Entry, Machine, NdRange};

bitflags::bitflags! {
    /// What kernels may contain. Each kernel draws its own subset.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u32 {
        const LOOPS = 1 << 0;
        /// `break`, `continue`, and jumps out of several levels.
        const BREAKS = 1 << 1;
        /// Jumps in any direction, which make irreducible graphs.
        const GOTO = 1 << 2;
        const SWITCH = 1 << 3;
        const EARLY_RETURN = 1 << 4;
        const CALLS = 1 << 5;
        const PRIVATE_ARRAYS = 1 << 6;
        /// Local memory, and the barriers around its use.
        const BARRIERS = 1 << 7;
        /// Some work-items return, and the rest go on to a barrier or collective.
        const RETURN_BEFORE_BARRIER = 1 << 8;
        const GROUP_COLLECTIVES = 1 << 9;
        const SUB_GROUP_COLLECTIVES = 1 << 10;
        /// Sub-group collectives that only some work-items reach.
        const DIVERGENT_COLLECTIVES = 1 << 11;
        const ATOMICS = 1 << 12;
        const VECTORS = 1 << 13;
        /// `i8` and `i16`.
        const NARROW = 1 << 14;
        const LONG = 1 << 15;
        const FLOAT = 1 << 16;
        const DOUBLE = 1 << 17;
        const HALF = 1 << 18;
        const FMA = 1 << 19;
        const GENERIC_POINTERS = 1 << 20;
        /// A constant table, and a struct passed by value.
        const CONSTANTS = 1 << 21;
        const SHORT_GROUPS = 1 << 22;
        const OFFSETS = 1 << 23;
        /// Two parameters that point to one buffer.
        const ALIASING = 1 << 24;
    }
}

/// What the code under test can take.
#[derive(Clone, Debug)]
pub struct Config {
    pub features: Features,
    pub address_bits: u32,
    pub sub_group_size: u32,
}

impl Default for Config {
    fn default() -> Config {
        Config { features: Features::all(), address_bits: 64, sub_group_size: 8 }
    }
}

impl Config {
    pub fn without(self, features: Features) -> Config {
        Config { features: self.features - features, ..self }
    }
}
