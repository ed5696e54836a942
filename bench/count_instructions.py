"""Counts the instructions of the core kernels on two AArch64 drivers under QEMU 7.

Run it with a Python for AArch64 that has PyOpenCL. A count is of one launch and its wait on one
thread, less that of an empty launch. Instructions are not time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyopencl as cl
import suites
from drivers import median_seconds, parse_driver, report, seconds_of
from table import Table
from time_kernels import Prepared, open_context

SCALE = 0.5


def count(prepared: Prepared, is_peer: bool) -> int:
    counter = np.memmap(os.environ["INSTRUCTION_COUNTER"], np.uint64, "r")

    def during(work: Callable[[], object]) -> int:
        before = int(counter[0])
        work()
        return int(counter[0]) - before

    first = seconds_of(prepared.build_and_run)
    prepared.check("at first")
    # Manylane compiles a hot kernel again, on a thread whose instructions would count too.
    for _ in range(0 if is_peer else 2):
        median_seconds(prepared.run, 1.5 * first)
        while during(lambda: time.sleep(0.1)) > 100_000:
            pass
    least = min(during(prepared.run) for _ in range(2))
    prepared.check_again()
    return least


def count_all(role: str, store: str) -> None:
    context = open_context("cpu")
    queue = cl.CommandQueue(context)
    for file in suites.kernels("core"):
        prepared = Prepared(queue, file, suites.launch_of(file, SCALE), Path(store), role == "peer")
        try:
            report(name=file.stem, count=count(prepared, role == "peer"))
        except (cl.Error, ValueError) as error:
            report(name=file.stem, error=" ".join(str(error).split())[:200])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drivers", nargs=2, type=parse_driver, metavar="NAME=PATH")
    ours, peer = parser.parse_args().drivers
    table = Table("instructions, millions", [ours.name, peer.name])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plugin, source = folder / "counter.so", Path(__file__).parent / "arm/counter.c"
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", plugin], check=True)
        (folder / "counter").write_bytes(bytes(8))
        os.environ |= {"QEMU_PLUGIN": str(plugin), "INSTRUCTION_COUNTER": str(folder / "counter")}
        os.environ |= {"MANYLANE_TUNE": "0", "MANYLANE_THREADS": "1", "POCL_DEVICES": "basic"}
        for role, driver in (("peer", peer), ("subject", ours)):
            lines, errors = driver.run(Path(__file__).name, ["--count", role, folder], folder)
            counts = {line["name"]: line["count"] for line in lines if "count" in line}
            reasons = {line["name"]: line.get("error") for line in lines}
            for file in suites.kernels("core"):
                if file.stem not in counts:
                    table.fail(file.stem, driver.name, reasons.get(file.stem) or errors)
                elif file.stem != "empty_launch":
                    net = counts[file.stem] - counts.get("empty_launch", 0)
                    table.record(file.stem, driver.name, net / 1e6)
    print(table.markdown())
    return table.subject_failed()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--count"]:
        count_all(*sys.argv[2:])
    else:
        sys.exit(main())
