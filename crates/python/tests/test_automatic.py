"""Automatic schedules, at sizes large enough for each of their rules to apply."""

import re

import manylane as hl
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows

x, y, z = hl.vars("x y z")


def over(image, *dimensions):
    return hl.RDom([(0, image.dim(at).extent()) for at in dimensions])


def total(f, a):
    r = over(a, *range(a.dimensions()))
    f[()] += a[[r[at] for at in range(r.dimensions())]]


def columns(f, a):
    f[x] = hl.sum(a[x, over(a, 1)])


def rows(f, a):
    f[y] = hl.maximum(a[over(a, 0), y])


def joint_histogram(f, a):
    r = over(a, 1, 2)
    f[a[0, r.x, r.y] % 4, a[1, r.x, r.y] % 4] += 1


def products(f, a):
    k = over(a, 0)
    f[x, y, z] += a[k, y, z] * a[k, x, z]


def matrix_vector(f, a):
    k = over(a, 0)
    f[y] += a[k, y] * a[k, 0]


def big_window(f, a):
    r = hl.RDom([(0, 13), (0, 13)])
    f[x, y] = hl.sum(a[x + r.x, y + r.y]) - a[x, y]


def volume(f, a):
    g = hl.lambda_func(x, y, z, a[x, y, z] * a[x, y, z] / 7 + a[x + 1, y, z] / 3)
    f[x, y, z] = g[x, y, z] + g[x, y + 1, z] + g[x, y, z + 1] + g[x, y + 1, z + 1]


def interleaved(f, a):
    g = hl.lambda_func(z, x, y, a[z, x, y] / 3 + a[2 - z, x + 1, y] / 5)
    f[z, x, y] = g[z, x, y] + g[z, x, y + 1] + g[z, x, y + 2]


def scan(f, a):
    r = hl.RDom([(1, a.height() - 1)])
    f[x, y] = a[x, y]
    f[x, r] += f[x, r - 1]


def upside_down(f, a):
    g = hl.lambda_func(x, y, a[x, y] / 3 + a[x + 1, y] / 5)
    f[x, y] = g[x, a.height() - 1 - y] + g[x, a.height() - 2 - y]


def butterflies(f, a):
    g = hl.lambda_func(x, y, z, hl.mux(y, [a[x, at, z] - a[x, at ^ 4, z] for at in range(8)]))
    f[x, y, z] = g[x, y / 2, z] + g[x, y % 8, z]


def thirds(f, a):
    f[x, y] = hl.mux(x % 3, [a[x / 3, y] * at for at in (1, 2, 3)])


def neighbours(g, axes, count):
    return windows(g, (count,) * len(axes), axes).sum(tuple(range(-len(axes), 0)))


