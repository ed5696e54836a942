//! The library is also the layer that `manylane record` puts between a program and its loader, so
//! that there is no second library to ship. The layer does not start the driver.
#![allow(unsafe_code)]
#![allow(non_snake_case)]

use manylane_recorder::layer;
use opencl_sys::cl_icd::cl_icd_dispatch;

use crate::prelude::*;

/// # Safety
/// The arguments are as the specification of `cl_loader_layers` requires.
#[unsafe(no_mangle)]
unsafe extern "C" fn clGetLayerInfo(
    name: cl_uint,
    room: usize,
    value: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the caller's promise.
    unsafe { layer::info(name, room, value, size) }
}

/// # Safety
/// The arguments are as the specification of `cl_loader_layers` requires.
#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayer(
    count: cl_uint,
    target: *const cl_icd_dispatch,
    own_count: *mut cl_uint,
    own_table: *mut *const cl_icd_dispatch,
) -> cl_int {
    // SAFETY: the caller's promise.
    unsafe { layer::init(count, target, own_count, own_table) }
}

/// Newer loaders, such as ocl-icd 2.3.5, refuse a layer that lacks this and the next.
///
/// # Safety
/// The arguments are as the specification of `cl_loader_layers` requires.
#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayerWithProperties(
    count: cl_uint,
    target: *const cl_icd_dispatch,
    own_count: *mut cl_uint,
    own_table: *mut *const cl_icd_dispatch,
    _properties: *const cl_ulong,
) -> cl_int {
    // SAFETY: the caller's promise.
    unsafe { layer::init(count, target, own_count, own_table) }
}

/// The journal is always up to date, so there is nothing to do.
#[unsafe(no_mangle)]
extern "C" fn clDeinitLayer() -> cl_int {
    CL_SUCCESS
}
