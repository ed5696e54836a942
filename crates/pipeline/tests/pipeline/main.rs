//! Lowered pipelines, run by the IR's interpreter.

mod errors;
mod interpret;
mod loops;
mod overflow;
mod random;
mod serial;

use manylane_pipeline::Machine;

fn machine() -> Machine {
    Machine::new("x86-64-linux-avx2".parse().unwrap(), 2)
}
