//! Decides which `int32` arithmetic is treated as exact, and notes what each call must check for
//! that to be so.
//!
//! All arithmetic wraps, but strides, interiors and sliding windows can be seen only in exact sums.
//! So this step estimates the size of each result for a call of the usual size. Where that is far
//! from overflow, it makes the operation exact and records its [`Magnitude`]:
//!
//! ```text
//! f(x) = g(add(mul(x, 2), shift)) ^ mul(x, 73856093)
//! =>
//! f(x) = g(2*x + index(shift)) ^ mul(x, 73856093)      assuming that 2·|x| + |shift| is small
//! ```
//!
//! `checks` tests those magnitudes once a call. A call that fails the test is run by the program
//! [without assumptions](crate::Program::without_assumptions). For that program the estimates are
//! true bounds: a coordinate may be as large as [`MAX_COORDINATE`], and a parameter anything.

use cranelift_entity::SecondaryMap;
use manylane_ir::BinaryOp;
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Graph, Root, Stage, callee};
use super::interval::{Interval, Intervals};
use super::magnitude::Magnitude;
use super::periods::MAX_PHASES;
use crate::language::op::Op;
use crate::term::{Args, Kind, MAX_INDEX, NodeId, Span, Term, Terms};
use crate::{Facts, Field, Type};

/// No call may compute or access a coordinate, or have an extent, that is larger than this.
const MAX_COORDINATE: f64 = ((1i64 << 31) - (1 << 20)) as f64;

/// A constant of this size can be added to any coordinate or index with no further check.
pub(super) const MAX_MARGIN: i64 = 1 << 16;

/// The greatest size of a coordinate, and of exact arithmetic, that a call may bring.
pub(super) fn limit(terms: &Terms) -> f64 {
    if terms.assumes_small { MAX_INDEX as f64 } else { MAX_COORDINATE }
}

/// How large something is expected to be.
#[derive(Clone, Copy, Default)]
struct Estimate {
    /// Where the speed of a loop rests on exact arithmetic, it need only be exact at this size.
    usual: f64,
    /// Elsewhere little is gained, so it must be exact for almost every call.
    large: f64,
}

impl Estimate {
    const COORDINATE: Estimate = Estimate { usual: 1024.0, large: 65536.0 };
    /// A parameter, or the result of a conversion.
    const NUMBER: Estimate = Estimate { usual: 256.0, large: f64::INFINITY };

    fn exactly(size: f64) -> Estimate {
        Estimate { usual: size, large: size }
    }

    /// For a coordinate of which nothing is known.
    fn unknown(terms: &Terms) -> Estimate {
        if terms.assumes_small { Estimate::COORDINATE } else { Estimate::exactly(MAX_COORDINATE) }
    }

    fn max(self, other: Estimate) -> Estimate {
        Estimate { usual: self.usual.max(other.usual), large: self.large.max(other.large) }
    }
}

/// Rewrites each function that is not inlined, consumers first.
pub(crate) fn find(terms: &mut Terms, graph: &mut Graph, facts: &Facts) {
    let mut variables = FxHashMap::default();
    for (_, node) in graph.computed() {
        let roots = node.stages.iter().flat_map(|stage| &stage.roots).map(|&(root, _)| root);
        for old in node.args.iter().copied().chain(roots) {
            variables.entry(old).or_insert_with(|| {
                let new = terms.variable();
                terms.named_after(new, old)
            });
        }
    }
    // For each function, how large the coordinates are at which it is called.
    let mut called: SecondaryMap<NodeId, Vec<Estimate>> = SecondaryMap::new();
    let computed: Vec<NodeId> = graph.computed().map(|(id, _)| id).rev().collect();
    for id in computed {
        let coordinates = coordinates_of(terms, graph, facts, id, &called[id]);
        let node = &mut graph.nodes[id];
        node.args.iter_mut().for_each(|arg| *arg = variables[arg]);
        for (at, stage) in node.stages.iter_mut().enumerate() {
            let mut rewriter = Rewriter {
                terms,
                facts,
                wanted: FxHashSet::default(),
                estimates: FxHashMap::default(),
                done: FxHashMap::default(),
                assumed: Vec::new(),
            };
            let bounds = node.bounds.iter_mut().flatten().filter(|_| at == 0);
            let bounds = bounds.flat_map(|Span { first, last }| [first, last]).collect();
            rewriter.stage(stage, bounds, &variables, &coordinates, &mut called);
        }
    }
}

