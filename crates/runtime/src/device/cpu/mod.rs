//! The host's processor.
//!
//! A kernel is compiled at its first launch (`variants`), and again, in several ways, when it proves hot
//! (`tuning`). Its code is mapped by `loader`. A launch is cut into tiles (`tiling`), which the
//! threads of `pool` run (`kernel`). With checks on, `checked` runs it instead.

mod checked;
mod image;
mod kernel;
mod loader;
mod observers;
mod pool;
mod relocation;
mod sliced;
mod sub_device;
mod tiling;
mod transfer;
mod tuning;
mod variants;

use std::sync::{Arc, OnceLock};

use manylane_compiler::{ProgramData, Strategy};
use manylane_ir::abi::MAX_GROUP_SIZE;
use manylane_ir::{FuncId, Module, NEAR_LIMIT, PrimaryMap};
use manylane_linux::headroom;
use manylane_target::{CACHE_LINE, Caches, Target};
use memmap2::MmapMut;

use self::checked::CheckedKernel;
pub use self::kernel::CpuKernel;
pub use self::loader::Code;
pub use self::pool::{ReservedCore, parallel_for, thread_count};
pub(crate) use self::sliced::Sliced;
pub use self::sub_device::SubDevice;
pub(super) use self::tiling::choose_local_size;
pub(super) use self::transfer::HostStream;
pub use self::tuning::in_background;
pub(crate) use self::tuning::try_in_background;
use super::{DeviceInfo, DeviceKernel, DeviceKind, Driver, Executable, Sharing, Stream};
use crate::specialize::{Finding, Findings, KernelSource};
use crate::sync::once;
use crate::{Error, ErrorKind, Result};

/// Local memory is ordinary memory, but a group is only quick if its part fits a core's cache.
const LOCAL_MEMORY: u64 = 256 << 10;

/// Whether kernels look for their own bugs as they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Plain,
    Checked,
}

/// Opens the processor, as far as `MANYLANE_TARGET` allows, and with checks if `MANYLANE_CHECK`
/// asks for them. This starts no thread.
pub fn open() -> Result<Arc<dyn Driver>> {
    let is_checked =
        std::env::var_os("MANYLANE_CHECK").is_some_and(|value| !value.is_empty() && value != "0");
    open_in(if is_checked { Mode::Checked } else { Mode::Plain })
}

/// Like [`open`], whatever `MANYLANE_CHECK` says.
pub fn open_in(mode: Mode) -> Result<Arc<dyn Driver>> {
    let target = Target::from_environment();
    let target =
        target.map_err(|error| Error::new(ErrorKind::DeviceNotAvailable, error.to_string()))?;
    Ok(Arc::new(Cpu { info: Arc::new(describe(target)), mode, strategy: named_strategy()? }))
}

/// What `MANYLANE_STRATEGY` gives every kernel, in place of the cost model and the tuner.
pub(super) fn named_strategy() -> Result<Option<Strategy>> {
    let text = std::env::var("MANYLANE_STRATEGY").ok().filter(|text| !text.is_empty());
    text.map(|text| text.parse()).transpose().map_err(|error| {
        Error::new(ErrorKind::DeviceNotAvailable, format!("MANYLANE_STRATEGY: {error}"))
    })
}

/// What the tuner has found out about a kernel in earlier processes on this machine.
pub fn findings(program: Arc<Module>, kernel: FuncId, target: &Target) -> Vec<Finding<Strategy>> {
    if !target.runs_on_host() {
        return Vec::new();
    }
    let device = describe(target.clone());
    Findings { kernel: &KernelSource::new(program, kernel, device.target.clone()), device: &device }
        .recall()
}

fn describe(target: Target) -> DeviceInfo {
    assert!(target.runs_on_host(), "this machine cannot run {target}");
    let processor = manylane_linux::processor();
    let memory = manylane_linux::memory_bytes();
    DeviceInfo {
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
        cache_size: Caches::of_host().shared_bytes,
        cache_line: CACHE_LINE,
        sharing: Sharing::System,
        target: target.without_offload(),
    }
}

struct Cpu {
    info: Arc<DeviceInfo>,
    mode: Mode,
    strategy: Option<Strategy>,
}

// SAFETY: it has no memory or fences of its own, and only `CheckedKernel` confines.
#[expect(unsafe_code)]
unsafe impl Driver for Cpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn group_memory(&self) -> Option<u64> {
        // Each thread runs a group.
        Some(NEAR_LIMIT.min(self.info.global_memory / thread_count() as u64))
    }

    fn load(&self, module: Arc<Module>, optimize: bool) -> Result<Arc<dyn Executable>> {
        let kernels = module.functions.values().map(|_| OnceLock::new()).collect();
        let variables = Variables::of(&module)?;
        let program = Program {
            module,
            device: self.info.clone(),
            strategy: self.strategy,
            optimize,
            mode: self.mode,
            variables,
        };
        Ok(Arc::new(Loaded { program: Arc::new(program), kernels }))
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(transfer::HostStream))
    }
}

/// What the kernels of a program share.
struct Program {
    module: Arc<Module>,
    device: Arc<DeviceInfo>,
    /// What `MANYLANE_STRATEGY` gives every kernel in place of tuning.
    strategy: Option<Strategy>,
    optimize: bool,
    mode: Mode,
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
    let memory = MmapMut::map_anon(bytes as usize).ok().filter(|_| headroom::allows(0));
    memory.ok_or_else(|| {
        Error::new(
            ErrorKind::OutOfHostMemory,
            format!("there is no room for {bytes} bytes of {purpose}"),
        )
    })
}

struct Loaded {
    program: Arc<Program>,
    kernels: PrimaryMap<FuncId, OnceLock<Arc<dyn DeviceKernel>>>,
}

impl Executable for Loaded {
    fn kernel(&self, function: FuncId) -> Result<Arc<dyn DeviceKernel>> {
        let make = || -> Arc<dyn DeviceKernel> {
            match self.program.mode {
                Mode::Plain => Arc::new(CpuKernel::new(self.program.clone(), function)),
                Mode::Checked => Arc::new(CheckedKernel::new(self.program.clone(), function)),
            }
        };
        Ok(once(&self.kernels[function], make).clone())
    }
}
