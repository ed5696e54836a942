//! Which producers join a group of some shape, and what that saves.
//!
//! Costs count vector operations for each point, and the traffic to each level of the memory is
//! given in the same unit. A function joins if what it then computes twice, or in vectors that are
//! not full, costs less than the traffic that it saves.

use cranelift_entity::SecondaryMap;

use super::cost::{Survey, volume};
use super::groups::{Frame, Place, Places, Shape};
use super::loops::TRANSPOSED_ROWS;
use super::plan::Knob;
use super::roles::SCALAR;
use crate::Result;
use crate::facts::MAX_CHANNELS;
use crate::lower::bounds::{Extent, nonempty};
use crate::lower::graph::{Region, Root, StageId, callee};
use crate::term::{NodeId, Span, Term};

const FIRST_CACHE_BYTES: f64 = 32768.0;

/// Waking the threads for a function at root, and waiting for the last.
const BARRIER: f64 = 50_000.0;

/// Starting a loop nest.
const STEP: f64 = 300.0;

/// The processor fetches ahead only in a run of about so many bytes.
const RUN_BYTES: f64 = 768.0;

pub(super) struct Member {
    pub id: NodeId,
    pub place: Place,
    pub lengths: Vec<i64>,
    pub sweeps: bool,
}

pub(super) struct Group {
    pub frame: Frame,
    pub members: Vec<Member>,
    /// For each function that could join, whether the rules would have it.
    pub verdicts: Vec<(NodeId, bool)>,
    /// What the group costs, and what it saves over computing each function at root.
    pub cost: f64,
    pub gain: f64,
    /// What a better shape might save besides.
    loss: f64,
    pub has_candidates: bool,
    pub could_sweep: bool,
}

/// How far into the leader's loops a function is computed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    Strip,
    Row,
    Swept(NodeId),
}

#[derive(Clone)]
struct Joined {
    depth: Depth,
    /// What one step of the leader needs.
    window: Extent,
    /// What one point of a reduction that sweeps does.
    swept: Option<Extent>,
}

/// One way to have a function in the group.
struct Seat {
    place: Place,
    lengths: Vec<i64>,
    /// All the points that it computes, the times that it is started, and the bytes that it keeps.
    points: f64,
    starts: f64,
    bytes: f64,
    overlap: f64,
}

struct Grower<'a> {
    survey: &'a mut Survey,
    leader: NodeId,
    /// The counter of the leader's steps, the rows of each, and all its rows.
    step: Option<Term>,
    band: f64,
    rows: f64,
    /// How many tiles and outer points the leader has, and how many strips each of those.
    passes: f64,
    strips: f64,
    joined: SecondaryMap<NodeId, Option<Joined>>,
    /// For a function that sweeps: the ranges of its update at one point of the reduction.
    sweeping: SecondaryMap<NodeId, Option<Region>>,
}

impl Group {
    pub fn is_cramped(&self) -> bool {
        self.loss > 0.04 * self.cost || self.could_sweep
    }

