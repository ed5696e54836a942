//! Reverse-mode differentiation. The *adjoint* of a value is the derivative of the loss with
//! respect to it.
//!
//! Functions are visited from the outputs back. Each point of a definition adds something to the
//! adjoint of each element that it reads, which is a *contribution*. As written that is a scatter,
//! so wherever a coordinate can be inverted it is turned into a gather:
//!
//! ```text
//! g(x) = 3 * f(x + 1), from 0 to n      =>      d_f(x) = select(1 <= x <= n + 1, 3 * d_g(x - 1), 0)
//! ```
//!
//! | Module | Step |
//! |---|---|
//! | `forward` | Imports the program as terms, and finds the region over which each function is needed |
//! | `updates`, `scans` | Work back through the definitions of one function |
//! | `chain` | Applies the chain rule to one definition's terms |
//! | `invert` | Solves a contribution's coordinates for its variables |
//! | `adjoint` | Adds up the contributions to one function |
//! | `taps` | Makes one pass of the scatters that share their points |
//! | `export` | Turns terms back into functions, which are scheduled like any others |
//!
//! An adjoint is zero outside the region that the outputs need. It can be computed anywhere, since
//! it reads nothing that the outputs do not.

mod adjoint;
mod chain;
mod copy;
mod export;
mod forward;
mod invert;
mod scans;
mod taps;
mod updates;

use self::copy::Copies;
use crate::language::expr::Kind;
use crate::{
    Error, Expr, Field, Func, ImageParam, Input, Param, Program, Result, Source, Var, ensure,
};

/// Where differentiation starts: an output, and the adjoint of each of its values over a box.
pub struct Seed {
    pub output: Func,
    /// It has a value for each of the output's.
    pub adjoint: Func,
    /// The `(min, extent)` of each dimension.
    pub bounds: Vec<(Expr, Expr)>,
}

/// The adjoints of the functions, images and parameters that some outputs use.
pub struct Derivative {
    /// One for each definition of a function, or the one of an image.
    sources: Vec<(Source, Vec<Func>)>,
    params: Vec<(Param, Func)>,
}

impl Derivative {
    /// It recurses as deep as the pipeline is, so it wants a compiler's stack.
    pub fn new(seeds: &[Seed]) -> Result<Derivative> {
        seeds.iter().try_for_each(Seed::check)?;
        let outputs: Vec<Func> = seeds.iter().map(|seed| seed.output.clone()).collect();
        let mut program = Program::new(&outputs)?;
        let exprs = program.funcs.iter_mut().flat_map(|(_, data)| data.exprs_mut());
        let uses_buffer = |node: Expr| matches!(node.kind(), Kind::OutputShape(..));
        if !exprs.flat_map(|it| it.nodes()).any(uses_buffer) && program.is_unscheduled() {
            return forward::differentiate(seeds);
        }
        // A schedule that suits the outputs' loops is seldom even legal in the gradient's.
        let bounds: Vec<_> = seeds.iter().map(|seed| seed.bounds.clone()).collect();
        let mut copies = Copies::new(&program, program.inputs().to_vec(), &bounds);
        let copy = |seed: &Seed| {
            let output = copies.of(&seed.output)?;
            Ok(Seed { output, adjoint: seed.adjoint.clone(), bounds: seed.bounds.clone() })
        };
        let mut derivative =
            forward::differentiate(&seeds.iter().map(copy).collect::<Result<Vec<_>>>()?)?;
        for (source, _) in &mut derivative.sources {
            *source = copies.original(source);
        }
        Ok(derivative)
    }

    fn of_source(&self, source: Source, definition: usize) -> Result<Func> {
        let name = source.name();
        let (_, adjoints) = self.sources.iter().find(|it| it.0 == source).ok_or_else(|| {
            Error::new(format!(
                "{name} has no adjoint: it has no float values, is not used, or is read at \
                 coordinates that have no bounds"
            ))
        })?;
        ensure!(definition < adjoints.len(), "{name} has no update {}", definition - 1);
        Ok(adjoints[definition].clone())
    }

    /// The adjoint of a function's pure definition.
    pub fn of_func(&self, func: &Func) -> Result<Func> {
        self.of_source(func.into(), 0)
    }

    /// The adjoint of a function as it is after the update with this number, from 0.
    pub fn of_update(&self, func: &Func, update: usize) -> Result<Func> {
        self.of_source(func.into(), update.saturating_add(1))
    }

    pub fn of_image(&self, image: &ImageParam) -> Result<Func> {
        self.of_source(image.into(), 0)
    }

