"""Unseen pipelines from bytes to bytes. Each has a schedule for a CPU and one for Hexagon."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.programs import functions, variables
from pipelines.unseen_parts import Program, as_bytes, lanes, normal, texture, total

Portable = tuple[Any, NDArray[Any], Any, NDArray[Any], Callable[[], None], Callable[[], None]]
BINOMIAL = list(enumerate((1, 4, 6, 4, 1), -2))


def in_strips(hl: Any, out: Any, stages: list[Any], vector: int, rows: int) -> None:
    """Each stage slides down a strip, a row at a time, in whole aligned vectors."""
    (x, y), yi = out.args(), hl.Var("yi")
    out.split(y, y, yi, rows).parallel(y).vectorize(x, vector)
    for stage in stages:
        stage.store_at(out, y).compute_at(out, yi).align_storage(x, vector)
        stage.align_bounds(x, vector).vectorize(x, vector, hl.TailStrategy.RoundUp)


def canny(hl: Any, width: int, height: int) -> Portable:
    """Edges, with one step of hysteresis."""
    x, y = variables(hl, "x y")
    stages = functions(hl, "padded down soft strength sector ridge")
    padded, down, soft, strength, sector, ridge = stages
    source, out = hl.ImageParam(hl.UInt(8), 2, "source"), hl.Func("out")
    padded[x, y] = hl.BoundaryConditions.repeat_edge(source)[x, y]
    down[x, y] = total(k * hl.u16(padded[x, y + d]) for d, k in BINOMIAL)
    soft[x, y] = hl.u8((total(k * down[x + d, y] for d, k in BINOMIAL) + 128) >> 8)
    taps = ((-1, 1), (0, 2), (1, 1))
    gx = total(k * (hl.i16(soft[x + 1, y + d]) - hl.i16(soft[x - 1, y + d])) for d, k in taps)
    gy = total(k * (hl.i16(soft[x + d, y + 1]) - hl.i16(soft[x + d, y - 1])) for d, k in taps)
    across, along = hl.abs(gx), hl.abs(gy)
    strength[x, y] = across + along
    diagonal = hl.select((gx ^ gy) < 0, hl.u8(2), hl.u8(3))
    sector[x, y] = hl.select(
        12 * along < 5 * across, hl.u8(0), 12 * across < 5 * along, hl.u8(1), diagonal
    )
    sides = [
        hl.max(strength[x + i, y + j], strength[x - i, y - j])
        for i, j in ((1, 0), (0, 1), (1, -1), (1, 1))
    ]
    own = strength[x, y]
    kind = hl.select(own > 150, hl.u8(2), own > 70, hl.u8(1), hl.u8(0))
    ridge[x, y] = hl.select(own >= hl.mux(sector[x, y], sides), kind, hl.u8(0))
    nearby = hl.max(*(ridge[x + i, y + j] for i in (-1, 0, 1) for j in (-1, 0, 1)))
    out[x, y] = hl.select((ridge[x, y] > 0) & (nearby == 2), hl.u8(255), hl.u8(0))

    data = as_bytes(texture(height, width))
    return (
        source,
        data,
        out,
        np.empty_like(data),
        lambda: in_strips(hl, out, stages, 4 * lanes(hl), 90),
        lambda: in_strips(hl, out, stages, 128, height // 2),
    )


def block_matching(hl: Any, width: int, height: int) -> Portable:
    """Disparities by 5x5 sums of differences. The right view is stored below the left one."""
    x, y, d, xi, yi = variables(hl, "x y d xi yi")
    left, right, apart, down, best, out = functions(hl, "left right apart down best out")
    views, disparity = hl.ImageParam(hl.UInt(8), 2, "views"), hl.RDom([(0, 32)]).x
    for view, top in ((left, 0), (right, height)):
        view[x, y] = views[hl.clamp(hl.likely(x), 0, width - 1), top + hl.clamp(y, 0, height - 1)]
    apart[x, y, d] = hl.absd(left[x, y], right[x - d, y])
    down[x, y, d] = total(hl.u16(apart[x, y + j, d]) for j in range(-2, 3))
    cost = total(down[x + i, y, disparity] for i in range(-2, 3))
    best[x, y] = (hl.u16(65535), hl.u8(0))
    better = cost < best[x, y][0]
    best[x, y] = (hl.min(cost, best[x, y][0]), hl.select(better, hl.u8(disparity), best[x, y][1]))
    out[x, y] = 8 * best[x, y][1]

    def schedule(vector: int, columns: int, rows: int) -> None:
        out.tile(x, y, xi, yi, columns, rows).vectorize(xi, vector).parallel(y)
        best.compute_at(out, x).vectorize(x, vector)
        best.update().reorder(x, y, disparity).vectorize(x, vector)
        for stage in (left, right, down):
            stage.align_storage(x, vector).vectorize(x, vector, hl.TailStrategy.RoundUp)
        left.compute_at(out, x)
        right.compute_at(out, x)
        down.compute_at(best, disparity).reorder(y, x).unroll(y, 4)

    data = as_bytes(np.concatenate([texture(height, width, shift) for shift in (0, 11)]))
    return (
        views,
        data,
        out,
        np.empty((height, width), np.uint8),
        lambda: schedule(2 * lanes(hl), 320, 12),
        lambda: schedule(128, width, 8),
    )


def sigma_filter(hl: Any, width: int, height: int) -> Portable:
    """Averages a 5x5 window, with less weight for levels far from the centre's."""
    x, y, n = variables(hl, "x y n")
    padded, inverse, out = functions(hl, "padded inverse out")
    source = hl.ImageParam(hl.UInt(8), 2, "source")
    padded[x, y] = hl.BoundaryConditions.repeat_edge(source)[x, y]
    window = [padded[x + i, y + j] for j in range(-2, 3) for i in range(-2, 3)]
    weights = [8 - hl.min(hl.absd(level, padded[x, y]) >> 2, 8) for level in window]
    weighed = total(hl.u16(k) * hl.u16(level) for k, level in zip(weights, window, strict=True))
    inverse[n] = hl.u16(65535 / hl.max(n, 1))
    out[x, y] = hl.u8((hl.u32(weighed) * hl.u32(inverse[hl.i32(total(weights))]) + 32768) >> 16)

    def schedule(vector: int, rows: int) -> None:
        inverse.compute_root()
        in_strips(hl, out, [padded], vector, rows)

    data = as_bytes(texture(height, width))
    return (
        source,
        data,
        out,
        np.empty_like(data),
        lambda: schedule(4 * lanes(hl), 60),
        lambda: schedule(128, height // 2),
    )


def detail_pyramid(hl: Any, width: int, height: int) -> Portable:
    """Strengthens the three finest bands of a Laplacian pyramid, but not their noise."""
    x, y, xi, yi = variables(hl, "x y xi yi")
    source = hl.ImageParam(hl.UInt(8), 2, "source")
    levels, columns, built = [hl.Func("level0")], [], []
    rows: list[Any] = []
    levels[0][x, y] = hl.BoundaryConditions.repeat_edge(source)[x, y]
    for index in (1, 2, 3):
        column, level = functions(hl, f"column{index} level{index}")
        column[x, y] = total(k * hl.u16(levels[-1][x, 2 * y + d]) for d, k in BINOMIAL)
        level[x, y] = hl.u8((total(k * column[2 * x + d, y] for d, k in BINOMIAL) + 128) >> 8)
        columns.append((column, level))
        levels.append(level)

    def enlarged(coarse: Any) -> Any:
        row = hl.Func(f"row{len(rows)}")
        row[x, y] = 3 * hl.i16(coarse[x, y / 2]) + hl.i16(coarse[x, y / 2 + 2 * (y % 2) - 1])
        rows.append(row)
        return (3 * row[x / 2, y] + row[x / 2 + 2 * (x % 2) - 1, y] + 8) >> 4

    out = levels[3]
    for index, gain in ((2, 2), (1, 3), (0, 5)):
        band = hl.i16(levels[index][x, y]) - enlarged(levels[index + 1])
        boost = (gain * (band - hl.clamp(band, -2, 2))) >> 3
        built.append(hl.Func(f"built{index}"))
        built[-1][x, y] = hl.u8(hl.clamp(enlarged(out) + band + boost, 0, 255))
        out = built[-1]

    def schedule(vector: int) -> None:
        whole = hl.TailStrategy.RoundUp
        for column, level in columns:
            level.compute_root().align_storage(x, vector).align_bounds(x, vector)
            level.split(y, y, yi, 16).parallel(y).vectorize(x, vector, whole)
            column.compute_at(level, yi).align_bounds(x, vector).vectorize(x, vector, whole)
        first = levels[0].clone_in(columns[0][0]).store_at(levels[1], y).compute_at(levels[1], yi)
        first.align_bounds(x, vector).vectorize(x, vector, whole)
        for at, stage in enumerate(built):
            stage.compute_root().align_bounds(x, 2).split(y, y, yi, 16).parallel(y)
            stage.split(x, x, xi, 2 * vector).vectorize(xi)
            for row in rows[2 * at : 2 * at + 2]:
                row.compute_at(stage, yi).align_bounds(x, vector).vectorize(x, vector, whole)

    data = as_bytes(texture(height, width))
    result = np.empty_like(data)
    return source, data, out, result, lambda: schedule(2 * lanes(hl)), lambda: schedule(128)


def deskew(hl: Any, width: int, height: int) -> Portable:
    """Turns a page by three degrees, with bilinear sampling in fixed point."""
    x, y, xi, yi = variables(hl, "x y xi yi")
    source, out = hl.ImageParam(hl.UInt(8), 2, "source"), hl.Func("out")
    across, below = x - width // 2, y - height // 2
    u = 65446 * across - 3430 * below + (width // 2 << 16)
    v = 3430 * across + 65446 * below + (height // 2 << 16)
    column, row = hl.clamp(u >> 16, 0, width - 2), hl.clamp(v >> 16, 0, height - 2)
    right, down = hl.u16((u >> 9) & 127), hl.u16((v >> 9) & 127)

    def between(a: Any, b: Any, share: Any) -> Any:
        return (hl.u16(a) * (128 - share) + hl.u16(b) * share + 64) >> 7

    upper, lower = (
        between(source[column, r], source[column + 1, r], right) for r in (row, row + 1)
    )
    inside = (column == u >> 16) & (row == v >> 16)
    out[x, y] = hl.select(inside, hl.u8(between(upper, lower, down)), hl.u8(255))

    def schedule(vector: int) -> None:
        out.tile(x, y, xi, yi, 128, 24).vectorize(xi, vector).parallel(y)

    data = as_bytes(texture(height, width))
    result = np.empty_like(data)
    return source, data, out, result, lambda: schedule(lanes(hl)), lambda: schedule(128)


def quantized_dense(hl: Any, width: int, height: int) -> Portable:
    """Unsigned activations times signed weights, packed in fours, and then requantized."""
    c, n, ci, ni = variables(hl, "c n ci ni")
    sums, out = functions(hl, "sums out")
    source, depth = hl.ImageParam(hl.UInt(8), 2, "source"), width // 256 * 128
    weights = hl.Buffer(normal(depth // 4, 512, 4, spread=40, dtype=np.int8))
    bias, r = (
        hl.Buffer(normal(512, spread=9000, dtype=np.int32)),
        hl.RDom([(0, 4), (0, depth // 4)]),
    )
    sums[c, n] = bias[c]
    sums[c, n] += hl.i32(source[4 * r.y + r.x, n]) * hl.i32(weights[r.x, c, r.y])
    out[c, n] = hl.u8(hl.clamp(((sums[c, n] * 77 + (1 << 17)) >> 18) + 128, 0, 255))

    def schedule(vector: int, columns: int) -> None:
        out.bound(c, 0, 512).tile(c, n, ci, ni, columns, 4).reorder(ci, ni, n, c)
        out.vectorize(ci).unroll(ni).parallel(c)
        sums.compute_at(out, n).vectorize(c, vector).unroll(c).unroll(n)
        update = sums.update().reorder(r.x, c, n, r.y).atomic().vectorize(r.x)
        update.vectorize(c, vector).unroll(c).unroll(n)

    return (
        source,
        as_bytes(texture(height, depth)),
        out,
        np.empty((height, 512), np.uint8),
        lambda: schedule(lanes(hl), 64 if lanes(hl) == 16 else 16),
        lambda: schedule(32, 128),
    )


def for_cpu(define: Callable[[Any, int, int], Portable]) -> Callable[[Any, int, int], Program]:
    """At twice the size, so that a run takes a millisecond or more."""

    @wraps(define)
    def program(hl: Any, width: int, height: int) -> Program:
        return define(hl, 2 * width, 2 * height)[:5]

    return program


def for_hexagon(define: Callable[[Any, int, int], Portable]) -> Callable[[Any, int, int], Program]:
    @wraps(define)
    def program(hl: Any, width: int, height: int) -> Program:
        source, data, out, result, _, schedule = define(hl, width, height)
        return source, data, out, result, schedule

    return program


PORTABLE = [canny, block_matching, sigma_filter, detail_pyramid, deskew, quantized_dense]
PIPELINES = [for_cpu(define) for define in PORTABLE]
HEXAGON = [for_hexagon(define) for define in PORTABLE]
