"""Values for the coordinates outside an image.

Each takes an ImageParam or a Buffer, or a Func and a `(min, extent)` for each of its first
dimensions. A range of two undefined Exprs leaves its dimension alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from ._buffer import Buffer
from ._expr import RangeLike, literal, ranges_of
from ._func import Func, Values, values_of
from ._inputs import ImageParam
from ._native import HalideError

__all__ = ["constant_exterior", "mirror_image", "mirror_interior", "repeat_edge", "repeat_image"]

_Source: TypeAlias = Func | ImageParam | Buffer
_Bounds: TypeAlias = "Sequence[RangeLike] | None"


def _extended(name: str, source: _Source, bounds: _Bounds, outside: Values = ()) -> Func:
    if isinstance(source, Func) and bounds is None:
        raise HalideError(f"{name} of the function {source.name()} needs its bounds")
    func = source._func if isinstance(source, Func) else source._as_image().to_func()
    ranges = [
        (it.min._expr(), it.extent._expr()) if it.min.defined() or it.extent.defined() else None
        for it in ranges_of(source if bounds is None else bounds)
    ]
    return Func(func.extended(name, [literal(value) for value in values_of(outside)], ranges))


def repeat_edge(f: _Source, bounds: _Bounds = None) -> Func:
    return _extended("repeat_edge", f, bounds)


def repeat_image(f: _Source, bounds: _Bounds = None) -> Func:
    return _extended("repeat_image", f, bounds)


def mirror_image(f: _Source, bounds: _Bounds = None) -> Func:
    return _extended("mirror_image", f, bounds)


def mirror_interior(f: _Source, bounds: _Bounds = None) -> Func:
    return _extended("mirror_interior", f, bounds)


def constant_exterior(f: _Source, exterior: Values, bounds: _Bounds = None) -> Func:
    return _extended("constant_exterior", f, bounds, exterior)
