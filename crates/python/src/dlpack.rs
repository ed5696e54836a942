//! DLPack 1, by which array libraries lend each other their memory. The layouts are `dlpack.h`'s.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use manylane::pipeline::{CudaLoan, Memory, Type};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};

use crate::OrRaise;
use crate::array::{Array, refusal};

const VERSION: [u32; 2] = [1, 0];
const VERSIONED: &CStr = c"dltensor_versioned";
const UNVERSIONED: &CStr = c"dltensor";

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

const READ_ONLY: u64 = 1 << 0;
const IS_COPIED: u64 = 1 << 1;

/// The stream that a consumer names if it has no other: CUDA's legacy default one.
const DEFAULT_STREAM: i32 = 1;

/// Each code of a type, and how the names of its types start.
const TYPE_CODES: [(u8, &str); 5] =
    [(0, "int"), (1, "uint"), (2, "float"), (4, "bfloat"), (6, "bool")];

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null stands for C's order with no gaps.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Unversioned)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Versioned)>,
    flags: u64,
    tensor: Tensor,
}

/// Another library's array. Its axes are in that library's order.
pub struct Imported {
    pub is_on_gpu: bool,
    pub ty: Type,
    pub address: usize,
    pub shape: Vec<usize>,
    /// In bytes.
    pub strides: Option<Vec<isize>>,
    pub is_writable: bool,
    /// It keeps the memory in place.
    pub owner: Py<PyAny>,
}

/// Borrows the memory of an object with `__dlpack__`. `name` is for messages.
pub fn import(object: &Bound<PyAny>, name: &str) -> PyResult<Imported> {
    let py = object.py();
    let (device, _): (i32, i32) =
        object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    let is_on_gpu = matches!(device, CUDA | CUDA_MANAGED);
    if !is_on_gpu && !matches!(device, CPU | CUDA_HOST) {
        return Err(refusal(name, "is on a device that is neither the CPU nor a CUDA GPU"));
    }
    let options = PyDict::new(py);
    if is_on_gpu {
        // The owner makes this stream wait for the array, and a call waits for every stream.
        options.set_item("stream", DEFAULT_STREAM)?;
    }
    options.set_item("max_version", (VERSION[0], VERSION[1]))?;
    let export = || object.call_method(intern!(py, "__dlpack__"), (), Some(&options));
    let capsule = match export() {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            options.del_item("max_version")?;
            export()?
        }
        outcome => outcome?,
    };
    let contents = |name| capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(name)).ok();
    // SAFETY: a capsule with one of these names holds such a structure for as long as it lives. Of
    // another major version, only the version is read.
    let (tensor, flags) = unsafe {
        match (contents(VERSIONED), contents(UNVERSIONED)) {
            (Some(it), _) if it.cast::<u32>().read() == VERSION[0] => {
                let managed = it.cast::<Versioned>().as_ref();
                (&managed.tensor, managed.flags)
            }
            (_, Some(it)) => (&it.cast::<Unversioned>().as_ref().tensor, 0),
            _ => return Err(refusal(name, "gives no capsule of DLPack 0 or 1")),
        }
    };
    let ty = type_of(tensor)
        .ok_or_else(|| refusal(name, "has elements of a type that pipelines lack"))?;
    let numbers = |start: *const i64| match tensor.rank {
        ..=0 => Some(&[][..]),
        _ if start.is_null() => None,
        // SAFETY: a tensor's arrays have an element for each axis, if they are there at all.
        rank => Some(unsafe { std::slice::from_raw_parts(start, rank as usize) }),
    };
    let shape =
        numbers(tensor.shape).and_then(|it| it.iter().map(|&it| it.try_into().ok()).collect());
    let in_bytes = |&stride: &i64| (stride as isize).saturating_mul(ty.bytes() as isize);
    Ok(Imported {
        is_on_gpu,
        ty,
        address: tensor.data.expose_provenance().wrapping_add(tensor.byte_offset as usize),
        shape: shape.ok_or_else(|| refusal(name, "has no valid shape"))?,
        strides: numbers(tensor.strides).map(|it| it.iter().map(in_bytes).collect()),
        // What is written to a copy would never reach the owner.
        is_writable: flags & (READ_ONLY | IS_COPIED) == 0,
        // The capsule is left unconsumed, so that its own destructor gives the memory back.
        owner: capsule.unbind(),
    })
}

