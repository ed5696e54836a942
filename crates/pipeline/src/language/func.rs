//! Functions and their definitions.

use std::sync::{Arc, Mutex, MutexGuard};

use super::expr::Kind;
use super::input::{Constraints, checked_coordinates};
use super::lock;
use super::schedule::{Loops, Storage};
use super::var::{Domain, fresh_id};
use super::wrapper::Wrappers;
use crate::{Expr, Exprs, Field, RDom, Result, Type, Var, bail, ensure};

pub(crate) const MAX_DIMENSIONS: usize = 16;

/// The most functions on one path from an input to an output.
const MAX_CHAIN: u32 = 1000;

/// A function from integer coordinates to one value or several: one stage of a pipeline.
///
/// It has a pure definition, which gives a value everywhere, and then any number of updates.
/// Clones are handles to the same function.
#[derive(Clone)]
pub struct Func(Arc<Shared>);

struct Shared {
    id: u32,
    name: String,
    data: Mutex<FuncData>,
}

#[derive(Clone, Default)]
pub(crate) struct FuncData {
    pub args: Vec<Var>,
    /// The pure definition, then the updates.
    pub definitions: Vec<Definition>,
    pub storage: Storage,
    pub wrappers: Wrappers,
    pub constraints: Constraints,
    /// What a pipeline with this function checks first.
    pub requirements: Vec<Expr>,
    /// Whether a directive has said how or where to compute it.
    pub scheduled: bool,
    /// Counts changes, so that compiled code can tell that it is out of date.
    pub revision: u64,
    /// Another definition uses it, so an update now would change that one's meaning.
    pub frozen: bool,
    pub chain: u32,
}

#[derive(Clone)]
pub(crate) struct Definition {
    /// The coordinates that are written. Here and below, reduction variables are plain ones.
    pub site: Vec<Expr>,
    pub values: Vec<Expr>,
    pub domain: Domain,
    pub loops: Loops,
}

impl Definition {
    pub fn new(args: &[Var], site: Vec<Expr>, values: Vec<Expr>, domain: Domain) -> Definition {
        let mut definition = Definition { site, values, domain, loops: Loops::default() };
        definition.loops = Loops::of(args, &definition);
        definition
    }

    /// The expressions that are evaluated at each point.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.site.iter().chain(&self.values).chain(&self.domain.conditions)
    }

    /// The places where an update reads its own function.
    pub fn recurrences(&self) -> Vec<Expr> {
        let nodes = self.exprs().flat_map(Expr::nodes);
        nodes.filter(|node| matches!(node.kind(), Kind::Recur(_))).collect()
    }

    /// Whether `var` is itself a coordinate of every element that is written or read back, so that
    /// its iterations are independent.
    pub fn is_independent_in(&self, var: Var) -> bool {
        let reads = self.recurrences();
        (0..self.site.len()).any(|at| {
            self.site[at].as_var() == Some(var)
                && reads.iter().all(|read| read.args()[at].as_var() == Some(var))
        })
    }
}

impl FuncData {
    pub fn types(&self) -> Vec<Type> {
        self.definitions
            .first()
            .map_or(Vec::new(), |pure| pure.values.iter().map(Expr::ty).collect())
    }

    pub fn define(&mut self, args: Vec<Var>, values: Vec<Expr>) {
        let site = args[..].into_exprs();
        self.definitions.push(Definition::new(&args, site, values, Domain::default()));
        self.storage.order = (0..args.len()).collect();
        self.args = args;
    }
}

impl Func {
    /// A function with no definition yet.
    pub fn new(name: &str) -> Func {
        let id = fresh_id();
        let name = if name.is_empty() { format!("f{id}") } else { name.into() };
        Func(Arc::new(Shared { id, name, data: Mutex::default() }))
    }

    /// A function with this pure definition.
    pub fn define(name: &str, args: impl Exprs, values: impl Exprs) -> Result<Func> {
        let func = Func::new(name);
        func.set(args, values)?;
        Ok(func)
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id
    }

