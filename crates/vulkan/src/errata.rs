//! Respells operations that some Vulkan drivers are known to get wrong.

use manylane_ir::BinaryOp::{
    Add, And, CopySign, Fadd, Fmul, Fsub, Mul, Or, Sdiv, Smax, Smin, SmulHigh, Sub, Udiv, UmulHigh,
    Urem, Xor,
};
use manylane_ir::cfg::{Cfg, Loops};
use manylane_ir::{
    Block, Builder, CastOp, Comparison, Function, Inst, Op, Query, Terminator, Type, UnaryOp, Value,
};

pub fn respell(b: &mut Builder, inst: Value) -> Option<Value> {
    let Inst { op, ty, args, .. } = b.function[inst].clone();
    match op {
        // NVIDIA's driver 580 converts the narrow number itself, as signed.
        Op::Cast(CastOp::UnsignedToFloat) if ty != Type::F16 => {
            let source = &b.function[args[0]];
            let narrow = (source.op == Op::Cast(CastOp::Sext)).then(|| source.args[0])?;
            (8..=16).contains(&b.ty(narrow).bits()).then(|| wrapped_to_float(b, args[0], ty))
        }
        // Its own division makes that conversion.
        Op::Binary(kind @ (Udiv | Urem))
            if ty == Type::I32 && b.function.as_constant(args[1]).is_none() =>
        {
            let zero = hidden_zero(b);
            let [x, y] = [args[0], args[1]].map(|it| b.binary(Xor, it, zero));
            Some(b.binary(kind, x, y))
        }
        // NVIDIA's assembler loses terms of a sum that adds one high product several times. A quotient
        // by a constant is such a product.
        Op::Binary(kind @ (SmulHigh | UmulHigh | Sdiv | Udiv)) if ty == Type::I32 => {
            let is_product = matches!(kind, SmulHigh | UmulHigh)
                || b.function.as_constant(args[1]).is_some_and(|it| !it.is_power_of_two());
            is_product.then(|| {
                let (result, zero) = (b.binary(kind, args[0], args[1]), hidden_zero(b));
                b.binary(Xor, result, zero)
            })
        }
        // That assembler also drops the negation in `min(min(x, -y), z)`, and so for `max`.
        Op::Binary(kind @ (Smin | Smax))
            if ty == Type::I32 && args.iter().any(|&it| is_negation(b.function, it)) =>
        {
            let zero = hidden_zero(b);
            let hide = |it| if is_negation(b.function, it) { b.binary(Add, it, zero) } else { it };
            let [x, y] = [args[0], args[1]].map(hide);
            Some(b.binary(kind, x, y))
        }
        // Where two such products follow one another, it multiplies their factors in 32 bits.
        Op::Binary(Mul)
            if ty == Type::I64
                && !matches!(b.function[args[0]].op, Op::Cast(_) | Op::Query(..)) =>
        {
            b.function.as_signed(args[1]).filter(|&it| i16::try_from(it).is_err())?;
            let zero = hidden_zero(b);
            let zero = b.cast(CastOp::Zext, zero, ty);
            let factor = b.binary(Xor, args[1], zero);
            Some(b.binary(Mul, args[0], factor))
        }
        // NVIDIA's driver 580 has counted the bits of an unsigned byte as if its sign were extended.
        Op::Unary(UnaryOp::Popcount) => {
            let mut narrow = args[0];
            while b.function[narrow].op == Op::Cast(CastOp::Zext) {
                narrow = b.function[narrow].args[0];
            }
            let bits = Some(b.ty(narrow).bits()).filter(|it| (8..=16).contains(it))?;
            let (wide, zero) = (b.cast(CastOp::Zext, narrow, Type::I32), hidden_zero(b));
            let mask = b.binary_imm(Xor, zero, (1 << bits) - 1);
            let masked = b.binary(And, wide, mask);
            let count = b.unary(UnaryOp::Popcount, masked);
            Some(b.resize(count, ty, false))
        }
        // Mesa 22's lavapipe rounds some halves of a `double` the wrong way.
        Op::Unary(UnaryOp::RoundEven) if ty == Type::F64 => Some(round_to_even(b, args[0])),
        _ => None,
    }
}

