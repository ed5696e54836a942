//! Times each launch, and decides which to capture.
//!
//! A launch is made to run alone: the layer waits for what precedes it, and then for the launch
//! itself. Where waiting could block for ever, the launch is passed on untouched.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use manylane_recording::journal::{Entry, LaunchId};
use manylane_recording::{Digest, Launch, NdRange, Usage};
use opencl_sys::*;

use super::capture::Capture;
use super::{Id, below, forward, layer, omit, programs, slice, state};
use crate::calls::{Queue, Table, ask, ask_text, call};

thread_local! {
    /// The driver may make no progress until its callback returns.
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub struct Counts {
    captures: u64,
    launches_by_series: HashMap<Digest, u64>,
    captured_series_by_kernel: HashMap<Digest, Vec<Digest>>,
}

pub fn hook(table: &mut Table) {
    table.clEnqueueNDRangeKernel = Some(enqueue);
    table.clEnqueueTask = Some(enqueue_task);
    table.clCreateUserEvent = Some(create_user_event);
    table.clSetUserEventStatus = Some(set_user_event);
    table.clReleaseEvent = Some(release_event);
    table.clSetEventCallback = Some(set_callback);
}

/// A launch that is being timed.
struct Watched {
    queue: Queue,
    series: Digest,
    capture: Option<(LaunchId, Capture)>,
    start: Instant,
}

/// # Safety
/// The handles are alive.
unsafe fn begin(
    queue: cl_command_queue,
    kernel: cl_kernel,
    name: &str,
    range: NdRange,
    waits: &[cl_event],
) -> Result<Watched> {
    ensure!(!IS_IN_CALLBACK.get(), "it was enqueued from an event's callback");
    ensure!(state().unset_user_events.is_empty(), "it may have been waiting for a user event");
    let table = below();
    // SAFETY: the caller's promise, and each answer has the type that it is given.
    unsafe {
        let context = ask!(table, clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT))?;
        let device: cl_device_id = ask!(table, clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE))?;
        let program: Id = ask!(table, clGetKernelInfo(kernel, CL_KERNEL_PROGRAM))?;
        let build = programs::build_of(program, device as Id);
        let build = build.context("its program was made in a way that is not known")?;
        let queue = Queue { table, context, handle: queue };
        for event in waits {
            // One at a time, since they may be of different contexts.
            call!(table, clWaitForEvents(1, event))?;
        }
        queue.finish()?;

        let kernel_digest = Digest::of(&(build.digest, name));
        let series = Digest::of(&(kernel_digest, &range.global, &range.local));
        let capture = || -> Result<_> {
            let Some(id) = admit(name, kernel_digest, series) else { return Ok(None) };
            let (capture, args, memories) = Capture::before(queue, kernel)?;
            let launch = Box::new(Launch {
                kernel: name.to_owned(),
                device: ask_text!(table, clGetDeviceInfo(device, CL_DEVICE_NAME))?,
                program: build.program.clone(),
                range,
                args,
                memories,
                usage: Usage::default(),
                summary: None,
            });
            state().journal.append(&Entry::Began { id, series, launch })?;
            Ok(Some((id, capture)))
        };
        let capture = capture().unwrap_or_else(|why| leave_out(name, &why));
        Ok(Watched { queue, series, capture, start: Instant::now() })
    }
}

fn leave_out<T>(kernel: &str, why: &anyhow::Error) -> Option<T> {
    omit(format!("a launch of `{kernel}` is left out: {why:#}"));
    None
}

/// Counts a launch, and names it if it is within the bounds.
fn admit(name: &str, kernel: Digest, series: Digest) -> Option<LaunchId> {
    let bounds = &layer().bounds;
    let mut state = state();
    let counts = &mut state.counts;
    let launches = counts.launches_by_series.entry(series).or_default();
    *launches += 1;
    if !(1..=bounds.keep).contains(&launches.saturating_sub(bounds.skip)) {
        return None;
    }
    let captured = counts.captured_series_by_kernel.entry(kernel).or_default();
    if !captured.contains(&series) {
        if captured.len() >= bounds.sizes {
            drop(state);
            omit(format!("`{name}` has more sizes than the {} that --sizes keeps", bounds.sizes));
            return None;
        }
        captured.push(series);
    }
    counts.captures += 1;
    Some(LaunchId { process: std::process::id(), serial: counts.captures })
}

impl Watched {
    /// # Safety
    /// The launch's queue and memory are alive.
    unsafe fn end(self, event: cl_event) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(below(), clWaitForEvents(1, &event))? };
        let ran = Entry::Ran { series: self.series, time: self.start.elapsed() };
        state().journal.append(&ran)?;
        if let Some((id, capture)) = self.capture {
            // SAFETY: the caller's promise.
            let after = unsafe { capture.after(self.queue)? };
            state().journal.append(&Entry::Ended { id, after })?;
        }
        Ok(())
    }
}

