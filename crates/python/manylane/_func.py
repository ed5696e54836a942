"""Functions: their definitions, and where they are computed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self, TypeAlias

from . import _native
from ._expr import (
    PACKAGE,
    Axis,
    Expr,
    Operand,
    RangeLike,
    RVar,
    Type,
    Value,
    Var,
    _,
    apply,
    coordinates,
    exact,
    literal,
    ranges_of,
)
from ._extern import Argument, Code, Needs, native_argument
from ._inputs import OutputImageParam, estimate
from ._native import HalideError
from ._pipeline import Compilable
from ._schedule import Schedulable, flattened
from ._target import Target, get_jit_target_from_environment

Values: TypeAlias = "Value | Sequence[Value]"


def Tuple(*values: Values) -> tuple[Expr, ...]:
    """Several values of one function. A plain tuple or list does as well."""
    return tuple(Expr(part) for value in values for part in values_of(value))


def values_of(values: Values) -> list[Value]:
    return list(values) if isinstance(values, Sequence | FuncRef) else [values]


class MemoryType(Enum):
    """Storage is on the stack if it is small and of a known size, whatever is asked."""

    Auto = 0
    Heap = 1
    Stack = 2
    Register = 3
    GPUShared = 4


@dataclass(frozen=True, eq=False)
class LoopLevel:
    """`LoopLevel(func, var)`, `LoopLevel.root()` or `LoopLevel.inlined()`."""

    _func: Func | bool | None
    _var: Axis | None = None

    @staticmethod
    def root() -> LoopLevel:
        return LoopLevel(None)

    @staticmethod
    def inlined() -> LoopLevel:
        return LoopLevel(False)

    def _loop(self) -> tuple[Func, Axis]:
        if not isinstance(self._func, Func) or self._var is None:
            raise HalideError("a loop is named by a function and a variable")
        return self._func, self._var

    def _native(self) -> tuple[_native.Func, _native.Var] | bool | None:
        if not isinstance(self._func, Func):
            return self._func
        func, var = self._loop()
        return func._func, var._var


class FuncTupleElementRef(Expr):
    """One of the values of a function, at some coordinates."""


class FuncRef(Operand):
    """A function at some coordinates. With several values, it is a sequence of them."""

    def __init__(self, func: Func, key: Values) -> None:
        self._func, self._key = func, key

    def _site(self) -> list[_native.Expr]:
        return coordinates(self._key, self._func.dimensions())

    def _values(self) -> list[Expr]:
        return [Expr(value) for value in self._func._func.at(self._site())]

    def _expr(self) -> _native.Expr:
        first, *rest = self._values()
        if rest:
            raise HalideError(f"{self._func.name()} has {len(rest) + 1} values: pick one")
        return first._expr()

    def size(self) -> int:
        return self._func.outputs()

    __len__ = size

    def __iter__(self) -> Iterator[Expr]:
        return iter(self._values())

    def __getitem__(self, position: int) -> Expr:
        return FuncTupleElementRef(self._values()[position])

    def __setitem__(self, position: int, value: Value) -> None:
        """An update of one of the values."""
        values: list[Value] = list(self._values())
        values[position] = value
        self._func[self._key] = values

    def _updated(self, operator: str, start: int, other: Values) -> Any:
        """What `f[x] += other` assigns. A function with no definition starts from the identity."""
        operands = values_of(other)
        identity = _native.Expr.integer(start)
        starts = [_native.convert("cast", exact(it).type(), identity) for it in operands]
        if not self._func.defined():
            self._func._check_declared(len(self._site()), starts)
        self._func._func.start_from(self._site(), starts)
        if len(operands) != self.size():
            raise HalideError(f"{self._func.name()} has {self.size()} values")
        values = [apply(operator, old, new) for old, new in zip(self, operands, strict=True)]
        return values if len(values) > 1 else values[0]

    def __iadd__(self, other: Values) -> Any:
        return self._updated("+", 0, other)

    def __isub__(self, other: Values) -> Any:
        return self._updated("-", 0, other)

    def __imul__(self, other: Values) -> Any:
        return self._updated("*", 1, other)

    def __itruediv__(self, other: Values) -> Any:
        return self._updated("/", 1, other)


class Stage(Schedulable):
    """An update, or a specialization of any definition, to be scheduled."""

    def __init__(self, stage: _native.Stage, name: str) -> None:
        self._stage, self._name = stage, name

    def name(self) -> str:
        return self._name

    def unscheduled(self) -> None:
        """Says that the default loops are meant."""

    def rfactor(self, kept: Axis | Sequence[tuple[Axis, Var]], var: Var | None = None) -> Func:
        """Moves an associative update into a new function, with a pure variable for each pair."""
        if isinstance(kept, Axis):
            return self.rfactor([(kept, Var() if var is None else var)])
        return Func(self._stage.rfactor([(old._var, new._var) for old, new in kept]))


class Func(Schedulable, Compilable):
    """A function from integer coordinates to values: a pure definition, and then any updates.

    `Func(types, dimensions, name)` declares what the definition must be like.
    """

    def __init__(
        self,
        source: str | Value | Type | Sequence[Type] | _native.Func = "",
        dimensions: int | None = None,
        name: str = "",
    ) -> None:
        listed = source if isinstance(source, list | tuple) else [source]
        self._types = [it for it in listed if isinstance(it, Type)]
        self._dimensions = dimensions
        name = source if isinstance(source, str) and source else name
        self._func = source if isinstance(source, _native.Func) else _native.Func(name)
        self._stage = self._func.stage(0)
        if not isinstance(source, str | _native.Func | Type | Sequence):
            self[_] = source

    def _outputs(self) -> list[_native.Func]:
        return [self._func]

    def _source(self) -> _native.Func:
        return self._func

    def __repr__(self) -> str:
        return f"<{PACKAGE}.Func '{self.name()}'>"

    def __getitem__(self, key: Values) -> FuncRef:
        return FuncRef(self, key)

    def __setitem__(self, key: Values, values: Values) -> None:
        exprs = [literal(value) for value in values_of(values)]
        explicit = len(key) - 1 if isinstance(key, Sequence) else 0
        dimensions = self.dimensions() if self.defined() else explicit + _implicit_count(exprs)
        site = coordinates(key, dimensions)
        if not self.defined():
            self._check_declared(len(site), exprs)
        self._func.set(site, exprs)

    def _check_declared(self, dimensions: int, exprs: list[_native.Expr]) -> None:
        if self._dimensions not in (None, dimensions):
            raise HalideError(
                f"{self.name()} is declared with {self._dimensions} dimensions, not {dimensions}"
            )
        declared, found = [str(it) for it in self._types], [it.type() for it in exprs]
        if declared and declared != found:
            raise HalideError(
                f"{self.name()} is declared as {', '.join(declared)}, not {', '.join(found)}"
            )

    def name(self) -> str:
        return self._func.name()

    def defined(self) -> bool:
        return bool(self._func.types())

    def args(self) -> list[Var]:
        return [Var(var) for var in self._func.args()]

    def rvars(self, update: int = 0) -> list[RVar]:
        return [RVar(var) for var in self._func.rvars(update)]

    def dimensions(self) -> int:
        return len(self._func.args()) or self._dimensions or 0

    def outputs(self) -> int:
        return len(self.types())

    def types(self) -> list[Type]:
        return [Type(name) for name in self._func.types()] or list(self._types)

    def type(self) -> Type:
        if self.outputs() != 1:
            raise HalideError(f"{self.name()} has {self.outputs()} values, not one")
        return self.types()[0]

    def num_update_definitions(self) -> int:
        return self._func.update_count()

    def has_update_definition(self) -> bool:
        return self.num_update_definitions() > 0

    def update(self, index: int = 0) -> Stage:
        if not 0 <= index < self.num_update_definitions():
            raise HalideError(f"{self.name()} has no update {index}")
        return Stage(self._func.stage(index + 1), f"{self.name()}.update({index})")

    def in_(self, consumers: Func | Sequence[Func] = ()) -> Func:
        """A copy through which the consumers, or else all functions, read this one."""
        return Func(self._func.wrapper(natives(consumers)))

    def clone_in(self, consumers: Func | Sequence[Func]) -> Func:
        """A function with the same definitions, which the consumers read in this one's place."""
        return Func(self._func.clone_in(natives(consumers)))

    def output_buffer(self) -> OutputImageParam:
        return OutputImageParam(self._func)

    def compute_at(self, func: Func | LoopLevel, var: Axis | None = None) -> Self:
        self._func.compute_at(
            (func if isinstance(func, LoopLevel) else LoopLevel(func, var))._native()
        )
        return self

    def compute_root(self) -> Self:
        return self.compute_at(LoopLevel.root())

    def compute_inline(self) -> Self:
        return self.compute_at(LoopLevel.inlined())

    def store_at(self, func: Func | LoopLevel, var: Axis | None = None) -> Self:
        self._func.store_at(
            (func if isinstance(func, LoopLevel) else LoopLevel(func, var))._native()
        )
        return self

    def store_root(self) -> Self:
        return self.store_at(LoopLevel.root())

    def bound(self, var: Var, min: Value, extent: Value) -> Self:
        self._func.bound(var._var, literal(min), literal(extent))
        return self

    def bound_extent(self, var: Var, extent: Value) -> Self:
        """Promises that at most this much is needed at once, so that it can be unrolled whole."""
        self._func.bound_extent(var._var, literal(extent))
        return self

    def async_(self) -> Self:
        """Computes this on another thread, beside what does not need it yet."""
        self._func.async_()
        return self

    def memoize(self) -> Self:
        """Keeps what is computed, for later calls that give it the same parameters and images."""
        self._func.memoize()
        return self

    def trace_loads(self) -> Self:
        self._func.trace("loads")
        return self

    def trace_stores(self) -> Self:
        self._func.trace("stores")
        return self

    def trace_realizations(self) -> Self:
        self._func.trace("realizations")
        return self

    def define_extern(
        self,
        function: str | Callable[..., object],
        params: Sequence[Argument],
        types: Type | Sequence[Type],
        arguments: int | Sequence[Var],
        *,
        needs: Needs | None = None,
    ) -> None:
        """Has other code compute this: see `_extern.Code`. `arguments` may be just their number."""
        listed = [types] if isinstance(types, Type) else list(types)
        if isinstance(arguments, int):
            arguments = [Var.implicit(at) for at in range(arguments)]
        self._func.define_extern(
            Code(function, listed, needs),
            [native_argument(param) for param in params],
            [str(type) for type in listed],
            flattened(arguments),
        )

    def reorder_storage(self, *vars: Var | Sequence[Var]) -> Self:
        self._func.reorder_storage(flattened(vars))
        return self

    def fold_storage(self, dim: Var, extent: int, fold_forward: bool = True) -> Self:
        self._func.fold_storage(dim._var, extent)
        return self

    def store_in(self, memory_type: MemoryType) -> Self:
        """Has no effect: see `MemoryType`."""
        return self

    def align_storage(self, dim: Var, alignment: int) -> Self:
        self._func.align_storage(dim._var, alignment)
        return self

    def _bounds_hint(self, *arguments: object) -> Self:
        """Has no effect: only what is needed is computed, in storage that is allocated as far out
        as its size allows."""
        return self

    align_bounds = align_extent = bound_storage = _bounds_hint
    hoist_storage = hoist_storage_root = _bounds_hint

    def set_estimate(self, var: Var, min: Value, extent: Value) -> Self:
        """Says what range an output usually has, for code that is compiled before it is known."""
        args = self._func.args()
        if var._var not in args:
            raise HalideError(f"{var} is not a pure variable of {self.name()}")
        estimate(self._func, args.index(var._var), min, extent)
        return self

    def set_estimates(self, estimates: Sequence[RangeLike]) -> Self:
        for dimension, span in enumerate(ranges_of(estimates)):
            estimate(self._func, dimension, span.min, span.extent)
        return self


