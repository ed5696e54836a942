//! Tests of the IR's public interface.

mod eval;
mod text;
mod verify;
