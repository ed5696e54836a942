"""Unseen pipelines on photographs and video."""

import math
from typing import Any

import numpy as np

from pipelines.programs import functions, variables
from pipelines.unseen_parts import Program, as_bytes, colours, lanes, texture, total


def non_local_means(hl: Any, width: int, height: int) -> Program:
    x, y, dx, dy, xi, yi = variables(hl, "x y dx dy xi yi")
    padded, apart, down, weight, sums, out = functions(hl, "padded apart down weight sums out")
    source, search = hl.ImageParam(hl.Float(32), 2, "source"), hl.RDom([(-2, 5), (-2, 5)])
    padded[x, y] = hl.BoundaryConditions.mirror_interior(source)[x, y]
    difference = padded[x, y] - padded[x + dx, y + dy]
    apart[x, y, dx, dy] = difference * difference
    down[x, y, dx, dy] = total(apart[x, y + d, dx, dy] for d in (-1, 0, 1))
    weight[x, y, dx, dy] = hl.exp(-20 * total(down[x + d, y, dx, dy] for d in (-1, 0, 1)))
    share = weight[x, y, search.x, search.y]
    sums[x, y] = (0.0, 0.0)
    sums[x, y] = (sums[x, y][0] + share * padded[x + search.x, y + search.y], sums[x, y][1] + share)
    out[x, y] = sums[x, y][0] / sums[x, y][1]

    def schedule() -> None:
        vector = lanes(hl)
        out.tile(x, y, xi, yi, 128, 16).vectorize(xi, vector).parallel(y)
        padded.compute_at(out, x).vectorize(x, vector)
        sums.compute_at(out, x).vectorize(x, vector)
        sums.update().reorder(x, y, search.x, search.y).vectorize(x, vector)
        down.compute_at(sums, search.x).vectorize(x, vector)

    return source, texture(height, width), out, np.empty((height, width), np.float32), schedule


def guided_filter(hl: Any, width: int, height: int) -> Program:
    x, y, yi = variables(hl, "x y yi")
    padded, moments, line, lines, out = functions(hl, "padded moments line lines out")
    source, window = hl.ImageParam(hl.Float(32), 2, "source"), range(-4, 5)
    padded[x, y] = hl.BoundaryConditions.repeat_edge(source)[x, y]
    column = [padded[x, y + d] for d in window]
    moments[x, y] = (total(column), total(level * level for level in column))
    mean, square = (total(moments[x + d, y][k] for d in window) / 81 for k in (0, 1))
    variance = square - mean * mean
    slope = variance / (variance + 0.01)
    line[x, y] = (slope, mean - slope * mean)
    lines[x, y] = tuple(total(line[x, y + d][k] for d in window) for k in (0, 1))
    a, b = (total(lines[x + d, y][k] for d in window) / 81 for k in (0, 1))
    out[x, y] = a * source[x, y] + b

    def schedule() -> None:
        vector = lanes(hl)
        out.split(y, y, yi, 135).parallel(y).vectorize(x, vector)
        for stage in (padded, moments, line, lines):
            stage.store_at(out, y).compute_at(out, yi).vectorize(x, vector)

    return source, texture(height, width), out, np.empty((height, width), np.float32), schedule


def recursive_blur(hl: Any, width: int, height: int) -> Program:
    """A second-order filter run forwards and backwards, down the columns and along the rows."""
    x, y, c, xo, yo, xi, yi = variables(hl, "x y c xo yo xi yi")
    source = hl.ImageParam(hl.Float(32), 3, "source")
    passes: list[Any] = []

    def down_and_transposed(image: Any, length: int) -> Any:
        blur, turned = hl.Func(f"blur{len(passes)}"), hl.Func(f"turned{len(passes)}")
        at = hl.RDom([(2, length - 2)]).x
        blur[x, y, c] = image[x, y, c]
        for row, step in ((at, -1), (length - 1 - at, 1)):
            earlier = 1.3 * blur[x, row + step, c] - 0.45 * blur[x, row + 2 * step, c]
            blur[x, row, c] = 0.15 * blur[x, row, c] + earlier
        turned[x, y, c] = blur[y, x, c]
        passes.append((blur, turned, at))
        return turned

    out = down_and_transposed(down_and_transposed(source, height), width)

    def schedule() -> None:
        vector = lanes(hl)
        for blur, turned, at in passes:
            turned.compute_root().tile(x, y, xo, yo, x, y, 8, 4 * vector)
            turned.split(y, y, yi, 8).vectorize(x).unroll(yi).parallel(yo).parallel(c)
            blur.compute_at(turned, yo).vectorize(x, vector)
            for index in (0, 1):
                blur.update(index).split(x, x, xi, vector).reorder(xi, x, at).vectorize(xi)
            block = blur.in_(turned).compute_at(turned, y)
            block.vectorize(x).unroll(y)

    result = np.empty((3, height, width), np.float32)
    return source, colours(height, width), out, result, schedule


