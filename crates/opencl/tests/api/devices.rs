//! Sub-devices, and what devices say of themselves.

use crate::harness::*;
use crate::process::alone_with;

fn divide(device: cl_device_id, properties: &[isize]) -> Result<Vec<cl_device_id>, cl_int> {
    let mut parts = vec![null_mut(); 8];
    let mut count = 0;
    match cl!(clCreateSubDevices(
        device,
        properties.as_ptr(),
        8,
        parts.as_mut_ptr(),
        &raw mut count
    )) {
        CL_SUCCESS => Ok(parts[..count as usize].to_vec()),
        code => Err(code),
    }
}

fn units(device: &cl_device_id) -> u32 {
    query!(u32, clGetDeviceInfo(*device, CL_DEVICE_MAX_COMPUTE_UNITS))[0]
}

fn uuid(device: cl_device_id) -> Vec<u8> {
    query!(u8, clGetDeviceInfo(device, CL_DEVICE_UUID))
}

#[test]
fn the_cpu_is_divided_equally_or_by_counts() {
    const EQUALLY: isize = CL_DEVICE_PARTITION_EQUALLY;
    const COUNTS: isize = CL_DEVICE_PARTITION_BY_COUNTS;
    alone_with(&[("MANYLANE_THREADS", "5")], || {
        let root = Rig::new().device;
        let halves = divide(root, &[EQUALLY, 2, 0]).unwrap();
        assert_eq!(Vec::from_iter(halves.iter().map(units)), [2, 2]);
        assert!(uuid(halves[0]) != uuid(halves[1]) && uuid(halves[0]) != uuid(root));
        let parts = divide(root, &[COUNTS, 1, 3, 0, 0]).unwrap();
        assert_eq!(Vec::from_iter(parts.iter().map(units)), [1, 3]);
        assert_eq!(
            query!(isize, clGetDeviceInfo(parts[1], CL_DEVICE_PARTITION_TYPE)),
            [COUNTS, 1, 3, 0, 0]
        );
        let inner = divide(parts[1], &[EQUALLY, 1, 0]).unwrap();
        assert_eq!(
            query!(usize, clGetDeviceInfo(inner[2], CL_DEVICE_PARENT_DEVICE)),
            [parts[1] as usize]
        );
        ok!(clRetainDevice(inner[0]));
        assert_eq!(query!(u32, clGetDeviceInfo(inner[0], CL_DEVICE_REFERENCE_COUNT)), [2]);

        assert_eq!(divide(parts[0], &[EQUALLY, 1, 0]), Err(CL_INVALID_VALUE));
        assert_eq!(divide(root, &[EQUALLY, 0, 0]), Err(CL_INVALID_VALUE));
        assert_eq!(divide(root, &[EQUALLY, 5, 0]), Err(CL_DEVICE_PARTITION_FAILED));
        for counts in [[3, 3], [2, -1]] {
            let properties = [COUNTS, counts[0], counts[1], 0, 0];
            assert_eq!(divide(root, &properties), Err(CL_INVALID_DEVICE_PARTITION_COUNT));
        }
    });
}

#[test]
fn a_sub_device_runs_its_parents_program_on_threads_of_its_own() {
    alone_with(&[("MANYLANE_THREADS", "8")], || {
        let root = Rig::new().device;
        let device = divide(root, &[CL_DEVICE_PARTITION_EQUALLY, 3, 0]).unwrap()[1];
        let both = [root, device];
        let context = create!(clCreateContext(null(), 2, both.as_ptr(), None, null_mut())).unwrap();
        let queue = create!(clCreateCommandQueue(context, device, 0)).unwrap();
        let rig = Rig { device, context, queue };
        // Each group waits for all, so they take a thread each.
        let program = rig.program(
            "kernel void k(volatile global uint *out) {
                atomic_inc(out);
                while (out[0] < 3) {}
                if (get_global_id(0) > 0) out[get_global_id(0)] = 7;
            }",
        );
        ok!(clBuildProgram(program, 1, &raw const root, null(), None, null_mut()));
        let kernel = kernel_of(program);
        let out = rig.buffer(&[0; 3]);
        set(kernel, 0, &out);
        assert_eq!(rig.launch(kernel, 3, Some(1)), CL_SUCCESS);
        assert_eq!(rig.read(out), [3, 7, 7]);
        let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let names = threads.filter_map(|it| std::fs::read_to_string(it.path().join("comm")).ok());
        assert_eq!(names.filter(|name| name.trim() == "manylane-work").count(), 2);
    });
}

#[test]
fn the_suggested_local_size_is_the_one_that_a_launch_gets() {
    let rig = Rig::new();
    for attribute in ["", "__attribute__((reqd_work_group_size(5, 1, 1)))"] {
        let kernel = rig.kernel(&format!(
            "{attribute} kernel void k(global uint *out) {{ out[get_global_id(0)] = get_local_size(0); }}"
        ));
        let suggest = |global: usize| {
            let mut local = 0;
            let code = extension!(clGetKernelSuggestedLocalWorkSizeKHR_t(
                rig.queue,
                kernel,
                1,
                null(),
                &raw const global,
                &raw mut local
            ));
            if code == CL_SUCCESS { Ok(local as u32) } else { Err(code) }
        };
        assert_eq!(suggest(5), Err(CL_INVALID_KERNEL_ARGS));
        set(kernel, 0, &rig.buffer(&[0]));
        assert_eq!(suggest(0), Err(CL_INVALID_GLOBAL_WORK_SIZE));
        let sizes = [5, 35, 40_960];
        assert_eq!(sizes.map(suggest), sizes.map(|size| Ok(rig.results(kernel, size)[0])));
    }
}

#[test]
fn opencl_3_1_has_its_language_and_empty_local_arguments() {
    let rig = Rig::new();
    assert_eq!(
        query!(u32, clGetDeviceInfo(rig.device, CL_DEVICE_NUMERIC_VERSION)),
        [make_version(3, 1, 0)]
    );
    let program = rig.program(
        "kernel void k(global uint *out, local int *none) {
            *out = __OPENCL_C_VERSION__ + __OPENCL_VERSION__ + CL_VERSION_3_1;
        }",
    );
    assert_eq!(build(program, "-cl-std=CL3.1"), CL_SUCCESS);
    let kernel = kernel_of(program);
    ok!(clSetKernelArg(kernel, 1, 0, null()));
    assert_eq!(rig.results(kernel, 1), [930]);

    let extensions = query!(usize, clGetDeviceInfo(rig.device, CL_DEVICE_SPIRV_EXTENSIONS));
    // SAFETY: each is the address of a string that lasts as long as the device.
    let name = |&address: &usize| unsafe { std::ffi::CStr::from_ptr(address as *const _) };
    assert!(extensions.iter().map(name).any(|name| name == c"SPV_KHR_linkonce_odr"));
}
