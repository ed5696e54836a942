"""The directives that shape the loops of one definition."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from . import _native
from ._expr import Axis, Value, Var, literal
from ._native import HalideError

if TYPE_CHECKING:
    from ._func import Func, LoopLevel, Stage
    from ._inputs import ImageParam


class TailStrategy(Enum):
    """What a split does when its factor does not divide the extent."""

    Auto = "Auto"
    RoundUp = "RoundUp"
    GuardWithIf = "GuardWithIf"
    ShiftInwards = "ShiftInwards"
    Predicate = PredicateLoads = PredicateStores = GuardWithIf
    RoundUpAndBlend = ShiftInwardsAndBlend = GuardWithIf


class PrefetchBoundStrategy(Enum):
    """A prefetch never faults, so these are all alike."""

    Clamp = 0
    GuardWithIf = 1
    NonFaulting = 2


class Partition(Enum):
    """Vector loops are always partitioned, and others never, so these are all alike."""

    Auto = 0
    Never = 1
    Always = 2


class DeviceAPI(Enum):
    """The target chooses the GPU, so these are all alike."""

    Default_GPU = 0
    CUDA = 1
    OpenCL = 2


class LoopAlignStrategy(Enum):
    """Which iterations of two loops run together under `compute_with`."""

    Auto = "Auto"
    NoAlign = "NoAlign"
    AlignStart = "AlignStart"
    AlignEnd = "AlignEnd"


Tails: TypeAlias = TailStrategy | Sequence[TailStrategy]
Alignment: TypeAlias = LoopAlignStrategy | Sequence[tuple[Axis, LoopAlignStrategy]]
_TILE_FORM = "a tile has variables, perhaps outer ones, inner ones, and factors"


def flattened(vars: Sequence[Axis | Sequence[Axis]]) -> list[_native.Var]:
    groups = (var if isinstance(var, Sequence) else [var] for var in vars)
    return [var._var for group in groups for var in group]


class Schedulable:
    """A pure definition or an update. Loops are listed from the innermost outwards."""

    _stage: _native.Stage

    def split(
        self,
        old: Axis,
        outer: Axis,
        inner: Axis,
        factor: Value,
        tail: TailStrategy = TailStrategy.Auto,
    ) -> Self:
        self._stage.split(flattened([old, outer, inner]), literal(factor), tail.value)
        return self

    def _tile(self, arguments: Sequence[Any], tail: Tails, on_gpu: bool) -> Self:
        """Sorts out the ways in which Halide takes a tile's arguments."""
        groups = [it for it in arguments if not isinstance(it, DeviceAPI)]
        if len(groups) < 3:
            raise HalideError(_TILE_FORM)
        if isinstance(groups[-1], TailStrategy):
            tail = groups.pop()
        if not isinstance(groups[0], Sequence):
            count = sum(not isinstance(it, Axis) for it in groups) or 1
            groups = [groups[at : at + count] for at in range(0, len(groups), count)]
        if isinstance(groups[-1][0], TailStrategy):
            tail = groups.pop()
        if len(groups) not in (3, 4) or len({len(group) for group in groups}) != 1:
            raise HalideError(_TILE_FORM)
        old, outer, inner, factors = groups[0], *groups[-3:]
        tails = tail if isinstance(tail, Sequence) else [tail] * len(old)
        axes = zip(zip(old, outer, inner, strict=True), factors, tails, strict=True)
        splits = [(flattened(vars), literal(factor), tail.value) for vars, factor, tail in axes]
        self._stage.tile(splits, on_gpu)
        return self

    def tile(self, *arguments: Any, tail: Tails = TailStrategy.Auto) -> Self:
        """`tile(x, y, [xo, yo,] xi, yi, width, height)`, or the same with a list for each pair."""
        return self._tile(arguments, tail, on_gpu=False)

    def gpu_tile(self, *arguments: Any, tail: Tails = TailStrategy.Auto) -> Self:
        """Like `tile`, in one to three dimensions, with blocks outside and threads inside."""
        return self._tile(arguments, tail, on_gpu=True)

    def _on_gpu(self, kind: str, vars: Sequence[Axis | DeviceAPI]) -> Self:
        for var in vars:
            if isinstance(var, Axis):
                self._stage.run(var._var, kind)
        return self

    def gpu_blocks(self, *vars: Axis | DeviceAPI) -> Self:
        return self._on_gpu("gpu_blocks", vars)

    def gpu_threads(self, *vars: Axis | DeviceAPI) -> Self:
        return self._on_gpu("gpu_threads", vars)

    def gpu(self, *vars: Axis) -> Self:
        """The first half of the variables are blocks, and the rest threads."""
        return self.gpu_blocks(*vars[: len(vars) // 2]).gpu_threads(*vars[len(vars) // 2 :])

    def gpu_single_thread(self) -> Self:
        return self.gpu_blocks(Var.outermost())

    def fuse(self, inner: Axis, outer: Axis, fused: Axis) -> Self:
        self._stage.fuse(inner._var, outer._var, fused._var)
        return self

    def reorder(self, *vars: Axis | Sequence[Axis]) -> Self:
        self._stage.reorder(flattened(vars))
        return self

    def rename(self, old: Axis, new: Axis) -> Self:
        self._stage.rename(old._var, new._var)
        return self

    def _run(self, kind: str, var: Axis, factor: Value | None, tail: TailStrategy) -> Self:
        if factor is None:
            self._stage.run(var._var, kind)
        else:
            self._stage.split_and_run(var._var, literal(factor), tail.value, kind)
        return self

    def hexagon(self) -> Self:
        self._stage.hexagon()
        _native.SharedBytes.enable()
        return self

    def atomic(self) -> Self:
        """Lets threads, lanes and GPUs run the reduction variables of an associative update."""
        self._stage.atomic()
        return self

    def compute_with(
        self,
        other: Schedulable | LoopLevel,
        var: Axis | Alignment | None = None,
        align: Alignment = LoopAlignStrategy.Auto,
    ) -> Self:
        """Shares the loops of another definition, from the outermost down to `var`."""
        if not isinstance(other, Schedulable):
            align = align if var is None or isinstance(var, Axis) else var
            other, var = other._loop()
        if not isinstance(var, Axis):
            raise HalideError("compute_with needs the variable of a loop")
        if isinstance(align, LoopAlignStrategy):
            alignments = [(loop, align.value) for loop in other._stage.loops()]
        else:
            alignments = [(loop._var, how.value) for loop, how in align]
        self._stage.compute_with(other._stage, var._var, alignments)
        return self

    def serial(self, var: Axis) -> Self:
        return self._run("serial", var, None, TailStrategy.Auto)

    def parallel(
        self, var: Axis, task_size: Value | None = None, tail: TailStrategy = TailStrategy.Auto
    ) -> Self:
        return self._run("parallel", var, task_size, tail)

    def vectorize(
        self, var: Axis, factor: Value | None = None, tail: TailStrategy = TailStrategy.Auto
    ) -> Self:
        return self._run("vectorize", var, factor, tail)

    def unroll(
        self, var: Axis, factor: Value | None = None, tail: TailStrategy = TailStrategy.Auto
    ) -> Self:
        return self._run("unroll", var, factor, tail)

    def prefetch(
        self,
        source: Func | ImageParam,
        at: Axis,
        from_: Axis,
        offset: Value = 1,
        strategy: PrefetchBoundStrategy = PrefetchBoundStrategy.GuardWithIf,
    ) -> Self:
        """In each iteration of `at`, fetches what is read `offset` iterations of `from_` later."""
        self._stage.prefetch(source._source(), at._var, from_._var, literal(offset))
        return self

    def name(self) -> str:
        raise NotImplementedError

    def specialize(self, condition: Value) -> Stage:
        """A copy of the loops so far, for calls in which this is the first condition to hold."""
        from ._func import Stage

        return Stage(self._stage.specialize(literal(condition)), self.name())

    def specialize_fail(self, message: str) -> None:
        """Has a call fail with this message if none of the specializations applies."""
        self._stage.specialize_fail(message)

    def _hint(self, *arguments: object) -> Self:
        """Has no effect: see `Partition`."""
        return self

    partition = never_partition = never_partition_all = _hint
    always_partition = always_partition_all = _hint
