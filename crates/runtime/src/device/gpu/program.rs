//! A program on a GPU, and compiling its kernels.

use std::sync::{Arc, OnceLock};

use manylane_compiler::{self as compiler, Effort, GpuKernel, KernelOptions, ProgramData};
use manylane_ir::{ArgumentFacts, FuncId, LaunchFacts, Module, ParamKind, PrimaryMap};
use manylane_simt::{Hardware, Mapping};

use super::kernel::TunedKernel;
use super::{BlockShape, Code, Gpu, Pool};
use crate::device::{Allocation, Argument, DeviceKernel, Executable, Place, Transfer};
use crate::specialize::{Cache, KernelSource};
use crate::{Error, Result};

/// Does [`Driver::load`](crate::device::Driver::load).
pub fn load(
    gpu: Box<dyn Gpu>,
    mut module: Arc<Module>,
    optimize: bool,
) -> Result<Arc<dyn Executable>> {
    let kernels = module.functions.values().map(|_| OnceLock::new()).collect();
    let variables = place_variables(&*gpu, &mut module)?;
    let hardware = Hardware::of(&gpu.info().target);
    let program = Arc::new(Program { gpu, hardware, module, optimize, variables });
    Ok(Arc::new(Loaded { program, kernels }))
}

#[expect(unsafe_code)]
fn place_variables(gpu: &dyn Gpu, module: &mut Arc<Module>) -> Result<Option<Variables>> {
    let layout = ProgramData::with_rings(module);
    if layout.size == 0 {
        return Ok(None);
    }
    let memory = gpu.allocate((layout.size + u64::from(layout.align)) as usize)?;
    let address = memory.address().next_multiple_of(layout.align.into());
    let mut bytes = vec![0; layout.size as usize];
    layout.initialize(module, &mut bytes, address);
    let stream = gpu.stream()?;
    let from = Place::Host(bytes.as_ptr() as u64);
    // SAFETY: both sides are that large, and the copy is waited for.
    unsafe { stream.copy(&Transfer::flat(Place::Device(address), from, bytes.len())) }
        .and(stream.synchronize())?;
    layout.lower(Arc::make_mut(module));
    Ok(Some(Variables { address, _memory: memory }))
}

/// What the kernels of a program share.
pub struct Program {
    pub gpu: Box<dyn Gpu>,
    pub hardware: Hardware,
    module: Arc<Module>,
    pub optimize: bool,
    pub variables: Option<Variables>,
}

/// A program's variables on the GPU.
pub struct Variables {
    pub address: u64,
    _memory: Box<dyn Allocation>,
}

struct Loaded {
    program: Arc<Program>,
    kernels: PrimaryMap<FuncId, OnceLock<Arc<TunedKernel>>>,
}

impl Executable for Loaded {
    fn kernel(&self, function: FuncId) -> Result<Arc<dyn DeviceKernel>> {
        let make = || Arc::new(TunedKernel::new(self.program.clone(), function));
        Ok(crate::sync::once(&self.kernels[function], make).clone())
    }
}

/// One kernel of a program.
pub struct Source {
    pub program: Arc<Program>,
    pub kernel: KernelSource,
}

impl Source {
    pub fn new(program: Arc<Program>, function: FuncId) -> Source {
        let target = program.gpu.info().target.clone();
        Source { kernel: KernelSource::new(program.module.clone(), function, target), program }
    }

    /// `None` if the kernel does not suit the mapping's plan.
    pub fn compile(&self, facts: &LaunchFacts, mapping: Mapping) -> Result<Option<Box<dyn Code>>> {
        let gpu = &*self.program.gpu;
        // The driver's compiler too wants a large stack, and must not be at work when the process
        // exits.
        let work = || {
            let options =
                KernelOptions { mapping: Some(mapping), ..KernelOptions::new(Effort::Full) };
            let kernel = self.kernel.compile(facts, options)?.into_gpu();
            Ok(gpu.assemble(kernel.output).map(|output| GpuKernel { output, ..kernel }))
        };
        let make = || match compiler::on_compiler_thread(work) {
            Ok(kernel) => kernel.map(Some),
            Err(compiler::Error::Unfit) => Ok(None),
            Err(error) => Err(Error::of_compiler(error)),
        };
        // Nor must its loader.
        let load = |kernel: Option<GpuKernel>| {
            let load = |kernel| gpu.load(&kernel, self.shape(facts, mapping, &kernel));
            let load = || Ok(kernel.map(load).transpose());
            compiler::on_compiler_thread(load).map_err(Error::of_compiler)?
        };
        let key = self.kernel.key((&gpu.info().name, facts, mapping));
        Cache::of_user().get_or_make(key, make, load)
    }

    /// The shape of the blocks, if the facts settle it.
    fn shape(&self, facts: &LaunchFacts, mapping: Mapping, code: &GpuKernel) -> Option<BlockShape> {
        let params = self.kernel.interface().params.iter().enumerate();
        let local = |(index, _)| match facts.arguments.get(index)? {
            ArgumentFacts::Pointer(pointer) => pointer.size.map(Argument::Local),
            _ => None,
        };
        let locals = params.filter(|(_, param)| param.kind == ParamKind::Local).map(local);
        Some(BlockShape {
            threads: mapping.plan.map(|plan| plan.block).or(facts.local_size)?,
            pool_bytes: Pool::new(code.pooled_bytes, &locals.collect::<Option<Vec<_>>>()?).bytes,
        })
    }
}
