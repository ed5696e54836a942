//! Functions with their schedules, and a pipeline's inputs.

use manylane::pipeline::{
    self as ml, Bind, Boundary, DefineExtern, Directive, LoopLevel, Schedule,
};
use pyo3::prelude::*;

use crate::OrRaise;
use crate::array::Array;
use crate::expr::{Expr, Var, Word, checked, unwrapped, words, wrapped};
use crate::external::{Code, Given};
use crate::stage::Stage;

pub fn plain(vars: Vec<Var>) -> Vec<ml::Var> {
    vars.into_iter().map(|var| var.0).collect()
}

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Func(pub ml::Func);

pub fn inner(funcs: Vec<Func>) -> Vec<ml::Func> {
    funcs.into_iter().map(|func| func.0).collect()
}

/// `None` is the root, and `False` inline.
#[derive(FromPyObject)]
enum Level {
    At(Func, Var),
    Inline(#[allow(dead_code)] bool),
}

fn level(level: Option<Level>) -> LoopLevel {
    match level {
        None => LoopLevel::Root,
        Some(Level::Inline(_)) => LoopLevel::Inline,
        Some(Level::At(func, var)) => LoopLevel::at(&func.0, var.0),
    }
}

impl Func {
    fn direct(&self, directive: Directive) -> PyResult<()> {
        self.0.apply(directive).map(drop).or_raise()
    }
}

#[pymethods]
impl Func {
    #[new]
    fn new(name: &str) -> Func {
        Func(ml::Func::new(name))
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn args(&self) -> Vec<Var> {
        self.0.args().into_iter().map(Var).collect()
    }

    fn rvars(&self, update: usize) -> Vec<Var> {
        self.0.rvars(update).into_iter().map(Var).collect()
    }

    /// Empty until it is defined.
    fn types(&self) -> Vec<String> {
        self.0.types().iter().map(ml::Type::to_string).collect()
    }

    fn update_count(&self) -> usize {
        self.0.update_count()
    }

    fn at(&self, site: Vec<Expr>) -> PyResult<Vec<Expr>> {
        wrapped(self.0.tuple_at(unwrapped(site)))
    }

    fn set(&self, site: Vec<Expr>, values: Vec<Expr>) -> PyResult<()> {
        self.0.set(unwrapped(site), unwrapped(values)).map(drop).or_raise()
    }

    fn start_from(&self, site: Vec<Expr>, values: Vec<Expr>) -> PyResult<()> {
        self.0.start_from(&unwrapped(site), unwrapped(values)).or_raise()
    }

    fn wrapper(&self, consumers: Vec<Func>) -> PyResult<Func> {
        self.0.in_(&inner(consumers)).map(Func).or_raise()
    }

    fn clone_in(&self, consumers: Vec<Func>) -> PyResult<Func> {
        self.0.clone_in(&inner(consumers)).map(Func).or_raise()
    }

    fn constrain(&self, dimension: usize, field: &str, value: Option<Expr>) -> PyResult<()> {
        self.0
            .constrain(dimension, field.parse().or_raise()?, value.map(|it| it.0))
            .map(drop)
            .or_raise()
    }

    /// This function under the boundary condition with Halide's name.
    fn extended(
        &self,
        name: &str,
        outside: Vec<Expr>,
        ranges: Vec<Option<(Expr, Expr)>>,
    ) -> PyResult<Func> {
        let boundary = match name {
            "repeat_edge" => Boundary::RepeatEdge,
            "repeat_image" => Boundary::RepeatImage,
            "mirror_image" => Boundary::MirrorImage,
            "mirror_interior" => Boundary::MirrorInterior,
            _ => Boundary::Constant(unwrapped(outside)),
        };
        let ranges: Vec<_> =
            ranges.into_iter().map(|range| range.map(|(min, extent)| (min.0, extent.0))).collect();
        boundary.around_func(&self.0, &ranges).map(Func).or_raise()
    }

    /// Stage 0 is the pure definition.
    fn stage(&self, number: usize) -> Stage {
        Stage(number.checked_sub(1).map_or_else(|| self.0.pure(), |update| self.0.update(update)))
    }

    fn field(&self, dimension: usize, field: &str) -> PyResult<Expr> {
        checked(self.0.field(dimension, field.parse().or_raise()?))
    }

    fn add_requirement(&self, condition: Expr, message: Vec<Word>) -> PyResult<()> {
        self.0.add_requirement(condition.0, words(message)).map(drop).or_raise()
    }

    fn compute_at(&self, at: Option<Level>) -> PyResult<()> {
        self.direct(Directive::ComputeAt(level(at)))
    }

    fn store_at(&self, at: Option<Level>) -> PyResult<()> {
        self.direct(Directive::StoreAt(level(at)))
    }

    fn bound(&self, var: Var, min: Expr, extent: Expr) -> PyResult<()> {
        self.direct(Directive::Bound { var: var.0, min: min.0, extent: extent.0 })
    }

    fn bound_extent(&self, var: Var, most: Expr) -> PyResult<()> {
        self.direct(Directive::BoundExtent(var.0, most.0))
    }

    fn async_(&self) -> PyResult<()> {
        self.direct(Directive::Async)
    }

    fn memoize(&self) -> PyResult<()> {
        self.direct(Directive::Memoize)
    }

    fn trace(&self, events: &str) -> PyResult<()> {
        self.direct(Directive::Trace(events.parse().or_raise()?))
    }

    fn set_estimate(&self, dimension: usize, min: i32, extent: i32) -> PyResult<()> {
        self.0.set_estimate(dimension, min, extent).map(drop).or_raise()
    }

    fn define_extern(
        &self,
        code: Py<PyAny>,
        arguments: Vec<Given>,
        types: Vec<String>,
        args: Vec<Var>,
    ) -> PyResult<()> {
        let arguments: Vec<ml::ExternArgument> = arguments.into_iter().map(Into::into).collect();
        let types: Vec<ml::Type> =
            types.iter().map(|ty| ty.parse()).collect::<Result<_, _>>().or_raise()?;
        self.0.define_extern(Code(code), &arguments, &types, &plain(args)).map(drop).or_raise()
    }

    fn reorder_storage(&self, vars: Vec<Var>) -> PyResult<()> {
        self.direct(Directive::ReorderStorage(plain(vars)))
    }

    fn align_storage(&self, var: Var, multiple: i32) -> PyResult<()> {
        self.direct(Directive::AlignStorage(var.0, multiple))
    }

    fn fold_storage(&self, var: Var, extent: i32) -> PyResult<()> {
        self.direct(Directive::FoldStorage(var.0, extent))
    }
}

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Param(pub ml::Param);

/// The bits of a Python number as a value of `ty`, if it is one.
pub fn scalar_bits(ty: ml::Type, value: &Bound<PyAny>, name: &str) -> PyResult<u64> {
    let bits = match ty {
        _ if ty.is_float() => value.extract::<f64>().ok().map(|value| ty.bits_of_float(value)),
        ml::Type::Bool => value.extract::<bool>().ok().map(u64::from),
        _ => value
            .extract::<i128>()
            .ok()
            .filter(|&value| ty.holds(value))
            .map(|value| ty.bits_of_integer(value)),
    };
    bits.ok_or_else(|| format!("{name} is {ty}, so it cannot be {value:?}")).or_raise()
}

#[pymethods]
impl Param {
    #[new]
    fn new(ty: &str, name: &str) -> PyResult<Param> {
        Ok(Param(ml::Param::new(ty.parse().or_raise()?, name)))
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn expr(&self) -> Expr {
        Expr((&self.0).into())
    }

    fn set_range(&self, min: Option<Expr>, max: Option<Expr>) -> PyResult<()> {
        self.0.set_range(min.map(|it| it.0), max.map(|it| it.0)).or_raise()
    }

    fn set_estimate(&self, value: &Bound<PyAny>) -> PyResult<()> {
        scalar_bits(self.0.ty(), value, self.0.name()).map(|bits| self.0.set_estimate(bits))
    }

    fn range(&self) -> (Option<Expr>, Option<Expr>) {
        self.0.range().map(|limit| limit.map(Expr)).into()
    }

    fn set(&self, value: &Bound<PyAny>) -> PyResult<()> {
        scalar_bits(self.0.ty(), value, self.0.name()).map(|bits| self.0.set_bits(bits))
    }
}

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct ImageParam(pub ml::ImageParam);

#[pymethods]
impl ImageParam {
    #[new]
    fn new(ty: &str, dimensions: usize, name: &str) -> PyResult<ImageParam> {
        Ok(ImageParam(ml::ImageParam::new(ty.parse().or_raise()?, dimensions, name)))
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn at(&self, site: Vec<Expr>) -> PyResult<Expr> {
        checked(self.0.at(unwrapped(site)))
    }

    fn field(&self, dimension: usize, field: &str) -> PyResult<Expr> {
        checked(self.0.field(dimension, field.parse().or_raise()?))
    }

    fn constrain(&self, dimension: usize, field: &str, value: Option<Expr>) -> PyResult<()> {
        self.0
            .constrain(dimension, field.parse().or_raise()?, value.map(|it| it.0))
            .map(drop)
            .or_raise()
    }

    fn wrapper(&self, consumers: Vec<Func>) -> PyResult<Func> {
        self.0.in_(&inner(consumers)).map(Func).or_raise()
    }

    fn set_estimate(&self, dimension: usize, min: i32, extent: i32) -> PyResult<()> {
        self.0.set_estimate(dimension, min, extent).map(drop).or_raise()
    }

    fn r#type(&self) -> String {
        self.0.ty().to_string()
    }

    fn dimensions(&self) -> usize {
        self.0.dimensions()
    }

    fn is_set(&self) -> bool {
        self.0.binding().is_some()
    }

    fn same_as(&self, other: &ImageParam) -> bool {
        self.0 == other.0
    }

    fn trace_loads(&self) {
        self.0.trace_loads();
    }

    fn to_func(&self) -> PyResult<Func> {
        self.0.to_func().map(Func).or_raise()
    }

    fn set(&self, array: Option<&Bound<PyAny>>) -> PyResult<()> {
        match array {
            Some(array) => self.0.set(Array::of(array, self.0.name())?),
            None => self.0.bind(None),
        }
        Ok(())
    }
}
