"""Types, expressions, variables and reduction domains."""

from __future__ import annotations

import builtins
import string
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._native import HalideError

PACKAGE = __name__.partition(".")[0]
"""The name that this was imported under, which programs written for Halide may make `halide`."""


class TypeCode(Enum):
    Int = "int"
    UInt = "uint"
    Float = "float"
    BFloat = "bfloat"
    Handle = "handle"


@dataclass(frozen=True, init=False, repr=False)
class Type:
    """The type of an expression or of a buffer's elements: `Type(code, bits)`, or its NumPy name.

    Vectors and handles can be described, but no expression has such a type.
    """

    _code: TypeCode
    _bits: int
    _lanes: int

    def __init__(self, code: TypeCode | str | None = None, bits: int = 0, lanes: int = 1) -> None:
        if isinstance(code, str):
            _native.Expr.limit(code, True)
            stem = code.rstrip(string.digits)
            bits = int(code.removeprefix(stem) or 1)
            code = TypeCode.UInt if stem == "bool" else TypeCode(stem)
        self.__dict__.update(_code=code or TypeCode.Handle, _bits=bits, _lanes=lanes if code else 0)
        if not self.is_handle():
            _native.Expr.limit(self._element_name(), True)

    def _element_name(self) -> str:
        return "bool" if self.is_bool() else f"{self._code.value}{self._bits}"

    def __str__(self) -> str:
        return self._element_name() + (f"x{self._lanes}" if self.is_vector() else "")

    def __repr__(self) -> str:
        return f"<{PACKAGE}.Type {self}>"

    def code(self) -> TypeCode:
        return self._code

    def bits(self) -> int:
        return self._bits

    def bytes(self) -> int:
        return (self._bits + 7) // 8

    def lanes(self) -> int:
        return self._lanes

    def is_bool(self) -> bool:
        return self.is_uint() and self._bits == 1

    def is_int(self) -> bool:
        return self._code is TypeCode.Int

    def is_uint(self) -> bool:
        return self._code is TypeCode.UInt

    def is_float(self) -> bool:
        return self._code in (TypeCode.Float, TypeCode.BFloat)

    def is_bfloat(self) -> bool:
        return self._code is TypeCode.BFloat

    def is_handle(self) -> bool:
        return self._code is TypeCode.Handle

    def is_scalar(self) -> bool:
        return self._lanes == 1

    def is_vector(self) -> bool:
        return self._lanes > 1

    def same_handle_type(self, other: Type) -> bool:
        return self.is_handle() and other.is_handle()

    def with_code(self, code: TypeCode) -> Type:
        return Type(code, self._bits, self._lanes)

    def with_bits(self, bits: int) -> Type:
        return Type(self._code, bits, self._lanes)

    def with_lanes(self, lanes: int) -> Type:
        return Type(self._code, self._bits, lanes)

    def element_of(self) -> Type:
        return self.with_lanes(1)

    def _integers(self) -> range:
        """The run of whole numbers around 0 that it has every one of."""
        if self.is_float():
            digits = {16: 8 if self.is_bfloat() else 11, 32: 24, 64: 53}[self._bits]
            return range(-(2**digits), 2**digits + 1)
        least = -(2 ** (self._bits - 1)) if self.is_int() else 0
        return range(least, least + 2**self._bits)

    def can_represent(self, other: Type) -> bool:
        """Whether each value of `other` is one of this type."""
        if self == other or self.is_handle() or other.is_handle() or self._lanes != other._lanes:
            return self == other
        if other.is_float():
            return self.is_float() and self._bits > other._bits
        own, others = self._integers(), other._integers()
        return own.start <= others.start and others.stop <= own.stop

    def is_min(self, value: int) -> bool:
        return not self.is_float() and value == self._integers().start

    def is_max(self, value: int) -> bool:
        return not self.is_float() and value == self._integers().stop - 1

    def min(self) -> Expr:
        return Expr(_native.Expr.limit(str(self), False))

    def max(self) -> Expr:
        return Expr(_native.Expr.limit(str(self), True))


def Int(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.Int, bits, lanes)


def UInt(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.UInt, bits, lanes)


def Float(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.Float, bits, lanes)


def BFloat(bits: int, lanes: int = 1) -> Type:
    return Type(TypeCode.BFloat, bits, lanes)


def Bool(lanes: int = 1) -> Type:
    return UInt(1, lanes)


def Handle(lanes: int = 1) -> Type:
    return Type(TypeCode.Handle, 64, lanes)


Value: TypeAlias = "Operand | int | float | np.number[Any] | np.bool_"
"""Anything that can stand in an expression."""


