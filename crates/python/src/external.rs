//! Extern functions whose code is a Python object, and the arguments of bounds queries.

use manylane::pipeline::{self as ml, Argument, Dim, Queried, Type, View};
use pyo3::prelude::*;

use crate::expr::Expr;
use crate::func::{Func, ImageParam};

/// The min, extent and stride of each dimension.
pub type Shape = Vec<(i32, i32, i32)>;

pub fn shape_of(dims: &[Dim]) -> Shape {
    dims.iter().map(|dim| (dim.min, dim.extent, dim.stride)).collect()
}

pub fn dims_of(shape: Shape) -> Vec<Dim> {
    shape.into_iter().map(|(min, extent, stride)| Dim { min, extent, stride }).collect()
}

#[derive(FromPyObject)]
pub enum Given {
    Scalar(Expr),
    Func(Func),
    Image(ImageParam),
}

impl From<Given> for ml::ExternArgument {
    fn from(given: Given) -> ml::ExternArgument {
        match given {
            Given::Scalar(value) => ml::ExternArgument::Scalar(value.0),
            Given::Func(func) => ml::ExternArgument::Func(func.0),
            Given::Image(image) => ml::ExternArgument::Image(image.0),
        }
    }
}

/// A type; a scalar's bits, or a buffer's address, which is 0 in a query; and a buffer's shape.
type Passed = (String, u64, Option<Shape>);

/// Has the methods `query` and `compute` of `_extern.Code`.
pub struct Code(pub Py<PyAny>);

fn passed(view: &View) -> Passed {
    (view.ty().to_string(), view.as_ptr().expose_provenance() as u64, Some(shape_of(view.dims())))
}

fn failure(error: PyErr) -> ml::Error {
    ml::Error::new(format!("an extern function failed: {error}"))
}

impl ml::Extern for Code {
    fn query(&self, arguments: &mut [(Type, Queried)], output: &[Dim]) -> ml::Result<()> {
        let pass = |(ty, queried): &(Type, Queried)| match queried {
            &Queried::Scalar(bits) => (ty.to_string(), bits, None),
            Queried::Fixed(dims) | Queried::Open(dims) => (ty.to_string(), 0, Some(shape_of(dims))),
        };
        let passed: Vec<Passed> = arguments.iter().map(pass).collect();
        let ask =
            |py: Python| self.0.call_method1(py, "query", (passed, shape_of(output)))?.extract(py);
        let shapes: Vec<Option<Shape>> = Python::attach(ask).map_err(failure)?;
        for ((_, queried), shape) in arguments.iter_mut().zip(shapes) {
            if let (Queried::Open(dims), Some(shape)) = (queried, shape) {
                *dims = dims_of(shape);
            }
        }
        Ok(())
    }

    fn compute(&self, arguments: &[Argument], outputs: &mut [View]) -> ml::Result<()> {
        let pass = |argument: &Argument| match argument {
            &Argument::Scalar(ty, bits) => (ty.to_string(), bits, None),
            Argument::Buffer(view) => passed(view),
        };
        let arguments: Vec<Passed> = arguments.iter().map(pass).collect();
        let outputs: Vec<Passed> = outputs.iter().map(passed).collect();
        Python::attach(|py| self.0.call_method1(py, "compute", (arguments, outputs)).map(drop))
            .map_err(failure)
    }
}
