//! NVIDIA's GPUs, through the CUDA driver, which is loaded if it is there.
//!
//! A kernel's first launch runs *plain* code, with a thread for each work-item (`kernel`). If that
//! takes long, the kernel is compiled in the background under several plans, which later launches
//! try in turn, and the fastest stays (`tuning`).

mod api;
mod code;
mod fence;
mod gpu;
mod kernel;
mod memory;
mod staging;
mod stream;
#[cfg(test)]
mod tests;
mod tuning;

use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{CUdevice, CUresult, CUuuid};
use manylane_compiler::ProgramData;
use manylane_ir::{FuncId, Module, PrimaryMap};
use manylane_simt::{STATIC_LOCAL_BYTES, grids};
use manylane_target::{Target, WARP};

use self::api::{check, cu, status};
use self::gpu::Gpu;
use self::kernel::CudaKernel;
use self::stream::CudaStream;
use super::{
    Allocation, DeviceInfo, DeviceKernel, DeviceKind, DeviceMemory, Driver, Executable, Place,
    Sharing, Stream, Transfer,
};
use crate::{Result, bail, ensure};

const NVIDIA: u32 = 0x10de;

/// CUDA 12.1, the first to take the PTX that we write.
const OLDEST_DRIVER: i32 = 12_010;

/// The GPUs from Volta on. This makes no CUDA context.
pub fn open_all() -> Result<Vec<Arc<dyn Driver>>> {
    if let Err(why) = &*api::DRIVER {
        bail!(DeviceNotFound, "NVIDIA's driver could not be loaded: {why}");
    }
    match status!(cuInit(0)) {
        CUresult::CUDA_ERROR_NO_DEVICE => {
            bail!(DeviceNotFound, "NVIDIA's driver finds none, or CUDA_VISIBLE_DEVICES hides all")
        }
        status => check("cuInit", status)?,
    }
    let mut version = 0;
    let mut count = 0;
    cu!(cuDriverGetVersion(&raw mut version))?;
    ensure!(
        version >= OLDEST_DRIVER,
        DeviceNotAvailable,
        "NVIDIA GPUs need a driver for CUDA 12.1 or later"
    );
    cu!(cuDeviceGetCount(&raw mut count))?;
    let gpus: Result<Vec<_>> = (0..count).filter_map(|ordinal| open(ordinal).transpose()).collect();
    let gpus = gpus?;
    ensure!(!gpus.is_empty(), DeviceNotFound, "NVIDIA GPUs need compute capability 7.0 or later");
    Ok(gpus)
}

fn open(ordinal: i32) -> Result<Option<Arc<dyn Driver>>> {
    let (mut device, mut memory, mut name): (CUdevice, _, _) = (0, 0, [0_u8; 256]);
    cu!(cuDeviceGet(&raw mut device, ordinal))?;
    cu!(cuDeviceTotalMem_v2(&raw mut memory, device))?;
    cu!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
    let ask = |attribute| {
        let mut value = 0;
        cu!(cuDeviceGetAttribute(&raw mut value, attribute, device)).map(|()| value as u32)
    };
    let model = (
        ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
    );
    // The driver compiles the PTX of one model for any later one.
    let Some((major, minor)) = [(9, 0), (8, 0), (7, 0)].into_iter().find(|&known| known <= model)
    else {
        return Ok(None);
    };
    let shares = ask(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0;
    let info = DeviceInfo {
        kind: DeviceKind::Gpu,
        target: Target::cuda(major, minor),
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        vendor_id: NVIDIA,
        compute_units: ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        clock_mhz: ask(CU_DEVICE_ATTRIBUTE_CLOCK_RATE).unwrap_or(0) / 1000,
        max_group_size: grids::MAX_BLOCK,
        max_item_sizes: [grids::MAX_BLOCK, grids::MAX_BLOCK, grids::MAX_BLOCK_DEPTH],
        sub_group_size: WARP,
        global_memory: memory as u64,
        max_allocation: memory as u64 / 2,
        local_memory: STATIC_LOCAL_BYTES,
        cache_size: ask(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
        cache_line: 128,
        sharing: if shares { Sharing::Coarse } else { Sharing::None },
    };
    let most_local_bytes = ask(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as i32;
    let has_pools = ask(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0;
    Ok(Some(Arc::new(Cuda(Gpu::new(device, info, most_local_bytes, has_pools)))))
}

struct Cuda(&'static Gpu);

// SAFETY: allocations and fences are the CUDA driver's, and no kernel is called confined.
#[expect(unsafe_code)]
unsafe impl Driver for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    fn uuid(&self) -> Option<[u8; 16]> {
        let mut uuid = CUuuid { bytes: [0; 16] };
        cu!(cuDeviceGetUuid_v2(&raw mut uuid, self.0.device)).ok()?;
        Some(uuid.bytes.map(|byte| byte as u8))
    }

    fn memory(&self) -> Option<&dyn DeviceMemory> {
        Some(&self.0)
    }

    fn load(&self, mut module: Arc<Module>, optimize: bool) -> Result<Arc<dyn Executable>> {
        let kernels = module.functions.values().map(|_| OnceLock::new()).collect();
        let variables = self.place_variables(&mut module)?;
        let program = Arc::new(Program { gpu: self.0, module, optimize, variables });
        Ok(Arc::new(Loaded { program, kernels }))
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(CudaStream::new(self.0)?))
    }
}

impl Cuda {
    #[expect(unsafe_code)]
    fn place_variables(&self, module: &mut Arc<Module>) -> Result<Option<Variables>> {
        let layout = ProgramData::with_rings(module);
        if layout.size == 0 {
            return Ok(None);
        }
        let memory = self.0.allocate((layout.size + u64::from(layout.align)) as usize)?;
        let address = memory.address().next_multiple_of(layout.align.into());
        let mut bytes = vec![0; layout.size as usize];
        layout.initialize(module, &mut bytes, address);
        let stream = self.stream()?;
        let from = Place::Host(bytes.as_ptr() as u64);
        // SAFETY: both sides are that large, and the copy is waited for.
        unsafe { stream.copy(&Transfer::flat(Place::Device(address), from, bytes.len())) }
            .and(stream.synchronize())?;
        layout.lower(Arc::make_mut(module));
        Ok(Some(Variables { address, _memory: memory }))
    }
}

/// What the kernels of a program share.
struct Program {
    gpu: &'static Gpu,
    module: Arc<Module>,
    optimize: bool,
    variables: Option<Variables>,
}

/// A program's variables on the GPU.
struct Variables {
    address: u64,
    _memory: Box<dyn Allocation>,
}

struct Loaded {
    program: Arc<Program>,
    kernels: PrimaryMap<FuncId, OnceLock<Arc<CudaKernel>>>,
}

impl Executable for Loaded {
    fn kernel(&self, function: FuncId) -> Result<Arc<dyn DeviceKernel>> {
        let make = || Arc::new(CudaKernel::new(self.program.clone(), function));
        Ok(crate::sync::once(&self.kernels[function], make).clone())
    }
}
