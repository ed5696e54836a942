#!/usr/bin/env python3
"""Times each math function on several drivers, in nanoseconds a result with all cores at work.

    time_math.py NAME=DRIVER [NAME=DRIVER ...]

DRIVER is a library, or the conda prefix that holds one. Each of 2^18 work-items makes one
call, on data that fits in the last cache.
"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from drivers import Driver, median_seconds, report
from launch import floats

COUNT = 1 << 18
UNARY = "exp exp2 expm1 log log2 log1p sin cos tan sinpi asin atan sinh tanh asinh cbrt rsqrt"
CALLS = [f"{name}(x)" for name in [*UNARY.split(), "erf", "erfc", "tgamma", "lgamma", "round"]]
CALLS += [f"{name}(x, y)" for name in ("pow", "atan2", "hypot", "fmod")]
CALLS += ["pow(x, 2)"]
TYPES = {"float": np.float32, "double": np.float64}
SOURCE = """kernel void apply(global const T *xs, global const T *ys, global T *out) {
    size_t i = get_global_id(0);
    T x = xs[i], y = ys[i];
    out[i] = CALL;
}"""


def measure(queue: Any, call: str, name: str) -> float:
    import pyopencl as cl

    inputs = [
        floats(COUNT, 0.01, 0.99 if "asin(" in call else 9, s, TYPES[name]) for s in (1, 2, 3)
    ]
    flags = cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(queue.context, flags, hostbuf=data) for data in inputs]
    source = f"#define T {name}\n#define CALL {call}\n{SOURCE}"
    kernel = cl.Program(queue.context, source).build().all_kernels()[0]
    kernel.set_args(*buffers)

    def run() -> None:
        cl.enqueue_nd_range_kernel(queue, kernel, (COUNT,), None)
        queue.finish()

    run()
    return min(median_seconds(run, 0.025) for _ in range(3)) / COUNT * 1e9


def work() -> None:
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue = cl.CommandQueue(context)
    for name in TYPES:
        for call in CALLS:
            report(case=f"{name} {call}", time=measure(queue, call, name))


def main() -> None:
    drivers = [Driver(name, Path(path)) for name, path in (a.split("=", 1) for a in sys.argv[1:])]
    columns = []
    for driver in drivers:
        with tempfile.TemporaryDirectory() as cache:
            lines, errors = driver.run(Path(__file__).name, ["--work"], Path(cache))
        if len(lines) < len(TYPES) * len(CALLS):
            sys.exit(f"{driver.name}: {errors}")
        columns.append(lines)
    print(f"{'':20}" + "".join(f"{driver.name:>10}" for driver in drivers))
    ratios = []
    for row in zip(*columns, strict=True):
        ours, *peers = (line["time"] for line in row)
        ratios.append(min(peers, default=ours) / ours)
        print(f"{row[0]['case']:20}" + "".join(f"{line['time']:10.2f}" for line in row))
    print(
        f"the faster peer takes {statistics.geometric_mean(ratios):.2f}x as long (geometric mean)"
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["--work"]:
        work()
    elif sys.argv[1:] and all("=" in argument for argument in sys.argv[1:]):
        main()
    else:
        sys.exit(__doc__)
