//! Computing a cheap function again for each group that reads it, where that keeps it out of memory.

use cranelift_entity::SecondaryMap;

use super::cost::Survey;
use super::groups::{self, Place, Places};
use super::plan::{Knob, Shares};
use super::{Action, Automatic, Choice, Pin};
use crate::term::NodeId;
use crate::{Func, Program, Result};

/// The operations that a byte of each point is worth, when it moves to or from memory.
const BYTE_COST: f64 = 2.0;
/// Each trial surveys the whole program again.
const MAX_TRIALS: usize = 4;

/// A placement, and the survey that it rests on.
pub(super) struct Grouping {
    pub survey: Survey,
    pub places: Places,
}

impl Survey {
    /// Whether a copy serves just this function, and so would not serve its clone.
    fn reads_copy(&self, program: &Program, func: &Func) -> bool {
        let wrappers =
            self.graph.nodes.values().filter(|it| it.parameter.is_some() || !it.stages.is_empty());
        let mut wrappers =
            wrappers.filter_map(|it| program.wrappers(&it.source)).flat_map(|it| &it.0);
        wrappers.any(|it| it.0 == Some(func.id()))
    }
}

impl Grouping {
    /// Consumers go first, since their clones are new readers of their producers.
    pub fn with_clones(mut self, automatic: &mut Automatic) -> Result<Grouping> {
        let brief = self.survey.brief.clone();
        let mut tried: Vec<Func> = Vec::new();
        while tried.len() < MAX_TRIALS
            && let Some((func, callers)) = self.candidate(&automatic.program, &tried)
        {
            let mut program = automatic.program.clone();
            let mut steps = Vec::new();
            for consumers in callers.into_iter().skip(1) {
                let clone = program.data_mut(&func).clone_in(func.name(), &consumers)?;
                program.include(&clone)?;
                let consumer = brief.choices.site(&consumers[0]);
                brief.choices.derive(
                    &clone,
                    brief.choices.site(&func) ^ consumer << 16,
                    Knob::Clone,
                );
                let action = Action::Clone(consumers, clone);
                steps.push(Choice { func: func.clone(), stage: 0, action });
            }
            let mut survey = Survey::new(&program, &automatic.pins, &brief)?;
            let trial = Grouping { places: groups::place(&mut survey)?, survey };
            if brief.choices.decide(&func, Knob::Clone, trial.cost() < self.cost()) {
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
                && !survey.reads_copy(program, func)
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

    /// Whether a function or image is far too large for a core's cache.
    fn leaves_cache(&self, id: NodeId) -> bool {
        self.survey.bytes(id) > 1.9 * self.survey.tuning.caches().core_bytes as f64
    }

    /// What each function is expected to take of the time. One that is inlined has its hosts' shares.
    pub fn shares(&self) -> SecondaryMap<NodeId, Shares> {
        let Grouping { survey, places } = self;
        let mut own: SecondaryMap<NodeId, f64> = SecondaryMap::new();
        let mut groups: SecondaryMap<NodeId, f64> = SecondaryMap::new();
        let leader = |id: NodeId| places.leader[id].unwrap_or(id);
        for (id, node) in survey.graph.computed() {
            let traffic = if places.place[id] == Place::Root { survey.traffic(id) } else { 0.0 };
            let stages = 0..node.stages.len();
            own[id] = traffic + stages.map(|at| survey.stage_work(id, at)).sum::<f64>();
            groups[leader(id)] += traffic + survey.total_work(id);
        }
        let total: f64 = groups.values().sum();
        let mut shares = SecondaryMap::new();
        for id in survey.graph.nodes.keys() {
            let hosts = || survey.hosts[id].iter();
            let share = |cost: f64| (cost / total).min(1.0);
            shares[id] = Shares {
                own: share(hosts().map(|&it| own[it]).sum()),
                group: share(hosts().map(|&it| groups[leader(it)]).sum()),
            };
        }
        shares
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
            self.survey.bytes(id) * (writes + self.leaders(&Vec::from_iter(readers)).len()) as f64
        });
        places.work.values().sum::<f64>() + BYTE_COST * traffic.sum::<f64>()
    }
}
