//! The statements for `memoize`.
//!
//! ```text
//! ticket = recall(region of f, parameters)
//! if ticket < 0: compute what only f reads
//! if ticket < 0: compute f
//! exchange(ticket, storage of f)
//! ```

use cranelift_entity::SecondaryMap;

use super::{Builder, Demand};
use crate::lower::tree::{Buffer, Stmt};
use crate::term::{Kind, NodeId, Term};
use crate::{Result, Service, Type, ensure};

/// What a level has looked up before it computes anything.
#[derive(Default)]
pub(super) struct Recalled {
    before: Vec<Stmt>,
    after: Vec<Stmt>,
    /// Of each memoized function.
    tickets: SecondaryMap<NodeId, Option<Term>>,
    /// For each function, the tickets that must all be misses for it to be needed.
    served: SecondaryMap<NodeId, Vec<Term>>,
}

impl Recalled {
    pub fn around(self, body: Vec<Stmt>) -> Vec<Stmt> {
        if self.before.is_empty() { body } else { [self.before, body, self.after].concat() }
    }
}

impl Builder<'_> {
    pub(super) fn recall(&mut self, demand: Demand, producers: &[NodeId]) -> Result<Recalled> {
        let graph = self.graph;
        let mut recalled = Recalled::default();
        for &id in producers.iter().filter(|&&id| graph.nodes[id].storage.is_memoized) {
            let node = &graph.nodes[id];
            let on_device = self.machine.gpu.is_some() || self.on_dsp;
            for (is_wrong, cause) in [
                (node.is_output(), "it is an output"),
                (!self.placement.stores(demand.level, id), "it is not stored where it is computed"),
                (self.is_fused(id), "it is computed with another function"),
                (on_device, "its storage may be on a device"),
            ] {
                ensure!(!is_wrong, Schedule, "{} cannot be memoized: {cause}", node.name());
            }
            let sources = graph.sources(self.terms, id);
            let involved = || graph.nodes.iter().filter(|it| it.0 == id || sources[it.0]);
            let images = involved().filter(|it| it.1.stages.is_empty());
            let images = images.filter_map(|it| it.1.parameter).collect();
            let mut roots: Vec<Term> = Vec::new();
            for stage in involved().flat_map(|it| &it.1.stages) {
                roots.extend(
                    stage.all_terms().chain(stage.fixed_roots().flat_map(|it| it.1.ends())),
                );
            }
            let mut key = self.terms.collect(roots, |_| true);
            key.retain(|&it| matches!(self.terms[it].kind, Kind::Argument(_) | Kind::Shape(..)));
            let extent = demand.extents[id].as_ref().expect("it is needed");
            let regions = extent.stages.iter().chain([&extent.whole]);
            key.extend(regions.flatten().flat_map(|span| span.ends()));

            let cell = self.buffers.push(Buffer::storage("ticket", Type::I32, Some(1)));
            recalled.before.push(Stmt::Allocate(cell, self.terms.number(Type::I64, 1)));
            recalled.before.push(self.serve(Service::Recall { images }, key, vec![cell]));
            recalled.after.push(Stmt::Free(cell));
            let zero = self.terms.int(0);
            let ticket = self.terms.load(cell, Type::I32, zero);
            recalled.tickets[id] = Some(ticket);
            for helper in self.private_to(demand, id) {
                recalled.served[helper].push(ticket);
            }
        }
        Ok(recalled)
    }

    /// A function, and those that are computed for its sake alone.
    fn private_to(&self, demand: Demand, id: NodeId) -> Vec<NodeId> {
        let mut private = vec![id];
        for (other, node) in self.graph.computed().rev().filter(|it| it.0 < id) {
            let outlives = self.placement.computes(demand.level, other)
                && (!self.placement.stores(demand.level, other) || self.is_fused(other));
            let consumers = self.graph.consumers(self.terms, other);
            if !node.is_output()
                && !outlives
                && consumers.iter().all(|it| private.contains(&it.node))
            {
                private.push(other);
            }
        }
        private
    }

    /// The statements that compute a function, as they run when something may have been recalled.
    pub(super) fn unless_recalled(
        &mut self,
        id: NodeId,
        recalled: &Recalled,
        mut body: Vec<Stmt>,
    ) -> Vec<Stmt> {
        // Its own ticket comes first, so that it is not kept when an outer one has it skipped.
        let own = recalled.tickets[id];
        let outer = recalled.served[id].iter().copied().filter(|&it| Some(it) != own);
        for ticket in own.into_iter().chain(outer) {
            let zero = self.terms.int(0);
            let condition = self.terms.le(ticket, zero);
            body = vec![Stmt::If { condition, then: body, otherwise: Vec::new() }];
            if Some(ticket) == own {
                let (layouts, size) = &self.stored[id].allocations[0];
                let words = vec![ticket, *size];
                let buffers = layouts.iter().map(|layout| layout.buffer).collect();
                let bytes = self.graph.nodes[id].types.iter().map(|ty| ty.bytes()).collect();
                body.push(self.serve(Service::Exchange { bytes }, words, buffers));
            }
        }
        body
    }
}
