//! One queue's share of the device's: its copies, its fills and its fences.
#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ash::vk;

use super::adapter::Adapter;
use super::memory::{Block, Location, Side};
use super::queue::{Batch, Epoch, Stamp};
use super::session::Session;
use crate::device::cpu::HostStream;
use crate::device::gpu::Timing;
use crate::device::{Allocation, Fence, Fences, Fill, Place, Stream, Strided, Transfer};
use crate::{Result, bail};

/// Memory that the GPU cannot reach goes through blocks of this size. The host fills or empties one
/// while the GPU works on another.
const PIECE: usize = 4 << 20;

pub struct VulkanStream {
    adapter: &'static Adapter,
    /// The serial number of the last batch that holds work of this stream's.
    last: AtomicU64,
}

impl VulkanStream {
    pub fn new(adapter: &'static Adapter) -> Result<VulkanStream> {
        adapter.session().map(|_| VulkanStream { adapter, last: AtomicU64::new(0) })
    }

    pub fn of(stream: &dyn Stream) -> &VulkanStream {
        (stream as &dyn Any).downcast_ref().expect("it is our stream")
    }

    /// See [`Session::record`].
    pub fn record(&self, write: impl FnOnce(&ash::Device, &mut Batch)) -> Result<u64> {
        let session = self.adapter.session()?;
        let serial = session.record(|batch| write(&session.device, batch))?;
        self.last.store(serial, Relaxed);
        Ok(serial)
    }

    pub fn stamp(&self) -> Result<Point> {
        let session = self.adapter.session()?;
        let (serial, stamp) = session.stamp()?;
        self.last.store(serial, Relaxed);
        Ok(Point { session, serial, stamp: Some(stamp), epoch: None })
    }

    /// Has the GPU do a transfer whose sides start at these locations.
    fn copy_box(
        &self,
        transfer: &Transfer,
        [to, from]: [Location; 2],
        kept: Option<Arc<Block>>,
    ) -> Result<u64> {
        let [width, height, depth] = transfer.extent;
        let row = |index: usize| {
            let offset = |side: Strided| {
                side.row(index % height, index / height).address() - side.start.address()
            };
            vk::BufferCopy {
                src_offset: from.offset + offset(transfer.from),
                dst_offset: to.offset + offset(transfer.to),
                size: width as u64,
            }
        };
        self.record(|device, batch| {
            // The validation layer compares each row of a command with each other one.
            const MOST_ROWS: usize = 256;
            for first in (0..height * depth).step_by(MOST_ROWS) {
                let rows: Vec<_> = (first..height * depth).take(MOST_ROWS).map(row).collect();
                // SAFETY: the rows lie within the buffers, and do not overlap.
                unsafe { device.cmd_copy_buffer(batch.commands, from.buffer, to.buffer, &rows) };
            }
            batch.is_for_host |= to.mapped.is_some();
            batch.kept.extend(kept.map(|block| block as _));
        })
    }

    /// Copies between a block and memory that the GPU cannot reach, a piece at a time.
    ///
    /// # Safety
    /// As for [`Stream::copy`].
    unsafe fn stage(
        &self,
        session: &'static Session,
        whole: &Transfer,
        is_read: bool,
    ) -> Result<()> {
        let mut under_way = None;
        let finish = |(serial, leg, _block): (u64, Option<Transfer>, Arc<Block>)| {
            session.wait(serial)?;
            // SAFETY: one side is a part of the caller's, and the GPU is done with the other.
            leg.map_or(Ok(()), |leg| unsafe { HostStream.copy(&leg) })
        };
        for Transfer { to, from, extent } in pieces(whole) {
            let block = Arc::new(session.allocate(extent.iter().product(), Side::Host)?);
            let start = Place::Host(block.address());
            let between =
                Strided { start, row_pitch: extent[0], slice_pitch: extent[0] * extent[1] };
            let [first, second] =
                [Transfer { to: between, from, extent }, Transfer { to, from: between, extent }];
            let Some(far) = session.locate(if is_read { from.start } else { to.start }) else {
                bail!(InvalidValue, "the memory is not the GPU's");
            };
            let serial = if is_read {
                self.copy_box(&first, [block.location, far], Some(block.clone()))?
            } else {
                // SAFETY: one side is a part of the caller's, and the other is a new block.
                unsafe { HostStream.copy(&first) }?;
                self.copy_box(&second, [far, block.location], Some(block.clone()))?
            };
            if extent != whole.extent {
                session.poll(serial)?;
            }
            under_way.replace((serial, is_read.then_some(second), block)).map_or(Ok(()), finish)?;
        }
        under_way.filter(|_| is_read).map_or(Ok(()), finish)
    }
}