    pub fn grow(
        survey: &mut Survey,
        leader: NodeId,
        stage: usize,
        shape: Shape,
        places: &Places,
    ) -> Result<Group> {
        let plain = || survey.frame(leader, stage, Shape::default()).expect("any leader has it");
        let frame = survey.frame(leader, stage, shape).unwrap_or_else(plain);
        let (mut grower, lengths) = Grower::new(survey, leader, &frame);
        let survey = &*grower.survey;
        let mut group = Group {
            members: Vec::new(),
            verdicts: Vec::new(),
            cost: survey.arithmetic(leader, &lengths),
            gain: 0.0,
            loss: 0.0,
            has_candidates: false,
            could_sweep: false,
            frame,
        };
        group.gain = survey.arithmetic(leader, &survey.extents[leader]) - group.cost;
        if let Some((_, size)) = group.frame.cut.filter(|_| !shape.by_planes) {
            let run = size as f64 * survey.point_bytes(leader);
            group.gain -= survey.traffic(leader) * 0.3 * (RUN_BYTES / run).min(2.0);
        }

        let mut ring_bytes = 0.0;
        let mut passing_bytes = 0.0;
        let producers = survey.graph.computed().map(|it| it.0).filter(|&it| it < leader);
        for id in Vec::from_iter(producers.rev().filter(|&it| places.leader[it].is_none())) {
            let Some(mut joined) = grower.window(id, stage)? else { continue };
            let could_sweep = grower.survey.could_sweep(id) && joined.depth == Depth::Row;
            let sweeps = could_sweep && shape.sweeps;
            group.could_sweep |= could_sweep;
            if grower.survey.lane_host[id].is_some() && !sweeps {
                grower.joined[id] = Some(joined);
                continue;
            }
            group.has_candidates = true;
            let seat = grower.seat(id, &mut joined);
            let survey = &*grower.survey;
            let is_guest = survey.lane_host[id].is_some();
            let at_root = survey.arithmetic(id, &survey.extents[id]);
            let saved = if is_guest { 0.0 } else { survey.traffic(id) + BARRIER };
            let Some(seat) = seat else {
                group.loss += saved;
                continue;
            };
            let bytes = seat.points * survey.point_bytes(id);
            let again = seat.points / volume(&survey.extents[id]);
            let mut cost = survey.arithmetic(id, &seat.lengths) * again + STEP * seat.starts;
            if sweeps {
                cost += 0.5 * bytes * survey.reduction_points(id, 1);
            }
            let traffic = bytes * survey.cache_rate(ring_bytes + seat.bytes);
            let fits = ring_bytes + seat.bytes <= survey.ring_limit(id);
            let usual = fits && (cost + traffic <= at_root + saved || is_guest);
            let func = survey.func(id);
            let planned = survey.choices().planned(func, Knob::Joins).filter(|_| !is_guest);
            // No plan may make a function's storage, or its work, grow without bound.
            let is_sane = again <= 8.0 && seat.bytes <= survey.brief.machine.storage_bytes as f64;
            group.verdicts.extend((!is_guest && (is_sane || usual)).then_some((id, usual)));
            if !planned.filter(|_| is_sane).map_or(usual, |it| it == 1) {
                group.loss += saved;
                grower.joined[id] = is_guest.then_some(joined);
                continue;
            }
            ring_bytes += seat.bytes;
            passing_bytes += bytes;
            group.cost += cost;
            group.loss += (cost - at_root).max(0.0);
            group.gain += at_root + saved - cost;
            group.frame.overlap = group.frame.overlap.max(seat.overlap);
            group.frame.has_members = true;
            if sweeps {
                grower.sweep(id, &joined.window);
            }
            group.members.push(Member { id, place: seat.place, lengths: seat.lengths, sweeps });
            grower.joined[id] = Some(joined);
        }

        let rate = grower.survey.cache_rate(ring_bytes);
        group.cost += passing_bytes * rate;
        group.gain -= passing_bytes * rate;
        group.loss += passing_bytes * (rate - 1.0).max(0.0);
        let threads = grower.survey.brief.machine.threads as f64;
        let tasks = grower.passes * (grower.rows / grower.band).ceil();
        if group.cost > 20.0 * BARRIER {
            group.gain -= group.cost * ((tasks / threads).ceil() * threads / tasks - 1.0);
        }
        Ok(group)
    }
}

