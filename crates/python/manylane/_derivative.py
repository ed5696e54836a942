"""Automatic differentiation, with Halide's names."""

from __future__ import annotations

from collections.abc import Sequence

from . import _native
from ._buffer import Buffer
from ._expr import RangeLike, ranges_of
from ._func import Func
from ._inputs import ImageParam, Param
from ._native import HalideError


class Derivative:
    """The derivative of a loss with respect to all that an output uses, each as a Func.

    `d[image]`, `d[buffer]` and `d[param]` are those of the inputs. `d[f]` is that of a function's
    pure definition, and `d[f, n]` that of its values after update `n`.
    """

    def __init__(self, native: _native.Derivative) -> None:
        self._native = native

    def __getitem__(self, key: Func | tuple[Func, int] | ImageParam | Buffer | Param) -> Func:
        if isinstance(key, Func | tuple):
            func, update = key if isinstance(key, tuple) else (key, -1)
            return Func(self._native.of_func(func._func, None if update == -1 else update))
        return Func(
            self._native.of_input(key._source() if isinstance(key, Param) else key._as_image())
        )


def propagate_adjoints(
    output: Func,
    adjoint: Func | Buffer | ImageParam | None = None,
    output_bounds: Sequence[RangeLike] | None = None,
) -> Derivative:
    """Differentiates backwards from `output`.

    `adjoint` is the derivative of the loss with respect to it, over `output_bounds` or else over
    the image's own box. Without one, the output has no dimensions and is itself the loss.
    """
    if adjoint is None:
        return Derivative(_native.Derivative(output._func, None, []))
    if isinstance(adjoint, Func) and output_bounds is None:
        raise HalideError(f"the adjoint {adjoint.name()} is a function, so it needs output_bounds")
    func = adjoint._func if isinstance(adjoint, Func) else adjoint._as_image().to_func()
    ranges = ranges_of(adjoint if output_bounds is None else output_bounds)
    bounds = [(it.min._expr(), it.extent._expr()) for it in ranges]
    return Derivative(_native.Derivative(output._func, func, bounds))
