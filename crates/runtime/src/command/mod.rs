//! What a queue can be asked to do. A command has been checked by the time it exists.

mod launch;
mod print;
mod region;
mod resolved;

use smallvec::SmallVec;

pub use self::launch::{IndirectAccess, NdRange};
use self::launch::{KernelLaunch, Trust};
pub use self::print::PRINT_BUFFER_SIZE;
pub use self::region::Region;
pub(crate) use self::resolved::{Parts, Resolved};
use crate::memory::{Side, Site, Use};
use crate::profile::transfer;
use crate::{Arg, Buffer, Context, Device, Event, Kernel, Result, ensure};

/// A copy or fill of this many bytes takes about as long as waking a thread.
const QUICK_BYTES: usize = 256 << 10;

/// A batch of more commands than this is not quick, however quick each of them is.
const QUICK_PARTS: usize = 16;

/// One piece of work for a [`Queue`](crate::Queue). It keeps alive all that it uses.
pub struct Command(Work);

type HostFunction = Box<dyn FnOnce(&[*mut u8]) + Send>;

enum Work {
    Nothing,
    Copy {
        from: Region,
        to: Region,
    },
    Fill {
        to: Region,
        pattern: SmallVec<[u8; 16]>,
    },
    Launch(KernelLaunch),
    Map(Region, Use),
    Unmap(Region, Use),
    Migrate(Vec<Buffer>, Side, Use),
    /// The function is gone once it has been called.
    Call(Vec<Buffer>, Option<HostFunction>),
    Batch(Vec<Command>),
}

impl Command {
    /// Does nothing, once the events that it waits for have finished.
    pub fn nothing() -> Command {
        Command(Work::Nothing)
    }

    /// Copies between two boxes of one extent.
    pub fn copy(from: Region, to: Region) -> Result<Command> {
        let source = from.extent();
        let target = to.extent();
        ensure!(source == target, InvalidValue, "cannot copy {source:?} bytes to {target:?}");
        ensure!(!from.overlaps(&to), CopyOverlap, "the source and the destination overlap");
        Ok(Command(Work::Copy { from, to }))
    }

    /// Repeats `pattern` along each row.
    pub fn fill(to: Region, pattern: &[u8]) -> Result<Command> {
        Command::check_pattern(pattern.len(), to.extent()[0])?;
        Ok(Command(Work::Fill { to, pattern: pattern.into() }))
    }

    /// The same copy or fill once more. Any other work is refused.
    pub fn repeat_transfer(&self) -> Result<Command> {
        Ok(Command(match &self.0 {
            Work::Nothing => Work::Nothing,
            Work::Copy { from, to } => Work::Copy { from: from.clone(), to: to.clone() },
            Work::Fill { to, pattern } => Work::Fill { to: to.clone(), pattern: pattern.clone() },
            _ => crate::bail!(InvalidOperation, "the command is neither a copy nor a fill"),
        }))
    }

    /// Checks that a pattern of `size` bytes can fill a row of `row` bytes.
    pub fn check_pattern(size: usize, row: usize) -> Result<()> {
        ensure!(
            size.is_power_of_two() && size <= 128 && row.is_multiple_of(size),
            InvalidValue,
            "a pattern is a power of two up to 128 bytes that divides {row}, not {size} bytes"
        );
        Ok(())
    }

    /// Runs `kernel` on `device` for each work-item of `range`. The arguments are checked against
    /// the parameters.
    ///
    /// # Safety
    /// The kernel is C that nothing confines. With these arguments and work-items it must stay
    /// within its memory, and do nothing else that OpenCL C leaves undefined.
    #[expect(unsafe_code)]
    pub unsafe fn launch(
        device: &Device,
        kernel: &Kernel,
        args: Vec<Arg>,
        range: &NdRange,
    ) -> Result<Command> {
        let launch = KernelLaunch::new(device, kernel, args, range, Trust::Trusted)?;
        Ok(Command(launch.map_or(Work::Nothing, Work::Launch)))
    }

    /// Like [`Command::launch`], for any kernel, on a device whose checks are on
    /// ([`Device::checked_cpu`]). An access that leaves the kernel's arguments and variables is not
    /// made, and fails the command.
    pub fn launch_checked(
        device: &Device,
        kernel: &Kernel,
        args: Vec<Arg>,
        range: &NdRange,
    ) -> Result<Command> {
        let launch = KernelLaunch::new(device, kernel, args, range, Trust::Confined)?;
        Ok(Command(launch.map_or(Work::Nothing, Work::Launch)))
    }

