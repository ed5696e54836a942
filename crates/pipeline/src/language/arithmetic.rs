//! Operators, comparisons and casts, with Halide's rules for mixing types.

use std::ops;

use manylane_ir::{BinaryOp, Comparison, UnaryOp};

use super::expr::{Kind, Literal};
use super::op::Op;
use crate::{Element, Expr, Param, RVar, Result, Type, Var, ensure};

/// The type in which two operands meet: a float beats an integer, then more bits beat fewer, and
/// an integer is signed if either is.
fn common_type(a: Type, b: Type) -> Type {
    let wider = if a.bits() >= b.bits() { a } else { b };
    match (a.is_float(), b.is_float()) {
        (true, false) => a,
        (false, true) => b,
        // Neither of the two 16-bit floats has all the other's values.
        (true, true) if a != b && a.bits() == b.bits() => Type::F32,
        _ => wider.with_sign(a.is_signed() || b.is_signed()),
    }
}

impl Expr {
    pub(crate) fn is_literal(&self) -> bool {
        matches!(self.kind(), Kind::Literal(_))
    }

    /// Gives a literal the type `ty`, where it can have it. Anything else stays as it is.
    pub(crate) fn adapted(self, ty: Type) -> Result<Expr> {
        Ok(match *self.kind() {
            Kind::Literal(Literal::Integer(value)) if ty != Type::Bool => {
                ensure!(ty.is_float() || ty.holds(value), "{value} does not fit in {ty}");
                self.cast(ty)
            }
            Kind::Literal(Literal::Float(_)) if ty.is_float() => self.cast(ty),
            _ if self.is_untyped() && ty == Type::F64 => self.cast(ty),
            _ => self.checked()?,
        })
    }

    /// An integer as a `float32` that may yet become a `float64`. An untyped float stays as it is.
    pub(super) fn untyped_float(self) -> Expr {
        match self.as_integer() {
            Some(value) => (value as f64).into(),
            None if self.is_untyped() => self,
            None => self.cast(Type::F32).with_untyped(true),
        }
    }

    /// An untyped float, computed in `float64` from its literals and integers on.
    fn in_float64(&self) -> Expr {
        let wide = Type::F64;
        self.fold(|node, mut args: Vec<Expr>| match *node.kind() {
            _ if !node.is_untyped() => node.clone(),
            Kind::Op(Op::Cast) => args.remove(0).cast(wide),
            Kind::Op(Op::Div) => Expr::op(Op::Binary(BinaryOp::Fdiv), wide, args),
            Kind::Op(op) => Expr::op(op, wide, args),
            _ => node.clone().cast(wide),
        })
    }

    /// Converts as C does: integers wrap, and a float is rounded toward zero. To a boolean,
    /// anything but zero is true.
    pub fn cast(self, ty: Type) -> Expr {
        let from = self.ty();
        match *self.kind() {
            Kind::Invalid(_) => self,
            _ if ty == Type::Bool && from != ty => ne(self, 0),
            Kind::Literal(Literal::Integer(value)) => {
                Expr::from_bits(ty, ty.bits_of_integer(value))
            }
            Kind::Literal(Literal::Float(value)) if ty.is_float() => {
                Expr::from_bits(ty, ty.bits_of_float(value))
            }
            _ if from == ty => self.with_untyped(false),
            _ if self.is_untyped() && ty == Type::F64 => self.in_float64(),
            _ if from.is_float() && ty.is_integer() && ty.bits() < 32 => {
                self.cast(Type::I32).cast(ty)
            }
            _ if from == Type::Bool && ty.is_float() => self.cast(Type::I32).cast(ty),
            _ if from == Type::BF16 || ty == Type::BF16 => match self.constant_bits() {
                Some(bits) if from.is_float() && ty.is_float() => {
                    Expr::from_bits(ty, ty.bits_of_float(from.float_value(bits)))
                }
                _ => Expr::op(Op::Cast, ty, [self]),
            },
            _ => match self.constant_bits().and_then(|bits| Op::Cast.evaluate(ty, from, &[bits])) {
                Some(bits) => Expr::from_bits(ty, bits),
                None => Expr::op(Op::Cast, ty, [self]),
            },
        }
    }
}

