//! Copies of functions, without their schedules.

use rustc_hash::FxHashMap;

use crate::language::expr::Kind;
use crate::language::func::Definition;
use crate::language::var::{Axis, Domain};
use crate::{Expr, Func, Given, Input, Program, Result, Source};

/// Adds a definition to a function, with `change` applied to each of its expressions.
pub(super) fn redefine(
    func: &Func,
    old: &Definition,
    change: impl Fn(&Expr) -> Expr,
) -> Result<()> {
    let [site, values, conditions] = [&old.site, &old.values, &old.domain.conditions]
        .map(|exprs| exprs.iter().map(&change).collect::<Vec<_>>());
    if !func.is_defined() {
        return func.set(site, values).map(drop);
    }
    let axis = |it: &Axis| Axis { var: it.var, min: change(&it.min), extent: change(&it.extent) };
    let axes = old.domain.axes.iter().map(axis).collect();
    func.update_over(site, values, Domain { axes, conditions })
}

pub(super) struct Copies<'a> {
    program: &'a Program,
    /// What the copies use for each of the program's inputs.
    inputs: Vec<Input>,
    /// The `(min, extent)` that stands for each dimension of each output's buffer.
    bounds: &'a [Vec<(Expr, Expr)>],
    /// By the original's id: the original, and its copy.
    made: FxHashMap<u32, (Func, Func)>,
}

impl<'a> Copies<'a> {
    pub fn new(program: &'a Program, inputs: Vec<Input>, bounds: &'a [Vec<(Expr, Expr)>]) -> Self {
        Copies { program, inputs, bounds, made: FxHashMap::default() }
    }

    pub fn of(&mut self, func: &Func) -> Result<Func> {
        if let Some((_, copy)) = self.made.get(&func.id()) {
            return Ok(copy.clone());
        }
        let definitions = &self.program.data(func).definitions;
        for node in definitions.iter().flat_map(Definition::exprs).flat_map(Expr::nodes) {
            if let Kind::Call(callee, _) = node.kind() {
                self.of(callee)?;
            }
        }
        let copy = Func::new(func.name());
        definitions.iter().try_for_each(|it| redefine(&copy, it, |expr| self.expr(expr)))?;
        self.made.insert(func.id(), (func.clone(), copy.clone()));
        Ok(copy)
    }

    /// The functions that it calls must have been copied.
    pub fn expr(&self, expr: &Expr) -> Expr {
        expr.rewrite(|node| {
            let input = |old: Input| {
                Some(&self.inputs[self.program.inputs().iter().position(|it| *it == old)?])
            };
            let args = node.args().to_vec();
            Some(match (node.kind(), self.program.given(node)) {
                (Kind::Call(func, at), _) => {
                    Expr::new(Kind::Call(self.made[&func.id()].1.clone(), *at), node.ty(), args)
                }
                (&Kind::OutputShape(id, ref name, at, field), _) => {
                    let output = self.program.outputs().iter().position(|it| it.id() == id)?;
                    let (min, extent) = &self.bounds[output][at];
                    let bound = [min, extent].get(field as usize).copied();
                    let is_given = |it: &&Expr| {
                        !it.nodes().iter().any(|it| matches!(it.kind(), Kind::OutputShape(..)))
                    };
                    match bound.filter(is_given) {
                        Some(bound) => self.expr(bound),
                        None => {
                            Expr::invalid(format!("the {field} of the output {name} is unknown"))
                        }
                    }
                }
                (Kind::Image(old), _) => match input(old.into())? {
                    Input::Image(image) => image.at(args),
                    Input::Scalar(_) => return None,
                },
                (_, Some(given @ (Given::Scalar(at) | Given::Field(at, ..)))) => {
                    leaf(&self.inputs[at], given)
                }
                _ => return None,
            })
        })
    }

    pub fn original(&self, copy: &Source) -> Source {
        let found = self.made.values().find(|it| Source::from(&it.1) == *copy);
        found.map_or_else(|| copy.clone(), |it| (&it.0).into())
    }
}

/// The expression for a number that an input brings.
pub(super) fn leaf(input: &Input, given: Given) -> Expr {
    match (input, given) {
        (Input::Scalar(param), _) => param.into(),
        (Input::Image(image), Given::Field(_, at, field)) => image.field(at, field),
        (Input::Image(_), Given::Scalar(_)) => unreachable!("an image is no scalar"),
    }
}
