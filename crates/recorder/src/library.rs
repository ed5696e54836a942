//! Loads an installable client driver with no loader between.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result};
use opencl_sys::*;

use crate::calls::{Table, status};

pub type LookUp = unsafe extern "C" fn(*const c_char) -> *mut c_void;
type ListPlatforms = unsafe extern "C" fn(cl_uint, *mut cl_platform_id, *mut cl_uint) -> cl_int;

/// A driver, which is never unloaded.
pub struct Library {
    /// Its `clGetExtensionFunctionAddress`.
    pub look_up: LookUp,
    pub platforms: Vec<Platform>,
}

#[derive(Clone, Copy)]
pub struct Platform {
    pub handle: cl_platform_id,
    pub table: *mut Table,
}

impl Library {
    /// # Safety
    /// The library is an installable client driver, or else harmless to load.
    pub unsafe fn open(path: &Path) -> Result<Library> {
        let refusal = "the library is not an OpenCL driver";
        // SAFETY: the caller's promise. `cl_khr_icd` gives these signatures, and says that a
        // platform starts with the address of its table.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(path)?));
            let look_up: LookUp =
                *library.get("clGetExtensionFunctionAddress").ok().context(refusal)?;
            let list: Option<ListPlatforms> =
                std::mem::transmute(look_up(c"clIcdGetPlatformIDsKHR".as_ptr()));
            let list = list.context(refusal)?;
            let mut count = 0;
            status("clIcdGetPlatformIDsKHR", list(0, null_mut(), &mut count))?;
            let mut handles = vec![null_mut(); count as usize];
            status("clIcdGetPlatformIDsKHR", list(count, handles.as_mut_ptr(), null_mut()))?;
            let platforms =
                handles.into_iter().map(|handle| Platform { handle, table: *handle.cast() });
            Ok(Library { look_up, platforms: platforms.collect() })
        }
    }
}
