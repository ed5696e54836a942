//! The analysis that the optimizer shares.

pub use manylane_analysis::LoopSteps;
