//! Plain evaluation of a pipeline, straight from its definitions: what every schedule is tested
//! against. It infers no bounds and simplifies nothing, and it is slow.

use rustc_hash::FxHashMap;

use crate::language::expr::Kind;
use crate::language::func::Definition;
use crate::language::op::{Math, Op};
use crate::{Dim, Error, Expr, Func, ImageParam, Result, Type, Var, bail, ensure};

type Site = Vec<i32>;
type Values = Vec<u64>;

/// The elements that an update has written.
type Written = FxHashMap<Site, Values>;

/// Evaluates functions, and remembers their values.
#[derive(Default)]
pub struct Reference {
    /// The bits of each image's elements, as its strides lay them out.
    pub images: Vec<(ImageParam, Vec<Dim>, Vec<u64>)>,
    /// Whether `x * y + z` is rounded once.
    pub has_fma: bool,
    /// By function, definition, and the values of the definition's pure variables.
    known: FxHashMap<(u32, usize, Site), Written>,
}

/// The state within which an expression is evaluated.
struct Point<'a> {
    func: &'a Func,
    stage: usize,
    variables: &'a [(Var, i32)],
    written: &'a Written,
}

impl Reference {
    /// The bits of each value of `func` at `site`.
    pub fn value(&mut self, func: &Func, site: &[i32]) -> Result<Values> {
        self.after(func, func.update_count(), site)
    }

    /// The values once the definitions up to `stage` have run.
    fn after(&mut self, func: &Func, stage: usize, site: &[i32]) -> Result<Values> {
        let args = func.args();
        let is_pure: Vec<bool> = {
            let data = func.data();
            args.iter()
                .zip(&data.definitions[stage].site)
                .map(|(&var, at)| at.as_var() == Some(var))
                .collect()
        };
        let mut variables: Vec<(Var, i32)> =
            (0..args.len()).filter(|&at| is_pure[at]).map(|at| (args[at], site[at])).collect();
        let key = (func.id(), stage, variables.iter().map(|it| it.1).collect());
        if !self.known.contains_key(&key) {
            let definition = func.data().definitions[stage].clone();
            let mut written = Written::default();
            self.run(
                func,
                stage,
                &definition,
                definition.domain.axes.len(),
                &mut variables,
                &mut written,
            )?;
            self.known.insert(key.clone(), written);
        }
        match self.known[&key].get(site) {
            Some(values) => Ok(values.clone()),
            None => self.after(func, stage - 1, site),
        }
    }

    /// Loops over the first `axes` of a definition's domain.
    fn run(
        &mut self,
        func: &Func,
        stage: usize,
        definition: &Definition,
        axes: usize,
        variables: &mut Vec<(Var, i32)>,
        written: &mut Written,
    ) -> Result<()> {
        let point = Point { func, stage, variables, written };
        let Some(axis) = definition.domain.axes[..axes].last() else {
            for condition in &definition.domain.conditions {
                if self.evaluate(condition, &point)? == 0 {
                    return Ok(());
                }
            }
            let site = definition
                .site
                .iter()
                .map(|it| Ok(self.evaluate(it, &point)? as i32))
                .collect::<Result<_>>()?;
            let values = definition
                .values
                .iter()
                .map(|it| self.evaluate(it, &point))
                .collect::<Result<_>>()?;
            written.insert(site, values);
            return Ok(());
        };
        let min = self.evaluate(&axis.min, &point)? as i32;
        let extent = self.evaluate(&axis.extent, &point)? as i32;
        for value in min..min + extent {
            variables.push((axis.var, value));
            self.run(func, stage, definition, axes - 1, variables, written)?;
            variables.pop();
        }
        Ok(())
    }

    fn image(&self, image: &ImageParam) -> Result<&(ImageParam, Vec<Dim>, Vec<u64>)> {
        let found = self.images.iter().find(|known| known.0 == *image);
        found.ok_or_else(|| Error::new(format!("{} has no data", image.name())))
    }

    fn evaluate(&mut self, expr: &Expr, point: &Point) -> Result<u64> {
        expr.fold(|node, args: Vec<Result<u64>>| {
            let args: Vec<u64> = args.into_iter().collect::<Result<_>>()?;
            let ty = node.ty();
            let site = || args.iter().map(|&it| it as i32).collect::<Site>();
            Ok(match node.kind() {
                Kind::Op(Op::Math(function)) => ty.bits_of_float(function.evaluate(ty, &args)?),
                Kind::Op(Op::MulAdd) if !self.has_fma => {
                    let product = Op::mul(ty).evaluate(ty, ty, &args).unwrap_or(0);
                    Op::add(ty).evaluate(ty, ty, &[product, args[2]]).unwrap_or(0)
                }
                Kind::Op(op) => {
                    op.evaluate(ty, node.args().first().map_or(ty, Expr::ty), &args).unwrap_or(0)
                }
                Kind::Literal(_) => node.constant_bits().unwrap_or(0),
                Kind::Var(var) => point
                    .variables
                    .iter()
                    .find(|it| it.0 == *var)
                    .map_or(0, |it| it.1.cast_unsigned().into()),
                Kind::Param(param) => param
                    .bits()
                    .ok_or_else(|| Error::new(format!("{} has no value", param.name())))?,
                Kind::Shape(image, at, field) => {
                    self.image(image)?.1[*at].get(*field).cast_unsigned().into()
                }
                Kind::Call(func, at) => self.value(func, &site())?[*at],
                Kind::Recur(at) => match point.written.get(&site()) {
                    Some(values) => values[*at],
                    None => self.after(point.func, point.stage - 1, &site())?[*at],
                },
                Kind::Image(image) => {
                    let (_, dims, elements) = self.image(image)?;
                    let mut offset = 0;
                    for (dim, at) in dims.iter().zip(site()) {
                        ensure!(
                            (dim.min..dim.min + dim.extent).contains(&at),
                            "{} is read at {at}",
                            image.name()
                        );
                        offset += (at - dim.min) * dim.stride;
                    }
                    elements[offset as usize]
                }
                Kind::Report(_) => args[0],
                _ => {
                    bail!("{node:?} has no value of its own")
                }
            })
        })
    }
}

impl Math {
    /// In double precision, so the library's result may differ by its few units in the last place.
    fn evaluate(self, ty: Type, args: &[u64]) -> Result<f64> {
        let [x, y] = [0, args.len() - 1].map(|at| ty.float_value(args[at]));
        Ok(match self {
            Math::Sin => x.sin(),
            Math::Cos => x.cos(),
            Math::Tan => x.tan(),
            Math::Asin => x.asin(),
            Math::Acos => x.acos(),
            Math::Atan => x.atan(),
            Math::Atan2 => x.atan2(y),
            Math::Sinh => x.sinh(),
            Math::Cosh => x.cosh(),
            Math::Tanh => x.tanh(),
            Math::Asinh => x.asinh(),
            Math::Acosh => x.acosh(),
            Math::Atanh => x.atanh(),
            Math::Exp => x.exp(),
            Math::Log => x.ln(),
            Math::Pow => x.powf(y),
            Math::Erf => bail!("the reference has no erf"),
        })
    }
}
