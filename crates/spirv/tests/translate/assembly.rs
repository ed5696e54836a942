//! What no compiler at hand writes: specialization, aggregate values and damage.

use manylane_spirv::Binary;

use crate::{pipe, run, translate};

/// A module whose kernel runs `code` and stores the integers that `results` names.
fn assemble(decorations: &str, declarations: &str, code: &str, results: &str) -> Vec<u8> {
    let results = results.split_whitespace().enumerate();
    let (indices, stores): (String, String) = results
        .map(|(i, result)| {
            let store = format!(
                "%to{i} = OpPtrAccessChain %buffer %out %index{i}\nOpStore %to{i} {result}\n"
            );
            (format!("%index{i} = OpConstant %int {i}\n"), store)
        })
        .unzip();
    let text = format!(
        "OpCapability Addresses\nOpCapability Kernel\n%std = OpExtInstImport \"OpenCL.std\"
         OpMemoryModel Physical64 OpenCL\nOpEntryPoint Kernel %test \"test\"\n{decorations}
         %void = OpTypeVoid\n%bool = OpTypeBool\n%char = OpTypeInt 8 0\n%int = OpTypeInt 32 0
         %long = OpTypeInt 64 0\n%float = OpTypeFloat 32\n%pair = OpTypeStruct %int %int
         %buffer = OpTypePointer CrossWorkgroup %int\n%signature = OpTypeFunction %void %buffer
         %zero = OpConstant %int 0\n%one = OpConstant %int 1\n%three = OpConstant %int 3
         {indices}{declarations}
         %test = OpFunction %void None %signature\n%out = OpFunctionParameter %buffer
         %entry = OpLabel\n{code}\n{stores}OpReturn\nOpFunctionEnd"
    );
    pipe("spirv-as --target-env spv1.4 -o - -", &text)
}

#[track_caller]
fn check(module: &[u8], specializations: &[(u32, Vec<u8>)], expected: &[i32]) {
    let words = run(translate(module, specializations).unwrap(), 1, &vec![0; expected.len()], &[]);
    assert_eq!(words.into_iter().map(u32::cast_signed).collect::<Vec<_>>(), expected);
}

fn specialized_module() -> Vec<u8> {
    assemble(
        "OpDecorate %count SpecId 7\nOpDecorate %flag SpecId 8",
        "%count = OpSpecConstant %int 2\n%flag = OpSpecConstantFalse %bool
         %length = OpSpecConstantOp %int IMul %count %three
         %chosen = OpSpecConstantOp %int Select %flag %length %one
         %array = OpTypeArray %long %length\n%arrays = OpTypePointer CrossWorkgroup %array
         %null = OpConstantNull %arrays\n%end = OpSpecConstantOp %arrays PtrAccessChain %null %one
         %size = OpSpecConstantOp %int ConvertPtrToU %end
         %both = OpSpecConstantComposite %pair %count %chosen
         %changed = OpSpecConstantOp %pair CompositeInsert %size %both 0
         %first = OpSpecConstantOp %int CompositeExtract %changed 0
         %pairs = OpTypePointer CrossWorkgroup %pair\n%variable = OpVariable %pairs CrossWorkgroup %changed
         %inner = OpSpecConstantOp %buffer InBoundsPtrAccessChain %variable %zero %one
         %pointers = OpTypePointer CrossWorkgroup %buffer\n%held = OpVariable %pointers CrossWorkgroup %inner",
        "%pointer = OpLoad %buffer %held\n%second = OpLoad %int %pointer",
        "%first %second",
    )
}

#[test]
fn specialization_reaches_types_and_initializers() {
    let module = specialized_module();
    check(&module, &[], &[48, 1]);
    check(&module, &[(7, vec![9, 0, 0, 0]), (8, vec![2]), (7, vec![5, 0, 0, 0])], &[120, 15]);
    let binary = Binary::parse(&module).unwrap();
    assert_eq!([7, 8, 9].map(|id| binary.specialization_size(id)), [Some(4), Some(1), None]);
    assert!(translate(&module, &[(7, vec![1])]).is_err());
}

