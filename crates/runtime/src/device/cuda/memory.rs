//! Memory on the GPU, pinned on the host, and shared between them.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice, CUmemoryPool};

use super::api::cu;
use super::gpu::{Gpu, Raw};
use crate::device::{Allocation, DeviceMemory};
use crate::{Result, ensure};

/// The freed bytes that a pool keeps. Getting memory from the system takes far longer than a launch.
const KEPT_BYTES: u64 = 1 << 30;

pub fn new_pool(device: CUdevice) -> Result<Raw<CUmemoryPool>> {
    let properties = sys::CUmemPoolProps {
        allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: device,
        },
        win32SecurityAttributes: null_mut(),
        reserved: [0; _],
    };
    let mut pool = null_mut();
    let mut kept = KEPT_BYTES;
    cu!(cuMemPoolCreate(&raw mut pool, &raw const properties))?;
    let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    cu!(cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()))?;
    Ok(Raw(pool))
}

struct Block {
    gpu: &'static Gpu,
    address: u64,
    source: Source,
}

enum Source {
    Pool,
    Driver,
    Host,
}

/// A kernel may read the whole word that holds an object's last byte.
fn in_words(size: usize) -> usize {
    size.next_multiple_of(4)
}

impl DeviceMemory for &'static Gpu {
    fn allocate(&self, size: usize) -> Result<Box<dyn Allocation>> {
        let size = in_words(size);
        let entered = self.enter()?;
        let mut address = 0;
        let Some(pool) = entered.0.pool else {
            cu!(cuMemAlloc_v2(&raw mut address, size))?;
            return Ok(Box::new(Block { gpu: self, address, source: Source::Driver }));
        };
        cu!(cuMemAllocFromPoolAsync(&raw mut address, size, pool.0, entered.0.stream.0))?;
        let block = Block { gpu: self, address, source: Source::Pool };
        cu!(cuStreamSynchronize(entered.0.stream.0))?;
        Ok(Box::new(block))
    }

    fn allocate_shared(&self, size: usize) -> Result<Box<dyn Allocation>> {
        let _entered = self.enter()?;
        let mut address = 0;
        cu!(cuMemAllocManaged(
            &raw mut address,
            in_words(size),
            sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32
        ))?;
        Ok(Box::new(Block { gpu: self, address, source: Source::Driver }))
    }

    fn adopt(&self, address: u64, size: usize) -> Result<i32> {
        let _entered = self.enter()?;
        let mut ordinal = 0;
        let is_ours = |address: u64| {
            let mut device = 0;
            let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
            cu!(cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address))
                .and_then(|()| cu!(cuDeviceGet(&raw mut device, ordinal)))
                .is_ok_and(|()| device == self.device)
        };
        let ends = [address, address.wrapping_add(size as u64).wrapping_sub(1)];
        ensure!(
            ends.into_iter().all(is_ours),
            InvalidValue,
            "the memory is not on {}",
            self.info.name
        );
        cu!(cuCtxSynchronize()).map(|()| ordinal)
    }

    fn allocate_pinned(&self, size: usize) -> Option<Box<dyn Allocation>> {
        let _entered = self.enter().ok()?;
        let mut pointer = null_mut();
        cu!(cuMemHostAlloc(&raw mut pointer, size, sys::CU_MEMHOSTALLOC_PORTABLE)).ok()?;
        Some(Box::new(Block { gpu: self, address: pointer as u64, source: Source::Host }))
    }
}

impl Allocation for Block {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Block {
    /// The runtime keeps memory until its commands are done, so no stream has to be waited for.
    fn drop(&mut self) {
        self.gpu.release(|session| match self.source {
            Source::Pool => cu!(cuMemFreeAsync(self.address, session.stream.0)),
            Source::Driver => cu!(cuMemFree_v2(self.address)),
            Source::Host => cu!(cuMemFreeHost(self.address as *mut _)),
        });
    }
}