/// Converts to the type that stands for `T`. See [`Expr::cast`].
pub fn cast<T: Element>(value: impl Into<Expr>) -> Expr {
    value.into().cast(T::TYPE)
}

/// Converts two operands to the type in which they meet.
pub(crate) fn matched(a: Expr, b: Expr) -> Result<(Expr, Expr)> {
    let a = a.checked()?;
    let b = b.checked()?;
    let is_open = |it: &Expr| it.is_untyped() || !it.ty().is_float();
    if (a.is_untyped() || b.is_untyped()) && is_open(&a) && is_open(&b) {
        return Ok((a.untyped_float(), b.untyped_float()));
    }
    let (a, b) = match (a.is_literal(), b.is_literal()) {
        (true, false) => (a.adapted(b.ty())?, b),
        (false, true) => (a.clone(), b.adapted(a.ty())?),
        _ => (a, b),
    };
    let ty = common_type(a.ty(), b.ty());
    Ok((a.cast(ty), b.cast(ty)))
}

/// Builds an operation on two operands of their common type.
pub(crate) fn binary(
    a: impl Into<Expr>,
    b: impl Into<Expr>,
    build: impl FnOnce(Type, Expr, Expr) -> Result<Expr>,
) -> Expr {
    Expr::attempt(|| matched(a.into(), b.into()).and_then(|(a, b)| build(a.ty(), a, b)))
}

/// Like [`binary`], for an operation that booleans do not have.
fn numeric(a: Expr, b: Expr, build: impl FnOnce(Type, Expr, Expr) -> Expr) -> Expr {
    binary(a, b, |ty, a, b| {
        ensure!(ty != Type::Bool, "arithmetic on two booleans: cast one to an integer");
        Ok(build(ty, a, b))
    })
}

fn factors(product: &Expr) -> Option<[Expr; 2]> {
    product.is_op(Op::Binary(BinaryOp::Fmul)).then(|| [0, 1].map(|at| product.args()[at].clone()))
}

// A float product is fused with a sum here, where it is written, so that no schedule changes how
// it is rounded.
fn add(a: Expr, b: Expr) -> Expr {
    numeric(a, b, |ty, a, b| match (factors(&a), factors(&b)) {
        (_, Some([x, y])) => Expr::op(Op::MulAdd, ty, [x, y, a]),
        (Some([x, y]), _) => Expr::op(Op::MulAdd, ty, [x, y, b]),
        _ => Expr::op(Op::add(ty), ty, [a, b]),
    })
}

fn sub(a: Expr, b: Expr) -> Expr {
    numeric(a, b, |ty, a, b| match (factors(&a), factors(&b)) {
        // Fusing one of two products would make `x * y - x * y` differ from zero.
        (None, Some([x, y])) => Expr::op(Op::MulAdd, ty, [-x, y, a]),
        (Some([x, y]), None) => Expr::op(Op::MulAdd, ty, [x, y, -b]),
        _ => Expr::op(Op::sub(ty), ty, [a, b]),
    })
}

fn mul(a: Expr, b: Expr) -> Expr {
    numeric(a, b, |ty, a, b| Expr::op(Op::mul(ty), ty, [a, b]))
}

fn div(a: Expr, b: Expr) -> Expr {
    numeric(a, b, |ty, a, b| {
        // The reciprocal of a moderate number is normal in every float type.
        let moderate = |bits| (1e-4..=1e4).contains(&ty.float_value(bits).abs());
        let exact = ty.is_float() && (ty == Type::F64 || !b.constant_bits().is_some_and(moderate));
        Expr::op(if exact { Op::Binary(BinaryOp::Fdiv) } else { Op::Div }, ty, [a, b])
    })
}

fn rem(a: Expr, b: Expr) -> Expr {
    numeric(a, b, |ty, a, b| match ty.is_float() {
        true => {
            &a - &b * crate::floor(Expr::op(Op::Binary(BinaryOp::Fdiv), ty, [a.clone(), b.clone()]))
        }
        false => Expr::op(Op::Mod, ty, [a, b]),
    })
}

fn bitwise(op: BinaryOp, a: Expr, b: Expr) -> Expr {
    binary(a, b, |ty, a, b| {
        ensure!(!ty.is_float(), "`{op}` takes integers or booleans, not {ty}");
        Ok(Expr::op(Op::Binary(op), ty, [a, b]))
    })
}

