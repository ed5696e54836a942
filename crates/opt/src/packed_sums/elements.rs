//! Finds the bytes that a number was unpacked from.

use std::cell::LazyCell;

use manylane_analysis::{Affine, Affines, Provenance, Ranges, before_bitcasts};
use manylane_ir::BinaryOp::{self, *};
use manylane_ir::cfg::Cfg;
use manylane_ir::{CastOp, Function, Op, Query, SecondaryMap, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Context;
use crate::fold::trace_lane;

/// How many bitwise operations are looked through.
const MAX_DEPTH: u32 = 8;

/// One lane of an integer, as a part of a sum.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Number {
    pub value: Value,
    pub lane: u16,
    /// Whether it is read as signed. With `None`, only as many low bits count as the sum has.
    pub signed: Option<bool>,
}

/// Where consecutive bytes come from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    /// A word or a vector.
    Value(Value),
    /// Addresses that differ by constants, in a stretch of one block that writes nothing.
    Memory {
        family: usize,
        stretch: u32,
        /// Whether the next work-item reads from less than a word further on.
        is_sliding: bool,
    },
}

/// `(element >> shift) & mask`, for some element of the source. The shift may be negative.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Field {
    pub source: Source,
    pub shift: i32,
    pub mask: u64,
}

/// Which element of its source a field reads.
#[derive(Clone, Copy)]
pub struct Place {
    /// In bytes, from a start that the source's places share.
    pub position: i64,
    /// The load or other value that holds the element.
    pub holder: Value,
    /// In bytes, from the start of the holder.
    pub offset: u32,
}

/// How a byte or a signed short is put together.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Element {
    pub fields: SmallVec<[Field; 2]>,
    pub bytes: u32,
    pub signed: bool,
}

impl Element {
    pub fn possible_bits(&self) -> u64 {
        self.fields.iter().fold(0, |bits, field| bits | field.mask)
    }
}

/// An element, and the place of each of its fields.
pub struct Located {
    pub element: Element,
    pub places: SmallVec<[Place; 2]>,
}

type Lazy<'a, T> = LazyCell<T, Box<dyn FnOnce() -> T + 'a>>;

/// Reads the numbers of one function. Most functions never need its analyses.
pub struct Reader<'a> {
    pub function: &'a Function,
    lane: Option<Value>,
    /// The width of the sum that is being read.
    pub sum_bits: u32,
    ranges: Lazy<'a, Ranges>,
    provenance: Lazy<'a, Provenance>,
    stretches: Lazy<'a, SecondaryMap<Value, u32>>,
    /// For near objects, and for the rest.
    affines: [Affines<'a>; 2],
    families: FxHashMap<Affine, usize>,
}

fn shifted(bits: u64, right: i32) -> u64 {
    let count = right.unsigned_abs();
    (if right < 0 { bits.checked_shl(count) } else { bits.checked_shr(count) }).unwrap_or(0)
}

fn number_stretches(function: &Function) -> SecondaryMap<Value, u32> {
    let mut stretches = SecondaryMap::new();
    let mut current = 0;
    for &block in &Cfg::of(function).order {
        current += 1;
        for &inst in &function[block].insts {
            current +=
                u32::from(function[inst].op.has_effect() || function[inst].op.is_convergent());
            stretches[inst] = current;
        }
    }
    stretches
}

