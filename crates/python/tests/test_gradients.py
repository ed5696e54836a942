"""Gradients against central differences, in float64."""

import os
import random

import manylane as hl
import numpy as np
import pytest

x, y, c = hl.vars("x y c")
Edges = hl.BoundaryConditions
WIDTH, HEIGHT = 7, 5
SEEDS = [int(it) for it in os.environ.get("MANYLANE_SEEDS", "2..14").split("..")]


def define(*definitions):
    """A function of `(x, y)`. Each update is `lambda f: (site, value)`."""
    f = hl.Func()
    f[x, y] = definitions[0]
    for update in definitions[1:]:
        site, value = update(f)
        f[site] = value
    return f


def first(tuple_func):
    return define(sum(hl.f64(it) * (at + 1) for at, it in enumerate(tuple_func[x, y])))


def check(pipeline, seed=0, width=WIDTH, height=HEIGHT):
    """`pipeline(a, b, p)` gives a function of `(x, y)`, from two images and a parameter."""
    rng = np.random.default_rng(seed)
    arrays = [rng.uniform(0.1, 0.9, (height, width)) for _ in range(2)]
    weights, value = rng.normal(size=(height, width)), 0.7
    a, b = (hl.ImageParam(hl.Float(64), 2, name) for name in "ab")
    p = hl.Param(hl.Float(64), "p")
    pipeline_output = pipeline(a, b, p)
    # Each input is used, so that each has an adjoint.
    out = define(pipeline_output[x, y] + a[0, 0] * b[1, 1] * p)
    d = hl.propagate_adjoints(out, hl.Buffer(weights))
    found = [np.full((height, width), np.nan), np.full((height, width), np.nan), np.zeros(())]
    hl.Pipeline([d[a], d[b], d[p]]).compile_to_callable([a, b, p])(*arrays, value, *found)

    forward, result = out.compile_to_callable([a, b, p]), np.zeros((height, width))

    def slope(directions, step=1e-6):
        losses = []
        for h in (step, -step):
            moved = [it + h * to for it, to in zip([*arrays, value], directions, strict=True)]
            forward(*moved, result)
            losses.append((result * weights).sum())
        return (losses[0] - losses[1]) / (2 * step)

    units = np.eye(width * height).reshape(-1, height, width)
    expected = [[slope([it, 0, 0]) for it in units], [slope([0, it, 0]) for it in units]]
    for gradient, differences in zip(found, [*expected, [slope([0, 0, 1])]], strict=True):
        scale = max(1, np.abs(differences).max(), np.abs(result).max() * 1e-3)
        np.testing.assert_allclose(gradient.ravel(), differences, 1e-5, 1e-5 * scale)


def functions(a, b, p):
    u, v = a[x, y], b[x, y]
    unary = "sin cos tan asin acos atan sinh cosh tanh asinh atanh exp log erf sqrt fract"
    total = sum(getattr(hl, name)(u * p) * (at + 1) for at, name in enumerate(unary.split()))
    total += hl.acosh(v + 1) + hl.atan2(u, v) + hl.pow(u, v) + hl.pow(v, 3) + hl.hypot(u, p)
    total += abs(u - v) + hl.min(u, v) * hl.max(u, p) + hl.clamp(v, 0.3, p) + u / v + u % 0.3
    return define(total + hl.select(u < v, -u, hl.floor(v * 4) * v) + hl.lerp(u, v, p))


def stencil(edges):
    def pipeline(a, b, p):
        e = edges(a)
        taps = [e[x + i, y + j] * (i - 2 * j + 0.5) for i in (-9, -1, 0, 2) for j in (-1, 3)]
        return define(hl.sin(hl.tanh(sum(taps) * b[x, y]) * p) * b[x, y])

    return pipeline


def convolution(a, b, p):
    r, e = hl.RDom([(-1, 3), (0, 2)]), Edges.repeat_edge(a)
    return define(hl.sum(e[x + 2 * r.x, y - r.y] * b[r.x + 1, r.y]))


