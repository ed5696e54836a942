//! A stand-in for NVIDIA's driver, `libcuda.so.1`, with which tests run the CUDA device anywhere.
//!
//! It interprets the PTX that it is given (`ptx`). Wherever CUDA leaves a choice, it makes the least
//! helpful one, so that a device which relies on more than is promised fails every time:
//!
//! - A stream does one command each time that it is polled, and nothing otherwise.
//! - The host cannot read device memory, and a kernel faults on a stray or unaligned access.
//! - Of a graph's nodes that are free to run, the latest runs first.
//! - Threads that have parted rejoin only at a barrier.
//!
//! Its clock counts a nanosecond for each instruction of each thread. `CUDA_STAND_IN_MODEL=75` makes
//! it a Turing GPU without memory pools, and it is otherwise a Hopper.

mod api;
mod assembler;
mod gpu;
mod memory;
mod ptx;

use cudarc::driver::sys::CUresult;

type Result<T = ()> = std::result::Result<T, CUresult>;

fn require(condition: bool, otherwise: CUresult) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}
