"""Times dpnp's array operations, which are SYCL kernels, on the driver that the loader offers."""

import argparse
import sys
import sysconfig
import time
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from drivers import median_seconds, report

# Each takes NumPy or dpnp's tensor module, a matrix of floats, and a vector of as many integers.
Operation = Callable[[Any, Any, Any], Any]

OPERATIONS: dict[str, Operation] = {
    "add": lambda x, a, i: a + a,
    "scale": lambda x, a, i: a * 3,
    "add_row": lambda x, a, i: a + a[0],
    "add_transposed": lambda x, a, i: a + a.T,
    "every_other": lambda x, a, i: -i[::2],
    "sin": lambda x, a, i: x.sin(a),
    "exp": lambda x, a, i: x.exp(a),
    "log": lambda x, a, i: x.log(a),
    "tanh": lambda x, a, i: x.tanh(a),
    "pow": lambda x, a, i: x.pow(a, a),
    "hypot": lambda x, a, i: x.hypot(a, a),
    "floor_divide": lambda x, a, i: i // 7,
    "astype": lambda x, a, i: x.astype(i, x.float32),
    "clip": lambda x, a, i: x.clip(a, 0.25, 0.75),
    "where": lambda x, a, i: x.where(i > 0, i, 0),
    "arange": lambda x, a, i: x.arange(i.size, dtype=x.int32),
    "roll": lambda x, a, i: x.roll(a, 5, axis=1),
    "tril": lambda x, a, i: x.tril(a),
    "sum": lambda x, a, i: x.sum(a),
    "sum_columns": lambda x, a, i: x.sum(a, axis=0),
    "sum_rows": lambda x, a, i: x.sum(a, axis=1),
    "max": lambda x, a, i: x.max(i),
    "argmax_rows": lambda x, a, i: x.argmax(a, axis=1),
    "any": lambda x, a, i: x.any(i),
    "cumulative_sum": lambda x, a, i: x.cumulative_sum(i),
    "sort": lambda x, a, i: x.sort(i),
    "mask": lambda x, a, i: i[i > 0],
    "take": lambda x, a, i: x.take(i, i),
    "vecdot": lambda x, a, i: x.vecdot(a, a),
    "matmul": lambda x, a, i: a[:256] @ a,
}

SIDES = {"small": 64, "large": 1024}


def tensor_module() -> Any:
    """`dpnp.tensor` without the rest of the package, which would need oneMKL."""
    package = types.ModuleType("dpnp")
    package.__path__ = [sysconfig.get_path("platlib") + "/dpnp"]
    sys.modules["dpnp"] = package
    import dpnp.tensor

    return dpnp.tensor


def measure(x: Any, operation: Operation, side: int, seconds: float) -> tuple[float, bool]:
    """The median time after twice `seconds` of warming up, and whether the result is NumPy's."""
    random = np.random.default_rng(1)
    inputs = random.random((side, side), np.float32), random.integers(-99, 99, side**2, np.int32)
    a, i = (x.asarray(data) for data in inputs)

    def run() -> Any:
        result = operation(x, a, i)
        a.sycl_queue.wait()
        return result

    run()
    warm = time.perf_counter() + 2 * seconds
    while time.perf_counter() < warm:
        run()
    median = median_seconds(run, seconds)
    return median, np.allclose(x.asnumpy(run()), operation(np, *inputs), 1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    x = tensor_module()
    for name in options.names or OPERATIONS:
        for size, side in SIDES.items():
            budget = options.seconds if size == "large" else options.seconds / 4
            seconds, is_right = measure(x, OPERATIONS[name], side, budget)
            report(name=name, size=size, seconds=seconds, is_right=is_right)


if __name__ == "__main__":
    main()