fn type_of(tensor: &Tensor) -> Option<Type> {
    let &(_, kind) = TYPE_CODES.iter().find(|it| it.0 == tensor.type_code && tensor.lanes == 1)?;
    let name = format!("{kind}{}", tensor.bits);
    if name == "bool8" { Some(Type::Bool) } else { name.parse().ok() }
}

/// The copy that a `manylane.Buffer` has on an NVIDIA GPU, once all work on it is done.
#[pyclass(frozen)]
pub struct CudaExport {
    loan: std::sync::Arc<CudaLoan>,
    ty: Type,
    /// The extents, and then the strides.
    numbers: Vec<i64>,
}

/// What a capsule of ours owns. The structure that the consumer sees comes first.
#[repr(C)]
struct Owned<Managed> {
    managed: Managed,
    _numbers: Vec<i64>,
    _loan: std::sync::Arc<CudaLoan>,
}

/// # Safety
/// It is the start of a boxed [`Owned`], which is not used again.
unsafe extern "C" fn delete<Managed>(managed: *mut Managed) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(managed.cast::<Owned<Managed>>()) });
}

/// A consumer renames the capsule, and then it is the consumer that calls the deleter.
///
/// # Safety
/// The capsule is one of [`CudaExport::capsule`]'s.
unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
    // SAFETY: under each name, the capsule still owns what it was made with.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, VERSIONED.as_ptr()) != 0 {
            delete::<Versioned>(ffi::PyCapsule_GetPointer(capsule, VERSIONED.as_ptr()).cast());
        } else if ffi::PyCapsule_IsValid(capsule, UNVERSIONED.as_ptr()) != 0 {
            delete::<Unversioned>(ffi::PyCapsule_GetPointer(capsule, UNVERSIONED.as_ptr()).cast());
        }
    }
}

#[pymethods]
impl CudaExport {
    /// `None` if the buffer is not on such a GPU.
    #[staticmethod]
    fn of(buffer: &Bound<PyAny>) -> PyResult<Option<CudaExport>> {
        let array = Array::of(buffer, "DLPack")?;
        let view = array.view();
        let loan = buffer.py().detach(|| CudaLoan::of(&view)).or_raise()?;
        let axes = || view.dims().iter().rev();
        let numbers = axes().map(|it| it.extent).chain(axes().map(|it| it.stride)).map(i64::from);
        Ok(loan.map(|it| CudaExport { loan: it.into(), ty: view.ty(), numbers: numbers.collect() }))
    }

    fn device(&self) -> (i32, i32) {
        (CUDA, self.loan.ordinal())
    }

    fn capsule<'py>(&self, py: Python<'py>, is_versioned: bool) -> PyResult<Bound<'py, PyCapsule>> {
        let name = self.ty.to_string();
        let code = TYPE_CODES.iter().find(|it| name.starts_with(it.1));
        let numbers = self.numbers.clone();
        let rank = numbers.len() / 2;
        let tensor = Tensor {
            data: std::ptr::without_provenance_mut(self.loan.address() as usize),
            device_type: CUDA,
            device_id: self.loan.ordinal(),
            rank: rank as i32,
            type_code: code
                .ok_or_else(|| PyBufferError::new_err(format!("DLPack has no {name}")))?
                .0,
            bits: 8 * self.ty.bytes() as u8,
            lanes: 1,
            shape: numbers.as_ptr(),
            strides: numbers[rank..].as_ptr(),
            byte_offset: 0,
        };
        let context = std::ptr::null_mut();
        let (owned, name) = if is_versioned {
            let deleter = Some(delete::<Versioned> as _);
            let managed = Versioned { version: VERSION, context, deleter, flags: 0, tensor };
            (self.owning(managed, numbers), VERSIONED)
        } else {
            let deleter = Some(delete::<Unversioned> as _);
            (self.owning(Unversioned { tensor, context, deleter }, numbers), UNVERSIONED)
        };
        // SAFETY: the pointer is what `destroy` and the deleter expect under this name.
        unsafe { PyCapsule::new_with_pointer_and_destructor(py, owned, name, Some(destroy)) }
    }
}

impl CudaExport {
    fn owning<Managed>(&self, managed: Managed, numbers: Vec<i64>) -> NonNull<c_void> {
        let owned = Box::new(Owned { managed, _numbers: numbers, _loan: self.loan.clone() });
        NonNull::from(Box::leak(owned)).cast()
    }
}
