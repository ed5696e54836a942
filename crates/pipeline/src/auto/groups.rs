//! Where each function that is not inlined is computed.
//!
//! A *group* is a function at root, its *leader*, with the producers that are computed within its
//! loops. A member is computed at each of the leader's rows, into a ring of the few rows that are
//! still needed, so it never goes through main memory.

use cranelift_entity::SecondaryMap;

use super::Pin;
use super::cost::{Survey, volume};
use crate::facts::MAX_CHANNELS;
use crate::lower::bounds::{Bounds, Extent};
use crate::lower::graph::{Stage, StageId};
use crate::term::{NodeId, Span, Term};
use crate::{Machine, Result};

/// The most rows that one row of a group's result may need of a member.
const MAX_WINDOW: i64 = 64;

/// The most points of short dimensions that are looped over within each row.
const MAX_DEPTH: i64 = 16;

/// A reduction over more points than this is tiled or streamed, not run lane by lane.
pub(super) const SHORT_REDUCTION: f64 = 128.0;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Place {
    /// It leads a group.
    #[default]
    Root,
    /// At each row of this group's leader.
    Row { leader: NodeId, slides: bool },
    /// A reduction within the lanes of its consumer.
    Lane,
}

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
}

impl Roles {
    /// The roles of the dimensions that are kept. If the rows are not, an outer one stands in.
    pub fn restricted(&self, keep: impl Fn(usize) -> bool) -> Roles {
        let kept = |all: &[usize]| all.iter().copied().filter(|&at| keep(at)).collect();
        let mut outer: Vec<usize> = kept(&self.outer);
        let rows = self.rows.filter(|&at| keep(at));
        let rows = rows.or_else(|| (!outer.is_empty()).then(|| outer.remove(0)));
        Roles { along: self.along.filter(|&at| keep(at)), rows, depth: kept(&self.depth), outer }
    }
}

#[derive(Default)]
pub(super) struct Places {
    pub place: SecondaryMap<NodeId, Place>,
    /// The function at root in whose loops each is computed.
    pub leader: SecondaryMap<NodeId, Option<NodeId>>,
    pub roles: SecondaryMap<NodeId, Roles>,
    /// For a leader: how many of its rows each strip in effect computes twice.
    pub overlap: SecondaryMap<NodeId, f64>,
    /// For a leader: the operations of the whole group.
    pub work: SecondaryMap<NodeId, f64>,
}

impl Survey {
    /// The most bytes of rings that a group may have once this function has joined it.
    fn ring_limit(&self, id: NodeId) -> f64 {
        let point: u32 = self.graph.nodes[id].types.iter().map(|ty| ty.bytes()).sum();
        let caches = self.tuning.caches();
        let bytes = volume(&self.extents[id]) * f64::from(point);
        // Rings should leave room in a core's cache for the rows that stream through it. But for a
        // function that would otherwise go through main memory, the last cache is still a gain.
        let share = if bytes > 1.5 * caches.shared_bytes as f64 { 1.5 } else { 0.375 };
        share * caches.core_bytes as f64
    }

    fn roles(&self, id: NodeId) -> Roles {
        let node = &self.graph.nodes[id];
        let extents = &self.extents[id];
        let mut order = node.storage.order.clone();
        // An image has no order of its own.
        order.extend(order.len()..extents.len());
        if let Some(parameter) = node.parameter {
            let stride =
                |&at: &usize| self.terms.as_int(self.graph.shapes[parameter][at][2]).map(i64::abs);
            order.sort_by_key(stride);
        }
        let mut take = |least: i64| {
            order.iter().position(|&at| extents[at] > least).map(|at| order.remove(at))
        };
        let along = take(MAX_CHANNELS.into());
        let rows = take(MAX_DEPTH).or_else(|| take(MAX_CHANNELS.into()));
        let mut points = 1;
        let (depth, outer) = order.into_iter().partition(|&at| {
            let fits = extents[at]
                <= (MAX_DEPTH / points).max(if points <= MAX_DEPTH {
                    MAX_CHANNELS.into()
                } else {
                    1
                });
            points *= if fits { extents[at] } else { 1 };
            fits
        });
        Roles { along, rows, depth, outer }
    }

    /// Whether a call's coordinates hold `variable`.
    pub fn varies_with(&self, call: Term, variable: Term) -> bool {
        self.terms.uses(call, variable)
    }

