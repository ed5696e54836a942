//! A Hexagon DSP, as an OpenCL device and for pipelines.

mod kernel;
mod simulator;
mod transport;

use std::sync::Arc;

use manylane_ir::Module;
use manylane_ir::abi::MAX_GROUP_SIZE;
use manylane_target::{Arch, Features, Os, Target};

pub use self::simulator::Simulator;
pub use self::transport::{RemoteFunction, Transport};
use super::cpu::HostStream;
use super::{
    Allocation, DeviceInfo, DeviceKind, DeviceMemory, Driver, Executable, Fill, Place, Sharing,
    Stream, Strided, Transfer,
};
use crate::Result;

/// The simulated DSP, if `MANYLANE_DEVICES` names `hexagon`: no program should pick it by accident.
pub fn discover() -> Result<Vec<Arc<dyn Driver>>> {
    let wanted = std::env::var("MANYLANE_DEVICES").unwrap_or_default();
    if !wanted.split(',').any(|name| name.trim().eq_ignore_ascii_case("hexagon")) {
        crate::bail!(
            DeviceNotFound,
            "the simulated Hexagon is only listed if MANYLANE_DEVICES=hexagon"
        );
    }
    Ok(vec![open(Simulator::shared()?)])
}

/// The DSP at the other end of a transport, as a device.
pub fn open(transport: Arc<dyn Transport>) -> Arc<dyn Driver> {
    let target = Target::new(Arch::Hexagon, Os::Noos, Features::HVX_V66);
    let info = DeviceInfo {
        kind: DeviceKind::Accelerator,
        name: "Hexagon v66 with HVX (simulated)".to_owned(),
        vendor_id: 0x5143,
        compute_units: 1,
        clock_mhz: 0,
        max_group_size: MAX_GROUP_SIZE,
        max_item_sizes: [MAX_GROUP_SIZE; 3],
        sub_group_size: target.sub_group_size(),
        global_memory: simulator::SHARED_BYTES.into(),
        max_allocation: u64::from(simulator::SHARED_BYTES) / 4,
        local_memory: 256 << 10,
        cache_size: 0,
        cache_line: 128,
        sharing: Sharing::None,
        target,
    };
    Arc::new(Dsp { info, transport })
}

struct Dsp {
    info: DeviceInfo,
    transport: Arc<dyn Transport>,
}

// SAFETY: allocations are the transport's, streams are synchronous, and no kernel is confined.
#[expect(unsafe_code)]
unsafe impl Driver for Dsp {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn memory(&self) -> Option<&dyn DeviceMemory> {
        Some(self)
    }

    fn group_memory(&self) -> Option<u64> {
        Some(self.info.max_allocation)
    }

    fn load(&self, module: Arc<Module>, _optimize: bool) -> Result<Arc<dyn Executable>> {
        Ok(Arc::new(kernel::Loaded::new(module, self.info.target.clone(), self.transport.clone())?))
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(DspStream(self.transport.clone())))
    }
}

impl DeviceMemory for Dsp {
    fn allocate(&self, size: usize) -> Result<Box<dyn Allocation>> {
        self.transport.allocate(size)
    }
}

/// The host does the copying, through its own view of the DSP's memory.
struct DspStream(Arc<dyn Transport>);

impl DspStream {
    fn on_host(&self, rows: Strided) -> Strided {
        match rows.start {
            Place::Device(address) => {
                Strided { start: Place::Host(self.0.host_address(address) as u64), ..rows }
            }
            Place::Host(_) => rows,
        }
    }
}

#[expect(unsafe_code)]
impl Stream for DspStream {
    unsafe fn copy(&self, transfer: &Transfer) -> Result<()> {
        let to = self.on_host(transfer.to);
        let from = self.on_host(transfer.from);
        // SAFETY: these are the boxes that the caller vouches for.
        unsafe { HostStream.copy(&Transfer { to, from, ..*transfer }) }
    }

    unsafe fn fill(&self, fill: &Fill) -> Result<()> {
        // SAFETY: this is the box that the caller vouches for.
        unsafe { HostStream.fill(&Fill { to: self.on_host(fill.to), ..*fill }) }
    }
}
