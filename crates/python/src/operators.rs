//! The image operators.

use manylane::operators as ml;
use pyo3::prelude::*;

use crate::OrRaise;
use crate::array::Operand;
use crate::pipeline::Pipeline;

#[pyclass(frozen)]
pub struct Operator(ml::Operator);

impl Operator {
    fn result_for(&self, image: &Operand) -> PyResult<(Vec<usize>, String)> {
        let (ty, extents) = self.0.output_shape(&image.view()).or_raise()?;
        Ok((extents.into_iter().rev().collect(), ty.to_string()))
    }
}

#[pymethods]
impl Operator {
    /// Each operator uses only its own settings.
    #[new]
    #[pyo3(signature = (name, *, radius=0, sigma=0.0, size=(0, 0), colours=None))]
    fn new(
        name: &str,
        radius: u32,
        sigma: f32,
        size: (usize, usize),
        colours: Option<(String, String)>,
    ) -> PyResult<Operator> {
        let parse = |name: String| {
            name.parse().map_err(|_| format!("{name:?} is not one of {}", ml::Colours::names()))
        };
        Ok(Operator(match (name, colours) {
            ("transpose", _) => ml::Operator::Transpose,
            ("box_blur", _) => ml::Operator::BoxBlur { radius },
            ("gaussian_blur", _) => ml::Operator::GaussianBlur { radius, sigma },
            ("sobel", _) => ml::Operator::Sobel,
            ("dilate", _) => ml::Operator::Dilate { radius },
            ("erode", _) => ml::Operator::Erode { radius },
            ("resize", _) => ml::Operator::Resize { width: size.0, height: size.1 },
            ("convert", Some((from, to))) => {
                ml::Operator::Convert { from: parse(from).or_raise()?, to: parse(to).or_raise()? }
            }
            ("histogram", _) => ml::Operator::Histogram,
            _ => return Err(format!("there is no operator {name}")).or_raise(),
        }))
    }

    /// The shape and type of the result for an image like this.
    fn result(&self, image: &Bound<PyAny>) -> PyResult<(Vec<usize>, String)> {
        self.result_for(&Operand::of(image, "the image")?)
    }

    /// The callable for images like this, its scalars, and whether it takes rows of samples.
    fn callable(&self, image: &Bound<PyAny>) -> PyResult<(Pipeline, Vec<f32>, bool)> {
        let ml::OperatorPipeline { pipeline, scalars, is_flat } =
            self.0.pipeline(Operand::of(image, "the image")?.view()).or_raise()?;
        Ok((Pipeline { pipeline }, scalars, is_flat))
    }

    /// Writes to `out`, or to an array that `allocate(shape, dtype)` makes, and returns that.
    fn apply<'py>(
        &self,
        image: &Bound<'py, PyAny>,
        out: Option<Bound<'py, PyAny>>,
        allocate: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let input = Operand::of(image, "the image")?;
        let out = match out {
            Some(out) => out,
            None => allocate.call1(self.result_for(&input)?)?,
        };
        let output = Operand::of(&out, "the result")?;
        let apply = || self.0.apply(input.view(), output.view());
        Operand::lend(image.py(), [&input, &output].into_iter(), 1, apply)?;
        Ok(out)
    }
}
