"""Compares OpenCL drivers on 30 of dpnp's array operations, which are SYCL kernels.

Run it with the Python of an environment that has had `pip install dpctl` and then
`pip install --no-deps dpnp==0.20.0`.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from drivers import Driver
from time_sycl import OPERATIONS, SIDES


def times_of(driver: Driver, names: list[str], seconds: float) -> dict[tuple[str, str], float]:
    with tempfile.TemporaryDirectory() as cache:
        lines, errors = driver.run("time_sycl.py", [seconds, *names], Path(cache))
    if len(lines) < len(names) * len(SIDES):
        sys.exit(f"{driver.name} failed: {errors}")
    if wrong := [f"{line['name']} ({line['size']})" for line in lines if not line["is_right"]]:
        sys.exit(f"{driver.name} gave wrong results: {', '.join(wrong)}")
    return {(line["name"], line["size"]): line["seconds"] for line in lines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manylane", type=Path, help="the driver's library")
    parser.add_argument("peer", type=Path, help="another driver's library or conda prefix")
    parser.add_argument("--only", help="operations, with commas between")
    parser.add_argument("--seconds", type=float, default=0.2, help="for timing a large case")
    options = parser.parse_args()
    names = options.only.split(",") if options.only else list(OPERATIONS)
    # DPC++'s runtime library came with dpctl.
    folders = [f"{sys.prefix}/lib", os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    ours = times_of(Driver("Manylane", options.manylane), names, options.seconds)
    theirs = times_of(Driver("The peer", options.peer), names, options.seconds)

    ratios = {case: theirs[case] / ours[case] for case in ours}
    print(f"{'microseconds':16}", *(f"{size:>9} {'peer':>9} {'ratio':>6}" for size in SIDES))
    for name in names:
        cases = [(name, size) for size in SIDES]
        cells = [f"{ours[c] * 1e6:9.0f} {theirs[c] * 1e6:9.0f} {ratios[c]:6.2f}" for c in cases]
        print(f"{name:16}", *cells)
    for size in SIDES:
        own = [ratios[name, size] for name in names]
        print(f"{size}: geometric mean {statistics.geometric_mean(own):.2f}, lowest {min(own):.2f}")


if __name__ == "__main__":
    main()
