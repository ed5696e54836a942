"""Times the same pipelines on Manylane and on Halide, and the operators beside OpenCV's.

A ratio is the peer's figure over ours. Each pipeline runs in a process of its own with an empty
cache. Where Manylane has no schedule, Halide gets the fastest of the hand schedule and those of
its two CPU autoschedulers.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import resource
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pipelines.ahead import link, loaded
from table import Table

SEARCH_BYTES = 8 << 30
AUTOSCHEDULERS = ("Mullapudi2016", "Adams2019")

# Each table's title, our figure, and those of Halide's that it is compared with.
BEST = ("hand", *AUTOSCHEDULERS)
TABLES = [
    ("no schedule, tuned", "tuned", BEST),
    ("no schedule, first call", "none", BEST),
    ("no schedule, any size", "none, any size", BEST),
    ("no schedule, ahead of time", "none, ahead of time", BEST),
    ("same schedule", "hand", ("hand",)),
    ("same schedule, any size", "hand, any size", ("hand",)),
    ("same schedule, ahead of time", "hand, ahead of time", ("hand",)),
    ("first build", "build", ("build",)),
]

Result = TypeVar("Result")
Figures = dict[str, float]


class Case:
    """One pipeline of a suite, newly defined for one of the two modules."""

    def __init__(self, module: str, options: argparse.Namespace, name: str) -> None:
        self.hl = importlib.import_module(module)
        size = round(1920 * options.scale), round(1080 * options.scale)
        parts = suite_of(options)[name](self.hl, *size)
        sources, data, self.output, self.result, self.schedule = parts[:5]
        is_listed = isinstance(sources, (list, tuple))
        self.sources = list(sources) if is_listed else [sources]
        self.arrays = [*data, self.result] if is_listed else [data, self.result]

    def timed(self, run: Callable[[], object], expected: NDArray[Any]) -> float:
        self.result.fill(0)
        run()
        tolerance = 1e-3 if self.result.dtype.kind == "f" else 0
        if not np.allclose(self.result, expected, tolerance, tolerance / 10):
            raise ValueError("the result differs from that of Halide's hand schedule")
        return milliseconds(run)


def suite_of(options: argparse.Namespace) -> dict[str, Any]:
    return {define.__name__: define for define in runpy.run_path(options.suite)["PIPELINES"]}


def autoschedule(
    hl: Any, ends: list[tuple[Any, Any]], target: Any, name: str, settings: dict[str, Any]
) -> None:
    """Applies one of Halide's autoschedulers. `ends` are the input and the output, with arrays."""
    for subject, array in ends:
        subject.set_estimates([hl.Range(0, extent) for extent in array.shape[::-1]])
    plugin = f"libautoschedule_{name.lower()}.so"
    hl.load_plugin(str(next(Path(str(hl.__file__)).parent.rglob(plugin))))
    hl.Pipeline(ends[-1][0]).apply_autoscheduler(target, hl.AutoschedulerParams(name, settings))


def milliseconds(run: Callable[[], object]) -> float:
    """The best of three medians."""

    def median() -> float:
        times: list[float] = []
        deadline = time.perf_counter() + 0.04
        while len(times) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    return 1e3 * min(median() for _ in range(3))


def searched(options: argparse.Namespace, name: str, scheduler: str) -> Path:
    stem = f"{Path(options.suite).stem}-{name}-{options.scale:g}-{scheduler}"
    return Path(options.keep, f"{stem}.so")


def search(options: argparse.Namespace, name: str, scheduler: str) -> None:
    # Adams2019's search can otherwise take all of the machine's memory.
    resource.setrlimit(resource.RLIMIT_DATA, (SEARCH_BYTES, SEARCH_BYTES))
    case = Case("halide", options, name)
    ends = list(zip([*case.sources, case.output], case.arrays, strict=True))
    target = case.hl.get_host_target()
    autoschedule(case.hl, ends, target, scheduler, {"parallelism": os.cpu_count()})
    link(case.output, case.sources, searched(options, name, scheduler))


def search_all(options: argparse.Namespace, name: str) -> None:
    """Has each autoscheduler leave a library, or an empty file if it fails."""
    for scheduler in options.autoschedulers:
        if not (library := searched(options, name, scheduler)).exists():
            try:
                in_process(search, options, name, scheduler)
            except Exception:
                library.touch()


def first_build(case: Case) -> tuple[Any, float]:
    """The hand schedule's code, and the milliseconds until its first result."""
    start = time.perf_counter()
    case.schedule()
    call = case.output.compile_to_callable(case.sources)
    call(*case.arrays)
    return call, 1e3 * (time.perf_counter() - start)


def time_halide(options: argparse.Namespace, name: str) -> tuple[Figures, NDArray[Any]]:
    case = Case("halide", options, name)
    call, build = first_build(case)
    expected = case.result.copy()
    figures = {"hand": case.timed(lambda: call(*case.arrays), expected)}
    figures["build"] = max(build - figures["hand"], 0.01)
    for scheduler in options.autoschedulers:
        if (library := searched(options, name, scheduler)).stat().st_size:
            with contextlib.suppress(RuntimeError, ValueError):
                figures[scheduler] = case.timed(loaded(library, case.arrays), expected)
    return figures, expected


