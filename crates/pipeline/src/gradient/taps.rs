//! Makes one pass of the scatters that an interpolation's taps give rise to.
//!
//! They sweep the same points, and share most of the work of finding their places and weights. So
//! they become one update, whose innermost reduction variable chooses the tap.

use super::adjoint::Contribution;
use super::invert::Sweep;
use crate::auto::MAX_TAPS;
use crate::term::{Substitution, Term, Terms};

pub(super) fn in_fewest_passes(
    terms: &mut Terms,
    scatters: Vec<Contribution>,
) -> Vec<Contribution> {
    let mut passes = Vec::<Vec<Contribution>>::new();
    for scatter in scatters {
        let mut open = passes.iter_mut().filter(|taps| (taps.len() as i64) < MAX_TAPS);
        match open.find_map(|taps| Some((as_tap_of(terms, &scatter, &taps[0])?, taps))) {
            Some((tap, taps)) => taps.push(tap),
            None => passes.push(vec![scatter]),
        }
    }
    passes.into_iter().map(|taps| merged(terms, taps)).collect()
}

/// A scatter in the variables of another, if their sites differ only where data decides them.
fn as_tap_of(terms: &mut Terms, own: &Contribution, first: &Contribution) -> Option<Contribution> {
    if !own.sweeps.iter().map(|it| it.span).eq(first.sweeps.iter().map(|it| it.span)) {
        return None;
    }
    let pairs = own.sweeps.iter().zip(&first.sweeps).map(|(own, it)| (own.variable, it.variable));
    let mut renaming = Substitution::of(terms, pairs);
    let site = Vec::from_iter(own.site.iter().map(|&it| renaming.apply(terms, it)));
    let is_alike = |(&a, &b): (&Term, &Term)| a == b || terms[a].reads && terms[b].reads;
    let is_tap =
        site.iter().any(|&it| terms[it].reads) && site.iter().zip(&first.site).all(is_alike);
    is_tap.then(|| Contribution { site, value: renaming.apply(terms, own.value), ..first.clone() })
}

fn merged(terms: &mut Terms, taps: Vec<Contribution>) -> Contribution {
    let mut all = taps[0].clone();
    if taps.len() == 1 {
        return all;
    }
    let count = terms.int(taps.len() as i64);
    let choice = Sweep::counting(terms, count);
    all.sweeps.insert(0, choice);
    for (tap, number) in taps.iter().zip(0..).skip(1) {
        let number = terms.int(number);
        let is_chosen = terms.eq(choice.variable, number);
        for (coordinate, &own) in all.site.iter_mut().zip(&tap.site) {
            *coordinate = terms.select(is_chosen, own, *coordinate);
        }
        all.value = terms.select(is_chosen, tap.value, all.value);
    }
    all
}
