//! Events and profiling (§5.11, §5.14).
#![allow(unsafe_code)]

use std::sync::OnceLock;

use runtime::Stage;

use crate::abi::unknown_query;
use crate::prelude::*;

type Notify = Option<unsafe extern "C" fn(cl_event, cl_int, *mut c_void)>;

pub struct Event {
    pub inner: runtime::Event,
    command: cl_command_type,
    /// The status that the application gave a user event, which may be any negative number.
    signalled: OnceLock<cl_int>,
    source: Source,
}

enum Source {
    Queue(Ref<Queue>),
    User(Ref<Context>),
}

impl Kind for Event {
    const INVALID: ErrorKind = ErrorKind::InvalidEvent;
}

impl Event {
    pub fn of_command(
        queue: &Ref<Queue>,
        command: cl_command_type,
        inner: runtime::Event,
    ) -> Ref<Event> {
        Ref::new(Event {
            inner,
            command,
            signalled: OnceLock::new(),
            source: Source::Queue(queue.clone()),
        })
    }

    /// The negative status of a command that has failed.
    fn failure(&self) -> Option<cl_int> {
        self.inner
            .error()
            .map(|error| self.signalled.get().copied().unwrap_or(error.kind as cl_int))
    }
}

pub fn create(context: Ref<Context>) -> Result<Address> {
    let inner = runtime::Event::user(&context.inner);
    Ok(Ref::new(Event {
        inner,
        command: CL_COMMAND_USER,
        signalled: OnceLock::new(),
        source: Source::User(context),
    })
    .give())
}

pub fn signal(event: Ref<Event>, status: cl_int) -> Result<()> {
    ensure!(event.command == CL_COMMAND_USER, InvalidEvent, "not a user event");
    ensure!(status <= CL_COMPLETE, InvalidValue, "{status} is neither CL_COMPLETE nor negative");
    ensure!(
        event.signalled.set(status).is_ok(),
        InvalidOperation,
        "the status has been set already"
    );
    event.inner.signal(match status {
        CL_COMPLETE => Ok(()),
        _ => Err(Error::new(
            ErrorKind::DependencyFailed,
            format!("a user event was given status {status}"),
        )),
    })
}

/// The event's own failure has one code, whatever its cause. An earlier command's keeps its own.
fn check_complete(event: &runtime::Event) -> Result<()> {
    event.wait().map_err(|error| match event.error() {
        Some(_) => Error { kind: ErrorKind::DependencyFailed, ..error },
        None => error,
    })
}

pub fn wait(count: cl_uint, events: In<Handle>) -> Result<()> {
    ensure!(count > 0, InvalidValue, "there is no event to wait for");
    let events = events.objects::<Event>(count, "the list of events")?;
    let context = events[0].inner.context();
    ensure!(
        events.iter().all(|event| event.inner.context() == context),
        InvalidContext,
        "the events belong to different contexts"
    );
    // While this thread works toward the first, other queues need not stand still.
    events[1..].iter().for_each(|event| event.inner.hasten());
    let outcomes: Vec<_> =
        events.iter().map(|event| check_complete(&event.inner)).filter(Result::is_err).collect();
    outcomes.into_iter().collect()
}

pub fn on_status(event: Ref<Event>, status: cl_int, callback: Notify, data: Address) -> Result<()> {
    let Some(callback) = callback else { bail!(InvalidValue, "the callback is null") };
    let stage = match status {
        CL_SUBMITTED => Stage::Submitted,
        CL_RUNNING => Stage::Running,
        CL_COMPLETE => Stage::Finished,
        _ => bail!(InvalidValue, "there is no callback for status {status}"),
    };
    event.inner.clone().on_stage(stage, move |_| {
        // SAFETY: the application gave the function for these arguments.
        unsafe {
            callback(event.handle().as_ptr(), event.failure().unwrap_or(status), data.as_ptr())
        };
    });
    Ok(())
}

pub fn info(event: Ref<Event>, name: cl_event_info, reply: Reply) -> Result<()> {
    let (queue, context) = match &event.source {
        Source::Queue(queue) => (queue.handle(), &queue.context),
        Source::User(context) => (Address::NULL, context),
    };
    match name {
        CL_EVENT_COMMAND_QUEUE => reply.value(queue),
        CL_EVENT_CONTEXT => reply.value(context.handle()),
        CL_EVENT_COMMAND_TYPE => reply.value(event.command),
        CL_EVENT_REFERENCE_COUNT => reply.value(event.references()),
        CL_EVENT_COMMAND_EXECUTION_STATUS => {
            // An application that polls is waiting.
            event.inner.hasten();
            reply.value(match event.inner.stage() {
                Stage::Queued => CL_QUEUED,
                Stage::Submitted => CL_SUBMITTED,
                Stage::Running => CL_RUNNING,
                Stage::Finished => event.failure().unwrap_or(CL_COMPLETE),
            })
        }
        _ => unknown_query(name),
    }
}

pub fn profile(event: Ref<Event>, name: cl_profiling_info, reply: Reply) -> Result<()> {
    let stage = match name {
        CL_PROFILING_COMMAND_QUEUED => Stage::Queued,
        CL_PROFILING_COMMAND_SUBMIT => Stage::Submitted,
        CL_PROFILING_COMMAND_START => Stage::Running,
        CL_PROFILING_COMMAND_END | CL_PROFILING_COMMAND_COMPLETE => Stage::Finished,
        _ => return unknown_query(name),
    };
    match event.inner.time(stage) {
        Some(time) => reply.value(time),
        None => bail!(
            ProfilingInfoNotAvailable,
            "only complete commands of a profiling queue have times"
        ),
    }
}
