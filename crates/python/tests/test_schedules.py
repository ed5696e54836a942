"""Directives that change which functions there are, or which code a call runs."""

import multiprocessing
import os
import re
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import manylane as hl
import numpy as np
import pytest
from manylane import _native
from objects import ahead_of_time

x, y = hl.vars("x y")


def produced(func):
    return re.findall(r"produce (\w+):", func.loop_nest())


def test_wrappers_and_clones_serve_their_own_consumers():
    f, g, h, k, out = hl.funcs("f g h k out")
    f[x] = x
    f[x] *= 3
    g[x], h[x], k[x] = f[x] + 1, f[x + 1], f[x + 2]
    out[x] = g[x] + 10 * h[x] + 100 * k[x]
    clone = f.clone_in([h, k]).compute_root()
    f.compute_root().in_(g).compute_root().in_(g).compute_at(out, x)
    assert np.array(out.realize([2])).tolist() == [631, 964]
    assert sorted(produced(out)) == ["f", "f_clone_in_h", "f_in_g", "f_in_g_in_g", "out"]
    assert clone.num_update_definitions() == 1
    with pytest.raises(hl.HalideError, match="cannot serve what f_clone_in_h already does"):
        f.in_([out, h])


@pytest.mark.parametrize(
    "name", ["int", "new", "main", "sched_getaffinity", "manylane_work", "a-b"]
)
def test_a_name_that_c_cannot_take_is_refused(name, tmp_path):
    with pytest.raises(hl.HalideError, match=name):
        hl.lambda_func(x, x).compile_to_static_library(tmp_path / "f", [], name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_ahead", [False, True])
def test_each_call_runs_the_first_specialization_that_applies(is_ahead, tmp_path):
    image, size = hl.ImageParam(hl.Int(32), 1, "image"), hl.Param(hl.Int(32), "size")
    r, total = hl.RDom([(0, size)]), hl.Func("total")
    total[x] = hl.select(size == 1, 7, image[x + 100 * hl.i32(size == 1)])
    total[x] += image[x + r] * r
    total.specialize(total.output_buffer().dim(0).stride() == 1).vectorize(x, 4)
    # Only a loop whose extent is known can be unrolled.
    total.update().specialize(size == 3).unroll(r).specialize(image.width() > 9).parallel(x)
    total.update().specialize(size == 1)
    total.update().specialize(size < 5)
    total.update().specialize_fail("too wide")
    if is_ahead:
        call = ahead_of_time(total, [image, size], tmp_path)
    else:
        call = total.compile_to_callable([image, size])
    for width, step, taps in [(9, 1, 3), (12, 2, 3), (9, 1, 1), (200, 2, 4)]:
        values, result = np.arange(width, dtype="int32") ** 2, np.zeros(12, "int32")[::step][:6]
        assert not call(values, taps, result)
        sums = sum(values[at : at + 6] * at for at in range(taps))
        assert np.array_equal(result, sums + (7 if taps == 1 else values[:6]))
    if is_ahead:
        assert call(values, 5, result) == -31
    else:
        with pytest.raises(hl.HalideError, match=r"of total.update\(0\) applies: too wide"):
            call(values, 5, result)


@pytest.mark.parametrize("where", ["host", "ahead of time", "host-opencl", "host-hvx"])
def test_signed_arithmetic_wraps_as_numpy_does(where, tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", _native.__file__)
    image, step = hl.ImageParam(hl.Int(32), 1, "image"), hl.Param(hl.Int(32), "step")
    table = hl.lambda_func(x, hl.BoundaryConditions.repeat_edge(image)[x] + 1).compute_root()
    hashed = ((x * 73856093) ^ (x * 65536 // 3)) % 251
    out = hl.lambda_func(x, table[hl.clamp(x * step, 0, 9)] + hashed)
    if where == "host-opencl":
        out.gpu_tile(x, y, 64)
    else:
        out.vectorize(x, 32)
    if where == "host-hvx":
        out.hexagon()
    if where == "ahead of time":
        call = ahead_of_time(out, [image, step], tmp_path)
    else:
        call = out.compile_to_callable([image, step], hl.Target(where))
    for size, by in [(40000, 1), (40000, 65536), (50000, -(2**31)), (60000, 2)]:
        at, result = np.arange(size, dtype="int32"), np.zeros(size, "int32")
        assert not call(at[:10], by, result)
        expected = ((at * np.int32(73856093)) ^ (at * np.int32(65536) // 3)) % 251
        assert np.array_equal(result, np.clip(at * np.int32(by), 0, 9) + 1 + expected)


def test_a_condition_may_not_vary():
    with pytest.raises(hl.HalideError, match="may use only constants"):
        hl.lambda_func(x, x).specialize(x > 0)


def test_a_producer_is_computed_in_each_definition_that_uses_it():
    producer, consumer = hl.funcs("producer consumer")
    producer[x, y] = x * 10 + y
    consumer[x, y] = producer[x, y] + producer[x, y + 1]
    consumer[x, y] += 100 * producer[x + 1, y - 1]
    consumer[x, 0] -= 1
    producer.compute_at(consumer, y).store_at(consumer, hl.Var.outermost())
    assert produced(consumer) == ["consumer", "producer", "producer"]
    assert np.array(consumer.realize([2, 2])).tolist() == [[900, 1920], [1003, 2023]]
    producer.store_root()
    assert np.array(consumer.realize([2, 2])).tolist() == [[900, 1920], [1003, 2023]]


def test_object_code_shares_its_threads_and_ends_them(tmp_path, monkeypatch):
    monkeypatch.setenv("MANYLANE_THREADS", "4")
    call = ahead_of_time(hl.lambda_func(x, y, x * y).parallel(y), [], tmp_path)
    before = set(os.listdir("/proc/self/task"))

    def check(_=None):
        for _ in range(50):
            result = np.zeros((40, 30), "int32")
            assert call(result) == 0 and np.array_equal(result, np.outer(range(40), range(30)))

    check()
    helpers = set(os.listdir("/proc/self/task")) - before
    assert len(helpers) == 3
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(check, range(6)))
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    call.unload()
    # A thread that has been joined is listed for a moment longer.
    deadline = time.monotonic() + 10
    while helpers & set(os.listdir("/proc/self/task")):
        assert time.monotonic() < deadline


def test_object_code_keeps_large_storage_between_calls(tmp_path):
    staged = hl.lambda_func(x, y, x ^ y).compute_root().vectorize(x, 8)
    call = ahead_of_time(hl.lambda_func(x, y, staged[x, y] + staged[x + 1, y]), [], tmp_path)

    def faults(rows, columns):
        result, before = (
            np.ones((rows, columns), "int32"),
            resource.getrusage(resource.RUSAGE_THREAD).ru_minflt,
        )
        assert call(result) == 0
        count, (down, across) = (
            resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before,
            np.ogrid[:rows, :columns],
        )
        assert np.array_equal(result, (across ^ down) + (across + 1 ^ down))
        return count

    # The C library keeps no block of more than 32 MiB.
    counts = [faults(*size) for size in [(3000, 3000), (200, 300), (20, 30), (2900, 3000)]]
    assert counts[-1] < 10, counts
    call.unload()


@pytest.mark.parametrize("target", ["host", "host-hvx"])
@pytest.mark.parametrize("length", [3, 300, 1024])
def test_a_vectorized_reduction_variable_keeps_a_partial_result_in_each_lane(target, length):
    rng = np.random.default_rng(length)
    pixels = rng.integers(0, 256, (3, length), np.uint8)
    weights = rng.integers(-128, 128, length, np.int8)
    image, factors, r, y = hl.Buffer(pixels), hl.Buffer(weights), hl.RDom([(0, length)]), hl.Var()
    dot, least, counts = hl.funcs("dot least counts")
    dot[y], least[y], counts[y] = 5, hl.u8(200), 0
    dot[y] -= hl.i32(image[r.x, y]) * hl.i32(factors[r.x])
    least[y] = hl.min(least[y], image[r.x, y] | 1)
    counts[hl.i32(image[r.x, 0]) % 3] += 1
    expected = [
        5 - pixels.astype(int) @ weights,
        np.minimum((pixels | 1).min(1), 200),
        np.bincount(pixels[0] % 3, minlength=3),
    ]
    for func, right in zip((dot, least, counts), expected, strict=True):
        update = func.update().atomic().vectorize(r.x, 32)
        if target != "host":
            update.hexagon()
        assert np.array_equal(func.realize([3], hl.Target(target)), right)


def test_a_table_for_each_row_on_hexagon():
    x, y = hl.vars("x y")
    rng = np.random.default_rng(0)
    pixels, tables = rng.integers(0, 200, (3, 256), np.uint8), rng.integers(0, 999, (3, 200), "u2")
    image, table, out = hl.Buffer(pixels), hl.Func("table"), hl.Func("out")
    given = hl.Buffer(tables)
    table[x, y] = given[x, y]
    out[x, y] = table[hl.i32(hl.min(image[x, y], hl.u8(199))), y]
    table.compute_root()
    out.hexagon().vectorize(x, 128)
    found = out.realize([256, 3], hl.Target("host-hvx"))
    assert np.array_equal(found, np.take_along_axis(tables, pixels.astype(int), 1))


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("shift", [0, 3])
def test_displaced_and_interpolated_reads_on_hexagon(dtype, shift):
    x, rng = hl.Var(), np.random.default_rng(shift)
    moves, row = rng.integers(0, 256, 512, np.uint8), rng.integers(0, 256, 800, dtype)
    move, picture, knots = hl.Buffer(moves)[x] >> shift, hl.Buffer(row), hl.Buffer(row[:257])
    at, knot = x + hl.i32(move), hl.i32(move)
    out = hl.lambda_func(x, (picture[at] ^ picture[at + 1]) + (knots[knot] ^ knots[knot + 1]))
    out.hexagon().vectorize(x, 128)
    steps, moved = row[1:] ^ row[:-1], moves >> shift
    expected = steps[np.arange(512) + moved] + steps[moved]
    assert np.array_equal(out.realize([512], hl.Target("host-hvx")), expected)
