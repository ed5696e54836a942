//! Pipelines that are made from others: gradients, and those that compute one chunk at a time.

use manylane_pipeline::{
    ArgumentFacts, Chunked, Derivative, DimFacts, Expr, Facts, Func, ImageParam, Input, Parameter,
    Result, Seed, Window, bail, ensure,
};

use super::jit::Binding;
use super::{Pipeline, compiling};

/// What the derivative of a loss with respect to an output is.
pub enum Adjoint<'a> {
    /// The output has no dimensions, and is itself the loss.
    One,
    /// This, over the image's own box.
    Image(&'a ImageParam),
    /// This, over a box with a `(min, extent)` for each dimension.
    Func(&'a Func, Vec<(Expr, Expr)>),
}

/// Defines the derivative of a loss with respect to all that `output` uses.
pub fn propagate_adjoints(output: &Func, adjoint: Adjoint) -> Result<Derivative> {
    let (adjoint, bounds) = match adjoint {
        Adjoint::One => {
            let name = output.name();
            ensure!(output.args().is_empty(), "{name} has dimensions, so it needs an adjoint");
            (Func::define("one", (), vec![1.0; output.types().len().max(1)])?, Vec::new())
        }
        Adjoint::Image(image) => (image.to_func()?, image.ranges()),
        Adjoint::Func(func, bounds) => (func.clone(), bounds),
    };
    compiling(|| Derivative::new(&[Seed { output: output.clone(), adjoint, bounds }]))
}

/// An argument, without any elements.
#[derive(Clone)]
pub enum Outline {
    /// The bits of a scalar.
    Scalar(u64),
    /// The extents of a buffer that starts at 0.
    Extents(Vec<i32>),
}

fn buffer_facts(mins_and_extents: impl Iterator<Item = (i32, i32)>) -> ArgumentFacts {
    let dim =
        |(min, extent)| DimFacts { fields: [Some(min), Some(extent), None], ..DimFacts::default() };
    ArgumentFacts::Buffer(mins_and_extents.map(dim).collect())
}

fn outline_facts(parameter: &Parameter, outline: &Outline) -> Result<ArgumentFacts> {
    let name = &parameter.name;
    Ok(match (outline, parameter.dimensions) {
        (&Outline::Scalar(bits), None) => ArgumentFacts::Scalar(bits),
        (Outline::Extents(extents), Some(count)) => {
            let found = extents.len();
            ensure!(found == count, "{name} has {count} dimensions, but its buffer has {found}");
            buffer_facts(extents.iter().map(|&extent| (0, extent)))
        }
        (_, None) => bail!("{name} is a scalar, but is given a buffer"),
        (_, Some(_)) => bail!("{name} is a buffer, but is given a scalar"),
    })
}

impl Pipeline {
    /// The pipeline for the adjoints of the inputs at the `wanted` positions. Its calls give this
    /// one's inputs, and then the adjoint of each output of a float type. The extents of the
    /// outputs must have been set, with [`Func::constrain`].
    pub fn gradient(&self, wanted: &[usize]) -> Result<Pipeline> {
        let (program, given) = compiling(|| self.program.gradient(self.given, wanted))?;
        self.with_program(program, given)
    }

    /// The extents that have been set for each output buffer, in a call with these inputs.
    pub fn output_extents(&self, inputs: &[Outline]) -> Result<Vec<Vec<i32>>> {
        ensure!(inputs.len() == self.given, "the pipeline takes {} inputs", self.given);
        self.program.promised_extents(&self.facts(inputs)?)
    }

    /// For a call with these arguments, inputs and outputs, that is too large to make at once: the
    /// pipeline that computes a chunk of the outputs, with the same parameters and the same bits.
    /// With it comes, for each of `chunks`, the window of each argument that its call needs.
    pub fn in_chunks(
        &self,
        arguments: &[Outline],
        chunks: &[Window],
    ) -> Result<(Pipeline, Vec<Vec<Window>>)> {
        let count = self.parameters().count();
        ensure!(arguments.len() == count, "the pipeline takes {count} arguments");
        let facts = self.facts(arguments)?;
        let (program, mut windows) = compiling(|| {
            let chunked = Chunked::new(&self.program, facts, &self.machine)?;
            Ok((chunked.program(), chunked.windows(chunks)?))
        })?;
        windows.iter_mut().for_each(|it| drop(it.drain(self.given..self.program.inputs().len())));
        Ok((self.with_program(program, self.given)?, windows))
    }

    /// Of the first arguments of a call, and of the images that it does not give.
    fn facts(&self, arguments: &[Outline]) -> Result<Facts> {
        let given =
            self.parameters().zip(arguments).map(|(it, outline)| outline_facts(it, outline));
        let mut facts: Vec<ArgumentFacts> = given.collect::<Result<_>>()?;
        for (at, input) in self.program.inputs().iter().enumerate().skip(self.given) {
            let own = match input {
                Input::Scalar(param) => param.bits().map(ArgumentFacts::Scalar).unwrap_or_default(),
                Input::Image(image) => {
                    let binding = Binding::of(image)?;
                    buffer_facts(binding.view().dims().iter().map(|it| (it.min, it.extent)))
                }
            };
            facts.insert(at, own);
        }
        Ok(Facts(facts))
    }
}
