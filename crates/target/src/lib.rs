//! The machines that Manylane compiles for, and what the passes need to know of each.
//!
//! A target is spelled as in Halide: `ARCH-BITS-OS`, or `host`, and then features.
//!
//! ```
//! use manylane_target::Target;
//!
//! let target: Target = "x86-64-linux-avx2".parse()?;
//! assert_eq!((target.vector_bytes(), target.has_fma()), (32, true));
//! # Ok::<(), manylane_target::Error>(())
//! ```

mod cpu;
mod features;
mod gpu;
mod host;
mod spelling;
mod vulkan;

pub use cpu::{CACHE_LINE, Caches, CpuTuning};
pub use features::Features;
pub use gpu::{GpuArchitecture, GpuModel, GpuTuning};
pub use spelling::Error;
use strum::{Display, EnumString, VariantNames};
pub use vulkan::{VulkanFeatures, VulkanProfile};

/// The threads of an NVIDIA GPU that run in step.
pub const WARP: u32 = 32;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Arch {
    /// x86-64, with SSE4.2 at least.
    X86,
    /// AArch64, with NEON.
    Arm,
    /// ARMv7, with NEON. Target strings spell it `arm-32`.
    Arm32,
    Hexagon,
    /// NVIDIA GPUs.
    #[strum(to_string = "nvptx", serialize = "nvptx64")]
    Nvptx,
    /// AMD GPUs since Southern Islands.
    Amdgcn,
    /// Older AMD GPUs.
    R600,
    /// SPIR-V, in the flavour of OpenCL or of Vulkan.
    #[strum(to_string = "spirv", serialize = "spirv64")]
    Spirv,
}

impl Arch {
    /// The first word of a target string.
    pub fn family(self) -> Arch {
        if self == Arch::Arm32 { Arch::Arm } else { self }
    }

    pub const fn address_bits(self) -> u32 {
        match self {
            Arch::Arm32 | Arch::Hexagon | Arch::R600 => 32,
            _ => 64,
        }
    }
}

/// What loads and runs the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Os {
    Linux,
    Android,
    Osx,
    Ios,
    Windows,
    /// Qualcomm's kernel for Hexagon.
    Qurt,
    /// Nothing: the code is freestanding.
    Noos,
    Cuda,
    Amdhsa,
    Opencl,
    Vulkan,
}

/// A machine to compile for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub arch: Arch,
    pub os: Os,
    /// Closed under [`Features::with_implied`].
    pub features: Features,
    /// LLVM's name for the GPU (`sm_90`, `gfx906`), or for the CPU to tune for (`znver3`).
    pub model: Option<String>,
    /// Present under [`Os::Vulkan`].
    pub vulkan: Option<VulkanProfile>,
}

impl Target {
    pub fn new(arch: Arch, os: Os, features: Features) -> Target {
        Target { arch, os, features: features.with_implied(), model: None, vulkan: None }
    }

    /// An NVIDIA GPU of this compute capability.
    pub fn cuda(major: u32, minor: u32) -> Target {
        let model = Some(format!("sm_{major}{minor}"));
        Target { model, ..Target::new(Arch::Nvptx, Os::Cuda, Features::empty()) }
    }

    pub fn vulkan(profile: VulkanProfile) -> Target {
        Target { vulkan: Some(profile), ..Target::new(Arch::Spirv, Os::Vulkan, Features::empty()) }
    }

    /// The DSP that this target's [`Features::HVX`] offloads to, running `os`.
    pub fn dsp(&self, os: Os) -> Target {
        Target::new(Arch::Hexagon, os, self.features & Features::HEXAGON | Features::HVX)
    }

    /// This target, less the features that name another processor to offload to, or a profile.
    pub fn without_offload(&self) -> Target {
        match self.arch {
            Arch::Hexagon => self.clone(),
            _ => Target { features: self.features - Features::OFFLOAD, ..self.clone() },
        }
    }

    pub fn has(&self, features: Features) -> bool {
        self.features.contains(features)
    }

    /// Whether the hardware runs one work-item a thread, so that kernels are not vectorized.
    pub fn is_gpu(&self) -> bool {
        !matches!(self.arch, Arch::X86 | Arch::Arm | Arch::Arm32 | Arch::Hexagon)
    }

