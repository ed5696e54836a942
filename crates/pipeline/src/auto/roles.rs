//! Which dimension of each function is vectorized, and what part the others play.
//!
//! An output runs along its buffer's rows. Any other function runs along the dimension in which it
//! reads its sources most cheaply, and where several do equally well, along that of its consumers.

use cranelift_entity::SecondaryMap;

use super::Pin;
use super::cost::{Survey, volume};
use super::plan::Knob;
use crate::facts::{MAX_CHANNELS, MAX_INTERLEAVED};
use crate::language::op::Op;
use crate::lower::graph::{Stage, callee};
use crate::lower::periods::LEAST_BLOCK;
use crate::lower::storage_alignment;
use crate::term::{Kind, NodeId, Term, TermData};

/// The most points of short dimensions that are looped over within each row.
const MAX_DEPTH: i64 = 16;

/// These count vector operations for each point. A source is transposed on the way in, and the
/// result perhaps on the way out.
const TRANSPOSITION: f64 = 3.0;
/// A load whose lanes are neither adjacent nor evenly spaced.
pub(super) const IRREGULAR: f64 = 2.0;
/// The points of inner dimensions from which an outer one is a batch.
const LEAST_PLANE: f64 = 1024.0;
/// How many times as long scalar code takes.
pub(super) const SCALAR: f64 = 8.0;

/// The part that each dimension of a function plays.
#[derive(Clone, Default)]
pub(super) struct Roles {
    /// The dimension that runs along a row, and is vectorized.
    pub along: Option<usize>,
    /// The one that counts rows.
    pub rows: Option<usize>,
    /// Short dimensions, such as channels, looped over within a row.
    pub depth: Vec<usize>,
    /// The rest, which are looped over outside the rows.
    pub outer: Vec<usize>,
    /// One of `depth` that is adjacent in memory, and shares the vectors with `along`.
    pub interleaved: Option<usize>,
}

impl Roles {
    /// The roles of the dimensions that are kept. If the rows are not, an outer one stands in.
    pub fn restricted(&self, keep: impl Fn(usize) -> bool) -> Roles {
        let kept = |all: &[usize]| all.iter().copied().filter(|&at| keep(at)).collect();
        let mut outer: Vec<usize> = kept(&self.outer);
        let rows = self.rows.filter(|&at| keep(at));
        let rows = rows.or_else(|| (!outer.is_empty()).then(|| outer.remove(0)));
        let along = self.along.filter(|&at| keep(at));
        Roles { along, rows, depth: kept(&self.depth), outer, interleaved: self.interleaved }
    }
}

/// The ways in which a function could run that cost the least.
#[derive(Clone, Default)]
struct Grain {
    along: Vec<usize>,
    /// With the only one of `along`.
    interleaved: Option<usize>,
}

type Grains = SecondaryMap<NodeId, Grain>;

impl Survey {
    pub fn assign_roles(&mut self) {
        let mut grains = self.grains(MAX_INTERLEAVED.into());
        // A few channels are quickly taken apart, so they stay together only if they can throughout.
        let has_channels = |id: NodeId| self.extents[id].first() <= Some(&MAX_CHANNELS.into());
        let is_apart = |id: NodeId| self.extents[id].len() > 2 && grains[id].interleaved.is_none();
        if self.graph.computed().any(|(id, _)| has_channels(id) && is_apart(id)) {
            grains = self.grains(-1);
        }
        let computed: Vec<NodeId> = self.graph.computed().map(|it| it.0).rev().collect();
        for &id in &computed {
            let Grain { along, interleaved } = &grains[id];
            let along = along.iter().copied().rev().max_by_key(|&at| self.votes(id, at));
            self.roles[id] = Roles { along, interleaved: *interleaved, ..Roles::default() };
        }
        for id in computed {
            self.roles[id] = self.other_roles(id);
        }
    }

