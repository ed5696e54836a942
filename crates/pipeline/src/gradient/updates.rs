//! Works back through the definitions of one function.
//!
//! An update overwrites values that its derivative may need, so each kind has its own way:
//!
//! | The update | Its way back |
//! |---|---|
//! | Adds to an element | The adjoint is the same before and after |
//! | Keeps the least, the greatest or the last value | A pass finds the step that won |
//! | Writes each element at most once, as a scan does | The same scan runs backwards over the adjoint |
//! | Does anything else to one element, as a product does | A tape keeps the value at each step |
//!
//! The last two are in `scans`.

use manylane_ir::{BinaryOp, Comparison, eval};
use rustc_hash::FxHashMap;

use super::adjoint::Contribution;
use super::chain::{Adjoined, Sharing, backwards};
use super::copy::redefine;
use super::forward::{Adjoints, Differentiator, Variate};
use super::invert::{Inverse, Sweep};
use crate::language::op::Op;
use crate::language::rfactor::combiners;
use crate::language::schedule::stage_name;
use crate::lower::graph::{Root, StageId, callee};
use crate::term::{Kind, NodeId, Term, TermData, Terms};
use crate::{Func, Result, Type, bail, ensure};

/// A dimension that is no longer than this is not one for vectors to run along.
const SHORT: i64 = 16;

/// One definition, with the ranges of its variables.
#[derive(Clone)]
pub(super) struct Points {
    pub id: StageId,
    /// What the functions that are made for it are named after.
    pub name: String,
    /// The reduction variables, innermost first, and then the pure ones.
    pub sweeps: Vec<Sweep>,
    pub site: Vec<Term>,
    pub values: Vec<Term>,
    pub conditions: Vec<Term>,
    /// A condition may be all that keeps its reads within bounds.
    pub is_guarded: bool,
}

/// An update, and what surrounds it.
pub(super) struct Update {
    pub points: Points,
    /// The function before it, and after it.
    pub old: NodeId,
    pub new: NodeId,
    /// The adjoints of `new`.
    pub after: Adjoints,
}

impl Points {
    pub(super) fn reductions(&self) -> Vec<Sweep> {
        self.sweeps.iter().copied().filter(|it| !it.is_pure).collect()
    }

    fn own_reads(&self, terms: &Terms, within: &[Term]) -> Vec<Term> {
        let mut calls = terms.accesses(within.iter().copied());
        calls.retain(|&call| callee(terms, call) == self.id.node);
        calls
    }

    /// Where a `chosen` condition fails, has the update write back the old values.
    fn absorb_conditions(&mut self, terms: &mut Terms, chosen: impl Fn(&Terms, Term) -> bool) {
        let absorbed: Vec<Term> = self.conditions.extract_if(.., |it| chosen(terms, *it)).collect();
        let holds = terms.all(absorbed);
        for (at, value) in self.values.iter_mut().enumerate() {
            let old = terms.call(self.id.node, at, terms[*value].ty, &self.site);
            *value = terms.select(holds, *value, old);
        }
    }
}

/// Replaces each call of `node`, given the position of its value and its coordinates.
pub(super) fn replace_calls(
    terms: &mut Terms,
    term: Term,
    node: NodeId,
    replace: &mut impl FnMut(&mut Terms, usize, Type, &[Term]) -> Term,
) -> Term {
    terms.rewrite(term, &mut FxHashMap::default(), &|it| it.reads, &mut |terms, term| match terms
        [term]
        .kind
    {
        Kind::Call(it, at) if it == node => {
            replace(terms, at, terms[term].ty, &terms[term].args.clone())
        }
        _ => term,
    })
}

/// Counts the points of some loops from 0, in the order in which they run.
pub(super) fn step_number(terms: &mut Terms, sweeps: &[Sweep]) -> Term {
    sweeps.iter().rfold(terms.int(0), |outer, sweep| {
        let length = terms.length(sweep.span);
        let parts = [terms.mul(outer, length), terms.sub(sweep.variable, sweep.span.first)];
        terms.add(parts[0], parts[1])
    })
}

