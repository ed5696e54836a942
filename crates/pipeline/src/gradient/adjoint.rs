//! Adds up the contributions to one value of a function.
//!
//! A coordinate such as `clamp(x + 1, a, b)` or `mirror(x)` cannot be inverted, but it is a *fold*
//! of one that can. The contribution then goes to the adjoint of the unfolded function, which is
//! folded afterwards, along one dimension at a time. The other dimensions so stay free to run in
//! parallel.

use manylane_ir::BinaryOp;

use super::export::Exporter;
use super::invert::{Inverse, Sweep};
use super::taps::in_fewest_passes;
use crate::language::op::Op;
use crate::lower::graph::Region;
use crate::lower::interval::Intervals;
use crate::term::{NodeId, Span, Substitution, Term, Terms};
use crate::{Result, Type, Var};

/// How many partial sums a reduction along rows keeps for each element, if the elements are few,
/// and if they may be many.
const MANY_LANES: i64 = 1024;
const FEW_LANES: i64 = 16;

/// At each point of `sweeps`, `value` is added to the element at `site`.
#[derive(Clone)]
pub(super) struct Contribution {
    pub sweeps: Vec<Sweep>,
    pub site: Vec<Term>,
    pub value: Term,
    /// If the site may leave this box, where the value is zero.
    pub limits: Option<Region>,
}

pub(super) struct Adjoint {
    name: String,
    ty: Type,
    vars: Vec<Var>,
    args: Vec<Term>,
    /// The sum of the gathers that need no loop, if there are any.
    direct: Option<Term>,
    sums: Vec<GatheredSum>,
    scatters: Vec<Contribution>,
    unfolded: Vec<Unfolded>,
}

/// The gathers that share one loop.
struct GatheredSum {
    /// The arguments that it depends on.
    args: Vec<Term>,
    /// Where among the others it is added.
    mask: Term,
    sweeps: Vec<Sweep>,
    value: Term,
}

struct Unfolded {
    dimension: usize,
    fold: Fold,
    /// It is zero beyond this, in that dimension.
    span: Span,
    adjoint: Adjoint,
}

#[derive(Clone, Copy, PartialEq)]
enum Fold {
    Clamp(Span),
    /// Any function of the argument for that dimension.
    Map(Term),
}

/// The operand and the limits of a clamp, or of half of one, whose limits are the same everywhere.
fn as_clamp(terms: &Terms, term: Term) -> Option<(Term, [Option<Term>; 2])> {
    let limited = |term: Term, op| {
        let args = &terms[term].args;
        let at = (0..2).find(|&at| terms.op(term) == Some(op) && terms.is_uniform(args[at]))?;
        Some((args[1 - at], args[at]))
    };
    let low = limited(term, Op::Binary(BinaryOp::Smax));
    let rest = low.map_or(term, |it| it.0);
    let high = limited(rest, Op::Binary(BinaryOp::Smin));
    Some((high.or(low)?.0, [low, high].map(|it| it.map(|it| it.1))))
}

/// The values that a term takes, if it has bounds.
fn span_of(terms: &mut Terms, term: Term, sweeps: &[Sweep]) -> Option<Span> {
    let ranges = sweeps.iter().map(|it| (it.variable, it.span.into()));
    Intervals::new(terms, None, ranges).of(term).ends()
}

impl Adjoint {
    pub fn new(out: &mut Exporter, name: &str, ty: Type, vars: &[Var]) -> Adjoint {
        Adjoint {
            name: name.into(),
            ty,
            vars: vars.to_vec(),
            args: out.variables(vars),
            direct: None,
            sums: Vec::new(),
            scatters: Vec::new(),
            unfolded: Vec::new(),
        }
    }

    pub fn add(&mut self, out: &mut Exporter, contribution: Contribution) {
        let inverse = Inverse::new(out, &contribution.sweeps, &contribution.site, &self.args);
        for &dimension in &inverse.rest {
            if let Some((inner, fold)) = self.find_fold(out, &contribution, dimension)
                && let Some(span) = span_of(out, inner, &contribution.sweeps)
            {
                let mut site = contribution.site.clone();
                site[dimension] = inner;
                // Within the unfolded dimension, the limits no longer mean anything.
                let mut limits = contribution.limits.clone();
                limits.iter_mut().for_each(|limits| limits[dimension] = span);
                let adjoint = self.unfold(out, dimension, fold, span);
                return adjoint.add(out, Contribution { site, limits, ..contribution });
            }
        }

        let mut point = inverse.clamped(out);
        let mut site = self.args.clone();
        let mut masks = Vec::new();
        for &dimension in &inverse.rest {
            let coordinate = point.apply(out, contribution.site[dimension]);
            match &contribution.limits {
                _ if !inverse.uses_free(out, coordinate) => {
                    masks.push(out.eq(self.args[dimension], coordinate));
                }
                Some(limits) => site[dimension] = out.clamp(coordinate, limits[dimension]),
                None => site[dimension] = coordinate,
            }
        }
        let mask = out.all(masks);
        let is_inside = inverse.is_inside(out);
        let is_inside = out.likely(is_inside);
        let is_whole = inverse.is_whole(out);
        let value = point.apply(out, contribution.value);
        let value = out.or_zero(is_whole, value);
        let mut sweeps = inverse.free;
        if sweeps.is_empty() || site != self.args {
            let value = out.or_zero(mask, value);
            let value = out.or_zero(is_inside, value);
            if sweeps.is_empty() {
                self.include(out, value);
            } else {
                self.scatters.push(Contribution { sweeps, site, value, limits: None });
            }
            return;
        }
        let value = out.or_zero(is_inside, value);
        let is_inverted = |(at, &arg): (usize, &Term)| (!inverse.rest.contains(&at)).then_some(arg);
        let args = self.args.iter().enumerate().filter_map(is_inverted).collect();
        sweeps.sort_by_key(|it| !it.is_pure);
        self.add_sum(out, GatheredSum { args, mask, sweeps, value });
    }

