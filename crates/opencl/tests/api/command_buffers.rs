//! Recording commands, enqueuing the recording, and updating its launches.

use std::sync::mpsc::channel;

use crate::harness::*;

const ADD: &str = "kernel void k(global uint *x, uint by) { x[get_global_id(0)] += by; }";
const FINALIZED: cl_command_buffer_state_khr = 2;

struct Recording(cl_command_buffer_khr);

impl Recording {
    fn new(rig: &Rig, flags: cl_command_buffer_flags_khr) -> Recording {
        let (properties, mut code) = ([CL_COMMAND_BUFFER_FLAGS_KHR, flags, 0], 1);
        let (queues, properties) = (&raw const rig.queue, properties.as_ptr());
        let buffer = extension!(clCreateCommandBufferKHR_t(1, queues, properties, &raw mut code));
        assert_eq!(code, CL_SUCCESS);
        Recording(buffer)
    }

    /// In groups of two.
    fn launch(
        &self,
        kernel: cl_kernel,
        items: usize,
        properties: &[cl_properties],
    ) -> Result<cl_mutable_command_khr, cl_int> {
        let mut handle = null_mut();
        let code = extension!(clCommandNDRangeKernelKHR_t(
            self.0,
            null_mut(),
            properties.as_ptr(),
            kernel,
            1,
            null(),
            &items,
            &2,
            0,
            null(),
            null_mut(),
            &raw mut handle
        ));
        if code == CL_SUCCESS { Ok(handle) } else { Err(code) }
    }

    fn barrier(&self, after: &[cl_sync_point_khr]) -> Result<cl_sync_point_khr, cl_int> {
        let (mut point, count) = (0, after.len() as u32);
        let after = if after.is_empty() { null() } else { after.as_ptr() };
        let code = extension!(clCommandBarrierWithWaitListKHR_t(
            self.0,
            null_mut(),
            null(),
            count,
            after,
            &raw mut point,
            null_mut()
        ));
        if code == CL_SUCCESS { Ok(point) } else { Err(code) }
    }

    fn finalize(&self) {
        assert_eq!(extension!(clFinalizeCommandBufferKHR_t(self.0)), CL_SUCCESS);
    }

    fn enqueue(&self, after: Option<cl_event>) -> cl_int {
        let list = after.as_ref().map_or(null(), std::ptr::from_ref);
        let count = after.is_some().into();
        extension!(clEnqueueCommandBufferKHR_t(0, null_mut(), self.0, count, list, null_mut()))
    }

    fn update(&self, configs: &[cl_mutable_dispatch_config_khr]) -> cl_int {
        let types = vec![CL_STRUCTURE_TYPE_MUTABLE_DISPATCH_CONFIG_KHR; configs.len()];
        let mut list: Vec<*const c_void> =
            configs.iter().map(|it| (&raw const *it).cast()).collect();
        let count = configs.len() as u32;
        extension!(clUpdateMutableCommandsKHR_t(self.0, count, types.as_ptr(), list.as_mut_ptr()))
    }

    fn state(&self) -> cl_command_buffer_state_khr {
        let (mut state, name) = (9, CL_COMMAND_BUFFER_STATE_KHR);
        extension!(clGetCommandBufferInfoKHR_t(
            self.0,
            name,
            4,
            (&raw mut state).cast(),
            null_mut()
        ));
        state
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        assert_eq!(extension!(clReleaseCommandBufferKHR_t(self.0)), CL_SUCCESS);
    }
}

fn argument<T>(arg_index: u32, value: &T) -> cl_mutable_dispatch_arg_khr {
    let arg_value = std::ptr::from_ref(value).cast();
    cl_mutable_dispatch_arg_khr { arg_index, arg_size: size_of::<T>(), arg_value }
}

fn setting(
    command: cl_mutable_command_khr,
    argument: &cl_mutable_dispatch_arg_khr,
) -> cl_mutable_dispatch_config_khr {
    // SAFETY: the fields are integers and pointers.
    let nothing = unsafe { std::mem::zeroed() };
    cl_mutable_dispatch_config_khr { command, num_args: 1, arg_list: argument, ..nothing }
}

fn adding(rig: &Rig, buffer: cl_mem, by: u32) -> cl_kernel {
    let kernel = rig.kernel(ADD);
    assert_eq!((set(kernel, 0, &buffer), set(kernel, 1, &by)), (CL_SUCCESS, CL_SUCCESS));
    kernel
}

#[test]
fn a_recording_keeps_what_it_was_given_until_it_has_run() {
    let rig = Rig::new();
    let (temporary, result) = (rig.buffer(&[0; 4]), rig.buffer(&[0; 4]));
    let (sender, destroyed) = channel();
    ok!(clSetMemObjectDestructorCallback(temporary, Some(report), reporter(&sender, 1)));
    let (recording, kernel) = (Recording::new(&rig, 0), adding(&rig, temporary, 5));
    let mut pattern = 100_u32;
    let (value, none) = ((&raw const pattern).cast(), null_mut());
    let filled = extension!(clCommandFillBufferKHR_t(
        recording.0,
        none,
        null(),
        temporary,
        value,
        4,
        0,
        4,
        0,
        null(),
        null_mut(),
        null_mut()
    ));
    recording.launch(kernel, 4, &[0]).unwrap();
    let copied = extension!(clCommandCopyBufferKHR_t(
        recording.0,
        none,
        null(),
        temporary,
        result,
        0,
        0,
        16,
        0,
        null(),
        null_mut(),
        null_mut()
    ));
    assert_eq!((filled, copied), (CL_SUCCESS, CL_SUCCESS));
    pattern = 7;
    assert_eq!(set(kernel, 1, &pattern), CL_SUCCESS);
    ok!(clReleaseKernel(kernel));
    ok!(clReleaseMemObject(temporary));
    recording.finalize();

    let gate = gate(&rig);
    assert_eq!([recording.enqueue(Some(gate)), recording.enqueue(None)], [CL_SUCCESS; 2]);
    drop(recording);
    assert!(destroyed.try_recv().is_err());
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(rig.read(result), [105, 10, 10, 10]);
    assert_eq!(destroyed.recv(), Ok(1));
}

