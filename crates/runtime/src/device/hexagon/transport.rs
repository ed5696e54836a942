//! The way to a DSP. The simulator is one; FastRPC on a phone would be another.
#![allow(unsafe_code)]

use crate::Result;
use crate::device::Allocation;

/// Memory shared with a DSP, and calls of code on it.
pub trait Transport: Send + Sync {
    /// Memory that both sides see, aligned to a vector and padded by one. Its address is the DSP's.
    /// What one side wrote before a call began or returned, the other then reads.
    fn allocate(&self, size: usize) -> Result<Box<dyn Allocation>>;

    /// Such memory for an array of the host's own: it starts as zeros, and the child of a `fork`
    /// gets a copy of it.
    fn allocate_for_host(&self, size: usize) -> Result<Box<dyn Allocation>>;

    /// Where the DSP finds a byte of the host's, if that lies in an allocation.
    fn dsp_address(&self, host: *const u8) -> Option<u64>;

    /// Where the host finds a byte of an allocation.
    fn host_address(&self, address: u64) -> *mut u8;

    /// Links and loads an object, to call its function `symbol`. The object may import `malloc`,
    /// `free`, QuRT's threads and HVX lock, and what the code generator takes from the C library.
    fn load(&self, object: &[u8], symbol: &str) -> Result<Box<dyn RemoteFunction>>;

    /// How much stack a call may use.
    fn stack_bytes(&self) -> u64;

    /// The packets that have run so far, if they are being counted. They are not cycles.
    fn packets(&self) -> Option<u64>;
}

/// A function on a DSP. Dropping it frees its code.
pub trait RemoteFunction: Send + Sync {
    /// Calls it and waits. A function with fewer parameters ignores the rest.
    ///
    /// # Safety
    /// The host does not touch the shared memory that the function does, meanwhile.
    unsafe fn call(&self, arguments: [u32; 4]) -> Result<u32>;
}
