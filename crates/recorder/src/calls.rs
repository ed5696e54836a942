//! Calls through a table of OpenCL's entry points.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use anyhow::{Result, bail};
use manylane_recording::ImageLayout;
pub use opencl_sys::cl_icd::cl_icd_dispatch as Table;
use opencl_sys::*;

/// Calls an entry point that returns a status.
macro_rules! call {
    ($table:expr, $name:ident($($arg:expr),* $(,)?)) => {
        $crate::calls::status(
            stringify!($name),
            $table.$name.map_or(opencl_sys::CL_INVALID_OPERATION, |entry| entry($($arg),*)),
        )
    };
}

/// Calls an entry point that returns an object, and whose last argument is for the status.
macro_rules! create {
    ($table:expr, $name:ident($($arg:expr),* $(,)?)) => {{
        let mut code = opencl_sys::CL_INVALID_OPERATION;
        let made = $table.$name.map_or(std::ptr::null_mut(), |entry| entry($($arg,)* &mut code));
        $crate::calls::status(stringify!($name), code).map(|()| made)
    }};
}

/// Asks a `clGet…Info` for a list of numbers or handles.
macro_rules! ask_list {
    ($table:expr, $name:ident($($arg:expr),*)) => {
        $crate::calls::list(|room, place, size| {
            $crate::calls::call!($table, $name($($arg,)* room, place, size))
        })
    };
}

/// Asks a `clGet…Info` for one number or handle.
macro_rules! ask {
    ($table:expr, $name:ident($($arg:expr),*)) => {
        $crate::calls::one(|room, place| {
            $crate::calls::call!($table, $name($($arg,)* room, place, std::ptr::null_mut()))
        })
    };
}

/// Asks a `clGet…Info` for a string.
macro_rules! ask_text {
    ($($question:tt)*) => {
        $crate::calls::ask_list!($($question)*)
            .map(|bytes| String::from_utf8_lossy(&bytes).trim_end_matches('\0').trim().to_owned())
    };
}

pub(crate) use {ask, ask_list, ask_text, call, create};

pub fn status(entry_point: &str, code: cl_int) -> Result<()> {
    if code != CL_SUCCESS {
        bail!("{entry_point} gave {} ({code})", opencl3::error_codes::error_text(code));
    }
    Ok(())
}

/// # Safety
/// As for [`list`].
pub unsafe fn one<T: Copy>(ask: impl Fn(usize, *mut c_void) -> Result<()>) -> Result<T> {
    // SAFETY: the caller's promise.
    let mut answer: T = unsafe { std::mem::zeroed() };
    ask(size_of::<T>(), (&raw mut answer).cast()).map(|()| answer)
}

/// # Safety
/// Any bytes are a `T`, and `ask` writes no more than the room that it is given.
pub unsafe fn list<T: Copy>(
    ask: impl Fn(usize, *mut c_void, *mut usize) -> Result<()>,
) -> Result<Vec<T>> {
    let mut size = 0;
    ask(0, null_mut(), &mut size)?;
    // SAFETY: the caller's promise.
    let mut list = vec![unsafe { std::mem::zeroed::<T>() }; size / size_of::<T>()];
    if !list.is_empty() {
        ask(size_of_val(&list[..]), list.as_mut_ptr().cast(), null_mut())?;
    }
    Ok(list)
}

/// Memory that kernels use.
#[derive(Clone, Copy)]
pub enum Storage {
    Buffer { buffer: cl_mem, offset: usize },
    Image(cl_mem, ImageLayout),
    Shared(*mut c_void),
}

/// A queue, which may run its commands in any order.
#[derive(Clone, Copy)]
pub struct Queue {
    pub table: &'static Table,
    pub context: cl_context,
    pub handle: cl_command_queue,
}

impl Queue {
    /// # Safety
    /// The queue is alive.
    pub unsafe fn finish(self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.table, clFinish(self.handle)) }
    }

    /// Goes by way of a new buffer, since the host may be forbidden to read the memory itself.
    ///
    /// # Safety
    /// The queue and the memory are alive, and shared memory has `size` bytes.
    pub unsafe fn read(self, storage: Storage, size: usize) -> Result<Vec<u8>> {
        let Queue { table, context, handle } = self;
        let mut bytes = vec![0u8; size];
        let place = bytes.as_mut_ptr().cast();
        let no_event = null_mut();
        // SAFETY: the caller's promise. The reads block, and `place` has room for them.
        unsafe {
            if let Storage::Shared(from) = storage {
                call!(
                    table,
                    clEnqueueSVMMemcpy(handle, CL_TRUE, place, from, size, 0, null(), no_event)
                )?;
                return Ok(bytes);
            }
            let copy =
                create!(table, clCreateBuffer(context, CL_MEM_READ_WRITE, size, null_mut()))?;
            let read = self.copy_to_buffer(storage, copy, size).and_then(|()| {
                self.finish()?;
                call!(
                    table,
                    clEnqueueReadBuffer(handle, copy, CL_TRUE, 0, size, place, 0, null(), no_event)
                )
            });
            call!(table, clReleaseMemObject(copy))?;
            read.map(|()| bytes)
        }
    }

    unsafe fn copy_to_buffer(self, from: Storage, to: cl_mem, size: usize) -> Result<()> {
        let Queue { table, handle, .. } = self;
        let no_event = null_mut();
        // SAFETY: as for `read`. The driver checks the bounds.
        unsafe {
            match from {
                Storage::Buffer { buffer, offset } => {
                    call!(
                        table,
                        clEnqueueCopyBuffer(
                            handle,
                            buffer,
                            to,
                            offset,
                            0,
                            size,
                            0,
                            null(),
                            no_event
                        )
                    )
                }
                Storage::Image(image, layout) => {
                    let origin = ORIGIN.as_ptr();
                    let region = layout.region.as_ptr();
                    call!(
                        table,
                        clEnqueueCopyImageToBuffer(
                            handle,
                            image,
                            to,
                            origin,
                            region,
                            0,
                            0,
                            null(),
                            no_event
                        )
                    )
                }
                Storage::Shared(_) => bail!("shared memory is no buffer"),
            }
        }
    }
}

pub static ORIGIN: [usize; 3] = [0; 3];

/// The 64-bit words of some bytes, which is where pointers may lie.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word))
}
