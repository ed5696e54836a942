"""Times OpenCL drivers side by side, and prints Markdown tables.

The first driver is the subject: each ratio is the best peer's figure over its own. Every driver
runs in a process of its own with empty caches, in turn, for several rounds, and the best round
counts. A kernel's time is a median, from enqueue to finish. Its results are checked against NumPy,
or against a peer where its case has no reference.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import suites
from drivers import Driver, parse_driver
from shapes import SHAPES
from table import Table

SUITES = ("core", "wide", "fresh", "large", "unseen")
PARTS = ("core", "wide", "fresh", "start", "transfers")
CLIENTS = ("clblast", "opencv", "pyopencl", "hashcat", "clpeak")
ON_REQUEST = (*CLIENTS, "large", "unseen", "long")
STARTS = {
    "1 line, cold": 1,
    "1 line, cached": 1,
    "1,000 lines, cold": 1000,
    "1,000 lines, cached": 1000,
    "10,000 lines, cold": 10000,
}


def turns(options: argparse.Namespace) -> Iterator[tuple[Driver, Path]]:
    """Each driver in each round, with an empty cache. The subject is last, as peers check it."""
    for driver in options.drivers[::-1] * options.rounds:
        with TemporaryDirectory() as cache:
            yield driver, Path(cache)


def new_table(options: argparse.Namespace, title: str) -> Table:
    return Table(title, [driver.name for driver in options.drivers])


def time_suite(options: argparse.Namespace, suite: str) -> list[Table]:
    titles = {"run": "run", "build": "cold build"} | ({"hot": "hot run"} if options.warm else {})
    tables = {key: new_table(options, f"{suite}: {title}, ms") for key, title in titles.items()}
    kernels = [
        path for path in suites.kernels(suite) if not options.only or path.stem in options.only
    ]
    with TemporaryDirectory() as store:
        for driver, cache in turns(options):
            role = "subject" if driver is options.drivers[0] else "peer"
            # A peer compiles only once, so it needs little warming.
            warm = options.warm if role == "subject" else min(options.warm, 0.05)
            left = kernels
            while left:
                arguments = [options.device, options.scale, warm, role, store, *left]
                results, last_words = driver.run("time_kernels.py", arguments, cache)
                # A kernel that ended the process has no result, and the rest get a new process.
                results.append({"error": f"the process ended: {last_words}"})
                for kernel, result in zip(left, results, strict=False):
                    if "error" in result:
                        tables["run"].fail(kernel.stem, driver.name, result["error"])
                    else:
                        for key, table in tables.items():
                            table.record(kernel.stem, driver.name, result[key] * 1e3)
                left = left[len(results) :]
    return list(tables.values()) if kernels else []


def time_starts(options: argparse.Namespace, rows: dict[str, tuple[str, int]]) -> list[Table]:
    """Each row names a shape and its length. Rows share a cache."""
    times, memory = (
        new_table(options, "process to first result, ms"),
        new_table(options, "peak memory, MiB"),
    )
    for driver, cache in turns(options):
        for row, kernel in rows.items():
            results, last_words = driver.run("time_start.py", [options.device, *kernel], cache)
            for table, key in ((times, "ms"), (memory, "mib")):
                if results:
                    table.record(row, driver.name, results[0][key])
                else:
                    table.fail(row, driver.name, last_words)
    return [times, memory]


def time_script(options: argparse.Namespace, title: str, script: str, *args: str) -> list[Table]:
    """For a script that reports named figures, and then that it is done."""
    table = new_table(options, title)
    for driver, cache in turns(options):
        results, last_words = driver.run(script, [options.device, *args], cache)
        for result in results:
            if "value" in result:
                table.record(result["name"], driver.name, result["value"])
        if results[-1:] != [{"done": True}]:
            table.fail("to finish", driver.name, last_words)
    return [table]


def time_part(options: argparse.Namespace, part: str) -> list[Table]:
    if part in SUITES:
        return time_suite(options, part)
    if part in CLIENTS:
        return time_script(options, part, "time_clients.py", part)
    if part == "transfers":
        return time_script(options, "transfers, ms", "time_transfers.py")
    if part == "long":
        lengths = [round(lines * options.scale) for lines in (1000, 10000)]
        rows = {f"{shape}, {n:,} lines": (shape, n) for shape in SHAPES for n in lengths}
        return time_starts(options, rows)
    return time_starts(options, {row: ("arithmetic", lines) for row, lines in STARTS.items()})


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "drivers",
        nargs="+",
        type=parse_driver,
        metavar="NAME=PATH",
        help="a library or conda prefix",
    )
    add("--part", action="append", choices=PARTS + ON_REQUEST, help=f"default: {PARTS}")
    add("--only", type=lambda text: text.split(","), metavar="A,B", help="time only these kernels")
    add(
        "--scale",
        type=float,
        default=1,
        help="the side of each problem: 0.25 is small, 4 suits a GPU",
    )
    add(
        "--warm",
        type=float,
        default=0,
        metavar="SECONDS",
        help="time each kernel again, once it has run for so much longer",
    )
    add("--device", default="cpu", choices=["cpu", "gpu"])
    add("--rounds", type=int, default=2)
    add("--chart", type=Path, metavar="FILE", help="draw the kernels' ratios, as .svg or .png")
    options = parser.parse_intermixed_args()
    known = {path.stem for suite in SUITES for path in suites.kernels(suite)}
    if unknown := set(options.only or ()) - known:
        parser.error(f"there is no kernel named {', '.join(sorted(unknown))}")
    return options


def main() -> int:
    options = parse_options()
    failed, charted = False, []
    for part in options.part or (SUITES if options.only else PARTS):
        tables = time_part(options, part)
        charted += [table for table in tables[:1] if part in SUITES and table.ratios()]
        for table in tables:
            print(table.markdown(), flush=True)
            failed |= table.subject_failed()
    if options.chart and charted:
        import chart  # Matplotlib is slow to load.

        chart.draw(charted, options.chart)
        print(f"The chart is in {options.chart}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
