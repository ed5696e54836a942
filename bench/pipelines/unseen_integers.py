"""Unseen pipelines in integers only. Each has a schedule for a CPU and one for Hexagon."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.programs import functions, variables
from pipelines.unseen_parts import Program, as_bytes, lanes, normal, texture, total

Portable = tuple[Any, NDArray[Any], Any, NDArray[Any], Callable[[], None], Callable[[], None]]


def in_strips(hl: Any, out: Any, stages: list[Any], vector: int, rows: int) -> None:
    """Each stage slides down a strip, a row at a time, in whole aligned vectors."""
    (x, y), yi = out.args(), hl.Var("yi")
    out.split(y, y, yi, rows).parallel(y).vectorize(x, vector)
    for stage in stages:
        stage.store_at(out, y).compute_at(out, yi).align_storage(x, vector)
        stage.align_bounds(x, vector).vectorize(x, vector, hl.TailStrategy.RoundUp)


def segment_test(hl: Any, width: int, height: int) -> Portable:
    """FAST's score: by how much nine neighbours in a row on a ring are all brighter or darker."""
    x, y = variables(hl, "x y")
    padded, out = functions(hl, "padded out")
    source = hl.ImageParam(hl.UInt(8), 2, "source")
    padded[x, y] = hl.BoundaryConditions.repeat_edge(source)[x, y]
    reach = (0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1)
    ring = [padded[x + reach[k], y + reach[k - 4]] for k in range(16)]

    def best_arc(within: Any, among: Any) -> Any:
        threes = [within(ring[k], ring[k - 1], ring[k - 2]) for k in range(16)]
        return among(*(within(threes[k], threes[k - 3], threes[k - 6]) for k in range(16)))

    centre = padded[x, y]
    brighter = hl.max(best_arc(hl.min, hl.max), centre) - centre
    darker = centre - hl.min(best_arc(hl.max, hl.min), centre)
    score = hl.max(brighter, darker)
    out[x, y] = hl.select(score > 8, score, hl.u8(0))

    data = as_bytes(texture(height, width))
    return (
        source,
        data,
        out,
        np.empty_like(data),
        lambda: in_strips(hl, out, [padded], 4 * lanes(hl), 90),
        lambda: in_strips(hl, out, [padded], 128, height // 2),
    )


def top_hat(hl: Any, width: int, height: int) -> Portable:
    """What an opening by a disc seven pixels wide removes, made brighter."""
    x, y = variables(hl, "x y")
    padded, least, eroded, opened, out = functions(hl, "padded least eroded opened out")
    source, disc = hl.ImageParam(hl.UInt(8), 2, "source"), hl.RDom([(-3, 7), (-3, 7)])
    disc.where(disc.x * disc.x + disc.y * disc.y <= 10)
    padded[x, y] = hl.BoundaryConditions.repeat_edge(source)[x, y]
    least[x, y] = hl.u8(255)
    least[x, y] = hl.min(least[x, y], padded[x + disc.x, y + disc.y])
    eroded[x, y] = least[x, y]
    opened[x, y] = hl.u8(0)
    opened[x, y] = hl.max(opened[x, y], eroded[x + disc.x, y + disc.y])
    out[x, y] = hl.u8(hl.min(3 * hl.u16(padded[x, y] - opened[x, y]), 255))

    def schedule(vector: int, rows: int) -> None:
        in_strips(hl, out, [padded, eroded], vector, rows)
        for stage, user in ((least, eroded), (opened, out)):
            stage.compute_at(user, x).vectorize(x)
            stage.update().vectorize(x).unroll(disc.x).unroll(disc.y)

    data = as_bytes(texture(height, width))
    return (
        source,
        data,
        out,
        np.empty_like(data),
        lambda: schedule(4 * lanes(hl), 90),
        lambda: schedule(128, height // 2),
    )


def deinterlace(hl: Any, width: int, height: int) -> Portable:
    """Fills odd rows along the best of five directions, as far as motion between frames allows."""
    x, y, yi, odd = variables(hl, "x y yi odd")
    field, filled, out = functions(hl, "field filled out")
    frames = hl.ImageParam(hl.UInt(8), 3, "frames")
    edged = hl.BoundaryConditions.repeat_edge(frames, [(0, width), (0, height)])
    field[x, y] = edged[x, 2 * y, 1]

    def mean(a: Any, b: Any) -> Any:
        return hl.u8((hl.u16(a) + hl.u16(b) + 1) >> 1)

    def along(slope: int) -> tuple[Any, Any]:
        pairs = [(field[x + d + slope, y], field[x + d - slope, y + 1]) for d in (-1, 0, 1)]
        return total(hl.u16(hl.absd(a, b)) for a, b in pairs), mean(*pairs[1])

    least, guess = along(0)
    for slope in (-1, 1, -2, 2):
        cost, value = along(slope)
        least, guess = hl.min(cost, least), hl.select(cost < least, value, guess)
    before, after = (frames[x, 2 * y + 1, at] for at in (0, 2))
    changes = (hl.absd(frames[x, 2 * y, at], field[x, y]) for at in (0, 2))
    motion = hl.i16(hl.max(hl.absd(before, after) >> 1, *changes))
    still = hl.i16(mean(before, after))
    filled[x, y] = hl.u8(hl.max(hl.min(hl.i16(guess), still + motion), still - motion))
    out[x, y] = hl.select(y % 2 == 0, field[x, y / 2], filled[x, y / 2])

    def schedule(vector: int, rows: int) -> None:
        whole = hl.TailStrategy.RoundUp
        out.output_buffer().dim(1).set_min(0)
        out.split(y, y, odd, 2, hl.TailStrategy.GuardWithIf).unroll(odd).vectorize(x, vector)
        out.split(y, y, yi, rows).parallel(y)
        field.store_at(out, y).compute_at(out, yi).align_storage(x, vector)
        field.align_bounds(x, vector).vectorize(x, vector, whole)

    return (
        frames,
        as_bytes(np.stack([texture(height, width, shift) for shift in (0, 2, 4)])),
        out,
        np.empty((height, width), np.uint8),
        lambda: schedule(4 * lanes(hl), 45),
        lambda: schedule(128, height // 4),
    )


def malvar(hl: Any, width: int, height: int) -> Portable:
    """Demosaics with the gradient-corrected filters of Malvar, He and Cutler, to three planes."""
    x, y, c, xi, yi, odd = variables(hl, "x y c xi yi odd")
    padded, sites, out = functions(hl, "padded sites out")
    source = hl.ImageParam(hl.UInt(8), 2, "source")
    padded[x, y] = hl.BoundaryConditions.repeat_edge(source)[x, y]
    sites[x, y] = (padded[2 * x, y], padded[2 * x + 1, y])

    def colour(column: int, row: int) -> Any:
        def at(i: int, j: int) -> Any:
            return hl.i16(sites[x / 2 + (column + i) // 2, y + j][(column + i) % 2])

        def rounded(sixteenths: Any) -> Any:
            return hl.u8(hl.clamp((sixteenths + 8) >> 4, 0, 255))

        centre, own = at(0, 0), sites[x / 2, y][column]
        near_x, far_x = (at(-d, 0) + at(d, 0) for d in (1, 2))
        near_y, far_y = (at(0, -d) + at(0, d) for d in (1, 2))
        corners = total(at(i, j) for i in (-1, 1) for j in (-1, 1))
        if column == row:
            green = rounded(8 * centre + 4 * (near_x + near_y) - 2 * (far_x + far_y))
            planes = [own, green, rounded(12 * centre + 4 * corners - 3 * (far_x + far_y))]
        else:
            beside = rounded(10 * centre + 8 * near_x - 2 * (far_x + corners) + far_y)
            above = rounded(10 * centre + 8 * near_y - 2 * (far_y + corners) + far_x)
            planes = [beside, own, above]
        return hl.mux(c, planes[::-1] if row else planes)

    even_row, odd_row = (hl.select(x % 2 == 0, colour(0, row), colour(1, row)) for row in (0, 1))
    out[x, c, y] = hl.select(y % 2 == 0, even_row, odd_row)

    def schedule(vector: int, rows: int) -> None:
        whole = hl.TailStrategy.RoundUp
        out.output_buffer().dim(2).set_min(0)
        out.bound(x, 0, width).bound(c, 0, 3).split(x, x, xi, 2).reorder(xi, c, x, y)
        out.unroll(xi).unroll(c).vectorize(x, vector)
        out.split(y, y, odd, 2, hl.TailStrategy.GuardWithIf).unroll(odd)
        out.split(y, y, yi, rows).parallel(y)
        for stage in (padded, sites):
            stage.store_at(out, y).compute_at(out, yi).fold_storage(y, 8).align_storage(x, vector)
            stage.align_bounds(x, vector).vectorize(x, vector, whole)

    return (
        source,
        as_bytes(texture(height, width)),
        out,
        np.empty((height, 3, width), np.uint8),
        lambda: schedule(4 * lanes(hl), 45),
        lambda: schedule(128, height // 4),
    )


def code_residual(hl: Any, width: int, height: int) -> Portable:
    """H.264's transform of 4x4 on the difference of two frames, quantized with a dead zone."""
    x, u, v, i, j, vi = variables(hl, "x u v i j vi")
    down, out = functions(hl, "down out")
    frames = hl.ImageParam(hl.UInt(8), 3, "frames")

    def transform(at: Any, p: list[Any]) -> Any:
        outer, inner, wide, narrow = p[0] + p[3], p[1] + p[2], p[0] - p[3], p[1] - p[2]
        return hl.mux(at, [outer + inner, 2 * wide + narrow, outer - inner, wide - 2 * narrow])

    column = [hl.i16(frames[x, 4 * v + d, 0]) - hl.i16(frames[x, 4 * v + d, 1]) for d in range(4)]
    down[x, j, v] = transform(j, column)
    value = transform(i, [down[4 * u + d, j, v] for d in range(4)])
    factor = hl.mux(i % 2 + j % 2, [hl.u16(k) for k in (8192, 5243, 3355)])
    level = hl.i16((hl.u32(hl.abs(value)) * hl.u32(factor) + (1 << 18) // 6) >> 18)
    out[u, i, j, v] = hl.select(value < 0, -level, level)

    def schedule(vector: int, rows: int) -> None:
        out.bound(i, 0, 4).bound(j, 0, 4).reorder(i, j, u, v).unroll(i).unroll(j)
        out.vectorize(u, vector).split(v, v, vi, rows).parallel(v)
        down.compute_at(out, vi).align_storage(x, 2 * vector).reorder(j, x).unroll(j)
        down.vectorize(x, 2 * vector)

    return (
        frames,
        as_bytes(np.stack([texture(height, width, shift) for shift in (0, 3)])),
        out,
        np.empty((height // 4, 4, 4, width // 4), np.int16),
        lambda: schedule(2 * lanes(hl), 15),
        lambda: schedule(64, height // 8),
    )


def gated_layer(hl: Any, width: int, height: int) -> Portable:
    """A quantized, dilated convolution in time on 32 channels, with a hard gate and a skip."""
    t, c, half, clip, ti = variables(hl, "t c half clip ti")
    centred, sums, out = functions(hl, "centred sums out")
    source, clips = hl.ImageParam(hl.UInt(8), 3, "source"), max(2, height // 64)
    weights = hl.Buffer(normal(32, 2, 32, 2, spread=40, dtype=np.int8))
    bias = hl.Buffer(normal(32, 2, spread=3000, dtype=np.int32))
    padded = hl.BoundaryConditions.constant_exterior(source, hl.u8(128), [(0, width)])
    centred[t, c, clip] = hl.i16(padded[t, c, clip]) - 128
    r = hl.RDom([(0, 2), (0, 32)])
    sample = hl.i32(centred[t - 4 * r.x, r.y, clip])
    sums[t, half, c, clip] = bias[half, c]
    sums[t, half, c, clip] += sample * hl.i32(weights[r.x, r.y, half, c])
    value = hl.i16(hl.clamp(sums[t, 0, c, clip] >> 8, -127, 127))
    gate = hl.i16(hl.clamp((sums[t, 1, c, clip] >> 8) + 128, 0, 255))
    out[t, c, clip] = hl.u8(hl.clamp(((value * gate) >> 8) + centred[t, c, clip] + 128, 0, 255))

    def schedule(vector: int) -> None:
        out.bound(t, 0, width).bound(c, 0, 32).split(t, t, ti, vector).reorder(ti, c, t)
        out.vectorize(ti).parallel(clip)
        centred.compute_at(out, clip).align_storage(t, vector).align_bounds(t, vector)
        centred.vectorize(t, vector)
        sums.compute_at(out, c).vectorize(t).unroll(half)
        sums.update().reorder(t, r.x, half, r.y).vectorize(t).unroll(half).unroll(r.x)

    data = as_bytes(texture(32 * clips, width)).reshape(clips, 32, width)
    return (
        source,
        data,
        out,
        np.empty_like(data),
        lambda: schedule(4 * lanes(hl)),
        lambda: schedule(128),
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


PORTABLE = [segment_test, top_hat, deinterlace, malvar, code_residual, gated_layer]
PIPELINES = [for_cpu(define) for define in PORTABLE]
HEXAGON = [for_hexagon(define) for define in PORTABLE]