    fn include(&mut self, terms: &mut Terms, more: Term) {
        self.direct = Some(self.direct.map_or(more, |sum| terms.plus(sum, more)));
    }

    fn add_sum(&mut self, terms: &mut Terms, new: GatheredSum) {
        let is_alike = |old: &&mut GatheredSum| {
            (&old.args, old.mask) == (&new.args, new.mask)
                && old.sweeps.iter().map(|it| it.span).eq(new.sweeps.iter().map(|it| it.span))
        };
        let Some(old) = self.sums.iter_mut().find(is_alike) else { return self.sums.push(new) };
        let pairs =
            new.sweeps.iter().zip(&old.sweeps).map(|(new, old)| (new.variable, old.variable));
        let more = Substitution::of(terms, pairs).apply(terms, new.value);
        old.value = terms.plus(old.value, more);
    }

    /// A coordinate as a fold of something simpler, if it is one.
    fn find_fold(
        &self,
        terms: &mut Terms,
        Contribution { sweeps, site, limits, .. }: &Contribution,
        dimension: usize,
    ) -> Option<(Term, Fold)> {
        let coordinate = site[dimension];
        let used: Vec<Sweep> =
            sweeps.iter().copied().filter(|it| terms.uses(coordinate, it.variable)).collect();
        if terms[coordinate].reads || used.is_empty() {
            return None;
        }
        if let Some((inner, [low, high])) = as_clamp(terms, coordinate)
            && Inverse::new(terms, &used, &[inner], &self.args[dimension..]).rest.is_empty()
            && let Some(span) = span_of(terms, inner, sweeps)
        {
            // A limit that is missing is one that the operand never passes.
            let first = low.unwrap_or_else(|| terms.min(span.first, high.unwrap_or(span.first)));
            let last = terms.max(first, high.unwrap_or(span.last));
            return Some((inner, Fold::Clamp(Span { first, last })));
        }
        let [Sweep { variable, .. }] = used[..] else { return None };
        if site.iter().filter(|&&it| terms.uses(it, variable)).count() > 1 {
            return None;
        }
        let image = terms.substitute(coordinate, variable, self.args[dimension]);
        let image = limits.as_ref().map_or(image, |limits| terms.clamp(image, limits[dimension]));
        Some((variable, Fold::Map(image)))
    }

    /// The adjoint that takes what is to be folded in this way.
    fn unfold(
        &mut self,
        out: &mut Exporter,
        dimension: usize,
        fold: Fold,
        span: Span,
    ) -> &mut Adjoint {
        if let Fold::Clamp(limits) = fold {
            let ends = [out.le(limits.first, span.first), out.le(span.last, limits.last)];
            if ends.iter().all(|&it| out.as_int(it) == Some(1)) {
                return self;
            }
        }
        let known = self.unfolded.iter().position(|it| {
            // A map may lead anywhere beyond the span that it was made for.
            (it.dimension, it.fold) == (dimension, fold)
                && (it.span == span || matches!(fold, Fold::Clamp(_)))
        });
        let at = known.unwrap_or_else(|| {
            let adjoint =
                Adjoint::new(out, &format!("{}_unfolded", self.name), self.ty, &self.vars);
            self.unfolded.push(Unfolded { dimension, fold, span, adjoint });
            self.unfolded.len() - 1
        });
        let own = &mut self.unfolded[at];
        own.span.first = out.min(own.span.first, span.first);
        own.span.last = out.max(own.span.last, span.last);
        &mut own.adjoint
    }

