//! What a pipeline is given when it runs: scalars and images.

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock};

use super::expr::Kind;
use super::external::ExternStage;
use super::func::MAX_DIMENSIONS;
use super::lock;
use super::report::requirement;
use super::wrapper::Wrappers;
use crate::{Element, Expr, Exprs, Func, Result, Type, Var, Word, ensure, eq, ge, le};

/// A scalar argument of a pipeline.
#[derive(Clone)]
pub struct Param(Arc<ParamData>);

struct ParamData {
    name: String,
    ty: Type,
    bits: Mutex<Option<u64>>,
    estimate: Mutex<Option<u64>>,
    /// Each range that has been set, the latest last.
    ranges: Mutex<Vec<[Option<Expr>; 2]>>,
}

impl Param {
    pub fn new(ty: Type, name: &str) -> Param {
        Param(Arc::new(ParamData {
            name: name.into(),
            ty,
            bits: Mutex::default(),
            estimate: Mutex::default(),
            ranges: Mutex::default(),
        }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn ty(&self) -> Type {
        self.0.ty
    }

    /// Sets the value that `realize` uses.
    pub fn set<T: Element>(&self, value: T) -> Result<()> {
        ensure!(T::TYPE == self.ty(), "{} is {}, not {}", self.name(), self.ty(), T::TYPE);
        self.set_bits(value.raw());
        Ok(())
    }

    pub fn set_bits(&self, bits: u64) {
        *lock(&self.0.bits) = Some(self.ty().in_register().wrap(bits));
    }

    pub fn bits(&self) -> Option<u64> {
        *lock(&self.0.bits)
    }

    /// Gives the bits of its usual value, by which the automatic scheduler sizes the reduction
    /// domains that it bounds.
    pub fn set_estimate(&self, bits: u64) {
        *lock(&self.0.estimate) = Some(self.ty().in_register().wrap(bits));
    }

    pub fn estimate(&self) -> Option<u64> {
        *lock(&self.0.estimate)
    }

    /// Gives the least and the greatest value, either of which may be open. Each call checks them.
    pub fn set_range(&self, min: Option<Expr>, max: Option<Expr>) -> Result<()> {
        let limit = |it: Expr| it.uniform("the limit of a parameter")?.adapted(self.ty());
        let range = [min.map(limit).transpose()?, max.map(limit).transpose()?];
        lock(&self.0.ranges).push(range);
        Ok(())
    }

    pub fn range(&self) -> [Option<Expr>; 2] {
        lock(&self.0.ranges).last().cloned().unwrap_or_default()
    }
}

impl PartialEq for Param {
    fn eq(&self, other: &Param) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl From<&Param> for Expr {
    fn from(param: &Param) -> Expr {
        Expr::new(Kind::Param(param.clone()), param.ty(), [])
    }
}

/// One dimension of a buffer, laid out as a `halide_dimension_t`. The stride counts elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C, align(16))]
pub struct Dim {
    pub min: i32,
    pub extent: i32,
    pub stride: i32,
}

/// One of the numbers in a [`Dim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Field {
    Min,
    Extent,
    Stride,
}

impl Field {
    pub const ALL: [Field; 3] = [Field::Min, Field::Extent, Field::Stride];
}

impl Dim {
    pub fn get(self, field: Field) -> i32 {
        [self.min, self.extent, self.stride][field as usize]
    }
}

/// What a user has promised about a buffer: a field's value, or (`None`) that it may be anything.
/// The latest promise about a field stands.
pub(crate) type Constraints<T = Expr> = Vec<(usize, Field, Option<T>)>;

/// The promises that are constants, which code may assume.
pub(crate) fn constant_promises(constraints: &Constraints) -> Constraints<i32> {
    let constant = |value: &Option<Expr>| Some(value.as_ref()?.as_integer()? as i32);
    constraints.iter().map(|(at, field, value)| (*at, *field, constant(value))).collect()
}

/// The promises that no later one replaces or takes back.
pub(crate) fn standing(constraints: &Constraints) -> impl Iterator<Item = (usize, Field, &Expr)> {
    constraints.iter().enumerate().filter_map(|(position, &(at, field, ref value))| {
        let stands = constraints[position + 1..].iter().all(|it| (it.0, it.1) != (at, field));
        Some((at, field, value.as_ref().filter(|_| stands)?))
    })
}

/// The min and extent that a dimension is expected to have. The latest of each stands.
pub(crate) type Estimates = Vec<(usize, [i32; 2])>;

/// The other promises, which are only checked.
pub(crate) fn checked_promises(
    name: &str,
    constraints: &Constraints,
    actual: impl Fn(usize, Field) -> Expr,
) -> Vec<Expr> {
    let required = |(at, field, value): (usize, Field, &Expr)| {
        let claim = format!("the {field} of {name} in dimension {at} must be");
        let actual = actual(at, field);
        let message = vec![Word::Text(claim), value.into(), "and not".into(), (&actual).into()];
        requirement(eq(actual, value), message)
    };
    standing(constraints).filter(|it| it.2.as_integer().is_none()).map(required).collect()
}

/// An image argument of a pipeline.
#[derive(Clone)]
pub struct ImageParam(Arc<ImageData>);

struct ImageData {
    name: String,
    ty: Type,
    dimensions: usize,
    constraints: Mutex<Constraints>,
    wrappers: Mutex<Wrappers>,
    traces_loads: Mutex<bool>,
    estimates: Mutex<Estimates>,
    /// What computes it, and which of its values this is.
    producer: OnceLock<(Arc<ExternStage>, usize)>,
    binding: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
}

impl ImageParam {
    pub fn new(ty: Type, dimensions: usize, name: &str) -> ImageParam {
        ImageParam(Arc::new(ImageData {
            name: name.into(),
            ty,
            dimensions,
            constraints: Mutex::default(),
            wrappers: Mutex::default(),
            traces_loads: Mutex::default(),
            estimates: Mutex::default(),
            producer: OnceLock::new(),
            binding: Mutex::default(),
        }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn ty(&self) -> Type {
        self.0.ty
    }

    pub fn dimensions(&self) -> usize {
        self.0.dimensions
    }

    /// The element at these coordinates.
    pub fn at(&self, coordinates: impl Exprs) -> Expr {
        Expr::attempt(|| {
            let args = checked_coordinates(self.name(), self.dimensions(), coordinates)?;
            Ok(Expr::new(Kind::Image(self.clone()), self.ty(), args))
        })
    }

    pub fn field(&self, dimension: usize, field: Field) -> Expr {
        match dimension < self.dimensions() {
            true => Expr::new(Kind::Shape(self.clone(), dimension, field), Type::I32, []),
            false => Expr::invalid(format!("{} has no dimension {dimension}", self.name())),
        }
    }

    pub fn min(&self, dimension: usize) -> Expr {
        self.field(dimension, Field::Min)
    }

    pub fn extent(&self, dimension: usize) -> Expr {
        self.field(dimension, Field::Extent)
    }

    pub fn width(&self) -> Expr {
        self.extent(0)
    }

    pub fn height(&self) -> Expr {
        self.extent(1)
    }

    /// The `(min, extent)` of each dimension.
    pub fn ranges(&self) -> Vec<(Expr, Expr)> {
        (0..self.dimensions()).map(|at| (self.min(at), self.extent(at))).collect()
    }

    /// Promises a field's value, which is checked on each call. `None` takes a promise back, as
    /// well as the one that ahead-of-time code makes by default: that the first stride is 1.
    pub fn constrain(&self, dimension: usize, field: Field, value: Option<Expr>) -> Result<&Self> {
        ensure!(dimension < self.dimensions(), "{} has no dimension {dimension}", self.name());
        let detach = |node: &Expr| match node.kind() {
            Kind::Shape(image, at, field) if image == self => {
                Some(Expr::new(Kind::OwnShape(*at, *field), Type::I32, []))
            }
            _ => None,
        };
        let value = value.map(|value| value.uniform_index("a constraint")).transpose()?;
        lock(&self.0.constraints).push((
            dimension,
            field,
            value.map(|value| value.rewrite(detach)),
        ));
        Ok(self)
    }

    /// A function that copies this image, through which `consumers` read it. With none, all do.
    /// Scheduling the copy stages the image.
    pub fn in_(&self, consumers: &[Func]) -> Result<Func> {
        let args = Var::implicit(self.dimensions());
        lock(&self.0.wrappers).copy(self.name(), &args, &[self.ty()], consumers)
    }

    /// Says what range a dimension usually has. See [`Func::set_estimate`].
    pub fn set_estimate(&self, dimension: usize, min: i32, extent: i32) -> Result<&Self> {
        ensure!(dimension < self.dimensions(), "{} has no dimension {dimension}", self.name());
        ensure!(extent > 0, "the estimate of an extent must be positive");
        lock(&self.0.estimates).push((dimension, [min, extent]));
        Ok(self)
    }

    pub(crate) fn estimates(&self) -> Estimates {
        lock(&self.0.estimates).clone()
    }

    /// The stage that computes this, if it stands for a value of [`Func::define_extern`].
    pub fn producer(&self) -> Option<&(Arc<ExternStage>, usize)> {
        self.0.producer.get()
    }

    pub(super) fn produced_by(self, stage: &Arc<ExternStage>, value: usize) -> ImageParam {
        self.0.producer.get_or_init(|| (stage.clone(), value));
        self
    }

    /// Prints a line for each element that is read. See [`Func::trace`].
    pub fn trace_loads(&self) {
        *lock(&self.0.traces_loads) = true;
    }

    pub(crate) fn traces_loads(&self) -> bool {
        *lock(&self.0.traces_loads)
    }

    /// A function with the image's values.
    pub fn to_func(&self) -> Result<Func> {
        let args = Var::implicit(self.dimensions());
        Func::define(&format!("{}_im", self.name()), &args[..], self.at(&args[..]))
    }

    /// Keeps the memory that `realize` reads, in a form that only the runtime knows.
    pub fn bind(&self, memory: Option<Arc<dyn Any + Send + Sync>>) {
        // The old memory is dropped after the lock is released.
        let _old = std::mem::replace(&mut *lock(&self.0.binding), memory);
    }

    pub fn binding(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        lock(&self.0.binding).clone()
    }

    pub(crate) fn constraints(&self) -> Constraints {
        let attach = |node: &Expr| match *node.kind() {
            Kind::OwnShape(at, field) => Some(self.field(at, field)),
            _ => None,
        };
        let mut constraints = lock(&self.0.constraints).clone();
        constraints.iter_mut().flat_map(|it| &mut it.2).for_each(|it| *it = it.rewrite(attach));
        constraints
    }

    pub(crate) fn add_wrappers(&self, more: impl Iterator<Item = (Option<u32>, Func)>) {
        lock(&self.0.wrappers).0.extend(more);
    }

    pub(crate) fn wrappers(&self) -> Wrappers {
        lock(&self.0.wrappers).clone()
    }
}

impl PartialEq for ImageParam {
    fn eq(&self, other: &ImageParam) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Var {
    /// `_0`, `_1` and so on: the coordinates of functions that Manylane defines.
    pub fn implicit(count: usize) -> Vec<Var> {
        (0..count.min(MAX_DIMENSIONS + 1)).map(|at| Var::new(&format!("_{at}"))).collect()
    }
}

/// Checks the coordinates at which `name` is read or updated.
pub(crate) fn checked_coordinates(
    name: &str,
    dimensions: usize,
    coordinates: impl Exprs,
) -> Result<Vec<Expr>> {
    let given = coordinates.into_exprs();
    ensure!(dimensions <= MAX_DIMENSIONS, "{name} has more than {MAX_DIMENSIONS} dimensions");
    ensure!(
        given.len() == dimensions,
        "{name} has {dimensions} dimensions, but is given {} coordinates",
        given.len()
    );
    let check = |(at, arg): (usize, Expr)| arg.index(format_args!("coordinate {at} of {name}"));
    given.into_iter().enumerate().map(check).collect()
}

/// An argument of a compiled pipeline.
#[derive(Clone, PartialEq)]
pub enum Input {
    Scalar(Param),
    Image(ImageParam),
}

impl Input {
    pub fn name(&self) -> &str {
        match self {
            Input::Scalar(param) => param.name(),
            Input::Image(image) => image.name(),
        }
    }

    /// Rises with each change that compiled code depends on.
    pub(crate) fn revision(&self) -> usize {
        match self {
            Input::Scalar(param) => lock(&param.0.ranges).len(),
            Input::Image(image) => {
                lock(&image.0.constraints).len()
                    + lock(&image.0.wrappers).0.len()
                    + usize::from(image.traces_loads())
            }
        }
    }

    pub(crate) fn requirements(&self) -> Vec<Expr> {
        let param = match self {
            Input::Scalar(param) => param,
            Input::Image(image) => {
                return checked_promises(image.name(), &image.constraints(), |at, field| {
                    image.field(at, field)
                });
            }
        };
        let required = |holds: Expr, side: &str, limit: Expr| {
            let claim = Word::Text(format!("{} must be at {side}", param.name()));
            requirement(holds, vec![claim, limit.into(), "and not".into(), param.into()])
        };
        let [min, max] = param.range();
        let min = min.map(|min| required(ge(param, &min), "least", min));
        min.into_iter().chain(max.map(|max| required(le(param, &max), "most", max))).collect()
    }
}

impl From<&Param> for Input {
    fn from(param: &Param) -> Input {
        Input::Scalar(param.clone())
    }
}

impl From<&ImageParam> for Input {
    fn from(image: &ImageParam) -> Input {
        Input::Image(image.clone())
    }
}
