//! Kernels on the DSP. A launch is one call, of code that is made for it with full effort.
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};

use manylane_compiler::{CpuEntry, Effort, KernelOptions, ProgramData, Strategy};
use manylane_ir::abi::{self, ArgumentLayout, BLOCK_ALIGN, MAX_GROUP_SIZE, Tile};
use manylane_ir::{FuncId, LaunchFacts, Module, PrimaryMap};
use manylane_target::Target;
use serde::{Deserialize, Serialize};

use super::{RemoteFunction, Transport};
use crate::device::arguments::Invocation;
use crate::device::{Allocation, DeviceKernel, Executable, KernelLimits, Launch, Stream, cpu};
use crate::specialize::{Cache, KernelSource, Variants, facts};
use crate::sync::once;
use crate::{Error, Result, ensure};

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
            let program = self.program.clone();
            let source =
                KernelSource::new(program.module.clone(), function, program.target.clone());
            Arc::new(DspKernel { program, source, variants: Variants::default() })
        };
        Ok(once(&self.kernels[function], make).clone())
    }
}

/// What the compiler made, as the cache keeps it.
#[derive(Serialize, Deserialize)]
struct Compiled {
    object: Vec<u8>,
    symbol: String,
    scratch_bytes: u64,
    stack_bytes: u64,
}

struct Variant {
    entry: Box<dyn RemoteFunction>,
    scratch_bytes: u64,
}

struct DspKernel {
    program: Arc<Program>,
    source: KernelSource,
    variants: Variants<LaunchFacts, Variant>,
}

/// What lies before the arguments in the memory of a call.
#[repr(C, align(128))]
struct Header {
    launch: abi::Launch,
    tile: Tile,
}

impl DspKernel {
    fn variant(&self, launch: &Launch) -> Result<&Variant> {
        // Compiling takes long, so only the first variant assumes all that it can.
        let facts = || self.source.widen(facts::exact(launch), &self.variants, 1);
        self.variants.get_or_make(launch, facts, |facts| {
            let strategy = cpu::named_strategy()?;
            let key = self.source.key((facts, strategy));
            Cache::of_user().get_or_make(
                key,
                || self.compile(facts, strategy),
                |compiled| self.load(compiled),
            )
        })
    }

    fn compile(&self, facts: &LaunchFacts, strategy: Option<Strategy>) -> Result<Compiled> {
        let options = KernelOptions { strategy, ..KernelOptions::new(Effort::Full) };
        let made = self.source.compile(facts, options);
        let CpuEntry { output, symbol, scratch_bytes, stack_bytes, .. } =
            made.map_err(Error::of_compiler)?.into_cpu();
        Ok(Compiled { object: output, symbol, scratch_bytes, stack_bytes })
    }

    fn load(&self, compiled: Compiled) -> Result<Variant> {
        let transport = &self.program.transport;
        ensure!(
            compiled.stack_bytes <= transport.stack_bytes(),
            OutOfResources,
            "`{}` needs {} bytes of stack, and the DSP has {}",
            self.source.name(),
            compiled.stack_bytes,
            transport.stack_bytes()
        );
        let entry = transport.load(&compiled.object, &compiled.symbol)?;
        Ok(Variant { entry, scratch_bytes: compiled.scratch_bytes })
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
        let variant = self.variant(launch)?;
        crate::profile::note_variant(|| "simulated".into());
        let program = &self.program;
        let call = Invocation::new(
            &ArgumentLayout::of(self.source.interface()),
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
