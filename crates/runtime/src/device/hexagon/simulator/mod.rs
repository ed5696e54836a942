//! A DSP that `qemu-hexagon` simulates.
//!
//! The simulator runs a small server (`process`) and maps one shared file (`memory`), in which lie
//! all buffers and all code (`link`). It holds no state of its own, so after a crash the next call
//! just starts another. No file has a name, so none can be left behind.

mod arrays;
mod link;
mod memory;
mod process;

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use self::arrays::HostArray;
use self::link::Linker;
pub use self::memory::SHARED_BYTES;
use self::memory::{Block, Memory};
use self::process::{Process, Returned, STACK_BYTES};
use super::{RemoteFunction, Transport};
use crate::device::Allocation;
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// A handle on a simulated DSP.
pub struct Simulator(Arc<Inner>);

struct Inner {
    qemu: PathBuf,
    linker: Linker,
    memory: Arc<Memory>,
    /// Started by the first call.
    process: Mutex<Option<Process>>,
    packets: Option<AtomicU64>,
}

static SHARED_COUNTS: AtomicBool = AtomicBool::new(false);

impl Simulator {
    /// The one that devices and pipelines share. It counts packets if `MANYLANE_PACKETS` is set,
    /// and prints the count of each call if that is `print`.
    pub fn shared() -> Result<Arc<Simulator>> {
        static SHARED: OnceLock<Result<Arc<Simulator>>> = OnceLock::new();
        SHARED
            .get_or_init(|| {
                Simulator::new(
                    SHARED_COUNTS.load(Ordering::Relaxed)
                        || std::env::var_os("MANYLANE_PACKETS").is_some(),
                )
            })
            .clone()
    }

    /// Has the shared one count packets. This must come before its first use.
    pub fn count_packets() {
        SHARED_COUNTS.store(true, Ordering::Relaxed);
    }

    /// Counting packets makes it about a hundred times slower.
    pub fn new(counts_packets: bool) -> Result<Arc<Simulator>> {
        Ok(Arc::new(Simulator(Arc::new(Inner {
            qemu: find_program(&["qemu-hexagon", "qemu-hexagon-static"], "qemu-user")?,
            linker: Linker::new(find_program(&["ld.lld-22", "ld.lld"], "lld-22")?),
            memory: Arc::new(Memory::new()?),
            process: Mutex::new(None),
            packets: counts_packets.then(AtomicU64::default),
        }))))
    }
}

fn failure(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::OutOfResources, format!("the Hexagon simulator: {message}"))
}

fn find_program(names: &[&str], package: &str) -> Result<PathBuf> {
    names.iter().find_map(|name| which::which(name).ok()).ok_or_else(|| {
        let message =
            format!("the Hexagon simulator needs `{}`: install the package {package}", names[0]);
        Error::new(ErrorKind::DeviceNotAvailable, message)
    })
}

impl Inner {
    /// Has the simulator do something. If that fails, the simulator is gone.
    fn with_process<T>(&self, work: impl FnOnce(&mut Process) -> Result<T>) -> Result<T> {
        self.memory.check_owner()?;
        let mut slot = lock(&self.process);
        let mut process = match slot.take() {
            Some(process) => process,
            None => Process::start(
                &self.qemu,
                &self.linker.server()?,
                &self.memory,
                self.packets.is_some(),
            )?,
        };
        let result = work(&mut process)?;
        *slot = Some(process);
        Ok(result)
    }
}

impl Transport for Simulator {
    fn allocate(&self, size: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(self.0.memory.allocate(size, 128)?))
    }

    fn allocate_for_host(&self, size: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(HostArray::new(&self.0.memory, size)?))
    }

    fn dsp_address(&self, host: *const u8) -> Option<u64> {
        self.0.memory.dsp_address(host)
    }

    fn host_address(&self, address: u64) -> *mut u8 {
        self.0.memory.host_address(address)
    }

    fn load(&self, object: &[u8], symbol: &str) -> Result<Box<dyn RemoteFunction>> {
        let (code, entry) = self.0.linker.load(object, symbol, &self.0.memory)?;
        self.0.with_process(|process| process.forget_code(code.range()))?;
        Ok(Box::new(Function {
            simulator: self.0.clone(),
            name: symbol.to_owned(),
            entry,
            _code: code,
        }))
    }

    fn stack_bytes(&self) -> u64 {
        STACK_BYTES.into()
    }

    fn packets(&self) -> Option<u64> {
        self.0.packets.as_ref().map(|packets| packets.load(Ordering::Relaxed))
    }
}

struct Function {
    simulator: Arc<Inner>,
    name: String,
    entry: u32,
    _code: Block,
}

#[expect(unsafe_code)]
impl RemoteFunction for Function {
    unsafe fn call(&self, arguments: [u32; 4]) -> Result<u32> {
        let Returned { result, packets } =
            self.simulator.with_process(|process| process.call(self.entry, arguments))?;
        if let Some(total) = &self.simulator.packets {
            total.fetch_add(packets, Ordering::Relaxed);
            if std::env::var_os("MANYLANE_PACKETS").is_some_and(|value| value == "print") {
                _ = writeln!(std::io::stderr(), "manylane: {} ran {packets} packets", self.name);
            }
        }
        Ok(result)
    }
}
