//! Where each function that is not inlined is computed.
//!
//! A *group* is a function at root, its *leader*, with the producers that are computed within its
//! loops. A member is computed at each of the leader's rows, into a ring of the few rows that are
//! still needed, so it never goes through main memory. The leader's [`Shape`] is the one in which
//! its group saves the most, by the estimates of `members`.

use cranelift_entity::SecondaryMap;

use super::Pin;
use super::cost::Survey;
use super::members::Group;
use super::plan::Knob;
use super::roles::Roles;
use crate::Result;
use crate::lower::graph::callee;
use crate::term::{NodeId, Term};

/// As a band: all the rows at once.
pub(super) const WHOLE: i64 = 1 << 30;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Place {
    /// It leads a group.
    #[default]
    Root,
    /// Once for each of the leader's tasks.
    Strip { leader: NodeId },
    /// At each band of rows of this group's leader.
    Row { leader: NodeId, slides: bool },
    /// At each point of the reduction of a member that sweeps.
    Swept { owner: NodeId },
    /// A reduction within the lanes of its consumer.
    Lane,
}

/// How a leader's points are divided.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Shape {
    /// The group slides along an outer dimension, a plane at a time.
    pub by_planes: bool,
    /// The rows of each step, or 0 for as few as may be.
    pub band: i64,
    /// The width of a tile, or with `by_planes` its rows; or 0 for no tiles.
    pub cut: i64,
    /// A reduction that has a producer for each of its points goes over the whole step for each.
    pub sweeps: bool,
}

const fn shape(band: i64, cut: i64) -> Shape {
    Shape { by_planes: false, band, cut, sweeps: false }
}

const SHAPES: [Shape; 18] = [
    shape(0, 0),
    shape(0, 512),
    shape(0, 128),
    shape(16, 0),
    shape(32, 0),
    shape(64, 0),
    shape(16, 256),
    shape(8, 0),
    shape(WHOLE, 16),
    shape(WHOLE, 32),
    shape(WHOLE, 64),
    shape(WHOLE, 256),
    shape(WHOLE, 1024),
    Shape { sweeps: true, ..shape(32, 128) },
    Shape { sweeps: true, ..shape(16, 256) },
    Shape { by_planes: true, ..shape(0, 0) },
    Shape { by_planes: true, ..shape(0, 48) },
    Shape { by_planes: true, ..shape(0, 16) },
];

/// A row of a warp crosses many rows of its source, which the next row of a tile reads again.
const WARP: Shape = shape(0, 128);

/// The loops of the definition that a group's members serve.
#[derive(Clone, Default)]
pub(super) struct Frame {
    pub stage: usize,
    pub roles: Roles,
    /// The rows of each step, if the definition's own form does not give them.
    pub band: Option<i64>,
    /// A dimension that is cut into tiles, and their size.
    pub cut: Option<(usize, i64)>,
    /// How many rows each strip in effect computes twice.
    pub overlap: f64,
    pub has_members: bool,
}

#[derive(Default)]
pub(super) struct Places {
    pub place: SecondaryMap<NodeId, Place>,
    /// The function at root in whose loops each is computed.
    pub leader: SecondaryMap<NodeId, Option<NodeId>>,
    /// For a leader that may have members.
    pub frames: SecondaryMap<NodeId, Option<Frame>>,
    /// For a member: about how much of each dimension it computes at once.
    pub lengths: SecondaryMap<NodeId, Vec<i64>>,
    /// Whether a member's reduction goes over all of that for each of its own points.
    pub sweeps: SecondaryMap<NodeId, bool>,
    /// For a leader: the operations of the whole group.
    pub work: SecondaryMap<NodeId, f64>,
}

pub(super) fn place(survey: &mut Survey) -> Result<Places> {
    let mut places = Places::default();
    for id in Vec::from_iter(survey.graph.computed().map(|(id, _)| id).rev()) {
        if let Some(host) = survey.lane_host[id].filter(|_| places.leader[id].is_none()) {
            places.place[id] = Place::Lane;
            places.leader[id] = places.leader[host.node];
        }
        let leader = *places.leader[id].get_or_insert(id);
        places.work[leader] += survey.total_work(id);
        if leader != id {
            continue;
        }
        let Some(group) = best_group(survey, id, &places)? else { continue };
        for member in group.members {
            places.place[member.id] = member.place;
            places.leader[member.id] = Some(id);
            places.lengths[member.id] = member.lengths;
            places.sweeps[member.id] = member.sweeps;
        }
        for (func, usual) in group.verdicts {
            survey.choices().decide(survey.func(func), Knob::Joins, usual);
        }
        places.frames[id] = Some(group.frame);
    }
    Ok(places)
}