    pub(crate) fn data(&self) -> MutexGuard<'_, FuncData> {
        lock(&self.0.data)
    }

    pub fn is_defined(&self) -> bool {
        !self.data().definitions.is_empty()
    }

    /// The variables of the pure definition.
    pub fn args(&self) -> Vec<Var> {
        self.data().args.clone()
    }

    /// The type of each value.
    pub fn types(&self) -> Vec<Type> {
        self.data().types()
    }

    pub fn update_count(&self) -> usize {
        self.data().definitions.len().saturating_sub(1)
    }

    /// The reduction variables of an update.
    pub fn rvars(&self, update: usize) -> Vec<Var> {
        let data = self.data();
        let axes = data.definitions.get(update + 1).into_iter().flat_map(|it| &it.domain.axes);
        axes.map(|axis| axis.var).collect()
    }

    /// The value at these coordinates.
    pub fn at(&self, coordinates: impl Exprs) -> Expr {
        Expr::attempt(|| {
            let mut values = self.tuple_at(coordinates)?;
            ensure!(values.len() == 1, "{} has {} values: pick one", self.name(), values.len());
            Ok(values.remove(0))
        })
    }

    /// All the values at these coordinates.
    pub fn tuple_at(&self, coordinates: impl Exprs) -> Result<Vec<Expr>> {
        ensure!(self.is_defined(), "{} is used before it is defined", self.name());
        let args = checked_coordinates(self.name(), self.args().len(), coordinates)?;
        let call = |(at, ty)| Expr::new(Kind::Call(self.clone(), at), ty, args.clone());
        Ok(self.types().into_iter().enumerate().map(call).collect())
    }

    /// Gives the pure definition, whose coordinates are distinct variables, or adds an update.
    pub fn set(&self, site: impl Exprs, values: impl Exprs) -> Result<&Func> {
        let checked =
            |exprs: Vec<Expr>| exprs.into_iter().map(Expr::checked).collect::<Result<_>>();
        let named =
            |error| crate::Error::new(format!("in the definition of {}: {error}", self.name()));
        let (site, mut values): (Vec<_>, Vec<Expr>) = (
            checked(site.into_exprs()).map_err(named)?,
            checked(values.into_exprs()).map_err(named)?,
        );
        ensure!(!values.is_empty(), "{} needs at least one value", self.name());
        let is_undefined = |value: &Expr| matches!(value.kind(), Kind::Undefined);
        let undefined: Vec<usize> =
            (0..values.len()).filter(|&at| is_undefined(&values[at])).collect();
        if self.is_defined() {
            for &at in &undefined {
                if let Some(old) = self.tuple_at(&site[..])?.get(at) {
                    values[at] = old.clone();
                }
            }
            self.add_update(site, values)?;
        } else {
            undefined.iter().for_each(|&at| values[at] = Expr::from_bits(values[at].ty(), 0));
            self.set_pure(&site, values)?;
            self.data().storage.undefined = undefined;
        }
        self.data().revision += 1;
        Ok(self)
    }

    /// The update `f(site) += value`. With no definition yet, the function starts from zero.
    pub fn add(&self, site: impl Exprs, value: impl Into<Expr>) -> Result<&Func> {
        let site = site.into_exprs();
        let value = value.into();
        self.start_from(&site, Expr::from(0).cast(value.ty()))?;
        self.set(site.clone(), self.at(site) + value)
    }

    /// Gives a function with no definition `values` everywhere, ready for an update at `site`.
    pub fn start_from(&self, site: &[Expr], values: impl Exprs) -> Result<()> {
        if !self.is_defined() {
            let args: Vec<Var> =
                site.iter().map(|at| at.as_var().unwrap_or_else(Var::fresh)).collect();
            self.set(args, values)?;
        }
        Ok(())
    }

    fn set_pure(&self, site: &[Expr], values: Vec<Expr>) -> Result<()> {
        let name = self.name();
        let mut args = Vec::new();
        ensure!(site.len() <= MAX_DIMENSIONS, "{name} has more than {MAX_DIMENSIONS} dimensions");
        for (at, coordinate) in site.iter().enumerate() {
            let Some(var) = coordinate.as_var() else {
                bail!("coordinate {at} of the pure definition of {name} must be a Var");
            };
            ensure!(!args.contains(&var), "the pure definition of {name} has {var} twice");
            ensure!(
                var != Var::OUTERMOST,
                "{var} names a loop, and cannot be a coordinate of {name}"
            );
            args.push(var);
        }
        ensure!(
            values.iter().all(|value| value.domains().is_empty()),
            "the pure definition of {name} uses an RDom: use an update, or an inline reduction"
        );
        self.adopt(values.iter(), &args)?;
        let values = values.into_iter().map(|value| value.with_untyped(false)).collect();
        let mut data = self.data();
        let constrained = data.constraints.iter().map(|it| it.0).find(|&at| at >= args.len());
        ensure!(constrained.is_none(), "{name} has a constraint on a dimension that it lacks");
        data.define(args.clone(), values);
        data.definitions[0].settle_random(&args);
        Ok(())
    }

    fn add_update(&self, site: Vec<Expr>, values: Vec<Expr>) -> Result<()> {
        let name = self.name();
        let domains: Vec<RDom> = site.iter().chain(&values).flat_map(Expr::domains).collect();
        ensure!(domains.iter().all(|it| it.is(&domains[0])), "an update of {name} uses two RDoms");
        self.update_over(site, values, domains.first().map(RDom::snapshot).unwrap_or_default())
    }

    /// Adds an update that visits `domain`, whether or not it mentions its variables.
    pub(crate) fn update_over(
        &self,
        site: Vec<Expr>,
        values: Vec<Expr>,
        mut domain: Domain,
    ) -> Result<()> {
        let name = self.name();
        let args = self.args();
        let types = self.types();
        ensure!(!self.data().frozen, "{name} cannot be updated after another function has used it");
        let site = checked_coordinates(name, args.len(), site)?;
        ensure!(
            values.len() == types.len(),
            "{name} has {} values, but its update has {}",
            types.len(),
            values.len()
        );
        let values: Vec<Expr> = values
            .into_iter()
            .zip(&types)
            .map(|(value, &ty)| value.adapted(ty))
            .collect::<Result<_>>()?;
        for (value, &ty) in values.iter().zip(&types) {
            ensure!(value.ty() == ty, "{name} is {ty}, but its update is {}", value.ty());
        }
        let detach = |expr: &Expr| {
            expr.rewrite(|node| match node.kind() {
                Kind::RVar(var, _) => Some((*var).into()),
                Kind::Call(func, at) if func == self => {
                    Some(Expr::new(Kind::Recur(*at), node.ty(), node.args().to_vec()))
                }
                _ => None,
            })
        };
        domain.conditions = domain.conditions.iter().map(detach).collect();
        let [site, values] = [site, values].map(|exprs| exprs.iter().map(detach).collect());
        let mut update = Definition::new(&args, site, values, domain);

        let mut known: Vec<Var> = update.domain.axes.iter().map(|axis| axis.var).collect();
        let reads = update.recurrences();
        for (at, &var) in args.iter().enumerate() {
            if update.site[at].as_var() == Some(var) {
                ensure!(
                    reads.iter().all(|read| read.args()[at].as_var() == Some(var)),
                    "an update of {name} has the pure variable {var} as coordinate {at}, so it must \
                     read {name} with {var} there too"
                );
                known.push(var);
            }
        }
        self.adopt(update.exprs(), &known)?;
        update.settle_random(&known);
        update.loops = Loops::of(&args, &update);
        self.data().definitions.push(update);
        Ok(())
    }

    /// Checks that a definition uses only `known` variables, and freezes the functions it calls.
    fn adopt<'a>(&self, exprs: impl Iterator<Item = &'a Expr>, known: &[Var]) -> Result<()> {
        let name = self.name();
        let mut callees = Vec::new();
        for node in exprs.flat_map(Expr::nodes) {
            match node.kind() {
                Kind::Var(var) => ensure!(
                    known.contains(var),
                    "a definition of {name} uses {var}, which is not in its place among the \
                     coordinates on the left"
                ),
                Kind::Call(callee, _) => callees.push(callee.clone()),
                _ => {}
            }
        }
        let chain = callees.iter().map(|callee| callee.data().chain + 1).max().unwrap_or(0);
        ensure!(chain < MAX_CHAIN, "{name} ends a chain of more than {MAX_CHAIN} functions");
        callees.iter().for_each(|callee| callee.data().frozen = true);
        let mut data = self.data();
        data.chain = data.chain.max(chain);
        Ok(())
    }

    /// A field of the buffer that this function fills, in a pipeline that has it as an output.
    pub fn field(&self, dimension: usize, field: Field) -> Expr {
        Expr::new(Kind::OutputShape(self.id(), self.name().into(), dimension, field), Type::I32, [])
    }

    /// Says what range a dimension of an output usually has. Where the buffers are not known, as
    /// ahead of time, the automatic scheduler expects that, and the fast version of the code
    /// assumes a short dimension of channels. No result depends on it.
    pub fn set_estimate(&self, dimension: usize, min: i32, extent: i32) -> Result<&Func> {
        let mut data = self.data();
        let exists = dimension < data.args.len() || data.definitions.is_empty();
        ensure!(exists, "{} has no dimension {dimension}", self.name());
        ensure!(extent > 0, "the estimate of an extent must be positive");
        data.storage.estimates.push((dimension, [min, extent]));
        Ok(self)
    }

    /// Like [`ImageParam::constrain`](crate::ImageParam::constrain), for the buffers of an output.
    pub fn constrain(&self, dimension: usize, field: Field, value: Option<Expr>) -> Result<&Func> {
        let value = value.map(|value| value.uniform_index("a constraint")).transpose()?;
        let mut data = self.data();
        let exists = dimension < data.args.len() || data.definitions.is_empty();
        ensure!(exists, "{} has no dimension {dimension}", self.name());
        data.constraints.push((dimension, field, value));
        data.revision += 1;
        Ok(self)
    }
}

impl PartialEq for Func {
    fn eq(&self, other: &Func) -> bool {
        self.id() == other.id()
    }
}

impl std::fmt::Debug for Func {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Func({})", self.name())
    }
}
