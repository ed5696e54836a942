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
        return cl.create_image(context, FLAGS, rgba8, arg.pixels.shape[1::-1], hostbuf=arg.pixels)
    data = arg.initial if isinstance(arg, Out) else arg
    return cl.Buffer(context, FLAGS, hostbuf=data) if isinstance(data, np.ndarray) else data


def measure(
    queue: Any, file: Path, launch: Launch, warm: float, store: Path, is_peer: bool
) -> dict[str, float]:
    source = file.read_text()
    args = [to_device(queue.context, arg) for arg in launch.args]
    outputs = [(a.initial, b) for a, b in zip(launch.args, args, strict=True) if isinstance(a, Out)]
    kernels: list[Any] = []
    queue.finish()

    def run() -> None:
        cl.enqueue_nd_range_kernel(queue, kernels[0], launch.grid, launch.group)
        queue.finish()

    def build_and_run() -> None:
        program = cl.Program(queue.context, source).build(launch.options, cache_dir=False)
        kernels.extend(program.all_kernels())
        kernels[0].set_args(*args)
        run()

    def check(when: str) -> None:
        results = [np.empty_like(initial) for initial, _ in outputs]
        for (initial, buffer), found in zip(outputs, results, strict=True):
            cl.enqueue_copy(queue, found, buffer)
            cl.enqueue_copy(queue, buffer, initial)
        expected = suites.expected(file, launch, store, results if is_peer else None)
        if not all(launch.accepts(*pair) for pair in zip(results, expected, strict=True)):
            raise ValueError(f"WRONG RESULT {when}")

    # The first launch and a later one may be different machine code, so both are checked.
    first = seconds_of(build_and_run)
    check("at first")
    hot = seconds = median_seconds(run, 0.15)
    if warm:
        median_seconds(run, warm)
        hot = median_seconds(run, 0.15)
    for initial, buffer in outputs:
        cl.enqueue_copy(queue, buffer, initial)
    run()
    check("when warm")
    return {"run": seconds, "hot": hot, "build": max(first - seconds, 1e-6)}


def main() -> None:
    kind, scale, warm, role, store, *files = sys.argv[1:]
    context = open_context(kind)
    queue = cl.CommandQueue(context)
    for kernel in map(Path, files):
        launch = suites.launch_of(kernel, float(scale))
        try:
            report(**measure(queue, kernel, launch, float(warm), Path(store), role == "peer"))
        except (cl.Error, ValueError) as error:
            report(error=" ".join(str(error).split())[:200])


if __name__ == "__main__":
    main()
