"""Unseen pipelines on photographs and video."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from pipelines.programs import functions, variables
from pipelines.unseen_parts import Program, as_bytes, colours, lanes, texture, total

AROUND = [(i, j) for j in (-1, 0, 1) for i in (-1, 0, 1) if i or j]


def sliding(hl: Any, out: Any, x: Any, y: Any, stages: list[Any], rows: int) -> None:
    """Each stage slides down a strip, a row at a time."""
    yi = hl.Var("yi")
    out.split(y, y, yi, rows).parallel(y).vectorize(x, lanes(hl))
    for stage in stages:
        stage.store_at(out, y).compute_at(out, yi).vectorize(x, lanes(hl))


def wavelet_denoise(hl: Any, width: int, height: int) -> Program:
    """Three levels of an undecimated, edge-avoiding wavelet, with the details shrunk."""
    x, y = variables(hl, "x y")
    levels, out = functions(hl, "level0 level1 level2 level3"), hl.Func("out")
    source = hl.ImageParam(hl.Float(32), 2, "source")
    levels[0][x, y] = hl.BoundaryConditions.repeat_edge(source)[x, y]
    kept = []
    for step, (fine, coarse) in zip((1, 2, 4), pairwise(levels), strict=True):
        gaps = [fine[x + step * i, y + step * j] - fine[x, y] for i, j in AROUND]
        weights = [
            hl.exp(-40 * step * gap * gap) * (0.25 if i and j else 0.5)
            for gap, (i, j) in zip(gaps, AROUND, strict=True)
        ]
        pull = total(k * gap for k, gap in zip(weights, gaps, strict=True))
        coarse[x, y] = fine[x, y] + pull / (1 + total(weights))
        detail = fine[x, y] - coarse[x, y]
        kept.append(detail - hl.clamp(detail, -0.03 / step, 0.03 / step))
    out[x, y] = levels[3][x, y] + total(kept)

    def schedule() -> None:
        sliding(hl, out, x, y, levels, 135)

    return source, texture(height, width), out, np.empty((height, width), np.float32), schedule


def semi_global(hl: Any, width: int, height: int) -> Program:
    """Stereo by census costs, aggregated along paths down and up the columns."""
    x, y, d, view, xi = variables(hl, "x y d view xi")
    padded, census, cost, down, up, out = functions(hl, "padded census cost down up out")
    views, width, height = hl.ImageParam(hl.UInt(8), 3, "views"), width // 2, height // 2
    edged = hl.BoundaryConditions.repeat_edge(views, [(0, width), (0, height)])
    padded[x, y, view] = edged[x, y, view]
    others = [padded[x + far * i, y + far * j, view] for far in (1, 2) for i, j in AROUND]
    census[x, y, view] = total(
        hl.select(other < padded[x, y, view], hl.u16(1 << bit), hl.u16(0))
        for bit, other in enumerate(others)
    )
    cost[x, d, y] = hl.u8(hl.popcount(census[x, y, 0] ^ census[x - d, y, 1]))
    r, disparity = hl.RDom([(0, 32), (1, height - 1)]), hl.RDom([(0, 32)])
    lower, higher = hl.max(r.x - 1, 0), hl.min(r.x + 1, 31)
    for path, row, last in ((down, r.y, r.y - 1), (up, height - 1 - r.y, height - r.y)):
        # The second value is the least cost among the disparities so far.
        path[x, d, y] = (cost[x, d, y], hl.u8(0))
        least, near = (
            path[x, 31, last][1],
            hl.min(path[x, lower, last][0], path[x, higher, last][0]),
        )
        value = path[x, r.x, row][0] + hl.min(path[x, r.x, last][0], near + 3, least + 20) - least
        so_far = hl.select(r.x == 0, value, hl.min(value, path[x, lower, row][1]))
        path[x, r.x, row] = (value, so_far)
    both = down[x, disparity.x, y][0] + up[x, disparity.x, y][0]
    out[x, y] = hl.u8(8 * hl.argmin(disparity, both)[0])

    def schedule() -> None:
        vector = 4 * lanes(hl)
        census.compute_root().split(y, y, yi := hl.Var("yi"), 32).parallel(y).vectorize(x, vector)
        padded.store_at(census, y).compute_at(census, yi).vectorize(x, vector)
        out.split(x, x, xi, vector).reorder(xi, y, x).vectorize(xi).parallel(x)
        cost.compute_at(out, x).vectorize(x, vector)
        for path in (down, up):
            path.compute_at(out, x).vectorize(x, vector)
            path.update().reorder(x, r.x, r.y).vectorize(x, vector)

    data = as_bytes(np.stack([texture(height, width, shift) for shift in (0, 9)]))
    return views, data, out, np.empty((height, width), np.uint8), schedule


def domain_transform(hl: Any, width: int, height: int) -> Program:
    """A recursive filter in four directions, whose feedback falls at the image's edges."""
    x, y, xi, yi = variables(hl, "x y xi yi")
    strip, sideways, across, rows = functions(hl, "strip sideways across rows")
    upright, down, out = functions(hl, "upright down out")
    source = hl.ImageParam(hl.Float(32), 2, "source")
    rx, ry = hl.RDom([(1, width - 1)]).x, hl.RDom([(1, height - 1)]).x
    strip[x, y] = source[x, y]
    sideways[x, y] = hl.exp(-0.05 - 6 * hl.abs(strip[x, y] - strip[x - 1, y]))
    upright[x, y] = hl.exp(-0.05 - 6 * hl.abs(source[x, y] - source[x, y - 1]))
    across[x, y] = strip[x, y]
    across[rx, y] = hl.lerp(across[rx, y], across[rx - 1, y], sideways[rx, y])
    back = width - rx
    across[back - 1, y] = hl.lerp(across[back - 1, y], across[back, y], sideways[back, y])
    rows[x, y] = across[x, y]
    down[x, y] = rows[x, y]
    down[x, ry] = hl.lerp(down[x, ry], down[x, ry - 1], upright[x, ry])
    back = height - ry
    down[x, back - 1] = hl.lerp(down[x, back - 1], down[x, back], upright[x, back])
    out[x, y] = down[x, y]

    def schedule() -> None:
        vector = lanes(hl)
        # A strip of eight rows is stored transposed, so that a vector holds one column.
        rows.compute_root().tile(x, y, xi, yi, 8, 8).vectorize(xi).unroll(yi).parallel(y)
        for stage in (strip, sideways, across):
            stage.compute_at(rows, y).reorder_storage(y, x)
        strip.split(x, x, xi, 8).reorder(xi, y, x).vectorize(xi).unroll(y)
        for scan in (sideways, across, across.update(0), across.update(1)):
            scan.vectorize(y, 8)
        out.split(x, x, xi, 8 * vector).reorder(xi, y, x).vectorize(xi, vector).parallel(x)
        for stage in (upright, down):
            stage.compute_at(out, x).vectorize(x, vector)
        for index in (0, 1):
            down.update(index).reorder(x, ry).vectorize(x, vector)

    return source, texture(height, width), out, np.empty((height, width), np.float32), schedule


