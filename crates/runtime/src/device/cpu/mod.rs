//! The host's processor.
//!
//! A kernel is compiled at its first launch, and again, with more effort, when it proves hot
//! (`variants`). Its code is mapped by `loader`. A launch is cut into tiles (`tiling`), which the
//! threads of `pool` run (`kernel`).

mod arguments;
mod kernel;
mod loader;
mod machine;
mod pool;
mod tiling;
mod transfer;
mod variants;

use std::sync::{Arc, OnceLock};

use manylane_compiler::ProgramData;
use manylane_ir::abi::MAX_GROUP_SIZE;
use manylane_ir::{FuncId, Module, PrimaryMap};
use manylane_target::Target;
use memmap2::MmapMut;

use self::kernel::CpuKernel;
pub use self::loader::Code;
pub use self::pool::{parallel_for, thread_count};
use super::{DeviceInfo, DeviceKernel, DeviceKind, Driver, Executable, Sharing, Stream};
use crate::{Error, ErrorKind, Result};

/// Local memory is ordinary memory, but a group is only quick if its part fits a core's cache.
const LOCAL_MEMORY: u64 = 256 << 10;

/// Opens the processor, as far as `MANYLANE_TARGET` allows. This starts no thread.
pub fn open() -> Result<Arc<dyn Driver>> {
    let target = Target::from_environment();
    Ok(open_as(
        target.map_err(|error| Error::new(ErrorKind::DeviceNotAvailable, error.to_string()))?,
    ))
}

/// Opens the processor as one that has only the features of `target`.
///
/// # Panics
/// If the host cannot run that target's code.
pub fn open_as(target: Target) -> Arc<dyn Driver> {
    assert!(target.runs_on_host(), "this machine cannot run {target}");
    let (processor, memory) = (machine::processor(), machine::memory_bytes());
    Arc::new(Cpu(DeviceInfo {
        kind: DeviceKind::Cpu,
        name: processor.name,
        vendor_id: processor.vendor_id,
        compute_units: thread_count() as u32,
        clock_mhz: processor.clock_mhz,
        max_group_size: MAX_GROUP_SIZE,
        max_item_sizes: [MAX_GROUP_SIZE; 3],
        sub_group_size: target.sub_group_size(),
        global_memory: memory,
        max_allocation: memory / 2,
        local_memory: LOCAL_MEMORY,
        cache_size: machine::cache_bytes(),
        cache_line: 64,
        sharing: Sharing::Fine,
        target: target.without_offload(),
    }))
}

struct Cpu(DeviceInfo);

impl Driver for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn load(&self, module: Arc<Module>, optimize: bool) -> Result<Arc<dyn Executable>> {
        let kernels = module.functions.values().map(|_| OnceLock::new()).collect();
        let variables = Variables::of(&module)?;
        let program = Program { module, target: self.0.target.clone(), optimize, variables };
        Ok(Arc::new(Loaded { program: Arc::new(program), kernels }))
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(transfer::HostStream))
    }
}

/// What the kernels of a program share.
struct Program {
    module: Arc<Module>,
    target: Target,
    optimize: bool,
    variables: Variables,
}

#[derive(Default)]
struct Variables {
    address: u64,
    _memory: Option<MmapMut>,
}

impl Variables {
    fn of(module: &Module) -> Result<Variables> {
        let layout = ProgramData::of(module);
        if layout.size == 0 {
            return Ok(Variables::default());
        }
        let mut memory =
            map_memory(layout.size + u64::from(layout.align), "the program's variables")?;
        let start = memory.as_ptr().align_offset(layout.align as usize);
        let address = memory[start..].as_mut_ptr() as u64;
        layout.initialize(module, &mut memory[start..], address);
        Ok(Variables { address, _memory: Some(memory) })
    }
}

fn map_memory(bytes: u64, purpose: &str) -> Result<MmapMut> {
    MmapMut::map_anon(bytes as usize).map_err(|error| {
        Error::new(ErrorKind::OutOfHostMemory, format!("no {bytes} bytes for {purpose}: {error}"))
    })
}

struct Loaded {
    program: Arc<Program>,
    kernels: PrimaryMap<FuncId, OnceLock<Arc<CpuKernel>>>,
}

impl Executable for Loaded {
    fn kernel(&self, function: FuncId) -> Result<Arc<dyn DeviceKernel>> {
        let make = || Arc::new(CpuKernel::new(self.program.clone(), function));
        Ok(self.kernels[function].get_or_init(make).clone())
    }
}
