//! Sums over packed bytes: `udot` and `sdot` where the processor has them, and otherwise widening
//! products that are added in pairs.

use manylane_ir::BinaryOp::{Add, Sub, UabsDiff, Xor};
use manylane_ir::{PackedOp, Type};
use manylane_target::Features;

use super::{BYTES, instruction};
use crate::registers::{Emitter, Reg};

pub fn packed_sum<'a>(
    e: &Emitter<'a>,
    op: PackedOp,
    packed: [Reg<'a>; 2],
    sum: Reg<'a>,
) -> Option<Reg<'a>> {
    // Two scalar products are done before their factors would have reached a vector register.
    if op == PackedOp::ShortDot && sum.lanes() == 1 {
        return None;
    }
    let lanes = (128 / sum.ty.bits()) as u16;
    let [x, y] = packed.map(|packed| e.bitcast(e.fit(packed, lanes), BYTES));
    Some(e.fit(add_terms(e, op, [x, y], e.fit(sum, lanes)), sum.lanes()))
}

fn add_terms<'a>(e: &Emitter<'a>, op: PackedOp, [x, y]: [Reg<'a>; 2], sum: Reg<'a>) -> Reg<'a> {
    use PackedOp::*;
    let has_dot = sum.ty.bits() == 32 && e.target.has(Features::ARM_DOT_PROD);
    let dot = |sign: &str, factors: [Reg<'a>; 2], sum: Reg<'a>| match has_dot {
        true => {
            let args = [sum, factors[0], factors[1]];
            instruction(e, &format!("{sign}dot"), sum.ty, &[sum.ty, BYTES], &args)
        }
        false => e.binary(Add, sum, add_products(e, sign, factors, sum.ty)),
    };
    let distances = || e.binary(UabsDiff, x, y);
    match op {
        AbsDiff if has_dot => dot("u", [distances(), e.int(BYTES, 1)], sum),
        AbsDiff => e.binary(Add, sum, add_neighbours(e, "u", distances(), sum.ty)),
        SquaredDiff => dot("u", [distances(); 2], sum),
        UnsignedDot => dot("u", [x, y], sum),
        SignedDot | SmallDot => dot("s", [x, y], sum),
        // Flipping the top bit of an unsigned byte makes a signed one that is less by 128.
        MixedDot => {
            let top_bits = e.int(BYTES, -128);
            let lessened = dot("s", [e.binary(Xor, x, top_bits), y], sum);
            e.binary(Sub, lessened, dot("s", [top_bits, y], e.int(sum.ty, 0)))
        }
        ShortDot => {
            let shorts = [x, y].map(|bytes| e.bitcast(bytes, Type::I16.with_lanes(8)));
            e.binary(Add, sum, add_products(e, "s", shorts, sum.ty))
        }
    }
}

/// Multiplies two registers, and adds up the products that lie within each lane of `ty`.
fn add_products<'a>(e: &Emitter<'a>, sign: &str, factors: [Reg<'a>; 2], ty: Type) -> Reg<'a> {
    let half = factors[0].lanes() / 2;
    let products = Type::int(2 * factors[0].ty.bits()).with_lanes(half);
    let sums = [0, u32::from(half)].map(|start| {
        let halves = factors.map(|factor| e.pick(&[factor], start..start + u32::from(half)));
        let products = instruction(e, &format!("{sign}mull"), products, &[products], &halves);
        add_neighbours(e, sign, products, ty)
    });
    instruction(e, "addp", ty, &[ty], &sums)
}

/// Adds lanes in pairs, into ones twice as wide, until they are those of `ty`.
fn add_neighbours<'a>(e: &Emitter<'a>, sign: &str, mut x: Reg<'a>, ty: Type) -> Reg<'a> {
    while x.ty != ty {
        let wider = Type::int(2 * x.ty.bits()).with_lanes(x.lanes() / 2);
        x = instruction(e, &format!("{sign}addlp"), wider, &[wider, x.ty], &[x]);
    }
    x
}
