//! Writes a sum again, with an [`Op::PackedSum`] for each series of its terms.

use manylane_ir::BinaryOp::*;
use manylane_ir::{CastOp, Op, PackedOp, Type, Value};
use rustc_hash::FxHashMap;

use super::elements::{Element, Place, Source};
use super::terms::{Addend, Formula, Series, Sum};
use crate::Folder;

/// A value for some bytes of memory, by the load that holds the first, its offset there, and the type.
pub type WideLoads = FxHashMap<(Value, u32, Type), Value>;

impl Series {
    pub fn bytes(&self) -> u32 {
        self.terms.len() as u32 * self.formula.element_bytes()
    }

    /// The places of the first term's fields.
    pub fn start(&self) -> &[Place] {
        &self.terms[0].1
    }

    /// The words that hold its elements. `psadbw` sums eight bytes at once.
    pub fn word_type(&self, keeps_vectors: bool) -> Type {
        let is_distance = match &self.formula {
            Formula::Plain(element) => !element.signed,
            formula => matches!(formula, Formula::Distance(_)),
        };
        let word =
            if is_distance && keeps_vectors && self.bytes() >= 8 { Type::I64 } else { Type::I32 };
        word.with_lanes((8 * self.bytes() / word.bits()) as u16)
    }
}

/// A partial sum, which counts once or so many times as `weight` says.
struct Accumulator {
    value: Value,
    negated: bool,
    weight: Option<Addend>,
}

pub struct Writer<'w, 'a> {
    pub folder: &'w mut Folder<'a>,
    pub loads: &'w WideLoads,
    pub keeps_vectors: bool,
}

/// The constant with `raw` in each of its elements of so many bytes.
fn repeated(raw: u64, bytes: u32) -> u64 {
    u64::MAX / (u64::MAX >> (64 - 8 * bytes)) * raw
}

impl Writer<'_, '_> {
    pub fn sum(&mut self, sum: &Sum) -> Value {
        let ty = self.folder.ty(sum.root);
        let mut accumulators = Vec::new();
        let mut total = self.folder.constant(ty, 0);
        let add = |folder: &mut Folder, total: &mut Value, term, negated| {
            *total = folder.binary(if negated { Sub } else { Add }, *total, term);
        };
        for addend in &sum.others {
            let term = self.addend(Addend { negated: false, ..*addend }, ty);
            add(self.folder, &mut total, term, addend.negated);
        }
        // A word's instruction adds to the rest of the sum for nothing.
        if ty == Type::I32 && sum.series.iter().all(|it| it.word_type(self.keeps_vectors) == ty) {
            let value = std::mem::replace(&mut total, self.folder.constant(ty, 0));
            accumulators.push(Accumulator { value, negated: false, weight: None });
        }
        for series in &sum.series {
            self.accumulate(series, &mut accumulators);
            if let Formula::Product([x, y]) = &series.formula
                && let (Some(x), Some(y)) = (x.bias, y.bias)
            {
                let [x, y] = [x, y].map(|bias| self.addend(bias, ty));
                let each = self.folder.binary(Mul, x, y);
                let all = self.folder.binary_imm(Mul, each, series.terms.len() as u64);
                add(self.folder, &mut total, all, series.terms[0].0.negated);
            }
        }
        for Accumulator { mut value, negated, weight } in accumulators {
            if let words = self.folder.ty(value)
                && words.is_vector()
            {
                value = self.folder.emit(Op::Reduce(Add), words.element(), &[value]);
            }
            value = self.folder.resize(value, ty, true);
            if let Some(weight) = weight {
                let weight = self.addend(weight, ty);
                value = self.folder.binary(Mul, value, weight);
            }
            add(self.folder, &mut total, value, negated);
        }
        total
    }

    fn addend(&mut self, Addend { number, negated }: Addend, ty: Type) -> Value {
        let lane = self.folder.extract(number.value, number.lane);
        let value = self.folder.resize(lane, ty, number.signed == Some(true));
        self.folder.binary_imm(Mul, value, if negated { u64::MAX } else { 1 })
    }

