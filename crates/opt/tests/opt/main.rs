//! Each pass on IR text, and all of them against the interpreter.

mod collectives;
mod random;
