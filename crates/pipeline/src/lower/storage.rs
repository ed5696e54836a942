//! How a function's values lie in memory, and which of them a sliding window keeps.

use manylane_ir::BinaryOp;

use super::bounds::Extent;
use super::graph::{Node, Region};
use super::indices::MAX_MARGIN;
use super::tree::{Loop, LoopMode};
use crate::Type;
use crate::language::op::Op;
use crate::term::{BufferId, Linear, Span, Term, Terms};

/// Storage of a varying size is given its greatest size, if that is at most this many bytes.
const ROUND_UP_LIMIT: i64 = 256 << 10;

/// No address space has room for this many elements.
pub(crate) const MAX_ELEMENTS: i128 = 1 << 47;

/// The most rows of a sliding window that is kept in a ring.
const MAX_FOLD: i64 = 1024;

/// Where each element of one buffer is.
#[derive(Clone)]
pub(crate) struct Layout {
    pub buffer: BufferId,
    pub axes: Vec<StorageAxis>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct StorageAxis {
    pub min: Term,
    pub stride: Term,
    /// The length of the ring that this dimension wraps around.
    pub fold: Option<Term>,
}

/// A dimension that wraps around a ring.
#[derive(Clone, Copy)]
pub(crate) struct Fold {
    pub dimension: usize,
    pub length: i64,
}

impl Layout {
    pub fn offset(&self, terms: &mut Terms, site: &[Term]) -> Term {
        let mut offset = terms.int(0);
        for (axis, &coordinate) in self.axes.iter().zip(site) {
            let index = match axis.fold {
                Some(length) => terms.rem(coordinate, length),
                None => terms.sum(&opened(terms, coordinate).plus(-1, &terms.linear(axis.min))),
            };
            let part = terms.mul(index, axis.stride);
            offset = terms.add(offset, part);
        }
        offset
    }
}

/// A coordinate as a sum, with any small constant that is added to data taken out, so that
/// neighbouring elements have offsets that differ by a constant. That addition cannot have wrapped,
/// since every coordinate that is accessed is checked to be far from the limits of an `int32`.
fn opened(terms: &Terms, coordinate: Term) -> Linear {
    match terms.without_constant(coordinate) {
        (rest, constant) if constant.abs() <= MAX_MARGIN => terms.linear(rest).offset(constant),
        _ => terms.linear(coordinate),
    }
}

/// Lays out `region` of a function, with rows that start a multiple of `line` bytes apart. Returns
/// the axes and the number of elements, an `int64` that is cut off at [`MAX_ELEMENTS`].
pub(crate) fn lay_out(
    terms: &mut Terms,
    node: &Node,
    region: &Region,
    fold: Option<Fold>,
    line: i64,
) -> (Vec<StorageAxis>, Term) {
    let bytes = node.types.iter().map(|ty| i64::from(ty.bytes())).min().unwrap_or(1);
    let mut extents: Vec<Term> = region.iter().map(|&span| terms.length(span)).collect();
    if let Some(Fold { dimension, length }) = fold {
        extents[dimension] = terms.int(length);
    }
    let greatest: Option<Vec<i64>> =
        extents.iter().map(|&it| terms.upper_bound(it, ROUND_UP_LIMIT)).collect();
    if let Some(greatest) = greatest.filter(|it| {
        it.iter().fold(bytes, |all, &it| all.saturating_mul(it.max(1))) <= ROUND_UP_LIMIT
    }) {
        extents = greatest.into_iter().map(|extent| terms.int(extent)).collect();
    }

    let zero = terms.int(0);
    let mut axes = vec![StorageAxis { min: zero, stride: zero, fold: None }; region.len()];
    let mut stride = terms.int(1);
    let mut size = terms.number(Type::I64, 1);
    for (place, &dimension) in node.storage.order.iter().enumerate() {
        let fold = fold.filter(|it| it.dimension == dimension).map(|_| extents[dimension]);
        axes[dimension] = StorageAxis { min: region[dimension].first, stride, fold };
        let mut extent = terms.at_least(extents[dimension], 1);
        if place == 0 && region.len() > 1 {
            extent = padded_row(terms, extent, line / bytes);
        }
        if let Some(&(_, multiple)) = node.storage.alignments.iter().rfind(|it| it.0 == dimension) {
            extent = rounded_up(terms, extent, multiple.into());
        }
        stride = terms.mul(stride, extent);
        size = size_times(terms, size, extent);
    }
    (axes, size)
}

/// The product of a size and an extent, cut off at [`MAX_ELEMENTS`].
fn size_times(terms: &mut Terms, size: Term, extent: Term) -> Term {
    let extent = terms.cast(extent, Type::I64);
    let [limit, shift, coarse_limit] =
        [MAX_ELEMENTS, 16, MAX_ELEMENTS >> 16].map(|it| terms.number(Type::I64, it));
    let mut apply = |op, a, b| terms.make(Op::Binary(op), Type::I64, &[a, b]);
    let product = apply(BinaryOp::Mul, size, extent);
    let cut = apply(BinaryOp::Smin, product, limit);
    // A product that has wrapped shows in one of the upper bits alone.
    let upper = apply(BinaryOp::Ashr, size, shift);
    let coarse = apply(BinaryOp::Mul, upper, extent);
    if terms[size].range.high <= 1 << 32 {
        return cut;
    }
    let is_exact = terms.le(coarse, coarse_limit);
    terms.select(is_exact, cut, limit)
}

/// Rows start on cache lines, and successive ones do not all fall in one set of the cache.
fn padded_row(terms: &mut Terms, extent: Term, line: i64) -> Term {
    match terms.as_int(extent) {
        Some(short) if short <= line || short > 1 << 30 => extent,
        Some(length) => {
            let lines = (length + line - 1) / line;
            terms.int((lines + i64::from(lines % 16 == 0)) * line)
        }
        None => rounded_up(terms, extent, line),
    }
}

fn rounded_up(terms: &mut Terms, extent: Term, multiple: i64) -> Term {
    let padded = terms.offset(extent, multiple - 1);
    let count = terms.div_by(padded, multiple);
    terms.times(count, multiple)
}

/// A window that moves forwards along one dimension as a loop runs.
#[derive(Clone, Copy)]
pub(crate) struct Slide {
    pub dimension: usize,
    /// The first coordinate that earlier iterations have not computed. It may be past the last.
    pub first_new: Term,
    /// What must be in storage at once: a window, and the next too if that is computed ahead.
    pub held: Span,
    /// A ring of this length always has room for that.
    pub fold: Option<i64>,
}

impl Slide {
    /// Finds how the `extent` that each iteration of `around` needs overlaps the one before.
    pub fn find(terms: &mut Terms, node: &Node, extent: &Extent, around: &Loop) -> Option<Slide> {
        if around.first == around.last
            || !matches!(around.kind, LoopMode::Serial | LoopMode::Unrolled(_))
        {
            return None;
        }
        let counter = around.counter;
        let regions = || extent.stages.iter().chain([&extent.whole]);
        let moves = |&at: &usize| {
            regions().any(|it| it[at].ends().iter().any(|&end| terms.uses(end, counter)))
        };
        let moving: Vec<usize> = (0..extent.whole.len()).filter(moves).collect();
        let slides = |&at: &usize| node.is_pure_in(at) && node.bounds[at].is_none();
        let dimension = match moving[..] {
            [] => (0..extent.whole.len()).rfind(slides)?,
            [only] => Some(only).filter(slides)?,
            _ => return None,
        };
        let Span { first, last } = extent.whole[dimension];
        if !terms.never_falls(first, counter) || !terms.never_falls(last, counter) {
            return None;
        }
        let before = terms.offset(counter, -1);
        let done = terms.substitute(last, counter, before);
        let next = terms.offset(done, 1);
        let starting = terms.le(counter, around.first);
        let steady = terms.max(first, next);
        let after = terms.offset(counter, node.storage.is_async.into());
        let held = Span { first, last: terms.substitute(last, counter, after) };
        let length = terms.length(held);
        // A ring along the rows would break vectors apart.
        let fold =
            terms.upper_bound(length, MAX_FOLD).filter(|_| node.storage.order[0] != dimension);
        let fold = fold.map(|length| (length.max(1) as u64).next_power_of_two() as i64);
        Some(Slide { dimension, first_new: terms.select(starting, first, steady), held, fold })
    }
}
