//! What passes can find out about a function. Each kind of question is answered in one place, for
//! every device, and nothing here changes code.
//!
//! | Question | Answer |
//! |---|---|
//! | What sum of other values is this? | [`Affine`] |
//! | Which object does this pointer point into? | [`Provenance`] |
//! | Between which bounds does this lie, and what are its low bits? | [`Ranges`], [`LowBits`] |
//! | Do work-items differ in this? | [`Uniformity`] |
//! | By how much does this grow in each iteration? | [`LoopSteps`] |
//! | How many registers does this code need? | [`most_live`], [`longest_chain`] |
//! | Is this buffer only updated with atomics? | [`sole_updates`] |
//! | Which bytes may these work-items read and write? | [`Footprints`], [`Cell`] |
//! | May this loop wait for another work-item? | [`Waiting`] |
//!
//! The control-flow graph is in [`manylane_ir::cfg`], because the verifier needs it too.

mod affine;
mod branches;
mod context;
mod footprint;
mod loop_steps;
mod pressure;
mod provenance;
mod ranges;
mod uniformity;
mod updates;
mod waiting;

pub use affine::{Affine, Affines, before_bitcasts, constant_offset, linear_operands, split_sum};
pub use branches::{argument_edges, deciding_branch, homes, implied, is_cycle_entry, negation};
pub use context::Context;
pub use footprint::{Cell, Footprint, Footprints, Hidden, Touch};
pub use loop_steps::LoopSteps;
pub use pressure::{Pressure, longest_chain, most_live, use_counts};
pub use provenance::{Origin, Provenance};
pub use ranges::{Interval, LowBits, Range, Ranges, corners};
pub use uniformity::{Axes, Rank, Uniformity, ranks, source_of};
pub use updates::{Update, sole_updates};
pub use waiting::{Waiting, callees_synchronize, polling_loops};
