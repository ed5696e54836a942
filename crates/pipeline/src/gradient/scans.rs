//! The updates whose steps depend on one another, so that their adjoints must run backwards.

use manylane_ir::BinaryOp;
use rustc_hash::FxHashMap;

use super::chain::{Adjoined, adjoint_type, backwards};
use super::forward::Differentiator;
use super::invert::{Inverse, Sweep};
use super::updates::{Points, Update, replace_calls, step_number};
use crate::Result;
use crate::lower::graph::callee;
use crate::term::{Kind, NodeId, Substitution, Term, Terms};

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

    /// The adjoints of the calls and parameters in an update, given a function of
    /// `running_adjoints`.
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
    pub(super) fn back_through_scan(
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
        // Each place that is read, and what goes back to each value that an earlier step wrote
        // there.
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
    pub(super) fn back_through_tape(&mut self, update: &Update, steps: &[Sweep]) -> Result<()> {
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
