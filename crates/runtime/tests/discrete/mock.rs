//! A device with memory of its own, whose streams are threads that can be held up.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock, RwLock};

use manylane_ir::Module;
use manylane_runtime::device::*;
use manylane_runtime::{Device, Result, bail, process};

/// A fill with this pattern panics in the driver, and one with the next faults on the device.
pub const PANIC: u8 = 0xee;
pub const FAULT: u8 = 0xef;

/// While this is locked for writing, the device does nothing.
pub type Brake = Arc<RwLock<()>>;

pub fn open(brake: &Brake) -> Device {
    let info = DeviceInfo { kind: DeviceKind::Gpu, ..Device::cpu().unwrap().info().clone() };
    Device::new(Arc::new(Mock { info, brake: brake.clone() }))
}

struct Mock {
    info: DeviceInfo,
    brake: Brake,
}

// SAFETY: its allocations are real, and its fences wait for the work.
unsafe impl Driver for Mock {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn memory(&self) -> Option<&dyn DeviceMemory> {
        Some(self)
    }

    fn load(&self, _: Arc<Module>, _: bool) -> Result<Arc<dyn Executable>> {
        Ok(Arc::new(Scribbler))
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        let (jobs, queue) = channel::<Job>();
        let brake = self.brake.clone();
        std::thread::spawn(move || {
            let mut outcome = Ok(());
            for job in queue {
                drop(brake.read());
                job(&mut outcome);
            }
        });
        Ok(Box::new(MockStream(jobs)))
    }
}

/// Every kernel fills the device's copy of its first argument with this.
pub const SCRIBBLE: u8 = 0x55;

struct Scribbler;

impl Executable for Scribbler {
    fn kernel(&self, _: manylane_ir::FuncId) -> Result<Arc<dyn DeviceKernel>> {
        Ok(Arc::new(Scribbler))
    }
}

impl DeviceKernel for Scribbler {
    fn limits(&self) -> KernelLimits {
        KernelLimits { max_group_size: 1, preferred_multiple: 1 }
    }

    fn choose_local_size(&self, _: [u64; 3]) -> [u64; 3] {
        [1; 3]
    }

    unsafe fn launch(&self, stream: &dyn Stream, launch: &Launch) -> Result<()> {
        let Argument::Pointer(_, reach) = launch.arguments[0] else { panic!("it takes a buffer") };
        let to = Strided::flat(Place::Device(reach.start));
        let extent = [(reach.end - reach.start) as usize, 1, 1];
        // SAFETY: that is the argument's memory.
        unsafe { stream.fill(&Fill { to, extent, pattern: &[SCRIBBLE] }) }
    }
}

struct Bytes(Box<[std::sync::atomic::AtomicU8]>);

impl Allocation for Bytes {
    fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }
}

impl DeviceMemory for Mock {
    fn allocate(&self, size: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(Bytes((0..size).map(|_| 0xaa.into()).collect())))
    }
}

/// It is given what the next fence will report.
type Job = Box<dyn FnOnce(&mut Result<()>) + Send>;

struct MockStream(Sender<Job>);

impl Stream for MockStream {
    unsafe fn copy(&self, &Transfer { to, from, extent }: &Transfer) -> Result<()> {
        assert_eq!(extent[1..], [1, 1]);
        let to = to.start.address();
        let from = from.start.address();
        // SAFETY: the caller keeps both valid until the work is done.
        let job =
            move |_: &mut _| unsafe { std::ptr::copy(from as *const u8, to as *mut u8, extent[0]) };
        self.0.send(Box::new(job)).unwrap();
        Ok(())
    }

    unsafe fn fill(&self, &Fill { to, extent, pattern }: &Fill) -> Result<()> {
        let (Place::Device(start), &[byte]) = (to.start, pattern) else {
            panic!("not the device's bytes")
        };
        assert_ne!(byte, PANIC);
        let job = move |outcome: &mut Result<()>| match byte {
            FAULT => *outcome = (|| bail!(OutOfResources, "the device faulted"))(),
            // SAFETY: the caller keeps the bytes valid until the work is done.
            _ => unsafe { std::ptr::write_bytes(start as *mut u8, byte, extent[0]) },
        };
        self.0.send(Box::new(job)).unwrap();
        Ok(())
    }

    fn fences(&self) -> Option<&dyn Fences> {
        Some(self)
    }
}

struct MockFence(Arc<OnceLock<Result<u64>>>);

impl Fences for MockStream {
    fn insert(&self, _: bool) -> Result<Box<dyn Fence>> {
        let reached = Arc::new(OnceLock::new());
        let fence = MockFence(reached.clone());
        let job = move |outcome: &mut Result<()>| {
            _ = reached.set(std::mem::replace(outcome, Ok(())).map(|()| process::now()))
        };
        self.0.send(Box::new(job)).unwrap();
        Ok(Box::new(fence))
    }
}

impl Fence for MockFence {
    fn is_reached(&self) -> bool {
        self.0.get().is_some()
    }

    fn wait(&self) -> Result<()> {
        self.time().map(drop)
    }

    fn time(&self) -> Result<u64> {
        self.0.wait().clone()
    }
}