def lucas_kanade(hl: Any, width: int, height: int) -> Program:
    x, y, c, yi = variables(hl, "x y c yi")
    slopes, down, flow, out = functions(hl, "slopes down flow out")
    frames, taps = hl.ImageParam(hl.Float(32), 3, "frames"), list(enumerate((1, 4, 6, 4, 1), -2))
    p = hl.BoundaryConditions.repeat_edge(frames, [(0, frames.width()), (0, frames.height())])
    slopes[x, y] = (
        total(p[x + 1, y, t] - p[x - 1, y, t] for t in (0, 1)) / 4,
        total(p[x, y + 1, t] - p[x, y - 1, t] for t in (0, 1)) / 4,
        p[x, y, 1] - p[x, y, 0],
    )
    pairs = ((0, 0), (0, 1), (1, 1), (0, 2), (1, 2))
    down[x, y] = tuple(
        total(k / 16 * slopes[x, y + d][i] * slopes[x, y + d][j] for d, k in taps) for i, j in pairs
    )
    xx, xy, yy, xt, yt = (total(k / 16 * down[x + d, y][i] for d, k in taps) for i in range(5))
    xx, yy = xx + 0.001, yy + 0.001
    determinant = xx * yy - xy * xy
    flow[x, y] = ((xy * yt - yy * xt) / determinant, (xy * xt - xx * yt) / determinant)
    out[x, y, c] = hl.select(c == 0, flow[x, y][0], flow[x, y][1])

    def schedule() -> None:
        vector = lanes(hl)
        out.bound(c, 0, 2).reorder(c, x, y).unroll(c)
        out.split(y, y, yi, 60).parallel(y).vectorize(x, vector)
        flow.compute_at(out, x).vectorize(x)
        for stage in (slopes, down):
            stage.store_at(out, y).compute_at(out, yi).vectorize(x, vector)

    data = np.stack([texture(height, width, shift) for shift in (0, 0.6)])
    return frames, data, out, np.empty((2, height, width), np.float32), schedule