CASES = [
    (total, (301, 403), np.sum),
    (total, (100_003,), np.sum),
    (columns, (301, 403), lambda a: a.sum(0)),
    (rows, (301, 403), lambda a: a.max(1)),
    (joint_histogram, (301, 203, 2), lambda a: np.bincount((a % 4 @ [1, 4]).ravel()).reshape(4, 4)),
    (products, (3, 101, 300), lambda a: a @ a.swapaxes(1, 2)),
    (matrix_vector, (301, 403), lambda a: a @ a[0]),
    (big_window, (101, 203), lambda a: neighbours(a, (0, 1), 13) - a[:-12, :-12]),
    (
        volume,
        (41, 61, 91),
        lambda a: neighbours((a * a // 7)[..., :-1] + a[..., 1:] // 3, (0, 1), 2),
    ),
    (
        interleaved,
        (201, 303, 3),
        lambda a: neighbours(a[:, :-1] // 3 + a[:, 1:, ::-1] // 5, (0,), 3),
    ),
    (
        butterflies,
        (30, 16, 200),
        lambda a: sum(a[:, at] - a[:, at ^ 4] for at in (np.arange(16) // 2, np.arange(16) % 8)),
    ),
    (thirds, (31, 403), lambda a: (a[..., None] * [1, 2, 3]).reshape(len(a), -1)),
    (scan, (301, 403), lambda a: a.cumsum(0)),
    (upside_down, (301, 403), lambda a: neighbours(a[:, :-1] // 3 + a[:, 1:] // 5, (0,), 2)[::-1]),
]


@pytest.mark.parametrize(("define", "shape", "plain"), CASES, ids=[it[0].__name__ for it in CASES])
def test_results_at_two_sizes(define, shape, plain):
    image, func = hl.ImageParam(hl.Int(32), len(shape)), hl.Func()
    define(func, image)
    call = func.compile_to_callable([image])
    array = np.random.default_rng(0).integers(0, 100, shape, "int32")
    # The second call gets the code that takes any size.
    for data in (array, array[: len(array) * 2 // 3]):
        expected = plain(data)
        result = np.zeros(np.shape(expected), "int32")
        call(data, result)
        assert np.array_equal(result, expected)


def test_a_dimension_that_chooses_a_formula_is_unrolled():
    image, func = hl.ImageParam(hl.Int(32), 3), hl.Func()
    butterflies(func, image)
    call = func.compile_to_callable([image])
    call(np.ones((30, 16, 200), "int32"), np.empty((30, 16, 200), "int32"))
    assert "8).unroll" in call.automatic_schedule()


@pytest.mark.parametrize("length", [5, 128, 1001])
def test_a_costly_scatter_writes_in_order(length):
    image, bins = hl.ImageParam(hl.Int(32), 2), hl.Func()
    r = over(image, 0)
    place = (image[r, 0] * image[r, 0] / 7 + image[r, 1] / 3 + r) % 13
    bins[x, y] = 1
    bins[place, y] = bins[place, y] * 3 + (image[r, y] * 5 + 1) / 9 * image[r, 0]
    call = bins.compile_to_callable([image])
    array, result = np.random.default_rng(0).integers(0, 100, (3, length)), np.empty((3, 13), "i4")
    call(array.astype("i4"), result)
    expected = np.ones((3, 13), "i8")
    for at, column in enumerate(array.T):
        place = (column[0] ** 2 // 7 + column[1] // 3 + at) % 13
        expected[:, place] = expected[:, place] * 3 + (column * 5 + 1) // 9 * column[0]
    assert np.array_equal(result, expected.astype("i4")) and "staged" in call.lowered_text()


def test_the_printed_schedule_factors_a_reduction():
    array, func = np.ones((301, 403), "int32"), hl.Func()
    total(func, hl.Buffer(array))
    pipeline = hl.Pipeline(func)
    code = pipeline.automatic_schedule()
    exec(code, {"hl": hl, "pipeline": pipeline})
    assert "rfactor" in code and pipeline.realize()[()] == array.size


def test_a_large_cheap_function_is_computed_again_for_each_group():
    array = np.random.default_rng(0).integers(0, 100, (1024, 1024), "int32")
    image = hl.BoundaryConditions.repeat_edge(hl.Buffer(array))
    cheap = hl.lambda_func(x, y, image[x, y] * image[x, y] / 7)
    halved = hl.lambda_func(x, y, sum(cheap[2 * x + i, 2 * y + j] for i, j in np.ndindex(4, 4)))
    result = hl.lambda_func(x, y, halved[x / 2, y / 2] + halved[y / 2, x / 2] + cheap[x, y + 1])
    pipeline, values = hl.Pipeline(result), np.pad(array * array // 7, (0, 2), "edge")
    small = neighbours(values, (0, 1), 4)[::2, ::2]
    expected = (small + small.T).repeat(2, 0).repeat(2, 1) + values[1:-1, :-2]
    assert np.array_equal(pipeline.realize([1024, 1024]), expected)
    code = pipeline.automatic_schedule()
    exec(code, {"hl": hl, "pipeline": pipeline})
    assert "clone_in" in code and np.array_equal(pipeline.realize([1024, 1024]), expected)


def test_a_function_too_large_for_any_cache_gets_a_large_ring():
    costly, result = hl.lambda_func(x, y, hl.exp(hl.f32(x * y))), hl.Func()
    result[x, y] = sum(costly[x, y + d] for d in range(4))
    result.output_buffer().dim(0).set_bounds(0, 40_000)
    assert "compute_at" in hl.Pipeline(result).automatic_schedule()


def test_a_pattern_of_coordinates_that_repeats_is_stored():
    image, dither, out = hl.ImageParam(hl.UInt(16), 2), hl.Func("dither"), hl.Func("out")
    dither[x, y] = hl.u16(64 * ((x ^ y) & 1) + 32 * (y & 1) + 8 * ((x ^ y) & 2) + 4 * (y & 2))
    out[x, y] = image[x, y] + dither[x, y % 4]
    assert "produce dither" in out.loop_nest()


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_long_chains_of_floats_are_interleaved(is_scheduled, tmp_path):
    image, out = hl.ImageParam(hl.Float(32), 2), hl.Func("out")
    out[x, y] = sum(hl.exp(image[x + at, y]) for at in range(6))
    if is_scheduled:
        out.bound(x, 0, 256).vectorize(x, 8)
    out.compile_to_assembly(tmp_path / "out.s", [image], "out", hl.Target("x86-64-linux-avx2"))
    steps = re.findall(r"v(roundps|pslld).*ymm", (tmp_path / "out.s").read_text())
    # Each `exp` starts by rounding and ends by shifting.
    assert steps[:5] == ["roundps"] * 4 + ["pslld"]


def vector_stages(func, sizes):
    return [it.name for it in func.profile(sizes, runs=1).funcs if max(it.lanes) > 1]


@pytest.mark.parametrize("width", [256, 1001])
def test_searches_run_in_lanes_and_find_the_first_of_equals(width):
    values = np.random.default_rng(0).integers(-9, 1, (150, width)).astype("float32")
    values[(values == 0) & (np.random.default_rng(1).random(values.shape) < 0.5)] = -0.0
    values[:, :40:7] = np.nan
    image, y = hl.Buffer(values), hl.Var()
    row, whole = hl.RDom([(0, width)]), hl.RDom(image)
    first = np.nanargmax(values, 1)
    rows = hl.lambda_func(y, (hl.argmax(image[row, y])[0], hl.maximum(image[row, y])))
    places, greatest = map(np.asarray, rows.realize([150]))
    np.testing.assert_array_equal(places, first)
    assert greatest.tobytes() == values[np.arange(150), first].tobytes()
    assert {"argmax_intm", "maximum_intm"} <= set(vector_stages(rows, [150]))
    best = hl.lambda_func(hl.argmax(image[whole.x, whole.y]))
    assert [it[()] for it in best.realize()] == [first[0], 0, 0]
    assert "argmax_intm" in vector_stages(best, [])


def test_a_sum_of_floats_is_reordered_only_if_it_is_atomic():
    ones, total = hl.Buffer(np.ones(1 << 16, "float32")), hl.Func("total")
    total[()] = 2.0**24
    total[()] += ones[hl.RDom(ones)]
    assert total.realize()[()] == 2**24
    total.update().atomic()
    assert total.realize()[()] == 2**24 + 2**16
    assert "total_intm" in vector_stages(total, [])


def test_a_partial_schedule_is_completed_around_its_pins():
    x, y = hl.vars("x y")
    cheap, own, out = hl.funcs("cheap own out")
    cheap[x, y], own[x] = x + y, x * x
    out[x, y] = cheap[x, y] + own[x]
    cheap.compute_root()
    own.compute_root().unroll(x, 2)
    assert [it.name for it in out.profile([256, 64]).funcs] == ["cheap", "own", "out"]
    assert vector_stages(out, [256, 64]) == ["cheap", "out"]
    out.serial(x)
    assert vector_stages(out, [256, 64]) == []


def test_a_partial_schedule_needs_no_more_of_an_input_than_as_written():
    x, y = hl.vars("x y")
    image, costly, out = hl.ImageParam(hl.Float(32), 1), *hl.funcs("costly out")
    costly[x, y] = hl.exp(hl.sin(image[x - y]))
    out[x, y] = sum(costly[x % 8 + at, x % 8 + at] for at in range(3))
    call = out.compute_root().compile_to_callable([image])
    for size in (512, 600):
        result = np.zeros((size, size), "float32")
        call(np.zeros(1, "float32"), result)
        assert (result == 3).all()
