//! The passes for GPUs, on IR text and against the interpreter.

mod collectives;
mod convergence;
mod grids;
