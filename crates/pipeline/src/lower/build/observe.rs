//! What lets users watch a pipeline: traces, the marks of a profile, and remarks on its loops.

use manylane_target::Features;

use super::Builder;
use crate::language::report::PLACE;
use crate::lower::graph::{Graph, Node, Region, StageId, callee};
use crate::lower::partition::obstacle;
use crate::lower::placement::Level;
use crate::lower::tree::{Loop, Stmt};
use crate::term::{Kind, NodeId, Term, Terms};
use crate::{FuncSummary, LoopKind, Service, StageSummary, Trace};

/// A line of a trace, with terms as a definition has them.
pub(super) struct Traced {
    pub format: String,
    pub values: Vec<Term>,
}

fn place(terms: &Terms, value: Term) -> String {
    format!("{PLACE}{}{PLACE}", terms[value].ty)
}

fn plain_name(node: &Node) -> String {
    node.name().replace(PLACE, " ")
}

/// The lines that a definition prints at each point.
pub(super) fn traced_accesses(terms: &Terms, graph: &Graph, id: StageId) -> Vec<Traced> {
    let line = |verb: &str, node: &Node, at: usize, site: &[Term], value: Term| {
        let places: Vec<String> = site.iter().map(|&it| place(terms, it)).collect();
        let [name, places, result] = [plain_name(node), places.join(", "), place(terms, value)];
        let format = format!("{verb} {name}.{at}({places}) = {result}\n");
        Traced { format, values: [site, &[value]].concat() }
    };
    let stage = graph.stage(id);
    let mut lines = Vec::new();
    for &call in &stage.calls {
        let node = &graph.nodes[callee(terms, call)];
        if let Kind::Call(_, at) = terms[call].kind
            && node.storage.traces.contains(&Trace::Loads)
        {
            lines.push(line("Load", node, at, &terms[call].args, call));
        }
    }
    let node = &graph.nodes[id.node];
    if node.storage.traces.contains(&Trace::Stores) {
        let is_stored =
            |(at, _): &(usize, &Term)| id.index > 0 || !node.storage.undefined.contains(at);
        let values = stage.values.iter().enumerate().filter(is_stored);
        lines.extend(values.map(|(at, &value)| line("Store", node, at, &stage.site, value)));
    }
    lines
}

pub(super) fn summaries(graph: &Graph) -> Vec<FuncSummary> {
    let summary = |(node, it): (NodeId, &Node)| {
        let stage = |index| StageSummary {
            name: graph.stage_name(StageId { node, index }),
            lanes: 1,
            remark: None,
        };
        let stages = (0..it.stages.len()).map(stage).collect();
        FuncSummary { name: it.name().into(), within: None, stages }
    };
    graph.computed().map(summary).collect()
}

