"""Finds the kernels of the suites. A suite is a folder of .cl files and a cases.py."""

import runpy
from collections.abc import Callable
from pathlib import Path

import numpy as np
from launch import Array, Launch

HERE = Path(__file__).parent


def kernels(suite: str) -> list[Path]:
    return sorted((HERE / suite).glob("*.cl"))


def launch_of(kernel: Path, scale: float) -> Launch:
    case: Callable[[float], Launch] = runpy.run_path(str(kernel.with_name("cases.py")))[kernel.stem]
    return case(scale)


def expected(kernel: Path, launch: Launch, store: Path, peer: list[Array] | None) -> list[Array]:
    """The reference results for all drivers and rounds: NumPy's, or else the first peer's."""
    path = store / f"{kernel.stem}.npz"
    if not path.exists():
        results = launch.expect() if launch.expect else peer
        if results is None:
            raise ValueError("no peer gave results to check against")
        np.savez(path, *(results if isinstance(results, list) else [results]))
    return list(np.load(path).values())
