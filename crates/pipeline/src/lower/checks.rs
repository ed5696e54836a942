//! What a pipeline checks before it touches a buffer.

use manylane_ir::UnaryOp;

use super::bounds::{Bounds, Extent, Extents, nonempty};
use super::graph::{Graph, Promise, Region, Stage};
use super::indices::{self, MAX_MARGIN};
use super::interval::{Interval, Intervals};
use super::magnitude::Magnitude;
use super::storage::MAX_ELEMENTS;
use super::tree::{Failure, Stmt, code};
use crate::language::op::Op;
use crate::language::schedule::Step;
use crate::term::{NodeId, Span, Term, Terms};
use crate::{Result, Type};

/// The greatest offset of 32 bits that leaves room for a margin beside it.
const MAX_OFFSET: i128 = (1 << 31) - (1 << 20);

/// How far the code of a pipeline can reach within one buffer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// Offsets have 64 bits.
    Anywhere,
    /// They count elements in 32 bits, as a GPU's do.
    Elements,
    /// Addresses themselves have 32 bits.
    Bytes,
}

impl Reach {
    /// The most elements of this many bytes, and how a message puts that.
    pub fn limit(self, bytes: u32) -> (i128, &'static str) {
        match self {
            Reach::Anywhere => ((MAX_ELEMENTS - 1) / i128::from(bytes), "128 TiB"),
            Reach::Elements => (MAX_OFFSET, "2^31 elements"),
            Reach::Bytes => (MAX_OFFSET / i128::from(bytes), "2 GiB"),
        }
    }
}

#[derive(Default)]
pub(crate) struct Checks {
    pub failures: Vec<Failure>,
}

impl Checks {
    /// A check within a loop, unless it cannot fail.
    pub fn check(
        &mut self,
        terms: &Terms,
        holds: Term,
        code: i32,
        message: impl FnOnce() -> String,
    ) -> Option<Stmt> {
        (terms.as_int(holds) != Some(1)).then(|| {
            self.failures.push(Failure { code, message: message() });
            Stmt::Check(holds, self.failures.len() - 1)
        })
    }

    /// A check that every run makes, so that one which must fail is an error now.
    pub fn require(
        &mut self,
        terms: &Terms,
        holds: Term,
        code: i32,
        message: String,
    ) -> Result<Option<Stmt>> {
        match terms.as_int(holds) {
            Some(0) => Err(Failure { code, message }.error()),
            _ => Ok(self.check(terms, holds, code, || message)),
        }
    }

    /// Checks that `needed` lies within `available`. `subject` says what is too small. Of the
    /// `readers`, those are named that may read outside it.
    pub fn contains(
        &mut self,
        terms: &mut Terms,
        available: &Region,
        needed: &Region,
        code: i32,
        subject: &str,
        readers: &[(String, Option<Region>)],
    ) -> Result<Vec<Stmt>> {
        let mut checks = Vec::new();
        for (dimension, (has, needs)) in available.iter().zip(needed).enumerate() {
            let covers = |terms: &mut Terms, needs: &Span| {
                let ends = [terms.le(has.first, needs.first), terms.le(needs.last, has.last)];
                terms.all(ends)
            };
            let holds = covers(terms, needs);
            let mut message = format!("{subject} is too small in dimension {dimension}");
            if let [Some(a), Some(b), Some(c), Some(d)] =
                [needs.first, needs.last, has.first, has.last].map(|it| terms.as_int(it))
            {
                message += &format!(": {a} to {b} is needed, but it has {c} to {d}");
            }
            let mut strays = |region: &Region| {
                let holds = covers(terms, &region[dimension]);
                terms.as_int(holds) != Some(1)
            };
            let named = readers.iter().filter(|it| it.1.as_ref().is_none_or(&mut strays));
            let names: Vec<&str> = named.map(|it| &it.0[..]).collect();
            if !names.is_empty() {
                message += &format!(" (read by {})", names.join(", "));
            }
            checks.extend(self.require(terms, holds, code, message)?);
        }
        Ok(checks)
    }

