//! What code for a processor with vector units is shaped by: its caches, and what things cost.
//!
//! ```
//! use manylane_target::Target;
//!
//! let tuning = Target::host().cpu_tuning();
//! assert!(tuning.caches().core_bytes <= tuning.caches().shared_bytes);
//! ```

use std::sync::LazyLock;

use manylane_linux::cache_bytes;

use crate::{Arch, Features, Target};

/// The unit in which memory is fetched on x86-64, on ARM cores for Linux, and by Hexagon's scalar unit.
pub const CACHE_LINE: u32 = 64;

/// The figures that passes choose by. None of them changes a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuTuning {
    /// How many instructions the core overlaps in whatever order they come. Past twice as many in one
    /// chain, it no longer finds other work by itself. It is 0 for a core that runs in order.
    pub look_ahead: u32,
    /// The instructions that could be issued in a cycle spent waiting for a result.
    pub issue_width: f32,
    /// What a wrongly predicted branch costs. This and the other costs count simple instructions.
    pub misprediction: f32,
    /// A division of floats or a square root, on one register.
    pub float_division: f32,
    /// An integer division on one register, taking it that most divisors are constants.
    pub integer_division: f32,
    /// The same by a divisor that varies, which few vector units have an instruction for.
    pub variable_division: f32,
    /// A register of elements that lie anywhere.
    pub gather: f32,
    /// A function such as `exp` or `sin`, on one register.
    pub math_function: f32,
    /// Whether a gather instruction is the usual way to load from scattered addresses.
    pub has_fast_gather: bool,
    /// Whether a load for each lane still beats it where no lane is off, given room for the code.
    pub gathers_by_microcode: bool,
    /// Whether the code generator gathers whole registers of integers by a loop of its own.
    pub gathers_in_loop: bool,
    /// The bytes of a register within which any shuffle is cheap.
    pub shuffle_bytes: u32,
    /// Whether a vector that fills only part of a register is as quick as a whole one.
    pub has_narrow_registers: bool,
    /// Whether a table of 256 entries is looked up in registers, one byte of each entry at a time.
    pub has_byte_tables: bool,
    /// Whether a mask may be turned into its bits. LLVM miscompiles that for Hexagon.
    pub has_mask_bits: bool,
    /// Whether a vector that is not aligned costs so much that loops are reshaped to avoid it.
    pub has_slow_unaligned_vectors: bool,
    /// Whether stores that bypass the cache write whole lines faster than plain ones.
    pub has_streaming_stores: bool,
    /// Whether the target is the processor at hand, which can be asked.
    is_host: bool,
}

/// The sizes of a processor's data caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caches {
    /// The second level, which on most processors each core has to itself.
    pub core_bytes: u64,
    /// The last level.
    pub shared_bytes: u64,
}

impl Caches {
    /// For a processor that cannot be asked.
    const USUAL: Caches = Caches { core_bytes: 1 << 20, shared_bytes: 32 << 20 };

    /// What Linux says of the first processor.
    pub fn of_host() -> Caches {
        static HOST: LazyLock<Caches> = LazyLock::new(|| {
            let Some(core_bytes) = cache_bytes(2) else { return Caches::USUAL };
            Caches { core_bytes, shared_bytes: cache_bytes(3).unwrap_or(0).max(core_bytes) }
        });
        *HOST
    }
}

impl CpuTuning {
    /// The host's own if it is the target. Code for a named target is the same wherever it is made.
    pub fn caches(&self) -> Caches {
        if self.is_host { Caches::of_host() } else { Caches::USUAL }
    }

    pub fn runs_in_order(&self) -> bool {
        self.look_ahead == 0
    }
}

impl Target {
    /// Whether it is a DSP, of the kind that a host offloads to.
    pub fn is_dsp(&self) -> bool {
        self.arch == Arch::Hexagon
    }

    pub fn cpu_tuning(&self) -> CpuTuning {
        let is_hexagon = self.arch == Arch::Hexagon;
        let gathers_slowly =
            matches!(self.model.as_deref(), Some("znver1" | "znver2" | "znver3" | "znver4"));
        CpuTuning {
            look_ahead: if is_hexagon { 0 } else { 32 },
            issue_width: match self.arch {
                Arch::X86 => 4.0,
                Arch::Hexagon => 1.3,
                _ => 2.5,
            },
            misprediction: 8.0,
            float_division: 8.0,
            integer_division: 6.0,
            variable_division: if is_hexagon { 120.0 } else { 30.0 },
            gather: if is_hexagon { 64.0 } else { 8.0 },
            math_function: 25.0,
            has_fast_gather: self.arch == Arch::X86 && self.has(Features::AVX2) && !gathers_slowly,
            gathers_by_microcode: self.model.as_deref().is_some_and(|it| it.starts_with("znver")),
            gathers_in_loop: is_hexagon && self.has(Features::HVX),
            shuffle_bytes: if is_hexagon { self.vector_bytes() } else { 16 },
            has_narrow_registers: !is_hexagon,
            has_byte_tables: is_hexagon && self.has(Features::HVX),
            has_mask_bits: !is_hexagon,
            has_slow_unaligned_vectors: is_hexagon && self.has(Features::HVX),
            has_streaming_stores: self.arch == Arch::X86,
            is_host: self.without_offload() == Target::host(),
        }
    }
}
