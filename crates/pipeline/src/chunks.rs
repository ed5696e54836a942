//! Computing an output in chunks, each from only the part of the inputs that it reads.
//!
//! The chunk's program takes the sizes of the whole images as constants, so its boundary conditions
//! and coordinates are those of one call. It clamps each read to the part that it is given. That
//! changes no value that the chunk needs, and lets the part be smaller than a call could otherwise
//! prove: the symbolic bounds of a mirrored read are the whole image.

use std::collections::BinaryHeap;
use std::ops::Range;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::language::expr::Kind;
use crate::lower::bounds::{Bounds, nonempty};
use crate::lower::graph::{Graph, Region, callee};
use crate::lower::interval::{Interval, Intervals, Returns};
use crate::term::{NodeId, Span, Term, Terms};
use crate::{
    DimFacts, Expr, Facts, Field, Given, Input, Machine, Program, Result, Type, Version, clamp,
    ensure,
};

/// The coordinates that a box has in each dimension.
pub type Window = Vec<Range<i64>>;

/// How often a range is cut in two to tighten one bound. After that the bound is merely safe.
const MAX_BISECTIONS: usize = 256;

/// Terms are never freed, so they are begun afresh after this many chunks.
const CHUNKS_AT_ONCE: usize = 256;

/// A program, for a call whose buffers are too large to be in one place.
pub struct Chunked {
    /// It reads whole images.
    whole: Program,
    facts: Facts,
}

impl Chunked {
    /// `facts` has each scalar, and the min and extent of each whole buffer.
    pub fn new(program: &Program, facts: Facts, machine: &Machine) -> Result<Chunked> {
        // The checks of a call are made once, here, since no chunk sees the whole.
        let versions = program.versions()?;
        let holds =
            |it: &&Version| it.condition.holds(program, |it| facts.bits_of(it).unwrap_or(1));
        let version = versions.iter().find(holds).map_or(Ok(program), |it| it.program.as_ref());
        version.map_err(Clone::clone)?.check_call(&facts, machine)?;
        let mut whole = program.clone();
        whole.rewrite(|node| match program.given(node)? {
            Given::Field(position, at, field) if field != Field::Stride => {
                facts.dim(position, at).fields[field as usize].map(Expr::constant)
            }
            _ => None,
        });
        whole.drop_promises();
        Ok(Chunked { whole, facts })
    }

    /// What computes a chunk, from the windows that [`Chunked::windows`] gives for it.
    pub fn program(&self) -> Program {
        let mut program = self.whole.clone();
        program.rewrite(|node| {
            let Kind::Image(image) = node.kind() else { return None };
            let within =
                |(at, (min, extent)): (&Expr, (Expr, Expr))| clamp(at, &min, &min + extent - 1);
            Some(image.at(Vec::from_iter(node.args().iter().zip(image.ranges()).map(within))))
        });
        program
    }

    /// For each chunk of the outputs, the window of each parameter that its call needs. An output's
    /// may be larger than the chunk, as where it is a scan.
    pub fn windows(&self, chunks: &[Window]) -> Result<Vec<Vec<Window>>> {
        let mut all = Vec::new();
        for chunks in chunks.chunks(CHUNKS_AT_ONCE) {
            let mut terms = Terms::new(false, false);
            let graph = Graph::new(&mut terms, &self.whole, &self.facts);
            let returns = Returns::of(&mut terms, &graph);
            let bounds = Bounds { graph: &graph, returns: &returns };
            let mut finder = Finder { terms, bounds, known: FxHashMap::default() };
            for chunk in chunks {
                let mut windows = finder.windows(chunk)?;
                for (position, input) in self.whole.inputs().iter().enumerate() {
                    if let Input::Image(image) = input {
                        let window = &mut windows[position];
                        window.resize(image.dimensions(), 0..0);
                        for (at, range) in window.iter_mut().enumerate() {
                            *range = within_image(range, self.facts.dim(position, at));
                        }
                    }
                }
                all.push(windows);
            }
            finder.terms.check_size()?;
        }
        Ok(all)
    }
}

/// The part of a range that an image has, or else the nearest element, for reads to be clamped to.
fn within_image(
    range: &Range<i64>,
    DimFacts { fields: [min, extent, _], .. }: DimFacts,
) -> Range<i64> {
    let first = i64::from(min.unwrap_or(0));
    let end = first + i64::from(extent.unwrap_or(0));
    let start = range.start.min(end - 1).max(first);
    start..range.end.max(start + 1).min(end)
}

/// The least and the greatest value of some variables.
type Cell = Vec<(Term, [i64; 2])>;

/// Bounds inference on numbers.
struct Finder<'a> {
    terms: Terms,
    bounds: Bounds<'a>,
    known: FxHashMap<(Term, Cell), Range<i64>>,
}

const ANY: [i64; 2] = [i32::MIN as i64, i32::MAX as i64];

fn include(window: &mut Option<Window>, more: Window) {
    let join = |(a, b): (&Range<i64>, &Range<i64>)| a.start.min(b.start)..a.end.max(b.end);
    *window =
        Some(window.as_ref().map_or(more.clone(), |it| it.iter().zip(&more).map(join).collect()));
}

