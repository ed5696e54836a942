//! Stages that run on a GPU. Each nest of block loops becomes an IR kernel, and the host's code is
//! told to launch it and to keep the two copies of each buffer in step.
//!
//! Manylane's own devices take the IR. For other drivers, `print` spells the same IR as OpenCL C.

mod atomics;
mod group;
mod kernel;
mod operations;
mod prepare;
mod print;
mod runs;
mod values;

use manylane_ir::{self as ir, Block, FuncId, Function, Module, Value};
use manylane_target::{GpuTuning, Target};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::prepare::{separate_interiors, unroll_vectors};
pub(crate) use self::runs::{keep_runs, lingers};
use crate::language::op::Math;
use crate::library::Library;
use crate::lower::tree::{Buffer, LoopMode, Stmt, Tree, outer_buffers, walk};
use crate::term::{BufferId, Term, Terms};
use crate::{Result, Type, ensure};

/// What a schedule needs to know of the device.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    pub tuning: GpuTuning,
    pub max_group_size: u32,
    pub local_memory: u64,
    pub compute_units: u32,
    pub address_bits: u32,
}

/// The device's part of a pipeline.
#[derive(Clone, Debug)]
pub struct Kernels {
    pub kernels: Vec<Kernel>,
    /// All of the pipeline's, by number.
    pub buffers: Vec<KernelBuffer>,
    /// It imports the math functions, since each driver has its own.
    module: Module,
    math: Vec<MathImport>,
}

#[derive(Clone, Copy, Debug)]
struct MathImport {
    import: FuncId,
    function: Math,
    ty: Type,
    lanes: u16,
}

impl Default for Kernels {
    fn default() -> Kernels {
        let module = Module::new(usize::BITS);
        Kernels { kernels: Vec::new(), buffers: Vec::new(), module, math: Vec::new() }
    }
}

impl Kernels {
    /// The kernels as a whole program, for one of Manylane's own devices.
    pub fn program(&self, target: &Target) -> Result<Module> {
        let mut module = self.module.clone();
        let mut library = Library::new(target);
        for &MathImport { import, function, ty, lanes } in &self.math {
            let defined = library.function(&mut module, function, ty, lanes)?;
            for kernel in &self.kernels {
                let insts = module.functions[kernel.function].values.values_mut();
                for call in insts.filter(|inst| inst.op == ir::Op::Call(import)) {
                    call.op = ir::Op::Call(defined);
                }
            }
        }
        manylane_opt::drop_unreached(&mut module);
        Ok(module)
    }

    fn math_function(&mut self, function: Math, ty: Type, lanes: u16) -> FuncId {
        let is_it = |it: &&MathImport| (it.function, it.ty, it.lanes) == (function, ty, lanes);
        if let Some(known) = self.math.iter().find(is_it) {
            return known.import;
        }
        let register = ty.in_register().with_lanes(lanes);
        let params = vec![register; function.arity()];
        let mut declaration = Function::new(function.to_string(), &params, register);
        declaration.imported = true;
        let import = self.module.functions.push(declaration);
        self.math.push(MathImport { import, function, ty, lanes });
        import
    }
}

/// A buffer, and which sides use it.
#[derive(Clone, Copy, Debug)]
pub struct KernelBuffer {
    /// Its position among the parameters, if it is one.
    pub parameter: Option<usize>,
    pub ty: Type,
    /// Some kernel takes it. Only such a buffer is the subject of requests.
    pub on_device: bool,
    /// The host's code reads or writes it. If it is an input, that may be before any request.
    pub on_host: bool,
}

/// A kernel takes a pointer for each buffer, to the element that offsets count from, and then the
/// scalars.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub name: String,
    pub group_size: [u32; 3],
    pub buffers: Vec<BufferUse>,
    pub scalars: Vec<Type>,
    function: FuncId,
    outline: Outline,
}

/// A buffer that a kernel takes.
#[derive(Clone, Copy, Debug)]
pub struct BufferUse {
    pub number: usize,
    pub is_written: bool,
}

/// What a kernel's IR was built from and does not say, which OpenCL C needs.
#[derive(Clone, Debug, Default)]
struct Outline {
    /// By the block that ends with each one's test.
    constructs: FxHashMap<Block, Construct>,
    /// The type of each array's elements.
    elements: FxHashMap<Value, ir::Type>,
    /// What each address is made of.
    addresses: FxHashMap<Value, Subscript>,
}

#[derive(Clone, Copy, Debug)]
struct Subscript {
    array: Value,
    index: Value,
}

