//! Inline reductions: an expression combined over the points of a reduction domain.

use super::expr::Kind;
use crate::{Expr, Exprs, Func, RDom, Result, Type, Var, bail, eq, gt, lt, max, min, select};

/// How an inline reduction combines its points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Reduction {
    Sum,
    Product,
    Minimum,
    Maximum,
    /// The coordinates of the first least value, and then that value. The coordinates are 0 if no
    /// value is below the greatest of its type.
    Argmin,
    /// Like `Argmin`, for the greatest.
    Argmax,
}

impl Reduction {
    /// Reduces over the one domain that `value` uses.
    pub fn of(self, value: impl Into<Expr>) -> Result<Vec<Expr>> {
        let value = value.into().checked()?;
        match &value.domains()[..] {
            [domain] => self.over(domain, value),
            _ => bail!(
                "`{self}` needs an expression that uses exactly one RDom, or to be given its RDom"
            ),
        }
    }

    /// Reduces over `domain`. The variables of any other are left for an outer reduction or update.
    pub fn over(self, domain: &RDom, value: impl Into<Expr>) -> Result<Vec<Expr>> {
        // The result is a call of a new function of all the variables that stay free.
        let mut args: Vec<Var> = Vec::new();
        let mut outer: Vec<Expr> = Vec::new();
        let value = value.into().checked()?.rewrite(|node| match node.kind() {
            Kind::RVar(_, owner) if !owner.is(domain) => {
                let at = outer.iter().position(|known| known.same_as(node)).unwrap_or_else(|| {
                    args.push(Var::fresh());
                    outer.push(node.clone());
                    args.len() - 1
                });
                Some(args[at].into())
            }
            _ => None,
        });
        let snapshot = domain.snapshot();
        for var in [&value].into_iter().chain(&snapshot.conditions).flat_map(Expr::vars) {
            if !args.contains(&var) && snapshot.axes.iter().all(|axis| axis.var != var) {
                args.push(var);
                outer.push(var.into());
            }
        }
        // An update visits only a domain that it mentions.
        let value = if value.domains().is_empty() {
            select(eq(domain.x(), domain.x()), &value, &value)
        } else {
            value
        };
        let func = Func::define(
            &self.to_string(),
            &args[..],
            self.start(value.ty(), domain.dimensions()),
        )?;
        func.set(
            &args[..],
            self.step(func.tuple_at(&args[..])?, domain.vars().into_exprs(), value),
        )?;
        func.tuple_at(outer)
    }

    fn start(self, ty: Type, dimensions: usize) -> Vec<Expr> {
        let origin =
            if matches!(self, Reduction::Argmin | Reduction::Argmax) { dimensions } else { 0 };
        let identity = match self {
            Reduction::Sum => Expr::from(0).cast(ty),
            Reduction::Product => Expr::from(1).cast(ty),
            Reduction::Minimum | Reduction::Argmin => ty.highest(),
            Reduction::Maximum | Reduction::Argmax => ty.lowest(),
        };
        std::iter::repeat_n(0.into(), origin).chain([identity]).collect()
    }

    fn step(self, so_far: Vec<Expr>, point: Vec<Expr>, value: Expr) -> Vec<Expr> {
        let old = &so_far[so_far.len() - 1];
        let better = match self {
            Reduction::Sum => return vec![old + value],
            Reduction::Product => return vec![old * value],
            Reduction::Minimum => return vec![min(old, value)],
            Reduction::Maximum => return vec![max(old, value)],
            Reduction::Argmin => lt(&value, old),
            Reduction::Argmax => gt(&value, old),
        };
        point
            .into_iter()
            .chain([value])
            .zip(so_far)
            .map(|(new, old)| select(&better, new, old))
            .collect()
    }

    fn single(self, value: impl Into<Expr>) -> Expr {
        Expr::attempt(|| Ok(self.of(value)?.remove(0)))
    }
}

impl Type {
    /// The least value: for a float, negative infinity.
    pub fn lowest(self) -> Expr {
        let value =
            if self.is_float() { f64::NEG_INFINITY.into() } else { Expr::integer(self.limits().0) };
        value.cast(self)
    }

    /// The greatest value: for a float, infinity.
    pub fn highest(self) -> Expr {
        let value =
            if self.is_float() { f64::INFINITY.into() } else { Expr::integer(self.limits().1) };
        value.cast(self)
    }
}

pub fn sum(value: impl Into<Expr>) -> Expr {
    Reduction::Sum.single(value)
}

pub fn product(value: impl Into<Expr>) -> Expr {
    Reduction::Product.single(value)
}

pub fn minimum(value: impl Into<Expr>) -> Expr {
    Reduction::Minimum.single(value)
}

pub fn maximum(value: impl Into<Expr>) -> Expr {
    Reduction::Maximum.single(value)
}

/// See [`Reduction::Argmin`].
pub fn argmin(value: impl Into<Expr>) -> Result<Vec<Expr>> {
    Reduction::Argmin.of(value)
}

/// See [`Reduction::Argmax`].
pub fn argmax(value: impl Into<Expr>) -> Result<Vec<Expr>> {
    Reduction::Argmax.of(value)
}
