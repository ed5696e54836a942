"""What a pipeline is given when it runs."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from . import _native
from ._buffer import Buffer, Dimension, Shaped, unique_name
from ._expr import (
    PACKAGE,
    Expr,
    Operand,
    RangeLike,
    Type,
    Value,
    coordinates,
    literal,
    optional,
    ranges_of,
)
from ._native import HalideError

if TYPE_CHECKING:
    from ._func import Func

LIVE_INPUTS: weakref.WeakValueDictionary[int, Param | ImageParam] = weakref.WeakValueDictionary()
"""A function knows only the native parts of its inputs. Pickling finds the objects here."""


def estimate(owner: _native.ImageParam | _native.Func, at: int, min: Value, extent: Value) -> None:
    first, count = literal(min).as_integer(), literal(extent).as_integer()
    if first is None or count is None:
        raise HalideError(f"an estimate for {owner.name()} must be a constant integer")
    owner.set_estimate(at, first, count)


class Param(Operand):
    """A scalar argument: `Param(type)`, with a name, a value or both."""

    def __init__(self, type: Type, name: str | float = "", value: float | None = None) -> None:
        if not isinstance(name, str):
            value = name
            name = ""
        self._param = _native.Param(str(type), name or unique_name("p"))
        LIVE_INPUTS[id(self)] = self
        if value is not None:
            self.set(value)

    @staticmethod
    def _around(param: _native.Param) -> Param:
        made = Param.__new__(Param)
        made._param = param
        return made

    def _expr(self) -> _native.Expr:
        return self._param.expr()

    def parameter(self) -> Self:
        """What `deserialize_pipeline` takes. Here that is the input itself."""
        return self

    def _source(self) -> _native.Param:
        return self._param

    def name(self) -> str:
        return self._param.name()

    def set(self, value: float) -> None:
        self._param.set(value)

    def set_range(self, min: Value | None, max: Value | None) -> None:
        """Each call checks these limits. An undefined one is open."""
        self._param.set_range(optional(min), optional(max))

    def min_value(self) -> Expr:
        return Expr(self._param.range()[0])

    def max_value(self) -> Expr:
        return Expr(self._param.range()[1])

    def set_min_value(self, min: Value | None) -> None:
        self.set_range(min, self.max_value())

    def set_max_value(self, max: Value | None) -> None:
        self.set_range(self.min_value(), max)

    def set_estimate(self, value: float) -> None:
        """Its usual value, by which the automatic scheduler sizes the RDoms that it bounds."""
        self._param.set_estimate(value)


class ParamDimension(Dimension[Expr]):
    """One dimension of an input or output, about which promises can be made."""

    def __init__(self, owner: _native.ImageParam | _native.Func, dimension: int) -> None:
        self._owner, self._dimension = owner, dimension

    def _get(self, field: str) -> Expr:
        return Expr(self._owner.field(self._dimension, field))

    def _set(self, field: str, value: Value | None) -> Self:
        self._owner.constrain(self._dimension, field, optional(value))
        return self

    def min(self) -> Expr:
        return self._get("min")

    def extent(self) -> Expr:
        return self._get("extent")

    def stride(self) -> Expr:
        return self._get("stride")

    def set_min(self, min: Value | None) -> Self:
        return self._set("min", min)

    def set_extent(self, extent: Value | None) -> Self:
        return self._set("extent", extent)

    def set_stride(self, stride: Value | None) -> Self:
        return self._set("stride", stride)

    def set_bounds(self, min: Value, extent: Value) -> Self:
        return self.set_min(min).set_extent(extent)

    def set_estimate(self, min: Value, extent: Value) -> Self:
        estimate(self._owner, self._dimension, min, extent)
        return self

    def dim(self, dimension: int) -> ParamDimension:
        return ParamDimension(self._owner, dimension)


class OutputImageParam(Shaped[Expr]):
    def __init__(self, owner: _native.ImageParam | _native.Func) -> None:
        self._owner = owner

    def name(self) -> str:
        return self._owner.name()

    def dim(self, dimension: int) -> ParamDimension:
        return ParamDimension(self._owner, dimension)

    def set_estimates(self, estimates: Sequence[RangeLike]) -> Self:
        """Says what ranges it usually has, for code that is compiled before they are known."""
        for dimension, span in enumerate(ranges_of(estimates)):
            estimate(self._owner, dimension, span.min, span.extent)
        return self

    def set_host_alignment(self, bytes: int) -> Self:
        """Has no effect: no access assumes more than its element's alignment."""
        return self


class ImageParam(OutputImageParam):
    """An image argument."""

    def __init__(self, type: Type, dimensions: int, name: str = "") -> None:
        self._adopt(_native.ImageParam(str(type), dimensions, name or unique_name("p")))

    def _adopt(self, image: _native.ImageParam) -> None:
        self._image = image
        self._type, self._dimensions = Type(image.type()), image.dimensions()
        self._buffer: Buffer | None = None
        super().__init__(image)
        LIVE_INPUTS[id(self)] = self

    @staticmethod
    def _around(image: _native.ImageParam) -> ImageParam:
        """The user's own object for this image, if that is still alive."""
        for known in list(LIVE_INPUTS.values()):
            if isinstance(known, ImageParam) and known._image.same_as(image):
                return known
        made = ImageParam.__new__(ImageParam)
        made._adopt(image)
        return made

    @staticmethod
    def _holding(elements: Buffer | Any, name: str) -> ImageParam:
        buffer = elements if isinstance(elements, Buffer) else Buffer(elements)
        image = ImageParam(buffer.type(), buffer.dimensions(), name)
        image.set(buffer)
        return image

    def parameter(self) -> Self:
        """What `deserialize_pipeline` takes. Here that is the input itself."""
        return self

    def _source(self) -> _native.ImageParam:
        return self._image

    def _as_image(self) -> _native.ImageParam:
        return self._image

    def __getitem__(self, key: Value | Sequence[Value]) -> Expr:
        return Expr(self._image.at(coordinates(key, self._dimensions)))

    def __repr__(self) -> str:
        return f"<{PACKAGE}.ImageParam '{self.name()}' of type {self._type}>"

    def type(self) -> Type:
        return self._type

    def dimensions(self) -> int:
        return self._dimensions

    def defined(self) -> bool:
        return True

    def set(self, buffer: Buffer | Any) -> None:
        """Gives it the elements that `realize` reads, without copying them."""
        buffer = buffer if isinstance(buffer, Buffer) else Buffer(buffer)
        if (buffer.type(), buffer.dimensions()) != (self._type, self._dimensions):
            kind = f"{self._type} in {self._dimensions} dimensions"
            raise HalideError(f"{self.name()} is {kind}, but is given {buffer!r}")
        self._image.set(buffer)
        self._buffer = buffer
        buffer._tell_of_changes(self)

    def get(self) -> Buffer | None:
        return self._buffer

    def trace_loads(self) -> None:
        self._image.trace_loads()

    def reset(self) -> None:
        self._image.set(None)
        self._buffer = None

    def in_(self, consumers: Func | Sequence[Func] = ()) -> Func:
        """A copy through which the consumers, or else all functions, read this image."""
        from ._func import Func, natives

        return Func(self._image.wrapper(natives(consumers)))
