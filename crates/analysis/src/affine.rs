//! Integers and pointers as a constant plus multiples of other values.
//!
//! ```
//! # use manylane_analysis::Affines;
//! # let module: manylane_ir::Module = "fn @f(x: i32, y: i32) -> i32 { start:
//! next = add x, i32 1
//! scaled = shl next, i32 2
//! offset = sub scaled, y
//! return offset
//! # }".parse()?;
//! # let function = module.functions.values().next().unwrap();
//! # let (&[x, y], offset) = (function.params(), function.instructions().last().unwrap()) else { panic!() };
//! let form = Affines::modulo(32).of(function, offset);
//! assert_eq!((&form.terms[..], form.constant), (&[(x, 4), (y, -1)][..], 4));
//! # Ok::<(), manylane_ir::ParseError>(())
//! ```
//!
//! Arithmetic wraps, so a form holds modulo a power of two. An offset into a
//! [near](manylane_ir::NEAR_LIMIT) object is known from its low 32 bits, so most passes ask for
//! those, and then see through every conversion between 32 and 64 bits.

use manylane_ir::{BinaryOp, CastOp, Function, Op, Value};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::Ranges;

/// How many operations that no earlier question has seen are looked through.
const DEEPEST: u32 = 12;

/// `constant + Σ factor × value`. A value that is narrower than the modulus counts as signed.
///
/// The terms are the reason that no simpler form was found: each is a value that is not linear in
/// its operands, that may have wrapped in fewer bits, or that is a longer sum than
/// [`Affine::MOST_TERMS`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Affine {
    /// Each value once, in order, with a factor that is not 0.
    pub terms: SmallVec<[(Value, i64); 4]>,
    pub constant: i64,
}

impl Affine {
    /// A longer sum is taken as one term, which keeps the analysis linear. The pointer that an
    /// address starts from is not counted.
    pub const MOST_TERMS: usize = 8;

    pub fn term(value: Value) -> Affine {
        Affine { terms: smallvec![(value, 1)], constant: 0 }
    }

    /// `self + factor × other`, with each number wrapped to a signed integer of so many bits.
    pub fn plus(mut self, other: &Affine, factor: i64, bits: u32) -> Affine {
        let add = |sum: i64, times: i64| {
            sum.wrapping_add(times.wrapping_mul(factor)) << (64 - bits) >> (64 - bits)
        };
        self.constant = add(self.constant, other.constant);
        for &(value, times) in &other.terms {
            match self.terms.binary_search_by_key(&value, |&(value, _)| value) {
                Ok(index) => {
                    let (_, own) = &mut self.terms[index];
                    *own = add(*own, times);
                }
                Err(index) => self.terms.insert(index, (value, add(0, times))),
            }
        }
        self.terms.retain(|&mut (_, times)| times != 0);
        self
    }
}

/// Finds the affine forms of one function's scalars, and remembers them. It outlives edits that keep
/// the meaning of values.
pub struct Affines<'a> {
    bits: u32,
    ranges: Option<&'a Ranges>,
    known: FxHashMap<Value, Affine>,
}

