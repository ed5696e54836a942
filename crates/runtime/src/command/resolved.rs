//! The commands that may be joined, as those who join them see them.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::region::join_rows;
use super::{Command, Region, Work};
use crate::device::{Argument, DeviceKernel, Fill, Grid, Launch, Stream, Transfer};
use crate::memory::{Side, Site, Use};
use crate::{Arg, Buffer, Device, Result};

/// What a command is made of.
pub enum Parts<'a> {
    Launch {
        code: &'a Arc<dyn DeviceKernel>,
        grid: Grid,
        args: &'a [Arg],
    },
    /// A copy, or with no source a fill.
    Transfer {
        to: &'a Region,
        from: Option<&'a Region>,
    },
}

/// Work whose memory is on the device.
#[derive(Clone)]
pub enum Resolved<'a> {
    Launch { code: Arc<dyn DeviceKernel>, grid: Grid, arguments: Vec<Argument<'a>> },
    Copy(Transfer),
    Fill(Fill<'a>),
}

impl Command {
    pub(crate) fn is_nothing(&self) -> bool {
        matches!(self.0, Work::Nothing)
    }

    pub(crate) fn batch_parts(&mut self) -> Option<&mut [Command]> {
        if let Work::Batch(parts) = &mut self.0 { Some(parts) } else { None }
    }

    /// For a launch, a number that tells its kernel from the others that are alive.
    pub(crate) fn kernel_id(&self) -> Option<usize> {
        let Work::Launch(launch) = &self.0 else { return None };
        let Parts::Launch { code, .. } = launch.parts() else { return None };
        Some(Arc::as_ptr(code).addr())
    }

    pub(crate) fn name(&self) -> &str {
        match &self.0 {
            Work::Launch(launch) => launch.name(),
            Work::Nothing => "a marker",
            Work::Copy { .. } => "a copy",
            Work::Fill { .. } => "a fill",
            Work::Map(..) | Work::Unmap(..) => "a mapping",
            Work::Migrate(..) => "a migration",
            Work::Call(..) => "a native kernel",
            Work::Batch(_) => "a command buffer",
        }
    }

    /// What keeps it out of every window, if anything does.
    pub(crate) fn why_alone(&self, device: &Device) -> Option<&'static str> {
        let is_own = |region: &Region| {
            device.uses_host_memory() && region.buffer().is_some_and(|it| it.sole_user().is_none())
        };
        match &self.0 {
            Work::Nothing => None,
            Work::Launch(launch) => launch.why_alone(),
            Work::Copy { from, to } if is_own(from) && is_own(to) => None,
            Work::Fill { to, .. } if is_own(to) => None,
            _ => Some("only launches are joined, and a CPU's fills and copies among buffers"),
        }
    }

    /// Whether it may touch bytes that the application can see without a command.
    pub(crate) fn uses_exposed_memory(&self) -> bool {
        match &self.0 {
            Work::Nothing => false,
            Work::Launch(it) => it.indirect.all_unified || it.buffers().any(Buffer::is_exposed),
            Work::Copy { to, from } => {
                [to, from].into_iter().flat_map(Region::buffer).any(Buffer::is_exposed)
            }
            Work::Fill { to, .. } => to.buffer().is_none_or(Buffer::is_exposed),
            _ => true,
        }
    }

    /// Of a launch, a copy or a fill.
    pub(crate) fn parts(&self) -> Parts<'_> {
        match &self.0 {
            Work::Launch(launch) => launch.parts(),
            Work::Copy { from, to } => Parts::Transfer { to, from: Some(from) },
            Work::Fill { to, .. } => Parts::Transfer { to, from: None },
            _ => unreachable!("no other command is joined"),
        }
    }

    /// Brings the memory of a launch, a copy or a fill to the device.
    pub(crate) fn resolve(&self, site: Site) -> Result<Resolved<'_>> {
        match &self.0 {
            Work::Launch(launch) => launch.resolve(site),
            Work::Copy { from, to } => {
                let source = from.acquire(site, Side::Device, Use::Read)?;
                let target = to.acquire(site, Side::Device, Use::Overwrite)?;
                let (extent, [from, to]) = join_rows(to.extent(), [source, target]);
                Ok(Resolved::Copy(Transfer { to, from, extent }))
            }
            Work::Fill { to, pattern } => {
                let target = to.acquire(site, Side::Device, Use::Overwrite)?;
                let (extent, [to]) = join_rows(to.extent(), [target]);
                Ok(Resolved::Fill(Fill { to, extent, pattern }))
            }
            _ => unreachable!("no other command is joined"),
        }
    }
}

impl<'a> Resolved<'a> {
    pub fn arguments(&self) -> &[Argument<'a>] {
        if let Resolved::Launch { arguments, .. } = self { arguments } else { &[] }
    }

    pub fn launch(&self) -> Option<(&dyn DeviceKernel, Launch<'_>)> {
        let Resolved::Launch { code, grid, arguments } = self else { return None };
        Some((&**code, Launch { grid: *grid, arguments, print_buffer: 0 }))
    }

    /// # Safety
    /// The commands that it stands for are kept until the stream has done the work.
    pub unsafe fn submit(&self, stream: &dyn Stream) -> Result<()> {
        // SAFETY: those have been checked, and keep their memory alive.
        unsafe {
            match self {
                Resolved::Launch { code, grid, arguments } => {
                    code.launch(stream, &Launch { grid: *grid, arguments, print_buffer: 0 })
                }
                Resolved::Copy(transfer) => stream.copy(transfer),
                Resolved::Fill(fill) => stream.fill(fill),
            }
        }
    }
}
