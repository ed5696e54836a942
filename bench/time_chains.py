#!/usr/bin/env python3
"""Times runs of launches on the driver that OCL_ICD_VENDORS offers.

Each line has a case's least time in milliseconds, the median of its later runs, and a checksum of
its result from fresh data. Set MANYLANE_JOIN=0 to see what joining is worth.
"""

import argparse
import time
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

STEPS = [
    "a + b",
    "a * 0.75f",
    "fmin(a, 1.25f)",
    "a * b",
    "a - 0.125f",
    "fabs(a)",
    "fmax(a, b)",
    "a * a",
    "b - a",
    "a + 0.5f",
]

# A kernel's name, and its arguments.
Call = tuple[Any, ...]

SOURCE = "".join(
    f"""kernel void step{number}(global float *in, global float *other, global float *out) {{
        size_t i = get_global_id(0);
        float a = in[i], b = other[i];
        out[i] = {step};
    }}"""
    for number, step in enumerate(STEPS)
)
SOURCE += """
kernel void diffuse(global const float *from, global float *to, int side) {
    int x = get_global_id(0), y = get_global_id(1), at = y * side + x;
    if (x == 0 || y == 0 || x == side - 1 || y == side - 1) return;
    to[at] = 0.25f * ((from[at - 1] + from[at + 1]) + (from[at - side] + from[at + side]));
}
kernel void blur(global const float *from, global float *to, int side, int dx, int dy) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0;
    for (int k = -2; k <= 2; k++)
        sum += from[clamp(y + k * dy, 0, side - 1) * side + clamp(x + k * dx, 0, side - 1)];
    to[y * side + x] = sum * 0.125f;
}
kernel void sharpen(global float *from, global float *blurred, global float *to, int side) {
    int at = get_global_id(1) * side + get_global_id(0);
    to[at] = (from[at] + from[at]) - blurred[at];
}
kernel void iterate(global uint *state, int rounds) {
    uint x = state[get_global_id(0)];
    for (int i = 0; i < rounds; i++) x = (x ^ x >> 15) * 0x2c1b3c6d + i;
    state[get_global_id(0)] = x;
}
"""

#: Enqueues a case's work once, and returns the array that holds its result.
Run = Callable[[], cl_array.Array]


class Cases:
    def __init__(self, queue: cl.CommandQueue, side: int) -> None:
        self.queue, self.side = queue, side
        self.program = cl.Program(queue.context, SOURCE).build()
        self.data = np.random.default_rng(1).random(2 * side * side, np.float32)

    def arrays(self, count: int, size: int | None = None) -> list[cl_array.Array]:
        return [cl_array.to_device(self.queue, np.roll(self.data[:size], n)) for n in range(count)]

    def launches(self, grid: tuple[int, ...], result: cl_array.Array, calls: list[Call]) -> Run:
        kernels = [cl.Kernel(self.program, name) for name, *_ in calls]
        for kernel, (_, *arguments) in zip(kernels, calls, strict=True):
            kernel.set_args(*(np.int32(it) if isinstance(it, int) else it.data for it in arguments))

        def run(_kept: object = calls) -> cl_array.Array:
            for kernel in kernels:
                cl.enqueue_nd_range_kernel(self.queue, kernel, grid, None)
            return result

        return run

    def chain(self, buffers: int) -> Run:
        first, other, *rest = self.arrays(2 + buffers)
        path = [first] + [rest[n % buffers] for n in range(len(STEPS))]
        calls = [(f"step{n}", path[n], other, path[n + 1]) for n in range(len(STEPS))]
        return self.launches(first.shape, path[-1], calls)

    def time_steps(self, side: int) -> Run:
        u, v = self.arrays(2, side * side)
        return self.launches(
            (side, side), u, [("diffuse", u, v, side), ("diffuse", v, u, side)] * 8
        )

    def unsharp_mask(self) -> Run:
        side = self.side
        image, across, down, out = self.arrays(4, side * side)
        calls: list[Call] = [
            ("blur", image, across, side, 1, 0),
            ("blur", across, down, side, 0, 1),
        ]
        return self.launches((side, side), out, [*calls, ("sharpen", image, down, out, side)])

    def independent(self) -> Run:
        states = self.arrays(16, 16)
        return self.launches((16,), states[-1], [("iterate", state, 5000) for state in states])

    def expression(self, formula: Callable[..., cl_array.Array], inputs: int) -> Run:
        arrays = self.arrays(inputs)
        return lambda: formula(*arrays)

    def all(self) -> dict[str, Callable[[], Run]]:
        return {
            "chain in place": lambda: self.chain(1),
            "chain with own buffers": lambda: self.chain(len(STEPS)),
            "16 time steps": lambda: self.time_steps(self.side),
            "16 small time steps": lambda: self.time_steps(256),
            "unsharp mask": self.unsharp_mask,
            "16 independent launches": self.independent,
            "(a + b) * (a - b) + a * b": lambda: self.expression(
                lambda a, b: (a + b) * (a - b) + a * b, 2
            ),
            "(a * 2 + b) * c - a + 1": lambda: self.expression(
                lambda a, b, c: (a * 2 + b) * c - a + 1, 3
            ),
            "lone launch": lambda: self.launches((64,), *self.lone()),
        }

    def lone(self) -> tuple[cl_array.Array, list[Call]]:
        a, b, out = self.arrays(3, 64)
        return out, [("step0", a, b, out)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--side", type=int, default=4096, help="an array has twice its square")
    parser.add_argument("--seconds", type=float, default=1.5, help="how long each case is repeated")
    options = parser.parse_args()

    kind = getattr(cl.device_type, options.device.upper())
    queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices(kind)[:1]))
    for name, prepare in Cases(queue, options.side).all().items():
        if options.words and not any(word in name for word in options.words):
            continue
        run = prepare()
        times: list[float] = []
        run()
        queue.finish()
        deadline = time.perf_counter() + options.seconds
        while len(times) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            result = run()
            queue.finish()
            times.append(time.perf_counter() - start)
            del result
        # Fresh buffers give the same shape, so this takes the plan that has won.
        del run
        checksum = zlib.crc32(prepare()().get().tobytes())
        median = np.median(times[len(times) // 2 :])
        print(f"{name:28}{min(times) * 1e3:10.4f}{median * 1e3:10.4f}  {checksum:08x}", flush=True)


if __name__ == "__main__":
    main()
