//! Variables and reduction domains.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::expr::Kind;
use super::lock;
use crate::{Expr, Result, Type, ensure};

/// A number that nothing else in the process has.
pub(crate) fn fresh_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A coordinate of a function, or a loop of a schedule. Variables with one name are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Var {
    name: &'static str,
    /// Tells apart variables that the user did not name; 0 for the others.
    id: u32,
}

impl Var {
    /// The loop of one iteration that encloses all the loops of a stage.
    pub const OUTERMOST: Var = Var { name: "__outermost", id: 0 };

    pub fn new(name: &str) -> Var {
        // Each distinct name is kept once for good, so that a variable is `Copy`.
        static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let name = names.get(name).copied().unwrap_or_else(|| String::leak(name.into()));
        names.insert(name);
        Var { name, id: 0 }
    }

    /// A variable that differs from every other.
    pub fn fresh() -> Var {
        Var { name: "v", id: fresh_id() }
    }

    /// Like [`Var::fresh`], with this in its name.
    pub(crate) fn fresh_with_stem(stem: &str) -> Var {
        Var { id: fresh_id(), ..Var::new(stem) }
    }

    /// Its name, without the number that tells unnamed variables apart.
    pub(crate) fn stem(self) -> &'static str {
        self.name
    }

    pub(crate) fn is_named(self) -> bool {
        self.id == 0
    }
}

/// Several variables at once: `let [x, y] = vars(["x", "y"])`.
pub fn vars<const N: usize>(names: [&str; N]) -> [Var; N] {
    names.map(Var::new)
}

impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.id, self.name.strip_prefix("r.")) {
            (0, _) => f.write_str(self.name),
            (id, Some(axis)) => write!(f, "r{id}.{axis}"),
            (id, None) => write!(f, "{}{id}", self.name),
        }
    }
}

/// One dimension of a reduction domain.
#[derive(Clone)]
pub(crate) struct Axis {
    pub var: Var,
    pub min: Expr,
    pub extent: Expr,
}

/// The points that an update visits: the first axis changes fastest.
#[derive(Clone, Default)]
pub(crate) struct Domain {
    pub axes: Vec<Axis>,
    pub conditions: Vec<Expr>,
}

/// A reduction domain: a box of points, perhaps cut down by conditions, that an update definition
/// visits in order.
#[derive(Clone)]
pub struct RDom(Arc<Mutex<Domain>>);

/// One coordinate of an [`RDom`].
#[derive(Clone)]
pub struct RVar {
    var: Var,
    domain: RDom,
}

impl RDom {
    /// A domain with a `(min, extent)` for each dimension.
    pub fn new<A: Into<Expr>, B: Into<Expr>>(
        ranges: impl IntoIterator<Item = (A, B)>,
    ) -> Result<RDom> {
        const NAMES: [&str; 8] = ["r.x", "r.y", "r.z", "r.w", "r.4", "r.5", "r.6", "r.7"];
        let id = fresh_id();
        let mut axes = Vec::new();
        for (min, extent) in ranges {
            ensure!(axes.len() < NAMES.len(), "an RDom has at most {} dimensions", NAMES.len());
            let min = min.into().uniform_index("the min of an RDom")?;
            let extent = extent.into().uniform_index("the extent of an RDom")?;
            axes.push(Axis { var: Var { name: NAMES[axes.len()], id }, min, extent });
        }
        ensure!(!axes.is_empty(), "an RDom needs at least one dimension");
        Ok(RDom(Arc::new(Mutex::new(Domain { axes, conditions: Vec::new() }))))
    }

    /// Leaves out the points where `condition` is false, in the definitions made from now on.
    pub fn where_(&self, condition: impl Into<Expr>) -> Result<&RDom> {
        let condition = condition.into().checked()?;
        ensure!(condition.ty() == Type::Bool, "`where` takes a boolean, not {}", condition.ty());
        // Plain variables, so that the domain does not own itself.
        let condition = condition.without_domain(self);
        ensure!(condition.domains().is_empty(), "`where` uses a variable of another RDom");
        lock(&self.0).conditions.push(condition);
        Ok(self)
    }

    pub fn dimensions(&self) -> usize {
        lock(&self.0).axes.len()
    }

    /// The variable of each dimension.
    pub fn vars(&self) -> Vec<RVar> {
        lock(&self.0).axes.iter().map(|axis| RVar { var: axis.var, domain: self.clone() }).collect()
    }

    /// The variable of the first dimension.
    pub fn x(&self) -> RVar {
        self.vars().swap_remove(0)
    }

    /// The variable of the second dimension. Panics if there is none.
    pub fn y(&self) -> RVar {
        self.vars().swap_remove(1)
    }

    /// The variable of the third dimension. Panics if there is none.
    pub fn z(&self) -> RVar {
        self.vars().swap_remove(2)
    }

    pub(crate) fn snapshot(&self) -> Domain {
        lock(&self.0).clone()
    }

    pub(crate) fn is(&self, other: &RDom) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl From<RVar> for Var {
    fn from(rvar: RVar) -> Var {
        rvar.var
    }
}

impl From<&RVar> for Var {
    fn from(rvar: &RVar) -> Var {
        rvar.var
    }
}

impl From<RVar> for Expr {
    fn from(rvar: RVar) -> Expr {
        Expr::new(Kind::RVar(rvar.var, rvar.domain), Type::I32, [])
    }
}

impl From<&RVar> for Expr {
    fn from(rvar: &RVar) -> Expr {
        rvar.clone().into()
    }
}

impl From<Var> for Expr {
    fn from(var: Var) -> Expr {
        Expr::new(Kind::Var(var), Type::I32, [])
    }
}
