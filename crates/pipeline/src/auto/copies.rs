//! Copies that the scheduler puts between a function and its readers, with `in_`.
//!
//! A stored reduction is computed in the lanes of its copy, so each point is written once. A scan
//! along rows is turned, and its copy turns it back. A source that is read across its rows is copied
//! so that it is read along them.

use super::cost::{Survey, volume};
use super::plan::Knob;
use super::{Action, Automatic, Choice, Pin};
use crate::lower::graph::callee;
use crate::term::{NodeId, Term};
use crate::{Func, Result, Source, Var};

/// Reading across rows costs about as much as copying does, so a copy must be read more often.
const LEAST_READS: f64 = 2.5;

impl Automatic {
    /// Returns whether any was made.
    pub(super) fn copy_reductions(&mut self, survey: &Survey) -> Result<bool> {
        let before = self.steps.len();
        let mut turned_back = Vec::new();
        for (id, node) in survey.graph.computed().filter(|it| it.1.stages.len() > 1) {
            let is_free = !node.is_output() && survey.pins[id] == Pin::Free;
            if !is_free || !survey.has_vectors() || survey.lane_host[id].is_some() {
                continue;
            }
            let is_scanned = |&at: &usize| !node.is_pure_in(at);
            let mut crossed =
                survey.crossings(id, 0).into_iter().map(|it| callee(&survey.terms, it));
            let is_across = crossed.any(|it| !turned_back.contains(&it));
            let turned = survey.transposed(id).filter(is_scanned).filter(|_| is_across);
            let turned =
                turned.filter(|_| survey.choices().decide(survey.func(id), Knob::InLanes, true));
            turned_back.extend(turned.map(|_| id));
            if turned.is_some() || survey.roles[id].along.is_some() && survey.suits_lanes(id) {
                self.copy(survey, id, Vec::new(), turned, Knob::InLanes)?;
            }
        }
        Ok(self.steps.len() > before)
    }

    /// Returns whether any was made.
    pub(super) fn copy_sources(&mut self, survey: &Survey) -> Result<bool> {
        let before = self.steps.len();
        for (id, node) in survey.graph.computed().filter(|_| survey.has_vectors()) {
            let is_open = matches!(survey.pins[id], Pin::Free | Pin::Root);
            let Some(along) = survey.roles[id].along.filter(|_| is_open) else { continue };
            let calls = node.stages.iter().flat_map(|stage| &stage.calls);
            let mut sources = Vec::from_iter(calls.map(|&call| callee(&survey.terms, call)));
            sources.sort_unstable();
            sources.dedup();
            for source in sources.into_iter().filter(|&it| it != id) {
                let Some((dimension, usual)) = survey.would_copy(id, along, source) else {
                    continue;
                };
                let site = survey.site(source);
                if survey.choices().decide(survey.func(id), Knob::Copy(site), usual) {
                    let callers = survey.callers[source].iter();
                    let callers = callers.filter(|&&it| survey.hosts[it].contains(&id));
                    let callers = callers.map(|&it| survey.func(it).clone()).collect();
                    let purpose = Knob::Copy(survey.site(id));
                    self.copy(survey, source, callers, Some(dimension), purpose)?;
                }
            }
        }
        Ok(self.steps.len() > before)
    }

    /// Does nothing where the consumers already read the source through another function.
    fn copy(
        &mut self,
        survey: &Survey,
        id: NodeId,
        consumers: Vec<Func>,
        along: Option<usize>,
        purpose: Knob,
    ) -> Result<()> {
        let node = &survey.graph.nodes[id];
        let args = match &node.source {
            Source::Func(func) => func.args(),
            Source::Image(image) => Var::implicit(image.dimensions()),
        };
        let wrappers = self.program.wrappers_mut(&node.source);
        let is_taken = match &consumers[..] {
            [] => !wrappers.0.is_empty(),
            some => some.iter().any(|it| wrappers.serving(it).is_some()),
        };
        if !is_taken {
            let copy = wrappers.copy(node.name(), &args, &node.types, &consumers)?;
            self.program.include(&copy)?;
            self.pins.insert(copy.id(), Pin::Copy { along });
            survey.choices().derive(&copy, survey.site(id), purpose);
            let action = Action::Copy(node.source.clone(), consumers);
            self.steps.push(Choice { func: copy, stage: 0, action });
        }
        Ok(())
    }
}

impl Survey {
    /// If a function might gain from a copy of a source: the dimension that the copy would run
    /// along, and whether the rules would make it.
    fn would_copy(&self, id: NodeId, along: usize, source: NodeId) -> Option<(usize, bool)> {
        let Survey { terms, graph, .. } = self;
        let node = &graph.nodes[id];
        let variable = node.args[along];
        let mut dimension = None;
        let mut reads = 0.0;
        let mut is_crossed = false;
        for (at, stage) in node.stages.iter().enumerate().filter(|it| !self.scatters(it.1)) {
            let calls: Vec<Term> = stage.calls_of(terms, source).collect();
            for &call in calls.iter().filter(|&&call| terms.uses(call, variable)) {
                let site = &terms[call].args;
                let mut moving = (0..site.len()).filter(|&at| terms.uses(site[at], variable));
                let own =
                    moving.next().filter(|_| moving.next().is_none() && !self.is_gather(call));
                if own.is_none() || dimension.is_some_and(|it| Some(it) != own) {
                    return None;
                }
                dimension = own;
                // A scan that reads across rows has no vectors at all.
                let weight = if self.moves(id, at) { LEAST_READS } else { 1.0 };
                reads += weight * volume(&self.root_extents(id, at));
            }
            is_crossed |= self.crossings(id, at).iter().any(|it| calls.contains(it));
        }
        let reads = reads / graph.nodes[source].types.len() as f64 / self.points(source);
        let is_reordered = self.lane_host[source].is_none() && graph.nodes[source].args.len() > 1;
        let dimension = dimension.filter(|_| is_reordered)?;
        if is_crossed {
            let is_heavy = node.stages.len() == 1 && !self.is_plain_transposition(id);
            return Some((dimension, reads >= LEAST_READS || is_heavy && reads >= 0.9));
        }
        // The tile of a product goes down its operand's rows, which a copy brings close together.
        let rows = self.extents[id][self.product(id)?];
        let is_far = self.bytes(source) > self.tuning.caches().core_bytes as f64 / 4.0;
        // It would also part the narrow factors that share a word.
        let is_packed = self.stride(source, dimension).is_some_and(|it| it > 1);
        (graph.nodes[source].stages.is_empty() && self.lane_host[id].is_some() && !is_packed)
            .then_some((dimension, is_far && rows >= 128 && self.extents[id][along] >= 256))
    }
}
