"""Objects whose stages run on a GPU. `MANYLANE_GPU_TARGET=host-cuda` runs these on a real one."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import manylane as hl
import numpy as np
import pytest
from manylane import _native
from objects import OnDevice, ahead_of_time, with_cuda

x, y, xi, yi = hl.vars("x y xi yi")


def three_stages(middle_on_host):
    """A compiled-in table, a scalar, and storage that passes between the sides."""
    image, amount = hl.ImageParam(hl.Int(32), 2, "image"), hl.Param(hl.Int(32), "amount")
    table = hl.Buffer(np.arange(8, dtype="int32") ** 2)
    first, middle, last = hl.funcs("first middle last")
    first[x, y] = table[image[x, y] % 8] + amount
    middle[x, y] = first[x, y] + first[x + 1, y]
    last[x, y] = middle[x, y] - middle[x, y + 1]
    for stage in (first, middle, last):
        stage.compute_root()
        if stage is not middle or not middle_on_host:
            stage.gpu_tile(x, y, xi, yi, 8, 4)
    return last, [image, amount]


def expected(values, amount):
    first = (values % 8) ** 2 + amount
    middle = first[:, :-1] + first[:, 1:]
    return middle[:-1] - middle[1:]


def noise(height, width):
    return np.random.default_rng(width).integers(0, 99, (height, width), "int32")


def any_buffers(folder, target):
    call = ahead_of_time(*three_stages(True), folder, target)

    def check(width):
        values = noise(13, width + 1)[::-1]
        whole = np.full((12, 2 * width), -1, "int32")
        result = whole[:, :width] if width % 2 else whole[::-1, ::2]
        assert call(values, width, result) == 0
        assert np.array_equal(result, expected(values, width))
        result[...] = -1
        assert (whole == -1).all()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(check, [9, 40, 8, 41, 3, 9]))
    assert call(noise(3, 3), 0, np.zeros((3, 3), "int32")) == -4
    if (child := os.fork()) == 0:
        os._exit(-call(noise(3, 3), 0, np.zeros((2, 2), "int32")))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 23
    check(17)
    assert call.unload() == 0


def no_schedule(folder, target):
    image, counts = hl.ImageParam(hl.Int(32), 2, "image"), hl.Func("counts")
    r = hl.RDom(image)
    counts[x] = 0
    counts[hl.clamp(image[r.x, r.y], 0, 98)] += 1
    image.set_estimates([(0, 64), (0, 64)])
    counts.set_estimates([(0, 99)])
    call = ahead_of_time(counts, [image], folder, target, tune=0.5)
    assert b"reqd_work_group_size" in (code := (folder / "run.o").read_bytes()) or b".entry" in code
    values, result = noise(30, 50), np.zeros(99, "int32")
    assert call(values, result) == 0
    assert np.array_equal(result, np.bincount(values.flat, minlength=99))


def device_addresses(folder, target):
    cuda, context, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not cuda.cuCtxPushCurrent_v2(context)
    assert not cuda.cuStreamCreate(ctypes.byref(stream), 0)

    def copy(to, source, array):
        assert not cuda.cuMemcpyAsync(*map(ctypes.c_uint64, (to, source, array.nbytes)), stream)
        assert not cuda.cuStreamSynchronize(stream)

    def uploaded(array):
        address = ctypes.c_uint64()
        assert not cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(array.nbytes))
        copy(address.value, array.ctypes.data, array)
        return OnDevice(address.value, array)

    values, result = noise(10, 20), np.zeros((9, 19), "int32")
    source, destination = uploaded(values), uploaded(result)
    assert ahead_of_time(*three_stages(False), folder, target)(source, 5, destination) == 0
    copy(result.ctypes.data, destination.address, result)
    assert np.array_equal(result, expected(values, 5))

    image = hl.ImageParam(hl.Int(32), 2, "image")
    (folder := folder / "host").mkdir()
    on_host = hl.lambda_func(x, y, image[x, y]).parallel(y)
    assert ahead_of_time(on_host, [image], folder, target)(source, result) == -34


def run(scenario, folder, target, environment):
    """In a process of its own, which finds the driver. Returns what it printed."""
    arguments = f"it.Path.cwd(), it.hl.Target({target!r})"
    script = f"import {__name__} as it; it.{scenario.__name__}({arguments})"
    paths = [str(Path(__file__).parent), *sys.path]
    environment = environment | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths))}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize("scenario", [any_buffers, no_schedule, device_addresses])
def test_through_cuda(scenario, tmp_path):
    run(scenario, tmp_path, "host-cuda", with_cuda(tmp_path))


@pytest.mark.parametrize("scenario", [any_buffers, no_schedule])
def test_through_opencl(scenario, tmp_path):
    driver = os.environ.get("MANYLANE_TEST_DRIVER", _native.__file__)
    run(scenario, tmp_path, "host-opencl", os.environ | {"OCL_ICD_VENDORS": driver})


def no_device(folder, target):
    call = ahead_of_time(*three_stages(False), folder, target)
    assert call(noise(3, 3), 0, np.zeros((2, 2), "int32")) == -23


def test_compiling_needs_no_gpu_and_a_call_says_what_is_missing(tmp_path):
    said = run(no_device, tmp_path, "host-opencl", os.environ | {"MANYLANE_OPENCL_DEVICE": "?"})
    assert "run: there is no OpenCL device, or MANYLANE_OPENCL_DEVICE matches none" in said
    last, arguments = three_stages(False)
    last.compile_to_object(tmp_path / "a.o", arguments, "a", hl.Target("arm-64-android-opencl"))
    assert b"libOpenCL.so\0" in (tmp_path / "a.o").read_bytes()
    for write, target, cause in [
        (last.compile_to_object, "host-vulkan", "compile for `opencl`"),
        (last.compile_to_object, "x86-64-windows-cuda", "only on Linux and Android"),
        (last.compile_to_c, "host-cuda", "C source cannot use a GPU"),
    ]:
        with pytest.raises(hl.HalideError, match=cause):
            write(tmp_path / "refused", arguments, "a", hl.Target(target))