impl Builder<'_> {
    /// The position of a function's summary.
    fn number(&self, id: NodeId) -> usize {
        self.graph.computed().take_while(|it| it.0 < id).count()
    }

    fn summary(&mut self, id: StageId) -> &mut StageSummary {
        let number = self.number(id.node);
        &mut self.summaries[number].stages[id.index]
    }

    /// Whether a profile is wanted, and the code being built can call the host.
    fn is_profiled(&self) -> bool {
        self.machine.target.has(Features::PROFILE)
            && !(self.in_lanes || self.in_blocks || self.on_dsp)
    }

    fn lengths(&mut self, region: &Region) -> Vec<Term> {
        region.iter().map(|&span| self.terms.length(span)).collect()
    }

    /// What comes before a region of a function is computed at `level`.
    pub(super) fn announce(&mut self, level: Level, id: NodeId, region: &Region) -> Vec<Stmt> {
        let node = &self.graph.nodes[id];
        let mut body = Vec::new();
        if node.storage.traces.contains(&Trace::Realizations) {
            let lengths = self.lengths(region);
            let values: Vec<Term> =
                region.iter().zip(lengths).flat_map(|it| [it.0.first, it.1]).collect();
            let pair = |it: &[Term]| {
                format!("[{}, {}]", place(self.terms, it[0]), place(self.terms, it[1]))
            };
            let pairs: Vec<String> = values.chunks(2).map(pair).collect();
            let format = format!("Produce {}({})\n", plain_name(node), pairs.join(", "));
            body.push(Stmt::Print(format.into(), values));
        }
        // Reading the clock for each point would take longer than the point does.
        let func = self.number(id);
        if self.is_profiled() && !matches!(level, Level::Loop { position: 0, .. }) {
            self.timed = Some(id);
            let lengths = self.lengths(region);
            body.push(self.serve(
                Service::Switch { func: Some(func), starts: true },
                lengths,
                vec![],
            ));
        } else {
            self.summaries[func].within = self.timed.map(|it| self.graph.nodes[it].name().into());
        }
        body
    }

    /// Charges what follows to the function that was being timed before.
    pub(super) fn resume(&mut self, consumer: Option<NodeId>) -> Option<Stmt> {
        let func = consumer.map(|id| self.number(id));
        (std::mem::replace(&mut self.timed, consumer) != consumer)
            .then(|| self.serve(Service::Switch { func, starts: false }, vec![], vec![]))
    }

    /// Notes that the loops of these functions are one, and are charged to the last.
    pub(super) fn share_time(&mut self, group: &[NodeId]) {
        let Some((&last, others)) = group.split_last() else { return };
        for &id in others {
            let number = self.number(id);
            self.summaries[number].within.get_or_insert(self.graph.nodes[last].name().into());
        }
    }

    pub(super) fn count_needs(&mut self, id: NodeId, region: &Region) -> Option<Stmt> {
        self.is_profiled().then(|| {
            let lengths = self.lengths(region);
            self.serve(Service::Needs { func: self.number(id) }, lengths, vec![])
        })
    }

    pub(super) fn count_storage(&mut self, id: NodeId, elements: Term) -> Option<Stmt> {
        let func = self.number(id);
        let bytes = self.graph.nodes[id].types.iter().map(|ty| ty.bytes()).sum();
        (self.is_profiled() && self.summaries[func].within.is_none())
            .then(|| self.serve(Service::Allocates { func, bytes }, vec![elements], vec![]))
    }

    /// Notes why a definition is scalar, until a vector loop is found around it.
    pub(super) fn summarize(&mut self, id: StageId) {
        let nest = &self.graph.stage(id).loops.nest;
        let on_gpu = self.in_blocks || nest.iter().any(|it| it.kind.is_gpu());
        let remark = match nest.iter().find(|it| it.ordered) {
            _ if on_gpu => "it runs on the GPU".into(),
            Some(it) => format!(
                "it is scalar, since no loop is vectorized, and that over {} must run in order: \
                 vectorize a pure variable, or use rfactor",
                it.var
            ),
            None => "it is scalar, since no loop is vectorized".into(),
        };
        self.summary(id).remark = Some(remark);
        if self.in_lanes {
            self.in_vector.push(id);
        }
    }

    /// Notes what becomes of a vector loop of a definition, and of those that are computed in it.
    pub(super) fn summarize_vector(&mut self, id: StageId, own: &Loop, lanes: u16, body: &[Stmt]) {
        let members = std::mem::take(&mut self.in_vector);
        let nest = &self.graph.stage(id).loops.nest;
        if self.in_blocks || nest.iter().any(|it| it.kind.is_gpu()) {
            return;
        }
        let var = nest.iter().find(|it| it.kind == LoopKind::Vectorized).expect("it has one").var;
        let var = if var.is_named() { format!(" over {var}") } else { String::new() };
        let extent = self.terms.extent(own.first, own.last);
        let lanes = match self.terms.as_int(extent) {
            Some(few) if few < lanes.into() => 1 << few.max(1).ilog2(),
            _ => lanes,
        };
        let cause = obstacle(self.terms, &self.buffers, body)
            .or((lanes == 1).then_some("it has one iteration"));
        for member in members.into_iter().chain([id]) {
            let stage = self.graph.stage(member);
            let is_gather =
                |call: &&Term| self.terms[**call].args.iter().any(|&it| self.terms[it].reads);
            let gathered = stage.calls.iter().find(is_gather).map(|&it| callee(self.terms, it));
            let remark = match (cause, gathered) {
                (Some(cause), _) => Some(format!("the vector loop{var} is scalar, since {cause}")),
                _ if stage.loops.is_atomic() => {
                    Some("its threads update memory atomically: rfactor is faster".into())
                }
                (_, Some(source)) => Some(format!(
                    "it gathers from {}, at coordinates that come from data",
                    self.graph.nodes[source].name()
                )),
                _ => None,
            };
            let summary = self.summary(member);
            summary.lanes = if cause.is_some() { 1 } else { lanes };
            summary.remark = remark;
        }
    }
}
