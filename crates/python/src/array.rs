//! Python's arrays as views, without copies.
#![allow(unsafe_code)]

use std::sync::Arc;

use manylane::pipeline::{CudaArray, Dim, Memory, Type, View};
use pyo3::buffer::{ElementType, PyUntypedBuffer};
use pyo3::intern;
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::dlpack::{self, Imported};
use crate::residence::{Home, Residence};
use crate::{HalideError, OrRaise};

/// The base of `manylane.Buffer`, by which one is told from other arrays.
#[pyclass(frozen, subclass)]
pub struct BufferBase;

#[pymethods]
impl BufferBase {
    #[new]
    #[pyo3(signature = (*_positional, **_named))]
    fn new(_positional: &Bound<PyAny>, _named: Option<&Bound<PyAny>>) -> BufferBase {
        BufferBase
    }
}

pub fn refusal(name: &str, cause: &str) -> PyErr {
    HalideError::new_err(format!("the buffer for {name} {cause}"))
}

/// `kind` is NumPy's letter.
fn element_type(kind: &str, size: usize, name: &str) -> PyResult<Type> {
    let bits = size.min(16) as u32 * 8;
    let ty = match kind {
        "b" => Some(Type::Bool),
        "i" | "u" => Type::integer(kind == "i", bits),
        "f" => format!("float{bits}").parse().ok(),
        _ => None,
    };
    ty.ok_or_else(|| refusal(name, "has elements of a type that pipelines lack"))
}

/// From the last axis to the first. The strides are in bytes, and without any there are no gaps.
fn dimensions(
    shape: &[usize],
    strides: Option<&[isize]>,
    size: usize,
    name: &str,
) -> PyResult<SmallVec<[Dim; 4]>> {
    let dim = |(axis, &extent): (usize, &usize)| {
        let dense = || {
            shape[axis + 1..].iter().fold(size as isize, |all, &it| all.saturating_mul(it as isize))
        };
        // The stride of a dimension with one element means nothing.
        let bytes =
            if extent > 1 { strides.map_or_else(dense, |it| it[axis]) } else { size as isize };
        if bytes % size as isize != 0 {
            return Err(refusal(name, "has a stride that is not a whole number of elements"));
        }
        let fields = extent.try_into().ok().zip((bytes / size as isize).try_into().ok());
        let (extent, stride) = fields
            .ok_or_else(|| refusal(name, "has an extent or a stride of 2^31 elements or more"))?;
        Ok(Dim { min: 0, extent, stride })
    };
    if strides.is_some_and(|it| it.len() != shape.len()) {
        return Err(refusal(name, "does not have a stride for each axis"));
    }
    shape.iter().enumerate().rev().map(dim).collect()
}

/// An array for one call, on the host or on an NVIDIA GPU.
pub enum Operand {
    Host(Array),
    /// With the object that owns the memory.
    Cuda(Box<CudaArray>, #[expect(dead_code)] Py<PyAny>),
}

/// Version 2 or 3 of `__cuda_array_interface__`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct CudaInterface {
    shape: Vec<usize>,
    typestr: String,
    /// The address, and whether it is read-only.
    data: (usize, bool),
    #[pyo3(default)]
    strides: Option<Vec<isize>>,
    #[pyo3(default)]
    mask: Option<Py<PyAny>>,
}

impl Operand {
    /// Takes what [`Array::of`] does, or anything with `__dlpack__` or `__cuda_array_interface__`.
    pub fn of(object: &Bound<PyAny>, name: &str) -> PyResult<Operand> {
        let py = object.py();
        // SAFETY: the object is alive, and this thread has the GIL.
        let may_be_on_host = unsafe { pyo3::ffi::PyObject_CheckBuffer(object.as_ptr()) } != 0;
        if may_be_on_host && let Ok(array) = Array::of(object, name) {
            return Ok(Operand::Host(array));
        }
        // A Buffer has mins, and NumPy's refusals are better explained by the buffer protocol.
        let is_native = object.is_instance_of::<BufferBase>()
            || may_be_on_host && object.hasattr(intern!(py, "__array_interface__"))?;
        if !is_native && object.hasattr(intern!(py, "__dlpack__"))? {
            return Operand::imported(py, dlpack::import(object, name)?, name);
        }
        let Some(interface) = object.getattr_opt(intern!(py, "__cuda_array_interface__"))? else {
            return Array::of(object, name).map(Operand::Host);
        };
        let CudaInterface { shape, typestr, data, strides, mask } = interface.extract()?;
        let parts = typestr.strip_prefix(['<', '|']).and_then(|it| it.split_at_checked(1));
        let (kind, size) = parts.filter(|_| mask.is_none()).unwrap_or_default();
        let ty = element_type(kind, size.parse().unwrap_or(0), name)?;
        let (address, is_read_only) = data;
        let owner = object.clone().unbind();
        let array = Imported {
            is_on_gpu: true,
            ty,
            address,
            shape,
            strides,
            is_writable: !is_read_only,
            owner,
        };
        Operand::imported(py, array, name)
    }

    fn imported(py: Python, array: Imported, name: &str) -> PyResult<Operand> {
        let Imported { is_on_gpu, ty, address, shape, strides, is_writable, owner } = array;
        let dims = dimensions(&shape, strides.as_deref(), ty.bytes() as usize, name)?;
        if !is_on_gpu {
            let _owner = Owner::Object(owner);
            return Array { _owner, address, is_writable, ty, dims, home: None }
                .checked(name)
                .map(Operand::Host);
        }
        // SAFETY: the owner is kept with the array, and `Operand::lend` finishes it. Races with
        // other Python threads are the user's.
        let array = py.detach(|| unsafe { CudaArray::new(ty, address, &dims, is_writable) });
        let array = array.map_err(|error| format!("{name}: {error}")).or_raise()?;
        Ok(Operand::Cuda(Box::new(array), owner))
    }

