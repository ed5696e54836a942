use std::sync::mpsc;

use crate::harness::*;

pub fn part(
    parent: cl_mem,
    flags: cl_mem_flags,
    origin: usize,
    size: usize,
) -> Result<cl_mem, cl_int> {
    let region = cl_buffer_region { origin, size };
    create!(clCreateSubBuffer(
        parent,
        flags,
        CL_BUFFER_CREATE_TYPE_REGION,
        (&raw const region).cast()
    ))
}

#[test]
fn wrong_buffers_get_the_specified_codes() {
    let rig = Rig::new();
    let mut host = [0_u8; 256];
    let host = host.as_mut_ptr().cast();
    for (flags, size, pointer, code) in [
        (0, 0, null_mut(), CL_INVALID_BUFFER_SIZE),
        (0, usize::MAX, null_mut(), CL_INVALID_BUFFER_SIZE),
        (CL_MEM_COPY_HOST_PTR, usize::MAX, host, CL_INVALID_BUFFER_SIZE),
        (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY, 4, null_mut(), CL_INVALID_VALUE),
        (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR, 4, host, CL_INVALID_VALUE),
        (CL_MEM_USE_HOST_PTR, 4, null_mut(), CL_INVALID_HOST_PTR),
        (0, 4, host, CL_INVALID_HOST_PTR),
    ] {
        assert_eq!(create!(clCreateBuffer(rig.context, flags, size, pointer)), Err(code));
    }
    assert_eq!(create!(clCreateBuffer(rig.queue, 0, 4, null_mut())), Err(CL_INVALID_CONTEXT));

    let flags = CL_MEM_READ_ONLY | CL_MEM_HOST_WRITE_ONLY;
    let whole = create!(clCreateBuffer(rig.context, flags, 256, null_mut())).unwrap();
    assert_eq!(part(whole, 0, 4, 4), Err(CL_MISALIGNED_SUB_BUFFER_OFFSET));
    assert_eq!(part(whole, 0, 128, usize::MAX), Err(CL_INVALID_VALUE));
    assert_eq!(part(whole, CL_MEM_READ_WRITE, 0, 4), Err(CL_INVALID_VALUE));
    let half = part(whole, 0, 128, 128).unwrap();
    assert_eq!(query!(u64, clGetMemObjectInfo(half, CL_MEM_FLAGS)), [flags]);
    let read = |queue, size| {
        cl!(clEnqueueReadBuffer(queue, half, CL_TRUE, 0, size, host, 0, null(), null_mut()))
    };
    assert_eq!(read(rig.queue, 129), CL_INVALID_VALUE);
    assert_eq!(read(rig.queue, 4), CL_INVALID_OPERATION);
    assert_eq!(read(Rig::new().queue, 4), CL_INVALID_CONTEXT);
    let copy = |offset| {
        cl!(clEnqueueCopyBuffer(rig.queue, whole, half, offset, 0, 8, 0, null(), null_mut()))
    };
    assert_eq!((copy(120), copy(121)), (CL_SUCCESS, CL_MEM_COPY_OVERLAP));
}

#[test]
fn rectangles_within_one_buffer_may_interleave() {
    let rig = Rig::new();
    let buffer = rig.buffer(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]);
    let copy = |to: [usize; 3]| {
        let from = [0; 3];
        let extent = [8, 2, 1];
        cl!(clEnqueueCopyBufferRect(
            rig.queue,
            buffer,
            buffer,
            from.as_ptr(),
            to.as_ptr(),
            extent.as_ptr(),
            16,
            0,
            16,
            0,
            0,
            null(),
            null_mut()
        ))
    };
    assert_eq!(copy([4, 1, 0]), CL_MEM_COPY_OVERLAP);
    assert_eq!(copy([8, 2, 0]), CL_INVALID_VALUE);
    assert_eq!(copy([8, 1, 0]), CL_SUCCESS);
    assert_eq!(rig.read(buffer), [0, 1, 2, 3, 4, 5, 0, 1, 8, 9, 4, 5]);
}

#[test]
fn mapping_gives_the_applications_own_memory() {
    let rig = Rig::new();
    let mut values = [1_u32, 2, 3];
    let host = values.as_mut_ptr();
    let buffer =
        create!(clCreateBuffer(rig.context, CL_MEM_USE_HOST_PTR, 12, host.cast())).unwrap();
    let mapped = create!(clEnqueueMapBuffer(
        rig.queue,
        buffer,
        CL_TRUE,
        CL_MAP_WRITE,
        4,
        8,
        0,
        null(),
        null_mut()
    ))
    .unwrap();
    assert_eq!(mapped, host.wrapping_add(1).cast());
    let unmap = || cl!(clEnqueueUnmapMemObject(rig.queue, buffer, mapped, 0, null(), null_mut()));
    assert_eq!((unmap(), unmap()), (CL_SUCCESS, CL_INVALID_VALUE));
}

#[test]
fn destructors_wait_for_commands_and_run_inside_out() {
    let rig = Rig::new();
    let (sender, calls) = mpsc::channel();
    let whole = rig.buffer(&[0; 64]);
    let half = part(whole, 0, 128, 128).unwrap();
    ok!(clSetContextDestructorCallback(rig.context, Some(report), reporter(&sender, 4)));
    for (object, number) in [(whole, 3), (half, 2), (half, 1)] {
        ok!(clSetMemObjectDestructorCallback(object, Some(report), reporter(&sender, number)));
    }
    let gate = create!(clCreateUserEvent(rig.context)).unwrap();
    ok!(clReleaseEvent(rig.fill(half, 1, &[gate])));
    ok!(clReleaseMemObject(whole));
    ok!(clReleaseMemObject(half));
    assert!(calls.try_recv().is_err());
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    ok!(clFinish(rig.queue));
    assert_eq!(calls.try_iter().collect::<Vec<_>>(), [1, 2, 3]);
    ok!(clReleaseEvent(gate));
    drop(rig);
    assert_eq!(calls.recv_timeout(std::time::Duration::from_secs(20)), Ok(4));
}

#[test]
fn kernels_follow_pointers_in_shared_memory() {
    let rig = Rig::new();
    let allocate = || cl!(clSVMAlloc(rig.context, CL_MEM_SVM_FINE_GRAIN_BUFFER, 16, 0));
    let table = allocate();
    let target = allocate();
    let copy = |to, from: *const c_void, size| {
        ok!(clEnqueueSVMMemcpy(rig.queue, CL_TRUE, to, from, size, 0, null(), null_mut()))
    };
    copy(table.wrapping_byte_add(8), (&raw const target).cast(), 8);
    let kernel = rig.kernel("kernel void k(global ulong *p) { *(global uint *)*p = 7; }");
    let mut value = 0_u32;
    ok!(clSetKernelArgSVMPointer(kernel, 0, table.wrapping_byte_add(8)));
    assert_eq!(rig.launch(kernel, 1, None), CL_SUCCESS);
    copy((&raw mut value).cast(), target, 4);
    assert_eq!(value, 7);
    let too_large = create!(clCreateBuffer(rig.context, CL_MEM_USE_HOST_PTR, 17, table));
    assert_eq!(too_large, Err(CL_INVALID_BUFFER_SIZE));
    cl!(clSVMFree(rig.context, table));
    assert_eq!(rig.launch(kernel, 1, None), CL_INVALID_KERNEL_ARGS);
}