    /// A function with no dimensions.
    pub fn of_param(&self, param: &Param) -> Result<Func> {
        let found = self.params.iter().find(|it| it.0 == *param).map(|it| it.1.clone());
        let name = param.name();
        found.ok_or_else(|| {
            Error::new(format!("{name} has no adjoint: it is no float, or not used"))
        })
    }
}

impl Seed {
    fn check(&self) -> Result<()> {
        let Seed { output, adjoint, bounds } = self;
        let name = output.name();
        let dimensions = output.args().len();
        ensure!(output.is_defined(), "{name} is differentiated before it is defined");
        ensure!(output.types().iter().any(|ty| ty.is_float()), "{name} has no float value");
        ensure!(
            bounds.len() == dimensions,
            "{name} has {dimensions} dimensions, but is given bounds for {}",
            bounds.len()
        );
        ensure!(
            (adjoint.args().len(), adjoint.types().len()) == (dimensions, output.types().len()),
            "the adjoint {} must have as many dimensions and values as {name}",
            adjoint.name()
        );
        Ok(())
    }
}

impl Program {
    /// The program that computes the adjoints of the `wanted` inputs, over the sizes that have been
    /// promised for the outputs. Its inputs are the first `given` of this one's, the adjoint of
    /// each float value of each output, and the rest. It is returned with the number before the
    /// rest.
    pub fn gradient(&self, given: usize, wanted: &[usize]) -> Result<(Program, usize)> {
        // New inputs, so that the wrappers and strides of the old ones stay behind.
        let mut inputs = self.inputs().to_vec();
        for (input, promises) in inputs[..given].iter_mut().zip(self.constraints()) {
            *input = match &*input {
                Input::Scalar(param) => Input::Scalar(Param::new(param.ty(), param.name())),
                Input::Image(old) => {
                    let image = ImageParam::new(old.ty(), old.dimensions(), old.name());
                    for (at, field, value) in
                        promises.into_iter().filter(|it| it.1 != Field::Stride)
                    {
                        image.constrain(at, field, value.map(Expr::from))?;
                    }
                    Input::Image(image)
                }
            };
        }
        let bounds: Vec<_> =
            self.outputs().iter().map(|it| self.promised_bounds(it)).collect::<Result<_>>()?;
        let mut copies = Copies::new(self, inputs.clone(), &bounds);
        let mut seeds = Vec::new();
        let mut adjoints = Vec::new();
        for (output, bounds) in self.outputs().iter().zip(&bounds) {
            let types = self.data(output).types();
            let name = format!("d_{}", output.name());
            let args = Var::implicit(bounds.len());
            let mut value = |&ty: &crate::Type| {
                if !ty.is_float() {
                    return 0.into();
                }
                let image = ImageParam::new(ty, args.len(), &name);
                adjoints.push(Input::from(&image));
                image.at(&args[..])
            };
            let adjoint =
                Func::define(&name, &args[..], Vec::from_iter(types.iter().map(&mut value)))?;
            if types.iter().any(|ty| ty.is_float()) {
                let bounds =
                    bounds.iter().map(|it| (copies.expr(&it.0), copies.expr(&it.1))).collect();
                seeds.push(Seed { output: copies.of(output)?, adjoint, bounds });
            }
        }
        ensure!(!seeds.is_empty(), "{} has no float value", self.outputs()[0].name());
        let derivative = forward::differentiate(&seeds)?;
        let mut outputs = Vec::new();
        for &position in wanted {
            ensure!(position < given, "the pipeline has no input {position}");
            outputs.push(derivative.of_input(&inputs[position])?);
        }
        let count = given + adjoints.len();
        inputs.splice(given..given, adjoints);
        Ok((Program::new(&outputs)?.with_inputs(&inputs)?, count))
    }
}

impl Derivative {
    /// It is zero for an input that is not used, and is promised the input's size.
    fn of_input(&self, input: &Input) -> Result<Func> {
        let (ty, found, ranges) = match input {
            Input::Scalar(param) => (param.ty(), self.of_param(param), Vec::new()),
            Input::Image(image) => (image.ty(), self.of_image(image), image.ranges()),
        };
        ensure!(ty.is_float(), "{} is {ty}, so it has no gradient", input.name());
        let adjoint = found.or_else(|_| {
            let name = format!("d_{}", input.name());
            Func::define(&name, Var::implicit(ranges.len()), Expr::from(0).cast(ty))
        })?;
        for (at, (min, extent)) in ranges.into_iter().enumerate() {
            adjoint.constrain(at, Field::Min, Some(min))?.constrain(
                at,
                Field::Extent,
                Some(extent),
            )?;
        }
        Ok(adjoint)
    }
}
