//! How large each function is, what a point of it costs, and so whether to inline it.

use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use manylane_ir::{BinaryOp, UnaryOp};
use manylane_target::CpuTuning;

use super::plan::{Choices, Knob, Site};
use super::roles::{IRREGULAR, Roles, SCALAR};
use super::{Brief, Pin, Pins};
use crate::language::op::Op;
use crate::lower::bounds::{Bounds, Extent, Needs, nonempty};
use crate::lower::graph::{Graph, Node, Region, Stage, StageId, callee};
use crate::lower::interval::Returns;
use crate::lower::{indices, vector_unit};
use crate::term::{Kind, NodeId, Span, Term, TermData, Terms};
use crate::{Func, Program, Result, Source, Type, Var};

/// Stands in for an extent that depends on a scalar argument.
const UNKNOWN_EXTENT: i64 = 256;

/// What storing a point and loading it again costs, in vector operations.
const STORE: f64 = 3.0;
/// On a GPU, arithmetic is cheap beside memory and barriers.
const GPU_STORE: f64 = 60.0;

/// What an operation costs that a DSP has no vectors for.
const SCALAR_ON_DSP: f32 = 64.0;

/// The most operations that inlining may add to one stage by repeating a function.
const MAX_REPEATED: f64 = 300.0;

/// A program with its cheap functions inlined, and estimates for the rest.
pub(super) struct Survey {
    pub brief: Rc<Brief>,
    pub terms: Terms,
    pub graph: Graph,
    pub returns: Returns,
    pub tuning: CpuTuning,
    store_cost: f64,
    pub pins: SecondaryMap<NodeId, Pin>,
    /// Whether each function runs on a Hexagon DSP.
    pub on_dsp: SecondaryMap<NodeId, bool>,
    pub regions: SecondaryMap<NodeId, Option<Extent>>,
    /// The length of each dimension.
    pub extents: SecondaryMap<NodeId, Vec<i64>>,
    /// The functions whose own definitions call each.
    pub callers: SecondaryMap<NodeId, Vec<NodeId>>,
    /// The functions that each has been inlined into, or else itself.
    pub hosts: SecondaryMap<NodeId, Vec<NodeId>>,
    /// The definitions that read each, after inlining.
    pub consumers: SecondaryMap<NodeId, Vec<StageId>>,
    pub roles: SecondaryMap<NodeId, Roles>,
    /// The definition in whose lanes a reduction is computed.
    pub lane_host: SecondaryMap<NodeId, Option<StageId>>,
}

/// A reduction variable, and an estimate of its extent.
#[derive(Clone, Copy)]
pub(super) struct ReductionLoop {
    pub var: Var,
    pub extent: i64,
}

pub(super) fn volume(extents: &[i64]) -> f64 {
    extents.iter().map(|&extent| extent as f64).product()
}

impl Survey {
    pub fn new(program: &Program, pins: &Pins, brief: &Rc<Brief>) -> Result<Survey> {
        let Brief { facts, machine, .. } = &**brief;
        let mut terms = Terms::new(machine.target.has_fma(), program.assumes_small);
        let mut graph = Graph::new(&mut terms, program, facts);
        indices::find(&mut terms, &mut graph, facts);
        let returns = Returns::of(&mut terms, &graph);
        let is_offloaded =
            graph.computed().flat_map(|it| &it.1.stages).any(|it| it.loops.is_remote);
        let mut survey = Survey {
            brief: brief.clone(),
            terms,
            graph,
            returns,
            on_dsp: SecondaryMap::with_default(machine.target.is_dsp()),
            tuning: if is_offloaded {
                vector_unit(&machine.target)
            } else {
                machine.target.clone()
            }
            .cpu_tuning(),
            store_cost: if machine.gpu.is_some() { GPU_STORE } else { STORE },
            pins: SecondaryMap::new(),
            regions: SecondaryMap::new(),
            extents: SecondaryMap::new(),
            callers: SecondaryMap::new(),
            hosts: SecondaryMap::new(),
            consumers: SecondaryMap::new(),
            roles: SecondaryMap::new(),
            lane_host: SecondaryMap::new(),
        };
        for (&func, &pin) in pins {
            if let Some(id) = survey.graph.find(func) {
                survey.pins[id] = pin;
            }
        }
        let mut work: SecondaryMap<NodeId, f64> = SecondaryMap::new();
        for (id, node) in survey.graph.computed() {
            // A call of a function that is next to free counts as its definition.
            let call = |call| {
                Some(work[callee(&survey.terms, call)] - 1.0)
                    .filter(|extra| (0.0..=2.0).contains(extra))
            };
            let calls: f64 = node.stages[0].calls.iter().copied().filter_map(call).sum();
            work[id] = survey.work(&node.stages[0]) + calls;
            for &call in node.stages.iter().flat_map(|stage| &stage.calls) {
                let callers = &mut survey.callers[callee(&survey.terms, call)];
                callers.extend((callers.last() != Some(&id)).then_some(id));
            }
        }
        for id in survey.graph.nodes.keys().rev() {
            survey.visit(id, work[id])?;
        }
        survey.terms.check_size()?;
        survey.assign_roles();
        survey.find_lanes();
        Ok(survey)
    }