    /// Channels are interleaved if there are more than a few, or at most `also_up_to`.
    fn grains(&self, also_up_to: i64) -> Grains {
        let mut grains = Grains::new();
        for (id, node) in self.graph.computed() {
            let extents = &self.extents[id];
            let order = self.storage_order(id);
            let is_long = |at: &usize| extents[*at] > MAX_CHANNELS.into();
            let mut along: Vec<usize> = order.iter().copied().filter(is_long).collect();
            if let [c, x, ..] = order[..]
                && is_long(&x)
                && self.can_interleave(id, [c, x], &grains)
            {
                let usual = (is_long(&c) || extents[c] <= also_up_to) && !self.on_dsp[id];
                let func = self.func(id);
                if self.choices().decide(func, Knob::Interleaved, usual) {
                    grains[id] = Grain { along: vec![x], interleaved: Some(c) };
                    continue;
                }
            }
            let is_fixed = node.is_output() || !node.storage.order.is_sorted();
            match self.pins[id] {
                Pin::Copy { along: Some(at) } => along = vec![at],
                pin if is_fixed || pin == Pin::Whole || along.len() < 2 => along.truncate(1),
                _ => {
                    let allowed = Vec::from_iter(along.iter().map(|&at| at as i64));
                    let costs = Vec::from_iter(along.iter().map(|&at| self.cost(id, at, &grains)));
                    let least = costs.iter().copied().fold(f64::MAX, f64::min);
                    let mut costs = costs.into_iter();
                    along.retain(|_| costs.next() <= Some(least + 0.25));
                    let usual = if let [only] = along[..] { only as i64 } else { -1 };
                    if let at @ 0.. =
                        self.choices().pick(self.func(id), Knob::Along, usual, &allowed)
                    {
                        along = vec![at as usize];
                    }
                }
            }
            grains[id] = Grain { along, interleaved: None };
        }
        grains
    }

    /// The dimensions, from the one whose elements are adjacent outwards.
    fn storage_order(&self, id: NodeId) -> Vec<usize> {
        let node = &self.graph.nodes[id];
        let mut order = node.storage.order.clone();
        order.extend(order.len()..node.args.len());
        if node.parameter.is_some() {
            order.sort_by_key(|&at| self.stride(id, at));
        }
        order
    }

    /// That of an input or an output.
    pub fn stride(&self, id: NodeId, dimension: usize) -> Option<i64> {
        let parameter = self.graph.nodes[id].parameter?;
        self.terms.as_int(self.graph.shapes[parameter][dimension][2]).map(i64::abs)
    }

    /// Whether every read of a function goes along whole pixels in memory, as `c` and then `x` advance.
    fn can_interleave(&self, id: NodeId, [c, x]: [usize; 2], grains: &Grains) -> bool {
        let Survey { terms, graph, .. } = self;
        let node = &graph.nodes[id];
        let channels = self.extents[id][c];
        let bytes = node.types.iter().map(|ty| i64::from(ty.bytes())).min().unwrap_or(1);
        let dimensions_of = |source: NodeId| match graph.nodes[source].parameter {
            Some(parameter) => {
                let &[c, x, ..] = &self.storage_order(source)[..] else { return None };
                let known = |at| self.brief.known.dim(parameter, at).fields;
                let ([_, extent, stride], [.., pixel]) = (known(c), known(x));
                let whole = Some(channels as i32);
                ([extent, stride, pixel] == [whole, Some(1), whole]).then_some([c, x])
            }
            None if source == id => Some([c, x]),
            None => Some([grains[source].interleaved?, grains[source].along[0]])
                .filter(|&[c, _]| self.extents[source][c] == channels),
        };
        let [channel, column] = [c, x].map(|at| node.args[at]);
        let is_plain = |&call: &Term| {
            let site = &terms[call].args;
            let is_still = |at: &Term| !terms.uses(*at, channel) && !terms.uses(*at, column);
            site.iter().all(is_still)
                || dimensions_of(callee(terms, call)).is_some_and(|[c, x]| {
                    self.unclamped(site[c], channel) == channel
                        && self.advances_with(site[x], column)
                        && (0..site.len()).all(|at| at == c || at == x || is_still(&site[at]))
                })
        };
        let mentions_channel = |stage: &Stage| {
            let is_call = |it: &TermData| matches!(it.kind, Kind::Call(..));
            terms.collect(stage.values.iter().copied(), |it| !is_call(it)).contains(&channel)
        };
        self.brief.machine.gpu.is_none()
            && (2..=MAX_INTERLEAVED.into()).contains(&channels)
            && channels * bytes < storage_alignment(&self.brief.machine.target).into()
            && matches!(self.pins[id], Pin::Free | Pin::Root | Pin::Copy { along: None })
            && node.is_pure_in(c)
            && node.is_pure_in(x)
            && (node.parameter.is_none() || dimensions_of(id).is_some())
            && node.stages.iter().flat_map(|it| &it.calls).any(|&it| terms.uses(it, channel))
            && node.stages.iter().all(|it| it.calls.iter().all(is_plain) && !mentions_channel(it))
    }

    /// A coordinate without the clamps around its part that varies.
    fn unclamped(&self, coordinate: Term, variable: Term) -> Term {
        use manylane_ir::BinaryOp::{Smax, Smin};
        let terms = &self.terms;
        match (terms.op(coordinate), &terms[coordinate].args[..]) {
            (Some(Op::Binary(Smin | Smax)), &[a, b] | &[b, a])
                if terms.uses(a, variable) && !terms.uses(b, variable) =>
            {
                self.unclamped(a, variable)
            }
            _ => coordinate,
        }
    }