def pyramid(a, b, p):
    r, e = hl.RDom([(-1, 5), (0, 2)]), Edges.mirror_interior(a)
    small = define(hl.sum(hl.sin(e[2 * x + r.x, 2 * y + r.y] * p)))
    return define(small[x // 2, (y + 1) // 3] * small[x // 2 + 1, y] * b[x, y] + e[3 - 2 * x, y])


def resize(a, b, p):
    at, row = hl.f64(x) * 0.6, hl.i32(hl.f32(y) * 0.8)
    left = hl.i32(at)
    return define(hl.lerp(a[left, row], a[hl.min(left + 1, a.width() - 1), row], hl.fract(at)))


def odd_coordinates(a, b, p):
    flat = hl.lambda_func(x, a[x % a.width(), hl.clamp(x // a.width(), 0, 4)])
    diagonal = a[y, y] * b[hl.min(x + y, 6), hl.max(y - 1, 0)] + a[x % 2, y % 2] * b[6 - x, 2]
    return define(
        diagonal * flat[x + 7 * y] + b[x // 3, x % 3] + hl.lambda_func(x, y, a[y, x])[y, x]
    )


def warp(a, b, p):
    e, at = Edges.repeat_edge(a), hl.f64(x) + b[x, y] * 5 - 2
    left = hl.i32(hl.floor(at))
    row = hl.clamp(hl.i32(b[x, y] * 7), 0, 4)
    return define(hl.lerp(e[left, y], e[left + 1, row], at - hl.floor(at)))


def grid(a, b, p):
    r, cells, level = hl.RDom([(0, a.width())]), hl.Func(), hl.clamp(hl.i32(b[x, y] * 3), 0, 2)
    cells[x, y, c] = hl.f64(0)
    cells[r.x // 3, y, hl.clamp(hl.i32(a[r.x, y] * 3), 0, 2)] += a[r.x, y] * p
    rows = hl.lambda_func(x, y, c, cells[x // 3, y, c] * b[x, y])
    return define(rows[x, y, level] * rows[x, y, 2 - level])


def triangle(a, b, p):
    r = hl.RDom([(0, 7), (0, 5)])
    r.where(r.x + r.y < 7)
    r.where(b[r.x + r.y, 0] > 0.3)
    return define(b[x, y], lambda f: ((r.x, r.y), f[r.x, r.y] + a[r.x + r.y, r.y] * a[r.x, r.y]))


def recursive_filter(a, b, p):
    r = hl.RDom([(2, a.width() - 2)])
    back = a.width() - r.x
    return define(
        a[x, y],
        lambda f: ((r.x, y), f[r.x, y] * p + hl.sin(f[r.x - 1, y]) * f[r.x - 2, y] * b[r.x, y]),
        lambda f: ((back, y), f[back + 1, y] * p + f[back - 1, y] * f[back, y]),
    )


def summed_area(a, b, p):
    r = hl.RDom([(0, 7), (0, 5)])
    r.where(b[r.x, r.y] > 0.2)
    up, left = hl.max(r.y - 1, 0), hl.max(r.x - 1, 0)
    return define(a[x, y], lambda f: ((r.x, r.y), f[left, r.y] * p + f[r.x, up] * b[r.x, r.y]))


def overwrites(a, b, p):
    r = hl.RDom([(0, 7)])
    column = hl.clamp(hl.i32(b[r.x, y] * 5), 0, 6)
    return define(
        a[x, y] * b[x, y],
        lambda f: ((x, 2), f[x, 3] * f[x, 2]),
        lambda f: ((x, y), hl.exp(f[x, y]) * p),
        lambda f: ((column, y), a[r.x, y] * p),
        lambda f: ((3, 1), f[0, 0] * f[3, 1]),
    )


def extremes(a, b, p):
    r, e = hl.RDom([(0, 3), (0, 2)]), Edges.repeat_edge(a)
    column = hl.clamp(hl.i32(b[r.x, y] * 3), 0, 6)
    least = define(b[x, y], lambda f: ((column, y), hl.min(f[column, y], a[r.x + r.y, y] * p)))
    return define(hl.maximum(e[x + r.x, y + r.y]) * least[x, y])


def loops(a, b, p):
    r, s = hl.RDom([(0, 3), (1, 2)]), hl.RDom([(0, 7)])
    s.where(s.x != y)
    horner = define(b[x, y], lambda f: ((x, y), f[x, y] * a[x, y] + b[s.x, y]))
    rows = define(b[x, y], lambda f: ((r.x, y), hl.sin(f[r.x, y] * a[r.x, r.y])))
    best = hl.argmax(a[r.x, y] * b[x, r.y])
    return define(hl.product(a[r.x, r.y] + b[x, y]) + horner[x, y] * rows[x, y] + best[2] * best[0])


def tuples(a, b, p):
    r = hl.RDom([(1, 6)])
    r_pair = define(
        (a[x, y], b[x, y], x),
        lambda f: ((r.x, y), (f[r.x - 1, y][1] * p, f[r.x - 1, y][0] * f[r.x, y][1], r.x)),
    )
    sums = define(
        r_pair[x, y], lambda f: ((x, y), [it + r_pair[r.x, y][at] for at, it in enumerate(f[x, y])])
    )
    return first(sums)


def self_conditioned(a, b, p):
    r, f = hl.RDom([(1, 6)]), define(a[x, y])
    r.where(f[r.x - 1, y] > f[r.x, y])
    f[r.x, y] = f[r.x - 1, y] * b[r.x, y]
    return f


def scheduled(a, b, p):
    inner = define(hl.sin(a[x, y]) * p)
    outer = define(inner[x, y] * inner[6 - x, y] * b[x, y])
    outer.compute_root().vectorize(x, 4)
    inner.compute_at(outer, y).in_(outer).compute_at(outer, y)
    return outer


CASES = {
    it.__name__: it
    for it in (
        *(functions, convolution, pyramid, resize, odd_coordinates, warp, grid, triangle),
        *(recursive_filter, summed_area, overwrites, extremes, loops, tuples, scheduled),
        self_conditioned,
    )
}
CASES |= {name: stencil(getattr(Edges, name)) for name in Edges.__all__}
CASES["constant_exterior"] = stencil(lambda it: Edges.constant_exterior(it, 0.5))


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_definition(name):
    check(CASES[name])


def test_sums_along_long_rows():
    def pipeline(a, b, p):
        r = hl.RDom([(0, 2), (0, 2)])
        e = Edges.repeat_edge(a)
        return define(hl.sum(e[x + r.x, y + r.y] * b[r.x, r.y]) * p * b[0, y])

    check(pipeline, width=37, height=2)


def random_pipeline(rng, a, b, p):
    edges = [Edges.repeat_edge, Edges.mirror_image, Edges.repeat_image, Edges.mirror_interior]
    funcs = [rng.choice(edges)(a), Edges.constant_exterior(b, 0.25)]

    def coordinate(own, other, r):
        k = rng.randint(-2, 2)
        data = hl.i32(funcs[0][own, other] * 4)
        simple = [own, own + k, own + r, k - own, 2 * own + r, (own + k) // 2, own + other, k + r]
        odd = [hl.clamp(own + k, 1, 3), own % 3, 3 * own, hl.clamp(data, 0, 3), hl.max(own - r, k)]
        return rng.choice(simple if rng.random() < 0.7 else odd)

    def value(u, v, r=0):
        s, t = (rng.choice(funcs[-3:])[coordinate(u, v, r), coordinate(v, u, r)] for _ in range(2))
        return rng.choice([s * t, hl.sin(s) + t * p, hl.tanh(s - t), s / (2 + t * t)])

    for _ in range(rng.randint(2, 3)):
        f = define(value(x, y))
        r = hl.RDom([(rng.randint(-1, 1), rng.randint(1, 4))])
        kind = rng.randrange(7)
        if rng.random() < 0.3:
            r.where(r.x != (x if kind == 3 else y))
        match kind:
            case 0:
                f[x, y] += value(x, y, r.x) * r.x
            case 1:
                f[x, y] = hl.max(f[x, y], value(x, y, r.x) + hl.f64(r.x) / 7)
            case 2:
                f[r.x, y] = hl.sin(f[r.x + rng.choice([-1, 1]), y]) * value(r.x, y) + f[r.x, y]
            case 3:
                f[x, r.x // 2] += value(x, r.x)
            case 4:
                f[x, y] = hl.cos(f[x, y]) * value(x, y, r.x) + r.x
        funcs.append(f)
    return funcs[-1]


@pytest.mark.parametrize("seed", range(*SEEDS) if len(SEEDS) > 1 else SEEDS)
def test_random_pipelines(seed):
    check(lambda *inputs: random_pipeline(random.Random(seed), *inputs), seed)


def test_the_adjoint_of_each_definition():
    data, p = hl.Buffer(np.float32([1, 2, 3])), hl.Param(hl.Float(32), "p", 2)
    f, loss, r = hl.Func("f"), hl.Func("loss"), hl.RDom([(0, 3)])
    f[x] = data[x]
    f[1] = f[0] * 10
    loss[()] = hl.sum(f[r.x] * p)
    d = hl.propagate_adjoints(loss)
    assert np.asarray(d[f, 0].realize([5])).tolist() == [2, 2, 2, 0, 0]
    assert np.asarray(d[f].realize([5])).tolist() == [22, 0, 2, 0, 0]
    assert np.asarray(d[data].realize([2])).tolist() == [22, 0]
    assert d[p].realize()[()] == 14
    with pytest.raises(hl.HalideError, match="no update 1"):
        d[f, 1]
    with pytest.raises(hl.HalideError, match="no adjoint"):
        d[hl.Param(hl.Float(32))]
    with pytest.raises(hl.HalideError, match="needs an adjoint"):
        hl.propagate_adjoints(f)


def test_a_stencil_becomes_a_gather():
    image, adjoint = hl.ImageParam(hl.Float(32), 2), hl.ImageParam(hl.Float(32), 2)
    e = Edges.repeat_edge(image)
    d = hl.propagate_adjoints(define(e[x - 1, y] + e[2 * x, y // 2]), adjoint)
    assert not d[e].has_update_definition() and not d[image].has_update_definition()


def test_the_taps_of_a_warp_are_scattered_in_one_pass():
    def warped(a, b, p):
        left, top = hl.i32(4 * hl.sin(x + y)) + hl.i32(b[x, y] > 9), hl.i32(b[x, y] < 9) * y
        edged = Edges.repeat_edge(a)
        return define(
            sum((1 + i + 2 * j) * edged[left + i, top + j] for i in (0, 1) for j in (0, 1))
        )

    check(warped)
    a, b = (hl.ImageParam(hl.Float(64), 2, name) for name in "ab")
    adjoints = hl.propagate_adjoints(warped(a, b, 0), hl.Buffer(np.ones((HEIGHT, WIDTH))))
    schedule = hl.Pipeline(adjoints[a]).automatic_schedule()
    assert ".update(0)" in schedule and ".update(1)" not in schedule, schedule


def test_half_floats_are_summed_in_single_precision():
    data, loss, r = hl.Buffer(np.ones(1, "float16")), hl.Func(), hl.RDom([(0, 2), (0, 3000)])
    loss[()] = hl.sum(hl.f32(data[hl.Expr(0)] * hl.cast(hl.Float(16), r.x)))
    gradient = hl.propagate_adjoints(loss)[data].realize([1])
    assert gradient.type() == hl.Float(16) and gradient[0] == 3000


def test_an_update_with_no_way_back_is_refused():
    image, r = hl.ImageParam(hl.Float(32), 2), hl.RDom([(0, 4), (0, 4)])
    f = define(image[x, y], lambda f: ((r.y, y), f[r.y, y] * f[r.x, y]))
    with pytest.raises(hl.HalideError, match=r"update\(0\) cannot be differentiated"):
        hl.propagate_adjoints(f, image)