/// NVIDIA's driver 580 may never leave a loop around one that carries no value, as one that retries
/// a compare-exchange does. So each such inner loop counts its turns, and seems to need the count.
pub fn count_retries(function: &mut Function) {
    let cfg = Cfg::of(function);
    let loops = Loops::of(&cfg);
    for inner in loops.all.values() {
        let branches = |&&it: &&Block| matches!(function[it].terminator, Terminator::Branch { .. });
        let is_bare = inner.parent.is_some() && function[inner.header].params.is_empty();
        let Some(&testing) = inner.blocks.iter().find(branches).filter(|_| is_bare) else {
            continue;
        };
        let turns = function.add_param(inner.header, Type::I32);
        let mut b = Builder::new(function, inner.header);
        let (first, next) = (b.int(Type::I32, 0), b.binary_imm(Add, turns, 1));
        b.block = testing;
        let zero = hidden_zero(&mut b);
        let nothing = b.binary(And, turns, zero);
        let never = b.compare_imm(Comparison::Ne, nothing, 0);
        let Terminator::Branch { condition: old, .. } = b.function[testing].terminator else {
            unreachable!("it was found so")
        };
        let same = b.binary(Xor, old, never);
        if let Terminator::Branch { condition, .. } = &mut function[testing].terminator {
            *condition = same;
        }
        for &block in cfg.predecessors(inner.header) {
            let count = if inner.blocks.contains(&block) { next } else { first };
            let edges = function[block].terminator.edges_mut().iter_mut();
            edges.filter(|it| it.block == inner.header).for_each(|it| it.args.push(count));
        }
    }
}

fn is_negation(function: &Function, value: Value) -> bool {
    match (&function[value].op, &function[value].args[..]) {
        (Op::Binary(Sub), &[minuend, _]) => function.as_constant(minuend) == Some(0),
        (Op::Binary(Mul), &[_, factor]) => function.as_signed(factor) == Some(-1),
        _ => false,
    }
}

/// One that a driver is unlikely to see: the product of two neighbours is even.
fn hidden_zero(b: &mut Builder) -> Value {
    let group = b.emit(Op::Query(Query::GroupId, 0), Type::I64, &[]);
    let group = b.cast(CastOp::Trunc, group, Type::I32);
    let next = b.binary_imm(Add, group, 1);
    let even = b.binary(Mul, group, next);
    b.binary_imm(And, even, 1)
}

/// The unsigned value of an integer whose signed one a float holds exactly.
fn wrapped_to_float(b: &mut Builder, x: Value, ty: Type) -> Value {
    let signed = b.cast(CastOp::SignedToFloat, x, ty);
    let modulus = b.float(ty, 2_f64.powi(b.ty(x).bits() as i32));
    let wrapped = b.binary(Fadd, signed, modulus);
    let is_negative = b.compare_imm(Comparison::Slt, x, 0);
    b.select(is_negative, wrapped, signed)
}

fn round_to_even(b: &mut Builder, x: Value) -> Value {
    let [half, one] = [0.5, 1.0].map(|it| b.float(b.ty(x), it));
    let size = b.unary(UnaryOp::Fabs, x);
    let below = b.unary(UnaryOp::Floor, size);
    let fraction = b.binary(Fsub, size, below);
    let halved = b.binary(Fmul, below, half);
    let whole_half = b.unary(UnaryOp::Floor, halved);
    let is_odd = b.compare(Comparison::Flt, whole_half, halved);
    let is_tie = b.compare(Comparison::Feq, fraction, half);
    let breaks_upwards = b.binary(And, is_tie, is_odd);
    let is_nearer = b.compare(Comparison::Flt, half, fraction);
    let rises = b.binary(Or, is_nearer, breaks_upwards);
    let above = b.binary(Fadd, below, one);
    let rounded = b.select(rises, above, below);
    b.binary(CopySign, rounded, x)
}
