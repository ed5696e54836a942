//! A CUDA stream, and copies and fills on it.
#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::{self, CUmemorytype, CUstream};

use super::api::{cu, status};
use super::fence::{CudaFence, Passed, is_done};
use super::gpu::{Gpu, Raw, new_stream};
use super::graph::Graph;
use super::staging;
use crate::Result;
use crate::device::gpu::wait_until;
use crate::device::{Fence, Fences, Fill, Place, Recording, Stream, Strided, Transfer};

pub struct CudaStream {
    gpu: &'static Gpu,
    raw: Raw<CUstream>,
    /// All the work given so far is known to be done, so that a fence needs no trip to the GPU.
    is_drained: AtomicBool,
}

impl CudaStream {
    pub fn new(gpu: &'static Gpu) -> Result<CudaStream> {
        let _entered = gpu.enter()?;
        Ok(CudaStream { gpu, raw: new_stream()?, is_drained: AtomicBool::new(true) })
    }

    pub fn of(stream: &dyn Stream) -> &CudaStream {
        (stream as &dyn Any).downcast_ref().expect("it is our stream")
    }

    /// The stream, for more work to be put on it.
    pub fn for_work(&self) -> CUstream {
        self.is_drained.store(false, Relaxed);
        self.raw.0
    }

    fn drain(&self) -> Result<()> {
        let poll = || is_done(status!(cuStreamQuery(self.raw.0)));
        wait_until(|| Ok(self.is_drained.load(Relaxed) || poll()?))?;
        self.is_drained.store(true, Relaxed);
        Ok(())
    }

    fn copy_box(&self, &Transfer { to, from, extent }: &Transfer) -> Result<()> {
        let [width, height, depth] = extent;
        if extent[1..] == [1, 1] {
            return cu!(cuMemcpyAsync(
                to.start.address(),
                from.start.address(),
                width,
                self.for_work()
            ));
        }
        let side = |place| match place {
            Place::Host(address) => (CUmemorytype::CU_MEMORYTYPE_HOST, address as *mut _, 0),
            Place::Device(address) => (CUmemorytype::CU_MEMORYTYPE_DEVICE, null_mut(), address),
        };
        // One call takes many slices only if each is a whole number of rows from the last.
        let [target_pitch, source_pitch] = [to, from].map(|side| side.row_pitch.max(width));
        let is_regular = to.slice_pitch.is_multiple_of(target_pitch)
            && from.slice_pitch.is_multiple_of(source_pitch);
        let slices = if is_regular { depth } else { 1 };
        (0..depth).step_by(slices).try_for_each(|z| {
            let source = side(from.row(0, z));
            let target = side(to.row(0, z));
            let part = sys::CUDA_MEMCPY3D {
                srcXInBytes: 0,
                srcY: 0,
                srcZ: 0,
                srcLOD: 0,
                srcMemoryType: source.0,
                srcHost: source.1,
                srcDevice: source.2,
                srcArray: null_mut(),
                reserved0: null_mut(),
                srcPitch: source_pitch,
                srcHeight: height.max(from.slice_pitch / source_pitch),
                dstXInBytes: 0,
                dstY: 0,
                dstZ: 0,
                dstLOD: 0,
                dstMemoryType: target.0,
                dstHost: target.1,
                dstDevice: target.2,
                dstArray: null_mut(),
                reserved1: null_mut(),
                dstPitch: target_pitch,
                dstHeight: height.max(to.slice_pitch / target_pitch),
                WidthInBytes: width,
                Height: height,
                Depth: slices,
            };
            cu!(cuMemcpy3DAsync_v2(&raw const part, self.for_work()))
        })
    }
}

impl Stream for CudaStream {
    unsafe fn copy(&self, transfer: &Transfer) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the caller's promise.
        if let Some(outcome) = unsafe { staging::copy(self.gpu, self.raw.0, transfer) } {
            return outcome;
        }
        let Place::Host(_) = transfer.to.start else { return self.copy_box(transfer) };
        let wait = || {
            self.is_drained.store(false, Relaxed);
            self.drain()
        };
        // SAFETY: the caller's promise.
        if let Some(outcome) = unsafe { staging::read_small(self.gpu, self.raw.0, transfer, wait) }
        {
            return outcome;
        }
        // Unless the memory is pinned, the driver would itself wait, and spin while it did.
        self.drain()?;
        self.copy_box(transfer)?;
        self.drain()
    }

    /// Writes a word at a time where the pattern allows. Otherwise it writes the pattern once, and
    /// then doubles what is there.
    unsafe fn fill(&self, fill @ &Fill { to, extent, pattern }: &Fill) -> Result<()> {
        let _entered = self.gpu.enter()?;
        let stream = self.for_work();
        // Shared memory, which is all that a fill meets on the host's side, is the device's too.
        let start = to.start.address();
        let [width, ..] = extent;
        let to = Strided { start: Place::Device(start), ..to };
        let mut done = [width, 1, 1];
        if pattern.iter().all(|&byte| byte == pattern[0]) {
            cu!(cuMemsetD8Async(start, pattern[0], width, stream))?;
        } else if let Some(word) = fill.word().filter(|_| start.is_multiple_of(4)) {
            cu!(cuMemsetD32Async(start, word, width / 4, stream))?;
        } else {
            // The driver takes a copy of memory that is not pinned before it returns.
            let seed = pattern.repeat(width.min(4096) / pattern.len());
            done[0] = seed.len();
            cu!(cuMemcpyAsync(start, seed.as_ptr() as u64, seed.len(), stream))?;
        }
        to.doublings(done, extent).try_for_each(|transfer| self.copy_box(&transfer))
    }

    fn fences(&self) -> Option<&dyn Fences> {
        Some(self)
    }

    fn record(&self, work: &dyn Fn(&dyn Stream) -> Result<()>) -> Result<Box<dyn Recording>> {
        Ok(Box::new(Graph::record(self.gpu, work)?))
    }
}

impl Fences for CudaStream {
    fn insert(&self, timed: bool) -> Result<Box<dyn Fence>> {
        if !timed && self.is_drained.load(Relaxed) {
            return Ok(Box::new(Passed));
        }
        Ok(Box::new(CudaFence::new(self.gpu, self.raw.0, timed)?))
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        self.gpu.release(|_| cu!(cuStreamDestroy_v2(self.raw.0)));
    }
}