fn best_group(survey: &mut Survey, id: NodeId, places: &Places) -> Result<Option<Group>> {
    let is_open = survey.brief.machine.gpu.is_none() && survey.pins[id] != Pin::Whole;
    let Some(stage) = survey.host_stage(id).filter(|_| is_open) else { return Ok(None) };
    let func = survey.func(id).clone();
    let grow = |survey: &mut Survey, shape| Group::grow(survey, id, stage, shape, places);

    let plain = grow(survey, SHAPES[0])?;
    let applies = |&at: &i64| {
        let shape = SHAPES[at as usize];
        at == 0
            || plain.has_candidates
                && (!shape.sweeps || plain.could_sweep)
                && survey.frame(id, stage, shape).is_some_and(|it| {
                    (shape.band == 0 || it.band.is_some() || it.roles.rows.is_none())
                        && (shape.cut == 0 || it.cut.is_some())
                })
    };
    let shapes: Vec<i64> = (0..SHAPES.len() as i64).filter(applies).collect();
    let is_planned = survey.choices().planned(&func, Knob::Shape).is_some();
    let has_candidates = plain.has_candidates;
    let is_worth_search = plain.is_cramped() && !is_planned && !survey.on_dsp[id];
    let mut best = (0, plain);
    for &at in shapes.iter().skip(1).filter(|_| is_worth_search) {
        let group = grow(survey, SHAPES[at as usize])?;
        if group.gain > best.1.gain + 0.02 * best.1.cost {
            best = (at, group);
        }
    }

    let choices = survey.choices();
    let mut shape = SHAPES[choices.pick(&func, Knob::Shape, best.0, &shapes) as usize];
    if shape == SHAPES[0] && survey.warps(id, stage) {
        shape = WARP;
    }
    let cuts: &[i64] =
        if shape.by_planes { &[0, 8, 16, 32, 64] } else { &[0, 16, 32, 64, 128, 256, 512, 1024] };
    shape.cut = choices.pick(&func, Knob::Cut, shape.cut, cuts);
    if has_candidates {
        shape.band = choices.pick(&func, Knob::Band, shape.band, &[0, 2, 4, 8, 16, 32, 64, 128]);
    }
    Ok(Some(if shape == SHAPES[best.0 as usize] { best.1 } else { grow(survey, shape)? }))
}

impl Survey {
    /// The costliest definition of a function that could have others computed in its loops.
    fn host_stage(&self, id: NodeId) -> Option<usize> {
        let node = &self.graph.nodes[id];
        let is_plain = |&at: &usize| {
            node.stages[at].site == node.args && self.form(id, at, &self.roles[id]).can_host()
        };
        let work = |at: usize| (self.stage_work(id, at)) as u64;
        (0..node.stages.len()).rev().filter(is_plain).max_by_key(|&at| work(at))
    }

    /// Whether a definition gathers from rows that it computes, of a source that no cache holds.
    fn warps(&self, id: NodeId, at: usize) -> bool {
        let node = &self.graph.nodes[id];
        let Some(along) = self.roles[id].along.map(|at| node.args[at]) else { return false };
        let wanders = |&&at: &&Term| self.terms[at].reads && self.terms.uses(at, along);
        !self.on_dsp[id]
            && node.stages[at].calls.iter().any(|&call| {
                self.terms[call].args.iter().filter(wanders).count() >= 2
                    && !self.divides(call)
                    && self.bytes(callee(&self.terms, call))
                        > self.tuning.caches().core_bytes as f64
            })
    }

    /// A leader's loops in this shape, unless it lacks the dimensions for that.
    pub fn frame(&self, id: NodeId, stage: usize, shape: Shape) -> Option<Frame> {
        let mut roles = self.roles[id].clone();
        let extents = &self.extents[id];
        let product = self.hosted_product(id).filter(|_| stage == 0 && self.has_vectors());
        // The rows of a tile of registers stay within a step.
        if let Some((_, at)) = product.filter(|it| roles.outer.contains(&it.1)) {
            roles.outer.retain(|&it| it != at);
            roles.depth.push(at);
        }
        let mut cut = roles.along.filter(|_| roles.interleaved.is_none()).map(|at| (at, shape.cut));
        if shape.by_planes {
            let rows = roles.rows.filter(|_| !roles.outer.is_empty())?;
            if !self.form(id, stage, &roles).is_plain() {
                return None;
            }
            roles.depth.push(rows);
            roles.rows = Some(roles.outer.remove(0));
            cut = Some((rows, shape.cut));
        } else if let (Some((product, _)), Some((at, 0))) = (product, cut) {
            // The operand that each row reads again should stay in the cache.
            let [lanes, _] = self.product_tile(product, extents[at]);
            let depth = self.reduction_points(product, 1) * 4.0;
            let fitting = self.tuning.caches().core_bytes as f64 / 4.0 / depth;
            let is_large = extents[at] as f64 > fitting && shape.band == 0;
            cut = is_large.then_some((at, lanes));
        }
        let evened = |(at, size): (usize, i64)| {
            let tiles = (extents[at] as u64).div_ceil(size as u64);
            let unit = if shape.by_planes { 1 } else { size.min(64) };
            (at, (extents[at] as u64).div_ceil(tiles).next_multiple_of(unit as u64) as i64)
        };
        let cut = cut.filter(|&(at, size)| size > 0 && 3 * size <= 2 * extents[at]).map(evened);
        let band = roles.rows.filter(|_| shape.band > 1).map(|at| shape.band.min(extents[at]));
        Some(Frame { stage, roles, band, cut, overlap: 0.0, has_members: false })
    }
}
