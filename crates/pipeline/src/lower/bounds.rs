//! Bounds inference: from the region of a consumer to the regions of its producers.
//!
//! If `g(x) = f(x - 1) + f(2*x)` is needed from 0 to `n`, then `f` is needed from -1 to `2*n`.

use cranelift_entity::SecondaryMap;

use super::graph::{Graph, Region, Root, Stage, StageId, callee};
use super::interval::{Interval, Intervals, Returns};
use crate::language::schedule::stage_name;
use crate::term::{NodeId, Term, Terms};
use crate::{ErrorKind, Result};

/// The region of each node that is read.
pub(crate) type Needs = SecondaryMap<NodeId, Option<Region>>;

pub(crate) type Extents = SecondaryMap<NodeId, Option<Extent>>;

/// What must be computed of a function for a region of it to be right.
#[derive(Clone)]
pub(crate) struct Extent {
    /// For each definition, the range of the pure variable of each dimension that has one.
    pub stages: Vec<Region>,
    /// All that is written or read.
    pub whole: Region,
}

#[derive(Clone, Copy)]
pub(crate) struct Bounds<'a> {
    pub graph: &'a Graph,
    pub returns: &'a Returns,
}

pub(super) fn include(terms: &mut Terms, region: &mut Region, more: &Region) {
    for (own, more) in region.iter_mut().zip(more) {
        own.first = terms.min(own.first, more.first);
        own.last = terms.max(own.last, more.last);
    }
}

impl Stage {
    /// The first and last value of each root variable, when the pure ones cover `region`.
    pub fn root_ranges(&self, region: &Region) -> Region {
        let range = |&(_, root): &(Term, Root)| match root {
            Root::Pure(dimension) => region[dimension],
            Root::Fixed(span) => span,
        };
        self.roots.iter().map(range).collect()
    }

    /// Each root variable with its range, as [`Intervals`] takes them.
    pub fn root_intervals(&self, ranges: &Region) -> impl Iterator<Item = (Term, Interval)> {
        let intervals = ranges.iter().copied().map(Interval::from);
        self.roots.iter().map(|&(variable, _)| variable).zip(intervals)
    }
}

