//! What the back half is asked for, and what it makes.

use manylane_codegen::Emit;
use manylane_opt::PartSizes;
use manylane_simd::{Effort, Remark, Strategy};
use manylane_simt::Mapping;

/// What to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Our own IR, as it would go to the code generator.
    Ir,
    Code(Emit),
    /// For a CPU kernel that this process will load: as many objects as suit its size, made on up
    /// to so many threads.
    Objects {
        threads: usize,
    },
}

/// How to compile a kernel. No choice here changes a result.
#[derive(Clone, Copy, Debug)]
pub struct KernelOptions {
    pub effort: Effort,
    /// Overrides the vectorizer's choice.
    pub strategy: Option<Strategy>,
    /// Overrides the sizes at which functions are outlined.
    pub parts: Option<PartSizes>,
    /// For our own GPU device, and not for a program that launches the kernel itself.
    pub mapping: Option<Mapping>,
    pub format: Format,
}

impl KernelOptions {
    /// For an object.
    pub fn new(effort: Effort) -> KernelOptions {
        KernelOptions {
            effort,
            strategy: None,
            parts: None,
            mapping: None,
            format: Format::Code(Emit::Object),
        }
    }
}

/// One kernel, for launches that agree with some facts.
#[derive(Clone, Debug)]
pub enum CompiledKernel {
    Cpu(CpuEntry),
    Gpu(GpuKernel),
}

impl CompiledKernel {
    /// # Panics
    /// If it was compiled for a GPU.
    pub fn into_cpu(self) -> CpuEntry {
        let CompiledKernel::Cpu(entry) = self else { panic!("the target is a GPU") };
        entry
    }

    /// # Panics
    /// Unless it was compiled for a GPU.
    pub fn into_gpu(self) -> GpuKernel {
        let CompiledKernel::Gpu(kernel) = self else { panic!("the target is no GPU") };
        kernel
    }
}

/// A function that runs a tile of work-items on a CPU or a DSP.
#[derive(Clone, Debug)]
pub struct CpuEntry {
    pub output: Vec<u8>,
    /// See [`Format::Objects`]. Each object imports from those before it, and `output` is the last.
    pub earlier_objects: Vec<Vec<u8>>,
    /// Names an [`abi::KernelEntry`](manylane_ir::abi::KernelEntry) in `output`.
    pub symbol: String,
    /// What the bounds of a tile are multiples of; `None` for whole work-groups.
    pub granule: Option<[u32; 3]>,
    pub scratch_bytes: u64,
    /// No less than the code takes of the stack.
    pub stack_bytes: u64,
    /// Whether a work-group may wait for another, which must then run at the same time.
    pub waits: bool,
    pub strategy: Strategy,
    pub remarks: Vec<Remark>,
}

/// A kernel that a GPU's driver launches.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct GpuKernel {
    pub output: Vec<u8>,
    /// Names the kernel in `output`, or the first if it holds several.
    pub symbol: String,
    /// The bytes of dynamic local memory that come before those of the arguments.
    pub pooled_bytes: u32,
}
