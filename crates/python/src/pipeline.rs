//! Compiling and calling pipelines, with the GIL released.

use std::path::PathBuf;
use std::time::Duration;

use manylane::pipeline::{self as ml, Argument, Bind, Input, Program, Queried, Syntax};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;

use crate::array::Operand;
use crate::external::{Shape, dims_of, shape_of};
use crate::func::{Func, ImageParam, Param, scalar_bits};
use crate::{HalideError, OrRaise};

#[derive(FromPyObject, IntoPyObject)]
pub enum Listed {
    Scalar(Param),
    Image(ImageParam),
}

#[pyclass(frozen)]
pub struct Pipeline {
    pub pipeline: ml::Pipeline,
}

type Answers = (Vec<(ImageParam, Shape)>, Vec<Shape>);

/// An argument, with any array held in place.
enum Held {
    Scalar(ml::Type, u64),
    Array(Operand),
}

#[pymethods]
impl Pipeline {
    /// Calls take `inputs`, and then the outputs. `None` stands for all that are used.
    #[new]
    #[pyo3(signature = (outputs, inputs, target, *, ahead_of_time = false))]
    fn new(
        py: Python,
        outputs: Vec<Func>,
        inputs: Option<Vec<Listed>>,
        target: &str,
        ahead_of_time: bool,
    ) -> PyResult<Pipeline> {
        let outputs = crate::func::inner(outputs);
        let input = |listed| match listed {
            Listed::Scalar(param) => Input::Scalar(param.0),
            Listed::Image(image) => Input::Image(image.0),
        };
        let inputs: Vec<Input> = match inputs {
            Some(listed) => listed.into_iter().map(input).collect(),
            None => Program::new(&outputs).or_raise()?.inputs().to_vec(),
        };
        let target = target.parse().or_raise()?;
        let make = || match ahead_of_time {
            true => ml::Pipeline::ahead_of_time(&outputs, &inputs, &target),
            false => ml::Pipeline::for_target(&outputs, &inputs, target),
        };
        Ok(Pipeline { pipeline: py.detach(make).or_raise()? })
    }

    /// Fills the outputs, using the values that the inputs have been given, and perhaps tunes.
    #[pyo3(signature = (outputs, seconds = None))]
    fn realize(
        &self,
        py: Python,
        outputs: Vec<Bound<PyAny>>,
        seconds: Option<f64>,
    ) -> PyResult<()> {
        let tuning = seconds.map(budget).transpose()?;
        let name = self.pipeline.program().outputs()[0].name();
        let arrays: Vec<Operand> =
            outputs.iter().map(|output| Operand::of(output, name)).collect::<PyResult<_>>()?;
        Operand::lend(py, arrays.iter(), arrays.len(), || {
            let views = arrays.iter().map(Operand::view);
            match tuning {
                Some(budget) => self.pipeline.tune_into(budget, views),
                None => self.pipeline.realize_into(views),
            }
        })
    }

    #[pyo3(signature = (*positional, **named))]
    fn __call__(&self, positional: &Bound<PyTuple>, named: Option<&Bound<PyDict>>) -> PyResult<()> {
        self.call(positional, named, None)
    }

    /// Makes this call over and over for at most so long, and returns the fastest schedule found.
    #[pyo3(signature = (seconds, /, *positional, **named))]
    fn tune(
        &self,
        seconds: f64,
        positional: &Bound<PyTuple>,
        named: Option<&Bound<PyDict>>,
    ) -> PyResult<String> {
        self.call(positional, named, Some(budget(seconds)?))?;
        self.automatic_schedule(positional.py())
    }

    fn tuned_ahead(&self, py: Python, seconds: f64, target: &str) -> PyResult<Pipeline> {
        let (budget, target) = (budget(seconds)?, target.parse().or_raise()?);
        Ok(Pipeline {
            pipeline: py.detach(|| self.pipeline.tuned_ahead(budget, &target)).or_raise()?,
        })
    }

    fn profiled(&self, py: Python) -> PyResult<Pipeline> {
        Ok(Pipeline { pipeline: py.detach(|| self.pipeline.profiled()).or_raise()? })
    }

    /// Takes the shape of each output, and whether that may change. Returns what each image that has
    /// not been set needs, and then the shapes of the outputs.
    fn query(&self, py: Python, outputs: Vec<(Shape, bool)>) -> PyResult<Answers> {
        let inputs = self.pipeline.program().inputs();
        let input = |input: &Input| match input {
            Input::Image(image) => {
                let open = || Queried::Open(vec![ml::Dim::default(); image.dimensions()]);
                Ok(image.dims().map_or_else(open, Queried::Fixed))
            }
            Input::Scalar(param) => {
                let unset = || format!("{} has not been set", param.name());
                param.bits().map(Queried::Scalar).ok_or_else(unset).or_raise()
            }
        };
        let mut arguments: Vec<Queried> = inputs.iter().map(input).collect::<PyResult<_>>()?;
        arguments.extend(outputs.into_iter().map(|(shape, is_open)| match is_open {
            true => Queried::Open(dims_of(shape)),
            false => Queried::Fixed(dims_of(shape)),
        }));
        py.detach(|| self.pipeline.query(&mut arguments)).or_raise()?;
        let mut answers = Answers::default();
        for (at, argument) in arguments.iter().enumerate() {
            match (inputs.get(at), argument) {
                (Some(Input::Image(image)), Queried::Open(dims)) => {
                    answers.0.push((ImageParam(image.clone()), shape_of(dims)))
                }
                (None, Queried::Open(dims) | Queried::Fixed(dims)) => {
                    answers.1.push(shape_of(dims))
                }
                _ => {}
            }
        }
        Ok(answers)
    }