def literal(value: Value) -> _native.Expr:
    """A value as an operand. A small integer takes the type of the other operand."""
    if isinstance(value, Operand):
        return value._expr()
    if isinstance(value, bool | np.bool_):
        return _native.convert("cast", "bool", _native.Expr.integer(int(value)))
    if isinstance(value, int | np.integer):
        return _native.Expr.integer(int(value)) if abs(int(value)) < 2**31 else exact(value)
    if isinstance(value, float | np.floating):
        return _native.Expr.real(float(value))
    raise TypeError(f"a {type(value).__name__} cannot be part of an expression")


def exact(value: Value) -> _native.Expr:
    """A value as an argument of a function, where Halide takes an integer for an int32."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        number = _native.Expr.integer(int(value))
        return _native.convert("cast", number.type(), number)
    return literal(value)


def apply(name: str, *operands: Value) -> Expr:
    return Expr(_native.apply(name, [literal(operand) for operand in operands]))


def _warn_of_lost_digits(operand: Operand, number: float) -> None:
    """Beside an integer, nothing says how wide a float is meant to be."""
    if float(f"{number:.9g}") != number == number and not operand.type().is_float():
        with np.errstate(over="ignore"):
            if float(np.float32(number)) == number:
                return
        message = (
            f"{number} has more digits than a float32, which this arithmetic is in unless it "
            "meets a float64: choose with f32(…) or f64(…)"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _operator(name: str, reflected: bool = False) -> Callable[[Operand, Value], Expr]:
    def method(self: Operand, other: Value) -> Expr:
        if isinstance(other, float):
            _warn_of_lost_digits(self, other)
        return apply(name, other, self) if reflected else apply(name, self, other)

    return method


class Operand:
    """What has the operators of an expression."""

    # NumPy's scalars leave their operators to this class.
    __array_ufunc__ = None

    def _expr(self) -> _native.Expr:
        raise NotImplementedError

    def type(self) -> Type:
        return Type(self._expr().type())

    def logical_not(self) -> Expr:
        return ~self

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", reflected=True)
    __xor__, __rxor__ = _operator("^"), _operator("^", reflected=True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", reflected=True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", reflected=True)
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")

    def __eq__(self, other: Value) -> Expr:  # type: ignore[override]
        return apply("eq", self, other)

    def __ne__(self, other: Value) -> Expr:  # type: ignore[override]
        return apply("ne", self, other)

    def __hash__(self) -> int:
        return id(self)

    def __floordiv__(self, other: Value) -> Expr:
        quotient = self / other
        return apply("floor", quotient) if quotient.type().is_float() else quotient

    def __rfloordiv__(self, other: Value) -> Expr:
        return Expr(literal(other)) // self

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __bool__(self) -> bool:
        raise ValueError("an expression has no truth value: use &, |, ~ and select")

    def __repr__(self) -> str:
        return f"<{PACKAGE}.{builtins.type(self).__name__} of type {self.type()}: {self}>"

    def __str__(self) -> str:
        return repr(self._expr())


class Expr(Operand):
    """A value computed from coordinates, parameters, images and functions."""

    def __init__(self, value: Value | _native.Expr | None = None) -> None:
        if isinstance(value, Expr):
            value = value._native
        self._native: _native.Expr | None = (
            value if value is None or isinstance(value, _native.Expr) else exact(value)
        )

    def defined(self) -> bool:
        return self._native is not None

    def _expr(self) -> _native.Expr:
        if self._native is None:
            raise HalideError("an undefined Expr is used")
        return self._native

    def __repr__(self) -> str:
        return super().__repr__() if self.defined() else f"<{PACKAGE}.Expr, undefined>"

    def __str__(self) -> str:
        return super().__str__() if self.defined() else repr(self)


def is_absent(value: Value | None) -> bool:
    return value is None or (isinstance(value, Expr) and not value.defined())


def optional(value: Value | None) -> _native.Expr | None:
    return None if value is None or is_absent(value) else literal(value)


def words(message: Sequence[Value | str]) -> list[_native.Expr | str]:
    return [word if isinstance(word, str) else exact(word) for word in message]


class Axis(Operand):
    """What a schedule can name."""

    _var: _native.Var

    def name(self) -> str:
        return self._var.name()

    def __repr__(self) -> str:
        return f"<{PACKAGE}.{builtins.type(self).__name__} '{self}'>"

    def __str__(self) -> str:
        return self.name()


class Var(Axis):
    """A coordinate of a function, or a loop of a schedule."""

    def __init__(self, name: str | _native.Var | None = None) -> None:
        self._var = name if isinstance(name, _native.Var) else _native.Var(name)

    def _expr(self) -> _native.Expr:
        return self._var.expr()

    def same_as(self, other: Var) -> bool:
        return self._var == other._var

    def is_implicit(self) -> bool:
        return self.name()[:1] == "_" and self.name()[1:].isdigit()

    def implicit_index(self) -> int:
        return int(self.name()[1:]) if self.is_implicit() else -1

    def is_placeholder(self) -> bool:
        return self.same_as(_)

    @staticmethod
    def outermost() -> Var:
        return Var("__outermost")

    @staticmethod
    def implicit(position: int) -> Var:
        return Var(f"_{position}")


_ = Var("_")
"""In coordinates, stands for as many implicit variables as there are dimensions left."""


def vars(names: str) -> tuple[Var, ...]:
    return tuple(Var(name) for name in names.split())


def coordinates(key: Value | Sequence[Value], dimensions: int) -> list[_native.Expr]:
    """The coordinates within square brackets, with any `_` filled in."""
    given = list(key) if isinstance(key, Sequence) else [key]
    implicit = [Var.implicit(at) for at in range(dimensions - len(given) + 1)]
    return [literal(part) for value in given for part in (implicit if value is _ else [value])]


class RVar(Axis):
    """One coordinate of an RDom, or a loop that is made from one."""

    def __init__(self, name: str | _native.Var | None = None) -> None:
        self._var = name if isinstance(name, _native.Var) else _native.Var(name)
        self._bound: tuple[_native.Expr, Range] | None = None

    def _checked(self) -> tuple[_native.Expr, Range]:
        if self._bound is None:
            raise HalideError(f"{self.name()} only names a loop: it belongs to no RDom")
        return self._bound

    def _expr(self) -> _native.Expr:
        return self._checked()[0]

    def min(self) -> Expr:
        return self._checked()[1].min

    def extent(self) -> Expr:
        return self._checked()[1].extent


class Range:
    def __init__(self, min: Value | None = None, extent: Value | None = None) -> None:
        self.min, self.extent = Expr(min), Expr(extent)


RangeLike: TypeAlias = "Range | Sequence[Value | None]"


def ranges_of(region: Sequence[RangeLike] | Any) -> list[Range]:
    """The ranges in a list, or those of an image or buffer."""
    if not isinstance(region, Sequence):
        dims = [region.dim(at) for at in range(region.dimensions())]
        return [Range(dim.min(), dim.extent()) for dim in dims]
    return [part if isinstance(part, Range) else Range(*part) for part in region]


class _NoDimension(KeyError, IndexError):
    """Halide raises the first, and a sequence the second."""


class RDom(Axis):
    """A box of points, perhaps cut down by conditions, that an update visits in order."""

    def __init__(self, region: Sequence[RangeLike] | Any, name: str = "") -> None:
        ranges = ranges_of(region)
        self._domain = _native.RDom([(it.min._expr(), it.extent._expr()) for it in ranges])
        self._vars = []
        for (var, expr), span in zip(self._domain.vars(), ranges, strict=True):
            self._vars.append(RVar(var))
            self._vars[-1]._bound = (expr, span)

    def _only(self) -> RVar:
        if len(self._vars) > 1:
            raise HalideError("an RDom of several dimensions is used as one: use .x, .y or .z")
        return self._vars[0]

    def _expr(self) -> _native.Expr:
        return self._only()._expr()

    @property
    def _var(self) -> _native.Var:  # type: ignore[override]
        return self._only()._var

    def __str__(self) -> str:
        return ", ".join(var.name() for var in self._vars)

    def __getitem__(self, dimension: int) -> RVar:
        if not 0 <= dimension < len(self._vars):
            raise _NoDimension(f"the RDom has no dimension {dimension}")
        return self._vars[dimension]

    def __iter__(self) -> Iterator[RVar]:
        return iter(self._vars)

    def __len__(self) -> int:
        return len(self._vars)

    def _named(self, dimension: int) -> RVar:
        if dimension >= len(self._vars):
            raise HalideError(f"the RDom has only {len(self._vars)} dimensions")
        return self._vars[dimension]

    @property
    def x(self) -> RVar:
        return self._named(0)

    @property
    def y(self) -> RVar:
        return self._named(1)

    @property
    def z(self) -> RVar:
        return self._named(2)

    @property
    def w(self) -> RVar:
        return self._named(3)

    def dimensions(self) -> int:
        return len(self._vars)

    def defined(self) -> bool:
        return True

    def where(self, condition: Value) -> None:
        """Leaves out the points where the condition is false."""
        self._domain.restrict(literal(condition))
