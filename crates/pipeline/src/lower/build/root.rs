//! The outermost level: infers the region of every function, and checks the call against them.

use cranelift_entity::SecondaryMap;

use super::{Builder, Demand};
use crate::Result;
use crate::lower::bounds::{Extents, Needs, nonempty};
use crate::lower::graph::Region;
use crate::lower::placement::Level;
use crate::lower::storage::{Layout, StorageAxis};
use crate::lower::tree::{Buffer, Stmt, code};
use crate::term::{NodeId, Term, Terms};

impl Builder<'_> {
    pub(super) fn root(&mut self) -> Result<Vec<Stmt>> {
        let graph = self.graph;
        let mut body = self.checks.buffers(self.terms, graph, self.reach())?;
        for effect in &graph.effects {
            let holds = self.terms.not(effect.when);
            let message = effect.message(self.terms);
            body.extend(self.checks.require(
                self.terms,
                holds,
                code::REQUIREMENT_FAILED,
                message,
            )?);
        }
        let (needs, extents) = self.bounds.infer_all(self.terms)?;
        // The checks of regions rest on this one, so it goes first.
        body.extend(self.checks.ranges(self.terms, self.bounds, &extents)?);
        for (id, node) in graph.nodes.iter().filter(|(_, node)| !node.inlined) {
            body.extend(self.check_bound(id, needs[id].as_ref())?);
            for parameter in
                node.parameter.into_iter().flat_map(|first| first..first + node.types.len())
            {
                body.extend(self.check_buffer(id, parameter, needs[id].as_ref(), &extents)?);
                self.add_argument(id, parameter, needs[id].as_ref());
            }
        }
        for (id, extent) in extents.iter().filter_map(|(id, it)| Some((id, it.as_ref()?))) {
            body.extend(self.count_needs(id, &extent.stages[0]));
        }
        let slides = &SecondaryMap::new();
        let demand = Demand { level: Level::Root, windows: &extents, extents: &extents, slides };
        body.extend(self.realize(demand, |_| Ok(Vec::new()))?);
        Ok(body)
    }

    /// Checks that what `bound` gave a function covers its buffer, or else what is `read` of it.
    fn check_bound(&mut self, id: NodeId, read: Option<&Region>) -> Result<Vec<Stmt>> {
        let node = &self.graph.nodes[id];
        let buffer = node.parameter.map(|parameter| self.graph.region_of(self.terms, parameter));
        let Some(needed) = buffer.as_ref().or(read) else { return Ok(Vec::new()) };
        let bound =
            needed.iter().zip(&node.bounds).map(|(&it, bound)| bound.unwrap_or(it)).collect();
        let subject = format!("the bound of {}", node.name());
        self.checks.contains(self.terms, &bound, needed, code::BOUNDS_TOO_SMALL, &subject, &[])
    }

    /// Checks that one buffer of an input or output has all that is `read` and `computed` of it.
    fn check_buffer(
        &mut self,
        id: NodeId,
        parameter: usize,
        read: Option<&Region>,
        extents: &Extents,
    ) -> Result<Vec<Stmt>> {
        let has = self.graph.region_of(self.terms, parameter);
        let readers = self.readers(id, extents)?;
        let Builder { terms, graph, checks, .. } = self;
        let node = &graph.nodes[id];
        let name = &graph.parameters[parameter].name;
        let subject = format!("the {} {name}", if node.is_output() { "output" } else { "input" });
        let mut stmts = Vec::new();
        let computed = extents[id].as_ref().map(|extent| (&extent.whole, &[][..]));
        for (needed, readers) in read.map(|it| (it, &readers[..])).into_iter().chain(computed) {
            stmts.extend(checks.contains(
                terms,
                &has,
                needed,
                code::OUT_OF_BOUNDS,
                &subject,
                readers,
            )?);
        }
        // The values of a tuple are computed over the region of the first.
        if let Some(first) = node.parameter.filter(|&first| first != parameter) {
            let first = graph.region_of(terms, first);
            let subject = format!("beside {name}, the first buffer of {}", node.name());
            stmts.extend(checks.contains(
                terms,
                &first,
                &has,
                code::CONSTRAINT_VIOLATED,
                &subject,
                &[],
            )?);
        }
        Ok(stmts)
    }

    /// The name of each stage that reads a node, and what it reads if there are several.
    fn readers(&mut self, id: NodeId, extents: &Extents) -> Result<Vec<(String, Option<Region>)>> {
        let consumers = self.graph.consumers(self.terms, id);
        let mut readers = Vec::new();
        for &stage in &consumers {
            let Some(extent) = &extents[stage.node] else { continue };
            let mut needs = Needs::new();
            if consumers.len() > 1 {
                let ranges =
                    nonempty(self.terms, self.graph.stage(stage), &extent.stages[stage.index]);
                self.bounds.add_reads(self.terms, stage, &ranges, |it| it == id, &mut needs)?;
            }
            readers.push((self.graph.stage_name(stage), needs[id].take()));
        }
        Ok(readers)
    }

    fn add_argument(&mut self, id: NodeId, parameter: usize, read: Option<&Region>) {
        let shape = &self.graph.shapes[parameter];
        let declared = &self.graph.parameters[parameter];
        let buffer = self.buffers.push(Buffer {
            parameter: Some(parameter),
            shape: shape.clone(),
            needed: read.filter(|_| !declared.is_output).cloned().unwrap_or_default(),
            ..Buffer::storage(&declared.name, declared.ty, known_span(self.terms, shape))
        });
        let axes = shape.iter().map(|&[min, _, stride]| StorageAxis { min, stride, fold: None });
        self.stored[id].layouts.push(Layout { buffer, axes: axes.collect() });
    }
}

/// The elements from a buffer's first to its last, if its shape is constant and runs forwards.
fn known_span(terms: &Terms, shape: &[[Term; 3]]) -> Option<u64> {
    let natural = |term| u64::try_from(terms.as_int(term)?).ok();
    shape.iter().try_fold(1, |span, &[_, extent, stride]| {
        (natural(extent)?.checked_sub(1)? * natural(stride)?).checked_add(span)
    })
}