    /// Whether a reduction is like a product of matrices: some of what it reads serves a whole row,
    /// and some a whole column.
    pub fn shares_reads(&self, stage: &Stage, x: Term, y: Term) -> bool {
        let only = |a, b| {
            stage.calls.iter().any(|&call| self.varies_with(call, a) && !self.varies_with(call, b))
        };
        only(y, x) && only(x, y)
    }

    /// Whether a function with updates is best computed a point at a time, where it is used.
    fn suits_lanes(&self, id: NodeId, consumers: &[StageId]) -> bool {
        let node = &self.graph.nodes[id];
        let &[StageId { node: consumer, index: at }] = consumers else { return false };
        let calls: Vec<Term> =
            self.graph.nodes[consumer].stages[at].calls_of(&self.terms, id).collect();
        let site = &self.terms[calls[0]].args;
        let points = volume(&self.root_extents(consumer, at));
        node.stages.len() > 1
            && (0..node.args.len()).all(|at| node.is_pure_in(at) && node.bounds[at].is_none())
            && calls.iter().all(|&call| self.terms[call].args == *site)
            && site.iter().all(|&coordinate| !self.terms[coordinate].reads)
            && points <= 1.25 * volume(&self.extents[id])
            && (1..node.stages.len())
                .all(|at| self.reduction_points(id, at) <= 4.0 * SHORT_REDUCTION)
            && !self.is_tiled(id)
    }

    /// Whether a function's reduction is computed in tiles of registers.
    pub fn is_tiled(&self, id: NodeId) -> bool {
        let node = &self.graph.nodes[id];
        let roles = self.roles(id);
        let Some((x, y)) =
            roles.along.zip(roles.rows).filter(|&(x, y)| node.is_pure_in(x) && node.is_pure_in(y))
        else {
            return false;
        };
        let tiles = |at: usize| {
            self.reduction_points(id, at) >= 16.0
                && self.shares_reads(&node.stages[at], node.args[x], node.args[y])
        };
        (1..node.stages.len()).any(tiles)
    }

    /// Whether a stage reads something whose rows run down this function's columns.
    pub fn is_transposing(&self, id: NodeId, at: usize, roles: &Roles) -> bool {
        let node = &self.graph.nodes[id];
        let Some((x, y)) = roles.along.zip(roles.rows).map(|(x, y)| (node.args[x], node.args[y]))
        else {
            return false;
        };
        node.stages[at].calls.iter().any(|&call| {
            let source = crate::lower::graph::callee(&self.terms, call);
            let is_adjacent = |&at: &usize| match self.graph.nodes[source].parameter {
                Some(parameter) => {
                    let [_, extent, stride] =
                        self.graph.shapes[parameter][at].map(|it| self.terms.as_int(it));
                    extent > Some(MAX_CHANNELS.into())
                        && (Some(1)..=Some(MAX_CHANNELS.into())).contains(&stride)
                }
                None => self.roles(source).along == Some(at),
            };
            let site = &self.terms[call].args;
            (0..site.len()).find(is_adjacent).is_some_and(|at| {
                self.terms.uses(site[at], y)
                    && !self.terms.uses(site[at], x)
                    && self.varies_with(call, x)
            })
        })
    }
}

/// What a group needs for one row of its leader.
#[derive(Clone)]
struct Row {
    counter: Term,
    ring_bytes: f64,
}

