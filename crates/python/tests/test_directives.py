"""Directives that share work between stages, threads and calls, and those that watch it."""

import re

import manylane as hl
import numpy as np
import pytest

x, y, xi, yi = hl.vars("x y xi yi")


def traced(capsys, func, sizes):
    func.realize(sizes)
    return capsys.readouterr().out.splitlines()


def test_a_trace_shows_each_access_in_order(capsys):
    image = hl.ImageParam(hl.UInt(8), 1, "image")
    image.set(np.array([5, 6, 7], "uint8"))
    image.trace_loads()
    f, g = hl.funcs("f g")
    f[x] = image[x] * 2
    g[x] = f[x + 1]
    f.compute_at(g, x).trace_stores().trace_loads().trace_realizations()
    assert traced(capsys, g, [1]) == [
        "Produce f([1, 1])",
        "Load image.0(1) = 6",
        "Store f.0(1) = 12",
        "Load f.0(1) = 12",
    ]


@pytest.mark.parametrize(
    ("align", "order"),
    [
        ("Auto", "f0 f1 g1 f2 g2 g3 g4"),
        ("AlignStart", "f0 g1 f1 g2 f2 g3 g4"),
        ("AlignEnd", "g1 f0 g2 f1 g3 f2 g4"),
    ],
)
def test_compute_with_interleaves_two_loops(capsys, align, order):
    f, g, out = hl.funcs("f g out")
    f[x], g[x] = x, x * x
    out[x] = f[x] + g[x + 1] + g[x + 2]
    f.compute_root().trace_stores()
    g.compute_root().trace_stores().compute_with(f, x, hl.LoopAlignStrategy[align])
    assert list(out.realize([3])) == [5, 14, 27]
    stores = re.findall(r"Store (\w)\.0\((\d)\)", capsys.readouterr().out)
    assert " ".join(map("".join, stores)) == order


def test_compute_with_refuses_what_it_cannot_share():
    def fused(schedule):
        f, g, h, out = hl.funcs("f g h out")
        f[x, y], g[x, y] = x, y
        h[x, y] = f[x, y] * 2
        out[x, y] = h[x, y] + g[x, y]
        for func in (f, g, h):
            func.compute_root()
        schedule(f, g, h, out)
        out.realize([4, 4])

    for schedule, cause in [
        (lambda f, g, h, out: h.compute_with(f, y), "must be finished first"),
        (lambda f, g, h, out: g.compute_at(out, y).compute_with(f, y), "same level"),
        (lambda f, g, h, out: g.parallel(y).compute_with(f, y), "differ in number or kind"),
        (lambda f, g, h, out: g.compute_with(f, xi), "both need a loop over xi"),
        (lambda f, g, h, out: g.compute_inline().compute_with(f, y), "needs a level"),
    ]:
        with pytest.raises(hl.HalideError, match=cause):
            fused(schedule)


def test_an_async_window_runs_a_row_ahead(tmp_path):
    f, g = hl.funcs("f g")
    f[x, y] = x + y * y
    g[x, y] = f[x, y - 1] + f[x, y + 1]
    f.store_root().compute_at(g, y).vectorize(x, 8).async_()
    rows, columns = np.mgrid[:50, :20]
    np.testing.assert_array_equal(g.realize([20, 50]), 2 * columns + 2 * rows**2 + 2)
    g.compile_to_lowered_stmt(tmp_path / "g.stmt", [])
    assert "parallel i in 0..=1:" in (tmp_path / "g.stmt").read_text()
    f.fold_storage(y, 3)
    with pytest.raises(hl.HalideError, match="more than the 3 elements"):
        g.realize([20, 50])


def test_async_does_not_take_the_threads_of_a_parallel_loop():
    f, g, out = hl.funcs("f g out")
    f[x], g[x] = x, x * 3
    out[x] = f[x] + g[x]
    f.compute_root().async_()
    g.compute_root()
    assert list(out.realize([3])) == [0, 4, 8]
    g.parallel(x)
    with pytest.raises(hl.HalideError, match="f cannot be `async_`"):
        out.realize([3])


def test_memoize_computes_again_only_when_something_has_changed(capsys, tmp_path):
    table = np.arange(4, dtype="int32")
    offset, scale = (hl.Param(hl.Int(32), 1) for _ in range(2))
    helper, f, out = hl.funcs("helper f out")
    helper[x] = hl.Buffer(table)[x] + offset
    f[x] = helper[x] * 2
    out[x] = f[x] * scale
    helper.compute_root().trace_realizations()
    f.compute_root().memoize().trace_realizations()

    def run(size=3):
        return list(out.realize([size])), len(capsys.readouterr().out.splitlines())

    assert run() == ([2, 4, 6], 2)
    scale.set(10)
    assert run() == ([20, 40, 60], 0)
    offset.set(0)
    assert run() == ([0, 20, 40], 2)
    offset.set(1)
    assert run() == ([20, 40, 60], 0)
    table[1] = 7
    assert run() == ([20, 160, 60], 2)
    assert run(4) == ([20, 160, 60, 80], 2)
    assert run(2) == ([20, 160], 2)
    with pytest.raises(hl.HalideError, match="only in this process"):
        out.compile_to_object(tmp_path / "out.o", [offset, scale])


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("combine", [np.add, np.multiply, np.maximum])
def test_atomic_updates_on_threads_and_lanes(dtype, combine):
    rng = np.random.default_rng(0)
    bins = rng.integers(0, 5, 20000).astype("uint8")
    values = np.where(rng.random(20000) < 0.001, 3, 1).astype(dtype)
    r, piece, lane = hl.RDom([(0, 20000)]), hl.RVar(), hl.RVar()
    site, value = hl.clamp(hl.Buffer(bins)[r], 0, 4), hl.Buffer(values)[r]
    f = hl.Func()
    f[x] = hl.cast(value.type(), 1)
    old = f[site]
    f[site] = {np.add: old + value, np.multiply: old * value}.get(combine, hl.max(old, value))
    f.update().atomic().split(r, piece, lane, 500).parallel(piece).vectorize(lane, 8)
    expected = np.ones(5, dtype)
    combine.at(expected, bins, values)
    np.testing.assert_array_equal(f.realize([5]), expected)


