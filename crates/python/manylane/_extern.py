"""The code of extern functions: a C function with Halide's convention, or a Python callable."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._buffer import Buffer, Ranges, Shape, numpy_type
from ._expr import Type, TypeCode, Value, exact
from ._inputs import ImageParam
from ._native import HalideError

if TYPE_CHECKING:
    from ._func import Func

Argument: TypeAlias = "Func | ImageParam | Buffer | Value"
Needs: TypeAlias = Callable[..., Sequence[Ranges | None]]
_Passed: TypeAlias = tuple[str, int, Shape | None]
"""A type; a scalar's bits, or a buffer's address, which is 0 in a query; and a buffer's shape."""

_CODES = {TypeCode.Int: 0, TypeCode.UInt: 1, TypeCode.Float: 2, TypeCode.BFloat: 4}


def ExternFuncArgument(argument: Argument) -> Argument:
    """Halide's wrapper, which is not needed."""
    return argument


def native_argument(argument: Argument) -> _native.Func | _native.ImageParam | _native.Expr:
    from ._func import Func

    if isinstance(argument, Func):
        return argument._func
    return argument._as_image() if isinstance(argument, ImageParam | Buffer) else exact(argument)


class _HalideBuffer(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.c_void_p),
        ("padding", ctypes.c_void_p),
    )


def _number(name: str, bits: int) -> Any:
    return np.array([bits], "uint64").view(numpy_type(name))[0].item()


def _elements(name: str, address: int, shape: Shape) -> NDArray[Any]:
    """A dense buffer's memory, which lasts only as long as the call."""
    extents = [extent for _, extent, _ in shape]
    size = int(np.prod(extents)) * Type(name).bytes()
    memory = (ctypes.c_char * size).from_address(address)
    return np.frombuffer(memoryview(memory), numpy_type(name)).reshape(extents, order="F")


class Code:
    """A name is that of a C function in a library that is loaded with `RTLD_GLOBAL`.

    That, or a function from `ctypes`, takes each argument and then each output, with a
    `halide_buffer_t *` for each buffer, and returns 0. It is first called with no memory in any
    buffer, and then sets the min and extent of what it needs of each Func.

    A Python callable is given numbers and Buffers in the same order. It gets the region of its
    output from each Func, unless `needs(region, *numbers)` returns another for each buffer.
    """

    def __init__(
        self, function: str | Callable[..., object], types: list[Type], needs: Needs | None
    ) -> None:
        self._function, self._types, self._needs = function, types, needs
        self._is_c = isinstance(function, str | ctypes._CFuncPtr)  # type: ignore[attr-defined]
        if self._is_c and needs is not None:
            raise HalideError("a C function answers a bounds query itself, so it takes no `needs`")

    def _call_c(self, passed: Sequence[_Passed]) -> list[Shape | None]:
        """Returns the shapes as the function has left them."""
        function = self._function
        if isinstance(function, str):
            function = ctypes.CDLL(None)[function]
        arguments: list[Any] = []
        dims: list[NDArray[np.int32] | None] = []
        for name, word, shape in passed:
            if shape is None:
                arguments.append(np.ctypeslib.as_ctypes_type(name)(_number(name, word)))
                dims.append(None)
                continue
            type, fields = Type(name), np.array([(*dim, 0) for dim in shape], "int32")
            element = _CODES[type.code()], type.bits(), 1
            buffer = _HalideBuffer(0, None, word, 0, *element, len(shape), fields.ctypes.data)
            arguments.append(ctypes.pointer(buffer))
            dims.append(fields)
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *(it.__class__ for it in arguments))
        if status := ctypes.cast(function, signature)(*arguments):  # type: ignore[arg-type]
            raise HalideError(f"{self._function} returned {status}")
        return [None if it is None else [(a, b, c) for a, b, c, _ in it.tolist()] for it in dims]

    def query(self, arguments: list[_Passed], output: Shape) -> list[Shape | None]:
        if self._is_c:
            return self._call_c(arguments + [(str(type), 0, output) for type in self._types])
        shapes = [shape for _, _, shape in arguments]
        if self._needs is None:
            return shapes
        numbers = [_number(name, word) for name, word, shape in arguments if shape is None]
        regions = self._needs([(min, extent) for min, extent, _ in output], *numbers)
        buffers = [at for at, shape in enumerate(shapes) if shape is not None]
        if len(regions) != len(buffers):
            raise HalideError(f"`needs` must return a region or None for {len(buffers)} buffers")
        for at, region in zip(buffers, regions, strict=True):
            if region is not None:
                shapes[at] = [(min, extent, 0) for min, extent in region]
        return shapes

    def compute(self, arguments: list[_Passed], outputs: list[_Passed]) -> None:
        if self._is_c or isinstance(self._function, str):
            self._call_c(arguments + outputs)
            return
        # The function gets copies, since it could keep them.
        given = [
            _number(name, word)
            if shape is None
            else Buffer._copying(_elements(name, word, shape), [min for min, _, _ in shape])
            for name, word, shape in arguments + outputs
        ]
        self._function(*given)
        for (name, address, shape), result in zip(outputs, given[len(arguments) :], strict=True):
            _elements(name, address, shape or ())[...] = result._current()
