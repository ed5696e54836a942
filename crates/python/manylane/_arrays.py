"""Arrays of other libraries: what they are, and new ones of the same kind for results."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._buffer import Buffer, aligned
from ._native import HalideError
from ._target import Target

# DLPack's numbers for CUDA's own memory, and for its managed memory.
_ON_GPU = (2, 13)


def library_of(array: Any) -> str:
    """The package that the array's class comes from, or that a class it extends does."""
    names = [kind.__module__.partition(".")[0] for kind in type(array).__mro__]
    known = ("manylane", "numpy", "torch", "dask", "cupy")
    return next((name for name in names if name in known), names[0].removesuffix("lib"))


def shape_of(array: Any) -> tuple[int, ...]:
    return array._elements.T.shape if isinstance(array, Buffer) else tuple(array.shape)


def dtype_of(array: Any) -> str:
    return str(array.type() if isinstance(array, Buffer) else array.dtype).rpartition(".")[2]


def is_on_gpu(array: Any) -> bool:
    if isinstance(array, Buffer):
        return False
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in _ON_GPU
    return hasattr(array, "__cuda_array_interface__")


class Results:
    """Allocates results of the kind, and on the device, of a given array."""

    def __init__(self, like: Any) -> None:
        self._like = like
        self._library = library_of(like)

    def allocate(self, shape: Sequence[int], dtype: str) -> Any:
        """What a call can write to. Many libraries' own arrays cannot be written."""
        library, like = self._library, self._like
        if library == "torch":
            return like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))
        if library == "cupy":
            with like.device:
                return sys.modules["cupy"].empty(shape, dtype)
        array = aligned(shape, dtype)
        return Buffer._owning(array.T) if isinstance(like, Buffer) or is_on_gpu(like) else array

    def finish(self, result: Any) -> Any:
        """Hands over what `allocate` made, once it is filled."""
        if self._library in ("manylane", "numpy", "torch", "cupy"):
            return result
        like = self._like
        if isinstance(result, Buffer) and not result.has_device_allocation():
            # A stage with few points runs on the host.
            result.copy_to_device(Target("host-cuda"))
        if hasattr(like, "__array_namespace__"):
            return like.__array_namespace__().from_dlpack(result)
        if isinstance(result, np.ndarray):
            return result
        raise HalideError(f"Manylane cannot make an array of {self._library} for the result")
