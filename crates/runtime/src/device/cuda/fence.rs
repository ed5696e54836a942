//! Points in a stream, and waiting for them.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult, CUstream};

use super::api::{check, cu, status};
use super::gpu::{Gpu, Raw};
use crate::device::Fence;
use crate::device::gpu::{Timing, wait_until};
use crate::sync::lock;
use crate::{Result, bail, process};

/// CUDA gives the time between two events as a 32-bit float, which is only exact if it is short.
const EPOCH_NANOSECONDS: u64 = 1_000_000_000;

/// An event of CUDA's that has been recorded.
pub struct Mark {
    gpu: &'static Gpu,
    event: Raw<CUevent>,
}

impl Mark {
    pub fn new(gpu: &'static Gpu, stream: CUstream, timed: bool) -> Result<Mark> {
        let flags = if timed {
            CUevent_flags::CU_EVENT_DEFAULT
        } else {
            CUevent_flags::CU_EVENT_DISABLE_TIMING
        };
        let _entered = gpu.enter()?;
        let mut event = null_mut();
        cu!(cuEventCreate(&raw mut event, flags as u32))?;
        let mark = Mark { gpu, event: Raw(event) };
        cu!(cuEventRecord(event, stream))?;
        Ok(mark)
    }

    pub fn poll(&self) -> Result<bool> {
        let _entered = self.gpu.enter()?;
        is_done(status!(cuEventQuery(self.event.0)))
    }

    /// The seconds from `earlier` to this. Both are timed, and have been reached.
    pub fn since(&self, earlier: &Mark) -> Result<f64> {
        let _entered = self.gpu.enter()?;
        let mut milliseconds = 0.0;
        cu!(cuEventElapsedTime(&raw mut milliseconds, earlier.event.0, self.event.0))?;
        Ok(f64::from(milliseconds) * 1e-3)
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        self.gpu.release(|_| cu!(cuEventDestroy_v2(self.event.0)));
    }
}

/// The marks before and after some work.
pub struct Marks {
    pub start: Mark,
    pub end: Mark,
}

impl Timing for Marks {
    fn is_over(&self) -> bool {
        self.end.poll().unwrap_or(true)
    }

    fn seconds(&self) -> Result<f64> {
        wait_until(|| self.end.poll())?;
        self.end.since(&self.start)
    }
}

/// Reads the status of a query.
pub fn is_done(status: CUresult) -> Result<bool> {
    if status == CUresult::CUDA_ERROR_NOT_READY {
        Ok(false)
    } else {
        check("a command", status).map(|()| true)
    }
}

/// A recent mark, which ties the GPU's clock to the host's.
pub struct Epoch {
    mark: Mark,
    /// When it was reached, by the host's clock.
    time: u64,
}

pub struct CudaFence {
    mark: Mark,
    epoch: Option<Arc<Epoch>>,
}

impl CudaFence {
    pub fn new(gpu: &'static Gpu, stream: CUstream, timed: bool) -> Result<CudaFence> {
        let epoch = timed.then(|| epoch(gpu)).transpose()?;
        Ok(CudaFence { mark: Mark::new(gpu, stream, timed)?, epoch })
    }
}

fn epoch(gpu: &'static Gpu) -> Result<Arc<Epoch>> {
    let mut clock = lock(&gpu.clock);
    if let Some(recent) =
        clock.as_ref().filter(|epoch| process::now() - epoch.time < EPOCH_NANOSECONDS)
    {
        return Ok(recent.clone());
    }
    let mark = Mark::new(gpu, gpu.enter()?.0.stream.0, true)?;
    wait_until(|| mark.poll())?;
    Ok(clock.insert(Arc::new(Epoch { mark, time: process::now() })).clone())
}

impl Fence for CudaFence {
    fn is_reached(&self) -> bool {
        self.mark.poll().unwrap_or(true)
    }

    fn wait(&self) -> Result<()> {
        wait_until(|| self.mark.poll())
    }

    fn time(&self) -> Result<u64> {
        let Some(Epoch { mark: start, time }) = self.epoch.as_deref() else {
            bail!(ProfilingInfoNotAvailable, "the fence is not timed");
        };
        Ok(time + (self.mark.since(start)? * 1e9) as u64)
    }
}

/// A point that the stream had passed when it was asked for.
pub struct Passed;

impl Fence for Passed {
    fn is_reached(&self) -> bool {
        true
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn time(&self) -> Result<u64> {
        bail!(ProfilingInfoNotAvailable, "the fence is not timed")
    }
}
