"""Times buffer operations on the one driver that the loader offers. Argument: cpu or gpu."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl
from drivers import median_seconds, report
from time_kernels import FLAGS, open_context

SIZES = {"4 KB": 1 << 12, "256 KB": 1 << 18, "8 MB": 1 << 23, "256 MB": 1 << 28}


def measure(queue: Any, label: str, size: int) -> None:
    host = np.ones(size // 4, np.uint32)
    source, target = (cl.Buffer(queue.context, FLAGS, hostbuf=host) for _ in range(2))

    def map_and_unmap() -> None:
        access = cl.map_flags.READ | cl.map_flags.WRITE
        mapped: Any = cl.enqueue_map_buffer(queue, source, access, 0, host.shape, host.dtype)[0]
        mapped.base.release(queue)

    def finished(operation: Callable[[], object]) -> None:
        operation()
        queue.finish()

    operations: dict[str, Callable[[], object]] = {
        "write": lambda: cl.enqueue_copy(queue, source, host),
        "fill": lambda: cl.enqueue_fill_buffer(queue, source, np.uint32(0x01020304), 0, size),
        "map": map_and_unmap,
        "copy": lambda: cl.enqueue_copy(queue, target, source, byte_count=size),
        "read": lambda: cl.enqueue_copy(queue, host, target),
    }
    for name, operation in operations.items():
        report(
            name=f"{name} {label}", value=median_seconds(partial(finished, operation), 0.05) * 1e3
        )
    if not (host == 0x01020304).all():
        raise ValueError("WRONG RESULT: the fill did not come back through the copy and the read")


if __name__ == "__main__":
    context = open_context(sys.argv[1])
    for label, size in SIZES.items():
        measure(cl.CommandQueue(context), label, size)
    report(done=True)
