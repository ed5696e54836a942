//! One GPU's context.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUmemoryPool, CUstream};

use super::api::cu;
use super::fence::Epoch;
use super::staging::Staging;
use crate::device::DeviceInfo;
use crate::{Error, Result, ensure, process};

/// A handle of the CUDA driver's.
#[derive(Clone, Copy)]
pub struct Raw<T>(pub T);

// SAFETY: the driver lets any thread use its handles.
unsafe impl<T> Send for Raw<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Raw<*mut T> {}

/// A GPU, which lasts as long as the process.
pub struct Gpu {
    pub info: DeviceInfo,
    pub clock: Mutex<Option<Arc<Epoch>>>,
    pub staging: Staging,
    pub device: CUdevice,
    /// What a block may have if its kernel asks, which is more than applications are told of.
    pub most_local_bytes: i32,
    has_pools: bool,
    generation: u32,
    session: OnceLock<Result<Session>>,
}

/// What is made when the GPU is first used.
pub struct Session {
    /// The primary context, which other users of CUDA in the process share.
    context: Raw<CUcontext>,
    /// For work that belongs to no queue.
    pub stream: Raw<CUstream>,
    pub pool: Option<Raw<CUmemoryPool>>,
}

/// While this lives, the GPU's context is the thread's current one.
pub struct Entered(pub &'static Session);

impl Drop for Entered {
    fn drop(&mut self) {
        _ = cu!(cuCtxPopCurrent_v2(null_mut()));
    }
}

impl Gpu {
    pub fn new(
        device: CUdevice,
        info: DeviceInfo,
        most_local_bytes: i32,
        has_pools: bool,
    ) -> &'static Gpu {
        Box::leak(Box::new(Gpu {
            info,
            clock: Mutex::new(None),
            staging: Staging::default(),
            device,
            most_local_bytes,
            has_pools,
            generation: process::generation(),
            session: OnceLock::new(),
        }))
    }

    pub fn enter(&'static self) -> Result<Entered> {
        ensure!(
            self.generation == process::generation(),
            DeviceNotAvailable,
            "NVIDIA's driver does not work in the child of a fork"
        );
        manylane_compiler::precede_late_destructors();
        let session = self.session.get_or_init(|| self.start()).as_ref().map_err(Error::clone)?;
        cu!(cuCtxPushCurrent_v2(session.context.0))?;
        Ok(Entered(session))
    }

    /// Frees something. That only fails when the context is lost, and all in it with it.
    pub fn release(&'static self, free: impl FnOnce(&Session) -> Result<()>) {
        _ = self.enter().and_then(|entered| free(entered.0));
    }

    fn start(&self) -> Result<Session> {
        let mut context = null_mut();
        cu!(cuDevicePrimaryCtxRetain(&raw mut context, self.device))?;
        cu!(cuCtxPushCurrent_v2(context))?;
        let parts = new_stream().and_then(|stream| {
            Ok((stream, self.has_pools.then(|| super::memory::new_pool(self.device)).transpose()?))
        });
        cu!(cuCtxPopCurrent_v2(null_mut()))?;
        parts.map(|(stream, pool)| Session { context: Raw(context), stream, pool })
    }
}

/// A stream that does not wait for the default one.
pub fn new_stream() -> Result<Raw<CUstream>> {
    let mut stream = null_mut();
    cu!(cuStreamCreate(&raw mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
    Ok(Raw(stream))
}
