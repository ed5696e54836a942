//! Puts the layer in place where the loader knows nothing of layers.
//!
//! Such a loader is offered this library as its only driver. The library loads the real one, writes
//! the hooks into that driver's table of entry points, and hands over its platforms.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::mem::offset_of;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use opencl_sys::*;
use rustix::mm::{MprotectFlags, mprotect};

use super::{below, extensions, install};
use crate::calls::{Table, ask_text};
use crate::library::{Library, LookUp, Platform};

/// Names the real driver, in the environment of a program that is recorded in this way.
pub const VARIABLE: &str = "MANYLANE_RECORDED_DRIVER";

/// In two entries of a driver's table, this tells a newer loader to make a table of its own.
const ICD2_MARK: usize = usize::from_be_bytes(*b"OPENCL31");

thread_local! {
    /// The real driver may be this very library.
    static IS_FORWARDING: Cell<bool> = const { Cell::new(false) };
}

/// Answers `clGetExtensionFunctionAddress` for the real driver, if this library stands in for one.
///
/// # Safety
/// `name` is null or a terminated string.
pub unsafe fn look_up(name: *const c_char) -> Option<*mut c_void> {
    static REAL: OnceLock<Option<LookUp>> = OnceLock::new();
    let path = std::env::var_os(VARIABLE)?;
    if name.is_null() || IS_FORWARDING.replace(true) {
        return None;
    }
    let real = REAL.get_or_init(|| {
        // SAFETY: the user has named this driver.
        let patched =
            unsafe { Library::open(path.as_ref()).and_then(|it| patch(&it).map(|()| it)) };
        let report = |why| eprintln!("manylane record: cannot use {}: {why:#}", path.display());
        patched.map(|library| library.look_up).map_err(report).ok()
    });
    // SAFETY: the caller's promise.
    let address = real.and_then(|real| unsafe {
        match CStr::from_ptr(name).to_bytes() {
            b"clGetPlatformInfo" => below().clGetPlatformInfo.map(|function| function as _),
            // These go with the mark.
            b"clIcdGetFunctionAddressForPlatformKHR" | b"clIcdSetPlatformDispatchDataKHR" => None,
            _ => Some(extensions::hooked(name, real(name))),
        }
    });
    IS_FORWARDING.set(false);
    Some(address.unwrap_or_default())
}

/// # Safety
/// No other thread uses the driver yet.
unsafe fn patch(library: &Library) -> Result<()> {
    let &Platform { handle, table } = library.platforms.first().context("it has no platform")?;
    // SAFETY: a table is all pointers, and has those of its platform's version. Once its pages are
    // writable, an entry may be replaced by a function with the same contract.
    unsafe {
        let version = ask_text!(*table, clGetPlatformInfo(handle, CL_PLATFORM_VERSION))?;
        let count = table_bytes(&version) / size_of::<usize>();
        let mut hooks = *install(table, count)?;
        if hooks.clGetPlatformIDs.is_some_and(|entry| entry as usize == ICD2_MARK) {
            hooks.clGetPlatformIDs = None;
            hooks.clUnloadCompiler = None;
        }
        let into_page = table.addr() % rustix::param::page_size();
        let bytes = into_page + count * size_of::<usize>();
        mprotect(
            table.byte_sub(into_page).cast(),
            bytes,
            MprotectFlags::READ | MprotectFlags::WRITE,
        )?;
        (&raw const hooks).cast::<usize>().copy_to(table.cast(), count);
    }
    Ok(())
}

/// A driver's table ends where the entry points of the next version of OpenCL would start.
fn table_bytes(version: &str) -> usize {
    match version.split(' ').nth(1).unwrap_or_default() {
        "1.0" => offset_of!(Table, clSetEventCallback),
        "1.1" => offset_of!(Table, clCreateSubDevices),
        "1.2" => offset_of!(Table, clCreateCommandQueueWithProperties),
        "2.0" => offset_of!(Table, clCloneKernel),
        "2.1" => offset_of!(Table, clSetProgramReleaseCallback),
        "2.2" => offset_of!(Table, clCreateBufferWithProperties),
        _ => offset_of!(Table, clSetContextDestructorCallback) + size_of::<usize>(),
    }
}
