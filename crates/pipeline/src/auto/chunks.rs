//! Computing a function in chunks, where all of it would not fit in storage.
//!
//! Some later function, the *owner*, is the only way by which its values reach the outputs. The owner
//! gets an outermost loop over chunks of one dimension, and all between the two is computed there.

use cranelift_entity::SecondaryMap;

use super::cost::{Survey, volume};
use super::groups::{Place, Places};
use super::{Automatic, Pin};
use crate::lower::bounds::{Bounds, Extents, Needs};
use crate::term::NodeId;
use crate::{Directive, LoopLevel, Machine, Result, TailStrategy, Var};

/// A chunk takes this part of the limit if it can. Less would only add overlap.
const SHARE: f64 = 1.0 / 16.0;

pub(super) struct Chunks {
    owner: NodeId,
    dimension: usize,
    size: i64,
    counter: Var,
    /// The functions that are computed for each chunk, and would otherwise be at root.
    members: Vec<NodeId>,
}

impl Survey {
    fn storage_bytes(&self, id: NodeId, lengths: &[i64]) -> f64 {
        let widest = self.graph.nodes[id].types.iter().map(|ty| ty.bytes()).max();
        volume(lengths) * f64::from(widest.unwrap_or(1))
    }

    /// The functions whose values reach the outputs only through `owner`, and which are among the
    /// `large` ones or read them.
    fn between(&self, large: &[NodeId], owner: NodeId) -> Vec<NodeId> {
        let mut enclosed: Vec<NodeId> = Vec::new();
        for (id, node) in self.graph.computed().rev().filter(|it| it.0 < owner) {
            let consumers = self.graph.consumers(&self.terms, id);
            let is_enclosed = |node| node == owner || enclosed.contains(&node);
            if !node.is_output() && consumers.iter().all(|it| is_enclosed(it.node)) {
                enclosed.push(id);
            }
        }
        let seeds: Vec<NodeId> = large.iter().copied().filter(|it| enclosed.contains(it)).collect();
        enclosed.retain(|&id| {
            let sources = self.graph.sources(&self.terms, id);
            seeds.iter().any(|&seed| seed == id || sources[seed])
        });
        enclosed
    }

    /// What a chunk from the middle of the owner needs of it and of the functions `between`.
    fn chunk(
        &mut self,
        owner: NodeId,
        between: &[NodeId],
        dimension: usize,
        size: i64,
    ) -> Result<Extents> {
        let mut region = self.regions[owner].as_ref().expect("it was measured").whole.clone();
        let skipped = (self.extents[owner][dimension] - size) / 2;
        let first = self.terms.offset(region[dimension].first, skipped);
        let length = self.terms.int(size);
        region[dimension] = self.terms.span(first, length);
        let mut needs = Needs::new();
        needs[owner] = Some(region);
        let inside = |id| id == owner || between.contains(&id);
        let bounds = Bounds { graph: &self.graph, returns: &self.returns };
        bounds.infer(&mut self.terms, &mut needs, inside, inside, |_, _, _| {})
    }

    /// The largest chunks of an owner for which each of the `members` takes at most `limit` bytes.
    fn largest_chunk(
        &mut self,
        owner: NodeId,
        between: &[NodeId],
        members: &[NodeId],
        limit: f64,
    ) -> Result<Option<(Chunks, Extents)>> {
        let node = &self.graph.nodes[owner];
        let is_free = |&at: &usize| node.is_pure_in(at) && node.bounds[at].is_none();
        let dimensions: Vec<usize> = (0..node.args.len()).rev().filter(is_free).collect();
        for dimension in dimensions {
            for size in (0..=self.extents[owner][dimension].ilog2()).rev().map(|it| 1 << it) {
                let extents = self.chunk(owner, between, dimension, size)?;
                let fits = |&id: &NodeId| {
                    let lengths = extents[id].as_ref().map(|it| self.lengths(&it.whole));
                    lengths.is_none_or(|it| self.storage_bytes(id, &it) <= limit)
                };
                if members.iter().all(fits) {
                    let members = members.to_vec();
                    return Ok(Some((
                        Chunks {
                            owner,
                            dimension,
                            size,
                            counter: Var::fresh_with_stem("chunk"),
                            members,
                        },
                        extents,
                    )));
                }
            }
        }
        Ok(None)
    }
}