def horn_schunck(hl: Any, width: int, height: int) -> Program:
    """Optical flow by six of Jacobi's iterations, with the two components interleaved."""
    x, y, c = variables(hl, "x y c")
    slopes, out = functions(hl, "slopes out")
    frames = hl.ImageParam(hl.Float(32), 3, "frames")
    p = hl.BoundaryConditions.repeat_edge(frames, [(0, frames.width()), (0, frames.height())])
    square = [(i, j) for i in (0, 1) for j in (0, 1)]
    gx = total(p[x + 1, y + j, t] - p[x, y + j, t] for j, t in square) / 4
    gy = total(p[x + i, y + 1, t] - p[x + i, y, t] for i, t in square) / 4
    gt = total(p[x + i, y + j, 1] - p[x + i, y + j, 0] for i, j in square) / 4
    scale = 1 / hl.sqrt(0.01 + gx * gx + gy * gy)
    slopes[x, y] = (gx * scale, gy * scale, gt * scale)
    gx, gy, gt = (slopes[x, y][k] for k in range(3))
    flows = [hl.Func(f"flow{index}") for index in range(6)]
    flows[0][x, y] = (-gx * gt, -gy * gt)
    for old, new in pairwise(flows):
        u, v = (
            total(old[x + i, y + j][k] for i, j in AROUND if i * j == 0) / 6
            + total(old[x + i, y + j][k] for i, j in AROUND if i * j) / 12
            for k in (0, 1)
        )
        error = gx * u + gy * v + gt
        new[x, y] = (u - gx * error, v - gy * error)
    out[c, x, y] = hl.mux(c, [flows[-1][x, y][k] for k in (0, 1)])

    def schedule() -> None:
        out.output_buffer().dim(0).set_bounds(0, 2).dim(1).set_stride(2)
        out.bound(c, 0, 2).unroll(c)
        sliding(hl, out, x, y, [slopes, *flows], 135)

    data = np.stack([texture(height, width, shift) for shift in (0, 0.7)])
    return frames, data, out, np.empty((height, width, 2), np.float32), schedule


