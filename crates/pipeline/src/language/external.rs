//! Functions that other code computes.

use std::any::Any;
use std::sync::Arc;

use super::func::MAX_DIMENSIONS;
use crate::{Expr, Func, ImageParam, Input, Program, Result, Type, Var, ensure};

/// What the code of an extern function is given.
#[derive(Clone)]
pub enum ExternArgument {
    /// A value that depends only on parameters and the sizes of images.
    Scalar(Expr),
    /// A buffer for each of its values, with the region that the code asks for.
    Func(Func),
    /// A buffer with all of the image.
    Image(ImageParam),
}

/// A function that other code computes. A pipeline reads it as an image that no caller gives.
pub struct ExternStage {
    pub name: String,
    /// In a form that only the runtime knows.
    pub code: Arc<dyn Any + Send + Sync>,
    /// Each argument, after a function that supplies it.
    pub arguments: Vec<(Func, ExternArgument)>,
    pub types: Vec<Type>,
}

impl ExternStage {
    /// What the arguments depend on, and a caller must give.
    pub(crate) fn inputs(&self) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for (func, _) in &self.arguments {
            inputs.extend_from_slice(Program::new(std::slice::from_ref(func))?.inputs());
        }
        inputs.retain(|input| !input.is_extern());
        Ok(inputs)
    }
}

impl Input {
    /// Whether an extern function computes it, so that no caller gives it.
    pub fn is_extern(&self) -> bool {
        matches!(self, Input::Image(image) if image.producer().is_some())
    }
}

impl Func {
    /// Defines this as what `code` computes. The runtime's `define_extern` is the way to call it.
    pub fn define_by(
        &self,
        code: Arc<dyn Any + Send + Sync>,
        arguments: &[ExternArgument],
        types: &[Type],
        args: &[Var],
    ) -> Result<&Func> {
        let name = self.name();
        ensure!(!self.is_defined(), "{name} is already defined");
        ensure!(args.len() <= MAX_DIMENSIONS, "{name} has more than {MAX_DIMENSIONS} dimensions");
        let supplied = |argument: &ExternArgument| {
            let func = match argument {
                ExternArgument::Scalar(value) => {
                    let value = value.clone().uniform("an argument of an extern function")?;
                    Func::define(&format!("{name}_argument"), (), value)?
                }
                ExternArgument::Func(func) => {
                    ensure!(func.is_defined(), "{} is used before it is defined", func.name());
                    func.data().frozen = true;
                    func.clone()
                }
                ExternArgument::Image(image) => image.to_func()?,
            };
            Ok((func, argument.clone()))
        };
        let arguments = arguments.iter().map(supplied).collect::<Result<_>>()?;
        let stage =
            Arc::new(ExternStage { name: name.into(), code, arguments, types: types.into() });
        let value =
            |(at, &ty)| ImageParam::new(ty, args.len(), name).produced_by(&stage, at).at(args);
        self.set(args, types.iter().enumerate().map(value).collect::<Vec<_>>())
    }
}