impl<'a> Grower<'a> {
    /// With it come the lengths of one step of the leader.
    fn new(survey: &'a mut Survey, leader: NodeId, frame: &Frame) -> (Grower<'a>, Vec<i64>) {
        let mut lengths = survey.extents[leader].clone();
        frame.roles.outer.iter().for_each(|&at| lengths[at] = 1);
        frame.cut.into_iter().for_each(|(at, size)| lengths[at] = size);
        let passes = volume(&survey.extents[leader]) / volume(&lengths);
        let rows = frame.roles.rows.map_or(1, |at| lengths[at]);
        let band = frame.band.unwrap_or_else(|| survey.least_band(leader, frame, &lengths));
        frame.roles.rows.into_iter().for_each(|at| lengths[at] = band.min(rows));

        let mut window = survey.regions[leader].clone().expect("it was measured");
        let mut step = None;
        for (at, &length) in lengths.iter().enumerate() {
            if length < survey.extents[leader][at] {
                let Span { first, last } = window.stages[frame.stage][at];
                let last = survey.terms.offset(last, 1 - length);
                let counter = survey.terms.counter(first, last);
                let last = survey.terms.offset(counter, length - 1);
                window.stages[frame.stage][at] = Span { first: counter, last };
                step = step.or((Some(at) == frame.roles.rows).then_some(counter));
            }
        }
        let (band, rows) = (band.min(rows) as f64, rows as f64);
        let threads = survey.brief.machine.threads as f64;
        let strips = if threads > 1.0 { (2.0 * threads / passes).ceil() } else { 1.0 };
        let mut joined = SecondaryMap::new();
        let depth = if step.is_some() { Depth::Row } else { Depth::Strip };
        joined[leader] = Some(Joined { depth, window, swept: None });
        let strips = strips.min((rows / band).ceil());
        let sweeping = SecondaryMap::new();
        (Grower { survey, leader, step, band, rows, passes, strips, joined, sweeping }, lengths)
    }

    /// What the group needs of a function, if nothing else reads it.
    fn window(&mut self, id: NodeId, host: usize) -> Result<Option<Joined>> {
        let Grower { survey, joined, sweeping, leader, .. } = self;
        let consumers = survey.consumers[id].clone();
        let depth_of = |it: &StageId| match &sweeping[it.node] {
            Some(_) if it.index == 1 => Some(Depth::Swept(it.node)),
            _ if it.node == *leader && it.index != host => None,
            _ => joined[it.node].as_ref().map(|it| it.depth),
        };
        let depths: Option<Vec<Depth>> = consumers.iter().map(depth_of).collect();
        let may_join = !survey.graph.nodes[id].is_output()
            && survey.pins[id].is_movable()
            && survey.on_dsp[*leader] == survey.on_dsp[id];
        let depths = depths.filter(|_| may_join).unwrap_or_default();
        let Some(mut depth) = depths.iter().copied().min() else { return Ok(None) };
        if depths.iter().any(|&it| it != depth) {
            depth = depth.min(Depth::Row);
        }
        let mut window_of = |is_swept: bool| -> Result<Option<Extent>> {
            let mut ranges = Vec::new();
            for &stage in &consumers {
                let own = joined[stage.node].as_ref().expect("it has a depth");
                let extent = own.swept.as_ref().filter(|_| is_swept).unwrap_or(&own.window);
                let region = &extent.stages[stage.index];
                let whole = nonempty(&mut survey.terms, survey.graph.stage(stage), region);
                ranges.push((
                    stage,
                    sweeping[stage.node].clone().filter(|_| is_swept).unwrap_or(whole),
                ));
            }
            survey.extent_read(id, &ranges)
        };
        let swept = if matches!(depth, Depth::Swept(_)) { window_of(true)? } else { None };
        Ok(window_of(false)?.map(|window| Joined { depth, window, swept }))
    }

    fn sweep(&mut self, id: NodeId, window: &Extent) {
        let Survey { terms, graph, .. } = &mut *self.survey;
        let update = &graph.nodes[id].stages[1];
        let mut ranges = nonempty(terms, update, &window.stages[1]);
        for (range, (_, root)) in ranges.iter_mut().zip(&update.roots) {
            if matches!(root, Root::Fixed(_)) {
                *range = Span::point(terms.counter(range.first, range.last));
            }
        }
        self.sweeping[id] = Some(ranges);
    }

