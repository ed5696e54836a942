"""Unseen pipelines on photographs and video."""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.programs import functions, variables
from pipelines.unseen_parts import Program, as_bytes, colours, lanes, normal, texture, total


def sliding(hl: Any, out: Any, x: Any, y: Any, stages: list[Any], rows: int) -> None:
    """Each stage slides down a strip, a row at a time."""
    yi = hl.Var("yi")
    out.split(y, y, yi, rows).parallel(y).vectorize(x, lanes(hl))
    for stage in stages:
        stage.store_at(out, y).compute_at(out, yi).vectorize(x, lanes(hl))


def edged(hl: Any, source: Any) -> Any:
    """Repeats the edges of each plane."""
    return hl.BoundaryConditions.repeat_edge(source, [(0, source.width()), (0, source.height())])


def total_variation(hl: Any, width: int, height: int) -> Program:
    """Denoises by five of Chambolle's projections."""
    x, y = variables(hl, "x y")
    source, noisy = hl.ImageParam(hl.Float(32), 2, "source"), hl.Func("noisy")
    noisy[x, y] = edged(hl, source)[x, y]
    image, stages = noisy, [noisy]
    for step in range(5):
        dual, smoother = functions(hl, f"dual{step} smoother{step}")
        gx, gy = (2.5 * (image[x + i, y + j] - image[x, y]) for i, j in ((1, 0), (0, 1)))
        shrink = 1 / (1 + hl.sqrt(gx * gx + gy * gy))
        if step:
            gx, gy = gx + stages[-2][x, y][0], gy + stages[-2][x, y][1]
        dual[x, y] = (gx * shrink, gy * shrink)
        divergence = dual[x, y][0] - dual[x - 1, y][0] + dual[x, y][1] - dual[x, y - 1][1]
        smoother[x, y] = noisy[x, y] + 0.1 * divergence
        image = smoother
        stages += [dual, smoother]

    def schedule() -> None:
        sliding(hl, image, x, y, stages[:-1], 135)

    return source, texture(height, width), image, np.empty((height, width), np.float32), schedule


def kuwahara(hl: Any, width: int, height: int) -> Program:
    """The mean colour of whichever of four squares of 4x4 varies least in brightness."""
    x, y, c, yi = variables(hl, "x y c yi")
    padded, luma, moments, spread = functions(hl, "padded luma moments spread")
    calmest, columns, mean, out = functions(hl, "calmest columns mean out")
    source, four = hl.ImageParam(hl.UInt(8), 3, "source"), range(4)
    padded[x, y, c] = edged(hl, source)[x, y, c]
    luma[x, y] = total(k * hl.u16(padded[x, y, at]) for at, k in enumerate((77, 150, 29))) >> 8
    column = [hl.i32(luma[x, y + d]) for d in four]
    moments[x, y] = (total(column), total(it * it for it in column))
    first, second = (total(moments[x + d, y][k] for d in four) for k in (0, 1))
    spread[x, y] = 16 * second - first * first
    squares = [(x - i, y - j) for j in (0, 3) for i in (0, 3)]
    calmest[x, y] = hl.u8(hl.min(*(4 * spread[at] + k for k, at in enumerate(squares))) & 3)
    columns[x, y, c] = total(hl.u16(padded[x, y + d, c]) for d in four)
    mean[x, y, c] = hl.u8((total(columns[x + d, y, c] for d in four) + 8) >> 4)
    out[x, y, c] = hl.mux(calmest[x, y], [mean[i, j, c] for i, j in squares])

    def schedule() -> None:
        vector = lanes(hl)
        out.reorder(x, c, y).split(y, y, yi, 90).parallel(y).vectorize(x, 4 * vector)
        for stage in (padded, luma, calmest, columns, mean):
            stage.store_at(out, y).compute_at(out, yi).vectorize(x, 4 * vector)
        for stage in (moments, spread):
            stage.store_at(out, y).compute_at(out, yi).vectorize(x, vector)

    data = as_bytes(colours(height, width))
    return source, data, out, np.empty_like(data), schedule


