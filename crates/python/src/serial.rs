//! Pipelines as bytes.

use manylane::pipeline::{self as ml, Input, Program};
use pyo3::prelude::*;

use crate::OrRaise;
use crate::func::{Func, Param, inner};
use crate::pipeline::{Listed, Pipeline};

fn input(listed: Listed) -> Input {
    match listed {
        Listed::Scalar(param) => Input::Scalar(param.0),
        Listed::Image(image) => Input::Image(image.0),
    }
}

/// The bytes of some functions, and for each input that they use, its position among those `known`.
/// The elements of an image that is known are left out.
#[pyfunction]
pub fn serialize(
    outputs: Vec<Func>,
    known: Vec<Listed>,
) -> PyResult<(Vec<u8>, Vec<Option<usize>>)> {
    let known: Vec<Input> = known.into_iter().map(input).collect();
    let program = Program::new(&inner(outputs)).or_raise()?;
    let find = |used| known.iter().position(|it| it == used);
    let positions: Vec<Option<usize>> = program.inputs().iter().map(find).collect();
    let bytes = ml::serialize_program(&program, positions.len(), |at| positions[at].is_none());
    Ok((bytes.or_raise()?, positions))
}

/// The outputs. Each of `inputs` takes the place of the one at its position.
#[pyfunction]
pub fn deserialize(bytes: &[u8], inputs: Vec<Option<Listed>>) -> PyResult<Vec<Func>> {
    let inputs: Vec<Option<Input>> = inputs.into_iter().map(|it| it.map(input)).collect();
    let (program, _) =
        ml::deserialize_program(bytes, |at, _| inputs.get(at)?.clone()).or_raise()?;
    Ok(program.outputs().iter().cloned().map(Func).collect())
}

/// An input as its name, its type, the dimensions of an image, the bits of a scalar, and whether
/// its elements came with it.
#[derive(IntoPyObject)]
pub struct Declared(String, String, Option<usize>, Option<u64>, bool);

#[pyfunction]
pub fn serialized_inputs(bytes: &[u8]) -> PyResult<Vec<Declared>> {
    let declared = |input: &Input| match input {
        Input::Scalar(it) => {
            Declared(it.name().into(), it.ty().to_string(), None, it.bits(), false)
        }
        Input::Image(it) => Declared(
            it.name().into(),
            it.ty().to_string(),
            Some(it.dimensions()),
            None,
            it.binding().is_some(),
        ),
    };
    Ok(ml::deserialize_parameters(bytes).or_raise()?.iter().map(declared).collect())
}

#[pyfunction]
pub fn param_bits(param: Param) -> Option<u64> {
    param.0.bits()
}

#[pyfunction]
pub fn set_param_bits(param: Param, bits: u64) {
    param.0.set_bits(bits);
}

#[pyfunction]
pub fn serialize_callable(callable: &Pipeline) -> PyResult<Vec<u8>> {
    let pipeline = &callable.pipeline;
    let given = pipeline.parameters().filter(|it| !it.is_output).count();
    ml::serialize_program(pipeline.program(), given, |at| at >= given).or_raise()
}

#[pyfunction]
pub fn deserialize_callable(py: Python, bytes: &[u8], target: &str) -> PyResult<Pipeline> {
    let target = target.parse().or_raise()?;
    let restore = || {
        let (program, given) = ml::deserialize_program(bytes, |_, _| None)?;
        ml::Pipeline::from_program(program, given, target)
    };
    Ok(Pipeline { pipeline: py.detach(restore).or_raise()? })
}