    fn lengths(&mut self, id: NodeId, window: &Extent) -> Vec<i64> {
        let Survey { terms, extents, .. } = &mut *self.survey;
        let length = |(&span, &whole): (&Span, &i64)| {
            let length = terms.length(span);
            terms.upper_bound(length, whole).unwrap_or(whole).max(1)
        };
        window.whole.iter().zip(&extents[id]).map(length).collect()
    }

    /// The best place for a function, which may be further out than its consumers are.
    fn seat(&mut self, id: NodeId, joined: &mut Joined) -> Option<Seat> {
        let Grower { leader, passes, strips, rows, band, .. } = *self;
        let steps = passes * (rows / band).ceil();
        let point_bytes = self.survey.point_bytes(id);
        let whole = |place, lengths: Vec<i64>, starts: f64| Seat {
            place,
            points: volume(&lengths) * starts,
            starts,
            bytes: volume(&lengths) * point_bytes,
            overlap: 0.0,
            lengths,
        };
        let mut lengths = self.lengths(id, &joined.window);
        if let (Depth::Swept(owner), Some(swept)) = (joined.depth, &joined.swept) {
            let own = self.lengths(id, swept);
            let repeats = self.survey.reduction_points(owner, 1);
            if volume(&own) * repeats <= 1.5 * volume(&lengths) {
                return Some(whole(Place::Swept { owner }, own, steps * repeats));
            }
            (joined.depth, joined.swept) = (Depth::Row, None);
        }
        let Survey { terms, graph, extents, roles, .. } = &*self.survey;
        let spans = &joined.window.whole;
        let moves = |&at: &usize| {
            self.step.is_some_and(|it| spans[at].ends().iter().any(|&end| terms.uses(end, it)))
        };
        let moving: Vec<usize> = (0..spans.len()).filter(moves).collect();
        let (Some(step), &[at, ..]) = (self.step, &moving[..]) else {
            joined.depth = Depth::Strip;
            let overlap = if self.step.is_some() { rows } else { 0.0 };
            return Some(Seat {
                overlap,
                ..whole(Place::Strip { leader }, lengths, passes * strips)
            });
        };
        if joined.depth == Depth::Strip {
            return None;
        }
        let node = &graph.nodes[id];
        let rate = extents[id][at] as f64 / rows;
        let new_rows = (rate * band).round().max(1.0);
        let slides = moving.len() == 1
            && (lengths[at] as f64 > new_rows || rate * band < 0.75)
            && node.is_pure_in(at)
            && node.bounds[at].is_none()
            && (roles[id].along != Some(at) || spans.len() == 1)
            && spans[at].ends().iter().all(|&end| terms.never_falls(end, step));
        if !slides {
            return Some(whole(Place::Row { leader, slides }, lengths, steps));
        }
        let overlap = (lengths[at] as f64 / rate - band).max(0.5);
        let row = volume(&lengths) / lengths[at] as f64;
        let ring = (lengths[at] as u64).next_power_of_two() as f64;
        lengths[at] = new_rows as i64;
        Some(Seat {
            place: Place::Row { leader, slides },
            points: row * passes * (extents[id][at] as f64 + rate * overlap * (strips - 1.0)),
            starts: steps,
            bytes: row * ring * point_bytes,
            overlap,
            lengths,
        })
    }
}

impl Survey {
    /// The rows that a leader's own loops compute together.
    fn least_band(&self, id: NodeId, frame: &Frame, lengths: &[i64]) -> i64 {
        if !self.form(id, frame.stage, &frame.roles).is_plain() {
            return self.transposed_band(id, lengths);
        }
        let unrolled = self.unrolled(id, lengths).filter(|_| frame.stage == 0);
        unrolled.filter(|it| Some(it.dimension) == frame.roles.rows).map_or(1, |it| it.count)
    }