fn swapping_module() -> Vec<u8> {
    assemble(
        "",
        "%a0 = OpConstantComposite %pair %one %three\n%b0 = OpConstantNull %pair
         %bumps = OpTypeFunction %pair %pair
         %bump = OpFunction %pair None %bumps\n%p = OpFunctionParameter %pair\n%start = OpLabel
         %x = OpCompositeExtract %int %p 1\n%y = OpIAdd %int %x %one
         %q = OpCompositeInsert %pair %y %p 1\nOpReturnValue %q\nOpFunctionEnd",
        "OpBranch %loop\n%loop = OpLabel
         %a = OpPhi %pair %a0 %entry %b %loop\n%b = OpPhi %pair %b0 %entry %c %loop
         %i = OpPhi %int %zero %entry %next %loop
         %c = OpFunctionCall %pair %bump %a\n%next = OpIAdd %int %i %one
         %more = OpULessThan %bool %i %three\nOpBranchConditional %more %loop %done
         %done = OpLabel\n%last = OpSelect %pair %more %a0 %b
         %r0 = OpCompositeExtract %int %a 1\n%r1 = OpCompositeExtract %int %last 1",
        "%r0 %r1",
    )
}

#[test]
fn aggregates_keep_their_values_through_phis_and_calls() {
    check(&swapping_module(), &[], &[1, 5]);
}

#[test]
fn operations_that_opencl_c_lacks() {
    let module = assemble(
        "OpDecorate %up FPRoundingMode RTP\nOpDecorate %byte SaturatedConversion\nOpDecorate %tight CPacked",
        "%minus7 = OpConstant %int 0xfffffff9\n%x = OpConstant %float -7.5\n%y = OpConstant %float 2
         %loose = OpTypeStruct %char %int\n%tight = OpTypeStruct %char %int",
        "%mod = OpSMod %int %minus7 %three\n%fmod = OpFMod %float %x %y\n%up = OpConvertFToS %int %fmod
         %carried = OpIAddCarry %pair %minus7 %minus7\n%carry = OpCompositeExtract %int %carried 1
         %product = OpSMulExtended %pair %minus7 %three\n%high = OpCompositeExtract %int %product 1
         %byte = OpUConvert %char %minus7\n%wide = OpUConvert %int %byte
         %before = OpCompositeConstruct %loose %byte %minus7\n%after = OpCopyLogical %tight %before
         %moved = OpCompositeExtract %int %after 1",
        "%mod %up %carry %high %wide %moved",
    );
    check(&module, &[], &[2, 1, 1, -1, 255, -7]);
}

#[test]
fn built_in_variables_may_be_in_constant_memory() {
    let module = assemble(
        "OpDecorate %dimensions BuiltIn WorkDim",
        "%pointer = OpTypePointer UniformConstant %int
         %dimensions = OpVariable %pointer UniformConstant",
        "%count = OpLoad %int %dimensions",
        "%count",
    );
    check(&module, &[], &[1]);
}

#[test]
fn either_byte_order_is_read() {
    let swapped: Vec<_> =
        swapping_module().chunks(4).flat_map(|word| word.iter().rev().copied()).collect();
    check(&swapped, &[], &[1, 5]);
}