    pub fn choices(&self) -> &Choices {
        &self.brief.choices
    }

    pub fn site(&self, id: NodeId) -> Site {
        match &self.graph.nodes[id].source {
            Source::Func(func) => self.choices().site(func),
            Source::Image(_) => (1 << 32) + self.graph.nodes[id].parameter.unwrap_or(0) as Site,
        }
    }

    /// Whether functions run in the lanes of a CPU or a DSP, and not on a GPU's threads.
    pub fn has_vectors(&self) -> bool {
        self.brief.machine.gpu.is_none()
    }

    /// Inlines a function or measures it. Its consumers have been visited.
    fn visit(&mut self, id: NodeId, work: f64) -> Result<()> {
        let node = &self.graph.nodes[id];
        if node.stages.is_empty() {
            return Ok(());
        }
        let pin = self.pins[id];
        let can_inline = node.can_inline() && matches!(pin, Pin::Free | Pin::Inline);
        let consumers = self.graph.consumers(&self.terms, id);
        let parameter = node.parameter;
        self.consumers[id].clone_from(&consumers);
        self.choose_processor(id, &consumers);
        // Inlining would move it to its consumer's processor.
        let stays = self.on_dsp[id] && consumers.iter().any(|it| !self.on_dsp[it.node]);
        // A copy that turns it would do all its work on scattered loads.
        let is_turned = |it: &StageId| matches!(self.pins[it.node], Pin::Copy { along: Some(_) });
        let stays = stays || work > 8.0 && consumers.iter().any(is_turned);
        let needed = match parameter {
            Some(parameter) => Ok(Some(self.graph.region_of(&mut self.terms, parameter))),
            None => self.needed(id, &consumers, |survey, node| survey.regions[node].clone()),
        };
        match needed {
            Ok(Some(needed)) => {
                let bounds = Bounds { graph: &self.graph, returns: &self.returns };
                let extent = bounds.extent(&mut self.terms, id, &needed)?;
                self.extents[id] = self.lengths(&extent.whole);
                self.regions[id] = Some(extent);
                if can_inline && (pin == Pin::Inline || !stays && self.inlines(id, work)) {
                    self.graph.inline(&mut self.terms, id);
                }
            }
            Err(unbounded) if !can_inline => return Err(unbounded),
            _ => self.graph.inline(&mut self.terms, id),
        }
        self.hosts[id] = match self.graph.nodes[id].inlined {
            true => consumers.iter().map(|it| it.node).collect(),
            false => vec![id],
        };
        Ok(())
    }

    /// What the `consumers` read of a function when each computes the extent that it is given.
    pub fn needed(
        &mut self,
        id: NodeId,
        consumers: &[StageId],
        extent_of: impl Fn(&Survey, NodeId) -> Option<Extent>,
    ) -> Result<Option<Region>> {
        let mut ranges = Vec::new();
        for &stage in consumers {
            let Some(extent) = extent_of(self, stage.node) else { continue };
            let region = &extent.stages[stage.index];
            ranges.push((stage, nonempty(&mut self.terms, self.graph.stage(stage), region)));
        }
        self.region_read(id, &ranges)
    }

    /// What some definitions read of a function, as their variables cover these ranges.
    fn region_read(&mut self, id: NodeId, ranges: &[(StageId, Region)]) -> Result<Option<Region>> {
        let mut needs = Needs::new();
        let bounds = Bounds { graph: &self.graph, returns: &self.returns };
        for (stage, ranges) in ranges {
            bounds.add_reads(&mut self.terms, *stage, ranges, |node| node == id, &mut needs)?;
        }
        Ok(needs[id].take())
    }

    /// What must be computed of it for that.
    pub fn extent_read(
        &mut self,
        id: NodeId,
        ranges: &[(StageId, Region)],
    ) -> Result<Option<Extent>> {
        let needed = self.region_read(id, ranges)?;
        let bounds = Bounds { graph: &self.graph, returns: &self.returns };
        needed.map(|needed| bounds.extent(&mut self.terms, id, &needed)).transpose()
    }

