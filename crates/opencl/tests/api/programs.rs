use crate::harness::*;
use crate::process::alone_with;

fn binary(program: cl_program) -> Vec<u8> {
    let mut bytes =
        vec![0_u8; query!(usize, clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES))[0]];
    let mut target = bytes.as_mut_ptr();
    ok!(clGetProgramInfo(program, CL_PROGRAM_BINARIES, 8, (&raw mut target).cast(), null_mut()));
    bytes
}

fn load(rig: &Rig, bytes: &[u8]) -> Result<cl_program, cl_int> {
    let mut data = bytes.as_ptr();
    let size = bytes.len();
    create!(clCreateProgramWithBinary(
        rig.context,
        1,
        &raw const rig.device,
        &raw const size,
        &raw mut data,
        null_mut()
    ))
}

/// The new program, which exists even if linking fails, and the error code.
fn link(rig: &Rig, options: &std::ffi::CStr, inputs: &[cl_program]) -> (cl_program, cl_int) {
    let mut code = 1;
    let count = inputs.len() as u32;
    let program = cl!(clLinkProgram(
        rig.context,
        0,
        null(),
        options.as_ptr(),
        count,
        inputs.as_ptr(),
        None,
        null_mut(),
        &raw mut code
    ));
    (program, code)
}

#[test]
fn a_failed_build_says_why_and_can_be_tried_again() {
    let rig = Rig::new();
    let program = rig.program("kernel void k(global uint *p) { *p = VALUE; }");
    assert_eq!(build(program, "--no-such-option"), CL_INVALID_BUILD_OPTIONS);
    assert_eq!(build(program, ""), CL_BUILD_PROGRAM_FAILURE);
    assert!(rig.log(program).contains("VALUE"));
    assert_eq!(create!(clCreateKernel(program, c"k".as_ptr())), Err(CL_INVALID_PROGRAM_EXECUTABLE));
    assert_eq!((build(program, "-DVALUE=3"), rig.log(program)), (CL_SUCCESS, String::new()));
    assert_eq!(create!(clCreateKernel(program, c"other".as_ptr())), Err(CL_INVALID_KERNEL_NAME));
    let kernel = kernel_of(program);
    assert_eq!(rig.results(kernel, 1), [3]);
    let hidden = cl!(clGetKernelArgInfo(kernel, 0, CL_KERNEL_ARG_NAME, 0, null_mut(), null_mut()));
    assert_eq!(hidden, CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
    assert_eq!(build(program, "-DVALUE=4"), CL_INVALID_OPERATION);
    ok!(clReleaseKernel(kernel));
    assert_eq!(build(program, "-DVALUE=4"), CL_SUCCESS);
    assert_eq!(rig.results(kernel_of(program), 1), [4]);
}

#[test]
fn a_binary_builds_again_unless_it_is_damaged() {
    let rig = Rig::new();
    let program =
        rig.program("kernel void k(global uint *p) { uint x = 1; *p = TWICE(x) + sizeof(1.0); }");
    assert_eq!(build(program, "-DTWICE(x)=x+x -cl-single-precision-constant"), CL_SUCCESS);
    let bytes = binary(program);
    let loaded = load(&rig, &bytes).unwrap();
    assert_eq!((build(loaded, ""), rig.log(loaded)), (CL_SUCCESS, String::new()));
    assert_eq!((rig.results(kernel_of(loaded), 1), binary(loaded)), (vec![6], bytes.clone()));
    for place in 1..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[place] ^= 1;
        assert_eq!(load(&rig, &damaged), Err(CL_INVALID_BINARY));
        assert_eq!(load(&rig, &bytes[..place]), Err(CL_INVALID_BINARY));
    }
}

/// The first release made this binary, by linking OpenCL C that needs its options with SPIR-V that
/// multiplies by 7. It is never made again.
#[test]
fn a_binary_of_format_1_opens_and_runs() {
    let rig = Rig::new();
    let program = load(&rig, include_bytes!("data/format-1.bin")).unwrap();
    assert_eq!(build(program, ""), CL_SUCCESS);
    assert_eq!(rig.results(kernel_of(program), 3), [104, 111, 118]);
}

