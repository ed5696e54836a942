//! Cheaper forms of division.

use manylane_analysis::{Ranges, Uniformity};
use manylane_ir::BinaryOp::*;
use manylane_ir::cfg::Cfg;
use manylane_ir::{CastOp, Function, Op, Type, Value, eval};
use rustc_hash::FxHashSet;

use crate::edit::rewrite;
use crate::properties::address_terms;
use crate::{Context, Folder};

/// Below this, `(x + 0.5) * (1 / d)` in `f32` is nearer to `(x + 0.5) / d` than any integer is.
const MAX_FLOAT_DIVIDEND: u64 = 1 << 21;

/// Divides small 32-bit data by a constant without the upper half of a product, which vector units
/// lack. Ids and addresses keep their divisions, which the vectorizer reasons about. Says whether
/// there was such a division.
pub fn divide_small_data(function: &mut Function, context: &Context) -> bool {
    let divisor = |function: &Function, inst: Value| {
        let data = &function[inst];
        let is_division = data.op == Op::Binary(Udiv) && data.ty.element() == Type::I32;
        is_division.then(|| function.as_constant(data.args[1]))?.filter(|&divisor| divisor > 1)
    };
    if !function.instructions().any(|inst| divisor(function, inst).is_some()) {
        return false;
    }
    let ranges = Ranges::new(function, context);
    let data = Uniformity::of_sources(function, |value| {
        matches!(function[value].op, Op::Load(_)) && function.ty(value).lane_bits(64) < 32
    });
    let in_addresses = address_terms(function, ranges.cfg());
    rewrite(function, ranges.cfg(), context, |folder, inst, old| {
        let divisor = divisor(folder.function, inst)
            .filter(|_| data.varies(inst) && !in_addresses.contains(inst))?;
        let most = ranges.at(folder.function, old[0], folder.block).umax;
        divide(folder, folder.function[inst].args[0], most, divisor)
    })
}

fn divide(folder: &mut Folder, x: Value, most: u64, divisor: u64) -> Option<Value> {
    for shift in 1..32 {
        let factor = (1u64 << shift).div_ceil(divisor);
        let excess = factor * divisor - (1 << shift);
        if most * excess < 1 << shift && most * factor <= u32::MAX.into() {
            let product = folder.binary_imm(Mul, x, factor);
            return Some(folder.binary_imm(Lshr, product, shift));
        }
    }
    (most < MAX_FLOAT_DIVIDEND && !folder.context().scalar_floats).then(|| {
        let ty = folder.ty(x);
        let float = folder.cast(CastOp::SignedToFloat, x, ty.with_element(Type::F32));
        let centred = folder.binary_imm(Fadd, float, eval::float_to_bits(Type::F32, 0.5));
        let reciprocal = eval::float_to_bits(Type::F32, (divisor as f64).recip());
        let quotient = folder.binary_imm(Fmul, centred, reciprocal);
        folder.cast(CastOp::FloatToSigned, quotient, ty)
    })
}

/// Writes `x % y` as `x - x / y * y` where the function also divides `x` by `y`, and `y` is not a
/// constant. Says whether it did.
pub fn share_divisions(function: &mut Function, context: &Context) -> bool {
    let divisions: FxHashSet<_> = function
        .instructions()
        .filter_map(|inst| match (&function[inst].op, &function[inst].args[..]) {
            (&Op::Binary(op @ (Sdiv | Udiv)), &[x, y]) if !function[y].op.is_floating() => {
                Some((op, x, y))
            }
            _ => None,
        })
        .collect();
    if divisions.is_empty() {
        return false;
    }
    let cfg = Cfg::of(function);
    rewrite(function, &cfg, context, |folder, inst, old| {
        let data = &folder.function[inst];
        let (&Op::Binary(op @ (Srem | Urem)), &[x, y]) = (&data.op, &data.args[..]) else {
            return None;
        };
        let division = if op == Srem { Sdiv } else { Udiv };
        divisions.contains(&(division, old[0], old[1])).then(|| {
            let quotient = folder.binary(division, x, y);
            let whole = folder.binary(Mul, quotient, y);
            folder.binary(Sub, x, whole)
        })
    })
}
