//! The instructions that make one value from others.

use manylane_ir::BinaryOp::*;
use manylane_ir::UnaryOp::*;
use manylane_ir::{CastOp, Type, eval};

use super::{Instruction, Number};

/// The result from the values of the sources, or `None` for an instruction that is not known.
pub fn evaluate(instruction: &Instruction, sources: [u64; 4]) -> Option<u64> {
    let number = *instruction.types.last()?;
    if number.ty.lanes == 1 {
        return lane(instruction, number, sources);
    }
    let half = Number { ty: number.ty.element(), ..number };
    let [low, high] = [0, 16].map(|shift| lane(instruction, half, sources.map(|it| it >> shift)));
    Some(low? & 0xffff | high? << 16)
}

fn lane(instruction: &Instruction, number: Number, sources: [u64; 4]) -> Option<u64> {
    let [a, b, c, _] = sources.map(|source| number.extend(source));
    match &*instruction.name {
        "mov" | "cvta" => Some(a),
        "selp" => Some(if sources[2] & 1 == 1 { a } else { b }),
        "setp" => compare(instruction, number, a, b).map(u64::from),
        "cvt" => convert(instruction, instruction.types[0], number, a),
        _ if number.ty.is_float() => float(instruction, number.ty, [a, b, c]),
        _ => integer(instruction, number, sources),
    }
}

/// Wide enough for signed and unsigned alike.
fn exact(number: Number, bits: u64) -> i128 {
    let extended = number.extend(bits);
    if number.is_signed { (extended as i64).into() } else { extended.into() }
}

fn integer(instruction: &Instruction, number: Number, sources: [u64; 4]) -> Option<u64> {
    let [a, b, c, _] = sources.map(|source| exact(number, source));
    let bits = number.ty.bits();
    let count = |index: usize| (sources[index] as u32).min(bits);
    let byte = |source: usize, index: u32| {
        exact(Number { ty: Type::I8, ..instruction.types[source] }, sources[source] >> (8 * index))
    };
    let product = || match instruction.has("hi") {
        true => a.wrapping_mul(b) >> bits,
        false => a.wrapping_mul(b),
    };
    let result = match &*instruction.name {
        _ if instruction.has("sat") => return None,
        "add" => a + b,
        "sub" => a - b,
        "mul" => product(),
        "mad" => product().wrapping_add(sources[2].into()),
        "div" => a.checked_div(b).unwrap_or(-1),
        "rem" => a.checked_rem(b).unwrap_or(-1),
        "neg" => -a,
        "abs" => a.abs(),
        "sad" => (a - b).abs() + c,
        "vabsdiff4" => {
            let distances = [0, 1, 2, 3].map(|index| (byte(0, index) - byte(1, index)).abs());
            match instruction.has("add") {
                true => distances.iter().sum::<i128>() + c,
                false => distances.iter().rev().fold(0, |word, distance| word << 8 | distance),
            }
        }
        "dp4a" => (0..4).map(|index| byte(0, index) * byte(1, index)).sum::<i128>() + c,
        "min" if instruction.has("relu") => a.min(b).max(0),
        "max" if instruction.has("relu") => a.max(b).max(0),
        "min" => a.min(b),
        "max" => a.max(b),
        "and" => a & b,
        "or" => a | b,
        "xor" => a ^ b,
        "not" => !a,
        "shl" => a << count(1),
        "shr" => a >> count(1),
        "shf" => {
            let count = if instruction.has("wrap") { c as u32 % 32 } else { count(2) };
            (b << 32 | a) >> if instruction.has("l") { 32 - count } else { count }
        }
        "popc" => a.count_ones().into(),
        "clz" => (a.leading_zeros() + bits - 128).into(),
        "brev" => ((a as u64).reverse_bits() >> (64 - bits)).into(),
        "bfe" => match 128 - count(2) {
            128 => 0,
            spare if number.is_signed => a >> count(1) << spare >> spare,
            spare => ((a as u128) >> count(1) << spare >> spare) as i128,
        },
        "bfi" => {
            let field = ((1 << count(3)) - 1) << count(2);
            a << count(2) & field | b & !field
        }
        "prmt" if instruction.modifiers.is_empty() => (0..4).rev().fold(0, |word, place| {
            let selector = c >> (4 * place);
            let byte = ((b << 32 | a) >> (8 * (selector & 7))) as i8;
            word << 8 | i128::from(if selector & 8 == 0 { byte } else { byte >> 7 } as u8)
        }),
        _ => return None,
    };
    Some(result as u64)
}

