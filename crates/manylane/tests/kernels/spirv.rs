//! SPIR-V through the runtime. The `spirv` crate tests what each instruction means.

use std::io::Write;
use std::process::{Command, Stdio};

use manylane::runtime::{ErrorKind, Program};

use crate::harness::{context, launch};

const MODULE: &str = r#"
    OpCapability Addresses
    OpCapability Kernel
    %std = OpExtInstImport "OpenCL.std"
    OpMemoryModel Physical64 OpenCL
    OpEntryPoint Kernel %kernel "powers"
    OpDecorate %id BuiltIn GlobalInvocationId
    OpDecorate %base SpecId 3
    %void = OpTypeVoid
    %long = OpTypeInt 64 0
    %float = OpTypeFloat 32
    %long3 = OpTypeVector %long 3
    %input = OpTypePointer Input %long3
    %buffer = OpTypePointer CrossWorkgroup %float
    %signature = OpTypeFunction %void %buffer
    %base = OpSpecConstant %float 2
    %id = OpVariable %input Input
    %kernel = OpFunction %void None %signature
    %out = OpFunctionParameter %buffer
    %entry = OpLabel
    %ids = OpLoad %long3 %id
    %i = OpCompositeExtract %long %ids 0
    %exponent = OpConvertUToF %float %i
    %power = OpExtInst %float %std pow %base %exponent
    %place = OpPtrAccessChain %buffer %out %i
    OpStore %place %power
    OpReturn
    OpFunctionEnd"#;

fn assemble(text: &str) -> Vec<u8> {
    let mut command = Command::new("spirv-as");
    command.args(["--target-env", "spv1.2", "-o", "-", "-"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    child.wait_with_output().unwrap().stdout
}

#[test]
fn a_module_builds_like_source() {
    let program = context().build(assemble(MODULE)).unwrap();
    let out = context().zeros::<f32>(7).unwrap();
    launch(&program.kernel("powers").unwrap(), [7], &[&out]).unwrap();
    assert_eq!(out.to_vec().unwrap(), [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0]);
}

#[test]
fn wrong_use_gets_the_right_error() {
    let module = assemble(MODULE);
    let context = context();
    let load = |length| Program::from_il(context.queue().context(), &module[..length]);
    assert_eq!(load(module.len() - 1).err().unwrap().kind, ErrorKind::InvalidValue);
    let cut = load(module.len() - 4).unwrap().build("").unwrap_err();
    assert_eq!(cut.message.trim(), "error: the module is cut short");

    let program = load(module.len()).unwrap();
    let specialize = |id, size| program.specialize(id, &[0; 8][..size]).map_err(|error| error.kind);
    assert_eq!(specialize(4, 4), Err(ErrorKind::InvalidSpecializationId));
    assert_eq!(specialize(3, 8), Err(ErrorKind::InvalidValue));
    assert_eq!(specialize(3, 4), Ok(()));
}

#[test]
fn a_safe_launch_refuses_an_image_that_is_no_argument() {
    let module = assemble(
        r#"OpCapability Addresses
        OpCapability Kernel
        OpCapability ImageBasic
        OpMemoryModel Physical64 OpenCL
        OpEntryPoint Kernel %kernel "width"
        %void = OpTypeVoid
        %int = OpTypeInt 32 0
        %image = OpTypeImage %void 1D 0 0 0 0 Unknown ReadOnly
        %buffer = OpTypePointer CrossWorkgroup %int
        %signature = OpTypeFunction %void %buffer
        %kernel = OpFunction %void None %signature
        %out = OpFunctionParameter %buffer
        %entry = OpLabel
        %nothing = OpUndef %image
        %width = OpImageQuerySize %int %nothing
        OpStore %out %width
        OpReturn
        OpFunctionEnd"#,
    );
    let context = manylane::Context::checked_cpu().unwrap();
    let out = context.zeros::<i32>(1).unwrap();
    context.build(module).unwrap().kernel("width").unwrap().launch_checked([1], &[&out]).unwrap();
    let error = context.finish().unwrap_err();
    assert!(error.message.contains("read through a null pointer"), "{error}");
}
