//! Boundary conditions: values for the coordinates outside an image.

use crate::{Expr, Func, ImageParam, Result, clamp, ensure, ge, likely, lt, min, select};

/// What lies outside the given ranges.
#[derive(Clone)]
pub enum Boundary {
    /// The nearest element.
    RepeatEdge,
    /// The image again, as tiles.
    RepeatImage,
    /// A reflection that repeats the edge: `b a | a b c`.
    MirrorImage,
    /// A reflection about the edge: `c b | a b c`.
    MirrorInterior,
    /// These values.
    Constant(Vec<Expr>),
}

impl Boundary {
    /// `image`, extended in every dimension.
    pub fn around(&self, image: &ImageParam) -> Result<Func> {
        let ranges: Vec<_> = image.ranges().into_iter().map(Some).collect();
        self.around_func(&image.to_func()?, &ranges)
    }

    /// `source`, extended in each dimension that is given a `(min, extent)`.
    pub fn around_func(&self, source: &Func, ranges: &[Option<(Expr, Expr)>]) -> Result<Func> {
        let name = source.name();
        let args = source.args();
        ensure!(source.is_defined(), "{name} is given a boundary before it is defined");
        ensure!(ranges.len() <= args.len(), "{name} has only {} dimensions", args.len());
        let mut site: Vec<Expr> = args.iter().map(|&var| var.into()).collect();
        let mut inside = Expr::from(true);
        for (x, range) in site.iter_mut().zip(ranges) {
            let Some((first, extent)) = range else { continue };
            let first = first.clone().index("the min of a boundary")?;
            let extent = extent.clone().index("the extent of a boundary")?;
            let within = ge(&*x, &first) & lt(&*x, &first + &extent);
            let clamped = |x: &Expr| clamp(x, &first, &first + &extent - 1);
            *x = match self.folded(&*x - &first, &extent) {
                Some(folded) => {
                    select(likely(within.clone()), clamped(x), clamped(&(folded + &first)))
                }
                None => clamped(x),
            };
            inside = inside & within;
        }
        let mut values = source.tuple_at(site)?;
        if let Boundary::Constant(outside) = self {
            ensure!(outside.len() == values.len(), "{name} has {} values", values.len());
            for (value, outside) in values.iter_mut().zip(outside) {
                *value = select(likely(inside.clone()), &*value, outside.clone().cast(value.ty()));
            }
        }
        Func::define(&format!("{name}_extended"), args, values)
    }

    /// The offset within `0..extent` whose element is seen at `offset`, if it is not the nearest.
    fn folded(&self, offset: Expr, extent: &Expr) -> Option<Expr> {
        match self {
            Boundary::RepeatEdge | Boundary::Constant(_) => None,
            Boundary::RepeatImage => Some(offset % extent),
            Boundary::MirrorImage => {
                let phase = offset % (2 * extent);
                Some(min(&phase, 2 * extent - 1 - &phase))
            }
            Boundary::MirrorInterior => {
                let phase = offset % (2 * extent - 2);
                Some(min(&phase, 2 * extent - 2 - &phase))
            }
        }
    }
}
