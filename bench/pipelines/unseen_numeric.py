"""Unseen pipelines from signal processing, simulation and neural networks."""

import cmath
import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.programs import functions, variables
from pipelines.unseen_parts import Program, lanes, normal, total

Complex = tuple[Any, Any]


def block_width(hl: Any) -> int:
    """Columns of a product's block of sums, such that four rows of them stay in registers."""
    return 64 if lanes(hl) == 16 else 16


def in_registers(hl: Any, sums: Any, column: Any, row: Any, *steps: Any) -> None:
    """Each update takes one of the steps."""
    sums.vectorize(column, lanes(hl)).unroll(column).unroll(row)
    for index, step in enumerate(steps):
        update = sums.update(index).reorder(column, row, step)
        update.vectorize(column, lanes(hl)).unroll(column).unroll(row)


def times(a: Any, b: Any) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def butterflies(values: list[Complex]) -> list[Complex]:
    """A small Fourier transform, written out in full."""
    if len(values) == 1:
        return values
    even, odd = butterflies(values[::2]), butterflies(values[1::2])
    for k in range(1, len(odd)):
        w = cmath.exp(-1j * math.pi * k / len(odd))
        odd[k] = (odd[k][1], -odd[k][0]) if 2 * k == len(odd) else times(odd[k], (w.real, w.imag))
    pairs = list(zip(even, odd, strict=True))
    sums = [(a[0] + b[0], a[1] + b[1]) for a, b in pairs]
    return sums + [(a[0] - b[0], a[1] - b[1]) for a, b in pairs]