impl Differentiator<'_> {
    /// Passes on the adjoints of a function or image to all that it reads. Returns those of each of
    /// its definitions.
    pub(super) fn back_through(&mut self, id: NodeId) -> Result<Vec<Adjoints>> {
        let mut adjoints = vec![self.close_all(id)?];
        let count = self.out.graph.nodes[id].stages.len();
        if count == 0 || adjoints[0].iter().all(Option::is_none) {
            return Ok(vec![adjoints.remove(0); count.max(1)]);
        }
        let states = self.states(id)?;
        for index in (1..count).rev() {
            let region = self.region_of(StageId { node: id, index: index - 1 });
            for &state in &states[index - 1..=index] {
                self.regions[state] = Some(region.clone());
            }
            let before = self.back_through_update(Update {
                points: self.points(StageId { node: id, index }),
                old: states[index - 1],
                new: states[index],
                after: adjoints[0].clone(),
            })?;
            adjoints.insert(0, before);
        }
        let pure = self.points(StageId { node: id, index: 0 });
        let seeds = self.seeds(&pure, &adjoints[0]);
        let sharing = Sharing { name: &format!("{}_part", pure.name), args: &pure.site };
        let found = backwards(&mut self.out, &seeds, Some(sharing))?;
        self.distribute(&pure, found);
        Ok(adjoints)
    }

    fn points(&self, id: StageId) -> Points {
        let stage = self.out.graph.stage(id);
        let ranges = stage.root_ranges(&self.region_of(id));
        let sweep = |(&(variable, root), span): (&(Term, Root), _)| Sweep {
            is_pure: matches!(root, Root::Pure(_)),
            ..Sweep::reduction(variable, span)
        };
        let mut sweeps: Vec<Sweep> = stage.roots.iter().zip(ranges).map(sweep).collect();
        // The last is the outermost loop, which every stage has.
        sweeps.pop();
        let long = sweeps.iter_mut().filter(|it| it.length(&self.out).is_none_or(|it| it > SHORT));
        long.min_by_key(|it| !it.is_pure).into_iter().for_each(|it| it.is_row = true);
        Points {
            id,
            name: format!("d_{}", self.out.graph.nodes[id.node].name()),
            sweeps,
            site: stage.site.clone(),
            values: stage.values.clone(),
            conditions: stage.conditions.clone(),
            is_guarded: !stage.conditions.is_empty(),
        }
    }

    /// A function for what this one is after each of its definitions.
    fn states(&mut self, id: NodeId) -> Result<Vec<NodeId>> {
        let data = self.program.data(self.out.func(id));
        let name = format!("{}_so_far", self.out.func(id).name());
        let mut states = Vec::new();
        for definition in &data.definitions[..data.definitions.len() - 1] {
            let state = Func::new(&name);
            if let Some(&previous) = states.last() {
                state.set(&data.args[..], self.out.func(previous).tuple_at(&data.args[..])?)?;
            }
            redefine(&state, definition, Clone::clone)?;
            states.push(self.out.node(&state));
        }
        states.push(id);
        Ok(states)
    }

    /// Each value, with what `adjoints` has at the site.
    fn seeds(&mut self, points: &Points, adjoints: &Adjoints) -> Vec<Adjoined> {
        let seed = |(&value, adjoint): (&Term, &Option<NodeId>)| {
            Some((value, self.out.read((*adjoint)?, 0, &points.site)))
        };
        points.values.iter().zip(adjoints).filter_map(seed).collect()
    }

    /// A term of a definition that can be computed even where its conditions fail.
    pub(super) fn confined(&mut self, points: &Points, term: Term) -> Term {
        let Differentiator { out, regions, .. } = self;
        let enter = |it: &TermData| it.reads && points.is_guarded;
        out.rewrite(term, &mut FxHashMap::default(), &enter, &mut |terms, term| {
            let Kind::Call(node, _) = terms[term].kind else { return term };
            let Some(region) = &regions[node] else { return term };
            let site = terms[term].args.clone().into_iter().zip(region);
            let site: Vec<Term> = site.map(|(at, &span)| terms.clamp(at, span)).collect();
            terms.with_args(term, &site)
        })
    }

    /// Adds the adjoint of each call and parameter to that of what it reads.
    pub(super) fn distribute(&mut self, points: &Points, found: Vec<Adjoined>) {
        let holds = self.out.all(points.conditions.iter().copied());
        for (leaf, adjoint) in found {
            let (to, limits) = match self.out[leaf].kind {
                Kind::Call(node, at) => (Variate::Value(node, at), self.regions[node].clone()),
                Kind::Argument(position) => (Variate::Param(position), None),
                _ => unreachable!("nothing else has an adjoint"),
            };
            let value = self.out.or_zero(holds, adjoint);
            let site = self.out[leaf].args.clone();
            let contribution = Contribution {
                sweeps: points.sweeps.clone(),
                site: site.into_iter().map(|it| self.confined(points, it)).collect(),
                value: self.confined(points, value),
                limits: limits.filter(|_| points.is_guarded),
            };
            self.contribute(to, contribution);
        }
    }

    /// Adds to the adjoint of one value before an update. `value` gives that at each element.
    pub(super) fn carry(
        &mut self,
        points: &Points,
        at: usize,
        value: impl FnOnce(&mut Self, &[Term]) -> Term,
    ) {
        let sweep = |span| Sweep { is_pure: true, ..Sweep::reduction(self.out.variable(), span) };
        let region = self.extents[points.id.node].as_ref().expect("it is read");
        let sweeps: Vec<Sweep> =
            region.stages[points.id.index].iter().copied().map(sweep).collect();
        let site: Vec<Term> = sweeps.iter().map(|it| it.variable).collect();
        let value = value(self, &site);
        let contribution = Contribution { sweeps, site, value, limits: None };
        self.contribute(Variate::Value(points.id.node, at), contribution);
    }

    /// Like `carry`, of the adjoint after the update, where the element `is_kept`.
    pub(super) fn carry_kept(
        &mut self,
        update: &Update,
        at: usize,
        is_kept: impl FnOnce(&mut Self, &[Term]) -> Term,
    ) {
        let Some(after) = update.after[at] else { return };
        self.carry(&update.points, at, |this, site| {
            let is_kept = is_kept(this, site);
            let adjoint = this.out.read(after, 0, site);
            this.out.or_zero(is_kept, adjoint)
        });
    }

    /// Returns the adjoints of the function before the update.
    fn back_through_update(&mut self, mut update: Update) -> Result<Adjoints> {
        let Update { points, after, .. } = &mut update;
        let StageId { node, index } = points.id;
        let func = self.out.func(node);
        let name = stage_name(func.name(), index);
        let reductions = points.reductions();
        let is_simple = |(op, adjoint): (&BinaryOp, &Option<NodeId>)| match op {
            BinaryOp::Fmin | BinaryOp::Fmax => !reductions.is_empty(),
            _ => *op == BinaryOp::Fadd || adjoint.is_none(),
        };
        if after.iter().all(Option::is_none) {
            return Ok(update.after);
        }
        if let Some(ops) = combiners(&self.program.data(func).definitions[index])
            && ops.iter().zip(&*after).all(is_simple)
        {
            return self.back_through_combination(&update, &ops);
        }
        let terms = &mut self.out.terms;
        ensure!(
            points.own_reads(terms, &points.site).is_empty(),
            "{name} cannot be differentiated, since its own values decide where it writes"
        );
        let all = points.clone();
        points.absorb_conditions(terms, |terms, it| !all.own_reads(terms, &[it]).is_empty());
        let reads = points.own_reads(terms, &points.values);
        let target: Vec<Term> = points.site.iter().map(|_| terms.variable()).collect();
        let inverse = Inverse::new(terms, &points.sweeps, &points.site, &target);
        let is_still = |it: &Sweep| {
            reductions.iter().any(|own| own.variable == it.variable)
                && points.site.iter().all(|&at| !terms.uses(at, it.variable))
        };
        if inverse.free.is_empty() {
            self.back_through_scan(&update, &inverse, &target)?;
        } else if reads.is_empty() {
            self.back_through_overwrite(&update)?;
        } else if inverse.free.iter().all(is_still)
            && reads.iter().all(|&read| terms[read].args[..] == points.site)
        {
            points.absorb_conditions(terms, |_, _| true);
            self.back_through_tape(&update, &inverse.free)?;
        } else {
            bail!(
                "{name} cannot be differentiated, since it may write an element several times, and \
                 is no sum, minimum or maximum, nor a loop over that one element"
            );
        }
        self.close_all(node)
    }

    /// Each value is its old self, combined by one of `ops` with something else.
    fn back_through_combination(&mut self, update: &Update, ops: &[BinaryOp]) -> Result<Adjoints> {
        let Update { points, old, new, after } = update;
        let mut seeds = Vec::new();
        for (at, &op) in ops.iter().enumerate() {
            let Some(adjoint) = after[at] else { continue };
            let out = &mut self.out;
            let value =
                replace_calls(out, points.values[at], points.id.node, &mut |terms, _, ty, _| {
                    terms.constant(
                        ty,
                        eval::identity(op, ty.in_register()).expect("a combiner has one"),
                    )
                });
            let mut adjoint = out.read(adjoint, 0, &points.site);
            if op != BinaryOp::Fadd {
                let equal = |terms: &mut Terms, a, b| {
                    terms.make(Op::Compare(Comparison::Feq), Type::Bool, &[a, b])
                };
                let is_unchanged = |this: &mut Self, site: &[Term]| {
                    let [old, new] = [old, new].map(|&it| this.out.read(it, at, site));
                    equal(&mut this.out, old, new)
                };
                let best = out.read(*new, at, &points.site);
                let ties = equal(out, value, best);
                let (winner, step) = self.winner(points, ties, BinaryOp::Smin)?;
                let winner = self.out.read(winner, 0, &points.site);
                let is_old = is_unchanged(self, &points.site);
                let tests = [self.out.eq(winner, step), self.out.not(is_old)];
                let wins = self.out.all(tests);
                adjoint = self.out.or_zero(wins, adjoint);
                self.carry_kept(update, at, is_unchanged);
            }
            seeds.push((value, adjoint));
        }
        let found = backwards(&mut self.out, &seeds, None)?;
        self.distribute(points, found);
        let mut before = self.close_all(points.id.node)?;
        for (at, _) in ops.iter().enumerate().filter(|it| *it.1 == BinaryOp::Fadd) {
            before[at] = after[at];
        }
        Ok(before)
    }

    /// A function with the number of the first (`Smin`) or last (`Smax`) step that writes each
    /// element and `qualifies`, or else the identity of `pick`. With it comes the number of the
    /// current step.
    fn winner(
        &mut self,
        points: &Points,
        qualifies: Term,
        pick: BinaryOp,
    ) -> Result<(NodeId, Term)> {
        let out = &mut self.out;
        let reductions = points.reductions();
        let step = step_number(out, &reductions);
        let none = eval::identity(pick, Type::I32.in_register()).expect("an extreme has one");
        let none = out.constant(Type::I32, none);
        let args = out.graph.nodes[points.id.node].args.clone();
        let winner = out.define(&format!("{}_winner", points.name), &args, &[none])?;
        let candidate = out.select(qualifies, step, none);
        let so_far = out.read(winner, 0, &points.site);
        let best = out.binary(pick, so_far, candidate);
        out.update(winner, &points.site, &[best], &reductions, &points.conditions)?;
        Ok((winner, step))
    }

    /// No step reads what another wrote, so only the last to write an element counts.
    fn back_through_overwrite(&mut self, update: &Update) -> Result<()> {
        let Update { points, after, .. } = update;
        let always = self.out.boolean(true);
        let (winner, step) = self.winner(points, always, BinaryOp::Smax)?;
        let last = self.out.read(winner, 0, &points.site);
        let is_last = self.out.eq(last, step);
        let mut seeds = self.seeds(points, after);
        seeds.iter_mut().for_each(|seed| seed.1 = self.out.or_zero(is_last, seed.1));
        let found = backwards(&mut self.out, &seeds, None)?;
        self.distribute(points, found);
        for at in 0..after.len() {
            self.carry_kept(update, at, |this, site| {
                let sides = [this.out.read(winner, 0, site), this.out.int(0)];
                this.out.lt(sides[0], sides[1])
            });
        }
        Ok(())
    }
}
