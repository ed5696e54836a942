//! The buffer in which a launch records its calls of `printf`.
#![allow(unsafe_code)]

use manylane_printf::{
    HEADER_BYTES, empty_header, failed_assertion, overflowed, render, used_bytes,
};

use crate::device::{Place, Transfer};
use crate::memory::{Side, Site, Use};
use crate::{Buffer, Context, Error, ErrorKind, Result, process};

/// The text that one launch is sure to be able to print.
pub const PRINT_BUFFER_SIZE: usize = 1 << 20;

/// A record is longer than its text. Pages that no record reaches are never touched.
const CAPACITY: usize = 32 * PRINT_BUFFER_SIZE;

pub(super) struct PrintBuffer {
    start: Place,
    _memory: Buffer,
}

impl PrintBuffer {
    pub fn new(context: &Context, site: Site) -> Result<PrintBuffer> {
        let memory = Buffer::new(context, CAPACITY)?;
        let start = memory.acquire(site, Side::Device, 0..CAPACITY, Use::Overwrite)?;
        let header = empty_header(CAPACITY as u32);
        let transfer = Transfer::flat(start, Place::Host(header.as_ptr() as u64), HEADER_BYTES);
        // SAFETY: both sides hold a header, and the copy is waited for.
        unsafe { site.stream.copy(&transfer) }.and(site.stream.synchronize())?;
        Ok(PrintBuffer { start, _memory: memory })
    }

    pub fn address(&self) -> u64 {
        self.start.address()
    }

    /// Waits for the launch, and prints what it recorded. Fails if an assertion did.
    pub fn emit(self, site: Site) -> Result<()> {
        let mut header = [0; HEADER_BYTES];
        self.fetch(site, &mut header)?;
        // A kernel that writes out of bounds may have damaged the header.
        let mut records = vec![0; used_bytes(&header).clamp(HEADER_BYTES, CAPACITY)];
        self.fetch(site, &mut records)?;
        process::print(&render(&records));
        if overflowed(&header) {
            process::warn(&Error::new(
                ErrorKind::OutOfResources,
                "a kernel printed more than its buffer holds",
            ));
        }
        failed_assertion(&records)
            .map_or(Ok(()), |it| Err(Error::new(ErrorKind::OutOfResources, it)))
    }

    fn fetch(&self, site: Site, bytes: &mut [u8]) -> Result<()> {
        let transfer =
            Transfer::flat(Place::Host(bytes.as_mut_ptr() as u64), self.start, bytes.len());
        // SAFETY: the callers ask for no more than the capacity, and the copy is waited for.
        unsafe { site.stream.copy(&transfer) }.and(site.stream.synchronize())
    }
}
