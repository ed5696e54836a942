//! Loading the CUDA driver, and calling it.
//!
//! `cudarc` gives the types and signatures. Its own loader is not used: that prefers `libcuda.so`,
//! which in many build images is the toolkit's stub and not the driver.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::LazyLock;

use cudarc::driver::sys::CUresult;
use libloading::Library;

use crate::process::loader_message;
use crate::{Error, ErrorKind, Result};

pub static DRIVER: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    // SAFETY: loading NVIDIA's library runs only its own initializers.
    unsafe { Library::new("libcuda.so.1") }.map_err(|error| loader_message(&error))
});

/// Calls the CUDA driver, and yields its status.
macro_rules! status {
    ($name:ident($($arg:expr),* $(,)?)) => {{
        use $crate::device::cuda::api::{Declaration, find};
        use cudarc::driver::sys::{CUresult, $name};
        static ADDRESS: std::sync::LazyLock<Option<usize>> =
            std::sync::LazyLock::new(|| find(stringify!($name)));
        let declaration: unsafe fn($($crate::device::cuda::api::infer!($arg)),*) -> _ = $name;
        #[allow(unsafe_code)]
        match *ADDRESS {
            // SAFETY: the driver's function of this name has this signature. Callers pass live
            // handles, and pointers that are valid for what the call does.
            Some(address) => unsafe { declaration.at(address)($($arg),*) },
            None => CUresult::CUDA_ERROR_NOT_FOUND,
        }
    }};
}

/// Calls the CUDA driver, and makes a `Result` of its status.
macro_rules! cu {
    ($name:ident($($arg:expr),* $(,)?)) => {{
        let status = $crate::device::cuda::api::status!($name($($arg),*));
        $crate::device::cuda::api::check(stringify!($name), status)
    }};
}

macro_rules! infer {
    ($arg:expr) => {
        _
    };
}
pub(super) use {cu, infer, status};

pub fn find(name: &str) -> Option<usize> {
    // SAFETY: only the symbol's address is read.
    let symbol = unsafe { DRIVER.as_ref().ok()?.get::<*const ()>(name) };
    Some(*symbol.ok()? as usize)
}

/// A Rust function that has the signature of a C function.
pub trait Declaration {
    type Foreign;

    /// # Safety
    /// A C function of this signature lies at `address`.
    unsafe fn at(&self, address: usize) -> Self::Foreign {
        // SAFETY: `Foreign` is a pointer to such a function.
        unsafe { std::mem::transmute_copy(&address) }
    }
}

/// Implements [`Declaration`] for each number of parameters up to that of the names.
macro_rules! declarations {
    () => {
        declarations!(@one);
    };
    (@one $($param:ident)*) => {
        impl<$($param),*> Declaration for unsafe fn($($param),*) -> CUresult {
            type Foreign = unsafe extern "C" fn($($param),*) -> CUresult;
        }
    };
    ($first:ident $($rest:ident)*) => {
        declarations!(@one $first $($rest)*);
        declarations!($($rest)*);
    };
}
declarations!(A B C D E F G H I J K);

pub fn check(call: &str, status: CUresult) -> Result<()> {
    let kind = match status {
        CUresult::CUDA_SUCCESS => return Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::AllocationFailure,
        _ => ErrorKind::OutOfResources,
    };
    let mut text = c"unknown error".as_ptr();
    status!(cuGetErrorString(status, &raw mut text));
    // SAFETY: the driver gives a static string, or null for a code that it does not know.
    let text = if text.is_null() { c"unknown error" } else { unsafe { CStr::from_ptr(text) } };
    Err(Error::new(kind, format!("{call} failed on the GPU: {}", text.to_string_lossy())))
}
