//! Finds the addresses that lie a constant apart, such as those of a gang's rows.

use manylane_ir::BinaryOp::{Add, Mul, Shl, Sub};
use manylane_ir::cfg::Cfg;
use manylane_ir::{Function, Op, Type, Value};
use rustc_hash::FxHashMap;

use crate::Context;
use crate::edit::rewrite;

/// The most operations of an offset that are taken apart.
const MOST_STEPS: usize = 16;

/// Multiples of values, in order, and a constant. They wrap.
type Sum = (Vec<(Value, i32)>, i32);

/// Writes each address that is a constant away from an earlier one of its block as that sum, so that
/// equal loads can be shared. It does nothing unless pointers have 32 bits, and so wrap as their
/// offsets do. Says whether there was such an address.
pub fn relate_addresses(function: &mut Function, context: &Context) -> bool {
    let (cfg, mut first) = (Cfg::of(function), FxHashMap::default());
    context.address_bits == 32
        && rewrite(function, &cfg, context, |folder, inst, _| {
            let data = &folder.function[inst];
            let (Op::PtrAdd, &[base, offset]) = (&data.op, &data.args[..]) else { return None };
            let is_scalar = !data.ty.is_vector() && folder.ty(offset) == Type::I32;
            let (terms, constant) = is_scalar
                .then(|| as_sum(folder.function, offset))
                .filter(|sum| !sum.0.is_empty())?;
            let ty = data.ty;
            let (earlier, from) = *first
                .entry((folder.block, base, terms))
                .or_insert_with(|| (folder.emit(Op::PtrAdd, ty, &[base, offset]), constant));
            let distance = folder.constant(Type::I32, constant.wrapping_sub(from) as u32 as u64);
            Some(folder.emit(Op::PtrAdd, ty, &[earlier, distance]))
        })
}

fn as_sum(function: &Function, offset: Value) -> Sum {
    let (mut terms, mut constant, mut pending) = (Vec::new(), 0i32, vec![(offset, 1i32)]);
    for step in 0.. {
        let Some((value, times)) = pending.pop() else { break };
        let (data, number) =
            (&function[value], |value| function.as_signed(value).map(|it| it as i32));
        match (&data.op, &data.args[..]) {
            _ if let Some(own) = number(value) => {
                constant = constant.wrapping_add(own.wrapping_mul(times))
            }
            _ if step > MOST_STEPS => terms.push((value, times)),
            (Op::Binary(Add), &[x, y]) => pending.extend([(x, times), (y, times)]),
            (Op::Binary(Sub), &[x, y]) => pending.extend([(x, times), (y, times.wrapping_neg())]),
            (Op::Binary(Mul), &[x, y]) if let Some(by) = number(y) => {
                pending.push((x, times.wrapping_mul(by)))
            }
            (Op::Binary(Shl), &[x, y]) if let Some(by) = number(y) => {
                pending.push((x, times.wrapping_shl(by as u32)))
            }
            _ => terms.push((value, times)),
        }
    }
    terms.sort_unstable();
    (terms, constant)
}