/// Cuts a transfer into boxes of at most [`PIECE`] bytes.
fn pieces(&Transfer { to, from, extent }: &Transfer) -> impl Iterator<Item = Transfer> {
    let width = extent[0].min(PIECE);
    let height = extent[1].min(PIECE / width);
    let most = [width, height, extent[2].min(PIECE / width / height)];
    let starts = move |axis: usize| (0..extent[axis]).step_by(most[axis]);
    let corners =
        starts(2).flat_map(move |z| starts(1).flat_map(move |y| starts(0).map(move |x| [x, y, z])));
    corners.map(move |corner @ [x, y, z]| {
        let [to, from] = [to, from].map(|side| Strided { start: side.row(y, z).offset(x), ..side });
        Transfer { to, from, extent: [0, 1, 2].map(|it| most[it].min(extent[it] - corner[it])) }
    })
}

impl Stream for VulkanStream {
    unsafe fn copy(&self, transfer: &Transfer) -> Result<()> {
        let session = self.adapter.session()?;
        let sides = [transfer.to, transfer.from];
        let [to, from] = sides.map(|side| session.locate(side.start));
        if let (Some(to), Some(from)) = (to, from) {
            // In unified memory, the host's copy of a buffer is the device's.
            return if to == from {
                Ok(())
            } else {
                self.copy_box(transfer, [to, from], None).map(drop)
            };
        }
        let on_host = |side: Strided, location: Option<Location>| {
            let address = location.map_or(Some(side.start.address()), |it| it.mapped)?;
            Some(Strided { start: Place::Host(address), ..side })
        };
        let last = self.last.load(Relaxed);
        // A small write does not wait for earlier work.
        let may_wait = to.is_none()
            || session.queue.is_retired(last)
            || transfer.extent.iter().product::<usize>() > PIECE;
        match (on_host(transfer.to, to), on_host(transfer.from, from)) {
            (Some(to), Some(from)) if may_wait => {
                session.wait(last)?;
                // SAFETY: the caller's promise, and the GPU is done with both sides.
                unsafe { HostStream.copy(&Transfer { to, from, ..*transfer }) }
            }
            // SAFETY: the caller's promise.
            _ => unsafe { self.stage(session, transfer, to.is_none()) },
        }
    }

    /// Writes a word at a time where the pattern allows. Otherwise it writes the pattern once, and
    /// then doubles what is there.
    unsafe fn fill(&self, fill @ &Fill { to, extent, pattern }: &Fill) -> Result<()> {
        let mut done = [extent[0], 1, 1];
        match (self.adapter.session()?.locate(to.start), fill.word()) {
            (Some(start), Some(word)) if start.offset.is_multiple_of(4) => {
                self.record(|device, batch| {
                    let size = extent[0] as u64;
                    // SAFETY: the row lies within the buffer, and is whole words.
                    unsafe {
                        device.cmd_fill_buffer(
                            batch.commands,
                            start.buffer,
                            start.offset,
                            size,
                            word,
                        )
                    };
                    batch.is_for_host |= start.mapped.is_some();
                })?;
            }
            _ => {
                let seed = pattern.repeat(extent[0].min(64 << 10) / pattern.len());
                done[0] = seed.len();
                let from = Place::Host(seed.as_ptr() as u64);
                // SAFETY: a copy from memory that is not ours has read it when it returns.
                unsafe { self.copy(&Transfer::flat(to.start, from, seed.len())) }?;
            }
        }
        // SAFETY: both sides of each lie within the caller's box, and apart.
        to.doublings(done, extent).try_for_each(|transfer| unsafe { self.copy(&transfer) })
    }

    fn fences(&self) -> Option<&dyn Fences> {
        Some(self)
    }
}

impl Fences for VulkanStream {
    fn insert(&self, timed: bool) -> Result<Box<dyn Fence>> {
        let session = self.adapter.session()?;
        let point = match timed {
            true => Point { epoch: Some(session.epoch()?), ..self.stamp()? },
            false => Point { session, serial: self.last.load(Relaxed), stamp: None, epoch: None },
        };
        session.offer()?;
        Ok(Box::new(point))
    }
}

/// A point in the device's queue.
pub struct Point {
    session: &'static Session,
    serial: u64,
    stamp: Option<Stamp>,
    epoch: Option<Epoch>,
}

impl Point {
    /// What the GPU's clock said.
    fn ticks(&self) -> Result<u64> {
        self.wait()?;
        match self.stamp.as_ref().and_then(|stamp| stamp.get()) {
            Some(&ticks) => Ok(ticks),
            None => bail!(ProfilingInfoNotAvailable, "the fence is not timed"),
        }
    }
}

impl Fence for Point {
    fn is_reached(&self) -> bool {
        self.session.poll(self.serial).unwrap_or(true)
    }

    fn wait(&self) -> Result<()> {
        self.session.wait(self.serial)
    }

    fn time(&self) -> Result<u64> {
        let ticks = self.ticks()?;
        let epoch = self.epoch.expect("a fence with a stamp has an epoch");
        Ok(epoch.time + self.session.nanoseconds(epoch.ticks, ticks) as u64)
    }
}

/// The points before and after some work.
pub struct Stamps {
    pub start: Point,
    pub end: Point,
}

impl Timing for Stamps {
    fn is_over(&self) -> bool {
        self.end.is_reached()
    }

    fn seconds(&self) -> Result<f64> {
        Ok(self.end.session.nanoseconds(self.start.ticks()?, self.end.ticks()?) * 1e-9)
    }
}