    /// Checks that every coordinate and extent, and all that `indices` has made exact, is within
    /// its limit. All else that lowering computes from them then cannot overflow.
    pub fn ranges(
        &mut self,
        terms: &mut Terms,
        bounds: Bounds,
        extents: &Extents,
    ) -> Result<Vec<Stmt>> {
        let graph = bounds.graph;
        let mut subjects = Vec::new();
        for (position, parameter) in graph.parameters.iter().enumerate() {
            let region = graph.region_of(terms, position);
            let mut sizes = Sizes { terms, all: Vec::new() };
            region.into_iter().for_each(|span| sizes.add_span(span));
            subjects.push((&parameter.name[..], sizes.all));
        }
        for (id, node) in graph.computed().rev() {
            let Some(extent) = &extents[id] else { continue };
            let mut sizes = Sizes { terms, all: Vec::new() };
            sizes.add_function(bounds, id, extent);
            subjects.push((node.name(), sizes.all));
        }
        let mut code = code::OUT_OF_BOUNDS;
        if terms.assumes_small {
            code = code::ASSUMPTION;
            subjects = vec![("the call", subjects.into_iter().flat_map(|(_, all)| all).collect())];
        }
        // The slack allows for the margin of an index and for the rounding of floats.
        let limit = float(terms, indices::limit(terms) + 2.0 * MAX_MARGIN as f64);
        let mut checks = Vec::new();
        for (name, mut sizes) in subjects {
            sizes.sort_unstable();
            sizes.dedup();
            let Some(largest) = sizes.into_iter().reduce(|a, b| terms.max(a, b)) else { continue };
            let holds = terms.le(largest, limit);
            let message = format!("a coordinate of {name} overflows int32, or comes close to it");
            checks.extend(self.require(terms, holds, code, message)?);
        }
        Ok(checks)
    }

    /// Checks what was promised of each buffer, and that the code can reach all of it.
    pub fn buffers(&mut self, terms: &mut Terms, graph: &Graph, reach: Reach) -> Result<Vec<Stmt>> {
        let mut checks = Vec::new();
        for &Promise { parameter, dimension, field, actual, promised } in &graph.promises {
            let name = &graph.parameters[parameter].name;
            let found = terms.as_int(actual).map_or(String::new(), |it| format!(", but is {it}"));
            let message =
                format!("the {field} of {name} in dimension {dimension} must be {promised}{found}");
            let promised = terms.int(promised.into());
            let holds = terms.eq(actual, promised);
            checks.extend(self.require(terms, holds, code::CONSTRAINT_VIOLATED, message)?);
        }
        for (parameter, shape) in
            graph.parameters.iter().zip(&graph.shapes).filter(|_| reach != Reach::Anywhere)
        {
            let (limit, amount) = reach.limit(parameter.ty.bytes());
            let limit = terms.number(Type::I64, limit);
            let span = span(terms, shape);
            let holds = terms.make(Op::less(Type::I64), Type::Bool, &[span, limit]);
            let message = format!("the buffer {} spans {amount} or more", parameter.name);
            checks.extend(self.require(terms, holds, code::TOO_LARGE, message)?);
        }
        Ok(checks)
    }
}

/// How many elements lie between the first and the last address of a buffer, as an `int64`. One of
/// 2³¹ or more may be understated.
pub(super) fn span(terms: &mut Terms, shape: &[[Term; 3]]) -> Term {
    let wide = Type::I64;
    let limit = terms.number(wide, 1 << 31);
    let mut span = terms.number(wide, 1);
    for &[_, extent, stride] in shape {
        let extent = terms.at_least(extent, 1);
        let steps = terms.offset(extent, -1);
        let distance = terms.make(Op::Unary(UnaryOp::Abs), Type::U32, &[stride]);
        let factors = [steps, distance].map(|factor| terms.cast(factor, wide));
        let reach = terms.make(Op::mul(wide), wide, &factors);
        let reach = terms.min(reach, limit);
        span = terms.make(Op::add(wide), wide, &[span, reach]);
    }
    span
}

fn float(terms: &mut Terms, value: f64) -> Term {
    terms.constant(Type::F32, Type::F32.bits_of_float(value))
}

