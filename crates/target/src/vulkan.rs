//! What one Vulkan device can do. Its driver is asked at run time, so no string names such a target.

use crate::GpuModel;

bitflags::bitflags! {
    /// What a Vulkan device may have beyond the least that Manylane needs.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct VulkanFeatures: u32 {
        const FP64 = 1 << 0;
        const FP16 = 1 << 1;
        /// In global and in local memory.
        const INT64_ATOMICS = 1 << 2;
        /// Atomic addition of a `float` in global memory.
        const FLOAT_ATOMICS = 1 << 3;
        /// Local memory may be seen as arrays of several types at once.
        const LOCAL_VIEWS = 1 << 4;
        /// Dot products of packed bytes.
        const DOT_PRODUCT = 1 << 5;
        /// The device's memory is the host's.
        const UNIFIED_MEMORY = 1 << 6;

        // The float controls that a shader may ask for.
        const KEEP_DENORMALS_16 = 1 << 8;
        const KEEP_DENORMALS_32 = 1 << 9;
        const KEEP_DENORMALS_64 = 1 << 10;
        const KEEP_SPECIALS_16 = 1 << 11;
        const KEEP_SPECIALS_32 = 1 << 12;
        const KEEP_SPECIALS_64 = 1 << 13;
        const ROUND_TO_EVEN_16 = 1 << 14;
        const ROUND_TO_EVEN_32 = 1 << 15;
        const ROUND_TO_EVEN_64 = 1 << 16;

        // What Vulkan does not promise, and the device has been seen to do.
        /// Arithmetic keeps denormals.
        const DENORMALS_32 = 1 << 19;
        const DENORMALS_64 = 1 << 20;
        const EXACT_FMA_32 = 1 << 21;
        const EXACT_FMA_64 = 1 << 22;
        const EXACT_DIVISION_32 = 1 << 23;
        const EXACT_DIVISION_64 = 1 << 24;
        const EXACT_SQRT_32 = 1 << 25;
        const EXACT_SQRT_64 = 1 << 26;
        /// Conversions between `half` and `float`.
        const EXACT_HALVES = 1 << 27;
    }
}

/// All that code for a Vulkan device depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VulkanProfile {
    pub features: VulkanFeatures,
    pub model: GpuModel,
    /// A power of two up to 64. It is 1 if the device has no shuffles or no ballots.
    pub sub_group_size: u32,
    pub max_group_size: u32,
    /// The most work-groups of one dispatch, along each axis.
    pub max_group_count: [u32; 3],
    pub local_bytes: u32,
    pub push_constant_bytes: u32,
}

impl VulkanProfile {
    pub fn has(&self, features: VulkanFeatures) -> bool {
        self.features.contains(features)
    }
}