def dehaze(hl: Any, width: int, height: int) -> Program:
    """Removes haze by the dark channel over 15x15, whose peak is taken for the sky's light."""
    x, y, c, yi = variables(hl, "x y c yi")
    darkest, tall, dark, peaks, sky = functions(hl, "darkest tall dark peaks sky")
    down, gain, out = functions(hl, "down gain out")
    source, window = hl.ImageParam(hl.Float(32), 3, "source"), range(-7, 8)
    padded = edged(hl, source)
    darkest[x, y] = hl.min(*(padded[x, y, k] for k in range(3)))
    tall[x, y] = hl.min(*(darkest[x, y + d] for d in window))
    dark[x, y] = hl.min(*(tall[x + d, y] for d in window))
    rows, columns = hl.RDom([(0, height)]).x, hl.RDom([(0, width)]).x
    peaks[x] = 0.0
    peaks[x] = hl.max(peaks[x], dark[x, rows])
    sky[()] = hl.maximum(peaks[columns]) + 0.2
    down[x, y] = total(dark[x, y + d] for d in range(-3, 4))
    veil = total(down[x + d, y] for d in range(-3, 4)) / 49
    gain[x, y] = 1 / hl.max(1 - 0.95 * veil / sky[()], 0.1)
    out[x, y, c] = hl.clamp((source[x, y, c] - sky[()]) * gain[x, y] + sky[()], 0.0, 1.0)

    def schedule() -> None:
        vector, xi = lanes(hl), hl.Var("xi")
        sliding(hl, dark.compute_root(), x, y, [darkest, tall], 136)
        peaks.compute_root().vectorize(x, vector)
        update = peaks.update().split(x, x, xi, 16 * vector, hl.TailStrategy.GuardWithIf)
        update.reorder(xi, rows, x).vectorize(xi, vector).parallel(x)
        sky.compute_root()
        out.reorder(x, c, y).split(y, y, yi, 30).parallel(y).vectorize(x, vector)
        for stage in (down, gain):
            stage.compute_at(out, yi).vectorize(x, vector)

    data = colours(height, width)
    return source, data, out, np.empty_like(data), schedule


def support_weights(hl: Any, width: int, height: int) -> Program:
    """Stereo over 32 disparities, in which neighbours count by their likeness to the centre."""
    x, y, d, k, view, xi, yi = variables(hl, "x y d k view xi yi")
    padded, upright, sideways, cost = functions(hl, "padded upright sideways cost")
    down, best, out = functions(hl, "down best out")
    views, width, height = hl.ImageParam(hl.UInt(8), 3, "views"), width // 2, height // 2
    padded[x, y, view] = edged(hl, views)[x, y, view]
    for weight, other in ((upright, padded[x, y + k, 0]), (sideways, padded[x + k, y, 0])):
        weight[x, y, k] = hl.u16(16 - hl.min(hl.absd(other, padded[x, y, 0]) >> 2, 15))
    cost[x, y, d] = hl.u16(hl.min(hl.absd(padded[x, y, 0], padded[x - d, y, 1]), 24))
    window, r = range(-4, 5), hl.RDom([(0, 32)]).x
    down[x, y, d] = total(upright[x, y, at] * cost[x, y + at, d] for at in window) >> 3
    score = total(sideways[x, y, at] * down[x + at, y, r] for at in window)
    best[x, y] = (hl.u16(65535), hl.u16(0))
    best[x, y] = (
        hl.min(score, best[x, y][0]),
        hl.select(score < best[x, y][0], hl.u16(r), best[x, y][1]),
    )
    out[x, y] = hl.u8(8 * best[x, y][1])

    def schedule() -> None:
        vector = 2 * lanes(hl)
        out.tile(x, y, xi, yi, 96, 20).vectorize(xi, vector).parallel(y)
        for stage in (padded, upright, sideways, best):
            stage.compute_at(out, x).vectorize(x, vector)
        best.update().reorder(x, y, r).vectorize(x, vector)
        cost.compute_at(best, r).vectorize(x, vector)
        down.compute_at(best, y).vectorize(x, vector)

    data = as_bytes(np.stack([texture(height, width, shift) for shift in (0, 11)]))
    return views, data, out, np.empty((height, width), np.uint8), schedule


def distance_field(hl: Any, width: int, height: int) -> Program:
    """The Euclidean distance to the nearest bright pixel, up to 64."""
    x, y, xi, yi = variables(hl, "x y xi yi")
    scan, upright, squared, nearest, out = functions(hl, "scan upright squared nearest out")
    source = hl.ImageParam(hl.UInt(8), 2, "source")
    row, r = hl.RDom([(1, height - 1)]).x, hl.RDom([(-64, 129)]).x
    scan[x, y] = hl.select(source[x, y] > 200, hl.u8(0), hl.u8(64))
    scan[x, row] = hl.min(scan[x, row], scan[x, row - 1] + 1)
    back = height - 1 - row
    scan[x, back] = hl.min(scan[x, back], scan[x, back + 1] + 1)
    upright[x, y] = scan[x, y]
    gap = hl.u16(hl.BoundaryConditions.repeat_edge(upright, [(0, width)])[x, y])
    squared[x, y] = gap * gap
    nearest[x, y] = hl.u16(4096)
    nearest[x, y] = hl.min(nearest[x, y], squared[x + r, y] + hl.u16(r * r))
    out[x, y] = hl.sqrt(hl.f32(nearest[x, y]))

    def schedule() -> None:
        vector = lanes(hl)
        upright.compute_root().split(x, x, xi, 128).reorder(xi, y, x)
        upright.vectorize(xi, 4 * vector).parallel(x)
        scan.compute_at(upright, x).vectorize(x, 4 * vector)
        for index in (0, 1):
            scan.update(index).reorder(x, row).vectorize(x, 4 * vector)
        out.tile(x, y, xi, yi, 8 * vector, 1).vectorize(xi, vector).parallel(y, 30)
        squared.compute_at(out, y).vectorize(x, 2 * vector)
        nearest.compute_at(out, x).vectorize(x, 2 * vector).unroll(x)
        nearest.update().reorder(x, r).vectorize(x, 2 * vector).unroll(x)

    data = as_bytes(texture(height, width))
    return source, data, out, np.empty((height, width), np.float32), schedule


