"""Casts, selection, arithmetic and inline reductions, under Halide's names."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from . import _native
from ._expr import BFloat, Expr, Float, Int, RDom, Type, UInt, Value, apply, exact, literal, words
from ._func import values_of
from ._native import HalideError


def _call(name: str, *operands: Value) -> Expr:
    return Expr(_native.apply(name, [exact(operand) for operand in operands]))


def _unary(name: str) -> Callable[[Value], Expr]:
    return functools.partial(_call, name)


def _binary(name: str) -> Callable[[Value, Value], Expr]:
    return functools.partial(_call, name)


def _ternary(name: str) -> Callable[[Value, Value, Value], Expr]:
    return functools.partial(_call, name)


sin, cos, tan = _unary("sin"), _unary("cos"), _unary("tan")
asin, acos, atan = _unary("asin"), _unary("acos"), _unary("atan")
sinh, cosh, tanh = _unary("sinh"), _unary("cosh"), _unary("tanh")
asinh, acosh, atanh = _unary("asinh"), _unary("acosh"), _unary("atanh")
exp, log, erf, sqrt = _unary("exp"), _unary("log"), _unary("erf"), _unary("sqrt")
floor, ceil, trunc, round = _unary("floor"), _unary("ceil"), _unary("trunc"), _unary("round")
fract, abs, logical_not = _unary("fract"), _unary("abs"), _unary("not")
is_nan, is_inf, is_finite = _unary("is_nan"), _unary("is_inf"), _unary("is_finite")
popcount = _unary("popcount")
count_leading_zeros = _unary("count_leading_zeros")
count_trailing_zeros = _unary("count_trailing_zeros")
likely = likely_if_innermost = _unary("likely")
strict_float = _unary("strict_float")
atan2, pow, hypot, absd = _binary("atan2"), _binary("pow"), _binary("hypot"), _binary("absd")
saturating_add, saturating_sub = _binary("saturating_add"), _binary("saturating_sub")
halving_add, halving_sub = _binary("halving_add"), _binary("halving_sub")
rounding_halving_add = _binary("rounding_halving_add")
div_round_to_zero, mod_round_to_zero = _binary("div_round_to_zero"), _binary("mod_round_to_zero")
widening_add, widening_sub = _binary("widening_add"), _binary("widening_sub")
widening_mul = _binary("widening_mul")
lerp = _ternary("lerp")

# The library's functions are inline vector code, so there are no rougher versions.
fast_sin, fast_cos, fast_exp, fast_log, fast_pow = sin, cos, exp, log, pow


def fast_inverse(value: Value) -> Expr:
    return 1.0 / Expr(value)


def fast_inverse_sqrt(value: Value) -> Expr:
    return 1.0 / sqrt(value)


def widening_shift_left(value: Value, count: Value) -> Expr:
    return apply("widening_shift_left", value, count)


def widening_shift_right(value: Value, count: Value) -> Expr:
    return apply("widening_shift_right", value, count)


def rounding_shift_left(value: Value, count: Value) -> Expr:
    return apply("rounding_shift_left", value, count)


def rounding_shift_right(value: Value, count: Value) -> Expr:
    return apply("rounding_shift_right", value, count)


def mul_shift_right(a: Value, b: Value, count: Value) -> Expr:
    return apply("mul_shift_right", Expr(a), Expr(b), count)


def rounding_mul_shift_right(a: Value, b: Value, count: Value) -> Expr:
    return apply("rounding_mul_shift_right", Expr(a), Expr(b), count)


def widen_right_add(a: Value, b: Value) -> Expr:
    return Expr(a) + cast(Expr(a).type(), b)


def widen_right_sub(a: Value, b: Value) -> Expr:
    return Expr(a) - cast(Expr(a).type(), b)


def widen_right_mul(a: Value, b: Value) -> Expr:
    return Expr(a) * cast(Expr(a).type(), b)


def cast(type: Type, value: Value) -> Expr:
    return Expr(_native.convert("cast", str(type), literal(value)))


def saturating_cast(type: Type, value: Value) -> Expr:
    return Expr(_native.convert("saturating_cast", str(type), exact(value)))


def reinterpret(type: Type, value: Value) -> Expr:
    return Expr(_native.convert("reinterpret", str(type), exact(value)))


def undef(type: Type) -> Expr:
    """As a whole value of a definition, leaves in place what the memory holds."""
    return Expr(_native.Expr.undef(str(type)))


def _to(type: Type) -> Callable[[Value], Expr]:
    return functools.partial(cast, type)


def _saturated(type: Type) -> Callable[[Value], Expr]:
    return functools.partial(saturating_cast, type)


f16, bf16 = _to(Float(16)), _to(BFloat(16))
f32, f64 = _to(Float(32)), _to(Float(64))
i8, i16, i32, i64 = _to(Int(8)), _to(Int(16)), _to(Int(32)), _to(Int(64))
u8, u16, u32, u64 = _to(UInt(8)), _to(UInt(16)), _to(UInt(32)), _to(UInt(64))
i8_sat, i16_sat = _saturated(Int(8)), _saturated(Int(16))
i32_sat, i64_sat = _saturated(Int(32)), _saturated(Int(64))
u8_sat, u16_sat = _saturated(UInt(8)), _saturated(UInt(16))
u32_sat, u64_sat = _saturated(UInt(32)), _saturated(UInt(64))


def min(first: Value, second: Value, *rest: Value) -> Expr:
    return _call("min", first, min(second, *rest) if rest else second)


def max(first: Value, second: Value, *rest: Value) -> Expr:
    return _call("max", first, max(second, *rest) if rest else second)


def clamp(value: Value, low: Value, high: Value) -> Expr:
    return apply("clamp", Expr(value), low, high)


unsafe_promise_clamped = clamp


@overload
def select(condition: Value, value: Value, *rest: Value) -> Expr: ...
@overload
def select(
    condition: Value | Sequence[Value], value: Sequence[Value], *rest: Any
) -> tuple[Expr, ...]: ...
def select(condition: Any, value: Any, *rest: Any) -> Expr | tuple[Expr, ...]:
    """The value after the first condition that holds, or else the last value."""
    if len(rest) % 2 == 0:
        raise HalideError("select takes pairs of a condition and a value, and then a value")
    values = values_of(value)
    others = values_of(rest[0] if len(rest) == 1 else select(*rest))
    conditions = condition if isinstance(condition, Sequence) else [condition] * len(values)
    if not len(conditions) == len(values) == len(others):
        raise HalideError("the tuples of a select differ in length")
    if len(rest) > 1 and isinstance(condition, Sequence) != isinstance(rest[0], Sequence):
        raise HalideError("the conditions of a select are all tuples, or none is")
    chosen = tuple(
        apply("select", *parts) for parts in zip(conditions, values, others, strict=True)
    )
    return chosen if isinstance(value, Sequence) or len(chosen) > 1 else chosen[0]


def mux(index: Value, values: Sequence[Value]) -> Expr:
    return apply("mux", index, *values_of(values))


def random_float(seed: Value = 0) -> Expr:
    """From 0 to below 1. It differs with each call of this, each point, and the seed."""
    return _call("random_float", seed)


def random_int(seed: Value = 0) -> Expr:
    return _call("random_int", seed)


def random_uint(seed: Value = 0) -> Expr:
    return _call("random_uint", seed)


def print(value: Value, *rest: Value | str) -> Expr:
    """The value. Each time it is computed, all the arguments are printed on a line."""
    return print_when(True, value, *rest)


def print_when(condition: Value, value: Value, *rest: Value | str) -> Expr:
    return Expr(_native.print_when(literal(condition), exact(value), words(rest)))


def require(condition: Value, value: Value, *message: Value | str) -> Expr:
    """The value. The pipeline fails if it is computed where the condition does not hold."""
    return Expr(_native.require(literal(condition), exact(value), words(message)))


def _reduce(name: str, arguments: Sequence[Value | str]) -> tuple[Expr, ...]:
    """The arguments are `(value)` or `(domain, value)`, either perhaps followed by a name."""
    *rest, value = (argument for argument in arguments if not isinstance(argument, str))
    domain = rest[0]._domain if len(rest) == 1 and isinstance(rest[0], RDom) else None
    if rest and domain is None:
        raise TypeError(f"{name} takes an expression, perhaps after an RDom")
    return tuple(map(Expr, _native.reduce(name, domain, exact(value))))


def sum(*arguments: Value | str) -> Expr:
    return _reduce("sum", arguments)[0]


def product(*arguments: Value | str) -> Expr:
    return _reduce("product", arguments)[0]


def minimum(*arguments: Value | str) -> Expr:
    return _reduce("minimum", arguments)[0]


def maximum(*arguments: Value | str) -> Expr:
    return _reduce("maximum", arguments)[0]


def argmin(*arguments: Value | str) -> tuple[Expr, ...]:
    """The coordinates of the first least value, and then that value."""
    return _reduce("argmin", arguments)


def argmax(*arguments: Value | str) -> tuple[Expr, ...]:
    """The coordinates of the first greatest value, and then that value."""
    return _reduce("argmax", arguments)
