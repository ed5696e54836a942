//! Running a pipeline's kernels, and keeping its buffers in step on the host and the device.

mod call;
mod foreign;
mod installed;
mod mirror;
mod own;
mod residence;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use manylane_pipeline::{Error, Gpu, Kernels, Result, bail};
use manylane_runtime::device::DeviceKind;
use manylane_target::{Features, GpuModel, GpuTuning, Os, Target};

pub(super) use self::call::{Loaded, request};
pub use self::foreign::{CudaArray, CudaLoan, DeviceArray};
pub use self::residence::{Loan, Residence};
use manylane_api::{Context, Device};

/// A buffer or a kernel of one [`DeviceQueue`].
type Handle = Box<dyn Any + Send + Sync>;

enum KernelArgument<'a> {
    /// `origin` is the position of the element that offsets count from.
    Buffer {
        memory: &'a Handle,
        origin: i32,
        element_bytes: usize,
    },
    Bytes(&'a [u8]),
}

/// An OpenCL device with one in-order queue. Reads and writes wait, and launches do not. A buffer
/// may be dropped while a launch uses it.
///
/// This lies above the runtime's whole queue, so that another maker's driver can take its place.
trait DeviceQueue: Send + Sync {
    /// That of one of Manylane's own devices.
    fn context(&self) -> Option<&Context> {
        None
    }
    fn describe(&self) -> Gpu;
    /// Returns a handle for each of the kernels.
    fn build(&self, kernels: &Kernels) -> Result<Vec<Handle>>;
    fn allocate(&self, bytes: usize) -> Result<Handle>;
    /// # Safety
    /// As for [`manylane_runtime::Buffer::adopt`].
    #[expect(unsafe_code)]
    unsafe fn adopt(&self, _address: u64, _bytes: usize) -> Result<Handle> {
        bail!(Device, "only Manylane's own devices take other libraries' memory")
    }
    fn write(&self, buffer: &Handle, bytes: &[u8]) -> Result<()>;
    fn read(&self, buffer: &Handle, bytes: &mut [u8]) -> Result<()>;
    fn launch(
        &self,
        kernel: &Handle,
        arguments: &[KernelArgument],
        global: [usize; 3],
        local: [usize; 3],
    ) -> Result<()>;
    /// Waits for all launches, and reports one that failed.
    fn finish(&self) -> Result<()>;
}

/// The device on which a pipeline's block loops run. All pipelines on one device share a queue,
/// and so see one another's results there.
#[derive(Clone)]
pub struct Accelerator {
    queue: Arc<dyn DeviceQueue>,
    gpu: Gpu,
}

impl Accelerator {
    fn new(queue: Arc<dyn DeviceQueue>) -> Accelerator {
        Accelerator { gpu: queue.describe(), queue }
    }

    /// The first GPU that Manylane drives through this API.
    fn first(api: Os) -> Result<Accelerator> {
        match Device::of_kind(DeviceKind::Gpu).iter().find(|it| it.info().target.os == api) {
            Some(device) => Accelerator::own(device),
            None if api == Os::Cuda => {
                bail!(Device, "`cuda` needs an NVIDIA GPU and its driver, and there is none")
            }
            None => bail!(
                Device,
                "`vulkan` needs a GPU with Vulkan 1.2, and none is listed. MANYLANE_VULKAN=all also \
                 lists those that CUDA drives, and software rasterizers"
            ),
        }
    }

    /// A buffer is only freed once the device is done with it. So a loop that makes a new one for
    /// each result has to wait now and then, or it would run ahead until memory ran out.
    fn allocate(&self, bytes: usize) -> Result<Handle> {
        const MAX_AHEAD: usize = 512 << 20;
        static AHEAD: AtomicUsize = AtomicUsize::new(0);
        if AHEAD.fetch_add(bytes, Ordering::Relaxed) >= MAX_AHEAD {
            AHEAD.store(bytes, Ordering::Relaxed);
            self.queue.finish()?;
        }
        self.queue
            .allocate(bytes)
            .or_else(|_| self.queue.finish().and_then(|()| self.queue.allocate(bytes)))
    }

    /// Waits for all launches.
    pub(crate) fn finish(&self) -> Result<()> {
        self.queue.finish()
    }

    /// The one that a target with `cuda`, `vulkan` or `opencl` asks for. `MANYLANE_GPU_MODEL` names a model to
    /// take it for.
    pub fn for_target(target: &Target) -> Result<Option<Accelerator>> {
        let found = if target.has(Features::CUDA) {
            Accelerator::first(Os::Cuda)?
        } else if target.has(Features::VULKAN) {
            Accelerator::first(Os::Vulkan)?
        } else if target.has(Features::OPENCL) {
            Accelerator::new(installed::open()?)
        } else {
            return Ok(None);
        };
        let tuning = named_model()?.map_or(found.gpu.tuning, GpuModel::tuning);
        Ok(Some(found.with_tuning(tuning)))
    }

    /// Like [`Accelerator::for_target`], where a target without one is a mistake.
    pub fn required_by(target: &Target) -> Result<Accelerator> {
        let none =
            || Error::new(format!("`{target}` has no GPU: add `cuda`, `vulkan` or `opencl` to it"));
        Accelerator::for_target(target)?.ok_or_else(none)
    }

    /// One of Manylane's own devices. It stays open.
    pub fn own(device: &Device) -> Result<Accelerator> {
        own::open(device).map(Accelerator::new)
    }

    /// On one of Manylane's own devices, the context whose queue runs the stages. Kernels can share
    /// its buffers with them, through a [`DeviceArray`].
    pub fn context(&self) -> Option<&Context> {
        self.queue.context()
    }

    /// The same device, with automatic schedules and vectors of another shape.
    pub fn with_tuning(self, tuning: GpuTuning) -> Accelerator {
        Accelerator { gpu: Gpu { tuning, ..self.gpu }, ..self }
    }

    pub fn describe(&self) -> Gpu {
        self.gpu
    }
}

/// The model that `MANYLANE_GPU_MODEL` names, if it is set.
pub(super) fn named_model() -> Result<Option<GpuModel>> {
    let name = std::env::var("MANYLANE_GPU_MODEL").unwrap_or_default();
    match GpuModel::identify(&name) {
        _ if name.is_empty() => Ok(None),
        GpuModel::Unknown => bail!("MANYLANE_GPU_MODEL is {name:?}, which is no known model"),
        model => Ok(Some(model)),
    }
}

/// Runs stages on a context's queue, in order with its other commands.
impl From<&Context> for Accelerator {
    fn from(context: &Context) -> Accelerator {
        Accelerator::new(Arc::new(own::Own(context.clone())))
    }
}

/// Whether they are one queue, however tuned.
impl PartialEq for Accelerator {
    fn eq(&self, other: &Accelerator) -> bool {
        match self.context().zip(other.context()) {
            Some((ours, theirs)) => ours.queue().context() == theirs.queue().context(),
            None => Arc::ptr_eq(&self.queue, &other.queue),
        }
    }
}
