//! Command queues (§5.1, §5.15).

use runtime::QueueOptions;

use crate::abi::unknown_query;
use crate::context::pairs;
use crate::device::QUEUE_PROPERTIES;
use crate::prelude::*;

pub struct Queue {
    pub inner: runtime::Queue,
    pub context: Ref<Context>,
    bits: cl_command_queue_properties,
    properties: Vec<cl_queue_properties>,
}

impl Kind for Queue {
    const INVALID: ErrorKind = ErrorKind::InvalidQueue;

    /// Events may keep the queue alive, so it is flushed here.
    fn released(&self) {
        self.inner.flush();
    }
}

pub fn create(
    context: Ref<Context>,
    device: Ref<Device>,
    bits: cl_command_queue_properties,
) -> Result<Address> {
    new(context, &device, bits, Vec::new())
}

pub fn create_with_properties(
    context: Ref<Context>,
    device: Ref<Device>,
    properties: In<cl_queue_properties>,
) -> Result<Address> {
    let properties = properties.properties();
    let mut bits = 0;
    let mut sized = false;
    for (name, value) in pairs(&properties, ErrorKind::InvalidValue)? {
        match u32::try_from(name) {
            Ok(CL_QUEUE_PROPERTIES) => bits = value,
            Ok(CL_QUEUE_SIZE) => sized = true,
            _ => bail!(InvalidValue, "{name:#x} is not a property of queues"),
        }
    }
    if bits & CL_QUEUE_ON_DEVICE != 0 && bits & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
        bail!(InvalidQueueProperties, "the device has no queues of its own");
    }
    ensure!(!sized, InvalidValue, "only a device's own queue has a size");
    new(context, &device, bits, properties)
}

fn new(
    context: Ref<Context>,
    device: &Device,
    bits: cl_command_queue_properties,
    properties: Vec<cl_queue_properties>,
) -> Result<Address> {
    ensure!(
        bits & !QUEUE_PROPERTIES == 0,
        InvalidValue,
        "{bits:#x} is not a set of queue properties"
    );
    let options = QueueOptions {
        out_of_order: bits & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0,
        profiling: bits & CL_QUEUE_PROFILING_ENABLE != 0,
    };
    let inner = runtime::Queue::new(&context.inner, &device.inner, options)?;
    Ok(Ref::new(Queue { inner, context, bits, properties }).give())
}

pub fn info(queue: Ref<Queue>, name: cl_command_queue_info, reply: Reply) -> Result<()> {
    match name {
        CL_QUEUE_CONTEXT => reply.value(queue.context.handle()),
        CL_QUEUE_DEVICE => reply.value(queue.context.handle_of(queue.inner.device())?),
        CL_QUEUE_REFERENCE_COUNT => reply.value(queue.references()),
        CL_QUEUE_PROPERTIES => reply.value(queue.bits),
        CL_QUEUE_PROPERTIES_ARRAY => reply.list(&queue.properties),
        CL_QUEUE_DEVICE_DEFAULT => reply.value(Address::NULL),
        CL_QUEUE_SIZE => bail!(InvalidQueue, "only a device's own queue has a size"),
        _ => unknown_query(name),
    }
}

pub fn flush(queue: Ref<Queue>) -> Result<()> {
    queue.inner.flush();
    Ok(())
}

pub fn finish(queue: Ref<Queue>) -> Result<()> {
    queue.inner.finish()
}