    /// Whether a reduction reads a function of which each of its points needs another part.
    fn could_sweep(&self, id: NodeId) -> bool {
        let Survey { terms, graph, .. } = self;
        let node = &graph.nodes[id];
        let [_, update] = &node.stages[..] else { return false };
        let is_pure = |at: &Term| node.args.iter().any(|&arg| terms.uses(*at, arg));
        let is_layered = |&call: &Term| {
            let source = callee(terms, call);
            let mut long =
                (0..node.args.len()).filter(|&at| self.extents[id][at] > MAX_CHANNELS.into());
            source != id
                && !graph.nodes[source].stages.is_empty()
                && long.all(|at| terms.uses(call, node.args[at]))
                && terms[call].args.iter().any(|at| !is_pure(at) && !terms.is_uniform(*at))
        };
        let is_direct = self.lane_host[id].is_none_or(|it| self.lane_host[it.node].is_none());
        self.has_vectors()
            && is_direct
            && self.roles[id].along.is_some()
            && update.site == node.args
            && self.reduction_points(id, 1) >= 8.0
            && update.calls.iter().any(is_layered)
    }

    /// The operations for all of a function and what is in its lanes, in pieces of these lengths.
    fn arithmetic(&self, id: NodeId, lengths: &[i64]) -> f64 {
        let stages = 0..self.graph.nodes[id].stages.len();
        let work: f64 = stages.map(|at| self.stage_work(id, at)).sum();
        let Some(along) = self.roles[id].along else { return work };
        let channels = self.roles[id].interleaved.map_or(1, |at| lengths[at]);
        let width = (lengths[along] * channels) as f64;
        let lanes = f64::from(self.machine_of(id).target.vector_bytes())
            / if self.on_dsp[id] { 1.0 } else { 4.0 };
        let mut slowness = (((width / lanes).ceil() + 0.6) * lanes / width).min(SCALAR);
        if let Some(at) = self.transposed(id) {
            slowness *= (TRANSPOSED_ROWS as f64 / lengths[at] as f64).clamp(1.0, SCALAR);
        } else if let Some(at) = self.hosted_product(id).map(|it| it.1).or(self.product(id)) {
            slowness *= 1.0 + 1.5 / lengths[at].min(6) as f64;
        }
        if let Some(at) = self.selector(id) {
            slowness /= lengths[at] as f64;
        }
        work * slowness
    }

    /// What each byte costs to write and read again, among so many.
    fn cache_rate(&self, bytes: f64) -> f64 {
        let caches = self.tuning.caches();
        match bytes / caches.core_bytes as f64 {
            _ if bytes <= FIRST_CACHE_BYTES => 0.25,
            ..=0.5 => 1.0,
            ..=1.5 => 2.5,
            _ if bytes <= caches.shared_bytes as f64 / 4.0 => 4.0,
            _ => 6.0,
        }
    }

    /// What a function costs in traffic if it is at root, where each definition passes over it.
    pub fn traffic(&self, id: NodeId) -> f64 {
        let passes = self.graph.nodes[id].stages.len().min(3) as f64;
        self.bytes(id) * self.cache_rate(self.bytes(id)).max(1.0) * (0.5 + 0.5 * passes)
    }

    /// The most bytes of rings that a group may have once this function has joined it.
    fn ring_limit(&self, id: NodeId) -> f64 {
        let caches = self.tuning.caches();
        // Rings should leave room in a core's cache for the rows that stream through it. But for a
        // function that would otherwise go through main memory, the last cache is still a gain.
        let (core, shared) = (caches.core_bytes as f64, caches.shared_bytes as f64);
        let machine = &self.brief.machine;
        let limit = match self.bytes(id) > 0.75 * shared {
            true => (1.5 * core).max(shared / 4.0 / machine.threads as f64),
            false => 0.625 * core,
        };
        limit.min(machine.storage_bytes as f64)
    }
}