def ridges(hl: Any, width: int, height: int) -> Program:
    """The Hessian's larger eigenvalue from derivatives of Gaussians, at the best of two scales."""
    x, y = variables(hl, "x y")
    padded, out = functions(hl, "padded out")
    source = hl.ImageParam(hl.Float(32), 2, "source")
    padded[x, y] = hl.BoundaryConditions.mirror_image(source)[x, y]
    stages, strengths = [padded], []

    def derivative(samples: list[Any], order: int, sigma: float) -> Any:
        def tap(at: float) -> float:
            bell = math.exp(-at * at / 2) / (sigma * math.sqrt(2 * math.pi))
            return bell * (1, at, at * at - 1)[order]

        middle = len(samples) // 2
        pairs = [(samples[middle + d], samples[middle - d]) for d in range(1, middle + 1)]
        if order == 1:
            return total(tap(d / sigma) * (a - b) for d, (a, b) in enumerate(pairs, 1))
        sides = total(tap(d / sigma) * (a + b) for d, (a, b) in enumerate(pairs, 1))
        return tap(0) * samples[middle] + sides

    for sigma, radius in ((1.2, 4), (2.2, 7)):
        down, window = hl.Func(f"down{radius}"), range(-radius, radius + 1)
        column = [padded[x, y + d] for d in window]
        down[x, y] = tuple(derivative(column, order, sigma) for order in range(3))
        xx, xy, yy = (
            derivative([down[x + d, y][k] for d in window], 2 - k, sigma) for k in range(3)
        )
        strengths.append((xx + yy + hl.sqrt((xx - yy) * (xx - yy) + 4 * xy * xy)) / 2)
        stages.append(down)
    out[x, y] = 8 * hl.max(0.0, *strengths)

    def schedule() -> None:
        sliding(hl, out, x, y, stages, 90)

    return source, texture(height, width), out, np.empty((height, width), np.float32), schedule


