"""Calls a pipeline that was compiled ahead of time, as a C program would."""

import ctypes
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray


def halide_buffer(array: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """A 64-bit `halide_buffer_t`, and the dimensions that it points to."""
    sides = zip(array.shape[::-1], array.strides[::-1], strict=True)
    dims = np.array([(0, extent, step // array.itemsize, 0) for extent, step in sides], np.int32)
    kind = "iuf".index(array.dtype.kind) | 8 * array.itemsize << 8 | 1 << 16
    words = [0, 0, array.ctypes.data, 0, kind | array.ndim << 32, dims.ctypes.data, 0]
    return np.array(words, np.uint64), dims


def link(output: Any, sources: list[Any], library: Path) -> None:
    """Makes a shared library of the pipeline's object code."""
    with TemporaryDirectory() as folder:
        output.compile_to_object(f"{folder}/run.o", sources, "run")
        subprocess.run(["cc", "-shared", f"{folder}/run.o", "-o", library], check=True)


def loaded(library: Path, arrays: list[NDArray[Any]]) -> Callable[[], None]:
    """A call of such a library on these arrays."""
    function = ctypes.CDLL(str(library.absolute())).run
    buffers = [halide_buffer(array) for array in arrays]
    pointers = [buffer.ctypes.data_as(ctypes.c_void_p) for buffer, _ in buffers]

    def call() -> None:
        if function(*pointers):
            raise RuntimeError(f"the pipeline refused {len(buffers)} buffers")

    return call