def natives(funcs: Func | Sequence[Func]) -> list[_native.Func]:
    return [func._func for func in (funcs if isinstance(funcs, Sequence) else [funcs])]


def _implicit_count(exprs: Sequence[_native.Expr]) -> int:
    used = {var for expr in exprs for var in expr.vars()}
    return next(count for count in range(len(used) + 1) if Var.implicit(count)._var not in used)


def lambda_func(*arguments: Value) -> Func:
    """`lambda_func(x, y, value)` is a function with that definition."""
    func = Func()
    func[arguments[:-1]] = arguments[-1]
    return func


def funcs(names: str) -> tuple[Func, ...]:
    return tuple(Func(name) for name in names.split())


def evaluate(values: Values, target: Target | None = None) -> Any:
    """The number that an expression has now, or a tuple of them for several."""
    func = Func()
    func[()] = values
    return _only_values(func.realize(target=target))


def evaluate_may_gpu(values: Values) -> Any:
    """Like `evaluate`, on the GPU if the target in the environment has one."""
    func = Func()
    func[()] = values
    if get_jit_target_from_environment().has_gpu_feature():
        func.gpu_single_thread()
    return _only_values(func.realize())


def _only_values(results: Any) -> Any:
    return tuple(it[()] for it in results) if isinstance(results, tuple) else results[()]
