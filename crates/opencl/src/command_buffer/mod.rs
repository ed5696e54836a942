//! `cl_khr_command_buffer`: commands that are recorded once and enqueued many times.
//!
//! A recording is enqueued as one batch, which runs as if in order. A command can only wait for
//! earlier ones, so that order meets every sync point and barrier. Each submission has commands of
//! its own, so a buffer can be updated, enqueued again or released while it runs.

pub mod launch;
pub mod mutable;
pub mod transfer;

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use runtime::Command;

use self::launch::RecordedLaunch;
use crate::abi::{Param, unknown_query};
use crate::context::pairs;
use crate::enqueue::Order;
use crate::prelude::*;

pub const EXTENSION: &str = "cl_khr_command_buffer";
pub const CAPABILITIES: cl_device_command_buffer_capabilities_khr =
    CL_COMMAND_BUFFER_CAPABILITY_KERNEL_PRINTF_KHR
        | CL_COMMAND_BUFFER_CAPABILITY_SIMULTANEOUS_USE_KHR;

// The bindings lack the first, and have the second wrong.
const CL_COMMAND_BUFFER_STATE_FINALIZED_KHR: cl_command_buffer_state_khr = 2;
const CL_COMMAND_BUFFER_MUTABLE_DISPATCH_ASSERTS_KHR: cl_command_buffer_properties_khr = 0x12B7;

pub struct CommandBuffer {
    queue: Ref<Queue>,
    properties: Vec<cl_command_buffer_properties_khr>,
    is_mutable: bool,
    /// The application has promised that no update adds work-groups.
    keeps_groups: bool,
    recording: Mutex<Recording>,
}

#[derive(Default)]
struct Recording {
    steps: Vec<Step>,
    sync_points: HashSet<cl_sync_point_khr>,
    is_final: bool,
}

enum Step {
    Barrier,
    Transfer(Command),
    Launch(Ref<RecordedLaunch>),
}

impl Kind for CommandBuffer {
    const INVALID: ErrorKind = ErrorKind::InvalidCommandBuffer;
}

impl Recording {
    fn state(&self) -> cl_command_buffer_state_khr {
        let lacks_arguments = |step: &Step| matches!(step, Step::Launch(it) if !it.is_complete());
        if !self.is_final {
            CL_COMMAND_BUFFER_STATE_RECORDING_KHR
        } else if self.steps.iter().any(lacks_arguments) {
            CL_COMMAND_BUFFER_STATE_FINALIZED_KHR
        } else {
            CL_COMMAND_BUFFER_STATE_EXECUTABLE_KHR
        }
    }

    fn check_open(&self) -> Result<()> {
        ensure!(!self.is_final, InvalidOperation, "the command buffer has been finalized");
        Ok(())
    }

    fn check_final(&self) -> Result<()> {
        ensure!(self.is_final, InvalidOperation, "the command buffer has not been finalized");
        Ok(())
    }
}

/// The first three and the last four parameters of a call that records a command.
pub struct Slot {
    buffer: Ref<CommandBuffer>,
    properties: Vec<cl_command_properties_khr>,
    sync_point: Out<cl_sync_point_khr>,
    mutable_handle: Out<Address>,
}

type SlotArguments = (
    cl_command_buffer_khr,
    cl_command_queue,
    *const cl_command_properties_khr,
    cl_uint,
    *const cl_sync_point_khr,
    *mut cl_sync_point_khr,
    *mut cl_mutable_command_khr,
);

#[expect(unsafe_code)]
impl Param<SlotArguments> for Slot {
    unsafe fn from_c(arguments: SlotArguments) -> Result<Slot> {
        let (buffer, queue, properties, count, waits, sync_point, mutable_handle) = arguments;
        // SAFETY: these are arguments of an API call.
        let (slot, waits) = unsafe {
            let slot = Slot {
                buffer: Ref::from_c(buffer)?,
                properties: In::<cl_properties>::from_c(properties)?.properties(),
                sync_point: Out::from_c(sync_point)?,
                mutable_handle: Out::from_c(mutable_handle)?,
            };
            (slot, In::from_c(waits)?)
        };
        ensure!(queue.is_null(), InvalidQueue, "a recorded command names no queue of its own");
        slot.check_waits(count, waits)?;
        Ok(slot)
    }
}

impl Slot {
    fn queue(&self) -> &Queue {
        &self.buffer.queue
    }

    fn check_waits(&self, count: cl_uint, waits: In<cl_sync_point_khr>) -> Result<()> {
        let recording = lock(&self.buffer.recording);
        recording.check_open()?;
        let waits = waits.list(count, "the list of sync points");
        let waits = waits.map_err(|error| Error { kind: ErrorKind::InvalidSyncPoints, ..error })?;
        ensure!(
            waits.iter().all(|point| recording.sync_points.contains(point)),
            InvalidSyncPoints,
            "a sync point is not one of this command buffer"
        );
        Ok(())
    }