/// How large the coordinates are at which a function is computed.
fn coordinates_of(
    terms: &mut Terms,
    graph: &Graph,
    facts: &Facts,
    id: NodeId,
    called: &[Estimate],
) -> Vec<Estimate> {
    let node = &graph.nodes[id];
    let buffer = node.parameter.map(|parameter| (parameter, graph.region_of(terms, parameter)));
    let estimate = |dimension: usize| {
        let mut size = called.get(dimension).copied().unwrap_or_default();
        if let Some((parameter, region)) = &buffer {
            let Span { first, last } = region[dimension];
            size = size.max(match terms.as_int(first).zip(terms.as_int(last)) {
                Some((first, last)) => Estimate::exactly(first.abs().max(last.abs()) as f64),
                None => of_extent(terms, facts, *parameter, dimension),
            });
        }
        if node.bounds[dimension].is_some() || !node.is_pure_in(dimension) {
            size = size.max(Estimate::unknown(terms));
        }
        size
    };
    (0..node.args.len()).map(estimate).collect()
}

fn of_extent(terms: &Terms, facts: &Facts, parameter: usize, dimension: usize) -> Estimate {
    let known = facts.dim(parameter, dimension);
    let likely = known.fields[Field::Extent as usize].or(known.likely_extent).unwrap_or(0);
    Estimate::unknown(terms).max(Estimate::exactly(likely.into()))
}

/// What a term has become.
#[derive(Clone)]
struct Rewritten {
    term: Term,
    /// `None` unless it is an `int32` whose size is bounded.
    magnitude: Option<Magnitude>,
}

/// Rewrites one definition.
struct Rewriter<'a> {
    terms: &'a mut Terms,
    facts: &'a Facts,
    /// The terms that coordinates, limits of loops and likely conditions are made from.
    wanted: FxHashSet<Term>,
    /// For the leaves of magnitudes.
    estimates: FxHashMap<Term, Estimate>,
    done: FxHashMap<Term, Rewritten>,
    /// None of these covers another.
    assumed: Vec<Magnitude>,
}

