"""The module's library as the command and as an OpenCL driver, and pipelines on such a driver."""

import filecmp
import os
import shutil
import subprocess
import sys
from pathlib import Path

import manylane as hl
import pytest

ON_OPENCL = """
import numpy as np
import manylane as hl

x, y, xi, yi = hl.vars("x y xi yi")
image, target = hl.ImageParam(hl.Float(32), 2), hl.Target("host-opencl")
pixels = np.random.default_rng(0).random((45, 70), np.float32)[::-1]
for by_hand in (True, False):
    roots, out = hl.funcs("roots out")
    roots[x, y] = hl.sqrt(hl.exp(image[x, y]))
    out[x, y] = roots[x, y] + roots[x + 1, y] + roots[x, y + 1] + roots[x + 1, y + 1]
    if by_hand:
        out.gpu_tile(x, y, xi, yi, 8, 8)
        roots.compute_at(out, x).gpu_threads(x, y)
        assert "local float" in out.gpu_source(target) and "barrier(" in out.gpu_source(target)
    assert "gpu_block" in out.loop_nest(target)
    whole = np.zeros((44, 138), np.float32)
    out.compile_to_callable([image], target)(pixels, whole[:, ::2])
    r = np.exp(pixels / 2)
    assert np.allclose(whole[:, ::2], r[1:, 1:] + r[1:, :-1] + r[:-1, 1:] + r[:-1, :-1])
    assert not whole[:, 1::2].any()
"""


def test_the_installed_driver_serves_c_programs_and_pipelines(tmp_path):
    shutil.copytree(Path(hl.__file__).parent, tmp_path / "manylane")
    vendors = tmp_path / "vendors"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "OCL_ICD_VENDORS": str(vendors)}

    def run(*command):
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(sys.executable, "-m", "manylane", "install", "--vendors", vendors)
    assert filecmp.cmp(hl._native.__file__, (vendors / "manylane.icd").read_text().strip(), False)
    assert "Manylane" in run("clinfo", "--list")
    run(sys.executable, "-c", ON_OPENCL)


def test_the_module_records_and_replays(tmp_path):
    shutil.copytree(Path(hl.__file__).parent, tmp_path / "manylane")
    (library,) = (tmp_path / "manylane").glob("_native*.so")

    def command(*words):
        words = [sys.executable, "-m", "manylane", *words]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    record = ["record", "-o", "app.mlrec", "--driver", library, "--"]
    # The layer is loaded even into a program that is not Python.
    assert "with no launch to record" in command(*record, "clinfo", "--list").stderr
    script = """
import pyopencl as cl, pyopencl.array
pyopencl.array.arange(cl.CommandQueue(cl.Context(dev_type=cl.device_type.CPU)), 9, dtype=int)
"""
    recorded = command(*record, sys.executable, "-c", script)
    assert recorded.returncode == 0, recorded.stderr
    assert command("replay", "app.mlrec").stdout.endswith("1 same\n")


def test_gpu_loops_need_a_gpu_target():
    x, xi = hl.vars("x xi")
    with pytest.raises(hl.HalideError, match="the target has no GPU: use host-cuda"):
        hl.lambda_func(x, x).gpu_tile(x, xi, 8).realize([8])
    with pytest.raises(hl.HalideError, match="are not within GPU blocks"):
        hl.lambda_func(x, x).gpu_threads(x).realize([8])
