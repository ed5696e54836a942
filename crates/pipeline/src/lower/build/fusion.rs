//! The loops for `compute_with`. Each definition is built alone, and the loops are then zipped.
//!
//! ```text
//! for y in 0..=9: f(y)            for y in 0..=10:
//! for y in 1..=10: g(y)     =>      if y <= 9: f(y)
//!                                   if y >= 1: g(y)
//! ```

use std::collections::VecDeque;

use super::memoize::Recalled;
use super::{Builder, Demand};
use crate::language::op::Op;
use crate::language::schedule::Loops;
use crate::lower::graph::StageId;
use crate::lower::nest::Nest;
use crate::lower::tree::{Loop, LoopMode, Mapper, Stmt, branch};
use crate::term::{NodeId, Span, Substitution, Term, Terms};
use crate::{LoopAlignStrategy, Result, Type, bail, ensure};

/// The statements of one definition, and of those that have been fused into it.
pub(super) struct BuiltStage {
    body: Vec<Stmt>,
    /// The counter of each loop, outermost first.
    counters: Vec<Term>,
}

impl BuiltStage {
    pub fn new(body: Vec<Stmt>, nest: &Nest, outermost: usize) -> BuiltStage {
        // A split that only gives a vector width has one loop, at the inner position.
        let counter =
            |at: usize| (0..=at).rev().find_map(|at| nest.loop_at(at)).map(|it| it.counter);
        BuiltStage { body, counters: (0..=outermost).rev().filter_map(counter).collect() }
    }
}

/// A definition, the one that it is computed with, and how each loop that they share is aligned.
struct Link {
    child: StageId,
    parent: StageId,
    alignments: Vec<LoopAlignStrategy>,
}

impl Builder<'_> {
    pub(super) fn is_fused(&self, id: NodeId) -> bool {
        self.graph.computed().any(|(other, node)| {
            let mut fusions = node.stages.iter().filter_map(|stage| stage.loops.fusion.as_ref());
            fusions.any(|it| other == id || self.graph.find(it.with.func) == Some(id))
        })
    }

    /// Computes a function, or several that `compute_with` joins.
    pub(super) fn group(
        &mut self,
        demand: Demand,
        group: &[NodeId],
        recalled: &Recalled,
    ) -> Result<Vec<Stmt>> {
        let mut body = Vec::new();
        let mut after = Vec::new();
        let mut stages: Vec<(StageId, BuiltStage)> = Vec::new();
        for &node in group {
            let produced = self.produce(demand, node)?;
            body.extend(produced.before);
            after = produced.after;
            let numbered = produced.stages.into_iter().enumerate();
            stages.extend(numbered.map(|(index, built)| (StageId { node, index }, built)));
        }
        if let [id] = *group {
            body.extend(stages.into_iter().flat_map(|it| it.1.body).chain(after));
            return Ok(self.unless_recalled(id, recalled, body));
        }
        self.share_time(group);
        body.extend(self.fused(stages)?.into_iter().chain(after));
        Ok(body)
    }

    fn fused(&mut self, stages: Vec<(StageId, BuiltStage)>) -> Result<Vec<Stmt>> {
        let mut links = Vec::new();
        for &(id, _) in &stages {
            links.extend(self.link(id)?);
        }
        // Each set of definitions with their shared loops. Its first is the one that has no parent.
        let mut sets: VecDeque<(Vec<StageId>, BuiltStage)> =
            stages.into_iter().map(|(id, built)| (vec![id], built)).collect();
        let name = self.graph.stage_name(links[0].child);
        let tangled = format!(
            "{name} cannot be computed with another: no order of their definitions allows it"
        );
        while !links.is_empty() {
            let is_leaf = |link: &Link| links.iter().all(|it| it.parent != link.child);
            let Some(at) = links.iter().position(is_leaf) else { bail!(Schedule, "{tangled}") };
            let Link { child, parent, alignments } = links.remove(at);
            let mut take = |id| {
                let at = sets.iter().position(|it| it.0[0] == id);
                at.and_then(|at| sets.remove(at)).expect("it is not yet part of another")
            };
            let [(outer_ids, outer), (inner_ids, inner)] = [take(parent), take(child)];
            sets.push_back((
                [outer_ids, inner_ids].concat(),
                zip(self.terms, outer, inner, &alignments),
            ));
        }
        let mut body = Vec::new();
        while !sets.is_empty() {
            let is_pending = |id: StageId| sets.iter().any(|it| it.0.contains(&id));
            let waits =
                |id: &StageId| id.index > 0 && is_pending(StageId { index: id.index - 1, ..*id });
            let ready = sets.iter().position(|it| !it.0.iter().any(waits));
            let Some((_, built)) = ready.and_then(|at| sets.remove(at)) else {
                bail!(Schedule, "{tangled}")
            };
            body.extend(built.body);
        }
        Ok(body)
    }

    fn link(&self, child: StageId) -> Result<Option<Link>> {
        let own = &self.graph.stage(child).loops;
        let Some(fusion) = &own.fusion else { return Ok(None) };
        let node = self.graph.find(fusion.with.func).expect("it is in the group");
        let parent = StageId { node, index: fusion.stage };
        let [name, other_name] = [child, parent].map(|id| self.graph.stage_name(id));
        let claim = format!("{name} cannot be computed with {other_name}");
        let Some(other) = self.graph.nodes[node].stages.get(fusion.stage).map(|it| &it.loops)
        else {
            bail!(Schedule, "{claim}: there is no such definition");
        };
        let var = fusion.with.var;
        let shared = |loops: &Loops| {
            loops
                .position(var)
                .map(|at| loops.nest[at..].iter().map(|it| it.kind).collect::<Vec<_>>())
        };
        let (Some(kinds), Some(other_kinds)) = (shared(own), shared(other)) else {
            bail!(Schedule, "{claim}: both need a loop over {var}");
        };
        ensure!(
            kinds == other_kinds,
            Schedule,
            "{claim}: their loops down to {var} differ in number or kind"
        );
        ensure!(
            !own.is_remote && !other.is_remote && !kinds.iter().any(|kind| kind.is_gpu()),
            Schedule,
            "{claim}: only the host's loops can be shared"
        );
        let alignment = |var| fusion.alignments.iter().rfind(|it| it.0 == var).map(|it| it.1);
        let loops = other.nest.iter().rev().take(kinds.len());
        let alignments = loops.map(|it| alignment(it.var).unwrap_or_default()).collect();
        Ok(Some(Link { child, parent, alignments }))
    }
}

