//! Queues of commands.
//!
//! A command runs on the first of three threads to come by: the one that enqueues it, if the
//! queue is idle and the command is sure to be quick; one that waits for it; or the queue's worker. So the
//! usual enqueue-then-wait crosses no thread. Commands that are ready together may be [joined](crate::join).

mod failure;
mod hold;
mod in_flight;
mod scheduler;
mod window;
mod worker;
mod writers;

use std::sync::Arc;

pub(crate) use self::failure::Failure;
pub(crate) use self::scheduler::Scheduler;
use self::scheduler::{Request, Scope};
use crate::{Arg, Command, Context, Device, Event, Kernel, NdRange, Region, Result, ensure};

/// How a queue behaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueOptions {
    /// A command that waits for an event does not hold up later ones.
    pub out_of_order: bool,
    /// Events record their times.
    pub profiling: bool,
}

/// Commands for one device. When the last clone goes, those that remain are still run.
#[derive(Clone)]
pub struct Queue(Arc<Owner>);

struct Owner(Arc<Scheduler>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Queue {
    pub fn new(context: &Context, device: &Device, options: QueueOptions) -> Result<Queue> {
        context.index_of(device)?;
        Ok(Queue(Arc::new(Owner(Scheduler::new(context, device, options)?))))
    }

    fn scheduler(&self) -> &Arc<Scheduler> {
        &self.0.0
    }

    pub fn context(&self) -> &Context {
        &self.scheduler().context
    }

    pub fn device(&self) -> &Device {
        &self.scheduler().device
    }

    /// Runs `command` once the events in `after` have finished. If one of them fails, so does this.
    pub fn enqueue(&self, command: Command, after: &[Event]) -> Result<Event> {
        self.scheduler().add(Request { command, after, scope: Scope::Alone, awaited: false })
    }

    /// Enqueues a command and [waits](Event::wait) for it.
    pub fn run(&self, command: Command, after: &[Event]) -> Result<Event> {
        let request = Request { command, after, scope: Scope::Alone, awaited: true };
        let event = self.scheduler().add(request)?;
        event.wait().map(|()| event)
    }

    /// An event that finishes after those in `after`, or after all earlier commands if there are
    /// none.
    pub fn marker(&self, after: &[Event]) -> Result<Event> {
        let command = Command::nothing();
        self.scheduler().add(Request { command, after, scope: Scope::Marker, awaited: false })
    }

    /// A marker that later commands wait for.
    pub fn barrier(&self, after: &[Event]) -> Result<Event> {
        let command = Command::nothing();
        self.scheduler().add(Request { command, after, scope: Scope::Barrier, awaited: false })
    }

    /// Has commands begin now. Otherwise one that nothing waits for begins within two milliseconds.
    pub fn flush(&self) {
        self.scheduler().flush();
    }

    /// Waits for all commands. Fails if the device has failed one that no call has reported yet.
    pub fn finish(&self) -> Result<()> {
        self.scheduler().finish()
    }

    /// Enqueues a kernel.
    ///
    /// # Safety
    /// As for [`Command::launch`].
    #[expect(unsafe_code)]
    pub unsafe fn launch(&self, kernel: &Kernel, args: Vec<Arg>, range: &NdRange) -> Result<Event> {
        // SAFETY: our caller vouches for the kernel.
        self.enqueue(unsafe { Command::launch(self.device(), kernel, args, range)? }, &[])
    }

    /// Copies a region into `bytes`, row after row, and waits.
    #[expect(unsafe_code)]
    pub fn read(&self, from: Region, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the bytes are borrowed until the copy has finished.
        let to = unsafe { packed_like(&from, bytes.as_mut_ptr(), bytes.len())? };
        self.run(Command::copy(from, to)?, &[]).map(drop)
    }

    /// Copies `bytes` into a region, row after row, and waits.
    #[expect(unsafe_code)]
    pub fn write(&self, to: Region, bytes: &[u8]) -> Result<()> {
        // SAFETY: the bytes are borrowed until the copy has finished, and it only reads them.
        let from = unsafe { packed_like(&to, bytes.as_ptr(), bytes.len())? };
        self.run(Command::copy(from, to)?, &[]).map(drop)
    }
}

/// The host's bytes as a box of `other`'s extent.
///
/// # Safety
/// As for [`Region::host`], for `size` bytes.
#[expect(unsafe_code)]
unsafe fn packed_like(other: &Region, data: *const u8, size: usize) -> Result<Region> {
    let extent = other.extent();
    let wanted = other.size();
    ensure!(size == wanted, InvalidValue, "the region holds {wanted} bytes, not {size}");
    // SAFETY: a box without gaps takes exactly `size` bytes.
    unsafe { Region::host(data, extent, Region::tight_pitches(extent)) }
}
