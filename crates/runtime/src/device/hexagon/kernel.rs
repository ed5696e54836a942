//! Kernels on the DSP. A launch is one call, of code that is made for it with full effort.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, OnceLock};

use manylane_compiler::{self as compiler, Effort, KernelOptions, ProgramData};
use manylane_ir::abi::{self, ArgumentLayout, BLOCK_ALIGN, MAX_GROUP_SIZE, Tile};
use manylane_ir::{FuncId, LaunchFacts, Module, PrimaryMap};
use manylane_target::Target;

use super::{RemoteFunction, Transport};
use crate::device::arguments::Invocation;
use crate::device::{
    Allocation, DeviceKernel, Executable, KernelLimits, Launch, Stream, cpu, facts,
};
use crate::sync::{lock, once};
use crate::{Error, ErrorKind, Result, ensure};

/// Each variant after the first assumes only what it has in common with the one before.
const MOST_VARIANTS: usize = 4;

struct Program {
    module: Arc<Module>,
    target: Target,
    transport: Arc<dyn Transport>,
    _variables: Box<dyn Allocation>,
    variables_address: u64,
}

pub struct Loaded {
    program: Arc<Program>,
    kernels: PrimaryMap<FuncId, OnceLock<Arc<DspKernel>>>,
}

impl Loaded {
    pub fn new(
        module: Arc<Module>,
        target: Target,
        transport: Arc<dyn Transport>,
    ) -> Result<Loaded> {
        let layout = ProgramData::of(&module);
        let variables = transport.allocate((layout.size + u64::from(layout.align)) as usize)?;
        let variables_address = variables.address().next_multiple_of(layout.align.into());
        // SAFETY: this lies in the allocation, which nothing else knows of yet.
        let memory = unsafe {
            std::slice::from_raw_parts_mut(
                transport.host_address(variables_address),
                layout.size as usize,
            )
        };
        memory.fill(0);
        layout.initialize(&module, memory, variables_address);
        let kernels = module.functions.values().map(|_| OnceLock::new()).collect();
        let program =
            Program { module, target, transport, _variables: variables, variables_address };
        Ok(Loaded { program: Arc::new(program), kernels })
    }
}

impl Executable for Loaded {
    fn kernel(&self, function: FuncId) -> Result<Arc<dyn DeviceKernel>> {
        let make = || {
            Arc::new(DspKernel {
                program: self.program.clone(),
                function,
                variants: Mutex::default(),
            })
        };
        Ok(once(&self.kernels[function], make).clone())
    }
}

struct Variant {
    facts: LaunchFacts,
    entry: Box<dyn RemoteFunction>,
    scratch_bytes: u64,
}

struct DspKernel {
    program: Arc<Program>,
    function: FuncId,
    variants: Mutex<Vec<Arc<Variant>>>,
}

/// What lies before the arguments in the memory of a call.
#[repr(C, align(128))]
struct Header {
    launch: abi::Launch,
    tile: Tile,
}

impl DspKernel {
    fn variant(&self, launch: &Launch) -> Result<Arc<Variant>> {
        let mut variants = lock(&self.variants);
        if let Some(variant) = variants.iter().find(|variant| facts::admit(&variant.facts, launch))
        {
            return Ok(variant.clone());
        }
        let exact = facts::exact(launch);
        let facts =
            variants.last().map_or(exact.clone(), |latest| facts::common(&latest.facts, &exact));
        let Program { module, target, transport, .. } = &*self.program;
        let name = &module.functions[self.function].name;
        let compiled = compiler::compile_kernel(
            module,
            name,
            &facts,
            target,
            KernelOptions::new(Effort::Full),
        )
        .map(|kernel| kernel.into_cpu());
        let compiled =
            compiled.map_err(|error| Error::new(ErrorKind::OutOfResources, error.to_string()))?;
        let (needed, available) = (compiled.stack_bytes, transport.stack_bytes());
        ensure!(
            needed <= available,
            OutOfResources,
            "`{name}` needs {needed} bytes of stack, and the DSP has {available}"
        );
        let entry = transport.load(&compiled.output, &compiled.symbol)?;
        let variant = Arc::new(Variant { facts, entry, scratch_bytes: compiled.scratch_bytes });
        if variants.len() == MOST_VARIANTS {
            variants.pop();
        }
        variants.push(variant.clone());
        Ok(variant)
    }
}

impl DeviceKernel for DspKernel {
    fn limits(&self) -> KernelLimits {
        KernelLimits {
            max_group_size: MAX_GROUP_SIZE,
            preferred_multiple: self.program.target.vector_bytes(),
        }
    }

    fn choose_local_size(&self, global_size: [u64; 3]) -> [u64; 3] {
        cpu::choose_local_size(global_size, 1)
    }

    unsafe fn launch(&self, _: &dyn Stream, launch: &Launch) -> Result<()> {
        let (variant, program) = (self.variant(launch)?, &*self.program);
        let interface =
            program.module.functions[self.function].kernel.as_ref().expect("it is a kernel");
        let call = Invocation::new(
            &ArgumentLayout::of(interface),
            launch,
            variant.scratch_bytes,
            program.variables_address,
        );
        let header = Header {
            launch: call.launch,
            tile: Tile { start: [0; 3], end: launch.grid.global_size },
        };
        let arguments = call.arguments();
        const { assert!(align_of::<Header>() == BLOCK_ALIGN as usize) };
        let scratch = size_of::<Header>() + arguments.len();
        let memory = program.transport.allocate(scratch + call.launch.scratch_size as usize)?;
        let offsets = [
            size_of::<Header>(),
            std::mem::offset_of!(Header, launch),
            std::mem::offset_of!(Header, tile),
            scratch,
        ];
        // SAFETY: the allocation is ours, aligned and large enough. The caller vouches for the rest.
        unsafe {
            let start = program.transport.host_address(memory.address());
            start.cast::<Header>().write(header);
            start.add(size_of::<Header>()).copy_from(arguments.as_ptr(), arguments.len());
            variant.entry.call(offsets.map(|offset| memory.address() as u32 + offset as u32))?;
        }
        Ok(())
    }
}