/// Some statements, taken apart at one loop within them.
struct Opened {
    before: Vec<Stmt>,
    own: Loop,
    after: Vec<Stmt>,
}

/// Whether `stmt` is the loop with this counter, or holds it under conditions alone.
fn leads_to(stmt: &Stmt, counter: Term) -> bool {
    match stmt {
        Stmt::For(it) => it.counter == counter,
        Stmt::If { then, otherwise, .. } => {
            otherwise.is_empty() && position(then, counter).is_some()
        }
        _ => false,
    }
}

fn position(body: &[Stmt], counter: Term) -> Option<usize> {
    body.iter().position(|stmt| leads_to(stmt, counter))
}

/// Any conditions around the loop move into it, and onto the statements beside it.
fn open(terms: &mut Terms, mut before: Vec<Stmt>, counter: Term) -> Opened {
    let after = before.split_off(position(&before, counter).expect("it was looked for") + 1);
    let (condition, then) = match before.pop() {
        Some(Stmt::For(own)) => return Opened { before, own, after },
        Some(Stmt::If { condition, then, .. }) => (condition, then),
        _ => unreachable!("nothing else leads to a loop"),
    };
    let Opened { before: inner_before, mut own, after: inner_after } = open(terms, then, counter);
    own.body = branch(terms, condition, own.body, Vec::new());
    let mut guarded = |stmt| match stmt {
        // Storage must be in scope for the loop, so it stays outside the condition.
        Stmt::Allocate(buffer, size) if terms.bits(size).is_none() => {
            let least = terms.number(Type::I64, 1);
            Stmt::Allocate(buffer, terms.select(condition, size, least))
        }
        Stmt::Allocate(..) | Stmt::Free(_) => stmt,
        _ => Stmt::If { condition, then: vec![stmt], otherwise: Vec::new() },
    };
    before.extend(inner_before.into_iter().map(&mut guarded));
    Opened { before, own, after: inner_after.into_iter().map(guarded).chain(after).collect() }
}

