//! The back half: the passes from a module to machine code, in order.

use manylane_codegen::Emit;
use manylane_ir::{FuncId, LaunchFacts, Module};
use manylane_opt as opt;
use manylane_simd::{self as simd, Effort, Gang, PartSizes, Remark};
use manylane_target::{Arch, Target};

use crate::generate::{generate, generate_all};
use crate::nvptx::{self, Threads};
use crate::trace::{Passes, trace};
use crate::{Error, ProgramData, Result, on_compiler_thread};

/// LLVM miscompiles a frame of twice this size.
const MOST_STACK_BYTES: u64 = 1 << 30;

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
    pub gang: Option<Gang>,
    /// Overrides the sizes at which functions are cut into parts.
    pub parts: Option<PartSizes>,
    /// For our own CUDA device, and not for a program that launches the kernel itself.
    pub threads: Option<Threads>,
    pub format: Format,
}

impl KernelOptions {
    /// For an object.
    pub fn new(effort: Effort) -> KernelOptions {
        KernelOptions {
            effort,
            gang: None,
            parts: None,
            threads: None,
            format: Format::Code(Emit::Object),
        }
    }
}

/// One kernel, for launches that agree with some facts.
#[derive(Clone, Debug)]
pub struct CompiledKernel {
    /// On a GPU, `symbol` in it is the kernel. Elsewhere it is an
    /// [`abi::KernelEntry`](manylane_ir::abi::KernelEntry), which the other fields describe.
    pub output: Vec<u8>,
    /// See [`Format::Objects`]. Each object imports from those before it, and `output` is the last.
    pub earlier_objects: Vec<Vec<u8>>,
    pub symbol: String,
    /// What the bounds of a tile are multiples of; `None` for whole work-groups.
    pub granule: Option<[u32; 3]>,
    pub scratch_bytes: u64,
    /// No less than the code takes of the stack.
    pub stack_bytes: u64,
    pub gang: Option<Gang>,
    pub remarks: Vec<Remark>,
}

/// One kernel of a linked program and all that it reaches, with the program's variables where
/// [`ProgramData`] puts them. The kernel's code depends on nothing else in the program.
pub fn extract_kernel(program: &Module, kernel: FuncId) -> (Module, FuncId) {
    let data = ProgramData::of(program);
    if data.size == 0 {
        return opt::extract_kernel(program, kernel);
    }
    let mut program = program.clone();
    data.lower(&mut program);
    opt::extract_kernel(&program, kernel)
}

/// Compiles the kernel of this name in a linked program.
pub fn compile_kernel(
    program: &Module,
    name: &str,
    facts: &LaunchFacts,
    target: &Target,
    options: KernelOptions,
) -> Result<CompiledKernel> {
    let Some((kernel, ..)) = program.kernels().find(|(_, function, _)| function.name == name)
    else {
        return Err(Error::Program(format!("error: there is no kernel named `{name}`\n")));
    };
    on_compiler_thread(|| {
        let (module, kernel) = extract_kernel(program, kernel);
        let observes_groups = target.arch == Arch::Nvptx && module.observes_groups();
        let mut passes = Passes::new(name, module)?;
        let mut scalar = opt::Options {
            narrow: !target.is_gpu(),
            slow_division: target.is_gpu(),
            scalar_floats: target.arch == Arch::Hexagon,
            exact_float_atomics: !target.is_gpu(),
            ..opt::Options::default()
        };
        if options.effort == Effort::Full && !target.is_gpu() {
            // Vector code makes a call for one lane at a time.
            scalar.growth *= 16;
            scalar.unroll_trees = true;
        }
        passes.try_run("optimize", |module| {
            opt::optimize(module, Some(kernel), facts, &scalar).map_err(beyond_limit)
        })?;
        // After inlining, so that formats are literals.
        passes.run("printf", manylane_printf::lower)?;
        passes.try_run("lift queries", |module| {
            opt::lift_queries(module, kernel).map_err(beyond_limit)
        })?;

        let mut compiled = CompiledKernel {
            output: Vec::new(),
            earlier_objects: Vec::new(),
            symbol: name.to_owned(),
            granule: None,
            scratch_bytes: 0,
            stack_bytes: 0,
            gang: None,
            remarks: Vec::new(),
        };
        if !target.is_gpu() {
            let vector = simd::Options { effort: options.effort, gang: options.gang };
            let vectorized = passes.try_run("vectorize", |module| {
                simd::vectorize_kernel(module, kernel, facts, target, &vector).map_err(beyond_limit)
            })?;
            trace("remarks", name, || list_remarks(&passes.module, &vectorized));
            let entry = passes.run("prune", |module| {
                let entry;
                (*module, entry) = opt::extract_kernel(module, vectorized.entry);
                entry
            })?;
            if is_library_name(name) {
                compiled.symbol += "_kernel";
            }
            passes.module.functions[entry].name.clone_from(&compiled.symbol);
            compiled.granule = vectorized.granule;
            compiled.scratch_bytes = vectorized.scratch_bytes;
            compiled.gang = Some(vectorized.gang);
            compiled.remarks = vectorized.remarks;
        }
        if target.arch == Arch::Hexagon {
            passes.run("share rows", crate::hexagon::share_rows)?;
        }
        if target.arch == Arch::Nvptx {
            nvptx::lower(&mut passes, kernel, facts, options.threads, observes_groups)?;
            compiled.symbol.clone_from(&passes.module.functions[kernel].name);
        }
        if !target.is_gpu() && slot_bytes(&passes.module) > MOST_STACK_BYTES {
            return Err(beyond_limit(format_args!(
                "the functions that `{name}` calls have {} bytes of variables, and the limit is 1 GiB",
                slot_bytes(&passes.module)
            )));
        }
        let sizes = options.parts.unwrap_or(PartSizes::of(target, options.effort));
        if !target.is_gpu() {
            passes.run("parts", |module| simd::cut_into_parts(module, target, sizes))?;
        }
        let slot_bytes = slot_bytes(&passes.module);
        let mut objects = generate_all(passes, target, options, sizes)?;
        let code_bytes: usize = objects.iter().map(Vec::len).sum();
        compiled.output = objects.pop().expect("the entry is in one");
        compiled.earlier_objects = objects;
        // An instruction of over four bytes fills each spill slot, which has at most a register.
        let spill_bytes = code_bytes as u64 * u64::from(target.vector_bytes()) / 4;
        compiled.stack_bytes = slot_bytes + spill_bytes;
        Ok(compiled)
    })
}

