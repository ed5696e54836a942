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

use manylane_ir::{BinaryOp, Comparison, eval};
use rustc_hash::FxHashMap;

use super::adjoint::Contribution;
use super::chain::{Adjoined, Sharing, adjoint_type, backwards};
use super::copy::redefine;
use super::forward::{Adjoints, Differentiator, Variate};
use super::invert::{Inverse, Sweep};
use crate::language::op::Op;
use crate::language::rfactor::combiners;
use crate::language::schedule::stage_name;
use crate::lower::graph::{Root, StageId, callee};
use crate::term::{Kind, NodeId, Substitution, Term, Terms};
use crate::{Func, Result, Type, bail, ensure};

/// A dimension that is no longer than this is not one for vectors to run along.
const SHORT: i64 = 16;

/// One definition, with the ranges of its variables.
#[derive(Clone)]
struct Points {
    id: StageId,
    /// What the functions that are made for it are named after.
    name: String,
    /// The reduction variables, innermost first, and then the pure ones.
    sweeps: Vec<Sweep>,
    site: Vec<Term>,
    values: Vec<Term>,
    conditions: Vec<Term>,
    /// A condition may be all that keeps its reads within bounds.
    is_guarded: bool,
}

/// An update, and what surrounds it.
struct Update {
    points: Points,
    /// The function before it, and after it.
    old: NodeId,
    new: NodeId,
    /// The adjoints of `new`.
    after: Adjoints,
}

