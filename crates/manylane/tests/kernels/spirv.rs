//! SPIR-V through the runtime. The `spirv` crate tests what each instruction means.

use std::io::Write;
use std::process::{Command, Stdio};

use manylane::runtime::{Arg, Buffer, ErrorKind, NdRange, Program, Region};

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

/// A module of `declarations` and then of a kernel `k`, which runs `code` on the pointer `%out`.
fn module(header: &str, declarations: &str, code: &str) -> Vec<u8> {
    assemble(&format!(
        "OpCapability Addresses\nOpCapability Kernel\nOpMemoryModel Physical64 OpenCL
         OpEntryPoint Kernel %k \"k\"\n{header}
         %void = OpTypeVoid\n%char = OpTypeInt 8 0\n%int = OpTypeInt 32 0\n%long = OpTypeInt 64 0
         %one = OpConstant %int 1\n%ints = OpTypePointer CrossWorkgroup %int
         %signature = OpTypeFunction %void %ints\n{declarations}
         %k = OpFunction %void None %signature\n%out = OpFunctionParameter %ints\n%entry = OpLabel
         {code}\nOpReturn\nOpFunctionEnd"
    ))
}

#[test]
fn a_failed_assertion_fails_the_launch_with_its_text() {
    let module = module(
        "OpDecorate %fail LinkageAttributes \"__devicelib_assert_fail\" Import",
        "%x = OpConstant %char 120\n%end = OpConstant %char 0\n%two = OpConstant %int 2
         %id = OpConstant %long 9\n%array = OpTypeArray %char %two
         %letters = OpConstantComposite %array %x %end
         %global = OpTypePointer CrossWorkgroup %array\n%chars = OpTypePointer Generic %char
         %string = OpVariable %global CrossWorkgroup %letters
         %fails = OpTypeFunction %void %chars %chars %int %chars %long %long %long %long %long %long
         %fail = OpFunction %void None %fails
         %a = OpFunctionParameter %chars\n%b = OpFunctionParameter %chars
         %c = OpFunctionParameter %int\n%d = OpFunctionParameter %chars
         %e = OpFunctionParameter %long\n%f = OpFunctionParameter %long
         %g = OpFunctionParameter %long\n%h = OpFunctionParameter %long
         %i = OpFunctionParameter %long\n%j = OpFunctionParameter %long\nOpFunctionEnd",
        "%s = OpPtrCastToGeneric %chars %string
         %nothing = OpFunctionCall %void %fail %s %s %two %s %id %id %id %id %id %id",
    );
    let kernel = context().build(module).unwrap().kernel("k").unwrap();
    let out = context().zeros::<u32>(1).unwrap();
    let failure = launch(&kernel, [3], &[&out]).and_then(|()| out.to_vec()).unwrap_err();
    let expected = "x:2: x: global id: [9,9,9], local id: [9,9,9] Assertion `x` failed.";
    assert!(failure.message.ends_with(expected), "{failure}");
}

#[test]
fn modules_share_what_each_defines_to_be_linked_once() {
    let context = context();
    let queue = context.queue();
    let devices = queue.context().devices();
    let once = module(
        "OpDecorate %count LinkageAttributes \"count\" LinkOnceODR
         OpDecorate %k LinkageAttributes \"k\" LinkOnceODR",
        "%count = OpVariable %ints CrossWorkgroup %one",
        "%old = OpLoad %int %count\nOpStore %out %old",
    );
    let source = "extern global int count; kernel void bump() { count += 4; }";
    let objects = [
        Program::from_il(queue.context(), &once).unwrap(),
        Program::from_source(queue.context(), source),
        Program::from_il(queue.context(), &once).unwrap(),
    ];
    objects.iter().for_each(|it| it.compile(devices, crate::harness::OPTIONS, &[]).unwrap());
    let (program, outcome) = Program::link(queue.context(), devices, "", &objects).unwrap();
    outcome.unwrap();
    let out = Buffer::new(queue.context(), 4).unwrap();
    for (name, args) in [("bump", vec![]), ("k", vec![Arg::from(&out)])] {
        let range = NdRange::new(&[1]).unwrap();
        // SAFETY: one work-item writes one word.
        #[expect(unsafe_code)]
        unsafe { queue.launch(&program.kernel(name).unwrap(), args, &range) }.unwrap();
    }
    let mut bytes = [0; 4];
    queue.read(Region::whole(&out), &mut bytes).unwrap();
    assert_eq!(bytes, [5, 0, 0, 0]);
}

#[test]
fn a_kernel_may_require_the_size_and_the_number_of_its_sub_groups() {
    let requiring = |size| {
        context().build(module(
            &format!(
                "OpExecutionMode %k SubgroupSize {size}\nOpExecutionMode %k SubgroupsPerWorkgroup 3"
            ),
            "%sub_group = OpConstant %int 3",
            "%sum = OpGroupIAdd %int %sub_group Reduce %one\nOpStore %out %sum",
        ))
    };
    let kernel = requiring(4).unwrap().kernel("k").unwrap();
    let out = context().zeros::<u32>(1).unwrap();
    launch(&kernel, [24], &[&out]).unwrap();
    assert_eq!(out.to_vec().unwrap(), [4]);
    let refusal = launch(&kernel, manylane::Grid::new([24]).local([8]), &[&out]).unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::InvalidWorkGroupSize);
    assert!(requiring(5).err().unwrap().message.contains("sub-groups of 5"));
}
