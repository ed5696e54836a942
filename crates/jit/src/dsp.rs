//! Carries a pipeline's calls of its `hexagon()` stages to the DSP.
//!
//! What lies in shared memory, from the start of a vector on, is used where it is. Any other output
//! is computed in shared memory, by both sides, and copied out at the end. Of any other input, the
//! part that is read is copied in when a stage first needs it. No copy outlasts its call, so
//! unlike a GPU's buffers, these need no record of where they are.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use manylane_pipeline::{Result, buffer_counts};
use manylane_runtime::device::Allocation;
use manylane_runtime::device::hexagon::{RemoteFunction, Simulator, Transport};

use super::buffer::copy_elements;
use super::{Argument, Residence, View, device_error};

/// The DSP's code takes each array to start at a multiple of this.
const ALIGNMENT: u64 = 128;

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
    /// The positions of the arguments that it uses.
    parameters: Vec<usize>,
}

/// A call of a pipeline that has a DSP half. It makes its remote calls on the thread that began it.
struct Caller<'a> {
    remote: &'a Remote,
    /// The arguments that nothing writes during the call.
    inputs: &'a [Argument<'a>],
    /// The parts of those that have been copied.
    copies: RefCell<Vec<(RemoteBuffer, Box<dyn Allocation>)>>,
    /// What the pipeline has allocated.
    storage: RefCell<Vec<Box<dyn Allocation>>>,
    error: RefCell<Option<manylane_runtime::Error>>,
}

thread_local! {
    static CALLER: Cell<*const Caller<'static>> = const { Cell::new(std::ptr::null()) };
    static COPIED: Cell<u64> = const { Cell::new(0) };
}

/// The bytes of arguments that this thread's calls have copied to and from the DSP's memory.
pub fn bytes_copied_for_dsp() -> u64 {
    COPIED.get()
}

impl Remote {
    /// Loads an object that exports the skeleton `symbol`, by default onto the DSP that all share.
    pub fn load(
        transport: Option<Arc<dyn Transport>>,
        object: &[u8],
        symbol: &str,
        parameters: Vec<usize>,
    ) -> Result<Remote> {
        let transport = match transport {
            Some(transport) => transport,
            None => Simulator::shared().map_err(device_error)?,
        };
        let skeleton = transport.load(object, symbol).map_err(device_error)?;
        Ok(Remote { transport, skeleton, parameters })
    }

    /// Runs the host's half, whose calls of [`offload`] come here, on arguments that stand for
    /// the given ones. The outputs, which follow the `inputs`, must be writable.
    pub fn serve(
        &self,
        arguments: &[Argument],
        inputs: usize,
        host: impl FnOnce(&[Argument]) -> Result<()>,
    ) -> Result<()> {
        let mut standing_in = Vec::new();
        let mut outputs = Vec::new();
        let mut loans = Vec::new();
        for (position, argument) in arguments.iter().enumerate() {
            standing_in.push(match *argument {
                Argument::Scalar(ty, bits) => Argument::Scalar(ty, bits),
                Argument::Buffer(ref view) if position < inputs => view.shared().into(),
                Argument::Buffer(ref view) => {
                    loans.extend(view.residence().map(Residence::lend).transpose()?);
                    let mut origin = view.origin();
                    let span = view.addresses();
                    let is_foreign = self.in_place(origin.with_addr(span.start)).is_none();
                    if is_foreign && self.parameters.contains(&position) {
                        let memory = self.transport.allocate(span.len()).map_err(device_error)?;
                        origin = self.start_of(&*memory).wrapping_add(origin.addr() - span.start);
                        outputs.push((view, origin, memory));
                    }
                    // SAFETY: it is the output's memory, or as much again, kept until the end.
                    unsafe { View::from_raw(view.ty(), origin, view.dims(), true) }?.into()
                }
            });
        }
        let caller = Caller {
            remote: self,
            inputs: &arguments[..inputs],
            copies: RefCell::default(),
            storage: RefCell::default(),
            error: RefCell::default(),
        };
        CALLER.set(std::ptr::from_ref(&caller).cast());
        let outcome = host(&standing_in);
        CALLER.set(std::ptr::null());
        caller.error.into_inner().map_or(outcome, |error| Err(device_error(error)))?;
        for (view, origin, _memory) in outputs {
            let mut dims = view.dims().to_vec();
            dims.sort_by_key(|dim| dim.stride.unsigned_abs());
            // SAFETY: both have these dimensions, and the pipeline has written every element.
            unsafe { copy_elements(view.origin(), origin, &dims, view.ty().bytes() as usize) };
            COPIED.set(COPIED.get() + view.size_in_bytes() as u64);
        }
        Ok(())
    }

    fn start_of(&self, memory: &dyn Allocation) -> *mut u8 {
        self.transport.host_address(memory.address())
    }

    /// The DSP's address for an array that it can use where it is.
    fn in_place(&self, start: *const u8) -> Option<u64> {
        self.transport.dsp_address(start).filter(|address| address.is_multiple_of(ALIGNMENT))
    }
}

