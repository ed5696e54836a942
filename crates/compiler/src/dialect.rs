//! The OpenCL C that each target has.

use manylane_clc::{Dialect, Flavour};
use manylane_target::{Arch, Target, VulkanFeatures};

const EXTENSIONS: &[&str] = &[
    "cl_khr_byte_addressable_store",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_khr_fp64",
    "cl_khr_fp16",
    "cl_khr_3d_image_writes",
    "cl_khr_depth_images",
    "cl_khr_extended_bit_ops",
    "cl_khr_kernel_clock",
    "cl_khr_integer_dot_product",
    "cl_khr_subgroup_extended_types",
    "cl_khr_subgroup_non_uniform_vote",
    "cl_khr_subgroup_ballot",
    "cl_khr_subgroup_non_uniform_arithmetic",
    "cl_khr_subgroup_shuffle",
    "cl_khr_subgroup_shuffle_relative",
    "cl_khr_subgroup_clustered_reduce",
    "cl_khr_subgroup_rotate",
    "cl_ext_float_atomics",
    "cl_intel_required_subgroup_size",
];

/// Programs that find these count on sub-groups of 8 or 16, which only a CPU can give them.
const CPU_EXTENSIONS: &[&str] = &[
    "cl_intel_subgroups",
    "cl_intel_subgroups_char",
    "cl_intel_subgroups_short",
    "cl_intel_subgroups_long",
    "cl_intel_spirv_subgroups",
];

/// It promises that a sub-group can wait for another, which few GPUs' makers do.
const PROGRESS_EXTENSIONS: &[&str] = &["cl_khr_subgroups"];

const FEATURES: &[&str] = &[
    "__opencl_c_int64",
    "__opencl_c_fp64",
    "__opencl_c_images",
    "__opencl_c_read_write_images",
    "__opencl_c_3d_image_writes",
    "__opencl_c_atomic_order_acq_rel",
    "__opencl_c_atomic_order_seq_cst",
    "__opencl_c_atomic_scope_device",
    "__opencl_c_atomic_scope_all_devices",
    "__opencl_c_generic_address_space",
    "__opencl_c_program_scope_global_variables",
    "__opencl_c_subgroups",
    "__opencl_c_kernel_clock_scope_device",
    "__opencl_c_kernel_clock_scope_work_group",
    "__opencl_c_kernel_clock_scope_sub_group",
    "__opencl_c_work_group_collective_functions",
    "__opencl_c_integer_dot_product_input_4x8bit",
    "__opencl_c_integer_dot_product_input_4x8bit_packed",
    "__opencl_c_ext_fp32_global_atomic_add",
    "__opencl_c_ext_fp32_global_atomic_min_max",
    "__opencl_c_ext_fp32_local_atomic_add",
    "__opencl_c_ext_fp32_local_atomic_min_max",
    "__opencl_c_ext_fp64_global_atomic_add",
    "__opencl_c_ext_fp64_global_atomic_min_max",
    "__opencl_c_ext_fp64_local_atomic_add",
    "__opencl_c_ext_fp64_local_atomic_min_max",
];

/// The data model, extensions and features of a target.
pub fn dialect(target: &Target) -> Dialect {
    // Each word rules out the names that hold it.
    let (flavour, lacks): (Flavour, &[&str]) = match target.arch {
        Arch::X86 | Arch::Arm => (Flavour::Cpu, &[]),
        Arch::Arm32 => (Flavour::Cpu, &["clock"]),
        Arch::Hexagon => (Flavour::Hexagon, &["fp64", "fp16", "image", "all_devices", "clock"]),
        Arch::Nvptx => (Flavour::Nvptx, &[]),
        Arch::Amdgcn => (Flavour::Amdgpu, &[]),
        Arch::R600 => (
            Flavour::Amdgpu,
            &["fp64", "fp16", "khr_int64", "subgroup", "generic", "_ext_", "clock", "depth"],
        ),
        Arch::Spirv if target.vulkan.is_some() => (Flavour::Vulkan, &["clock", "all_devices"]),
        Arch::Spirv => (Flavour::Spirv, &["clock", "depth", "intel"]),
    };
    let optional: [(_, &[&str]); 3] = [
        (VulkanFeatures::FP64, &["fp64"]),
        (VulkanFeatures::FP16, &["fp16"]),
        (VulkanFeatures::INT64_ATOMICS, &["khr_int64", "ext_fp64"]),
    ];
    let missing = optional.iter().filter(|(it, _)| target.vulkan.is_some_and(|has| !has.has(*it)));
    let lacks: Vec<_> = missing.flat_map(|&(_, words)| words).chain(lacks).copied().collect();
    let offered = |names: &[&str]| {
        let kept = names.iter().filter(|name| !lacks.iter().any(|word| name.contains(word)));
        kept.map(|&name| name.to_owned()).collect()
    };
    Dialect {
        address_bits: target.address_bits(),
        extensions: offered(&match flavour {
            Flavour::Cpu => [EXTENSIONS, PROGRESS_EXTENSIONS, CPU_EXTENSIONS].concat(),
            Flavour::Nvptx => [EXTENSIONS, PROGRESS_EXTENSIONS].concat(),
            _ => EXTENSIONS.to_vec(),
        }),
        features: offered(FEATURES),
        has_fma: target.has_fma(),
        sub_group_size: (flavour != Flavour::Spirv).then(|| target.sub_group_size()),
        flavour,
    }
}