    /// Whether, away from any edge, a coordinate rises by one as the variable does.
    pub fn advances_with(&self, coordinate: Term, variable: Term) -> bool {
        let sum = self.terms.linear(self.unclamped(coordinate, variable));
        sum.multiple_of(variable) == 1
            && sum.without(variable).parts.iter().all(|it| !self.terms.uses(it.0, variable))
    }

    /// The operations for each point of a function that come of running along this dimension.
    fn cost(&self, id: NodeId, dimension: usize, grains: &Grains) -> f64 {
        let Survey { terms, graph, .. } = self;
        let node = &graph.nodes[id];
        let variable = node.args[dimension];
        let is_cpu = self.has_vectors();
        let idle = (16.0 / self.extents[id][dimension] as f64 - 1.0).max(0.0);
        let mut crossed = Vec::new();
        // Lanes that each have a plane of their own keep many planes in the cache at once.
        let is_batch = dimension >= 2 && volume(&self.extents[id][..dimension]) >= LEAST_PLANE;
        let mut cost = if is_cpu && is_batch { 2.0 * TRANSPOSITION } else { 0.0 };
        if self.selector(id) == Some(dimension) {
            cost += self.work(&node.stages[0]);
        }
        for (at, stage) in node.stages.iter().enumerate() {
            let repeats = volume(&self.root_extents(id, at)) / volume(&self.extents[id]);
            let work = self.work(stage) + 1.0;
            if stage.site[dimension] != variable || is_cpu && self.scatters(stage) {
                cost += if is_cpu { repeats * work * SCALAR } else { 0.0 };
                continue;
            }
            cost += repeats * work * idle;
            for &call in stage.calls.iter().filter(|&&it| callee(terms, it) != id) {
                let source = callee(terms, call);
                let is_near = |at| match graph.nodes[source].parameter {
                    Some(_) => self.is_adjacent(source, at),
                    None => {
                        grains[source].along.contains(&at) || grains[source].interleaved == Some(at)
                    }
                };
                if self.crosses(call, variable, is_near) {
                    crossed.extend((!crossed.contains(&source)).then_some(source));
                } else if is_cpu
                    && (self.is_irregular(call, variable) || self.strides_far(call, variable))
                    && !self.is_gather(call)
                {
                    cost += repeats * IRREGULAR;
                }
            }
        }
        cost + TRANSPOSITION * crossed.len() as f64
    }

    /// How many of a stage's choices between formulas are made by this variable, and not by data.
    pub fn choices_by(&self, stage: &Stage, variable: Term) -> usize {
        let terms = &self.terms;
        let selects = |&term: &Term| {
            let condition = || terms[term].args[0];
            terms.op(term) == Some(Op::Select)
                && !terms[condition()].reads
                && terms.uses(condition(), variable)
                && terms.op(condition()) != Some(Op::Likely)
        };
        terms.collect(stage.exprs(), |_| true).into_iter().filter(selects).count()
    }

    /// A dimension, longer than channels, that has a formula for each point, as a butterfly does.
    /// Unrolled, each formula is computed once. Otherwise every point computes them all.
    pub fn selector(&self, id: NodeId) -> Option<usize> {
        let node = &self.graph.nodes[id];
        let is_selector = |&at: &usize| {
            let extent = self.extents[id][at];
            (i64::from(MAX_CHANNELS) + 1..=MAX_DEPTH).contains(&extent)
                && self.choices_by(&node.stages[0], node.args[at]) as i64 >= extent - 1
        };
        (0..node.args.len()).filter(|_| self.has_vectors()).find(is_selector)
    }

    fn strides_far(&self, call: Term, variable: Term) -> bool {
        let step =
            |&at: &Term| self.terms.linear(self.unclamped(at, variable)).multiple_of(variable);
        self.terms[call].args.iter().map(step).any(|it| it.abs() > MAX_CHANNELS.into())
    }

    /// Whether a call divides a coordinate by more than the phases of a vector loop can undo.
    pub fn divides(&self, call: Term) -> bool {
        self.divisions(call).next().is_some()
    }

    /// What a call's coordinates divide by more than a few, and by how much.
    fn divisions(&self, call: Term) -> impl Iterator<Item = (Term, i64)> {
        let terms = &self.terms;
        // Only the edges take the other arm of a likely condition.
        let is_edge = |it: &TermData| {
            it.kind == Kind::Op(Op::Select) && terms.op(it.args[0]) == Some(Op::Likely)
        };
        let all = terms.collect(terms[call].args.iter().copied(), |it| !is_edge(it)).into_iter();
        all.filter(|&it| matches!(terms.op(it), Some(Op::Div | Op::Mod)))
            .filter_map(|it| Some((terms[it].args[0], terms.as_int(terms[it].args[1])?)))
            .filter(|it| it.1 > MAX_CHANNELS.into())
    }