def fill_holes(hl: Any, width: int, height: int) -> Program:
    """Fills what a mask hides, by pulling weighted values up a pyramid and pushing them down."""
    x, y, c, xi, yi = variables(hl, "x y c xi yi")
    source, out, depth = hl.ImageParam(hl.Float(32), 3, "source"), hl.Func("out"), 6
    pulled, halved, pushed, tall = (
        [hl.Func(f"{name}{level}") for level in range(depth)]
        for name in ("pulled", "halved", "pushed", "tall")
    )
    padded, taps = edged(hl, source), ((-1, 0.25), (0, 0.5), (1, 0.25))
    pulled[0][x, y, c] = hl.select(c == 0, padded[x, y, 0], 1.0) * padded[x, y, 1]
    for (fine, coarse), down in zip(pairwise(pulled), halved, strict=False):
        down[x, y, c] = total(k * fine[x, 2 * y + d, c] for d, k in taps)
        coarse[x, y, c] = total(k * down[2 * x + d, y, c] for d, k in taps)
    pushed[-1][x, y, c] = pulled[-1][x, y, c]
    for at in reversed(range(depth - 1)):
        tall[at][x, y, c] = pushed[at + 1][x, y / 2, c] + pushed[at + 1][x, (y + 1) / 2, c]
        guess = (tall[at][x / 2, y, c] + tall[at][(x + 1) / 2, y, c]) / 4
        pushed[at][x, y, c] = pulled[at][x, y, c] + (1 - pulled[at][x, y, 1]) * guess
    out[x, y] = pushed[0][x, y, 0] / (pushed[0][x, y, 1] + 1e-3)

    def schedule() -> None:
        vector, whole = lanes(hl), hl.TailStrategy.RoundUp
        for coarse, down in zip(pulled[1:], halved, strict=False):
            coarse.compute_root().bound(c, 0, 2).reorder(c, x, y).unroll(c)
            coarse.split(y, y, yi, 8).parallel(y).vectorize(x, vector)
            down.compute_at(coarse, yi).reorder(c, x).unroll(c).vectorize(x, vector)
        for stage in pushed[1:-1]:
            stage.compute_root().align_bounds(x, 2).split(x, x, xi, 2, whole).unroll(xi)
            stage.vectorize(x, vector).reorder(c, y).parallel(y, 8)
        out.bound(x, 0, width).split(x, x, xi, 2).unroll(xi).vectorize(x, vector).parallel(y, 30)

    mask = (texture(height, width, 90) < 0.55).astype(np.float32)
    data = np.stack([texture(height, width), mask])
    return source, data, out, np.empty((height, width), np.float32), schedule


