"""Times whole jobs of applications on each driver, on their own CPU code, and with no joining.

It needs `ffmpeg`, `darktable` and `clang`, and a Python with `opencv-python-headless`, `openmm`,
`tifffile` and `tinygrad`.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from drivers import parse_driver
from table import Table
from time_jobs import JOBS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("drivers", nargs="+", type=parse_driver, metavar="NAME=PATH", help="Manylane comes first")
    add("--only", type=lambda text: text.split(","), default=list(JOBS), help="names, with commas")
    add("--warm", type=float, default=5, help="seconds for Manylane to tune itself")
    options = parser.parse_args()
    ours, *peers = options.drivers
    jobs = Table("jobs, ms", [ours.name, *(peer.name for peer in peers), "native"])
    joining = Table("joining, ms", [ours.name, "unjoined"])
    columns = [(ours.name, ours, [options.warm]), ("unjoined", ours, [options.warm])]
    columns += [(peer.name, peer, [0]) for peer in peers] + [("native", ours, [0, "--native"])]
    for job in options.only:
        checksums = {}
        for column, driver, arguments in columns:
            os.environ["MANYLANE_JOIN"] = "0" if column == "unjoined" else ""
            with tempfile.TemporaryDirectory() as cache:
                lines, errors = driver.run("time_jobs.py", [job, *arguments], Path(cache))
            for table in (it for it in (jobs, joining) if column in it.drivers):
                if lines:
                    table.record(job, column, 1e3 * lines[0]["seconds"])
                    checksums[column] = lines[0]["checksum"]
                else:
                    table.fail(job, column, errors)
        if checksums.get(ours.name) != checksums.get("unjoined"):
            joining.fail(job, ours.name, "joining changes the result")
    print(jobs.markdown(), joining.markdown(), sep="\n")
    return joining.subject_failed()


if __name__ == "__main__":
    sys.exit(main())