/// A shift has the sign of its left operand, and the bits of the wider one. A negative count shifts the other way.
fn shift(value: Expr, count: Expr, left: bool) -> Expr {
    Expr::attempt(|| {
        let value = value.checked()?;
        let count = count.checked()?;
        ensure!(value.ty().is_integer() && count.ty().is_integer(), "a shift takes integers");
        let bits = value.ty().bits().max(if count.is_literal() { 0 } else { count.ty().bits() });
        let ty = Type::integer(value.ty().is_signed(), bits).unwrap_or(value.ty());
        let right = if ty.is_signed() { BinaryOp::Ashr } else { BinaryOp::Lshr };
        let by = |left: bool, count: Expr| {
            let op = if left { BinaryOp::Shl } else { right };
            Expr::op(Op::Binary(op), ty, [value.clone().cast(ty), count.cast(ty)])
        };
        Ok(match count.as_integer() {
            Some(count) => {
                ensure!(count.abs() < ty.bits().into(), "{ty} cannot be shifted by {count} bits");
                by(left == (count >= 0), Expr::integer(count.abs()))
            }
            None if !count.ty().is_signed() => by(left, count),
            None => select(lt(&count, 0), by(!left, -&count), by(left, count.clone())),
        })
    })
}

fn neg(value: Expr) -> Expr {
    match *value.kind() {
        Kind::Literal(Literal::Integer(value)) => Expr::integer(-value),
        Kind::Literal(Literal::Float(value)) => (-value).into(),
        _ if value.ty().is_float() => Expr::op(Op::Unary(UnaryOp::Fneg), value.ty(), [value]),
        _ => Expr::from_bits(value.ty(), 0) - value,
    }
}

fn not(value: Expr) -> Expr {
    match value.ty() {
        ty if ty.is_float() => {
            Expr::invalid(format!("`not` takes an integer or boolean, not {ty}"))
        }
        ty => Expr::op(Op::Unary(UnaryOp::Not), ty, [value]),
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $build:expr;)*) => {$(
        operators!(@left $trait $method $build, Expr, &Expr, Var, RVar, &RVar, &Param);
        operators!(@right $trait $method $build, i32, Expr, &Expr, Var, RVar, &RVar, &Param);
        operators!(@right $trait $method $build, f64, Expr, &Expr, Var, RVar, &RVar, &Param);
    )*};
    (@left $trait:ident $method:ident $build:expr, $($left:ty),*) => {$(
        impl<T: Into<Expr>> ops::$trait<T> for $left {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                $build(self.into(), other.into())
            }
        }
    )*};
    (@right $trait:ident $method:ident $build:expr, $left:ty, $($right:ty),*) => {$(
        impl ops::$trait<$right> for $left {
            type Output = Expr;

            fn $method(self, other: $right) -> Expr {
                $build(self.into(), other.into())
            }
        }
    )*};
}

operators! {
    Add add add;
    Sub sub sub;
    Mul mul mul;
    Div div div;
    Rem rem rem;
    BitAnd bitand |a, b| bitwise(BinaryOp::And, a, b);
    BitOr bitor |a, b| bitwise(BinaryOp::Or, a, b);
    BitXor bitxor |a, b| bitwise(BinaryOp::Xor, a, b);
    Shl shl |a, b| shift(a, b, true);
    Shr shr |a, b| shift(a, b, false);
}

macro_rules! prefix_operators {
    ($($operand:ty),*) => {$(
        impl ops::Neg for $operand {
            type Output = Expr;

            fn neg(self) -> Expr {
                neg(self.into())
            }
        }

        impl ops::Not for $operand {
            type Output = Expr;

            fn not(self) -> Expr {
                not(self.into())
            }
        }
    )*};
}

prefix_operators!(Expr, &Expr, Var, RVar, &RVar, &Param);

impl std::iter::Sum for Expr {
    fn sum<I: Iterator<Item = Expr>>(terms: I) -> Expr {
        terms.reduce(add).unwrap_or_else(|| 0.into())
    }
}

fn compare(a: impl Into<Expr>, b: impl Into<Expr>, op: impl FnOnce(Type) -> Op) -> Expr {
    binary(a, b, |ty, a, b| Ok(Expr::op(op(ty), Type::Bool, [a, b])))
}