def stabilize(hl: Any, width: int, height: int) -> Program:
    """Warps a frame by a mesh of shifts, 64 pixels apart, with Catmull and Rom's cubic."""
    x, y, c, yi = variables(hl, "x y c yi")
    posts, shift, out = functions(hl, "posts shift out")
    source = hl.ImageParam(hl.Float(32), 2, "source")
    mesh = hl.Buffer(normal(2, height // 64 + 2, width // 64 + 2, spread=3))
    posts[x, y, c] = hl.lerp(mesh[x, y / 64, c], mesh[x, y / 64 + 1, c], hl.f32(y % 64) / 64)
    shift[x, y, c] = hl.lerp(posts[x / 64, y, c], posts[x / 64 + 1, y, c], hl.f32(x % 64) / 64)

    def taps(at: Any, moved: Any, size: int) -> list[tuple[Any, Any]]:
        whole, t = at + hl.i32(hl.floor(moved)), moved - hl.floor(moved)
        weights = (
            t * (t * (1 - 0.5 * t) - 0.5),
            t * t * (1.5 * t - 2.5) + 1,
            t * (t * (2 - 1.5 * t) + 0.5),
            t * t * (0.5 * t - 0.5),
        )
        return [(hl.clamp(whole + d, 0, size - 1), k) for d, k in enumerate(weights, -1)]

    across, down = taps(x, shift[x, y, 0], width), taps(y, shift[x, y, 1], height)
    out[x, y] = total(b * total(a * source[i, j] for i, a in across) for j, b in down)

    def schedule() -> None:
        vector, xi = lanes(hl), hl.Var("xi")
        out.bound(x, 0, width).split(y, y, yi, 30).parallel(y).vectorize(x, vector)
        posts.compute_at(out, yi)
        shift.compute_at(out, yi).split(x, x, xi, 64).vectorize(xi, vector)

    return source, texture(height, width), out, np.empty((height, width), np.float32), schedule


@cache
def unit_patch() -> NDArray[np.float32]:
    """A piece of the picture, with a mean of zero and a length of one."""
    patch = texture(64, 64)[20:32, 30:42]
    centred = patch - patch.mean()
    return np.ascontiguousarray(centred / np.linalg.norm(centred), np.float32)


def find_template(hl: Any, width: int, height: int) -> Program:
    """Normalized cross-correlation with a patch of 12x12."""
    x, y, xi, yi = variables(hl, "x y xi yi")
    centred, products, columns, out = functions(hl, "centred products columns out")
    source, patch = hl.ImageParam(hl.UInt(8), 2, "source"), hl.Buffer(unit_patch())
    r, side = hl.RDom([(0, 12), (0, 12)]), range(12)
    centred[x, y] = hl.f32(source[x, y]) - 128
    products[x, y] = 0.0
    products[x, y] += centred[x + r.x, y + r.y] * patch[r.x, r.y]
    column = [hl.i32(source[x, y + d]) for d in side]
    columns[x, y] = (total(column), total(it * it for it in column))
    first, second = (total(columns[x + d, y][k] for d in side) for k in (0, 1))
    out[x, y] = 12 * products[x, y] / hl.sqrt(hl.f32(144 * second - first * first + 144))

    def schedule() -> None:
        vector = lanes(hl)
        out.split(y, y, yi, 67).parallel(y).split(x, x, xi, 8 * vector).vectorize(xi, vector)
        centred.compute_at(out, y).vectorize(x, vector)
        columns.compute_at(out, yi).vectorize(x, 2 * vector)
        products.compute_at(out, x).vectorize(x, vector).unroll(x)
        products.update().reorder(x, r.x, r.y).vectorize(x, vector).unroll(x)

    result = np.empty((height - 11, width - 11), np.float32)
    return source, as_bytes(texture(height, width)), out, result, schedule


def match_histograms(hl: Any, width: int, height: int) -> Program:
    """Gives each channel of one picture the histogram that it has in another."""
    x, y, c, n, level, band = variables(hl, "x y c n level band")
    partial, counts, below, table, out = functions(hl, "partial counts below table out")
    pair, rows = hl.ImageParam(hl.UInt(8), 4, "pair"), height // 6
    r, bands = hl.RDom([(0, width), (0, rows)]), hl.RDom([(0, 6)]).x
    rising, levels = hl.RDom([(1, 255)]).x, hl.RDom([(0, 255)]).x
    partial[level, band, c, n] = 0
    partial[hl.i32(pair[r.x, rows * band + r.y, c, n]), band, c, n] += 1
    counts[level, c, n] = hl.sum(partial[level, bands, c, n])
    below[level, c, n] = counts[level, c, n]
    below[rising, c, n] += below[rising - 1, c, n]
    table[level, c] = hl.u8(hl.sum(hl.select(below[levels, c, 1] < below[level, c, 0], 1, 0)))
    out[x, y, c] = table[hl.i32(pair[x, y, c, 0]), c]

    def schedule() -> None:
        vector = lanes(hl)
        partial.compute_root().vectorize(level, vector)
        partial.update().reorder(r.x, r.y, c, n, band).unroll(r.x, 4).parallel(band)
        below.compute_root().vectorize(level, vector).update().unscheduled()
        table.compute_root().vectorize(level, vector)
        out.reorder(x, c, y).vectorize(x, 2 * vector).parallel(y, 30)

    picture = colours(height, width)
    data = as_bytes(np.stack([picture, np.sqrt(picture[::-1])]))
    return pair, data, out, np.empty((3, height, width), np.uint8), schedule


PIPELINES = [
    total_variation,
    kuwahara,
    dehaze,
    support_weights,
    distance_field,
    fill_holes,
    stabilize,
    find_template,
    match_histograms,
]
