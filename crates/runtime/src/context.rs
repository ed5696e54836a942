//! Devices, and the contexts that group them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use manylane_compiler::Dialect;
use manylane_target::Target;

use crate::device::cpu::SubDevice;
use crate::device::{DeviceInfo, DeviceKind, Driver, Sharing};
use crate::queue::Scheduler;
use crate::sync::{DropHooks, lock, once};
use crate::{Error, ErrorKind, Result, ensure};

/// A processor that runs kernels.
#[derive(Clone)]
pub struct Device(Arc<dyn Driver>);

impl Device {
    pub fn new(driver: Arc<dyn Driver>) -> Device {
        Device(driver)
    }

    /// The devices of one kind. Looking for one kind wakes no other kind's driver.
    pub fn of_kind(kind: DeviceKind) -> &'static [Device] {
        discover(kind).as_deref().unwrap_or_default()
    }

    /// Why there is no device of this kind, if there is none.
    pub fn absence(kind: DeviceKind) -> Option<&'static Error> {
        discover(kind).as_ref().err()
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
        self.dialect().has("__opencl_c_images")
    }

    /// Its OpenCL C. Some programs query a device before each launch, so this is worked out once.
    pub fn dialect(&self) -> Arc<Dialect> {
        static KNOWN: Mutex<Vec<(Target, Arc<Dialect>)>> = Mutex::new(Vec::new());
        let target = &self.info().target;
        let mut known = lock(&KNOWN);
        let index = known.iter().position(|it| it.0 == *target).unwrap_or_else(|| {
            known.push((target.clone(), manylane_compiler::dialect(target).into()));
            known.len() - 1
        });
        known[index].1.clone()
    }

    pub fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    /// Whether kernels work on the host's memory, so that mapping copies nothing.
    pub fn uses_host_memory(&self) -> bool {
        self.0.memory().is_none()
    }

    /// Whether buffers lie in the host's memory, even if the device has other addresses for them.
    pub fn is_integrated(&self) -> bool {
        self.0.memory().is_none_or(|memory| memory.is_unified())
    }

    /// Whether the device can use [unified](crate::Buffer::unified) memory.
    pub fn shares_memory(&self) -> bool {
        self.info().sharing != Sharing::None
    }

    /// Tells the device from the machine's others, and is the same in every process.
    pub fn uuid(&self) -> [u8; 16] {
        self.0.uuid().unwrap_or_else(|| crate::device::uuid_of(&self.info().name))
    }

    /// The most sub-devices that [`Device::partition`] makes, which is 0 if it makes none.
    pub fn most_sub_devices(&self) -> u32 {
        let DeviceInfo { kind, compute_units, .. } = *self.info();
        if kind == DeviceKind::Cpu && compute_units > 1 { compute_units } else { 0 }
    }

    /// Divides the device into parts with these numbers of compute units.
    pub fn partition(&self, units: &[u32]) -> Result<Vec<Device>> {
        let most = self.most_sub_devices();
        ensure!(most > 0, InvalidValue, "the device cannot be partitioned");
        let total: u64 = units.iter().copied().map(u64::from).sum();
        ensure!(
            !units.contains(&0) && (1..=most.into()).contains(&total),
            InvalidPartitionCount,
            "{most} compute units cannot be divided into {units:?}"
        );
        Ok(SubDevice::divide(self, units).map(|part| Device(Arc::new(part))).collect())
    }

    /// The device that this is a part of.
    pub fn parent(&self) -> Option<&Device> {
        self.0.as_sub_device().map(SubDevice::parent)
    }

    pub(crate) fn driver(&self) -> &dyn Driver {
        &*self.0
    }
}

fn discover(kind: DeviceKind) -> &'static Result<Vec<Device>> {
    static FOUND: [OnceLock<Result<Vec<Device>>>; 3] = [const { OnceLock::new() }; 3];
    once(&FOUND[kind as usize], || {
        let opened: Result<Vec<Arc<dyn Driver>>> = match kind {
            DeviceKind::Cpu => crate::device::cpu::open().map(|cpu| vec![cpu]),
            DeviceKind::Gpu => crate::device::open_all_gpus(),
            DeviceKind::Accelerator => crate::device::hexagon::discover(),
        };
        // Listing devices has no way to return an error, and a broken device needs an explanation.
        if let Some(error) = opened.as_ref().err().filter(|it| it.kind != ErrorKind::DeviceNotFound)
        {
            crate::process::warn(error);
        }
        Ok(opened?.into_iter().map(Device).collect())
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
    queues: Mutex<Vec<Weak<Scheduler>>>,
    queues_made: AtomicUsize,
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
            queues: Mutex::default(),
            queues_made: AtomicUsize::new(0),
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
        index.ok_or_else(|| Error::new(ErrorKind::InvalidDevice, "not the context's device"))
    }

    /// Calls `hook` once the context and all that was made from it are gone, the latest hook first.
    pub fn on_drop(&self, hook: impl FnOnce() + Send + 'static) {
        self.0.hooks.push(hook);
    }

    /// Tells the listener of an error, if there is one.
    pub fn notify(&self, error: &Error) -> bool {
        self.0.listener.as_ref().map(|listener| listener(error)).is_some()
    }

    pub(crate) fn add_queue(&self, queue: &Arc<Scheduler>) {
        self.0.queues_made.fetch_add(1, Ordering::Relaxed);
        let mut queues = lock(&self.0.queues);
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(queue));
    }

    /// The queues that are open or still hold commands.
    pub(crate) fn queues(&self) -> Vec<Arc<Scheduler>> {
        lock(&self.0.queues).iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn has_had_several_queues(&self) -> bool {
        self.0.queues_made.load(Ordering::Relaxed) > 1
    }

    pub(crate) fn check_same(&self, other: &Context) -> Result<()> {
        ensure!(self == other, InvalidContext, "the objects belong to different contexts");
        Ok(())
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Context) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
