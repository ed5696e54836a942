//! GPUs of any maker, through Vulkan's loader, which is loaded if it is there.
//!
//! `adapter` asks what a GPU has, and `probe` tries what Vulkan does not promise. A `session` is the
//! logical device, with its `memory` and its one `queue`, which every `stream` records into.

mod adapter;
mod code;
mod memory;
mod probe;
mod queue;
mod session;
mod stream;

use std::sync::Arc;

use ash::vk;
use manylane_compiler::{GpuKernel, on_compiler_thread};
use manylane_ir::Module;
use manylane_linux::may_have_gpu;
use manylane_target::{Target, VulkanFeatures, VulkanProfile};

use self::adapter::Adapter;
use self::memory::Side;
use self::session::check;
use self::stream::{Stamps, VulkanStream};
use super::gpu::{self, BlockShape, Code, Gpu, Timing};
use super::{Allocation, DeviceInfo, DeviceMemory, Driver, Executable, Stream, cuda};
use crate::{Error, ErrorKind, Result, bail, ensure};

/// Which GPUs `MANYLANE_VULKAN` asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Listing {
    /// The hardware that CUDA does not drive.
    Usual,
    None,
    All,
    /// All, and none through CUDA.
    Only,
}

/// The GPUs that CUDA drives, and then those that Vulkan does.
pub fn open_all_gpus() -> Result<Vec<Arc<dyn Driver>>> {
    let listing = match std::env::var("MANYLANE_VULKAN").unwrap_or_default().as_str() {
        "" => Listing::Usual,
        "0" => Listing::None,
        "all" => Listing::All,
        "only" => Listing::Only,
        other => bail!(InvalidValue, "MANYLANE_VULKAN is `{other}`, and not `all`, `only` or `0`"),
    };
    match listing {
        Listing::None => return cuda::open_all(),
        Listing::Only => return open(listing, &[]),
        _ => {}
    }
    let of_cuda = cuda::open_all();
    match (open(listing, of_cuda.as_deref().unwrap_or_default()), of_cuda) {
        (Ok(ours), Ok(theirs)) => Ok([theirs, ours].concat()),
        (Ok(found), Err(error)) | (Err(error), Ok(found)) => {
            warn_unless_absent(&error);
            Ok(found)
        }
        (Err(ours), Err(theirs)) => {
            let kind = if ours.kind == ErrorKind::DeviceNotFound { theirs.kind } else { ours.kind };
            Err(Error::new(kind, format!("{theirs}; {ours}")))
        }
    }
}

fn warn_unless_absent(error: &Error) {
    if error.kind != ErrorKind::DeviceNotFound {
        crate::process::warn(error);
    }
}

fn open(listing: Listing, of_cuda: &[Arc<dyn Driver>]) -> Result<Vec<Arc<dyn Driver>>> {
    // A GPU that the user has hidden from CUDA must not come back through Vulkan.
    let skips_nvidia = !of_cuda.is_empty() || std::env::var_os("CUDA_VISIBLE_DEVICES").is_some();
    let is_usual = listing == Listing::Usual;
    ensure!(!is_usual || may_have_gpu(skips_nvidia), DeviceNotFound, "Vulkan has no other GPU");
    let left_out = features_left_out()?;
    let list = || {
        let instance = new_instance()?;
        // SAFETY: the instance is valid.
        #[expect(unsafe_code)]
        let found = unsafe { instance.enumerate_physical_devices() }.unwrap_or_default();
        let mut reasons = Vec::new();
        let mut gpus = Vec::<Arc<dyn Driver>>::new();
        for physical in found {
            let opened = Adapter::new(instance, physical, left_out).and_then(|adapter| {
                let is_shunned = adapter.is_software || skips_nvidia && adapter.is_nvidia();
                ensure!(
                    !(is_usual && is_shunned),
                    DeviceNotFound,
                    "{} is only listed under MANYLANE_VULKAN=all",
                    adapter.info.name
                );
                let adapter = &*Box::leak(Box::new(adapter));
                let features = (adapter.profile.features | probe::run(adapter)?) - left_out;
                let describe = || format!("{:#?}\n", VulkanProfile { features, ..adapter.profile });
                manylane_compiler::trace("vulkan", &adapter.info.name, describe);
                Ok(Vulkan::new(adapter, features))
            });
            match opened {
                Ok(gpu) => gpus.push(Arc::new(gpu)),
                Err(error) => {
                    warn_unless_absent(&error);
                    reasons.push(error.message);
                }
            }
        }
        reasons.extend(reasons.is_empty().then(|| "Vulkan finds no GPU".to_owned()));
        ensure!(!gpus.is_empty(), DeviceNotFound, "{}", reasons.join("; "));
        Ok(gpus)
    };
    // Drivers want a large stack, and the threads that they start take over its floating-point mode.
    on_compiler_thread(|| Ok(list())).map_err(Error::of_compiler)?
}