/// `a < b`
pub fn lt(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    compare(a, b, Op::less)
}

/// `a <= b`
pub fn le(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    compare(a, b, Op::at_most)
}

/// `a > b`
pub fn gt(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    lt(b, a)
}

/// `a >= b`
pub fn ge(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    le(b, a)
}

/// `a == b`
pub fn eq(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    compare(a, b, |ty| Op::Compare(if ty.is_float() { Comparison::Feq } else { Comparison::Eq }))
}

/// `a != b`
pub fn ne(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    compare(a, b, |ty| Op::Compare(if ty.is_float() { Comparison::Fne } else { Comparison::Ne }))
}

pub fn min(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    binary(a, b, |ty, a, b| Ok(Expr::op(Op::min(ty), ty, [a, b])))
}

pub fn max(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    binary(a, b, |ty, a, b| Ok(Expr::op(Op::max(ty), ty, [a, b])))
}

/// `max(min(value, high), low)`, in the type of `value`.
pub fn clamp(value: impl Into<Expr>, low: impl Into<Expr>, high: impl Into<Expr>) -> Expr {
    Expr::attempt(|| {
        let mut value = value.into().checked()?;
        let [low, high] = [low.into(), high.into()];
        if value.is_untyped() && [&low, &high].iter().any(|it| it.ty() == Type::F64) {
            value = value.cast(Type::F64);
        }
        let ty = value.ty();
        let is_untyped = value.is_untyped();
        let limit = |limit: Expr| {
            if is_untyped {
                return limit.checked();
            }
            let limit = limit.adapted(ty)?;
            let round_trip = limit.clone().cast(ty).cast(limit.ty()).constant_bits();
            let fits = round_trip.is_some() && round_trip == limit.constant_bits();
            ensure!(
                fits || ty.is_float() || ty.includes(limit.ty()),
                "`clamp` of {ty} has a limit of type {}",
                limit.ty()
            );
            Ok(limit.cast(ty))
        };
        Ok(max(min(value, limit(high)?), limit(low)?))
    })
}

/// One of two values of the same type. Both are computed, so both must be within bounds.
pub fn select(
    condition: impl Into<Expr>,
    if_true: impl Into<Expr>,
    if_false: impl Into<Expr>,
) -> Expr {
    Expr::attempt(|| {
        let condition = condition.into().checked()?;
        ensure!(condition.ty() == Type::Bool, "`select` tests a boolean, not {}", condition.ty());
        let mut a = if_true.into().checked()?;
        let mut b = if_false.into().checked()?;
        if a.ty() == Type::F64 || b.ty() == Type::F64 {
            [a, b] = [a, b].map(|it| if it.is_untyped() { it.cast(Type::F64) } else { it });
        }
        ensure!(
            a.ty() == b.ty() || a.constant_bits().is_some() || b.constant_bits().is_some(),
            "the values of a `select` have types {} and {}",
            a.ty(),
            b.ty()
        );
        let (a, b) = matched(a, b)?;
        let ty = a.ty();
        let expected = [&a, &b].map(|value| value.is_op(Op::Likely));
        Ok(match expected {
            [true, false] => Expr::op(Op::Select, ty, [likely(condition), a, b]),
            [false, true] => Expr::op(Op::Select, ty, [likely(!condition), b, a]),
            _ => Expr::op(Op::Select, ty, [condition, a, b]),
        })
    })
}

/// Marks the value of a `select` that holds in the interior of the image. Vector loops are
/// partitioned so that the interior does not test the condition.
pub fn likely(value: impl Into<Expr>) -> Expr {
    let value = value.into();
    Expr::op(Op::Likely, value.ty(), [value])
}

/// `value`, with each float operation in it rounded as written.
pub fn strict_float(value: impl Into<Expr>) -> Expr {
    value.into().rewrite(|node| {
        let ty = node.ty();
        let args = node.args().to_vec();
        if node.is_op(Op::MulAdd) {
            let product = Expr::op(Op::mul(ty), ty, args[..2].to_vec());
            return Some(Expr::op(Op::add(ty), ty, [product, args[2].clone()]));
        }
        (node.is_op(Op::Div) && ty.is_float())
            .then(|| Expr::op(Op::Binary(BinaryOp::Fdiv), ty, args))
    })
}
