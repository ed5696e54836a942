//! A program as terms: its functions and images, producers first. Inlining happens here too:
//!
//! ```text
//! f(x) = mul(input(x), 2)
//! g(x) = add(f(x), f(add(x, 1)))    =>    g(x) = add(mul(input(x), 2), mul(input(add(x, 1)), 2))
//! ```

use std::sync::Arc;

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;

use super::effects::Effect;
use super::magnitude::Magnitude;
use crate::facts::ArgumentFacts;
use crate::language::expr::Kind as ExprKind;
use crate::language::func::Definition;
use crate::language::input::standing;
use crate::language::op::Op;
use crate::language::report::Report;
use crate::language::schedule::{Loops, Step, Storage, stage_name};
use crate::term::{Kind, NodeId, Range, Span, Substitution, Term, Terms};
use crate::{
    Expr, Facts, Field, Func, Given, Input, LoopLevel, Parameter, Program, Source, Trace, Type, Var,
};

/// A span of coordinates in each dimension.
pub(crate) type Region = Vec<Span>;

/// One definition of a function: 0 is the pure one, and its updates follow.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StageId {
    pub node: NodeId,
    pub index: usize,
}

pub(crate) struct Graph {
    pub nodes: PrimaryMap<NodeId, Node>,
    pub parameters: Vec<Parameter>,
    /// The fields of each dimension of each parameter, as constants where they are known.
    pub shapes: Vec<Vec<[Term; 3]>>,
    pub promises: Vec<Promise>,
    /// For each parameter, the value that is promised of a field of a dimension, constant or not.
    pub claims: Vec<Vec<(usize, Field, Term)>>,
    /// What each `Op::Report` stands for.
    pub reports: Vec<Arc<Report>>,
    /// The term for each of the program's requirements.
    pub requirements: Vec<Term>,
    /// What is required before the pipeline starts.
    pub effects: Vec<Effect>,
}

/// A field of a buffer that the user has promised is a constant.
pub(crate) struct Promise {
    pub parameter: usize,
    pub dimension: usize,
    pub field: Field,
    pub actual: Term,
    pub promised: i32,
}

pub(crate) struct Node {
    pub source: Source,
    pub types: Vec<Type>,
    pub args: Vec<Term>,
    /// None for an image.
    pub stages: Vec<Stage>,
    pub storage: Storage,
    /// What `bound` gave for each dimension.
    pub bounds: Vec<Option<Span>>,
    /// What `bound_extent` gave, each with its dimension.
    pub extents: Vec<(usize, Term)>,
    /// For an input or output, the position of its first buffer among the parameters.
    pub parameter: Option<usize>,
    /// No call of it is left.
    pub inlined: bool,
    /// An empty node, which comes after all its producers, for `tabulate` to put a table in.
    pub table_slot: Option<NodeId>,
}

/// One definition of a function.
pub(crate) struct Stage {
    pub site: Vec<Term>,
    pub values: Vec<Term>,
    pub conditions: Vec<Term>,
    /// The variable for each of the roots of `loops`, and what it ranges over.
    pub roots: Vec<(Term, Root)>,
    pub loops: Loops,
    /// The factor of each step of `loops`.
    pub factors: Vec<Term>,
    /// For each prefetch of `loops`: the source, if this stage reads it, and the offset.
    pub prefetches: Vec<(Option<NodeId>, Term)>,
    /// The distinct calls in the site, values, conditions and effects.
    pub calls: Vec<Term>,
    /// What is printed or required before each point is stored.
    pub effects: Vec<Effect>,
    /// The sizes of the arithmetic that is assumed to be exact, for each call to check.
    pub assumed: Vec<Magnitude>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Root {
    /// Whatever is needed of this dimension.
    Pure(usize),
    /// A reduction variable, or the outermost loop of one iteration.
    Fixed(Span),
}

impl Node {
    pub fn empty(source: &Source) -> Node {
        Node {
            source: source.clone(),
            types: Vec::new(),
            args: Vec::new(),
            stages: Vec::new(),
            storage: Storage::default(),
            bounds: Vec::new(),
            extents: Vec::new(),
            parameter: None,
            inlined: false,
            table_slot: None,
        }
    }

