//! Inline reductions: an expression combined over the points of its reduction domain.

use crate::{Expr, Func, Result, Type, Var, ensure, gt, lt, max, min, select};

/// Makes a function of the free variables of `value`, with one update over its domain, and calls
/// it. `start` and `step` get the domain's variables, and `step` the values so far.
fn reduce(
    name: &str,
    value: &Expr,
    start: impl FnOnce(&[Expr]) -> Vec<Expr>,
    step: impl FnOnce(Vec<Expr>, Vec<Expr>) -> Vec<Expr>,
) -> Result<Vec<Expr>> {
    let domains = value.clone().checked()?.domains();
    ensure!(domains.len() == 1, "`{name}` needs an expression that uses exactly one RDom");
    let domain = domains[0].snapshot();
    let mut free: Vec<Var> = Vec::new();
    for var in [value].into_iter().chain(&domain.conditions).flat_map(Expr::vars) {
        if !free.contains(&var) && domain.axes.iter().all(|axis| axis.var != var) {
            free.push(var);
        }
    }
    let mins: Vec<Expr> = domain.axes.iter().map(|axis| axis.min.clone()).collect();
    let func = Func::define(name, &free[..], start(&mins))?;
    let point = domains[0].vars().into_iter().map(Expr::from).collect();
    func.set(&free[..], step(func.tuple_at(&free[..])?, point))?;
    func.tuple_at(free)
}

fn fold(name: &str, value: Expr, start: Expr, combine: fn(Expr, Expr) -> Expr) -> Expr {
    let start = start.cast(value.ty());
    let step = |mut so_far: Vec<Expr>, _| vec![combine(so_far.remove(0), value.clone())];
    Expr::attempt(|| Ok(reduce(name, &value, |_| vec![start], step)?.remove(0)))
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
    fold("sum", value.into(), 0.into(), |a, b| a + b)
}

pub fn product(value: impl Into<Expr>) -> Expr {
    fold("product", value.into(), 1.into(), |a, b| a * b)
}

pub fn minimum(value: impl Into<Expr>) -> Expr {
    let value = value.into();
    fold("minimum", value.clone(), value.ty().highest(), min)
}

pub fn maximum(value: impl Into<Expr>) -> Expr {
    let value = value.into();
    fold("maximum", value.clone(), value.ty().lowest(), max)
}

fn find_best(
    name: &str,
    value: Expr,
    worst: Expr,
    beats: fn(Expr, Expr) -> Expr,
) -> Result<Vec<Expr>> {
    let start = |mins: &[Expr]| mins.iter().cloned().chain([worst]).collect();
    reduce(name, &value, start, |best, point| {
        let better = beats(value.clone(), best[point.len()].clone());
        let candidate = point.into_iter().chain([value.clone()]);
        candidate.zip(best).map(|(new, old)| select(&better, new, old)).collect()
    })
}

/// The coordinates of the first least value, and then that value.
pub fn argmin(value: impl Into<Expr>) -> Result<Vec<Expr>> {
    let value = value.into();
    find_best("argmin", value.clone(), value.ty().highest(), lt)
}

/// The coordinates of the first greatest value, and then that value.
pub fn argmax(value: impl Into<Expr>) -> Result<Vec<Expr>> {
    let value = value.into();
    find_best("argmax", value.clone(), value.ty().lowest(), gt)
}