/// Collects the sizes that a call must keep within the limit. They are floats, so that working
/// them out cannot itself wrap.
struct Sizes<'a> {
    terms: &'a mut Terms,
    all: Vec<Term>,
}

impl Sizes<'_> {
    fn combined(&mut self, op: fn(Type) -> Op, a: Term, b: Term) -> Term {
        self.terms.make(op(Type::F32), Type::F32, &[a, b])
    }

    fn size(&mut self, number: Term) -> Term {
        let number = self.terms.cast(number, Type::F32);
        self.terms.make(Op::Unary(UnaryOp::Fabs), Type::F32, &[number])
    }

    /// If `last` or the extent has wrapped, the sum of `first` and the extent is 2³² from `last`,
    /// and so is past the limit.
    fn add_span(&mut self, Span { first, last }: Span) {
        let extent = self.terms.extent(first, last);
        // Without their margins, the stages of a stencil have one span to check between them.
        let [start, length] = [first, extent].map(|end| {
            let sum = self.terms.linear(end);
            let margin = if sum.constant.abs() <= MAX_MARGIN / 4 { sum.constant } else { 0 };
            let end = self.terms.offset(end, -margin);
            self.terms.cast(end, Type::F32)
        });
        let end = self.combined(Op::add, start, length);
        let sizes = [start, length, end].map(|it| self.size(it));
        self.all.extend(sizes);
    }

    fn add_function(&mut self, bounds: Bounds, id: NodeId, extent: &Extent) {
        let node = &bounds.graph.nodes[id];
        for &span in extent.whole.iter().chain(node.bounds.iter().flatten()) {
            self.add_span(span);
        }
        for (stage, region) in node.stages.iter().zip(&extent.stages) {
            stage.fixed_roots().for_each(|(_, span)| self.add_span(span));
            let ranges = nonempty(self.terms, stage, region);
            self.add_loops(stage, &ranges);
            for magnitude in &stage.assumed {
                self.add_magnitude(magnitude, stage, &ranges);
            }
        }
    }

    /// The extents that a fusion multiplies, and that a split rounds up to a large factor.
    fn add_loops(&mut self, stage: &Stage, ranges: &Region) {
        let one = float(self.terms, 1.0);
        let mut extents = vec![one; stage.loops.numbers];
        for (size, &span) in extents.iter_mut().zip(ranges) {
            let extent = self.terms.length(span);
            *size = self.size(extent);
        }
        for (step, &factor) in stage.loops.steps.iter().zip(&stage.factors) {
            match *step {
                Step::Split { old, outer, inner, .. } => {
                    let factor = self.terms.at_least(factor, 1);
                    extents[inner] = self.size(factor);
                    let rounded_up = self.combined(Op::add, extents[old], extents[inner]);
                    let divide = |_| Op::Binary(manylane_ir::BinaryOp::Fdiv);
                    extents[outer] = self.combined(divide, rounded_up, extents[inner]);
                    let is_large = self.terms[factor].range.high > MAX_MARGIN.into();
                    self.all.extend(is_large.then_some(rounded_up));
                }
                Step::Fuse { inner, outer, fused } => {
                    extents[fused] = self.combined(Op::mul, extents[inner], extents[outer]);
                    self.all.push(extents[fused]);
                }
            }
        }
    }

    fn add_magnitude(&mut self, magnitude: &Magnitude, stage: &Stage, ranges: &Region) {
        let mut total = float(self.terms, 0.0);
        for (leaves, coefficient) in magnitude.monomials() {
            let mut product = float(self.terms, coefficient);
            for &leaf in leaves {
                let variables = stage.root_intervals(ranges);
                let Interval { min, max, .. } =
                    Intervals::new(self.terms, None, variables).of(leaf);
                let [below, above] = [min, max].map(|end| match end {
                    Some(end) => self.size(end),
                    None => float(self.terms, f32::MAX.into()),
                });
                let size = self.terms.max(below, above);
                product = self.combined(Op::mul, product, size);
            }
            total = self.combined(Op::add, total, product);
        }
        self.all.push(total);
    }
}
