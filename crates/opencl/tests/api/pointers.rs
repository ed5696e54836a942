//! Unified shared memory, the application's own memory, and the addresses of buffers.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use crate::harness::*;
use crate::memory::part;

const KINDS: [u32; 3] =
    [CL_MEM_TYPE_HOST_INTEL, CL_MEM_TYPE_DEVICE_INTEL, CL_MEM_TYPE_SHARED_INTEL];

fn try_allocate(
    rig: &Rig,
    kind: u32,
    properties: &[u64],
    size: usize,
    align: u32,
) -> Result<*mut c_void, cl_int> {
    let Rig { context, device, .. } = *rig;
    let list = properties.as_ptr();
    let mut code = 1;
    let out = &raw mut code;
    let pointer = match kind {
        CL_MEM_TYPE_HOST_INTEL => {
            extension!(clHostMemAllocINTEL_t(context, list, size, align, out))
        }
        CL_MEM_TYPE_DEVICE_INTEL => {
            extension!(clDeviceMemAllocINTEL_t(context, device, list, size, align, out))
        }
        _ => extension!(clSharedMemAllocINTEL_t(context, device, list, size, align, out)),
    };
    if code == CL_SUCCESS { Ok(pointer) } else { Err(code) }
}

pub fn allocate(rig: &Rig, kind: u32, size: usize) -> *mut c_void {
    try_allocate(rig, kind, &[0], size, 0).unwrap()
}

fn copy(rig: &Rig, to: *mut c_void, from: *const c_void, size: usize) -> cl_int {
    extension!(clEnqueueMemcpyINTEL_t(rig.queue, CL_TRUE, to, from, size, 0, null(), null_mut()))
}

fn fill(rig: &Rig, to: *mut c_void, word: u32, size: usize) -> cl_int {
    let word = (&raw const word).cast();
    extension!(clEnqueueMemFillINTEL_t(rig.queue, to, word, 4, size, 0, null(), null_mut()))
}

pub fn point(kernel: cl_kernel, index: u32, pointer: *const c_void) -> cl_int {
    extension!(clSetKernelArgMemPointerINTEL_t(kernel, index, pointer))
}

fn ask(rig: &Rig, pointer: *mut c_void, name: u32) -> usize {
    let mut answer = 0_usize;
    let out = (&raw mut answer).cast();
    let code = extension!(clGetMemAllocInfoINTEL_t(rig.context, pointer, name, 8, out, null_mut()));
    assert_eq!(code, CL_SUCCESS);
    answer
}

#[test]
fn each_kind_of_allocation_is_filled_copied_and_followed() {
    let rig = Rig::new();
    let kernel = rig.kernel(
        "kernel void k(global uint *to, global const ulong *link) {
            to[get_global_id(0)] = ((global uint *)*link)[get_global_id(0)] + get_global_id(0);
        }",
    );
    for kind in KINDS {
        let [to, link, from] = [(); 3].map(|()| allocate(&rig, kind, 16));
        assert_eq!([fill(&rig, from, 5, 16), fill(&rig, to, 1, 16)], [CL_SUCCESS; 2]);
        assert_eq!(copy(&rig, link, (&raw const from).cast(), 8), CL_SUCCESS);
        assert_eq!([point(kernel, 0, to.wrapping_byte_add(4)), point(kernel, 1, link)], [0; 2]);
        ok!(clSetKernelExecInfo(
            kernel,
            CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL,
            8,
            (&raw const from).cast()
        ));
        assert_eq!(rig.launch(kernel, 3, None), CL_SUCCESS);
        let mut words = [0_u32; 4];
        assert_eq!(copy(&rig, words.as_mut_ptr().cast(), to, 16), CL_SUCCESS);
        assert_eq!(words, [1, 5, 6, 7]);
    }
}

#[test]
fn an_allocation_is_known_by_any_of_its_bytes_until_it_is_freed() {
    let rig = Rig::new();
    for kind in KINDS {
        let properties = [CL_MEM_ALLOC_FLAGS_INTEL, CL_MEM_ALLOC_WRITE_COMBINED_INTEL, 0];
        let start = try_allocate(&rig, kind, &properties, 100, 128).unwrap();
        let describe = |rig, offset| {
            let names = CL_MEM_ALLOC_TYPE_INTEL..=CL_MEM_ALLOC_DEVICE_INTEL;
            let names = names.chain([CL_MEM_ALLOC_FLAGS_INTEL as u32]);
            Vec::from_iter(names.map(|name| ask(rig, start.wrapping_byte_add(offset), name)))
        };
        let device = if kind == CL_MEM_TYPE_HOST_INTEL { 0 } else { rig.device as usize };
        let unknown = [CL_MEM_TYPE_UNKNOWN_INTEL as usize, 0, 0, 0, 0];
        let other = Rig::new();
        assert_eq!(describe(&rig, 99), [kind as usize, start as usize, 100, device, 1]);
        assert_eq!([describe(&rig, 100), describe(&other, 0)], [unknown; 2]);
        let free = |pointer| extension!(clMemFreeINTEL_t(rig.context, pointer));
        assert_eq!(free(start.wrapping_byte_add(1)), CL_INVALID_VALUE);
        assert_eq!([free(start), free(null_mut()), free(start)], [0, 0, CL_INVALID_VALUE]);
        assert_eq!(describe(&rig, 0), unknown);
    }
}

