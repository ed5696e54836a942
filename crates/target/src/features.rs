//! Optional parts of a target.

bitflags::bitflags! {
    /// In a target string, each is spelled in lower case.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Features: u32 {
        /// Every x86 target has this; Halide's strings name it.
        const SSE41 = 1 << 0;
        const AVX = 1 << 1;
        const F16C = 1 << 2;
        const FMA = 1 << 3;
        /// All of x86-64-v3.
        const AVX2 = 1 << 4;
        /// All of x86-64-v4: F, CD, BW, DQ and VL.
        const AVX512 = 1 << 5;
        /// Adds byte permutes (VBMI and VBMI2), VNNI, bit counts and GFNI.
        const AVX512_ICELAKE = 1 << 6;

        /// Half-precision arithmetic on ARM.
        const ARM_FP16 = 1 << 8;
        const ARM_DOT_PROD = 1 << 9;
        /// On 32-bit ARM, Apple's A6 and later: a fused multiply-add and integer division.
        const ARMV7S = 1 << 10;
        /// Atomic updates in one instruction, on 64-bit ARM.
        const ARMV81A = 1 << 11;

        /// On Hexagon, 128-byte vectors. Elsewhere, a Hexagon DSP to offload to.
        const HVX = 1 << 12;
        /// The DSP of the Snapdragon 845 and 710.
        const HVX_V65 = 1 << 13;
        /// The default DSP.
        const HVX_V66 = 1 << 14;
        /// Offload to an NVIDIA GPU.
        const CUDA = 1 << 16;
        /// Offload through any OpenCL driver.
        const OPENCL = 1 << 17;
        /// Offload to a GPU that Manylane drives through Vulkan.
        const VULKAN = 1 << 18;

        /// Pipelines time their stages.
        const PROFILE = 1 << 24;
    }
}

impl Features {
    pub(crate) const X86: Features = Features::from_bits_truncate(0xff);
    pub(crate) const ARM: Features = Features::from_bits_truncate(0xb00);
    pub(crate) const HEXAGON: Features = Features::from_bits_truncate(0xf000);
    /// What only a pipeline on a host makes use of.
    pub(crate) const OFFLOAD: Features =
        Features::from_bits_truncate(0xff000).union(Features::PROFILE);

    /// Each feature with those that it needs, the most demanding first.
    const IMPLICATIONS: [(Features, Features); 8] = [
        (Features::AVX512_ICELAKE, Features::AVX512),
        (Features::AVX512, Features::AVX2),
        (Features::AVX2, Features::FMA.union(Features::F16C)),
        (Features::FMA, Features::AVX),
        (Features::F16C, Features::AVX),
        (Features::AVX, Features::SSE41),
        (Features::HVX_V66, Features::HVX),
        (Features::HVX_V65, Features::HVX),
    ];

    /// These features and all that they need.
    pub fn with_implied(self) -> Features {
        self | self.implied()
    }

    /// The features that some other one of these needs.
    pub fn implied(self) -> Features {
        Features::IMPLICATIONS.iter().fold(Features::empty(), |implied, &(feature, needed)| {
            if (self | implied).contains(feature) { implied | needed } else { implied }
        })
    }
}
