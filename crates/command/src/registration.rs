//! Finds out whether the system's OpenCL loader offers the driver, and why not.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use libloading::Library;
use manylane_runtime::process::loader_message;

pub const LIBRARY: &str = "libmanylane_opencl.so";

/// Where loaders look for the `.icd` files that name drivers.
pub const VENDORS: &str = "/etc/OpenCL/vendors";

/// The variables that make a loader look elsewhere, the strongest first.
const OVERRIDES: [&str; 2] = ["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"];

/// Fails with the reason if a program that is started as this one was does not get the driver.
pub fn check() -> Result<()> {
    let loader = load(Path::new("libOpenCL.so.1"))
        .context("there is no OpenCL loader (Debian's is in the package ocl-icd-libopencl1)")?;
    if offers_driver(loader)? {
        return Ok(());
    }
    let is_set = |name| Some((name, env::var_os(name).filter(|value| !value.is_empty())?));
    let (place, chooser) = match OVERRIDES.into_iter().find_map(is_set) {
        Some((name, value)) => (PathBuf::from(value), format!(", which {name} chooses,")),
        None => (VENDORS.into(), String::new()),
    };
    let Some(driver) = drivers_in(&place).into_iter().find(|path| path.ends_with(LIBRARY)) else {
        bail!("{}{chooser} does not name the driver: see `manylane install`", place.display());
    };
    load(&driver).context("the driver is registered, but cannot be loaded")?;
    bail!(
        "the loader passes over {}. Some take only a folder for {}, and all ignore it in a program \
         with raised privileges",
        driver.display(),
        OVERRIDES[0]
    )
}

/// A library stays loaded, since drivers start threads that outlive their use.
fn load(path: &Path) -> Result<&'static Library> {
    // SAFETY: these are the libraries that any OpenCL program loads.
    let library = unsafe { Library::new(path) }.map_err(|error| anyhow!(loader_message(&error)))?;
    Ok(Box::leak(Box::new(library)))
}

fn offers_driver(loader: &Library) -> Result<bool> {
    type List = unsafe extern "C" fn(u32, *mut *mut c_void, *mut u32) -> i32;
    type Ask = unsafe extern "C" fn(*mut c_void, u32, usize, *mut u8, *mut usize) -> i32;
    const CL_PLATFORM_NAME: u32 = 0x0902;
    let mut platforms = [null_mut(); 64];
    // SAFETY: the functions have these types, and each is told how much room it has.
    unsafe {
        let list = loader.get::<List>("clGetPlatformIDs")?;
        let ask = loader.get::<Ask>("clGetPlatformInfo")?;
        list(platforms.len() as u32, platforms.as_mut_ptr(), null_mut());
        Ok(platforms.into_iter().filter(|platform| !platform.is_null()).any(|platform| {
            let mut name = [0; 256];
            ask(platform, CL_PLATFORM_NAME, name.len(), name.as_mut_ptr(), null_mut());
            name.starts_with(b"Manylane\0")
        }))
    }
}

/// The drivers that a folder of `.icd` files, one such file, or a library's own path stands for.
fn drivers_in(place: &Path) -> Vec<PathBuf> {
    let is_entry = |path: &Path| path.extension().is_some_and(|extension| extension == "icd");
    let entries = match fs::read_dir(place) {
        Ok(folder) => folder.flatten().map(|entry| entry.path()).collect(),
        Err(_) if is_entry(place) => vec![place.to_owned()],
        Err(_) => return vec![place.to_owned()],
    };
    let named = |entry: PathBuf| Some(fs::read_to_string(entry).ok()?.lines().next()?.into());
    entries.into_iter().filter(|entry| is_entry(entry)).filter_map(named).collect()
}
