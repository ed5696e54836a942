"""Buffers: NumPy arrays seen with Halide's order of axes, and with any origin.

The Rust `Buffer` cannot serve, since it owns its elements and here NumPy does. The two share the
record of which side is current, `Residence`.
"""

from __future__ import annotations

import functools
import importlib.util
import itertools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._expr import PACKAGE, Expr, Operand, Type, Value, coordinates
from ._native import HalideError
from ._target import Target, get_jit_target_from_environment

if TYPE_CHECKING:
    from ._inputs import ImageParam

Size = TypeVar("Size", int, Expr)
Ranges: TypeAlias = Sequence[tuple[int, int]]
Shape: TypeAlias = Sequence[tuple[int, int, int]]
"""The min, extent and stride of each dimension."""
_names = itertools.count()
# Finding an array's address takes as long as aligned stores would save on this many bytes.
_WORTH_ALIGNING = 32 << 10
# As in the `target` crate. Only speed depends on their agreeing.
_CACHE_LINE = 64
_DLPACK_CPU = (1, 0)


@functools.cache
def numpy_type(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        if importlib.util.find_spec("ml_dtypes") is None:
            raise HalideError("NumPy has bfloat16 only with the package ml_dtypes")
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


@functools.cache
def type_of(dtype: np.dtype[Any] | str) -> Type:
    return Type(np.dtype(dtype).name)


def unique_name(prefix: str) -> str:
    return f"{prefix}{next(_names)}"


def aligned(
    shape: Sequence[int], dtype: str, make: Callable[[Any, str], NDArray[Any]] = np.empty
) -> NDArray[Any]:
    """A new array. A large one starts on a cache line, so that no vector store spans two."""
    size = math.prod(shape) * numpy_type(dtype).itemsize
    if shared := _native.SharedBytes.zeros(size):
        return np.ndarray(shape, dtype, np.asarray(shared).data)
    if size < _WORTH_ALIGNING:
        return make(shape, dtype)
    memory = make(size + _CACHE_LINE, "uint8")
    return np.ndarray(shape, dtype, memory.data, -memory.ctypes.data % _CACHE_LINE)


class Dimension(Generic[Size]):
    def min(self) -> Size:
        raise NotImplementedError

    def extent(self) -> Size:
        raise NotImplementedError

    def max(self) -> Size:
        return self.min() + self.extent() - 1


class Shaped(Generic[Size]):
    """Halide's names for the sizes and edges of an image."""

    def dim(self, dimension: int) -> Dimension[Size]:
        raise NotImplementedError

    def width(self) -> Size:
        return self.dim(0).extent()

    def height(self) -> Size:
        return self.dim(1).extent()

    def channels(self) -> Size:
        return self.dim(2).extent()

    def left(self) -> Size:
        return self.dim(0).min()

    def right(self) -> Size:
        return self.dim(0).max()

    def top(self) -> Size:
        return self.dim(1).min()

    def bottom(self) -> Size:
        return self.dim(1).max()


@dataclass(frozen=True)
class BufferDimension(Dimension[int]):
    _fields: tuple[int, int, int]

    def min(self) -> int:
        return self._fields[0]

    def extent(self) -> int:
        return self._fields[1]

    def stride(self) -> int:
        return self._fields[2]


class _Lent:
    """The base of an array that shows a Buffer's memory, and so of every view of that array."""

    def __init__(self, elements: NDArray[Any], loan: _native.Loan) -> None:
        self.__array_interface__ = elements.__array_interface__
        self._held = elements, loan


class Buffer(_native.BufferBase, Shaped[int]):
    """`Buffer(array)` shares an array's memory, and `Buffer(type, sizes)` is new and zeroed.

    Dimension 0 is the array's last axis, unless `reverse_axes` is false.

    It stays on the GPU of the last pipeline that used it until the host looks at it, unless some
    array shares its memory: then each call transfers it, and neither is ever out of date.
    """

    # Indexed as Halide does: the transpose of what NumPy shows. It may be behind the GPU's copy.
    _elements: NDArray[Any]
    _residence: _native.Residence
    _mins: list[int]
    _image: _native.ImageParam | None = None
    _readers: weakref.WeakSet[ImageParam] | None = None

    _is_query = False

    def __init__(
        self,
        source: Type | Any = None,
        sizes: Sequence[int] | str = (),
        storage_order: Sequence[int] | str | bool | None = None,
        name: str = "",
        reverse_axes: bool = True,
        *,
        type: Type | None = None,
    ) -> None:
        source = source if type is None else type
        if source is None:
            raise HalideError("a Buffer needs an array, or a type and sizes")
        if isinstance(sizes, str):
            name = sizes
        elif isinstance(storage_order, str):
            name = storage_order
        self._name = name or unique_name("b")
        reverse_axes = reverse_axes and storage_order is not False
        if isinstance(source, Buffer):
            same = source if reverse_axes else source.reverse_axes()
            self._elements, self._mins, self._residence = (
                same._elements,
                same._mins,
                same._residence,
            )
        elif isinstance(source, Type):
            stored = aligned([int(size) for size in sizes][::-1], str(source), np.zeros).T
            if not isinstance(storage_order, str | bool | None):
                stored = stored.T.reshape([int(sizes[at]) for at in storage_order][::-1]).T
                stored = stored.transpose(np.argsort(storage_order).tolist())
            self._hold(stored, is_lent=False)
        else:
            has_only_dlpack = hasattr(source, "__dlpack__") and not hasattr(source, "__array__")
            array = np.from_dlpack(source) if has_only_dlpack else np.asarray(source)
            type_of(array.dtype)
            self._hold(array.T if reverse_axes else array, is_lent=True)

    def _hold(self, elements: NDArray[Any], is_lent: bool) -> None:
        self._elements, self._mins = elements, [0] * elements.ndim
        self._residence = _native.Residence(elements.T, self._name, is_lent)

    @staticmethod
    def _owning(elements: NDArray[Any], mins: Sequence[int] = (), name: str = "") -> Buffer:
        """For elements that nothing else can reach."""
        buffer = Buffer.__new__(Buffer)
        buffer._name = name or unique_name("b")
        buffer._hold(elements, is_lent=False)
        buffer._mins[: len(mins)] = mins
        return buffer

    @staticmethod
    def _copying(elements: NDArray[Any], mins: Sequence[int], name: str = "") -> Buffer:
        return Buffer._owning(elements.copy(order="K"), mins, name)

    @staticmethod
    def _shaped(type: Type, shape: Shape) -> Buffer:
        """Zeros, with strides that are not negative."""
        count = 1 + sum(max(extent - 1, 0) * stride for _, extent, stride in shape)
        memory = aligned([count], str(type), np.zeros)
        extents = [extent for _, extent, _ in shape]
        strides = [stride * type.bytes() for _, _, stride in shape]
        elements = np.ndarray(extents, memory.dtype, memory.view("uint8").data, 0, strides)
        return Buffer._owning(elements, [min for min, _, _ in shape])

    @staticmethod
    def make_bounds_query(type: Type, sizes: Sequence[int], name: str = "") -> Buffer:
        """An output for `infer_input_bounds` to give the shape that it needs."""
        buffer = Buffer(type, sizes, name=name)
        buffer._is_query = True
        return buffer

    def is_bounds_query(self) -> bool:
        return self._is_query

    def _shape(self) -> Shape:
        return [self.dim(at)._fields for at in range(self.dimensions())]

    @staticmethod
    def make_scalar(type: Type, name: str = "") -> Buffer:
        return Buffer(type, [], name=name)

    @staticmethod
    def make_interleaved(
        type: Type, width: int, height: int, channels: int, name: str = ""
    ) -> Buffer:
        return Buffer(type, [width, height, channels], [2, 0, 1], name)

    @staticmethod
    def make_with_shape_of(source: Buffer, name: str = "") -> Buffer:
        return Buffer._owning(np.zeros_like(source._elements), source._mins, name)

    def _with(self, part: NDArray[Any], mins: Sequence[int]) -> Buffer:
        buffer = Buffer(self)
        buffer._elements, buffer._mins = part, list(mins)
        return buffer

    def _become(self, other: Buffer) -> None:
        self._elements, self._mins, self._residence = other._elements, other._mins, other._residence
        if self._image is not None:
            self._image.set(self)
        for reader in list(self._readers or ()):
            if reader.get() is self:
                reader.set(self)

    def _tell_of_changes(self, reader: ImageParam) -> None:
        self._readers = self._readers or weakref.WeakSet()
        self._readers.add(reader)

    def _exported(self) -> tuple[NDArray[Any], list[int], _native.Residence]:
        if self._is_query:
            raise HalideError(f"{self._name} is a bounds query: give it to infer_input_bounds")
        return self._elements.T, self._mins, self._residence

    def _current(self) -> NDArray[Any]:
        """The elements, to be read at once."""
        self._residence.copy_to_host()
        return self._elements

    def _write(self, index: Any, value: Any) -> None:
        _loan = self._residence.lend()
        self._elements[index] = value

    def _as_image(self) -> _native.ImageParam:
        """The image through which expressions read this buffer."""
        if self._image is None:
            self._image = _native.ImageParam(str(self.type()), self.dimensions(), self._name)
            self._image.set(self)
        return self._image

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy:
            return np.array(self._current().T, dtype)
        lent = np.asarray(_Lent(self._elements.T, self._residence.lend()))
        # The array interface has no name for bfloat16.
        return np.asarray(lent.view(self._elements.dtype), dtype)

    def __buffer__(self, flags: int) -> memoryview:
        return self.__array__().data

    def __dlpack_device__(self) -> tuple[int, int]:
        on_gpu = _native.CudaExport.of(self)
        return on_gpu.device() if on_gpu else _DLPACK_CPU

    def __dlpack__(self, *, stream: Any = None, **options: Any) -> Any:
        """Lends the copy on an NVIDIA GPU if there is one, and otherwise the host's memory.

        All work on that GPU is finished first, so any stream can use it.
        """
        device = options.get("dl_device")
        on_gpu = None if device == _DLPACK_CPU else _native.CudaExport.of(self)
        if on_gpu is None:
            return self.__array__().__dlpack__(stream=stream, **options)
        if options.get("copy") or device not in (None, on_gpu.device()):
            raise BufferError("a Buffer on a GPU is lent where it is, or copied to the host")
        return on_gpu.capsule((options.get("max_version") or (0, 0))[0] >= 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffer._copying, (self._current(), self._mins, self._name)

    def __repr__(self) -> str:
        shape = str([list(fields) for fields in self._shape()]).replace(" ", "")
        return f"<{PACKAGE}.Buffer of type {self.type()} shape:{shape}>"

    def name(self) -> str:
        return self._name

    def set_name(self, name: str) -> None:
        self._name = name

    def defined(self) -> bool:
        return True

    def type(self) -> Type:
        return type_of(self._elements.dtype)

    def dimensions(self) -> int:
        return self._elements.ndim

    def dim(self, dimension: int) -> BufferDimension:
        if not 0 <= dimension < self.dimensions():
            raise HalideError(f"{self._name} has no dimension {dimension}")
        elements = self._elements
        stride = elements.strides[dimension] // elements.itemsize
        return BufferDimension((self._mins[dimension], elements.shape[dimension], stride))

    def height(self) -> int:
        return super().height() if self.dimensions() > 1 else 1

    def channels(self) -> int:
        return super().channels() if self.dimensions() > 2 else 1

    def number_of_elements(self) -> int:
        return self._elements.size

    def size_in_bytes(self) -> int:
        return self._elements.nbytes

    def contains(self, site: Sequence[int]) -> bool:
        return all(
            self.dim(at).min() <= value <= self.dim(at).max() for at, value in enumerate(site)
        )

    def _index(self, site: Sequence[Any]) -> tuple[int, ...]:
        shape, index = self._elements.shape, tuple(map(operator.sub, site, self._mins))
        if (
            len(site) != len(shape)
            or min(index, default=0) < 0
            or any(map(operator.ge, index, shape))
        ):
            raise IndexError(f"{tuple(site)} is not an element of {self!r}")
        return index

    def __getitem__(self, key: Value | Sequence[Value]) -> Any:
        """A number at constant coordinates, and otherwise an expression."""
        site = key if isinstance(key, (tuple, Sequence)) else [key]
        for value in site:
            if isinstance(value, Operand):
                return Expr(self._as_image().at(coordinates(key, self.dimensions())))
        return self._current().item(self._index(site))

    def __setitem__(self, key: int | Sequence[int], value: float) -> None:
        self._write(self._index(key if isinstance(key, Sequence) else [key]), value)

    def fill(self, value: float) -> None:
        self._write(..., value)

    def all_equal(self, value: float) -> bool:
        return bool((self._current() == value).all())

    def for_each_element(self, visit: Callable[[list[int]], object]) -> None:
        for index in np.ndindex(self._elements.T.shape):
            visit([value + low for value, low in zip(index[::-1], self._mins, strict=True)])

    def copy(self) -> Buffer:
        return Buffer._copying(self._current(), self._mins)

    def copy_from(self, source: Buffer) -> None:
        """Copies the elements that both buffers have."""
        target = self
        for at in range(self.dimensions()):
            low = max(source.dim(at).min(), target.dim(at).min())
            extent = min(source.dim(at).max(), target.dim(at).max()) - low + 1
            if extent <= 0:
                return
            source, target = source.cropped(at, low, extent), target.cropped(at, low, extent)
        target._write(..., source._current())

    def copy_to_device(self, target: Target | None = None) -> None:
        """Gives the target's GPU a copy, which later calls use. Operators then run there.

        Arrays that already share the memory are no longer kept up to date, until `device_free`:
        as in Halide, read them after `copy_to_host`, and follow a write with `set_host_dirty`.
        """
        self._residence.copy_to_device(str(target or get_jit_target_from_environment()))

    def copy_to_host(self) -> None:
        """Waits for any results on the GPU, and fetches them."""
        self._residence.copy_to_host()

    def device_sync(self) -> None:
        """Waits for the GPU, and fetches nothing."""
        self._residence.device_sync()

    def device_free(self) -> None:
        """Fetches any results, and frees the GPU's copy."""
        self._residence.device_free()

    def set_host_dirty(self, dirty: bool = True) -> None:
        """Says that an array has changed the memory. Nothing can be declared clean."""
        if dirty:
            self._residence.set_host_dirty()

    def set_device_dirty(self, dirty: bool = True) -> None:
        """Says that another library has changed the GPU's copy."""
        if dirty:
            self._residence.set_device_dirty()

    def host_dirty(self) -> bool:
        return self._residence.host_dirty()

    def device_dirty(self) -> bool:
        return self._residence.device_dirty()

    def has_device_allocation(self) -> bool:
        return self._residence.has_device_allocation()

    def set_min(self, mins: Sequence[int]) -> None:
        if len(mins) > self.dimensions():
            raise HalideError(f"{self._name} has only {self.dimensions()} dimensions")
        self._become(self._with(self._elements, [*mins, *self._mins[len(mins) :]]))

    def reverse_axes(self) -> Buffer:
        return self._with(self._elements.T, self._mins[::-1])

    def cropped(self, dimension: int | Ranges, min: int = 0, extent: int = 0) -> Buffer:
        """Takes one dimension with a min and an extent, or a list of those for each."""
        if isinstance(dimension, Sequence):
            buffer = self._with(self._elements, self._mins)
            for at, (first, count) in enumerate(dimension):
                buffer = buffer.cropped(at, first, count)
            return buffer
        start = min - self.dim(dimension).min()
        if not 0 <= start <= start + extent <= self.dim(dimension).extent():
            raise HalideError(f"the crop reaches outside dimension {dimension} of {self._name}")
        elements = self._elements[(*[slice(None)] * dimension, slice(start, start + extent))]
        return self._with(elements, [*self._mins[:dimension], min, *self._mins[dimension + 1 :]])

    def sliced(self, dimension: int, pos: int | None = None) -> Buffer:
        one = self.cropped(dimension, self._mins[dimension] if pos is None else pos, 1)
        mins = self._mins[:dimension] + self._mins[dimension + 1 :]
        return self._with(one._elements.squeeze(dimension), mins)

    def translated(self, dimension: int | Sequence[int], dx: int = 0) -> Buffer:
        """Takes one dimension and a distance, or a distance for each."""
        steps = dict(enumerate(dimension)) if isinstance(dimension, Sequence) else {dimension: dx}
        for at in steps:
            self.dim(at)
        mins = [low + steps.get(at, 0) for at, low in enumerate(self._mins)]
        return self._with(self._elements, mins)

    def transposed(self, d1: int | Sequence[int], d2: int = 0) -> Buffer:
        """Exchanges two dimensions, or moves each to the place that a list gives it."""
        places = list(d1) if isinstance(d1, Sequence) else list(range(self.dimensions()))
        if not isinstance(d1, Sequence):
            places[d1], places[d2] = d2, d1
        if sorted(places) != list(range(self.dimensions())):
            raise HalideError(f"{places} is no order of the dimensions of {self._name}")
        order = np.argsort(places).tolist()
        return self._with(self._elements.transpose(order), [self._mins[at] for at in order])

    def crop(self, dimension: int | Ranges, min: int = 0, extent: int = 0) -> None:
        self._become(self.cropped(dimension, min, extent))

    def translate(self, dimension: int | Sequence[int], dx: int = 0) -> None:
        self._become(self.translated(dimension, dx))

    def transpose(self, d1: int | Sequence[int], d2: int = 0) -> None:
        self._become(self.transposed(d1, d2))