fn float(instruction: &Instruction, ty: Type, [a, b, c]: [u64; 3]) -> Option<u64> {
    let is_flushed = |value: f64| instruction.has("ftz") && value.abs() < f32::MIN_POSITIVE.into();
    let flushed = |value: f64| if is_flushed(value) { 0.0_f64.copysign(value) } else { value };
    let [x, y] = [a, b].map(|bits| flushed(eval::float_from_bits(ty, bits)));
    let rounded = |value| eval::float_to_bits(ty, flushed(value));
    let is_lower = x < y || x == y && x.is_sign_negative();
    Some(match &*instruction.name {
        _ if ["rz", "rm", "rp", "NaN"].iter().any(|mode| instruction.has(mode)) => return None,
        "add" if instruction.has("ftz") => rounded(x + y),
        "add" => eval::binary(Fadd, ty, a, b),
        "sub" => eval::binary(Fsub, ty, a, b),
        "mul" => eval::binary(Fmul, ty, a, b),
        "div" => eval::binary(Fdiv, ty, a, b),
        "fma" => eval::fma(ty, a, b, c),
        "neg" => eval::unary(Fneg, ty, a),
        "abs" => eval::unary(Fabs, ty, a),
        "sqrt" => eval::unary(Sqrt, ty, a),
        "copysign" => eval::binary(CopySign, ty, b, a),
        "min" => [b, a][usize::from(y.is_nan() || is_lower)],
        "max" => [a, b][usize::from(x.is_nan() || is_lower)],
        "rcp" => rounded(x.recip()),
        "rsqrt" => rounded(x.sqrt().recip()),
        "ex2" => rounded(x.exp2()),
        "lg2" => rounded(x.log2()),
        "sin" => rounded(x.sin()),
        "cos" => rounded(x.cos()),
        _ => return None,
    })
}

fn compare(instruction: &Instruction, number: Number, a: u64, b: u64) -> Option<bool> {
    let float = |bits| eval::float_from_bits(number.ty, bits);
    let order = match number.ty.is_float() {
        true => float(a).partial_cmp(&float(b)),
        false => Some(exact(number, a).cmp(&exact(number, b))),
    };
    let relation = &*instruction.modifiers[0];
    let Some(order) = order else { return Some(relation == "nan" || relation.ends_with('u')) };
    Some(match relation.trim_end_matches('u') {
        "eq" => order.is_eq(),
        "ne" => order.is_ne(),
        "lt" => order.is_lt(),
        "le" => order.is_le(),
        "gt" => order.is_gt(),
        "ge" => order.is_ge(),
        "num" => true,
        "nan" => false,
        _ => return None,
    })
}

fn convert(instruction: &Instruction, to: Number, from: Number, bits: u64) -> Option<u64> {
    let rounding = instruction.modifiers.first().map_or("rn", String::as_str);
    if !from.ty.is_float() {
        let op = if from.is_signed { CastOp::SignedToFloat } else { CastOp::UnsignedToFloat };
        return (rounding == "rn").then(|| match to.ty.is_float() {
            true => eval::cast(op, from.ty, to.ty, from.ty.wrap(bits)),
            false => to.extend(bits),
        });
    }
    let value = eval::float_from_bits(from.ty, bits);
    let value = match rounding {
        "rn" => value,
        "rni" => value.round_ties_even(),
        "rzi" => value.trunc(),
        "rmi" => value.floor(),
        "rpi" => value.ceil(),
        _ => return None,
    };
    if to.ty.is_float() {
        return Some(eval::float_to_bits(to.ty, value));
    }
    let most = (1_i128 << (to.ty.bits() - u32::from(to.is_signed))) - 1;
    Some((value as i128).clamp(if to.is_signed { -most - 1 } else { 0 }, most) as u64)
}