    /// Whether this process can run the target's code.
    pub fn runs_on_host(&self) -> bool {
        let host = Target::host();
        (self.arch, self.os) == (host.arch, host.os) && host.has(self.without_offload().features)
    }

    pub fn address_bits(&self) -> u32 {
        self.arch.address_bits()
    }

    /// The size of a vector register, or on a GPU of a thread's widest access.
    pub fn vector_bytes(&self) -> u32 {
        match self.arch {
            Arch::X86 if self.has(Features::AVX512) => 64,
            Arch::X86 if self.has(Features::AVX2) => 32,
            Arch::Hexagon if self.has(Features::HVX) => 128,
            Arch::Hexagon => 8,
            _ => 16,
        }
    }

    pub fn vector_registers(&self) -> u32 {
        match self.arch {
            Arch::X86 if !self.has(Features::AVX512) => 16,
            Arch::Arm32 => 16,
            _ => 32,
        }
    }

    /// Whether a fused multiply-add is one instruction. Elsewhere it is exact and slow.
    pub fn has_fma(&self) -> bool {
        match self.arch {
            Arch::X86 => self.has(Features::FMA),
            Arch::Arm32 => self.has(Features::ARMV7S),
            Arch::Hexagon | Arch::R600 => false,
            _ => self.vulkan.is_none_or(|it| {
                it.has(VulkanFeatures::EXACT_FMA_32)
                    && it.has(VulkanFeatures::EXACT_FMA_64) == it.has(VulkanFeatures::FP64)
            }),
        }
    }

    /// Whether arithmetic on `f32` keeps denormals.
    pub fn keeps_denormals(&self) -> bool {
        self.vulkan.is_none_or(|it| it.has(VulkanFeatures::DENORMALS_32))
    }

    /// Whether boolean vectors have registers of their own.
    pub fn has_mask_registers(&self) -> bool {
        match self.arch {
            Arch::X86 => self.has(Features::AVX512),
            Arch::Hexagon => self.has(Features::HVX),
            _ => false,
        }
    }

    /// Whether vector registers do floating-point arithmetic.
    pub fn has_float_vectors(&self) -> bool {
        matches!(self.arch, Arch::X86 | Arch::Arm)
    }

    /// Whether one instruction, or a few, load lanes of this width under a mask.
    pub fn has_masked_loads(&self, lane_bits: u32) -> bool {
        match self.arch {
            Arch::X86 => self.has(Features::AVX512) || self.has(Features::AVX2) && lane_bits >= 32,
            Arch::Hexagon => self.has(Features::HVX) && lane_bits <= 32,
            _ => false,
        }
    }

    /// Whether one instruction picks lanes of this width by a vector of indices.
    pub fn has_permute(&self, lane_bits: u32) -> bool {
        let needed = if lane_bits == 16 { Features::AVX512 } else { Features::AVX2 };
        self.arch == Arch::Arm || self.arch == Arch::X86 && self.has(needed)
    }

    /// Whether one instruction loads or stores records of two to four fields, a register for each.
    pub fn has_structured_access(&self) -> bool {
        self.arch == Arch::Arm
    }

    /// Whether vector instructions add up neighbouring bytes, their products or their differences.
    pub fn has_packed_sums(&self) -> bool {
        matches!(self.arch, Arch::X86 | Arch::Arm)
    }

    /// Whether other cores may see a core's stores in another order than it made them.
    pub fn has_weak_memory_order(&self) -> bool {
        matches!(self.arch, Arch::Arm | Arch::Arm32)
    }

    /// The work-items in a sub-group: on a CPU, the `f32` lanes of a register.
    pub fn sub_group_size(&self) -> u32 {
        match self.arch {
            Arch::X86 | Arch::Arm | Arch::Arm32 | Arch::Hexagon => self.vector_bytes() / 4,
            Arch::Nvptx => WARP,
            // RDNA's models have four digits. In its waves of 64, a shuffle stays within one half.
            Arch::Amdgcn if self.model.as_ref().is_some_and(|model| model.len() > 6) => 32,
            Arch::Amdgcn | Arch::R600 => 64,
            Arch::Spirv => self.vulkan.map_or(16, |it| it.sub_group_size),
        }
    }
}