def time_untuned(options: argparse.Namespace, name: str, expected: NDArray[Any]) -> Figures:
    """The code of a first call, which would otherwise be replaced while it is timed."""
    os.environ["MANYLANE_TUNE"] = "0"
    figures = {}
    for mode in ("hand", "none"):
        case = Case("manylane", options, name)
        if mode == "hand":
            call, figures["build"] = first_build(case)
        else:
            call = case.output.compile_to_callable(case.sources)
        figures[mode] = case.timed(partial(call, *case.arrays), expected)
        if options.codes:
            general = case.output.compile_to_callable(case.sources)
            # The first call is compiled for its own shapes, and the second for any.
            general(*case.arrays[:-1], case.result[:-1])
            figures[f"{mode}, any size"] = case.timed(partial(general, *case.arrays), expected)
            link(case.output, case.sources, library := Path(options.keep, f"{name}-{mode}.so"))
            figures[f"{mode}, ahead of time"] = case.timed(loaded(library, case.arrays), expected)
    return figures | {"build": max(figures["build"] - figures["hand"], 0.01)}


def time_tuned(options: argparse.Namespace, name: str, expected: NDArray[Any]) -> Figures:
    case = Case("manylane", options, name)
    call = case.output.compile_to_callable(case.sources)
    call.tune(options.tune, *case.arrays)
    return {"tuned": case.timed(partial(call, *case.arrays), expected)}


def time_both(options: argparse.Namespace, name: str) -> list[Figures]:
    theirs, expected = in_process(time_halide, options, name)
    ours = in_process(time_untuned, options, name, expected)
    return [
        ours | (in_process(time_tuned, options, name, expected) if options.tune else {}),
        theirs,
    ]


def in_process(task: Callable[..., Result], *arguments: Any) -> Result:
    with TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(task, *arguments).result()


def time_pipelines(options: argparse.Namespace) -> list[Table]:
    tables = [Table(f"{title}, ms", ["manylane", "halide"]) for title, _, _ in TABLES]
    log = Path(options.resume or Path(options.keep, f"figures-{os.getpid()}.json"))
    figures = json.loads(log.read_text()) if log.exists() else {}
    for number, name in enumerate(suite_of(options), 1):
        if options.only and name not in options.only:
            continue
        search_all(options, name)
        if options.part == "searches":
            continue
        row = f"number {number}" if options.summary else name
        try:
            ours, theirs = figures[name] = figures.get(name) or time_both(options, name)
        except Exception as error:
            tables[0].fail(row, "manylane", str(error).strip().partition("\n")[0])
            continue
        log.write_text(json.dumps(figures))
        for table, (_, key, rivals) in zip(tables, TABLES, strict=True):
            if key in ours:
                table.record(row, "manylane", ours[key])
                table.record(row, "halide", min(theirs[it] for it in rivals if it in theirs))
    log.unlink(missing_ok=True)
    return [table for table in tables if table.figures]


def time_operators(options: argparse.Namespace) -> list[Table]:
    from pipelines.operators import cases, halide_transpose

    transposes = Table("transposition, ms", ["manylane", "opencv", "halide"])
    others = Table("operators, ms", ["manylane", "opencv"])
    for name, image, ours, theirs, tolerance in cases(options.scale):
        if options.only and name.split()[0] not in options.only:
            continue
        table = transposes if name.startswith("transpose 4K") else others
        result, expected = ours(image, None), theirs(image, None)
        if np.abs(result.astype(float) - expected.reshape(result.shape)).max() > tolerance:
            table.fail(name, "manylane", "the result differs from OpenCV's")
            continue
        runs = [(ours, result), (theirs, expected)]
        if table is transposes:
            runs.append((halide_transpose(image), result))
        for driver, (run, out) in zip(table.drivers, runs, strict=False):
            table.record(name, driver, milliseconds(lambda: run(image, out)))  # noqa: B023
    return [transposes, others]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--part", choices=["pipelines", "operators", "searches"], help="default: the first two")
    add("--suite", default=str(Path(__file__).parent / "pipelines/programs.py"))
    add("--scale", type=float, default=1, help="side, against 1920x1080")
    add("--only", type=lambda text: text.split(","), help="names, with commas")
    add("--autoschedulers", nargs="*", choices=AUTOSCHEDULERS, default=AUTOSCHEDULERS)
    add("--tune", type=float, default=10, help="seconds for each pipeline")
    add("--codes", action="store_true", help="also time code for any size, and objects")
    add("--keep", help="a folder for what Halide's slow searches find, to use again")
    add("--resume", help="a file for the figures so far, in case the run is interrupted")
    add("--summary", action="store_true", help="print only the means and the lowest")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        options.keep = options.keep or scratch
        Path(options.keep).mkdir(parents=True, exist_ok=True)
        tables = time_pipelines(options) if options.part != "operators" else []
    tables += time_operators(options) if options.part in (None, "operators") else []
    for table in tables:
        brief = [f"{table.title}: {table.summary()}", *table.notes()]
        print("\n".join(brief) if options.summary else table.markdown())
    return any(table.subject_failed() for table in tables)


if __name__ == "__main__":
    sys.exit(main())
