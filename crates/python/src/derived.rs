//! Gradients, and what Python needs to allocate a pipeline's outputs or to compute them in chunks.

use manylane::pipeline::{self as ml, Adjoint, Outline};
use pyo3::prelude::*;

use crate::OrRaise;
use crate::expr::Expr;
use crate::func::{Func, scalar_bits};
use crate::pipeline::{Listed, Pipeline};

#[pyclass(frozen)]
pub struct Derivative(ml::Derivative);

#[pymethods]
impl Derivative {
    /// Without an adjoint, the output is the loss.
    #[new]
    fn new(output: Func, adjoint: Option<Func>, bounds: Vec<(Expr, Expr)>) -> PyResult<Derivative> {
        let bounds = bounds.into_iter().map(|(min, extent)| (min.0, extent.0)).collect();
        let adjoint = adjoint.as_ref().map_or(Adjoint::One, |it| Adjoint::Func(&it.0, bounds));
        ml::propagate_adjoints(&output.0, adjoint).map(Derivative).or_raise()
    }

    fn of_func(&self, func: Func, update: Option<usize>) -> PyResult<Func> {
        let found =
            update.map_or_else(|| self.0.of_func(&func.0), |it| self.0.of_update(&func.0, it));
        found.map(Func).or_raise()
    }

    fn of_input(&self, input: Listed) -> PyResult<Func> {
        let found = match input {
            Listed::Scalar(param) => self.0.of_param(&param.0),
            Listed::Image(image) => self.0.of_image(&image.0),
        };
        found.map(Func).or_raise()
    }
}

/// A parameter as its name, its type, its dimensions if any, and whether it is an output.
#[derive(IntoPyObject)]
pub struct Described(String, String, Option<usize>, bool);

/// What a callable takes, and the target that it is for.
#[pyfunction]
pub fn describe(callable: &Pipeline) -> (Vec<Described>, String) {
    let described = |it: &ml::Parameter| {
        Described(it.name.clone(), it.ty.to_string(), it.dimensions, it.is_output)
    };
    (
        callable.pipeline.parameters().map(described).collect(),
        callable.pipeline.target().to_string(),
    )
}

#[pyfunction]
pub fn gradient(py: Python, callable: &Pipeline, wanted: Vec<usize>) -> PyResult<Pipeline> {
    Ok(Pipeline { pipeline: py.detach(|| callable.pipeline.gradient(&wanted)).or_raise()? })
}

/// Each argument is a number, or the shape of an array.
fn outlines(callable: &Pipeline, arguments: &[Bound<PyAny>]) -> PyResult<Vec<Outline>> {
    let outline = |(parameter, argument): (&ml::Parameter, &Bound<PyAny>)| {
        let name = &parameter.name;
        if parameter.dimensions.is_none() {
            return scalar_bits(parameter.ty, argument, name).map(Outline::Scalar);
        }
        let extents = argument.extract::<Vec<i32>>().map(|it| it.into_iter().rev().collect());
        extents
            .map(Outline::Extents)
            .map_err(|_| format!("{name} cannot have the shape {argument}"))
            .or_raise()
    };
    callable.pipeline.parameters().zip(arguments).map(outline).collect()
}

/// The shape that has been set for each output.
#[pyfunction]
pub fn output_shapes(callable: &Pipeline, inputs: Vec<Bound<PyAny>>) -> PyResult<Vec<Vec<i32>>> {
    let mut shapes = callable.pipeline.output_extents(&outlines(callable, &inputs)?).or_raise()?;
    shapes.iter_mut().for_each(|shape| shape.reverse());
    Ok(shapes)
}

/// The start and the end of each axis of an array.
type Window = Vec<(i64, i64)>;

/// The callable for one chunk, and for each of `chunks`, the window that it needs of each argument.
#[pyfunction]
pub fn in_chunks(
    py: Python,
    callable: &Pipeline,
    arguments: Vec<Bound<PyAny>>,
    chunks: Vec<Window>,
) -> PyResult<(Pipeline, Vec<Vec<Window>>)> {
    let arguments = outlines(callable, &arguments)?;
    let whole = &callable.pipeline;
    let chunks: Vec<ml::Window> =
        chunks.iter().map(|it| it.iter().rev().map(|&(start, end)| start..end).collect()).collect();
    let (pipeline, windows) = py.detach(|| whole.in_chunks(&arguments, &chunks)).or_raise()?;
    let convert = |it: &ml::Window| it.iter().rev().map(|it| (it.start, it.end)).collect();
    Ok((Pipeline { pipeline }, windows.iter().map(|it| it.iter().map(convert).collect()).collect()))
}
