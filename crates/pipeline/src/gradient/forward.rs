//! Imports a program, and visits its functions from the outputs back.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::adjoint::{Adjoint, Contribution};
use super::chain::adjoint_type;
use super::export::Exporter;
use super::invert::Sweep;
use super::{Derivative, Seed};
use crate::language::expr::Kind as ExprKind;
use crate::language::var::{Axis, Domain};
use crate::lower::bounds::{Bounds, Extents, Needs, nonempty};
use crate::lower::graph::{Graph, Region, StageId};
use crate::lower::indices;
use crate::lower::interval::Returns;
use crate::term::{NodeId, Term, Terms};
use crate::{Expr, Facts, Func, Input, Program, Result, Source, Type, Var};

/// What an adjoint is of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Variate {
    /// One value of a function or an image.
    Value(NodeId, usize),
    /// The parameter at this position.
    Param(usize),
}

/// The adjoint of each value of a function, unless it is zero.
pub(super) type Adjoints = Vec<Option<NodeId>>;

pub(super) struct Differentiator<'a> {
    pub program: &'a Program,
    pub out: Exporter,
    pub extents: Extents,
    /// The box within which each node may be read.
    pub regions: Needs,
    /// Those that may still be contributed to.
    open: FxHashMap<Variate, Adjoint>,
}

pub(super) fn differentiate(seeds: &[Seed]) -> Result<Derivative> {
    let probe = probe(seeds)?;
    let mut program = Program::new(std::slice::from_ref(&probe))?;
    program.drop_wrappers();
    let facts = Facts::default();
    let mut terms = Terms::new(true, true);
    let mut graph = Graph::new(&mut terms, &program, &facts);
    indices::find(&mut terms, &mut graph, &facts);
    let (regions, extents) = infer_regions(&mut terms, &mut graph)?;
    let mut nodes: Vec<NodeId> = graph.nodes.keys().rev().collect();
    let probe = nodes.remove(0);
    let out = Exporter::new(terms, graph, program.inputs().to_vec());
    let mut this =
        Differentiator { program: &program, out, extents, regions, open: FxHashMap::default() };
    for (at, seed) in seeds.iter().enumerate() {
        this.start(StageId { node: probe, index: at + 1 }, seed);
    }

    let mut derivative = Derivative { sources: Vec::new(), params: Vec::new() };
    for id in nodes {
        let node = &this.out.graph.nodes[id];
        if node.inlined || !node.types.iter().any(|ty| ty.is_float()) {
            continue;
        }
        let source = node.source.clone();
        let adjoints = this.back_through(id)?;
        let presented = adjoints.iter().map(|it| this.present(id, it)).collect::<Result<_>>()?;
        derivative.sources.push((source, presented));
    }
    for (position, input) in program.inputs().iter().enumerate() {
        if let Input::Scalar(param) = input
            && param.ty().is_float()
        {
            let adjoint = this.close(Variate::Param(position))?;
            let func = this.with_types(param.name(), &[], &[param.ty()], &[adjoint])?;
            derivative.params.push((param.clone(), func));
        }
    }
    Ok(derivative)
}

/// A function with an update for each seed, which reads all of its box. Bounds inference starts
/// there.
fn probe(seeds: &[Seed]) -> Result<Func> {
    let probe = Func::define("loss", (), 0.0)?;
    for Seed { output, bounds, .. } in seeds {
        let mut domain = Domain::default();
        for (min, extent) in bounds {
            let [min, extent] = [min, extent].map(|it| it.clone().uniform_index("a bound"));
            domain.axes.push(Axis { var: Var::fresh(), min: min?, extent: extent? });
        }
        let site: Vec<Var> = domain.axes.iter().map(|axis| axis.var).collect();
        let total = output.tuple_at(site)?.into_iter().map(|it| it.cast(Type::F32)).sum();
        let old = Expr::new(ExprKind::Recur(0), Type::F32, []);
        probe.update_over(Vec::new(), vec![[old, total].into_iter().sum()], domain)?;
    }
    Ok(probe)
}

