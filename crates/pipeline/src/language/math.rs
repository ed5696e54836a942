//! Float functions, and the saturating and widening operations of fixed-point code.

use manylane_ir::{BinaryOp, UnaryOp};

use super::arithmetic::{binary, matched};
use super::op::{Math, Op};
use crate::{Error, Expr, Result, Type, clamp, ensure, eq, gt, lt, max, min, ne, select};

/// An integer becomes a `float32`.
fn floating(value: impl Into<Expr>) -> Expr {
    let value = value.into();
    if value.ty().is_float() { value } else { value.untyped_float() }
}

/// Calls a function of the math library.
fn library(function: Math, args: Vec<Expr>) -> Expr {
    let ty = args[0].ty();
    if ty.bits() > 16 {
        return Expr::op(Op::Math(function), ty, args);
    }
    library(function, args.into_iter().map(|arg| arg.cast(Type::F32)).collect()).cast(ty)
}

/// Two integers become floats first, since the integer type in which they meet may hold neither.
fn library_of_two(function: Math, a: Expr, b: Expr) -> Expr {
    let a = if b.ty().is_float() { a } else { floating(a) };
    binary(a, b, |_, a, b| Ok(library(function, vec![a, b])))
}

macro_rules! float_functions {
    ($($(#[$doc:meta])* $name:ident = $kind:ident($op:ident);)*) => {$(
        $(#[$doc])*
        pub fn $name(x: impl Into<Expr>) -> Expr {
            let x = floating(x);
            float_functions!(@$kind $op x)
        }
    )*};
    (@library $op:ident $x:ident) => { library(Math::$op, vec![$x]) };
    (@instruction $op:ident $x:ident) => { Expr::op(Op::Unary(UnaryOp::$op), $x.ty(), [$x]) };
}

float_functions! {
    sin = library(Sin);
    cos = library(Cos);
    tan = library(Tan);
    asin = library(Asin);
    acos = library(Acos);
    atan = library(Atan);
    sinh = library(Sinh);
    cosh = library(Cosh);
    tanh = library(Tanh);
    asinh = library(Asinh);
    acosh = library(Acosh);
    atanh = library(Atanh);
    exp = library(Exp);
    log = library(Log);
    erf = library(Erf);
    sqrt = instruction(Sqrt);
    floor = instruction(Floor);
    ceil = instruction(Ceil);
    trunc = instruction(RoundToZero);
    /// The nearest whole number; of two, the even one.
    round = instruction(RoundEven);
}

pub fn atan2(y: impl Into<Expr>, x: impl Into<Expr>) -> Expr {
    library_of_two(Math::Atan2, y.into(), x.into())
}

/// With a constant integer exponent, this multiplies, and keeps the type of `x`.
pub fn pow(x: impl Into<Expr>, y: impl Into<Expr>) -> Expr {
    fn power(x: &Expr, exponent: u128) -> Expr {
        match exponent {
            0 if x.is_untyped() => 1.0.into(),
            0 => Expr::from(1).cast(x.ty()),
            1 => x.clone(),
            _ => {
                let root = power(x, exponent / 2);
                if exponent % 2 == 1 { &root * &root * x } else { &root * &root }
            }
        }
    }
    let x = x.into();
    let y = y.into();
    match y.as_integer() {
        Some(exponent) if exponent < 0 => 1 / power(&x, exponent.unsigned_abs()),
        Some(exponent) => power(&x, exponent.unsigned_abs()),
        None => library_of_two(Math::Pow, x, y),
    }
}

pub fn hypot(x: impl Into<Expr>, y: impl Into<Expr>) -> Expr {
    let x = x.into();
    let y = y.into();
    sqrt(&x * &x + &y * &y)
}

/// What is left after [`trunc`].
pub fn fract(x: impl Into<Expr>) -> Expr {
    let x = floating(x);
    &x - trunc(&x)
}

pub fn is_nan(x: impl Into<Expr>) -> Expr {
    let x = floating(x);
    ne(&x, &x)
}

pub fn is_inf(x: impl Into<Expr>) -> Expr {
    eq(abs(floating(x)), f64::INFINITY)
}

pub fn is_finite(x: impl Into<Expr>) -> Expr {
    lt(abs(floating(x)), f64::INFINITY)
}

/// The magnitude, which is unsigned for an integer.
pub fn abs(x: impl Into<Expr>) -> Expr {
    let x = x.into();
    match x.ty() {
        ty if ty.is_float() => Expr::op(Op::Unary(UnaryOp::Fabs), ty, [x]),
        ty if ty.is_signed() => Expr::op(Op::Unary(UnaryOp::Abs), ty.with_sign(false), [x]),
        _ => x,
    }
}

/// `|a - b|` without overflow, which is unsigned for integers.
pub fn absd(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    binary(a, b, |ty, a, b| match ty.is_float() {
        true => Ok(abs(a - b)),
        false => {
            by_sign("absd", [BinaryOp::SabsDiff, BinaryOp::UabsDiff], ty.with_sign(false), a, b)
        }
    })
}

fn by_sign(
    name: &str,
    [signed, unsigned]: [BinaryOp; 2],
    ty: Type,
    a: Expr,
    b: Expr,
) -> Result<Expr> {
    ensure!(ty.is_integer(), "`{name}` takes integers, not {ty}");
    Ok(Expr::op(Op::Binary(if a.ty().is_signed() { signed } else { unsigned }), ty, [a, b]))
}

macro_rules! integer_functions {
    ($($(#[$doc:meta])* $name:ident = $signed:ident | $unsigned:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
            let ops = [BinaryOp::$signed, BinaryOp::$unsigned];
            binary(a, b, |ty, a, b| by_sign(stringify!($name), ops, ty, a, b))
        }
    )*};
}

integer_functions! {
    saturating_add = SaddSat | UaddSat;
    saturating_sub = SsubSat | UsubSat;
    /// `(a + b) / 2` without overflow.
    halving_add = SavgDown | UavgDown;
    /// `(a + b + 1) / 2` without overflow.
    rounding_halving_add = SavgUp | UavgUp;
    /// C's division. A zero divisor gives an unspecified value.
    div_round_to_zero = Sdiv | Udiv;
    /// C's remainder. A zero divisor gives an unspecified value.
    mod_round_to_zero = Srem | Urem;
}

/// `(a - b) / 2` without overflow.
pub fn halving_sub(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    binary(a, b, |_, a, b| Ok((&a >> 1) - (&b >> 1) - (!a & b & 1)))
}

fn count_bits(op: UnaryOp, x: Expr) -> Expr {
    match x.ty() {
        ty if ty.is_integer() => Expr::op(Op::Unary(op), ty, [x]),
        ty => Expr::invalid(format!("only an integer's bits can be counted, not those of {ty}")),
    }
}

pub fn popcount(x: impl Into<Expr>) -> Expr {
    count_bits(UnaryOp::Popcount, x.into())
}

pub fn count_leading_zeros(x: impl Into<Expr>) -> Expr {
    count_bits(UnaryOp::Clz, x.into())
}

pub fn count_trailing_zeros(x: impl Into<Expr>) -> Expr {
    count_bits(UnaryOp::Ctz, x.into())
}

/// The same bits as another type of the same width.
pub fn reinterpret(ty: Type, x: impl Into<Expr>) -> Expr {
    Expr::attempt(|| {
        let x = x.into().checked()?;
        ensure!(x.ty().bits() == ty.bits(), "{} cannot be reinterpreted as {ty}", x.ty());
        Ok(if ty == x.ty() || !ty.is_float() && !x.ty().is_float() {
            x.cast(ty)
        } else {
            Expr::op(Op::Reinterpret, ty, [x])
        })
    })
}

/// Converts to the nearest value in the range of `ty`. NaN becomes 0.
pub fn saturating_cast(ty: Type, x: impl Into<Expr>) -> Expr {
    let x = x.into();
    let from = x.ty();
    let (low, high) = ty.limits();
    let constant = |ty: Type, value: i128| Expr::integer(value).cast(ty);
    if ty.is_float() || ty.includes(from) {
        return x.cast(ty);
    }
    if from.is_float() {
        let x = if from.bits() == 16 { x.cast(Type::F32) } else { x };
        let from = x.ty();
        let number = if low == 0 { x } else { select(is_nan(&x), 0, &x) };
        let raised = max(number, constant(from, low));
        // The greatest value of a wide integer is no float, and the float above it overflows.
        let rounded_up = from.float_value(from.bits_of_integer(high)) as i128 > high;
        let last = Expr::from_bits(from, from.bits_of_integer(high) - u64::from(rounded_up));
        let inside = min(&raised, &last).cast(ty);
        return if rounded_up {
            select(gt(raised, last), constant(ty, high), inside)
        } else {
            inside
        };
    }
    if ty.is_integer() && ty.bits() < from.bits() && (from.is_signed() || !ty.is_signed()) {
        return Expr::op(Op::Narrow, ty, [x]);
    }
    let low = low.max(from.limits().0);
    let high = high.min(from.limits().1);
    clamp(x, constant(from, low), constant(from, high)).cast(ty)
}

fn wider(ty: Type) -> Result<Type> {
    ty.widened().ok_or_else(|| Error::new(format!("{ty} cannot be widened")))
}

fn widen(x: impl Into<Expr>) -> Expr {
    let x = x.into();
    Expr::attempt(|| Ok(x.clone().cast(wider(x.ty())?)))
}

pub fn widening_add(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    binary(a, b, |_, a, b| Ok(widen(a) + widen(b)))
}

/// The result is signed even if the operands are not.
pub fn widening_sub(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    binary(a, b, |ty, a, b| {
        let wide = wider(ty)?.with_sign(true);
        Ok(a.cast(wide) - b.cast(wide))
    })
}

/// The operands may differ in sign.
pub fn widening_mul(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    let a = a.into();
    let b = b.into();
    if a.is_literal() || b.is_literal() {
        return binary(a, b, |_, a, b| Ok(widen(a) * widen(b)));
    }
    widen(a) * widen(b)
}

pub fn widening_shift_left(a: impl Into<Expr>, count: impl Into<Expr>) -> Expr {
    widen(a) << count
}

pub fn widening_shift_right(a: impl Into<Expr>, count: impl Into<Expr>) -> Expr {
    widen(a) >> count
}

/// `a / 2^count`, rounded to nearest with halves going up. A negative count shifts left.
pub fn rounding_shift_right(a: impl Into<Expr>, count: impl Into<Expr>) -> Expr {
    let a = a.into();
    let count = count.into();
    match count.as_integer() {
        Some(count) if count <= 0 => a << Expr::integer(-count),
        Some(count) => rounding_halving_add(a >> Expr::integer(count - 1), 0),
        None => select(gt(&count, 0), rounding_halving_add(&a >> (&count - 1), 0), &a >> &count),
    }
}

/// A negative count shifts right, with rounding.
pub fn rounding_shift_left(a: impl Into<Expr>, count: impl Into<Expr>) -> Expr {
    let count = count.into();
    if count.ty().is_signed() { rounding_shift_right(a, -count) } else { a.into() << count }
}

/// `(a * b) >> count` without overflow, saturated.
pub fn mul_shift_right(a: impl Into<Expr>, b: impl Into<Expr>, count: impl Into<Expr>) -> Expr {
    let count = count.into();
    binary(a, b, |ty, a, b| match count.as_integer() == Some(ty.bits().into()) {
        true => by_sign("mul_shift_right", [BinaryOp::SmulHigh, BinaryOp::UmulHigh], ty, a, b),
        false => Ok(saturating_cast(ty, widening_mul(a, b) >> count)),
    })
}

/// Like [`mul_shift_right`], with rounding.
pub fn rounding_mul_shift_right(
    a: impl Into<Expr>,
    b: impl Into<Expr>,
    count: impl Into<Expr>,
) -> Expr {
    binary(a, b, |ty, a, b| {
        Ok(saturating_cast(ty, rounding_shift_right(widening_mul(a, b), count)))
    })
}

/// Goes from `zero` to `one` as a float weight goes from 0 to 1, or an unsigned weight from 0 to
/// its greatest value. Integers are rounded to nearest.
pub fn lerp(zero: impl Into<Expr>, one: impl Into<Expr>, weight: impl Into<Expr>) -> Expr {
    Expr::attempt(|| {
        let (mut zero, mut one) = matched(zero.into(), one.into())?;
        let weight = weight.into().checked()?;
        if zero.is_untyped() && weight.ty() == Type::F64 {
            [zero, one] = [zero, one].map(|end| end.cast(Type::F64));
        }
        let ty = zero.ty();
        let by = weight.ty();
        ensure!(!by.is_signed(), "the weight of `lerp` is a float or unsigned, not {by}");
        let full = || Expr::integer(by.limits().1);
        if ty.is_float() {
            let is_untyped = zero.is_untyped() && (weight.is_untyped() || !by.is_float());
            let weight = if is_untyped { floating(weight) } else { weight.cast(ty) };
            let weight = if by.is_float() { weight } else { weight / full() };
            return Ok(zero * (1 - &weight) + one * weight);
        }
        ensure!(ty.is_integer() && ty.bits() <= 32, "`lerp` cannot blend values of type {ty}");
        let unsigned = ty.with_sign(false);
        if by.is_float() {
            let exact = if ty.bits() == 32 { Type::F64 } else { Type::F32 };
            let scaled = weight.cast(exact) * Expr::integer(unsigned.limits().1);
            return Ok(lerp(zero, one, scaled.cast(unsigned)));
        }
        let wide = wider(if by.bits() > ty.bits() { by } else { unsigned })?;
        // Flipping the sign bit maps signed values onto unsigned ones in order.
        let bias = Expr::integer(-ty.limits().0).cast(unsigned);
        let [zero, one] = [zero, one].map(|value| (value.cast(unsigned) ^ &bias).cast(wide));
        let weight = weight.cast(wide);
        let blend = zero * (full() - &weight) + one * weight + Expr::integer(by.limits().1 / 2);
        Ok(((blend / full()).cast(unsigned) ^ bias).cast(ty))
    })
}

/// The value at position `index`, or the last one if there is no such position.
pub fn mux(index: impl Into<Expr>, values: impl crate::Exprs) -> Expr {
    let index = index.into();
    let mut values = values.into_exprs();
    let Some(last) = values.pop() else { return Expr::invalid("`mux` needs at least one value") };
    let choose = |rest, (at, value)| select(eq(&index, Expr::integer(at as i128)), value, rest);
    values.into_iter().enumerate().rfold(last, choose)
}
