"""Buffers that stay on a device. `MANYLANE_GPU_TARGET=host-cuda` runs these on a GPU."""

import copy
import os
import pickle
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import manylane as hl
import numpy as np
import pytest
from manylane import _native, operators

GPU = hl.Target(os.environ.get("MANYLANE_GPU_TARGET", "host-opencl"))
x, y, xi, yi = hl.vars("x y xi yi")


def adder(target, host_stage=False):
    image, amount = hl.ImageParam(hl.Int(32), 2), hl.Param(hl.Int(32))
    raised, result = hl.funcs("raised result")
    raised[x, y] = image[x, y] + amount
    result[x, y] = raised[x, y]
    if host_stage:
        result[x, y] += image[x, y] * 0
    if target.has_gpu_feature():
        result.gpu_tile(x, y, xi, yi, 4, 2)
    return result.compile_to_callable([image, amount], target)


@pytest.fixture(scope="module")
def add():
    """Adds a number on the device, on the host, and on both. The driver is ours, unless named."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCL_ICD_VENDORS", os.environ.get("MANYLANE_TEST_DRIVER", _native.__file__))
        return adder(GPU), adder(hl.Target("host")), adder(GPU, host_stage=True)


def ints():
    return hl.Buffer(hl.Int(32), [8, 6])


def test_results_stay_on_the_device_until_the_host_looks(add):
    a, b, c = ints(), ints(), ints()
    add[0](a, 1, b)
    add[0](b, 2, c)
    c.device_sync()
    assert not a.host_dirty() and b.device_dirty() and c.device_dirty()
    assert c[7, 5] == 3 and not c.device_dirty() and not c.host_dirty() and b.device_dirty()
    b.device_free()
    assert not b.has_device_allocation() and b.all_equal(1)


def test_arrays_that_share_memory_are_never_out_of_date(add):
    a, b, own = ints(), ints(), np.zeros((6, 8), "int32")
    source, corner, wrapped = np.asarray(a), np.asarray(b)[2:, 3:], hl.Buffer(own)
    for value in (1, 2):
        source[...] = value
        add[0](a, 10, b)
        add[0](a, 20, wrapped)
        assert (corner == value + 10).all() and (own == value + 20).all()
    source[...] = 3
    del source, corner
    add[0](a, 10, b)
    assert b.device_dirty() and b.all_equal(13)


def test_copy_to_device_leaves_existing_arrays_to_their_owner(add):
    source, whole = np.full((6, 8), 1, "int32"), np.zeros((6, 16), "int32")
    a, b = hl.Buffer(source), hl.Buffer(whole[:, ::2])
    a.copy_to_device(GPU)
    b.copy_to_device(GPU)
    source[...] = 2
    a.set_host_dirty()
    add[0](a, 10, b)
    assert b.device_dirty() and not a.host_dirty()
    with pytest.raises(hl.HalideError, match="call copy_to_host before writing"):
        b.set_host_dirty()
    whole[:, 1::2] = 7
    del b
    assert (whole[:, ::2] == 12).all() and (whole[:, 1::2] == 7).all()

    a.device_free()
    result = ints()
    for value in (3, 4):
        source[...] = value
        add[0](a, 0, result)
        assert result.all_equal(value)
    with pytest.raises(hl.HalideError, match="has no GPU"):
        a.copy_to_device(hl.Target("host"))


def test_any_order_of_uses_sees_the_latest_writes(add):
    choose = random.Random(1)
    buffers, models = [ints() for _ in range(3)], np.zeros((3, 6, 8), "int32")
    arrays, uses = (
        {},
        [*["call"] * 3, "fill", "set", "show", "hide", "poke", "copy", "free", "read"],
    )
    for step in range(1500):
        at, other = choose.randrange(3), choose.randrange(3)
        rows = choose.choice([range(6), range(6), range(3), range(2, 6)])
        part, model = buffers[at].cropped(1, rows.start, len(rows)), models[at, rows.start :]
        model = model[: len(rows)]
        match choose.choice(uses):
            case "call":
                choose.choice(add)(buffers[other], step, part)
                model[...] = models[other, rows] + step
            case "fill":
                part.fill(step)
                model[...] = step
            case "set":
                part[1, rows.start] = model[0, 1] = step
            case "show":
                arrays[at] = np.asarray(buffers[at])[:]
            case "hide":
                arrays.clear()
            case "poke" if at in arrays:
                arrays[at][4] = models[at, 4] = step
            case "copy":
                duplicate = choose.choice([hl.Buffer.copy, copy.deepcopy, repickled])(part)
                assert np.array_equal(duplicate, model) and duplicate.top() == rows.start
            case "free":
                part.device_free()
            case "read":
                assert part[3, rows.start] == model[0, 3]
        assert all(np.array_equal(array, models[at]) for at, array in arrays.items())
    assert np.array_equal(buffers, models)


def repickled(buffer):
    return pickle.loads(pickle.dumps(buffer))


def test_threads_may_fill_parts_of_one_buffer_on_either_side(add):
    source, result = ints(), ints()

    def fill(row):
        for step in range(100):
            add[(row + step) % 3](source, step + row, result.cropped(1, row, 1))
            assert result[0, row] == step + row

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(fill, range(6)))
    assert np.array_equal(np.asarray(result)[:, 7], np.arange(6) + 99)


def test_a_failed_call_loses_nothing(add):
    result = ints()
    add[0](ints(), 5, result)
    with pytest.raises(hl.HalideError, match="too small"):
        add[0](hl.Buffer(hl.Int(32), [8, 5]), 1, result)
    assert result.all_equal(5)


@pytest.mark.parametrize(
    "operate",
    [
        operators.transpose,
        operators.sobel,
        operators.histogram,
        lambda image: operators.gaussian_blur(image, 2),
        lambda image: operators.dilate(image, 5),
        lambda image: operators.resize(image, 101, 77),
        lambda image: operators.convert(image, "rgb", "ycbcr"),
    ],
)
def test_operators_run_where_their_input_is(add, operate):
    pixels = np.random.default_rng(0).integers(0, 256, (67, 130, 3), "uint8")
    image = hl.Buffer(pixels)
    image.copy_to_device(GPU)
    result = operate(image)
    assert result.device_dirty()
    assert np.array_equal(result, operate(pixels))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "int64"])
def test_transposing_rows_that_are_aligned_or_not(add, dtype):
    for shape in ((272, 160), (131, 203), (3, 70), (40, 150, 3)):
        pixels = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
        image = hl.Buffer(pixels)
        image.copy_to_device(GPU)
        assert np.array_equal(operators.transpose(image), pixels.swapaxes(0, 1))


@pytest.mark.parametrize("rows", [1, 64])
def test_atomic_updates(add, rows):
    pixels = np.random.default_rng(0).integers(0, 256, (100, 90), "uint8")
    r, (most, part) = hl.RDom([(0, 90), (0, 100)]), (hl.Func("most"), hl.RVar())
    image = hl.Buffer(pixels)
    most[x] = -1
    most[hl.i32(image[r.x, r.y] // 8)] = hl.max(most[hl.i32(image[r.x, r.y] // 8)], r.x * r.y)
    with pytest.raises(hl.HalideError, match=r"is a race.*or atomic"):
        most.update().gpu_threads(r.x)
    most.update().atomic().split(r.y, r.y, part, rows).gpu_blocks(r.y).gpu_threads(r.x)
    expected = np.full(32, -1)
    np.maximum.at(expected, pixels // 8, np.outer(range(100), range(90)))
    assert np.array_equal(most.realize([32], GPU), expected)

    total = hl.Func("total")
    total[x] = hl.f64(0)
    total[x] += hl.f64(r.x)
    total.update().atomic().gpu_blocks(r.y)
    with pytest.raises(hl.HalideError, match="32-bit integers"):
        total.realize([1], GPU)


@pytest.mark.parametrize(
    ("model", "wanted", "unwanted"),
    [
        ("Mali-T860", ["vload", "vstore", "add_sat(", "(uchar16)"], [".s0"]),
        ("Mali-G76", ["vload", "(uchar16)", "reqd_work_group_size(8, 8, 1)"], ["local "]),
        ("gfx900", ["vload", ".s3", "reqd_work_group_size(16, 16, 1)"], ["(uchar4)((uchar)40)"]),
    ],
)
def test_the_model_chooses_vectors_and_groups(add, monkeypatch, model, wanted, unwanted):
    monkeypatch.setenv("MANYLANE_GPU_MODEL", model)
    image, brighter = hl.ImageParam(hl.UInt(8), 2), hl.Func()
    brighter[x, y] = hl.saturating_add(image[x, y], hl.u8(40))
    source = brighter.gpu_source(GPU)
    assert all(it in source for it in wanted) and not any(it in source for it in unwanted), source


def test_a_scatter_within_a_tile(add):
    pixels = np.random.default_rng(0).integers(0, 256, (96, 160), "uint8")
    z, r, (counts, pairs) = hl.Var(), hl.RDom([(0, 4), (0, 4)]), hl.funcs("counts pairs")
    counts[x, y, z] = 0
    counts[x, y, hl.i32(hl.Buffer(pixels)[4 * x + r.x, 4 * y + r.y] // 32)] += 1
    pairs[x, y, z] = counts[x, y, z] + counts[x, y, z + 1]
    cells = pixels.reshape(24, 4, 40, 4) // 32
    expected = [((cells == at) | (cells == at + 1)).sum((1, 3)) for at in range(7)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MANYLANE_GPU_MODEL", "NVIDIA")
        assert np.array_equal(pairs.realize([40, 24, 7], GPU), expected)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_arrays_of_other_libraries_are_used_in_place(add, library):
    if not GPU.has_feature(hl.TargetFeature.CUDA):
        pytest.skip("there is no NVIDIA GPU")
    xp = pytest.importorskip(library)
    on_gpu = {"device": "cuda"} if library == "torch" else {}
    source = xp.arange(48, dtype=xp.int32, **on_gpu).reshape(6, 8)
    for call in add:
        whole = xp.full((6, 17), -1, dtype=xp.int32, **on_gpu)
        call(source * 2, 5, whole[:, 1::2])
        assert (whole[:, 1::2] == source * 2 + 5).all() and (whole[:, ::2] == -1).all()
        with pytest.raises(hl.HalideError, match="cannot overlap"):
            call(whole[:, 1:9], 5, whole[:, :8])
    on_host = np.zeros((8, 6), "int32")
    add[0](source.T, 1, on_host)
    assert on_host.tolist() == (source.T + 1).tolist()
    large = xp.arange(300 * 500, dtype=xp.float32, **on_gpu).reshape(300, 500)
    assert (operators.transpose(large) == large.T).all()
    assert operators.transpose(large[:0]).shape == (500, 0)


def test_a_cuda_array_is_checked_before_any_gpu_is_needed(add):
    class Complex:
        def __init__(self):
            self.__cuda_array_interface__ = {"shape": (2, 2), "typestr": "<c8", "data": (64, False)}

    with pytest.raises(hl.HalideError, match="a type that pipelines lack"):
        add[0](Complex(), 0, ints())


def test_a_stage_that_requires_something_stays_on_the_host(add):
    image, (checked, doubled) = hl.ImageParam(hl.Int(32), 1), hl.funcs("checked doubled")
    checked[x] = hl.require(image[x] < 999, image[x], "too large")
    doubled[x] = checked[x] * 2
    call, result = doubled.compile_to_callable([image], GPU), np.zeros(999, "int32")
    call(np.arange(999, dtype="int32"), result)
    assert result[-1] == 1996
    with pytest.raises(hl.HalideError, match="too large"):
        call(np.arange(1, 1000, dtype="int32"), result)


@pytest.mark.parametrize("driver", ["pocl", "intel"])
def test_other_drivers(driver, tmp_path):
    """They are those that `cargo xtask bench` installs."""
    prefix = Path.home() / ".cache/manylane-peers" / driver
    if not prefix.is_dir():
        pytest.skip(f"{driver} is not installed")
    environment = os.environ | {
        "MANYLANE_TEST_DRIVER": prefix / "etc/OpenCL/vendors",
        "MANYLANE_GPU_TARGET": "host-opencl",
        "MANYLANE_GPU_MODEL": "Mali-T860",
        "LD_LIBRARY_PATH": prefix / "lib",
        "XDG_CACHE_HOME": tmp_path,
    }
    chosen = "any_order or atomic or (operators and (sobel or histogram))"
    subprocess.run(
        [sys.executable, "-m", "pytest", __file__, "-k", chosen], env=environment, check=True
    )


WAIT_AND_FAULT = """
import time
import numpy as np
import pyopencl as cl

