//! What an enqueue may do, what a blocking call reports, and what a second queue sees.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::harness::*;
use crate::process::alone;

const OUT_OF_ORDER: cl_command_queue_properties = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;

/// Ends once the word is not 0.
const SPIN: &str = "kernel void k(global volatile uint *p) { while (*p == 0); }";

fn buffer_over(rig: &Rig, word: &AtomicU32) -> cl_mem {
    create!(clCreateBuffer(rig.context, CL_MEM_USE_HOST_PTR, 4, word.as_ptr().cast())).unwrap()
}

#[test]
fn a_failed_launch_fails_the_next_blocking_call_and_no_later_one() {
    let rig = Rig::new();
    let kernel = rig.kernel(
        "kernel void k(global uint *p) { volatile char a[2000000000]; a[*p] = 1; *p = a[0]; }",
    );
    let buffer = rig.buffer(&[5]);
    set(kernel, 0, &buffer);
    let map = || {
        let flags = CL_MAP_READ;
        create!(clEnqueueMapBuffer(rig.queue, buffer, CL_TRUE, flags, 0, 4, 0, null(), null_mut()))
    };
    let calls: [&dyn Fn() -> cl_int; 4] = [
        &|| rig.try_read(buffer).err().unwrap_or(CL_SUCCESS),
        &|| map().err().unwrap_or(CL_SUCCESS),
        &|| wait(rig.fill(buffer, 5, &[])),
        &|| cl!(clFinish(rig.queue)),
    ];
    for call in calls {
        let earlier = rig.fill(buffer, 5, &[]);
        assert_eq!(rig.launch(kernel, 1, None), CL_SUCCESS);
        assert_eq!(wait(earlier), CL_SUCCESS);
        assert_eq!(call(), CL_OUT_OF_RESOURCES);
        assert_eq!(calls.map(|call| call()), [CL_SUCCESS; 4]);
    }
}

#[test]
fn the_reported_group_size_can_be_launched() {
    let rig = Rig::new();
    let kernel = rig.kernel(
        "uint pick(uint n) {
            uint a[150000];
            for (uint i = 0; i < n; i++) a[i * 7] = i + get_global_id(0);
            barrier(CLK_LOCAL_MEM_FENCE);
            return a[n / 2 * 7];
        }
        kernel void k(global uint *p) { p += get_global_id(0); *p = pick(*p + 4) + pick(*p + 2); }",
    );
    let ask = |kernel, name| query!(u64, clGetKernelWorkGroupInfo(kernel, rig.device, name))[0];
    assert!(ask(kernel, CL_KERNEL_PRIVATE_MEM_SIZE) >= 1_200_000);
    let most = ask(kernel, CL_KERNEL_WORK_GROUP_SIZE) as usize;
    let expected: Vec<u32> = (0..2 * most as u32).map(|id| 2 * id + 3).collect();
    assert_eq!(rig.results(kernel, 2 * most), expected);
    let buffer = rig.buffer(&vec![0; 2 * most]);
    set(kernel, 0, &buffer);
    assert_eq!(rig.launch(kernel, 2 * most, Some(2 * most)), CL_INVALID_WORK_GROUP_SIZE);
    assert_eq!(rig.launch(kernel, 2 * most, Some(most)), CL_SUCCESS);
    assert_eq!(rig.read(buffer), expected);
    // So many sizes that other kernels would get code for groups of any size.
    for size in 1..=8 {
        let buffer = rig.buffer(&vec![0; size]);
        set(kernel, 0, &buffer);
        assert_eq!(rig.launch(kernel, size, Some(size)), CL_SUCCESS);
        assert_eq!(rig.read(buffer), expected[..size]);
    }

    let fixed = rig.kernel("kernel __attribute__((reqd_work_group_size(4, 3, 1))) void k() {}");
    assert_eq!(ask(fixed, CL_KERNEL_WORK_GROUP_SIZE), 12);
}

#[test]
fn neither_an_enqueue_nor_a_release_runs_a_kernel_that_was_short_before() {
    alone(|| {
        let first = Rig::new();
        let kernel = first.kernel(SPIN);
        let word = AtomicU32::new(1);
        set(kernel, 0, &buffer_over(&first, &word));
        for _ in 0..10 {
            assert_eq!(first.launch(kernel, 1, None), CL_SUCCESS);
            ok!(clFinish(first.queue));
        }
        word.store(0, Relaxed);
        let second = first.second(0);
        (0..3000).for_each(|_| assert_eq!(second.launch(kernel, 1, None), CL_SUCCESS));
        let last = second.fill(first.buffer(&[0]), 1, &[]);
        drop(second);
        assert_eq!(status(last), CL_QUEUED);
        word.store(1, Relaxed);
        assert_eq!(wait(last), CL_SUCCESS);
    });
}

/// Were the cost quadratic, this would take billions of steps, and the process would be ended.
#[test]
fn many_barriers_and_long_wait_lists_take_linear_time() {
    const COUNT: u32 = 60_000;
    alone(|| {
        let rig = Rig::with(OUT_OF_ORDER);
        let buffer = rig.buffer(&[0]);
        let gates: Vec<_> = (0..COUNT).map(|_| gate(&rig)).collect();
        rig.fill(buffer, 0, &gates);
        for value in 1..=COUNT {
            ok!(clEnqueueBarrierWithWaitList(rig.queue, 0, null(), null_mut()));
            rig.fill(buffer, value, &[]);
        }
        gates.into_iter().rev().for_each(|gate| ok!(clSetUserEventStatus(gate, CL_COMPLETE)));
        ok!(clFinish(rig.queue));
        assert_eq!(rig.read(buffer), [COUNT]);
    });
}

#[test]
fn a_read_sees_what_another_queue_has_been_asked_to_write() {
    for properties in [0, OUT_OF_ORDER] {
        let writer = Rig::with(properties);
        let reader = writer.second(properties);
        let kernel = writer.kernel(
            "kernel void k(global uint *p) { for (uint i = 0; i < 100000; i++) *p = *p * 3 + i; }",
        );
        let buffer = writer.buffer(&[0]);
        set(kernel, 0, &buffer);
        let mut expected = 0_u32;
        for _ in 0..5 {
            assert_eq!(writer.launch(kernel, 1, None), CL_SUCCESS);
            expected = (0..100_000).fold(expected, |x, i| x.wrapping_mul(3).wrapping_add(i));
            assert_eq!(reader.read(buffer), [expected]);
        }
    }
}

#[test]
fn a_read_does_not_wait_for_a_writer_that_waits_for_the_application() {
    alone(|| {
        let writer = Rig::new();
        let [between, reader] = [0; 2].map(|properties| writer.second(properties));
        let buffer = writer.buffer(&[1]);
        let gate = gate(&writer);
        let indirect = between.fill(writer.buffer(&[0]), 0, &[gate]);
        writer.fill(buffer, 2, &[indirect]);
        assert_eq!(reader.read(buffer), [1]);
        ok!(clSetUserEventStatus(gate, CL_COMPLETE));
        assert_eq!(reader.read(buffer), [2]);

        let kernel = writer.kernel(SPIN);
        let flag = writer.buffer(&[0]);
        set(kernel, 0, &flag);
        assert_eq!(writer.launch(kernel, 1, None), CL_SUCCESS);
        assert_eq!(reader.read(flag), [0]);
        reader.fill(flag, 1, &[]);
        ok!(clFinish(writer.queue));
    });
}