    pub fn name(&self) -> &str {
        self.source.name()
    }

    pub fn is_output(&self) -> bool {
        self.parameter.is_some() && !self.stages.is_empty()
    }

    /// Whether its one definition can stand in for its calls.
    pub fn can_inline(&self) -> bool {
        self.stages.len() == 1 && self.parameter.is_none()
    }

    /// Whether every definition has this dimension's own variable there.
    pub fn is_pure_in(&self, dimension: usize) -> bool {
        self.stages.iter().all(|stage| stage.site[dimension] == self.args[dimension])
    }
}

impl Stage {
    pub fn exprs(&self) -> impl Iterator<Item = Term> {
        self.site.iter().chain(&self.values).chain(&self.conditions).copied()
    }

    /// Its `exprs`, and the terms of its effects.
    pub fn all_terms(&self) -> impl Iterator<Item = Term> {
        self.exprs().chain(self.effects.iter().flat_map(Effect::terms))
    }

    /// The variables that range over a span of their own, and those spans.
    pub fn fixed_roots(&self) -> impl Iterator<Item = (Term, Span)> {
        self.roots.iter().filter_map(|&(variable, root)| match root {
            Root::Fixed(span) => Some((variable, span)),
            Root::Pure(_) => None,
        })
    }

    /// Brings `calls` up to date.
    pub fn list_calls(&mut self, terms: &Terms) {
        self.calls = terms.accesses(self.all_terms());
    }

    /// The distinct calls of one node.
    pub fn calls_of(&self, terms: &Terms, node: NodeId) -> impl Iterator<Item = Term> {
        self.calls.iter().copied().filter(move |&call| callee(terms, call) == node)
    }
}

pub(crate) fn callee(terms: &Terms, call: Term) -> NodeId {
    match terms[call].kind {
        Kind::Call(node, _) => node,
        _ => unreachable!("only calls are listed as calls"),
    }
}

impl Graph {
    pub fn new(terms: &mut Terms, program: &Program, facts: &Facts) -> Graph {
        let parameters = program.parameters();
        let mut graph = Graph {
            nodes: PrimaryMap::new(),
            parameters,
            shapes: Vec::new(),
            promises: Vec::new(),
            claims: Vec::new(),
            reports: Vec::new(),
            requirements: Vec::new(),
            effects: Vec::new(),
        };
        for (position, constraints) in program.constraints().into_iter().enumerate() {
            let parameter = &graph.parameters[position];
            let mut dim = |dimension| {
                let known = facts.dim(position, dimension);
                Field::ALL.map(|field| {
                    let mut range = Range::of(Type::I32);
                    if field == Field::Extent {
                        // Nothing runs if an output is empty.
                        range.low = known.least_extent.max(parameter.is_output.into()).into();
                    }
                    let actual = match known.fields[field as usize] {
                        Some(value) => terms.int(value.into()),
                        None => terms.input(
                            Kind::Shape(position, dimension, field),
                            &parameter.name,
                            Type::I32,
                            range,
                        ),
                    };
                    let promise = constraints.iter().rfind(|it| (it.0, it.1) == (dimension, field));
                    let Some(&(_, _, Some(promised))) = promise else { return actual };
                    graph.promises.push(Promise {
                        parameter: position,
                        dimension,
                        field,
                        actual,
                        promised,
                    });
                    terms.int(promised.into())
                })
            };
            let shape = (0..parameter.dimensions.unwrap_or(0)).map(&mut dim).collect();
            graph.shapes.push(shape);
        }
        let variables = FxHashMap::default();
        let mut importer = Importer { terms, program, facts, graph, variables };
        for output in program.outputs() {
            importer.node(&output.into(), None);
        }
        let owner = Owner { source: &(&program.outputs()[0]).into(), wrapped: None };
        importer.graph.requirements =
            program.requirements.iter().map(|it| importer.term(it, owner)).collect();
        for promises in program.promises() {
            let claims = standing(&promises)
                .map(|(at, field, value)| (at, field, importer.term(value, owner)));
            let claims = claims.collect();
            importer.graph.claims.push(claims);
        }
        importer.graph
    }