    /// Says what a launch reaches through pointers that it finds in memory.
    pub fn reaching(mut self, indirect: IndirectAccess) -> Command {
        if let Work::Launch(launch) = &mut self.0 {
            launch.indirect = indirect;
        }
        self
    }

    /// Lets the host use the bytes at [`Region::host_pointer`].
    pub fn map(region: Region, usage: Use) -> Command {
        Command(Work::Map(region, usage))
    }

    /// Ends the mapping that was made with the same arguments.
    pub fn unmap(region: Region, usage: Use) -> Command {
        Command(Work::Unmap(region, usage))
    }

    /// Moves buffers to the host or to the queue's device ahead of need, with or without their
    /// contents.
    pub fn migrate(buffers: Vec<Buffer>, to_host: bool, discard: bool) -> Command {
        let side = if to_host { Side::Host } else { Side::Device };
        Command(Work::Migrate(buffers, side, if discard { Use::Overwrite } else { Use::Read }))
    }

    /// Calls `function` on the host, with the address of each buffer.
    pub fn call(
        buffers: Vec<Buffer>,
        function: impl FnOnce(&[*mut u8]) + Send + 'static,
    ) -> Command {
        Command(Work::Call(buffers, Some(Box::new(function))))
    }

    /// Does the work of `parts`, as if in order. The first failure ends it.
    pub fn batch(parts: Vec<Command>) -> Command {
        Command(Work::Batch(parts))
    }

    pub(crate) fn check_belongs(&self, context: &Context, device: &Device) -> Result<()> {
        let check = |buffer: &Buffer| context.check_same(buffer.context());
        match &self.0 {
            Work::Nothing => Ok(()),
            Work::Copy { from, to } => {
                from.buffer().into_iter().chain(to.buffer()).try_for_each(check)
            }
            Work::Fill { to: region, .. } | Work::Map(region, _) | Work::Unmap(region, _) => {
                region.buffer().map_or(Ok(()), check)
            }
            Work::Migrate(buffers, ..) | Work::Call(buffers, _) => {
                buffers.iter().try_for_each(check)
            }
            Work::Launch(run) => run.check_belongs(context, device),
            Work::Batch(parts) => parts.iter().try_for_each(|it| it.check_belongs(context, device)),
        }
    }

    /// Whether the work may read or write some of the memory that `buffer` is a view of.
    pub(crate) fn may_use(&self, buffer: &Buffer) -> bool {
        let is_it = |used: &Buffer| used.starts_beside(buffer).is_some();
        match &self.0 {
            Work::Nothing => false,
            Work::Copy { from, to } => from.buffer().into_iter().chain(to.buffer()).any(is_it),
            Work::Fill { to: region, .. } | Work::Map(region, _) | Work::Unmap(region, _) => {
                region.buffer().is_some_and(is_it)
            }
            Work::Migrate(buffers, ..) | Work::Call(buffers, _) => buffers.iter().any(is_it),
            Work::Launch(launch) => {
                launch.indirect.all_unified && buffer.is_shared() || launch.buffers().any(is_it)
            }
            Work::Batch(parts) => parts.iter().any(|part| part.may_use(buffer)),
        }
    }

    /// The device that must do a copy or fill, because no other reaches the memory.
    fn sole_user(&self) -> Option<&Device> {
        match &self.0 {
            Work::Copy { from, to } => {
                to.buffer().into_iter().chain(from.buffer()).find_map(Buffer::sole_user)
            }
            Work::Fill { to, .. } => to.buffer()?.sole_user(),
            _ => None,
        }
    }

    /// Whether giving this to the device takes less time than handing it to another thread.
    pub(crate) fn is_quick(&self, device: &Device, asynchronous: bool) -> bool {
        match &self.0 {
            Work::Nothing => true,
            // A device's driver may hold the thread until it is done with the host's memory.
            Work::Copy { to, .. } if asynchronous && to.buffer().is_none() => false,
            Work::Copy { from, .. } => {
                from.size() <= QUICK_BYTES || asynchronous && from.buffer().is_some()
            }
            Work::Fill { to, .. } => asynchronous || to.size() <= QUICK_BYTES,
            Work::Launch(run) => run.is_quick(asynchronous),
            Work::Map(..) | Work::Unmap(..) | Work::Migrate(..) => device.uses_host_memory(),
            Work::Call(..) => false,
            Work::Batch(parts) => {
                (asynchronous || parts.len() <= QUICK_PARTS)
                    && parts.iter().all(|part| part.is_quick(device, asynchronous))
            }
        }
    }

