//! The memory that the driver has allocated.
#![allow(unsafe_code)]

use std::collections::BTreeMap;

use cudarc::driver::sys::CUresult::*;

use crate::{Result, require};

pub const DEVICE_BYTES: usize = 256 << 20;

/// Device addresses start here, where no process can map anything.
const FIRST_DEVICE_ADDRESS: u64 = 1 << 60;

const ALIGN: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    /// Pinned or managed: the host and the device reach it at one address.
    Shared,
}

struct Allocation {
    kind: Kind,
    size: usize,
    /// Holds the bytes from `start` on.
    storage: Vec<u8>,
    start: usize,
}

#[derive(Default)]
pub struct Memory {
    allocations: BTreeMap<u64, Allocation>,
    /// No device address is given out twice, so that a use after freeing is seen.
    addresses_used: u64,
}

impl Memory {
    pub fn allocate(&mut self, size: usize, kind: Kind) -> Result<u64> {
        require(size > 0, CUDA_ERROR_INVALID_VALUE)?;
        let used: usize = self.allocations.values().map(|allocation| allocation.size).sum();
        require(size <= DEVICE_BYTES - used, CUDA_ERROR_OUT_OF_MEMORY)?;
        // Fresh memory is not zeroed.
        let mut storage = vec![0xcd; size + ALIGN];
        let start = storage.as_ptr().align_offset(ALIGN);
        let address = match kind {
            Kind::Device => FIRST_DEVICE_ADDRESS + self.addresses_used,
            Kind::Shared => storage[start..].as_mut_ptr() as u64,
        };
        self.addresses_used += (size + 1).next_multiple_of(ALIGN) as u64;
        self.allocations.insert(address, Allocation { kind, size, storage, start });
        Ok(address)
    }

    pub fn free(&mut self, address: u64) -> Result {
        self.allocations.remove(&address).map(drop).ok_or(CUDA_ERROR_INVALID_VALUE)
    }

    /// `None` for the host's ordinary memory.
    pub fn kind(&self, address: u64) -> Option<Kind> {
        let (first, allocation) = self.allocations.range(..=address).next_back()?;
        (address - first < allocation.size as u64).then_some(allocation.kind)
    }

    /// Whether the address is the host's, and not pinned.
    pub fn is_pageable(&self, address: u64) -> bool {
        address < FIRST_DEVICE_ADDRESS && self.kind(address).is_none()
    }

    pub fn bytes(&mut self, address: u64, size: usize) -> Result<&mut [u8]> {
        let found = self.allocations.range_mut(..=address).next_back();
        let bytes = found.and_then(|(first, allocation)| {
            let all = &mut allocation.storage[allocation.start..][..allocation.size];
            all.get_mut((address - first) as usize..)?.get_mut(..size)
        });
        bytes.ok_or(CUDA_ERROR_ILLEGAL_ADDRESS)
    }

    /// Like [`Memory::bytes`], for pageable memory too.
    ///
    /// # Safety
    /// If the address is pageable, so many bytes there are valid and nothing else uses them.
    pub unsafe fn any_bytes(&mut self, address: u64, size: usize) -> Result<&mut [u8]> {
        match self.is_pageable(address) {
            // SAFETY: the caller's promise.
            true => Ok(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size) }),
            false => self.bytes(address, size),
        }
    }
}