#[derive(Clone, Copy, Debug)]
enum Construct {
    Branch {
        join: Block,
    },
    /// `next` is the counter plus `step`.
    Loop {
        last: Value,
        step: u32,
        next: Value,
    },
}

/// What the host's code asks of [`runtime::GPU`](crate::runtime::GPU), about the kernel or the
/// buffer with some number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum Request {
    /// The words are the groups in three dimensions, and then the scalars.
    Launch,
    /// The words are the number of elements of new storage, and its address on the host.
    Attach,
    Release,
    /// The host is about to read the buffer.
    Read,
    /// The host is about to write some of it.
    Write,
}

fn contains(body: &[Stmt], kind: LoopMode) -> bool {
    let mut found = false;
    walk(body, &mut |it| found |= matches!(it, Stmt::For(it) if it.kind == kind));
    found
}

/// Moves the block loops out of `tree`.
pub(crate) fn extract(terms: &mut Terms, tree: &mut Tree, gpu: &Gpu) -> Result<Kernels> {
    let mut shared = FxHashSet::default();
    walk(&tree.body, &mut |stmt| {
        if matches!(stmt, Stmt::For(it) if it.kind == LoopMode::Blocks) {
            shared.extend(
                outer_buffers(terms, std::slice::from_ref(stmt)).into_iter().map(|it| it.0),
            );
        }
    });
    let body = std::mem::take(&mut tree.body);
    let mut splitter = Splitter {
        terms,
        tree,
        gpu,
        shared,
        kernels: Kernels { module: Module::new(gpu.address_bits), ..Kernels::default() },
    };
    let body = splitter.host(body)?;
    let Splitter { kernels, shared, .. } = splitter;
    let on_host = outer_buffers(terms, &body);
    let describe = |(id, buffer): (BufferId, &Buffer)| KernelBuffer {
        parameter: buffer.parameter,
        ty: buffer.ty,
        on_device: shared.contains(&id),
        on_host: on_host.iter().any(|it| it.0 == id),
    };
    let buffers = tree.buffers.iter().map(describe).collect();
    tree.body = body;
    Ok(Kernels { buffers, ..kernels })
}

struct Splitter<'a> {
    terms: &'a mut Terms,
    tree: &'a Tree,
    gpu: &'a Gpu,
    /// The buffers that some kernel takes.
    shared: FxHashSet<BufferId>,
    kernels: Kernels,
}

impl Splitter<'_> {
    fn host(&mut self, body: Vec<Stmt>) -> Result<Vec<Stmt>> {
        let request = |request, buffer: BufferId, words: Vec<Term>| {
            Stmt::Gpu(request, buffer.as_u32(), words)
        };
        let mut result = Vec::new();
        for stmt in body {
            match stmt {
                Stmt::For(it) if it.kind == LoopMode::Blocks => {
                    let Splitter { terms, tree, gpu, kernels, .. } = self;
                    let number = kernels.kernels.len() as u32;
                    let words = kernel::build(terms, &tree.buffers, gpu, kernels, &it)?;
                    result.push(Stmt::Gpu(Request::Launch, number, words));
                }
                Stmt::For(mut it) if contains(&it.body, LoopMode::Blocks) => {
                    ensure!(
                        matches!(it.kind, LoopMode::Serial | LoopMode::Accumulating),
                        Schedule,
                        "GPU blocks cannot be inside a parallel or vector loop"
                    );
                    it.body = self.host(it.body)?;
                    result.push(Stmt::For(it));
                }
                Stmt::If { condition, then, otherwise }
                    if contains(&then, LoopMode::Blocks)
                        || contains(&otherwise, LoopMode::Blocks) =>
                {
                    result.push(Stmt::If {
                        condition,
                        then: self.host(then)?,
                        otherwise: self.host(otherwise)?,
                    });
                }
                Stmt::Allocate(buffer, size) if self.shared.contains(&buffer) => {
                    result.extend([stmt, request(Request::Attach, buffer, vec![size])])
                }
                Stmt::Free(buffer) if self.shared.contains(&buffer) => {
                    result.extend([request(Request::Release, buffer, Vec::new()), stmt])
                }
                _ => {
                    let used = outer_buffers(self.terms, std::slice::from_ref(&stmt))
                        .into_iter()
                        .filter(|it| self.shared.contains(&it.0));
                    result.extend(used.map(|(buffer, writes)| {
                        request(
                            if writes { Request::Write } else { Request::Read },
                            buffer,
                            Vec::new(),
                        )
                    }));
                    result.push(stmt);
                }
            }
        }
        Ok(result)
    }
}
