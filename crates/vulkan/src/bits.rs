//! Taking scalars out of words, and putting them in.

use manylane_ir::BinaryOp::{And, Lshr, Or, Shl};
use manylane_ir::{Builder, CastOp, Type, UnaryOp, Value};

/// The bytes that a value takes in memory.
pub fn width(ty: Type) -> u32 {
    ty.bytes(64)
}

/// The integers that take so many bytes: one, or a vector of words beyond eight bytes.
pub fn of_size(bytes: u32) -> Type {
    if bytes <= 8 { Type::int(8 * bytes) } else { Type::I32.with_lanes(bytes as u16 / 4) }
}

/// The same bytes as another type.
pub fn reinterpret(b: &mut Builder, value: Value, to: Type) -> Value {
    match b.ty(value) {
        from if from == to => value,
        from if from.is_ptr() => {
            let address = b.cast(CastOp::PtrToInt, value, Type::I64);
            reinterpret(b, address, to)
        }
        _ if to.is_ptr() => {
            let address = reinterpret(b, value, Type::I64);
            b.cast(CastOp::IntToPtr, address, to)
        }
        _ => b.cast(CastOp::Bitcast, value, to),
    }
}

pub fn to_integer(b: &mut Builder, value: Value) -> Value {
    reinterpret(b, value, of_size(width(b.ty(value))))
}

/// The scalar that starts at bit `shift`, an `i32`, of an integer.
pub fn field(b: &mut Builder, whole: Value, shift: Value, ty: Type) -> Value {
    let mut bits = whole;
    if b.function.as_constant(shift) != Some(0) {
        let shift = b.resize(shift, b.ty(whole), false);
        bits = b.binary(Lshr, whole, shift);
    }
    let bits = b.resize(bits, of_size(width(ty)), false);
    reinterpret(b, bits, ty)
}

/// An integer of type `ty` with a scalar at bit `shift`, and zeros elsewhere.
pub fn in_place(b: &mut Builder, value: Value, shift: Value, ty: Type) -> Value {
    let bits = to_integer(b, value);
    let bits = b.resize(bits, ty, false);
    if b.function.as_constant(shift) == Some(0) {
        return bits;
    }
    let shift = b.resize(shift, ty, false);
    b.binary(Shl, bits, shift)
}

/// The bits of an integer of type `ty` that lie outside a field.
pub fn around_field(b: &mut Builder, field: Type, shift: Value, ty: Type) -> Value {
    let ones = b.int(of_size(width(field)), -1);
    let mask = in_place(b, ones, shift, ty);
    b.unary(UnaryOp::Not, mask)
}

/// `whole` with `value` at bit `shift`.
pub fn with_field(b: &mut Builder, whole: Value, shift: Value, value: Value) -> Value {
    let ty = b.ty(whole);
    let new = in_place(b, value, shift, ty);
    if width(b.ty(value)) == width(ty) {
        return new;
    }
    let mask = around_field(b, b.ty(value), shift, ty);
    let kept = b.binary(And, whole, mask);
    b.binary(Or, kept, new)
}

/// The scalar that is made of these, the lowest first.
pub fn join(b: &mut Builder, parts: &[Value], ty: Type) -> Value {
    if let [_, _] = parts
        && parts.iter().all(|&part| b.ty(part) == Type::I32)
    {
        let words = b.concat(parts);
        return reinterpret(b, words, ty);
    }
    let mut start = 0;
    let mut whole = None;
    for &part in parts {
        let shift = b.int(Type::I32, 8 * i64::from(start));
        let bits = in_place(b, part, shift, of_size(width(ty)));
        whole = Some(whole.map_or(bits, |lower| b.binary(Or, lower, bits)));
        start += width(b.ty(part));
    }
    reinterpret(b, whole.expect("there is a part"), ty)
}

/// The scalar that lies `offset` bytes into a run of words. It is within one, or is two of them.
pub fn from_words(
    b: &mut Builder,
    offset: u32,
    ty: Type,
    mut word: impl FnMut(&mut Builder, u32) -> Value,
) -> Value {
    let first = word(b, offset / 4);
    if width(ty) == 8 {
        let second = word(b, offset / 4 + 1);
        return join(b, &[first, second], ty);
    }
    let shift = b.int(Type::I32, (offset % 4 * 8).into());
    field(b, first, shift, ty)
}

/// The integers of so many bytes that a scalar is made of, the lowest first.
pub fn split(b: &mut Builder, value: Value, bytes: u32) -> Vec<Value> {
    let whole = to_integer(b, value);
    let count = width(b.ty(whole)) / bytes;
    let part = |index| {
        let shift = b.int(Type::I32, i64::from(8 * bytes * index));
        field(b, whole, shift, of_size(bytes))
    };
    (0..count).map(part).collect()
}
