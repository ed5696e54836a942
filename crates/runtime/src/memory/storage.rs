//! The copies of one allocation, in the host's memory and in those of devices.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use super::host::{Borrowed, HostBytes};
use super::residency::{Residency, Use};
use super::unified::Home;
use super::writers::Writers;
use crate::device::{Allocation, DeviceMemory, Place, Stream, Transfer};
use crate::sync::{lock, once};
use crate::{Context, Device, Result, bail, ensure};

/// A device, and the stream on which a command is being run.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub device: &'a Device,
    pub stream: &'a dyn Stream,
}

impl Site<'_> {
    /// Runs `work` to its end on a stream that belongs to no queue.
    pub fn temporary(device: &Device, work: impl FnOnce(Site) -> Result<()>) -> Result<()> {
        let stream = device.driver().stream()?;
        work(Site { device, stream: &*stream }).and(stream.synchronize())
    }
}

/// Who needs the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Host,
    Device,
}

/// Memory 0 is the host's, and memory `n + 1` is that of the context's device `n`.
const HOST: usize = 0;

/// Pinning takes the system far longer than a smaller copy could ever gain by it.
const WORTH_PINNING: usize = 128 << 10;

pub struct Storage {
    size: usize,
    /// Only unified memory has one. It has no copies, and `host` is its one allocation.
    home: Option<Home>,
    /// Whether the application has been told an address on a device.
    is_disclosed: AtomicBool,
    /// How many addresses of the bytes it may use, and so see them without a command.
    exposures: AtomicUsize,
    /// See [`Buffer::are_last`](super::Buffer::are_last).
    pub is_abandoned: AtomicBool,
    host: OnceLock<Box<dyn Allocation>>,
    /// `None` if every device uses the host's copy.
    copies: Option<Mutex<Copies>>,
    pub writers: Writers,
    context: Context,
}

struct Copies {
    residency: Residency,
    /// One for each device of the context.
    allocations: Vec<Option<Box<dyn Allocation>>>,
}

impl Storage {
    pub fn new(context: &Context, size: usize, pinned: bool) -> Result<Storage> {
        let storage = Storage::unallocated(context, size, None)?;
        // Where the home of the bytes is certain, a lack of room is reported now.
        match (&storage.copies, context.devices()) {
            (None, _) => _ = storage.host_address()?,
            (Some(copies), [_]) => {
                let allocations = &mut lock(copies).allocations;
                storage.place(allocations, 1)?;
                if let Some(address) = allocations[0].as_ref().and_then(|it| it.host_address()) {
                    storage.host.get_or_init(|| Box::new(Borrowed(address as usize)));
                }
            }
            _ => {}
        }
        if let Some(pinned) = storage.pinned_bytes(pinned && storage.host.get().is_none()) {
            storage.host.get_or_init(|| pinned);
        }
        Ok(storage)
    }

    pub fn borrowed(context: &Context, address: usize, size: usize) -> Result<Storage> {
        let storage = Storage::unallocated(context, size, Some(HOST))?;
        storage.host.get_or_init(|| Box::new(Borrowed(address)));
        Ok(storage)
    }

    /// Over the memory of the context's first device.
    pub fn adopted(context: &Context, address: u64, size: usize) -> Result<Storage> {
        let storage = Storage::unallocated(context, size, Some(HOST + 1))?;
        let (Some(memory), Some(copies)) =
            (context.devices()[0].driver().memory(), &storage.copies)
        else {
            bail!(InvalidOperation, "the device has no memory of its own");
        };
        memory.adopt(address, size)?;
        lock(copies).allocations[0] = Some(Box::new(Borrowed(address as usize)));
        Ok(storage)
    }

    pub fn unified(context: &Context, size: usize, home: Home) -> Result<Storage> {
        let storage = Storage::unallocated(context, size, None)?;
        let mut sharers = context.devices().iter().filter(|device| device.shares_memory());
        let memory = match &home {
            Home::Device(device) => device.driver().memory(),
            Home::Host | Home::Migrating => sharers.find_map(|device| device.driver().memory()),
        };
        let bytes = match (memory, &home) {
            (None, _) => Box::new(HostBytes::unset(size)?),
            (Some(memory), Home::Device(_)) => memory.allocate(size)?,
            (Some(memory), Home::Migrating) => memory.allocate_shared(size)?,
            (Some(memory), Home::Host) => match memory.allocate_pinned(size) {
                Some(bytes) => bytes,
                None => bail!(OutOfHostMemory, "the host has no room for {size} pinned bytes"),
            },
        };
        Ok(Storage { home: Some(home), host: bytes.into(), copies: None, ..storage })
    }