impl Finder<'_> {
    fn windows(&mut self, chunk: &Window) -> Result<Vec<Window>> {
        let graph = self.bounds.graph;
        let mut needs: SecondaryMap<NodeId, Option<Window>> = SecondaryMap::new();
        for (id, node) in graph.computed().rev() {
            if node.is_output() {
                ensure!(node.args.len() == chunk.len(), "the outputs differ in their dimensions");
                include(&mut needs[id], chunk.clone());
                // All that an output writes must be in its buffer, and is then needed too.
                for _ in 0..node.stages.len() {
                    let needed = self.region(needs[id].as_ref().expect("it was just included"));
                    let whole = self.bounds.extent(&mut self.terms, id, &needed)?.whole;
                    let whole =
                        whole.iter().map(|&it| self.ends(it.into())).map(|it| it[0]..it[1] + 1);
                    include(&mut needs[id], whole.collect());
                }
            }
            let Some(needed) = needs[id].as_ref().map(|it| self.region(it)) else { continue };
            let extent = self.bounds.extent(&mut self.terms, id, &needed)?;
            for (stage, region) in node.stages.iter().zip(&extent.stages) {
                let ranges = nonempty(&mut self.terms, stage, region);
                let cell: Cell =
                    stage.root_intervals(&ranges).map(|(root, it)| (root, self.ends(it))).collect();
                for &call in &stage.calls {
                    let source = callee(&self.terms, call);
                    if source != id {
                        let site = self.terms[call].args.clone();
                        include(
                            &mut needs[source],
                            site.iter().map(|&it| self.range(it, &cell)).collect(),
                        );
                    }
                }
            }
        }
        let mut windows = vec![Window::new(); graph.parameters.len()];
        for (id, node) in graph.nodes.iter() {
            if let Some((first, window)) = node.parameter.zip(needs[id].as_ref()) {
                windows[first..][..node.types.len()].fill(window.clone());
            }
        }
        Ok(windows)
    }

    fn region(&mut self, window: &Window) -> Region {
        window.iter().map(|range| self.span([range.start, range.end - 1])).collect()
    }

    fn span(&mut self, ends: [i64; 2]) -> Span {
        let [first, last] = ends.map(|end| self.terms.number(Type::I32, end.into()));
        Span { first, last }
    }

    fn ends(&self, Interval { min, max, .. }: Interval) -> [i64; 2] {
        [0, 1].map(|at| [min, max][at].and_then(|it| self.terms.as_int(it)).unwrap_or(ANY[at]))
    }

    /// The values of a coordinate, as its variables cover a cell.
    fn range(&mut self, coordinate: Term, cell: &Cell) -> Range<i64> {
        let cell: Cell =
            cell.iter().copied().filter(|it| self.terms.uses(coordinate, it.0)).collect();
        let key = (coordinate, cell);
        if !self.known.contains_key(&key) {
            let [least, greatest] = [0, 1].map(|side| self.extreme(coordinate, &key.1, side));
            self.known.insert(key.clone(), least..greatest + 1);
        }
        self.known[&key].clone()
    }

    /// The least (side 0) or greatest value. The cell with the furthest bound is cut in two until a
    /// corner of it reaches that bound.
    fn extreme(&mut self, coordinate: Term, cell: &Cell, side: usize) -> i64 {
        let sign = [-1, 1][side];
        let mut bound = |cell: &Cell| {
            let ranges: Vec<_> =
                cell.iter().map(|&(root, ends)| (root, self.span(ends).into())).collect();
            let Bounds { graph, returns } = self.bounds;
            let found =
                Intervals::new(&mut self.terms, Some((graph, returns)), ranges).of(coordinate);
            sign * self.ends(found)[side]
        };
        let mut cells = BinaryHeap::from([(bound(cell), cell.clone())]);
        for cuts in 0.. {
            let (furthest, cell) = cells.pop().expect("each cut leaves two");
            let corner = |picks: usize| -> Cell {
                let pick = |(at, &(root, ends)): (usize, &(Term, [i64; 2]))| {
                    (root, [ends[picks >> at & 1]; 2])
                };
                cell.iter().enumerate().map(pick).collect()
            };
            let is_reached = (0..1 << cell.len().min(4)).any(|it| bound(&corner(it)) >= furthest);
            let widest = (0..cell.len()).max_by_key(|&at| cell[at].1[1] - cell[at].1[0]);
            let is_open =
                |&at: &usize| !is_reached && cuts < MAX_BISECTIONS && cell[at].1[0] < cell[at].1[1];
            let Some(at) = widest.filter(is_open) else { return sign * furthest };
            let [first, last] = cell[at].1;
            for ends in [[first, (first + last) >> 1], [((first + last) >> 1) + 1, last]] {
                let mut half = cell.clone();
                half[at].1 = ends;
                cells.push((bound(&half), half));
            }
        }
        unreachable!("the cuts are limited")
    }
}