impl<'a> Affines<'a> {
    /// For forms that are right in the low `bits` bits.
    pub fn modulo(bits: u32) -> Affines<'a> {
        Affines { bits, ranges: None, known: FxHashMap::default() }
    }

    /// For forms that are right in all 64 bits. They see through narrower arithmetic wherever the
    /// ranges show that it does not wrap.
    pub fn exact(ranges: &'a Ranges) -> Affines<'a> {
        Affines { ranges: Some(ranges), ..Affines::modulo(64) }
    }

    pub fn of(&mut self, function: &Function, value: Value) -> Affine {
        self.at_depth(function, value, 0)
    }

    fn at_depth(&mut self, function: &Function, value: Value, depth: u32) -> Affine {
        if let Some(constant) = function.as_signed(value) {
            let unwrapped = Affine { terms: SmallVec::new(), constant };
            return Affine::default().plus(&unwrapped, 1, self.bits);
        }
        if let Some(known) = self.known.get(&value) {
            return known.clone();
        }
        let operands = linear_operands(function, value);
        let mut form = Affine::term(value);
        if !operands.is_empty() && depth < DEEPEST && self.keeps_low_bits(function, value) {
            let sum = operands.into_iter().fold(Affine::default(), |sum, (operand, factor)| {
                sum.plus(&self.at_depth(function, operand, depth + 1), factor, self.bits)
            });
            let offsets = sum.terms.iter().filter(|&&(term, _)| !function.ty(term).is_ptr());
            if offsets.count() <= Affine::MOST_TERMS {
                form = sum;
            }
            self.known.insert(value, form.clone());
        }
        form
    }

    /// Whether wrapping and conversion leave a linear instruction equal to its sum, in our bits.
    fn keeps_low_bits(&self, function: &Function, value: Value) -> bool {
        let inst = &function[value];
        let is_wide = |value: Value| function.ty(value).lane_bits(64) >= self.bits;
        if inst.op == Op::PtrAdd || is_wide(value) && is_wide(inst.args[0]) {
            return true;
        }
        let Some(ranges) = self.ranges else { return false };
        let range = |index: usize| ranges.of(function, inst.args[index]);
        match inst.op {
            Op::Binary(op) => range(0).is_exact(op, range(1), true),
            Op::Cast(CastOp::Zext) => range(0).is_non_negative(),
            Op::Cast(CastOp::Trunc) => range(0).fits_signed(inst.ty.bits()),
            _ => true,
        }
    }
}

/// The operands and factors of which a scalar is the sum, as long as nothing wraps. It has none if it
/// is not such a sum. This is one step, for analyses that carry a domain of their own through sums.
pub fn linear_operands(function: &Function, value: Value) -> SmallVec<[(Value, i64); 2]> {
    let inst = &function[value];
    let factor = || function.as_signed(inst.args[1]);
    match (&inst.op, &inst.args[..]) {
        _ if inst.ty.is_vector() => SmallVec::new(),
        (Op::PtrAdd | Op::Binary(BinaryOp::Add), &[x, y]) => smallvec![(x, 1), (y, 1)],
        (Op::Binary(BinaryOp::Sub), &[x, y]) => smallvec![(x, 1), (y, -1)],
        (Op::Binary(BinaryOp::Mul), &[x, _]) if let Some(factor) = factor() => {
            smallvec![(x, factor)]
        }
        (Op::Binary(BinaryOp::Shl), &[x, _]) if let Some(count) = factor() => {
            smallvec![(x, 1 << (count as u32 % inst.ty.bits()))]
        }
        (Op::Cast(CastOp::Sext | CastOp::Zext | CastOp::Trunc), &[x])
            if function.ty(x).is_int() =>
        {
            smallvec![(x, 1)]
        }
        _ => SmallVec::new(),
    }
}

/// Splits a pointer into a base and the constant number of bytes added to it last.
pub fn constant_offset(function: &Function, mut pointer: Value) -> (Value, i64) {
    let mut total = 0i64;
    while function[pointer].op == Op::PtrAdd
        && let [base, offset] = function[pointer].args[..]
        && let Some(bytes) = function.as_signed(offset)
    {
        (pointer, total) = (base, total.wrapping_add(bytes));
    }
    (pointer, total)
}

/// Looks through the casts that keep a value's bits.
pub fn before_bitcasts(function: &Function, mut value: Value) -> Value {
    while function[value].op == Op::Cast(CastOp::Bitcast) {
        value = function[value].args[0];
    }
    value
}

/// Splits off the constant that is added to an integer or pointer.
pub fn split_sum(function: &Function, value: Value) -> (Value, i64) {
    let data = &function[value];
    match data.op {
        Op::Binary(BinaryOp::Add) if let Some(amount) = function.as_signed(data.args[1]) => {
            (data.args[0], amount)
        }
        _ => constant_offset(function, value),
    }
}
