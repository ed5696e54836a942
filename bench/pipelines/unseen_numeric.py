"""Unseen pipelines from signal processing, simulation and neural networks."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.programs import functions, variables
from pipelines.unseen_parts import Program, colours, lanes, normal, total


def block_width(hl: Any) -> int:
    """Columns of a product's block of sums, such that four rows of them stay in registers."""
    return 64 if lanes(hl) == 16 else 16


def in_registers(hl: Any, sums: Any, column: Any, row: Any, *steps: Any) -> None:
    """Each update takes one of the steps."""
    sums.vectorize(column, lanes(hl)).unroll(column).unroll(row)
    for index, step in enumerate(steps):
        update = sums.update(index).reorder(column, row, step)
        update.vectorize(column, lanes(hl)).unroll(column).unroll(row)


def equalizer(hl: Any, width: int, height: int) -> Program:
    """Four peaking biquads in series, on clips of 32 interleaved channels."""
    c, t, clip = variables(hl, "c t clip")
    source, out = hl.ImageParam(hl.Float(32), 3, "source"), hl.Func("out")
    r, bands = hl.RDom([(0, width)]).x, []
    signal = hl.BoundaryConditions.constant_exterior(source, 0.0, [(0, 32), (0, width)])
    for index, (angle, gain) in enumerate(((0.2, 1.4), (0.5, 0.7), (1.1, 1.2), (2.0, 0.8))):
        band, alpha = hl.Func(f"band{index}"), math.sin(angle) / 2
        scale, middle = 1 / (1 + alpha / gain), -2 * math.cos(angle)
        forward = (1 + alpha * gain, middle, 1 - alpha * gain)
        band[c, t, clip] = 0.0
        band[c, r, clip] = (
            total(scale * k * signal[c, r - d, clip] for d, k in enumerate(forward))
            - scale * (1 - alpha / gain) * band[c, r - 2, clip]
            - scale * middle * band[c, r - 1, clip]
        )
        signal = band
        bands.append(band)
    out[c, t, clip] = signal[c, t, clip] / (1 + hl.abs(signal[c, t, clip]))

    def schedule() -> None:
        vector = lanes(hl)
        out.bound(c, 0, 32).vectorize(c, vector).unroll(c).parallel(clip)
        for band in bands:
            band.compute_at(out, clip).vectorize(c, vector).unroll(c)
            band.update().reorder(c, r).vectorize(c, vector).unroll(c)

    shape = (max(2, height // 18), width, 32)
    return source, normal(*shape, spread=0.3), out, np.empty(shape, np.float32), schedule


def lifting(hl: Any, width: int, height: int) -> Program:
    """The four bands of each plane under the 9/7 wavelet, by lifting."""
    x, y, band, c, yi = variables(hl, "x y band c yi")
    source, out = hl.ImageParam(hl.Float(32), 3, "source"), hl.Func("out")
    padded = hl.BoundaryConditions.mirror_interior(source, [(0, width), (0, height)])
    stages: list[Any] = []

    def lifted(even: Any, odd: Any, i: int, j: int) -> tuple[Any, Any]:
        halves = functions(hl, f"even{len(stages)} odd{len(stages)}")
        halves[0][x, y, c], halves[1][x, y, c] = even, odd
        stages.extend(halves)
        low, high = halves
        for predict, update in ((-1.586134, -0.052980), (0.882911, 0.443507)):
            detail, smooth = functions(hl, f"detail{len(stages)} smooth{len(stages)}")
            detail[x, y, c] = high[x, y, c] + predict * (low[x, y, c] + low[x + i, y + j, c])
            smooth[x, y, c] = low[x, y, c] + update * (detail[x, y, c] + detail[x - i, y - j, c])
            low, high = smooth, detail
            stages.extend((detail, smooth))
        return low, high

    halves = lifted(padded[x, 2 * y, c], padded[x, 2 * y + 1, c], 0, 1)
    bands = [it for f in halves for it in lifted(f[2 * x, y, c], f[2 * x + 1, y, c], 1, 0)]
    gains = (1.230174**-2, 1, 1, 1.230174**2)
    out[x, y, band, c] = hl.mux(band, [k * f[x, y, c] for k, f in zip(gains, bands, strict=True)])

    def schedule() -> None:
        vector = lanes(hl)
        out.bound(band, 0, 4).reorder(band, x, y).unroll(band).vectorize(x, vector)
        out.split(y, y, yi, 90).parallel(y).parallel(c)
        for stage in stages:
            stage.store_at(out, y).compute_at(out, yi).vectorize(x, vector)

    result = np.empty((3, 4, height // 2, width // 2), np.float32)
    return source, colours(height, width), out, result, schedule


def linear_attention(hl: Any, width: int, height: int) -> Program:
    """Attention through a positive feature map, which sums keys times values once for a head."""
    d, e, t, head, ei, di, ti = variables(hl, "d e t head ei di ti")
    queries, keys, sums, memory, mass = functions(hl, "queries keys sums memory mass")
    dot, norm, mixed, out = functions(hl, "dot norm mixed out")
    qkv, tokens = hl.ImageParam(hl.Float(32), 4, "qkv"), max(8, width // 8 * 8)
    feature, token = hl.RDom([(0, 64)]).x, hl.RDom([(0, tokens)]).x
    for index, mapped in enumerate((queries, keys)):
        given = qkv[d, t, head, index]
        mapped[d, t, head] = hl.select(given > 0, given + 1, hl.exp(given))
    sums[e, d, head] = 0.0
    sums[e, d, head] += keys[d, token, head] * qkv[e, token, head, 2]
    memory[e, d, head] = sums[e, d, head]
    mass[d, head] = 0.0
    mass[d, head] += keys[d, token, head]
    dot[t, head] = 0.0
    dot[t, head] += queries[feature, t, head] * mass[feature, head]
    norm[t, head] = 1 / dot[t, head]
    mixed[e, t, head] = 0.0
    mixed[e, t, head] += queries[feature, t, head] * memory[e, feature, head]
    out[e, t, head] = mixed[e, t, head] * norm[t, head]

    def schedule() -> None:
        vector, block = lanes(hl), block_width(hl)
        out.bound(e, 0, 64).tile(e, t, ei, ti, block, 4).parallel(head)
        out.vectorize(ei, vector).unroll(ei).unroll(ti)
        in_registers(hl, mixed.compute_at(out, e), e, t, feature)
        queries.compute_at(out, t).vectorize(d, vector)
        norm.compute_at(out, t)
        dot.compute_at(norm, t).update().atomic().vectorize(feature, 32)
        keys.compute_at(out, head).vectorize(d, vector)
        mass.compute_at(out, head).vectorize(d, vector)
        mass.update().reorder(d, token).vectorize(d, vector).unroll(d)
        memory.compute_at(out, head).tile(e, d, ei, di, block, 4)
        memory.vectorize(ei, vector).unroll(ei).unroll(di)
        in_registers(hl, sums.compute_at(memory, e), e, d, token)

    shape = (max(2, height // 135), tokens, 64)
    return qkv, normal(3, *shape), out, np.empty(shape, np.float32), schedule


@cache
def nibbles() -> NDArray[np.uint8]:
    """A matrix of 1024x1024, with two rows in each row of bytes."""
    return np.random.default_rng(4).integers(0, 256, (512, 1024), np.uint8)


def four_bit_layer(hl: Any, width: int, height: int) -> Program:
    """A dense layer and SiLU. Weights have four bits, and a scale for each 32 inputs."""
    c, k, n, ci, ki, ni = variables(hl, "c k n ci ki ni")
    weights, sums, out = functions(hl, "weights sums out")
    source, packed = hl.ImageParam(hl.Float(32), 2, "source"), hl.Buffer(nibbles())
    scales, bias = hl.Buffer(normal(32, 1024, spread=0.007)), hl.Buffer(normal(1024))
    code = hl.select(k % 2 == 0, packed[c, k / 2] & 15, packed[c, k / 2] >> 4)
    weights[c, k] = (hl.f32(code) - 8) * scales[c, k / 32]
    r = hl.RDom([(0, 1024)]).x
    sums[c, n] = bias[c]
    sums[c, n] += source[r, n] * weights[c, r]
    out[c, n] = sums[c, n] / (1 + hl.exp(-sums[c, n]))

    def schedule() -> None:
        vector = lanes(hl)
        out.bound(c, 0, 1024).tile(c, n, ci, ni, block_width(hl), 6).reorder(ci, ni, n, c)
        out.vectorize(ci, vector).unroll(ci).parallel(c)
        weights.compute_at(out, c).split(k, k, ki, 2).unroll(ki).vectorize(c, vector).unroll(c)
        in_registers(hl, sums.compute_at(out, n), c, n, r)

    shape = (max(12, height // 27 * 6), 1024)
    return source, normal(*shape), out, np.empty(shape, np.float32), schedule


def multigrid(hl: Any, width: int, height: int) -> Program:
    """Half a V-cycle for Poisson's equation: a smoothing, the residual and its restriction.

    The fields are the guess and the right-hand side, with a margin of three.
    """
    x, y, z, yo, zo = variables(hl, "x y z yo zo")
    smoothed, residual, flat, narrow = functions(hl, "smoothed residual flat narrow")
    fields, out = hl.ImageParam(hl.Float(32), 4, "fields"), hl.Func("out")
    shape = (72, max(17, height // 16), max(16, width // 16))
    faces = [it for d in (-1, 1) for it in ((d, 0, 0), (0, d, 0), (0, 0, d))]
    load, taps = fields[x + 3, y + 3, z + 3, 1], ((-1, 0.25), (0, 0.5), (1, 0.25))
    around = total(fields[x + 3 + i, y + 3 + j, z + 3 + k, 0] for i, j, k in faces)
    smoothed[x, y, z] = (fields[x + 3, y + 3, z + 3, 0] + around + load) / 7
    around = total(smoothed[x + i, y + j, z + k] for i, j, k in faces)
    residual[x, y, z] = load + around - 6 * smoothed[x, y, z]
    flat[x, y, z] = total(k * residual[x, y, 2 * z + d] for d, k in taps)
    narrow[x, y, z] = total(k * flat[x, 2 * y + d, z] for d, k in taps)
    out[x, y, z] = total(k * narrow[2 * x + d, y, z] for d, k in taps)

    def schedule() -> None:
        vector = lanes(hl)
        out.split(y, yo, y, 17).split(z, zo, z, 24).reorder(x, y, z, yo, zo)
        out.vectorize(x, vector).parallel(yo).parallel(zo)
        for stage in (smoothed, residual):
            stage.store_at(out, yo).compute_at(out, z).vectorize(x, vector)
        narrow.compute_at(out, y).vectorize(x, vector)

    data = normal(2, *(2 * n + 6 for n in shape))
    return fields, data, out, np.empty(shape, np.float32), schedule


PIPELINES = [equalizer, lifting, linear_attention, four_bit_layer, multigrid]