impl Points {
    fn reductions(&self) -> Vec<Sweep> {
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
fn replace_calls(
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
fn step_number(terms: &mut Terms, sweeps: &[Sweep]) -> Term {
    sweeps.iter().rfold(terms.int(0), |outer, sweep| {
        let length = terms.length(sweep.span);
        let parts = [terms.mul(outer, length), terms.sub(sweep.variable, sweep.span.first)];
        terms.add(parts[0], parts[1])
    })
}

/// Makes loops run from their ends.
fn reversal(terms: &mut Terms, sweeps: &[Sweep]) -> Substitution {
    let mirror = |&Sweep { variable, span, .. }: &Sweep| {
        let ends = terms.add(span.first, span.last);
        (variable, terms.sub(ends, variable))
    };
    let pairs: Vec<_> = sweeps.iter().map(mirror).collect();
    Substitution::of(terms, pairs)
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
    fn confined(&mut self, points: &Points, term: Term) -> Term {
        let Differentiator { out, regions, .. } = self;
        let enter = |it: &crate::term::TermData| it.reads && points.is_guarded;
        out.rewrite(term, &mut FxHashMap::default(), &enter, &mut |terms, term| {
            let Kind::Call(node, _) = terms[term].kind else { return term };
            let Some(region) = &regions[node] else { return term };
            let site = terms[term].args.clone().into_iter().zip(region);
            let site: Vec<Term> = site.map(|(at, &span)| terms.clamp(at, span)).collect();
            terms.with_args(term, &site)
        })
    }

    /// Adds the adjoint of each call and parameter to that of what it reads.
    fn distribute(&mut self, points: &Points, found: Vec<Adjoined>) {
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
    fn carry(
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
    fn carry_kept(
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

    /// A function with the number of the first (`Smin`) or last (`Smax`) step that writes each element
    /// and `qualifies`, or else the identity of `pick`. With it comes the number of the current step.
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

    /// A function that starts as the adjoints after an update, with `more` arguments, and is to be
    /// updated backwards. It has a value for each of the function's.
    fn running_adjoints(&mut self, update: &Update, more: &[Term]) -> Result<NodeId> {
        let Update { points, after, .. } = update;
        let out = &mut self.out;
        let args = out.graph.nodes[points.id.node].args.clone();
        let start = |(&value, adjoint): (&Term, &Option<NodeId>)| match *adjoint {
            Some(node) => out.read(node, 0, &args),
            None => out.terms.constant(adjoint_type(out.terms[value].ty), 0),
        };
        let values: Vec<Term> = points.values.iter().zip(after).map(start).collect();
        out.define(&format!("{}_running", points.name), &[&args, more].concat(), &values)
    }

    /// The adjoints of the calls and parameters in an update, given a function of `running_adjoints`.
    fn backwards_from(
        &mut self,
        points: &Points,
        running: NodeId,
        site: &[Term],
    ) -> Result<Vec<Adjoined>> {
        let seed = |(at, &value): (usize, &Term)| (value, self.out.read(running, at, site));
        let seeds: Vec<Adjoined> = points.values.iter().enumerate().map(seed).collect();
        backwards(&mut self.out, &seeds, None)
    }

    /// Adds an update that runs an update's loops backwards, after the `inner` ones.
    fn update_backwards(
        &mut self,
        points: &Points,
        running: NodeId,
        inner: &[Sweep],
        site: &[Term],
        values: &[Term],
    ) -> Result<()> {
        let reductions = points.reductions();
        let mut reversal = reversal(&mut self.out, &reductions);
        let [site, values, conditions] = [site, values, &points.conditions].map(|all| {
            let mut convert = |&term| {
                let term = self.confined(points, term);
                reversal.apply(&mut self.out, term)
            };
            all.iter().map(&mut convert).collect::<Vec<_>>()
        });
        self.out.update(running, &site, &values, &[inner, &reductions].concat(), &conditions)
    }

    /// `inverse` gives the one step, if any, that writes the element at `target`.
    fn back_through_scan(
        &mut self,
        update: &Update,
        inverse: &Inverse,
        target: &[Term],
    ) -> Result<()> {
        let Update { points, old, new, .. } = update;
        let own = points.id.node;
        let terms = &mut self.out.terms;
        let mut point = inverse.clamped(terms);
        let mut tests = points.conditions.clone();
        tests.extend(inverse.rest.iter().map(|&at| terms.eq(target[at], points.site[at])));
        let tests = terms.all(tests);
        let tests = [inverse.is_inside(terms), inverse.is_whole(terms), point.apply(terms, tests)];
        let is_written = terms.all(tests);
        let mut writer = inverse.exact(terms);
        let mut is_earlier = terms.boolean(false);
        for Sweep { variable, .. } in points.reductions() {
            let then = writer.apply(terms, variable);
            let [is_less, is_same] = [terms.lt(then, variable), terms.eq(then, variable)];
            let within = terms.and(is_same, is_earlier);
            is_earlier = terms.binary(BinaryOp::Or, is_less, within);
        }
        let is_fresh = terms.and(is_written, is_earlier);
        let at_site = |terms: &mut Terms, term, site: &[Term]| {
            Substitution::of(terms, target.iter().copied().zip(site.iter().copied()))
                .apply(terms, term)
        };
        let as_it_was = |terms: &mut Terms, term| {
            replace_calls(terms, term, own, &mut |terms, at, ty, site| {
                let is_fresh = at_site(terms, is_fresh, site);
                let [new, old] = [*new, *old].map(|it| terms.call(it, at, ty, site));
                terms.select(is_fresh, new, old)
            })
        };

        let running = self.running_adjoints(update, &[])?;
        let mut found = self.backwards_from(points, running, &points.site)?;
        let terms = &mut self.out.terms;
        // Each place that is read, and what goes back to each value that an earlier step wrote there.
        let mut returns: Vec<(Vec<Term>, FxHashMap<usize, Term>)> = Vec::new();
        for (leaf, adjoint) in &mut found {
            let site = terms[*leaf].args.clone();
            let site: Vec<Term> = site.into_iter().map(|it| as_it_was(terms, it)).collect();
            *leaf = terms.with_args(*leaf, &site);
            *adjoint = as_it_was(terms, *adjoint);
            let Kind::Call(_, at) = terms[*leaf].kind else { continue };
            let is_fresh = if callee(terms, *leaf) == own {
                at_site(terms, is_fresh, &site)
            } else {
                continue;
            };
            if terms.as_int(is_fresh) != Some(0) {
                let place = returns.iter().position(|it| it.0 == site).unwrap_or_else(|| {
                    returns.push((site, FxHashMap::default()));
                    returns.len() - 1
                });
                returns[place].1.insert(at, terms.or_zero(is_fresh, *adjoint));
                let zero = terms.zero_like(*adjoint);
                *adjoint = terms.select(is_fresh, zero, *adjoint);
            }
        }
        self.return_to_earlier_steps(points, running, &returns)?;
        self.distribute(points, found);
        for at in 0..points.values.len() {
            self.carry_kept(update, at, |this, site| {
                let is_written = at_site(&mut this.out, is_written, site);
                let is_written = this.confined(points, is_written);
                this.out.not(is_written)
            });
        }
        Ok(())
    }

    /// An update writes one element at a time, so an inner loop goes through the places.
    fn return_to_earlier_steps(
        &mut self,
        points: &Points,
        running: NodeId,
        returns: &[(Vec<Term>, FxHashMap<usize, Term>)],
    ) -> Result<()> {
        if returns.is_empty() {
            return Ok(());
        }
        let out = &mut self.out;
        let count = out.int(returns.len() as i64);
        let place = Sweep::counting(out, count);
        let choose = |terms: &mut Terms, choices: Vec<Term>| {
            let choose = |rest, (at, choice): (usize, Term)| {
                let at = terms.int(at as i64);
                let is_chosen = terms.eq(place.variable, at);
                terms.select(is_chosen, choice, rest)
            };
            choices
                .iter()
                .copied()
                .enumerate()
                .rev()
                .skip(1)
                .fold(choices[choices.len() - 1], choose)
        };
        let coordinate = |at| choose(out, returns.iter().map(|it| it.0[at]).collect());
        let site: Vec<Term> = (0..points.site.len()).map(coordinate).collect();
        let value = |at| {
            let so_far = out.read(running, at, &site);
            let zero = out.zero_like(so_far);
            let more =
                choose(out, returns.iter().map(|it| *it.1.get(&at).unwrap_or(&zero)).collect());
            out.plus(so_far, more)
        };
        let values: Vec<Term> = (0..points.values.len()).map(value).collect();
        let inner = if returns.len() > 1 { &[place][..] } else { &[] };
        self.update_backwards(points, running, inner, &site, &values)
    }

    /// Each element has a loop of its own over `steps`, which reads no other.
    fn back_through_tape(&mut self, update: &Update, steps: &[Sweep]) -> Result<()> {
        let Update { points, old, .. } = update;
        let own = points.id.node;
        let count = points.values.len();
        let time = self.out.variable();
        let now = step_number(&mut self.out, steps);
        let next = self.out.offset(now, 1);
        let [now, next] = [now, next].map(|it| [&points.site[..], &[it]].concat());

        let args = self.out.graph.nodes[own].args.clone();
        let mut start = |at| {
            let value = self.out.read(*old, at, &args);
            self.confined(points, value)
        };
        let start: Vec<Term> = (0..count).map(&mut start).collect();
        let name = format!("{}_tape", points.name);
        let tape = self.out.define(&name, &[&args[..], &[time]].concat(), &start)?;
        let as_it_was = |terms: &mut Terms, term| {
            replace_calls(terms, term, own, &mut |terms, at, ty, _| terms.call(tape, at, ty, &now))
        };
        let mut record = |&value| {
            let value = as_it_was(&mut self.out, value);
            self.confined(points, value)
        };
        let values: Vec<Term> = points.values.iter().map(&mut record).collect();
        self.out.update(tape, &next, &values, &points.reductions(), &[])?;

        let running = self.running_adjoints(update, &[time])?;
        let mut earlier: Vec<Term> =
            (0..count).map(|at| self.out.read(running, at, &next)).collect();
        earlier.iter_mut().for_each(|it| *it = self.out.zero_like(*it));
        let mut found = Vec::new();
        for (leaf, adjoint) in self.backwards_from(points, running, &next)? {
            let adjoint = as_it_was(&mut self.out, adjoint);
            match self.out[leaf].kind {
                Kind::Call(node, at) if node == own => earlier[at] = adjoint,
                _ => found.push((as_it_was(&mut self.out, leaf), adjoint)),
            }
        }
        self.update_backwards(points, running, &[], &now, &earlier)?;
        self.distribute(points, found);
        for at in 0..count {
            if self.out[points.values[at]].ty.is_float() {
                self.carry(points, at, |this, site| {
                    let first = this.out.int(0);
                    this.out.read(running, at, &[site, &[first]].concat())
                });
            }
        }
        Ok(())
    }
}