#[test]
fn objects_and_libraries_link_through_binaries() {
    let rig = Rig::new();
    let header = rig.program("uint triple(uint x);");
    let compile = |source: &str| {
        let program = rig.program(source);
        let mut name = c"lib/triple.h".as_ptr();
        ok!(clCompileProgram(
            program,
            0,
            null(),
            null(),
            1,
            &raw const header,
            &raw mut name,
            None,
            null_mut()
        ));
        program
    };
    let main =
        compile("#include \"lib/triple.h\"\nkernel void k(global uint *p) { *p = triple(5); }");
    let (failed, code) = link(&rig, c"", &[main]);
    assert!(code == CL_LINK_PROGRAM_FAILURE && rig.log(failed).contains("triple"));
    assert_eq!(link(&rig, c"-bad", &[main]).1, CL_INVALID_LINKER_OPTIONS);

    let (library, _) =
        link(&rig, c"-create-library", &[compile("uint triple(uint x) { return 3 * x; }")]);
    let [main, library] = [main, library].map(|program| load(&rig, &binary(program)).unwrap());
    let kind = query!(u32, clGetProgramBuildInfo(library, rig.device, CL_PROGRAM_BINARY_TYPE));
    assert_eq!(kind, [CL_PROGRAM_BINARY_TYPE_LIBRARY]);
    let (whole, code) = link(&rig, c"", &[main, library]);
    assert_eq!((code, rig.results(kernel_of(whole), 1)), (CL_SUCCESS, vec![15]));
    let again = load(&rig, &binary(whole)).unwrap();
    assert_eq!((build(again, ""), rig.results(kernel_of(again), 1)), (CL_SUCCESS, vec![15]));
}

#[test]
fn wrong_arguments_and_ranges_get_the_specified_codes() {
    let rig = Rig::new();
    let kernel = rig.kernel(
        "kernel void k(global uint *out, uint3 v, local uint *shared) {
            shared[get_local_id(0)] = v.z;
            out[get_global_id(0)] = shared[get_local_id(0)];
        }",
    );
    let buffer = rig.buffer(&[0; 4]);
    assert_eq!(set(kernel, 3, &buffer), CL_INVALID_ARG_INDEX);
    assert_eq!(set(kernel, 0, &0_u32), CL_INVALID_ARG_SIZE);
    assert_eq!(set(kernel, 0, &rig.queue), CL_INVALID_MEM_OBJECT);
    assert_eq!(set(kernel, 1, &[0_u32; 3]), CL_INVALID_ARG_SIZE);
    assert_eq!(set(kernel, 2, &0_u32), CL_INVALID_ARG_VALUE);
    assert_eq!(
        (set(kernel, 0, &buffer), set(kernel, 1, &[1_u32, 2, 3, 4])),
        (CL_SUCCESS, CL_SUCCESS)
    );
    assert_eq!(rig.launch(kernel, 4, None), CL_INVALID_KERNEL_ARGS);
    ok!(clSetKernelArg(kernel, 2, usize::MAX, null()));
    assert_eq!(rig.launch(kernel, 4, None), CL_OUT_OF_RESOURCES);
    ok!(clSetKernelArg(kernel, 2, 16, null()));
    for local in [0, 3, 1 << 20] {
        assert_eq!(rig.launch(kernel, 1 << 20, Some(local)), CL_INVALID_WORK_GROUP_SIZE);
    }
    assert_eq!(rig.launch(kernel, 0, None), CL_SUCCESS);

    // A clone has the arguments of its moment, and a launch those of its own.
    let clone = create!(clCloneKernel(kernel)).unwrap();
    set(kernel, 1, &[9_u32; 4]);
    assert_eq!(
        (rig.launch(kernel, 4, Some(2)), rig.launch(clone, 2, Some(2))),
        (CL_SUCCESS, CL_SUCCESS)
    );
    set(kernel, 1, &[0_u32; 4]);
    assert_eq!(rig.read(buffer), [3, 3, 9, 9]);
    assert_eq!(text(query!(u8, clGetKernelArgInfo(clone, 1, CL_KERNEL_ARG_TYPE_NAME))), "uint3");
    assert_eq!(query!(u64, clGetKernelArgInfo(clone, 0, CL_KERNEL_ARG_TYPE_QUALIFIER)), [0]);
}

#[test]
fn a_program_made_from_its_binary_finds_its_code_in_the_cache() {
    let cache = tempfile::tempdir().unwrap();
    let variables =
        [("XDG_CACHE_HOME", cache.path().to_str().unwrap()), ("MANYLANE_TRACE", "time")];
    let [_, trace] = alone_with(&variables, || {
        let rig = Rig::new();
        let program = rig.program(
            "#define OUT p[get_global_id(0)]
            constant int unused = 0, table[] = {4, 9}; // A comment.
            static float root(float x) { return pow(x, 0.5f); }
            kernel void k(global uint *p) {    OUT = root(table[OUT]) + 0.5f; }",
        );
        assert_eq!(build(program, ""), CL_SUCCESS);
        let again = load(&rig, &binary(program)).unwrap();
        assert_eq!(build(again, ""), CL_SUCCESS);
        for program in [program, again] {
            assert_eq!(rig.results(kernel_of(program), 1), [2]);
        }
    });
    assert_eq!(trace.matches("generate").count(), 1, "{trace}");
}