pub(super) fn place(survey: &mut Survey, machine: &Machine) -> Result<Places> {
    let mut places = Places::default();

    let mut rows: SecondaryMap<NodeId, Option<Row>> = SecondaryMap::new();
    let mut windows: SecondaryMap<NodeId, Option<Extent>> = SecondaryMap::new();
    let computed: Vec<NodeId> = survey.graph.computed().map(|(id, _)| id).rev().collect();
    for id in computed {
        let consumers = survey.graph.consumers(&survey.terms, id);
        let node = &survey.graph.nodes[id];
        let roles = survey.roles(id);
        let stage_work = |at: usize| {
            (survey.work(&node.stages[at]) + 1.0) * volume(&survey.root_extents(id, at))
        };
        let work: f64 = (0..node.stages.len()).map(stage_work).sum();
        let leader = consumers
            .first()
            .and_then(|first| places.leader[first.node])
            .filter(|_| !node.is_output() && survey.pins[id] == Pin::Free);
        let leader = leader
            .filter(|&leader| consumers.iter().all(|it| places.leader[it.node] == Some(leader)));
        let leader = leader.filter(|&leader| survey.on_dsp[leader] == survey.on_dsp[id]);
        let transposes = survey.is_transposing(id, 0, &roles);
        let stands_alone = transposes || survey.is_tiled(id);
        places.roles[id] = roles;

        if let Some(leader) = leader {
            let needed = survey.needed(id, &consumers, |_, node| windows[node].clone())?;
            let bounds = Bounds { graph: &survey.graph, returns: &survey.returns };
            windows[id] =
                needed.map(|needed| bounds.extent(&mut survey.terms, id, &needed)).transpose()?;
            if survey.suits_lanes(id, &consumers) {
                places.place[id] = Place::Lane;
            } else if let Some((row, window)) = rows[leader]
                .as_mut()
                .zip(windows[id].as_ref())
                .filter(|_| !stands_alone && machine.gpu.is_none())
                && let Some((overlap, bytes)) =
                    fit(survey, id, leader, &places.roles[leader], window, row.counter)
                && row.ring_bytes + bytes <= survey.ring_limit(id)
                && overlap * 6.0 * machine.threads as f64
                    <= places.roles[leader].rows.map_or(0.0, |at| survey.extents[leader][at] as f64)
            {
                row.ring_bytes += bytes;
                places.overlap[leader] = places.overlap[leader].max(overlap);
                places.place[id] = Place::Row { leader, slides: overlap != 0.0 };
            }
            if places.place[id] != Place::Root {
                places.leader[id] = Some(leader);
                places.work[leader] += work;
                continue;
            }
        }
        (places.leader[id], places.work[id]) = (Some(id), work);
        windows[id] = survey.regions[id].clone();
        let roles = &places.roles[id];
        let node = &survey.graph.nodes[id];
        if let (Some(y), Some(window), true) = (
            roles.rows,
            &mut windows[id],
            node.stages.len() == 1 && !stands_alone && survey.pins[id] != Pin::Whole,
        ) {
            for &at in roles.outer.iter().chain([&y]) {
                let counter = survey.terms.counter(window.whole[at].first, window.whole[at].last);
                window.stages[0][at] = Span::point(counter);
                rows[id] = Some(Row { counter, ring_bytes: 0.0 });
            }
        }
    }
    Ok(places)
}

/// If a function can slide down a group's rows: the rows of the leader that its window overlaps the
/// next by, and the bytes of its ring.
fn fit(
    survey: &mut Survey,
    id: NodeId,
    leader: NodeId,
    roles: &Roles,
    window: &Extent,
    y: Term,
) -> Option<(f64, f64)> {
    let Survey { terms, graph, extents, .. } = survey;
    let node = &graph.nodes[id];
    let mut moving = (0..node.args.len()).filter(|&at| {
        terms.uses(window.whole[at].first, y) || terms.uses(window.whole[at].last, y)
    });
    let (Some(at), None) = (moving.next(), moving.next()) else { return None };
    let Span { first, last } = window.whole[at];
    if !node.is_pure_in(at) || node.bounds[at].is_some() || at == 0 && node.args.len() > 1 {
        return None;
    }
    let mut lengths = Vec::new();
    for (&span, &whole) in window.whole.iter().zip(&extents[id]) {
        let length = terms.length(span);
        lengths.push(terms.upper_bound(length, whole).unwrap_or(whole));
    }
    // Each outer iteration of the leader must have a part of its own.
    let passes: f64 = roles.outer.iter().map(|&at| extents[leader][at] as f64).product();
    let per_pass = volume(&lengths) / lengths[at] as f64 * extents[id][at] as f64;
    let rate = extents[id][at] as f64 / extents[leader][roles.rows?] as f64;
    let is_one_row = lengths[at] == 1 && rate > 0.99;
    let slides = terms.never_falls(first, y) && terms.never_falls(last, y);
    if lengths[at] > MAX_WINDOW
        || !(slides || is_one_row)
        || per_pass * passes > 1.25 * volume(&extents[id])
    {
        return None;
    }
    let overlap = if is_one_row { 0.0 } else { (lengths[at] as f64 / rate - 1.0).max(0.5) };
    lengths[at] = (lengths[at] as u64).next_power_of_two() as i64;
    Some((
        overlap,
        volume(&lengths) * node.types.iter().map(|ty| f64::from(ty.bytes())).sum::<f64>(),
    ))
}
