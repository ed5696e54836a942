"""Runs a script against one OpenCL driver alone, in a process of its own."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CACHE_VARIABLES = ("XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH")


@dataclass(frozen=True)
class Driver:
    name: str
    # The driver's library, or the conda prefix that holds it.
    path: Path

    def run(self, script: str, args: Iterable[object], cache: Path) -> tuple[list[Any], str]:
        """The JSON lines that the script printed, and the end of its standard error."""
        env = os.environ | {"PYOPENCL_NO_CACHE": "1", "OPENBLAS_NUM_THREADS": "1"}
        env |= dict.fromkeys(CACHE_VARIABLES, str(cache))
        if self.path.is_dir():
            env["OCL_ICD_VENDORS"] = str(self.path / "etc/OpenCL/vendors")
            folders = [str(self.path / "lib"), os.environ.get("LD_LIBRARY_PATH")]
            env["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        else:
            (cache / "driver.icd").write_text(f"{self.path.resolve()}\n")
            env["OCL_ICD_VENDORS"] = str(cache)
        command = [sys.executable, str(Path(__file__).with_name(script)), *map(str, args)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        return lines, " ".join(done.stderr.split())[-300:] or f"exit status {done.returncode}"


def parse_driver(text: str) -> Driver:
    name, path = text.split("=", 1)
    if not Path(path).exists():
        raise argparse.ArgumentTypeError(f"{path} does not exist")
    return Driver(name, Path(path))


def seconds_of(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def median_seconds(run: Callable[[], object], budget: float) -> float:
    """Repeats for `budget` seconds, and three times at least."""
    times: list[float] = []
    deadline = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < deadline:
        times.append(seconds_of(run))
    return statistics.median(times)


def report(**fields: object) -> None:
    """Sends one result from a script to `Driver.run`."""
    print(json.dumps(fields), flush=True)