/// Finds chunks for each function at root that is too large, and leaves their sizes in the survey.
/// One for which there are none is computed where it is used, if that makes it smaller.
pub(super) fn find(
    survey: &mut Survey,
    places: &mut Places,
    machine: &Machine,
) -> Result<Vec<Chunks>> {
    let limit = machine.storage_bytes as f64;
    let roots: Vec<NodeId> = survey
        .graph
        .computed()
        .map(|it| it.0)
        .filter(|&id| places.place[id] == Place::Root)
        .collect();
    let is_large = |&id: &NodeId| {
        !survey.graph.nodes[id].is_output() && survey.storage_bytes(id, &survey.extents[id]) > limit
    };
    let mut large: Vec<NodeId> = roots.iter().copied().filter(is_large).collect();
    let mut is_taken: SecondaryMap<NodeId, bool> = SecondaryMap::new();
    let mut found = Vec::new();
    for &owner in &roots {
        if large.is_empty() {
            break;
        }
        let between = survey.between(&large, owner);
        let members: Vec<NodeId> =
            between.iter().copied().filter(|it| roots.contains(it)).collect();
        let is_pinned = survey.pins[owner] == Pin::Whole
            || members.iter().any(|&id| !survey.pins[id].is_movable());
        if is_pinned
            || large.contains(&owner)
            || members.is_empty()
            || members.iter().any(|&id| is_taken[id])
        {
            continue;
        }
        let mut best = survey.largest_chunk(owner, &between, &members, SHARE * limit)?;
        if best.is_none() {
            best = survey.largest_chunk(owner, &between, &members, limit)?;
        }
        let Some((chunks, extents)) = best else { continue };
        for id in between.into_iter().chain([owner]) {
            is_taken[id] = id != owner;
            let Some(extent) = &extents[id] else { continue };
            survey.extents[id] = survey.lengths(&extent.whole);
            survey.regions[id] = Some(extent.clone());
        }
        large.retain(|it| !members.contains(it));
        found.push(chunks);
    }
    for id in large.into_iter().filter(|&id| survey.pins[id].is_movable()) {
        let node = &survey.graph.nodes[id];
        let leads = places.frames[id].as_ref().is_some_and(|it| it.has_members);
        if (0..node.args.len()).all(|at| node.is_pure_in(at)) && !leads {
            places.place[id] = Place::Lane;
        }
    }
    Ok(found)
}

impl Chunks {
    /// Gives the owner its loop, before it gets any other.
    pub fn split(&self, automatic: &mut Automatic, survey: &Survey) -> Result<()> {
        let func = survey.func(self.owner);
        let var = func.args()[self.dimension];
        for (at, stage) in survey.graph.nodes[self.owner].stages.iter().enumerate() {
            let mut editor = automatic.edit(func, at);
            let factor = (self.size as i32).into();
            let tail = TailStrategy::GuardWithIf;
            editor.apply(Directive::Split {
                old: var,
                outer: self.counter,
                inner: var,
                factor,
                tail,
            })?;
            let others =
                stage.loops.nest.iter().map(|it| it.var).filter(|&it| it != Var::OUTERMOST);
            editor.reorder(others.chain([self.counter]).collect())?;
        }
        Ok(())
    }

    /// Moves the members into that loop, once they have been scheduled as if they were at root.
    pub fn enclose(&self, automatic: &mut Automatic, survey: &Survey) -> Result<()> {
        let level = LoopLevel::at(survey.func(self.owner), self.counter);
        self.members.iter().try_for_each(|&id| {
            automatic.edit(survey.func(id), 0).apply(Directive::ComputeAt(level.clone()))
        })
    }
}