    /// The coordinates that a buffer parameter has.
    pub fn region_of(&self, terms: &mut Terms, parameter: usize) -> Region {
        self.shapes[parameter].iter().map(|&[min, extent, _]| terms.span(min, extent)).collect()
    }

    pub fn stage(&self, id: StageId) -> &Stage {
        &self.nodes[id.node].stages[id.index]
    }

    /// The functions that are left to be computed, producers first.
    pub fn computed(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().filter(|(_, node)| !node.inlined && !node.stages.is_empty())
    }

    /// The stages of other functions that call `node`.
    pub fn consumers(&self, terms: &Terms, node: NodeId) -> Vec<StageId> {
        let mut found = Vec::new();
        for (id, consumer) in self.computed().filter(|(id, _)| *id > node) {
            let calls =
                |&(_, stage): &(usize, &Stage)| stage.calls_of(terms, node).next().is_some();
            found.extend(
                consumer
                    .stages
                    .iter()
                    .enumerate()
                    .filter(calls)
                    .map(|(index, _)| StageId { node: id, index }),
            );
        }
        found
    }

    /// Whether `node` reads each node, at first hand or through others.
    pub fn sources(&self, terms: &Terms, node: NodeId) -> SecondaryMap<NodeId, bool> {
        let mut reads: SecondaryMap<NodeId, bool> = SecondaryMap::new();
        for (id, reader) in self.computed().rev() {
            if id == node || reads[id] {
                let calls = reader.stages.iter().flat_map(|stage| &stage.calls);
                let callees = calls.map(|&call| callee(terms, call));
                callees.filter(|&it| it != node).for_each(|it| reads[it] = true);
            }
        }
        reads
    }

    /// The node of the function with this id.
    pub fn find(&self, func: u32) -> Option<NodeId> {
        let is_it = |node: &Node| matches!(&node.source, Source::Func(it) if it.id() == func);
        self.nodes.iter().find(|(_, node)| is_it(node)).map(|(id, _)| id)
    }

    pub fn stage_name(&self, id: StageId) -> String {
        stage_name(self.nodes[id.node].name(), id.index)
    }

    /// What a call of a function with one definition stands for.
    pub fn expand(&self, terms: &mut Terms, call: Term) -> Term {
        let Kind::Call(node, value) = terms[call].kind else { return call };
        let node = &self.nodes[node];
        let pairs = node.args.iter().copied().zip(terms[call].args.clone());
        Substitution::of(terms, pairs).apply(terms, node.stages[0].values[value])
    }

    /// Replaces each call of `node` by its definition.
    pub fn inline(&mut self, terms: &mut Terms, node: NodeId) {
        let mut done = FxHashMap::default();
        for StageId { node: consumer, index: at } in self.consumers(terms, node) {
            let mut expand = |terms: &mut Terms, term: Term| match terms[term].kind {
                Kind::Call(callee, _) if callee == node => self.expand(terms, term),
                _ => term,
            };
            let stage = &self.nodes[consumer].stages[at];
            let [site, values, conditions] =
                [&stage.site, &stage.values, &stage.conditions].map(|old| {
                    old.iter()
                        .map(|&term| terms.rewrite(term, &mut done, &|it| it.reads, &mut expand))
                        .collect()
                });
            let stage = &mut self.nodes[consumer].stages[at];
            (stage.site, stage.values, stage.conditions) = (site, values, conditions);
            stage.list_calls(terms);
        }
        self.nodes[node].inlined = true;
    }