def unwrap_mirror(hl: Any, width: int, height: int) -> Program:
    """Turns the ring that an all-round camera sees into an interleaved panorama."""
    x, y, c, xi, yi = variables(hl, "x y c xi yi")
    heading, out = functions(hl, "heading out")
    source, rows = hl.ImageParam(hl.Float(32), 3, "source"), height // 2
    angle, rise = (x - width // 2) * (2 * math.pi / width), hl.f32(y) / rows
    heading[x] = (hl.cos(angle), hl.sin(angle))
    radius = rows * (0.95 - rise * (0.55 + 0.2 * rise))
    u, v = radius * heading[x][0], radius * heading[x][1]
    column = hl.clamp(hl.i32(hl.floor(u)) + width // 2, 0, width - 2)
    row = hl.clamp(hl.i32(hl.floor(v)) + rows, 0, height - 2)
    upper, lower = (
        hl.lerp(source[column, at, c], source[column + 1, at, c], u - hl.floor(u))
        for at in (row, row + 1)
    )
    out[c, x, y] = hl.lerp(upper, lower, v - hl.floor(v))

    def schedule() -> None:
        heading.compute_root()
        out.output_buffer().dim(0).set_bounds(0, 3).dim(1).set_stride(3)
        out.bound(c, 0, 3).unroll(c).tile(x, y, xi, yi, 64, 30)
        out.vectorize(xi, lanes(hl)).parallel(y)

    return source, colours(height, width), out, np.empty((rows, width, 3), np.float32), schedule


def burst_merge(hl: Any, width: int, height: int) -> Program:
    """Aligns tiles of four raw frames, and averages those that match. Frames have a margin of 8."""
    x, y, n, u, v, dx, dy, xi = variables(hl, "x y n u v dx dy xi")
    grey, columns, distance, best = functions(hl, "grey columns distance best")
    trust, share, out = functions(hl, "trust share out")
    raw, shape = hl.ImageParam(hl.UInt(16), 3, "raw"), (height // 32 * 32, width // 32 * 32)
    side, search = hl.RDom([(0, 16)]).x, hl.RDom([(0, 8), (0, 8)])
    grey[x, y, n] = total(raw[2 * x + i, 2 * y + j, n] for i in (0, 1) for j in (0, 1)) >> 2
    left, top = 16 * u + x, 16 * v + side
    columns[x, dx, dy, u, v, n] = hl.u16(0)
    columns[x, dx, dy, u, v, n] += hl.absd(grey[left + 4, top + 4, 0], grey[left + dx, top + dy, n])
    distance[dx, dy, u, v, n] = 0
    distance[dx, dy, u, v, n] += hl.i32(columns[side, dx, dy, u, v, n])
    apart = distance[search.x, search.y, u, v, n]
    best[u, v, n] = (1 << 30, 0, 0)
    better = apart < best[u, v, n][0]
    found = (apart, search.x, search.y)
    best[u, v, n] = tuple(hl.select(better, it, best[u, v, n][k]) for k, it in enumerate(found))
    trust[u, v, n] = hl.clamp(80 - best[u, v, n][0] / 128, 0, 64)
    share[u, v, n] = hl.u16(64 * trust[u, v, n] / (64 + total(trust[u, v, k] for k in (1, 2, 3))))

    def aligned(frame: int) -> Any:
        i, j = (2 * hl.clamp(best[x / 32, y / 32, frame][k], 0, 7) for k in (1, 2))
        return raw[x + i, y + j, frame]

    shares = [share[x / 32, y / 32, frame] for frame in (1, 2, 3)]
    others = total(k * aligned(frame) for frame, k in enumerate(shares, 1))
    out[x, y] = (64 - total(shares)) * raw[x + 8, y + 8, 0] + others

    def schedule() -> None:
        grey.compute_root().vectorize(x, 2 * lanes(hl)).parallel(y, 16)
        best.compute_root().update().reorder(search.x, search.y, u, n, v).parallel(v)
        distance.compute_at(best, search.y).update().atomic().vectorize(side)
        columns.compute_at(best, search.y).vectorize(x, 16).unroll(dx)
        columns.update().reorder(x, dx, side).vectorize(x, 16).unroll(dx)
        share.compute_root()
        out.bound(x, 0, shape[1]).split(x, x, xi, 32).vectorize(xi).parallel(y, 32)

    frames = [texture(shape[0] + 16, shape[1] + 16, shift) for shift in (0, 2, 3.6, 6)]
    data = (1023 * np.stack(frames)).astype(np.uint16)
    return raw, data, out, np.empty(shape, np.uint16), schedule


def exposure_fusion(hl: Any, width: int, height: int) -> Program:
    """Blends the Laplacian pyramids of three exposures, by how well each is exposed."""
    x, y, n, yi = variables(hl, "x y n yi")
    source, depth = hl.ImageParam(hl.Float(32), 3, "source"), 5
    images, weights, fused = (
        [hl.Func(f"{name}{level}") for level in range(depth)]
        for name in ("image", "weight", "fused")
    )
    merit = hl.Func("merit")
    halved: list[tuple[Any, Any]] = []
    edged = hl.BoundaryConditions.repeat_edge(source, [(0, source.width()), (0, source.height())])
    images[0][x, y, n] = edged[x, y, n]
    offset = images[0][x, y, n] - 0.5
    merit[x, y, n] = hl.exp(-12.5 * offset * offset)
    weights[0][x, y, n] = merit[x, y, n] / total(merit[x, y, k] for k in range(3))
    taps = list(enumerate((0.125, 0.375, 0.375, 0.125), -1))
    for fine, coarse in (*pairwise(images), *pairwise(weights)):
        down = hl.Func(f"down{len(halved)}")
        down[x, y, n] = total(k * fine[x, 2 * y + d, n] for d, k in taps)
        coarse[x, y, n] = total(k * down[2 * x + d, y, n] for d, k in taps)
        halved.append((down, coarse))

    def doubled(coarse: Any, *rest: int) -> Any:
        left, top = (x - 1) / 2, (y - 1) / 2
        across, below = (0.75 - 0.5 * (at % 2) for at in (x, y))
        upper, lower = (
            hl.lerp(coarse[(left, row, *rest)], coarse[(left + 1, row, *rest)], across)
            for row in (top, top + 1)
        )
        return hl.lerp(upper, lower, below)

    fused[-1][x, y] = total(weights[-1][x, y, k] * images[-1][x, y, k] for k in range(3))
    for at in reversed(range(depth - 1)):
        bands = [images[at][x, y, k] - doubled(images[at + 1], k) for k in range(3)]
        blend = total(weights[at][x, y, k] * band for k, band in enumerate(bands))
        fused[at][x, y] = doubled(fused[at + 1]) + blend
    out = fused[0]

    def schedule() -> None:
        vector, xi = lanes(hl), hl.Var("xi")
        merit.compute_root().vectorize(x, vector).reorder(x, n, y).parallel(y, 16)
        for down, coarse in halved:
            coarse.compute_root().split(y, y, yi, 8).reorder(x, n, yi, y)
            coarse.vectorize(x, vector).parallel(y)
            down.compute_at(coarse, yi).vectorize(x, vector)
        for stage in fused:
            stage.compute_root().align_bounds(x, 2).split(x, x, xi, 2, hl.TailStrategy.RoundUp)
            stage.unroll(xi).vectorize(x, vector).parallel(y, 8)

    light = texture(height, width) ** 2
    data = np.stack([np.sqrt(np.minimum(gain * light, 1)) for gain in (0.4, 1.2, 3.6)])
    return source, data, out, np.empty((height, width), np.float32), schedule


def gradient_histograms(hl: Any, width: int, height: int) -> Program:
    """Histograms of nine orientations in cells of 8x8, normalized in blocks of 2x2."""
    x, y, b, corner, u, v, vi = variables(hl, "x y b corner u v vi")
    votes, bins, counts, energy, scale, out = functions(hl, "votes bins counts energy scale out")
    source = hl.ImageParam(hl.UInt(8), 2, "source")
    p = hl.BoundaryConditions.repeat_edge(source)
    gx, gy = (hl.f32(p[x + i, y + j]) - hl.f32(p[x - i, y - j]) for i, j in ((1, 0), (0, 1)))
    across, along = hl.abs(gx), hl.abs(gy)
    # An arctangent by a parabola, in ninths of a half turn.
    slope = hl.min(across, along) / hl.max(across, along, 1.0)
    angle = slope * (2.25 + 0.782 * (1 - slope))
    angle = hl.select(along > across, 4.5 - angle, angle)
    angle = hl.select(gx * gy < 0, 9 - angle, angle)
    strength, first = hl.sqrt(gx * gx + gy * gy), hl.min(hl.i32(angle), 8)
    spill = strength * (angle - first)
    votes[x, y] = (first, strength - spill, spill)
    cell, each = hl.RDom([(0, 8), (0, 8)]), hl.RDom([(0, 9)]).x
    vote = votes[8 * u + cell.x, 8 * v + cell.y]
    # A bin holds its own votes, and those that it passes to the next bin.
    bins[b, u, v] = (0.0, 0.0)
    chosen = hl.clamp(vote[0], 0, 8)
    bins[chosen, u, v] = tuple(bins[chosen, u, v][k] + vote[k + 1] for k in (0, 1))
    counts[b, u, v] = bins[b, u, v][0] + bins[(b + 8) % 9, u, v][1]
    energy[u, v] = hl.sum(counts[each, u, v] * counts[each, u, v])
    scale[u, v] = 1 / hl.sqrt(1 + total(energy[u + i, v + j] for i in (0, 1) for j in (0, 1)))
    out[b, corner, u, v] = hl.min(counts[b, u + corner % 2, v + corner / 2] * scale[u, v], 0.4)

    def schedule() -> None:
        vector = lanes(hl)
        counts.compute_root().bound(b, 0, 9).unroll(b).parallel(v)
        bins.compute_at(counts, v).unroll(b)
        bins.update().reorder(cell.x, u, cell.y).unroll(cell.x)
        votes.compute_at(bins, cell.y).vectorize(x, vector)
        out.bound(b, 0, 9).bound(corner, 0, 4).vectorize(b, 8).unroll(b).unroll(corner)
        out.split(v, v, vi, 16).parallel(v)
        for stage in (energy, scale):
            stage.compute_at(out, v).vectorize(u, vector)

    result = np.empty((height // 8 - 1, width // 8 - 1, 4, 9), np.float32)
    return source, as_bytes(texture(height, width)), out, result, schedule


PIPELINES = [
    wavelet_denoise,
    semi_global,
    domain_transform,
    horn_schunck,
    ridges,
    unwrap_mirror,
    burst_merge,
    exposure_fusion,
    gradient_histograms,
]
