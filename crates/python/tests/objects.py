"""Links and loads native code: compiled pipelines, and the stand-in for NVIDIA's driver."""

import ctypes
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest


class OnDevice(NamedTuple):
    """An address on a GPU, laid out like an array."""

    address: int
    like: np.ndarray


def ahead_of_time(func, arguments, folder, target=None, **options):
    """Calls the object code with integers and arrays of int32, and returns its status."""
    func.compile_to_object(folder / "run.o", arguments, "run", target, **options)
    subprocess.run(["cc", "-shared", "run.o", "-o", "run.so"], cwd=folder, check=True)
    library = ctypes.CDLL(folder / "run.so")

    def call(*values):
        kept = []

        def buffer(value):
            device, array = value if isinstance(value, OnDevice) else (0, value)
            sides = zip(array.shape[::-1], array.strides[::-1], strict=True)
            dims = np.array([(0, extent, step // 4, 0) for extent, step in sides], "int32")
            kind = 32 << 8 | 1 << 16 | array.ndim << 32
            host = 0 if device else array.ctypes.data
            kept.extend([dims, np.array([device, 0, host, 0, kind, dims.ctypes.data, 0])])
            return ctypes.c_void_p(kept[-1].ctypes.data)

        return library.run(*(it if isinstance(it, int) else buffer(it) for it in values))

    call.unload = lambda: ctypes.CDLL(None).dlclose(ctypes.c_void_p(library._handle))
    return call


def with_cuda(folder):
    """The environment of a process that has a GPU. Without a real one, the stand-in serves."""
    if "cuda" in os.environ.get("MANYLANE_GPU_TARGET", ""):
        return dict(os.environ)
    built = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[3] / "target"))
    library = built / "debug/libmanylane_cuda_stand_in.so"
    if not library.exists():
        pytest.skip("needs `cargo build -p manylane-cuda-stand-in`")
    (folder / "libcuda.so.1").symlink_to(library.resolve())
    return os.environ | {"LD_LIBRARY_PATH": str(folder), "CUDA_STAND_IN_MODEL": "90"}
