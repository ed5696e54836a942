//! Shuffles between a vector for each component and the order that components have in memory.
//!
//! ```text
//! components    x0 x1 x2 x3 | x4 x5 x6 x7        interleaved    x0 y0 x1 y1 | x4 y4 x5 y5
//!               y0 y1 y2 y3 | y4 y5 y6 y7                       x2 y2 x3 y3 | x6 y6 x7 y7
//! ```
//!
//! Every shuffle stays within *blocks* of a register, divided by `|` above, because processors have
//! cheap instructions for that. Whole blocks are moved by the loads and stores.

use manylane_ir::{Builder, Value};

use super::forms::Values;

/// From components to interleaved vectors.
pub fn interleave(b: &mut Builder, mut vectors: Values, block: u16) -> Values {
    let count = vectors.len() as u16;
    if blends(b, &vectors, block) {
        let spread = |(component, &vector): (u16, &Value)| {
            let mut picks = vec![0; block.into()];
            (0..block)
                .for_each(|lane| picks[usize::from((lane * count + component) % block)] = lane);
            within_blocks(b, vector, vector, block, |lane| (0, picks[usize::from(lane)]))
        };
        let spread: Values = (0..).zip(&vectors).map(spread).collect();
        return permute(b, &spread, block, |vector, lane| ((vector * block + lane) % count, lane));
    }
    if !count.is_power_of_two() {
        let source = |vector, lane| {
            let element = vector * block + lane;
            (element % count, element / count)
        };
        return permute(b, &vectors, block, source);
    }
    for _ in 0..count.ilog2() {
        let (low, high) = vectors.split_at(vectors.len() / 2);
        let zip = |(&x, &y)| {
            [0, block / 2].map(|half| within_blocks(b, x, y, block, |i| (i % 2, half + i / 2)))
        };
        vectors = low.iter().zip(high).flat_map(zip).collect();
    }
    vectors
}

/// From interleaved vectors to components.
pub fn deinterleave(b: &mut Builder, mut vectors: Values, block: u16) -> Values {
    let count = vectors.len() as u16;
    if count == block {
        // A square is its own inverse, and zipping is the cheaper way.
        return interleave(b, vectors, block);
    }
    if blends(b, &vectors, block) {
        let holder = |component, lane| {
            (0..count).find(|vector| (vector * block + lane) % count == component)
        };
        let blended = permute(b, &vectors, block, |component, lane| {
            (holder(component, lane).unwrap_or(0), lane)
        });
        let order = |(component, vector): (u16, Value)| {
            within_blocks(b, vector, vector, block, |lane| (0, (lane * count + component) % block))
        };
        return (0..).zip(blended).map(order).collect();
    }
    if !count.is_power_of_two() {
        let source = |component, lane| {
            let element = lane * count + component;
            (element / block, element % block)
        };
        return permute(b, &vectors, block, source);
    }
    for _ in 0..count.ilog2() {
        let mut unzipped = Values::new();
        for parity in 0..2 {
            let source = |i| ((2 * i + parity) / block, (2 * i + parity) % block);
            let pairs = vectors.chunks(2);
            unzipped.extend(pairs.map(|pair| within_blocks(b, pair[0], pair[1], block, source)));
        }
        vectors = unzipped;
    }
    vectors
}

/// With an odd count, a component is in different lanes of each interleaved vector. So it can be
/// blended into one, and permuted once. That pays on HVX, which cannot permute two registers
/// together.
fn blends(b: &Builder, vectors: &[Value], block: u16) -> bool {
    vectors.len() > 1
        && vectors.len() % 2 == 1
        && b.ty(vectors[0]).with_lanes(block).bytes(32) == 128
}

/// The lanes whose components the interleaved vector `index` holds, in order. `count` is a power of
/// two.
pub fn lanes_of_interleaved(
    index: u16,
    count: u16,
    block: u16,
    lanes: u16,
) -> impl Iterator<Item = u16> {
    let share = block / count;
    let starts = (index * share..lanes).step_by(block.into());
    starts.flat_map(move |start| start..start + share)
}

/// Builds as many vectors as it is given, by `source(vector, lane) = (from vector, from lane)`.
fn permute(
    b: &mut Builder,
    vectors: &[Value],
    block: u16,
    source: impl Fn(u16, u16) -> (u16, u16),
) -> Values {
    let build = |target| {
        let mut result = vectors[0];
        for (index, &next) in (0..).zip(vectors).skip(1) {
            result = within_blocks(b, result, next, block, |lane| match source(target, lane) {
                (from, from_lane) if from == index => (1, from_lane),
                (0, from_lane) if index == 1 => (0, from_lane),
                _ => (0, lane),
            });
        }
        result
    };
    (0..vectors.len() as u16).map(build).collect()
}

/// Shuffles each block of `x` and `y` alike, by `source(lane) = (0 for x or 1 for y, from lane)`.
fn within_blocks(
    b: &mut Builder,
    x: Value,
    y: Value,
    block: u16,
    source: impl Fn(u16) -> (u16, u16),
) -> Value {
    let lanes = b.ty(x).lanes;
    let pick = |lane: u16| {
        let (operand, from) = source(lane % block);
        operand * lanes + lane / block * block + from
    };
    b.shuffle(&[x, y], (0..lanes).map(pick))
}