    /// The parameters and images that these outputs use.
    #[staticmethod]
    fn inputs_of(outputs: Vec<Func>) -> PyResult<Vec<Listed>> {
        let program = Program::new(&crate::func::inner(outputs)).or_raise()?;
        let listed = |input: &Input| match input.clone() {
            Input::Scalar(param) => Listed::Scalar(Param(param)),
            Input::Image(image) => Listed::Image(ImageParam(image)),
        };
        Ok(program.inputs().iter().filter(|it| !it.is_extern()).map(listed).collect())
    }

    fn lowered_text(&self, py: Python) -> PyResult<String> {
        py.detach(|| self.pipeline.lowered_text()).or_raise()
    }

    fn remarks(&self, py: Python) -> PyResult<Vec<String>> {
        py.detach(|| self.pipeline.remarks()).or_raise()
    }

    fn is_stale(&self) -> bool {
        self.pipeline.program().is_stale()
    }

    fn funcs(&self) -> Vec<Func> {
        self.pipeline.funcs().into_iter().map(Func).collect()
    }

    fn images(&self) -> Vec<ImageParam> {
        self.pipeline.images().into_iter().map(ImageParam).collect()
    }

    fn compile(&self, py: Python) -> PyResult<()> {
        py.detach(|| self.pipeline.compile()).or_raise()
    }

    fn loop_nest(&self, py: Python) -> PyResult<String> {
        py.detach(|| self.pipeline.loop_nest()).or_raise()
    }

    fn gpu_source(&self, py: Python) -> PyResult<String> {
        py.detach(|| self.pipeline.gpu_source()).or_raise()
    }

    fn automatic_schedule(&self, py: Python) -> PyResult<String> {
        py.detach(|| self.pipeline.automatic_schedule(Syntax::Python)).or_raise()
    }

    fn compile_to(
        &self,
        py: Python,
        artifact: &str,
        path: PathBuf,
        name: &str,
        target: &str,
    ) -> PyResult<()> {
        let artifact = artifact.parse().or_raise()?;
        let target = target.parse().or_raise()?;
        py.detach(|| self.pipeline.compile_to(artifact, path, name, &target)).or_raise()
    }
}

fn budget(seconds: f64) -> PyResult<Duration> {
    let refusal = |_| format!("{seconds} is not a number of seconds to tune for");
    Duration::try_from_secs_f64(seconds).map_err(refusal).or_raise()
}

impl Pipeline {
    fn call(
        &self,
        positional: &Bound<PyTuple>,
        named: Option<&Bound<PyDict>>,
        tuning: Option<Duration>,
    ) -> PyResult<()> {
        let py = positional.py();
        let wanted = || self.pipeline.parameters();
        let count = positional.len() + named.map_or(0, |named| named.len());
        let mismatch = |cause: String| {
            let names: Vec<&str> = wanted().map(|it| &it.name[..]).collect();
            HalideError::new_err(format!("the pipeline takes ({}), but {cause}", names.join(", ")))
        };
        if count != wanted().count() {
            return Err(mismatch(format!("is given {count} arguments")));
        }
        let mut held: SmallVec<[Held; 4]> = SmallVec::new();
        for (at, parameter) in wanted().enumerate() {
            let name = &parameter.name;
            let object = match named.filter(|_| at >= positional.len()) {
                Some(named) => {
                    named.get_item(name)?.ok_or_else(|| mismatch(format!("{name} is missing")))?
                }
                None => positional.get_item(at)?,
            };
            held.push(match parameter.dimensions {
                Some(_) => Held::Array(Operand::of(&object, name)?),
                None => Held::Scalar(parameter.ty, scalar_bits(parameter.ty, &object, name)?),
            });
        }
        let arguments = held.iter().map(|held| match *held {
            Held::Scalar(ty, bits) => Argument::Scalar(ty, bits),
            Held::Array(ref array) => array.view().into(),
        });
        let arrays =
            held.iter().filter_map(|it| if let Held::Array(it) = it { Some(it) } else { None });
        let outputs = wanted().filter(|it| it.is_output).count();
        Operand::lend(py, arrays, outputs, || match tuning {
            Some(budget) => self.pipeline.tune(budget, arguments),
            None => self.pipeline.call(arguments),
        })
    }
}