def deconvolve(hl: Any, width: int, height: int) -> Program:
    """Wiener's filter on complex tiles of 64x64, by radix-8 FFTs in two dimensions and back."""
    x, y, k, m, part, tile, xi, yi = variables(hl, "x y k m part tile xi yi")
    twiddle, response, given, filtered, out = functions(hl, "twiddle response given filtered out")
    source = hl.ImageParam(hl.Float(32), 4, "source")
    passes: list[Any] = []
    turns: list[tuple[Any, Any]] = []
    twiddle[k, m] = (hl.cos(k * m * (math.pi / 32)), -hl.sin(k * m * (math.pi / 32)))
    u, v = (hl.min(at, 64 - at) for at in (x, y))
    blur = hl.exp(-0.004 * (u * u + v * v))
    response[x, y] = blur / (blur * blur + 0.05) / 4096

    def radix_8(values: list[Any]) -> Complex:
        results = butterflies([(it[0], it[1]) for it in values])
        return hl.mux(k, [it[0] for it in results]), hl.mux(k, [it[1] for it in results])

    def columns(image: Any) -> Any:
        first, second, done = (
            hl.Func(f"{name}{len(passes)}") for name in ("first", "second", "done")
        )
        spread = radix_8([image[x, 8 * a + m, tile] for a in range(8)])
        first[x, k, m, tile] = times(spread, twiddle[k, m])
        second[x, k, m, tile] = radix_8([first[x, m, a, tile] for a in range(8)])
        done[x, y, tile] = tuple(second[x, y / 8, y % 8, tile][i] for i in (0, 1))
        passes.extend((first, second))
        return done

    def both_ways(image: Any) -> Any:
        block, turned = columns(image), hl.Func(f"turned{len(turns)}")
        turned[x, y, tile] = tuple(block[y, x, tile][i] for i in (0, 1))
        turns.append((block, turned))
        return columns(turned)

    given[x, y, tile] = (source[x, y, 0, tile], source[x, y, 1, tile])
    spectrum = both_ways(given)
    # Swapping the two parts before and after makes the transform an inverse.
    filtered[x, y, tile] = tuple(spectrum[x, y, tile][i] * response[x, y] for i in (1, 0))
    restored = both_ways(filtered)
    out[x, y, part, tile] = hl.mux(part, [restored[x, y, tile][i] for i in (1, 0)])

    def schedule() -> None:
        vector = lanes(hl)
        twiddle.compute_root()
        response.compute_root().vectorize(x, vector)
        out.bound(x, 0, 64).bound(y, 0, 64).bound(part, 0, 2).reorder(x, part, y, tile)
        out.vectorize(x, vector).unroll(part).parallel(tile)
        for stage in passes:
            stage.compute_at(out, tile).bound(k, 0, 8).reorder(k, x, m).unroll(k)
            stage.vectorize(x, vector)
        for block, turned in turns:
            turned.compute_at(out, tile).tile(x, y, xi, yi, 8, 8).vectorize(xi).unroll(yi)
            block.compute_at(turned, x).vectorize(x).unroll(y)

    shape = (max(2, width * height // 8192), 2, 64, 64)
    return source, normal(*shape), out, np.empty(shape, np.float32), schedule


def window_attention(hl: Any, width: int, height: int) -> Program:
    """Attention within windows of 8x8, with four heads of 32 features and a bias by offset."""
    d, i, j, head, u, v, di, ii, ji = variables(hl, "d i j head u v di ii ji")
    bias, queries, keys, values, dots = functions(hl, "bias queries keys values dots")
    scores, peak, weights, norm, mixed, out = functions(hl, "scores peak weights norm mixed out")
    qkv, offsets = hl.ImageParam(hl.Float(32), 3, "qkv"), hl.Buffer(normal(4, 15, 15))
    feature, token, where = hl.RDom([(0, 32)]).x, hl.RDom([(0, 64)]).x, (head, u, v)
    bias[i, j, head] = offsets[i % 8 - j % 8 + 7, i / 8 - j / 8 + 7, head]
    for index, each in enumerate((queries, keys, values)):
        each[d, i, head, u, v] = qkv[128 * index + 32 * head + d, 8 * u + i % 8, 8 * v + i / 8]
    dots[i, j, head, u, v] = 0.0
    dots[i, j, head, u, v] += queries[(feature, i, *where)] * keys[(feature, j, *where)]
    scores[i, j, head, u, v] = dots[i, j, head, u, v] * 32**-0.5 + bias[i, j, head]
    peak[i, head, u, v] = hl.maximum(scores[i, token, head, u, v])
    weights[i, j, head, u, v] = hl.exp(scores[i, j, head, u, v] - peak[i, head, u, v])
    norm[i, head, u, v] = 1 / hl.sum(weights[i, token, head, u, v])
    mixed[d, i, head, u, v] = 0.0
    mixed[d, i, head, u, v] += weights[i, token, head, u, v] * values[d, token, head, u, v]
    out[d, i, head, u, v] = mixed[d, i, head, u, v] * norm[i, head, u, v]

    def schedule() -> None:
        vector, block = lanes(hl), block_width(hl)
        bias.compute_root()
        out.bound(d, 0, 32).bound(i, 0, 64).tile(d, i, di, ii, min(block, 32), 4)
        out.vectorize(di, vector).unroll(di).unroll(ii).parallel(v)
        in_registers(hl, mixed.compute_at(out, d), d, i, token)
        queries.compute_at(out, head).reorder_storage(i, d, head, u, v)
        queries.split(i, i, ii, 8).reorder(ii, d, i).vectorize(ii)
        for stage in (keys, values):
            stage.compute_at(out, head).vectorize(d, vector).unroll(d)
        scores.compute_at(out, head).tile(i, j, ii, ji, block, 4)
        scores.vectorize(ii, vector).unroll(ii).unroll(ji)
        in_registers(hl, dots.compute_at(scores, i), i, j, feature)
        for stage in (peak, norm):
            stage.compute_at(out, head).vectorize(i, 32)
        weights.compute_at(out, head).vectorize(i, vector)

    rows, columns = max(2, height // 128), max(1, width // 128)
    result = np.empty((rows, columns, 4, 64, 32), np.float32)
    return qkv, normal(8 * rows, 8 * columns, 384), out, result, schedule


def lstm(hl: Any, width: int, height: int) -> Program:
    """Four steps of an LSTM with 256 inputs and 256 cells. Weights come in panels of 16 columns."""
    c, n, panel, ci, ni = variables(hl, "c n panel ci ni")
    source, out = hl.ImageParam(hl.Float(32), 3, "source"), hl.Func("out")
    weights, bias = hl.Buffer(normal(64, 512, 16, spread=0.05)), hl.Buffer(normal(64, 16))
    k = hl.RDom([(0, 256)]).x
    steps: list[tuple[Any, Any, Any]] = []

    def sigmoid(value: Any) -> Any:
        return 1 / (1 + hl.exp(-value))

    def tanh(value: Any) -> Any:
        return 2 * sigmoid(2 * value) - 1

    for time in range(4):
        sums, gates, state = functions(hl, f"sums{time} gates{time} state{time}")
        sums[c, n, panel] = bias[c, panel]
        sums[c, n, panel] += source[k, time, n] * weights[c, k, panel]
        if steps:
            sums[c, n, panel] += steps[-1][2][k, n][0] * weights[c, 256 + k, panel]
        gates[c, n, panel] = sums[c, n, panel]
        enter, forget, fresh, leave = (gates[c % 16, n, c / 16 * 4 + g] for g in range(4))
        cell = sigmoid(enter) * tanh(fresh)
        if steps:
            cell += sigmoid(forget) * steps[-1][2][c, n][1]
        state[c, n] = (sigmoid(leave) * tanh(cell), cell)
        steps.append((sums, gates, state))
    out[c, n] = steps[-1][2][c, n][0]

    def schedule() -> None:
        vector = lanes(hl)
        out.bound(c, 0, 256).vectorize(c, vector)
        for time, (sums, gates, state) in enumerate(steps):
            state.compute_root().split(c, c, ci, 16).reorder(ci, n, c).vectorize(ci).parallel(c)
            gates.compute_at(state, c).split(n, n, ni, 12 if vector == 16 else 6)
            gates.vectorize(c, vector).unroll(c).unroll(ni)
            in_registers(hl, sums.compute_at(gates, n), c, n, *[k] * (2 if time else 1))

    batch = max(24, height // 108 * 12)
    return source, normal(batch, 4, 256), out, np.empty((batch, 256), np.float32), schedule


@cache
def winograd_weights() -> NDArray[np.float32]:
    """3x3 kernels between 64 channels, transformed to 4x4 ahead of time."""
    g = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    kernels = normal(3, 3, 64, 64, spread=0.04)
    return np.einsum("ja,ib,abkc->jikc", g, g, kernels).astype(np.float32, order="C")


def winograd(hl: Any, width: int, height: int) -> Program:
    """A 3x3 layer of 64 channels and a leaky ReLU, by Winograd's tiles of 2x2."""
    c, x, y, n, i, j, u, v, ci, ui, xi, yi = variables(hl, "c x y n i j u v ci ui xi yi")
    spread, sums, products, out = functions(hl, "spread sums products out")
    source, k = hl.ImageParam(hl.Float(32), 4, "source"), hl.RDom([(0, 64)]).x
    weights, bias = hl.Buffer(winograd_weights()), hl.Buffer(normal(64))
    rows, columns = max(2, height // 32 * 2), max(8, width // 128 * 8)

    def forth(at: Any, p: list[Any]) -> Any:
        return hl.mux(at, [p[0] - p[2], p[1] + p[2], p[2] - p[1], p[1] - p[3]])

    def back(at: Any, p: list[Any]) -> Any:
        return hl.select(at % 2 == 0, p[0] + p[1] + p[2], p[1] - p[2] - p[3])

    four = range(4)
    patch = [[source[c, 2 * u + a, 2 * v + b, n] for a in four] for b in four]
    spread[c, u, i, j, v, n] = forth(j, [forth(i, row) for row in patch])
    sums[c, u, i, j, v, n] = 0.0
    sums[c, u, i, j, v, n] += spread[k, u, i, j, v, n] * weights[c, k, i, j]
    products[c, u, i, j, v, n] = sums[c, u, i, j, v, n]
    patch = [[products[c, x / 2, a, b, y / 2, n] for a in four] for b in four]
    level = bias[c] + back(y, [back(x, row) for row in patch])
    out[c, x, y, n] = hl.max(level, 0.1 * level)

    def schedule() -> None:
        vector = lanes(hl)
        out.bound(c, 0, 64).bound(x, 0, columns).bound(y, 0, rows).tile(x, y, xi, yi, 2, 2)
        out.reorder(xi, yi, c, x, y).unroll(xi).unroll(yi).vectorize(c, vector)
        out.parallel(y).parallel(n)
        spread.compute_at(out, y).reorder(i, j, c, u).unroll(i).unroll(j).vectorize(c, vector)
        products.compute_at(out, y).tile(c, u, ci, ui, block_width(hl), 4)
        products.vectorize(ci, vector).unroll(ci).unroll(ui)
        in_registers(hl, sums.compute_at(products, c), c, u, k)

    result = np.empty((2, rows, columns, 64), np.float32)
    return source, normal(2, rows + 2, columns + 2, 64), out, result, schedule


def acoustic_wave(hl: Any, width: int, height: int) -> Program:
    """One step of eighth order in space, damped near the sides.

    The fields are the pressure now, the pressure before and the medium, with a margin of four.
    """
    x, y, z, yo, zo = variables(hl, "x y z yo zo")
    fields, out = hl.ImageParam(hl.Float(32), 4, "fields"), hl.Func("out")
    shape = (128, max(27, height // 8), width // 8)

    def pressure(i: int, j: int, k: int) -> Any:
        return fields[x + 4 + i, y + 4 + j, z + 4 + k, 0]

    now, before, medium = (fields[x + 4, y + 4, z + 4, index] for index in range(3))
    laplacian = -205 / 24 * now + total(
        k * total(pressure(d, 0, 0) + pressure(0, d, 0) + pressure(0, 0, d) for d in (-far, far))
        for far, k in enumerate((8 / 5, -1 / 5, 8 / 315, -1 / 560), 1)
    )
    inset = hl.min(*(hl.min(at, size - 1 - at) for at, size in zip((z, y, x), shape, strict=True)))
    damping, speed = 0.02 * hl.max(10 - inset, 0), 0.3 + 0.03 * medium
    out[x, y, z] = (2 * now - (1 - damping) * before + speed * speed * laplacian) / (1 + damping)

    def schedule() -> None:
        out.split(y, yo, y, 27).split(z, zo, z, 64).reorder(x, y, z, yo, zo)
        out.vectorize(x, lanes(hl)).parallel(yo).parallel(zo)

    return fields, normal(3, *(n + 8 for n in shape)), out, np.empty(shape, np.float32), schedule


PIPELINES = [deconvolve, window_attention, lstm, winograd, acoustic_wave]