#[test]
fn faults_are_named() {
    let cases = [
        ("OpCapability Pipes", "", "", "the capability Pipes is not supported"),
        ("OpExtension \"SPV_X\"", "", "", "the extension SPV_X is not supported"),
        ("", "%odd = OpTypeInt 24 0", "", "OpenCL has no type of this width"),
        ("", "%n = OpConstant %long 0x100000000\n%t = OpTypeArray %int %n", "", "4 GiB or more"),
        ("", "", "%x = OpIAdd %int %one %missing", "is not defined"),
        ("", "", "%x = OpFAdd %int %one %one", "fadd does not take"),
        ("", "", "%x = OpIAdd %long %one %one", "the operands make it i32"),
        ("", "", "%x = OpExtInst %int %std clz %one\nOpReturn", "stands in no block"),
        ("", "", "OpKill", "OpKill at byte"),
    ];
    for (decorations, declarations, code, expected) in cases {
        let message =
            translate(&assemble(decorations, declarations, code, ""), &[]).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn damage_is_refused_or_harmless() {
    let mut random = fastrand::Rng::with_seed(1);
    for module in [specialized_module(), swapping_module(), hinted_module()] {
        // Cut off before its entry point, it is a valid module of nothing.
        for length in 100..module.len() {
            assert!(translate(&module[..length], &[]).is_err(), "cut at {length}");
        }
        let mut refused = 0;
        for _ in 0..2000 {
            let mut damaged = module.clone();
            for _ in 0..random.usize(1..4) {
                damaged[random.usize(..module.len() / 2) * 2] = random.u8(..) >> random.u8(..4);
            }
            refused += usize::from(translate(&damaged, &[]).is_err());
        }
        assert!(refused > 1000);
    }
}

#[test]
fn floats_are_updated_atomically() {
    let module = assemble(
        "",
        "%floats = OpTypePointer CrossWorkgroup %float\n%cell = OpVariable %floats CrossWorkgroup
         %two = OpConstant %float 2\n%seven = OpConstant %float 7",
        "%a = OpAtomicFAddEXT %float %cell %one %zero %seven
         %b = OpAtomicFMinEXT %float %cell %one %zero %two
         %c = OpAtomicFMaxEXT %float %cell %one %zero %a\n%d = OpLoad %float %cell
         %added = OpConvertFToS %int %b\n%least = OpConvertFToS %int %c\n%most = OpConvertFToS %int %d",
        "%added %least %most",
    );
    check(&module, &[], &[7, 2, 2]);
}

/// What DPC++ writes beside its code. None of it may change a result.
fn hinted_module() -> Vec<u8> {
    assemble(
        "OpExtension \"SPV_INTEL_memory_access_aliasing\"\nOpExtension \"SPV_INTEL_fp_fast_math_mode\"
         %domain = OpAliasDomainDeclINTEL\n%scope = OpAliasScopeDeclINTEL %domain
         %list = OpAliasScopeListDeclINTEL %scope
         OpDecorate %floor LinkageAttributes \"llvm.usub.sat.i32\" Import
         OpDecorate %most LinkageAttributes \"llvm.smax.i32\" Import",
        "%cell = OpVariable %buffer CrossWorkgroup %three\n%minus = OpConstant %int 0xffffffff
         %binary = OpTypeFunction %int %int %int
         %floor = OpFunction %int None %binary\n%a = OpFunctionParameter %int
         %b = OpFunctionParameter %int\nOpFunctionEnd
         %most = OpFunction %int None %binary\n%c = OpFunctionParameter %int
         %d = OpFunctionParameter %int\nOpFunctionEnd",
        "OpCopyMemory %out %cell Aligned|AliasScopeINTELMask|NoAliasINTELMask 4 %list %list Aligned 4
         %x = OpLoad %int %out Aligned|NoAliasINTELMask 4 %list
         %y = OpFunctionCall %int %floor %x %minus\n%z = OpFunctionCall %int %most %x %minus",
        "%x %y %z",
    )
}

#[test]
fn hints_are_skipped_and_intrinsics_are_provided() {
    check(&hinted_module(), &[], &[3, 0, 3]);
}

#[test]
fn intels_sub_groups_shuffle_and_move_blocks() {
    let module = assemble(
        "OpExtension \"SPV_INTEL_subgroups\"",
        "%rows = OpTypeVector %int 2",
        "%block = OpSubgroupBlockReadINTEL %rows %out
         %low = OpCompositeExtract %int %block 0\n%high = OpCompositeExtract %int %block 1
         %down = OpSubgroupShuffleDownINTEL %int %low %high %three
         %up = OpSubgroupShuffleUpINTEL %int %low %high %one
         %swapped = OpSubgroupShuffleXorINTEL %int %up %one
         %both = OpCompositeConstruct %rows %down %swapped\nOpSubgroupBlockWriteINTEL %out %both",
        "",
    );
    let words = run(translate(&module, &[]).unwrap(), 8, &Vec::from_iter(0..16), &[]);
    assert_eq!(words, [3, 4, 5, 6, 7, 8, 9, 10, 8, 7, 10, 9, 12, 11, 14, 13]);
}
