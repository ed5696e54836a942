//! Random pipelines with GPU stages, compiled ahead of time and linked as a C program would.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::process::Command;

use manylane::pipeline::*;
use manylane_pipelinegen::{Argument, Case};

use crate::command::Folder;
use crate::pipelines::check_call;

/// Links `run.o`, calls it, and unloads it.
fn call_object(folder: &Folder, arguments: &[Argument], memory: &mut [Vec<u64>]) -> i32 {
    let [object, library] = ["run.o", "run.so"].map(|name| folder.path(name));
    let link = Command::new("cc").arg("-shared").arg(object).arg("-o").arg(&library).status();
    assert!(link.unwrap().success());
    let describe = |(argument, words): (&Argument, &mut Vec<u64>)| match argument {
        Argument::Array(array) => HalideBuffer {
            host: words.as_mut_ptr().expose_provenance(),
            ty: array.ty.abi_code(),
            dimensions: array.dims.len() as i32,
            dims: array.dims.as_ptr().expose_provenance(),
            ..HalideBuffer::default()
        },
        Argument::Scalar(_) => HalideBuffer::default(),
    };
    let buffers = Vec::from_iter(arguments.iter().zip(memory).map(describe));
    let pointers = arguments.iter().zip(&buffers).map(|(argument, buffer)| match argument {
        Argument::Array(_) => std::ptr::from_ref(buffer).cast::<u8>(),
        Argument::Scalar(bits) => std::ptr::from_ref(bits).cast(),
    });
    let path = CString::new(library.to_str().unwrap()).unwrap();
    // SAFETY: the library is the pipeline that takes these arguments, and is not used once closed.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null());
        let run: extern "C" fn(*const *const u8) -> i32 =
            std::mem::transmute(libc::dlsym(library, c"run_argv".as_ptr()));
        let status = run(Vec::from_iter(pointers).as_ptr());
        libc::dlclose(library);
        status
    }
}

/// `MANYLANE_GPU_TARGET` names the target.
fn check_random_objects() {
    let target = std::env::var("MANYLANE_GPU_TARGET").unwrap_or("host-cuda".into());
    let target: Target = target.parse().unwrap();
    let gpu = Some(Accelerator::required_by(&target).unwrap().describe());
    let machine = &Machine { gpu, ..Machine::new(target.clone(), 2) };
    for seed in manylane_kernelgen::seeds(2100..2104) {
        let (case, context) = (Case::random(seed, machine), format!("seed {seed}"));
        let folder = Folder::with("");
        Pipeline::ahead_of_time(case.program.outputs(), case.program.inputs(), &target)
            .and_then(|it| it.compile_to(Artifact::Object, folder.path("run.o"), "run", &target))
            .expect(&context);
        check_call(&case, machine, &context, |memory| {
            assert_eq!(call_object(&folder, &case.arguments, memory), 0, "{context}");
        });
    }
}

#[test]
fn objects_agree_on_a_stand_in() {
    super::on_stand_in(90, check_random_objects);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn objects_agree_on_a_gpu() {
    check_random_objects();
}
