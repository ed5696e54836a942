use std::sync::mpsc;
use std::time::Duration;

use crate::harness::*;

#[test]
fn an_in_order_queue_holds_commands_behind_a_waiting_one() {
    let rig = Rig::new();
    let buffer = rig.buffer(&[0]);
    let gate = gate(&rig);
    rig.fill(buffer, 1, &[gate]);
    let second = rig.fill(buffer, 2, &[]);
    assert_eq!((status(gate), status(second)), (CL_SUBMITTED, CL_QUEUED));
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(rig.read(buffer), [2]);
    assert_eq!(cl!(clSetUserEventStatus(gate, CL_COMPLETE)), CL_INVALID_OPERATION);
}

#[test]
fn an_out_of_order_queue_passes_a_waiting_command_but_not_a_barrier() {
    let rig = Rig::with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    let buffer = rig.buffer(&[0]);
    let gate = gate(&rig);
    let first = rig.fill(buffer, 1, &[gate]);
    assert_eq!(wait(rig.fill(buffer, 2, &[])), CL_SUCCESS);
    ok!(clEnqueueBarrierWithWaitList(rig.queue, 0, null(), null_mut()));
    let third = rig.fill(buffer, 3, &[]);
    assert_eq!((status(first), status(third)), (CL_QUEUED, CL_QUEUED));
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    ok!(clFinish(rig.queue));
    assert_eq!((status(third), rig.read(buffer)), (CL_COMPLETE, vec![3]));
}

#[test]
fn a_failed_event_fails_only_its_dependants() {
    for properties in [0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE] {
        let rig = Rig::with(properties);
        let buffer = rig.buffer(&[0]);
        let gate = gate(&rig);
        let last = (0..5000).fold(gate, |before, _| rig.fill(buffer, 1, &[before]));
        ok!(clSetUserEventStatus(gate, -99));
        assert_eq!(wait(last), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        assert_eq!(
            (status(gate), status(last)),
            (-99, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)
        );
        ok!(clFinish(rig.queue));
        assert_eq!(rig.read(buffer), [0]);
    }
}

#[test]
fn callbacks_come_in_order_though_nobody_waits() {
    unsafe extern "C" fn on_status(event: cl_event, _: cl_int, data: *mut c_void) {
        // SAFETY: the data came from `reporter`.
        unsafe { report(event, data) };
    }
    let rig = Rig::with(CL_QUEUE_PROFILING_ENABLE);
    let gate = gate(&rig);
    let (sender, calls) = mpsc::channel();
    let event = rig.fill(rig.buffer(&[0]), 1, &[gate]);
    for status in [CL_COMPLETE, CL_SUBMITTED, CL_RUNNING] {
        ok!(clSetEventCallback(event, status, Some(on_status), reporter(&sender, status as u32)));
    }
    let unready =
        cl!(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, 0, null_mut(), null_mut()));
    assert_eq!(unready, CL_PROFILING_INFO_NOT_AVAILABLE);
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!([(); 3].map(|()| calls.recv_timeout(Duration::from_secs(20)).unwrap()), [2, 1, 0]);
    let stages = CL_PROFILING_COMMAND_QUEUED..=CL_PROFILING_COMMAND_COMPLETE;
    let times: Vec<_> =
        stages.map(|stage| query!(u64, clGetEventProfilingInfo(event, stage))[0]).collect();
    assert!(times.is_sorted() && times[0] < times[3], "{times:?}");
}

#[test]
fn a_command_that_is_never_flushed_runs() {
    unsafe extern "C" fn native(block: *mut c_void) {
        // SAFETY: the block holds what `reporter` gave.
        unsafe { report(null_mut(), *block.cast()) };
    }
    let rig = Rig::new();
    let (sender, calls) = mpsc::channel();
    for round in 0..3 {
        let mut data = reporter(&sender, round);
        ok!(clEnqueueNativeKernel(
            rig.queue,
            Some(native),
            (&raw mut data).cast(),
            8,
            0,
            null(),
            null_mut(),
            0,
            null(),
            null_mut()
        ));
        assert_eq!(calls.recv_timeout(Duration::from_secs(20)), Ok(round));
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn threads_share_one_queue() {
    let rig = Rig::new();
    let kernel = rig.kernel("kernel void k(global uint *count) { *count += 1; }");
    let count = rig.buffer(&[0]);
    set(kernel, 0, &count);
    let kernel = kernel as usize;
    std::thread::scope(|scope| {
        for stride in 1..=4 {
            let rig = &rig;
            scope.spawn(move || {
                for round in 0..2000 {
                    assert_eq!(rig.launch(kernel as cl_kernel, 1, None), CL_SUCCESS);
                    if round % stride == 0 {
                        ok!(clFinish(rig.queue));
                    }
                }
            });
        }
    });
    assert_eq!(rig.read(count), [8000]);
}