    fn inlines(&self, id: NodeId, work: f64) -> bool {
        let consumers = &self.consumers[id];
        let mut is_small = true;
        let mut inlined = 0.0;
        let own = &self.graph.nodes[id].stages[0];
        let with_coordinates =
            || work.max(self.work_of(self.terms.collect(own.exprs(), |it| !it.args.is_empty())));
        // A table that is put together from blocks is read more quickly than it is made.
        let work =
            if own.calls.iter().any(|&it| self.divides(it)) { work + IRREGULAR } else { work };
        let work = work + self.pattern_work(own);
        let selector = self.selector(id);
        let unrolled = work / selector.map_or(1, |at| self.extents[id][at]) as f64;
        let mut stored = volume(&self.extents[id]) * (unrolled + self.store_cost);
        let values = self.graph.nodes[id].types.len() as f64;
        for &StageId { node: consumer, index: at } in consumers {
            let points = volume(&self.root_extents(consumer, at));
            let Node { stages, args, .. } = &self.graph.nodes[consumer];
            let calls: Vec<Term> = stages[at].calls_of(&self.terms, id).collect();
            let sites = (calls.len() as f64 / values).ceil();
            is_small &= (sites - 1.0) * (work - 3.0) <= MAX_REPEATED;
            let sites =
                if self.on_dsp[id] { self.repeats_on_dsp(id, &calls, sites) } else { sites };
            // Inlined at a computed coordinate, each of the function's own loads is a gather.
            let loads = self.graph.nodes[id].stages[0].calls.len() as f64;
            let extra: f64 = calls.iter().map(|&it| f64::from(self.load_cost(it)) - 1.0).sum();
            // So is its arithmetic on coordinates done in vectors.
            let work = match selector {
                _ if extra > 0.0 => with_coordinates(),
                // A scatter takes its points one at a time.
                _ if self.has_vectors() && self.scatters(&stages[at]) && work > 4.0 => {
                    work * SCALAR
                }
                Some(dimension)
                    if sites == 1.0 && args.contains(&self.terms[calls[0]].args[dimension]) =>
                {
                    unrolled
                }
                _ => work,
            };
            inlined += points * (sites * work + loads * extra);
            stored += points * (calls.len() as f64 + extra);
        }
        // A DSP repeats an edge again for each row and vector that reads it.
        let repeats_edges =
            self.on_dsp[id] && self.has_edges(id) && inlined > 24.0 * volume(&self.extents[id]);
        let usual = is_small && inlined <= 1.15 * stored && !repeats_edges;
        // A plan may depart from this only where the estimates are close.
        let is_close = inlined <= 6.0 * stored && stored <= 8.0 * inlined;
        match is_close && (is_small || inlined <= 2.0 * stored) {
            true => self.choices().decide(self.func(id), Knob::Inline, usual),
            false => usual,
        }
    }

    /// The arithmetic that makes values of coordinates, as for a dither or a hash. Unlike that of
    /// addresses, it is done in vectors.
    fn pattern_work(&self, stage: &Stage) -> f64 {
        let data = self.data_terms(stage);
        let is_value = |it: &TermData| !matches!(it.kind, Kind::Call(..)) && it.ty != Type::Bool;
        let mut values = self.terms.collect(stage.values.iter().copied(), is_value);
        values.retain(|&it| {
            !self.terms.is_uniform(it) && !self.terms[it].args.is_empty() && !data.contains(&it)
        });
        self.work_of(values)
    }

    /// Of a function, or of an image.
    pub fn points(&self, id: NodeId) -> f64 {
        let Some(parameter) = self.graph.nodes[id].parameter else {
            return volume(&self.extents[id]);
        };
        let extents = self.graph.shapes[parameter].iter().filter_map(|it| self.terms.as_int(it[1]));
        extents.map(|it| it as f64).product()
    }

    pub fn point_bytes(&self, id: NodeId) -> f64 {
        self.graph.nodes[id].types.iter().map(|ty| f64::from(ty.bytes())).sum()
    }

    pub fn bytes(&self, id: NodeId) -> f64 {
        self.points(id) * self.point_bytes(id)
    }

    /// The operations for all the points of a function's own definitions.
    pub fn total_work(&self, id: NodeId) -> f64 {
        (0..self.graph.nodes[id].stages.len()).map(|at| self.own_work(id, at)).sum()
    }

    fn own_work(&self, id: NodeId, at: usize) -> f64 {
        (self.work(&self.graph.nodes[id].stages[at]) + 1.0) * volume(&self.root_extents(id, at))
    }

    /// Those of one definition, with all that is in its lanes.
    pub fn stage_work(&self, id: NodeId, at: usize) -> f64 {
        let guests = self.all_guests(StageId { node: id, index: at });
        self.own_work(id, at) + guests.into_iter().map(|it| self.total_work(it)).sum::<f64>()
    }

