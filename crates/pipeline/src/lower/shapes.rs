//! The shapes that a call's buffers need, as terms of those that they have: one round of a bounds query.

use super::bounds::{Bounds, include};
use super::graph::{Graph, Region};
use super::interval::Returns;
use super::{Definitions, context};
use crate::language::op::Op;
use crate::term::{Span, Term, Terms};
use crate::{Facts, Field, Machine, Program, Result, Type};

/// Promises, and clamps to an image's own size, may depend on the answers. So a query is repeated
/// with its answers until nothing changes, or this often.
pub(crate) const MAX_ROUNDS: usize = 32;

/// The fields of each dimension of each parameter.
pub(crate) type Shapes = Vec<Vec<[Term; 3]>>;

pub(crate) fn needed(
    program: &Program,
    facts: &Facts,
    machine: &Machine,
) -> Result<(Terms, Shapes)> {
    let Definitions { mut terms, graph } = context(program, facts, machine).definitions(program)?;
    let returns = &Returns::of(&mut terms, &graph);
    let (needs, extents) = Bounds { graph: &graph, returns }.infer_all(&mut terms)?;
    let mut regions: Vec<Option<Region>> = vec![None; graph.parameters.len()];
    for (id, node) in graph.nodes.iter() {
        for position in node.parameter.into_iter().flat_map(|first| first..first + node.types.len())
        {
            let wanted = node.is_output().then(|| actual_region(&mut terms, &graph, position));
            let computed = extents[id].as_ref().map(|it| it.whole.clone());
            let touched = [wanted, needs[id].clone(), computed].into_iter().flatten();
            regions[position] = touched.reduce(|mut all, more| {
                include(&mut terms, &mut all, &more);
                all
            });
        }
    }
    let shape = |(position, region): (usize, Option<Region>)| {
        let region = region.unwrap_or_else(|| actual_region(&mut terms, &graph, position));
        as_promised(&mut terms, region, &graph.claims[position])
    };
    let shapes = regions.into_iter().enumerate().map(shape).collect();
    terms.check_size()?;
    Ok((terms, shapes))
}

/// What a buffer has, whatever was promised of it.
fn actual_region(terms: &mut Terms, graph: &Graph, position: usize) -> Region {
    let mut shape = graph.shapes[position].clone();
    for promise in graph.promises.iter().filter(|it| it.parameter == position) {
        shape[promise.dimension][promise.field as usize] = promise.actual;
    }
    shape.into_iter().map(|[min, extent, _]| terms.span(min, extent)).collect()
}

/// A shape that covers a region, and is dense where nothing else is promised.
fn as_promised(
    terms: &mut Terms,
    region: Region,
    claims: &[(usize, Field, Term)],
) -> Vec<[Term; 3]> {
    let claim = |at, field| claims.iter().find(|it| (it.0, it.1) == (at, field)).map(|it| it.2);
    let reach = |terms: &mut Terms, extent, stride| {
        terms.make(Op::mul(Type::I32), Type::I32, &[extent, stride])
    };
    let mut dense = terms.int(1);
    let mut shape = Vec::new();
    for (at, Span { first, last }) in region.into_iter().enumerate() {
        let min = claim(at, Field::Min).unwrap_or(first);
        let extent = claim(at, Field::Extent).unwrap_or_else(|| terms.extent(min, last));
        let stride = claim(at, Field::Stride);
        if let Some(stride) = stride {
            let reach = reach(terms, extent, stride);
            dense = terms.max(dense, reach);
        }
        shape.push((min, extent, stride));
    }
    let finish = |(min, extent, promised): (Term, Term, Option<Term>)| {
        let stride = promised.unwrap_or(dense);
        if promised.is_none() {
            dense = reach(terms, extent, stride);
        }
        [min, extent, stride]
    };
    shape.into_iter().map(finish).collect()
}
