//! NVIDIA's GPUs, through the CUDA driver, which is loaded if it is there.

mod api;
mod code;
mod fence;
mod gpu;
mod graph;
mod memory;
mod staging;
mod stream;
#[cfg(test)]
mod tests;

use std::ffi::CStr;
use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{CUdevice, CUresult, CUuuid};
use manylane_compiler::GpuKernel;
use manylane_ir::Module;
use manylane_simt::{Hardware, grids};
use manylane_target::{Target, WARP};

use self::api::{check, cu, status};
use self::fence::{Mark, Marks};
use self::gpu::Gpu;
use self::stream::CudaStream;
use super::gpu::{self as gpus, BlockShape, Timing};
use super::{DeviceInfo, DeviceKind, DeviceMemory, Driver, Executable, Sharing, Stream};
use crate::{Result, bail, ensure};

pub const NVIDIA: u32 = 0x10de;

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
    let target = Target::cuda(major, minor);
    let info = DeviceInfo {
        kind: DeviceKind::Gpu,
        target: target.clone(),
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        vendor_id: NVIDIA,
        compute_units: ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        clock_mhz: ask(CU_DEVICE_ATTRIBUTE_CLOCK_RATE).unwrap_or(0) / 1000,
        max_group_size: grids::MAX_BLOCK,
        max_item_sizes: [grids::MAX_BLOCK, grids::MAX_BLOCK, grids::MAX_BLOCK_DEPTH],
        sub_group_size: WARP,
        global_memory: memory as u64,
        max_allocation: memory as u64 / 2,
        local_memory: Hardware::of(&target).local_bytes,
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

    fn has_graphs(&self) -> bool {
        true
    }

    fn memory(&self) -> Option<&dyn DeviceMemory> {
        Some(&self.0)
    }

    fn load(&self, module: Arc<Module>, optimize: bool) -> Result<Arc<dyn Executable>> {
        gpus::load(Box::new(self.0), module, optimize)
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(CudaStream::new(self.0)?))
    }
}

impl gpus::Gpu for &'static Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(CudaStream::new(self)?))
    }

    fn assemble(&self, ptx: Vec<u8>) -> Result<Vec<u8>> {
        code::assemble(self, ptx)
    }

    fn load(&self, kernel: &GpuKernel, _: Option<BlockShape>) -> Result<Box<dyn gpus::Code>> {
        Ok(Box::new(code::Code::load(self, kernel)?))
    }

    fn time(&self, stream: &dyn Stream, work: &dyn Fn() -> Result<()>) -> Result<Box<dyn Timing>> {
        let mark = || Mark::new(self, CudaStream::of(stream).for_work(), true);
        let start = mark()?;
        work()?;
        Ok(Box::new(Marks { start, end: mark()? }))
    }
}