impl Rewriter<'_> {
    fn stage(
        &mut self,
        stage: &mut Stage,
        bounds: Vec<&mut Term>,
        variables: &FxHashMap<Term, Term>,
        coordinates: &[Estimate],
        called: &mut SecondaryMap<NodeId, Vec<Estimate>>,
    ) {
        // The limits of loops go first, since they say how large the reduction variables are.
        let mut limits: Vec<Term> = stage.factors.clone();
        limits.extend(bounds.iter().map(|end| **end));
        limits.extend(stage.fixed_roots().flat_map(|(_, span)| span.ends()));
        let body: Vec<Term> = stage.all_terms().collect();
        self.mark_wanted([&limits[..], &stage.site, &stage.conditions].concat(), &body);
        self.rewrite_all(&limits);
        for (variable, root) in &mut stage.roots {
            let estimate = match root {
                Root::Pure(dimension) => coordinates[*dimension],
                Root::Fixed(Span { first, last }) => {
                    let estimate = self.as_coordinate(*first).max(self.as_coordinate(*last));
                    *first = self.done[first].term;
                    *last = self.done[last].term;
                    estimate
                }
            };
            let term = variables[variable];
            let magnitude = Some(self.leaf(term, estimate));
            self.done.insert(*variable, Rewritten { term, magnitude });
            *variable = term;
        }
        self.rewrite_all(&body);

        for &call in &stage.calls {
            let site = &self.terms[call].args;
            let sizes = &mut called[callee(self.terms, call)];
            sizes.resize(site.len(), Estimate::default());
            for (size, &coordinate) in sizes.iter_mut().zip(site) {
                *size = size.max(self.as_coordinate(coordinate));
            }
        }
        let Stage { site, values, conditions, factors, effects, .. } = stage;
        let of_effects =
            effects.iter_mut().flat_map(|it| it.values.iter_mut().chain([&mut it.when]));
        for term in [site, values, conditions, factors]
            .into_iter()
            .flatten()
            .chain(of_effects)
            .chain(bounds)
        {
            *term = self.done[term].term;
        }
        stage.list_calls(self.terms);
        stage.assumed = std::mem::take(&mut self.assumed);
    }

    /// Marks the `pending` terms, those in `body` that shape a loop, and what they are made from.
    fn mark_wanted(&mut self, mut pending: Vec<Term>, body: &[Term]) {
        let terms = &*self.terms;
        for term in terms.collect(body.iter().copied(), |_| true) {
            let args = &terms[term].args;
            let is_phase = || terms.as_int(args[1]).is_some_and(|it| it <= MAX_PHASES);
            match terms[term].kind {
                Kind::Call(..) | Kind::Op(Op::Likely) => pending.extend(args),
                Kind::Op(Op::Div | Op::Mod) if !terms[term].reads && is_phase() => {
                    pending.push(args[0]);
                }
                _ => {}
            }
        }
        while let Some(term) = pending.pop() {
            if !self.wanted.insert(term) {
                continue;
            }
            // What goes into a hash is as likely as not to wrap.
            let data = &terms[term];
            pending.extend(match terms.op(term) {
                Some(Op::Mod) => &data.args[1..],
                Some(Op::Binary(BinaryOp::And | BinaryOp::Or | BinaryOp::Xor))
                    if data.ty != Type::Bool =>
                {
                    &[]
                }
                _ => &data.args[..],
            });
        }
    }

    fn rewrite_all(&mut self, roots: &[Term]) {
        let mut all = self.terms.collect(roots.iter().copied(), |_| true);
        // Operands are older than the terms that use them.
        all.sort_unstable();
        for old in all {
            if !self.done.contains_key(&old) {
                let rewritten = self.rewrite(old);
                self.done.insert(old, rewritten);
            }
        }
    }

    fn rewrite(&mut self, old: Term) -> Rewritten {
        use BinaryOp::{Add, Mul, Sub};
        let args: Args = self.terms[old].args.iter().map(|arg| self.done[arg].term).collect();
        if self.terms[old].ty != Type::I32 || self.terms[old].reads {
            return Rewritten { term: self.terms.with_args(old, &args), magnitude: None };
        }
        let mut magnitude = self.magnitude_from_operands(old);
        let mut term = match self.terms.op(old) {
            Some(Op::Binary(op @ (Add | Sub | Mul))) => {
                magnitude = magnitude.filter(|magnitude| self.fits(magnitude, old));
                magnitude.iter().for_each(|magnitude| self.assume(magnitude));
                match (op, &magnitude) {
                    (_, None) => self.terms.with_args(old, &args),
                    (Add, _) => self.terms.add(args[0], args[1]),
                    (Sub, _) => self.terms.sub(args[0], args[1]),
                    _ => self.terms.mul(args[0], args[1]),
                }
            }
            _ => self.terms.with_args(old, &args),
        };
        if let Kind::Shape(parameter, dimension, Field::Min | Field::Extent) = self.terms[old].kind
        {
            let estimate = of_extent(self.terms, self.facts, parameter, dimension);
            magnitude = Some(self.leaf(term, estimate));
        }
        let size = self.terms[term].range.magnitude() as f64;
        let usual = magnitude.as_ref().map(|it| self.estimate(it).usual);
        if self.terms[term].is_index && size <= usual.unwrap_or(MAX_INDEX as f64) {
            magnitude = Some(Magnitude::constant(size));
        } else if magnitude.is_none() && self.can_be_checked(old, term) {
            let own = self.leaf(term, Estimate::NUMBER);
            self.assumed.push(own.clone());
            magnitude = Some(own);
            term = self.terms.make(Op::Index, Type::I32, &[term]);
        }
        Rewritten { term, magnitude }
    }

    fn magnitude_from_operands(&self, old: Term) -> Option<Magnitude> {
        use BinaryOp::{Add, Mul, Smax, Smin, Sub};
        let args = &self.terms[old].args;
        let of = |at: usize| self.done[&args[at]].magnitude.as_ref();
        match &self.terms[old].kind {
            Kind::Sum(numbers) => {
                let start = Magnitude::constant(numbers[args.len()].abs() as f64);
                (0..args.len()).try_fold(start, |total, at| {
                    Some(total.plus(&of(at)?.clone().scaled(numbers[at].abs() as f64)))
                })
            }
            Kind::Op(Op::Binary(Add | Sub)) => Some(of(0)?.clone().plus(of(1)?)),
            Kind::Op(Op::Binary(Mul)) => of(0)?.times(of(1)?),
            Kind::Op(Op::Binary(Smin | Smax)) => Some(of(0)?.clone().max(of(1)?)),
            Kind::Op(Op::Select) => Some(of(1)?.clone().max(of(2)?)),
            Kind::Op(Op::Mod) => of(1).cloned(),
            Kind::Op(Op::Div) => {
                let divisor = self.terms.as_int(args[1]).map_or(1, |it| it.abs().max(1));
                Some(of(0)?.clone().scaled(1.0 / divisor as f64).plus(&Magnitude::constant(1.0)))
            }
            _ => None,
        }
    }

    /// Whether a term that is not arithmetic, such as a parameter or a conversion from a float, is
    /// worth making an index, and has bounds that a call can check.
    fn can_be_checked(&mut self, old: Term, new: Term) -> bool {
        let is_leaf = matches!(
            self.terms[old].kind,
            Kind::Argument(_) | Kind::Shape(..) | Kind::Op(Op::Cast | Op::Binary(BinaryOp::Ashr))
        );
        if !(is_leaf && self.terms.assumes_small && self.wanted.contains(&old)) {
            return false;
        }
        let mut variables = self.terms.collect([new], |_| true);
        variables.retain(|&it| matches!(self.terms[it].kind, Kind::Variable(_)));
        let any = Interval::between(self.terms.variable(), self.terms.variable());
        let intervals = variables.into_iter().map(|variable| (variable, any));
        Intervals::new(self.terms, None, intervals).of(new).ends().is_some()
    }

    fn leaf(&mut self, term: Term, estimate: Estimate) -> Magnitude {
        self.estimates.insert(term, estimate.max(Estimate::exactly(1.0)));
        Magnitude::of(term)
    }

    fn estimate(&self, magnitude: &Magnitude) -> Estimate {
        Estimate {
            usual: magnitude.evaluate(|leaf| self.estimates[&leaf].usual),
            large: magnitude.evaluate(|leaf| self.estimates[&leaf].large),
        }
    }

    fn fits(&self, magnitude: &Magnitude, old: Term) -> bool {
        let Estimate { usual, large } = self.estimate(magnitude);
        let size = if self.wanted.contains(&old) { usual } else { large };
        size <= limit(self.terms) + MAX_MARGIN as f64
    }

    fn assume(&mut self, magnitude: &Magnitude) {
        // Each leaf is checked anyway.
        if !magnitude.stays_near_leaves(MAX_MARGIN as f64)
            && !self.assumed.iter().any(|known| known.covers(magnitude))
        {
            self.assumed.retain(|known| !magnitude.covers(known));
            self.assumed.push(magnitude.clone());
        }
    }

    /// How large a variable is that takes the values of this term.
    fn as_coordinate(&self, old: Term) -> Estimate {
        let Rewritten { term, magnitude } = &self.done[&old];
        let unknown = Estimate::unknown(self.terms);
        let Estimate { usual, large } = magnitude.as_ref().map_or(unknown, |it| self.estimate(it));
        let large = if large.is_finite() { large } else { unknown.large.max(usual) };
        let most = (self.terms[*term].range.magnitude() as f64).min(MAX_COORDINATE);
        Estimate { usual: usual.min(most), large: large.min(most) }
    }
}