    pub fn view(&self) -> View<'_> {
        match self {
            Operand::Host(array) => array.view(),
            Operand::Cuda(array, _) => array.view(),
        }
    }

    /// Runs `call` without the GIL, and then gives the arrays back. The last `outputs` are written.
    pub fn lend<'a>(
        py: Python,
        all: impl DoubleEndedIterator<Item = &'a Operand>,
        outputs: usize,
        call: impl Send + FnOnce() -> manylane::pipeline::Result<()>,
    ) -> PyResult<()> {
        let on_gpu = |(from_last, operand): (usize, &'a Operand)| match operand {
            Operand::Cuda(array, _) => Some((from_last < outputs, &**array)),
            Operand::Host(_) => None,
        };
        let foreign: Vec<(bool, &CudaArray)> = all.rev().enumerate().filter_map(on_gpu).collect();
        for (at, &(is_output, array)) in foreign.iter().enumerate() {
            if is_output && foreign[at + 1..].iter().any(|(_, other)| array.overlaps(other)) {
                return Err("a CUDA array that is written cannot overlap another").or_raise();
            }
        }
        py.detach(|| foreign.iter().fold(call(), |outcome, (_, array)| outcome.and(array.finish())))
            .or_raise()
    }
}

/// What keeps an array's memory in place.
#[expect(dead_code)]
enum Owner {
    Buffer(PyUntypedBuffer),
    Object(Py<PyAny>),
}

/// An array that stays where it is for as long as this lives. Its last axis is dimension 0.
pub struct Array {
    _owner: Owner,
    /// That of the element at the min of each dimension.
    address: usize,
    is_writable: bool,
    ty: Type,
    dims: SmallVec<[Dim; 4]>,
    /// That of the `manylane.Buffer` that this shows.
    home: Option<Arc<Home>>,
}

impl Array {
    /// Takes anything with the buffer protocol, or a `manylane.Buffer`. `name` is for messages.
    pub fn of(object: &Bound<PyAny>, name: &str) -> PyResult<Array> {
        // Not by its buffer protocol, which knows of neither mins nor devices.
        let Ok(buffer) = object.cast::<BufferBase>() else {
            return Array::plain(object, &[], name);
        };
        let exported = buffer.call_method0(intern!(object.py(), "_exported"))?;
        let (elements, mins, residence): (Bound<PyAny>, Vec<i32>, PyRef<Residence>) =
            exported.extract()?;
        Ok(Array { home: Some(residence.home()), ..Array::plain(&elements, &mins, name)? })
    }

    /// Takes anything with the buffer protocol.
    pub fn plain(object: &Bound<PyAny>, mins: &[i32], name: &str) -> PyResult<Array> {
        let refuse = |cause| refusal(name, cause);
        let (buffer, rank) = match PyUntypedBuffer::get(object) {
            Ok(buffer) => (buffer, usize::MAX),
            Err(_) if is_bfloat16(object) => {
                let bits = object.call_method1("view", ("uint16",))?;
                return Ok(Array { ty: Type::BF16, ..Array::plain(&bits, mins, name)? });
            }
            // PyO3 takes no buffer without dimensions, so one element stands in for it.
            Err(_) => {
                let one = object.call_method1(intern!(object.py(), "reshape"), (1,));
                let buffer = one.and_then(|one| PyUntypedBuffer::get(&one));
                (buffer.map_err(|_| refuse("is neither an array of numbers nor a Buffer"))?, 0)
            }
        };
        let size = buffer.item_size();
        let kind = match ElementType::from_format(buffer.format()) {
            _ if size > 1 && matches!(buffer.format().to_bytes(), [b'>' | b'!', ..]) => {
                return Err(refuse("is big-endian: convert it with astype"));
            }
            ElementType::Bool => "b",
            ElementType::SignedInteger { .. } => "i",
            ElementType::UnsignedInteger { .. } => "u",
            ElementType::Float { .. } => "f",
            ElementType::Unknown => "",
        };
        let ty = element_type(kind, size, name)?;
        let mut dims = dimensions(buffer.shape(), Some(buffer.strides()), size, name)?;
        dims.truncate(rank);
        dims.iter_mut().zip(mins).for_each(|(dim, &min)| dim.min = min);
        let address = buffer.buf_ptr().expose_provenance();
        let is_writable = !buffer.readonly();
        Array { _owner: Owner::Buffer(buffer), address, is_writable, ty, dims, home: None }
            .checked(name)
    }

    fn checked(self, name: &str) -> PyResult<Array> {
        self.checked_view().map_err(|error| format!("{name}: {error}")).or_raise()?;
        Ok(self)
    }

    fn checked_view(&self) -> manylane::pipeline::Result<View<'_>> {
        let origin = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: the owner keeps the memory in place. Races with other Python threads are the
        // user's, as they are in NumPy itself.
        unsafe { View::from_raw(self.ty, origin, &self.dims, self.is_writable) }
    }
}

impl Memory for Array {
    fn view(&self) -> View<'_> {
        let view = self.checked_view().expect("it was checked when it was made");
        match &self.home {
            // SAFETY: a Buffer's elements are always a part of the array that its residence has.
            Some(home) => unsafe { view.with_residence(&home.residence) },
            None => view,
        }
    }
}

/// The buffer protocol has no format for the type that `ml_dtypes` gives NumPy.
fn is_bfloat16(array: &Bound<PyAny>) -> bool {
    array.getattr("dtype").and_then(|dtype| dtype.str()).is_ok_and(|name| name == "bfloat16")
}
