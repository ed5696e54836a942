//! `manylane._native`: a narrow binding of the Rust API. The Python package gives it Halide's shape.
//!
//! The same library is the OpenCL driver, so that the wheel holds one copy of LLVM.

mod array;
mod derived;
mod dlpack;
mod expr;
mod external;
mod func;
mod operators;
mod pipeline;
mod profile;
mod residence;
mod serial;
mod shared;
mod stage;
mod target;

use std::ffi::OsString;
use std::path::PathBuf;

// Linked for the entry points that the OpenCL loader looks for.
use manylane_opencl as _;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pyo3::create_exception!(
    manylane,
    HalideError,
    PyRuntimeError,
    "A mistake in a pipeline, its schedule or its arguments."
);

/// Raises any error as a `HalideError`.
trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: std::fmt::Display> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| HalideError::new_err(error.to_string()))
    }
}

/// Runs the `manylane` command, and returns its exit status.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>, driver: PathBuf) -> u8 {
    py.detach(|| manylane::cli::main(arguments, Some(driver)))
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::array::BufferBase;
    #[pymodule_export]
    use super::derived::{Derivative, describe, gradient, in_chunks, output_shapes};
    #[pymodule_export]
    use super::dlpack::CudaExport;
    #[pymodule_export]
    use super::expr::{Expr, RDom, Var, apply, convert, print_when, reduce, require};
    #[pymodule_export]
    use super::func::{Func, ImageParam, Param};
    #[pymodule_export]
    use super::operators::Operator;
    #[pymodule_export]
    use super::pipeline::Pipeline;
    #[pymodule_export]
    use super::profile::Profile;
    #[pymodule_export]
    use super::residence::{Loan, Residence};
    #[pymodule_export]
    use super::serial::{
        deserialize, deserialize_callable, param_bits, serialize, serialize_callable,
        serialized_inputs, set_param_bits,
    };
    #[pymodule_export]
    use super::shared::SharedBytes;
    #[pymodule_export]
    use super::stage::Stage;
    #[pymodule_export]
    use super::target::Target;
    #[pymodule_export]
    use super::{HalideError, command};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<PyModule>) -> PyResult<()> {
        // Notebooks and tests replace `sys.stdout`. A stream that fails is no reason to stop.
        manylane::pipeline::set_printer(|line| {
            Python::try_attach(|py| {
                py.import("sys")?.getattr("stdout")?.call_method1("write", (line,)).map(drop)
            });
        });
        Ok(())
    }
}