unsafe extern "C" fn enqueue(
    queue: cl_command_queue,
    kernel: cl_kernel,
    dimensions: cl_uint,
    offset: *const usize,
    global: *const usize,
    local: *const usize,
    wait_count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
) -> cl_int {
    // SAFETY: the entry point's contract. The lists of sizes are read only if they can be valid.
    unsafe {
        let launch = |event| {
            forward!(clEnqueueNDRangeKernel(
                queue, kernel, dimensions, offset, global, local, wait_count, waits, event
            ))
        };
        let Ok(name) = ask_text!(below(), clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME)) else {
            return launch(event);
        };
        let wanted = &layer().bounds.kernels;
        if !(1..=3).contains(&dimensions)
            || global.is_null()
            || !wanted.is_empty() && !wanted.contains(&name)
        {
            return launch(event);
        }
        let sizes = |list: *const usize| {
            (!list.is_null()).then(|| slice(list, dimensions as usize).to_vec())
        };
        let range = NdRange {
            global: sizes(global).unwrap_or_default(),
            local: sizes(local),
            offset: sizes(offset),
        };
        let watched = begin(queue, kernel, &name, range, slice(waits, wait_count as usize));
        let Some(watched) = watched.map_or_else(|why| leave_out(&name, &why), Some) else {
            return launch(event);
        };
        let mut own_event = null_mut();
        let status = launch(&mut own_event);
        let ended = crate::calls::status("clEnqueueNDRangeKernel", status)
            .and_then(|()| watched.end(own_event));
        if let Err(why) = ended {
            omit(format!("a launch of `{name}` failed: {why:#}"));
        }
        match event.as_mut() {
            _ if status != CL_SUCCESS => {}
            Some(event) => *event = own_event,
            None => _ = forward!(clReleaseEvent(own_event)),
        }
        status
    }
}

unsafe extern "C" fn enqueue_task(
    queue: cl_command_queue,
    kernel: cl_kernel,
    wait_count: cl_uint,
    waits: *const cl_event,
    event: *mut cl_event,
) -> cl_int {
    // SAFETY: the specification defines a task as this launch.
    unsafe { enqueue(queue, kernel, 1, null(), &1, &1, wait_count, waits, event) }
}

unsafe extern "C" fn create_user_event(context: cl_context, code: *mut cl_int) -> cl_event {
    // SAFETY: the entry point's contract.
    let event = unsafe { forward!(clCreateUserEvent(context, code)) };
    if !event.is_null() {
        state().unset_user_events.insert(event as Id);
    }
    event
}

unsafe extern "C" fn set_user_event(event: cl_event, status: cl_int) -> cl_int {
    // SAFETY: the entry point's contract.
    let outcome = unsafe { forward!(clSetUserEventStatus(event, status)) };
    if outcome == CL_SUCCESS {
        state().unset_user_events.remove(&(event as Id));
    }
    outcome
}

/// A user event that nobody holds can keep nothing waiting.
unsafe extern "C" fn release_event(event: cl_event) -> cl_int {
    // SAFETY: the entry point's contract.
    unsafe {
        let is_unset = state().unset_user_events.contains(&(event as Id));
        if is_unset && let Ok(1u32) = ask!(below(), clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT))
        {
            state().unset_user_events.remove(&(event as Id));
        }
        forward!(clReleaseEvent(event))
    }
}

type Callback = unsafe extern "C" fn(cl_event, cl_int, *mut c_void);

unsafe extern "C" fn set_callback(
    event: cl_event,
    when: cl_int,
    callback: Option<Callback>,
    data: *mut c_void,
) -> cl_int {
    unsafe extern "C" fn marked(event: cl_event, status: cl_int, boxed: *mut c_void) {
        let was_in_callback = IS_IN_CALLBACK.replace(true);
        // SAFETY: this is the box made below, and a driver calls each callback once.
        unsafe {
            let (callback, data) = *Box::from_raw(boxed.cast::<(Callback, *mut c_void)>());
            callback(event, status, data);
        }
        IS_IN_CALLBACK.set(was_in_callback);
    }
    let Some(callback) = callback else { return CL_INVALID_VALUE };
    let boxed = Box::into_raw(Box::new((callback, data)));
    // SAFETY: the entry point's contract. A driver that refuses the callback never calls it.
    unsafe {
        let status = forward!(clSetEventCallback(event, when, Some(marked), boxed.cast()));
        if status != CL_SUCCESS {
            drop(Box::from_raw(boxed));
        }
        status
    }
}
