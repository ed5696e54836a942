//! Computing a cheap function again for each group that reads it, where that keeps it out of memory.

use super::cost::{Survey, volume};
use super::groups::{self, Place, Places};
use super::{Action, Automatic, Choice, Pin};
use crate::term::NodeId;
use crate::{Facts, Func, Machine, Program, Result};

/// The operations that a byte of each point is worth, when it moves to or from memory.
const BYTE_COST: f64 = 2.0;
/// Each trial surveys the whole program again.
const MAX_TRIALS: usize = 4;

/// A placement, and the survey that it rests on.
pub(super) struct Grouping {
    pub survey: Survey,
    pub places: Places,
}

impl Grouping {
    /// Consumers go first, since their clones are new readers of their producers.
    pub fn with_clones(
        mut self,
        automatic: &mut Automatic,
        facts: &Facts,
        machine: &Machine,
    ) -> Result<Grouping> {
        let mut tried: Vec<Func> = Vec::new();
        while tried.len() < MAX_TRIALS
            && let Some((func, callers)) = self.candidate(&automatic.program, &tried)
        {
            let mut program = automatic.program.clone();
            let mut steps = Vec::new();
            for consumers in callers.into_iter().skip(1) {
                let clone = program.data_mut(&func).clone_in(func.name(), &consumers)?;
                program.include(&clone)?;
                let action = Action::Clone(consumers, clone);
                steps.push(Choice { func: func.clone(), stage: 0, action });
            }
            let mut survey = Survey::new(&program, &automatic.pins, facts, machine)?;
            let trial = Grouping { places: groups::place(&mut survey, machine)?, survey };
            if trial.cost() < self.cost() {
                (self, automatic.program) = (trial, program);
                automatic.steps.append(&mut steps);
            }
            tried.push(func);
        }
        Ok(self)
    }

    /// A large function at root that several groups read, and its callers in each of them.
    fn candidate(&self, program: &Program, tried: &[Func]) -> Option<(Func, Vec<Vec<Func>>)> {
        let Grouping { survey, places } = self;
        survey.graph.computed().rev().find_map(|(id, node)| {
            let func = survey.func(id);
            let suits = node.can_inline()
                && survey.pins[id] == Pin::Free
                && places.place[id] == Place::Root
                && self.leaves_cache(id)
                && program.data(func).wrappers.0.is_empty()
                && !tried.contains(func);
            let mut groups: Vec<(NodeId, Vec<Func>)> = Vec::new();
            for &caller in suits.then_some(&survey.callers[id])? {
                let &[leader] = &self.leaders(&survey.hosts[caller])[..] else { return None };
                match groups.iter_mut().find(|group| group.0 == leader) {
                    Some(group) => group.1.push(survey.func(caller).clone()),
                    None => groups.push((leader, vec![survey.func(caller).clone()])),
                }
            }
            (groups.len() > 1).then(|| (func.clone(), groups.into_iter().map(|it| it.1).collect()))
        })
    }

    fn leaders(&self, members: &[NodeId]) -> Vec<NodeId> {
        let mut leaders = Vec::from_iter(members.iter().filter_map(|&id| self.places.leader[id]));
        leaders.sort_unstable();
        leaders.dedup();
        leaders
    }

    fn bytes(&self, id: NodeId) -> f64 {
        let Survey { terms, graph, extents, .. } = &self.survey;
        let node = &graph.nodes[id];
        let points = match node.parameter {
            Some(at) => graph.shapes[at]
                .iter()
                .filter_map(|it| terms.as_int(it[1]))
                .map(|it| it as f64)
                .product(),
            None => volume(&extents[id]),
        };
        points * node.types.iter().map(|ty| f64::from(ty.bytes())).sum::<f64>()
    }

    /// Whether a function or image is far too large for a core's cache.
    fn leaves_cache(&self, id: NodeId) -> bool {
        self.bytes(id) > 1.9 * self.survey.tuning.caches().core_bytes as f64
    }

    /// All the arithmetic, and the traffic of what is too large for the cache.
    fn cost(&self) -> f64 {
        let Grouping { survey, places } = self;
        let stored = survey.graph.nodes.iter().filter(|(id, node)| {
            !node.inlined && places.place[*id] == Place::Root && self.leaves_cache(*id)
        });
        let traffic = stored.map(|(id, node)| {
            let readers = survey.graph.consumers(&survey.terms, id).into_iter().map(|it| it.node);
            // A line is read before it is written.
            let writes = if node.stages.is_empty() { 0 } else { 2 };
            self.bytes(id) * (writes + self.leaders(&Vec::from_iter(readers)).len()) as f64
        });
        places.work.values().sum::<f64>() + BYTE_COST * traffic.sum::<f64>()
    }
}