    /// Inlines what the schedule says to, and drops what simplification has left unused.
    pub fn inline_as_scheduled(&mut self, terms: &mut Terms) {
        for id in self.nodes.keys().rev() {
            let node = &self.nodes[id];
            let unused = node.parameter.is_none() && self.consumers(terms, id).is_empty();
            if !node.stages.is_empty() && unused
                || node.can_inline() && node.storage.compute == LoopLevel::Inline
            {
                self.inline(terms, id);
            }
        }
    }
}

struct Importer<'a> {
    terms: &'a mut Terms,
    program: &'a Program,
    facts: &'a Facts,
    graph: Graph,
    variables: FxHashMap<Var, Term>,
}

/// Whose definition is being imported.
#[derive(Clone, Copy)]
struct Owner<'a> {
    source: &'a Source,
    /// What it stands for, if it is a wrapper.
    wrapped: Option<NodeId>,
}

impl Importer<'_> {
    fn variable(&mut self, var: Var) -> Term {
        *self.variables.entry(var).or_insert_with(|| {
            let variable = self.terms.placeholder();
            self.terms.named(variable, var.stem())
        })
    }

    fn position(&self, input: &Input) -> usize {
        self.program.inputs().iter().position(|it| it == input).expect("a program lists its inputs")
    }

    fn find(&self, source: &Source) -> Option<NodeId> {
        self.graph.nodes.iter().find(|(_, node)| node.source == *source).map(|(id, _)| id)
    }

    /// The node through which `owner` reads `source`.
    fn callee(&mut self, source: &Source, owner: Owner) -> NodeId {
        let mut node = self.node(source, None);
        let mut source = source.clone();
        let Source::Func(consumer) = owner.source else { return node };
        // A wrapper may have one of its own.
        while let Some(wrapper) = self.program.wrappers(&source).and_then(|it| it.serving(consumer))
        {
            source = wrapper.into();
            node = self.node(&source, Some(node));
        }
        node
    }

    fn node(&mut self, source: &Source, wrapped: Option<NodeId>) -> NodeId {
        if let Some(id) = self.find(source) {
            return id;
        }
        let program = self.program;
        let owner = Owner { source, wrapped };
        let mut node = Node::empty(source);
        let vars = match source {
            Source::Image(image) => {
                node.types = vec![image.ty()];
                node.parameter = Some(self.position(&image.into()));
                node.storage.traces.extend(image.traces_loads().then_some(Trace::Loads));
                Var::implicit(image.dimensions())
            }
            Source::Func(func) => {
                let data = program.data(func);
                // Producers first, so that this node's own number is known to its updates.
                for expr in
                    data.definitions.iter().flat_map(Definition::exprs).flat_map(Expr::nodes)
                {
                    match expr.kind() {
                        ExprKind::Call(callee, _) => drop(self.callee(&callee.into(), owner)),
                        ExprKind::Image(image) => drop(self.callee(&image.into(), owner)),
                        _ => {}
                    }
                }
                let slot = Node { inlined: true, ..Node::empty(&(&Func::new("")).into()) };
                node.table_slot = Some(self.graph.nodes.push(slot));
                node.stages =
                    data.definitions.iter().map(|it| self.stage(it, &data.args, owner)).collect();
                (node.types, node.storage) = (data.types(), data.storage.clone());
                node.parameter = program.output_position(func.id());
                data.args.clone()
            }
        };
        node.args = vars.into_iter().map(|var| self.variable(var)).collect();
        node.bounds = vec![None; node.args.len()];
        for (dimension, min, extent) in &node.storage.bounds {
            node.bounds[*dimension] = Some(self.span(min, extent, owner));
        }
        node.extents =
            node.storage.extents.iter().map(|(at, most)| (*at, self.term(most, owner))).collect();
        self.graph.nodes.push(node)
    }

    fn span(&mut self, min: &Expr, extent: &Expr, owner: Owner) -> Span {
        let min = self.term(min, owner);
        let extent = self.term(extent, owner);
        self.terms.span(min, extent)
    }

    fn stage(&mut self, definition: &Definition, args: &[Var], owner: Owner) -> Stage {
        let [site, values, conditions]: [Vec<Term>; 3] =
            [&definition.site, &definition.values, &definition.domain.conditions]
                .map(|exprs| exprs.iter().map(|expr| self.term(expr, owner)).collect());
        let loops = definition.loops.clone().with_independent_lanes();
        let zero = self.terms.int(0);
        let mut roots = Vec::new();
        for (number, &var) in loops.roots.iter().enumerate() {
            let root = match definition.domain.axes.get(number) {
                Some(axis) => Root::Fixed(self.span(&axis.min, &axis.extent, owner)),
                None => args
                    .iter()
                    .position(|&arg| arg == var)
                    .map_or(Root::Fixed(Span::point(zero)), Root::Pure),
            };
            roots.push((self.variable(var), root));
        }
        let factors = loops.steps.iter().map(|step| match step {
            Step::Split { factor, .. } => self.term(factor, owner),
            Step::Fuse { .. } => zero,
        });
        let factors = factors.collect();
        let prefetches =
            loops.prefetches.iter().map(|it| (self.find(&it.source), self.term(&it.offset, owner)));
        let prefetches = prefetches.collect();
        let mut stage = Stage {
            site,
            values,
            conditions,
            roots,
            loops,
            factors,
            prefetches,
            calls: Vec::new(),
            effects: Vec::new(),
            assumed: Vec::new(),
        };
        stage.list_calls(self.terms);
        stage
    }

    fn term(&mut self, expr: &Expr, owner: Owner) -> Term {
        expr.fold(|node, args: Vec<Term>| {
            let ty = node.ty();
            let (callee, value) = match node.kind() {
                ExprKind::Op(op) => return self.terms.make(*op, ty, &args),
                ExprKind::Literal(_) => {
                    return self.terms.constant(ty, node.constant_bits().unwrap_or(0));
                }
                ExprKind::Var(var) => return self.variable(*var),
                ExprKind::Param(_) | ExprKind::Shape(..) | ExprKind::OutputShape(..) => {
                    return match self.program.given(node).expect("a program lists its arguments") {
                        Given::Field(position, at, field) => {
                            self.graph.shapes[position][at][field as usize]
                        }
                        Given::Scalar(position) => match self.facts.0.get(position) {
                            Some(&ArgumentFacts::Scalar(bits)) => self.terms.constant(ty, bits),
                            _ => self.terms.input(
                                Kind::Argument(position),
                                &self.graph.parameters[position].name,
                                ty,
                                Range::of(ty),
                            ),
                        },
                    };
                }
                ExprKind::Report(report) => {
                    let reports = &mut self.graph.reports;
                    let known = reports.iter().position(|it| Arc::ptr_eq(it, report));
                    let number = known.unwrap_or(reports.len());
                    reports.extend(known.is_none().then(|| report.clone()));
                    return self.terms.make(Op::Report(number as u32), ty, &args);
                }
                ExprKind::Call(func, value) => (self.callee(&func.into(), owner), *value),
                ExprKind::Image(image) => (self.callee(&image.into(), owner), 0),
                ExprKind::Recur(value) => (self.graph.nodes.next_key(), *value),
                ExprKind::Wrapped(value) => {
                    (owner.wrapped.expect("wrappers are reached through their source"), *value)
                }
                ExprKind::RVar(..)
                | ExprKind::OwnShape(..)
                | ExprKind::Random(_)
                | ExprKind::Undefined
                | ExprKind::Invalid(_) => {
                    unreachable!("a program holds none of these")
                }
            };
            self.terms.call(callee, value, ty, &args)
        })
    }
}
