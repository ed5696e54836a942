//! Carries a pipeline's calls of its `hexagon()` stages to the DSP.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use manylane_pipeline::{Result, buffer_counts};
use manylane_runtime::device::hexagon::{RemoteFunction, Simulator, Transport};

use super::described;

/// FastRPC's `remote_arg`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct RemoteBuffer {
    start: *mut u8,
    size: usize,
}

/// The DSP's half of a pipeline.
pub struct Remote {
    transport: Arc<dyn Transport>,
    skeleton: Box<dyn RemoteFunction>,
}

/// A call of a pipeline that has a DSP half. It makes its remote calls on the thread that began it.
struct Caller<'a> {
    remote: &'a Remote,
    error: RefCell<Option<manylane_runtime::Error>>,
}

thread_local!(static CALLER: Cell<*const Caller<'static>> = const { Cell::new(std::ptr::null()) });

impl Remote {
    /// Loads an object that exports the skeleton `symbol`.
    pub fn load(object: &[u8], symbol: &str) -> Result<Remote> {
        let transport = Simulator::shared().map_err(described)?;
        Ok(Remote { skeleton: transport.load(object, symbol).map_err(described)?, transport })
    }

    /// Runs the host's half, whose calls of [`offload`] come here.
    pub fn serve<T>(&self, host: impl FnOnce() -> T) -> Result<T> {
        let caller = Caller { remote: self, error: RefCell::new(None) };
        CALLER.set(std::ptr::from_ref(&caller).cast());
        let result = host();
        CALLER.set(std::ptr::null());
        caller.error.into_inner().map_or(Ok(result), |error| Err(described(error)))
    }

    /// # Safety
    /// There are as many buffers as `scalars` counts, the inputs readable and the outputs writable.
    unsafe fn invoke(
        &self,
        scalars: u32,
        buffers: *const RemoteBuffer,
    ) -> manylane_runtime::Result<u32> {
        let [inputs, outputs] = buffer_counts(scalars);
        // SAFETY: as the caller vouches.
        let buffers = unsafe { std::slice::from_raw_parts(buffers, inputs + outputs) };
        let first_like =
            |buffer| buffers.iter().position(|other| other == buffer).expect("it is there");
        let list = self.transport.allocate(8 * buffers.len())?;
        let (mut words, mut shared, mut before) = (Vec::<[u32; 2]>::new(), Vec::new(), Vec::new());
        for (at, buffer) in buffers.iter().enumerate() {
            // An array that is both read and written is shared once.
            if let Some(&earlier) = words.get(first_like(buffer)) {
                words.push(earlier);
            } else {
                shared.push(self.transport.allocate(buffer.size)?);
                let address = shared[shared.len() - 1].address();
                // SAFETY: the allocation is new, and as long as the buffer.
                unsafe {
                    self.transport.host_address(address).copy_from(buffer.start, buffer.size)
                };
                words.push([address as u32, buffer.size as u32]);
            }
            // SAFETY: it has just been filled, and the DSP does not know of it yet.
            before.extend((at >= inputs).then(|| unsafe { self.bytes(words[at]) }.to_vec()));
        }
        // SAFETY: the list has room for the words, and the host waits for the call.
        let result = unsafe {
            self.transport
                .host_address(list.address())
                .cast::<[u32; 2]>()
                .copy_from(words.as_ptr(), words.len());
            self.skeleton.call([scalars, list.address() as u32, 0, 0])?
        };
        for ((buffer, &place), before) in buffers.iter().zip(&words).skip(inputs).zip(before) {
            // SAFETY: the call is over. Only what it changed goes back, because the gaps between
            // an array's elements may be another's.
            unsafe {
                let changed = self.bytes(place).iter().zip(before).enumerate();
                changed
                    .filter(|(_, (now, before))| *now != before)
                    .for_each(|(at, (&now, _))| buffer.start.add(at).write(now));
            }
        }
        Ok(result)
    }

    /// # Safety
    /// The address and size are those of an allocation, which nothing writes meanwhile.
    unsafe fn bytes(&self, [address, size]: [u32; 2]) -> &[u8] {
        // SAFETY: as the caller vouches.
        unsafe {
            std::slice::from_raw_parts(self.transport.host_address(address.into()), size as usize)
        }
    }
}

/// What [`runtime::OFFLOAD`](manylane_pipeline::runtime::OFFLOAD) resolves to.
///
/// # Safety
/// It is called within [`Remote::serve`], with as many valid buffers as `scalars` counts.
pub unsafe extern "C" fn offload(scalars: u32, buffers: *const RemoteBuffer) -> u32 {
    // SAFETY: `serve` is still running, so its caller is alive.
    let (caller, result) = unsafe {
        let caller = &*CALLER.get();
        (caller, caller.remote.invoke(scalars, buffers))
    };
    result.unwrap_or_else(|error| {
        caller.error.replace(Some(error));
        1
    })
}