    /// Whether a call divides the variable by more than the phases or blocks of a vector loop can undo.
    fn is_irregular(&self, call: Term, variable: Term) -> bool {
        self.divisions(call).any(|(dividend, divisor)| {
            let has_blocks = divisor >= LEAST_BLOCK && self.advances_with(dividend, variable);
            self.terms.uses(dividend, variable) && (!has_blocks || self.tuning.has_byte_tables)
        })
    }

    fn crosses(&self, call: Term, variable: Term, is_near: impl Fn(usize) -> bool) -> bool {
        let mut site = self.terms[call].args.iter().enumerate();
        site.any(|(at, &it)| self.terms.uses(it, variable) && !self.terms[it].reads && !is_near(at))
    }

    /// Whether neighbours in this dimension lie close together in memory.
    pub fn is_adjacent(&self, id: NodeId, dimension: usize) -> bool {
        match self.graph.nodes[id].parameter {
            Some(_) => self.stride(id, dimension).is_some_and(|it| it <= MAX_CHANNELS.into()),
            None => [self.roles[id].along, self.roles[id].interleaved].contains(&Some(dimension)),
        }
    }

    /// The calls of a stage that step across rows as the function's vectors advance.
    pub fn crossings(&self, id: NodeId, at: usize) -> Vec<Term> {
        let node = &self.graph.nodes[id];
        let Roles { along: Some(along), interleaved: None, .. } = self.roles[id] else {
            return Vec::new();
        };
        let crosses = |&call: &Term| {
            let source = callee(&self.terms, call);
            self.crosses(call, node.args[along], |at| self.is_adjacent(source, at))
        };
        node.stages[at].calls.iter().copied().filter(crosses).collect()
    }

    /// The coordinate of a call that goes along the rows of its source.
    pub fn row_coordinate(&self, call: Term) -> Option<Term> {
        let source = callee(&self.terms, call);
        let is_long = |at: usize| match self.graph.nodes[source].parameter {
            Some(it) => self.terms.as_int(self.graph.shapes[it][at][1]) > Some(MAX_CHANNELS.into()),
            None => self.roles[source].along == Some(at),
        };
        let site = &self.terms[call].args;
        (0..site.len()).find(|&at| self.is_adjacent(source, at) && is_long(at)).map(|at| site[at])
    }

    /// The dimension along which a pure definition reads something whose rows run down its columns.
    pub fn transposed(&self, id: NodeId) -> Option<usize> {
        let args = &self.graph.nodes[id].args;
        let along = args[self.roles[id].along?];
        self.crossings(id, 0).into_iter().find_map(|call| {
            let coordinate = self.row_coordinate(call).filter(|&it| !self.terms.uses(it, along))?;
            let is_it = |&at: &usize| {
                self.terms.uses(coordinate, args[at]) && self.extents[id][at] > MAX_CHANNELS.into()
            };
            (0..args.len()).find(is_it)
        })
    }

    /// How many points of its consumers would read a function along this dimension.
    fn votes(&self, id: NodeId, dimension: usize) -> u64 {
        let votes = self.consumers[id].iter().filter_map(|consumer| {
            let along = self.graph.nodes[consumer.node].args[self.roles[consumer.node].along?];
            let mut calls = self.graph.stage(*consumer).calls_of(&self.terms, id);
            let follows = calls.any(|it| self.terms.uses(self.terms[it].args[dimension], along));
            follows.then(|| volume(&self.root_extents(consumer.node, consumer.index)))
        });
        votes.sum::<f64>() as u64
    }

    fn other_roles(&self, id: NodeId) -> Roles {
        let Roles { along, interleaved, .. } = self.roles[id];
        let extents = &self.extents[id];
        let mut order = self.storage_order(id);
        let selector = self.selector(id).filter(|&at| Some(at) != along && interleaved.is_none());
        order.retain(|&at| ![along, interleaved, selector].contains(&Some(at)));
        let longer = |least: i64| order.iter().copied().find(|&at| extents[at] > least);
        let rows = self.transposed(id).or(longer(MAX_DEPTH)).or(longer(MAX_CHANNELS.into()));
        order.retain(|&at| Some(at) != rows);
        let mut points = 1;
        let (mut depth, outer): (Vec<usize>, _) = order.into_iter().partition(|&at| {
            let least = if points <= MAX_DEPTH { MAX_CHANNELS.into() } else { 1 };
            let fits = extents[at] <= (MAX_DEPTH / points).max(least);
            points *= if fits { extents[at] } else { 1 };
            fits
        });
        depth.splice(..0, interleaved.or(selector));
        Roles { along, rows, depth, outer, interleaved }
    }
}