context = cl.Context(cl.get_platforms()[0].get_devices(cl.device_type.GPU))
queue, word = cl.CommandQueue(context), cl.Buffer(context, 0, 4)
spin, stray = cl.Program(context, '''
    kernel void spin(global uint *p, uint n) { uint x = 1; while (n--) x = x * x + n; *p = x; }
    kernel void stray(global uint *p) { *(global uint *)((ulong)p ^ 1ul << 45) = 1; }
''').build("-cl-opt-disable").all_kernels()
spin(queue, (1,), None, word, np.uint32(1)).wait()
used, began = time.process_time(), time.perf_counter()
spin(queue, (1,), None, word, np.uint32(100_000_000)).wait()
print((time.process_time() - used) / (time.perf_counter() - began))
try:
    stray(queue, (1,), None, word)
    queue.finish()
except cl.Error as error:
    print(cl.status_code.to_string(error.code))
"""


def test_a_long_wait_sleeps_and_a_fault_is_an_error():
    if not GPU.has_feature(hl.TargetFeature.CUDA):
        pytest.skip("there is no NVIDIA GPU")
    environment = os.environ | {"OCL_ICD_VENDORS": _native.__file__}
    output = subprocess.check_output([sys.executable, "-c", WAIT_AND_FAULT], env=environment)
    busy, status = output.split()
    assert float(busy) < 0.5 and status == b"OUT_OF_RESOURCES"


INTEGERS = [hl.Int(8), hl.UInt(8), hl.Int(16), hl.UInt(16), hl.Int(32), hl.UInt(32), hl.Int(64)]


def integer_operations(a, b):
    ty, count = a.type(), b & 7
    return [
        *(a + b, a - b, a * b, a // b, a % b, a // 7, a % 8, a & b, a | b, a ^ b, ~a),
        *(a << count, a >> count, a >> 3, hl.min(a, b), hl.max(a, b), hl.abs(a), hl.absd(a, b)),
        *(hl.saturating_add(a, b), hl.saturating_sub(a, b), hl.halving_add(a, b)),
        *(hl.rounding_halving_add(a, b), hl.div_round_to_zero(a, hl.max(b, 1))),
        *(hl.popcount(a), hl.count_leading_zeros(a), hl.count_trailing_zeros(a)),
        *(hl.select(a < b, a, b * 3), hl.select((a <= b) & (a != 5), 1, a), hl.f32(a) > 100),
        *(hl.saturating_cast(it, a) for it in (hl.Int(8), hl.UInt(8))),
        hl.cast(ty, hl.i64(a) * 3 >> 2),
    ]


def float_operations(a, b):
    return [
        *(a + b, a - b, a * b + a, a / b, -a, hl.min(a, b), hl.max(a, b), hl.sqrt(hl.abs(a))),
        *(hl.floor(a), hl.ceil(a), hl.trunc(a), hl.round(a), hl.select(a < b, a, b * 3)),
        *(hl.i32(a), hl.u32(hl.abs(a)), hl.reinterpret(hl.Int(32), a) >> 8, hl.sin(a)),
    ]


@pytest.mark.parametrize("model", ["NVIDIA", "Mali-T860"])
@pytest.mark.parametrize("ty", [*INTEGERS, hl.Float(32)], ids=str)
def test_each_operation_means_on_a_device_what_it_does_on_the_host(add, monkeypatch, model, ty):
    """One model has scalar arithmetic, and the other has vectors."""
    monkeypatch.setenv("MANYLANE_GPU_MODEL", model)
    rng = np.random.default_rng(0)
    data = rng.normal(0, 100, (2, 256)).astype("float32")
    if not ty.is_float():
        data = np.frombuffer(rng.bytes(512 * ty.bytes()), str(ty)).reshape(2, 256).copy()
        data[:, :64] = np.tile(np.arange(-4, 4), 8).astype(data.dtype)
        data[1, :64] = np.sort(data[0, :64])

    def results(target):
        image, out = hl.Buffer(data), hl.Func("out")
        operations = float_operations if ty.is_float() else integer_operations
        out[x] = tuple(hl.cast(ty, it) for it in operations(image[x, 0], image[x, 1]))
        if target.has_gpu_feature():
            out.vectorize(x, 4).gpu_tile(x, xi, 16)
        return [np.asarray(it) for it in out.realize([256], target)]

    for found, expected in zip(results(GPU), results(hl.Target("host")), strict=True):
        if ty.is_float():
            np.testing.assert_allclose(found, expected, 1e-6, 1e-6)
        else:
            np.testing.assert_array_equal(found, expected)


def test_floats_are_added_atomically():
    x, r, block, thread = hl.Var(), hl.RDom([(0, 1000)]), hl.RVar(), hl.RVar()
    total = hl.Func()
    total[x] = 0.0
    total[r % 3] += hl.f32(r)
    total.update().atomic().split(r, block, thread, 32).gpu_blocks(block).gpu_threads(thread)
    assert list(total.realize([3], GPU)) == [166833, 166167, 166500]


@pytest.mark.parametrize("length", [0, 1, 50])
@pytest.mark.parametrize("reads_neighbour", [False, True])
def test_a_scatter_that_lingers_keeps_its_element_in_a_register(add, length, reads_neighbour):
    image, count, out = hl.ImageParam(hl.Int(32), 2), hl.Param(hl.Int(32)), hl.Func("out")
    r = hl.RDom([(0, count)])
    row = hl.clamp(hl.i32(hl.abs(r - 20) * 0.25), 0, 6)
    out[x, y] = y
    out[x, row] = 3 * out[x, row + reads_neighbour] + image[x, r]
    out.gpu_tile(x, xi, 4).update().split(x, x, yi, 2, hl.TailStrategy.RoundUp).unroll(yi)
    out.update().gpu_tile(x, xi, 4).reorder(yi, r, xi, x)
    call = out.compile_to_callable([image, count], GPU)
    assert bool(re.search(r"\ba\d+\[0\] =", call.gpu_source())) != reads_neighbour

    values, result = np.arange(400, dtype="int32").reshape(50, 8), np.empty((8, 8), "int32")
    call(values, length, result)
    expected = np.arange(8, dtype="int32")[:, None].repeat(8, 1)
    for step in range(length):
        at = min(abs(step - 20) // 4, 6)
        expected[at] = 3 * expected[at + reads_neighbour] + values[step]
    assert np.array_equal(result, expected)
