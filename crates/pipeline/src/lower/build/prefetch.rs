//! The statements for `prefetch`: loops over the cache lines that a later iteration will read.

use manylane_target::CACHE_LINE;

use super::{Builder, Production};
use crate::Result;
use crate::lower::bounds::Needs;
use crate::lower::graph::Region;
use crate::lower::storage::Layout;
use crate::lower::tree::{Loop, LoopMode, Stmt};
use crate::term::{Span, Terms};

impl Builder<'_> {
    /// What the loop at `position` fetches in an iteration whose root variables cover `ranges`.
    pub(super) fn prefetches(
        &mut self,
        production: &Production,
        position: usize,
        ranges: &Region,
    ) -> Result<Vec<Stmt>> {
        let graph = self.graph;
        let mut body = Vec::new();
        let stage = &graph.stage(production.stage);
        for (prefetch, &(source, offset)) in stage.loops.prefetches.iter().zip(&stage.prefetches) {
            let from =
                stage.loops.position(prefetch.from).and_then(|at| production.nest.loop_at(at));
            let here = stage.loops.position(prefetch.at) == Some(position) && !self.in_lanes;
            let (Some(source), Some(from), true) =
                (source, from.filter(|it| it.first != it.last), here)
            else {
                continue;
            };
            let inside = self.placement.inside(graph, production.level(position));
            let wanted = |id| inside[id] || id == source;
            let mut needs = Needs::new();
            self.bounds.add_reads(self.terms, production.stage, ranges, wanted, &mut needs)?;
            self.bounds.infer(self.terms, &mut needs, |id| inside[id], wanted, |_, _, _| {})?;
            let Some(region) = needs[source].as_ref().filter(|_| !inside[source]) else { continue };
            let later = self.terms.add(from.counter, offset);
            let mut ahead = |end| self.terms.substitute(end, from.counter, later);
            let region: Region = region.iter().map(|span| span.map(&mut ahead)).collect();
            for layout in &self.stored[source].layouts {
                let line = i64::from(CACHE_LINE / self.buffers[layout.buffer].ty.bytes());
                body.extend(fetch_lines(self.terms, layout, &region, line));
                self.uses[source] += 1;
            }
        }
        Ok(body)
    }
}

/// Loops that prefetch `region`, taking `line` adjacent elements at a step.
fn fetch_lines(terms: &mut Terms, layout: &Layout, region: &Region, line: i64) -> Vec<Stmt> {
    let mut loops = Vec::new();
    let mut site = Vec::new();
    for (axis, &Span { first, last }) in layout.axes.iter().zip(region) {
        let step =
            terms.as_int(axis.stride).map_or(1, |stride| (line / stride.abs().max(1)).max(1));
        let zero = terms.int(0);
        let span = terms.sub(last, first);
        let steps = terms.div_by(span, step);
        let each = Loop::over(terms, zero, steps, LoopMode::Serial);
        let along = terms.times(each.counter, step);
        site.push(terms.add(first, along));
        loops.push(each);
    }
    let fetch = Stmt::Prefetch(layout.buffer, layout.offset(terms, &site));
    loops.into_iter().fold(vec![fetch], |body, each| each.around(terms, body))
}