impl<'a> Reader<'a> {
    pub fn new(function: &'a Function, context: &'a Context, lane: Option<Value>) -> Reader<'a> {
        Reader {
            function,
            lane,
            sum_bits: 0,
            ranges: LazyCell::new(Box::new(|| Ranges::new(function, context))),
            provenance: LazyCell::new(Box::new(|| Provenance::new(function))),
            stretches: LazyCell::new(Box::new(|| number_stretches(function))),
            affines: [32, context.address_bits].map(Affines::modulo),
            families: FxHashMap::default(),
        }
    }

    pub fn bits(&self, number: Number) -> u32 {
        self.function.ty(number.value).bits()
    }

    /// Follows a lane back through the operations that only move it.
    fn origin(&self, mut value: Value, mut lane: u16) -> (Value, u16) {
        let function = self.function;
        loop {
            (value, lane) = trace_lane(function, value, lane);
            match (&function[value].op, &function[value].args[..]) {
                (Op::Extract, &[vector, index])
                    if let Some(index) = function.as_constant(index)
                        && index < function.ty(vector).lanes.into() =>
                {
                    (value, lane) = (vector, index as u16)
                }
                (Op::Const(_), _) => return (value, 0),
                _ => return (value, lane),
            }
        }
    }

    /// The same number, before it was moved or converted.
    pub fn resolve(&self, mut number: Number) -> Number {
        let function = self.function;
        loop {
            (number.value, number.lane) = self.origin(number.value, number.lane);
            let inst = &function[number.value];
            let (&Op::Cast(op), &[source]) = (&inst.op, &inst.args[..]) else { return number };
            let from = function.ty(source);
            let is_sum = matches!(function[source].op, Op::Binary(Add | Sub));
            let fits = |signed| self.ranges.of(function, source).fits(inst.ty.bits(), signed);
            number.signed = match (op, number.signed) {
                _ if !from.is_int() => return number,
                (CastOp::Trunc | CastOp::Zext | CastOp::Sext, None)
                    if from.bits() >= self.sum_bits =>
                {
                    None
                }
                (CastOp::Zext, _) => Some(false),
                (CastOp::Sext, None | Some(true)) => Some(true),
                (CastOp::Trunc, Some(signed)) if is_sum && inst.ty.bits() < 32 && fits(signed) => {
                    Some(signed)
                }
                _ => return number,
            };
            number.value = source;
        }
    }

    /// The operands of an operation, read as its result is.
    pub fn operands(&self, number: Number, op: BinaryOp) -> Option<[Number; 2]> {
        let inst = &self.function[number.value];
        let operand = |index: usize| self.resolve(Number { value: inst.args[index], ..number });
        (inst.op == Op::Binary(op)).then(|| [0, 1].map(operand))
    }

    /// Whether a sum, difference or product cannot wrap in a way that matters.
    pub fn is_exact(&self, number: Number) -> bool {
        let inst = &self.function[number.value];
        let Op::Binary(op) = inst.op else { return false };
        let range = |index: usize| self.ranges.of(self.function, inst.args[index]);
        number.signed.is_none_or(|signed| range(0).is_exact(op, range(1), signed))
    }

    /// The byte or short that a resolved number equals.
    pub fn element(&mut self, number: Number) -> Option<Located> {
        let inst = &self.function[number.value];
        let bits = inst.ty.bits();
        let may_be_negative = number.signed != Some(false);
        if inst.op == Op::Binary(Ashr)
            && let Some(count) = self.function.as_constant(inst.args[1])
            && let Some(kept @ (8 | 16)) = u64::from(bits).checked_sub(count)
            && may_be_negative
        {
            let top = Number { value: inst.args[0], ..number };
            return self.locate(top, count as i32, kept as u32, kept as u32 / 8, true);
        }
        let byte = self.locate(number, 0, bits, 1, bits == 8 && may_be_negative);
        byte.or_else(|| {
            (bits == 16 && may_be_negative).then(|| self.locate(number, 0, 16, 2, true))?
        })
    }

    /// So many `bits` of a number from `shift` on, if they make an element of so many `bytes`.
    fn locate(
        &mut self,
        number: Number,
        shift: i32,
        bits: u32,
        bytes: u32,
        signed: bool,
    ) -> Option<Located> {
        let element = Element { fields: SmallVec::new(), bytes, signed };
        let mut found = Located { element, places: SmallVec::new() };
        self.add_fields(&mut found, number, shift, u64::MAX >> (64 - bits), MAX_DEPTH)?;
        found.element.signed &= bytes == 2 || found.element.possible_bits() >= 128;
        (!found.places.is_empty()).then_some(found)
    }

    /// Adds the fields that make up `(number >> shift) & mask`.
    fn add_fields(
        &mut self,
        found: &mut Located,
        number: Number,
        shift: i32,
        mask: u64,
        depth: u32,
    ) -> Option<()> {
        let function = self.function;
        let (value, lane) = self.origin(number.value, number.lane);
        let inst = &function[value];
        let ones = inst.ty.wrap(u64::MAX);
        let mask = mask & shifted(ones, shift);
        if mask == 0 {
            return Some(());
        }
        let lies_in = |bits: u64| mask & !shifted(bits, shift) == 0;
        let right = inst.args.get(1).and_then(|&arg| function.constant_lane(arg, lane.into()));
        let count = right.map(|raw| (raw % u64::from(inst.ty.bits())) as i32);
        let from = inst.args.first().map(|&arg| function.ty(arg)).filter(|ty| ty.is_int());
        let operand = |index: usize| Number { value: inst.args[index], lane, signed: None };
        let (shift, mask) = match (&inst.op, count) {
            _ if depth == 0 || inst.op.is_floating() => return None,
            (Op::Binary(And), Some(_)) => (shift, mask & shifted(right?, shift)),
            (Op::Binary(Shl), Some(count)) => (shift - count, mask),
            (Op::Binary(Lshr), Some(count)) => (shift + count, mask),
            (Op::Binary(Ashr), Some(count)) if lies_in(ones >> count) => (shift + count, mask),
            (Op::Cast(CastOp::Zext | CastOp::Trunc), _) if from.is_some() => (shift, mask),
            (Op::Cast(CastOp::Sext), _) if lies_in(from?.wrap(u64::MAX)) => (shift, mask),
            (Op::Binary(Or), None) => {
                self.add_fields(found, operand(1), shift, mask, depth - 1)?;
                (shift, mask)
            }
            _ => return self.add_field(found, Number { value, lane, signed: None }, shift, mask),
        };
        self.add_fields(found, operand(0), shift, mask, depth - 1)
    }

    fn add_field(
        &mut self,
        found: &mut Located,
        number: Number,
        shift: i32,
        mask: u64,
    ) -> Option<()> {
        let function = self.function;
        let read = shifted(mask, -shift);
        let skipped = read.trailing_zeros() / 8;
        if (mask | read >> (8 * skipped)) >> (8 * found.element.bytes) != 0 {
            return None;
        }
        let offset = u32::from(number.lane) * self.bits(number) / 8 + skipped;
        let holder = before_bitcasts(function, number.value);
        let (source, start) = match function[holder].op {
            Op::Load(access) if !access.volatile => self.address(holder),
            _ => (Source::Value(holder), 0),
        };
        found.element.fields.push(Field { source, shift: shift - 8 * skipped as i32, mask });
        found.places.push(Place { position: start.checked_add(offset.into())?, holder, offset });
        Some(())
    }

    /// What a load reads from, and where in that it starts.
    fn address(&mut self, load: Value) -> (Source, i64) {
        let function = self.function;
        let pointer = function[load].args[0];
        let is_far = !self.provenance.is_near(pointer);
        let mut address = self.affines[usize::from(is_far)].of(function, pointer);
        let start = std::mem::take(&mut address.constant);
        let is_sliding = address.terms.iter().any(|&(term, factor)| {
            let is_id = matches!(function[term].op, Op::Query(Query::GlobalId | Query::LocalId, 0));
            is_id && factor.unsigned_abs() < 4 || Some(term) == self.lane && factor % 4 != 0
        });
        let next = self.families.len();
        let family = *self.families.entry(address).or_insert(next);
        (Source::Memory { family, stretch: self.stretches[load], is_sliding }, start)
    }
}