    /// Whether the work might not end until the application does something.
    pub(crate) fn may_wait(&self) -> bool {
        match &self.0 {
            Work::Launch(launch) => launch.may_wait(),
            Work::Call(..) => true,
            Work::Batch(parts) => parts.iter().any(Command::may_wait),
            _ => false,
        }
    }

    /// Tells each buffer that the work writes that `event` will do so.
    pub(crate) fn announce_writes(&self, event: &Event) {
        let whole = |buffer: &Buffer| buffer.expect_write(0..buffer.size(), event);
        match &self.0 {
            Work::Nothing | Work::Map(..) | Work::Unmap(_, Use::Read) | Work::Migrate(..) => {}
            Work::Copy { to, .. } | Work::Fill { to, .. } | Work::Unmap(to, _) => {
                to.buffer().inspect(|buffer| buffer.expect_write(to.span(), event));
            }
            Work::Launch(launch) => launch.written().for_each(whole),
            Work::Call(buffers, _) => buffers.iter().for_each(whole),
            Work::Batch(parts) => parts.iter().for_each(|part| part.announce_writes(event)),
        }
    }

    /// For a copy or a mapping, the commands that are still to write the bytes that it reads.
    pub(crate) fn pending_writers(&self) -> Vec<Event> {
        match &self.0 {
            Work::Copy { from, .. } | Work::Map(from, Use::Read | Use::Update) => {
                from.buffer().map(|buffer| buffer.pending_writers(from.span())).unwrap_or_default()
            }
            Work::Batch(parts) => parts.iter().flat_map(Command::pending_writers).collect(),
            _ => Vec::new(),
        }
    }

    /// Gives the work to a stream.
    ///
    /// # Safety
    /// The command is kept until the stream has done the work.
    #[expect(unsafe_code)]
    pub(crate) unsafe fn submit(&mut self, site: Site) -> Result<()> {
        if let Some(owner) = self.sole_user().filter(|&owner| owner != site.device).cloned() {
            site.stream.synchronize()?;
            // SAFETY: `temporary` waits for the work.
            return Site::temporary(&owner, |site| unsafe { self.submit(site) });
        }
        match &mut self.0 {
            Work::Nothing => Ok(()),
            Work::Copy { .. } | Work::Fill { .. } => {
                let resolved = self.resolve(site)?;
                // SAFETY: the regions are in bounds and apart, and the command keeps them alive.
                let submit = || unsafe { resolved.submit(site.stream) };
                let bytes = |extent: [usize; 3]| extent.iter().product::<usize>();
                match resolved {
                    Resolved::Copy(it) => transfer(site, "(copies)", 2 * bytes(it.extent), submit),
                    Resolved::Fill(it) => transfer(site, "(fills)", bytes(it.extent), submit),
                    Resolved::Launch { .. } => submit(),
                }
            }
            // SAFETY: the caller keeps the command.
            Work::Launch(run) => unsafe { run.submit(site) },
            Work::Map(region, usage) => region.acquire(site, Side::Host, *usage).map(drop),
            Work::Unmap(_, Use::Read) => Ok(()),
            Work::Unmap(region, _) => {
                region.acquire(site, Side::Host, Use::Overwrite)?;
                region.acquire(site, Side::Device, Use::Read).map(drop)
            }
            Work::Migrate(buffers, side, usage) => buffers.iter().try_for_each(|buffer| {
                buffer.acquire(site, *side, 0..buffer.size(), *usage).map(drop)
            }),
            Work::Call(buffers, function) => {
                let address = |buffer: &Buffer| {
                    let place = buffer.acquire(site, Side::Host, 0..buffer.size(), Use::Update)?;
                    Ok(place.address() as *mut u8)
                };
                let addresses = buffers.iter().map(address).collect::<Result<Vec<_>>>()?;
                site.stream.synchronize()?;
                if let Some(function) = function.take() {
                    function(&addresses);
                }
                Ok(())
            }
            // SAFETY: the caller keeps the parts with the whole.
            Work::Batch(parts) => parts.iter_mut().try_for_each(|it| unsafe { it.submit(site) }),
        }
    }
}