/// Compiles the exported functions of a module that has no kernels, such as a pipeline.
pub fn compile_module(module: Module, target: &Target, format: Format) -> Result<Vec<u8>> {
    on_compiler_thread(|| {
        let facts = LaunchFacts::default();
        let mut passes = Passes::new("module", module)?;
        let options = opt::Options {
            narrow: !target.is_gpu(),
            scalar_floats: target.arch == Arch::Hexagon,
            ..opt::Options::default()
        };
        passes.try_run("optimize", |module| {
            opt::optimize(module, None, &facts, &options).map_err(beyond_limit)
        })?;
        passes.try_run("vectorize", |module| {
            simd::vectorize_lanes(module, target).map_err(beyond_limit)
        })?;
        passes.run("prune", opt::drop_unreached)?;
        if matches!(target.arch, Arch::X86 | Arch::Arm) {
            passes.run("parts", |module| {
                simd::cut_into_parts(module, target, PartSizes::LOOP_NESTS)
            })?;
        }
        generate(passes, target, format, Effort::Full)
    })
}

/// Makes an object of Hexagon assembly text.
pub fn assemble(text: &str, target: &Target) -> Result<Vec<u8>> {
    on_compiler_thread(|| manylane_codegen::assemble(text, target).map_err(beyond_limit))
}

pub(crate) fn beyond_limit(error: impl std::fmt::Display) -> Error {
    Error::Program(format!("error: {error}\n"))
}

fn list_remarks(module: &Module, vectorized: &simd::Vectorized) -> String {
    let line = |remark: &Remark| {
        let span = remark.span;
        format!(
            "{}:{}:{}: {remark}\n",
            module.files[usize::from(span.file)],
            span.line,
            span.column
        )
    };
    let lines: String = vectorized.remarks.iter().map(line).collect();
    format!("gangs of {}\n{lines}", vectorized.gang)
}

/// Whether machine code may call a function of this name, and must not find a kernel instead.
fn is_library_name(name: &str) -> bool {
    const NAMES: [&str; 11] = [
        "memcpy",
        "memmove",
        "memset",
        "malloc",
        "free",
        "fmaf",
        "sqrtf",
        "floorf",
        "ceilf",
        "truncf",
        "roundevenf",
    ];
    NAMES.contains(&name)
}

fn slot_bytes(module: &Module) -> u64 {
    let slots = module.functions.values().flat_map(|function| function.slots.values());
    slots.map(|slot| u64::from(slot.size) + u64::from(slot.align)).sum()
}
