//! Takes `print` and `require` out of the expressions, so that later steps see only pure terms.
//!
//! ```text
//! f(x) = require(x < 9, g(x)) + 1    =>    check x < 9
//!                                          f(x) = g(x) + 1
//! ```

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::graph::Graph;
use crate::language::op::Op;
use crate::language::report::{PLACE, Report, shown};
use crate::term::{Term, Terms};

/// A report that is made where `when` holds.
pub(crate) struct Effect {
    pub report: Arc<Report>,
    pub when: Term,
    pub values: Vec<Term>,
}

impl Effect {
    pub fn terms(&self) -> impl Iterator<Item = Term> {
        self.values.iter().copied().chain([self.when])
    }

    /// The words, with `show(value, as it is written)` for each value.
    fn text(&self, show: impl Fn(Term, &str) -> String) -> String {
        let mut values = self.values.iter();
        let word = |(text, is_value): &(String, bool)| match is_value.then(|| values.next()) {
            Some(Some(&value)) => show(value, text),
            _ => text.clone(),
        };
        self.report.words.iter().map(word).collect::<Vec<_>>().join(" ")
    }

    /// An error's text, with the values that are known already.
    pub fn message(&self, terms: &Terms) -> String {
        self.text(|value, written| {
            terms.bits(value).map_or(written.into(), |bits| shown(terms[value].ty, bits))
        })
    }

    /// What [`printed_line`](crate::printed_line) takes.
    pub fn format(&self, terms: &Terms) -> String {
        self.text(|value, _| format!("{PLACE}{}{PLACE}", terms[value].ty)) + "\n"
    }
}

pub(crate) fn extract(terms: &mut Terms, graph: &mut Graph) {
    let Graph { nodes, reports, requirements, effects: early, .. } = graph;
    if reports.is_empty() {
        return;
    }
    let mut strip = |terms: &mut Terms, roots: &mut dyn Iterator<Item = &mut Term>| {
        let mut at_each_point = Vec::new();
        let mut take = |terms: &mut Terms, term: Term| {
            let Some(Op::Report(number)) = terms.op(term) else { return term };
            let args = &terms[term].args;
            let report = reports[number as usize].clone();
            // A check that is the same everywhere is made once, and leaves the loops as they were.
            let is_early = report.is_error && terms.is_uniform(args[1]);
            let list = if is_early { &mut *early } else { &mut at_each_point };
            list.push(Effect { report, when: args[1], values: args[2..].to_vec() });
            args[0]
        };
        let mut done = FxHashMap::default();
        for root in roots {
            *root = terms.rewrite(*root, &mut done, &|it| !it.args.is_empty(), &mut take);
        }
        at_each_point
    };
    strip(terms, &mut requirements.iter_mut());
    for stage in nodes.values_mut().filter(|node| !node.inlined).flat_map(|it| &mut it.stages) {
        let mut roots = stage.site.iter_mut().chain(&mut stage.values).chain(&mut stage.conditions);
        stage.effects = strip(terms, &mut roots);
        stage.list_calls(terms);
    }
}
