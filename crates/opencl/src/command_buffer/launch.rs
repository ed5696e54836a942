//! Recording launches, and what can be asked of them.

use std::sync::Mutex;

use runtime::{Arg, Command, IndirectAccess, NdRange};

use super::{Slot, Step, mutable};
use crate::abi::unknown_query;
use crate::context::pairs;
use crate::enqueue::launch::{check_kernel, launch_with, read_range};
use crate::kernel::Kernel;
use crate::prelude::*;

/// What a `cl_mutable_command_khr` stands for. Its command buffer owns it.
pub struct RecordedLaunch {
    pub(super) buffer: Address,
    pub(super) queue: Ref<Queue>,
    /// The application's own, whose later arguments are no concern of the recording.
    kernel: Ref<Kernel>,
    properties: Vec<cl_command_properties_khr>,
    pub(super) updatable: cl_mutable_dispatch_fields_khr,
    pub(super) dispatch: Mutex<Dispatch>,
}

/// All that an update can change.
#[derive(Clone)]
pub(super) struct Dispatch {
    /// A copy that nothing else changes.
    pub kernel: Ref<Kernel>,
    pub range: NdRange,
    /// `None` while an argument is unset. It keeps the arguments' memory alive.
    arguments: Option<(Vec<Arg>, IndirectAccess)>,
}

impl Kind for RecordedLaunch {
    const INVALID: ErrorKind = ErrorKind::InvalidMutableCommand;
}

impl Dispatch {
    /// Refuses what an enqueue would refuse, but for unset arguments if they `may_follow`.
    pub fn new(
        queue: &Queue,
        kernel: Ref<Kernel>,
        range: NdRange,
        may_follow: bool,
    ) -> Result<Dispatch> {
        let device = queue.inner.device();
        let arguments = if may_follow && kernel.lacks_arguments() {
            range.local_size(device, &kernel.inner)?;
            None
        } else {
            let arguments = kernel.arguments(device)?;
            launch_with(device, &kernel, arguments.clone(), &range)?;
            Some(arguments)
        };
        Ok(Dispatch { kernel, range, arguments })
    }
}

impl RecordedLaunch {
    pub(super) fn is_complete(&self) -> bool {
        lock(&self.dispatch).arguments.is_some()
    }

    pub(super) fn command(&self) -> Result<Command> {
        let Dispatch { kernel, range, arguments } = &*lock(&self.dispatch);
        let Some(arguments) = arguments else {
            bail!(InvalidOperation, "`{}` still lacks an argument", kernel.inner.name())
        };
        launch_with(self.queue.inner.device(), kernel, arguments.clone(), range)
    }
}

pub fn record(
    slot: Slot,
    kernel: Ref<Kernel>,
    dimensions: cl_uint,
    offset: In<usize>,
    global_size: In<usize>,
    local_size: In<usize>,
) -> Result<()> {
    let buffer = &slot.buffer;
    let (mut updatable, mut keeps_groups) = (mutable::FIELDS, buffer.keeps_groups);
    for (name, value) in pairs(&slot.properties, ErrorKind::InvalidValue)? {
        match name {
            CL_MUTABLE_DISPATCH_UPDATABLE_FIELDS_KHR => updatable = value,
            CL_MUTABLE_DISPATCH_ASSERTS_KHR => keeps_groups |= mutable::keeps_groups(value)?,
            _ => bail!(InvalidValue, "{name:#x} is not a property of launches"),
        }
    }
    ensure!(updatable & !mutable::FIELDS == 0, InvalidValue, "{updatable:#x} is no set of fields");
    ensure!(
        !keeps_groups || !local_size.is_null(),
        InvalidValue,
        "a promise about the number of work-groups needs a local size"
    );
    check_kernel(slot.queue(), &kernel)?;
    let range = read_range(dimensions, offset, global_size, local_size)?;
    let may_follow = buffer.is_mutable && updatable & CL_MUTABLE_DISPATCH_ARGUMENTS_KHR != 0;
    let dispatch = Dispatch::new(slot.queue(), kernel.duplicate(), range, may_follow)?;
    let launch = Ref::new(RecordedLaunch {
        buffer: buffer.handle(),
        queue: buffer.queue.clone(),
        kernel,
        properties: slot.properties.clone(),
        updatable,
        dispatch: Mutex::new(dispatch),
    });
    let handle = launch.handle();
    slot.record(Step::Launch(launch))?;
    slot.mutable_handle.write(handle);
    Ok(())
}

pub fn info(
    launch: Ref<RecordedLaunch>,
    name: cl_mutable_command_info_khr,
    reply: Reply,
) -> Result<()> {
    let [offset, global_size, local_size] = lock(&launch.dispatch).range.as_given();
    match name {
        CL_MUTABLE_COMMAND_COMMAND_QUEUE_KHR => reply.value(launch.queue.handle()),
        CL_MUTABLE_COMMAND_COMMAND_BUFFER_KHR => reply.value(launch.buffer),
        CL_MUTABLE_COMMAND_COMMAND_TYPE_KHR => reply.value(CL_COMMAND_NDRANGE_KERNEL),
        CL_MUTABLE_COMMAND_PROPERTIES_ARRAY_KHR => reply.list(&launch.properties),
        CL_MUTABLE_DISPATCH_KERNEL_KHR => reply.value(launch.kernel.handle()),
        CL_MUTABLE_DISPATCH_DIMENSIONS_KHR => reply.value(global_size.len() as cl_uint),
        CL_MUTABLE_DISPATCH_GLOBAL_WORK_OFFSET_KHR => reply.list(&offset),
        CL_MUTABLE_DISPATCH_GLOBAL_WORK_SIZE_KHR => reply.list(&global_size),
        CL_MUTABLE_DISPATCH_LOCAL_WORK_SIZE_KHR => reply.list(&local_size),
        _ => unknown_query(name),
    }
}