/// The kind of a loop that does the work of two.
fn shared_mode(a: LoopMode, b: LoopMode) -> Option<LoopMode> {
    use LoopMode::{Accumulating, Parallel, Serial, Strip, Unrolled};
    Some(match (a, b) {
        (Serial | Accumulating, Serial | Accumulating) => Serial,
        (Parallel, Parallel) => Parallel,
        (Unrolled(a), Unrolled(b)) => Unrolled(a.max(b)),
        (Strip { lanes, repeatable }, Strip { lanes: other, repeatable: too }) => {
            Strip { lanes: lanes.min(other), repeatable: repeatable && too }
        }
        _ => return None,
    })
}

/// Joins as many outer loops of two stages as there are alignments. The counters are then `a`'s.
fn zip(
    terms: &mut Terms,
    a: BuiltStage,
    b: BuiltStage,
    alignments: &[LoopAlignStrategy],
) -> BuiltStage {
    let Some((&alignment, deeper)) = alignments.split_first() else {
        return BuiltStage { body: [a.body, b.body].concat(), counters: a.counters };
    };
    let counter = a.counters[0];
    let [(a_counter, a_rest), (b_counter, b_rest)] =
        [&a, &b].map(|it| (it.counters[0], it.counters[1..].to_vec()));
    // A loop of one iteration has been left out, so there is nothing to interleave with.
    if position(&a.body, a_counter).is_none() || position(&b.body, b_counter).is_none() {
        let a = BuiltStage { body: a.body, counters: a_rest };
        let b = BuiltStage { body: b.body, counters: b_rest };
        let mut joined = zip(terms, a, b, deeper);
        joined.counters.insert(0, counter);
        return joined;
    }
    let first = open(terms, a.body.clone(), a_counter);
    let second = open(terms, b.body.clone(), b_counter);
    let Some(kind) = shared_mode(first.own.kind, second.own.kind) else {
        // One is a single vector loop where the other has two loops, so these are side by side.
        return zip(terms, a, b, &[]);
    };
    let shift = match (alignment, kind) {
        (LoopAlignStrategy::AlignStart, _) | (_, LoopMode::Unrolled(_)) => {
            terms.sub(first.own.first, second.own.first)
        }
        (LoopAlignStrategy::AlignEnd, _) => terms.sub(first.own.last, second.own.last),
        _ => terms.int(0),
    };
    let shifted =
        Span { first: second.own.first, last: second.own.last }.map(|it| terms.add(it, shift));
    let start = terms.min(first.own.first, shifted.first);
    let end = terms.max(first.own.last, shifted.last);
    let both = Loop::over(terms, start, end, kind);
    terms.named_after(both.counter, counter);
    let a = iteration(terms, &first.own, both.counter, &a_rest);
    let behind = terms.sub(both.counter, shift);
    let b = iteration(terms, &second.own, behind, &b_rest);
    let BuiltStage { body, mut counters } = zip(terms, a, b, deeper);
    counters.insert(0, both.counter);
    let body = [first.before, second.before, both.around(terms, body), first.after, second.after];
    BuiltStage { body: body.concat(), counters }
}

/// The iteration `at` of a loop, if it has one, and what then counts each of the loops within it.
fn iteration(terms: &mut Terms, own: &Loop, at: Term, counters: &[Term]) -> BuiltStage {
    let mut substitution = Substitution::of(terms, [(own.counter, at)]);
    let mut body = substitution.body(terms, &own.body);
    for mut test in [terms.le(own.first, at), terms.le(at, own.last)] {
        if terms.bits(test).is_none() {
            // The interior of a vector loop then has no test.
            test = terms.make(Op::Likely, Type::Bool, &[test]);
        }
        body = branch(terms, test, body, Vec::new());
    }
    let counters = counters.iter().map(|&it| substitution.apply(terms, it)).collect();
    BuiltStage { body, counters }
}
