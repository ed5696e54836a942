"""Builds, checks and times kernels on the one driver that the loader offers.

Arguments: cpu or gpu, the scale, the seconds to warm up for, subject or peer, a folder for
reference results, and .cl files.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
import suites
from drivers import median_seconds, report, seconds_of
from launch import Image, Launch, Local, Out

FLAGS = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR


def open_context(kind: str) -> Any:
    """The caller keeps it: Intel's runtime drops a context that only a queue holds."""
    warnings.simplefilter("ignore")
    return cl.Context(cl.get_platforms()[0].get_devices(getattr(cl.device_type, kind.upper()))[:1])


def to_device(context: Any, arg: object) -> Any:
    if isinstance(arg, Local):
        return cl.LocalMemory(arg.size)
    if isinstance(arg, Image):
        rgba8 = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNORM_INT8)
        return cl.Image(context, FLAGS, rgba8, arg.pixels.shape[1::-1], hostbuf=arg.pixels)
    data = arg.initial if isinstance(arg, Out) else arg
    return cl.Buffer(context, FLAGS, hostbuf=data) if isinstance(data, np.ndarray) else data


class Prepared:
    """A kernel with its arguments on the device, and the means to check its results."""

    def __init__(self, queue: Any, file: Path, launch: Launch, store: Path, is_peer: bool) -> None:
        self.queue, self.file, self.launch = queue, file, launch
        self.store, self.is_peer, self.source = store, is_peer, file.read_text()
        self.args = [to_device(queue.context, arg) for arg in launch.args]
        pairs = zip(launch.args, self.args, strict=True)
        self.outputs = [(arg.initial, buffer) for arg, buffer in pairs if isinstance(arg, Out)]
        queue.finish()

    def build_and_run(self) -> None:
        program = cl.Program(self.queue.context, self.source)
        self.kernel = program.build(self.launch.options, cache_dir=False).all_kernels()[0]
        self.kernel.set_args(*self.args)
        self.run()

    def run(self) -> None:
        cl.enqueue_nd_range_kernel(self.queue, self.kernel, self.launch.grid, self.launch.group)
        self.queue.finish()

    def reset(self) -> None:
        for initial, buffer in self.outputs:
            cl.enqueue_copy(self.queue, buffer, initial)

    def check(self, when: str) -> None:
        results = [np.empty_like(initial) for initial, _ in self.outputs]
        for (_, buffer), found in zip(self.outputs, results, strict=True):
            cl.enqueue_copy(self.queue, found, buffer)
        self.reset()
        peers = results if self.is_peer else None
        expected = suites.expected(self.file, self.launch, self.store, peers)
        if not all(self.launch.accepts(*pair) for pair in zip(results, expected, strict=True)):
            raise ValueError(f"WRONG RESULT {when}")

    def check_again(self) -> None:
        """The first launch and a later one may be different machine code."""
        self.reset()
        self.run()
        self.check("when warm")


def measure(prepared: Prepared, warm: float) -> dict[str, float]:
    first = seconds_of(prepared.build_and_run)
    prepared.check("at first")
    hot = seconds = median_seconds(prepared.run, 0.15)
    if warm:
        median_seconds(prepared.run, warm)
        hot = median_seconds(prepared.run, 0.15)
    prepared.check_again()
    return {"run": seconds, "hot": hot, "build": max(first - seconds, 1e-6)}


def main() -> None:
    kind, scale, warm, role, store, *files = sys.argv[1:]
    context = open_context(kind)
    queue = cl.CommandQueue(context)
    for kernel in map(Path, files):
        launch = suites.launch_of(kernel, float(scale))
        try:
            prepared = Prepared(queue, kernel, launch, Path(store), role == "peer")
            report(**measure(prepared, float(warm)))
        except (cl.Error, ValueError) as error:
            report(error=" ".join(str(error).split())[:200])


if __name__ == "__main__":
    main()