impl Bounds<'_> {
    /// The region that each of `sites` covers, as the roots of a stage cover `ranges`.
    fn cover(
        &self,
        terms: &mut Terms,
        StageId { node, index: at }: StageId,
        ranges: &Region,
        sites: &[(NodeId, Vec<Term>)],
    ) -> Result<Vec<Region>> {
        let stage = &self.graph.nodes[node].stages[at];
        let variables = stage.root_intervals(ranges);
        let mut intervals = Intervals::new(terms, Some((self.graph, self.returns)), variables);
        // A condition that reads is tested only where the others hold, so this covers its calls too.
        intervals.assume(&stage.conditions);
        let mut cover = |(target, site): &(NodeId, Vec<Term>)| {
            let range = |(dimension, &coordinate)| {
                intervals.of(coordinate).ends().ok_or_else(|| {
                    ErrorKind::Bounds.error(format!(
                        "{} accesses {} at a coordinate that has no bounds, in dimension {dimension}, because it comes from data or may overflow: clamp it",
                        stage_name(self.graph.nodes[node].name(), at),
                        self.graph.nodes[*target].name(),
                    ))
                })
            };
            site.iter().enumerate().map(range).collect::<Result<Region>>()
        };
        sites.iter().map(&mut cover).collect()
    }

    /// Adds to `needs` what a stage reads of the `wanted` nodes, as its roots cover `ranges`.
    pub fn add_reads(
        &self,
        terms: &mut Terms,
        id: StageId,
        ranges: &Region,
        wanted: impl Fn(NodeId) -> bool,
        needs: &mut Needs,
    ) -> Result<()> {
        let calls = self.graph.stage(id).calls.iter();
        let sites = calls.map(|&call| (callee(terms, call), terms[call].args.to_vec()));
        let sites: Vec<_> =
            sites.filter(|&(source, _)| source != id.node && wanted(source)).collect();
        for (region, (source, _)) in self.cover(terms, id, ranges, &sites)?.into_iter().zip(sites) {
            match &mut needs[source] {
                Some(known) => include(terms, known, &region),
                none => *none = Some(region),
            }
        }
        Ok(())
    }

    /// Works back through the updates of a function, from the region that is needed at the end.
    pub fn extent(&self, terms: &mut Terms, id: NodeId, needed: &Region) -> Result<Extent> {
        let node = &self.graph.nodes[id];
        let mut region: Region =
            needed.iter().zip(&node.bounds).map(|(&it, bound)| bound.unwrap_or(it)).collect();
        let mut whole = region.clone();
        let mut stages = Vec::new();
        for (at, stage) in node.stages.iter().enumerate().skip(1).rev() {
            stages.push(region.clone());
            let reads = stage.calls_of(terms, id).map(|call| terms[call].args.to_vec());
            let sites: Vec<_> =
                [stage.site.clone()].into_iter().chain(reads).map(|site| (id, site)).collect();
            let ranges = nonempty(terms, stage, &region);
            for (position, touched) in self
                .cover(terms, StageId { node: id, index: at }, &ranges, &sites)?
                .iter()
                .enumerate()
            {
                include(terms, &mut whole, touched);
                if position > 0 {
                    include(terms, &mut region, touched);
                }
            }
        }
        stages.push(region);
        stages.reverse();
        Ok(Extent { stages, whole })
    }

    /// What is read and computed of every node, when the outputs fill their buffers.
    pub fn infer_all(&self, terms: &mut Terms) -> Result<(Needs, Extents)> {
        let mut needs = Needs::new();
        let whole_buffer = |terms: &mut Terms, id: NodeId, needed: &mut Region| {
            if let Some(parameter) = self.graph.nodes[id].parameter {
                *needed = self.graph.region_of(terms, parameter);
            }
        };
        let extents = self.infer(terms, &mut needs, |_| true, |_| true, whole_buffer)?;
        Ok((needs, extents))
    }

    /// Finds the extent of each function for which `inside` holds, consumers first, and adds what
    /// they read of the `wanted` nodes to `needs`. `adjust` may shrink a region before it is used.
    pub fn infer(
        &self,
        terms: &mut Terms,
        needs: &mut Needs,
        inside: impl Fn(NodeId) -> bool,
        wanted: impl Fn(NodeId) -> bool,
        mut adjust: impl FnMut(&mut Terms, NodeId, &mut Region),
    ) -> Result<Extents> {
        let mut extents = SecondaryMap::new();
        for (id, node) in self.graph.computed().rev().filter(|(id, _)| inside(*id)) {
            let Some(mut needed) = needs[id].clone().or_else(|| node.is_output().then(Vec::new))
            else {
                continue;
            };
            adjust(terms, id, &mut needed);
            let extent = self.extent(terms, id, &needed)?;
            for (at, (stage, region)) in node.stages.iter().zip(&extent.stages).enumerate() {
                let ranges = nonempty(terms, stage, region);
                self.add_reads(terms, StageId { node: id, index: at }, &ranges, &wanted, needs)?;
            }
            extents[id] = Some(extent);
        }
        Ok(extents)
    }
}

/// The ranges of a stage's roots. Interval arithmetic has no empty set, so an empty reduction
/// counts as having its first point.
pub(crate) fn nonempty(terms: &mut Terms, stage: &Stage, region: &Region) -> Region {
    let mut ranges = stage.root_ranges(region);
    for (range, (_, root)) in ranges.iter_mut().zip(&stage.roots) {
        if matches!(root, Root::Fixed(..)) {
            range.last = terms.max(range.first, range.last);
        }
    }
    ranges
}
