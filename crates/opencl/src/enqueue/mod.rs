//! What all `clEnqueue…` calls share, and markers and barriers (§5.12).

pub mod launch;
pub mod map;
pub mod transfer;

use runtime::Command;
use smallvec::SmallVec;

use crate::abi::Param;
use crate::event::Event;
use crate::prelude::*;

/// The last three parameters of a command: the events that it waits for, and where its own goes.
pub struct Order {
    after: SmallVec<[runtime::Event; 4]>,
    event: Out<Address>,
}

impl Order {
    pub fn new(count: cl_uint, events: In<Handle>, event: Out<Address>) -> Result<Order> {
        let check = || {
            let handles = events.list(count, "the wait list")?.iter();
            handles.map(|handle| Ok(handle.get::<Event>()?.inner.clone())).collect::<Result<_>>()
        };
        let after = check().map_err(|error| Error { kind: ErrorKind::InvalidWaitList, ..error })?;
        Ok(Order { after, event })
    }

    pub fn enqueue(
        self,
        queue: &Ref<Queue>,
        kind: cl_command_type,
        command: Command,
    ) -> Result<()> {
        self.give(queue, kind, queue.inner.enqueue(command, &self.after)?)
    }

    /// Enqueues a command, and waits for it if `blocking` says so.
    pub fn submit(
        self,
        queue: &Ref<Queue>,
        kind: cl_command_type,
        blocking: cl_bool,
        command: Command,
    ) -> Result<()> {
        if blocking == CL_FALSE {
            return self.enqueue(queue, kind, command);
        }
        self.give(queue, kind, queue.inner.run(command, &self.after)?)
    }

    fn give(&self, queue: &Ref<Queue>, kind: cl_command_type, event: runtime::Event) -> Result<()> {
        if !self.event.is_null() {
            self.event.write(Event::of_command(queue, kind, event).give());
        }
        Ok(())
    }
}

#[expect(unsafe_code)]
impl Param<(cl_uint, *const cl_event, *mut cl_event)> for Order {
    unsafe fn from_c(
        (count, events, event): (cl_uint, *const cl_event, *mut cl_event),
    ) -> Result<Order> {
        // SAFETY: these are arguments of an API call.
        unsafe { Order::new(count, In::from_c(events)?, Out::from_c(event)?) }
    }
}

/// Checks, before any other rule, that an object belongs to the queue's context.
pub fn check_context(queue: &Queue, memory: &Memory) -> Result<()> {
    ensure!(
        queue.context == memory.origin.context,
        InvalidContext,
        "the object belongs to another context"
    );
    Ok(())
}

pub fn marker(queue: Ref<Queue>, order: Order) -> Result<()> {
    order.give(&queue, CL_COMMAND_MARKER, queue.inner.marker(&order.after)?)
}

pub fn barrier(queue: Ref<Queue>, order: Order) -> Result<()> {
    order.give(&queue, CL_COMMAND_BARRIER, queue.inner.barrier(&order.after)?)
}

pub fn plain_marker(queue: Ref<Queue>, event: Out<Address>) -> Result<()> {
    ensure!(!event.is_null(), InvalidValue, "the event has nowhere to go");
    marker(queue, Order::new(0, In::NULL, event)?)
}

pub fn plain_barrier(queue: Ref<Queue>) -> Result<()> {
    barrier(queue, Order::new(0, In::NULL, Out::NULL)?)
}

pub fn wait_for_events(queue: Ref<Queue>, count: cl_uint, events: In<Handle>) -> Result<()> {
    events.filled(count, "the list of events")?;
    let order = Order::new(count, events, Out::NULL);
    barrier(queue, order.map_err(|error| Error { kind: ErrorKind::InvalidEvent, ..error })?)
}
