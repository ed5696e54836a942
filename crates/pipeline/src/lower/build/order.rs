//! The order in which the functions of one level are computed.
//!
//! Producers come before their consumers. Functions that `compute_with` joins form a *group*, which
//! takes one place in that order. An `async_` function starts as early as it can, and what follows
//! runs beside it until something needs it.

use cranelift_entity::SecondaryMap;

use super::{Builder, Demand};
use crate::term::NodeId;
use crate::{Result, bail, ensure};

/// Functions whose loops are fused, or one alone.
pub(super) type Group = Vec<NodeId>;

/// One step of a level.
pub(super) enum Batch {
    /// Sequences of groups, each of which has a thread.
    Beside(Vec<Vec<Group>>),
    /// A sliding window, which is computed during the iteration before.
    Ahead(NodeId),
}

impl Builder<'_> {
    pub(super) fn batches(&self, demand: Demand, producers: &[NodeId]) -> Result<Vec<Batch>> {
        let nodes = &self.graph.nodes;
        let mut groups = self.groups(producers)?;
        let is_async = |group: &Group| group.iter().any(|&id| nodes[id].storage.is_async);
        if groups.len() == producers.len() && !groups.iter().any(is_async) {
            return Ok(groups.into_iter().map(|it| Batch::Beside(vec![vec![it]])).collect());
        }
        let mut sources: SecondaryMap<NodeId, SecondaryMap<NodeId, bool>> = SecondaryMap::new();
        producers.iter().for_each(|&id| sources[id] = self.graph.sources(self.terms, id));
        let needs = |a: &Group, b: &Group| a.iter().any(|&a| b.iter().any(|&b| sources[a][b]));

        let mut batches = Vec::new();
        // The threads that have been started, and what this one has done meanwhile.
        let mut started: Vec<Group> = Vec::new();
        let mut meanwhile: Vec<Group> = Vec::new();
        while !(groups.is_empty() && started.is_empty()) {
            let is_ready = |group: &Group| {
                let beside = meanwhile.iter().filter(|_| is_async(group));
                !groups.iter().chain(&started).chain(beside).any(|other| needs(group, other))
            };
            let ready = (0..groups.len()).filter(|&at| is_ready(&groups[at]));
            let Some(next) = ready.min_by_key(|&at| !is_async(&groups[at])) else {
                if started.is_empty() {
                    let fused =
                        groups.iter().find(|it| it.len() > 1).expect("only fusion makes cycles");
                    let [a, b] = [0, 1].map(|at| nodes[fused[at]].name());
                    bail!(Schedule, "{a} cannot be computed with {b}: one must be finished first");
                }
                let mut branches: Vec<Vec<Group>> = started.drain(..).map(|it| vec![it]).collect();
                branches.extend((!meanwhile.is_empty()).then(|| std::mem::take(&mut meanwhile)));
                batches.push(Batch::Beside(branches));
                continue;
            };
            let group = groups.remove(next);
            let name = nodes[group[0]].name();
            if !is_async(&group) && started.is_empty() {
                batches.push(Batch::Beside(vec![vec![group]]));
            } else if !is_async(&group) {
                meanwhile.push(group);
            } else if group.iter().all(|&id| demand.slides[id].is_none()) {
                started.push(group);
            } else {
                ensure!(
                    group.len() == 1 && !producers.iter().any(|&id| sources[group[0]][id]),
                    Schedule,
                    "{name} is computed ahead by `async_`, so it can neither read nor be computed \
                     with another function of its level"
                );
                batches.push(Batch::Ahead(group[0]));
            }
        }
        Ok(batches)
    }

    fn groups(&self, producers: &[NodeId]) -> Result<Vec<Group>> {
        let mut groups: Vec<Group> = producers.iter().map(|&id| vec![id]).collect();
        for &id in producers {
            let node = &self.graph.nodes[id];
            for fusion in node.stages.iter().filter_map(|stage| stage.loops.fusion.as_ref()) {
                let claim = format!("{} cannot be computed with {}", node.name(), fusion.with.name);
                let other = self.graph.find(fusion.with.func).filter(|it| producers.contains(it));
                let Some(other) = other else {
                    bail!(Schedule, "{claim}: they are not computed at the same level");
                };
                ensure!(other != id, Schedule, "{claim}: its definitions run one after another");
                let [a, b] =
                    [id, other].map(|it| groups.iter().position(|group| group.contains(&it)));
                if let Some((a, b)) = a.zip(b).filter(|(a, b)| a != b) {
                    let later = groups.remove(a.max(b));
                    groups[a.min(b)].extend(later);
                }
            }
        }
        Ok(groups)
    }
}