impl Caller<'_> {
    /// # Safety
    /// This is within [`Remote::serve`].
    unsafe fn with<T>(work: impl FnOnce(&Caller) -> manylane_runtime::Result<T>) -> Option<T> {
        // SAFETY: `serve` is still running, so its caller is alive.
        let caller = unsafe { &*CALLER.get() };
        work(caller).map_err(|error| caller.error.replace(Some(error))).ok()
    }

    /// # Safety
    /// The buffer is readable.
    unsafe fn copy_in(
        &self,
        buffer: RemoteBuffer,
    ) -> manylane_runtime::Result<Box<dyn Allocation>> {
        let memory = self.remote.transport.allocate(buffer.size)?;
        // SAFETY: the allocation is new, and as long as the buffer.
        unsafe { self.remote.start_of(&*memory).copy_from(buffer.start, buffer.size) };
        Ok(memory)
    }

    /// The DSP's address for a part of an input.
    fn input_address(&self, buffer: RemoteBuffer) -> Option<manylane_runtime::Result<u64>> {
        let holds = |argument: &Argument| matches!(argument, Argument::Buffer(view) if view.addresses().contains(&buffer.start.addr()));
        self.inputs.iter().any(holds).then(|| {
            let mut copies = self.copies.borrow_mut();
            if let Some((_, copy)) = copies.iter().find(|(original, _)| *original == buffer) {
                return Ok(copy.address());
            }
            // SAFETY: compiled code passes no more than an argument has.
            let copy = unsafe { self.copy_in(buffer) }?;
            COPIED.set(COPIED.get() + buffer.size as u64);
            Ok(copies.push_mut((buffer, copy)).1.address())
        })
    }

    /// # Safety
    /// All the buffers are readable, and those after the `inputs` are writable.
    unsafe fn invoke(
        &self,
        scalars: u32,
        buffers: &[RemoteBuffer],
        inputs: usize,
    ) -> manylane_runtime::Result<u32> {
        let Remote { transport, skeleton, .. } = self.remote;
        // The scalars, the status and the smallest storage lie on the host's stack.
        let mut temporaries = Vec::new();
        let mut words: Vec<[u32; 2]> = Vec::new();
        for (at, &buffer) in buffers.iter().enumerate() {
            let address = if let Some(same) = buffers[..at].iter().position(|&it| it == buffer) {
                words[same][0].into()
            } else if let Some(address) = self.remote.in_place(buffer.start) {
                address
            } else if let Some(address) = self.input_address(buffer) {
                address?
            } else {
                // SAFETY: as the caller vouches.
                temporaries.push_mut((buffer, unsafe { self.copy_in(buffer) }?)).1.address()
            };
            words.push([address as u32, buffer.size as u32]);
        }
        let list = RemoteBuffer { start: words.as_mut_ptr().cast(), size: size_of_val(&words[..]) };
        // SAFETY: the list is the words, and the host waits for the call.
        let result = unsafe {
            let list = self.copy_in(list)?;
            skeleton.call([scalars, list.address() as u32, 0, 0])?
        };
        for (buffer, copy) in temporaries.iter().filter(|it| buffers[inputs..].contains(&it.0)) {
            // SAFETY: the call is over, and the copy is as long as the buffer.
            unsafe { buffer.start.copy_from(transport.host_address(copy.address()), buffer.size) };
        }
        Ok(result)
    }
}

/// What [`runtime::OFFLOAD`](manylane_pipeline::runtime::OFFLOAD) resolves to.
///
/// # Safety
/// It is called within [`Remote::serve`], with as many valid buffers as `scalars` counts.
pub unsafe extern "C" fn offload(scalars: u32, buffers: *const RemoteBuffer) -> u32 {
    let [inputs, outputs] = buffer_counts(scalars);
    // SAFETY: as the caller vouches.
    unsafe {
        let buffers = std::slice::from_raw_parts(buffers, inputs + outputs);
        Caller::with(|caller| caller.invoke(scalars, buffers, inputs)).unwrap_or(1)
    }
}

/// # Safety
/// It is called within [`Remote::serve`].
pub unsafe extern "C" fn allocate(size: usize) -> *mut u8 {
    let allocate = |caller: &Caller| {
        let memory = caller.remote.transport.allocate(size)?;
        Ok(caller.remote.start_of(&**caller.storage.borrow_mut().push_mut(memory)))
    };
    // SAFETY: as the caller vouches.
    unsafe { Caller::with(allocate) }.unwrap_or_default()
}

/// # Safety
/// It is called within [`Remote::serve`], and the memory is not used again.
pub unsafe extern "C" fn free(start: *mut u8) {
    let free = |caller: &Caller| {
        caller.storage.borrow_mut().retain(|memory| caller.remote.start_of(&**memory) != start);
        Ok(())
    };
    // SAFETY: as the caller vouches.
    unsafe { Caller::with(free) };
}