def undistort(hl: Any, width: int, height: int) -> Program:
    """Removes a lens's radial distortion, with bicubic sampling."""
    x, y, c = variables(hl, "x y c")
    place, out = functions(hl, "place out")
    source = hl.ImageParam(hl.Float(32), 3, "source")
    edged = hl.BoundaryConditions.repeat_edge(source, [(0, width), (0, height)])
    across, below = hl.f32(x) - width / 2, hl.f32(y) - height / 2
    radius = (across * across + below * below) / (width * width / 4)
    bend = radius * (0.02 * radius - 0.09)
    # The shift is kept apart from the position, whose size would cost it precision.
    place[x, y] = (across * bend, below * bend)

    def taps(shift: Any, origin: Any) -> list[tuple[Any, Any]]:
        t = shift - hl.floor(shift)
        weights = (
            ((1 - 0.5 * t) * t - 0.5) * t,
            (1.5 * t - 2.5) * t * t + 1,
            ((2 - 1.5 * t) * t + 0.5) * t,
            (0.5 * t - 0.5) * t * t,
        )
        return [(origin + hl.i32(hl.floor(shift)) + d, k) for d, k in enumerate(weights, -1)]

    out[x, y, c] = total(
        down * total(along * edged[column, row, c] for column, along in taps(place[x, y][0], x))
        for row, down in taps(place[x, y][1], y)
    )

    def schedule() -> None:
        out.bound(c, 0, 3).reorder(c, x, y).unroll(c).vectorize(x, lanes(hl)).parallel(y, 8)

    result = np.empty((3, height // 2, width), np.float32)
    return source, colours(height, width), out, result, schedule


def lanczos_resize(hl: Any, width: int, height: int) -> Program:
    x, y, c, k, xi, yi = variables(hl, "x y c k xi yi")
    raw, kernel, rows, out = functions(hl, "raw kernel rows out")
    source, shrink, count = hl.ImageParam(hl.Float(32), 3, "source"), 1.625, 10
    edged = hl.BoundaryConditions.repeat_edge(source, [(0, source.width()), (0, source.height())])
    tap = hl.RDom([(0, count)]).x

    def first(at: Any) -> Any:
        return (26 * at + 5) / 16 - 4

    angle = (first(x) + k - (x + 0.5) * shrink + 0.5) * (math.pi / shrink)
    raw[x, k] = hl.select(
        hl.abs(angle) < 3 * math.pi, hl.sin(angle) * hl.sin(angle / 3) / (angle * angle), 0
    )
    kernel[x, k] = raw[x, k] / hl.sum(raw[x, tap])
    rows[x, y, c] = total(kernel[y, d] * edged[x, first(y) + d, c] for d in range(count))
    resized = total(kernel[x, d] * rows[first(x) + d, y, c] for d in range(count))
    out[x, y, c] = hl.clamp(resized, 0, 1)

    def schedule() -> None:
        vector = lanes(hl)
        raw.compute_root().vectorize(x, vector)
        kernel.compute_root().vectorize(x, vector)
        out.tile(x, y, xi, yi, vector, vector).vectorize(xi).parallel(y).parallel(c)
        rows.compute_at(out, y).vectorize(x, vector)

    result = np.empty((3, int(height / shrink), int(width / shrink)), np.float32)
    return source, colours(height, width), out, result, schedule


def dct_denoise(hl: Any, width: int, height: int) -> Program:
    """Shrinks the small coefficients of each 8x8 block."""
    x, y, c, yi = variables(hl, "x y c yi")
    basis, out = functions(hl, "basis out")
    source = hl.ImageParam(hl.Float(32), 3, "source")
    stages: list[Any] = []
    basis[x, y] = hl.select(y == 0, math.sqrt(0.125), hl.cos((2 * x + 1) * y * math.pi / 16) / 2)

    def stage(value: Any) -> Any:
        stages.append(hl.Func(f"stage{len(stages)}"))
        stages[-1][x, y, c] = value
        return stages[-1]

    left, top, eight = x / 8 * 8, y / 8 * 8, range(8)
    down = stage(total(basis[i, y % 8] * source[x, top + i, c] for i in eight))
    both = total(basis[i, x % 8] * down[left + i, y, c] for i in eight)
    kept = stage(both - hl.clamp(both, -0.03, 0.03))
    back = stage(total(basis[x % 8, i] * kept[left + i, y, c] for i in eight))
    out[x, y, c] = total(basis[y % 8, i] * back[x, top + i, c] for i in eight)
    shape = (3, height // 8 * 8, width // 16 * 16)

    def schedule() -> None:
        xi = hl.Var("xi")
        basis.compute_root()
        out.bound(x, 0, shape[2]).bound(y, 0, shape[1])
        out.tile(x, y, xi, yi, 8, 8).vectorize(xi).unroll(yi).parallel(y).parallel(c)
        for each in stages:
            each.compute_at(out, x).vectorize(x, 8).unroll(y)

    return source, colours(*shape[1:]), out, np.empty(shape, np.float32), schedule


def develop_raw(hl: Any, width: int, height: int) -> Program:
    """Malvar, He and Cutler's demosaicing, a colour matrix and a tone curve, to interleaved RGB."""
    x, y, c, level, xi, yi = variables(hl, "x y c level xi yi")
    clean, mixed, curve, out = functions(hl, "clean mixed curve out")
    raw = hl.ImageParam(hl.UInt(16), 2, "raw")
    p = hl.BoundaryConditions.mirror_interior(raw)
    ceiling = hl.max(p[x - 2, y], p[x + 2, y], p[x, y - 2], p[x, y + 2])
    clean[x, y] = hl.i16(hl.min(p[x, y], ceiling))

    def ring(*offsets: tuple[int, int]) -> Any:
        return total(clean[x + i, y + j] + clean[x - i, y - j] for i, j in offsets)

    own, corners, far = clean[x, y], ring((1, 1), (1, -1)), ring((2, 0), (0, 2))
    green = (4 * own + 2 * ring((1, 0), (0, 1)) - far) >> 3
    opposite = (12 * own + 4 * corners - 3 * far) >> 4
    beside, above = (
        (10 * own + 8 * ring((i, j)) - 2 * (corners + ring((2 * i, 2 * j))) + ring((2 * j, 2 * i)))
        >> 4
        for i, j in ((1, 0), (0, 1))
    )

    def by_site(*values: Any) -> Any:
        upper, lower = (hl.select(x % 2 == 0, *values[at : at + 2]) for at in (0, 2))
        return hl.i32(hl.select(y % 2 == 0, upper, lower))

    planes = (
        by_site(own, beside, above, opposite),
        by_site(green, own, own, green),
        by_site(opposite, above, beside, own),
    )
    matrix = ((420, -120, -44), (-60, 380, -64), (10, -150, 396))
    mixed[x, y] = tuple(
        hl.i16(hl.clamp(total(k * it for k, it in zip(row, planes, strict=True)) >> 8, 0, 1023))
        for row in matrix
    )
    curve[level] = hl.u8(level * 319 / (level + 256))
    out[c, x, y] = curve[hl.clamp(hl.mux(c, [mixed[x, y][i] for i in range(3)]), 0, 1023)]

    def schedule() -> None:
        vector, task = 2 * lanes(hl), hl.Var("task")
        curve.compute_root()
        out.output_buffer().dim(0).set_bounds(0, 3).dim(1).set_stride(3)
        out.bound(c, 0, 3).split(y, task, yi, 36).split(x, x, xi, vector)
        out.unroll(c).vectorize(xi).parallel(task)
        mixed.compute_at(out, yi).align_bounds(x, 2).vectorize(x, vector)
        clean.store_at(out, task).compute_at(out, yi).vectorize(x, vector)

    data = (1023 * texture(height, width)).astype(np.uint16)
    return raw, data, out, np.empty((height, width, 3), np.uint8), schedule


def local_equalize(hl: Any, width: int, height: int) -> Program:
    """Contrast-limited adaptive histogram equalization, on 8x8 tiles."""
    x, y, i, u, v = variables(hl, "x y i u v")
    counts, excess, running, curve, out = functions(hl, "counts excess running curve out")
    source, wide, high = hl.ImageParam(hl.UInt(8), 2, "source"), width // 8, height // 8
    inside, level, limit = hl.RDom([(0, wide), (0, high)]), hl.RDom([(0, 256)]).x, wide * high // 96
    counts[i, u, v] = 0
    counts[hl.i32(source[u * wide + inside.x, v * high + inside.y]), u, v] += 1
    excess[u, v] = 0
    excess[u, v] += hl.max(counts[level, u, v] - limit, 0)
    running[i, u, v] = 0
    clipped = hl.min(counts[level, u, v], limit) + excess[u, v] / 256
    running[level, u, v] = running[level - 1, u, v] + clipped
    curve[i, u, v] = hl.u8(running[i, u, v] * 255 / (wide * high))

    def neighbours(at: Any, size: int) -> list[tuple[Any, Any]]:
        tile, part = (at - size // 2) / size, (at - size // 2) % size * 256 / size
        return [(hl.max(tile, 0), 256 - part), (hl.min(tile + 1, 7), part)]

    blend = total(
        down * total(k * curve[hl.i32(source[x, y]), tx, ty] for tx, k in neighbours(x, wide))
        for ty, down in neighbours(y, high)
    )
    out[x, y] = hl.u8((blend + 32768) >> 16)

    def schedule() -> None:
        vector = lanes(hl)
        curve.compute_root().vectorize(i, vector).parallel(v)
        for stage in (counts, running):
            stage.compute_at(curve, u).vectorize(i, vector).update().unscheduled()
        excess.compute_at(curve, u)
        out.vectorize(x, vector).parallel(y, 16)

    data = as_bytes(texture(8 * high, 8 * wide))
    return source, data, out, np.empty_like(data), schedule


PIPELINES = [
    non_local_means,
    guided_filter,
    recursive_blur,
    lucas_kanade,
    undistort,
    lanczos_resize,
    dct_denoise,
    develop_raw,
    local_equalize,
]