@pytest.mark.parametrize("keeps_inner", [False, True])
def test_rfactor_of_argmax_keeps_the_first_of_equals(keeps_inner):
    values = np.tile(np.array([1, 9, 3, 9], "float32"), 25)
    values[:30] = 0
    r, outer, inner, part = hl.RDom([(0, 100)]), hl.RVar(), hl.RVar(), hl.Var()
    value = hl.Buffer(values)[r]
    best = hl.Func()
    best[()] = 0, -np.inf
    best[()] = hl.select(value > best[()][1], (r, value), best[()])
    partial = (
        best.update().split(r, outer, inner, 16).rfactor(inner if keeps_inner else outer, part)
    )
    partial.compute_root().update().parallel(part)
    assert [it[()] for it in best.realize()] == [31, 9]


def test_bound_extent_makes_a_loop_short():
    f, g = hl.funcs("f g")
    f[x] = x * x
    g[x] = f[x] + 1
    f.compute_root().bound_extent(x, 4).unroll(x)
    assert list(g.realize([3])) == [1, 2, 5]
    with pytest.raises(hl.HalideError, match="f needs more of dimension 0"):
        g.realize([5])


def test_undef_updates_an_output_in_place():
    f, r = hl.Func(), hl.RDom([(1, 3)])
    f[x] = hl.undef(hl.Int(32))
    f[r] = f[r] + f[r - 1]
    values = np.array([1, 2, 3, 4, 5], "int32")
    f.realize(values)
    assert values.tolist() == [1, 3, 6, 10, 5]
    with pytest.raises(hl.HalideError, match="whole value"):
        hl.undef(hl.Int(32)) + 1


def test_a_profile_counts_points_bytes_and_lanes():
    rows, total, out = hl.Func("<b>rows</b>"), hl.Func("total"), hl.Func("out")
    r = hl.RDom([(0, 3)])
    rows[x, y] = hl.sqrt(x + y)
    total[x, y] += rows[x, y + r]
    out[x, y] = total[x, y] * 2
    out.split(y, y, yi, 2).parallel(y)
    rows.compute_at(out, y).vectorize(x, 8)
    profile = out.profile([64, 8])
    first, second, third = profile.funcs
    assert (first.lanes, first.recomputation, first.within) == ([8], 16 / 10, None)
    assert first.bytes == 4 * 64 * 4
    assert (second.within, third.recomputation) == ("out", 1)
    assert first.seconds > 0 and third.seconds > 0
    assert "out: it is scalar, since no loop is vectorized" in repr(profile)
    assert "&lt;b&gt;rows" in profile._repr_html_() and "<b>" not in profile._repr_html_()
    call = out.compile_to_callable([])
    assert hl.profile(call, np.zeros((8, 64), "float32")).funcs[0].recomputation == 1.6


def test_a_target_can_ask_for_a_profile_of_each_call(capsys):
    f = hl.lambda_func(x, x + 1)
    assert list(f.realize([2], hl.Target("host-profile"))) == [1, 2]
    assert "The call took" in capsys.readouterr().out


def test_remarks_say_why_a_vector_loop_is_scalar():
    table, checked, out = hl.funcs("table checked out")
    table[x] = x * x
    checked[x] = hl.require(x != 77, x)
    out[x] = table[hl.clamp(checked[x], 0, 9)]
    table.compute_root().vectorize(x, 2)
    checked.compute_root().vectorize(x, 8)
    out.vectorize(x, 8)
    assert out.remarks() == [
        "checked: the vector loop is scalar, since each point makes a check that may fail",
        "out: it gathers from table, at coordinates that come from data",
    ]


def test_a_reduction_that_is_vectorized_within_vectors_needs_no_atomics():
    x, r = hl.Var(), hl.RDom([(0, 4), (0, 5)])
    data = np.random.default_rng(0).integers(-128, 128, (5, 19, 4), np.int8)
    sums = hl.Func()
    sums[x] = 0
    sums[x] += hl.i32(hl.Buffer(data)[r.x, x, r.y])
    sums.update().reorder(r.x, x, r.y).atomic().vectorize(r.x).vectorize(x, 8)
    assert not any("atomic" in remark for remark in hl.Pipeline(sums).remarks())
    assert (np.asarray(sums.realize([19])) == data.sum((0, 2))).all()