#[test]
fn wrong_requests_get_the_specified_codes() {
    const FLAGS: u64 = CL_MEM_ALLOC_FLAGS_INTEL;
    let rig = Rig::new();
    for kind in KINDS {
        let cases: [(&[u64], _, _, _); 7] = [
            (&[0], 0, 0, CL_INVALID_BUFFER_SIZE),
            (&[0], usize::MAX, 0, CL_INVALID_BUFFER_SIZE),
            (&[0], 4, 3, CL_INVALID_VALUE),
            (&[0], 4, 256, CL_INVALID_VALUE),
            (&[1, 1, 0], 4, 0, CL_INVALID_PROPERTY),
            (&[FLAGS, 0, FLAGS, 0, 0], 4, 0, CL_INVALID_PROPERTY),
            (&[FLAGS, 6, 0], 4, 0, CL_INVALID_PROPERTY),
        ];
        for (properties, size, align, code) in cases {
            assert_eq!(try_allocate(&rig, kind, properties, size, align), Err(code));
        }
        let placed = try_allocate(&rig, kind, &[FLAGS, 2, 0], 4, 0);
        assert_eq!(placed.is_ok(), kind == CL_MEM_TYPE_SHARED_INTEL);
    }
    let start = allocate(&rig, CL_MEM_TYPE_DEVICE_INTEL, 16);
    assert_eq!(copy(&rig, start, start.wrapping_byte_add(4), 8), CL_MEM_COPY_OVERLAP);
    assert_eq!(copy(&rig, start, null(), 0), CL_INVALID_VALUE);
    for (offset, size) in [(2, 4), (0, 6), (4, 16)] {
        assert_eq!(fill(&rig, start.wrapping_byte_add(offset), 0, size), CL_INVALID_VALUE);
    }
    let kernel = rig.kernel("kernel void k(ulong number) {}");
    assert_eq!(
        [point(kernel, 0, start), point(kernel, 1, start)],
        [CL_INVALID_ARG_VALUE, CL_INVALID_ARG_INDEX]
    );
}

#[test]
fn a_blocking_free_waits_for_those_who_may_use_the_memory_and_for_no_others() {
    let rig = Rig::new();
    let free = |pointer| extension!(clMemBlockingFreeINTEL_t(rig.context, pointer));
    let kernel = rig.kernel("kernel void k(ulong p) { *(global uint *)p = 1; }");
    let yes = CL_TRUE;
    let indirect = CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL;
    ok!(clSetKernelExecInfo(kernel, indirect, 4, (&raw const yes).cast()));
    let [unused, used] = [(); 2].map(|()| allocate(&rig, CL_MEM_TYPE_DEVICE_INTEL, 1 << 20));
    let gate = gate(&rig);
    let held = rig.fill(rig.buffer(&[0]), 1, &[gate]);
    assert_eq!((free(unused), status(held)), (CL_SUCCESS, CL_QUEUED));

    set(kernel, 0, &used);
    let mut launched = null_mut();
    ok!(clEnqueueTask(rig.queue, kernel, 0, null(), &raw mut launched));
    let gate = gate as usize;
    let opener = std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(50));
        ok!(clSetUserEventStatus(gate as cl_event, CL_COMPLETE));
    });
    assert_eq!((free(used), status(launched)), (CL_SUCCESS, CL_COMPLETE));
    opener.join().unwrap();
}

#[test]
fn kernels_use_the_applications_own_memory() {
    let rig = Rig::new();
    // Each store must be seen through the other pointer.
    let kernel = rig
        .kernel("kernel void k(global uint *a, global uint *b) { *a = 1; b[-1] += 2; a[1] = *a; }");
    let words = [0, 0].map(AtomicU32::new);
    let buffer =
        create!(clCreateBuffer(rig.context, CL_MEM_USE_HOST_PTR, 8, words[0].as_ptr().cast()));
    set(kernel, 0, &buffer.unwrap());
    ok!(clSetKernelArgSVMPointer(kernel, 1, words[1].as_ptr().cast()));
    assert_eq!(rig.launch(kernel, 1, None), CL_SUCCESS);
    ok!(clFinish(rig.queue));
    assert_eq!(words.each_ref().map(|word| word.load(SeqCst)), [3, 3]);
    let no = CL_FALSE;
    ok!(clSetKernelExecInfo(
        kernel,
        CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM,
        4,
        (&raw const no).cast()
    ));
    assert_eq!(rig.launch(kernel, 1, None), CL_INVALID_OPERATION);
}

#[test]
fn a_buffer_may_be_reached_by_its_address() {
    let rig = Rig::new();
    let properties = [CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT, 1, 0];
    let zeros = [0_u32; 33].as_ptr().cast_mut().cast();
    let whole = create!(clCreateBufferWithProperties(
        rig.context,
        properties.as_ptr(),
        CL_MEM_COPY_HOST_PTR,
        132,
        zeros
    ));
    let whole = whole.unwrap();
    let address = |buffer| query!(u64, clGetMemObjectInfo(buffer, CL_MEM_DEVICE_ADDRESS_EXT))[0];
    let last = address(part(whole, 0, 128, 4).unwrap());
    assert_eq!(last, address(whole) + 128);
    let kernel = rig.kernel(
        "kernel void k(global uint *a, ulong b) { *a = 1; *(global uint *)b += 2; a[-32] = *a; }",
    );
    assert_eq!(extension!(clSetKernelArgDevicePointerEXT_t(kernel, 0, last)), CL_SUCCESS);
    set(kernel, 1, &last);
    ok!(clSetKernelExecInfo(
        kernel,
        CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT,
        8,
        (&raw const last).cast()
    ));
    assert_eq!(rig.launch(kernel, 1, None), CL_SUCCESS);
    assert_eq!([0, 32].map(|index| rig.read(whole)[index]), [3, 3]);
    let plain = rig.buffer(&[0]);
    let refusal =
        cl!(clGetMemObjectInfo(plain, CL_MEM_DEVICE_ADDRESS_EXT, 0, null_mut(), null_mut()));
    assert_eq!(refusal, CL_INVALID_OPERATION);
}