    pub fn is_gather(&self, call: Term) -> bool {
        self.terms[call].args.iter().any(|&coordinate| self.terms[coordinate].reads)
    }

    fn load_cost(&self, call: Term) -> f32 {
        let data = &self.terms[call];
        let moving = data.args.iter().map(|&it| &self.terms[it]).filter(|it| it.reads);
        let entries: f32 = moving.map(|it| (it.range.high - it.range.low + 1) as f32).product();
        match self.is_gather(call) {
            false => 1.0,
            // An instruction looks up 32 bytes of a table.
            true if self.tuning.has_byte_tables => {
                (2.0 + entries * data.ty.bytes() as f32 / 32.0).min(self.tuning.gather)
            }
            true => self.tuning.gather,
        }
    }

    fn is_scalar_on_dsp(&self, term: Term) -> bool {
        let ty = self.terms[term].ty;
        self.tuning.has_byte_tables && (ty.is_float() || ty.bits() > 32)
    }

    pub fn func(&self, id: NodeId) -> &Func {
        match &self.graph.nodes[id].source {
            Source::Func(func) => func,
            Source::Image(_) => unreachable!("images are not scheduled"),
        }
    }

    pub fn lengths(&self, region: &Region) -> Vec<i64> {
        let length = |&Span { first, last }: &Span| {
            let span = self.terms.difference(last, first);
            let limits = self.terms[last].range.high - self.terms[first].range.low;
            let guess = if limits < 1 << 16 { limits as i64 } else { UNKNOWN_EXTENT };
            (if span.parts.is_empty() { span.constant } else { guess } + 1).max(1)
        };
        region.iter().map(length).collect()
    }

    /// The length of each root variable of a stage.
    pub fn root_extents(&self, id: NodeId, at: usize) -> Vec<i64> {
        let region = &self.regions[id].as_ref().expect("it was measured").stages[at];
        self.lengths(&self.graph.nodes[id].stages[at].root_ranges(region))
    }

    /// The reduction variables of a stage, innermost first.
    pub fn reductions(&self, id: NodeId, at: usize) -> Vec<ReductionLoop> {
        let stage = &self.graph.nodes[id].stages[at];
        // The last fixed root is the outermost loop, which every stage has.
        let count = stage.fixed_roots().count() - 1;
        let roots = stage.loops.roots.iter().zip(self.root_extents(id, at));
        roots.take(count).map(|(&var, extent)| ReductionLoop { var, extent }).collect()
    }

    pub fn reduction_points(&self, id: NodeId, at: usize) -> f64 {
        self.reductions(id, at).iter().map(|axis| axis.extent as f64).product()
    }

    /// The terms of a stage that take vector registers: all but index arithmetic.
    pub fn data_terms(&self, stage: &Stage) -> Vec<Term> {
        let is_index = |kind: &Kind| matches!(kind, Kind::Sum(_) | Kind::Variable(_));
        let mut found = self.terms.collect(stage.exprs(), |it| it.reads || !is_index(&it.kind));
        found.retain(|&term| {
            let data = &self.terms[term];
            let from_floats = data.args.iter().any(|&arg| self.terms[arg].ty.is_float());
            !self.terms.is_uniform(term)
                && (data.reads || from_floats || !matches!(data.ty, Type::I32 | Type::Bool))
        });
        found
    }

    /// The vector operations for one point of a stage.
    pub fn work(&self, stage: &Stage) -> f64 {
        self.work_of(self.data_terms(stage))
    }

    fn work_of(&self, terms: Vec<Term>) -> f64 {
        let cost = |term: Term| {
            let data = &self.terms[term];
            match data.kind {
                Kind::Call(..) => self.load_cost(term),
                Kind::Op(_) if self.is_scalar_on_dsp(term) => SCALAR_ON_DSP,
                Kind::Op(Op::Math(_)) => self.tuning.math_function,
                Kind::Op(Op::Binary(BinaryOp::Fdiv) | Op::Unary(UnaryOp::Sqrt)) => {
                    self.tuning.float_division
                }
                Kind::Op(Op::Div | Op::Mod) => match self.terms.as_int(data.args[1]) {
                    Some(divisor) if divisor.count_ones() == 1 => 1.0,
                    // A multiplication, a shift and a correction.
                    Some(_) => 3.0,
                    None => self.tuning.variable_division,
                },
                Kind::Op(Op::Cast)
                    if !data.ty.is_float()
                        && data.ty.bits() >= self.terms[data.args[0]].ty.bits() =>
                {
                    0.25
                }
                _ => 1.0,
            }
        };
        terms.into_iter().map(cost).map(f64::from).sum()
    }
}