    /// A product of biased factors is multiplied out: `(x + p)(y + q) = xy + qx + py + pq`.
    fn accumulate(&mut self, series: &Series, accumulators: &mut Vec<Accumulator>) {
        let ty = series.word_type(self.keeps_vectors);
        let mut places = series.start().iter();
        let elements = series.formula.elements();
        let mut words: Vec<Value> =
            elements.iter().map(|element| self.pack(element, &mut places, ty)).collect();
        let mut steps = Vec::new();
        match &series.formula {
            Formula::Plain(element) => steps.push((self.total_of(element, words[0]), None)),
            Formula::Distance([x, _]) | Formula::SquaredDistance([x, _]) => {
                // Adding 128 to both makes them unsigned, and keeps their distance.
                let flip = if x.signed { repeated(128, 1) } else { 0 };
                words.iter_mut().for_each(|word| *word = self.folder.binary_imm(Xor, *word, flip));
                let is_plain = matches!(series.formula, Formula::Distance(_));
                let op = if is_plain { PackedOp::AbsDiff } else { PackedOp::SquaredDiff };
                steps.push(((op, [words[0], words[1]]), None));
            }
            Formula::Product([x, y]) => {
                steps.push((dot_product([&x.element, &y.element], [words[0], words[1]]), None));
                for (factor, word, other) in [(x, words[0], y), (y, words[1], x)] {
                    if other.bias.is_some() {
                        steps.push((self.total_of(&factor.element, word), other.bias));
                    }
                }
            }
        }
        let negated = series.terms[0].0.negated;
        let ty = if self.keeps_vectors { ty } else { ty.element() };
        for ((op, [x, y]), weight) in steps {
            let folder = &mut *self.folder;
            let is_alike = |it: &Accumulator| {
                (folder.ty(it.value), it.negated, it.weight) == (ty, negated, weight)
            };
            let index = accumulators.iter().position(is_alike).unwrap_or_else(|| {
                accumulators.push(Accumulator { value: folder.constant(ty, 0), negated, weight });
                accumulators.len() - 1
            });
            let sum = &mut accumulators[index].value;
            for lane in 0..folder.ty(x).lanes / ty.lanes {
                let [x, y] =
                    [x, y].map(|it| if ty.is_vector() { it } else { folder.extract(it, lane) });
                *sum = folder.emit(Op::PackedSum(op), ty, &[x, y, *sum]);
            }
        }
    }

    /// The operation and operands that add up the elements of `words`.
    fn total_of(&mut self, element: &Element, words: Value) -> (PackedOp, [Value; 2]) {
        let ty = self.folder.ty(words);
        let ones = self.folder.constant(ty, repeated(1, element.bytes));
        match (element.bytes, element.signed) {
            (1, false) => (PackedOp::AbsDiff, [words, self.folder.constant(ty, 0)]),
            (1, true) => (PackedOp::SmallDot, [ones, words]),
            _ => (PackedOp::ShortDot, [ones, words]),
        }
    }

    /// The words of type `ty` that hold an element and those that follow it.
    fn pack<'p>(
        &mut self,
        element: &Element,
        places: &mut impl Iterator<Item = &'p Place>,
        ty: Type,
    ) -> Value {
        let mut packed = self.folder.constant(ty, 0);
        for (field, place) in element.fields.iter().zip(places) {
            let words = match field.source {
                Source::Memory { .. } => self.loads[&(place.holder, place.offset, ty)],
                Source::Value(holder) => self.part_of(holder, place.offset, ty),
            };
            let shift = if field.shift < 0 { Shl } else { Lshr };
            let moved = self.folder.binary_imm(shift, words, field.shift.unsigned_abs().into());
            let kept = self.folder.binary_imm(And, moved, repeated(field.mask, element.bytes));
            packed = self.folder.binary(Or, packed, kept);
        }
        packed
    }

    /// The bytes of `whole` from `offset` on, as a value of type `ty`.
    fn part_of(&mut self, whole: Value, offset: u32, ty: Type) -> Value {
        let folder = &mut *self.folder;
        let size = folder.context().bytes(folder.ty(whole));
        let wanted = folder.context().bytes(ty);
        // The widest pieces, since a gang takes them apart one by one.
        let piece = 1 << (size | offset | wanted | (ty.bits() / 8)).trailing_zeros();
        let pieces = Type::int(8 * piece).with_lanes((size / piece) as u16);
        let mut part = folder.cast(CastOp::Bitcast, whole, pieces);
        let picks = (offset / piece) as u16..((offset + wanted) / piece) as u16;
        part = match picks.len() as u16 {
            1 => folder.extract(part, picks.start),
            lanes => folder.emit(Op::Shuffle(picks.collect()), pieces.with_lanes(lanes), &[part]),
        };
        folder.cast(CastOp::Bitcast, part, ty)
    }
}

fn dot_product([x, y]: [&Element; 2], [a, b]: [Value; 2]) -> (PackedOp, [Value; 2]) {
    let is_small = |element: &Element| element.possible_bits() < 128;
    let reads_as_signed = |element: &Element| element.signed || is_small(element);
    match () {
        _ if x.bytes == 2 => (PackedOp::ShortDot, [a, b]),
        _ if is_small(x) && reads_as_signed(y) => (PackedOp::SmallDot, [a, b]),
        _ if is_small(y) && x.signed => (PackedOp::SmallDot, [b, a]),
        _ if x.signed && y.signed => (PackedOp::SignedDot, [a, b]),
        _ if reads_as_signed(y) => (PackedOp::MixedDot, [a, b]),
        _ if reads_as_signed(x) => (PackedOp::MixedDot, [b, a]),
        _ => (PackedOp::UnsignedDot, [a, b]),
    }
}
