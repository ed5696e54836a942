"""The allocations that a sequence names, each made when it is first used."""

import ctypes
import threading
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sequences import driver
from sequences.driver import attempt, call, create


def words_at(address: int, count: int) -> NDArray[np.uint32]:
    return np.frombuffer((ctypes.c_uint32 * count).from_address(address), np.uint32)


class Allocation:
    def __init__(self, context: int, name: str, width: int, height: int) -> None:
        self.context, self.kind = context, name.rstrip("0123456789")
        self.width, self.height = width, height
        extra = {"wide": width * height + 64, "svm": width, "usm": width}.get(self.kind, 0)
        self.size = width * height + extra
        random = np.random.default_rng(zlib.crc32(name.encode()))
        self.initial = random.integers(0, 1 << 32, self.size, np.uint32)
        self.is_shared = self.kind in ("svm", "usm")
        self.views: dict[int | str, int] = {}
        self.handle = self.allocate()
        self.destroyed = threading.Event()
        self.destructor = driver.Destructor(lambda *_: self.destroyed.set())
        if not self.is_shared:
            call("clSetMemObjectDestructorCallback", self.handle, self.destructor, None)

    def allocate(self) -> int:
        size = 4 * self.size
        if self.kind == "image":
            return self.new_image(driver.COPY_HOST_PTR, 0, self.initial)
        if self.kind == "svm":
            return attempt("clSVMAlloc", self.context, 1, size, 0, result=ctypes.c_size_t)
        if self.kind == "usm":
            return create("clHostMemAllocINTEL", self.context, None, size, 0)
        flags = driver.USE_HOST_PTR if self.kind == "host" else driver.COPY_HOST_PTR
        return create("clCreateBuffer", self.context, flags, size, self.initial)

    def new_image(self, flags: int, buffer: int, pixels: Any) -> int:
        layout = [driver.IMAGE_2D, self.width, self.height, 0, 0, 0, 0, 0, buffer]
        channels = np.array(driver.ONE_UINT_CHANNEL, np.uint32)
        return create("clCreateImage", self.context, flags, channels, layout, pixels)

    def image(self) -> int:
        if self.kind != "image" and "image" not in self.views:
            self.views["image"] = self.new_image(0, self.handle, None)
        return self.views.get("image", self.handle)

    def words(self, offset: int) -> int:
        """A pointer, the buffer or a sub-buffer."""
        if self.is_shared or (offset == 0 and self.kind != "wide"):
            return self.handle + 4 * offset
        return self.part(offset)

    def part(self, offset: int) -> int:
        if offset not in self.views:
            region = [4 * offset, 4 * self.width * self.height]
            self.views[offset] = create(
                "clCreateSubBuffer", self.handle, 0, driver.BUFFER_REGION, region
            )
        return self.views[offset]

    def release(self) -> None:
        if self.kind == "svm":
            attempt("clSVMFree", self.context, self.handle)
        elif self.kind == "usm":
            call("clMemBlockingFreeINTEL", self.context, self.handle)
        else:
            for handle in (*self.views.values(), self.handle):
                call("clReleaseMemObject", handle)

    def contents(self, queue: int) -> NDArray[np.uint32]:
        data, after = np.empty_like(self.initial), (0, None, None)
        if self.is_shared:
            call("clEnqueueSVMMemcpy", queue, 1, data, self.handle, data.nbytes, *after)
        elif self.kind == "image":
            box = [0, 0, 0], [self.width, self.height, 1]
            call("clEnqueueReadImage", queue, self.handle, 1, *box, 0, 0, data, *after)
        else:
            call("clEnqueueReadBuffer", queue, self.handle, 1, 0, data.nbytes, data, *after)
        return data