#[test]
fn an_update_leaves_earlier_submissions_alone() {
    let rig = Rig::new();
    let (buffer, recording) = (rig.buffer(&[0; 4]), Recording::new(&rig, 3));
    let launch = recording.launch(adding(&rig, buffer, 1), 2, &[0]).unwrap();
    recording.finalize();
    let (gate, by) = (gate(&rig), argument(1, &10_u32));
    assert_eq!(recording.enqueue(Some(gate)), CL_SUCCESS);
    let moved = cl_mutable_dispatch_config_khr { global_work_offset: &1, ..setting(launch, &by) };
    assert_eq!([recording.update(&[moved]), recording.enqueue(None)], [CL_SUCCESS; 2]);
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(rig.read(buffer), [1, 11, 10, 0]);
}

#[test]
fn a_refused_update_changes_nothing() {
    let rig = Rig::new();
    let (buffer, recording) = (rig.buffer(&[0; 2]), Recording::new(&rig, 3));
    let (kernel, other) = (adding(&rig, buffer, 1), Recording::new(&rig, 3));
    let launch = recording.launch(kernel, 2, &[0]).unwrap();
    let fixed = recording.launch(kernel, 2, &[CL_MUTABLE_DISPATCH_UPDATABLE_FIELDS_KHR, 0, 0]);
    let (by, too_long) = (argument(1, &10_u32), argument(1, &10_u64));
    let good = setting(launch, &by);
    assert_eq!(recording.update(&[good]), CL_INVALID_OPERATION);
    recording.finalize();
    let wrong = [
        (setting(launch, &too_long), CL_INVALID_ARG_SIZE),
        (setting(fixed.unwrap(), &by), CL_INVALID_OPERATION),
        (setting(other.launch(kernel, 2, &[0]).unwrap(), &by), CL_INVALID_MUTABLE_COMMAND_KHR),
        (setting(kernel, &by), CL_INVALID_MUTABLE_COMMAND_KHR),
        (cl_mutable_dispatch_config_khr { work_dim: 2, ..good }, CL_INVALID_OPERATION),
        (cl_mutable_dispatch_config_khr { arg_list: null(), ..good }, CL_INVALID_VALUE),
        (
            cl_mutable_dispatch_config_khr { local_work_size: &0, ..good },
            CL_INVALID_WORK_GROUP_SIZE,
        ),
    ];
    for (config, code) in wrong {
        assert_eq!(recording.update(&[good, config]), code);
    }
    assert_eq!(recording.enqueue(None), CL_SUCCESS);
    assert_eq!(rig.read(buffer), [2, 2]);
}

#[test]
fn arguments_may_follow_only_in_a_mutable_recording() {
    let rig = Rig::new();
    let (buffer, kernel) = (rig.buffer(&[1; 2]), rig.kernel(ADD));
    assert_eq!(Recording::new(&rig, 0).launch(kernel, 2, &[0]), Err(CL_INVALID_KERNEL_ARGS));
    let recording = Recording::new(&rig, CL_COMMAND_BUFFER_MUTABLE_KHR);
    let launch = recording.launch(kernel, 2, &[0]).unwrap();
    recording.finalize();
    for next in [argument(0, &buffer), argument(1, &6_u32)] {
        assert_eq!((recording.state(), recording.enqueue(None)), (FINALIZED, CL_INVALID_OPERATION));
        assert_eq!(recording.update(&[setting(launch, &next)]), CL_SUCCESS);
    }
    assert_eq!(recording.state(), CL_COMMAND_BUFFER_STATE_EXECUTABLE_KHR);
    assert_eq!(recording.enqueue(None), CL_SUCCESS);
    assert_eq!(rig.read(buffer), [7, 7]);
    // The application's kernel is as it was.
    assert_eq!(rig.launch(kernel, 2, None), CL_INVALID_KERNEL_ARGS);
}

#[test]
fn a_sync_point_belongs_to_one_recording() {
    let rig = Rig::new();
    let (ours, theirs) = (Recording::new(&rig, 0), Recording::new(&rig, 0));
    let (own, foreign) = (ours.barrier(&[]).unwrap(), theirs.barrier(&[]).unwrap());
    assert!(ours.barrier(&[own]).is_ok());
    assert_eq!(ours.barrier(&[own, foreign]), Err(CL_INVALID_SYNC_POINT_WAIT_LIST_KHR));
    ours.finalize();
    assert_eq!(ours.barrier(&[]), Err(CL_INVALID_OPERATION));
}
