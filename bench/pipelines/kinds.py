"""Pipelines of many kinds, in the form of `programs.py`, with schedules for a CPU only."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.programs import functions, scene, variables

Program = tuple[Any, Any, Any, NDArray[Any], Callable[[], None]]


def noise(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(sum(shape)).random(shape, np.float32) - np.float32(0.5)


def photo(*shape: int) -> NDArray[np.uint8]:
    return (scene(*shape) * 255).astype(np.uint8)


def patch_means(hl: Any, width: int, height: int) -> Program:
    """Non-local means, with patches of 5x5 in a search of 7x7."""
    x, y, i, j, xi, yi = variables(hl, "x y i j xi yi")
    squared, down, patch, total, out = functions(hl, "squared down patch total out")
    source = hl.ImageParam(hl.Float(32), 2, "source")
    edged = hl.BoundaryConditions.repeat_edge(source)
    tap, search = hl.RDom([(-2, 5)]), hl.RDom([(-3, 7), (-3, 7)])
    difference = edged[x, y] - edged[x + i, y + j]
    squared[x, y, i, j] = difference * difference
    down[x, y, i, j] = hl.sum(squared[x, y + tap.x, i, j])
    patch[x, y, i, j] = hl.sum(down[x + tap.x, y, i, j])
    weight = hl.exp(patch[x, y, search.x, search.y] * -8.0)
    total[x, y] = (0.0, 0.0)
    total[x, y] = (total[x, y][0] + weight * edged[x + search.x, y + search.y],
                   total[x, y][1] + weight)  # fmt: skip
    out[x, y] = total[x, y][0] / total[x, y][1]

    def schedule() -> None:
        out.tile(x, y, xi, yi, 64, 16).vectorize(xi, 16).parallel(y)
        total.compute_at(out, x).vectorize(x, 16)
        total.update().reorder(x, y, search.x, search.y).vectorize(x, 16)
        for stage in (squared, down):
            stage.compute_at(total, search.x).vectorize(x, 16)

    data = scene(height // 2, width // 2)
    return source, data, out, np.empty_like(data), schedule


def stereo(hl: Any, width: int, height: int) -> Program:
    """The best of 32 disparities, by absolute differences over 7x7."""
    x, y, d, xi, yi = variables(hl, "x y d xi yi")
    difference, down, cost, best, out = functions(hl, "difference down cost best out")
    sources = [hl.ImageParam(hl.UInt(8), 2, name) for name in ("left", "right")]
    left, right = (hl.BoundaryConditions.repeat_edge(it) for it in sources)
    tap, shift = hl.RDom([(-3, 7)]), hl.RDom([(0, 32)])
    difference[x, y, d] = hl.u16(hl.absd(left[x, y], right[x + d, y]))
    down[x, y, d] = hl.sum(difference[x, y + tap.x, d])
    cost[x, y, d] = hl.sum(down[x + tap.x, y, d])
    best[x, y] = (hl.u16(65535), hl.u16(0))
    better = cost[x, y, shift.x] < best[x, y][0]
    best[x, y] = (hl.min(best[x, y][0], cost[x, y, shift.x]),
                  hl.select(better, hl.u16(shift.x), best[x, y][1]))  # fmt: skip
    out[x, y] = hl.u8(best[x, y][1])

    def schedule() -> None:
        out.tile(x, y, xi, yi, 128, 32).vectorize(xi, 32).parallel(y)
        best.compute_at(out, x).vectorize(x, 32)
        best.update().reorder(x, y, shift.x).vectorize(x, 32)
        for stage in (difference, down):
            stage.compute_at(best, shift.x).vectorize(x, 32)

    image = photo(height // 2, width // 2)
    return sources, [image, np.roll(image, 9, 1)], out, np.empty_like(image), schedule


def recursive_blur(hl: Any, width: int, height: int) -> Program:
    """A first-order filter, run right, left, down and up."""
    x, y, xi, yi = variables(hl, "x y xi yi")
    across, down, out = functions(hl, "across down out")
    source = hl.ImageParam(hl.Float(32), 2, "source")
    rx, ry = hl.RDom([(1, width - 1)]), hl.RDom([(1, height - 1)])
    lx, ly = width - 1 - rx.x, height - 1 - ry.x
    across[x, y] = source[x, y]
    across[rx.x, y] = 0.75 * across[rx.x - 1, y] + 0.25 * across[rx.x, y]
    across[lx, y] = 0.75 * across[lx + 1, y] + 0.25 * across[lx, y]
    down[x, y] = across[x, y]
    down[x, ry.x] = 0.75 * down[x, ry.x - 1] + 0.25 * down[x, ry.x]
    down[x, ly] = 0.75 * down[x, ly + 1] + 0.25 * down[x, ly]
    out[x, y] = down[x, y]

    def schedule() -> None:
        out.split(x, x, xi, 64).reorder(xi, y, x).vectorize(xi, 16).parallel(x)
        down.compute_at(out, x).vectorize(x, 16)
        turned = across.in_().compute_root()
        turned.tile(x, y, xi, yi, 16, 16).vectorize(xi).unroll(yi).parallel(y)
        across.compute_at(turned, y).reorder_storage(y, x).reorder(y, x).vectorize(y, 16)
        for at in range(2):
            down.update(at).reorder(x, ry.x).vectorize(x, 16)
            across.update(at).reorder(y, rx.x).vectorize(y, 16)

    data = scene(height, width)
    return source, data, out, np.empty_like(data), schedule


def fourier(hl: Any, width: int, height: int) -> Program:
    """The power spectrum of each row of 256, by Stockham's radix-2 passes."""
    x, y, k, yi = variables(hl, "x y k yi")
    source, twiddle, out = hl.ImageParam(hl.Float(32), 2, "source"), *functions(hl, "twiddle out")
    size, angle = 256, hl.f32(k) * (-math.pi / 128)
    twiddle[k] = (hl.cos(angle), hl.sin(angle))
    passes = functions(hl, " ".join(f"pass{at}" for at in range(9)))
    passes[0][x, y] = (source[x, y], 0.0)
    for at, (before, after) in enumerate(pairwise(passes)):
        span = 1 << at
        low = x // (2 * span) * span + x % span
        (ar, ai), (br, bi), (wr, wi) = (
            (it[0], it[1])
            for it in (before[low, y], before[low + 128, y], twiddle[x % (2 * span) * (128 >> at)])
        )
        after[x, y] = (ar + wr * br - wi * bi, ai + wr * bi + wi * br)
    last = passes[-1][x, y]
    out[x, y] = last[0] * last[0] + last[1] * last[1]
    out.bound(x, 0, size)

    def schedule() -> None:
        twiddle.compute_root()
        out.split(y, y, yi, 16).vectorize(x, 16).parallel(y)
        for stage in passes:
            stage.compute_at(out, y).reorder_storage(y, x).reorder(y, x).vectorize(y, 16)

    data = noise(width * height // 1024, size) / np.float32(8)
    return source, data, out, np.empty_like(data), schedule


def optical_flow(hl: Any, width: int, height: int) -> Program:
    """Lucas and Kanade's, over windows of 7x7."""
    x, y, c, yi = variables(hl, "x y c yi")
    slopes, products, down, window, out = functions(hl, "slopes products down window out")
    source = hl.ImageParam(hl.Float(32), 3, "source")
    frame = hl.BoundaryConditions.repeat_edge(source)
    slopes[x, y] = (frame[x + 1, y, 0] - frame[x - 1, y, 0],
                    frame[x, y + 1, 0] - frame[x, y - 1, 0],
                    frame[x, y, 1] - frame[x, y, 0])  # fmt: skip
    u, v, t = (slopes[x, y][at] for at in range(3))
    products[x, y] = (u * u, u * v, v * v, u * t, v * t)
    down[x, y] = tuple(sum(products[x, y + d][at] for d in range(-3, 4)) for at in range(5))
    window[x, y] = tuple(sum(down[x + d, y][at] for d in range(-3, 4)) for at in range(5))
    uu, uv, vv, ut, vt = (window[x, y][at] for at in range(5))
    out[x, y, c] = hl.mux(c, [uv * vt - vv * ut, uv * ut - uu * vt]) / (uu * vv - uv * uv + 0.01)
    out.bound(c, 0, 2)

    def schedule() -> None:
        out.split(y, y, yi, 64).reorder(c, x, yi, y).unroll(c).vectorize(x, 16).parallel(y)
        products.store_at(out, y).compute_at(out, yi).vectorize(x, 16)
        down.compute_at(out, yi).vectorize(x, 16)

    data = scene(2, height, width)
    return source, data, out, np.empty_like(data), schedule


def attention(hl: Any, width: int, height: int) -> Program:
    tokens, depth, heads = width // 240 * 64, 64, 4
    d, i, j, h, ii, ji = variables(hl, "d i j h ii ji")
    score, most, weight, total, mixed, out = functions(hl, "score most weight total mixed out")
    sources = q, k, v = [hl.ImageParam(hl.Float(32), 3, name) for name in "qkv"]
    feature, token = hl.RDom([(0, depth)]), hl.RDom([(0, tokens)])
    score[j, i, h] = 0.0
    score[j, i, h] += q[feature.x, i, h] * k[feature.x, j, h]
    most[i, h] = hl.f32(-1e30)
    most[i, h] = hl.max(most[i, h], score[token.x, i, h])
    weight[j, i, h] = hl.exp(score[j, i, h] - most[i, h])
    total[i, h] = 0.0
    total[i, h] += weight[token.x, i, h]
    mixed[d, i, h] = 0.0
    mixed[d, i, h] += weight[token.x, i, h] * v[d, token.x, h]
    out[d, i, h] = mixed[d, i, h] / total[i, h]
    out.bound(d, 0, depth)

    def schedule() -> None:
        out.split(i, i, ii, 16).vectorize(d, 16).parallel(i).parallel(h)
        turned = k.in_().compute_root()
        turned.reorder_storage(*(turned.args()[at] for at in (1, 0))).parallel(turned.args()[2])
        for product, x, r in ((score, j, feature), (mixed, d, token)):
            product.compute_at(out, i).vectorize(x, 16)
            update = product.update().tile(x, i, ji, ii, 64, 4).reorder(ji, ii, r.x, x, i)
            update.vectorize(ji, 16).unroll(ji).unroll(ii)
        weight.compute_at(out, i).vectorize(j, 16)
        for row in (most, total):
            row.compute_at(out, i).update().reorder(i, token.x).vectorize(i, 16)

    data = list(noise(3, heads, tokens, depth))
    return sources, data, out, np.empty_like(data[0]), schedule


def dense_layer(hl: Any, width: int, height: int) -> Program:
    """Weights as PyTorch keeps them, with a row for each output."""
    inputs, outputs, batch = 512, width // 240 * 64, height // 4
    o, n, oi, ni = variables(hl, "o n oi ni")
    total, out = functions(hl, "total out")
    sources = source, weights = [hl.ImageParam(hl.Float(32), 2, it) for it in ("source", "weights")]
    r = hl.RDom([(0, inputs)])
    total[o, n] = weights[inputs, o]
    total[o, n] += source[r.x, n] * weights[r.x, o]
    out[o, n] = hl.max(total[o, n], 0.0)

    def schedule() -> None:
        out.tile(o, n, oi, ni, 64, 5).reorder(oi, ni, n, o)
        out.vectorize(oi, 16).unroll(oi).unroll(ni).parallel(o)
        total.compute_at(out, n).vectorize(o, 16).unroll(o).unroll(n)
        total.update().reorder(o, n, r.x).vectorize(o, 16).unroll(o).unroll(n)
        panel = weights.in_().compute_at(out, o)
        panel.reorder_storage(*reversed(panel.args())).vectorize(panel.args()[1], 16)

    data = [noise(batch, inputs), noise(outputs, inputs + 1)]
    return sources, data, out, np.empty((batch, outputs), np.float32), schedule


def quantized_layer(hl: Any, width: int, height: int) -> Program:
    """A 3x3 convolution of bytes, with 64 channels in and out."""
    channels, columns, rows = 64, width // 32, height // 32
    c, x, y, xi = variables(hl, "c x y xi")
    total, out = functions(hl, "total out")
    source, weights = hl.ImageParam(hl.UInt(8), 3, "source"), hl.ImageParam(hl.Int(8), 4, "weights")
    r = hl.RDom([(0, channels), (0, 3), (0, 3)])
    total[c, x, y] = 0
    total[c, x, y] += hl.i32(weights[c, r.x, r.y, r.z]) * hl.i32(source[r.x, x + r.y, y + r.z])
    out[c, x, y] = hl.u8(hl.clamp((total[c, x, y] + 1024) >> 11, 0, 255))
    out.bound(c, 0, channels)

    def schedule() -> None:
        out.split(x, x, xi, 4).vectorize(c, 16).unroll(c).unroll(xi).parallel(y)
        total.compute_at(out, x).vectorize(c, 16).unroll(c).unroll(x)
        total.update().reorder(c, x, r.x, r.y, r.z).vectorize(c, 16).unroll(c).unroll(x)

    taps = (noise(3, 3, channels, channels) * 255).astype(np.int8)
    data = [photo(rows + 2, columns + 2, channels), taps]
    return [source, weights], data, out, np.empty((rows, columns, channels), np.uint8), schedule


def canny_stages(hl: Any) -> tuple[Any, Any, list[Any]]:
    x, y = variables(hl, "x y")
    down, soft, edge, thin, out = functions(hl, "down soft edge thin out")
    source = hl.ImageParam(hl.UInt(8), 2, "source")
    edged, taps = hl.BoundaryConditions.repeat_edge(source), list(enumerate((1, 4, 6, 4, 1), -2))
    down[x, y] = sum(tap * hl.u16(edged[x, y + d]) for d, tap in taps)
    soft[x, y] = hl.u8((sum(tap * down[x + d, y] for d, tap in taps) + 128) >> 8)
    sobel = (-1, 1), (0, 2), (1, 1)
    gx = sum(k * (hl.i16(soft[x + 1, y + d]) - hl.i16(soft[x - 1, y + d])) for d, k in sobel)
    gy = sum(k * (hl.i16(soft[x + d, y + 1]) - hl.i16(soft[x + d, y - 1])) for d, k in sobel)
    ax, ay = hl.abs(gx), hl.abs(gy)
    turn = hl.select(5 * ay < 2 * ax, 0, 5 * ax < 2 * ay, 1, (gx ^ gy) < 0, 2, 3)
    edge[x, y] = (ax + ay, hl.u8(turn))
    size, way = edge[x, y][0], edge[x, y][1]
    steps = (1, 0), (0, 1), (1, -1), (1, 1)
    rivals = [hl.max(edge[x + i, y + j][0], edge[x - i, y - j][0]) for i, j in steps]
    rival = hl.select(way == 0, rivals[0], way == 1, rivals[1], way == 2, rivals[2], rivals[3])
    thin[x, y] = hl.select(size >= rival, hl.u8(hl.min(size, 255)), hl.u8(0))
    nearby = hl.max(*(thin[x + i, y + j] for i in (-1, 0, 1) for j in (-1, 0, 1)))
    out[x, y] = hl.select((thin[x, y] > 20) & (nearby > 40), hl.u8(255), hl.u8(0))
    return source, out, [down, soft, edge, thin]


def canny(hl: Any, width: int, height: int) -> Program:
    x, y, yi = variables(hl, "x y yi")
    source, out, stages = canny_stages(hl)

    def schedule() -> None:
        out.split(y, y, yi, 64).vectorize(x, 64).parallel(y)
        for stage in stages:
            stage.store_at(out, y).compute_at(out, yi).vectorize(x, 64)

    data = photo(height, width)
    return source, data, out, np.empty_like(data), schedule


def rgb_warp(hl: Any, width: int, height: int) -> Program:
    """A bilinear turn of interleaved bytes by a few degrees, in fixed point."""
    c, x, y = variables(hl, "c x y")
    source, out = hl.ImageParam(hl.UInt(8), 3, "source"), hl.Func("out")
    u, v = 1020 * x + 72 * y - 30000, 1020 * y - 72 * x + 60000
    i, j = hl.clamp(u >> 10, 0, width - 2), hl.clamp(v >> 10, 0, height - 2)

    def mixed(a: Any, b: Any, position: Any) -> Any:
        share = hl.u16((position >> 2) & 255)
        return hl.u8((hl.u16(a) * (256 - share) + hl.u16(b) * share + 128) >> 8)

    rows = [mixed(source[c, i, j + d], source[c, i + 1, j + d], u) for d in (0, 1)]
    out[c, x, y] = mixed(rows[0], rows[1], v)
    out.bound(c, 0, 3)

    def schedule() -> None:
        for buffer in (source, out.output_buffer()):
            buffer.dim(0).set_bounds(0, 3).dim(1).set_stride(3)
        out.unroll(c).vectorize(x, 32).parallel(y, 16)

    data = photo(height, 3 * width).reshape(height, width, 3)
    return source, data, out, np.empty_like(data), schedule


def heat(hl: Any, width: int, height: int) -> Program:
    """Four steps of diffusion in a volume."""
    x, y, z, yi = variables(hl, "x y z yi")
    source = hl.ImageParam(hl.Float(32), 3, "source")
    *steps, out = functions(hl, "step1 step2 step3 out")
    f = hl.BoundaryConditions.repeat_edge(source)
    for step in (*steps, out):
        around = sum(f[x + d, y, z] + f[x, y + d, z] + f[x, y, z + d] for d in (-1, 1))
        step[x, y, z] = 0.4 * f[x, y, z] + 0.1 * around
        f = step

    def schedule() -> None:
        out.split(y, y, yi, 32).reorder(x, yi, z, y).vectorize(x, 16).parallel(y)
        for step in steps:
            step.store_at(out, y).compute_at(out, z).vectorize(x, 16)

    data = scene(128, height // 8, width // 8)
    return source, data, out, np.empty_like(data), schedule


def separable_layer(hl: Any, width: int, height: int) -> Program:
    """A 3x3 convolution of each channel, and then a 1x1 of all."""
    channels, columns, rows = 32, width // 16, height // 16
    c, x, y, xi = variables(hl, "c x y xi")
    each, total, out = functions(hl, "each total out")
    source, taps = (hl.ImageParam(hl.Float(32), 3, name) for name in ("source", "taps"))
    mix = hl.ImageParam(hl.Float(32), 2, "mix")
    padded = hl.BoundaryConditions.constant_exterior(source, 0.0)
    window, r = hl.RDom([(0, 3), (0, 3)]), hl.RDom([(0, channels)])
    each[c, x, y] = 0.0
    each[c, x, y] += taps[c, window.x, window.y] * padded[c, x + window.x - 1, y + window.y - 1]
    total[c, x, y] = 0.0
    total[c, x, y] += mix[c, r.x] * each[r.x, x, y]
    out[c, x, y] = hl.max(total[c, x, y], 0.0)
    out.bound(c, 0, 2 * channels)

    def schedule() -> None:
        out.split(x, x, xi, 4).vectorize(c, 16).unroll(c).unroll(xi).parallel(y)
        total.compute_at(out, x).vectorize(c, 16).unroll(c).unroll(x)
        total.update().reorder(c, x, r.x).vectorize(c, 16).unroll(c).unroll(x)
        each.compute_at(out, x).vectorize(c, 16).unroll(c)
        each.update().reorder(c, window.x, window.y).vectorize(c, 16).unroll(c).unroll(window.x)

    data = [scene(rows, columns, channels), noise(3, 3, channels), noise(channels, 2 * channels)]
    result = np.empty((rows, columns, 2 * channels), np.float32)
    return [source, taps, mix], data, out, result, schedule


def resample(hl: Any, width: int, height: int) -> Program:
    """Shrinks three planes to 5/8 of their sides, with a cubic kernel of six taps."""
    x, y, c, k = variables(hl, "x y c k")
    kernel, down, across, out = functions(hl, "kernel down across out")
    source, r = hl.ImageParam(hl.UInt(8), 3, "source"), hl.RDom([(0, 6)])
    edged = hl.BoundaryConditions.repeat_edge(source)
    away = hl.abs((hl.f32(k - 2) - hl.f32(x * 8 % 5) / 5) * 0.625)
    near, far = (1.5 * away - 2.5) * away * away + 1, ((2.5 - 0.5 * away) * away - 4) * away + 2
    kernel[x, k] = 0.625 * hl.select(away < 1, near, away < 2, far, 0.0)
    down[x, y, c] = hl.sum(kernel[y, r.x] * edged[x, y * 8 // 5 + r.x - 2, c])
    across[x, y, c] = hl.sum(kernel[x, r.x] * down[x * 8 // 5 + r.x - 2, y, c])
    out[x, y, c] = across[x, y, c] / 255

    def schedule() -> None:
        kernel.compute_root().vectorize(x, 16)
        out.reorder(x, c, y).vectorize(x, 16).parallel(y, 16)
        down.compute_at(out, c).vectorize(x, 32)

    result = np.empty((3, height * 5 // 8, width * 5 // 8), np.float32)
    return source, photo(3, height, width), out, result, schedule


def layer_norm(hl: Any, width: int, height: int) -> Program:
    x, y, yi = variables(hl, "x y yi")
    mean, spread, out = functions(hl, "mean spread out")
    source, r = hl.ImageParam(hl.Float(32), 2, "source"), hl.RDom([(0, 768)])
    mean[y] = 0.0
    mean[y] += source[r.x, y] / 768
    spread[y] = 1e-5
    spread[y] += (source[r.x, y] - mean[y]) * (source[r.x, y] - mean[y]) / 768
    out[x, y] = (source[x, y] - mean[y]) / hl.sqrt(spread[y])

    def schedule() -> None:
        out.split(y, y, yi, 8).vectorize(x, 16).parallel(y)
        for row in (mean, spread):
            row.compute_at(out, y).update().reorder(y, r.x).unroll(y)

    data = noise(width * height // 1024, 768)
    return source, data, out, np.empty_like(data), schedule


def guided_filter(hl: Any, width: int, height: int) -> Program:
    x, y, yi = variables(hl, "x y yi")
    source, r = hl.ImageParam(hl.Float(32), 2, "source"), hl.RDom([(-4, 9)])
    edged = hl.BoundaryConditions.repeat_edge(source)
    square, slope, offset, out = functions(hl, "square slope offset out")
    stages = [slope, offset]

    def box(f: Any) -> Any:
        stages.append(down := hl.Func())
        down[x, y] = hl.sum(f[x, y + r.x])
        return hl.sum(down[x + r.x, y]) / 81

    square[x, y] = edged[x, y] * edged[x, y]
    stages.append(mean := hl.Func("mean"))
    mean[x, y] = box(edged)
    variance = box(square) - mean[x, y] * mean[x, y]
    slope[x, y] = variance / (variance + 0.01)
    offset[x, y] = mean[x, y] * (1 - slope[x, y])
    out[x, y] = box(slope) * source[x, y] + box(offset)

    def schedule() -> None:
        out.split(y, y, yi, 136).vectorize(x, 32).parallel(y)
        for stage in stages:
            stage.store_at(out, y).compute_at(out, yi).vectorize(x, 32)

    data = scene(height, width)
    return source, data, out, np.empty_like(data), schedule


PIPELINES = [
    patch_means, stereo, recursive_blur, fourier, optical_flow, attention, dense_layer,
    quantized_layer, canny, rgb_warp, heat, separable_layer, resample, layer_norm, guided_filter,
]  # fmt: skip
