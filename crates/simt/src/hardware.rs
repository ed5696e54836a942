//! What the passes, the grids and the cost model know of a GPU.

use manylane_target::{GpuModel, GpuTuning, Target, VulkanFeatures, WARP};

use crate::Warps;
use crate::grids::MAX_BLOCK;
use crate::local_memory::STATIC_LOCAL_BYTES;

#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub warps: Warps,
    /// The most blocks of one grid, along each axis.
    pub most_blocks: [u32; 3],
    /// The local memory that any block may have.
    pub local_bytes: u64,
    pub tuning: GpuTuning,
    /// Whether its estimates of reciprocals are NVIDIA's, which one step makes exact.
    pub has_fine_estimates: bool,
    pub keeps_denormals: bool,
    /// Whether its compiler can be told to spend registers.
    pub can_be_lavish: bool,
}

impl Hardware {
    /// For a target that one of our own devices runs.
    pub fn of(target: &Target) -> Hardware {
        let Some(profile) = target.vulkan else {
            return Hardware {
                warps: Warps { width: WARP, max_group_size: MAX_BLOCK },
                most_blocks: [i32::MAX as u32, 65_535, 65_535],
                local_bytes: STATIC_LOCAL_BYTES,
                tuning: GpuModel::Nvidia.tuning(),
                has_fine_estimates: true,
                keeps_denormals: true,
                can_be_lavish: true,
            };
        };
        let tuning = profile.model.tuning();
        Hardware {
            warps: Warps { width: profile.sub_group_size, max_group_size: profile.max_group_size },
            most_blocks: profile.max_group_count,
            local_bytes: STATIC_LOCAL_BYTES.min(profile.local_bytes.into()),
            tuning: GpuTuning { warp_size: tuning.warp_size.max(profile.sub_group_size), ..tuning },
            has_fine_estimates: profile.model == GpuModel::Nvidia
                && profile.has(VulkanFeatures::EXACT_FMA_32),
            keeps_denormals: profile.has(VulkanFeatures::DENORMALS_32),
            can_be_lavish: false,
        }
    }

    /// The threads of a block, where the choice is ours.
    pub(crate) fn usual_block(&self) -> u64 {
        (self.tuning.threads_per_unit / 2).min(1 << self.warps.max_group_size.ilog2()).into()
    }
}
