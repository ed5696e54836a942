//! The parts of SPIR-V that are read, as a device reports them.

use std::ffi::CStr;

use manylane_clc::Dialect;
use spirv::Capability::{self, *};

/// What every device has.
const ALWAYS: &str = "";

/// Each extension, with the extension or feature of OpenCL that it takes.
const EXTENSIONS: &[(&CStr, &str)] = &[
    (c"SPV_EXT_arithmetic_fence", ALWAYS),
    (c"SPV_EXT_optnone", ALWAYS),
    (c"SPV_EXT_relaxed_printf_string_address_space", ALWAYS),
    (c"SPV_EXT_shader_atomic_float_add", "cl_ext_float_atomics"),
    (c"SPV_EXT_shader_atomic_float_min_max", "cl_ext_float_atomics"),
    (c"SPV_INTEL_arithmetic_fence", ALWAYS),
    (c"SPV_INTEL_cache_controls", ALWAYS),
    (c"SPV_INTEL_fp_fast_math_mode", ALWAYS),
    (c"SPV_INTEL_memory_access_aliasing", ALWAYS),
    (c"SPV_INTEL_optnone", ALWAYS),
    (c"SPV_INTEL_subgroups", "__opencl_c_subgroups"),
    (c"SPV_INTEL_unstructured_loop_controls", ALWAYS),
    (c"SPV_KHR_bit_instructions", ALWAYS),
    (c"SPV_KHR_expect_assume", ALWAYS),
    (c"SPV_KHR_integer_dot_product", ALWAYS),
    (c"SPV_KHR_linkonce_odr", ALWAYS),
    (c"SPV_KHR_no_integer_wrap_decoration", ALWAYS),
    (c"SPV_KHR_non_semantic_info", ALWAYS),
    (c"SPV_KHR_shader_clock", "cl_khr_kernel_clock"),
    (c"SPV_KHR_subgroup_rotate", "cl_khr_subgroup_rotate"),
    (c"SPV_KHR_uniform_group_instructions", ALWAYS),
];

/// The capabilities that each extension or feature of OpenCL brings.
const CAPABILITIES: &[(&str, &[Capability])] = &[
    (ALWAYS, &[Addresses, Float16Buffer, Int8, Int16, Int64, Kernel, Linkage, Vector16]),
    (ALWAYS, &[Groups, GroupUniformArithmeticKHR, UniformDecoration, ExpectAssumeKHR]),
    (ALWAYS, &[BitInstructions, DotProduct, DotProductInput4x8Bit, DotProductInput4x8BitPacked]),
    (ALWAYS, &[ArithmeticFenceEXT, OptNoneEXT, CacheControlsINTEL, FPFastMathModeINTEL]),
    (ALWAYS, &[MemoryAccessAliasingINTEL, UnstructuredLoopControlsINTEL]),
    ("cl_khr_fp16", &[Float16]),
    ("cl_khr_fp64", &[Float64]),
    ("cl_khr_int64_base_atomics", &[Int64Atomics]),
    ("cl_khr_kernel_clock", &[ShaderClockKHR]),
    ("__opencl_c_generic_address_space", &[GenericPointer]),
    ("__opencl_c_images", &[ImageBasic, Image1D, ImageBuffer, Sampled1D, SampledBuffer]),
    ("__opencl_c_images", &[ImageReadWrite, LiteralSampler, SubgroupImageBlockIOINTEL]),
    ("__opencl_c_subgroups", &[SubgroupDispatch, SubgroupShuffleINTEL, SubgroupBufferBlockIOINTEL]),
    ("cl_khr_subgroup_non_uniform_vote", &[GroupNonUniform, GroupNonUniformVote]),
    ("cl_khr_subgroup_non_uniform_arithmetic", &[GroupNonUniformArithmetic]),
    ("cl_khr_subgroup_ballot", &[GroupNonUniformBallot]),
    ("cl_khr_subgroup_clustered_reduce", &[GroupNonUniformClustered]),
    ("cl_khr_subgroup_rotate", &[GroupNonUniformRotateKHR]),
    ("cl_khr_subgroup_shuffle", &[GroupNonUniformShuffle]),
    ("cl_khr_subgroup_shuffle_relative", &[GroupNonUniformShuffleRelative]),
    ("__opencl_c_ext_fp32_global_atomic_add", &[AtomicFloat32AddEXT, AtomicFloat32MinMaxEXT]),
    ("__opencl_c_ext_fp64_global_atomic_add", &[AtomicFloat64AddEXT, AtomicFloat64MinMaxEXT]),
];

fn meets(dialect: &Dialect, need: &str) -> bool {
    need == ALWAYS || dialect.has(need)
}

pub(crate) fn is_extension(name: &str) -> bool {
    EXTENSIONS.iter().any(|(known, _)| known.to_bytes() == name.as_bytes())
}

/// The sets of extended instructions that have a meaning. Debug information is only skipped.
pub fn instruction_sets() -> impl Iterator<Item = &'static CStr> {
    [c"OpenCL.std"].into_iter()
}

pub fn extensions(dialect: &Dialect) -> impl Iterator<Item = &'static CStr> {
    EXTENSIONS.iter().filter(|(_, need)| meets(dialect, need)).map(|&(name, _)| name)
}

/// The numbers that `OpCapability` takes.
pub fn capabilities(dialect: &Dialect) -> Vec<u32> {
    let met = CAPABILITIES.iter().filter(|(need, _)| meets(dialect, need));
    met.flat_map(|(_, brought)| brought.iter().map(|&capability| capability as u32)).collect()
}
