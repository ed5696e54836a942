"""OpenCL through ctypes. PyOpenCL would ask for every event, and keep objects alive."""

import ctypes
from ctypes import CFUNCTYPE, c_int32, c_size_t
from functools import cache
from typing import Any

import numpy as np

LOADER = ctypes.CDLL("libOpenCL.so.1")
DEVICE_TYPES = {"cpu": 2, "gpu": 4}
USE_HOST_PTR, COPY_HOST_PTR, MAP_READ_WRITE, BUFFER_REGION = 8, 32, 3, 0x1220
OUT_OF_ORDER, PROFILING = 1, 2
EXECUTION_STATUS, PROFILING_TIMES, COMPLETE = 0x11D3, range(0x1280, 0x1284), 0
ONE_UINT_CHANNEL, IMAGE_2D = (0x10B0, 0x10DC), 0x10F1

EventCallback = CFUNCTYPE(None, c_size_t, c_int32, c_size_t)
Destructor = CFUNCTYPE(None, c_size_t, c_size_t)


def as_argument(value: Any) -> Any:
    """A list is passed as an array of words, and an empty one as null."""
    if isinstance(value, np.ndarray):
        return c_size_t(value.ctypes.data)
    if isinstance(value, list):
        return (c_size_t * len(value))(*value) if value else None
    return c_size_t(value) if isinstance(value, int) else value


@cache
def platform() -> int:
    return int(answer("clGetPlatformIDs", 1))


@cache
def function(name: str, result: Any) -> Any:
    if not name.endswith(("KHR", "INTEL")):
        return CFUNCTYPE(result)((name, LOADER))
    look_up = function("clGetExtensionFunctionAddressForPlatform", c_size_t)
    return CFUNCTYPE(result)(look_up(c_size_t(platform()), name.encode()))


def attempt(name: str, *arguments: Any, result: Any = c_int32) -> int:
    return function(name, result)(*map(as_argument, arguments))


def call(name: str, *arguments: Any) -> None:
    code = attempt(name, *arguments)
    assert code == 0, f"{name} gives {code}"


def create(name: str, *arguments: Any) -> int:
    code = np.zeros(1, np.int32)
    made = attempt(name, *arguments, code, result=c_size_t)
    assert code[0] == 0, f"{name} gives {code[0]}"
    return made


def answer(name: str, *arguments: Any, dtype: Any = np.uint64) -> int:
    """What a query writes through its last pointer but one."""
    value = np.zeros(1, dtype)
    call(name, *arguments, value, None)
    return int(value[0])


def status(event: int) -> int:
    return answer("clGetEventInfo", event, EXECUTION_STATUS, 4, dtype=np.int32)
