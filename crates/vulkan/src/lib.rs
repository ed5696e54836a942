//! The back end for Vulkan: a kernel that `simt` has mapped to threads becomes a compute shader.
//!
//! A shader has less than the IR, and [`lower`] takes each thing away in turn:
//!
//! | The IR has | A shader has | File |
//! |---|---|---|
//! | Exact division, roots, `fma` and `half` | Estimates | `floats.rs` |
//! | Copies of any size | Loops | `bulk.rs` |
//! | Parameters and constant data | A few push constants, and buffers | `arguments.rs` |
//! | Pointers into local and private memory | Typed arrays | `arrays.rs` |
//! | Atomics on any scalar | Atomics on words | `atomics.rs` |
//!
//! Pointers stay 64-bit numbers: those into global memory are buffer device addresses. [`emit`] then
//! nests the blocks in ifs and loops (`structure.rs`), and writes SPIR-V 1.5.

mod accesses;
mod arguments;
mod arrays;
mod atomics;
mod bits;
mod bulk;
mod emit;
mod errata;
mod floats;
mod structure;

use manylane_ir::passes::Runner;
use manylane_ir::{Builder, FuncId, Function, LaunchFacts, Module, Type, Value, Verified, cfg};
use manylane_opt::{self as opt, Context, Replacements};
use manylane_target::{Target, VulkanFeatures, VulkanProfile};

pub use self::arguments::{Arguments, Constants};

/// The specialization constants before this one are the threads along each axis.
const POOL_BYTES_ID: u32 = 3;

/// Why there is no shader.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the kernel uses {0}, which the Vulkan device lacks")]
    Unsupported(String),
    #[error(transparent)]
    Optimizer(#[from] opt::Error),
}

type Result<T> = std::result::Result<T, Error>;

/// What a launch must know of a shader.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Interface {
    pub arguments: Arguments,
    pub constants: Constants,
    /// The bytes of local memory that a block has besides its pool.
    pub local_bytes: u64,
}

/// A compute shader, whose entry point is `main`.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Shader {
    pub words: Vec<u32>,
    pub interface: Interface,
    pub uses_sub_groups: bool,
}

impl Shader {
    /// The values of specialization constants 0 to 3, for blocks of these threads and this pool.
    pub fn specialization([x, y, z]: [u32; 3], pool_bytes: u32) -> [u32; 4] {
        [x, y, z, pool_bytes.next_multiple_of(16).max(16)]
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a shader is plain data")
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Shader> {
        postcard::from_bytes(bytes).ok()
    }
}

/// As SPIR-V's assembly text.
impl std::fmt::Display for Shader {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let module = rspirv::dr::load_words(&self.words).map_err(|_| std::fmt::Error)?;
        writeln!(f, "{}", rspirv::binary::Disassemble::disassemble(&module))
    }
}

fn profile(target: &Target) -> &VulkanProfile {
    target.vulkan.as_ref().expect("the target is Vulkan's")
}

/// How to optimize code for this back end, given how other GPUs want it.
pub fn optimizer(usual: opt::Options, target: &Target) -> opt::Options {
    let profile = profile(target);
    opt::Options {
        inline_all: true,
        packed_sums: profile.has(VulkanFeatures::DOT_PRODUCT),
        exact_float_atomics: atomics::adds_floats(profile),
        ..usual
    }
}

/// Leaves only what [`emit`] can write. The kernel makes no calls.
pub fn lower(
    module: &mut Module,
    kernel: FuncId,
    target: &Target,
    optimizer: &opt::Options,
) -> Result<Interface> {
    let profile = profile(target);
    let name = module.functions[kernel].name.clone();
    let runner = Runner::new(&name);
    runner
        .try_run("exact floats", module, |it| floats::make_exact(it, kernel, target, optimizer))?;
    let facts = LaunchFacts::default();
    let context = &Context::new(module.address_bits, &facts);
    let run = |module: &mut Module, step, pass: &dyn Fn(&mut Function)| {
        runner.run(step, module, |module| pass(&mut module.functions[kernel]))
    };
    run(module, "split vectors", &|function| opt::split_vectors(function, context));
    run(module, "bulk loops", &bulk::expand_moves);
    run(module, "mark unchanging", &accesses::mark_unchanging);
    run(module, "join accesses", &|function| accesses::join(function, profile));
    let (arguments, constants) =
        runner.run("pass arguments", module, |it| arguments::pass(it, kernel, profile));
    let local_bytes =
        runner.try_run("arrays", module, |it| arrays::lay_out(it, kernel, profile))?;
    run(module, "global accesses", &|function| accesses::fit_global(function, profile));
    run(module, "reducible", &|function| {
        opt::lower_switches(function);
        opt::make_reducible(function);
        opt::remove_dead_code(function);
    });
    // Folding has narrowed some operations again.
    run(module, "widen halves", &|function| expand(function, floats::widen_half));
    run(module, "errata", &|function| expand(function, errata::respell));
    run(module, "count retries", &errata::count_retries);
    Ok(Interface { arguments, constants, local_bytes })
}

/// Writes a kernel that has been [lowered](lower).
pub fn emit(
    module: &Verified,
    kernel: FuncId,
    target: &Target,
    interface: Interface,
) -> Result<Shader> {
    emit::shader(module, &module.functions[kernel], profile(target), interface)
}

/// Visits each instruction with a builder at its place, which may add blocks. A value that `visit`
/// returns takes the instruction's place. Operands are replaced last, so analyses stay good till then.
fn expand(function: &mut Function, mut visit: impl FnMut(&mut Builder, Value) -> Option<Value>) {
    let mut replacements = Replacements::default();
    for block in cfg::reverse_postorder(function) {
        let terminator = std::mem::take(&mut function[block].terminator);
        let insts = std::mem::take(&mut function[block].insts);
        let mut b = Builder::new(function, block);
        for inst in insts {
            b.span = b.function[inst].span;
            match visit(&mut b, inst) {
                None => b.function[b.block].insts.push(inst),
                Some(_) if b.ty(inst) == Type::VOID => {}
                Some(value) => replacements.insert(inst, value),
            }
        }
        let last = b.block;
        function[last].terminator = terminator;
    }
    replacements.apply(function);
}