/// What `MANYLANE_VULKAN_WITHOUT` names.
fn features_left_out() -> Result<VulkanFeatures> {
    let list = std::env::var("MANYLANE_VULKAN_WITHOUT").unwrap_or_default();
    let named = |word: &str| {
        VulkanFeatures::from_name(&word.to_uppercase()).ok_or_else(|| {
            let known = VulkanFeatures::all().iter_names().map(|(name, _)| name.to_lowercase());
            let known = known.collect::<Vec<_>>().join(", ");
            let message =
                format!("MANYLANE_VULKAN_WITHOUT names `{word}`, which is none of {known}");
            Error::new(ErrorKind::InvalidValue, message)
        })
    };
    list.split(',').map(str::trim).filter(|word| !word.is_empty()).map(named).collect()
}

/// It lasts as long as the process.
#[expect(unsafe_code)]
fn new_instance() -> Result<&'static ash::Instance> {
    // SAFETY: this is the system's loader, which is never unloaded.
    let entry = match unsafe { ash::Entry::load() } {
        Ok(entry) => Box::leak(Box::new(entry)),
        Err(error) => bail!(DeviceNotFound, "Vulkan's loader could not be loaded: {error}"),
    };
    let application =
        vk::ApplicationInfo::default().engine_name(c"Manylane").api_version(vk::API_VERSION_1_2);
    let info = vk::InstanceCreateInfo::default().application_info(&application);
    // SAFETY: the description is valid.
    match unsafe { entry.create_instance(&info, None) } {
        Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER) => bail!(DeviceNotFound, "Vulkan has no driver"),
        made => Ok(Box::leak(Box::new(check("vkCreateInstance", made)?))),
    }
}

/// A GPU, and what its code may count on.
#[derive(Clone)]
struct Vulkan {
    adapter: &'static Adapter,
    info: Arc<DeviceInfo>,
}

impl Vulkan {
    fn new(adapter: &'static Adapter, features: VulkanFeatures) -> Vulkan {
        let target = Target::vulkan(VulkanProfile { features, ..adapter.profile });
        Vulkan { adapter, info: Arc::new(DeviceInfo { target, ..adapter.info.clone() }) }
    }
}

// SAFETY: allocations and fences are the Vulkan driver's, and no kernel is called confined.
#[expect(unsafe_code)]
unsafe impl Driver for Vulkan {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn uuid(&self) -> Option<[u8; 16]> {
        Some(self.adapter.uuid)
    }

    fn memory(&self) -> Option<&dyn DeviceMemory> {
        Some(self)
    }

    fn load(&self, module: Arc<Module>, optimize: bool) -> Result<Arc<dyn Executable>> {
        gpu::load(Box::new(self.clone()), module, optimize)
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(VulkanStream::new(self.adapter)?))
    }
}

impl DeviceMemory for Vulkan {
    fn allocate(&self, size: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(self.adapter.session()?.allocate(size, Side::Device)?))
    }

    fn allocate_pinned(&self, size: usize) -> Option<Box<dyn Allocation>> {
        Some(Box::new(self.adapter.session().ok()?.allocate(size, Side::Host).ok()?))
    }

    fn is_unified(&self) -> bool {
        self.adapter.profile.has(VulkanFeatures::UNIFIED_MEMORY)
    }
}

impl Gpu for Vulkan {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Driver::stream(self)
    }

    /// Vulkan's drivers keep their machine code in caches of their own.
    fn assemble(&self, shader: Vec<u8>) -> Result<Vec<u8>> {
        Ok(shader)
    }

    fn load(&self, kernel: &GpuKernel, shape: Option<BlockShape>) -> Result<Box<dyn Code>> {
        Ok(Box::new(code::Code::load(self.adapter, kernel, shape)?))
    }

    fn time(&self, stream: &dyn Stream, work: &dyn Fn() -> Result<()>) -> Result<Box<dyn Timing>> {
        let stream = VulkanStream::of(stream);
        let start = stream.stamp()?;
        work()?;
        Ok(Box::new(Stamps { start, end: stream.stamp()? }))
    }
}