/// A function that is read at coordinates with no bounds is inlined, as it would have to be to run.
fn infer_regions(terms: &mut Terms, graph: &mut Graph) -> Result<(Needs, Extents)> {
    let returns = Returns::of(terms, graph);
    let mut needs = Needs::new();
    let mut extents: Extents = SecondaryMap::new();
    for id in graph.nodes.keys().rev() {
        let bounds = Bounds { graph, returns: &returns };
        let found = graph.consumers(terms, id).into_iter().try_for_each(|consumer| {
            let Some(extent) = &extents[consumer.node] else { return Ok(()) };
            let ranges = nonempty(terms, graph.stage(consumer), &extent.stages[consumer.index]);
            bounds.add_reads(terms, consumer, &ranges, |it| it == id, &mut needs)
        });
        let node = &graph.nodes[id];
        if found.is_err() && node.can_inline() {
            graph.inline(terms, id);
            continue;
        }
        found?;
        if let Some(needed) = needs[id].clone().or_else(|| node.is_output().then(Vec::new))
            && !node.stages.is_empty()
        {
            extents[id] = Some(bounds.extent(terms, id, &needed)?);
        }
    }
    terms.check_size()?;
    Ok((needs, extents))
}

impl Differentiator<'_> {
    fn start(&mut self, probe: StageId, seed: &Seed) {
        let stage = self.out.graph.stage(probe);
        let mut sweeps: Vec<Sweep> = stage
            .fixed_roots()
            .map(|(variable, span)| Sweep { is_pure: true, ..Sweep::reduction(variable, span) })
            .collect();
        // The last is the outermost loop, which every stage has.
        sweeps.pop();
        let site: Vec<Term> = sweeps.iter().map(|it| it.variable).collect();
        let source = Source::from(&seed.output);
        let found = self.out.graph.nodes.iter().find(|(_, node)| node.source == source);
        let (output, _) = found.expect("the probe reads it");
        let adjoint = self.out.node(&seed.adjoint);
        for (at, ty) in seed.output.types().into_iter().enumerate().filter(|it| it.1.is_float()) {
            let value = self.out.read(adjoint, at, &site);
            let value = self.out.cast(value, adjoint_type(ty));
            let contribution =
                Contribution { sweeps: sweeps.clone(), site: site.clone(), value, limits: None };
            self.contribute(Variate::Value(output, at), contribution);
        }
    }

    fn vars_of(&self, id: NodeId) -> Vec<Var> {
        match &self.out.graph.nodes[id].source {
            Source::Func(func) => func.args(),
            Source::Image(image) => Var::implicit(image.dimensions()),
        }
    }

    pub fn contribute(&mut self, to: Variate, contribution: Contribution) {
        if self.out.bits(contribution.value) == Some(0) {
            return;
        }
        if !self.open.contains_key(&to) {
            let (name, vars) = match to {
                Variate::Value(id, _) => (self.out.graph.nodes[id].name(), self.vars_of(id)),
                Variate::Param(at) => (self.program.inputs()[at].name(), Vec::new()),
            };
            let name = format!("d_{name}");
            let ty = self.out[contribution.value].ty;
            self.open.insert(to, Adjoint::new(&mut self.out, &name, ty, &vars));
        }
        self.open.get_mut(&to).expect("it was just opened").add(&mut self.out, contribution);
    }

    fn close(&mut self, variate: Variate) -> Result<Option<NodeId>> {
        self.open.remove(&variate).map(|it| it.finish(&mut self.out)).transpose()
    }

    /// Finishes the adjoints of a function's values. Later contributions are to those of its
    /// previous definition.
    pub fn close_all(&mut self, id: NodeId) -> Result<Adjoints> {
        let count = self.out.graph.nodes[id].types.len();
        (0..count).map(|at| self.close(Variate::Value(id, at))).collect()
    }

    fn present(&mut self, id: NodeId, adjoints: &Adjoints) -> Result<Func> {
        let node = &self.out.graph.nodes[id];
        let name = node.name().to_owned();
        let types = node.types.clone();
        self.with_types(&name, &self.vars_of(id), &types, adjoints)
    }

    /// One function with all these adjoints, in the types of the values that they are of.
    fn with_types(
        &mut self,
        name: &str,
        vars: &[Var],
        types: &[Type],
        adjoints: &[Option<NodeId>],
    ) -> Result<Func> {
        let out = &mut self.out;
        if let [Some(only)] = *adjoints
            && out.graph.nodes[only].types == types
        {
            return Ok(out.func(only).clone());
        }
        let args = out.variables(vars);
        let mut value = |(adjoint, &ty): (&Option<NodeId>, &Type)| match *adjoint {
            Some(node) => {
                let value = out.read(node, 0, &args);
                out.cast(value, ty)
            }
            None => out.constant(ty, 0),
        };
        let values: Vec<Term> = adjoints.iter().zip(types).map(&mut value).collect();
        let node = out.define(&format!("d_{name}"), &args, &values)?;
        Ok(out.func(node).clone())
    }

    pub fn region_of(&self, stage: StageId) -> Region {
        self.extents[stage.node].as_ref().expect("it is read").stages[stage.index].clone()
    }
}