    fn record(&self, step: Step) -> Result<()> {
        // Counted over all buffers, so that another one's sync point is refused.
        static NEXT_SYNC_POINT: AtomicU32 = AtomicU32::new(1);
        let mut recording = lock(&self.buffer.recording);
        recording.check_open()?;
        recording.steps.push(step);
        if !self.sync_point.is_null() {
            let point = NEXT_SYNC_POINT.fetch_add(1, Ordering::Relaxed);
            recording.sync_points.insert(point);
            self.sync_point.write(point);
        }
        Ok(())
    }

    /// Records a command that has no properties and cannot be updated.
    fn record_fixed(&self, step: Step) -> Result<()> {
        ensure!(self.properties.len() <= 1, InvalidValue, "only a launch has properties");
        ensure!(self.mutable_handle.is_null(), InvalidValue, "only a launch can be updated");
        self.record(step)
    }
}

pub fn create(
    count: cl_uint,
    queues: In<Handle>,
    properties: In<cl_command_buffer_properties_khr>,
) -> Result<Address> {
    const FLAGS: cl_command_buffer_flags_khr =
        CL_COMMAND_BUFFER_SIMULTANEOUS_USE_KHR | CL_COMMAND_BUFFER_MUTABLE_KHR;
    let queue = only_queue(count, queues)?;
    let properties = properties.properties();
    let (mut is_mutable, mut keeps_groups) = (false, false);
    for (name, value) in pairs(&properties, ErrorKind::InvalidValue)? {
        match name {
            CL_COMMAND_BUFFER_FLAGS_KHR => {
                ensure!(value & !FLAGS == 0, InvalidValue, "{value:#x} is not a set of flags");
                is_mutable = value & CL_COMMAND_BUFFER_MUTABLE_KHR != 0;
            }
            CL_COMMAND_BUFFER_MUTABLE_DISPATCH_ASSERTS_KHR => {
                keeps_groups = mutable::keeps_groups(value)?;
            }
            _ => bail!(InvalidValue, "{name:#x} is not a property of command buffers"),
        }
    }
    let recording = Mutex::default();
    Ok(Ref::new(CommandBuffer { queue, properties, is_mutable, keeps_groups, recording }).give())
}

fn only_queue(count: cl_uint, queues: In<Handle>) -> Result<Ref<Queue>> {
    ensure!(count == 1, InvalidValue, "a command buffer has one queue, not {count}");
    queues.require("the list of queues")?.get()
}

pub fn barrier(slot: Slot) -> Result<()> {
    slot.record_fixed(Step::Barrier)
}

pub fn finalize(buffer: Ref<CommandBuffer>) -> Result<()> {
    let mut recording = lock(&buffer.recording);
    recording.check_open()?;
    recording.is_final = true;
    Ok(())
}

pub fn enqueue(
    count: cl_uint,
    queues: In<Handle>,
    buffer: Ref<CommandBuffer>,
    order: Order,
) -> Result<()> {
    let usual = &buffer.queue;
    let queue =
        if count == 0 && queues.is_null() { usual.clone() } else { only_queue(count, queues)? };
    ensure!(queue.context == usual.context, InvalidContext, "the queue has another context");
    let device = usual.inner.device();
    ensure!(queue.inner.device() == device, InvalidDevice, "the queue has another device");

    let recording = lock(&buffer.recording);
    recording.check_final()?;
    let parts = recording.steps.iter().filter_map(|step| match step {
        Step::Barrier => None,
        Step::Transfer(command) => Some(command.repeat_transfer()),
        Step::Launch(launch) => Some(launch.command()),
    });
    let batch = Command::batch(parts.collect::<Result<_>>()?);
    // The batch may run at once, and its callbacks may use this buffer.
    drop(recording);
    order.enqueue(&queue, CL_COMMAND_COMMAND_BUFFER_KHR, batch)
}

pub fn info(
    buffer: Ref<CommandBuffer>,
    name: cl_command_buffer_info_khr,
    reply: Reply,
) -> Result<()> {
    match name {
        CL_COMMAND_BUFFER_NUM_QUEUES_KHR => reply.value(1_u32),
        CL_COMMAND_BUFFER_QUEUES_KHR => reply.value(buffer.queue.handle()),
        CL_COMMAND_BUFFER_CONTEXT_KHR => reply.value(buffer.queue.context.handle()),
        CL_COMMAND_BUFFER_REFERENCE_COUNT_KHR => reply.value(buffer.references()),
        CL_COMMAND_BUFFER_STATE_KHR => reply.value(lock(&buffer.recording).state()),
        CL_COMMAND_BUFFER_PROPERTIES_ARRAY_KHR => reply.list(&buffer.properties),
        _ => unknown_query(name),
    }
}