    fn unallocated(context: &Context, size: usize, holder: Option<usize>) -> Result<Storage> {
        let devices = context.devices();
        let most = devices.iter().map(|device| device.info().max_allocation).max().unwrap_or(0);
        ensure!(
            (1..=most).contains(&(size as u64)),
            InvalidBufferSize,
            "a buffer holds 1 to {most} bytes, not {size}"
        );
        let copies = own_memory(context).map(|_| {
            let allocations = devices.iter().map(|_| None).collect();
            Mutex::new(Copies { residency: Residency::new(size, holder), allocations })
        });
        Ok(Storage {
            size,
            home: None,
            is_disclosed: AtomicBool::new(false),
            // Only memory that is not ours has its first contents already.
            exposures: AtomicUsize::new(holder.is_some().into()),
            is_abandoned: AtomicBool::new(false),
            host: OnceLock::new(),
            copies,
            writers: Writers::default(),
            context: context.clone(),
        })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn home(&self) -> Option<&Home> {
        self.home.as_ref()
    }

    pub fn escapes(&self) -> bool {
        self.home.is_some() || self.is_disclosed.load(Relaxed)
    }

    pub fn expose(&self) {
        self.exposures.fetch_add(1, Relaxed);
    }

    /// Undoes one [`Storage::expose`].
    pub fn conceal(&self) {
        self.exposures.fetch_sub(1, Relaxed);
    }

    pub fn is_exposed(&self) -> bool {
        self.exposures.load(Relaxed) > 0 || self.escapes()
    }

    /// Where each copy starts.
    pub fn addresses(&self) -> Vec<u64> {
        let copies = self.copies.as_ref().map(lock);
        let own = copies.iter().flat_map(|copies| copies.allocations.iter().flatten());
        self.host.get().into_iter().chain(own).map(|it| it.address()).collect()
    }

    /// The start of the copy that `device` uses.
    pub fn disclose_address(&self, device: &Device) -> Result<u64> {
        let memory = self.context.index_of(device)? + 1;
        self.is_disclosed.store(true, Relaxed);
        match &self.copies {
            Some(copies) => self.place(&mut lock(copies).allocations, memory).map(Place::address),
            None => self.host_address(),
        }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn host_address(&self) -> Result<u64> {
        if let Some(bytes) = self.host.get() {
            return Ok(bytes.address());
        }
        // If no device works on the host's copy, it is only there to be copied from and to.
        let is_staging = self.size >= WORTH_PINNING
            && !self.context.devices().iter().any(Device::uses_host_memory);
        let bytes = match self.pinned_bytes(is_staging) {
            Some(bytes) => bytes,
            None => Box::new(HostBytes::zeroed(self.size)?),
        };
        Ok(once(&self.host, || bytes).address())
    }

    fn pinned_bytes(&self, wanted: bool) -> Option<Box<dyn Allocation>> {
        own_memory(&self.context).filter(|_| wanted)?.allocate_pinned(self.size)
    }

    /// Makes `range` current on one side, and says where it starts there.
    pub fn acquire(
        &self,
        site: Site,
        side: Side,
        range: Range<usize>,
        usage: Use,
    ) -> Result<Place> {
        let start = range.start;
        let Some(copies) = &self.copies else {
            // A stream may touch the host's memory before its earlier work is done, so unified
            // memory counts as the device's.
            let is_devices = side == Side::Device
                && site.device.shares_memory()
                && !site.device.uses_host_memory();
            let place = if is_devices { Place::Device } else { Place::Host };
            return Ok(place(self.host_address()?).offset(start));
        };
        let memory = match side {
            Side::Device if !site.device.uses_host_memory() => {
                self.context.index_of(site.device)? + 1
            }
            _ => HOST,
        };
        let Copies { residency, allocations } = &mut *lock(copies);
        let place = self.place(allocations, memory)?;
        residency.bring(range, memory, usage, |holder, run| {
            // Devices exchange bytes through the host.
            let stops = [(holder, HOST), (HOST, memory)];
            let mut moves = stops.into_iter().filter(|(from, to)| from != to);
            moves.try_for_each(|(from, to)| self.transfer(site, allocations, from, to, &run))
        })?;
        Ok(place.offset(start))
    }

    /// Copies between the host and one device, and waits: other queues may look as soon as the
    /// residency says that the bytes are there.
    fn transfer(
        &self,
        site: Site,
        allocations: &mut [Option<Box<dyn Allocation>>],
        from: usize,
        to: usize,
        run: &Range<usize>,
    ) -> Result<()> {
        let source = self.place(allocations, from)?.offset(run.start);
        let transfer =
            Transfer::flat(self.place(allocations, to)?.offset(run.start), source, run.len());
        // SAFETY: the run lies within both allocations, and each branch below waits for the copy.
        let copy = |site: Site| unsafe { site.stream.copy(&transfer) };
        let device = &self.context.devices()[from.max(to) - 1];
        if device == site.device {
            copy(site).and(site.stream.synchronize())
        } else {
            Site::temporary(device, copy)
        }
    }

    /// The start of the copy in `memory`, which is allocated when first asked for.
    fn place(
        &self,
        allocations: &mut [Option<Box<dyn Allocation>>],
        memory: usize,
    ) -> Result<Place> {
        let own = memory.checked_sub(1).and_then(|n| self.context.devices()[n].driver().memory());
        let Some(own) = own else { return Ok(Place::Host(self.host_address()?)) };
        let allocation = match &mut allocations[memory - 1] {
            Some(allocation) => allocation,
            vacant => vacant.insert(own.allocate(self.size)?),
        };
        Ok(Place::Device(allocation.address()))
    }
}

/// The memory of the first device that has its own.
fn own_memory(context: &Context) -> Option<&dyn DeviceMemory> {
    context.devices().iter().find_map(|device| device.driver().memory())
}
