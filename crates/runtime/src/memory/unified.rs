//! Memory that has one address wherever it is used, so that it may hold pointers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use super::{Buffer, Storage, WeakBuffer};
use crate::device::Sharing;
use crate::sync::lock;
use crate::{Context, Device, Result, ensure};

/// Where the bytes of unified memory lie.
#[derive(Clone, PartialEq)]
pub enum Home {
    /// In the host's memory, which devices reach where it is.
    Host,
    /// In this device's memory. Unless that is the host's, only the device reaches them.
    Device(Device),
    /// With whoever last used them.
    Migrating,
}

#[derive(Clone)]
struct Entry {
    addresses: Range<usize>,
    is_on_device: bool,
    buffer: WeakBuffer,
}

/// The live allocations of all contexts, by their first address. Devices that share memory take
/// their addresses from the process's, so no two overlap.
static ALLOCATIONS: Mutex<BTreeMap<usize, Entry>> = Mutex::new(BTreeMap::new());

fn entry_at(address: usize) -> Option<Entry> {
    let below = lock(&ALLOCATIONS).range(..=address).next_back()?.1.clone();
    (address <= below.addresses.end).then_some(below)
}

/// The addresses of the allocation that holds `address` or ends there.
pub(crate) fn allocation_at(address: u64) -> Option<Range<u64>> {
    entry_at(address as usize).map(|it| it.addresses.start as u64..it.addresses.end as u64)
}

/// Whether `address` lies in memory that the host cannot reach.
pub(crate) fn is_on_device(address: usize) -> bool {
    entry_at(address).is_some_and(|it| it.is_on_device && it.addresses.contains(&address))
}

impl Buffer {
    /// Shared virtual memory: [`Buffer::host_pointer`] is its address on every device too.
    pub fn shared(context: &Context, size: usize, sharing: Sharing) -> Result<Buffer> {
        let able = context.devices().iter().all(|device| device.info().sharing >= sharing);
        ensure!(able, InvalidOperation, "a device of the context cannot share memory so closely");
        Buffer::unified(context, size, Home::Migrating)
    }

    /// Memory whose [`Buffer::host_pointer`] is its address for all who can reach it.
    pub fn unified(context: &Context, size: usize, home: Home) -> Result<Buffer> {
        let able = match &home {
            Home::Device(device) => context.index_of(device).map(|_| device.shares_memory())?,
            Home::Host | Home::Migrating => context.devices().iter().any(Device::shares_memory),
        };
        ensure!(able, InvalidOperation, "the device shares no addresses with the host");
        let buffer = Buffer::whole(Storage::unified(context, size, home)?);
        let start = buffer.host_pointer()? as usize;
        let entry = Entry {
            addresses: start..start + size,
            is_on_device: buffer.sole_user().is_some(),
            buffer: buffer.downgrade(),
        };
        lock(&ALLOCATIONS).insert(start, entry);
        buffer.on_drop(move || drop(lock(&ALLOCATIONS).remove(&start)));
        Ok(buffer)
    }

    /// The unified allocation that holds `address` or ends there, and the offset there.
    pub fn find_shared(context: &Context, address: usize) -> Option<(Buffer, usize)> {
        let entry = entry_at(address)?;
        let buffer = entry.buffer.upgrade().filter(|buffer| buffer.context() == context)?;
        Some((buffer, address - entry.addresses.start))
    }

    /// Whether this lies in unified memory.
    pub fn is_shared(&self) -> bool {
        self.0.storage.home().is_some()
    }

    /// The device that alone reaches these bytes, if they never leave its memory.
    pub(crate) fn sole_user(&self) -> Option<&Device> {
        match self.0.storage.home() {
            Some(Home::Device(device)) if !device.uses_host_memory() => Some(device),
            _ => None,
        }
    }
}
