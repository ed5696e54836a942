//! An address as the start of an object and a sum of 32-bit terms.
//!
//! An offset into a near object is exact in wrapping 32-bit arithmetic, so it may be regrouped freely.

use manylane_analysis::{Affine, Ranges};
use manylane_ir::{BinaryOp, Block, Builder, CastOp, Function, Op, Query, Type, Value};

/// The widest access that a thread makes.
pub const ACCESS_BYTES: u32 = 16;

/// Takes the pointer out of an address, which leaves the offset from it.
pub fn take_pointer(function: &Function, address: &mut Affine) -> Option<Value> {
    let index = address.terms.iter().position(|&(value, _)| function.ty(value).is_ptr())?;
    Some(address.terms.remove(index).0)
}

/// Whether a pointer is that of a parameter or a variable.
pub fn is_start(function: &Function, pointer: Value) -> bool {
    function.params().contains(&pointer)
        || matches!(function[pointer].op, Op::GlobalAddress(_) | Op::SlotAddress(_))
}

/// The largest power of two, up to [`ACCESS_BYTES`], that divides each of these terms.
pub fn alignment(function: &Function, ranges: &Ranges, terms: &[(Value, i64)]) -> u32 {
    let zeros = |&(value, factor): &(Value, i64)| {
        factor.trailing_zeros() + ranges.of(function, value).low.zeros()
    };
    1 << terms.iter().map(zeros).fold(ACCESS_BYTES.ilog2(), u32::min)
}

/// The low 32 bits of the sum of these terms, added in their order.
pub fn sum(b: &mut Builder, terms: &[(Value, i64)]) -> Value {
    terms.iter().fold(b.int(Type::I32, 0), |sum, &(mut value, factor)| {
        if b.ty(value).is_ptr() {
            value = b.cast(CastOp::PtrToInt, value, Type::I64);
        }
        let value = b.resize(value, Type::I32, true);
        let term = b.binary_imm(BinaryOp::Mul, value, factor);
        b.binary(BinaryOp::Add, sum, term)
    })
}

/// The offset of an address from `start`, or `last` if it lies outside `0..=last`.
///
/// Programs read past their arrays and drop what they get. That does no harm in other memory, but
/// faults in local memory.
pub fn clamped_offset(
    b: &mut Builder,
    ranges: &Ranges,
    mut address: Affine,
    start: Value,
    last: u32,
) -> Value {
    let pointer = take_pointer(b.function, &mut address).expect("an address has a pointer");
    let is_direct = is_start(b.function, pointer);
    if !is_direct {
        address.terms.extend([(pointer, 1), (start, -1)]);
    }
    let terms = sum(b, &address.terms);
    let offset = b.binary_imm(BinaryOp::Add, terms, address.constant);
    match is_direct && lies_within(b.function, ranges, b.block, &address, last) {
        true => offset,
        false => b.binary_imm(BinaryOp::Umin, offset, last.into()),
    }
}

fn lies_within(
    function: &Function,
    ranges: &Ranges,
    block: Block,
    offset: &Affine,
    last: u32,
) -> bool {
    let mut least = i128::from(offset.constant);
    let mut most = least;
    for &(value, factor) in &offset.terms {
        let range = ranges.at(function, value, block);
        let [a, b] = [range.smin, range.smax].map(|end| i128::from(end) * i128::from(factor));
        least += a.min(b);
        most += a.max(b);
    }
    least >= 0 && most <= last.into()
}

/// The thread's number within a block of this shape.
pub fn thread_number(b: &mut Builder, [width, height, _]: [u32; 3]) -> Value {
    let mut term = |axis, step: u32| {
        (b.emit(Op::Query(Query::LocalId, axis), Type::I64, &[]), i64::from(step))
    };
    let terms = [term(0, 1), term(1, width), term(2, width * height)];
    sum(b, &terms)
}
