//! Devices, and the contexts that group them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use crate::device::{DeviceInfo, DeviceKind, Driver};
use crate::memory::WeakBuffer;
use crate::sync::{DropHooks, Locked, lock, once};
use crate::{Error, Result, ensure};

/// A processor that runs kernels.
#[derive(Clone)]
pub struct Device(Arc<dyn Driver>);

impl Device {
    pub fn new(driver: Arc<dyn Driver>) -> Device {
        Device(driver)
    }

    /// The devices of one kind. Looking for one kind wakes no other kind's driver.
    pub fn of_kind(kind: DeviceKind) -> &'static [Device] {
        static FOUND: [OnceLock<Vec<Device>>; 3] = [const { OnceLock::new() }; 3];
        once(&FOUND[kind as usize], || discover(kind).into_iter().map(Device).collect()).as_slice()
    }

    /// Every device, the CPU first.
    pub fn all() -> impl Iterator<Item = &'static Device> {
        DeviceKind::ALL.into_iter().flat_map(Device::of_kind)
    }

    /// The processor that this program runs on.
    pub fn cpu() -> Result<Device> {
        let found = Device::of_kind(DeviceKind::Cpu);
        ensure!(!found.is_empty(), DeviceNotFound, "the CPU device could not be opened");
        Ok(found[0].clone())
    }

    /// The processor again, as a device whose launches fail, with a report on standard error, if
    /// their kernel strays out of bounds, races, or diverges at a barrier.
    pub fn checked_cpu() -> Result<Device> {
        crate::device::cpu::open_in(crate::device::cpu::Mode::Checked).map(Device)
    }

    pub fn has_images(&self) -> bool {
        manylane_compiler::dialect(&self.info().target).has("__opencl_c_images")
    }

    pub fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    /// Whether kernels work on the host's memory, so that mapping copies nothing.
    pub fn uses_host_memory(&self) -> bool {
        self.0.memory().is_none()
    }

    pub(crate) fn driver(&self) -> &dyn Driver {
        &*self.0
    }
}

fn discover(kind: DeviceKind) -> Vec<Arc<dyn Driver>> {
    let opened: Result<Vec<Arc<dyn Driver>>> = match kind {
        DeviceKind::Cpu => crate::device::cpu::open().map(|cpu| vec![cpu]),
        DeviceKind::Gpu => crate::device::cuda::open_all(),
        DeviceKind::Accelerator => crate::device::hexagon::discover(),
    };
    // Listing devices has no way to return an error, and a missing device needs an explanation.
    opened.unwrap_or_else(|error| {
        crate::process::warn(&error);
        Vec::new()
    })
}

impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Hears of errors that no call can return: those of commands that have been enqueued.
pub type ErrorListener = Box<dyn Fn(&Error) + Send + Sync>;

/// Devices that share buffers, programs and events.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    devices: Vec<Device>,
    listener: Option<ErrorListener>,
    /// The live shared allocations, by address.
    shared: Mutex<BTreeMap<usize, WeakBuffer>>,
    /// The queues that have been made.
    queues: AtomicUsize,
    hooks: DropHooks,
}

impl Context {
    /// Residency has a bit for the host and one for each device.
    const MAX_DEVICES: usize = u64::BITS as usize - 1;

    pub fn new(devices: &[Device]) -> Result<Context> {
        Context::with_listener(devices, None)
    }

    pub fn with_listener(devices: &[Device], listener: Option<ErrorListener>) -> Result<Context> {
        let mut distinct = Vec::new();
        for device in devices {
            if !distinct.contains(device) {
                distinct.push(device.clone());
            }
        }
        let count = distinct.len();
        let most = Context::MAX_DEVICES;
        ensure!((1..=most).contains(&count), InvalidValue, "a context holds 1 to {most} devices");
        Ok(Context(Arc::new(Inner {
            devices: distinct,
            listener,
            shared: Mutex::default(),
            queues: AtomicUsize::new(0),
            hooks: DropHooks::default(),
        })))
    }

    /// Fails unless one of the devices has images and samplers.
    pub fn require_images(&self) -> Result<()> {
        let has_images = self.devices().iter().any(Device::has_images);
        crate::ensure!(has_images, InvalidOperation, "no device of the context has images");
        Ok(())
    }

    pub fn devices(&self) -> &[Device] {
        &self.0.devices
    }

    /// The place of `device` in [`Context::devices`].
    pub fn index_of(&self, device: &Device) -> Result<usize> {
        let index = self.devices().iter().position(|own| own == device);
        index.ok_or_else(|| Error::new(crate::ErrorKind::InvalidDevice, "not the context's device"))
    }

    /// Calls `hook` once the context and all that was made from it are gone, the latest hook first.
    pub fn on_drop(&self, hook: impl FnOnce() + Send + 'static) {
        self.0.hooks.push(hook);
    }

    /// Tells the listener of an error, if there is one.
    pub fn notify(&self, error: &Error) -> bool {
        self.0.listener.as_ref().map(|listener| listener(error)).is_some()
    }

    pub(crate) fn count_queue(&self) {
        self.0.queues.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn has_had_several_queues(&self) -> bool {
        self.0.queues.load(Ordering::Relaxed) > 1
    }

    pub(crate) fn check_same(&self, other: &Context) -> Result<()> {
        ensure!(self == other, InvalidContext, "the objects belong to different contexts");
        Ok(())
    }

    pub(crate) fn shared(&self) -> Locked<'_, BTreeMap<usize, WeakBuffer>> {
        lock(&self.0.shared)
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Context) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