    /// Defines the function.
    pub fn finish(mut self, out: &mut Exporter) -> Result<NodeId> {
        for sum in std::mem::take(&mut self.sums) {
            let total = self.sum(out, &sum)?;
            let total = out.read(total, 0, &sum.args);
            let total = out.or_zero(sum.mask, total);
            self.include(out, total);
        }
        for Unfolded { dimension, fold, span, adjoint } in std::mem::take(&mut self.unfolded) {
            let unfolded = adjoint.finish(out)?;
            match fold {
                Fold::Clamp(limits) => self.fold_edges(out, unfolded, dimension, span, limits)?,
                Fold::Map(image) => {
                    let from = Sweep::reduction(out.variable(), span);
                    let value = self.read_at(out, unfolded, dimension, from.variable);
                    let mut site = self.args.clone();
                    site[dimension] = out.substitute(image, site[dimension], from.variable);
                    self.scatters.push(Contribution {
                        sweeps: vec![from],
                        site,
                        value,
                        limits: None,
                    });
                }
            }
        }
        let direct = self.direct.unwrap_or_else(|| out.constant(self.ty, 0));
        let node = out.define(&self.name, &self.args, &[direct])?;
        let scatters = in_fewest_passes(out, self.scatters);
        for (number, Contribution { sweeps, site, value, .. }) in scatters.iter().enumerate() {
            out.accumulate(node, site, *value, sweeps)?;
            // Nobody has chosen the order of these sums, and a GPU can only make them in any.
            if site.iter().any(|&coordinate| out[coordinate].reads) {
                out.func(node).update(number).atomic()?;
            }
        }
        Ok(node)
    }

    fn read_at(
        &self,
        out: &mut Exporter,
        node: NodeId,
        dimension: usize,
        coordinate: Term,
    ) -> Term {
        let mut site = self.args.clone();
        site[dimension] = coordinate;
        out.read(node, 0, &site)
    }

    /// Adds `unfolded` within the limits, and at each limit all of it that lies beyond.
    fn fold_edges(
        &mut self,
        out: &mut Exporter,
        unfolded: NodeId,
        dimension: usize,
        span: Span,
        limits: Span,
    ) -> Result<()> {
        let margins = [out.sub(limits.first, span.first), out.sub(span.last, limits.last)];
        let margin = out.max(margins[0], margins[1]);
        let distance = Sweep::counting(out, margin);
        let side = out.variable();
        let [zero, one] = [0, 1].map(|it| out.int(it));
        let is_low = out.eq(side, zero);
        let steps = out.offset(distance.variable, 1);
        let beyond = [out.sub(limits.first, steps), out.add(limits.last, steps)];
        let beyond = out.select(is_low, beyond[0], beyond[1]);
        let value = self.read_at(out, unfolded, dimension, beyond);
        let mut others = self.args.clone();
        let at = others.remove(dimension);
        let name = format!("{}_edges", self.name);
        let edges = out.total(&name, &[&others[..], &[side]].concat(), value, &[distance])?;

        let own = out.read(unfolded, 0, &self.args);
        let is_within = out.is_within(at, limits);
        let mut at_edge = out.or_zero(is_within, own);
        for (limit, side) in [(limits.first, zero), (limits.last, one)] {
            let is_there = out.eq(at, limit);
            let total = out.read(edges, 0, &[&others[..], &[side]].concat());
            let total = out.or_zero(is_there, total);
            at_edge = out.plus(at_edge, total);
        }
        let tests = [out.lt(limits.first, at), out.lt(at, limits.last)];
        let is_interior = out.all(tests);
        let is_interior = out.likely(is_interior);
        let folded = out.select(is_interior, own, at_edge);
        self.include(out, folded);
        Ok(())
    }

    /// No schedule reorders floats, so a sum along rows is written in two steps here. The first has
    /// a dimension for vectors and threads to run along.
    fn sum(&self, out: &mut Exporter, sum: &GatheredSum) -> Result<NodeId> {
        let GatheredSum { args, sweeps, value, .. } = sum;
        let name = format!("{}_sum", self.name);
        let Some(at) = sweeps.iter().position(|it| it.is_row) else {
            return out.total(&name, args, *value, sweeps);
        };
        let mut others = sweeps.clone();
        let row = others.remove(at);
        let mut lanes = row;
        let mut value = *value;
        if others.is_empty() || args.len() > 1 {
            let count = if args.is_empty() { MANY_LANES } else { FEW_LANES };
            let length = out.length(row.span);
            let most = out.int(count);
            let used = out.min(length, most);
            lanes = Sweep::counting(out, used);
            let rounded_up = out.offset(length, count - 1);
            let pieces = out.div_by(rounded_up, count);
            let piece = Sweep::counting(out, pieces);
            let start = out.linear(row.span.first).plus(count, &out.linear(piece.variable));
            let start = out.sum(&start);
            let coordinate = out.add(start, lanes.variable);
            let exists = out.le(coordinate, row.span.last);
            let exists = out.likely(exists);
            let coordinate = out.min(coordinate, row.span.last);
            value = out.substitute(value, row.variable, coordinate);
            value = out.or_zero(exists, value);
            others.insert(at, piece);
        }
        let site = [&[lanes.variable], &args[..]].concat();
        let partial = out.total(&format!("{name}_lanes"), &site, value, &others)?;
        let partial = out.read(partial, 0, &site);
        out.total(&name, args, partial, &[lanes])
    }
}
