"""The driver in Python programs that fork after they have used it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[3] / "target"))

PRELUDE = """
import numpy as np
import pyopencl as cl
import pyopencl.array

def total(n):
    queue = cl.CommandQueue(cl.Context(dev_type=cl.device_type.CPU))
    assert queue.device.platform.name == "Manylane"
    return int((pyopencl.array.arange(queue, n, dtype=np.int64) * 2).get().sum())

SIZES = [300_000 + n for n in range(6)]
EXPECTED = [n * (n - 1) for n in SIZES]
assert total(SIZES[0]) == EXPECTED[0]
"""

POOL = """
import multiprocessing

with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(total, SIZES) == EXPECTED
"""

DASK = """
import dask
from distributed import Client, LocalCluster

dask.config.set({"distributed.worker.multiprocessing-method": "fork"})
options = dict(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
with LocalCluster(**options) as cluster, Client(cluster) as client:
    assert client.gather(client.map(total, SIZES)) == EXPECTED
"""


@pytest.mark.parametrize("script", [POOL, DASK], ids=["multiprocessing", "dask"])
def test_forked_workers_use_the_cpu_device(script, tmp_path):
    (tmp_path / "manylane.icd").write_text(f"{TARGET.resolve()}/debug/libmanylane_opencl.so\n")
    env = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", PRELUDE + script], env=env, check=True, timeout=120)
